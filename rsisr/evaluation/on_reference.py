"""A finished result scored against a finer reference raster."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from rsisr.align.match import Match, NoMatchError, measure_match
from rsisr.align.sample import Clear, shared_box
from rsisr.dataset.simulate import SCALE
from rsisr.errors import InputError
from rsisr.evaluation.methods import shipped_baselines
from rsisr.evaluation.opening import Rasters, picked
from rsisr.evaluation.results import Fit
from rsisr.evaluation.scoring import Trial
from rsisr.evaluation.views import LANDSAT_BLUR, Blurred, Calibrated, Mixed, Upscaled, read_windows
from rsisr.evaluation.windows import BORDER, divide, sample, without_border
from rsisr.grids.arrays import Mask, Raster
from rsisr.grids.box import Box
from rsisr.grids.grid import Grid
from rsisr.grids.mapping import PixelMap
from rsisr.grids.resampling import Regridded
from rsisr.readers import Scene
from rsisr.readers.units import Magnitude, magnitude

RESULT = "result"
_WINDOW_SIDE = 384
_FINEST_LANDSAT_METRES = 22.5
_RESULT_BLUR_METRES = 8.0  # what a sharpened result still lacks of Sentinel-2


def reference_trial(rasters: Rasters, device: str) -> Trial:
    """Everything is brought to the result's own pixels, in the reference's reflectance."""
    reference, source, places = rasters.reference, rasters.source, rasters.source_places
    shared, own, notes = _fits(rasters)
    truth = Calibrated.to_reflectance(reference, Clear(reference))
    result = _matched(rasters.result, own, truth)
    coarse: Raster
    if source:
        coarse, count = source, source.band_count
    else:
        coarse = Blurred(rasters.result, _coarsened(rasters.result.grid), LANDSAT_BLUR)
        places = range(count := rasters.result.band_count)
    results: dict[str, Raster] = {}
    for name, predictor in shipped_baselines(device).items():
        upscaled = Upscaled(coarse, predictor, source.qa if source else None)
        results[name] = _matched(Mixed.picking(upscaled, places, count), shared, truth)
    results[RESULT] = result
    measured = _matched(Mixed.picking(coarse, places, count), shared, truth) if source else None

    grid = result.grid
    scale = float(np.mean(PixelMap(grid, coarse.grid).steps))
    reference_here = Regridded(truth, grid)

    def usable(box: Box) -> Mask:
        valid = result.read(box)[1]
        return valid & reference_here.read(box)[1] if valid.any() else valid

    inside = without_border(shared_box(grid, reference.grid), round(BORDER * scale))
    boxes, sampling = sample(divide(inside, _WINDOW_SIDE), usable)
    if not _has_units(reference):
        notes.append(
            "The reference's units are unknown: trust the gains, not the absolute figures."
        )
    return Trial(
        "reference",
        rasters.result.source,
        reference.source,
        rasters.band_names,
        scale,
        read_windows(
            Path(rasters.result.source).name, boxes, reference_here, results, measured, results
        ),
        len(boxes),
        [*notes, sampling],
        Fit(shared.shift_m, shared.gains, shared.offsets),
        {} if source else {"consistency": "it needs the input; give --input"},
    )


def _fits(rasters: Rasters) -> tuple[Match, Match, list[str]]:
    """The match to the reference of the baselines and of the result, and how they were found."""
    result, reference = rasters.result, rasters.reference
    is_reference = _same_pixels(result, reference)
    if not is_reference:
        _check_finer(result, rasters.source)

    def own_match() -> Match:
        if is_reference:
            return Match((0.0, 0.0), (1.0,) * result.band_count, (0.0,) * result.band_count, 1.0)
        return measure_match(result, reference, blur_metres=_RESULT_BLUR_METRES)

    if rasters.source is None:
        match = own_match()
        derived = (
            "The result's input is not at hand, so cubic and linear start from the result blurred "
            "back to pixels three times its own; give --input for true baselines."
        )
        return match, match, [derived, _describe(match, "the result")]
    source = picked(rasters.source, rasters.source_places)
    try:
        match = measure_match(source, reference)
    except NoMatchError as error:
        own_match()  # raises if the reference is the one at fault
        raise InputError(
            source.source,
            f"does not show the ground of {result.source} in the same bands",
            "give --input the scene that the result was made from",
        ) from error
    notes = [f"Cubic and linear start from {source.source}.", _describe(match, "that input")]
    was_matched = "RSISR_MATCH" in rasters.tags
    if not (is_reference or was_matched) and (same := _in_units_of(result, match, source)):
        return match, same, notes
    why = "is the reference" if is_reference else "is not in its input's units or place"
    notes.append(f"The result {why}, so it has a fit of its own.")
    return match, own_match(), notes


def _check_finer(result: Scene, source: Scene | None) -> None:
    """Scored on coarse pixels, a raster that was never sharpened would beat every baseline."""
    metres = max(result.grid.pixel_metres)
    if metres >= _FINEST_LANDSAT_METRES:
        raise InputError(
            result.source,
            f"its pixels are {metres:.4g} m, as coarse as Landsat's",
            "give the result that rsisr upscale makes of it",
        )
    if source and metres > 0.9 * max(source.grid.pixel_metres):
        raise InputError(
            result.source,
            f"its pixels are {metres:.4g} m, as coarse as those of its input {source.source}",
            "give --input the scene that the result was made from",
        )


def _same_pixels(result: Scene, reference: Scene) -> bool:
    samples = result.pixels.sample.values, reference.pixels.sample.values
    return result.grid == reference.grid and np.array_equal(*samples)


def _in_units_of(result: Scene, match: Match, source: Scene) -> Match | None:
    """The input's match, for a result that may be stored in other units."""
    if not (_has_units(result) and _has_units(source)):
        return match if magnitude(result.pixels) is magnitude(source.pixels) else None
    new, old = Calibrated.to_reflectance(result), Calibrated.to_reflectance(source)
    per_reflectance = np.array(match.gains) / old.gains
    offsets = per_reflectance * (new.offsets - old.offsets) + match.offsets
    return replace(match, gains=tuple(per_reflectance * new.gains), offsets=tuple(offsets))


def _has_units(scene: Scene) -> bool:
    return bool(scene.scales) or magnitude(scene.pixels) is Magnitude.REFLECTANCE


def _describe(match: Match, fitted_on: str) -> str:
    east, north = match.shift_m
    return (
        f"One fit of gain, offset and shift ({east:+.1f} m east, {north:+.1f} m north) "
        f"was made on {fitted_on} and is shared."
    )


def _matched(raster: Raster, match: Match, truth: Calibrated) -> Calibrated:
    offsets = truth.gains * match.offsets + truth.offsets
    return Calibrated(raster, match.moved(raster.grid), truth.gains * match.gains, offsets)


def _coarsened(grid: Grid) -> Grid:
    """Landsat's grid for a result on this one: its pixel centres lie on pixel corners."""
    transform = grid.shifted(-0.5, -0.5).transform
    height, width = grid.height // SCALE, grid.width // SCALE
    return Grid(grid.crs, transform @ transform.scale(SCALE), height, width)
