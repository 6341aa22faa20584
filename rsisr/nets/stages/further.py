"""SWIR and the coastal band, each from its own pixels and the detail found in the core bands."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from rsisr.nets import kernels, linear, ringing
from rsisr.nets.body import zeroed
from rsisr.nets.recipe import Recipe
from rsisr.nets.stages import detail
from rsisr.nets.stages.detail import SCALE, SUBPIXELS, blurred, cut_to
from rsisr.nets.wrapper import ConservingHead, Upscaler

_CORE, _WIDTH = 4, 16
_TINY = 1e-6  # reflectance


class Evidence(NamedTuple):
    """All that the network sees and weighs, for one band. Nothing in it is learned."""

    clues: Tensor
    base: Tensor  # the linear filter's sub-pixels
    carried: Tensor  # the core bands' detail, by regression
    core: Tensor  # their detail, each in units of its own contrast
    contrast: Tensor
    pixels: Tensor


class FurtherBand(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        recipe = Recipe("linear", bands=1, pan=False)
        self.linear = Upscaler(recipe)
        self.trunk = detail.Trunk(8 + SUBPIXELS + _CORE, _WIDTH, (1, 1, 1, 1))
        self.mix = zeroed(nn.Conv2d(_WIDTH, 1 + _CORE, 1))
        self.head = ConservingHead(_WIDTH + SUBPIXELS, recipe)
        with torch.no_grad():
            self.head.conv.weight[:, _WIDTH:, 1, 1] = torch.eye(SUBPIXELS)

    def weigh(
        self,
        pixels: Tensor,
        result: Tensor,
        bands: Tensor,
        valid: Tensor | None = None,
        parity: tuple[int, int] = (0, 0),
    ) -> list[Evidence]:
        """For each of `bands`, given the core `pixels` and their `result`. `valid` is per band."""
        kernel = self.linear.kernel(False)
        each = torch.einsum("bc,syx->bscyx", torch.eye(_CORE, device=kernel.device), kernel[:, 0])
        found = result - detail.filtered(pixels, each.flatten(0, 1), result)
        x, evidence = _finest(pixels), []
        inner = cut_to(x, result)
        energy = blurred(inner.square())
        unit = 1 / ((energy + 0.05 * energy.mean(1, keepdim=True)).sqrt() + _TINY)
        core, level = found * unit[:, :, None], inner * unit
        strength = core.square().mean(2).log1p()
        for index, band in enumerate(bands.split(1, 1)):
            y = _finest(band)
            weight = detail.robust_weight(x, y) * (1 if valid is None else valid[:, index, None])
            gains = cut_to(detail.regress(x, y, weight, parity, _CORE), result)
            y, carried = cut_to(y, result), detail.carried(gains, found)[:, 0]
            misfit = y - detail.carried(gains, inner[:, :, None])[:, 0]
            contrast, left = blurred(torch.cat([y, misfit], 1).square()).sqrt().chunk(2, 1)
            base = detail.filtered(band, kernel, result)[:, 0]
            own = y, 2 * misfit, left, cut_to(_wide_contrast(band), result) / 2, carried
            scaled = torch.cat(own, 1).div_(contrast + _TINY).clamp_(-8, 8)
            clues = torch.cat([scaled, level, strength], 1)
            near = cut_to(band, result, linear.MARGIN)
            evidence.append(Evidence(clues, base, carried, core, contrast, near))
        return evidence

    def forward(self, evidence: Evidence) -> Tensor:
        """[batch, 1, 9, rows, columns]. The head conserves the mean and every centroid."""
        clues, base, carried, core, contrast, pixels = evidence
        features = self.trunk([clues])
        trust, *gains = detail.pointwise(features, self.mix.weight, self.mix.bias).split(1, 1)
        carried = carried * (1 + trust)
        for gain, band in zip(gains, core.unbind(1), strict=True):
            carried = carried.addcmul(gain * contrast, band)
        subpixels: Tensor = base + self.head(
            torch.cat(
                [features * contrast, carried.contiguous(memory_format=torch.channels_last)], 1
            )
        )
        if not self.training:
            subpixels = ringing.lift_dark_rims(subpixels, pixels, SCALE)
        return subpixels[:, None]


def _finest(image: Tensor) -> Tensor:
    """How bands vary together at 30 m tells most about 10 m at the finest scale."""
    padded = functional.pad(image, [1] * 4, mode="replicate")
    return (image - kernels.smooth(padded, [0.17, 0.66, 0.17])).mul_(1.6)


def _wide_contrast(band: Tensor) -> Tensor:
    """Which side of an edge a pixel is on, which the high-pass part forgets."""
    return kernels.trim(band, 4) - kernels.smooth(band, [1 / 9] * 9)
