"""The types of what callers pass."""

import os
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Literal, Union

if TYPE_CHECKING:
    from pystac import Item
    from rasterio.io import DatasetReaderBase

Source = str | os.PathLike[str]  # a path or, where GDAL reads it, a URL
Input = Union[Source, "DatasetReaderBase", "Item"]
BandList = Sequence[str | int] | str
GridName = Literal["sentinel2", "native"]
Units = Literal["input", "reflectance", "sentinel2"]
OnProgress = Callable[[int, int], None]  # told how much is done, and of how much


def no_progress(done: int, total: int) -> None:
    pass


def band_list(bands: BandList | None) -> Sequence[str | int] | None:
    """A list as it is, or the one that text such as "2,3,4,5" spells."""
    if not isinstance(bands, str):
        return bands
    return [int(part) if part.isdecimal() else part for part in map(str.strip, bands.split(","))]
