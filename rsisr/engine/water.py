"""Calm water gets cubic. A network could only sharpen its noise, and half a scene may be sea."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from rsisr.bands import CORE_BANDS, Band
from rsisr.grids.arrays import Mask
from rsisr.grids.box import Box
from rsisr.grids.tiles import occupied_part
from rsisr.nets import kernels
from rsisr.nets.linear import MARGIN

# Reflectance by which a pixel differs from its 3 × 3 mean. The first is seven times the noise.
_CALM, _ROUGH = 0.002, 0.006
# A network's correction ends within 7 pixels of its cause. Keeping it whole conserves the mean.
_KEPT, _FADE = 6, 2
_GREEN, _NIR = map(CORE_BANDS.index, (Band.GREEN, Band.NIR))


def network_weight(pixels: Tensor, reflectance_per_unit: float) -> Tensor | None:
    """0 on calm water and 1 near anything else, for the core bands less `MARGIN`.

    None where it is 1 throughout.
    """
    is_land = pixels[_NIR] >= pixels[_GREEN]
    if is_land.numel() - is_land.count_nonzero() < (_KEPT + _FADE) ** 2:
        return None
    contrast = (kernels.trim(pixels, 1) - kernels.smooth(pixels, [1 / 3] * 3)).abs_().amax(0)
    detail = ((contrast * reflectance_per_unit - _CALM) / (_ROUGH - _CALM)).clamp_(0, 1)
    detail.masked_fill_(kernels.trim(is_land, 1), 1)
    near = functional.pad(detail, [_KEPT + 2 * _FADE + 1 - MARGIN] * 4)
    for axis in (0, 1):
        near = near.unfold(axis, 2 * (_KEPT + _FADE) + 1, 1).amax(-1)
    if near.min() == 1:
        return None
    return kernels.smooth(near, [1 / (2 * _FADE + 1)] * (2 * _FADE + 1))


def covering_parts(wanted: Mask, rim: int, step: int) -> list[Box]:
    """Boxes that cover what is `wanted` at little cost, given that each pays for a `rim`.

    `wanted` has that rim too. The boxes lie inside it, and count from its inner corner.
    """
    inner = Box(0, 0, *wanted.shape).padded(-rim).moved(-rim, -rim)
    for axis, size in enumerate(inner.shape):
        starts = [0, *range(rim + step, rim + size, step)]
        wanted = np.logical_or.reduceat(wanted, starts, axis)

    def cost(parts: list[Box]) -> int:
        return sum(part.scaled(step).padded(rim).area for part in parts)

    def cover(cells: Box) -> list[Box]:
        if not (own := wanted[cells.within(Box(0, 0, *wanted.shape))]).any():
            return []
        if own.all():
            return [cells]
        top, left, bottom, right = least = occupied_part(cells, own, 1)
        if bottom - top > right - left:
            middle = (top + bottom) // 2
            halves = Box(top, left, middle, right), Box(middle, left, bottom, right)
        else:
            middle = (left + right) // 2
            halves = Box(top, left, bottom, middle), Box(top, middle, bottom, right)
        return min([least], cover(halves[0]) + cover(halves[1]), key=cost)

    return [part.scaled(step) & inner for part in cover(Box(0, 0, *wanted.shape))]


def blend(image: Tensor, result: Tensor, weight: Tensor) -> None:
    """Move [bands, scale × rows, scale × columns] toward `result` by each input pixel's weight."""
    rows, columns = weight.shape
    blocks, wanted = (
        each.permute(1, 2, 0).unflatten(0, (rows, -1)).unflatten(2, (columns, -1))
        for each in (image, result)
    )
    torch.lerp(blocks, wanted, weight[:, None, :, None, None], out=blocks)
