"""What trained weights take from the training data: routing thresholds, and 8-bit ranges."""

import copy
from collections.abc import Sequence
from itertools import combinations

import torch
from torch import Tensor
from torch.nn import functional

from rsisr.nets import onednn
from rsisr.nets.catalog import Peaks
from rsisr.nets.fast import FastBody
from rsisr.nets.kernels import trim
from rsisr.nets.linear import MARGIN
from rsisr.nets.pcfi.classifier import classify
from rsisr.nets.recipe import ROUTES, PcfiShape
from rsisr.nets.wrapper import Upscaler
from rsisr.training.batches import Batch, Sampler, random_for
from rsisr.training.validation import ValidationSet, gains

_COST_BUDGET = 0.45  # of running every patch at full depth
_QUANTILES = torch.linspace(0.2, 0.9, 15)  # no class is left empty, and calm water is smooth
_PEAK_BATCHES = 16
_MOST_LOSS_DB = 0.015  # that integers may cost


@torch.no_grad()
def fit_thresholds(model: Upscaler, images: Sequence[Batch]) -> None:
    """Set the variances at which PCFI's classifier changes route."""
    classifier, shape = model.classifier, model.recipe.network
    assert classifier and isinstance(shape, PcfiShape)
    found = [classifier.variances(trim(image.pixels, MARGIN))[:, 0] for image in images]
    variances = torch.cat([values.flatten(1) for values in found], 1)
    if shape.routing == "two-sigma":
        # The paper's rule. Variances span many decades, so it is read on their logarithm.
        spread, mean = torch.std_mean(variances.clamp_min(1e-30).log())
        classifier.thresholds.copy_(torch.stack([mean - 2 * spread, mean + 2 * spread]).exp())
        return
    errors = torch.cat(
        [_errors(model, i, v.shape[1:]) for i, v in zip(images, found, strict=True)], 1
    )
    costs = variances.new_tensor(shape.depths) / max(shape.depths)

    def merit(thresholds: Tensor) -> tuple[float, float]:
        """Within the budget, the least error wins."""
        classes = classify(variances, thresholds)
        excess = max(float(costs[classes].mean()) - _COST_BUDGET, 0)
        return excess, float(errors.gather(0, classes[None]).sum())

    levels = variances.flatten().quantile(_QUANTILES.to(variances))
    candidates = [torch.stack(pair) for pair in combinations(levels, 2)]
    classifier.thresholds.copy_(min(candidates, key=merit))


def _errors(model: Upscaler, image: Batch, patches: torch.Size) -> Tensor:
    """[routes, patches]: squared error as a share of the image's, which sums as decibels do."""
    rows, columns = image.target.shape[-2:]
    errors = []
    for route in range(len(ROUTES)):
        result = model(image.pixels, None, torch.full((1, *patches), route))
        squared = (result[..., :rows, :columns] - image.target).square().mean(1)
        squared = trim(squared, 2 * model.recipe.scale)  # the padded rim
        border, (height, width) = 2 * model.recipe.scale, result.shape[-2:]
        whole = functional.pad(
            squared, (border, width - columns + border, border, height - rows + border)
        )
        errors.append(functional.adaptive_avg_pool2d(whole, (patches[0], patches[1])).flatten())
    return torch.stack(errors) / (errors[-1].sum() + 1e-30)


@torch.no_grad()
def find_peaks(model: Upscaler, sampler: Sampler, images: ValidationSet) -> Peaks:
    """Empty for a model on which integers cannot run, or cost accuracy on validation."""
    body = model.chain
    if not (body and body.halo > 1 and model.recipe.wrapper):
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
    for index in range(_PEAK_BATCHES):
        batch = sampler.draw(8, bool(mode), random_for(index))
        model.features_of_chain(batch.pixels, batch.pan)
    for hook in hooks:
        hook.remove()
    peaks = torch.stack(seen).unflatten(0, (_PEAK_BATCHES, -1)).amax(0)[:-1]
    return [[float(f"{peak:.3g}") for peak in layer] for layer in peaks.tolist()]
