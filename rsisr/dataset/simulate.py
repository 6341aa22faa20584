"""What Landsat would have measured of Sentinel-2 pixels, and the bicubic reduction of images.

Reflectance throughout. Landsat's pixel centres fall on corners of the 10 m pixels.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Generator, Tensor
from torch.nn import functional

from rsisr.nets.kernels import gaussian_sampler
from rsisr.nets.optics import BLUR_METRES, NOISE, PAN_BLUR_METRES, PAN_MIX, PAN_NOISE

SCALE = 3
FINE_METRES = 10.0

PerAxis = tuple[Tensor | float, Tensor | float]


class Landsat(NamedTuple):
    pixels: Tensor  # [batch, 4, rows, columns]
    pan: Tensor  # [batch, 1, 2 × rows, 2 × columns]; even samples are on the pixels' centres


@dataclass(frozen=True)
class Sensor:
    """Lengths are in metres. The defaults define the measure of every published gain.

    A tensor holds one value for each sample of a batch.
    """

    blur: PerAxis = (BLUR_METRES, BLUR_METRES)
    noise: Tensor | float = 0.0004
    pan_blur: Tensor | float = PAN_BLUR_METRES
    pan_noise: Tensor | float = 0.0012
    pan_shift: PerAxis = (0.0, 0.0)
    pan_mix: Tensor | tuple[float, ...] = PAN_MIX

    def observe(self, fine: Tensor, random: Generator) -> Landsat:
        """`fine` is [batch, 4, 3 × rows, 3 × columns]. Pixel 0 is centred between its 0 and 1."""
        mix = torch.as_tensor(self.pan_mix).view(-1, 4, 1, 1)
        pixels = _sample(fine, SCALE, self.blur, (0.0, 0.0))
        visible = (fine * mix).sum(1, keepdim=True)
        pan_blur = (self.pan_blur, self.pan_blur)
        pan = _sample(visible, SCALE / 2, pan_blur, self.pan_shift)
        return Landsat(_noisy(pixels, self.noise, random), _noisy(pan, self.pan_noise, random))


def _per_sample(value: Tensor | float) -> Tensor:
    return torch.as_tensor(value).view(-1, 1, 1, 1)


def _sample(fine: Tensor, step: float, blur: PerAxis, shift: PerAxis) -> Tensor:
    matrices = []
    for axis, size in enumerate(fine.shape[-2:]):
        centres = torch.arange(0, size, step) + 0.5 + _per_sample(shift[axis])[..., 0] / FINE_METRES
        matrices.append(gaussian_sampler(centres, _per_sample(blur[axis]) / FINE_METRES, size))
    # One product for each sample, rather than for each band.
    rows = fine.flatten(1, 2) @ matrices[1][:, 0].mT
    return matrices[0] @ torch.unflatten(rows, 1, fine.shape[1:3])


def _noisy(clean: Tensor, sigma: Tensor | float, random: Generator) -> Tensor:
    return clean + torch.randn(clean.shape, generator=random) * _per_sample(sigma)


def random_sensor(count: int, random: Generator) -> Sensor:
    """A sensor for each sample: most near the measure's, a third as real scenes come."""
    is_real = torch.rand(count, generator=random) < 1 / 3
    spread = torch.where(is_real, 1.0, 0.3)

    def around(sigma: float, *shape: int) -> Tensor:
        draw = torch.randn(*shape, count, generator=random).clamp(-2.5, 2.5)
        return draw * sigma * spread

    usual = Sensor()
    blur = around(0.11).exp()
    pan_mix = torch.tensor(PAN_MIX)[:, None] * (1 + around(0.12, 4)) + around(0.02, 4)
    return Sensor(
        blur=(usual.blur[0] * blur * around(0.04).exp(), usual.blur[1] * blur * around(0.04).exp()),
        noise=torch.where(is_real, NOISE, usual.noise) * around(0.7).exp(),
        pan_blur=usual.pan_blur * around(0.17).exp(),
        pan_noise=torch.where(is_real, PAN_NOISE, usual.pan_noise) * around(0.7).exp(),
        pan_shift=(around(2.0), around(2.0)),
        # Haze dims the pan band, which is top of atmosphere, by an amount that varies in a scene.
        pan_mix=(pan_mix * around(0.15).exp()).T.contiguous(),
    )


def displace_clouds(pan: Tensor, random: Generator, share: float = 0.08) -> Tensor:
    """Move blobs of some samples' pan band, as parallax does to clouds, and veil them."""
    count, _, height, width = pan.shape
    seeds = torch.randn(count, 2, 6, 6, generator=random)
    fields = functional.interpolate(seeds, (height, width), mode="bicubic")
    chosen = torch.rand(count, 1, 1, 1, generator=random) < share
    cover = (fields[:, :1] * 3).clamp(0, 1) * chosen
    rows, columns = torch.randint(-3, 4, (2,), generator=random).tolist()
    veil = fields[:, 1:].abs() * 0.01
    return torch.lerp(pan, pan.roll((rows, columns), (-2, -1)) + veil, cover)


def reduce_bicubic(image: Tensor, scale: int) -> Tensor:
    """The reduction of the super-resolution literature, onto the nested grid."""
    size = (image.shape[-2] // scale, image.shape[-1] // scale)
    return functional.interpolate(image, size, mode="bicubic", antialias=True)
