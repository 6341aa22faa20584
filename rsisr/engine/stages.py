"""What happens to a tile between reading and placing. No stage knows another."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from rsisr.bands import Band
from rsisr.engine import water
from rsisr.engine.inputs import TileInput, TileReader
from rsisr.engine.layers import Prediction
from rsisr.engine.model import Model
from rsisr.grids.arrays import Indices
from rsisr.grids.box import Box
from rsisr.nets import kernels
from rsisr.nets.kernels import trim
from rsisr.nets.linear import MARGIN, cubic
from rsisr.nets.stages.detail import to_image, to_subpixels
from rsisr.nets.stages.fusion import GuideDetail
from rsisr.writers.sinks import ROUTES, UNCERTAINTY


class Upscaling:
    """The model's own stage: the core bands, with the pan band where there is one."""

    def __init__(self, reader: TileReader, model: Model, route: int | None, halo: int) -> None:
        self.model, self.route, self.count = model, route, reader.core_count
        self.rim, scene, recipe = halo - MARGIN, reader.scene, model.recipe
        self.lines: Tensor | None = None
        if model.network.needs_reflectance:
            self.lines = model.tensor(reader.lines()[:, : self.count])
            if not recipe.metres and scene.dtype == np.uint8:
                self.lines[0], self.lines[1] = 1 / 255, 0  # as photographs are trained
        tells_water = {Band.GREEN, Band.NIR} <= {*(scene.bands or ())}
        skips_water = tells_water and recipe.network and recipe.metres and route is None
        self.water_unit = scene.reflectance_per_unit if skips_water else None

    def __call__(self, tiles: Sequence[TileInput]) -> list[Prediction]:
        weights = [self._network_weight(tile) for tile in tiles]
        parts = [self._parts(*pair) for pair in zip(tiles, weights, strict=True)]
        found = iter(self._with_pan([part for each in parts for part in each]))
        return [
            next(found)
            if weight is None
            else self._on_cubic(tile, weight, [(part.box, next(found)) for part in each])
            for tile, weight, each in zip(tiles, weights, parts, strict=True)
        ]

    def _network_weight(self, tile: TileInput) -> Tensor | None:
        if not self.water_unit:
            return None
        return water.network_weight(torch.from_numpy(tile.shown[: self.count]), self.water_unit)

    def _parts(self, tile: TileInput, weight: Tensor | None) -> list[TileInput]:
        """Those that the network must see. A GPU gains more from tiles of one shape."""
        if weight is None or (self.model.on_gpu and weight.any()):
            return [tile]
        halo = self.rim + MARGIN
        boxes = water.covering_parts(weight.numpy() > 0, self.rim, self.model.crop_step)
        return [
            tile.part(box.padded(halo).moved(tile.box.top + halo, tile.box.left + halo))
            for box in boxes
        ]

    def _on_cubic(
        self, tile: TileInput, weight: Tensor, parts: Sequence[tuple[Box, Prediction]]
    ) -> Prediction:
        image, scale = self.model.network.cubic(self._stacked([tile]))[0], self.model.recipe.scale
        whole, weight = tile.box.padded(-MARGIN), weight.to(image.device)
        for box, prediction in parts:
            held = box.padded(-MARGIN)
            # A part's rim is of use only where it is the tile's own.
            sides = zip(held, whole, held.padded(-self.rim), strict=True)
            own = Box(*(outer if outer == edge else inner for outer, edge, inner in sides))
            water.blend(
                image[:, *own.scaled(scale).within(whole.scaled(scale))],
                prediction.image[:, *own.scaled(scale).within(held.scaled(scale))],
                weight[own.within(whole)],
            )
        return Prediction(image, self.layers_alone(tile))

    def _with_pan(self, tiles: Sequence[TileInput]) -> list[Prediction]:
        """Tiles of one shape run together. Toward the pan band's holes, they fade to unguided."""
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

    def layers_alone(self, tile: TileInput) -> dict[str, Indices]:
        """Those that need no image."""
        routes = self._routes(self._stacked([tile]))
        return {} if routes is None else {ROUTES: self._route_map(routes[0])}

    def _predict(self, tiles: Sequence[TileInput]) -> list[Prediction]:
        pixels, pans = self._stacked(tiles), [tile.pan for tile in tiles if tile.pan is not None]
        pan = self.model.tensor(np.stack(pans)) if pans else None
        network, routes = self.model.network, self._routes(pixels)
        if network.recipe.wrapper or self.lines is None:
            images = network(pixels, pan, routes)
        else:
            # The papers' plain forms learned absolute reflectance.
            scales, offsets = self.lines
            pan = None if pan is None else pan * scales.mean() + offsets.mean()
            images = (network(pixels * scales + offsets, pan, routes) - offsets) / scales
        if routes is None:
            return [Prediction(image) for image in images]
        maps = map(self._route_map, routes)
        return [Prediction(image, {ROUTES: m}) for image, m in zip(images, maps, strict=True)]

    def _stacked(self, tiles: Sequence[TileInput]) -> Tensor:
        return self.model.tensor(np.stack([tile.shown[: self.count] for tile in tiles]))

    def _routes(self, pixels: Tensor) -> Tensor | None:
        if self.lines is None:
            return None
        return self.model.network.route(pixels * self.lines[0], self.route)

    def _route_map(self, routes: Tensor) -> Indices:
        patch = self.model.network.multiple
        return routes.numpy().repeat(patch, 0).repeat(patch, 1)


class Stage:
    """A step after the model's. Its network counts in reflectance, and takes a batch of one."""

    def __init__(self, reader: TileReader, model: Model) -> None:
        self.model, self.written, self.is_guided = model, reader.written, bool(reader.dates)
        self.scales = model.tensor(reader.lines()[0])

    def __call__(self, tile: TileInput, prediction: Prediction) -> None:
        raise NotImplementedError

    def _pixels(self, tile: TileInput) -> Tensor:
        return (self.model.tensor(tile.pixels) * self.scales)[None]

    def _result(self, prediction: Prediction) -> Tensor:
        return to_subpixels(prediction.image[None]).mul_(self.scales[: len(prediction.image), None])

    def _image(self, subpixels: Tensor, first_row: int = 0) -> Tensor:
        """Back in the input's units."""
        return to_image(subpixels / self.scales[first_row:][: subpixels.shape[1], None])[0]


class GuideFusion(Stage):
    def __call__(self, tile: TileInput, prediction: Prediction) -> None:
        if not tile.dates:
            return
        tensor, fusion, result = (
            self.model.tensor,
            self.model.stages.fusion,
            self._result(prediction),
        )
        pan = None
        if tile.pan is not None:
            pan = functional.pixel_unshuffle(tensor(tile.pan)[None], 2) * self.scales[1:3].mean()
        slots = []
        for windows in filter(None, tile.dates):
            each = [
                fusion.describe(
                    to_subpixels(tensor(window.values)[None]),
                    tensor(window.weight)[None],
                    result,
                    pan is not None,
                )
                for window in windows
            ]
            slots.append(
                GuideDetail(*(sum(rest, first) for first, *rest in zip(*each, strict=True)))
            )
        if not tile.dates[0]:  # a guide keeps its slot, or tiles would differ
            slots.insert(0, GuideDetail(*map(torch.zeros_like, slots[0])))
        pixels, valid = self._pixels(tile)[:, :4], tensor(tile.valid[0])
        change, prediction.reliance = fusion(
            fusion.weigh(pixels, pan, result, slots, valid, tile.parity)
        )
        prediction.image += self._image(change)


class FurtherBands(Stage):
    def __call__(self, tile: TileInput, prediction: Prediction) -> None:
        model, count = self.model, len(prediction.image)
        if model.recipe.network or self.is_guided:
            stage, pixels, valid = (
                model.stages.further,
                self._pixels(tile),
                model.tensor(tile.valid),
            )
            core, bands, result = pixels[:, :count], pixels[:, count:], self._result(prediction)
            each = stage.weigh(core, result, bands, valid[None, count:], tile.parity)
            found = self._image(torch.cat([stage(evidence) for evidence in each], 1), count)
        elif model.recipe.linear:  # unguided, the baselines stay what they are
            found = model.stages.further.linear(model.tensor(tile.shown[count:, None]))[:, 0]
        else:
            found = model.network.cubic(model.tensor(tile.shown[None, count:]))[0]
        # With the bands last, as they lie in memory.
        joined = torch.cat([image.permute(1, 2, 0) for image in (prediction.image, found)], 2)
        prediction.image = joined.permute(2, 0, 1)


class ErrorEstimate(Stage):
    def __call__(self, tile: TileInput, prediction: Prediction) -> None:
        stage, result = self.model.stages.uncertainty, self._result(prediction)
        pan: Tensor | float = float(tile.pan is not None)
        if tile.pan_weight is not None:
            pan = trim(self.model.tensor(tile.pan_weight), MARGIN)[None]
        given = pan, prediction.reliance, self.model.recipe, self.written
        sigma = stage(stage.weigh(self._pixels(tile), result, *given))
        prediction.layers[UNCERTAINTY] = to_image(sigma / self.scales[self.written, None])[0]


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
