"""Outlines carried from one CRS to another, across the antimeridian and around the poles."""

from functools import lru_cache

import numpy as np
import shapely
from numpy.typing import NDArray
from rasterio._err import CPLE_BaseError
from rasterio.crs import CRS
from rasterio.warp import transform
from shapely import Geometry
from shapely.affinity import translate

from rsisr.errors import GridError
from rsisr.grids.grid import Grid
from rsisr.grids.lattice import relabelling

LONLAT = CRS.from_epsg(4326)

# A straight side bends in another CRS. In this many parts, a scene's strays by centimetres.
_PARTS_PER_SIDE = 256
_MARGIN_DEGREES = 0.05


def outline(grid: Grid) -> Geometry:
    """The grid's outer edge in its own CRS."""
    return shapely.Polygon(grid.corners)


def footprint(grid: Grid, crs: CRS) -> Geometry:
    """The ground that `grid` covers, in `crs`. In degrees it is cut at the antimeridian."""
    return reprojected(outline(grid), grid.crs, crs)


def overlaps(first: Grid, second: Grid) -> bool:
    """Whether two grids share ground. Sharing only an edge does not count."""
    return shares_ground(outline(first), first.crs, second)


def describe(grid: Grid) -> str:
    """The grid's extent in longitude and latitude, for a message."""
    return describe_extent(footprint(grid, LONLAT))


def describe_extent(lonlat: Geometry) -> str:
    west, south, east, north = lonlat.bounds
    eastward = _cut_to_one_turn(lonlat, west=0).bounds
    if eastward[2] - eastward[0] < min(east - west, 180) - 1e-6:
        west, east = eastward[0], eastward[2] - 360
    return f"longitude {west:.3f} to {east:.3f}, latitude {south:.3f} to {north:.3f}"


def shares_ground(shape: Geometry, crs: CRS, grid: Grid) -> bool:
    return bool(part_on(shape, crs, grid).area > 0)


def part_on(shape: Geometry, crs: CRS, grid: Grid) -> Geometry:
    """The part of `shape`, given in `crs`, that lies on `grid`, in the grid's CRS."""
    return polygons_of(_brought_near(shape, crs, grid) & outline(grid))


def _brought_near(shape: Geometry, crs: CRS, grid: Grid) -> Geometry:
    """`shape` in the CRS of `grid`: right on and around the grid, perhaps cut off further out."""
    if grid.crs.is_geographic:
        # A grid in degrees may run past 180, so longitudes are counted from its own middle.
        west, _, east, _ = grid.bounds
        return _cut_to_one_turn(reprojected(shape, crs, grid.crs), (west + east) / 2 - 180)
    if relabelling(crs, grid.crs) is not None:
        return reprojected(shape, crs, grid.crs)
    # A projection is meaningless far from its centre, so the rest of the world is cut off first.
    near = polygons_of(_in_degrees(shape, crs) & _surroundings(grid))
    return reprojected(near, LONLAT, grid.crs)


def reprojected(shape: Geometry, source: CRS, target: CRS) -> Geometry:
    """Polygons in another CRS, with points added so that their sides bend as they should."""
    if shape.is_empty:
        return shape
    if (shift := relabelling(source, target)) is not None:
        moved = translate(shape, shift.c, shift.f)
        return _cut_to_one_turn(moved) if target.is_geographic else moved

    def enclosed(ring: Geometry) -> Geometry:
        dense = shapely.segmentize(ring, ring.length / (4 * _PARTS_PER_SIDE))
        x, y = _transformed(shapely.get_coordinates(dense), source, target)
        if target.is_geographic:
            return _enclosed_on_globe(x, y)
        return repaired(shapely.Polygon(np.column_stack([x, y])))

    return shapely.union_all(
        [
            enclosed(part.exterior) - shapely.union_all([*map(enclosed, part.interiors)])
            for part in shapely.get_parts(shape)
        ]
    )


def repaired(shape: Geometry) -> Geometry:
    """The ground inside `shape`, whose rings may cross or touch themselves."""
    return polygons_of(shapely.make_valid(shape))


def polygons_of(shape: Geometry) -> Geometry:
    """`shape` without the points and lines that cutting and repairing leave."""
    parts = shapely.get_parts(shapely.get_parts(shape))
    return shapely.MultiPolygon([part for part in parts if part.area > 0])


def _enclosed_on_globe(longitudes: NDArray[np.float64], latitudes: NDArray[np.float64]) -> Geometry:
    longitudes = np.unwrap(longitudes, period=360)
    points = np.column_stack([longitudes, latitudes])
    if abs(longitudes[-1] - longitudes[0]) > 180:  # the ring has gone round a pole
        pole = np.copysign(90, latitudes.mean())
        points = np.vstack([points, (longitudes[-1], pole), (longitudes[0], pole)])
    # Rounding lets the two ends of a ring round a pole meet exactly once they are wrapped.
    return _cut_to_one_turn(repaired(shapely.Polygon(np.round(points * 2**36) / 2**36)))


def _cut_to_one_turn(lonlat: Geometry, west: float = -180) -> Geometry:
    """The same ground with every longitude between `west` and `west` + 360."""
    if lonlat.is_empty or (west <= lonlat.bounds[0] and lonlat.bounds[2] <= west + 360):
        return lonlat
    world = shapely.box(west, -90, west + 360, 90)
    turns = [polygons_of(translate(lonlat, turn) & world) for turn in (-360, 0, 360)]
    return shapely.union_all(turns)


@lru_cache(maxsize=8)
def _surroundings(grid: Grid) -> Geometry:
    around = footprint(grid, LONLAT).simplify(_MARGIN_DEGREES / 4).buffer(_MARGIN_DEGREES, 2)
    return _cut_to_one_turn(around & shapely.box(-360, -90, 360, 90))


@lru_cache(maxsize=4)  # one area is laid on every tile of a scene
def _in_degrees(shape: Geometry, crs: CRS) -> Geometry:
    return reprojected(shape, crs, LONLAT)


def _transformed(points: NDArray[np.float64], source: CRS, target: CRS) -> NDArray[np.float64]:
    """[n, 2] points in, [2, n] out."""
    try:
        moved = np.array(transform(source, target, *points.T.tolist()))
    except CPLE_BaseError:
        moved = np.array(np.nan)
    if not np.isfinite(moved).all():
        x, y = points[0]
        raise GridError(
            None,
            f"coordinates such as {x:.10g}, {y:.10g} in {_name(source)} have no place in "
            f"{_name(target)}",
            "check that the CRS is the right one",
        )
    return moved


def _name(crs: CRS) -> str:
    return str(crs.to_wkt().split('"')[1])
