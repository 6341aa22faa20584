"""Rasters that hold all their bands in one file or store."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from rasterio.enums import ColorInterp
from rasterio.io import DatasetReaderBase

from rsisr.arguments import Source
from rsisr.bands import CORE_BANDS
from rsisr.errors import InputError
from rsisr.readers.archive import Entry, list_folder
from rsisr.readers.assembly import Contents, plain_scene
from rsisr.readers.bands import Bands, find_band
from rsisr.readers.catalogue import is_stac
from rsisr.readers.cube import variables
from rsisr.readers.identity import identify, identify_tags
from rsisr.readers.locations import file_name, is_virtual
from rsisr.readers.pixels import Channel, Pixels, Zero
from rsisr.readers.rasters import RasterFile, Storage
from rsisr.readers.scene import Layer, Scene
from rsisr.readers.sensors import BandName, parse_band
from rsisr.readers.stac import StacItem
from rsisr.readers.units import Units, fits, tagged_units

_ENVI_DATA = ("", ".dat", ".img", ".bsq", ".bil", ".bip", ".bin", ".raw", ".envi")


def open_raster(
    source: Source | DatasetReaderBase, bands: Bands | None = None, *, need_crs: bool = True
) -> Scene:
    """Any raster with all its bands, or those given, as stored."""
    contents = open_stack(source, need_crs)
    channels, names = contents.channels, [channel.name for channel in contents.channels]
    if bands is not None:
        channels = [channels[find_band(names, band, contents.source)] for band in bands]
    # Black is a colour in a picture.
    pixels = Pixels(channels, Zero.IN_ALL_BANDS if channels[0].storage.grid.crs else Zero.NEVER)
    units = tagged_units(pixels)
    if not (units.scales and fits(units, pixels)):
        units = Units("unknown: no scale in the file that fits its values")
    origin = "all, as stored" if bands is None else "chosen with --bands"
    return plain_scene(contents, pixels, units, origin)


def open_layer(source: Source | DatasetReaderBase) -> Layer:
    """One single-band raster on its own grid."""
    return only_layer(open_stack(source))


def only_layer(contents: Contents) -> Layer:
    if contents.pan:  # of a STAC item
        return contents.pan
    if (count := len(contents.channels)) != 1:
        raise InputError(contents.source, f"has {count} bands", "give a file that holds only one")
    return Layer(contents.source, lambda: Pixels(contents.channels))


def open_stack(source: Source | Entry | DatasetReaderBase, need_crs: bool = True) -> Contents:
    if is_stac(source):
        return StacItem.read(source).contents()
    if isinstance(source, str | os.PathLike):
        source = Entry.at(os.fspath(source))
    if not isinstance(source, Entry):
        return stack_contents(RasterFile(source, need_crs=need_crs))
    if source.name.lower().endswith(".hdr") and not is_virtual(source.path):
        stem = source.name[:-4]
        data = (e for e in list_folder(Path(source.label).parent) if e.name.startswith(stem))
        source = next((e for e in data if e.name[len(stem) :].lower() in _ENVI_DATA), source)
    if source.name.lower().endswith((".nc", ".zarr")) and (found := variables(source)):
        channels, tags = found
        return _contents(source.label, channels, tags)
    return stack_contents(RasterFile(source.path, source.label, need_crs))


def stack_contents(storage: Storage) -> Contents:
    names = _band_names(storage)
    alpha = len(names) if _has_alpha_mask(storage, names) else None
    named = enumerate(names[: len(names) - bool(alpha)], 1)
    return _contents(
        storage.label, [Channel(name, storage, i, alpha) for i, name in named], storage.tags
    )


def _contents(label: str, channels: Sequence[Channel], tags: Mapping[str, str]) -> Contents:
    first = channels[0].storage
    identity = (
        identify_tags(tags, "the file's tags")
        | identify(first.names[0] or "".join(first.vrt_sources[:1]), "the band names")
        | identify(file_name(label))
    )
    return Contents(label, channels, identity, is_stack=True)


def _band_names(storage: Storage) -> list[BandName]:
    """A VRT of one file a band is seldom given names, but its sources have them."""
    sources = [parse_band(Path(source).stem) for source in storage.vrt_sources]
    are_named = any(source.band or source.number for source in sources)
    if are_named and not any(storage.names) and len(set(sources)) == len(storage.names):
        return sources
    return [parse_band(name) for name in storage.names]


def _has_alpha_mask(storage: Storage, names: Sequence[BandName]) -> bool:
    """GDAL calls the fourth of four byte bands alpha even when it is NIR; its values tell."""
    ends_in_alpha = ColorInterp.alpha in storage.colours[1:][-1:]
    if not ends_in_alpha or len(names) != len(CORE_BANDS):
        return ends_in_alpha
    if names[-1].band or names[-1].number:
        return False
    values = Pixels([Channel(names[-1], storage, len(names))], Zero.NEVER).sample.values
    return bool(np.isin(values, (0, 255, 65535)).mean() > 0.9) if values.size else True
