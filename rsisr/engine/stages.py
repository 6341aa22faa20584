"""What happens to a tile between reading and placing. No stage knows another."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from rsisr.bands import CORE_BANDS, Band
from rsisr.engine.guides import PanGuide
from rsisr.engine.layers import Prediction
from rsisr.engine.model import Model
from rsisr.grids.arrays import Indices, Mask, Values
from rsisr.grids.box import Box
from rsisr.grids.grid import Grid
from rsisr.grids.resampling import read_filled
from rsisr.nets import kernels
from rsisr.nets.kernels import trim
from rsisr.nets.linear import MARGIN, cubic
from rsisr.readers import Scene
from rsisr.writers.sinks import ROUTES


class TileInput(NamedTuple):
    """A tile with its halo. A prediction covers all of it but `MARGIN`."""

    box: Box
    pixels: Values  # [bands, rows, columns], with nodata and saturation filled from around
    valid: Mask  # [bands, rows, columns]
    saturated: Values | None  # the values that were, and NaN elsewhere
    pan: Values | None  # [1, 2 × rows, 2 × columns], in the bands' units
    pan_weight: Values | None  # [1, rows, columns], where the pan band has holes


@dataclass(frozen=True)
class _Unsaturated:
    """One band of a scene, with its saturated pixels as nodata."""

    scene: Scene
    row: int

    @property
    def grid(self) -> Grid:
        return self.scene.grid

    def read(self, box: Box) -> tuple[Values, Mask]:
        values, valid = self.scene.read(box)
        saturated = self.scene.saturated(box, values)
        return values[self.row], valid if saturated is None else valid & ~saturated[self.row]


def read(scene: Scene, pan: PanGuide | None, box: Box, halo: int) -> TileInput:
    bands: list[Values] = []
    masks: list[Mask] = []
    kept = {}
    for part in scene.parts:
        values, valid = read_filled(part, box, halo)
        saturated = part.saturated(box, values)
        for row, band in enumerate(values):
            if saturated is not None and (flagged := saturated[row] & valid).any():
                kept[len(bands)] = np.where(flagged, band, np.nan)
                band = read_filled(_Unsaturated(part, row), box, halo)[0][0]
            bands.append(band)
            masks.append(valid & masks[0] if part is not scene else valid)
    originals = np.full((len(bands), *box.shape), np.nan, np.float32) if kept else None
    if originals is not None:
        originals[list(kept)] = list(kept.values())
    guide = pan.read(box, masks[0], halo) if pan else (None, None)
    return TileInput(box, np.stack(bands), np.stack(masks), originals, *guide)


class Upscaling:
    """The model's own stage: the scene's core bands, with the pan band where there is one."""

    def __init__(self, scene: Scene, model: Model, route: int | None = None) -> None:
        self.model, self.route, self.count = model, route, scene.band_count
        # A band that the input lacks is stood in for by the nearest one in wavelength.
        self.slots = self.rows = None
        if scene.bands and scene.bands != CORE_BANDS:
            self.slots = [_nearest(band, scene.bands) for band in CORE_BANDS]
            self.rows = [_nearest(band, CORE_BANDS) for band in scene.bands]
        self.units: tuple[Tensor, Tensor] | None = None
        if model.network.needs_reflectance:
            is_photograph = not model.recipe.metres and scene.dtype == np.uint8
            guess = 1 / 255 if is_photograph else scene.reflectance_per_unit
            lines = torch.tensor(scene.reflectance_lines or [(guess, 0.0)] * self.count)
            lines = lines[self.slots or slice(self.count)].to(model.device, torch.float32)
            self.units = lines[:, :1, None], lines[:, 1:, None]

    def __call__(self, tiles: Sequence[TileInput]) -> list[Prediction]:
        """Tiles of one shape run together."""
        groups: dict[object, list[int]] = {}
        for index, tile in enumerate(tiles):
            groups.setdefault((tile.box.shape, tile.pan is None), []).append(index)
        found: dict[int, Prediction] = {}
        for indices in groups.values():
            found.update(zip(indices, self._predict([tiles[i] for i in indices]), strict=True))
        for index, tile in enumerate(tiles):
            if tile.pan_weight is not None:
                unguided = self._predict([tile._replace(pan=None)])[0].image
                weight = trim(self.model.tensor(tile.pan_weight), MARGIN)[None]
                weight = functional.interpolate(weight, unguided.shape[1:], mode="bilinear")
                found[index].image = unguided.lerp(found[index].image, weight[0])
        return [found[index] for index in range(len(tiles))]

    def classify(self, tile: TileInput) -> Indices | None:
        """The routes alone."""
        routes = self._routes(self._stacked([tile]))
        return None if routes is None else self._route_map(routes[0])

    def _predict(self, tiles: Sequence[TileInput]) -> list[Prediction]:
        pixels, pans = self._stacked(tiles), [tile.pan for tile in tiles if tile.pan is not None]
        pan = self.model.tensor(np.stack(pans)) if pans else None
        routes = self._routes(pixels)
        images = self.image(pixels, pan, routes)
        if routes is None:
            return [Prediction(image) for image in images]
        maps = map(self._route_map, routes)
        return [Prediction(image, {ROUTES: m}) for image, m in zip(images, maps, strict=True)]

    def image(self, pixels: Tensor, pan: Tensor | None, routes: Tensor | None) -> Tensor:
        network = self.model.network
        if network.recipe.wrapper or self.units is None:
            images: Tensor = network(pixels, pan, routes)
        else:
            # The papers' plain forms learned absolute reflectance.
            scales, offsets = self.units
            pan = None if pan is None else pan * scales.mean() + offsets.mean()
            images = (network(pixels * scales + offsets, pan, routes) - offsets) / scales
        return images[:, self.rows] if self.rows else images

    def _stacked(self, tiles: Sequence[TileInput]) -> Tensor:
        return self.model.tensor(
            np.stack([t.pixels[self.slots or slice(self.count)] for t in tiles])
        )

    def _routes(self, pixels: Tensor) -> Tensor | None:
        if self.units is None:
            return None
        return self.model.network.route(pixels * self.units[0], self.route)

    def _route_map(self, routes: Tensor) -> Indices:
        patch = self.model.network.multiple
        return routes.cpu().numpy().repeat(patch, 0).repeat(patch, 1)


def _nearest(band: Band, among: Sequence[Band]) -> int:
    return min(range(len(among)), key=lambda i: abs(among[i].micrometres - band.micrometres))


def rephased(
    image: Tensor,
    pixels: Tensor,
    own: tuple[float, float],
    phase: tuple[float, float],
    strength: float,
) -> Tensor:
    """The image on another phase, with `strength` of its correction to cubic.

    Only the correction is resampled, so cubic is exact on every grid.
    """
    if phase == own and strength == 1:
        return image
    scale = image.shape[-1] // (pixels.shape[-1] - 2 * MARGIN)
    base = cubic(pixels[None], scale, own)[0]
    correction = image - base
    if phase != own:
        padded = functional.pad(correction[None], [kernels.LANCZOS_REACH] * 4)
        correction = kernels.shift(padded, phase[0] - own[0], phase[1] - own[1])[0]
        base = cubic(pixels[None], scale, phase)[0]
    return base.add_(correction, alpha=strength)
