"""Finer rasters that lend a scene their detail."""

from dataclasses import dataclass

import torch
from torch.nn import functional

from rsisr.grids.arrays import Mask, Raster, Values
from rsisr.grids.box import Box
from rsisr.grids.resampling import read_filled
from rsisr.nets import kernels

_FADE = 2  # toward a hole, the guided result fades out over twice this many pixels


@dataclass(frozen=True)
class Guide:
    """A raster that is registered to the scene: on its grid, refined and moved by half a pixel."""

    raster: Raster


@dataclass(frozen=True)
class PanGuide(Guide):
    gain: float  # to the scene's units

    def read(self, box: Box, valid: Mask, halo: int) -> tuple[Values | None, Values | None]:
        """The pan band under `box`, in the scene's units, and its weight if it has holes there."""
        values, known = read_filled(self.raster, box.scaled(2), 2 * halo)
        holes = valid & ~(known[::2, ::2] | known[1::2, ::2] | known[::2, 1::2] | known[1::2, 1::2])
        if not holes.any():
            return values * self.gain, None
        if not known.any():
            return None, None
        size = 2 * _FADE + 1
        near = functional.max_pool2d(torch.from_numpy(holes)[None].float(), size + 2, 1, _FADE + 1)
        # Averaged over valid pixels only, or the weight would rise again at the scene's edge.
        counted = functional.pad(torch.from_numpy(valid)[None].float(), [_FADE] * 4)
        lacking = kernels.smooth(functional.pad(near, [_FADE] * 4) * counted, [1] * size)
        weight = 1 - lacking / kernels.smooth(counted, [1] * size).clamp_min(1)
        return values * self.gain, weight.numpy()
