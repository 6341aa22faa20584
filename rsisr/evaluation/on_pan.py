"""Unguided results scored against the scene's own pan band, which no model is shown."""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np

from rsisr.align.pan import fit_pan
from rsisr.align.sample import Clear, fine_grid, shared_box
from rsisr.bands import CORE_BANDS
from rsisr.errors import BandsError, InputError
from rsisr.evaluation.methods import Methods, check_fit
from rsisr.evaluation.results import CUBIC, Fit
from rsisr.evaluation.scoring import BORDER, Trial, divide, sample, without_border
from rsisr.evaluation.views import Blurred, Calibrated, Mixed, Upscaled, read_windows
from rsisr.grids.arrays import Floats, Mask, Raster
from rsisr.grids.box import Box
from rsisr.grids.resampling import Regridded
from rsisr.nets.optics import PAN_BLUR_METRES, PAN_MIX
from rsisr.readers import Layer, Scene

_WINDOW_SIDE = 256  # pan pixels
_BLOCK = 12  # pan pixels: at 180 m, sharpness has no say in the fit


def pan_trial(scene: Scene, pan: Layer | None, methods: Methods) -> Trial:
    if pan is None:
        raise InputError(
            scene.source,
            f"has no pan band ({scene.origins['pan']})",
            "give Landsat 8/9's _B8.TIF with --pan",
        )
    check_fit(methods, scene.source, len(CORE_BANDS), 3)
    if scene.row_bands[:3] != [*CORE_BANDS[:3]]:
        cause = "lacks blue, green or red, which make up the pan band"
        raise BandsError(scene.source, cause, "give a scene that has all three")
    if (placed := fit_pan(scene, pan)) is None:
        raise InputError(
            scene.source,
            f"too small, flat or cloudy to register {pan.source} to",
            "give a larger or clearer scene",
        )
    scene = replace(scene, further={}, chosen=None)
    source = Calibrated.to_reflectance(scene)
    results = {
        name: Calibrated.to_reflectance(scene, Upscaled(scene, method))
        for name, method in methods.items()
    }
    grid, band = fine_grid(scene.grid, 2), Regridded(pan, placed.grid)

    def usable(box: Box) -> Mask:
        clear = Clear(scene).read(Box(*(edge // 2 for edge in box)))[1]
        return band.read(box)[1] & clear.any()

    inside = without_border(shared_box(grid, pan.grid), 2 * BORDER)
    boxes, sampling = sample(divide(inside, _WINDOW_SIDE), usable)
    mix = np.array([PAN_MIX[: scene.band_count]])
    seen = {name: Blurred(Mixed(r, mix), grid, PAN_BLUR_METRES / 15) for name, r in results.items()}
    gain, offset = _fit_line(seen[CUBIC], band, boxes, scene.source)
    truth = Calibrated(band, grid, np.array([1 / gain]), np.array([-offset / gain]))
    east, north = np.subtract(placed.grid.corners[0], grid.corners[0]).tolist()
    notes = [
        "Each result's visible bands are mixed and blurred to the pan band, which no model saw.",
        f"One fit of gain, offset and shift ({math.hypot(east, north):.1f} m), made on cubic, "
        "serves every method.",
        "Cloud and shadow are left out." if scene.qa else "Clouds count: the scene has no QA band.",
        sampling,
    ]
    windows = read_windows(Path(scene.source).name, boxes, truth, seen, source, results)
    fit = Fit((east, north), (gain,), (offset,))
    return Trial("pan", scene.source, pan.source, ("pan",), 2, windows, len(boxes), notes, fit)


def _fit_line(cubic: Raster, pan: Raster, boxes: list[Box], label: str) -> tuple[float, float]:
    """Pan ≈ gain × cubic + offset, between the means of blocks."""
    means = np.concatenate([np.empty((2, 0)), *(_block_means(cubic, pan, b) for b in boxes)], 1)
    if means.shape[1] < 4 or not np.cov(means)[0, 1] > 0:
        raise InputError(
            label,
            "has too little clear ground to fit its pan band to",
            "give a larger or clearer scene",
        )
    gain, offset = np.polyfit(means[0], means[1], 1)
    return float(gain), float(offset)


def _block_means(first: Raster, second: Raster, box: Box) -> Floats:
    """[2, blocks], over the pixels valid in both, of the blocks that are half valid or more."""
    (one, valid), (other, also) = first.read(box), second.read(box)
    rows, columns = (length // _BLOCK for length in box.shape)
    layers = np.concatenate([one, other, np.ones_like(one)], dtype=np.float64) * (valid & also)
    blocks = layers[:, : rows * _BLOCK, : columns * _BLOCK]
    sums = blocks.reshape(3, rows, _BLOCK, columns, _BLOCK).sum((2, 4))
    kept = sums[2] >= _BLOCK**2 / 2
    return np.asarray(sums[:2, kept] / sums[2, kept])
