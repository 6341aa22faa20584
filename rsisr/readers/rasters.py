"""A stored raster: its checked header, and windows of it for any number of threads."""

import math
import os
import re
import tempfile
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import lru_cache, partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from affine import Affine
from rasterio.crs import CRS
from rasterio.enums import ColorInterp, Interleaving, MaskFlags
from rasterio.errors import RasterioError
from rasterio.io import DatasetReader, DatasetReaderBase
from rasterio.windows import Window

from rsisr.arguments import Source
from rsisr.errors import InputError
from rsisr.grids.arrays import Mask, Values
from rsisr.grids.box import Box
from rsisr.grids.grid import Grid
from rsisr.readers import gdal
from rsisr.readers.locations import gdal_path, is_remote

RESULT_TAG = "RSISR_VERSION"
MAX_HANDLES = 8
# Sizes above anything real. Past them a file is refused from its header alone.
MAX_SIDE, MAX_PIXELS, MAX_BANDS = 500_000, 10**10, 4096
MAX_BLOCK_BYTES = 512 * 2**20
_LARGE_BLOCK = 1024
_COPIED_SIDE = 2048  # a multiple of every usual block size, so that no block is fetched twice


class Storage(ABC):
    """A file, an open dataset or an array. Bands count from 1, and rows run north to south."""

    label: str  # what messages call it
    grid: Grid
    dtypes: tuple[np.dtype[Any], ...]
    names: tuple[str, ...]
    nodatas: tuple[float | None, ...]
    scales: tuple[float, ...]
    offsets: tuple[float, ...]
    tags: dict[str, str]
    paths: tuple[str, ...] = ()  # all that GDAL reads for it; none if it is in memory
    colours: tuple[ColorInterp, ...] = ()
    vrt_sources: tuple[str, ...] = ()
    has_mask = False

    @abstractmethod
    def read(self, indexes: tuple[int, ...], box: Box, out: Values) -> None:
        """Fill `out` with some bands of a box that lies inside the raster."""

    def read_mask(self, box: Box) -> Mask:
        return np.ones(box.shape, np.bool_)

    def close(self) -> None:
        return None

    def take_header(self, other: "Storage") -> None:
        self.label, self.grid, self.tags = other.label, other.grid, other.tags
        self.dtypes, self.names, self.nodatas = other.dtypes, other.names, other.nodatas
        self.scales, self.offsets, self.has_mask = other.scales, other.offsets, other.has_mask


class RasterFile(Storage):
    """Holds no handle until the first read. A caller's open dataset is borrowed, never closed."""

    def __init__(
        self,
        source: str | DatasetReaderBase,
        label: str | None = None,
        need_crs: bool = True,
        part: str | None = None,
        place: tuple[CRS | None, Affine] | None = None,
    ) -> None:
        """`part` is GDAL's name for one variable of the file, and `place` overrides its own."""
        self._borrowed = None if isinstance(source, str) else source
        name = source if isinstance(source, str) else source.name
        self.path, self.label, self._part = gdal_path(name), label or name, part
        self._idle: list[DatasetReader] = []
        self._turns, self._closed = threading.Semaphore(1), True
        if self._borrowed is not None and self._borrowed.closed:
            raise InputError(self.label, "the dataset is closed", "keep it open during the call")
        with self._handle(self.path if is_remote(self.path) else None) as dataset:
            _check_size(dataset, self.label)
            crs, transform = place or (dataset.crs, dataset.transform)
            self.grid, self._south_up = north_up(
                crs, transform, dataset.shape, self.label, need_crs
            )
            self.dtypes = tuple(np.dtype(dtype) for dtype in dataset.dtypes)
            self.nodatas, self.tags = dataset.nodatavals, dataset.tags()
            self.scales, self.offsets = dataset.scales, dataset.offsets
            self.names = tuple(_band_name(dataset, i, self.tags) for i in dataset.indexes)
            self.vrt_sources = tuple(_vrt_source(dataset, index) for index in dataset.indexes)
            self.colours = dataset.colorinterp
            self.has_mask = dataset.mask_flag_enums[0] == [MaskFlags.per_dataset]
            self._striped = dataset.block_shapes[0][1] == dataset.width
            has_large_blocks = min(dataset.block_shapes[0]) >= _LARGE_BLOCK
            self._interleaved = dataset.interleaving == Interleaving.pixel
            if self._borrowed is None:
                _check_whole(dataset, self.path, self.label)
                self.paths = (self.path, *(() if part else _paths(dataset, set())))
            elif type(dataset) is DatasetReader and not name.startswith("/vsimem/"):
                self.paths = _paths(dataset, set())
        self._remote = next(filter(is_remote, self.paths), None)
        # Handles share neither decoded blocks nor a place in a gzip stream, so some files get one.
        serial = self._striped or "/vsigzip/" in self.path or self._borrowed is not None
        serial |= has_large_blocks and not self._remote
        self._turns, self._closed = threading.Semaphore(1 if serial else MAX_HANDLES), False
        if has_large_blocks:
            gdal.wide_readers.add(self)
        self._whole_rows: dict[tuple[int, ...], Callable[[Box], Values]] = {}
        self._rows_lock = threading.Lock()

    def read(self, indexes: tuple[int, ...], box: Box, out: Values) -> None:
        if self._overflows_cache(box):
            rows = Box(box.top, 0, box.bottom, self.grid.width)
            with self._rows_lock:
                if indexes not in self._whole_rows:
                    self._whole_rows[indexes] = lru_cache(maxsize=2)(partial(self._decode, indexes))
                out[:] = self._whole_rows[indexes](rows)[:, :, box.left : box.right]
        else:
            out[:] = self._decode(indexes, box)

    def read_mask(self, box: Box) -> Mask:
        with self._handle(self._remote) as dataset:
            mask: Mask = dataset.read_masks(1, window=self._window(box)) > 0
        return mask[::-1] if self._south_up else mask

    def close(self) -> None:
        self._closed = True
        gdal.wide_readers.discard(self)
        self._whole_rows = {}
        while self._idle:
            self._idle.pop().close()

    def _overflows_cache(self, box: Box) -> bool:
        """Whether the strips under a box would leave GDAL's cache before the next box is read."""
        bands = len(self.dtypes) if self._interleaved else min(len(self.dtypes), 4)
        size = box.shape[0] * self.grid.width * bands * self.dtypes[0].itemsize
        return self._striped and box.shape[1] < self.grid.width and size > gdal.CACHE_BYTES // 2

    def _decode(self, indexes: tuple[int, ...], box: Box) -> Values:
        window = self._window(box)
        values = np.empty((len(indexes), *box.shape), np.float32)
        with self._handle(self._remote) as dataset:
            if len(set(self.dtypes)) == 1:
                dataset.read(indexes, window=window, out=values)
            else:
                for index, band in zip(indexes, values, strict=True):
                    dataset.read(index, window=window, out=band)
        return values[:, ::-1] if self._south_up else values

    def _window(self, box: Box) -> Window:
        top = self.grid.height - box.bottom if self._south_up else box.top
        return Window(box.left, top, box.shape[1], box.shape[0])

    @contextmanager
    def _handle(self, remote: str | None) -> Iterator[DatasetReader]:
        with self._turns, gdal.environment(self.path):
            try:
                dataset = self._idle.pop() if self._borrowed is None else self._borrowed
            except IndexError:
                dataset = gdal.open_dataset(self.path, self.label, self._part)
            is_kept = False
            try:
                yield dataset
                is_kept = not self._closed
            except RasterioError as error:
                cause = gdal.root_cause(error)
                if remote:
                    raise gdal.fetch_error(remote, self.label, cause) from None
                cause = f"is truncated or corrupt ({cause})"
                raise InputError(self.label, cause, "download it again") from error
            finally:
                # A handle that failed once can serve the same block as zeros the next time.
                if self._borrowed is None:
                    self._idle.append(dataset) if is_kept else dataset.close()


class RasterCopy(Storage):
    """A box of another raster, read once and kept decoded in a temporary file."""

    def __init__(self, other: Storage, box: Box) -> None:
        self.take_header(other)
        self.grid, count = other.grid.cropped(box), len(other.dtypes)
        with tempfile.TemporaryFile() as spool:
            kind, shape = np.result_type(*self.dtypes), (count + self.has_mask, *box.shape)
            self._planes = np.asarray(np.memmap(spool, kind, "w+", shape=shape))
        tops = range(box.top - box.top % _COPIED_SIDE, box.bottom, _COPIED_SIDE)
        lefts = range(box.left - box.left % _COPIED_SIDE, box.right, _COPIED_SIDE)
        for corner in product(tops, lefts):
            part = Box(0, 0, _COPIED_SIDE, _COPIED_SIDE).moved(*corner) & box
            values = np.empty((count, *part.shape), np.float32)
            other.read(tuple(range(1, count + 1)), part, values)
            self._planes[:count, *part.within(box)] = values
            if self.has_mask:
                self._planes[count, *part.within(box)] = other.read_mask(part)

    def read(self, indexes: tuple[int, ...], box: Box, out: Values) -> None:
        for index, band in zip(indexes, out, strict=True):
            band[:] = self._planes[index - 1, *box.within(self.grid.box)]

    def read_mask(self, box: Box) -> Mask:
        return np.asarray(self._planes[-1, *box.within(self.grid.box)] > 0)


def result_tags_of(path: Source) -> dict[str, str] | None:
    """The tags of a file, if it is a whole raster of ours."""
    name = str(Path(path).absolute())
    try:
        with gdal.environment(name), gdal.open_dataset(name, name) as dataset:
            tags: dict[str, str] = dataset.tags()
            if RESULT_TAG not in tags:
                return None
            # The last block of a COG is the end of the file, so a cut copy fails here.
            dataset.read(window=Window(dataset.width - 1, dataset.height - 1, 1, 1))
            return tags
    except (InputError, RasterioError):
        return None


def _check_size(dataset: DatasetReader, label: str) -> None:
    height, width, count = dataset.height, dataset.width, dataset.count
    if count == 0:
        raise InputError(label, "holds no bands of its own", "convert it to a GeoTIFF")
    if any("complex" in dtype for dtype in dataset.dtypes):
        raise InputError(label, "holds complex numbers", "convert them to amplitude")
    if max(height, width) > MAX_SIDE or height * width > MAX_PIXELS or count > MAX_BANDS:
        raise InputError(
            label,
            f"{width:,} × {height:,} pixels in {count:,} bands is over the limit of "
            f"{MAX_SIDE:,} pixels a side, {MAX_PIXELS:,} in all and "
            f"{MAX_BANDS:,} bands",
            "cut it in parts",
        )
    bands = count if dataset.interleaving == Interleaving.pixel else 1
    block = math.prod(dataset.block_shapes[0]) * bands * np.dtype(dataset.dtypes[0]).itemsize
    if block > MAX_BLOCK_BYTES:
        raise InputError(
            label,
            f"its blocks of {block:,} bytes are over the limit of {MAX_BLOCK_BYTES:,}",
            "rewrite it with tiles",
        )


def _check_whole(dataset: DatasetReader, path: str, label: str) -> None:
    """Notice a cut download now, not an hour into the run."""
    if dataset.driver != "GTiff" or path.startswith("/vsi"):
        return
    rows, columns = dataset.block_shapes[0]
    last = f"{(dataset.width - 1) // columns}_{(dataset.height - 1) // rows}"
    end = sum(
        int(dataset.get_tag_item(f"BLOCK_{item}_{last}", "TIFF", bidx=dataset.count) or 0)
        for item in ("OFFSET", "SIZE")
    )
    if (size := Path(path).stat().st_size) < end:
        raise InputError(label, f"is truncated ({size:,} of {end:,} bytes)", "download it again")


def north_up(
    crs: CRS | None, transform: Affine, shape: tuple[int, int], label: str, need_crs: bool = True
) -> tuple[Grid, bool]:
    """A raster's grid, and whether its rows must be flipped to lie on it."""
    placed = math.isfinite(sum(transform)) and not (
        transform.is_identity or transform.is_degenerate
    )
    if not (crs and placed):
        if need_crs:
            raise InputError(
                label,
                f"has no {'geotransform' if crs else 'CRS'}, so its place on the map is unknown",
                "export it again with georeferencing, or set that with gdal_edit",
            )
        return Grid(CRS(), transform, *shape), False
    south_up = transform.e > 0 and transform.b == transform.d == 0
    if south_up:
        transform = transform @ Affine(1, 0, 0, 0, -1, shape[0])
    return Grid(_with_datum(crs), transform, *shape), south_up


def _with_datum(crs: CRS) -> CRS:
    """HLS gives UTM on "an unknown datum based upon the WGS 84 ellipsoid", and means WGS 84."""
    if not re.search(r'DATUM\["(D_)?(unknown|not.specified)', crs.to_wkt(), re.IGNORECASE):
        return crs
    terms = crs.to_dict()
    is_utm = [terms.get(key) for key in ("proj", "ellps", "units")] == ["utm", "WGS84", "m"]
    if not is_utm or re.search("[1-9]", str(terms.get("towgs84", ""))):
        return crs
    return CRS.from_epsg((32700 if terms.get("south") else 32600) + int(terms["zone"]))


def _band_name(dataset: DatasetReader, index: int, file_tags: Mapping[str, str]) -> str:
    tags = {key.lower(): value for key, value in dataset.tags(index).items()}
    names = [
        dataset.descriptions[index - 1],
        *map(tags.get, ("name", "long_name", "common_name", "bandname", "band_name")),
        *map(file_tags.get, (f"Band_{index}", f"BAND_{index}", f"band_{index}")),
    ]
    return str(next(filter(None, names), ""))


def _vrt_source(dataset: DatasetReader, index: int) -> str:
    """The name of the file that a VRT's band comes from."""
    source = dataset.tags(index, ns="vrt_sources").get("source_0", "")
    found = re.search(r"([^/>]+)</SourceFilename>", source)
    return found[1] if found else ""


def _paths(dataset: DatasetReader, seen: set[str]) -> tuple[str, ...]:
    """A dataset's file and sidecars, and those of a VRT's local sources."""
    paths = [gdal_path(os.fsdecode(path.encode())) for path in dataset.files]
    for source in paths[1:] if dataset.driver == "VRT" else ():
        if Path(source).is_file() and (real := str(Path(source).resolve())) not in seen:
            seen.add(real)
            with suppress(InputError), gdal.open_dataset(source, source) as opened:
                paths += _paths(opened, seen)
    return tuple(paths)
