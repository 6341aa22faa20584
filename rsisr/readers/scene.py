"""What every reader returns."""

import datetime
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np

from rsisr.bands import Band
from rsisr.errors import FetchError, InputError
from rsisr.grids.arrays import Mask, Values, containing, read_at
from rsisr.grids.box import Box
from rsisr.grids.grid import Grid
from rsisr.grids.mapping import PixelMap
from rsisr.readers import gdal
from rsisr.readers.locations import gdal_path
from rsisr.readers.pixels import Pixels, fill_value
from rsisr.readers.sensors import QualityScheme
from rsisr.readers.units import magnitude


class Layer:
    """One band on its own grid. Its file is opened on first use."""

    def __init__(self, source: str, open_pixels: Callable[[], Pixels]) -> None:
        self.source = source
        self._open_pixels = open_pixels
        self._opened: Pixels | None = None
        self._opening = threading.Lock()

    @property
    def pixels(self) -> Pixels:
        with self._opening:
            self._opened = self._opened or self._open_pixels()
            return self._opened

    @property
    def grid(self) -> Grid:
        return self.pixels.grid

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.pixels.dtype

    @property
    def nodata(self) -> float | None:
        return fill_value(self.pixels)[0]

    @property
    def files(self) -> tuple[str, ...]:
        return self.pixels.files

    @property
    def tags(self) -> dict[str, str]:
        return self.pixels.tags

    def stamps(self) -> list[str]:
        try:
            return self.pixels.stamps()
        except FetchError:
            raise
        except InputError:  # a broken file matters only when it is read
            return gdal.stamps([gdal_path(self.source)])

    def read(self, box: Box) -> tuple[Values, Mask]:
        """Values [h, w], 0 where invalid, and validity. The box may overhang."""
        values, valid = self.pixels.read(box)
        return values[0], valid

    def close(self) -> None:
        if self._opened:
            self._opened.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class QualityLayer(Layer):
    """A QA or scene classification band, served on its scene's grid by nearest pixel."""

    def __init__(
        self, source: str, open_pixels: Callable[[], Pixels], scheme: QualityScheme, grid: Grid
    ) -> None:
        super().__init__(source, open_pixels)
        self.scheme, self._grid = scheme, grid

    @property
    def grid(self) -> Grid:
        return self._grid

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(self.scheme.dtype)

    @property
    def nodata(self) -> float:
        return self.scheme.fill

    def read(self, box: Box) -> tuple[Values, Mask]:
        if self.pixels.grid == self._grid or box.is_empty:
            values, valid = super().read(box)
        else:
            positions = PixelMap(self.pixels.grid, self._grid).positions(box)
            values, valid = read_at(super().read, *map(containing, positions))
        valid &= values != self.scheme.fill
        return values * valid, valid

    def on(self, grid: Grid) -> "QualityLayer":
        """The same flags, served on another grid."""
        return QualityLayer(self.source, lambda: self.pixels, self.scheme, grid)

    def cloud(self, box: Box) -> Mask:
        """Cloud, its dilated rim and cirrus."""
        return self._flagged(box, self.scheme.cloud)

    def shadow(self, box: Box) -> Mask:
        return self._flagged(box, self.scheme.shadow)

    def unusable(self, box: Box) -> Mask:
        return self._flagged(box, self.scheme.cloud + self.scheme.shadow)

    def _flagged(self, box: Box, patterns: tuple[tuple[int, int], ...]) -> Mask:
        codes = self.read(box)[0].astype(np.int32)
        flagged = np.zeros(box.shape, np.bool_)
        for bits, value in patterns:
            flagged |= codes & bits == value
        return flagged


@dataclass(frozen=True)
class Saturation:
    """How a product marks the pixels that were too bright to measure."""

    value: float | None = None
    flags: QualityLayer | None = None  # on the scene's grid
    bits: tuple[int, ...] = ()  # of `flags`, for each band

    def find(self, box: Box, values: Values) -> Mask | None:
        found = None
        if self.value is not None and values.size and values.max() >= self.value:
            found = values == self.value
        if self.flags and (codes := self.flags.read(box)[0]).any():
            bits = np.array(self.bits)[:, None, None]
            flagged = (codes.astype(np.int32) & bits != 0) & (values != 0)
            found = flagged if found is None else found | flagged
        return found if found is not None and found.any() else None


@dataclass(frozen=True, eq=False)
class Scene:
    """Bands on one grid, and what is known about them. Any number of threads may read it."""

    source: str
    pixels: Pixels = field(repr=False)
    files: tuple[str, ...]
    nodata: float | None
    band_names: tuple[str, ...] | None
    # value * scale + offset = reflectance
    scales: tuple[float, ...] | None
    offsets: tuple[float, ...] | None
    sensor: str | None
    date: datetime.date | None
    product_id: str | None
    cloud_cover: float | None
    # Where "sensor", "date", "bands", "units", "nodata" and "pan" came from, in a phrase each.
    origins: dict[str, str]
    pan: Layer | None = None
    qa: QualityLayer | None = None
    lost_qa: str | None = None  # the name of a QA band whose bits were lost to rescaling
    # Which band each row of `read` is: the core bands that the input has. None for plain images.
    bands: tuple[Band, ...] | None = None
    # The other bands that were asked for, each as a scene of one band with its own mask and units.
    further: Mapping[Band, "Scene"] = field(default_factory=dict)
    # The bands to write, in order. None for all that `read` gives.
    chosen: tuple[Band, ...] | None = None
    time: datetime.datetime | None = None  # of the acquisition, in UTC
    level: Literal["surface", "top of atmosphere"] | None = None
    saturation: Saturation = Saturation()
    metadata_paths: tuple[str, ...] = ()

    @property
    def grid(self) -> Grid:
        return self.pixels.grid

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.pixels.dtype

    @property
    def band_count(self) -> int:
        return self.pixels.count

    @property
    def tags(self) -> dict[str, str]:
        return self.pixels.tags

    @cached_property
    def reflectance_per_unit(self) -> float:
        """The size of one unit of the file; a guess from its values where `scales` is None."""
        return float(np.mean(self.scales)) if self.scales else magnitude(self.pixels).value

    def read(self, box: Box) -> tuple[Values, Mask]:
        """Pixels [bands, h, w] in the file's units, 0 where invalid, and validity [h, w]."""
        return self.pixels.read(box)

    @property
    def parts(self) -> list["Scene"]:
        """This scene and its further bands. Their bands, in turn, are the rows of a prediction."""
        return [self, *self.further.values()]

    @property
    def row_bands(self) -> list[Band]:
        """Which band each of those rows is. Plain images have none."""
        return [*(self.bands or ()), *self.further]

    @property
    def written_rows(self) -> list[int]:
        if self.chosen is None:
            return list(range(sum(part.band_count for part in self.parts)))
        return [self.row_bands.index(band) for band in self.chosen]

    @property
    def written_names(self) -> list[str | None]:
        """The input's own names, or else the bands' common ones."""
        own = [name for part in self.parts for name in part.band_names or [None] * part.band_count]
        common = [band.value for band in self.row_bands] or own
        return [own[row] or common[row] for row in self.written_rows]

    @property
    def reflectance_lines(self) -> list[tuple[float, float]] | None:
        """The scale and offset of each row, if all are known."""
        lines: list[tuple[float, float]] = []
        for part in self.parts:
            if part.scales is None or part.offsets is None:
                return None
            lines += zip(part.scales, part.offsets, strict=True)
        return lines

    def saturated(self, box: Box, values: Values) -> Mask | None:
        """Which of the `values` that `read` gave for `box` are saturated, [bands, h, w], if any."""
        return self.saturation.find(box, values)

    def stamps(self) -> list[str]:
        """Lines that cover all that is read. They change whenever its content may have."""
        channels = [channel.index for channel in self.pixels.channels]
        lines = [f"{channels} {self.bands} {self.scales} {self.offsets} {self.date}"]
        lines += gdal.stamps(self.metadata_paths)
        return sorted({*lines, *(line for part in self._parts() for line in part.stamps())})

    def close(self) -> None:
        for part in self._parts():
            part.close()

    def _parts(self) -> "list[Pixels | Layer | Scene]":
        layers = filter(None, (self.pan, self.qa, self.saturation.flags))
        return [self.pixels, *layers, *self.further.values()]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
