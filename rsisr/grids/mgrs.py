"""Sentinel-2 tiles, computed from their names in the Military Grid Reference System."""

import math
import re
from collections.abc import Iterator
from functools import cache
from itertools import product
from typing import NamedTuple

import shapely
from affine import Affine
from rasterio.crs import CRS

from rsisr.errors import UsageError
from rsisr.grids import footprint
from rsisr.grids.grid import Grid
from rsisr.grids.projection import (
    LONLAT,
    SOUTHERN_FALSE_NORTHING,
    UTM_NORTH,
    UTM_SOUTH,
    project,
    relabelling,
)

_BANDS = "CDEFGHJKLMNPQRSTUVWX"
_COLUMNS = "ABCDEFGHJKLMNPQRSTUVWXYZ"
_ROWS = "ABCDEFGHJKLMNPQRSTUV"
_NAME = re.compile(rf"T?(0?[1-9]|[1-5][0-9]|60)([{_BANDS}])([{_COLUMNS}][{_ROWS}])")

_SQUARE = 100_000
_TILE_PIXELS = 10_980
_ALL_COLUMNS = range(1, 9)
_ALL_ROWS = range(-93, 94)  # 84° S to 84° N, counted from the equator
_CENTRAL_COLUMN = 5  # its west edge is the zone's central meridian

# Degrees west and east of the central meridian, where they are not 3: Norway and Svalbard.
_ODD_ZONES = {
    (31, "V"): (3, 1),  # it ends at its meridian, but ESA has the next column too
    (32, "V"): (6, 3),
    (31, "X"): (3, 6),
    (32, "X"): None,
    (33, "X"): (6, 6),
    (34, "X"): None,
    (35, "X"): (6, 6),
    (36, "X"): None,
    (37, "X"): (6, 3),
}


class _Square(NamedTuple):
    """A 100 km square. Column and row are its south-west corner, signed from the equator."""

    zone: int
    column: int
    row: int

    @property
    def band(self) -> str:
        return _band_at(_lonlat(self.column + 0.5, self.row + 0.5)[1])

    @property
    def bands_touched(self) -> set[str]:
        corners = product((self.column, self.column + 1), (self.row + 1e-6, self.row + 1 - 1e-6))
        return {_band_at(_lonlat(*corner)[1]) for corner in corners}

    @property
    def letters(self) -> str:
        column = _COLUMNS[(self.zone - 1) % 3 * 8 + self.column - 1]
        row = _ROWS[(self.row + (0 if self.zone % 2 else 5)) % len(_ROWS)]
        return column + row

    @property
    def name(self) -> str:
        return f"{self.zone:02d}{self.band}{self.letters}"

    @property
    def has_tile(self) -> bool:
        if self.column not in _ALL_COLUMNS or self.row not in _ALL_ROWS:
            return False
        return any(self._is_in_zone(band) for band in self.bands_touched)

    def _is_in_zone(self, band: str) -> bool:
        reach = _ODD_ZONES.get((self.zone, band), (3, 3))
        if reach is None:
            return False
        widest_edge = self.row if self.row >= 0 else self.row + 1
        if self.column >= _CENTRAL_COLUMN:
            return _lonlat(self.column, widest_edge)[0] < reach[1] - 1e-9
        # Where less than half of a square is in the zone, the zone to the west covers that
        # sliver, and there is no tile. Zone 1 counts as having no such neighbour.
        needed = 1 if self.zone == 1 or self.column == _CENTRAL_COLUMN - 1 else 0.5
        return -_lonlat(self.column + needed, widest_edge)[0] < reach[0]

    @property
    def tile(self) -> Grid:
        left = self.column * _SQUARE // 60 * 60
        top = math.ceil((self.row + 1) * _SQUARE / 60) * 60
        code = UTM_NORTH
        if self.row < 0:
            code, top = UTM_SOUTH, top + SOUTHERN_FALSE_NORTHING
        placement = Affine(10, 0, left, 0, -10, top)
        return Grid(CRS.from_epsg(code + self.zone), placement, _TILE_PIXELS, _TILE_PIXELS)


def mgrs_tile(name: str) -> Grid:
    """The 10 m grid of the Sentinel-2 tile `name`, such as 33UUP or T33UUP."""
    parts = _NAME.fullmatch(name.strip().upper())
    if not parts:
        raise UsageError(
            name, "not a Sentinel-2 tile", "give a zone (1 to 60) and three letters, as in 33UUP"
        )
    zone, band, letters = int(parts[1]), parts[2], parts[3]
    for column, row in product(_ALL_COLUMNS, _ALL_ROWS):
        square = _Square(zone, column, row)
        # A square that straddles two bands is found under either.
        if square.letters == letters and band in square.bands_touched:
            return square.tile
    raise UsageError(
        name, f"zone {zone}{band} has no square {letters}", "rsisr inspect lists a scene's tiles"
    )


def mgrs_tiles(grid: Grid) -> list[str]:
    """The sorted names of the Sentinel-2 tiles that share ground with `grid`."""
    lonlat = footprint.footprint(grid, LONLAT)
    return sorted(square.name for zone in range(1, 61) for square in _touched(grid, lonlat, zone))


def _touched(grid: Grid, lonlat: shapely.Geometry, zone: int) -> Iterator[_Square]:
    _, south, _, north = lonlat.bounds
    # A tile ends at most 115 km outside its zone, which is many degrees near a pole.
    latitude = min(max(-south, north), 84.5)
    reach = (6 if 31 <= zone <= 37 else 3) + 1.2 / math.cos(math.radians(latitude))
    meridian = zone * 6 - 183
    strips = [
        shapely.box(meridian + turn - reach, -85, meridian + turn + reach, 85)
        for turn in (-360, 0, 360)
    ]
    near = footprint.polygons_of(lonlat & shapely.MultiPolygon(strips))
    if not near.size:
        return
    crs = CRS.from_epsg(UTM_NORTH + zone)
    if relabelling(grid.crs, crs) is None:
        ground = shapely.union_all(footprint.reprojected(near, LONLAT, crs))
    else:  # exact, so that a tile's edge neighbours are not listed
        ground = footprint.footprint(grid, crs)
    left, bottom, right, top = (math.floor(edge / _SQUARE) for edge in ground.bounds)
    for column, row in product(range(left - 1, right + 2), range(bottom - 1, top + 2)):
        square = _Square(zone, column, row)
        if square.has_tile and (ground & footprint.footprint(square.tile, crs)).area > 0:
            yield square


def _band_at(latitude: float) -> str:
    return _BANDS[min(max(int(latitude // 8) + 10, 0), len(_BANDS) - 1)]


@cache
def _lonlat(column: float, row: float) -> tuple[float, float]:
    """Degrees east of the central meridian, and latitude. They are the same in every zone."""
    zone_31 = CRS.from_epsg(UTM_NORTH + 31)
    longitude, latitude = project(column * _SQUARE, row * _SQUARE, zone_31, LONLAT).tolist()
    return longitude - 3, latitude
