"""The part of the map that a user asks for, as a bounding box or as polygons."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import rasterio
import shapely
from numpy.typing import NDArray
from rasterio.crs import CRS
from rasterio.features import rasterize
from shapely import Geometry

from rsisr.errors import InputError, RsisrError, UsageError, without_warnings
from rsisr.grids import footprint
from rsisr.grids.box import Box
from rsisr.grids.grid import EDGE_NOISE, Grid, covering_box
from rsisr.grids.projection import LONLAT, relabelling

# Long sides get a point this often, so that every tile sees them bend through the same points.
_LONGEST_SIDE_METRES = 500
_MOST_ADDED_POINTS = 20_000
_LARGEST_COORDINATE = 1e9


@dataclass(frozen=True)
class Area:
    shape: Geometry  # its polygons may overlap
    crs: CRS
    is_box: bool  # a box only crops; polygons also mask

    @classmethod
    def from_bbox(
        cls, west: float, south: float, east: float, north: float, crs: str | CRS = "EPSG:4326"
    ) -> "Area":
        """In degrees, a `west` greater than `east` crosses the antimeridian, by 180° at most."""
        system = _parsed_crs(crs, UsageError)
        if not all(abs(edge) < _LARGEST_COORDINATE for edge in (west, south, east, north)):
            raise UsageError("--bbox", "a coordinate is on no map", "give WEST,SOUTH,EAST,NORTH")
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
        if not (west < east and south < north):
            raise UsageError(name, "the box has no area", "give WEST,SOUTH,EAST,NORTH")
        return cls(_densified(shapely.box(west, south, east, north), system), system, is_box=True)

    @classmethod
    def from_geojson(cls, document: Any) -> "Area":
        """All polygons of a parsed GeoJSON document. The caller adds the file's name to errors."""
        try:
            geometries = [shapely.geometry.shape(member) for member in _geometries(document)]
            named = document.get("crs")
            crs = _parsed_crs(named["properties"]["name"], InputError) if named else None
            if not (np.abs(shapely.get_coordinates(geometries)) < _LARGEST_COORDINATE).all():
                raise OverflowError
            shape = shapely.multipolygons(footprint.repaired(shapely.force_2d(geometries)))
        except OverflowError:
            raise InputError(None, "a coordinate is on no map", "export the area again") from None
        except (AttributeError, LookupError, TypeError, ValueError, shapely.errors.ShapelyError):
            raise InputError(
                None, "not valid GeoJSON", "give a polygon, a Feature or a FeatureCollection"
            ) from None
        if not shape:
            raise InputError(
                None, "the GeoJSON has no polygon", "buffer points and lines, or use --bbox"
            )
        crs = crs or LONLAT
        if crs.is_geographic and not _could_be_degrees(*shape.bounds):
            raise InputError(
                None, "the coordinates are not longitude, latitude", "export in EPSG:4326"
            )
        return cls(_densified(shape, crs), crs, is_box=False)

    def box_on(self, grid: Grid) -> Box:
        """The smallest box of the grid's pixels that covers the area's part on it."""
        parts = self._in_pixels(grid)
        if not parts.size:
            return Box(0, 0, 0, 0)
        return covering_box(*shapely.total_bounds(parts)) & grid.box

    def mask_on(self, grid: Grid) -> NDArray[np.bool_]:
        """Which pixels of the grid the area touches."""
        parts, shape = self._in_pixels(grid), grid.box.shape
        if not parts.size or shapely.area(parts).max() > grid.box.area - EDGE_NOISE:
            return np.full(shape, parts.size > 0)
        # Shrunk, so that a side along a pixel edge does not claim the pixel beyond it.
        inner = shapely.buffer(parts, -EDGE_NOISE, join_style="mitre")
        parts = footprint.polygons_of(np.where(shapely.is_empty(inner), parts, inner))
        # GEOS writes GeoJSON many times faster than `__geo_interface__` does.
        outlines = json.loads(shapely.to_geojson(shapely.multipolygons(parts)))
        with without_warnings():  # rasterio changes the filters here too
            return np.asarray(rasterize([outlines], shape, all_touched=True, dtype="uint8"), bool)

    def touches(self, grid: Grid) -> bool:
        return self._in_pixels(grid).size > 0

    def describe(self) -> str:
        return footprint.describe_extent(self._in_degrees)

    @cached_property
    def _polygons(self) -> footprint.Polygons:
        return footprint.polygons_of(self.shape)

    @cached_property
    def _in_degrees(self) -> footprint.Polygons:
        return footprint.reprojected(self._polygons, self.crs, LONLAT)

    def _in_pixels(self, grid: Grid) -> footprint.Polygons:
        if relabelling(self.crs, grid.crs) is None:
            parts = footprint.parts_on(self._in_degrees, LONLAT, grid)
        else:
            parts = footprint.parts_on(self._polygons, self.crs, grid)
        inverse = ~grid.transform
        return np.asarray(shapely.transform(parts, lambda xy: np.transpose(inverse @ tuple(xy.T))))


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
        raise failure(crs, "not a known CRS", "name one such as EPSG:32633") from None


def _could_be_degrees(west: float, south: float, east: float, north: float) -> bool:
    return all(abs(x) <= 360 for x in (west, east)) and all(abs(y) <= 90 for y in (south, north))


def _densified(shape: Geometry, crs: CRS) -> Geometry:
    step = max(
        _LONGEST_SIDE_METRES / footprint.metres_per_unit(crs), shape.length / _MOST_ADDED_POINTS
    )
    # One by one, or GEOS would join those that overlap.
    parts = shapely.segmentize(footprint.polygons_of(shape), step)
    return shapely.multipolygons(footprint.polygons_of(parts))
