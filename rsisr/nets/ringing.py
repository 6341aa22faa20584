"""A floor under the dark rim that sharpening leaves beside a coast or a bright roof."""

import torch
from torch import Tensor
from torch.nn import functional

from rsisr.nets import kernels

REACH = 2  # input pixels over which the light that is lifted is taken back
_ROUGHNESS = 0.6
_BOX = [1 / 3] * 3


def lift_dark_rims(subpixels: Tensor, pixels: Tensor, scale: int) -> Tensor:
    """`subpixels` is [batch, scale² × bands, h, w], and `pixels` has 4 more at each side.

    The floor is the darkest input pixel nearby, less an allowance for how rough the dark ground
    is: calm water gets none, a thin dark road a lot. What is lifted is taken back smoothly from
    around it, so that the mean and every centroid stay as they were.
    """
    darkest = _least(_least(pixels, (0, 1, 2)), (0, 3, 6))  # of 9 × 9
    darkest_mean = _least(_least(kernels.smooth(pixels, _BOX), (0, 1, 2)), (0, 2, 4))
    floor = torch.add(darkest, darkest - darkest_mean, alpha=_ROUGHNESS)
    values, bands = subpixels.permute(0, 2, 3, 1), pixels.shape[1]
    # A product with a matrix of ones spreads bands over sub-pixels faster than broadcasting does.
    spread = torch.eye(bands, device=pixels.device).repeat(1, scale**2)
    lifted = (floor.permute(0, 2, 3, 1) @ spread).sub_(values).relu_()
    offsets = kernels.subpixel_offsets(scale, 0).to(pixels)
    places = torch.cartesian_prod(offsets, offsets).repeat_interleave(bands, 0)
    weights = torch.cat([spread, spread * places[:, 0] / 2, spread * places[:, 1] / 2]) / scale**2
    moments = torch.mm(weights, lifted.flatten(0, 2).T).view(-1, *values.shape[:3]).transpose(0, 1)
    mass, down, across = functional.pad(moments, [REACH] * 4).chunk(3, 1)
    # Each first moment becomes light moved from the pixel behind to the pixel ahead.
    owed = kernels.trim(mass, 1) + (down[..., :-2, 1:-1] - down[..., 2:, 1:-1])
    owed += across[..., 1:-1, :-2] - across[..., 1:-1, 2:]
    taken = kernels.smooth(owed, _BOX).permute(0, 2, 3, 1)
    result = lifted.add_(values).flatten(0, 2).addmm_(taken.flatten(0, 2), spread, alpha=-1)
    return result.view(values.shape).permute(0, 3, 1, 2)


def _least(image: Tensor, offsets: tuple[int, int, int]) -> Tensor:
    """The minimum over three rows and three columns."""
    for axis in (-2, -1):
        length = image.shape[axis] - offsets[-1]
        first, second, third = (image.narrow(axis, offset, length) for offset in offsets)
        image = torch.minimum(torch.minimum(first, second), third)
    return image
