"""The feature similarity index of Zhang et al. (2011), with the constants of their paper."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy import fft, ndimage

from rsisr.evaluation.measures import PEAK
from rsisr.grids.arrays import Floats, Mask, Values

_WAVELENGTHS = (6, 12, 24, 48)
_ORIENTATIONS = 4
_BANDWIDTH = 0.55
_ANGULAR_SIGMA = math.pi / _ORIENTATIONS / 1.2
_CONGRUENCY_CONSTANT, _GRADIENT_CONSTANT = 0.85, 160
_SCHARR = np.outer([3, 10, 3], [1, 0, -1]) / 16
_TINY = 1e-7


class Features(NamedTuple):
    congruency: Floats
    gradient: Floats


def features(image: Values) -> Features:
    """Of the bands' mean, on the scale of bytes that the constants assume."""
    grey = image.mean(0) * np.float32(255 / PEAK)
    slopes = (ndimage.correlate(grey, taps, mode="constant") for taps in (_SCHARR, _SCHARR.T))
    return Features(_phase_congruency(grey), np.hypot(*slopes))


def similarity(result: Features, truth: Features, valid: Mask) -> tuple[Floats, Floats]:
    """Each valid pixel's similarity and its weight. FSIM is their weighted mean."""
    alike = _alike(result.congruency, truth.congruency, _CONGRUENCY_CONSTANT)
    alike *= _alike(result.gradient, truth.gradient, _GRADIENT_CONSTANT)
    return alike[valid], np.maximum(result.congruency, truth.congruency)[valid]


def _alike(first: Floats, second: Floats, constant: float) -> Floats:
    return (2 * first * second + constant) / (first**2 + second**2 + constant)


def _phase_congruency(grey: Floats) -> Floats:
    """Kovesi's measure: how nearly the scales' responses are in phase, beyond what noise gives."""
    spectrum = fft.fft2(grey)
    energy, amplitude = np.full_like(grey, _TINY), np.full_like(grey, _TINY)
    for filters, noise_gain in _log_gabor_bank(*grey.shape):
        responses = fft.ifft2(spectrum * filters)  # [scales, h, w]
        total = responses.sum(0)
        turned = responses * (total.conj() / (np.abs(total) + _TINY))
        sizes = np.abs(responses)
        # The finest scale is mostly noise, whose energy follows Rayleigh's distribution.
        rayleigh = math.sqrt(np.median(sizes[0] ** 2) / math.log(2) * noise_gain)
        threshold = rayleigh * (math.sqrt(math.pi / 2) + 2 * math.sqrt(2 - math.pi / 2)) / 1.7
        energy += ((turned.real - np.abs(turned.imag)).sum(0) - threshold).clip(0)
        amplitude += sizes.sum(0)
    return energy / amplitude


@lru_cache(maxsize=1)
def _log_gabor_bank(height: int, width: int) -> list[tuple[Floats, float]]:
    """For each orientation, its filters and the noise power of their sum over that of the first."""
    # An odd axis is stretched to reach ±0.5, as in the authors' implementation.
    down, across = (fft.fftfreq(n) * n / max(n - n % 2, 1) for n in (height, width))
    waves = down[:, None] - 1j * across
    radius = np.maximum(np.abs(waves), _TINY)
    octaves = np.log(radius * np.array(_WAVELENGTHS)[:, None, None])
    rings = np.exp(-0.5 * (octaves / math.log(_BANDWIDTH)) ** 2) / (1 + (radius / 0.45) ** 30)
    bank = []
    for turn in range(_ORIENTATIONS):
        angle = np.angle(waves * np.exp(-1j * math.pi * turn / _ORIENTATIONS))
        filters = rings * np.exp(-0.5 * (angle / _ANGULAR_SIGMA) ** 2)
        summed = np.sum(fft.ifft2(filters.sum(0)).real ** 2) * height * width
        bank.append((filters.astype(np.float32), float(summed / (np.sum(filters[0] ** 2) + _TINY))))
    return bank
