"""The Sentinel-2 lattice, and how the pixels of two grids relate when no warp is needed."""

import numpy as np
from affine import Affine
from rasterio.crs import CRS

from rsisr.errors import GridError
from rsisr.grids.grid import Grid, covering_box
from rsisr.grids.projection import (
    LONLAT,
    UTM_NORTH,
    UTM_SOUTH,
    ground_scale,
    parameters,
    project,
    relabelling,
    world_width,
)


def sentinel2_lattice(grid: Grid, size: float = 10.0) -> Grid:
    """The smallest north-up grid that covers `grid`, with edges on multiples of `size` metres.

    It is in the grid's own CRS if that is true to scale, and else in the UTM zone of its centre.
    """
    crs, bounds = grid.crs, grid.bounds
    if ground_scale(grid.crs, *grid.centre):
        ring = np.array(grid.corners)
        outline = np.linspace(ring, np.roll(ring, 1, axis=0), 65).T
        longitude, _ = np.nan_to_num(project(*grid.centre, grid.crs, LONLAT), posinf=0)
        crs = CRS.from_epsg(UTM_NORTH + int((longitude + 180) % 360 // 6) + 1)
        x, y = project(outline[0], outline[1], grid.crs, crs)
        bounds = x.min(), y.min(), x.max(), y.max()
        if not np.isfinite(bounds).all():
            raise GridError(None, "the scene fits no UTM zone", "use --grid native or --like")
    step = size / crs.units_factor[1]
    west, south, east, north = (edge / step for edge in bounds)
    box = covering_box(west, -north, east, -south)
    placement = Affine(step, 0, box.left * step, 0, -step, -box.top * step)
    return in_own_hemisphere(Grid(crs, placement, *box.shape))


def in_own_hemisphere(grid: Grid) -> Grid:
    """The same pixels, labelled as Sentinel-2 would: EPSG:327xx if their centre is southern."""
    if shift := _to_northern_zone(grid.crs):
        _, northing = shift @ grid.centre
        crs = CRS.from_epsg(
            (UTM_SOUTH if northing < 0 else UTM_NORTH) + parameters(grid.crs)["zone"]
        )
        if (shift := relabelling(grid.crs, crs)) and shift.f:
            return Grid(crs, shift @ grid.transform, grid.height, grid.width)
    return grid


def is_sentinel2_crs(crs: CRS) -> bool:
    return _to_northern_zone(crs) is not None


def _to_northern_zone(crs: CRS) -> Affine | None:
    """None unless `crs` is a UTM zone on WGS 84."""
    if parameters(crs).get("proj") != "utm":
        return None
    return relabelling(crs, CRS.from_epsg(UTM_NORTH + parameters(crs)["zone"]))


def pixel_mapping(source: Grid, target: Grid) -> Affine | None:
    """From a target (column, row) to the source's, or None where only a warp relates them."""
    shift = relabelling(target.crs, source.crs)
    if shift is None:
        return None
    if width := world_width(source.crs):
        shift = Affine.translation(round((source.centre[0] - target.centre[0]) / width) * width, 0)
    # Origins are subtracted first: millions of metres would cost the phase its last digits.
    x, y = shift @ (target.transform.c, target.transform.f)
    between = Affine.translation(x - source.transform.c, y - source.transform.f)
    to_pixels: Affine = ~_without_origin(source.transform) @ between
    return to_pixels @ _without_origin(target.transform)


def _without_origin(transform: Affine) -> Affine:
    return Affine(transform.a, transform.b, 0, transform.d, transform.e, 0)
