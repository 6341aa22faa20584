"""A loaded model that any number of threads can give tiles to."""

import threading
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from rsisr.errors import ModelError
from rsisr.grids.arrays import Values
from rsisr.grids.box import Box
from rsisr.nets import integer
from rsisr.nets.catalog import digest, find_weights
from rsisr.nets.hardware import choose_device, choose_precision
from rsisr.nets.kernels import trim
from rsisr.nets.pcfi.classifier import UNUSED
from rsisr.nets.recipe import ROUTES, Route
from rsisr.nets.weights import load_model
from rsisr.nets.wrapper import MARGIN, Upscaler

_GPU_BATCH = 8


class TileInput(NamedTuple):
    """A tile with its halo and without gaps."""

    pixels: Values  # [bands, rows, columns]
    routes: Tensor | None = None  # [patch rows, patch columns]
    pan: Values | None = None  # [1, 2 × rows, 2 × columns], in the bands' units
    pan_weight: Values | None = None  # [1, rows, columns], where the pan band has holes


class Setting(NamedTuple):
    """What all tiles of a scene share."""

    unit: float = 1.0  # the reflectance of a value of 1
    phase: tuple[float, float] | None = None  # of the result; by default the recipe's
    strength: float = 1.0  # the share of the correction to cubic that is applied


class Predictor:
    def __init__(
        self, model: Upscaler, device: str = "auto", precision: str = "auto", sha256: str = ""
    ) -> None:
        self.device = choose_device(device)
        integers = precision == "auto" and self.device.type == "cpu" and integer.has_kernels()
        floats = choose_precision(precision, self.device)
        self.model = model.for_inference(self.device, floats, integers)
        self.precision = str(floats if model.body else torch.float32).removeprefix("torch.")
        if any(isinstance(part, integer.IntegerChain) for part in model.modules()):
            self.precision += ", int8"
        self.recipe, self.name, self.sha256 = model.recipe, model.recipe.name, sha256
        self.on_gpu = self.device.type == "cuda"
        self.default_batch = _GPU_BATCH if self.on_gpu else 1
        self.largest_batch: int | None = None  # set once memory has run out
        self._turn: AbstractContextManager[Any] = nullcontext()
        if self.on_gpu:
            self._turn = threading.Lock()  # one batch at a time, so that its size bounds memory
            self._uploads, self._downloads = (torch.cuda.Stream(self.device) for _ in range(2))

    @classmethod
    def load(
        cls,
        model: str | None = None,
        weights: str | Path | None = None,
        device: str = "auto",
        precision: str = "auto",
    ) -> Self:
        path = find_weights(model, weights)
        return cls(load_model(path), device, precision, digest(path))

    def upload(self, array: NDArray[Any]) -> Tensor:
        """Copies go through pinned memory, on streams of their own, so they overlap the kernels."""
        tensor = torch.from_numpy(array)
        if not self.on_gpu:
            return tensor
        with torch.cuda.stream(self._uploads):
            tensor = tensor.pin_memory().to(self.device, non_blocking=True)
        kernels = torch.cuda.current_stream(self.device)
        kernels.wait_stream(self._uploads)
        tensor.record_stream(kernels)
        return tensor

    def download(self, tensor: Tensor) -> NDArray[Any]:
        if not self.on_gpu:
            return tensor.numpy()
        self._downloads.wait_stream(torch.cuda.current_stream(self.device))
        with torch.cuda.stream(self._downloads):
            pinned = torch.empty(tensor.shape, dtype=tensor.dtype, pin_memory=True)
            return pinned.copy_(tensor).numpy()

    def route(self, pixels: Values, unit: float, forced: Route | None = None) -> Tensor | None:
        """The classes of a tile's patches. `unit` is the reflectance of a value of 1."""
        if not self.model.classifier:
            return None
        routes = self.model.route(self.upload(pixels)[None] * unit)[0].cpu()
        return routes.where(routes == UNUSED, ROUTES.index(forced)) if forced else routes

    def predict(self, tiles: Sequence[TileInput], setting: Setting) -> list[Tensor]:
        """Each tile's result on the device, without `MARGIN`. Tiles of one shape run together."""
        groups: dict[tuple[object, ...], list[int]] = {}
        for index, tile in enumerate(tiles):
            groups.setdefault((tile.pixels.shape, tile.pan is None), []).append(index)
        results: dict[int, Tensor] = {}
        for indices in groups.values():
            found = self._in_batches([tiles[index] for index in indices], setting)
            results.update(zip(indices, found, strict=True))
        for index, tile in enumerate(tiles):
            if tile.pan_weight is not None:
                unguided = self._in_batches([tile._replace(pan=None)], setting)[0]
                weight = trim(self.upload(tile.pan_weight), MARGIN)[None]
                weight = torch.nn.functional.interpolate(
                    weight, unguided.shape[1:], mode="bilinear"
                )
                results[index] = unguided.lerp(results[index], weight[0])
        return [results[index] for index in range(len(tiles))]

    def predict_array(self, pixels: Values, pan: Values | None = None, unit: float = 1.0) -> Values:
        """The result for an image in memory, on the recipe's own phase."""
        scale, size, halo = self.recipe.scale, self.recipe.tile_size, self.model.halo()
        bands, height, width = pixels.shape
        pads = np.array(
            [(0, 0), *((halo, halo + -n % self.model.multiple) for n in (height, width))]
        )
        padded = np.pad(pixels, pads, "edge")
        pan = None if pan is None else np.pad(pan[None], 2 * pads, "edge")
        whole = Box(0, 0, padded.shape[1] - 2 * halo, padded.shape[2] - 2 * halo)
        result = np.empty((bands, *whole.scaled(scale).shape), np.float32)
        for top, left in product(range(0, height, size), range(0, width, size)):
            core = Box(top, left, top + size, left + size) & whole
            box, held = core.padded(halo), whole.padded(halo)
            tile = np.ascontiguousarray(padded[:, *box.within(held)])
            guide = None if pan is None else pan[:, *box.scaled(2).within(held.scaled(2))]
            with torch.inference_mode():
                found = self.predict(
                    [TileInput(tile, self.route(tile, unit), guide)], Setting(unit)
                )[0]
                place = core.scaled(scale).within(whole)
                result[:, *place] = self.download(trim(found, (halo - MARGIN) * scale))
        return result[:, : height * scale, : width * scale]

    def _in_batches(self, tiles: Sequence[TileInput], setting: Setting) -> list[Tensor]:
        results: list[Tensor] = []
        while batch := tiles[len(results) :][: self.largest_batch]:
            try:
                with self._turn:
                    results.extend(self._run(batch, setting))
            except torch.OutOfMemoryError:
                if len(batch) == 1:
                    raise ModelError(
                        self.device, "out of memory on one tile", "lower --tile-size"
                    ) from None
                self.largest_batch = len(batch) // 2
        return results

    def _run(self, batch: Sequence[TileInput], setting: Setting) -> Tensor:
        unit, phase, strength = setting
        pixels = self.upload(np.stack([tile.pixels for tile in batch]))
        pans = [tile.pan for tile in batch if tile.pan is not None]
        routes = [tile.routes for tile in batch if tile.routes is not None]
        pan = self.upload(np.stack(pans)) if pans else None
        classes = torch.stack(routes) if routes else None
        if not self.recipe.wrapper:
            # The papers' plain forms learned absolute values, in the units they were trained in.
            pixels, pan = pixels * unit, None if pan is None else pan * unit
        result: Tensor = self.model(pixels, pan, classes, phase)
        if strength != 1:
            result = self.model.cubic(pixels, phase).lerp_(result, strength)
        return result if self.recipe.wrapper else result / unit
