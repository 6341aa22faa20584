"""The ranges that 8-bit inference needs, from training data."""

import copy
from collections.abc import Sequence

import torch

from rsisr.nets import onednn
from rsisr.nets.catalog import Peaks
from rsisr.nets.fast import FastBody
from rsisr.nets.wrapper import Upscaler
from rsisr.training.batches import Batch, Sampler, random_for
from rsisr.training.validation import gains

_BATCHES = 16
_MOST_LOSS_DB = 0.01


@torch.no_grad()
def find_peaks(model: Upscaler, sampler: Sampler, images: Sequence[Batch]) -> Peaks:
    """None for a model on which integers cannot run, or cost accuracy on the validation images."""
    body = model.body
    if not (isinstance(body, FastBody) and body.halo > 1 and model.recipe.wrapper):
        return []
    if not onednn.has_integers():
        return []
    body.peaks = [_peaks_of(model, body, sampler, mode) for mode in range(len(body.chains))]
    exact, rounded = (
        gains(
            copy.deepcopy(model).for_inference(torch.device("cpu"), torch.float32, integers), images
        )
        for integers in (False, True)
    )
    return body.peaks if all(exact[key] - rounded[key] < _MOST_LOSS_DB for key in exact) else []


def _peaks_of(model: Upscaler, body: FastBody, sampler: Sampler, mode: int) -> list[list[float]]:
    seen: list[torch.Tensor] = []
    hooks = [
        layer.register_forward_hook(lambda _, __, values: seen.append(values.amax((0, 2, 3))))
        for layer in body.chains[mode].children()
        if isinstance(layer, torch.nn.ReLU)
    ]
    for index in range(_BATCHES):
        batch = sampler.draw(8, bool(mode), random_for(index))
        model(batch.pixels, batch.pan)
    for hook in hooks:
        hook.remove()
    peaks = torch.stack(seen).unflatten(0, (_BATCHES, -1)).amax(0)[:-1]
    return [[float(f"{peak:.3g}") for peak in layer] for layer in peaks.tolist()]
