"""A fixed sample of the ground that a scene shares with a finer raster."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import shapely
import torch
from torch import Tensor

from rsisr.errors import InputError
from rsisr.grids.arrays import Mask, Raster, Values
from rsisr.grids.box import Box
from rsisr.grids.footprint import outline, parts_on, polygons_of
from rsisr.grids.grid import Grid, covering_box
from rsisr.grids.resampling import Regridded
from rsisr.nets.kernels import gaussian_sampler
from rsisr.readers.scene import Scene

_SIDE = 48
_MIN_USABLE_PIXELS = 100
_TRIES_PER_WINDOW = 12
# Steps of the R2 sequence, every beginning of which covers a square evenly.
_R2_STEPS = 0.7548776662, 0.5698402910
# In fine pixels. A narrower Gaussian no longer moves smoothly between them.
_MIN_SIGMA = 0.6


class NoMatchError(InputError):
    """Two rasters that share no clear ground, or do not show the same things on it."""


class Clear:
    """A scene in which cloud and shadow count as nodata. `rows` picks some of its bands."""

    def __init__(self, scene: Scene, rows: Sequence[int] | None = None) -> None:
        self.scene, self.grid = scene, scene.grid
        self._rows = slice(None) if rows is None else list(rows)

    def read(self, box: Box) -> tuple[Values, Mask]:
        values, valid = self.scene.read(box)
        if self.scene.qa and valid.any():
            valid = valid & ~self.scene.qa.unusable(box)
        values = values if self._rows == [*range(len(values))] else values[self._rows]
        return values if valid.all() else values * valid, valid


@dataclass(frozen=True)
class Sample:
    """Tensors are [windows, bands, rows, columns]; masks have one band of 0 and 1."""

    boxes: list[Box]
    coarse: Tensor
    coarse_valid: Tensor
    fine: Tensor  # wider than `coarse`; its last band is its mask
    factor: int
    sigma: float  # in fine pixels
    reach: int  # the largest shift to look for, in coarse pixels

    def degraded(self, rows: float, columns: float, margin: int = 0) -> tuple[Tensor, Tensor]:
        """The fine raster as the coarse sensor sees it, so many pixels further on, and its mask."""
        samplers = []
        for axis, shift in ((-2, rows), (-1, columns)):
            side, size = self.coarse.shape[axis], self.fine.shape[axis]
            centres = torch.arange(-margin, side + margin) + 0.5 + shift
            first = (size - side * self.factor) // 2 - 1
            samplers.append(gaussian_sampler(first + centres * self.factor, self.sigma, size))
        seen = samplers[0] @ (self.fine @ samplers[1].T)
        cover = seen[:, -1:]
        return seen[:, :-1] / cover.clamp_min(1e-3), (cover > 0.97).float()


def shared_box(grid: Grid, other: Grid) -> Box:
    """The pixels of `grid` around the ground that it shares with `other`; empty if none."""
    shared = parts_on(polygons_of(outline(other)), other.crs, grid)
    if not shared.size:
        return Box(0, 0, 0, 0)
    columns, rows = ~grid.transform @ shapely.get_coordinates(shared).T
    return covering_box(columns.min(), rows.min(), columns.max(), rows.max()) & grid.box


def fine_grid(grid: Grid, factor: int) -> Grid:
    """From Landsat's grid, that of its pan band (2) or the Sentinel-2 lattice (3)."""
    return grid.refined(factor).shifted(0.5, 0.5)


def sample_windows(
    scene: Scene,
    finer: Raster,
    shared: Box,
    *,
    count: int,
    factor: int,
    blur_metres: float,
    reach_metres: float,
    rows: Sequence[int] | None = None,
) -> Sample | None:
    """Up to `count` windows spread over `shared`; None if both are clear in none of them."""
    metres = min(scene.grid.pixel_metres)
    sigma = max(blur_metres / metres * factor, _MIN_SIGMA)
    reach = math.ceil(reach_metres / metres)
    padding = reach + 1 + math.ceil(3 * sigma / factor)
    clear, regridded = Clear(scene, rows), Regridded(finer, fine_grid(scene.grid, factor))
    boxes, coarse, fine = [], [], []
    for box in _spread(shared, count * _TRIES_PER_WINDOW):
        values, valid = clear.read(box)
        if valid.sum() < _MIN_USABLE_PIXELS:
            continue
        around = box.padded(padding).scaled(factor)
        fine_values, fine_valid = regridded.read(around)
        under = fine_valid[box.scaled(factor).within(around)][::factor, ::factor]
        if (valid & under).sum() < _MIN_USABLE_PIXELS:
            continue
        boxes.append(box)
        coarse.append(np.concatenate([values, valid[None]]))
        fine.append(np.concatenate([fine_values, fine_valid[None]]))
        if len(boxes) == count:
            break
    if not boxes:
        return None
    low, high = torch.from_numpy(np.stack(coarse)), torch.from_numpy(np.stack(fine))
    return Sample(boxes, low[:, :-1], low[:, -1:], high, factor, sigma, reach)


def _spread(area: Box, limit: int) -> Iterator[Box]:
    """Equal cells of `area`, in an order that covers it evenly wherever it is cut short."""
    down, across = (math.ceil(side / _SIDE) for side in area.shape)
    height, width = area.shape[0] // down, area.shape[1] // across
    cells = (
        (int((0.5 + i * _R2_STEPS[0]) % 1 * down), int((0.5 + i * _R2_STEPS[1]) % 1 * across))
        for i in range(limit)
    )
    for row, column in dict.fromkeys(cells):
        yield Box(0, 0, height, width).moved(area.top + row * height, area.left + column * width)
