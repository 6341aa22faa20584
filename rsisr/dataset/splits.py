"""Which patches show one place, and splits of 8:1:1 that have no place in two of them."""

import math
from collections import defaultdict
from collections.abc import Hashable, Sequence

import numpy as np
import shapely
from scipy import ndimage
from scipy.sparse.csgraph import connected_components
from shapely import Geometry

from rsisr.dataset.store import Dataset, Item, Split
from rsisr.grids.arrays import Floats

_HELD_OUT: tuple[Split, ...] = ("test", "val")
_HELD_OUT_SHARE = 0.1
# Neighbouring places are dealt together: in at least so many blocks, of at most so many a side.
_MIN_BLOCKS, _MAX_BLOCK_SIDE = 40, 8
# Outlines that only touch overlap by less than this share, through rounding.
_SLIVER = 2e-3
# The edges of unrelated ground correlate by under 6 / √pixels, and of other seasons by over 30.
_SAME_GROUND, _EDGE_SIDE = 10.0, 256


def name_places(dataset: Dataset, outlines: Sequence[Geometry | None]) -> list[str]:
    """For each item, the name of the first one of the same ground on the same grid.

    The pixels must agree too, since chips for machine learning often share one made-up position.
    """
    items = dataset.manifest.items
    grids: dict[Hashable, list[Item]] = defaultdict(list)
    for item, outline in zip(items, outlines, strict=True):
        grids[(outline.wkb, item.height, item.width) if outline else item.name].append(item)
    places: dict[Item, str] = {}
    for series in (series for series in grids.values() if len(series) > 1):
        edges = np.stack([_edges(dataset, item) for item in series])
        _, groups = connected_components(edges @ edges.T > _SAME_GROUND / math.sqrt(edges.shape[1]))
        firsts = np.unique(groups, return_index=True)[1]
        places |= {item: series[firsts[g]].name for item, g in zip(series, groups, strict=True)}
    return [places.get(item, item.name) for item in items]


def _edges(dataset: Dataset, item: Item) -> Floats:
    """A unit vector of where the edges lie, whatever their sign and strength in a season."""
    pixels = dataset.load(item)[:, :_EDGE_SIDE, :_EDGE_SIDE].astype(np.float32)
    slopes = np.log1p(np.hypot(*np.gradient(pixels, axis=(1, 2)))).mean(0)
    edges = (slopes - ndimage.uniform_filter(slopes, 7)).ravel()
    return np.asarray(edges / (np.linalg.norm(edges) + 1e-9))


def split_by_group(
    groups: Sequence[Hashable], areas: Sequence[float], given: Sequence[Split | None], seed: int
) -> list[Split]:
    """A split for each patch, the same throughout a group.

    Given splits stay, but a val or test split that was not given is drawn from train.
    """
    sizes: dict[Hashable, float] = defaultdict(float)
    for group, area, split in zip(groups, areas, given, strict=True):
        if split not in _HELD_OUT:
            sizes[group] += area
    free = list(sizes)
    free = [free[index] for index in np.random.default_rng(seed).permutation(len(free))]
    target = _HELD_OUT_SHARE * sum(areas)
    drawn: dict[Hashable, Split] = {}
    wanted = [split for split in _HELD_OUT if split not in given]
    for position, split in enumerate(wanted):
        held, spare = 0.0, len(free) - len(drawn) - (len(wanted) - position)
        candidates = [group for group in free if group not in drawn]
        for group in candidates:
            if spare > 0 and held + sizes[group] / 2 <= target:
                drawn[group], held, spare = split, held + sizes[group], spare - 1
        if not held and len(candidates) > 1:
            drawn[min(candidates, key=sizes.__getitem__)] = split
    return [
        split if split and split != "train" else drawn.get(group, "train")
        for group, split in zip(groups, given, strict=True)
    ]


def split_by_ground(
    outlines: Sequence[Geometry], given: Sequence[Split | None], seed: int
) -> list[Split | None]:
    """Outlines are in degrees. None marks a patch that reaches into a split of higher rank."""
    tree = shapely.STRtree(outlines)
    centres = shapely.point_on_surface(outlines)
    # A place is the first patch cut of it; other dates add no ground.
    places = np.arange(len(outlines))
    patches, holders = tree.query(centres, "within")
    np.minimum.at(places, patches, holders)
    while (places[places] != places).any():
        places = places[places]
    longitudes, latitudes = shapely.get_coordinates(centres).T
    areas = shapely.area(outlines) * np.cos(np.radians(latitudes))
    is_place = places == np.arange(len(places))
    side = min(math.isqrt(int(is_place.sum()) // _MIN_BLOCKS), _MAX_BLOCK_SIDE)
    groups: Sequence[Hashable] = places.tolist()
    if side > 1:
        degrees = side * math.sqrt(np.median(areas))
        rows = latitudes // degrees
        columns = longitudes * np.cos(np.radians(rows * degrees)) // degrees
        groups = [(rows[place], columns[place]) for place in places]
    splits = split_by_group(groups, (areas * is_place).tolist(), given, seed)
    kept: list[Split | None] = list(splits)
    for split in _HELD_OUT:
        for index in [index for index, own in enumerate(kept) if own == split]:
            for other in tree.query(outlines[index], "intersects").tolist():
                # The user's own split stands as it is.
                is_users = given[index] == split and given[other] == splits[other]
                if splits[other] == split or is_users:
                    continue
                if _overlap(outlines[index], outlines[other]):
                    kept[index if given[other] in _HELD_OUT else other] = None
    return kept


def _overlap(first: Geometry, second: Geometry) -> bool:
    return bool((first & second).area > _SLIVER * min(first.area, second.area))
