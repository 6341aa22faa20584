"""The Sentinel-2 lattice, and how the pixels of two grids relate when no warp is needed."""

from functools import lru_cache

from affine import Affine
from rasterio.crs import CRS

from rsisr.errors import GridError
from rsisr.grids.grid import Grid, covering_box

UTM_NORTH, UTM_SOUTH = 32600, 32700  # add the zone to get the EPSG code
SOUTHERN_FALSE_NORTHING = 10_000_000


def sentinel2_lattice(grid: Grid, size: float = 10.0) -> Grid:
    """The smallest north-up grid that covers `grid`, with edges on multiples of `size` metres."""
    if grid.crs.is_geographic:
        raise GridError(
            None,
            f"a grid in degrees has no {size:g} m lattice",
            "use --grid native, --mgrs or --like",
        )
    step = size / grid.crs.units_factor[1]
    west, south, east, north = (edge / step for edge in grid.bounds)
    box = covering_box(west, -north, east, -south)
    return Grid(grid.crs, Affine(step, 0, box.left * step, 0, -step, -box.top * step), *box.shape)


def pixel_mapping(source: Grid, target: Grid) -> Affine | None:
    """From a target (column, row) to the source's, or None where only a warp relates them."""
    shift = relabelling(target.crs, source.crs)
    if shift is None:
        return None
    # Origins are subtracted first: millions of metres would cost the phase its last digits.
    x, y = shift @ (target.transform.c, target.transform.f)
    between = Affine.translation(x - source.transform.c, y - source.transform.f)
    to_pixels: Affine = ~_without_origin(source.transform) @ between
    return to_pixels @ _without_origin(target.transform)


@lru_cache(maxsize=64)
def relabelling(source: CRS, target: CRS) -> Affine | None:
    """From source to target coordinates, for one CRS or the two hemispheres of one UTM zone."""
    if source == target:
        return Affine.identity()
    first, second = source.to_dict(), target.to_dict()
    was_south, is_south = bool(first.pop("south", False)), bool(second.pop("south", False))
    if first != second or first.get("proj") != "utm":
        return None
    # Without a named datum, equal parameters can hide different datums on one ellipsoid.
    if "datum" not in first and _datum_name(source) != _datum_name(target):
        return None
    northing = (is_south - was_south) * SOUTHERN_FALSE_NORTHING / source.units_factor[1]
    return Affine.translation(0, northing)


def _datum_name(crs: CRS) -> str:
    return str(crs.to_wkt().partition('DATUM["')[2].partition('"')[0])


def _without_origin(transform: Affine) -> Affine:
    return Affine(transform.a, transform.b, 0, transform.d, transform.e, 0)
