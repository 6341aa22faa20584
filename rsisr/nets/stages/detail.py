"""What the stages share: sub-pixels, high-pass detail, and the local regression between bands."""

from collections.abc import Sequence
from functools import lru_cache

import torch
from torch import Tensor, nn
from torch.nn import functional

from rsisr.nets import kernels
from rsisr.nets.optics import BLUR_METRES, PAN_BLUR_METRES, PAN_MIX

SCALE, SUBPIXELS = 3, 9
CONTEXT = 6  # input pixels beyond a model's halo from which the regression draws
NOISE_FLOOR = 3e-4  # reflectance

_GAUSSIAN = [0.054, 0.244, 0.404, 0.244, 0.054]  # σ = 1 pixel
# The regression's window, in cells of 2 × 2 pixels: a narrow Gaussian and a share of a wide tent.
_NARROW, _WIDE, _WIDE_SHARE = [0.0096, 0.2054, 0.57, 0.2054, 0.0096], 7, 0.15
_RIDGE = 0.01
_CENTRES = torch.tensor([3.5, 5.0])  # of Landsat's pixels, among the nine sub-pixels of three
_BAND_TAPS = kernels.gaussian_sampler(_CENTRES[0], BLUR_METRES / 10, 9).view(3, 3).tolist()
_PAN_TAPS = kernels.lanczos_sampler(_CENTRES, PAN_BLUR_METRES / 10, 9).view(2, 3, 3).tolist()


def to_subpixels(image: Tensor) -> Tensor:
    batch, bands, rows, columns = image.shape
    blocks = image.reshape(batch, bands, rows // SCALE, SCALE, columns // SCALE, SCALE)
    return blocks.permute(0, 1, 3, 5, 2, 4).contiguous().flatten(2, 3)


def to_image(subpixels: Tensor) -> Tensor:
    """With the bands last in memory, as a model's result is."""
    batch, bands, _, rows, columns = subpixels.shape
    blocks = subpixels.reshape(batch, bands, SCALE, SCALE, rows, columns).permute(0, 4, 2, 5, 3, 1)
    return blocks.reshape(batch, rows * SCALE, columns * SCALE, bands).permute(0, 3, 1, 2)


def cut_to(image: Tensor, like: Tensor, spare: int = 0) -> Tensor:
    """The middle of `image` that `like` covers, and `spare` more pixels at each side."""
    return kernels.trim(image, (image.shape[-1] - like.shape[-1]) // 2 - spare)


def blurred(image: Tensor) -> Tensor:
    return kernels.smooth(functional.pad(image, [2] * 4, mode="replicate"), _GAUSSIAN)


def high_pass(image: Tensor) -> Tensor:
    return image - blurred(image)


def filtered(coarse: Tensor, kernel: Tensor, like: Tensor) -> Tensor:
    """The sub-pixels that a 5 × 5 kernel makes of the part of `coarse` that `like` covers."""
    found = functional.conv2d(cut_to(coarse, like, 2), kernel)
    return found.view(len(found), -1, SUBPIXELS, *found.shape[-2:])


def seen_bands(subpixels: Tensor) -> Tensor:
    """The bands as Landsat would measure them."""
    return _sampled(
        _sampled(subpixels.unflatten(2, (SCALE, SCALE)), _BAND_TAPS, -2), _BAND_TAPS, -1
    )


def seen_pan(subpixels: Tensor) -> Tensor:
    """Landsat's 2 × 2 pan pixels of four bands, as channels."""
    grey = kernels.filter_axis(subpixels, list(PAN_MIX), 1).unflatten(2, (SCALE, SCALE))
    halves = [_sampled(grey, taps, -2) for taps in _PAN_TAPS]
    return torch.cat([_sampled(half, taps, -1) for half in halves for taps in _PAN_TAPS], 1)


def _sampled(planes: Tensor, taps: list[list[float]], axis: int) -> Tensor:
    """Sum away axis 2, the sub-pixels along `axis`, of each pixel and its two neighbours."""
    total, length = torch.zeros_like(planes[:, :, 0]), planes.shape[axis]
    for step, weights in enumerate(taps, -1):
        inside = total.narrow(axis, max(-step, 0), length - abs(step))
        for index, weight in enumerate(weights):
            plane = planes[:, :, index].narrow(axis, max(step, 0), length - abs(step))
            inside.add_(plane, alpha=weight)
    return total


def regress(x: Tensor, y: Tensor, weight: Tensor, parity: tuple[int, int], group: int) -> Tensor:
    """[batch, y's bands, x's bands, rows, columns]: each pixel's ridge regression of y on x.

    It is solved on cells of 2 × 2 pixels, whose first is `parity` pixels before the corner. The
    ridge of each `group` of x's bands follows their contrast.
    """
    count, (rows, columns) = x.shape[1], x.shape[-2:]
    pads = parity[1], (columns + parity[1]) % 2, parity[0], (rows + parity[0]) % 2
    weighted, both = functional.pad(x * weight, pads), functional.pad(torch.cat([x, y], 1), pads)
    # Row i of the normal equations, from its diagonal on.
    system = [_windowed(_cell_sums(weighted[:, i, None] * both[:, i:])) for i in range(count)]
    for start in range(0, count, group):
        diagonal = [row[:, 0] for row in system[start : start + group]]
        shared = _RIDGE * torch.stack(diagonal).mean(0) + 1e-4
        for entry in diagonal:
            entry.mul_(1 + _RIDGE).add_(shared)
    # Gaussian elimination on whole planes is far quicker than a solver's many small systems.
    for i, row in enumerate(system):
        for j in range(i + 1, count):
            system[j].addcmul_(row[:, j - i :], row[:, j - i, None] / row[:, :1], value=-1)
    solved: list[Tensor] = []
    for i, row in reversed([*enumerate(system)]):
        rest = row[:, count - i :]
        for j, known in enumerate(solved, 1):
            rest.addcmul_(row[:, j, None], known, value=-1)
        solved.insert(0, rest / row[:, :1])
    cells = torch.stack(solved, 2).flatten(1, 2)
    gains = functional.interpolate(cells, scale_factor=2, mode="bilinear")
    gains = gains[..., parity[0] : parity[0] + rows, parity[1] : parity[1] + columns]
    return gains.unflatten(1, (-1, count))  # type: ignore[no-any-return]


def _cell_sums(image: Tensor) -> Tensor:
    rows = image[..., ::2, :] + image[..., 1::2, :]
    return rows[..., ::2] + rows[..., 1::2]


def _windowed(cells: Tensor) -> Tensor:
    down, across = (_windows(side, cells.device) for side in cells.shape[-2:])
    narrow = kernels.smooth(functional.pad(cells, [2] * 4), _NARROW)
    return narrow.add_(down @ (cells @ across), alpha=_WIDE_SHARE)


@lru_cache(maxsize=32)
@torch.inference_mode(False)
def _windows(side: int, device: torch.device) -> Tensor:
    places = torch.arange(side, device=device)
    return (_WIDE - (places[:, None] - places).abs()).relu() / _WIDE**2


def carried(gains: Tensor, detail: Tensor) -> Tensor:
    """`regress`'s gains applied to [batch, x's bands, sub-pixels, rows, columns]."""
    total = gains[:, :, 0, None] * detail[:, None, 0]
    for band in range(1, detail.shape[1]):
        total = total.addcmul_(gains[:, :, band, None], detail[:, None, band])
    return total


def robust_weight(x: Tensor, y: Tensor) -> Tensor:
    """So that a cloud or a bright roof does not outweigh the fields around it."""
    energy = x.square().sum(1, keepdim=True) / 4 + y.square().mean(1, keepdim=True)
    return 1 / (blurred(energy) + 4 * NOISE_FLOOR**2)


class Trunk(nn.Sequential):
    """A 1 × 1 convolution and some residual 3 × 3 ones.

    Its input comes in parts: memory for one array of them all would be mapped anew for each tile.
    """

    def __init__(self, inputs: int, width: int, dilations: tuple[int, ...]) -> None:
        super().__init__(nn.Conv2d(inputs, width, 1), *(_Block(width, d) for d in dilations))

    def forward(self, parts: Sequence[Tensor]) -> Tensor:
        first, *blocks = self
        assert isinstance(first, nn.Conv2d) and first.bias is not None
        (batch, _, rows, columns), features = parts[0].shape, first.bias
        weights = first.weight.flatten(1).split([part.shape[1] for part in parts], 1)
        for part, weight in zip(parts, weights, strict=True):
            features = torch.baddbmm(features, part.flatten(2).mT, weight.T.expand(batch, -1, -1))
        features = features.view(batch, rows, columns, -1).permute(0, 3, 1, 2)
        for block in blocks:
            features = block(features)
        return features


def pointwise(features: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """A 1 × 1 convolution of a trunk's features, as whole planes."""
    assert bias is not None
    planes = torch.baddbmm(
        bias[:, None], weight.flatten(1).expand(len(features), -1, -1), features.flatten(2)
    )
    return planes.view(len(features), -1, *features.shape[2:])


class _Block(nn.Conv2d):
    def __init__(self, width: int, dilation: int) -> None:
        super().__init__(width, width, 3, padding=dilation, dilation=dilation)

    def forward(self, features: Tensor) -> Tensor:
        return super().forward(features).add_(features).relu_()
