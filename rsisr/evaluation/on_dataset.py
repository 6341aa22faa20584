"""Models scored on one split of a dataset."""

from collections.abc import Callable
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rsisr.bands import CORE_BANDS
from rsisr.dataset.simulate import Sensor, one_step_up, reduce_bicubic
from rsisr.dataset.store import Dataset, Item, Part, Split
from rsisr.dataset.swir import SWIR_BANDS
from rsisr.engine import Guide
from rsisr.errors import InputError, ModelError
from rsisr.evaluation import guides
from rsisr.evaluation.methods import Loader, Methods, check_fit, with_pan
from rsisr.evaluation.results import CUBIC, LINEAR
from rsisr.evaluation.scoring import (
    BORDER,
    SIGMA_MEASURES,
    Trial,
    Window,
    divide,
    spread,
    without_border,
)
from rsisr.evaluation.views import LANDSAT_BLUR, blur, landsat_of
from rsisr.grids.arrays import Values
from rsisr.grids.box import Box
from rsisr.nets.linear import MARGIN
from rsisr.nets.recipe import Recipe
from rsisr.nets.wrapper import Upscaler
from rsisr.readers import Scene
from rsisr.training.batches import Batch, random_for
from rsisr.training.validation import whole_images
from rsisr.writers.sinks import IMAGE, UNCERTAINTY

_FIT_PIXELS, _FIT_SIDE = 4_000_000, 96  # input pixels: of the items read, and used of each
_SWIR_BORDER = 9  # pixels of 20 m
# The guides' tables have many rows, so they have fewer files and measures.
_GUIDED_FILES, _NOT_FOR_GUIDES = 48, ("ssim", "fsim", "ergas", "lsd_error", "lpips")
_SIX_BANDS = (*CORE_BANDS, *SWIR_BANDS)
_AGAINST = {
    "simulated": "Sentinel-2, from simulated Landsat",
    "pairs": "Sentinel-2, from real Landsat",
    "images": "the originals, from bicubic reductions",
}


def dataset_trials(folder: Path, split: Split, models: Methods, loader: Loader) -> dict[str, Trial]:
    """The 10 m bands first, and then each further table that the dataset allows."""
    dataset = Dataset(folder)
    manifest, items = dataset.manifest, dataset.items(split)
    if not items:
        raise InputError(folder, f"its {split} split is empty", "choose another with --split")
    check_fit(models, folder, manifest.bands, manifest.scale)
    for name, method in models.items():
        if method.model.recipe.phase != manifest.phase:
            raise ModelError(
                folder,
                f"lies half a pixel off the grid that {name} predicts",
                "train a model on this dataset, and give it with --weights",
            )
    fitted_on: Split = "train" if dataset.items("train") else split
    methods = _baselines(dataset, fitted_on, bool(with_pan(models)), loader) | models
    scorer = _Scorer(dataset, split, methods | with_pan(methods))

    is_paired, with_own_pan = manifest.kind == "pairs", dataset.items(split, "pan")

    def trial(against: str, window: Callable[[Item], Window], used: list[Item], note: str) -> Trial:
        numbered = tuple(str(band + 1) for band in range(manifest.bands))
        names = numbered if manifest.kind == "images" else CORE_BANDS
        places = len({item.place for item in used})
        counted = f"Each place's files are averaged, and then the places ({len(used)} in {places})."
        heading = f"{folder} ({split})", against, names, manifest.scale
        found = Trial("dataset", *heading, map(window, used), len(used), [note, counted])
        return found if manifest.kind == "images" else replace(found, left_out=())

    def core_trial(scorer: _Scorer, used: list[Item], note: str) -> Trial:
        window = scorer.measured if is_paired else scorer.simulated
        return trial(_AGAINST[manifest.kind], window, used, note)

    def swir_trial(scorer: _Scorer, used: list[Item]) -> Trial:
        how = (
            "The results are reduced to 20 m." if is_paired else "All six bands go from 60 to 20 m."
        )
        window = scorer.swir_at_20_m if is_paired else scorer.swir_one_step_up
        found = trial("Sentinel-2's SWIR", window, used, how)
        left_out = SIGMA_MEASURES if is_paired else ()
        return replace(found, band_names=_SIX_BANDS, swir_count=len(SWIR_BANDS), left_out=left_out)

    note = f"The linear filter was fitted on the {fitted_on} split."
    if 0 < len(with_own_pan) < len(items):
        note += f" The rows with pan cover only the {len(with_own_pan)} files that have it."
    trials = {"": core_trial(scorer, items, note)}
    swir = [i for i in dataset.items(split, "swir") if not is_paired or "low_swir" in i.parts]
    if swir and manifest.bands == len(CORE_BANDS):
        trials["swir"] = swir_trial(scorer, swir)
    if is_paired and not with_own_pan and with_pan(models):
        only_pan = _Scorer(dataset, split, {CUBIC: methods[CUBIC]} | with_pan(methods))
        why = "No pair has a pan band, so that mode is scored on simulated Landsat."
        trials["simulated_pan"] = trial(_AGAINST["simulated"], only_pan.simulated, items, why)
    guided = _GuidedScorer(dataset, split, {CUBIC: methods[CUBIC]} | guides.with_guides(models))
    if used := guided.choose(items):
        note = "Each date is the truth in turn, and the other dates of its place are the guides."
        trials["guides"] = _of_guides(core_trial(guided, used, note))
    if used := guided.choose(swir):
        trials["guides_swir"] = _of_guides(swir_trial(guided, used))
    return trials


def _of_guides(trial: Trial) -> Trial:
    notes = [*trial.notes, "The rows with two guides leave out each place's first and last date."]
    if trial.window_count == _GUIDED_FILES:
        notes.append(f"At most {_GUIDED_FILES} files are scored, in a fixed and even sample.")
    against, left_out = f"{trial.against}, with guides", trial.left_out + _NOT_FOR_GUIDES
    return replace(trial, against=against, notes=notes, left_out=left_out)


def _baselines(dataset: Dataset, split: Split, pan: bool, loader: Loader) -> Methods:
    manifest = dataset.manifest
    shape = (
        manifest.bands,
        manifest.scale,
        manifest.phase,
        None if manifest.kind == "images" else 30,
    )
    cubic = Upscaler(Recipe(CUBIC, "", *shape, linear=False, pan=False))
    linear = Upscaler(Recipe(LINEAR, "", *shape, pan=pan))
    for mode in range(len(linear.filters)):
        images = whole_images(dataset, split, 1, _FIT_PIXELS, bool(mode))
        with torch.no_grad():
            linear.fit_filter((_middle(image, manifest.scale) for image in images), mode)
    return {CUBIC: loader.method(cubic), LINEAR: loader.method(linear)}


def _middle(image: Batch, scale: int) -> tuple[Tensor, Tensor | None, Tensor]:
    """Away from the padding, and small enough that no large file outweighs the others."""
    whole = Box(0, 0, image.target.shape[-2] // scale, image.target.shape[-1] // scale)
    parts = divide(without_border(whole, MARGIN), _FIT_SIDE)
    core, held = parts[len(parts) // 2], whole.padded(MARGIN)
    box = core.padded(MARGIN)
    pan = None if image.pan is None else image.pan[..., *box.scaled(2).within(held.scaled(2))]
    target = image.target[..., *core.scaled(scale).within(whole)]
    return image.pixels[..., *box.within(held)], pan, target


class _Found(NamedTuple):
    results: dict[str, Values]
    sigmas: dict[str, Values]


class _Scorer:
    """The ways to make a window of a whole item."""

    def __init__(self, dataset: Dataset, split: Split, methods: Methods) -> None:
        self.dataset, self.manifest, self.methods = dataset, dataset.manifest, methods
        self.seeds = {item: index for index, item in enumerate(dataset.items(split))}

    def simulated(self, item: Item) -> Window:
        return self._window(item, *self._observed(item, self._load(item, "high")))

    def measured(self, item: Item) -> Window:
        return self._window(
            item, self._load(item, "high"), self._load(item, "low"), self._pan(item)
        )

    def swir_one_step_up(self, item: Item) -> Window:
        six = one_step_up(self._load(item, "high"), self._load(item, "swir"))
        truth, pixels, pan = self._observed(item, six)
        found = self._results(item, pixels, pan, is_step_up=True)
        return _inner(item, truth.numpy(), found, _SWIR_BORDER)

    def swir_at_20_m(self, item: Item) -> Window:
        truth = one_step_up(self._load(item, "high"), self._load(item, "swir"))
        pixels = torch.cat([self._load(item, "low"), self._load(item, "low_swir")])
        results = {
            name: one_step_up(torch.from_numpy(result), truth[:0]).numpy()
            for name, result in self._results(item, pixels, self._pan(item)).results.items()
        }
        return _inner(item, truth.numpy(), _Found(results, {}), _SWIR_BORDER)

    def _load(self, item: Item, part: Part) -> Tensor:
        stored = self.dataset.load(item, part).astype(np.float32)
        return torch.from_numpy(stored) * self.manifest.unit

    def _pan(self, item: Item) -> Tensor | None:
        return self._load(item, "pan") if "pan" in item.parts else None

    def _observed(self, item: Item, truth: Tensor) -> tuple[Tensor, Tensor, Tensor | None]:
        """The truth cut to whole input pixels, and the input and pan band simulated from it."""
        scale, (height, width) = self.manifest.scale, truth.shape[1:]
        truth = truth[:, : height // scale * scale, : width // scale * scale]
        if self.manifest.kind == "images":
            return truth, reduce_bicubic(truth[None], scale)[0], None
        pixels, pan = Sensor().observe(truth[None], random_for(self.seeds[item]))
        return truth, pixels[0], pan[0]

    def _results(
        self, item: Item, pixels: Tensor, pan: Tensor | None, is_step_up: bool = False
    ) -> _Found:
        bands = len(pixels) if self.manifest.kind == "images" else _SIX_BANDS[: len(pixels)]
        return self._run(*landsat_of(pixels, pan, bands))

    def _run(self, scene: Scene, offered: dict[str, Guide]) -> _Found:
        found, names = _Found({}, {}), [IMAGE, UNCERTAINTY] if scene.bands else [IMAGE]
        for name, method in self.methods.items():
            if offered.keys() >= set(method.guides):
                layers = method.layers(scene, offered, names)
                found.results[name] = layers[IMAGE]
                if UNCERTAINTY in layers:
                    found.sigmas[name] = layers[UNCERTAINTY]
        return found

    def _window(self, item: Item, truth: Tensor, pixels: Tensor, pan: Tensor | None) -> Window:
        found, whole = self._results(item, pixels, pan), Box(0, 0, *pixels.shape[1:])
        core = without_border(whole, BORDER)
        residuals = {
            name: (self._reduced(result) - pixels.numpy())[:, *core.within(whole)].reshape(
                len(result), -1
            )
            for name, result in found.results.items()
        }
        window = _inner(item, truth.numpy(), found, core.top * self.manifest.scale)
        return replace(window, residuals=residuals)

    def _reduced(self, result: Values) -> Values:
        """The result as the dataset's input would show it."""
        scale = self.manifest.scale
        if self.manifest.kind == "images":
            return reduce_bicubic(torch.from_numpy(result)[None], scale)[0].numpy()
        first = (scale - 1) / 2 - self.manifest.phase
        centres = [np.arange(0, size, scale) + first for size in result.shape[1:]]
        return blur(result, centres, [LANDSAT_BLUR * scale] * 2)


class _GuidedScorer(_Scorer):
    """It offers the other dates of an item's place too."""

    def __init__(self, dataset: Dataset, split: Split, methods: Methods) -> None:
        super().__init__(dataset, split, methods)
        places = [] if self.manifest.kind == "images" else dataset.places(split)
        self.roles = {item: guides.other_dates(each, item) for each in places for item in each}

    def choose(self, items: list[Item]) -> list[Item]:
        guided = [item for item in items if self.roles.get(item)]
        return sorted(islice(spread(guided), _GUIDED_FILES), key=self.seeds.__getitem__)

    def _results(
        self, item: Item, pixels: Tensor, pan: Tensor | None, is_step_up: bool = False
    ) -> _Found:
        scene, offered = landsat_of(pixels, pan, _SIX_BANDS[: len(pixels)])
        roles, dates = self.roles[item], {}
        for other in set(roles.values()):
            high = self._load(other, "high")
            image = one_step_up(high, high[:0]) if is_step_up else high
            dates[other] = guides.registered(scene, image.numpy())
        by_role = {role: dates[other] for role, other in roles.items()}
        results, sigmas = self._run(scene, offered | guides.as_guides(by_role))
        baselines = guides.baseline_results(pixels, by_role, self.methods, results)
        return _Found({CUBIC: results[CUBIC]} | baselines | results, sigmas)


def _inner(item: Item, truth: Values, found: _Found, border: int) -> Window:
    whole = Box(0, 0, *truth.shape[1:])
    box = without_border(whole, border)
    inner, valid = (slice(None), *box.within(whole)), np.ones(box.shape, bool)
    results, sigmas = ({name: image[inner] for name, image in each.items()} for each in found)
    return Window(item.name, truth[inner], valid, results, place=item.place, sigmas=sigmas)
