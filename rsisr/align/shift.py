"""The sub-pixel shift between a scene and a finer raster, decided by the ground that agrees."""

from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import product

import torch
from affine import Affine
from torch import Tensor

from rsisr.align.sample import Sample
from rsisr.grids.grid import Grid
from rsisr.nets.kernels import gaussian_sampler

# Detail lies between two Gaussians, of these σ in coarse pixels. What is finer depends on the
# sensor's blur, and what is coarser on haze.
DETAIL = 0.7, 2.0
# Between seasons, sharp edges stay in place better than the shading and crops around them.
EDGES = 0.3, 1.0
_NEIGHBOURHOOD = 3.0
_MAX_STEPS = 12
_CONVERGED, _DIFFERENCE_STEP = 0.002, 0.05  # coarse pixels
# Reflectance. Detail weaker than this may be the sensor's noise.
_NOISE_FLOOR = 0.0006
# Reflectance. Ground this much brighter than the darkest in the first band counts for half.
_CLOUD_EXCESS = 0.03
_EPSILON = 1e-20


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
        return float((self.agreement * self.contrast).sum() / (self.contrast.sum() + _EPSILON))

    @property
    def band_correlations(self) -> list[float]:
        totals = weighted_sum(self.agreement, self.contrast).flatten()
        return (totals / (self.contrast.sum((0, 2, 3)) + _EPSILON)).tolist()

    @property
    def textured_pixels(self) -> float:
        return float(self.contrast.mean(1).sum())

    def share_above(self, agreement: float) -> float:
        """The share that agrees so well: of all that has contrast, or of the likely ground."""
        return max(
            float(weights[self.agreement > agreement].sum() / (weights.sum() + _EPSILON))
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
    x, y = grid.centre
    return Grid(grid.crs, Affine(1, 0, x - 0.5, 0, -1, y + 0.5), 1, 1).pixel_metres


def local_mean(image: Tensor, mask: Tensor, sigma: float = _NEIGHBOURHOOD) -> Tensor:
    """A Gaussian mean of the pixels in `mask` alone, so that gaps and edges cost no margin."""
    down, across = (_blur_matrix(side, sigma) for side in image.shape[-2:])
    return down @ ((image * mask) @ across.T) / (down @ (mask @ across.T)).clamp_min(1e-6)


@lru_cache(maxsize=32)
def _blur_matrix(side: int, sigma: float) -> Tensor:
    return gaussian_sampler(torch.arange(float(side)), sigma, side)


def detail(image: Tensor, mask: Tensor, sigmas: tuple[float, float] = DETAIL) -> Tensor:
    return (local_mean(image, mask, sigmas[0]) - local_mean(image, mask, sigmas[1])) * mask


def weighted_sum(values: Tensor, weights: Tensor) -> Tensor:
    """One sum for each band, as [1, bands, 1, 1]."""
    return (values * weights).sum((0, 2, 3), keepdim=True)


def align(
    sample: Sample, reflectance_per_unit: float, sigmas: tuple[float, float] = DETAIL
) -> Alignment:
    """Search whole pixels, then refine by Gauss-Newton steps with robust weights."""
    noise = (_NOISE_FLOOR / reflectance_per_unit) ** 2
    ground = _likely_ground(sample, noise, _CLOUD_EXCESS / reflectance_per_unit)
    rows, columns = _whole_pixel_shift(sample, noise, ground)
    for _ in range(_MAX_STEPS):
        seen, covered = sample.degraded(rows, columns)
        mask = covered * sample.coarse_valid
        own, other = detail(sample.coarse, mask, sigmas), detail(seen, mask, sigmas)
        energy = local_mean(own**2, mask)
        scale = (energy * local_mean(other**2, mask)).sqrt() + _EPSILON
        agreement = local_mean(own * other, mask) / scale
        contrast = mask * energy**2 / (energy**2 + noise**2)
        # The inverse of the local misfit, which is large on cloud and change, however bright.
        misfit = energy * (1.02 - agreement) + 0.01 * noise
        weights = ground * contrast * agreement.clamp_min(0) ** 4 / misfit
        gains = (
            weighted_sum(own**2, weights) / (weighted_sum(other**2, weights) + _EPSILON)
        ).sqrt()
        steps = (rows + _DIFFERENCE_STEP, columns), (rows, columns + _DIFFERENCE_STEP)
        slopes = torch.stack([detail(sample.degraded(*at)[0] - seen, mask, sigmas) for at in steps])
        slopes = (slopes * gains / _DIFFERENCE_STEP).flatten(1)
        weighted = slopes * weights.flatten()
        step = torch.linalg.pinv(weighted @ slopes.T) @ (weighted @ (own - gains * other).flatten())
        down, across = step.clamp(-0.5, 0.5).tolist()
        rows, columns = rows + down, columns + across
        if max(abs(down), abs(across)) < _CONVERGED:
            break
    return Alignment(rows, columns, gains, agreement, contrast, ground)


def _likely_ground(sample: Sample, noise: float, cloud_excess: float) -> Tensor:
    """Cloud has a shift of its own, and may be unflagged and the majority. But it is bright."""
    band, mask = sample.coarse[:, :1], sample.coarse_valid
    brightness = local_mean(band, mask)
    textured = (local_mean(detail(band, mask) ** 2, mask) > noise) & (mask > 0)
    if not textured.any():
        return mask
    excess = (brightness - brightness[textured].quantile(0.1)).clamp_min(0)
    return 1 / (1 + (excess / cloud_excess) ** 3)


def _whole_pixel_shift(sample: Sample, noise: float, ground: Tensor) -> tuple[float, float]:
    """Detail is normalised locally first, so that each place counts by its area."""

    def normalised(image: Tensor, mask: Tensor, floor: float) -> Tensor:
        found = detail(image, mask)
        energy = local_mean(found**2, mask)
        return found / (energy + floor + 1e-4 * energy.mean((0, 2, 3), True) + _EPSILON).sqrt()

    reach, (height, width) = sample.reach, sample.coarse.shape[-2:]
    own = normalised(sample.coarse, sample.coarse_valid, noise) * ground
    other = normalised(*sample.degraded(0, 0, margin=reach), 0)

    def score(shift: tuple[int, int]) -> float:
        part = other.narrow(-2, reach + shift[0], height).narrow(-1, reach + shift[1], width)
        # Between seasons a band's contrast may invert. It must not cancel the others'.
        return float(weighted_sum(own, part).clamp_min(0).square().sum())

    shifts = range(-reach, reach + 1)
    return max(product(shifts, shifts), key=score)
