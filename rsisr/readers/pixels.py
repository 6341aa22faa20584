"""Bands of one or more files read as one array, with the pixels that are fill marked."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from itertools import groupby, product

import numpy as np

from rsisr.errors import InputError
from rsisr.grids.arrays import Mask, Values
from rsisr.grids.box import Box
from rsisr.readers import gdal
from rsisr.readers.archive import Entry
from rsisr.readers.locations import local_file
from rsisr.readers.rasters import Storage
from rsisr.readers.sensors import COLLECTION_2, BandName

# Fill values that exports use without declaring them.
SENTINELS = (-9999.0, -32768.0)
# Fill where all bands hold it: -999, and Level-2's 0 rescaled to reflectance or that × 10,000.
JOINT_FILLS = (-999.0, COLLECTION_2.offset, COLLECTION_2.offset * 10_000)
# Past this lie only the ends of a type's range, such as -3.4e38 and -2**31.
LARGEST_VALUE = 2e9
SAMPLE_SIDE = 64
SAMPLE_WHOLE_AREA = 512 * 512
_HASHED_SIDE = 1024


class Zero(Enum):
    """Where an undeclared 0 is fill."""

    NEVER = auto()
    IN_ALL_BANDS = auto()
    IN_ANY_BAND = auto()


@dataclass(frozen=True)
class Channel:
    """One stored band, whatever it shows. A band file is not opened until it is needed."""

    name: BandName
    holder: Storage | Entry
    index: int = 1
    alpha: int | None = None  # the band of the same storage that masks it
    # What a catalogue says of it, for a file that does not say so itself.
    scaling: tuple[float, float] | None = None
    nodata: float | None = None

    @property
    def storage(self) -> Storage:
        return self.holder.raster if isinstance(self.holder, Entry) else self.holder

    def close(self) -> None:
        self.holder.close()


@dataclass(frozen=True)
class Sample:
    values: Values  # [bands, n], valid pixels only
    fills: Values  # every value that the invalid pixels hold


class Pixels:
    def __init__(
        self,
        channels: Sequence[Channel],
        zero: Zero = Zero.IN_ALL_BANDS,
        bounds: tuple[float, float] = (-LARGEST_VALUE, LARGEST_VALUE),
        others: "Pixels | None" = None,
    ) -> None:
        """Values at or beyond `bounds` are fill. `others` count among "all bands" too."""
        self.channels, self.zero, self.bounds, self.others = tuple(channels), zero, bounds, others
        self._reads = [
            (storage, tuple(channel.index for channel in run), alpha)
            for (storage, alpha), run in groupby(channels, lambda c: (c.storage, c.alpha))
        ]
        first = channels[0].storage
        for storage, _, _ in self._reads[1:]:
            check_same_grid(first, storage)
        self.grid, self.tags, self.count = first.grid, first.tags, len(channels)
        self.dtype = np.result_type(*(c.storage.dtypes[c.index - 1] for c in channels))
        self.nodatas = tuple(map(_nodata, channels))
        self.files = tuple(dict.fromkeys(filter(None, map(local_file, self.paths))))

    @property
    def paths(self) -> tuple[str, ...]:
        """As they are now, since an address may have been signed again."""
        return tuple(dict.fromkeys(path for c in self.channels for path in c.storage.paths))

    def stamps(self) -> list[str]:
        """Those of the files, or a hash of what is in memory."""
        if self.paths:
            return gdal.stamps(self.paths)
        facts = self.grid.crs.to_wkt(), self.grid.transform[:6], self.dtype.name, self.nodatas
        digest = hashlib.sha256(repr(facts).encode())
        for corner in product(*(range(0, side, _HASHED_SIDE) for side in self.grid.box.shape)):
            for part in self.read(
                Box(0, 0, _HASHED_SIDE, _HASHED_SIDE).moved(*corner) & self.grid.box
            ):
                digest.update(part.tobytes())
        return [digest.hexdigest()]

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
        kept, fills = [], []
        for box in sample_boxes(self.grid.box, across):
            values = np.empty((self.count, *box.shape), np.float32)
            valid = self._read_into(values, box)
            kept.append(values[:, valid])
            fills.append(np.unique(values[:, ~valid]))
        return Sample(np.concatenate(kept, axis=1), np.concatenate(fills))

    def close(self) -> None:
        for storage, _, _ in self._reads:
            storage.close()

    def _read_into(self, values: Values, box: Box) -> Mask:
        valid = np.ones(box.shape, np.bool_)
        start = 0
        for storage, indexes, alpha in self._reads:
            storage.read(indexes, box, values[start : start + len(indexes)])
            start += len(indexes)
            if storage.has_mask:
                valid &= storage.read_mask(box)
            if alpha:
                opacity = np.empty((1, *box.shape), np.float32)
                storage.read((alpha,), box, opacity)
                valid &= opacity[0] > 0
        return valid & self._is_measured(values, box)

    def _is_measured(self, values: Values, box: Box) -> Mask:
        valid = np.ones(values.shape[1:], np.bool_)
        if self.zero is Zero.IN_ALL_BANDS:
            valid &= (values != 0).any(axis=0)
        if self.zero is not Zero.NEVER and not values[0].min() >= 0:
            for fill in JOINT_FILLS:
                if (values[0] == fill).any():
                    valid &= (values != fill).any(axis=0)
        if self.others and self.others.grid == self.grid and not valid.all():
            valid |= self.others.read(box)[1]
        for band, nodata in zip(values, self.nodatas, strict=True):
            fills = {0.0} if self.zero is Zero.IN_ANY_BAND else set()
            if nodata is not None and abs(nodata) < LARGEST_VALUE:
                fills.add(nodata)
            # Most windows lie wholly above every fill, which two reductions show. NaN fails both.
            lowest, highest = band.min(), band.max()
            if not (lowest > self.bounds[0] and highest < self.bounds[1]):
                valid &= (band > self.bounds[0]) & (band < self.bounds[1])
            for fill in fills.union(SENTINELS):
                if not (fill < lowest or fill > highest):
                    valid &= band != np.float32(fill)
        return valid


def sample_boxes(whole: Box, across: int) -> list[Box]:
    """A small box whole; of a large one, `across` × `across` windows spread evenly over it."""
    if whole.area <= SAMPLE_WHOLE_AREA:
        return [whole]
    tops, lefts = (
        sorted({max(side - SAMPLE_SIDE, 0) * i // (across - 1) for i in range(across)})
        for side in whole.shape
    )
    window = Box(0, 0, SAMPLE_SIDE, SAMPLE_SIDE).moved(whole.top, whole.left)
    return [window.moved(*corner) & whole for corner in product(tops, lefts)]


def _nodata(channel: Channel) -> float | None:
    """In a band of flags, a nodata tag of 0 also marks "all is well"."""
    tag = channel.storage.nodatas[channel.index - 1]
    return None if channel.name.is_flags and not tag else channel.nodata if tag is None else tag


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
    for fill in (np.nan, *SENTINELS, *extremes[:1].tolist(), *JOINT_FILLS, 0.0):
        if (np.isnan(found) if np.isnan(fill) else found == fill).any() and _holds(dtype, fill):
            return fill, "no tag; found in the pixels"
    unused = next(fill for fill in (np.nan, SENTINELS[0], 0.0) if _holds(dtype, fill))
    return unused, "no tag and no fill seen; the usual value for the type"


def _holds(dtype: np.dtype[np.generic], value: float) -> bool:
    if dtype.kind == "f":
        return True
    limits = np.iinfo(dtype.name)
    return float(value).is_integer() and limits.min <= value <= limits.max


def check_same_grid(first: Storage, other: Storage) -> None:
    a, b = first.grid, other.grid
    tolerance = abs(a.transform.determinant) ** 0.5 * 1e-6
    if a.box != b.box or a.crs != b.crs or not a.transform.almost_equals(b.transform, tolerance):
        raise InputError(
            other.label, f"is not on the grid of {first.label}", "crop and project all bands alike"
        )
