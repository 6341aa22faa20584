"""What says that a file is still the same."""

import os
from pathlib import Path

from rasterio.errors import RasterioError

from rsisr.arguments import Source
from rsisr.errors import InputError
from rsisr.readers import gdal


def stamps_of(source: Source) -> list[str]:
    path = Path(source)
    return [f"{path.name} {path.stat().st_mtime_ns}" if path.exists() else os.fspath(source)]


def result_tags_of(path: Path) -> dict[str, str] | None:
    name = str(path.absolute())
    try:
        with gdal.environment(name), gdal.open_dataset(name, name) as raster:
            # The last block of a COG is the end of the file, so a cut copy fails here.
            raster.read(
                1, window=((raster.height - 1, raster.height), (raster.width - 1, raster.width))
            )
            return dict(raster.tags())
    except (InputError, RasterioError):
        return None
