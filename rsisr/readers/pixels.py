"""Bands of one or more files read as one array, with the pixels that are fill marked."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from itertools import product

import numpy as np

from rsisr.errors import InputError
from rsisr.grids.arrays import Mask, Values
from rsisr.grids.box import Box
from rsisr.readers.rasters import RasterFile
from rsisr.readers.sensors import COLLECTION_2

# Fill values that exports use without declaring them.
SENTINELS = (-9999.0, -32768.0)
# Level-2's fill of 0 once it is rescaled to reflectance, or to that × 10,000.
RESCALED_FILLS = (COLLECTION_2.offset, COLLECTION_2.offset * 10_000)
# Past this lie only the ends of a type's range, such as -3.4e38 and -2**31.
LARGEST_VALUE = 2e9
SAMPLE_SIDE = 64
SAMPLE_WHOLE_AREA = 512 * 512


class Zero(Enum):
    """Where an undeclared 0 is fill."""

    NEVER = auto()
    IN_ALL_BANDS = auto()
    IN_ANY_BAND = auto()


@dataclass(frozen=True)
class Part:
    """The bands (from 1) taken from one file, and the alpha band that masks them."""

    file: RasterFile
    indexes: tuple[int, ...]
    alpha: int | None = None
    # Flags and masks among the bands, where a nodata tag of 0 also marks "all is well".
    flags: frozenset[int] = frozenset()


@dataclass(frozen=True)
class Sample:
    values: Values  # [bands, n], valid pixels only
    fills: Values  # every value that the invalid pixels hold


class Pixels:
    def __init__(self, parts: Sequence[Part], zero: Zero = Zero.IN_ALL_BANDS) -> None:
        self.parts, self.zero = tuple(parts), zero
        first = parts[0].file
        for part in parts[1:]:
            _check_same_grid(first, part.file)
        self.grid = first.grid
        bands = [(part.file, index - 1) for part in parts for index in part.indexes]
        self.count = len(bands)
        self.dtype = np.result_type(*(file.dtypes[i] for file, i in bands))
        self.nodatas = tuple(
            None if index in part.flags else part.file.nodatas[index - 1]
            for part in parts
            for index in part.indexes
        )
        self.scales = tuple(file.scales[i] for file, i in bands)
        self.offsets = tuple(file.offsets[i] for file, i in bands)
        self.files = tuple(name for part in parts for name in part.file.files)

    def read(self, box: Box) -> tuple[Values, Mask]:
        inside = box & self.grid.box
        values = np.zeros((self.count, *box.shape), np.float32)
        valid = np.zeros(box.shape, np.bool_)
        if not inside.is_empty:
            rows, columns = inside.within(box)
            valid[rows, columns] = self._read_into(values[:, rows, columns], inside)
            if not valid.all():
                np.copyto(values, 0, where=~valid)
        return values, valid

    @cached_property
    def sample(self) -> Sample:
        """A small raster whole; of a large one the corners, sides and centre, or more if empty."""
        sparse = self.sampled(3)
        return sparse if sparse.values.size else self.sampled(24)

    def sampled(self, across: int) -> Sample:
        """The pixels of `across` × `across` small windows spread evenly over the raster."""
        boxes = [self.grid.box]
        if self.grid.box.area > SAMPLE_WHOLE_AREA:
            tops, lefts = (
                sorted({max(side - SAMPLE_SIDE, 0) * i // (across - 1) for i in range(across)})
                for side in self.grid.box.shape
            )
            window = Box(0, 0, SAMPLE_SIDE, SAMPLE_SIDE)
            boxes = [window.moved(*corner) & self.grid.box for corner in product(tops, lefts)]
        kept, fills = [], []
        for box in boxes:
            values = np.empty((self.count, *box.shape), np.float32)
            valid = self._read_into(values, box)
            kept.append(values[:, valid])
            fills.append(np.unique(values[:, ~valid]))
        return Sample(np.concatenate(kept, axis=1), np.concatenate(fills))

    def close(self) -> None:
        for part in self.parts:
            part.file.close()

    def _read_into(self, values: Values, box: Box) -> Mask:
        valid = np.ones(box.shape, np.bool_)
        start = 0
        for part in self.parts:
            part.file.read(part.indexes, box, values[start : start + len(part.indexes)])
            start += len(part.indexes)
            if part.file.has_mask:
                valid &= part.file.read_mask(box)
            if part.alpha:
                alpha = np.empty((1, *box.shape), np.float32)
                part.file.read((part.alpha,), box, alpha)
                valid &= alpha[0] > 0
        return valid & self._is_measured(values)

    def _is_measured(self, values: Values) -> Mask:
        valid = np.ones(values.shape[1:], np.bool_)
        if self.zero is Zero.IN_ALL_BANDS:
            valid &= (values != 0).any(axis=0)
        if self.zero is not Zero.NEVER:
            for fill in RESCALED_FILLS:
                if (values[0] == fill).any():
                    valid &= (values != fill).any(axis=0)
        for band, nodata in zip(values, self.nodatas, strict=True):
            fills = {0.0} if self.zero is Zero.IN_ANY_BAND else set()
            if nodata is not None and abs(nodata) < LARGEST_VALUE:
                fills.add(nodata)
            # Most windows lie wholly above every fill, which two reductions show. NaN fails both.
            lowest, highest = band.min(), band.max()
            if not (lowest > -LARGEST_VALUE and highest < LARGEST_VALUE):
                valid &= np.abs(band) < LARGEST_VALUE
            for fill in fills.union(SENTINELS):
                if not (fill < lowest or fill > highest):
                    valid &= band != np.float32(fill)
        return valid


def fill_value(pixels: Pixels, product_fill: float | None = None) -> tuple[float | None, str]:
    """The nodata value that a result should carry, and where it came from."""
    dtype = pixels.dtype
    tag = next((nodata for nodata in pixels.nodatas if nodata is not None), None)
    if tag is not None and _holds(dtype, tag):
        return tag, "the file's nodata tag"
    if pixels.zero is Zero.NEVER:
        return None, "none: every pixel counts"
    if product_fill is not None and dtype.kind != "f" and _holds(dtype, product_fill):
        return product_fill, "the product's fill value"
    if dtype.kind == "u":
        return 0.0, "no tag; 0 is taken as fill"
    found = pixels.sample.fills
    extremes = found[np.isfinite(found) & (np.abs(found) >= LARGEST_VALUE)]
    for fill in (np.nan, *SENTINELS, *extremes[:1].tolist(), *RESCALED_FILLS, 0.0):
        if (np.isnan(found) if np.isnan(fill) else found == fill).any() and _holds(dtype, fill):
            return fill, "no tag; found in the pixels"
    unused = next(fill for fill in (np.nan, SENTINELS[0], 0.0) if _holds(dtype, fill))
    return unused, "no tag and no fill seen; the usual value for the type"


def _holds(dtype: np.dtype[np.generic], value: float) -> bool:
    if dtype.kind == "f":
        return True
    limits = np.iinfo(dtype.name)
    return float(value).is_integer() and limits.min <= value <= limits.max


def _check_same_grid(first: RasterFile, other: RasterFile) -> None:
    a, b = first.grid, other.grid
    tolerance = abs(a.transform.determinant) ** 0.5 * 1e-6
    if a.box != b.box or a.crs != b.crs or not a.transform.almost_equals(b.transform, tolerance):
        raise InputError(
            other.label, f"is not on the grid of {first.label}", "crop and project all bands alike"
        )
