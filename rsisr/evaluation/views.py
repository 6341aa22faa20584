"""Rasters that are computed from others as they are read: calibrated, upscaled or blurred."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self, cast

import numpy as np
import torch
from affine import Affine
from rasterio.crs import CRS

from rsisr.dataset.simulate import Sensor
from rsisr.engine import Model, PanGuide, to_array
from rsisr.evaluation.windows import CONTEXT, Window
from rsisr.grids.arrays import Floats, Mask, Raster, Values
from rsisr.grids.box import Box
from rsisr.grids.grid import Grid
from rsisr.grids.mapping import PixelMap
from rsisr.grids.resampling import Regridded, read_filled
from rsisr.nets.kernels import gaussian_sampler
from rsisr.readers import QualityLayer, Scene

# Each sensor's Gaussian in its own pixels, which makes it fit any pixel size.
LANDSAT_BLUR = float(Sensor().blur[0]) / 30
PAN_BLUR = float(Sensor().pan_blur) / 15

_FILL_REACH = 8
_SLACK = 6  # input pixels predicted beyond a request, which the next one is likely to want


@dataclass(frozen=True)
class Calibrated:
    """A raster's own pixels, times a gain plus an offset, as if they lay on `grid`."""

    raster: Raster
    grid: Grid
    gains: Floats
    offsets: Floats

    @classmethod
    def to_reflectance(cls, scene: Scene, raster: Raster | None = None) -> Self:
        """`raster` is a view of `scene` that keeps its units."""
        gains = scene.scales or (scene.reflectance_per_unit,) * scene.band_count
        offsets = scene.offsets or (0.0,) * scene.band_count
        return cls(raster or scene, scene.grid, np.array(gains), np.array(offsets))

    def read(self, box: Box) -> tuple[Values, Mask]:
        values, valid = self.raster.read(box)
        scaled = values * self.gains[:, None, None] + self.offsets[:, None, None]
        return (scaled * valid).astype(np.float32), valid


@dataclass(frozen=True)
class Mixed:
    """Each band is a weighted sum of another raster's bands."""

    raster: Raster
    weights: Floats  # [bands, the raster's bands]

    @classmethod
    def picking(cls, raster: Raster, places: Sequence[int], count: int) -> Self:
        return cls(raster, np.eye(count)[list(places)])

    @property
    def grid(self) -> Grid:
        return self.raster.grid

    def read(self, box: Box) -> tuple[Values, Mask]:
        values, valid = self.raster.read(box)
        return np.tensordot(self.weights.astype(np.float32), values, 1), valid


class InMemory:
    """An array [bands, rows, columns] as a raster."""

    def __init__(self, values: Values, grid: Grid) -> None:
        self.values, self.grid, self.dtype, self.count = values, grid, values.dtype, len(values)

    def read(self, box: Box) -> tuple[Values, Mask]:
        values, valid = np.zeros((self.count, *box.shape), np.float32), np.zeros(box.shape, bool)
        if not (inside := box & self.grid.box).is_empty:
            values[:, *inside.within(box)] = self.values[:, *inside.within(self.grid.box)]
            valid[inside.within(box)] = True
        return values, valid


def upscale_pixels(model: Model, pixels: Values, pan: Values | None = None) -> Values:
    """The result for reflectance in memory, on the model's own phase."""
    grid, count = Grid(CRS(), Affine.identity(), *pixels.shape[1:]), len(pixels)
    units, raster = ((1.0,) * count, (0.0,) * count), cast(Any, InMemory(pixels, grid))
    scene = Scene("array", raster, (), None, None, *units, None, None, None, None, {})
    guides = [] if pan is None else [PanGuide(InMemory(pan[None], grid.refined(2)), 1)]
    fine = grid.refined(model.recipe.scale).shifted(model.recipe.phase, model.recipe.phase)
    return to_array(scene, guides, model, fine).pixels


class Upscaled:
    """A model's unguided result. The model sees clouds, but the result is invalid under them."""

    def __init__(self, raster: Raster, predictor: Model, qa: QualityLayer | None) -> None:
        self.raster, self.predictor, self.qa = raster, predictor, qa
        self.scale, phase = predictor.recipe.scale, predictor.recipe.phase
        self.grid = raster.grid.refined(self.scale).shifted(phase, phase)
        self._last: tuple[Box, Values, Mask] | None = None

    def read(self, box: Box) -> tuple[Values, Mask]:
        if self._last is None or self._last[0] & box != box:
            core = Box(*(edge // self.scale for edge in box)).padded(_SLACK)
            self._last = core.scaled(self.scale), *self._predict(core)
        held, values, valid = self._last
        return values[:, *box.within(held)], valid[box.within(held)]

    def _predict(self, core: Box) -> tuple[Values, Mask]:
        context, predictor = core.padded(CONTEXT), self.predictor
        pixels, valid = read_filled(self.raster, context, _FILL_REACH)
        if len(pixels) == predictor.recipe.bands:
            result = upscale_pixels(predictor, pixels)
        else:
            # The baselines are made for four bands; any other band passes as a grey image.
            greys = (np.repeat(band[None], predictor.recipe.bands, 0) for band in pixels)
            result = np.stack([upscale_pixels(predictor, grey).mean(0) for grey in greys])
        if self.qa:
            valid = valid & ~self.qa.unusable(context)
        valid = valid[core.within(context)].repeat(self.scale, 0).repeat(self.scale, 1)
        return result[:, *core.scaled(self.scale).within(context.scaled(self.scale))] * valid, valid


class Blurred:
    """What a sensor on `grid` would see of a finer raster. `sigma` is in pixels of `grid`."""

    def __init__(self, raster: Raster, grid: Grid, sigma: float) -> None:
        if not PixelMap(raster.grid, grid).is_separable:
            raster = Regridded(raster, grid.refined(3))
        self.raster, self.grid, self.mapping = raster, grid, PixelMap(raster.grid, grid)
        self.sigmas = [sigma * step for step in self.mapping.steps]

    def read(self, box: Box) -> tuple[Values, Mask]:
        """A pixel is valid if nearly all that it sees is."""
        held = self.mapping.source_box(box).padded(math.ceil(4 * max(self.sigmas)))
        values, valid = self.raster.read(held)
        rows, columns = self.mapping.positions(box)
        centres = rows[:, 0] - held.top - 0.5, columns[0] - held.left - 0.5
        seen = blur(np.concatenate([values, valid[None]]), centres, self.sigmas)
        known = seen[-1] > 0.99
        return seen[:-1] / np.where(known, seen[-1], 1) * known, known


def blur(image: Values, centres: Sequence[Floats], sigmas: Sequence[float]) -> Values:
    """Gaussian samples at these rows and columns, where pixel i has its centre at i."""
    down, across = (
        gaussian_sampler(torch.from_numpy(places), sigma, size).float().numpy()
        for places, sigma, size in zip(centres, sigmas, image.shape[1:], strict=True)
    )
    return np.asarray(down @ image @ across.T)


def _residuals(results: dict[str, Raster], source: Raster, box: Box) -> dict[str, Values]:
    """Each result blurred back to `box` of its input, less that input."""
    measured, valid = source.read(box)
    seen = {m: Blurred(r, source.grid, LANDSAT_BLUR).read(box) for m, r in results.items()}
    valid = np.all([valid, *(known for _, known in seen.values())], axis=0)
    return {method: (values - measured)[:, valid] for method, (values, _) in seen.items()}


def read_windows(
    file: str,
    boxes: list[Box],
    truth: Raster,
    compared: dict[str, Raster],
    source: Raster | None,
    results: dict[str, Raster],
) -> Iterator[Window]:
    """`compared` is what is scored of each of the `results`, which were made from `source`."""
    on_grid = {method: Regridded(raster, truth.grid) for method, raster in compared.items()}
    for box in boxes:
        read = {method: raster.read(box) for method, raster in on_grid.items()}
        reference, valid = truth.read(box)
        valid = np.all([valid, *(known for _, known in read.values())], axis=0)
        left = {}
        if source:
            left = _residuals(results, source, PixelMap(source.grid, truth.grid).source_box(box))
        yield Window(file, reference, valid, {m: values for m, (values, _) in read.items()}, left)
