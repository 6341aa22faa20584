"""Everything about an output raster but its pixels."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from rsisr.grids.grid import Grid

Pixels = NDArray[Any]  # [rows, columns, bands]


@dataclass(frozen=True)
class RasterSpec:
    grid: Grid
    band_count: int
    dtype: DTypeLike
    nodata: float | None  # None: every pixel is valid
    band_names: Sequence[str | None] | None = None
    scales: Sequence[float] | None = None
    offsets: Sequence[float] | None = None
    tags: Mapping[str, str] = field(default_factory=dict)
    band_tags: Sequence[Mapping[str, str]] | None = None
    wavelengths: Sequence[float | None] | None = None  # central, in micrometres
    colours: Sequence[str] | None = None  # GDAL's colour interpretations: "red", "nir", "swir"…
    colormap: Mapping[int, tuple[int, ...]] | None = None
    categorical: bool = False  # overviews pick a pixel, since a mean of classes is no class

    def blank(self, shape: tuple[int, int]) -> Pixels:
        """Pixels that nobody has written."""
        return np.full((*shape, self.band_count), self.nodata or 0, self.dtype)

    def is_blank(self, pixels: Pixels) -> bool:
        return bool(self.missing(pixels[:1, :1]).all() and self.missing(pixels).all())

    def missing(self, values: NDArray[Any]) -> NDArray[np.bool_]:
        """Which values are nodata."""
        if self.nodata is None:
            return np.zeros(values.shape, bool)
        if np.isnan(self.nodata):
            return np.asarray(np.isnan(values))
        return np.asarray(values == values.dtype.type(self.nodata))


def as_records(pixels: Pixels) -> NDArray[np.void]:
    """A [rows, columns] view with one item a pixel, which numpy moves several times faster."""
    return pixels.view(np.dtype((np.void, pixels.shape[-1] * pixels.itemsize)))[..., 0]
