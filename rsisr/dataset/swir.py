"""Sentinel-2's SWIR at its own 20 m, however it was saved."""

import numpy as np
from affine import Affine

from rsisr.bands import Band
from rsisr.grids.arrays import Mask, Raster, Values
from rsisr.grids.box import Box
from rsisr.grids.grid import Grid
from rsisr.grids.resampling import Regridded
from rsisr.readers.pixels import sample_boxes
from rsisr.readers.scene import Scene

SWIR_BANDS = (Band.SWIR1, Band.SWIR2)
_FINEST_METRES = 15  # finer SWIR pixels are copies, made to stack it with the 10 m bands


def has_swir(scene: Scene) -> bool:
    return all(band in scene.further for band in SWIR_BANDS)


def halved(grid: Grid) -> Grid:
    """Pixels of twice the size, from the same corner."""
    transform = grid.transform @ Affine.scale(2)
    return Grid(grid.crs, transform, -(-grid.height // 2), -(-grid.width // 2))


def at_20_m(band: Raster) -> Raster:
    return band if max(band.grid.pixel_metres) > _FINEST_METRES else _Unstacked(band)


def read_whole(band: Raster, grid: Grid) -> Values | None:
    """A band on all of `grid`, or None if it has nodata there."""
    values, valid = Regridded(band, grid).read(grid.box)
    return values if valid.all() else None


class _Unstacked:
    """The means of 2 × 2 pixels. An export may begin halfway through a pair of copies."""

    def __init__(self, band: Raster) -> None:
        self.band, steps = band, np.zeros((2, 2))  # by axis, after even and after odd pixels
        for box in sample_boxes(band.grid.box, 3):
            values = band.read(box)[0][0]
            for axis, start in enumerate(box[:2]):
                along = np.abs(np.diff(values, axis=axis)).sum(1 - axis)
                np.add.at(steps[axis], (start + np.arange(len(along))) % 2, along)
        self.top, self.left = (-int(odd < even / 2) for even, odd in steps)
        self.grid = halved(band.grid.cropped(Box(self.top, self.left, *band.grid.box.shape)))

    def read(self, box: Box) -> tuple[Values, Mask]:
        values, valid = self.band.read(box.scaled(2).moved(self.top, self.left))
        blocks = np.concatenate([values, valid[None]]).reshape(2, box.shape[0], 2, box.shape[1], 2)
        total, count = blocks.sum((2, 4))
        return (total / np.maximum(count, 1))[None], count > 0
