from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pytest
import rasterio
from affine import Affine
from rasterio.crs import CRS

from rsisr.grids.box import Box
from rsisr.grids.grid import Grid
from rsisr.writers.cog import CogWriter
from rsisr.writers.creation import parse_creation_options
from rsisr.writers.spec import RasterSpec


@dataclass
class Job:
    """Random pixels with a corner of nodata, in pieces that line up with no block."""

    path: Path
    spec: RasterSpec
    pixels: np.ndarray
    pieces: list[Box]

    def writer(self, *options, key="key", overwrite=False):
        parsed = parse_creation_options(["BLOCKSIZE=64", *options])
        return CogWriter(self.path, self.spec, self.pieces, parsed, key, overwrite)

    def feed(self, writer, indices):
        for index in indices:
            writer.write(index, self.pixels[self.pieces[index].within(self.spec.grid.box)])

    def run(self, *options, **arguments):
        with self.writer(*options, **arguments) as writer:
            self.feed(writer, writer.pending)
            writer.finish()
        return self.path.read_bytes()

    def read(self, **arguments):
        with rasterio.open(self.path, **arguments) as result:
            return result.read().transpose(1, 2, 0)

    def folder(self):
        return sorted(path.name for path in self.path.parent.iterdir())


@pytest.fixture
def make_job(tmp_path):
    def make(shape=(197, 311), bands=4, dtype="uint16", nodata=0, **fields):
        grid = Grid(CRS.from_epsg(32633), Affine(10, 0, 300000, 0, -10, 5400000), *shape)
        pixels = np.random.default_rng(0).uniform(1, 120, (*shape, bands)).astype(dtype)
        if nodata is not None:
            pixels[: shape[0] // 2, : shape[1] // 2] = nodata
        pieces = [
            Box(top, left, top + 75, left + 90) & grid.box
            for top in range(-21, shape[0], 75)
            for left in range(-7, shape[1], 90)
        ]
        spec = replace(RasterSpec(grid, bands, dtype, nodata), **fields)
        return Job(tmp_path / "résultat [1].tif", spec, pixels, pieces)

    return make


@pytest.fixture
def job(make_job):
    return make_job()
