"""Telling a band that was measured at its pixel size from one interpolated from twice that size.

Doubling by any kernel leaves a mirror image of the spectrum about a quarter cycle a pixel, in one
phase along every row. Measured pixels, however smooth, have no such symmetry.
"""

import numpy as np

from rsisr.grids.arrays import Values
from rsisr.grids.box import Box
from rsisr.readers.scene import Layer

_SIDE = 32
_MIN_LINES = 24
_LOCKED = 0.6


def is_upsampled(layer: Layer, boxes: list[Box]) -> bool:
    """Judged on the middles of `boxes`, which are in the layer's own pixels."""
    rows, columns = [], []
    for box in boxes:
        # Even corners keep the phase the same in all of them.
        top, left = ((a + b - _SIDE) // 4 * 2 for a, b in zip(box[:2], box[2:], strict=True))
        values, valid = layer.read(Box(0, 0, _SIDE, _SIDE).moved(top, left))
        rows.append(values[valid.all(1)])
        columns.append(values.T[valid.all(0)])
    return all(_phase_lock(np.concatenate(lines)) > _LOCKED for lines in (rows, columns))


def _phase_lock(lines: Values) -> float:
    """From 0, where the phases of mirrored frequencies are unrelated, to 1."""
    lines = lines[np.ptp(lines, axis=1) > 0]
    if len(lines) < _MIN_LINES:
        return 0.0
    # Second differences keep the strong low frequencies from leaking into those compared.
    spectra = np.fft.rfft(np.diff(lines, 2) * np.hanning(_SIDE - 2), _SIDE)
    steps = np.arange(3)
    mirrored = spectra[:, _SIDE // 4 - steps] * spectra[:, _SIDE // 4 + steps]
    return float(np.abs(np.exp(1j * np.angle(mirrored)).mean(0)).mean())
