"""The linear path of every model: cubic interpolation, and a least-squares correction to it."""

from collections.abc import Iterable
from functools import cache

import torch
from torch import Tensor
from torch.nn import functional

from rsisr.nets import kernels

SIZE = 5
REACH = SIZE // 2
MARGIN = 4  # input pixels that the local mean and then the local RMS use up at each side
PAN_CHANNELS = 4  # the 2 × 2 pan pixels of an input pixel


def cubic(pixels: Tensor, scale: int, phase: tuple[float, float]) -> Tensor:
    """GDAL's cubic of [batch, bands, rows, columns], less `MARGIN`."""
    bands = pixels.shape[1]
    return shuffle(convolve(pixels, cubic_kernel(bands, scale, phase, pixels.device), bands), scale)


@cache
@torch.inference_mode(False)  # training may use the cached tensor later
def cubic_kernel(
    bands: int, scale: int, phase: tuple[float, float], device: torch.device
) -> Tensor:
    """GDAL's cubic as a convolution: [bands × scale², bands, 5, 5], in pixel-shuffle order."""
    taps = torch.arange(-REACH, REACH + 1)
    rows, columns = (
        kernels.cubic(taps - kernels.subpixel_offsets(scale, axis)[:, None]) for axis in phase
    )
    kernel = torch.einsum("bc,iy,jx->bijcyx", torch.eye(bands).double(), rows, columns)
    return kernel.flatten(0, 2).to(device, torch.float32)


def convolve(stack: Tensor, kernel: Tensor, bands: int) -> Tensor:
    """Sub-pixels, in the order that `shuffle` takes."""
    image = kernels.trim(stack, MARGIN - REACH).contiguous(memory_format=torch.channels_last)
    return functional.conv2d(image, kernel.unflatten(0, (bands, -1)).transpose(0, 1).flatten(0, 1))


def shuffle(subpixels: Tensor, scale: int) -> Tensor:
    """The pixel shuffle, for channels ordered (row, column, band).

    In that order it moves whole runs of channels-last memory, five times faster than torch's own.
    """
    batch, _, rows, columns = subpixels.shape
    runs = subpixels.permute(0, 2, 3, 1).reshape(batch, rows, columns, scale, -1).transpose(2, 3)
    return runs.reshape(batch, rows * scale, columns * scale, -1).permute(0, 3, 1, 2)


def unshuffle(image: Tensor, scale: int) -> Tensor:
    """The inverse of `shuffle`."""
    batch, _, rows, columns = image.shape
    runs = image.permute(0, 2, 3, 1).reshape(batch, rows // scale, scale, columns // scale, -1)
    return runs.transpose(2, 3).flatten(3).permute(0, 3, 1, 2)


def without_plane(rows: Tensor, columns: Tensor, *others: Tensor) -> Tensor:
    """The matrix that removes the best plane, and any `others`, from values at these positions.

    A filter passed through it has no sum and no first moment: it can neither brighten nor move.
    """
    plane = torch.stack([torch.ones_like(rows), rows, columns, *others]).flatten(1).double()
    fit: Tensor = torch.linalg.pinv(plane) @ plane
    return torch.eye(len(fit)).double() - fit


def fit_correction(examples: Iterable[tuple[Tensor, Tensor]], bands: int) -> Tensor:
    """The 5 × 5 kernel that best maps inputs to what cubic leaves unexplained.

    An example is an input [channels, rows + 4, columns + 4], with any pan channels after the
    bands, and its residual [bands × scale², rows, columns]. Each counts by its relative error.
    """
    gram = moments = torch.zeros(())
    for stack, residual in examples:
        # Without the mean, the products are small enough for float32.
        windows = functional.unfold((stack - stack.mean((1, 2), keepdim=True))[None], SIZE)[0]
        weighted = windows / (residual.square().mean() + 1e-6)
        gram = gram + (weighted @ windows.T).double()
        moments = moments + (weighted @ residual.flatten(1).T).double()
    projector = _projector(bands, guided=len(gram) > bands * SIZE**2)
    gram = projector @ gram @ projector
    ridge = (1e-6 * gram.diagonal().mean() + 1e-30) * torch.eye(len(gram))
    kernel = projector @ torch.linalg.solve(gram + ridge, projector @ moments)
    return torch.unflatten(kernel.T, 1, (-1, SIZE, SIZE)).float()


def _projector(bands: int, guided: bool) -> Tensor:
    taps = torch.arange(-REACH, REACH + 1.0)
    blocks = [without_plane(*torch.meshgrid(taps, taps, indexing="ij"))] * bands
    if guided:
        halves = torch.tensor([0, 0.5])
        down, across, rows, columns = torch.meshgrid(halves, halves, taps, taps, indexing="ij")
        blocks.append(without_plane(rows + down, columns + across))
    projector: Tensor = torch.block_diag(*blocks)
    return projector
