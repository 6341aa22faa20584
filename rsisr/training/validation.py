"""Whole images of a dataset, and a model's gain over cubic on them in each of its modes."""

import math
from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from rsisr.dataset import simulate
from rsisr.dataset.store import Dataset, Item, Part, Split
from rsisr.nets.kernels import trim
from rsisr.nets.linear import MARGIN
from rsisr.nets.wrapper import Upscaler
from rsisr.training.batches import Batch, random_for

_BORDER = 6  # input pixels
_VALIDATION_PIXELS = 100_000

# The images of each mode, by its column in the log: `val` and, with the pan band, `val_pan`.
ValidationSet = Mapping[str, Sequence[Batch]]


def validation_set(dataset: Dataset, model: Upscaler, device: torch.device) -> ValidationSet:
    modes = {"val": False, "val_pan": True} if model.recipe.pan else {"val": False}
    return {
        name: [
            image.to(device)
            for image in whole_images(dataset, "val", model.multiple, _VALIDATION_PIXELS, guided)
        ]
        for name, guided in modes.items()
    }


def whole_images(
    dataset: Dataset, split: Split, multiple: int, limit: int, guided: bool = False
) -> Iterator[Batch]:
    """Items spread over a split, up to `limit` input pixels.

    What no sensor measured is simulated, with the sensor of the published gains.
    """

    def load(item: Item, part: Part) -> Tensor:
        return torch.from_numpy(dataset.load(item, part).astype(np.float32))[None] * manifest.unit

    manifest, scale = dataset.manifest, dataset.manifest.scale
    measured = dataset.items(split, "pan" if guided else "low")
    items = measured or dataset.items(split)
    total = sum(item.height * item.width for item in items) // scale**2
    for index, item in enumerate(items[:: 1 + total // limit]):
        rows, columns = item.height // scale, item.width // scale
        high, pan = load(item, "high")[..., : rows * scale, : columns * scale], None
        if measured:
            pixels, pan = load(item, "low"), load(item, "pan") if guided else None
        elif manifest.kind == "images":
            pixels = simulate.reduce_bicubic(high, scale)
        else:
            pixels, pan = simulate.Sensor().observe(high, random_for(index))
        pads = [MARGIN, MARGIN + -columns % multiple, MARGIN, MARGIN + -rows % multiple]
        if pan is not None:
            pan = functional.pad(pan, [2 * pad for pad in pads], "replicate") if guided else None
        yield Batch(functional.pad(pixels, pads, "replicate"), pan, high)


@torch.no_grad()
def predict(model: Upscaler, image: Batch) -> Tensor:
    """The result for a whole image, cut to its target."""
    rows, columns = image.target.shape[-2:]
    result: Tensor = model(image.pixels, image.pan)
    return result[..., :rows, :columns]


def gains(model: Upscaler, images: ValidationSet) -> dict[str, float]:
    """The mean of each mode, in dB."""
    return {name: fmean(_gain(model, image) for image in own) for name, own in images.items()}


def _gain(model: Upscaler, image: Batch) -> float:
    rows, columns = image.target.shape[-2:]
    border = min(_BORDER * model.recipe.scale, min(rows, columns) // 4)
    before, after = (
        trim(version - image.target, border).square().mean().item() + 1e-20
        for version in (model.cubic(image.pixels)[..., :rows, :columns], predict(model, image))
    )
    return 10 * (math.log10(before) - math.log10(after))
