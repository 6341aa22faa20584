"""Losses on the pixels themselves. Each is a mean over samples, so a batch can be shared out."""

import torch
from torch import Tensor
from torch.nn import functional

_ERROR_FLOOR = 2e-6  # about the squared noise: a flat patch cannot outweigh the rest


def log_mse(result: Tensor, target: Tensor) -> Tensor:
    """PSNR, up to sign and scale: calm and busy patches count alike."""
    return ((result - target).square().mean((1, 2, 3)) + _ERROR_FLOOR).log().mean()


def l1(result: Tensor, target: Tensor) -> Tensor:
    return functional.l1_loss(result, target)


def spectral_angle(result: Tensor, target: Tensor) -> Tensor:
    """Radians between spectra, from their chord: arccos has no gradient where they agree."""
    chord = functional.normalize(result, dim=1, eps=1e-3) - functional.normalize(
        target, dim=1, eps=1e-3
    )
    half = ((chord.square().sum(1) + 1e-12).sqrt() / 2).clamp_max(1 - 1e-6)
    return 2 * torch.asin(half).mean()


PIXEL_LOSSES = {"log_mse": log_mse, "l1": l1, "spectral_angle": spectral_angle}
