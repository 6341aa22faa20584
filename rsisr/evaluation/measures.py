"""Measures between two images [bands, h, w] of reflectance.

Each gives the values at the pixels where it is defined, so that windows can be pooled.
"""

import math
from collections.abc import Sequence

import numpy as np
from scipy import ndimage
from skimage.metrics import structural_similarity

from rsisr.bands import Band
from rsisr.grids.arrays import Floats, Mask, Values

PEAK = 1.0
# Float32 resolves nothing finer, and a perfect result gets a PSNR that JSON can hold: 140 dB.
_SMALLEST_MSE = 1e-14
_SSIM_WINDOW = 11
_LSD_WINDOW = 3
_INDEX_FLOOR = 0.02  # below this sum of its two bands, an index is a ratio of noise

# Each is (first − second) / (first + second).
INDICES = {
    "ndvi_error": (Band.NIR, Band.RED),
    "nbr_error": (Band.NIR, Band.SWIR2),
    "ndmi_error": (Band.NIR, Band.SWIR1),
    "mndwi_error": (Band.GREEN, Band.SWIR1),
}


def psnr(mse: float) -> float:
    return 10 * math.log10(PEAK**2 / max(mse, _SMALLEST_MSE))


def ergas(band_mse: Floats, band_means: Floats, scale: float) -> float | None:
    if not band_means.all():
        return None
    return 100 / scale * math.sqrt(np.mean(band_mse / band_means**2))


def interior(valid: Mask, window: int) -> Mask:
    """The pixels whose whole `window` × `window` surroundings are valid."""
    inside: Mask = ndimage.minimum_filter(valid, window, mode="constant", cval=False)
    return inside


def ssim(result: Values, truth: Values, valid: Mask) -> Floats:
    """Wang et al. (2004) with their Gaussian window, averaged over the bands."""
    if not (inside := interior(valid, _SSIM_WINDOW)).any():
        return np.empty(0)
    _, image = structural_similarity(  # type: ignore[no-untyped-call]
        result,
        truth,
        data_range=PEAK,
        channel_axis=0,
        gaussian_weights=True,
        use_sample_covariance=False,
        full=True,
    )
    return np.asarray(image.mean(0)[inside])


def spectral_angles(result: Values, truth: Values, valid: Mask) -> Floats:
    """In degrees. A black pixel has no direction and is left out."""
    spectra = np.stack([result[:, valid], truth[:, valid]], dtype=np.float64)
    lengths = np.linalg.norm(spectra, axis=1, keepdims=True)
    lit = lengths.all((0, 1))
    first, second = spectra[..., lit] / lengths[..., lit]
    # Unlike the arc cosine, this is exact for small angles.
    halves = np.arctan2(*(np.linalg.norm(v, axis=0) for v in (first - second, first + second)))
    return np.asarray(np.degrees(2 * halves))


def local_deviation(image: Values) -> Floats:
    pixels, size = image.astype(np.float64), (1, _LSD_WINDOW, _LSD_WINDOW)
    variance = ndimage.uniform_filter(pixels**2, size) - ndimage.uniform_filter(pixels, size) ** 2
    return np.asarray(np.sqrt(variance.clip(0)))


def lsd_errors(result: Values, truth: Values, valid: Mask) -> Floats:
    difference = np.abs(local_deviation(result) - local_deviation(truth)).mean(0)
    return np.asarray(difference[interior(valid, _LSD_WINDOW)])


def ndvi_errors(result: Values, truth: Values, valid: Mask, rows: Sequence[int] = (3, 2)) -> Floats:
    """Of NDVI or, with other `rows`, of any normalised difference. The truth chooses the pixels."""
    lit = valid & (truth[list(rows)].sum(0) > _INDEX_FLOOR)
    first, second = np.stack([image[list(rows)][:, lit] for image in (result, truth)], 1)
    found, true = ((first - second) / np.maximum(first + second, _INDEX_FLOOR)).clip(-1, 1)
    return np.asarray(np.abs(found - true))


BY_PIXEL = {"ssim": ssim, "sam": spectral_angles, "lsd_error": lsd_errors}
