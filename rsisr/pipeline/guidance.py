"""Choosing a scene's pan band, and reading it for a tile."""

from contextlib import ExitStack
from dataclasses import dataclass

import torch
from torch.nn import functional

from rsisr.align.pan import fit_pan
from rsisr.arguments import Source
from rsisr.errors import InputError, ModelError
from rsisr.grids.arrays import Mask, Values
from rsisr.grids.box import Box
from rsisr.grids.resampling import Regridded, read_filled
from rsisr.nets import kernels
from rsisr.nets.recipe import Recipe
from rsisr.pipeline.provenance import public_name
from rsisr.readers import Scene, open_layer

_FADE = 2  # toward a hole, the guided result fades out over twice this many pixels


@dataclass(frozen=True)
class Guide:
    pan: Regridded
    gain: float

    def read(self, box: Box, valid: Mask, halo: int) -> tuple[Values | None, Values | None]:
        """The pan band under `box`, in the scene's units, and its weight if it has holes there."""
        values, known = read_filled(self.pan, box.scaled(2), 2 * halo)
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


def find_guide(
    scene: Scene, choice: Source | bool, recipe: Recipe, closing: ExitStack
) -> tuple[Guide | None, str]:
    """The guide, if any, and a phrase on it. A bad band is refused only if the user named it."""
    if isinstance(choice, bool):
        if not choice:
            return None, "not used: turned off"
        if scene.pan is None:
            return None, scene.origins["pan"]
        if not recipe.pan:
            return None, "not used: these weights take no pan band"
        layer = scene.pan
    elif recipe.pan:
        layer = closing.enter_context(open_layer(choice))
    else:
        raise ModelError(choice, "these weights take no pan band", "drop --pan")
    try:
        fit = fit_pan(scene, layer)
    except InputError as error:
        if choice is True:
            return None, f"not used: {str(error).replace(layer.source, public_name(layer.source))}"
        raise
    if fit is None:
        return None, "not used: the scene has too little contrast to scale it"
    return Guide(Regridded(layer, fit.grid), fit.gain), f"used: {public_name(layer.source)}"
