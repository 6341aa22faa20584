"""What is known of a CRS: how its coordinates relate to another's, and to the ground."""

import math
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np
from affine import Affine
from numpy.typing import ArrayLike, NDArray
from rasterio.crs import CRS

if TYPE_CHECKING:
    from pyproj import Transformer

LONLAT = CRS.from_epsg(4326)
UTM_NORTH, UTM_SOUTH = 32600, 32700  # add the zone to get the EPSG code
SOUTHERN_FALSE_NORTHING = 10_000_000

_EARTH_RADIUS = 6_371_000.0
_CYLINDRICAL = ("merc", "webmerc", "eqc", "cea", "mill")
# USGS's polar stereographic and Albers products stay within this.
_SCALE_TOLERANCE = 0.03


def project(x: ArrayLike, y: ArrayLike, source: CRS, target: CRS) -> NDArray[np.float64]:
    """x and y in `target`, stacked. They are infinite where it has no place for a point."""
    transformer = _transformer(source, target)
    if transformer is None:
        return np.full((2, *np.shape(x)), np.inf)
    return np.array(transformer.transform(x, y))


@lru_cache(maxsize=64)
def _transformer(source: CRS, target: CRS) -> "Transformer | None":
    from pyproj import Transformer  # most runs need no projection
    from pyproj.exceptions import ProjError

    try:
        return Transformer.from_crs(source.to_wkt(), target.to_wkt(), always_xy=True)
    except ProjError:  # a local CRS, or another planet's
        return None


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


@lru_cache(maxsize=64)
def parameters(crs: CRS) -> dict[str, Any]:
    """PROJ's, such as "proj" and "zone"."""
    return dict(crs.to_dict())


@lru_cache(maxsize=64)
def world_width(crs: CRS) -> float | None:
    """The step in x after which the map repeats, if it does. A grid may then run past 180°."""
    if not crs:
        return None
    if crs.is_geographic:
        return round(math.tau / float(crs.units_factor[1]), 9)
    if parameters(crs).get("proj") not in _CYLINDRICAL:
        return None
    meridian = parameters(crs).get("lon_0", 0)
    (west, east), _ = project([meridian - 45, meridian + 45], [0, 0], LONLAT, crs)
    return float(4 * (east - west))


@lru_cache(maxsize=64)
def ground_scale(crs: CRS, x: float, y: float) -> Affine | None:
    """From small steps at (x, y) to metres on the ground; None where the map is true to scale."""
    unit = crs.units_factor[1]  # metres, or radians for a geographic CRS
    if crs.is_geographic:
        return Affine.scale(unit * _EARTH_RADIUS * math.cos(y * unit), unit * _EARTH_RADIUS)
    if not crs.is_projected or parameters(crs).get("proj") == "utm":
        return None
    from pyproj import Geod

    longitudes, latitudes = project([x, x + 1, x], [y, y, y + 1], crs, LONLAT)
    azimuths, _, metres = Geod(ellps="WGS84").inv(
        longitudes[[0, 0]], latitudes[[0, 0]], longitudes[1:], latitudes[1:]
    )
    steps = np.array([np.sin(np.radians(azimuths)), np.cos(np.radians(azimuths))]) * metres
    if not np.isfinite(steps).all():
        return None
    is_true = np.abs(np.linalg.svd(steps / unit, compute_uv=False) - 1).max() < _SCALE_TOLERANCE
    (a, b), (d, e) = steps.tolist()
    # A cylindrical map of the world is true along one parallel at most.
    return None if is_true and not world_width(crs) else Affine(a, b, 0, d, e, 0)
