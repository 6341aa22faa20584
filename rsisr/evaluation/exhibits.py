"""The windows that a report shows, and their pictures and spectra."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from rsisr.evaluation.windows import Window
from rsisr.grids.arrays import Floats, Values
from rsisr.pictures import stretch_limits, to_rgb
from rsisr.readers.sensors import COLOURS

Picture = NDArray[np.uint8]

FREQUENCIES = np.linspace(0.02, 0.5, 25)  # cycles a pixel
_SIDE = 256
_HEAT = np.array([(0, 0, 4), (87, 16, 110), (188, 55, 84), (249, 142, 9), (252, 255, 164)])
_NODATA_GREY = 128


@dataclass(frozen=True)
class Exhibit:
    window: Window
    band_names: tuple[str, ...]
    detail: float

    @classmethod
    def of(cls, window: Window, band_names: tuple[str, ...]) -> Self:
        shown = window.middle(_SIDE)
        # Relative to the brightness, so that a cloud does not outrank a town.
        steps = np.abs(np.diff(shown.truth)) / (np.abs(shown.truth[..., 1:]) + 0.02)
        return cls(shown, band_names, float((steps.mean(0) * shown.valid[:, 1:]).sum()))


def true_colour(window: Window, band_names: tuple[str, ...]) -> tuple[Picture, dict[str, Picture]]:
    """The truth and the results, all in the truth's stretch."""
    order = slice(None, None, -1 if band_names == COLOURS[:3] else 1)  # three bands pass for RGB
    limits = stretch_limits(window.truth[order], window.valid)
    pictures = {m: to_rgb(r[order], limits, window.valid) for m, r in window.results.items()}
    return to_rgb(window.truth[order], limits, window.valid), pictures


def error_maps(window: Window) -> tuple[dict[str, Picture], float]:
    """Each result's RMS error over the bands, and the error that is brightest in all of them."""
    errors = {m: np.sqrt(((r - window.truth) ** 2).mean(0)) for m, r in window.results.items()}
    brightest = max(float(np.percentile(error, 99.5)) for error in errors.values()) or 1.0
    stops = np.linspace(0, brightest, len(_HEAT))
    maps = {}
    for method, error in errors.items():
        colours = np.stack([np.interp(error, stops, channel) for channel in _HEAT.T], -1)
        maps[method] = np.where(window.valid[..., None], colours, _NODATA_GREY).astype(np.uint8)
    return maps, brightest


def power_spectrum(image: Values) -> Floats:
    """In dB at each of `FREQUENCIES`, averaged over directions and bands."""
    height, width = image.shape[1:]
    taper = np.outer(np.hanning(height + 2)[1:-1], np.hanning(width + 2)[1:-1])
    tapered = (image - image.mean((1, 2), keepdims=True)) * taper
    power = (np.abs(np.fft.fft2(tapered, (_SIDE, _SIDE))) ** 2).mean(0) / np.sum(taper**2)
    axis = np.fft.fftfreq(_SIDE)
    rings = np.rint(np.hypot(axis[:, None], axis) / FREQUENCIES[0]).astype(int).ravel()
    means = np.bincount(rings, power.ravel()) / np.bincount(rings)
    return np.asarray(10 * np.log10(means[1 : len(FREQUENCIES) + 1] + 1e-14))


def sharpest_pixel(window: Window) -> tuple[int, int]:
    """Where the truth differs most from its left neighbour: a spectrum that blur would mix."""
    steps = np.abs(np.diff(window.truth, prepend=window.truth[..., :1])).sum(0) * window.valid
    row, column = np.unravel_index(steps.argmax(), steps.shape)
    return int(row), int(column)
