"""An image [bands, rows, columns] read at fractional positions, with no shift and little blur."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from rsisr.grids.arrays import Floats
from rsisr.grids.box import Box
from rsisr.grids.mapping import SAME_POSITION, PixelMap
from rsisr.nets import kernels

_PREFILTER_REACH = 6


def reach(mapping: PixelMap) -> int:
    """The source pixels that `interpolate` needs beyond those that hold the positions."""
    stretch = max(1, *mapping.steps)
    if mapping.is_separable:
        return math.ceil(kernels.LANCZOS_REACH * stretch) + 1
    return _PREFILTER_REACH + 3 + len(_antialias(stretch)) // 2


def interpolate(
    image: Tensor, held: Box, positions: tuple[Floats, Floats], mapping: PixelMap
) -> Tensor:
    """`image` holds the source pixels of `held`. Lanczos-3 along axes, or else a cubic spline."""
    rows = torch.from_numpy(positions[0] - held.top - 0.5)
    columns = torch.from_numpy(positions[1] - held.left - 0.5)
    if not mapping.is_separable:
        return _spline(image, rows, columns, max(mapping.steps))
    image = _lanczos(image, rows[:, 0], mapping.steps[0], -2)
    return _lanczos(image, columns[0], mapping.steps[1], -1)


def _lanczos(image: Tensor, positions: Tensor, step: float, axis: int) -> Tensor:
    count, first = len(positions), float(positions[0])
    nearest = round(first)
    if step == 1 and abs(float(positions[-1]) - first - count + 1) < SAME_POSITION:
        # One phase throughout, so slices do instead of look-ups.
        if abs(first - nearest) < SAME_POSITION:
            return image.narrow(axis, nearest, count)
        span = image.narrow(
            axis, nearest - kernels.LANCZOS_REACH, count + 2 * kernels.LANCZOS_REACH
        )
        return kernels.filter_axis(span, kernels.lanczos_taps(first - nearest).tolist(), axis)
    middles = positions.round()
    taps = kernels.lanczos_taps(positions - middles, max(1, step)).to(image)
    starts = middles.long().to(image.device) - taps.shape[1] // 2
    lines = image.movedim(axis, 0).contiguous()
    total = lines.new_zeros(count, *lines.shape[1:])
    for index, tap in enumerate(taps.T):
        total.addcmul_(lines.index_select(0, starts + index), tap[:, None, None])
    return total.movedim(0, axis)


def _antialias(step: float) -> list[float]:
    """The Gaussian that widens a pixel of size 1 to one of size `step`."""
    if step < 1.25:
        return [1.0]
    sigma = math.sqrt((step**2 - 1) / 12)
    half = math.ceil(3 * sigma)
    return kernels.gaussian_sampler(torch.tensor(float(half)), sigma, 2 * half + 1).tolist()


def _spline(image: Tensor, rows: Tensor, columns: Tensor, step: float) -> Tensor:
    """Cubic B-spline interpolation as four bilinear look-ups (Sigg and Hadwiger, 2005)."""
    poles = (math.sqrt(3) - 2) ** torch.arange(-_PREFILTER_REACH, _PREFILTER_REACH + 1).abs()
    coefficients = kernels.smooth(image, (poles / poles.sum()).tolist())
    if len(widen := _antialias(step)) > 1:
        coefficients = kernels.smooth(coefficients, widen)
    lost = (image.shape[-1] - coefficients.shape[-1]) // 2
    height, width = coefficients.shape[-2:]
    coefficients = coefficients.contiguous()[None]
    total = image.new_zeros(len(image), *rows.shape)
    across = _spline_pairs((columns - lost).to(image), width)
    for y, y_weight in _spline_pairs((rows - lost).to(image), height):
        for x, x_weight in across:
            places = torch.stack([x, y], -1)[None]
            found = functional.grid_sample(coefficients, places, "bilinear", "border", False)
            total.addcmul_(found[0], y_weight * x_weight)
    return total


def _spline_pairs(positions: Tensor, size: int) -> list[tuple[Tensor, Tensor]]:
    """The two (place from −1 to 1, weight) that stand for a spline's four taps on one axis."""
    base = positions.floor()
    t = positions - base
    cube, square = t * t * t, t * t
    second = cube / 2 - square + 2 / 3
    lower = (1 - t) ** 3 / 6 + second
    upper = 1 - lower
    places = base - 1 + second / lower, base + 1 + cube / 6 / upper
    return [((2 * p + 1) / size - 1, w) for p, w in zip(places, (lower, upper), strict=True)]
