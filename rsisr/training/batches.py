"""Random training batches, from any kind of dataset, and their targets."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Generator, Tensor

from rsisr.dataset import simulate
from rsisr.dataset.store import Dataset, Item, Part, Split
from rsisr.errors import TrainingError
from rsisr.nets.catalog import shipped_weights
from rsisr.nets.kernels import trim
from rsisr.nets.linear import MARGIN
from rsisr.nets.orientation import ORIENTATIONS
from rsisr.nets.weights import load_network

_CACHE_BYTES = 2 << 30
_TEACHER_SHARE = 0.75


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
    """Draws patches of a split: by detail rather than area, turned and mirrored."""

    def __init__(
        self, dataset: Dataset, patch_size: int, multiple: int, split: Split = "train"
    ) -> None:
        self.manifest = manifest = dataset.manifest
        sides = {
            item: min(item.height, item.width) // manifest.scale for item in dataset.items(split)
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
        self.pan_weights = self.weights * torch.tensor(["pan" in item.parts for item in self.items])

    def draw(self, count: int, guided: bool, random: Generator) -> Batch:
        """Where no pair has a pan band, a guided batch is simulated from the pairs' Sentinel-2."""
        weights, manifest = self.weights, self.manifest
        parts: tuple[Part, ...] = ("high",)
        if guided and self.pan_weights.any():
            weights, parts = self.pan_weights, ("high", "low", "pan")
        elif manifest.kind == "pairs" and not guided:
            parts = ("high", "low")
        chosen = torch.multinomial(weights, count, replacement=True, generator=random).tolist()
        draws = torch.rand(count, 5, generator=random).tolist()
        crops = [self.crop(self.items[i], parts, d) for i, d in zip(chosen, draws, strict=True)]
        stacks = (np.stack(part, dtype=np.float32) for part in zip(*crops, strict=True))
        high, *measured = (torch.from_numpy(stack) * manifest.unit for stack in stacks)
        if measured:
            pixels, pan = measured[0], measured[1] if guided else None
        elif manifest.kind == "images":
            pixels, pan = simulate.reduce_bicubic(high, manifest.scale), None
        else:
            high *= (0.12 * torch.randn(count, 4, 1, 1, generator=random)).exp()
            pixels, pan = simulate.random_sensor(count, random).observe(high, random)
            pan = simulate.displace_clouds(pan, random) if guided else None
        return Batch(pixels, pan, trim(high, MARGIN * manifest.scale))

    def crop(
        self, item: Item, parts: tuple[Part, ...], draw: list[float], high: np.ndarray | None = None
    ) -> list[np.ndarray]:
        """Five numbers from 0 to 1 place the patch and turn it. `high` stands in for the item's."""
        down, across, *turns = draw
        scale, is_pair = self.manifest.scale, "low" in parts
        step = scale if is_pair else 1
        top = int(down * ((item.height - self.side * scale) // step + 1)) * step
        left = int(across * ((item.width - self.side * scale) // step + 1)) * step
        crops = []
        for part in parts:
            factor = {"high": scale, "low": 1, "pan": 2}[part]
            whole = self.load(item, part) if high is None or part != "high" else high
            crop = whole[:, top * factor // scale :, left * factor // scale :]
            crop = crop[:, : self.side * factor, : self.side * factor]
            for axis in (axis for axis in (1, 2) if turns[axis - 1] < 0.5):
                crop = np.flip(crop, axis)
                if is_pair and factor > 1:
                    # Mirroring reverses a finer grid's half-pixel phase; the rim is trimmed later.
                    crop = np.roll(crop, -1, axis)
            crops.append(crop.swapaxes(1, 2) if turns[2] < 0.5 else crop)
        return crops


class Teacher:
    """A trained model whose output stands in for most of the target, and so lowers gradient noise.

    Each step shows it the batch in one of eight orientations. Their mean is better than any one,
    so a model can learn even from a copy of itself.
    """

    def __init__(self, name: str, device: torch.device, precision: torch.dtype) -> None:
        self.model = load_network(shipped_weights(name)).for_inference(device, precision)

    @torch.no_grad()
    def target(self, batch: Batch, orientation: int) -> Tensor:
        view = ORIENTATIONS[orientation]
        result = view.turned_back(self.model(*view.turned(batch.pixels, batch.pan)))
        return batch.target.lerp(result, _TEACHER_SHARE)
