"""Each band's gain and offset between two aligned rasters."""

import torch
from torch import Tensor

from rsisr.align.sample import Windows
from rsisr.align.shift import Alignment, local_mean, weighted_sum

_ROUNDS = 6
# In coarse pixels: outliers are found on a slight blur, and the line is fitted on a strong one.
_SCREENING_BLUR, _FITTING_BLUR = 1.0, 3.0
# In median misfits. Tukey's usual cut, at 4.7 standard deviations, is 7.
_CUT = 6.0


def fit_lines(windows: Windows, alignment: Alignment) -> tuple[list[float], list[float]]:
    """Gains and offsets, with finer ≈ gain × coarse + offset."""
    seen, covered = windows.degraded(alignment.rows, alignment.columns)
    mask = covered * windows.coarse_valid
    x, y = (local_mean(image, mask, _SCREENING_BLUR) for image in (windows.coarse, seen))
    # Ground whose detail agrees sets the start and the tolerance, so cloud may be the majority.
    agreement = (alignment.agreement * alignment.contrast).amax(1)
    trusted = agreement >= min(0.8, 0.8 * float(agreement.max()))
    gains = 1 / alignment.gains
    offsets = _median(y - gains * x, trusted)
    least = 1e-3 * _median((y - _median(y, trusted)).abs(), trusted) + 1e-20
    for _ in range(_ROUNDS):
        misfit = (y - gains * x - offsets).abs()
        excess = (misfit / (_CUT * _median(misfit, trusted) + least)).amax(1, keepdim=True)
        weights = mask * (1 - excess**2).clamp_min(0) ** 2
        blurred = (local_mean(image, weights, _FITTING_BLUR) for image in (windows.coarse, seen))
        gains, offsets = _least_squares(*blurred, weights=weights)
    return gains.flatten().tolist(), offsets.flatten().tolist()


def _median(values: Tensor, where: Tensor) -> Tensor:
    return values.movedim(1, 0)[:, where].median(1).values.view(1, -1, 1, 1)


def _least_squares(*pair: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    x, y = (values.to(torch.float64) for values in pair)
    weights = weights / weights.sum()
    x_mean, y_mean = weighted_sum(x, weights), weighted_sum(y, weights)
    x, y = x - x_mean, y - y_mean
    gains = weighted_sum(x * y, weights) / weighted_sum(x * x, weights)
    return gains.float(), (y_mean - gains * x_mean).float()
