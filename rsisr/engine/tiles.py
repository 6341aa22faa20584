"""A scene's tiles, and how the result of each lands on the output grid."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from rsisr.grids.arrays import Floats, Indices, Mask, containing, enclosing, look_up
from rsisr.grids.box import Box
from rsisr.grids.grid import EDGE_NOISE, Grid
from rsisr.grids.interpolation import interpolate, reach
from rsisr.grids.mapping import PixelMap
from rsisr.nets.recipe import Recipe

_SLACK = 16  # pixels around a window in which tiles are looked for, since a warp bends its sides


class Tile(NamedTuple):
    number: int
    core: Box  # input pixels
    box: Box  # output pixels


class Piece(NamedTuple):
    """The output pixels that one tile gives."""

    positions: tuple[Floats, Floats]  # on the network's grid
    rows: Indices  # the input pixel under each, counted from the tile's corner
    columns: Indices
    owned: Mask | None  # under a warp, the part of the box that is this tile's

    def pick(self, image: NDArray[Any]) -> NDArray[Any]:
        """An image of the tile's input pixels, enlarged to the piece."""
        return look_up(image, self.rows, self.columns)


class Placement:
    """An output pixel belongs to the input pixel under its centre: to its tile and its nodata.

    Pixels that hang over the scene's outer edge belong to the edge, so the result covers it.
    """

    def __init__(self, scene: Grid, target: Grid, recipe: Recipe) -> None:
        self.scene, self.target, self.scale = scene, target, recipe.scale
        nested, own = scene.refined(recipe.scale), (recipe.phase, recipe.phase)
        self.phase, self.mapping = own, PixelMap(nested.shifted(*own), target)
        affine = self.mapping.affine
        if affine and self.mapping.is_separable and self.mapping.steps == (1, 1):
            # The grids differ by a shift alone, so the model is asked for the target's phase.
            offsets = [round(math.remainder(offset, 1), 4) for offset in (affine.f, affine.c)]
            self.phase = own[0] + offsets[0], own[1] + offsets[1]
            self.mapping = PixelMap(nested.shifted(*self.phase), target)
            self.spare = 1 if self.phase == own else 2
        else:
            overhang = max(self.mapping.steps) / 2 + 1
            self.spare = math.ceil((reach(self.mapping) + overhang) / recipe.scale)

    def tiles(self, cores: Sequence[Box], window: Box | None = None) -> list[Tile]:
        """The tiles of those `cores` that reach the output grid, or one window of it."""
        if window and not (under := self.mapping.source_box(window.padded(_SLACK))).is_empty:
            near = under.padded(_SLACK)
            cores = [core for core in cores if not (core.scaled(self.scale) & near).is_empty]
        boxes, window = map(self._box, cores), window or self.target.box
        placed = [
            pair for pair in zip(cores, boxes, strict=True) if not (pair[1] & window).is_empty
        ]
        return [Tile(number, *boxes) for number, boxes in enumerate(placed)]

    def _box(self, core: Box) -> Box:
        """The output pixels that a tile may own."""
        margin = math.ceil(max(self.mapping.steps)) + 1
        box = self.mapping.target_box(core.scaled(self.scale).padded(margin)) & self.target.box
        if box.is_empty or not self.mapping.is_separable:
            return box
        rows, columns = (
            np.flatnonzero(own) for _, own in self._owners(core, self.mapping.positions(box))
        )
        if not (rows.size and columns.size):
            return Box(0, 0, 0, 0)
        return enclosing(rows, columns).moved(box.top, box.left)

    def piece(self, tile: Tile) -> Piece:
        core, positions = tile.core, self.mapping.positions(tile.box)
        (rows, own_rows), (columns, own_columns) = self._owners(core, positions)
        owned = None if self.mapping.is_separable else own_rows & own_columns
        return Piece(positions, rows - core.top, columns - core.left, owned)

    def resample(self, result: Tensor, held: Box, piece: Piece) -> Tensor:
        """`result` covers the input pixels of `held`."""
        return interpolate(result, held.scaled(self.scale), piece.positions, self.mapping)

    def _owners(self, core: Box, positions: tuple[Floats, Floats]) -> list[tuple[Indices, Mask]]:
        """For each axis, the input pixel under each position and whether it is in `core`."""
        found = []
        for axis, size in enumerate(self.scene.box.shape):
            places = (positions[axis] + self.phase[axis]) / self.scale
            overhang = self.mapping.steps[axis] / self.scale / 2 - EDGE_NOISE / self.scale
            pixels = containing(places).clip(0, size - 1)
            inside = (places > -overhang) & (places < size + overhang)
            found.append((pixels, inside & (pixels >= core[axis]) & (pixels < core[axis + 2])))
        return found
