"""Each band's expected error, from the result itself and from what went into it."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from rsisr.nets import linear
from rsisr.nets.body import zeroed
from rsisr.nets.recipe import Recipe
from rsisr.nets.stages import detail
from rsisr.nets.stages.detail import NOISE_FLOOR, SCALE, SUBPIXELS, blurred, cut_to, high_pass

_CORE, _WIDTH = 4, 24


class Evidence(NamedTuple):
    """With the bands along the batch. Nothing in it is learned."""

    clues: Tensor
    contrast: Tensor


class Uncertainty(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.trunk = detail.Trunk(4 * SUBPIXELS + 12, _WIDTH, (1, 2, 1))
        self.head = zeroed(nn.Conv2d(_WIDTH, SUBPIXELS, 1))

    def weigh(
        self,
        pixels: Tensor,
        result: Tensor,
        pan_weight: Tensor | float,
        reliance: Tensor | None,
        recipe: Recipe,
        rows: Sequence[int],
    ) -> Evidence:
        """For those `rows` of the core and further bands. `reliance` is the fusion's, if any."""
        kernel = linear.cubic_kernel(pixels.shape[1], SCALE, (0.5, 0.5), pixels.device)
        correction = result - detail.filtered(pixels, kernel, result)
        y = cut_to(high_pass(pixels), result)
        contrast = blurred(y.square()).sqrt() + NOISE_FLOOR
        correction /= contrast[:, :, None]
        image = detail.to_image(result).contiguous()
        slopes = torch.hypot(*torch.gradient(image, dim=(-2, -1)))
        slopes = (detail.to_subpixels(slopes) / contrast[:, :, None]).log1p()
        plane = torch.ones_like(y[:, :1])
        reliance = torch.zeros_like(y[:, :_CORE]) if reliance is None else reliance
        shared = [
            correction[:, :_CORE].square().mean(1).log1p(),
            reliance.mean(1, keepdim=True),
            pan_weight * plane,
            plane * recipe.sharpens,
            plane * bool(recipe.network),
        ]
        clues = []
        for row in rows:
            band, own = slice(row, row + 1), correction[:, row].asinh()
            relied = reliance[:, band] if row < _CORE else shared[1]
            kinds = [plane * is_it for is_it in (row == 0, row == _CORE - 1, row >= _CORE)]
            levels = contrast[:, band] / 0.005, contrast[:, band] / contrast[:, 1:3]
            logs = torch.cat(levels, 1).log() / 2
            parts = own, own.abs(), slopes[:, row], y[:, band] / contrast[:, band], logs, relied
            clues.append(torch.cat([*parts, *kinds, *shared], 1))
        return Evidence(torch.stack(clues, 1).flatten(0, 1), contrast[:, list(rows)])

    def forward(self, evidence: Evidence) -> Tensor:
        """σ as sub-pixels, in reflectance."""
        clues, contrast = evidence
        logs = detail.pointwise(self.trunk([clues]), self.head.weight, self.head.bias).clamp(-4, 4)
        sigma: Tensor = logs.view(*contrast.shape[:2], *logs.shape[1:]).exp() * contrast[:, :, None]
        return sigma
