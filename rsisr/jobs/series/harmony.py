"""What makes the dates of two sensors one series: one position, and one gain and offset a band."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from rsisr.align.match import NoMatchError, match_scene, measure_shift
from rsisr.bands import CORE_BANDS, Band
from rsisr.jobs.series.crops import UNIT, Crop
from rsisr.jobs.series.cube import Cube, Gains
from rsisr.jobs.series.granules import LANDSAT, SENTINEL2
from rsisr.nets.hardware import own_settings
from rsisr.readers import Scene

PAIR_DAYS = 5
_MOST_PAIRS, _MOST_TRIES = 5, 15
_NEGLIGIBLE_METRES = 0.5  # less is not worth resampling Sentinel-2 for


def choose_reference(dates: Sequence[Crop]) -> Crop:
    """Sentinel-2 if there is any: of the clearest dates, the one in the middle."""
    finest = [crop for crop in dates if crop.kind == SENTINEL2] or dates
    clearest = [crop for crop in finest if crop.clear > max(c.clear for c in finest) - 1]
    return clearest[len(clearest) // 2]


def shift_to_reference(cube: Cube, crop: Crop, scene: Scene) -> tuple[float, float] | None:
    """Metres east and north by which a date must move. None if it matches the reference nowhere."""
    other = cube.record.crops[cube.record.reference or ""]
    if other.name == crop.name:
        return 0.0, 0.0
    with other.open(cube.crops) as reference, own_settings():
        if (other.kind, crop.kind) == (LANDSAT, SENTINEL2):  # the coarser is always the scene
            shift = (back := measure_shift(reference, scene)) and (-back[0], -back[1])
        elif other.kind == crop.kind:  # blurring only one would let changed crops pull the shift
            shift = measure_shift(scene, reference, blur_metres=0)
        else:
            shift = measure_shift(scene, reference)
    return (0.0, 0.0) if shift and np.hypot(*shift) < _NEGLIGIBLE_METRES else shift


def near_pairs(dates: Sequence[Crop], days: int) -> list[tuple[Crop, Crop]]:
    """Each Landsat date with its nearest Sentinel-2 within `days`; the clear and near first."""

    def rank(pair: tuple[Crop, Crop]) -> tuple[bool, int, float]:
        clear = min(crop.clear for crop in pair)
        return clear < 50, abs((pair[0].day - pair[1].day).days), -clear

    pairs = []
    for landsat in (crop for crop in dates if crop.kind == LANDSAT):
        near = [c for c in dates if c.kind == SENTINEL2 and abs((c.day - landsat.day).days) <= days]
        pairs += sorted(((landsat, other) for other in near), key=rank)[:1]
    return sorted(pairs, key=rank)


def fit_gains(cube: Cube) -> Gains | None:
    """The median of the best pairs' lines, so that one harvest between two dates does not count."""
    bands = [band for band in Band if band in (*CORE_BANDS, *cube.record.options.bands)]
    lines, used, anchors = [], [], None
    for pair in near_pairs(cube.dates, PAIR_DAYS)[:_MOST_TRIES]:
        with (
            pair[0].open(cube.crops, bands) as scene,
            pair[1].open(cube.crops, bands) as reference,
            own_settings(),
            suppress(NoMatchError),
        ):
            match = match_scene(scene, reference)
            lines.append([match.conversion(band) for band in scene.row_bands])
            used.append((pair[0].name, pair[1].name))
            rows = scene.row_bands
            if anchors is None:
                samples = (row for part in scene.parts for row in part.pixels.sample.values)
                anchors = np.array([np.percentile(row, 25) for row in samples]) + np.array(
                    [[0], [0.05 / UNIT]]
                )
        if len(used) == _MOST_PAIRS:
            break
    if anchors is None:
        return None
    # A gain and its offset err together, so it is two points of each line that are compared.
    gains, offsets = np.moveaxis(np.array(lines), -1, 0)[:, :, None]
    dark, bright = np.median(gains * anchors + offsets, axis=0)
    gain = (bright - dark) / (anchors[1] - anchors[0])
    fitted = zip(
        gain.round(5).tolist(), ((dark - gain * anchors[0]) * UNIT).round(5).tolist(), strict=True
    )
    return Gains(dict(zip(rows, fitted, strict=True)), tuple(used))
