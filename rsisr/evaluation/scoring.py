"""Windows pooled into the scores of their file, and files averaged."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

import numpy as np

from rsisr.errors import InputError
from rsisr.evaluation import fsim, measures
from rsisr.evaluation.exhibits import Exhibit, true_colour
from rsisr.evaluation.lpips import SMALLEST_SIDE, Lpips
from rsisr.evaluation.results import CUBIC, MEASURES, Evaluation, Fit, Form, Scores
from rsisr.evaluation.windows import Window
from rsisr.grids.arrays import Floats
from rsisr.grids.resampling import fill_gaps
from rsisr.readers.sensors import COLOURS

# VGG costs more than all the other measures together, so it sees a sample.
_LPIPS_WINDOWS, _LPIPS_SIDE = 16, 192
_EXHIBITS = 3
_FILL_REACH = 16


@dataclass(frozen=True)
class Trial:
    """What one form of evaluation sets up. Its windows are made as they are scored."""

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


class Pool:
    """Running means for one method on one file."""

    def __init__(self) -> None:
        self._sums: dict[str, Any] = defaultdict(float)
        self._weights: dict[str, float] = defaultdict(float)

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
        return {key: float(mean) for key, mean in means.items()} | {
            "psnr": measures.psnr(band_mse.mean()),
            "rmse": math.sqrt(band_mse.mean()),
            "ergas": measures.ergas(band_mse, band_means, scale),
        }


def score(trial: Trial, lpips: Lpips | None) -> tuple[Evaluation, list[Exhibit]]:
    """The figures, and the most detailed windows to show beside them."""
    pools: dict[str, dict[str, Pool]] = defaultdict(lambda: defaultdict(Pool))
    exhibits: list[Exhibit] = []
    pixels, lpips_step = 0, math.ceil(trial.window_count / _LPIPS_WINDOWS)
    for index, window in enumerate(_without_gaps(trial.windows)):
        _add_measures(pools[window.file], window, trial.band_names)
        if lpips and index % lpips_step == 0:
            _add_lpips(pools[window.file], window.middle(_LPIPS_SIDE), trial.band_names, lpips)
        exhibits.append(Exhibit.of(window, trial.band_names))
        exhibits = sorted(exhibits, key=lambda exhibit: -exhibit.detail)[:_EXHIBITS]
        pixels += int(window.valid.sum())
    if not pixels:
        raise InputError(
            trial.subject,
            f"shares no pixel with {trial.against} that is free of nodata and cloud",
            "give data that overlap on clear ground",
        )
    files = {name: _file_scores(methods, trial.scale) for name, methods in pools.items()}
    scores = {
        method: _average([file[method] for file in files.values()])
        for method in exhibits[0].window.results
    }
    gains = {
        name: {method: found["gain_db"] or 0.0 for method, found in file.items()}
        for name, file in files.items()
    }
    why = _band_needs(trial.band_names) | trial.unavailable
    unavailable = {
        key: why.get(key, "too few valid pixels lie together")
        for key, value in scores[CUBIC].items()
        if value is None
    }
    heading = trial.form, trial.subject, trial.against, len(files), pixels
    return Evaluation(*heading, scores, gains, unavailable, trial.notes, trial.fit), exhibits


def _without_gaps(windows: Iterable[Window]) -> Iterator[Window]:
    """Every image gets the truth's fill, so wide filters see neither a cliff nor a difference."""
    for window in windows:
        if window.valid.all():
            yield window
        elif window.valid.any():
            truth = fill_gaps(window.truth, window.valid, _FILL_REACH)
            results = {m: np.where(window.valid, r, truth) for m, r in window.results.items()}
            yield Window(window.file, truth, window.valid, results, window.residuals)


def _band_needs(band_names: tuple[str, ...]) -> dict[str, str]:
    """The measures that these bands rule out, and why."""
    needs = {} if band_names == COLOURS else {"ndvi_error": "it needs blue, green, red and NIR"}
    return needs if len(band_names) > 1 else needs | {"sam": "it needs more than one band"}


def _add_measures(pools: dict[str, Pool], window: Window, band_names: tuple[str, ...]) -> None:
    truth, valid, ruled_out = window.truth, window.valid, _band_needs(band_names)
    true_features = fsim.features(truth)
    for method, result in window.results.items():
        pool = pools[method]
        pool.add("truth", truth[:, valid])
        pool.add("squared_error", (result - truth)[:, valid] ** 2)
        pool.add("fsim", *fsim.similarity(fsim.features(result), true_features, valid))
        for key, measure in measures.BY_PIXEL.items():
            if key not in ruled_out:
                pool.add(key, measure(result, truth, valid))
        if method in window.residuals:
            pool.add("consistency", window.residuals[method] ** 2)


def _add_lpips(
    pools: dict[str, Pool], window: Window, band_names: tuple[str, ...], lpips: Lpips
) -> None:
    if min(window.valid.shape) >= SMALLEST_SIDE and window.valid.any():
        truth, pictures = true_colour(window, band_names)
        distances = lpips.distances(list(pictures.values()), truth, window.valid)
        for method, distance in zip(pictures, distances, strict=True):
            pools[method].add("lpips", np.array([distance]), np.array([window.valid.sum()]))


def _file_scores(pools: dict[str, Pool], scale: float) -> dict[str, Scores]:
    found = {method: pool.scores(scale) for method, pool in pools.items()}
    baseline = found[CUBIC]["psnr"] or 0.0
    return {
        m: scores | {"gain_db": (scores["psnr"] or 0.0) - baseline} for m, scores in found.items()
    }


def _average(files: list[Scores]) -> Scores:
    columns = {m.key: [v for file in files if (v := file.get(m.key)) is not None] for m in MEASURES}
    return {key: fmean(values) if values else None for key, values in columns.items()}
