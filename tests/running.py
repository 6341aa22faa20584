"""Run the product and read what it wrote."""

import subprocess
import sys
from itertools import count
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import rasterio

import rsisr
from rsisr.nets.catalog import read_header, shipped_weights

_numbers = count()


def recipe(model):
    return read_header(shipped_weights(model)).recipe


def command(*arguments, **options):
    """`rsisr` as a real process."""
    line = [sys.executable, "-m", "rsisr", *map(str, arguments)]
    return subprocess.run(line, capture_output=True, text=True, timeout=300, check=False, **options)


def read(path):
    with rasterio.open(path) as raster:
        pixels = raster.read()
        return SimpleNamespace(
            path=Path(path),
            pixels=pixels,
            values=pixels.astype(float),
            valid=raster.read_masks(1) > 0,
            tags=raster.tags(),
            **{key: getattr(raster, key) for key in _FIELDS},
        )


_FIELDS = ("crs", "transform", "shape", "bounds", "nodata", "descriptions", "scales", "offsets")


def upscaled(source, out=None, **options):
    """The result of one job, read back, with the job's summary as `.result`."""
    out = out or Path(source).parent / f"result{next(_numbers)}.tif"
    result = rsisr.upscale(source, out, **options)
    raster = read(result.output)
    raster.result = result
    return raster


def centres(raster):
    """Map x and y of every pixel's centre."""
    rows, columns = np.indices(raster.shape) + 0.5
    return raster.transform @ (columns, rows)


def part_of(whole, part):
    """The values of `whole` under `part`, which lies on the same lattice."""
    column, row = (round(v) for v in ~whole.transform @ (part.transform.c, part.transform.f))
    return whole.values[:, row : row + part.shape[0], column : column + part.shape[1]]


def rms(values):
    return float(np.sqrt(np.mean(np.square(values, dtype=float))))
