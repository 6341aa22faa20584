"""NetCDF files and Zarr stores as xarray writes them: a variable for each band, on coordinates.

The coordinates place the pixels. The transform that rioxarray stores beside them, which GDAL
prefers, is stale after any crop.
"""

import datetime
import re
from contextlib import suppress
from dataclasses import replace

import numpy as np
from affine import Affine
from rasterio.crs import CRS

from rsisr.errors import InputError
from rsisr.grids.arrays import Floats
from rsisr.readers import gdal
from rsisr.readers.archive import Entry
from rsisr.readers.identity import number
from rsisr.readers.locations import is_zarr
from rsisr.readers.pixels import Channel
from rsisr.readers.rasters import RasterFile
from rsisr.readers.sensors import parse_band

_AXES = (("x", "y"), ("longitude", "latitude"), ("lon", "lat"))


def variables(entry: Entry) -> tuple[list[Channel], dict[str, str]] | None:
    """The bands and the tags, or None for a file of one variable that has no such coordinates."""
    with gdal.environment(entry.path):
        with gdal.open_dataset(entry.path, entry.label) as root:
            tags = {key.removeprefix("NC_GLOBAL#"): value for key, value in root.tags().items()}
            names = [re.split("[:/]", name)[-1] for name in root.subdatasets]
            names = names or [root.tags(1).get("NETCDF_VARNAME", "") if root.count else ""]
        axes = ((_values(entry, x), _values(entry, y), x) for x, y in _AXES)
        found = next(((x, y, name) for x, y, name in axes if x.size and y.size), None)
        # Zarr also lists its coordinates as variables.
        others = {"time", "band", "spatial_ref", "crs", *(name for pair in _AXES for name in pair)}
        names = [name for name in names if name and name not in others]
        if not (found and names):
            for name in names[:1]:  # it says why, if the store cannot be read at all
                gdal.open_dataset(entry.path, entry.label, _part(entry, name)).close()
            return None
        xs, ys, axis = found
        (left, width), (top, height) = _edge_and_step(entry, xs), _edge_and_step(entry, ys)
        transform, channels = Affine(width, 0, left, 0, height, top), []
        for name in names:
            part = _part(entry, name)
            with suppress(InputError), gdal.open_dataset(entry.path, entry.label, part) as dataset:
                if dataset.shape == (ys.size, xs.size):
                    own = dataset.tags() | dataset.tags(1)
                    crs = dataset.crs or (CRS.from_epsg(4326) if axis != "x" else None)
                    channels.append((name, part, crs, own))
    return _bands(entry, channels, transform, tags) if channels else None


def _bands(
    entry: Entry,
    found: list[tuple[str, str, CRS | None, dict[str, str]]],
    transform: Affine,
    tags: dict[str, str],
) -> tuple[list[Channel], dict[str, str]]:
    channels = []
    for name, part, crs, own in found:
        file = RasterFile(entry.path, entry.label, part=part, place=(crs, transform))
        channel = Channel(parse_band(name), file, nodata=number(own.get("nodata")))
        step = own.get("NETCDF_DIM_time") or own.get("DIM_time_VALUE")
        if len(file.names) == 1:
            channels.append(channel)
        elif step is None:
            bands = enumerate(map(parse_band, file.names), 1)
            channels += [replace(channel, name=band, index=index) for index, band in bands]
        else:
            raise InputError(entry.label, "holds several dates", "save each as a file of its own")
        unit, _, start = (own.get("time#units") or own.get("DIM_time_UNIT", "")).partition(
            " since "
        )
        with suppress(ValueError, TypeError, OverflowError):
            elapsed = datetime.timedelta(**{unit: float(step or "")})
            tags = {
                "DATETIME": (datetime.datetime.fromisoformat(start) + elapsed).isoformat()
            } | tags
    return channels, tags


def _part(entry: Entry, name: str) -> str:
    return (
        f'ZARR:"{entry.path}":/{name}' if is_zarr(entry.name) else f'NETCDF:"{entry.path}":{name}'
    )


def _values(entry: Entry, name: str) -> Floats:
    try:
        with gdal.open_dataset(entry.path, entry.label, _part(entry, name)) as axis:
            return np.asarray(axis.read(1) if axis.height == 1 else (), np.float64).ravel()
    except InputError:
        return np.empty(0)


def _edge_and_step(entry: Entry, centres: Floats) -> tuple[float, float]:
    step = (centres[-1] - centres[0]) / max(centres.size - 1, 1)
    if not step or not np.allclose(np.diff(centres), step, rtol=0.05, atol=0):
        raise InputError(entry.label, "its coordinates are not evenly spaced", "save it as GeoTIFF")
    return float(centres[0] - step / 2), float(step)
