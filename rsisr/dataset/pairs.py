"""Landsat and Sentinel-2 of the same ground and nearly the same date, cut into aligned patches."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import shapely
import torch
from msgspec.structs import replace
from numpy.typing import NDArray
from torch.nn import functional

from rsisr.align.match import Match, NoMatchError, measure_match
from rsisr.align.pan import fit_pan
from rsisr.align.sample import fine_grid, shared_box
from rsisr.dataset.inventory import Listing
from rsisr.dataset.patches import (
    Cause,
    CutJob,
    PairReport,
    Patch,
    flagged,
    reflectance,
    stored_reflectance,
)
from rsisr.dataset.simulate import SCALE, Sensor
from rsisr.dataset.store import Part
from rsisr.dataset.swir import SWIR_BANDS, at_20_m, halved, has_swir, read_whole
from rsisr.engine import PanGuide
from rsisr.errors import FetchError, InputError
from rsisr.grids.arrays import Raster, Values
from rsisr.grids.box import Box
from rsisr.grids.footprint import describe_extent, footprint
from rsisr.grids.lattice import pixel_mapping
from rsisr.grids.projection import LONLAT
from rsisr.grids.resampling import Regridded
from rsisr.readers import Scene

# Landsat pixels. Patches are read a square at a time, so that its decoded blocks stay in the cache.
_SQUARE = 680
# Two clear views of unchanged ground differ by less than this reflectance plus this share of it.
_ABSOLUTE, _RELATIVE = 0.02, 0.12
_MAX_CHANGED_SHARE = 0.01
# Cloud brightens every band, blue by at least this much.
_CLOUD_IN_BLUE = 0.08
_MAX_CLOUDY_SHARE = 0.001


@dataclass(frozen=True)
class Pair:
    landsat: Listing
    sentinel2: Listing
    days_apart: int | None
    shared: Box  # in Landsat's pixels
    corner: tuple[int, int]  # the row and column of any one patch


def find_pairs(
    landsats: list[Listing], sentinels: list[Listing], max_days: int, patch_size: int
) -> list[Pair]:
    """Every such pair. A product without a date is paired by its footprint alone."""
    grounds = [[footprint(s.grid, LONLAT) for s in sources] for sources in (landsats, sentinels)]
    touching = shapely.STRtree(grounds[1]).query(grounds[0], "intersects").T.tolist()
    pairs: list[Pair] = []
    too_far = []
    for landsat, sentinel in ((landsats[i], sentinels[j]) for i, j in sorted(touching)):
        days = abs(landsat.date - sentinel.date).days if landsat.date and sentinel.date else None
        if days is not None and days > max_days:
            too_far.append((days, landsat.path, sentinel.path))
        elif not (shared := shared_box(landsat.grid, sentinel.grid)).is_empty:
            corner = _patch_corner(landsat, shared, patch_size, pairs)
            pairs.append(Pair(landsat, sentinel, days, shared, corner))
    if pairs:
        return pairs
    if too_far:
        days, first, second = min(too_far)
        raise InputError(
            first,
            f"no pair is within {max_days} days; the nearest, with {second}, is {days} days apart",
            f"pass --max-days {days}, or add nearer dates",
        )
    extents = [describe_extent(shapely.union_all(ground)) for ground in grounds]
    raise InputError(
        landsats[0].path,
        f"no Landsat footprint ({extents[0]}) overlaps a Sentinel-2 one ({extents[1]})",
        "give products of the same place",
    )


def _patch_corner(landsat: Listing, shared: Box, size: int, earlier: list[Pair]) -> tuple[int, int]:
    """Patches of one place line up on all dates, so that few straddle two splits."""
    for other in earlier:
        if to_own := pixel_mapping(landsat.grid, other.landsat.grid):
            left, top = map(round, to_own @ (other.shared.left, other.shared.top))
            if not (Box(0, 0, *other.shared.shape).moved(top, left) & shared).is_empty:
                column, row = to_own @ other.corner[::-1]
                return round(row), round(column)
    # Centred, which leaves room for the shift on every side.
    height, width = shared.shape
    return shared.top + height % size // 2, shared.left + width % size // 2


def pair_job(pair: Pair, size: int) -> CutJob:
    landsat, sentinel = pair.landsat, pair.sentinel2
    name = f"{landsat.name}+{sentinel.name}"
    boxes = _patch_boxes(pair, size)
    report = PairReport(landsat.path, sentinel.path, pair.days_apart)
    return CutJob(
        len(boxes),
        {"landsat": landsat.path, "sentinel2": sentinel.path},
        repr((name, landsat.state, sentinel.state, pair.corner, size)),
        partial(_cut, pair, boxes, name, report),
        pair=report,
    )


def _patch_boxes(pair: Pair, size: int) -> list[Box]:
    tops, lefts = (
        range(start + (corner - start) % size, end - size + 1, size)
        for start, end, corner in zip(pair.shared[:2], pair.shared[2:], pair.corner, strict=True)
    )
    corners = sorted(product(tops, lefts), key=lambda at: (at[0] // _SQUARE, at[1] // _SQUARE))
    return [Box(0, 0, size, size).moved(*corner) for corner in corners]


def _cut(
    pair: Pair, boxes: list[Box], name: str, report: PairReport
) -> Iterator[Patch | Cause | PairReport]:
    with pair.landsat.open() as landsat, pair.sentinel2.open() as sentinel:
        try:
            match = measure_match(landsat, sentinel)
        except NoMatchError as error:
            yield replace(report, error=str(error))
            unmoved = Regridded(sentinel, fine_grid(landsat.grid, SCALE))
            for box in boxes:
                yield _unfit(landsat, sentinel, unmoved, box) or "change"
            return
        matched = _MatchedPair(landsat, sentinel, match)
        yield replace(
            report,
            shift_m=(round(match.shift_m[0], 2), round(match.shift_m[1], 2)),
            gains=match.gains,
            offsets=match.offsets,
            correlation=round(match.correlation, 3),
            pan=matched.pan_note,
        )
        if not boxes:
            yield "too_small"
        for box in boxes:
            yield matched.patch(f"{name}_{box.top}_{box.left}", box)


class _MatchedPair:
    """Landsat as it is, with its pan band and Sentinel-2 brought to its position and units."""

    def __init__(self, landsat: Scene, sentinel: Scene, match: Match) -> None:
        self.landsat, self.sentinel, self.match = landsat, sentinel, match
        self.aligned = Regridded(sentinel, match.moved(fine_grid(landsat.grid, SCALE)))
        self.pan, self.pan_note = _pan_guide(landsat)
        self.swir: list[tuple[Scene, Raster, Match]] = []
        if has_swir(landsat) and has_swir(sentinel):
            bands = ((landsat.further[band], sentinel.further[band]) for band in SWIR_BANDS)
            with suppress(NoMatchError):
                self.swir = [(own, at_20_m(fine), measure_match(own, fine)) for own, fine in bands]

    def patch(self, name: str, box: Box) -> Patch | Cause:
        landsat = self.landsat
        if cause := _unfit(landsat, self.sentinel, self.aligned, box):
            return cause
        (fine, valid), (coarse, known) = self.aligned.read(box.scaled(SCALE)), landsat.read(box)
        if not valid.all():
            return "nodata"
        high, low = _as_landsat(fine, self.match, landsat), reflectance(landsat, coarse)
        if cause := _disagreement(low, high):
            return cause
        arrays: dict[Part, NDArray[Any]] = {"high": high, "low": low, **self._swir(box)}
        if self.pan:
            pan, weight = self.pan.read(box, known, halo=1)
            if pan is not None and weight is None:  # it has no holes
                arrays["pan"] = reflectance(landsat, pan)[1:2]
        grid = landsat.grid.cropped(box)
        return Patch(name, grid, self.sentinel.date, stored_reflectance(arrays))

    def _swir(self, box: Box) -> dict[Part, NDArray[Any]]:
        """Each sensor's SWIR, if it has both bands throughout the patch."""
        own = [self.landsat.further[band] for band in SWIR_BANDS if has_swir(self.landsat)]
        coarse, fine = self.landsat.grid.cropped(box), self.aligned.grid.cropped(box.scaled(SCALE))
        low = [reflectance(band, v) for band in own if (v := read_whole(band, coarse)) is not None]
        high = [
            _as_landsat(values, match, band)
            for band, raster, match in self.swir
            if (values := read_whole(raster, halved(fine))) is not None
        ]
        found: dict[Part, list[Values]] = {"low_swir": low, "swir": high}
        return {part: np.concatenate(b) for part, b in found.items() if len(b) == len(SWIR_BANDS)}


def _pan_guide(landsat: Scene) -> tuple[PanGuide | None, str]:
    if landsat.pan is None:
        return None, landsat.origins["pan"]
    try:
        fit = fit_pan(landsat, landsat.pan)
    except FetchError:
        raise
    except InputError as error:
        return None, f"none: {error}"
    if fit is None:
        return None, "none: the scene has too little contrast to scale it"
    return PanGuide(Regridded(landsat.pan, fit.grid), fit.gain), "kept"


def _as_landsat(values: Values, match: Match, landsat: Scene) -> Values:
    """Sentinel-2's stored values as the reflectance that Landsat would give."""
    gains, offsets = np.array([match.gains, match.offsets], np.float32)[..., None, None]
    return reflectance(landsat, (values - offsets) / gains)


def _unfit(landsat: Scene, sentinel: Scene, aligned: Regridded, box: Box) -> Cause | None:
    under = aligned.mapping.source_box(box.scaled(SCALE)) & sentinel.grid.box
    if under.is_empty or not (landsat.read(box)[1].all() and sentinel.read(under)[1].all()):
        return "nodata"
    causes = {flagged(landsat, box), flagged(sentinel, under)} - {None}
    return "cloud" if "cloud" in causes else next(iter(causes), None)


def _disagreement(low: Values, high: Values) -> Cause | None:
    """Cloud or change that no QA layer flagged, from a matched pair's reflectance."""
    sensor = Sensor(noise=0.0, pan_noise=0.0)
    seen = sensor.observe(torch.from_numpy(high)[None], torch.Generator()).pixels[0]
    # The mean of 3 × 3 pixels forgives the sensors' different blur at sharp edges.
    first, second = (functional.avg_pool2d(view, 3, 1) for view in (torch.from_numpy(low), seen))
    difference = first - second
    is_white = (difference * difference[0] > 0).all(0) & (difference[0].abs() > _CLOUD_IN_BLUE)
    changed = (difference.abs() > _ABSOLUTE + _RELATIVE * (first + second).abs() / 2).any(0)
    if (is_white & changed).float().mean() > _MAX_CLOUDY_SHARE:
        return "cloud"
    return "change" if changed.float().mean() > _MAX_CHANGED_SHARE else None
