"""Training one stage on the results of a model that stays as it is."""

import copy
import math
from functools import cached_property, lru_cache
from statistics import fmean
from typing import Any, NamedTuple

import torch
from msgspec.structs import replace
from torch import Tensor
from torch.nn import functional

from rsisr.dataset.store import SPLITS, Dataset, Split
from rsisr.nets import linear, onednn
from rsisr.nets.catalog import Header
from rsisr.nets.kernels import trim
from rsisr.nets.linear import MARGIN
from rsisr.nets.recipe import Recipe, Training
from rsisr.nets.stages import Stages
from rsisr.nets.stages.detail import SCALE, to_subpixels
from rsisr.nets.stages.fusion import Evidence
from rsisr.nets.weights import encode_weights
from rsisr.nets.wrapper import Upscaler
from rsisr.training.batches import random_for
from rsisr.training.checkpoint import Parts
from rsisr.training.optimizers import Learner
from rsisr.training.ranks import Ranks
from rsisr.training.run_folder import RunFolder
from rsisr.training.scenarios import FurtherSampler, MixtureSampler, Scenario, SeriesSampler

# A batch costs several steps to prepare, so each is drawn this often, from a moving pool.
_REUSE, _POOL = 4, 40
_VALIDATION_BATCHES = 12
_FILTER_BATCHES = 24
_RIM = 2  # input pixels at which convolutions see past a patch's edge
# Errors have long tails, so σ is learned from their mean size. For a Gaussian this is the ratio.
_SIGMA_PER_MEAN = math.sqrt(math.pi / 2)
_ERROR_FLOOR = 1e-6
_BASELINES = Recipe("cubic", linear=False), Recipe("linear")


class Example(NamedTuple):
    evidence: Any  # the stage's own
    target: Tensor  # sub-pixels: what it should give or, for uncertainty, the error
    before: Tensor  # the error without the stage
    emphasis: Tensor | float = 1.0


class StageTrainer:
    """It offers a run what `Trainer` does."""

    def __init__(
        self,
        model: Upscaler,
        stages: Stages,
        plan: Training,
        dataset: Dataset,
        ranks: Ranks,
        seed: int,
    ) -> None:
        self.model, self.stages, self.ranks, self.seed = model, stages.to(ranks.device), ranks, seed
        self.plan = plan
        self.stage = stages.eval().get_submodule(str(plan.stage))
        self.learner = Learner(self.stage, plan, ranks)
        self.parts: Parts = {"model": model, "stages": stages, "optimizer": self.learner.optimizer}
        self.samplers = {split: self._samplers(dataset, split) for split in SPLITS[:2]}
        self._pooled = lru_cache(_POOL)(lambda index: self._example("train", index, ranks.rank))
        self._held_out: list[Example] = []
        self.steps, self.guarded = plan.steps, ["val"]

    @cached_property
    def frozen(self) -> Upscaler:
        """Made on first use, when a resumed run has its weights."""
        device = self.ranks.device
        integers = device.type == "cpu" and onednn.has_integers()
        return copy.deepcopy(self.model).for_inference(device, torch.float32, integers)

    def _samplers(
        self, dataset: Dataset, split: Split
    ) -> list[SeriesSampler | FurtherSampler | MixtureSampler]:
        size, stage = self.plan.patch_size, self.plan.stage
        if stage == "further":
            swir = FurtherSampler(dataset, split, size)
            return [swir, MixtureSampler(dataset, split, size)] if split == "train" else [swir]
        series = SeriesSampler(dataset, split, size)
        if stage == "uncertainty" and dataset.items(split, "swir"):
            return [series] * 4 + [FurtherSampler(dataset, split, size)]
        return [series]

    @torch.no_grad()
    def fit_filters(self) -> None:
        """The least-squares filters that a new stage starts from."""
        if not isinstance(filters := getattr(self.stage, "linear", None), Upscaler):
            return
        sampler, count = self.samplers["train"][0], self.plan.batch_size
        drawn = [sampler.draw(count, random_for(self.seed, i, 1)) for i in range(_FILTER_BATCHES)]
        for mode in range(len(filters.filters)):
            batches = [
                (s.pixels, s.pan if mode else None, trim(s.truth, MARGIN * SCALE)) for s in drawn
            ]
            if filters.recipe.bands == 1:
                batches = [(_apart(x[:, 4:]), None, _apart(y[:, 4:])) for x, _, y in batches]
            filters.fit_filter(batches, mode)

    def step(self, step: int) -> dict[str, float] | None:
        back = int(torch.randint(_POOL, (), generator=random_for(self.seed, step)))
        example = self._pooled(step // _REUSE + back)
        self.stage.train()
        terms = self.learner.step({"loss": self._loss(example)}, step)
        self.stage.eval()
        return terms

    @torch.no_grad()
    def validate(self) -> tuple[dict[str, float], float | None]:
        """The gain in dB over the model alone, the linear filter, or the local contrast."""
        self._held_out = self._held_out or [
            self._example("val", index) for index in range(_VALIDATION_BATCHES)
        ]
        gains = (float(self._loss(each, False) - self._loss(each)) for each in self._held_out)
        gain = 10 / math.log(10) * fmean(gains)
        return {"val": gain}, gain

    def save_best(self, folder: RunFolder, header: Header) -> None:
        # The model keeps its own plan, and its ranges for 8-bit inference.
        peaks = self.model.chain.peaks if self.model.chain else []
        header = replace(header, recipe=self.model.recipe, peaks=peaks)
        folder.write(folder.best, encode_weights(self.model, header, self.stages))

    def finish(self, folder: RunFolder) -> None:
        pass

    def _loss(self, example: Example, with_stage: bool = True) -> Tensor:
        """The logarithm of the squared error, or twice the negative log-likelihood."""
        found = self.stage(example.evidence) if with_stage else None
        if self.plan.stage == "uncertainty":
            sigma = example.before if found is None else found
            return (
                2 * trim(sigma.log() + _SIGMA_PER_MEAN * example.target.abs() / sigma, _RIM).mean()
            )
        found = found[0] if isinstance(found, tuple) else found
        error = example.before if found is None else found - example.target
        squares = trim(error.square() * example.emphasis, _RIM)
        return (squares.mean((1, 2, 3, 4)) + _ERROR_FLOOR).log().mean()

    @torch.no_grad()
    def _example(self, split: Split, index: int, rank: int = 0) -> Example:
        random, device = random_for(self.seed, index, 2, rank), self.ranks.device
        samplers, stages = self.samplers[split], self.stages
        count = self.plan.batch_size // (self.ranks.count if split == "train" else 1)
        scenario = samplers[index % len(samplers)].draw(count, random)
        pixels, kind, use_pan = (
            scenario.pixels.to(device),
            *torch.rand(2, generator=random).tolist(),
        )
        pan = scenario.pan.to(device) if use_pan < 0.45 and self.model.recipe.pan else None
        truth = to_subpixels(trim(scenario.truth.to(device), MARGIN * SCALE))
        emphasis = to_subpixels(
            trim(torch.as_tensor(scenario.emphasis, device=device), MARGIN * SCALE)
        )
        result, recipe, reliance = self._upscaled(pixels[:, :4], pan), self.model.recipe, None
        if self.plan.stage == "fusion":
            evidence = self._weighed(scenario, pan, result, 1 + (kind < 0.4))
            return Example(evidence, truth - result, truth - result, emphasis)
        if self.plan.stage == "further":
            # Guides bring the core bands much nearer to the truth.
            result = result.lerp(truth[:, :4], 0.6 * (kind < 0.15))
            each = stages.further.weigh(pixels[:, :4], result, pixels[:, 4:])
            joined = type(each[0])(*map(torch.cat, zip(*each, strict=True)))
            target, emphasis = (
                x.transpose(0, 1).flatten(0, 1)[:, None] for x in (truth[:, 4:], emphasis)
            )
            return Example(joined, target, target - joined.base[:, None], emphasis)
        if kind > 0.75:
            recipe = _BASELINES[kind > 0.87]
            result = self._baseline(recipe, pixels, pan := pan if recipe.linear else None)
        if scenario.guides and (guides := int(torch.randint(-1, 3, (), generator=random))) > 0:
            change, reliance = stages.fusion(self._weighed(scenario, pan, result, guides))
            result = result + change
        if result.shape != truth.shape:
            further = map(
                stages.further, stages.further.weigh(pixels[:, :4], result, pixels[:, 4:])
            )
            result = torch.cat([result, *further], 1)
        rows = range(4) if scenario.guides else range(4, truth.shape[1])
        found = stages.uncertainty.weigh(
            pixels, result, float(pan is not None), reliance, recipe, rows
        )
        return Example(found, (result - truth)[:, list(rows)], found.contrast[:, :, None])

    def _upscaled(self, pixels: Tensor, pan: Tensor | None) -> Tensor:
        """With the edges repeated to the size that the network takes."""
        side, spare = pixels.shape[-1] - 2 * MARGIN, self.frozen.multiple
        pads = [0, -side % spare] * 2
        pan = None if pan is None else functional.pad(pan, [2 * p for p in pads], "replicate")
        image = self.frozen(functional.pad(pixels, pads, "replicate"), pan)
        return to_subpixels(image[..., : side * SCALE, : side * SCALE])

    def _baseline(self, recipe: Recipe, pixels: Tensor, pan: Tensor | None) -> Tensor:
        if not recipe.linear:
            return to_subpixels(linear.cubic(pixels, SCALE, self.model.phase))
        parts = [self.stages.fusion.linear(pixels[:, :4], pan)]
        parts += [
            self.stages.further.linear(band) for band in pixels[:, 4:].split(1, 1) if band.numel()
        ]
        return to_subpixels(torch.cat(parts, 1))

    def _weighed(
        self, scenario: Scenario, pan: Tensor | None, result: Tensor, count: int
    ) -> Evidence:
        fusion, device = self.stages.fusion, result.device
        guides = [
            fusion.describe(
                to_subpixels(guide.to(device)), weight.to(device), result, pan is not None
            )
            for guide, weight in zip(scenario.guides[:count], scenario.guide_weights, strict=False)
        ]
        channels = None if pan is None else functional.pixel_unshuffle(pan, 2)
        return fusion.weigh(scenario.pixels.to(device), channels, result, guides)


def _apart(bands: Tensor) -> Tensor:
    """Each band as a sample of its own."""
    return bands.flatten(0, 1)[:, None]
