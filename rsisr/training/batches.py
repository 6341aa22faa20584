"""Random training batches and whole validation images, from any kind of dataset."""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Generator, Tensor
from torch.nn import functional

from rsisr.dataset import simulate
from rsisr.dataset.store import Dataset, Item, Split
from rsisr.errors import TrainingError
from rsisr.nets.kernels import trim
from rsisr.nets.linear import MARGIN

_CACHE_BYTES = 2 << 30


class Batch(NamedTuple):
    """The input has `MARGIN` pixels at each side that the target does not cover."""

    pixels: Tensor
    pan: Tensor | None
    target: Tensor

    def to(self, device: torch.device) -> "Batch":
        pan = None if self.pan is None else self.pan.to(device)
        return Batch(self.pixels.to(device), pan, self.target.to(device))

    def share(self, rank: int, ranks: int) -> "Batch":
        pan = None if self.pan is None else self.pan[rank::ranks]
        return Batch(self.pixels[rank::ranks], pan, self.target[rank::ranks])


def random_for(*key: int) -> Generator:
    """A stream that depends on its key alone, so that a resumed run draws the same batches."""
    return Generator().manual_seed(int(np.random.SeedSequence(key).generate_state(1)[0]))


class Sampler:
    """Draws patches of the train split: by detail rather than area, turned and mirrored."""

    def __init__(self, dataset: Dataset, patch_size: int, multiple: int) -> None:
        self.manifest = manifest = dataset.manifest
        sides = {
            item: min(item.height, item.width) // manifest.scale for item in dataset.items("train")
        }
        room = max(sides.values(), default=0) - 2 * MARGIN
        patch = min(max(patch_size, multiple), room) // multiple * multiple
        if patch < 8:
            raise TrainingError(
                dataset.folder,
                "no training patch is large enough for this model",
                "build the dataset with a larger --patch-size",
            )
        self.side = patch + 2 * MARGIN
        self.items = [item for item, side in sides.items() if side >= self.side]
        # The power keeps one large image from crowding out many small places.
        areas = torch.tensor([float(item.height * item.width) for item in self.items])
        details = torch.tensor([item.detail for item in self.items])
        self.weights = areas**0.8 * (details / (details.median() + 1e-30)).clamp(0.1, 1.2)
        typical = int(areas.mean()) * manifest.bands * np.dtype(self.items[0].dtype).itemsize
        self.load = lru_cache(max(1, _CACHE_BYTES // typical))(dataset.load)

    def draw(self, count: int, guided: bool, random: Generator) -> Batch:
        chosen = torch.multinomial(self.weights, count, replacement=True, generator=random)
        draws = torch.rand(count, 5, generator=random).tolist()
        crops = [self._crop(self.items[i], *draw) for i, draw in zip(chosen, draws, strict=True)]
        stacks = (np.stack(part, dtype=np.float32) for part in zip(*crops, strict=True))
        high, *low = (torch.from_numpy(stack) * self.manifest.unit for stack in stacks)
        scale, pan = self.manifest.scale, None
        if low:
            pixels = low[0]
        elif self.manifest.kind == "images":
            pixels = simulate.reduce_bicubic(high, scale)
        else:
            high *= (0.12 * torch.randn(count, 4, 1, 1, generator=random)).exp()
            pixels, pan = simulate.random_sensor(count, random).observe(high, random)
            pan = simulate.displace_clouds(pan, random) if guided else None
        return Batch(pixels, pan, trim(high, MARGIN * scale))

    def _crop(self, item: Item, down: float, across: float, *turns: float) -> list[np.ndarray]:
        scale, side = self.manifest.scale, self.side
        step = scale if self.manifest.kind == "pairs" else 1
        top = int(down * ((item.height - side * scale) // step + 1))
        left = int(across * ((item.width - side * scale) // step + 1))
        high = self.load(item)[:, top * step :, left * step :][:, : side * scale, : side * scale]
        parts = [high]
        if self.manifest.kind == "pairs":
            parts.append(self.load(item, "low")[:, top : top + side, left : left + side])
        for axis, turn in zip((1, 2), turns, strict=False):
            if turn < 0.5:
                parts = [np.flip(part, axis) for part in parts]
                if len(parts) > 1:
                    # Mirroring reverses the pair's half-pixel phase. What wraps round is trimmed.
                    parts[0] = np.roll(parts[0], -1, axis)
        return [part.swapaxes(1, 2) for part in parts] if turns[2] < 0.5 else parts


def whole_images(dataset: Dataset, split: Split, multiple: int, limit: int) -> Iterator[Batch]:
    """Items spread over a split, up to `limit` input pixels, under the sensor of the measure."""
    manifest, items = dataset.manifest, dataset.items(split)
    scale = manifest.scale
    total = sum(item.height * item.width for item in items) // scale**2
    for index, item in enumerate(items[:: 1 + total // limit]):
        rows, columns = item.height // scale, item.width // scale
        high = torch.from_numpy(dataset.load(item).astype(np.float32))[None] * manifest.unit
        high, pan = high[..., : rows * scale, : columns * scale], None
        if manifest.kind == "pairs":
            pixels = torch.from_numpy(dataset.load(item, "low").astype(np.float32))[None]
            pixels *= manifest.unit
        elif manifest.kind == "images":
            pixels = simulate.reduce_bicubic(high, scale)
        else:
            pixels, pan = simulate.Sensor().observe(high, random_for(index))
        pads = [MARGIN, MARGIN + -columns % multiple, MARGIN, MARGIN + -rows % multiple]
        if pan is not None:
            pan = functional.pad(pan, [2 * pad for pad in pads], mode="replicate")
        yield Batch(functional.pad(pixels, pads, mode="replicate"), pan, high)
