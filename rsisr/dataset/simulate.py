"""What Landsat would have measured of Sentinel-2 pixels, and the bicubic reduction of images.

Reflectance throughout. Landsat's pixel centres fall on corners of the 10 m pixels.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Generator, Tensor
from torch.nn import functional

from rsisr.nets.kernels import gaussian_sampler, lanczos_sampler
from rsisr.nets.optics import BLUR_METRES, NOISE, PAN_BLUR_METRES, PAN_MIX, PAN_NOISE

SCALE = 3
FINE_METRES = 10.0
SWIR_BLUR_METRES = 9.7  # beyond that of the 10 m bands
_RESAMPLED_SHARE = 0.15  # of the sensors: exports that were interpolated once more
_RESAMPLING_METRES = 10.0  # the most blur that this adds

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
    noise: Tensor | float = NOISE
    pan_blur: Tensor | float = PAN_BLUR_METRES
    pan_noise: Tensor | float = PAN_NOISE
    pan_shift: PerAxis = (0.0, 0.0)
    pan_mix: Tensor | tuple[float, ...] = PAN_MIX

    def observe(self, fine: Tensor, random: Generator) -> Landsat:
        """`fine` is [batch, 4, 3 × rows, 3 × columns]. Pixel 0 is centred between its 0 and 1."""
        mix = torch.as_tensor(self.pan_mix).view(-1, 4, 1, 1)
        visible = (fine[:, :4] * mix).sum(1, keepdim=True)
        bands, pan = [], []
        for size, blur, shift in zip(fine.shape[-2:], self.blur, self.pan_shift, strict=True):
            bands.append(gaussian_sampler(_centres(size, SCALE), _in_pixels(blur), size))
            centres = _centres(size, SCALE / 2) + _in_pixels(shift)[..., 0]
            pan.append(lanczos_sampler(centres, _in_pixels(self.pan_blur), size))
        return Landsat(
            _noisy(_sample(fine, *bands), self.noise, random),
            _noisy(_sample(visible, *pan), self.pan_noise, random),
        )


def _per_sample(value: Tensor | float) -> Tensor:
    return torch.as_tensor(value).view(-1, 1, 1, 1)


def _in_pixels(metres: Tensor | float) -> Tensor:
    return _per_sample(metres) / FINE_METRES


def _centres(size: int, step: float) -> Tensor:
    return torch.arange(0, size, step) + 0.5


def _sample(fine: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    # One product for each sample, rather than for each band.
    across: Tensor = fine.flatten(1, 2) @ columns[:, 0].mT
    return rows @ across.view(*fine.shape[:3], -1)


def _noisy(clean: Tensor, sigma: Tensor | float, random: Generator) -> Tensor:
    return clean + torch.randn(clean.shape, generator=random) * _per_sample(sigma)


def random_sensor(count: int, random: Generator) -> Sensor:
    """A sensor for each sample, spread around Landsat 8/9 as real scenes and exports are."""
    spread, resampled, softness = torch.rand(3, count, generator=random)

    def around(sigma: float, *shape: int) -> Tensor:
        draw = torch.randn(*shape, count, generator=random).clamp(-2.5, 2.5)
        return torch.mul(draw * sigma, spread)  # long tails: most scenes are near the middle

    softening = (resampled < _RESAMPLED_SHARE) * softness.sqrt() * _RESAMPLING_METRES
    blur = torch.hypot(BLUR_METRES * around(0.1).exp(), softening)
    pan_mix = torch.tensor(PAN_MIX)[:, None] * (1 + around(0.12, 4)) + around(0.02, 4)
    return Sensor(
        blur=(blur * around(0.04).exp(), blur * around(0.04).exp()),
        noise=NOISE * around(0.8).exp(),
        pan_blur=PAN_BLUR_METRES * around(0.3).exp().clamp_max(1.6),
        pan_noise=PAN_NOISE * around(0.8).exp(),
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


def one_step_up(high: Tensor, swir: Tensor) -> Tensor:
    """Sentinel-2's 10 m bands brought to the grid and the sharpness of its 20 m SWIR, and that."""
    rows, columns = (
        gaussian_sampler(_centres(size // 2 * 2, 2), SWIR_BLUR_METRES / FINE_METRES, size)
        for size in high.shape[-2:]
    )
    return torch.cat([rows @ high @ columns.T, swir[..., : len(rows), : len(columns)]], -3)


def reduce_bicubic(image: Tensor, scale: int) -> Tensor:
    """The reduction of the super-resolution literature, onto the nested grid."""
    size = (image.shape[-2] // scale, image.shape[-1] // scale)
    return functional.interpolate(image, size, mode="bicubic", antialias=True)
