"""Detail from Sentinel-2 of other dates, in place of what the model could only guess.

A guide's detail is what the linear filter fails to find in it, once it is degraded to Landsat.
A local regression between the two at 30 m says how much of that holds on Landsat's date, and a
gate weighs it against the model's own guess. Brightness comes from Landsat alone.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from rsisr.nets.body import zeroed
from rsisr.nets.recipe import Recipe
from rsisr.nets.stages import detail
from rsisr.nets.stages.detail import NOISE_FLOOR, SUBPIXELS, blurred, cut_to, high_pass
from rsisr.nets.wrapper import Upscaler

SLOTS = 2  # guides at a pixel: one before Landsat's date, and one after
_BANDS, _WIDTH, _CLUES = 4, 32, 130
_WIDEST_GATE = 1.2  # the ridge makes gains a little too small


class GuideDetail(NamedTuple):
    """High-pass parts only, so that guides of different dates can be blended with no edge."""

    coarse: Tensor  # [batch, bands, rows, columns], with the scene's border
    fine: Tensor  # sub-pixels
    pan: Tensor  # [batch, 4 or 0, rows, columns]: any pan band's steps inside a pixel
    weight: Tensor  # [batch, 1, rows, columns], with the border. The rest are multiplied by it


class Evidence(NamedTuple):
    """All that the gate sees and weighs. Nothing in it is learned."""

    clues: list[Tensor]
    candidates: list[Tensor]  # sub-pixels: each guide's detail, and the model's guess, negated
    explained: Tensor  # the share of each band's 30 m detail that the guides explain
    contrast: Tensor
    cover: Tensor


class Fusion(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.linear = Upscaler(Recipe("linear"))
        self.trunk = detail.Trunk(_CLUES, _WIDTH, (1, 2, 1))
        self.head = zeroed(nn.Conv2d(_WIDTH, (SLOTS + 2) * _BANDS * SUBPIXELS, 1))

    def describe(self, guide: Tensor, weight: Tensor, like: Tensor, has_pan: bool) -> GuideDetail:
        """`guide` is the sub-pixels of the scene's pixels, border and all."""
        seen = detail.seen_bands(guide)
        if has_pan:
            seen = torch.cat([seen, detail.seen_pan(guide)], 1)
        # The outermost pixels see past the edge, so they are made from those inside.
        seen = functional.pad(seen[..., 1:-1, 1:-1], [1] * 4, mode="replicate")
        bands, pan = seen[:, :_BANDS], seen[:, _BANDS:]
        fine = cut_to(guide, like) - detail.filtered(seen, self.linear.kernel(has_pan), like)
        inside = cut_to(weight, like)
        steps = _steps(cut_to(pan, like)) * inside
        return GuideDetail(high_pass(bands) * weight, fine.mul_(inside[:, None]), steps, weight)

    def weigh(
        self,
        pixels: Tensor,
        pan: Tensor | None,
        result: Tensor,
        guides: list[GuideDetail],
        valid: Tensor | float = 1.0,
        parity: tuple[int, int] = (0, 0),
    ) -> Evidence:
        """`pan` has its 2 × 2 pixels as channels. There are one or two `guides`."""
        x, y = torch.cat([guide.coarse for guide in guides], 1), high_pass(pixels)
        gains = detail.regress(x, y, detail.robust_weight(x, y) * valid, parity, _BANDS)
        seen = pixels if pan is None else torch.cat([cut_to(pixels, pan), pan], 1)
        guess = detail.filtered(seen, self.linear.kernel(pan is not None), result).sub_(result)
        y, gains = cut_to(y, result), cut_to(gains, result).split(_BANDS, 2)
        energy = blurred(y.square())
        contrast = (energy + 0.05 * energy.mean(1, keepdim=True)).sqrt()
        unit = 1 / (contrast + NOISE_FLOOR)
        own = guess * unit[:, :, None]
        own_energy = own.square().mean(2)
        steps = None if pan is None else _steps(cut_to(pan, result))
        candidates, parts, misfit, total = [], [], y, torch.zeros_like(own)
        for guide, gain in zip(guides, gains, strict=True):
            candidates.append(detail.carried(gain, guide.fine))
            coarse = cut_to(guide.coarse, result)
            fitted = detail.carried(gain, coarse[:, :, None])[:, :, 0]
            scaled = candidates[-1] * unit[:, :, None]
            misfit, total = misfit - fitted, total.add_(scaled)
            strength = scaled.square().mean(2)
            agreement = scaled.mul_(own).mean(2) / (strength + own_energy + 0.01)
            pans = torch.zeros_like(y[:, :2]) if steps is None else _compared(steps, guide.pan)
            level = _squashed(coarse * unit)
            inside = cut_to(guide.weight, result)
            parts.append([fitted * unit, level, strength.log1p(), agreement, pans * inside, inside])
        if len(guides) < SLOTS:
            parts.append([torch.zeros_like(part) for part in parts[0]])
        explained = (1 - blurred(misfit.square()) / (energy + 0.1 * NOISE_FLOOR**2)).relu_()
        clues = [
            *(y * unit, _squashed(misfit * unit), explained, (1.01 - explained).log() / 2),
            (contrast[:, 2:] / 0.005 + 0.05).log() / 2,
            own_energy.mean(1, keepdim=True).log1p(),
            torch.full_like(y[:, :1], float(pan is not None)),
            *(part for each in parts for part in each),
        ]
        cover = torch.stack([cut_to(guide.weight, result) for guide in guides]).amax(0)
        clues = [torch.cat(clues, 1), *(_squashed(each).flatten(1, 2) for each in (total, own))]
        return Evidence(clues, [guess, *candidates], explained, contrast, cover)

    def forward(self, evidence: Evidence) -> tuple[Tensor, Tensor]:
        """The change to the result's sub-pixels, and how far each band relies on the guides."""
        clues, candidates, explained, contrast, cover = evidence
        features, shape = self.trunk(clues), candidates[0].shape
        assert self.head.bias is not None
        heads = zip(
            *(each.chunk(SLOTS + 2) for each in (self.head.weight, self.head.bias)), strict=True
        )
        change = detail.pointwise(features, *next(heads)).view(shape) * contrast[:, :, None]
        prior, gates = (4 * explained - 2.5)[:, :, None], []
        for candidate, head in zip(candidates, heads, strict=False):
            logit = detail.pointwise(features, *head).view(shape)
            gates.append(torch.add(prior, logit, alpha=3).sigmoid_())
            change.addcmul_(gates[-1], candidate, value=_WIDEST_GATE)
        change = change * cover[:, None]
        # What Landsat would see of the change is taken out again.
        seen = functional.pad(detail.seen_bands(change), [2] * 4)
        change = change - detail.filtered(seen, self.linear.kernel(False), change)
        return change, _WIDEST_GATE * gates[0].mean(2) * explained * cover


def _steps(pan: Tensor) -> Tensor:
    return pan - pan.mean(1, keepdim=True)


def _compared(steps: Tensor, other: Tensor) -> Tensor:
    """How the scene's and a guide's pan detail correlate, and which is the stronger."""
    sums = torch.stack(
        [(a * b).mean(1) for a, b in ((steps, steps), (other, other), (steps, other))], 1
    )
    first, second, both = sums.unbind(1)
    first, second = first + NOISE_FLOOR**2, second + NOISE_FLOOR**2
    return torch.stack([both / (first * second).sqrt(), (first - second) / (first + second)], 1)


def _squashed(values: Tensor) -> Tensor:
    """Near zero it is the identity, and no outlier passes 4."""
    return values / values.abs().mul_(0.25).add_(1)
