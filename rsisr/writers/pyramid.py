"""How a raster and its overviews divide in TIFF blocks."""

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

from rsisr.grids.box import Box
from rsisr.writers.creation import CreationOptions

_LARGEST_WITHOUT_OVERVIEW = 512  # what COG validators accept


class Block(NamedTuple):
    level: int  # 0 is full resolution
    row: int
    column: int

    @property
    def parent(self) -> "Block":
        return Block(self.level + 1, self.row // 2, self.column // 2)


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


def halved_box(box: Box) -> Box:
    return Box(*((edge + 1) // 2 for edge in box))
