"""Fixed interpolation and smoothing filters, on the last two axes of a tensor."""

import math

import torch
from torch import Tensor

LANCZOS_REACH = 3


def cubic(distance: Tensor) -> Tensor:
    """GDAL's cubic convolution (Keys, a = −0.5). Torch's own is sharper, and misplaces ramps."""
    d = distance.abs()
    inner = (1.5 * d - 2.5) * d * d + 1
    outer = ((-0.5 * d + 2.5) * d - 4) * d + 2
    return torch.where(d < 1, inner, torch.where(d < 2, outer, 0))


def lanczos_taps(offset: Tensor | float, stretch: float = 1.0) -> Tensor:
    """[..., taps] that read `offset` pixels (at most a half) past their middle.

    `stretch` widens them, for output pixels that many times larger.
    """
    reach = math.ceil(LANCZOS_REACH * stretch)
    places = torch.arange(-reach, reach + 1, dtype=torch.float64)
    distance = (places - torch.as_tensor(offset, dtype=torch.float64)[..., None]) / stretch
    window = torch.sinc(distance / LANCZOS_REACH) * (distance.abs() < LANCZOS_REACH)
    taps = torch.sinc(distance) * window

    def total(values: Tensor) -> Tensor:
        return values.sum(-1, keepdim=True)

    taps = taps / total(taps)
    # Plain Lanczos lands up to 0.02 pixel off; a slight tilt puts the centroid where it belongs.
    weight = taps.abs()
    tilt = weight * (distance - total(weight * distance) / total(weight))
    return taps - tilt * total(taps * distance) / total(tilt * distance).clamp_min(1e-12)


def subpixel_offsets(scale: int, phase: float) -> Tensor:
    """The centres of an input pixel's `scale` outputs, in input pixels from its own centre."""
    return (torch.arange(scale, dtype=torch.float64) + 0.5 + phase) / scale - 0.5


def filter_axis(image: Tensor, taps: list[float], axis: int) -> Tensor:
    """Correlate along one axis, which shrinks by `len(taps) - 1`."""
    length = image.shape[axis] - len(taps) + 1
    terms = [(image.narrow(axis, i, length), tap) for i, tap in enumerate(taps) if abs(tap) > 1e-9]
    total = terms[0][0] * terms[0][1]
    for term, tap in terms[1:]:
        total.add_(term, alpha=tap)
    return total


def smooth(image: Tensor, taps: list[float]) -> Tensor:
    return filter_axis(filter_axis(image, taps, -2), taps, -1)


def shift(image: Tensor, rows: float, columns: float) -> Tensor:
    """Read each pixel a fraction further on. Every side shrinks by `LANCZOS_REACH`."""
    image = filter_axis(image, lanczos_taps(rows).tolist(), -2)
    return filter_axis(image, lanczos_taps(columns).tolist(), -1)


def gaussian_sampler(centres: Tensor, sigma: Tensor | float, size: int) -> Tensor:
    """A matrix [..., centres, size] that blurs `size` pixels and samples them at `centres`.

    Pixel i has its centre at i.
    """
    distance = (torch.arange(size, device=centres.device) - centres[..., None]) / sigma
    # The cut keeps denormal numbers, which are very slow, out of the products.
    exponent = (-0.5 * distance.square()).masked_fill(distance.abs() > 6, -torch.inf)
    return exponent.softmax(-1)


def lanczos_sampler(centres: Tensor, sigma: Tensor | float, size: int) -> Tensor:
    """As `gaussian_sampler`, for a σ well under a pixel: three taps, and then Lanczos.

    A sampled Gaussian so narrow would blur a pixel's centre and its corner unequally.
    """
    distance = torch.arange(-1, size + 1, device=centres.device) - centres[..., None]
    taps = distance.sinc() * (distance / LANCZOS_REACH).sinc() * (distance.abs() < LANCZOS_REACH)
    blurred = taps[..., 1:-1] + sigma**2 / 2 * taps.diff(2)
    return blurred / blurred.sum(-1, keepdim=True)


def trim(image: Tensor, border: int) -> Tensor:
    return image[..., border : image.shape[-2] - border, border : image.shape[-1] - border]
