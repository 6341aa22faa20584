"""Rasters that are computed from others as they are read: calibrated, upscaled or blurred."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from affine import Affine
from rasterio.crs import CRS
from torch import Tensor

from rsisr.bands import CORE_BANDS, Band
from rsisr.engine import Guide, PanGuide
from rsisr.evaluation.methods import PAN, Method
from rsisr.evaluation.scoring import Window
from rsisr.grids.arrays import Floats, Mask, Raster, Values
from rsisr.grids.box import Box
from rsisr.grids.grid import Grid
from rsisr.grids.mapping import PixelMap
from rsisr.grids.resampling import Regridded
from rsisr.nets.kernels import LANCZOS_REACH, gaussian_sampler, lanczos_sampler
from rsisr.nets.optics import BLUR_METRES
from rsisr.readers import Scene
from rsisr.readers.assembly import plain_scene
from rsisr.readers.pixels import Pixels, Zero
from rsisr.readers.rasters import Storage
from rsisr.readers.stack import stack_contents
from rsisr.readers.units import Units

LANDSAT_BLUR = BLUR_METRES / 30  # in its own pixels, which makes it fit any pixel size
_NARROWEST_GAUSSIAN = 0.6  # pixels; a narrower one is sampled unequally at centres and corners
_SLACK = 18  # pixels predicted beyond a request, which the next one is likely to want


@dataclass(frozen=True)
class Calibrated:
    """A raster's own pixels, times a gain plus an offset, as if they lay on `grid`."""

    raster: Raster
    grid: Grid
    gains: Floats
    offsets: Floats

    @classmethod
    def to_reflectance(cls, scene: Scene, raster: Raster | None = None) -> Self:
        """`raster` is made from `scene`, and keeps its units."""
        gains = scene.scales or (scene.reflectance_per_unit,) * scene.band_count
        offsets = scene.offsets or (0.0,) * scene.band_count
        return cls(raster or scene, (raster or scene).grid, np.array(gains), np.array(offsets))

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


class Stacked:
    """The bands of several rasters, on the grid of the last. A pixel is valid in all or none."""

    def __init__(self, rasters: Sequence[Raster]) -> None:
        self.grid = rasters[-1].grid
        self.rasters = [Regridded(raster, self.grid) for raster in rasters]

    def read(self, box: Box) -> tuple[Values, Mask]:
        values, masks = zip(*(raster.read(box) for raster in self.rasters), strict=True)
        valid = np.all(masks, axis=0)
        return np.concatenate(values) * valid, valid


class _Computed(Storage):
    label = "a computed raster"

    def __init__(self, values: Values | Raster, count: int, grid: Grid) -> None:
        self.values, self.grid, self.tags = values, grid, {}
        self.dtypes, self.nodatas = (np.dtype("float32"),) * count, (np.nan,) * count
        self.names, self.scales, self.offsets = ("",) * count, (1.0,) * count, (0.0,) * count

    def read(self, indexes: tuple[int, ...], box: Box, out: Values) -> None:
        rows = [index - 1 for index in indexes]
        if isinstance(self.values, np.ndarray):
            out[:] = self.values[rows, *box.within(self.grid.box)]
        else:
            values, valid = self.values.read(box)
            out[:] = np.where(valid, values[rows], np.nan)


def scene_of(values: Values | Raster, grid: Grid, bands: Sequence[Band] | int) -> Scene:
    """Reflectance of these bands, or a plain image of so many. No units or bands are guessed."""
    known = () if isinstance(bands, int) else tuple(bands)
    contents = stack_contents(
        _Computed(values, bands if isinstance(bands, int) else len(bands), grid)
    )

    def part(own: Sequence[Band]) -> Scene:
        channels = [contents.channels[known.index(band)] for band in own] or contents.channels
        units = Units.of("given", [(1.0, 0.0)] * len(channels))
        scene = plain_scene(contents, Pixels(channels, Zero.NEVER), units, "given")
        return replace(scene, bands=tuple(own) or None)

    core = [band for band in CORE_BANDS if band in known] or known[:1]
    further = {band: part([band]) for band in known if band not in core}
    return replace(part(core), further=further, chosen=known or None)


def landsat_of(
    pixels: Tensor, pan: Tensor | None, bands: Sequence[Band] | int
) -> tuple[Scene, dict[str, Guide]]:
    """A dataset's input and its pan band. It lies on any map in metres, for registration's sake."""
    grid = Grid(CRS.from_epsg(32631), Affine.scale(30, -30), *pixels.shape[1:])
    scene = scene_of(pixels.numpy(), grid, bands)
    if pan is None:
        return scene, {}
    return scene, {PAN: PanGuide(scene_of(pan.numpy(), grid.refined(2), 1), 1.0)}


class Upscaled:
    """A method's result, computed where it is read."""

    def __init__(self, scene: Scene, method: Method, offered: Mapping[str, Guide] = {}) -> None:
        self.scene, self.method, self.grid = scene, method, method.grid_for(scene)
        self._offered = offered
        self._last: tuple[Box, Values] | None = None

    def read(self, box: Box) -> tuple[Values, Mask]:
        if self._last is None or self._last[0] & box != box:
            held = box.padded(_SLACK)
            self._last = (
                held,
                self.method.upscale(self.scene, self._offered, self.grid.cropped(held)),
            )
        values = self._last[1][:, *box.within(self._last[0])]
        valid = np.asarray(np.isfinite(values).all(0))
        return np.where(valid, values, 0), valid


class Blurred:
    """What a sensor on `grid` would see of a finer raster. `sigma` is in pixels of `grid`."""

    def __init__(self, raster: Raster, grid: Grid, sigma: float) -> None:
        if not PixelMap(raster.grid, grid).is_separable:
            raster = Regridded(raster, grid.refined(3))
        self.raster, self.grid, self.mapping = raster, grid, PixelMap(raster.grid, grid)
        self.sigmas = [sigma * step for step in self.mapping.steps]

    def read(self, box: Box) -> tuple[Values, Mask]:
        """A pixel is valid if nearly all that it sees is."""
        held = self.mapping.source_box(box).padded(
            math.ceil(max(4 * max(self.sigmas), LANCZOS_REACH + 1))
        )
        values, valid = self.raster.read(held)
        rows, columns = self.mapping.positions(box)
        centres = rows[:, 0] - held.top - 0.5, columns[0] - held.left - 0.5
        seen = blur(np.concatenate([values, valid[None]]), centres, self.sigmas)
        known = np.abs(seen[-1] - 1) < 0.01
        return seen[:-1] / np.where(known, seen[-1], 1) * known, known


def blur(image: Values, centres: Sequence[Floats], sigmas: Sequence[float]) -> Values:
    """Gaussian samples at these rows and columns, where pixel i has its centre at i."""
    sampler = gaussian_sampler if min(sigmas) > _NARROWEST_GAUSSIAN else lanczos_sampler
    down, across = (
        sampler(torch.from_numpy(places), sigma, size).float().numpy()
        for places, sigma, size in zip(centres, sigmas, image.shape[1:], strict=True)
    )
    return np.asarray(down @ image @ across.T)


def _residuals(results: Mapping[str, Raster], source: Raster, box: Box) -> dict[str, Values]:
    """Each result blurred back to `box` of its input, less that input."""
    measured, valid = source.read(box)
    seen = {m: Blurred(r, source.grid, LANDSAT_BLUR).read(box) for m, r in results.items()}
    valid = np.all([valid, *(known for _, known in seen.values())], axis=0)
    return {method: (values - measured)[:, valid] for method, (values, _) in seen.items()}


def read_windows(
    file: str,
    boxes: list[Box],
    truth: Raster,
    compared: Mapping[str, Raster],
    source: Raster | None = None,
    results: Mapping[str, Raster] = {},
    sigmas: Mapping[str, Raster] = {},
) -> Iterator[Window]:
    """`compared` is what is scored of each of the `results`, which were made from `source`.

    `sigmas` lie on the truth's grid.
    """
    on_grid = {method: Regridded(raster, truth.grid) for method, raster in compared.items()}
    for box in boxes:
        read = {method: raster.read(box) for method, raster in on_grid.items()}
        reference, valid = truth.read(box)
        valid = np.all([valid, *(known for _, known in read.values())], axis=0)
        left = {}
        if source:
            left = _residuals(results, source, PixelMap(source.grid, truth.grid).source_box(box))
        found = {method: values for method, (values, _) in read.items()}
        expected = {method: sigma.read(box)[0] for method, sigma in sigmas.items()}
        yield Window(file, reference, valid, found, left, sigmas=expected)
