from collections import Counter

import pytest
import shapely
from shapely.affinity import rotate

from rsisr.dataset.splits import split_by_ground

SIDE = 0.02


def lattice(count, west=10.0):
    corners = [(west + i * SIDE, j * SIDE) for i in range(count) for j in range(count)]
    return [shapely.box(x, y, x + SIDE, y + SIDE) for x, y in corners]


def split(outlines, seed=0):
    return split_by_ground(outlines, [None] * len(outlines), seed)


@pytest.mark.parametrize("count", [10, 40])
def test_shares_follow_the_ground_however_often_it_was_seen(count):
    places = lattice(count)
    splits = split(places + places[:30] * 5)
    shares = Counter(splits[: len(places)])
    assert shares["val"] / len(places) == pytest.approx(0.1, abs=0.015)
    assert shares["test"] / len(places) == pytest.approx(0.1, abs=0.015)
    assert splits[len(places) :] == splits[:30] * 5
    assert None not in splits


def test_patches_of_another_zone_are_dropped_where_they_straddle():
    outlines = lattice(20) + [rotate(box, 4, (10.2, 0.2)) for box in lattice(20, west=10.21)]
    splits = split(outlines)
    train, val, test = (
        shapely.union_all([box for box, own in zip(outlines, splits, strict=True) if own == name])
        for name in ("train", "val", "test")
    )
    assert (train & val).area + (train & test).area + (val & test).area < 0.01 * SIDE**2
    assert 0 < splits.count(None) < 0.15 * len(outlines)


def test_the_seed_decides():
    assert split(lattice(8), seed=1) == split(lattice(8), seed=1) != split(lattice(8), seed=2)


def test_three_places_fill_three_splits():
    assert sorted(split(lattice(2)[:3])) == ["test", "train", "val"]
