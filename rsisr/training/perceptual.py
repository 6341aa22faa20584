"""The perceptual loss (NGSTGAN eq. 24): the first convolution of VGG's first four blocks."""

import torch
from torch import Tensor
from torch.nn import functional

from rsisr.nets.vgg import Vgg

_TAPS = ((1, 1), (2, 1), (3, 1), (4, 1))
_MIDDLE_GREY, _CONTRAST = 0.45, 0.2  # about those of the photographs that VGG learned from


def perceptual_distance(vgg: Vgg, result: Tensor, target: Tensor) -> Tensor:
    """Both images get the target's stretch. Bands go in threes, so that NIR is seen too."""
    mean = target.mean((2, 3), keepdim=True)
    spread = (target - mean).square().mean((2, 3), keepdim=True).add(1e-5).sqrt()
    count = target.shape[1]
    starts = sorted({min(start, max(0, count - 3)) for start in range(0, count, 3)})
    # Longest wavelength first, as red is in a photograph.
    order = [min(start + step, count - 1) for start in starts for step in (2, 1, 0)]

    def features(image: Tensor) -> list[Tensor]:
        stretched = (image - mean) / spread * _CONTRAST + _MIDDLE_GREY
        found: list[Tensor] = vgg(stretched[:, order].unflatten(1, (-1, 3)).flatten(0, 1), _TAPS)
        return found

    with torch.no_grad():
        wanted = features(target)
    pairs = zip(features(result), wanted, strict=True)
    return torch.stack([functional.l1_loss(a, b).float() for a, b in pairs]).mean()
