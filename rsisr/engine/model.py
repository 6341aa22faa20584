"""A network made ready on its device, for any number of threads to use."""

import math
import threading
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from pathlib import Path
from typing import Any, Self, TypeVar

import torch
from numpy.typing import NDArray
from torch import Tensor

from rsisr.errors import ModelError
from rsisr.nets import onednn
from rsisr.nets.hardware import choose_device, choose_precision
from rsisr.nets.integer import IntegerChain
from rsisr.nets.stages import Stages
from rsisr.nets.weights import load_network, load_stages, shipped_stages
from rsisr.nets.wrapper import Upscaler

_GPU_BATCH = 8
_CROP_STEP = 32  # a tile is cropped in few enough shapes for their kernels to stay cached

_Given = TypeVar("_Given")
_Found = TypeVar("_Found")


class Model:
    def __init__(
        self,
        network: Upscaler,
        device: str = "auto",
        precision: str = "auto",
        stages: Stages | None = None,
    ) -> None:
        self._stages = stages
        self.device = choose_device(device)
        self.on_gpu = self.device.type == "cuda"
        integers = precision == "auto" and not self.on_gpu and onednn.has_integers()
        floats = choose_precision(precision, self.device)
        self.network, self.recipe = (
            network.for_inference(self.device, floats, integers),
            network.recipe,
        )
        self.precision = str(floats if network.body else torch.float32).removeprefix("torch.")
        if any(isinstance(part, IntegerChain) for part in network.modules()):
            self.precision += ", int8"
        self.default_batch = _GPU_BATCH if self.on_gpu else 1
        self.crop_step = math.lcm(_CROP_STEP, network.multiple)
        self.largest_batch: int | None = None  # set once memory has run out
        # A GPU takes one batch at a time, so that the batch's size bounds its memory.
        self._turn: AbstractContextManager[Any] = threading.Lock() if self.on_gpu else nullcontext()

    @classmethod
    def load(cls, weights: Path, device: str = "auto", precision: str = "auto") -> Self:
        return cls(load_network(weights), device, precision, load_stages(weights))

    @cached_property
    def stages(self) -> Stages:
        """The weights' own, or else the shipped ones."""
        return (self._stages or shipped_stages()).eval().requires_grad_(False).to(self.device)

    def tensor(self, array: NDArray[Any]) -> Tensor:
        return torch.from_numpy(array).to(self.device)

    def in_batches(
        self, compute: Callable[[Sequence[_Given]], list[_Found]], tiles: Sequence[_Given]
    ) -> list[_Found]:
        """All work on the device goes through here, in batches that halve until they fit."""
        results: list[_Found] = []
        while len(results) < len(tiles):
            with self._turn:
                batch = tiles[len(results) :][: self.largest_batch]
                try:
                    results += compute(batch)
                except torch.OutOfMemoryError:
                    if len(batch) == 1:
                        raise ModelError(
                            self.device, "out of memory on one tile", "lower the tile size"
                        ) from None
                    self.largest_batch = min(len(batch) // 2, self.largest_batch or len(batch))
        return results
