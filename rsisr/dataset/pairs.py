"""Aligned patches of one Landsat and Sentinel-2 pair."""

from collections.abc import Iterator
from functools import partial
from itertools import product

import numpy as np
from msgspec.structs import replace

from rsisr.align.match import Match, NoMatchError, measure_match
from rsisr.align.sample import fine_grid
from rsisr.dataset.pairing import Pair
from rsisr.dataset.parts import Cause, Job, PairReport, Patch, reflectance, stored_reflectance
from rsisr.dataset.screening import disagreement, flagged
from rsisr.dataset.simulate import SCALE
from rsisr.grids.box import Box
from rsisr.grids.resampling import Regridded
from rsisr.readers import Scene, open_scene, open_sentinel2

# Landsat pixels. Patches are read a square at a time, so that its decoded blocks stay in the cache.
_SQUARE = 680


def pair_job(pair: Pair, size: int) -> Job:
    landsat, sentinel = pair.landsat, pair.sentinel2
    name = f"{landsat.name}+{sentinel.name}"
    boxes = _patch_boxes(pair, size)
    report = PairReport(landsat.path, sentinel.path, pair.days_apart)
    return Job(
        len(boxes),
        {"landsat": landsat.path, "sentinel2": sentinel.path},
        repr((name, landsat.state, sentinel.state, pair.corner, size)),
        partial(_cut, pair, boxes, name, report),
        pair=report,
    )


def _cut(
    pair: Pair, boxes: list[Box], name: str, report: PairReport
) -> Iterator[Patch | Cause | PairReport]:
    with open_scene(pair.landsat.path) as landsat, open_sentinel2(pair.sentinel2.path) as sentinel:
        try:
            match = measure_match(landsat, sentinel)
        except NoMatchError as error:
            yield replace(report, error=str(error))
            unmoved = Regridded(sentinel, fine_grid(landsat.grid, SCALE))
            for box in boxes:
                yield _unfit(landsat, sentinel, unmoved, box) or "change"
            return
        yield replace(
            report,
            shift_m=(round(match.shift_m[0], 2), round(match.shift_m[1], 2)),
            gains=match.gains,
            offsets=match.offsets,
            correlation=round(match.correlation, 3),
        )
        if not boxes:
            yield "too_small"
        aligned = Regridded(sentinel, match.moved(fine_grid(landsat.grid, SCALE)))
        for box in boxes:
            cause = _unfit(landsat, sentinel, aligned, box)
            yield cause or _patch(f"{name}_{box.top}_{box.left}", landsat, aligned, match, box)


def _unfit(landsat: Scene, sentinel: Scene, aligned: Regridded, box: Box) -> Cause | None:
    under = aligned.mapping.source_box(box.scaled(SCALE)) & sentinel.grid.box
    if under.is_empty or not (landsat.read(box)[1].all() and sentinel.read(under)[1].all()):
        return "nodata"
    causes = {flagged(landsat, box), flagged(sentinel, under)} - {None}
    return "cloud" if "cloud" in causes else next(iter(causes), None)


def _patch(name: str, landsat: Scene, aligned: Regridded, match: Match, box: Box) -> Patch | Cause:
    values, valid = aligned.read(box.scaled(SCALE))
    if not valid.all():
        return "nodata"
    gains, offsets = np.array([match.gains, match.offsets], np.float32)[..., None, None]
    low = reflectance(landsat, landsat.read(box)[0])
    high = reflectance(landsat, (values - offsets) / gains)
    return disagreement(low, high) or Patch(
        name, landsat.grid.cropped(box), stored_reflectance(high), stored_reflectance(low)
    )


def _patch_boxes(pair: Pair, size: int) -> list[Box]:
    tops, lefts = (
        range(start + (corner - start) % size, end - size + 1, size)
        for start, end, corner in zip(pair.shared[:2], pair.shared[2:], pair.corner, strict=True)
    )
    corners = sorted(product(tops, lefts), key=lambda at: (at[0] // _SQUARE, at[1] // _SQUARE))
    return [Box(0, 0, size, size).moved(*corner) for corner in corners]
