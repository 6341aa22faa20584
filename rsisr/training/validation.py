"""A model's gain over cubic on whole images."""

import math
from collections.abc import Sequence
from statistics import fmean

import torch
from torch import Tensor

from rsisr.nets.kernels import trim
from rsisr.nets.wrapper import Upscaler
from rsisr.training.batches import Batch

_BORDER = 6  # input pixels


@torch.no_grad()
def predict(model: Upscaler, image: Batch, guided: bool) -> Tensor:
    """The result for a whole validation image, cut to its target."""
    rows, columns = image.target.shape[-2:]
    result: Tensor = model(image.pixels, image.pan if guided else None)
    return result[..., :rows, :columns]


def gains(model: Upscaler, images: Sequence[Batch]) -> dict[str, float]:
    """The mean in dB, as `val` and, with the pan band, `val_pan`."""
    modes = {"val": False, "val_pan": True} if model.recipe.pan else {"val": False}
    return {
        name: fmean(_gain(model, image, guided) for image in images)
        for name, guided in modes.items()
    }


def _gain(model: Upscaler, image: Batch, guided: bool) -> float:
    rows, columns = image.target.shape[-2:]
    border = min(_BORDER * model.recipe.scale, min(rows, columns) // 4)
    before, after = (
        trim(version - image.target, border).square().mean().item() + 1e-20
        for version in (
            model.cubic(image.pixels)[..., :rows, :columns],
            predict(model, image, guided),
        )
    )
    return 10 * (math.log10(before) - math.log10(after))
