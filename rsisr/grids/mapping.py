"""Where the pixels of a target grid lie on a source grid."""

from functools import cached_property

import numpy as np
from affine import Affine
from numpy.typing import NDArray

from rsisr.grids.arrays import Floats
from rsisr.grids.box import Box
from rsisr.grids.grid import Grid, covering_box
from rsisr.grids.lattice import pixel_mapping
from rsisr.grids.projection import project, world_width

# A projection is computed at every so many target pixels and interpolated between, to well under a
# millimetre at 10 m. The knots belong to the target grid, so no window changes a position.
_KNOT_SPACING = 16
SAME_POSITION = 1e-4  # pixels


class PixelMap:
    """Positions are (row, column) in source pixels, with pixel i running from i to i + 1."""

    def __init__(self, source: Grid, target: Grid) -> None:
        self.source, self.target = source, target
        self.affine = pixel_mapping(source, target)
        self.is_separable = self.affine is not None and self.affine.b == self.affine.d == 0
        # Source pixels from one target row, and column, to the next, in the middle of the source.
        row, column = self._backward(np.array(source.height / 2), np.array(source.width / 2))
        rows, columns = self._forward(row + np.array([0, 1, 0]), column + np.array([0, 0, 1]))
        down, across = np.hypot(rows[1:] - rows[0], columns[1:] - columns[0])
        self.steps = round(float(down), 6), round(float(across), 6)

    @cached_property
    def whole_offset(self) -> tuple[int, int] | None:
        """The rows and columns to add, where target pixels are simply source pixels."""
        if not (self.affine and self.is_separable):
            return None
        rows, columns = round(self.affine.f), round(self.affine.c)
        is_unscaled = abs(self.affine.a - 1) + abs(self.affine.e - 1) < 1e-9
        is_whole = abs(self.affine.f - rows) + abs(self.affine.c - columns) < SAME_POSITION
        return (rows, columns) if is_unscaled and is_whole else None

    def positions(self, box: Box) -> tuple[Floats, Floats]:
        """The centres of a box of target pixels: [h, 1] and [1, w] if separable, else [h, w]."""
        rows, columns = np.arange(box.top, box.bottom), np.arange(box.left, box.right)
        if self.is_separable:
            down, _ = self._forward(rows + 0.5, np.zeros(1))
            _, across = self._forward(np.zeros(1), columns + 0.5)
            return down[:, None], across[None]
        (row_knots, row_weights), (column_knots, column_weights) = _knots(rows), _knots(columns)
        down, across = self._forward(
            *np.meshgrid(row_knots + 0.5, column_knots + 0.5, indexing="ij")
        )
        return row_weights @ down @ column_weights.T, row_weights @ across @ column_weights.T

    def source_box(self, box: Box) -> Box:
        """The source pixels under a box of target pixels."""
        return _around(*self._forward(*_outline(box)))

    def target_box(self, box: Box) -> Box:
        """The target pixels over a box of source pixels."""
        return _around(*self._backward(*_outline(box)))

    def _forward(self, rows: Floats, columns: Floats) -> tuple[Floats, Floats]:
        if self.affine is None:
            return _project(self.target, self.source, rows, columns)
        return _apply(self.affine, columns, rows)[::-1]

    def _backward(self, rows: Floats, columns: Floats) -> tuple[Floats, Floats]:
        if self.affine is None:
            return _project(self.source, self.target, rows, columns)
        return _apply(~self.affine, columns, rows)[::-1]


def _knots(pixels: NDArray[np.int64]) -> tuple[Floats, Floats]:
    """The knots around these pixels, and the [pixels, knots] weights that interpolate them."""
    first = pixels[0] // _KNOT_SPACING * _KNOT_SPACING
    knots = np.arange(first, pixels[-1] + _KNOT_SPACING, _KNOT_SPACING, dtype=np.float64)
    return knots, np.maximum(0, 1 - np.abs(pixels[:, None] - knots) / _KNOT_SPACING)


def _outline(box: Box) -> tuple[Floats, Floats]:
    rows, columns = np.meshgrid(
        np.linspace(box.top, box.bottom, 9), np.linspace(box.left, box.right, 9), indexing="ij"
    )
    return rows, columns


def _around(rows: Floats, columns: Floats) -> Box:
    if not (np.isfinite(rows).all() and np.isfinite(columns).all()):
        return Box(0, 0, 0, 0)  # beyond what the projection can show
    return covering_box(columns.min(), rows.min(), columns.max(), rows.max())


def _project(start: Grid, end: Grid, rows: Floats, columns: Floats) -> tuple[Floats, Floats]:
    x, y = project(*_apply(start.transform, columns, rows), start.crs, end.crs)
    with np.errstate(invalid="ignore"):  # points beyond the projection are infinite
        if width := world_width(end.crs):
            x = x - np.round((x - end.centre[0]) / width) * width
        return _apply(~end.transform, x, y)[::-1]


def _apply(transform: Affine, x: Floats, y: Floats) -> tuple[Floats, Floats]:
    a, b, c, d, e, f = transform[:6]
    return a * x + b * y + c, d * x + e * y + f
