"""Co-registration of a scene to a finer reference, and the conversion to its units."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import torch
from torch import Tensor

from rsisr.align.sample import Clear, NoMatchError, Sample, sample_windows, shared_box
from rsisr.align.shift import DETAIL, EDGES, Alignment, align, local_mean, moved, weighted_sum
from rsisr.bands import CORE_BANDS, Band
from rsisr.errors import InputError
from rsisr.grids.footprint import describe
from rsisr.grids.grid import Grid
from rsisr.nets.optics import BLUR_METRES
from rsisr.readers.scene import Scene

__all__ = ["Match", "NoMatchError", "match_scene", "measure_match", "measure_shift"]

NEAR_DAYS = 15  # further apart, fitted gains would copy the reference's season

_WINDOWS, _QUICK_WINDOWS = 36, 12
_REACH_METRES = 120
# Unrelated ground correlates by about 7 / √pixels at the best of the shifts tried.
_CHANCE = 11.0
_MIN_CORRELATION = 0.15

_FITTING_ROUNDS = 6
# In coarse pixels: outliers are found on a slight blur, and the line is fitted on a strong one.
_SCREENING_BLUR, _FITTING_BLUR = 1.0, 3.0
# In median misfits. Tukey's usual cut, at 4.7 standard deviations, is 7.
_TUKEY_CUT = 6.0

# What calibration explains, in reflectance: a gain, and a difference of typical values that is
# absolute plus relative. Between TOA and surface reflectance, path radiance in blue adds to both.
_MAX_GAIN, _MAX_DIFFERENCE, _MAX_RELATIVE_DIFFERENCE = 1.4, 0.012, 0.12
_MAX_PATH_REFLECTANCE, _SAME_LEVEL_PATH_REFLECTANCE = 0.12, 0.03
_SCATTERING_EXPONENT = 3.5  # of wavelength: between Rayleigh's and aerosol's
_MAX_GAIN_PER_PATH_REFLECTANCE = 5.0
_UNCHANGED_CORRELATION = 0.7  # in every band, where unknown units leave no other check

Conversion = tuple[float, float]  # a gain and an offset


@dataclass(frozen=True)
class Match:
    # Features in the reference lie this far east and north of the same features in the scene.
    shift_m: tuple[float, float]
    # reference ≈ gain × scene + offset, for each band of `scene.read` that is fitted or written
    gains: tuple[float, ...]
    offsets: tuple[float, ...]
    # Of local detail after the shift, averaged over the clear ground that has any.
    correlation: float
    summary: str = ""
    conversions: Mapping[Band, Conversion] = field(default_factory=dict)

    def moved(self, grid: Grid) -> Grid:
        """A grid of the scene, moved to where the reference has the same ground."""
        return moved(grid, *self.shift_m)

    def conversion(self, band: Band) -> Conversion:
        """From a core or further band of the scene to the units of the reference's core bands."""
        return self.conversions[band]


class _Line(NamedTuple):
    gain: float
    offset: float
    typical: float  # the scene's median where the line was fitted


class _Registration:
    """The sample of the bands that two rasters share, and its alignment."""

    def __init__(
        self,
        scene: Scene,
        reference: Scene,
        count: int = _WINDOWS,
        blur_metres: float = BLUR_METRES,
        sigmas: tuple[float, float] = DETAIL,
    ) -> None:
        self.scene, self.reference = scene, reference
        self.rows = _common_rows(scene, reference)
        shared = shared_box(scene.grid, reference.grid)
        if shared.is_empty:
            raise NoMatchError(
                reference.source,
                f"lies at {describe(reference.grid)}, away from {scene.source} at "
                f"{describe(scene.grid)}",
                "give a reference of the same place",
            )
        ratio = max(scene.grid.pixel_metres) / max(reference.grid.pixel_metres)
        sample = sample_windows(
            scene,
            Clear(reference, list(self.rows.values())),
            shared,
            count=count,
            factor=min(max(round(ratio), 1), 3),
            blur_metres=blur_metres,
            reach_metres=_REACH_METRES,
            rows=list(self.rows),
        )
        if sample is None:
            raise NoMatchError(
                reference.source,
                f"shares too little ground with {scene.source} that is free of cloud, shadow and "
                "nodata in both",
                "give a clearer reference, or one that overlaps more",
            )
        self.sample, self.found = sample, align(sample, scene.reflectance_per_unit, sigmas)
        self.shift_m = self.found.metres(scene.grid)
        chance = _CHANCE / math.sqrt(self.found.textured_pixels + 1)
        if not max(self.found.band_correlations) > max(_MIN_CORRELATION, chance):
            raise self._mismatch()

    def fit(self) -> dict[int, _Line]:
        """The line of each of the scene's rows that the reference has too."""
        lines = _fit_lines(self.sample, self.found)
        if not all(0 < line.gain < math.inf for line in lines):
            raise self._mismatch()
        return dict(zip(self.rows, lines, strict=True))

    def _mismatch(self) -> NoMatchError:
        return NoMatchError(
            self.reference.source,
            f"does not show the same ground as {self.scene.source} within {_REACH_METRES} m "
            f"(correlation {self.found.correlation:.2f})",
            "check the band order, or give a clearer reference of a nearer date",
        )


def measure_shift(
    scene: Scene, reference: Scene, *, blur_metres: float = BLUR_METRES
) -> tuple[float, float] | None:
    """Metres east and north from the scene's features to the reference's, of any date.

    None if the two share no clear ground that matches.
    """
    try:
        return _Registration(scene, reference, _QUICK_WINDOWS, blur_metres, EDGES).shift_m
    except NoMatchError:
        return None


def measure_match(scene: Scene, reference: Scene, *, blur_metres: float = BLUR_METRES) -> Match:
    """The shift, and fitted gains whatever the dates. The reference has all the scene's bands.

    `blur_metres` is the σ of the Gaussian that makes the reference look like the scene.
    """
    registration = _Registration(scene, reference, blur_metres=blur_metres)
    if len(registration.rows) < scene.band_count:
        raise _other_bands(scene, reference)
    gains, offsets, _ = zip(*registration.fit().values(), strict=True)
    return Match(registration.shift_m, gains, offsets, registration.found.correlation)


def match_scene(scene: Scene, reference: Scene) -> Match:
    """The shift from any date, and gains that never carry the reference's season over."""
    days = abs((scene.date - reference.date).days) if scene.date and reference.date else None
    is_far = days is not None and days > NEAR_DAYS
    registration = _Registration(scene, reference, sigmas=EDGES if is_far else DETAIL)
    lines = {} if is_far else registration.fit()
    if days is None:
        _check_calibration(registration, lines)
    # A band that is not written needs no conversion, and may have no units for one.
    core = {
        row: lines[row][:2] if row in lines else _by_units(scene, row, reference, registration.rows)
        for row in range(scene.band_count)
        if row in lines or row in scene.written_rows
    }
    named = {band: row for row, band in enumerate(scene.bands or ()) if row in core}
    conversions = {band: core[row] for band, row in named.items()}
    unfitted = [band for band, row in named.items() if row not in lines]
    for band, further in scene.further.items():
        fitted = None if is_far else _fit_further(scene, reference, band, days is not None)
        conversions[band] = fitted or _by_units(further, 0, reference)
        unfitted += [] if fitted else [band]

    east, north = registration.shift_m
    apart = "a date is unknown" if days is None else f"{days} day{'s' * (days != 1)} apart"
    done = "converted by units alone" if is_far else "gains and offsets fitted"
    summary = f"moved {east:z.1f} m east and {north:z.1f} m north; {done} ({apart})"
    if unfitted and not is_far:
        summary += f"; {', '.join(unfitted)} converted by units alone"
    gains, offsets = zip(*core.values(), strict=True)
    return Match(
        registration.shift_m, gains, offsets, registration.found.correlation, summary, conversions
    )


def _common_rows(scene: Scene, reference: Scene) -> dict[int, int]:
    """From each row of the scene to the reference's row of the same band."""
    if scene.bands and reference.bands:
        theirs = reference.bands
        rows = {row: theirs.index(band) for row, band in enumerate(scene.bands) if band in theirs}
    else:
        same_count = scene.band_count == reference.band_count
        rows = {row: row for row in range(scene.band_count) if same_count}
    if not rows:
        raise _other_bands(scene, reference)
    return rows


def _other_bands(scene: Scene, reference: Scene) -> InputError:
    theirs, ours = (
        ", ".join(raster.bands) if raster.bands else f"{raster.band_count} bands"
        for raster in (reference, scene)
    )
    cause = f"has {theirs}, but {scene.source} has {ours}"
    return InputError(reference.source, cause, "give the same bands of both")


def _units(scene: Scene, row: int) -> Conversion:
    """To reflectance."""
    if not scene.scales:
        raise InputError(
            scene.source,
            "its units are unknown, and gains are fitted only to the same band of a reference "
            f"within {NEAR_DAYS} days",
            "give a scene's units with --scale and --offset, and a reference's in its tags",
        )
    return scene.scales[row], scene.offsets[row] if scene.offsets else 0.0


def _by_units(
    scene: Scene, row: int, reference: Scene, rows: Mapping[int, int] | None = None
) -> Conversion:
    scale, offset = _units(scene, row)
    their_scale, their_offset = _units(reference, (rows or {}).get(row, 0))
    return scale / their_scale, (offset - their_offset) / their_scale


def _fit_further(scene: Scene, reference: Scene, band: Band, is_dated: bool) -> Conversion | None:
    """None where the reference lacks the band, or it does not match."""
    if band not in reference.further:
        return None
    own, theirs = (
        replace(whole.further[band], qa=whole.qa)
        if whole.further[band].grid == whole.grid
        else whole.further[band]
        for whole in (scene, reference)
    )
    try:
        registration = _Registration(own, theirs)
        lines = registration.fit()
    except NoMatchError:
        return None
    if not is_dated:
        _check_calibration(registration, lines)
    gain, offset = _by_units(theirs, 0, reference) if theirs.scales and reference.scales else (1, 0)
    return gain * lines[0].gain, gain * lines[0].offset + offset


def _check_calibration(registration: _Registration, lines: Mapping[int, _Line]) -> None:
    """Without dates, only the pixels can show that the ground has not changed."""
    scene, reference = registration.scene, registration.reference
    if scene.scales and reference.scales:
        is_explained = _is_calibration(registration, lines)
    else:
        is_explained = min(registration.found.band_correlations) > _UNCHANGED_CORRELATION
    if not is_explained:
        raise NoMatchError(
            reference.source,
            f"differs from {scene.source} by more than calibration explains, as another season "
            f"would, and {(reference if scene.date else scene).source} has no date",
            "put the acquisition date in each file's name, as in scene_20200710.tif",
        )


def _is_calibration(registration: _Registration, lines: Mapping[int, _Line]) -> bool:
    """Whether the sensors' tolerance and some amount of path radiance account for every line."""
    scene, reference = registration.scene, registration.reference
    is_same_level = scene.level is not None and scene.level == reference.level
    most = _SAME_LEVEL_PATH_REFLECTANCE if is_same_level else _MAX_PATH_REFLECTANCE
    paths = torch.linspace(-most, most, 49)  # the reference's less the scene's, in blue
    fits = torch.ones_like(paths, dtype=torch.bool)
    bands = scene.bands or CORE_BANDS
    for row, line in lines.items():
        scale, offset = _units(scene, row)
        their_scale, their_offset = _units(reference, registration.rows[row])
        ours = line.typical * scale + offset
        theirs = (line.gain * line.typical + line.offset) * their_scale + their_offset
        path = paths * (Band.BLUE.micrometres / bands[row].micrometres) ** _SCATTERING_EXPONENT
        tolerance = _MAX_DIFFERENCE + _MAX_RELATIVE_DIFFERENCE * max(ours, theirs, 0)
        fits &= (theirs - ours - path).abs() < tolerance
        gain = line.gain * their_scale / scale
        fits &= max(gain, 1 / gain) < _MAX_GAIN + _MAX_GAIN_PER_PATH_REFLECTANCE * path.abs()
    return bool(fits.any())


def _fit_lines(sample: Sample, alignment: Alignment) -> list[_Line]:
    """A robust regression of the reference on the scene, for each band."""
    seen, covered = sample.degraded(alignment.rows, alignment.columns)
    mask = covered * sample.coarse_valid
    x, y = (local_mean(image, mask, _SCREENING_BLUR) for image in (sample.coarse, seen))
    # Ground whose detail agrees sets the start and the tolerance, so cloud may be the majority.
    agreement = (alignment.agreement * alignment.contrast).amax(1)
    trusted = agreement >= min(0.8, 0.8 * float(agreement.max()))
    gains = 1 / alignment.gains
    offsets = _median(y - gains * x, trusted)
    least = 1e-3 * _median((y - _median(y, trusted)).abs(), trusted) + 1e-20
    for _ in range(_FITTING_ROUNDS):
        misfit = (y - gains * x - offsets).abs()
        excess = (misfit / (_TUKEY_CUT * _median(misfit, trusted) + least)).amax(1, keepdim=True)
        weights = mask * (1 - excess**2).clamp_min(0) ** 2
        blurred = (local_mean(image, weights, _FITTING_BLUR) for image in (sample.coarse, seen))
        gains, offsets = _least_squares(*blurred, weights=weights)
    columns = (part.flatten().tolist() for part in (gains, offsets, _median(x, trusted)))
    return [_Line(*line) for line in zip(*columns, strict=True)]


def _median(values: Tensor, where: Tensor) -> Tensor:
    return values.movedim(1, 0)[:, where].median(1).values.view(1, -1, 1, 1)


def _least_squares(*pair: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    x, y = (values.to(torch.float64) for values in pair)
    weights = weights / weights.sum()
    x_mean, y_mean = weighted_sum(x, weights), weighted_sum(y, weights)
    x, y = x - x_mean, y - y_mean
    gains = weighted_sum(x * y, weights) / weighted_sum(x * x, weights)
    return gains.float(), (y_mean - gains * x_mean).float()
