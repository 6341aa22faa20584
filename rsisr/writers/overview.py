"""Halving a block for the next overview."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from rsisr.writers.spec import Pixels, RasterSpec, as_records


def halved(pixels: Pixels, spec: RasterSpec) -> Pixels:
    """The mean of the valid values in each 2 × 2 cell, or its first pixel if categorical."""
    if spec.categorical:
        return pixels[::2, ::2].copy()
    cells = _cells(pixels)
    missing = spec.missing(cells)
    counts: NDArray[np.uint8] | None = None
    if missing.any():
        counts = 4 - missing.view(np.uint8).sum(axis=0, dtype=np.uint8)
        np.putmask(cells, missing, 0)
    means = _means(cells, counts)
    if spec.nodata is not None:
        # Only valid values on both sides of nodata can average to it, so the next one up exists.
        if (accidents := spec.missing(means)).any():
            value = means[accidents]
            means[accidents] = np.nextafter(value, np.inf) if means.dtype.kind == "f" else value + 1
        if counts is not None:
            means[counts == 0] = spec.nodata
    return means


def _cells(pixels: Pixels) -> NDArray[Any]:
    """[4, rows / 2, columns / 2, bands], contiguous so that numpy's loops are long."""
    rows, columns, bands = pixels.shape
    if rows % 2 or columns % 2:
        return _cells(np.pad(pixels, ((0, rows % 2), (0, columns % 2), (0, 0)), mode="edge"))
    corners = as_records(pixels).reshape(rows // 2, 2, columns // 2, 2).transpose(1, 3, 0, 2)
    return corners.copy().view(pixels.dtype).reshape(4, rows // 2, columns // 2, bands)


def _means(cells: NDArray[Any], counts: NDArray[np.uint8] | None) -> Pixels:
    """Means over the first axis, of `counts` values each or of all four."""
    is_integer = cells.dtype.kind != "f"
    # float32 holds any sum of four 16-bit integers exactly.
    totals: Pixels = cells.sum(axis=0, dtype=np.float32 if cells.itemsize <= 2 else np.float64)
    totals /= 4 if counts is None else np.maximum(counts, 1)
    if is_integer:
        np.rint(totals, out=totals)  # ties to even, or each level would be brighter than the last
    return totals.astype(cells.dtype)
