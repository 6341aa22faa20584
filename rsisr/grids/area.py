"""The part of the map that a user asks for, as a bounding box or as polygons."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import rasterio
import shapely
from numpy.typing import NDArray
from rasterio.crs import CRS
from rasterio.features import rasterize
from shapely import Geometry
from shapely.affinity import affine_transform

from rsisr.errors import InputError, RsisrError, UsageError
from rsisr.grids import footprint
from rsisr.grids.box import Box
from rsisr.grids.grid import EDGE_NOISE, Grid, covering_box

# Long sides get a point this often, so that every tile sees them bend through the same points.
_LONGEST_SIDE_METRES = 500
_MOST_ADDED_POINTS = 20_000


@dataclass(frozen=True)
class Area:
    shape: Geometry
    crs: CRS
    is_box: bool  # a box only crops; polygons also mask

    @classmethod
    def from_bbox(
        cls, west: float, south: float, east: float, north: float, crs: str | CRS = "EPSG:4326"
    ) -> "Area":
        """In degrees, a `west` greater than `east` crosses the antimeridian, by 180° at most."""
        system = _parsed_crs(crs, UsageError)
        name = "--bbox " + ",".join(f"{edge:.10g}" for edge in (west, south, east, north))
        if system.is_geographic:
            if not _could_be_degrees(west, south, east, north):
                raise UsageError(name, "these are not degrees", "name their CRS with --bbox-crs")
            if west > east:
                east += 360
                if east - west > 180:
                    raise UsageError(
                        name, "west and east look swapped", "give WEST,SOUTH,EAST,NORTH"
                    )
        if not (west < east and south < north and math.isfinite(east - west + north - south)):
            raise UsageError(name, "the box has no area", "give WEST,SOUTH,EAST,NORTH")
        return cls(_densified(shapely.box(west, south, east, north), system), system, is_box=True)

    @classmethod
    def from_geojson(cls, document: Any) -> "Area":
        """All polygons of a parsed GeoJSON document. The caller adds the file's name to errors."""
        try:
            geometries = [shapely.geometry.shape(member) for member in _geometries(document)]
            named = document.get("crs")
            crs = _parsed_crs(named["properties"]["name"], InputError) if named else None
            shape = shapely.union_all([*map(footprint.repaired, shapely.force_2d(geometries))])
        except (AttributeError, LookupError, TypeError, ValueError, shapely.errors.ShapelyError):
            raise InputError(
                None, "not valid GeoJSON", "give a polygon, a Feature or a FeatureCollection"
            ) from None
        if shape.is_empty:
            raise InputError(
                None, "the GeoJSON has no polygon", "buffer points and lines, or use --bbox"
            )
        crs = crs or footprint.LONLAT
        if crs.is_geographic and not _could_be_degrees(*shape.bounds):
            raise InputError(
                None, "the coordinates are not longitude, latitude", "export in EPSG:4326"
            )
        return cls(_densified(shape, crs), crs, is_box=False)

    def box_on(self, grid: Grid) -> Box:
        """The smallest box of the grid's pixels that covers the area's part on it."""
        part = self._in_pixels(grid)
        return Box(0, 0, 0, 0) if part.is_empty else covering_box(*part.bounds) & grid.box

    def mask_on(self, grid: Grid) -> NDArray[np.bool_]:
        """Which pixels of the grid the area touches."""
        part = self._in_pixels(grid)
        shape = grid.height, grid.width
        if part.is_empty or part.area > grid.box.area - EDGE_NOISE:
            return np.full(shape, not part.is_empty)
        # Shrunk, so that a side along a pixel edge does not claim the pixel beyond it.
        inner = part.buffer(-EDGE_NOISE, join_style="mitre")
        touched = rasterize([inner or part], shape, all_touched=True, dtype="uint8")
        return np.asarray(touched, dtype=bool)

    def touches(self, grid: Grid) -> bool:
        return footprint.shares_ground(self.shape, self.crs, grid)

    def describe(self) -> str:
        lonlat = footprint.reprojected(self.shape, self.crs, footprint.LONLAT)
        return footprint.describe_extent(lonlat)

    def _in_pixels(self, grid: Grid) -> Geometry:
        part = footprint.part_on(self.shape, self.crs, grid)
        return affine_transform(part, (~grid.transform).to_shapely())


def _geometries(member: Any) -> Iterator[Any]:
    match member["type"]:
        case "FeatureCollection":
            children = member["features"]
        case "GeometryCollection":
            children = member["geometries"]
        case "Feature":
            children = [member["geometry"]] if member["geometry"] else []
        case _:
            children = []
            yield member
    for child in children:
        yield from _geometries(child)


def _parsed_crs(crs: str | CRS, failure: type[RsisrError]) -> CRS:
    try:
        with rasterio.Env():  # or GDAL prints the error too
            return CRS.from_user_input(crs)
    except ValueError:
        raise failure(f"{crs}: not a known CRS; name one such as EPSG:32633") from None


def _could_be_degrees(west: float, south: float, east: float, north: float) -> bool:
    return all(abs(x) <= 360 for x in (west, east)) and all(abs(y) <= 90 for y in (south, north))


def _densified(shape: Geometry, crs: CRS) -> Geometry:
    metres_per_unit = 111_000 if crs.is_geographic else crs.units_factor[1]
    step = max(_LONGEST_SIDE_METRES / metres_per_unit, shape.length / _MOST_ADDED_POINTS)
    return shapely.segmentize(shape, step)
