"""Floors under the dark rim that sharpening leaves beside a coast or a bright roof."""

import torch
from torch import Tensor
from torch.nn import functional

from rsisr.nets import kernels

REACH = 2  # input pixels over which the light that is lifted is taken back
NEGATIVES_REACH = 4  # the same, for light that was negative
_ROUGHNESS = 0.6
# Where one bright pixel has all the spare light, a tilt cannot be found, and these bound it.
_RIDGE, _MOST_GAIN = 0.1, 4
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


def least_values(image: Tensor) -> Tensor:
    """Of each band of [bands, rows, columns], in the order that is quick with the bands last."""
    return image.permute(1, 2, 0).amin(0).amin(0)


def floor_of(pixels: Tensor, zero: Tensor) -> Tensor:
    """Zero reflectance, or less where the input within two pixels is itself negative.

    `pixels` is [bands, rows, columns], and loses 4 at each side.
    """
    darkest = _least(_least(kernels.trim(pixels, 2), (0, 1, 2)), (0, 1, 2))
    zero = zero[:, None, None]
    return zero - 2 * (zero - darkest).relu()


def lift_negatives(image: Tensor, pixels: Tensor, zero: Tensor) -> None:
    """Raise [bands, rows, columns] to `floor_of` its input, in place, keeping means and centroids.

    The light that is added comes from the pixels around, in proportion to what each has to spare.
    """
    for band in (least_values(image) < zero).nonzero()[:, 0].tolist():
        floor = floor_of(pixels[band, None], zero[band, None])[0, ..., None]
        rows, columns, _ = floor.shape
        scale = image.shape[-1] // columns
        blocks = image[band].unfold(0, scale, scale).unfold(1, scale, scale)
        values = blocks.flatten(2)
        lifted, spare = (floor - values).relu_(), (values - floor).relu_()
        offsets = kernels.subpixel_offsets(scale, 0).to(image)
        plane = functional.pad(torch.cartesian_prod(offsets, offsets), (1, 0), value=1)
        if lifted.any():
            shares = _shares_owed(lifted @ plane, spare @ plane)
            result = (values + lifted - spare * shares[..., None]).maximum(floor)
            blocks.copy_(result.view(rows, columns, scale, scale))


def _shares_owed(lifted: Tensor, spare: Tensor) -> Tensor:
    """The share of its spare light that each pixel gives, from [rows, columns, sum and moments].

    Around a lifted pixel the shares form a tent, tilted so that the first moments cancel too.
    """
    rows, columns = lifted[..., 0].nonzero().T
    steps = torch.cartesian_prod(
        *[torch.arange(-NEGATIVES_REACH, NEGATIVES_REACH + 1, device=lifted.device)] * 2
    )
    tent = (NEGATIVES_REACH + 1 - steps.abs()).prod(1).double()
    spare = functional.pad(spare, (0, 0, *[NEGATIVES_REACH] * 4))
    around = (
        rows[:, None] + NEGATIVES_REACH + steps[:, 0],
        columns[:, None] + NEGATIVES_REACH + steps[:, 1],
    )
    near = spare[around].double()  # [lifted pixels, neighbours, 3]
    places = functional.pad(steps + near[..., 1:] / (near[..., :1] + 1e-30), (1, 0), value=1)
    gram = (places * near[..., :1] * tent[:, None]).mT @ places
    ridge = gram[:, :1, 0] * gram.new_tensor([0, _RIDGE, _RIDGE]) + 1e-30
    tilt = torch.linalg.solve(gram + torch.diag_embed(ridge), lifted[rows, columns].double())
    given = tent * (places @ tilt[..., None])[..., 0] * (near[..., 0] > 0)
    shares = gram.new_zeros(spare.shape[:2]).index_put_(around, given, accumulate=True)
    return kernels.trim(shares, NEGATIVES_REACH).clamp(-_MOST_GAIN, 1).float()


def _least(image: Tensor, offsets: tuple[int, int, int]) -> Tensor:
    """The minimum over three rows and three columns."""
    for axis in (-2, -1):
        length = image.shape[axis] - offsets[-1]
        first, second, third = (image.narrow(axis, offset, length) for offset in offsets)
        image = torch.minimum(torch.minimum(first, second), third)
    return image
