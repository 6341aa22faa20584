"""Pieces of single rasters, whose coarse side is made during training."""

import math
from collections.abc import Iterator
from functools import partial
from itertools import accumulate, pairwise, product
from pathlib import Path
from typing import Literal

import numpy as np

from rsisr.dataset.catalog import Source, open_image
from rsisr.dataset.parts import Cause, Job, Patch, reflectance, stored_reflectance
from rsisr.dataset.screening import flagged
from rsisr.dataset.store import SPLITS, Split
from rsisr.grids.box import Box
from rsisr.readers import open_sentinel2

_LARGEST_SIDE = 512
_LARGEST_VALUES = 1 << 24  # in a piece of many bands
# Little ground is cut finer, to about this many pieces, so that it can be split.
_ENOUGH_PIECES = 20
# In coarse pixels: the finest cut, and the smallest file that is of any use.
_FINEST_CUT, _SMALLEST_SIDE = 64, 8
_SPLIT_FOLDERS: dict[str, Split] = {split: split for split in SPLITS}
_SPLIT_FOLDERS |= {"valid": "val", "validation": "val"}

PieceKind = Literal["simulated", "images"]


def piece_jobs(kind: PieceKind, root: Path, sources: list[Source], scale: int) -> list[Job]:
    splits = [_folder_split(root, source) for source in sources]
    side = min(_LARGEST_SIDE, math.isqrt(_LARGEST_VALUES // sources[0].bands))
    if not set(splits) >= set(SPLITS):
        area = sum(source.grid.box.area for source in sources)
        side = min(side, max(math.isqrt(area // _ENOUGH_PIECES), _FINEST_CUT * scale))
    jobs = [
        Job(
            math.prod(len(_spans(length, side)) for length in source.grid.box.shape),
            {"source": source.path},
            repr((kind, source.name, source.state, side, scale)),
            partial(_cut, kind, source, side, scale),
            split,
        )
        for source, split in zip(sources, splits, strict=True)
    ]
    return sorted(jobs, key=lambda job: SPLITS.index(job.split or "train"))


def _folder_split(root: Path, source: Source) -> Split | None:
    path = Path(source.path)
    folders = [part.lower() for part in path.parts[len(root.parts) :]]
    return next((_SPLIT_FOLDERS[name] for name in folders if name in _SPLIT_FOLDERS), None)


def _cut(kind: PieceKind, source: Source, side: int, scale: int) -> Iterator[Patch | Cause]:
    rows, columns = (_spans(length, side) for length in source.grid.box.shape)
    with (open_image if kind == "images" else open_sentinel2)(source.path) as scene:
        for (i, (top, bottom)), (j, (left, right)) in product(enumerate(rows), enumerate(columns)):
            box = Box(top, left, bottom, right)
            name = source.name if box == scene.grid.box else f"{source.name}_{i}_{j}"
            values, valid = scene.read(box)
            if min(box.shape) < _SMALLEST_SIDE * scale:
                yield "too_small"
            elif not valid.all():
                yield "nodata"
            elif kind == "images":
                dtype = scene.dtype if scene.dtype.itemsize <= 2 else np.float32
                yield Patch(name, scene.grid.cropped(box), values.astype(dtype))
            else:
                high = stored_reflectance(reflectance(scene, values))
                yield flagged(scene, box) or Patch(name, scene.grid.cropped(box), high)


def _spans(length: int, side: int) -> list[tuple[int, int]]:
    """The fewest nearly equal spans of at most `side`."""
    count = math.ceil(length / side)
    sizes = [length // count + (index < length % count) for index in range(count)]
    return list(pairwise(accumulate(sizes, initial=0)))
