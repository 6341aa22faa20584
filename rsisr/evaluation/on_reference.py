"""A finished result scored against a finer reference raster."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rsisr.align.match import Match, NoMatchError, measure_match
from rsisr.align.sample import Clear, shared_box
from rsisr.bands import Band
from rsisr.dataset.simulate import SCALE, SWIR_BLUR_METRES
from rsisr.dataset.swir import at_20_m
from rsisr.errors import InputError
from rsisr.evaluation.methods import Methods
from rsisr.evaluation.opening import BandGroup, Comparison
from rsisr.evaluation.results import Fit
from rsisr.evaluation.scoring import BORDER, Trial, divide, sample, without_border
from rsisr.evaluation.views import (
    LANDSAT_BLUR,
    Blurred,
    Calibrated,
    Mixed,
    Stacked,
    Upscaled,
    read_windows,
    scene_of,
)
from rsisr.grids.arrays import Floats, Mask, Raster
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
_SIGMA_NOTE = "σ covers lost detail only; these errors also hold what differs between two sensors."


class _Fitted(NamedTuple):
    """A group's rasters, in the reference's position and reflectance."""

    truth: Raster
    results: dict[str, Raster]
    source: Raster | None
    fit: Fit
    notes: list[str]
    result_gains: Floats  # reflectance per stored unit of each of the result's bands


def reference_trials(
    comparison: Comparison, baselines: Methods, sigma: Scene | None
) -> dict[str, Trial]:
    """The 10 m bands on the result's own pixels, and SWIR on the reference's 20 m ones."""
    groups, whole = comparison.groups, comparison.result
    coarse = comparison.source or Blurred(whole, _coarsened(whole.grid), LANDSAT_BLUR)
    upscaled = _upscaled(coarse, comparison.bands, whole.band_count, baselines)
    fitted = [_fitted(group, upscaled, whole.band_count) for group in groups]
    first, reference = fitted[0], groups[0].reference

    def trial(
        truth: Raster,
        results: Mapping[str, Raster],
        source: Raster | None,
        sigmas: Mapping[str, Raster] = {},
    ) -> Trial:
        def usable(box: Box) -> Mask:
            valid = results[RESULT].read(box)[1]
            return valid & truth.read(box)[1] if valid.any() else valid

        scale = float(np.mean(PixelMap(truth.grid, coarse.grid).steps))
        shared = shared_box(truth.grid, reference.grid) & shared_box(
            truth.grid, first.results[RESULT].grid
        )
        inside = without_border(shared, round(BORDER * scale))
        boxes, sampling = sample(divide(inside, _WINDOW_SIDE), usable)
        file = Path(whole.source).name
        windows = read_windows(file, boxes, truth, results, source, results, sigmas)
        notes = [*first.notes, *comparison.notes, sampling]
        why = {} if source else {"consistency": "it needs the input; give --input"}
        heading = whole.source, reference.source, groups[0].names, scale
        found = Trial("reference", *heading, windows, len(boxes), notes, first.fit, why)
        return replace(found, notes=[*notes, _SIGMA_NOTE], left_out=()) if sigmas else found

    if sigma and groups[0].is_swir:
        raise InputError(
            sigma.source, "is for 10 m pixels, and SWIR is scored at 20 m", "drop --uncertainty"
        )
    trials = {}
    if not groups[0].is_swir:
        truth = Regridded(first.truth, first.results[RESULT].grid)
        sigmas = {}
        if sigma:
            picked = Mixed.picking(sigma, groups[0].rows, whole.band_count)
            gains = first.result_gains
            sigmas[RESULT] = Calibrated(picked, truth.grid, gains, np.zeros_like(gains))
        trials[""] = trial(truth, first.results, first.source, sigmas)
    if count := sum(group.is_swir for group in groups):
        swir = [at_20_m(each.truth) for each in fitted[-count:]]

        def reduced(rasters: list[Raster]) -> list[Raster]:
            return [Blurred(raster, swir[-1].grid, SWIR_BLUR_METRES / 20) for raster in rasters]

        results = {m: Stacked(reduced([each.results[m] for each in fitted])) for m in first.results}
        found = trial(
            Stacked(reduced([each.truth for each in fitted[:-count]]) + swir), results, None
        )
        trials["swir"] = replace(
            found,
            against=f"the SWIR of {reference.source}",
            band_names=tuple(name for group in groups for name in group.names),
            notes=["The results are reduced to 20 m.", *found.notes[-1 if trials else 0 :]],
            fit=fitted[-1].fit,
            swir_count=count,
        )
    return trials


def _upscaled(
    coarse: Raster, bands: tuple[Band, ...] | None, count: int, methods: Methods
) -> dict[str, Raster]:
    if bands:
        scene = coarse if isinstance(coarse, Scene) else scene_of(coarse, coarse.grid, bands)
        return {name: Upscaled(scene, method) for name, method in methods.items()}
    # Bands of unknown colour each pass alone.
    single = (Mixed.picking(coarse, [row], count) for row in range(count))
    scenes = [scene_of(band, coarse.grid, [Band.GREEN]) for band in single]
    return {n: Stacked([Upscaled(each, m) for each in scenes]) for n, m in methods.items()}


def _fitted(group: BandGroup, upscaled: dict[str, Raster], count: int) -> _Fitted:
    shared, own, notes = _fits(group)
    truth = Calibrated.to_reflectance(group.reference, Clear(group.reference))
    results: dict[str, Raster] = {
        name: _matched(Mixed.picking(raster, group.rows, count), shared, truth)
        for name, raster in upscaled.items()
    }
    results[RESULT] = result = _matched(group.result, own, truth)
    if not _has_units(group.reference):
        notes.append("The reference's units are unknown: trust the gains, not the other figures.")
    source = _matched(group.source, shared, truth) if group.source else None
    fit = Fit(shared.shift_m, shared.gains, shared.offsets)
    return _Fitted(truth, results, source, fit, notes, result.gains)


def _fits(group: BandGroup) -> tuple[Match, Match, list[str]]:
    """The match to the reference of the baselines and of the result, and how they were found."""
    result, reference = group.result, group.reference
    is_reference = _same_pixels(result, reference)
    if not is_reference:
        _check_finer(result, group.source)

    def own_match() -> Match:
        if is_reference:
            return Match((0.0, 0.0), (1.0,) * result.band_count, (0.0,) * result.band_count, 1.0)
        return measure_match(result, reference, blur_metres=_RESULT_BLUR_METRES)

    if group.source is None:
        match = own_match()
        derived = (
            "The result's input is not at hand, so cubic and linear start from the result blurred "
            "back to pixels three times its own; give --input for true baselines."
        )
        return match, match, [derived, _describe(match, "the result")]
    source = group.source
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
    was_matched = "RSISR_MATCH" in result.tags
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
