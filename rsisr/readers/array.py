"""Arrays in memory, or lazy ones, read through the same decisions as a stack."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from affine import Affine
from rasterio.crs import CRS
from rasterio.errors import CRSError

from rsisr.errors import InputError
from rsisr.grids.arrays import Values
from rsisr.grids.box import Box
from rsisr.readers.assembly import landsat_scene, sentinel2_scene
from rsisr.readers.bands import Bands
from rsisr.readers.rasters import Storage, north_up
from rsisr.readers.scene import Layer, Scene
from rsisr.readers.stack import only_layer, stack_contents

_LABEL = "the array"


def scene_from_array(
    pixels: Any,
    *,
    transform: Affine,
    crs: Any,
    nodata: float | None = None,
    names: Sequence[str] | None = None,
    bands: Bands | None = None,
    scale: float | None = None,
    offset: float | None = None,
    tags: Mapping[str, Any] | None = None,
    scalings: Sequence[tuple[float, float]] | None = None,
    label: str = _LABEL,
) -> Scene:
    """Landsat from [bands, h, w]: anything with a shape, a dtype and slices that numpy reads.

    `scalings` are each band's scale and offset as a file would state them: the pixels may overrule.
    """
    array = _Array(pixels, transform, crs, nodata, names, tags, label, scalings)
    return landsat_scene(stack_contents(array), bands, scale, offset)


def sentinel2_from_array(
    pixels: Any,
    *,
    transform: Affine,
    crs: Any,
    nodata: float | None = None,
    names: Sequence[str] | None = None,
    bands: Bands | None = None,
    tags: Mapping[str, Any] | None = None,
    like: Scene | None = None,
    scalings: Sequence[tuple[float, float]] | None = None,
    label: str = _LABEL,
) -> Scene:
    array = _Array(pixels, transform, crs, nodata, names, tags, label, scalings)
    return sentinel2_scene(stack_contents(array), bands, like)


def layer_from_array(
    pixels: Any,
    *,
    transform: Affine,
    crs: Any,
    nodata: float | None = None,
    tags: Mapping[str, Any] | None = None,
    label: str = _LABEL,
) -> Layer:
    """One band, [h, w] or [1, h, w]."""
    return only_layer(stack_contents(_Array(pixels, transform, crs, nodata, None, tags, label)))


class _Array(Storage):
    def __init__(
        self,
        pixels: Any,
        transform: Affine,
        crs: Any,
        nodata: float | None,
        names: Sequence[str] | None,
        tags: Mapping[str, Any] | None,
        label: str,
        scalings: Sequence[tuple[float, float]] | None = None,
    ) -> None:
        self.label = label
        shape, dtype = tuple(pixels.shape), np.dtype(pixels.dtype)
        if len(shape) not in (2, 3) or not all(shape) or dtype.kind not in "uif":
            cause = f"has the shape {shape} and type {dtype}"
            raise InputError(self.label, cause, "give real numbers as [bands, rows, columns]")
        count, height, width = (1, *shape)[-3:]
        if names is not None and len(names) != count:
            cause = f"has {count} bands and {len(names)} names"
            raise InputError(self.label, cause, "give one name for each band")
        try:
            crs = crs and CRS.from_user_input(crs)
        except CRSError as error:
            raise InputError(
                self.label, f"has an unknown CRS ({error})", "give an EPSG code"
            ) from error
        self._pixels = pixels
        self.grid, self._south_up = north_up(
            crs, Affine(*transform[:6]), (height, width), self.label
        )
        self.dtypes, self.nodatas = (
            (dtype,) * count,
            (nodata if nodata is None else float(nodata),) * count,
        )
        self.names = ("",) * count if names is None else tuple(map(str, names))
        self.tags = {str(key): str(value) for key, value in (tags or {}).items()}
        self.scales, self.offsets = zip(*scalings or [(1.0, 0.0)] * count, strict=True)

    def read(self, indexes: tuple[int, ...], box: Box, out: Values) -> None:
        rows, columns = box.within(self.grid.box)
        if self._south_up:
            rows, out = (
                slice(self.grid.height - box.bottom, self.grid.height - box.top),
                out[:, ::-1],
            )
        for index, band in zip(indexes, out, strict=True):
            place = (index - 1, rows, columns)[-len(self._pixels.shape) :]
            window = np.asanyarray(self._pixels[place])
            with np.errstate(over="ignore"):  # a fill of -1.7e308 becomes infinite
                band[:] = window
            if np.ma.is_masked(window):
                band[np.ma.getmaskarray(window)] = np.nan
