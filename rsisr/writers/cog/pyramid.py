"""A raster and its overviews in TIFF blocks, and how each overview is averaged from the last.

An overview has the raster's extent, as in GDAL. Where a level has an odd size, the next one's
pixels are therefore a little less than two wide, and some straddle the edges of blocks.
"""

from collections.abc import Iterator
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rsisr.grids.box import Box
from rsisr.writers.creation import CreationOptions
from rsisr.writers.spec import Pixels, RasterSpec, as_records

_LARGEST_WITHOUT_OVERVIEW = 512  # what COG validators accept


class Block(NamedTuple):
    level: int  # 0 is full resolution
    row: int
    column: int


class EdgeSums(NamedTuple):
    """One block's share of the overview pixels that straddle its edges."""

    positions: NDArray[np.intp]  # [n, 2], rows and columns of the overview
    totals: NDArray[Any]  # [n, bands]
    weights: NDArray[Any]


class Pyramid:
    def __init__(self, height: int, width: int, options: CreationOptions) -> None:
        self.block_shape = options.block_shape
        self.levels = [Box(0, 0, height, width)]
        most_rows, most_columns = (min(n, _LARGEST_WITHOUT_OVERVIEW) for n in self.block_shape)
        # GDAL tells an overview's factor from its width, so a width of 1 cannot be halved.
        while options.overviews and width > 1 and (height > most_rows or width > most_columns):
            self.levels.append(halved_box(self.levels[-1]))
            height, width = self.levels[-1].shape

    def box(self, block: Block) -> Box:
        """The block's pixels in its level, without the padding past the raster's edge."""
        height, width = self.block_shape
        whole = Box(0, 0, height, width).moved(block.row * height, block.column * width)
        return whole & self.levels[block.level]

    def blocks(self, level: int, box: Box | None = None) -> Iterator[Block]:
        """The blocks of a level, or those under `box`, in row-major order."""
        box = self.levels[level] & (box or self.levels[level])
        if box.is_empty:
            return
        height, width = self.block_shape
        rows = range(box.top // height, (box.bottom - 1) // height + 1)
        columns = range(box.left // width, (box.right - 1) // width + 1)
        yield from (Block(level, row, column) for row, column in product(rows, columns))

    def in_file_order(self) -> Iterator[Block]:
        """A COG stores its smallest overview first."""
        for level in reversed(range(len(self.levels))):
            yield from self.blocks(level)

    def overview_blocks(self, block: Block) -> list[Block]:
        """The blocks of the next level that need pixels of this one."""
        if block.level + 1 == len(self.levels):
            return []
        top, left, bottom, right = halved_box(self.box(block))
        height, width = self.levels[block.level].shape
        reach = Box(top, left, bottom + height % 2, right + width % 2)
        return list(self.blocks(block.level + 1, reach))

    def halve(
        self, block: Block, pixels: Pixels, spec: RasterSpec
    ) -> tuple[Pixels, EdgeSums | None]:
        """The area-weighted means of valid values, to be completed by `join_edges`."""
        if spec.categorical:
            return pixels[::2, ::2].copy(), None
        box, (height, width) = self.box(block), self.levels[block.level].shape
        # float32 holds any sum of four 16-bit integers exactly.
        exact = np.float32 if pixels.itemsize <= 2 else np.float64

        def summed(values: NDArray[Any]) -> NDArray[Any]:
            rows = _sum_pairs(values, 0, box.top, height, exact)
            return _sum_pairs(rows, 1, box.left, width, exact)

        missing = spec.missing(pixels)
        has_gaps = missing.any()
        totals = summed(np.where(missing, 0, pixels) if has_gaps else pixels)
        on_edge = np.zeros(totals.shape[:2], bool)
        on_edge[[0, -1]] |= height % 2 == 1
        on_edge[:, [0, -1]] |= width % 2 == 1
        rows, columns = np.divmod(np.flatnonzero(on_edge), totals.shape[1])
        if has_gaps:
            weights = summed(~missing)
            edge_weights = weights[rows, columns]
        else:  # away from the block's edges, every weight is the area of an overview pixel
            weights = np.array(height * width / self.levels[block.level + 1].area, exact)
            down = _sum_pairs(np.ones((box.shape[0], 1, 1)), 0, box.top, height, exact)
            across = _sum_pairs(np.ones((box.shape[1], 1, 1)), 0, box.left, width, exact)
            edge_weights = (down[rows, 0] * across[columns, 0]).repeat(spec.band_count, 1)
        half = halved_box(box)
        positions = np.column_stack([rows + half.top, columns + half.left])
        edges = EdgeSums(positions, totals[rows, columns], edge_weights) if rows.size else None
        return _means(totals, weights, spec)[half.within(half)], edges


def join_edges(pixels: Pixels, box: Box, shares: list[EdgeSums], spec: RasterSpec) -> None:
    """Complete the overview's `pixels`, which fill `box`, where several blocks share them."""
    positions, *parts = (np.concatenate(field) for field in zip(*shares, strict=True))
    inside = ((positions >= box[:2]) & (positions < box[2:])).all(1)
    flat = np.ravel_multi_index(tuple((positions[inside] - box[:2]).T), box.shape)
    joined, index = np.unique(flat, return_inverse=True)
    totals, weights = (
        np.transpose([np.bincount(index, band) for band in part[inside].T]) for part in parts
    )
    pixels[np.unravel_index(joined, box.shape)] = _means(totals, weights, spec)


def _sum_pairs(values: Pixels, axis: int, start: int, size: int, dtype: type) -> NDArray[Any]:
    """Sums for the overview rows or columns under `values`, which begin at `start` of `size`."""

    def part(array: NDArray[Any], *limits: int | None) -> NDArray[Any]:
        return array[(slice(None),) * axis + (slice(*limits),)]

    def every_second(first: int) -> NDArray[Any]:
        """Contiguous, so that numpy's loops are long."""
        if axis == 0:
            return values[first::2].astype(dtype)
        return as_records(values)[:, first::2].copy()[..., None].view(values.dtype)

    even, odd = every_second(0), every_second(1)
    if size % 2 == 0:
        return np.asarray(np.add(even, odd, out=even))
    # Each odd line is split between two overview lines. The later one's share grows from 0 to 1.
    count = odd.shape[axis]
    later: NDArray[Any] = ((start // 2 + 1 + np.arange(count)) / (size // 2 + 1)).astype(dtype)[
        :, None
    ]
    later = later.repeat(values.shape[2], 1) if axis else later[:, None]
    shape = list(odd.shape)
    shape[axis] += 1
    sums: NDArray[Any] = np.empty(shape, dtype)
    part(sums, 1)[:] = 0
    np.multiply(odd, later, out=part(sums, 1, None))
    odd *= 1 - later
    part(sums, count)[:] += odd
    part(sums, even.shape[axis])[:] += even
    return sums


def _means(totals: NDArray[Any], weights: NDArray[Any], spec: RasterSpec) -> Pixels:
    ratios = totals / np.maximum(weights, 1e-30)
    is_float = np.dtype(spec.dtype).kind == "f"
    if not is_float:
        np.rint(ratios, out=ratios)  # ties to even, or each level would be brighter than the last
    means: Pixels = ratios.astype(spec.dtype)
    if spec.nodata is not None:
        # Only valid values on both sides of nodata can average to it, so the next one up exists.
        if (accidents := spec.missing(means)).any():
            value = means[accidents]
            means[accidents] = np.nextafter(value, np.inf) if is_float else value + 1
        means[weights == 0] = spec.nodata
    return means


def halved_box(box: Box) -> Box:
    return Box(*((edge + 1) // 2 for edge in box))
