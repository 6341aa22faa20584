"""Models scored on one split of a dataset."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from msgspec.structs import replace
from torch import Tensor

from rsisr.dataset.simulate import reduce_bicubic
from rsisr.dataset.store import Dataset, Item, Manifest, Split
from rsisr.engine import Model
from rsisr.errors import InputError, ModelError
from rsisr.evaluation.methods import check_fit
from rsisr.evaluation.results import CUBIC, LINEAR
from rsisr.evaluation.scoring import Trial
from rsisr.evaluation.views import LANDSAT_BLUR, blur, upscale_pixels
from rsisr.evaluation.windows import BORDER, CONTEXT, Window, divide, without_border
from rsisr.grids.arrays import Values
from rsisr.grids.box import Box
from rsisr.nets.linear import MARGIN
from rsisr.nets.recipe import Recipe
from rsisr.nets.wrapper import Upscaler
from rsisr.readers.sensors import COLOURS
from rsisr.training.batches import Batch
from rsisr.training.validation import whole_images

_WINDOW_SIDE = 576  # output pixels
_FIT_PIXELS, _FIT_SIDE = 4_000_000, 96  # input pixels: of the items read, and used of each
_EVERY_ITEM = 1 << 62
_AGAINST = {
    "simulated": "Sentinel-2, from simulated Landsat",
    "pairs": "Sentinel-2, from real Landsat",
    "images": "the originals, from bicubic reductions",
}


class Method(NamedTuple):
    predictor: Model
    guided: bool


def dataset_trial(folder: Path, split: Split, models: dict[str, Model], device: str) -> Trial:
    dataset = Dataset(folder)
    manifest, items = dataset.manifest, dataset.items(split)
    if not items:
        raise InputError(folder, f"its {split} split is empty", "choose another with --split")
    check_fit(models, folder, manifest.bands, manifest.scale)
    for name, model in models.items():
        if model.recipe.phase != manifest.phase:
            raise ModelError(
                folder,
                f"lies half a pixel off the grid that {name} predicts",
                "train a model on this dataset, and give it with --weights",
            )
    fitted_on: Split = "train" if dataset.items("train") else split
    guided = manifest.kind == "simulated" and any(model.recipe.pan for model in models.values())
    recipe = Recipe(
        LINEAR, bands=manifest.bands, scale=manifest.scale, phase=manifest.phase, pan=guided
    )
    predictors = {
        CUBIC: Model(Upscaler(replace(recipe, pan=False)), device),
        LINEAR: Model(_fitted_filter(dataset, fitted_on, recipe), device),
        **models,
    }
    methods = {name: Method(predictor, False) for name, predictor in predictors.items()}
    if guided:
        methods |= {f"{n} + pan": Method(p, True) for n, p in predictors.items() if p.recipe.pan}
    numbered = tuple(str(band + 1) for band in range(manifest.bands))
    notes = [
        f"Each of the {len(items)} files is scored without a border of "
        f"{BORDER * manifest.scale} pixels, and the files are averaged.",
        f"The linear filter was fitted on the {fitted_on} split.",
    ]
    return Trial(
        "dataset",
        f"{folder} ({split})",
        _AGAINST[manifest.kind],
        numbered if manifest.kind == "images" else COLOURS,
        manifest.scale,
        _windows(dataset, split, methods),
        sum(len(_cores(item, manifest.scale)) for item in items),
        notes,
    )


def _fitted_filter(dataset: Dataset, split: Split, recipe: Recipe) -> Upscaler:
    model = Upscaler(recipe)
    for mode in range(len(model.filters)):
        images = whole_images(dataset, split, 1, _FIT_PIXELS, bool(mode))
        with torch.no_grad():
            model.fit_filter((_middle(image, recipe.scale, bool(mode)) for image in images), mode)
    return model


def _middle(image: Batch, scale: int, guided: bool) -> tuple[Tensor, Tensor | None, Tensor]:
    """Away from the padding, and small enough that no large file outweighs the others."""
    whole = Box(0, 0, image.target.shape[-2] // scale, image.target.shape[-1] // scale)
    parts = divide(without_border(whole, MARGIN), _FIT_SIDE)
    core = parts[len(parts) // 2]
    pixels, pan = _inputs(image, core.padded(MARGIN), guided)
    return pixels, pan, image.target[..., *core.scaled(scale).within(whole)]


def _inputs(image: Batch, box: Box, guided: bool) -> tuple[Tensor, Tensor | None]:
    padded = Box(-MARGIN, -MARGIN, 0, 0)
    pixels = image.pixels[..., *box.within(padded)]
    if image.pan is None or not guided:
        return pixels, None
    return pixels, image.pan[..., *box.scaled(2).within(padded.scaled(2))]


def _extent(item: Item, scale: int) -> Box:
    return Box(0, 0, item.height // scale, item.width // scale)


def _cores(item: Item, scale: int) -> list[Box]:
    return divide(without_border(_extent(item, scale), BORDER), _WINDOW_SIDE // scale)


def _windows(dataset: Dataset, split: Split, methods: dict[str, Method]) -> Iterator[Window]:
    scale, images = (
        dataset.manifest.scale,
        whole_images(dataset, split, 1, _EVERY_ITEM, dataset.manifest.kind == "simulated"),
    )
    for item, image in zip(dataset.items(split), images, strict=True):
        whole = _extent(item, scale)
        for core in _cores(item, scale):
            context = core.padded(CONTEXT) & whole
            results, residuals = {}, {}
            for name, (predictor, guided) in methods.items():
                pixels, pan = _inputs(image, context, guided)
                guide = None if pan is None else pan[0, 0].numpy()
                result = upscale_pixels(predictor, pixels[0].numpy(), guide)
                results[name] = result[:, *core.scaled(scale).within(context.scaled(scale))]
                residual = _reduced(result, dataset.manifest) - pixels[0].numpy()
                residuals[name] = residual[:, *core.within(context)].reshape(len(result), -1)
            truth = image.target[0, :, *core.scaled(scale).within(whole)].numpy()
            yield Window(item.name, truth, np.ones(truth.shape[1:], bool), results, residuals)


def _reduced(result: Values, manifest: Manifest) -> Values:
    """The result as the dataset's input would show it."""
    scale = manifest.scale
    if manifest.kind == "images":
        return reduce_bicubic(torch.from_numpy(result)[None], scale)[0].numpy()
    first = (scale - 1) / 2 - manifest.phase
    centres = [np.arange(0, size, scale) + first for size in result.shape[1:]]
    return blur(result, centres, [LANDSAT_BLUR * scale] * 2)
