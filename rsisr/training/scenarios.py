"""Patches for the stages to learn from: with guides of other dates, or with further bands."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Generator, Tensor
from torch.nn import functional

from rsisr.dataset import simulate
from rsisr.dataset.store import Dataset, Item, Part, Split
from rsisr.errors import TrainingError
from rsisr.nets import kernels
from rsisr.nets.linear import MARGIN
from rsisr.nets.stages.detail import SCALE, blurred
from rsisr.nets.stages.fusion import SLOTS
from rsisr.training.batches import Sampler

_SERIES_SHARE = 0.8  # of the patches; the rest get made-up dates
_SHORE_SHARE = 0.25
_DARK = 0.06  # reflectance
_GHOST_WEIGHT = 8  # of the error at an object that only a guide has


class Scenario(NamedTuple):
    """All cover the same ground, `MARGIN` included."""

    truth: Tensor  # [batch, bands, rows, columns]: the core bands, and then any further ones
    pixels: Tensor
    pan: Tensor
    guides: tuple[Tensor, ...] = ()
    guide_weights: tuple[Tensor, ...] = ()  # at 30 m
    emphasis: Tensor | None = None  # of each fine pixel's error


class Draws:
    """Random numbers with one leading value for each patch."""

    def __init__(self, count: int, side: int, random: Generator) -> None:
        self.count, self.side, self.random = count, side, random

    def uniform(self, low: float = 0, high: float = 1, bands: int = 1) -> Tensor:
        return low + (high - low) * torch.rand(self.count, bands, 1, 1, generator=self.random)

    def normal(self, *shape: int) -> Tensor:
        return torch.randn(self.count, *shape, generator=self.random)

    def chance(self, share: float) -> Tensor:
        return (self.uniform() < share).float()

    def field(self, cells: int, bands: int = 1, step: int = 1) -> Tensor:
        """Smooth noise of about unit spread, with so many bumps along a side."""
        size = [self.side // step] * 2
        return functional.interpolate(self.normal(bands, cells, cells), size, mode="bicubic")

    def objects(self, share: float) -> Tensor:
        """A few roofs or ships of 10 to 30 m."""
        seeds = torch.rand(self.count, 1, self.side, self.side, generator=self.random) < 4e-4
        size = int(torch.randint(1, 4, (), generator=self.random))
        marks = functional.pad(seeds * self.chance(share), (0, size - 1, 0, size - 1))
        return kernels.smooth(marks, [1.0] * size).clamp_max(1)


class SeriesSampler:
    """Each date of a place is the truth in turn, and its other dates are the guides."""

    def __init__(self, dataset: Dataset, split: Split, patch_size: int) -> None:
        self.patches = Sampler(dataset, patch_size, 2, split)
        self.others = {
            item: sorted(
                (other for other in series if other.acquisition != item.acquisition),
                key=lambda other: _apart(series, item, other),
            )
            for series in dataset.places(split)
            for item in series
        }
        in_series = torch.tensor([bool(self.others[item]) for item in self.patches.items])
        shares = [self.patches.weights * part for part in (in_series, ~in_series)]
        self.weights = sum(
            weights * share / (weights.sum() + 1e-30)
            for weights, share in zip(shares, (_SERIES_SHARE, 1 - _SERIES_SHARE), strict=True)
        )
        self._registered = lru_cache(2048)(self._register)

    def draw(self, count: int, random: Generator) -> Scenario:
        patches, manifest = self.patches, self.patches.manifest
        chosen = torch.multinomial(torch.as_tensor(self.weights), count, True, generator=random)
        items = [patches.items[index] for index in chosen]
        parts: tuple[Part, ...] = ("high", "low") if manifest.kind == "pairs" else ("high",)
        if all("pan" in item.parts for item in items):
            parts += ("pan",)
        crops = []
        for item, draw in zip(items, torch.rand(count, 5 + SLOTS, generator=random), strict=True):
            others, place = self.others[item] or [item], draw[SLOTS:].tolist()
            # Near dates are the usual guides.
            first = int(draw[0] ** 2 * len(others))
            second = (first + 1 + int(draw[1] ** 2 * (len(others) - 1))) % len(others)
            crop = patches.crop(item, parts, place)
            for other in (others[second], others[first]):
                crop.insert(0, patches.crop(item, parts, place, self._registered(item, other))[0])
            crops.append(crop)
        stacks = [np.stack(part, dtype=np.float32) for part in zip(*crops, strict=True)]
        *guides, truth = (torch.from_numpy(s) * manifest.unit for s in stacks[: SLOTS + 1])
        measured = [torch.from_numpy(stack) * manifest.unit for stack in stacks[SLOTS + 1 :]]
        draws = Draws(count, truth.shape[-1], random)
        alone = torch.tensor([not self.others[item] for item in items])
        for guide in guides if alone.any() else ():
            guide[alone] = _recoloured(guide[alone], Draws(int(alone.sum()), draws.side, random))
        if not measured:
            truth = _changed(truth, draws) + draws.objects(0.15) * draws.uniform(0, 0.2)
        pixels, pan = simulate.random_sensor(count, random).observe(truth, random)
        ghosts = draws.objects(0.35)
        brightness = draws.uniform(-0.15, 1) ** 3 * 0.4 + 0.02
        shown = [
            _as_found(guide, draws) + ghosts * brightness * draws.chance(0.8) for guide in guides
        ]
        weights = [
            (3 - 6 * draws.chance(0.15) * (draws.field(3, step=SCALE) + draws.uniform(0, 2))).clamp(
                0, 1
            )
            for _ in guides
        ]
        pixels, pan = [*measured, *(pixels, pan)[len(measured) :]]
        return Scenario(
            truth, pixels, pan, tuple(shown), tuple(weights), 1 + _GHOST_WEIGHT * ghosts
        )

    def _register(self, item: Item, other: Item) -> np.ndarray:
        own, guide = (
            torch.from_numpy(self.patches.load(i).astype(np.float32)) for i in (item, other)
        )
        return (guide if other is item else _moved(guide, _shift_between(own, guide))).numpy()


def _apart(series: list[Item], item: Item, other: Item) -> tuple[int, str]:
    return abs(series.index(item) - series.index(other)), other.name


def _moved(image: Tensor, shift: Tensor) -> Tensor:
    down, across = (
        kernels.lanczos_sampler((torch.arange(float(size)) + step).clamp(0, size - 1), 0, size)
        for size, step in zip(image.shape[-2:], shift, strict=True)
    )
    return down @ image @ across.T


def _shift_between(image: Tensor, other: Tensor) -> Tensor:
    """In pixels, by Gauss-Newton steps on detail that is brought to one strength."""

    def edges(values: Tensor) -> Tensor:
        smooth = blurred(values[None, :, :256, :256])
        band = smooth - blurred(blurred(blurred(smooth)))
        return (band / (blurred(blurred(band.square())) + 0.1 * band.var() + 1e-20).sqrt())[0]

    wanted, moving, shift = edges(image), edges(other), torch.zeros(2)
    for _ in range(8):
        seen = _moved(moving, shift)
        slopes = kernels.trim(torch.stack(torch.gradient(seen, dim=(-2, -1))), 4).flatten(1)
        step = (
            torch.linalg.pinv(slopes @ slopes.T) @ slopes @ kernels.trim(wanted - seen, 4).flatten()
        )
        shift = (shift + step).clamp(-3, 3)
    return shift


def _recoloured(image: Tensor, draws: Draws, most: float = 0.3) -> Tensor:
    """A made-up date: each kind of ground, in each neighbourhood, gets a new colour and grain."""
    spread = image.std((2, 3), keepdim=True) + 1e-4
    kinds = torch.cat([(image - image.mean((2, 3), keepdim=True)) / spread, draws.field(6, 2)], 1)
    classes = torch.einsum("nkc,nchw->nkhw", draws.normal(6, 6), kinds).add(draws.normal(6, 1, 1))
    colours = draws.normal(4, 6) + draws.normal(1, 6)
    change = torch.einsum("nck,nkhw->nchw", colours, classes.tanh()) * draws.uniform(0.03, most)
    texture = blurred((image - blurred(image)).abs())
    grain = draws.normal(1, draws.side, draws.side) * texture * draws.uniform(0.2, 0.8)
    return image + change * spread + grain


def _changed(image: Tensor, draws: Draws) -> Tensor:
    """Some patches get a flood, a burn or a harvest: flat ground, or that of another patch."""
    share = ((draws.field(4) + 0.15 * draws.field(20) - 0.3) * 15).clamp(0, 1) * draws.chance(0.2)
    other = image.roll(1, 0)
    mean = other.mean((2, 3), keepdim=True)
    cover = mean * draws.uniform(0.1, 1.2) + (other - mean) * draws.uniform(-0.7, 1).relu()
    return image.lerp(cover, share)


def _as_found(guide: Tensor, draws: Draws) -> Tensor:
    """As a real guide differs: in band-pass, register, blur, haze, cloud and shadow."""
    guide = _changed(guide, draws) if draws.uniform()[0] < 0.3 else guide
    guide = guide.lerp(guide.roll(1, 0), draws.chance(0.03))
    mixing = torch.eye(4) * (1 + 0.08 * draws.normal(1, 4)) + 0.02 * draws.normal(4, 4)
    guide = torch.einsum("nbc,nchw->nbhw", mixing, guide)
    # Pixels, with a long tail: what registration leaves, and what terrain moves.
    flow = (draws.field(3, 2) + draws.normal(2, 1, 1)) * 0.25 * draws.uniform() ** 3
    for axis, slope in enumerate(torch.gradient(guide, dim=(-2, -1))):
        guide = guide + slope * flow[:, axis, None]
    cloud = draws.field(4) + 0.4 * draws.field(12) + 0.15 * draws.field(40)
    thickness = (cloud * draws.uniform(0.2, 3)).clamp(0, 1) * draws.chance(0.15)
    shade = (cloud.flip(2) * 3).clamp(0, 1) * draws.uniform(0.3, 0.85) * draws.chance(0.08)
    return (guide * (1 - shade)).lerp(draws.uniform(0.2, 0.7) * (1 + 0.1 * cloud), thickness)


class FurtherSampler:
    """No sensor measures SWIR at 10 m, so all bands are taken at 20 m, as if they were 10 m."""

    def __init__(self, dataset: Dataset, split: Split, patch_size: int) -> None:
        self.dataset, self.items = dataset, dataset.items(split, "swir")
        if not self.items:
            raise TrainingError(
                dataset.folder, f"its {split} split has no SWIR", "build it from B11 and B12 too"
            )
        self.side = (patch_size + 2 * MARGIN) * SCALE
        details = torch.tensor([item.detail for item in self.items])
        areas = torch.tensor([float(item.height * item.width) for item in self.items])
        self.weights = areas**0.8 * (details / (details.median() + 1e-30)).clamp(0.1, 1.2)
        self._reduced = lru_cache(1024)(self._reduce)

    def draw(self, count: int, random: Generator) -> Scenario:
        """The further bands are SWIR1, SWIR2, and a mixture in place of the coastal band."""
        crops = []
        for index in torch.multinomial(self.weights, count, True, generator=random).tolist():
            image, draw = self._reduced(self.items[index]), torch.rand(5, generator=random).tolist()
            top, left = (
                int(d * (n - self.side + 1)) for d, n in zip(draw, image.shape[1:], strict=False)
            )
            crop = image[:, top : top + self.side, left : left + self.side]
            crop = crop.flip([axis for axis in (1, 2) if draw[axis + 1] < 0.5])
            crops.append(crop.mT if draw[4] < 0.5 else crop)
        draws = Draws(count, self.side, random)
        truth = torch.stack(crops) * (0.12 * draws.normal(6, 1, 1)).exp()
        shares = torch.tensor([1.0, -0.15, 0, 0, 0, 0]).view(6, 1, 1) + 0.06 * draws.normal(6, 1, 1)
        shares = shares.lerp(draws.uniform(bands=6) ** 3, draws.chance(0.5))
        mixture = (truth.clamp_min(1e-3) ** draws.uniform(0.8, 1.2, 6) * shares).sum(
            1, keepdim=True
        )
        truth = torch.cat([truth, mixture], 1)
        return _with_shores(truth, draws)

    def _reduce(self, item: Item) -> Tensor:
        high, swir = (self.dataset.load(item, part).astype(np.float32) for part in ("high", "swir"))
        image = simulate.one_step_up(torch.from_numpy(high), torch.from_numpy(swir)).numpy()
        pads = [(0, 0), *((0, max(0, self.side - size)) for size in image.shape[1:])]
        return torch.from_numpy(np.pad(image, pads, "reflect")) * self.dataset.manifest.unit


class MixtureSampler:
    """Made-up further bands at 10 m, for which there is far more ground than for SWIR."""

    def __init__(self, dataset: Dataset, split: Split, patch_size: int) -> None:
        self.patches = Sampler(dataset, patch_size, 2, split)

    def draw(self, count: int, random: Generator) -> Scenario:
        patches = self.patches
        chosen = torch.multinomial(patches.weights, count, True, generator=random).tolist()
        places = torch.rand(count, 5, generator=random).tolist()
        crops = [
            patches.crop(patches.items[i], ("high",), p)[0]
            for i, p in zip(chosen, places, strict=True)
        ]
        core = torch.from_numpy(np.stack(crops, dtype=np.float32)) * patches.manifest.unit
        draws = Draws(count, core.shape[-1], random)
        # As in SWIR, some of their contrast is in no core band.
        further = [
            (_recoloured(core, draws, 0.5) * draws.uniform(bands=4) ** 2).sum(1, keepdim=True)
            for _ in range(2)
        ]
        hidden = core[:, 3:].clone()
        core[:, 3:] = hidden.lerp(
            core[:, 1:2] * 2 + hidden * draws.uniform(0, 0.1), draws.chance(0.4)
        )
        truth = torch.cat([core, further[0], further[1].lerp(hidden, draws.uniform())], 1)
        return _with_shores(truth, draws)


def _with_shores(truth: Tensor, draws: Draws) -> Scenario:
    """Some patches get calm water. Errors count more in the dark, where indices magnify them."""
    outline = draws.field(4) + 0.2 * draws.field(14) - draws.uniform(0, 0.8)
    slope = torch.hypot(*torch.gradient(outline, dim=(-2, -1))) + 1e-3
    share = (outline / slope * draws.uniform(1.5, 3.5)).sigmoid() * draws.chance(_SHORE_SHARE)
    water = draws.uniform(0, 0.015, truth.shape[1])
    water[:, :3] += draws.uniform(0.01, 0.06)
    truth = truth.lerp(water, share)
    seen = simulate.random_sensor(draws.count, draws.random).observe(truth, draws.random)
    return Scenario(truth, *seen, emphasis=1 + (_DARK / (truth[:, 4:].relu() + _DARK / 3)) ** 2)
