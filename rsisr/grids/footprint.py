"""Outlines carried from one CRS to another, across the antimeridian and around the poles."""

from functools import lru_cache

import numpy as np
import shapely
from numpy.typing import NDArray
from rasterio.crs import CRS
from shapely import Geometry
from shapely.affinity import translate

from rsisr.errors import GridError
from rsisr.grids.grid import Grid
from rsisr.grids.projection import LONLAT, project, relabelling, world_width

# Each is valid, but they may overlap: joining thousands of fields would take seconds.
Polygons = NDArray[np.object_]

# A straight side bends in another CRS. In this many parts, a scene's strays by centimetres.
_PARTS_PER_OUTLINE = 1024
_SHORTEST_PART_METRES = 250
_MARGIN_DEGREES = 0.05


def outline(grid: Grid) -> Geometry:
    """The grid's outer edge in its own CRS."""
    return shapely.Polygon(grid.corners)


def footprint(grid: Grid, crs: CRS) -> Geometry:
    """The ground that `grid` covers, in `crs`. In degrees it is cut at the antimeridian."""
    return shapely.union_all(reprojected(polygons_of(outline(grid)), grid.crs, crs))


def overlaps(first: Grid, second: Grid) -> bool:
    """Whether two grids share ground. Sharing only an edge does not count."""
    return len(parts_on(polygons_of(outline(first)), first.crs, second)) > 0


def describe(grid: Grid) -> str:
    """The grid's extent in longitude and latitude, for a message."""
    return describe_extent(footprint(grid, LONLAT))


def describe_extent(lonlat: Geometry | Polygons) -> str:
    west, south, east, north = shapely.total_bounds(lonlat)
    eastward = shapely.total_bounds(_cut_to_one_turn(polygons_of(lonlat), west=0))
    if eastward[2] - eastward[0] < min(east - west, 180) - 1e-6:
        west, east = eastward[0], eastward[2] - 360
    return f"longitude {west:.3f} to {east:.3f}, latitude {south:.3f} to {north:.3f}"


def parts_on(polygons: Polygons, crs: CRS, grid: Grid) -> Polygons:
    """The parts of `polygons`, given in `crs`, that lie on `grid`, in the grid's CRS."""
    shift = relabelling(crs, grid.crs)
    if shift is None:
        # A projection is meaningless far from its centre, so the rest of the world is cut off.
        near = clipped(reprojected(polygons, crs, LONLAT), _surroundings(grid))
        return parts_on(reprojected(near, LONLAT, grid.crs), grid.crs, grid)
    return _moved_into(outline(grid), polygons, world_width(crs), shift.f)


def reprojected(polygons: Polygons, source: CRS, target: CRS) -> Polygons:
    """Polygons in another CRS, with points added so that their sides bend as they should."""
    if (shift := relabelling(source, target)) is not None:
        return _cut_to_one_turn(polygons) if target.is_geographic else _moved(polygons, 0, shift.f)
    shortest = _SHORTEST_PART_METRES / metres_per_unit(source)
    steps = np.maximum(shapely.length(polygons) / _PARTS_PER_OUTLINE, shortest)
    dense = shapely.segmentize(polygons, steps)
    moved = shapely.transform(dense, lambda points: _projected(points, source, target))
    if not target.is_geographic:
        return repaired(moved)
    west, _, east, _ = shapely.bounds(moved).T
    wraps = east - west > 180
    for index in np.flatnonzero(wraps):
        outer, *holes = map(_enclosed_on_globe, shapely.get_rings(moved[index]))
        moved[index] = outer - shapely.union_all(holes)
    return _cut_to_one_turn(repaired(moved))


def metres_per_unit(crs: CRS) -> float:
    """Roughly, and for degrees at the equator."""
    return 111_000 if crs.is_geographic else float(crs.units_factor[1])


def repaired(shapes: Geometry | Polygons) -> Polygons:
    """The ground inside `shapes`, whose rings may cross or touch themselves."""
    return polygons_of(shapely.make_valid(shapes))


def polygons_of(shapes: Geometry | Polygons) -> Polygons:
    """Single polygons, without the points and lines that cutting and repairing leave."""
    parts = shapely.get_parts(shapely.get_parts(shapes))
    return np.asarray(parts[shapely.area(parts) > 0])


def clipped(polygons: Polygons, window: Geometry) -> Polygons:
    shapely.prepare(window)
    parts = polygons[shapely.intersects(window, polygons)]
    crossing = ~shapely.contains(window, parts)
    return np.append(parts[~crossing], polygons_of(shapely.intersection(parts[crossing], window)))


def _moved(polygons: Polygons, x: float, y: float) -> Polygons:
    if x == y == 0:
        return polygons
    return np.asarray(shapely.transform(polygons, lambda points: points + np.array([x, y])))


def _moved_into(window: Geometry, polygons: Polygons, width: float | None, y: float) -> Polygons:
    """What lies in `window` once moved by `y`, on a map that may repeat after `width`."""
    turns = (-width, 0, width) if width else (0,)
    return np.concatenate(
        [_moved(clipped(polygons, translate(window, -x, -y)), x, y) for x in turns]
    )


def _enclosed_on_globe(ring: Geometry) -> Geometry:
    longitudes, latitudes = shapely.get_coordinates(ring).T
    longitudes = np.unwrap(longitudes, period=360)
    points = np.column_stack([longitudes, latitudes])
    if abs(longitudes[-1] - longitudes[0]) > 180:  # the ring has gone round a pole
        pole = np.copysign(90, latitudes.mean())
        points = np.vstack([points, (longitudes[-1], pole), (longitudes[0], pole)])
    # Rounding lets the two ends of a ring round a pole meet exactly once they are wrapped.
    enclosed = shapely.Polygon(np.round(points * 2**36) / 2**36)
    return shapely.union_all(_cut_to_one_turn(repaired(enclosed)))


def _cut_to_one_turn(lonlat: Polygons, west: float = -180) -> Polygons:
    """The same ground with every longitude between `west` and `west` + 360."""
    left, _, right, _ = shapely.bounds(lonlat).T
    if (left >= west).all() and (right <= west + 360).all():
        return lonlat
    return _moved_into(shapely.box(west, -90, west + 360, 90), lonlat, 360, 0)


@lru_cache(maxsize=8)
def _surroundings(grid: Grid) -> Geometry:
    around = footprint(grid, LONLAT).simplify(_MARGIN_DEGREES / 4).buffer(_MARGIN_DEGREES, 2)
    return shapely.union_all(_cut_to_one_turn(polygons_of(around)))


def _projected(points: NDArray[np.float64], source: CRS, target: CRS) -> NDArray[np.float64]:
    moved = project(points[:, 0], points[:, 1], source, target).T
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
