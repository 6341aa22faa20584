"""Which Landsat and Sentinel-2 products show the same ground at nearly the same time."""

from dataclasses import dataclass

import shapely

from rsisr.align.sample import shared_box
from rsisr.dataset.catalog import Source
from rsisr.errors import InputError
from rsisr.grids.box import Box
from rsisr.grids.footprint import describe_extent, footprint
from rsisr.grids.lattice import pixel_mapping
from rsisr.grids.projection import LONLAT


@dataclass(frozen=True)
class Pair:
    landsat: Source
    sentinel2: Source
    days_apart: int | None
    shared: Box  # in Landsat's pixels
    corner: tuple[int, int]  # the row and column of any one patch


def find_pairs(
    landsats: list[Source], sentinels: list[Source], max_days: int, patch_size: int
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


def _patch_corner(landsat: Source, shared: Box, size: int, earlier: list[Pair]) -> tuple[int, int]:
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
