"""One raster file: its checked header, and windows of it for any number of threads."""

import math
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path

import numpy as np
from affine import Affine
from rasterio.crs import CRS
from rasterio.enums import ColorInterp, Interleaving, MaskFlags
from rasterio.errors import RasterioError
from rasterio.io import DatasetReader
from rasterio.windows import Window

from rsisr.errors import InputError
from rsisr.grids.arrays import Mask, Values
from rsisr.grids.box import Box
from rsisr.grids.grid import Grid
from rsisr.readers import gdal, limits
from rsisr.readers.locations import gdal_path, local_file

RESULT_TAG = "RSISR_VERSION"
MAX_HANDLES = 8


class RasterFile:
    """Holds no handle until the first read. Rows run from north to south."""

    def __init__(self, source: str, label: str | None = None, need_crs: bool = True) -> None:
        self.path, self.label = gdal_path(source), label or source
        with gdal.environment(self.path), gdal.open_dataset(self.path, self.label) as dataset:
            _check_size(dataset, self.label)
            _check_whole(dataset, self.path, self.label)
            self.grid, self._south_up = _north_up_grid(dataset, self.label, need_crs)
            self.count: int = dataset.count
            self.dtypes = tuple(np.dtype(dtype) for dtype in dataset.dtypes)
            self.nodatas: tuple[float | None, ...] = dataset.nodatavals
            self.scales: tuple[float, ...] = dataset.scales
            self.offsets: tuple[float, ...] = dataset.offsets
            self.tags: dict[str, str] = dataset.tags()
            self.names = tuple(_band_name(dataset, index) for index in dataset.indexes)
            self.vrt_sources = tuple(_vrt_source(dataset, index) for index in dataset.indexes)
            self.files = _local_files(dataset, set())
            self.has_mask = dataset.mask_flag_enums[0] == [MaskFlags.per_dataset]
            self.ends_in_alpha = ColorInterp.alpha in dataset.colorinterp[1:][-1:]
            self._striped = dataset.block_shapes[0][1] == dataset.width
            self._interleaved = dataset.interleaving == Interleaving.pixel
        # Handles share neither decoded strips nor a place in a gzip stream, so those get one.
        serial = self._striped or "/vsigzip/" in self.path
        self._turns = threading.Semaphore(1 if serial else MAX_HANDLES)
        self._idle: list[DatasetReader] = []
        self._closed = False
        self._whole_rows = lru_cache(maxsize=2)(self._decode)
        self._rows_lock = threading.Lock()

    def read(self, indexes: tuple[int, ...], box: Box, out: Values) -> None:
        """Fill `out` with bands `indexes` (from 1) of a box that lies inside the raster."""
        if self._overflows_cache(box):
            rows = Box(box.top, 0, box.bottom, self.grid.width)
            with self._rows_lock:
                out[:] = self._whole_rows(indexes, rows)[:, :, box.left : box.right]
        else:
            out[:] = self._decode(indexes, box)

    def read_mask(self, box: Box) -> Mask:
        with self._handle() as dataset:
            mask: Mask = dataset.read_masks(1, window=self._window(box)) > 0
        return mask[::-1] if self._south_up else mask

    def close(self) -> None:
        self._closed = True
        self._whole_rows.cache_clear()
        while self._idle:
            self._idle.pop().close()

    def _overflows_cache(self, box: Box) -> bool:
        """Whether the strips under a box would leave GDAL's cache before the next box is read."""
        bands = self.count if self._interleaved else min(self.count, 4)
        size = box.shape[0] * self.grid.width * bands * self.dtypes[0].itemsize
        return self._striped and box.shape[1] < self.grid.width and size > gdal.CACHE_BYTES // 2

    def _decode(self, indexes: tuple[int, ...], box: Box) -> Values:
        window = self._window(box)
        values = np.empty((len(indexes), *box.shape), np.float32)
        with self._handle() as dataset:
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
    def _handle(self) -> Iterator[DatasetReader]:
        with self._turns, gdal.environment(self.path):
            try:
                dataset = self._idle.pop()
            except IndexError:
                dataset = gdal.open_dataset(self.path, self.label)
            try:
                yield dataset
            except RasterioError as error:
                # A handle that failed once can serve the same block as zeros the next time.
                dataset.close()
                raise InputError(
                    self.label,
                    f"is truncated or corrupt ({gdal.root_cause(error)})",
                    "download it again",
                ) from error
            if self._closed:
                dataset.close()
            else:
                self._idle.append(dataset)


def _check_size(dataset: DatasetReader, label: str) -> None:
    height, width, count = dataset.height, dataset.width, dataset.count
    if count == 0:
        raise InputError(label, "holds no bands of its own", "convert it to a GeoTIFF")
    if any("complex" in dtype for dtype in dataset.dtypes):
        raise InputError(label, "holds complex numbers", "convert them to amplitude")
    if (
        max(height, width) > limits.MAX_SIDE
        or height * width > limits.MAX_PIXELS
        or count > limits.MAX_BANDS
    ):
        raise InputError(
            label,
            f"{width:,} × {height:,} pixels in {count:,} bands is over the limit of "
            f"{limits.MAX_SIDE:,} pixels a side, {limits.MAX_PIXELS:,} in all and "
            f"{limits.MAX_BANDS:,} bands",
            "cut it in parts",
        )
    bands = count if dataset.interleaving == Interleaving.pixel else 1
    block = math.prod(dataset.block_shapes[0]) * bands * np.dtype(dataset.dtypes[0]).itemsize
    if block > limits.MAX_BLOCK_BYTES:
        raise InputError(
            label,
            f"its blocks of {block:,} bytes are over the limit of {limits.MAX_BLOCK_BYTES:,}",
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


def _north_up_grid(dataset: DatasetReader, label: str, need_crs: bool) -> tuple[Grid, bool]:
    transform, height = dataset.transform, dataset.height
    placed = math.isfinite(sum(transform)) and not (
        transform.is_identity or transform.is_degenerate
    )
    if not (dataset.crs and placed):
        if need_crs:
            missing = "geotransform" if dataset.crs else "CRS"
            raise InputError(
                label,
                f"has no {missing}, so its place on the map is unknown",
                "export it again with georeferencing, or set that with gdal_edit",
            )
        return Grid(CRS(), transform, height, dataset.width), False
    south_up = transform.e > 0 and transform.b == transform.d == 0
    if south_up:
        transform = transform @ Affine(1, 0, 0, 0, -1, height)
    return Grid(dataset.crs, transform, height, dataset.width), south_up


def _band_name(dataset: DatasetReader, index: int) -> str:
    tags = dataset.tags(index)
    return str(dataset.descriptions[index - 1] or tags.get("name") or tags.get("long_name", ""))


def _vrt_source(dataset: DatasetReader, index: int) -> str:
    """The name of the file that a VRT's band comes from."""
    source = dataset.tags(index, ns="vrt_sources").get("source_0", "")
    found = re.search(r"([^/>]+)</SourceFilename>", source)
    return found[1] if found else ""


def _local_files(dataset: DatasetReader, seen: set[str]) -> tuple[str, ...]:
    files = [file for path in dataset.files if (file := local_file(path))]
    for nested in [file for file in files[1:] if file.lower().endswith(".vrt")]:
        if (real := str(Path(nested).resolve())) not in seen:
            seen.add(real)
            with gdal.open_dataset(nested, nested) as source:
                files += _local_files(source, seen)
    return tuple(files)
