"""Windows, which bound the memory, pooled into the scores of files, places and the whole."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby, pairwise
from statistics import fmean
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from rsisr.bands import CORE_BANDS
from rsisr.errors import InputError
from rsisr.evaluation import fsim, measures
from rsisr.evaluation.calibration import LEVELS, Calibration
from rsisr.evaluation.lpips import SMALLEST_SIDE, Lpips
from rsisr.evaluation.results import CUBIC, MEASURES, Evaluation, Fit, Form, Scores
from rsisr.grids.arrays import Floats, Mask, Values
from rsisr.grids.box import Box
from rsisr.grids.resampling import fill_gaps
from rsisr.pictures import stretch_limits, to_rgb

BORDER = 6  # input pixels that no score counts: every method has to guess there
SAMPLED_WINDOWS = 32
EXHIBIT_SIDE = 256
_EXHIBITS = 3
# VGG costs more than all the other measures together, so it sees a sample.
_LPIPS_WINDOWS, _LPIPS_SIDE = 16, 192
_FILL_REACH = 16
_SWIR_INDICES = ("nbr_error", "ndmi_error", "mndwi_error")
SIGMA_MEASURES = ("coverage", "top_tenth")

Picture = NDArray[np.uint8]
_Each = TypeVar("_Each")


@dataclass(frozen=True)
class Window:
    """The truth and every method's result, [bands, h, w], for one piece of ground."""

    file: str
    truth: Values
    valid: Mask
    results: dict[str, Values]
    # Each result blurred back to its input, less that input: [bands, valid input pixels].
    residuals: dict[str, Values] = field(default_factory=dict)
    place: str = ""
    sigmas: dict[str, Values] = field(default_factory=dict)  # of the results that have one

    def middle(self, side: int) -> "Window":
        """A copy of at most `side` × `side` pixels."""
        top, left = (max(0, length - side) // 2 for length in self.valid.shape)
        part = ..., slice(top, top + side), slice(left, left + side)
        results, sigmas = (
            {method: image[part].copy() for method, image in images.items()}
            for images in (self.results, self.sigmas)
        )
        truth, valid = self.truth[part].copy(), self.valid[part].copy()
        return Window(self.file, truth, valid, results, sigmas=sigmas)

    @property
    def detail(self) -> float:
        """Relative to the brightness, so that a cloud does not outrank a town."""
        steps = np.abs(np.diff(self.truth)) / (np.abs(self.truth[..., 1:]) + 0.02)
        return float((steps.mean(0) * self.valid[:, 1:]).sum())

    def true_colour(self, band_names: tuple[str, ...]) -> tuple[Picture, dict[str, Picture]]:
        """The truth and the results, all in the truth's stretch."""
        order = slice(None, None, -1 if band_names == CORE_BANDS[:3] else 1)  # three pass for RGB
        limits = stretch_limits(self.truth[order], self.valid)
        pictures = {m: to_rgb(r[order], limits, self.valid) for m, r in self.results.items()}
        return to_rgb(self.truth[order], limits, self.valid), pictures


def without_border(box: Box, border: int) -> Box:
    """A small box keeps its middle half."""
    return box.padded(-min(border, max(0, min(box.shape)) // 4))


def divide(box: Box, side: int) -> list[Box]:
    """Nearly equal parts, none longer than `side`."""
    if box.is_empty:
        return []
    rows, columns = (
        np.linspace(start, end, -((start - end) // side) + 1).round().astype(int).tolist()
        for start, end in ((box.top, box.bottom), (box.left, box.right))
    )
    return [
        Box(top, left, bottom, right)
        for top, bottom in pairwise(rows)
        for left, right in pairwise(columns)
    ]


def sample(boxes: list[Box], usable: Callable[[Box], Mask]) -> tuple[list[Box], str]:
    """A fixed, evenly spread choice of the boxes that hold data, and a note that says so."""
    chosen: list[Box] = []
    for tried, box in enumerate(spread(boxes)):
        if len(chosen) == SAMPLED_WINDOWS:
            height, width = box.shape
            return sorted(chosen), (
                f"Scored on a fixed sample: the {len(chosen)} windows with data among {tried} "
                f"spread over all {len(boxes)}, each about {height} × {width} pixels."
            )
        if usable(box).any():
            chosen.append(box)
    return sorted(chosen), "Scored on all the ground that has data."


def spread(things: Sequence[_Each]) -> Iterator[_Each]:
    """In steps of the golden ratio, so that however many are taken they cover the whole list."""
    places = np.arange(len(things)) * 0.6180339887 % 1
    return (things[index] for index in places.argsort().argsort())


@dataclass(frozen=True)
class Trial:
    """What one form of evaluation sets up. Its windows are made as they are scored, by file."""

    form: Form
    subject: str
    against: str
    band_names: tuple[str, ...]
    scale: float
    windows: Iterable[Window]
    window_count: int
    notes: list[str]
    fit: Fit | None = None
    unavailable: dict[str, str] = field(default_factory=dict)
    # The last bands that are SWIR at 20 m. If any are, the others only serve the indices.
    swir_count: int = 0
    left_out: tuple[str, ...] = SIGMA_MEASURES

    def index_rows(self, key: str) -> list[int] | None:
        names, wanted = self.band_names, measures.INDICES[key]
        return [names.index(band) for band in wanted] if {*wanted} <= {*names} else None

    @property
    def measure_keys(self) -> list[str]:
        keys = [measure.key for measure in MEASURES if measure.key not in _SWIR_INDICES]
        if self.swir_count:
            indices = filter(self.index_rows, _SWIR_INDICES)
            keys = ["gain_db", "psnr", "ssim", "rmse", *indices, *SIGMA_MEASURES]
        return [key for key in keys if key not in self.left_out]


class Pool:
    """Running means for one method on one file."""

    def __init__(self) -> None:
        self._sums: dict[str, Any] = defaultdict(float)
        self._weights: dict[str, float] = defaultdict(float)
        self._calibration: Calibration | None = None

    def add_sigma(self, errors: Values, sigmas: Values) -> None:
        self._calibration = self._calibration or Calibration(len(errors))
        self._calibration.add(errors, sigmas)

    def add(self, key: str, values: Floats, weights: Floats | None = None) -> None:
        """The last axis is averaged."""
        if values.size:
            self._sums[key] += (values if weights is None else values * weights).sum(-1, np.float64)
            self._weights[key] += values.shape[-1] if weights is None else weights.sum(dtype=float)

    def scores(self, scale: float) -> Scores:
        means = {key: total / self._weights[key] for key, total in self._sums.items()}
        band_mse, band_means = means.pop("squared_error"), means.pop("truth")
        if "consistency" in means:
            means["consistency"] = math.sqrt(means["consistency"].mean())
        means |= self._calibration.scores() if self._calibration else {}
        return {key: float(mean) for key, mean in means.items()} | {
            "psnr": measures.psnr(band_mse.mean()),
            "rmse": math.sqrt(band_mse.mean()),
            "ergas": measures.ergas(band_mse, band_means, scale),
        }


def score(trial: Trial, lpips: Lpips | None) -> tuple[Evaluation, list[Window]]:
    """The figures, and the most detailed windows to show beside them."""
    files: dict[str, dict[str, Scores]] = {}
    places: dict[str, set[str]] = defaultdict(set)
    exhibits: list[Window] = []
    pixels, lpips_step = 0, math.ceil(trial.window_count / _LPIPS_WINDOWS)
    numbered = enumerate(_without_gaps(trial.windows))
    for file, windows in groupby(numbered, lambda each: each[1].file):
        pools: dict[str, Pool] = defaultdict(Pool)
        for index, window in windows:
            places[window.place or file].add(file)
            _add_measures(pools, window, trial)
            if lpips and "lpips" in trial.measure_keys and index % lpips_step == 0:
                _add_lpips(pools, window.middle(_LPIPS_SIDE), trial.band_names, lpips)
            exhibits.append(window.middle(EXHIBIT_SIDE))
            exhibits = sorted(exhibits, key=lambda exhibit: -exhibit.detail)[:_EXHIBITS]
            pixels += int(window.valid.sum())
        files[file] = _file_scores(pools, trial.scale)
    if not pixels:
        raise InputError(
            trial.subject,
            f"shares no pixel with {trial.against} that is free of nodata and cloud",
            "give data that overlap on clear ground",
        )

    def mean_of(method: str, keys: Sequence[str]) -> Scores:
        by_place = (
            [files[name][method] for name in sorted(names) if method in files[name]]
            for names in places.values()
        )
        return _average([_average(found, keys) for found in by_place], keys)

    # The file that has the most methods has them in their order.
    methods = {m: None for file in sorted(files.values(), key=len, reverse=True) for m in file}
    scores = {method: mean_of(method, trial.measure_keys) for method in methods}
    curves = {m: mean_of(m, LEVELS) for m in methods if scores[m].get("coverage") is not None}
    gains = {
        name: {method: found["gain_db"] or 0.0 for method, found in file.items()}
        for name, file in files.items()
    }
    why = _band_needs(trial) | trial.unavailable
    unavailable = {
        key: why.get(key, "too few valid pixels lie together")
        for key in trial.measure_keys
        if all(found[key] is None for found in scores.values())
    }
    heading = trial.form, trial.subject, trial.against, len(files), pixels
    return Evaluation(
        *heading, scores, gains, unavailable, trial.notes, trial.fit, curves
    ), exhibits


def _without_gaps(windows: Iterable[Window]) -> Iterator[Window]:
    """Every image gets the truth's fill, so wide filters see neither a cliff nor a difference."""
    for window in windows:
        if window.valid.all():
            yield window
        elif window.valid.any():
            truth = fill_gaps(window.truth, window.valid, _FILL_REACH)
            results = {m: np.where(window.valid, r, truth) for m, r in window.results.items()}
            yield replace(window, truth=truth, results=results)


def _band_needs(trial: Trial) -> dict[str, str]:
    """The measures that the bands rule out, and why."""
    needs = {} if trial.index_rows("ndvi_error") else {"ndvi_error": "it needs red and NIR"}
    return needs if len(trial.band_names) > 1 else needs | {"sam": "it needs more than one band"}


def _add_measures(pools: dict[str, Pool], window: Window, trial: Trial) -> None:
    scored, keys = slice(-trial.swir_count, None), {*trial.measure_keys} - {*_band_needs(trial)}
    truth, valid = window.truth[scored], window.valid
    true_features = fsim.features(truth) if "fsim" in keys else None
    for method, every_band in window.results.items():
        pool, result = pools[method], every_band[scored]
        pool.add("truth", truth[:, valid])
        errors = (result - truth)[:, valid]
        pool.add("squared_error", errors**2)
        if method in window.sigmas:
            pool.add_sigma(errors, window.sigmas[method][scored][:, valid])
        if true_features:
            pool.add("fsim", *fsim.similarity(fsim.features(result), true_features, valid))
        for key in keys & measures.BY_PIXEL.keys():
            pool.add(key, measures.BY_PIXEL[key](result, truth, valid))
        for key in keys & measures.INDICES.keys():
            rows = trial.index_rows(key) or ()
            pool.add(key, measures.ndvi_errors(every_band, window.truth, valid, rows))
        if method in window.residuals:
            pool.add("consistency", window.residuals[method] ** 2)


def _add_lpips(
    pools: dict[str, Pool], window: Window, band_names: tuple[str, ...], lpips: Lpips
) -> None:
    if min(window.valid.shape) >= SMALLEST_SIDE and window.valid.any():
        truth, pictures = window.true_colour(band_names)
        distances = lpips.distances(list(pictures.values()), truth, window.valid)
        for method, distance in zip(pictures, distances, strict=True):
            pools[method].add("lpips", np.array([distance]), np.array([window.valid.sum()]))


def _file_scores(pools: dict[str, Pool], scale: float) -> dict[str, Scores]:
    found = {method: pool.scores(scale) for method, pool in pools.items()}
    baseline = found[CUBIC]["psnr"] or 0.0
    return {
        m: scores | {"gain_db": (scores["psnr"] or 0.0) - baseline} for m, scores in found.items()
    }


def _average(rows: list[Scores], keys: Sequence[str]) -> Scores:
    columns = {key: [value for row in rows if (value := row.get(key)) is not None] for key in keys}
    return {key: fmean(values) if values else None for key, values in columns.items()}
