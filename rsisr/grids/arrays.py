"""The arrays that rasters are read into, and picking pixels from them."""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from rsisr.grids.box import Box
from rsisr.grids.grid import EDGE_NOISE, Grid

Values = NDArray[np.float32]
Mask = NDArray[np.bool_]
Floats = NDArray[np.floating[Any]]
Indices = NDArray[np.intp]


class Raster(Protocol):
    """A `Scene`, or a `Layer`, whose values have no band axis."""

    @property
    def grid(self) -> Grid: ...

    def read(self, box: Box) -> tuple[Values, Mask]: ...


def containing(positions: Floats) -> Indices:
    """The pixel that holds each position. One on an edge belongs to the later pixel, as in GDAL."""
    return np.array(np.floor(positions + EDGE_NOISE), np.intp)


def look_up(image: NDArray[Any], rows: Indices, columns: Indices) -> NDArray[Any]:
    """`image[..., rows, columns]`, clipped to its edges, and quick for separable positions."""
    if rows.shape[1] == 1 and columns.shape[0] == 1:
        return np.asarray(image.take(columns[0], -1, mode="clip").take(rows[:, 0], -2, mode="clip"))
    height, width = image.shape[-2:]
    return np.asarray(image[..., rows.clip(0, height - 1), columns.clip(0, width - 1)])


def enclosing(rows: Indices, columns: Indices) -> Box:
    return Box(int(rows.min()), int(columns.min()), int(rows.max()) + 1, int(columns.max()) + 1)


def read_at(
    read: Callable[[Box], tuple[Values, Mask]], rows: Indices, columns: Indices
) -> tuple[Values, Mask]:
    """The values and validity of single pixels, from one window around them all."""
    held = enclosing(rows, columns)
    values, valid = (look_up(part, rows - held.top, columns - held.left) for part in read(held))
    return values, valid
