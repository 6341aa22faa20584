"""The sub-pixel shift between a scene and a finer raster, decided by the ground that agrees."""

from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import product

import torch
from affine import Affine
from torch import Tensor

from rsisr.align.sample import Windows
from rsisr.grids.grid import Grid
from rsisr.nets.kernels import gaussian_sampler

# In coarse pixels. Detail lies between the first two: what is finer depends on the sensor's blur,
# and what is coarser on haze.
_FINEST, _COARSEST, _NEIGHBOURHOOD = 0.7, 2.0, 3.0
_MAX_STEPS = 12
_SETTLED, _PROBE = 0.002, 0.05  # coarse pixels
# Reflectance. Detail weaker than this may be the sensor's noise.
_FAINT = 0.0006
# Reflectance. Ground this much brighter than the darkest in the first band counts for half.
_VEIL = 0.03
_TINY = 1e-20


@dataclass(frozen=True)
class Alignment:
    """Tensors are [windows, bands, rows, columns], with the finer raster degraded and aligned."""

    rows: float  # coarse pixels by which the finer raster's features lie further on
    columns: float
    gains: Tensor  # coarse detail ≈ gain × the finer raster's
    agreement: Tensor  # the local correlation of their detail
    contrast: Tensor  # from 0, where the scene is flat or unusable, to 1
    ground: Tensor  # from 0, where it may be cloud, to 1

    @property
    def correlation(self) -> float:
        return float((self.agreement * self.contrast).sum() / (self.contrast.sum() + _TINY))

    @property
    def evidence(self) -> float:
        """The number of pixels with contrast."""
        return float(self.contrast.mean(1).sum())

    def share_above(self, agreement: float) -> float:
        """The share that agrees so well: of all that has contrast, or of the likely ground."""
        return max(
            float(weights[self.agreement > agreement].sum() / (weights.sum() + _TINY))
            for weights in (self.contrast, self.contrast * self.ground)
        )

    def metres(self, grid: Grid) -> tuple[float, float]:
        """The shift east and north, along the axes of the scene's map."""
        a, b, _, d, e, _ = grid.transform[:6]
        across, up = _metres_per_unit(grid)
        return (a * self.columns + b * self.rows) * across, (d * self.columns + e * self.rows) * up


def moved(grid: Grid, east: float, north: float) -> Grid:
    across, up = _metres_per_unit(grid)
    return replace(grid, transform=Affine.translation(east / across, north / up) @ grid.transform)


def _metres_per_unit(grid: Grid) -> tuple[float, float]:
    x, y = grid.transform @ (grid.width / 2, grid.height / 2)
    return Grid(grid.crs, Affine(1, 0, x - 0.5, 0, -1, y + 0.5), 1, 1).pixel_metres


def local_mean(image: Tensor, mask: Tensor, sigma: float = _NEIGHBOURHOOD) -> Tensor:
    """A Gaussian mean of the pixels in `mask` alone, so that gaps and edges cost no margin."""
    down, across = (_blur_matrix(side, sigma) for side in image.shape[-2:])
    return down @ ((image * mask) @ across.T) / (down @ (mask @ across.T)).clamp_min(1e-6)


@lru_cache(maxsize=32)
def _blur_matrix(side: int, sigma: float) -> Tensor:
    return gaussian_sampler(torch.arange(float(side)), sigma, side)


def detail(image: Tensor, mask: Tensor) -> Tensor:
    return (local_mean(image, mask, _FINEST) - local_mean(image, mask, _COARSEST)) * mask


def weighted_sum(values: Tensor, weights: Tensor) -> Tensor:
    """One sum for each band, as [1, bands, 1, 1]."""
    return (values * weights).sum((0, 2, 3), keepdim=True)


def align(windows: Windows, reflectance_per_unit: float) -> Alignment:
    """Search whole pixels, then refine by Gauss-Newton steps with robust weights."""
    faint = (_FAINT / reflectance_per_unit) ** 2
    ground = _likely_ground(windows, faint, _VEIL / reflectance_per_unit)
    rows, columns = _whole_pixel_shift(windows, faint, ground)
    for _ in range(_MAX_STEPS):
        seen, covered = windows.degraded(rows, columns)
        mask = covered * windows.coarse_valid
        own, other = detail(windows.coarse, mask), detail(seen, mask)
        energy = local_mean(own**2, mask)
        scale = (energy * local_mean(other**2, mask)).sqrt() + _TINY
        agreement = local_mean(own * other, mask) / scale
        contrast = mask * energy**2 / (energy**2 + faint**2)
        # The inverse of the local misfit, which is large on cloud and change, however bright.
        misfit = energy * (1.02 - agreement) + 0.01 * faint
        weights = ground * contrast * agreement.clamp_min(0) ** 4 / misfit
        gains = (weighted_sum(own**2, weights) / (weighted_sum(other**2, weights) + _TINY)).sqrt()
        probes = (rows + _PROBE, columns), (rows, columns + _PROBE)
        slopes = torch.stack([detail(windows.degraded(*at)[0] - seen, mask) for at in probes])
        slopes = (slopes * gains / _PROBE).flatten(1)
        pulls = slopes * weights.flatten()
        step = torch.linalg.pinv(pulls @ slopes.T) @ (pulls @ (own - gains * other).flatten())
        down, across = step.clamp(-0.5, 0.5).tolist()
        rows, columns = rows + down, columns + across
        if max(abs(down), abs(across)) < _SETTLED:
            break
    return Alignment(rows, columns, gains, agreement, contrast, ground)


def _likely_ground(windows: Windows, faint: float, veil: float) -> Tensor:
    """Cloud has a shift of its own, and may be unflagged and the majority. But it is bright."""
    band, mask = windows.coarse[:, :1], windows.coarse_valid
    brightness = local_mean(band, mask)
    textured = (local_mean(detail(band, mask) ** 2, mask) > faint) & (mask > 0)
    if not textured.any():
        return mask
    excess = (brightness - brightness[textured].quantile(0.1)).clamp_min(0)
    return 1 / (1 + (excess / veil) ** 3)


def _whole_pixel_shift(windows: Windows, faint: float, ground: Tensor) -> tuple[float, float]:
    """Detail is brought to one strength first, so that a place's vote follows its area."""

    def levelled(image: Tensor, mask: Tensor, floor: float) -> Tensor:
        found = detail(image, mask)
        energy = local_mean(found**2, mask)
        return found / (energy + floor + 1e-4 * energy.mean((0, 2, 3), True) + _TINY).sqrt()

    reach, (height, width) = windows.reach, windows.coarse.shape[-2:]
    own = levelled(windows.coarse, windows.coarse_valid, faint) * ground
    other = levelled(*windows.degraded(0, 0, margin=reach), 0)

    def score(shift: tuple[int, int]) -> float:
        part = other.narrow(-2, reach + shift[0], height).narrow(-1, reach + shift[1], width)
        return float((own * part).sum())

    shifts = range(-reach, reach + 1)
    return max(product(shifts, shifts), key=score)
