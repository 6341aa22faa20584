"""Pieces of single rasters, whose coarse side is made during training."""

import math
from collections.abc import Iterator
from functools import partial
from itertools import pairwise, product
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from rsisr.dataset.inventory import Listing
from rsisr.dataset.patches import Cause, CutJob, Patch, flagged, reflectance, stored_reflectance
from rsisr.dataset.store import SPLITS, Part, Split
from rsisr.dataset.swir import SWIR_BANDS, at_20_m, halved, has_swir, read_whole
from rsisr.grids.box import Box

_LARGEST_SIDE = 512
_LARGEST_TEST_SIDE = 1536  # the published measure scores whole files
_LARGEST_VALUES = 1 << 24  # in a piece of many bands
# Little ground is cut finer, to about this many pieces, so that it can be split.
_ENOUGH_PIECES = 20
# In coarse pixels: the finest cut, and the smallest file that is of any use.
_FINEST_CUT, _SMALLEST_SIDE = 64, 8
_SPLIT_FOLDERS: dict[str, Split] = {split: split for split in SPLITS}
_SPLIT_FOLDERS |= {"valid": "val", "validation": "val"}

PieceKind = Literal["simulated", "images"]


def piece_jobs(kind: PieceKind, root: Path, sources: list[Listing], scale: int) -> list[CutJob]:
    splits = [_folder_split(root, source) for source in sources]
    side = min(_LARGEST_SIDE, math.isqrt(_LARGEST_VALUES // sources[0].bands))
    if not set(splits) >= set(SPLITS):
        area = sum(source.grid.box.area for source in sources)
        side = min(side, max(math.isqrt(area // _ENOUGH_PIECES), _FINEST_CUT * scale))
    sides = [_LARGEST_TEST_SIDE if (kind, s) == ("simulated", "test") else side for s in splits]
    jobs = [
        CutJob(
            math.prod(len(_spans(length, side)) for length in source.grid.box.shape),
            {"source": source.path},
            repr((kind, source.name, source.state, side, scale)),
            partial(_cut, kind, source, side, scale),
            split,
        )
        for source, split, side in zip(sources, splits, sides, strict=True)
    ]
    return sorted(jobs, key=lambda job: SPLITS.index(job.split or "train"))


def _folder_split(root: Path, source: Listing) -> Split | None:
    path = Path(source.path)
    folders = [part.lower() for part in path.parts[len(root.parts) :]]
    return next((_SPLIT_FOLDERS[name] for name in folders if name in _SPLIT_FOLDERS), None)


def _cut(kind: PieceKind, source: Listing, side: int, scale: int) -> Iterator[Patch | Cause]:
    rows, columns = (_spans(length, side) for length in source.grid.box.shape)
    with source.open() as scene:
        swir_bands = [scene.further[band] for band in SWIR_BANDS if has_swir(scene)]
        swir_rasters = {band: at_20_m(band) for band in swir_bands}
        for (i, (top, bottom)), (j, (left, right)) in product(enumerate(rows), enumerate(columns)):
            box = Box(top, left, bottom, right)
            name = source.name if box == scene.grid.box else f"{source.name}_{i}_{j}"
            (values, valid), grid = scene.read(box), scene.grid.cropped(box)
            if min(box.shape) < _SMALLEST_SIDE * scale:
                yield "too_small"
            elif not valid.all():
                yield "nodata"
            elif kind == "images":
                dtype = scene.dtype if scene.dtype.itemsize <= 2 else np.float32
                yield Patch(name, grid, scene.date, {"high": values.astype(dtype)})
            elif cause := flagged(scene, box):
                yield cause
            else:
                arrays: dict[Part, NDArray[Any]] = {"high": reflectance(scene, values)}
                swir = [
                    reflectance(band, found)
                    for band, raster in swir_rasters.items()
                    if (found := read_whole(raster, halved(grid))) is not None
                ]
                if len(swir) == len(SWIR_BANDS):
                    arrays["swir"] = np.concatenate(swir)
                yield Patch(name, grid, scene.date, stored_reflectance(arrays))


def _spans(length: int, side: int) -> list[tuple[int, int]]:
    """The fewest nearly equal spans of about `side` at most. Each starts with a 20 m pixel."""
    count = math.ceil(length / side)
    return list(pairwise([*(index * length // count // 2 * 2 for index in range(count)), length]))
