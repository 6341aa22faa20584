"""Cutting a scene in tiles whose edges belong to the map, not to the scene's corner."""

import math

import numpy as np

from rsisr.grids.arrays import Mask, enclosing
from rsisr.grids.box import Box
from rsisr.grids.grid import Grid

# The map's origin is rounded to a pixel with this bias. It is far from the halves, thirds and
# quarters at which real grids lie, so noise in a transform never moves the tiles.
_ROUNDING_BIAS = 0.381966


def plan_tiles(grid: Grid, tile_size: int, multiple: int) -> list[Box]:
    """Row-major boxes that partition `grid`, at the same map positions for any crop of it.

    Every edge lies on the map's lattice of `multiple` pixels, so the outer tiles overhang the
    grid by less than `multiple`.
    """
    if tile_size < 1 or tile_size % multiple:
        raise ValueError(f"the tile size {tile_size} is not a positive multiple of {multiple}")
    origin_column, origin_row = ~grid.transform @ (0, 0)
    rows = _spans(grid.height, origin_row, tile_size, multiple)
    columns = _spans(grid.width, origin_column, tile_size, multiple)
    return [Box(top, left, bottom, right) for top, bottom in rows for left, right in columns]


def _spans(length: int, map_origin: float, tile_size: int, multiple: int) -> list[tuple[int, int]]:
    anchor = math.floor(map_origin + _ROUNDING_BIAS)
    first = -(-anchor % multiple)
    last = length + (anchor - length) % multiple
    return [
        (max(start, first), min(start + tile_size, last))
        for start in range(-(-anchor % tile_size), length, tile_size)
    ]


def occupied_part(box: Box, occupied: Mask, step: int) -> Box:
    """The least of `box`, in steps from its corner, that holds every occupied pixel."""
    rows, columns = (np.flatnonzero(occupied.any(axis)) // step for axis in (1, 0))
    return enclosing(rows, columns).scaled(step).moved(box.top, box.left) & box
