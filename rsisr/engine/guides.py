"""Finer rasters that lend a scene their detail, and how much each counts at a pixel."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch.nn import functional

from rsisr.grids.arrays import Mask, Raster, Values
from rsisr.grids.box import Box
from rsisr.grids.resampling import fill_gaps, read_filled
from rsisr.nets import kernels

_FADE = 2  # toward a hole, a guide fades out over twice this many pixels
_FILL_REACH = 4
# A guide this much brighter than the scene in blue and in red, in reflectance, has cloud or snow.
_CLOUD_EXCESS = 0.15


@dataclass(frozen=True, eq=False)
class Guide:
    """A raster that is registered to the scene: on its grid, refined and moved by half a pixel."""

    raster: Raster


@dataclass(frozen=True, eq=False)
class PanGuide(Guide):
    gain: float  # to the scene's units
    offset: float = 0.0

    def read(self, box: Box, valid: Mask, halo: int) -> tuple[Values | None, Values | None]:
        """The pan band under `box`, in the scene's units, and its weight if it has holes there."""
        values, known = read_filled(self.raster, box.scaled(2), 2 * halo)
        holes = valid & ~(known[::2, ::2] | known[1::2, ::2] | known[::2, 1::2] | known[1::2, 1::2])
        if holes.any() and not known.any():
            return None, None
        return values * self.gain + self.offset, _faded(holes, valid) if holes.any() else None


@dataclass(frozen=True, eq=False)
class DateGuide(Guide):
    """Sentinel-2 of another date: the core bands in reflectance, with flagged cloud as nodata.

    The guides of one `slot` stand in for each other, in the order in which they are given.
    """

    slot: int
    limit: Box | None = None  # the scene's pixels outside which it is not used


class GuideWindow(NamedTuple):
    guide: DateGuide
    values: Values  # [bands, 3 × rows, 3 × columns], without gaps
    weight: Values  # [1, rows, columns]


def read_dates(
    guides: Sequence[DateGuide], box: Box, valid: Mask, reflectance: Values | None
) -> list[list[GuideWindow]]:
    """For each slot up to the last that has any, its first guides that are clear under `box`."""
    slots: dict[int, list[GuideWindow]] = {}
    lacking: dict[int, Values] = {}
    for guide in guides:
        left = lacking.setdefault(guide.slot, valid[None].astype(np.float32))
        allowed = (guide.limit or box) & box
        if allowed.is_empty or not (left[0][allowed.within(box)] > 1e-3).any():
            continue
        values, known = guide.raster.read(box.scaled(3))
        if not known.any():
            continue
        clear = np.zeros_like(valid)
        clear[allowed.within(box)] = (_block_sums(known.view(np.uint8)) == 9)[allowed.within(box)]
        if reflectance is not None:
            excess = _block_sums(values[0:3:2]) / 9 - reflectance[0:3:2]
            clear &= ~_wide_parts(np.minimum(*excess) > _CLOUD_EXCESS)
        holes = valid & ~clear
        weight = left * _faded(holes, valid) if holes.any() else left.copy()
        if not weight.any():
            continue
        if not known.all():
            counts = _block_sums(known.view(np.uint8))
            around = fill_gaps(_block_sums(values) / counts.clip(1), counts > 0, _FILL_REACH)
            values = np.where(known, values, around.repeat(3, 1).repeat(3, 2))
        slots.setdefault(guide.slot, []).append(GuideWindow(guide, values, weight))
        left -= weight
    return [slots.get(slot, []) for slot in range(1 + max(slots, default=-1))]


def _block_sums(image: Values) -> Values:
    rows = image[..., ::3, :] + image[..., 1::3, :] + image[..., 2::3, :]
    return np.asarray(rows[..., ::3] + rows[..., 1::3] + rows[..., 2::3])


def _wide_parts(mask: Mask) -> Mask:
    """Those at least 3 pixels across. A roof is left to the gate, which drops less around it."""
    if not mask.any():
        return mask
    padded = functional.pad(torch.from_numpy(mask)[None].float(), [2] * 4)
    inside = (kernels.smooth(padded, [1] * 3) == 9).float()
    return kernels.smooth(inside, [1] * 3)[0].numpy() > 0


def _faded(holes: Mask, valid: Mask) -> Values:
    """[1, rows, columns]: 0 in and beside the holes, and rising to 1 away from them."""
    size = 2 * _FADE + 1
    padded = functional.pad(torch.from_numpy(holes)[None].float(), [_FADE + 1] * 4)
    near = kernels.smooth(padded, [1] * (size + 2)).clamp_max_(1)
    # Averaged over valid pixels only, or the weight would rise again at the scene's edge.
    counted = functional.pad(torch.from_numpy(valid)[None].float(), [_FADE] * 4)
    lacking = kernels.smooth(functional.pad(near, [_FADE] * 4) * counted, [1] * size)
    return (1 - lacking / kernels.smooth(counted, [1] * size).clamp_min(1)).numpy()
