"""The TIFF tags that carry a raster's place and meaning, as GDAL itself would write them."""

import io
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import rasterio
import tifffile
from numpy.typing import NDArray
from rasterio.io import MemoryFile

from rsisr.errors import OutputError
from rsisr.writers.spec import RasterSpec

Tag = tuple[int, int, int, Any, bool]  # code, type, count, value and `writeonce`, for tifffile

_PLACEMENT = (33550, 33922, 34264, 34735, 34736, 34737)
_GDAL_METADATA, _GDAL_NODATA = 42112, 42113


class GeoTags(NamedTuple):
    full_resolution: list[Tag]
    overview: list[Tag]
    colormap: NDArray[np.uint16] | None


def geotags(path: Path, spec: RasterSpec) -> GeoTags:
    """The tags of a one-pixel twin that GDAL writes in memory, far from any MTL."""
    twin = _twin(path, spec)
    with tifffile.TiffFile(io.BytesIO(twin)) as tiff:
        page = tiff.pages.first
        tags: list[Tag] = [
            # Raw bytes, so that text in any script passes through as it is.
            (tag.code, tag.dtype, tag.count, twin[tag.valueoffset :][: tag.valuebytecount], False)
            for tag in page.tags.values()
            if tag.code in (*_PLACEMENT, _GDAL_METADATA, _GDAL_NODATA)
        ]
        return GeoTags(tags, [tag for tag in tags if tag[0] == _GDAL_NODATA], page.colormap)


def _twin(path: Path, spec: RasterSpec) -> bytes:
    with rasterio.Env(GDAL_PAM_ENABLED="NO"), MemoryFile() as memory:
        with memory.open(
            driver="GTiff",
            height=1,
            width=1,
            count=spec.band_count,
            dtype=np.dtype(spec.dtype).name,
            crs=spec.grid.crs,
            transform=spec.grid.transform,
            nodata=spec.nodata,
            photometric="PALETTE" if spec.colormap else "MINISBLACK",
        ) as twin:
            twin.update_tags(**{key: _storable(value) for key, value in spec.tags.items()})
            if spec.band_names:
                twin.descriptions = spec.band_names
            if spec.scales:
                twin.scales = spec.scales
            if spec.offsets:
                twin.offsets = spec.offsets
            if spec.colormap:
                twin.write_colormap(1, spec.colormap)
        with memory.open() as written:
            if spec.grid.crs and not written.crs:
                raise OutputError(
                    path, "a GeoTIFF cannot hold this CRS", "choose a grid with --mgrs or --like"
                )
        return bytes(memory.read())


def _storable(text: str) -> str:
    """A file name that is not UTF-8 reaches Python with surrogates, which GDAL cannot take."""
    return str(text).encode(errors="backslashreplace").decode()
