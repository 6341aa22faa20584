"""Sentinel-2 in any of the forms that users hold it."""

import datetime
import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

from rasterio.io import DatasetReaderBase

from rsisr.arguments import Source
from rsisr.errors import InputError
from rsisr.grids.grid import Grid
from rsisr.readers.archive import ARCHIVE, SENTINEL2_METADATA, Entry, list_archive, list_folder
from rsisr.readers.assembly import Contents, sentinel2_grid, sentinel2_scene
from rsisr.readers.bandfiles import BandSet, set_around
from rsisr.readers.bands import Bands
from rsisr.readers.catalogue import is_stac
from rsisr.readers.finding import only_product, products_in, products_under
from rsisr.readers.identity import identify, identify_tags, number
from rsisr.readers.locations import file_name, is_folder, local_file
from rsisr.readers.scene import Scene
from rsisr.readers.sensors import MSI
from rsisr.readers.stack import open_stack

QUANTIFICATION = 10_000


def open_sentinel2(
    source: Source | DatasetReaderBase, bands: Bands | None = None, *, like: Scene | None = None
) -> Scene:
    """From a .SAFE folder, its .zip, band files or a stack. Each further band keeps its own grid.

    `like` is a Landsat scene of the same ground, which tells whether a bright scene has the offset.
    """
    return sentinel2_scene(_contents(source), bands, like)


def sentinel2_extent(source: Source | DatasetReaderBase) -> tuple[Grid, datetime.date | None]:
    """Its grid and date, without the decoding that it takes to settle its units."""
    contents = _contents(source)
    return sentinel2_grid(contents), contents.identity.date


def _contents(source: Source | DatasetReaderBase) -> Contents:
    if is_stac(source) or not isinstance(source, str | os.PathLike):
        return open_stack(source)
    source = os.fspath(source)
    content, entries = _locate(source)
    if isinstance(content, BandSet):
        folder = identify(Path(content.source).parent.name, "the folder's name")
        # A product's id, which a folder may carry, says more than the names of its bands.
        identity = folder | content.identity if folder.product_id else content.identity | folder
        contents = Contents(source, content.channels(), identity, files=content.files)
    else:
        contents = replace(open_stack(content), source=source)
    if metadata := next((e for e in entries if SENTINEL2_METADATA.search(e.name)), None):
        contents = _with_metadata(contents, metadata)
    return contents


def _with_metadata(contents: Contents, entry: Entry) -> Contents:
    try:
        root = ElementTree.fromstring(entry.metadata())
    except ElementTree.ParseError as error:
        raise InputError(entry.label, f"is not whole XML ({error})", "download it again") from error
    values = {item.tag.rpartition("}")[2]: (item.text or "").strip() for item in root.iter()}
    steps = number(values.get("BOA_QUANTIFICATION_VALUE") or values.get("QUANTIFICATION_VALUE"))
    offset = number(values.get("BOA_ADD_OFFSET") or values.get("RADIO_ADD_OFFSET")) or 0
    steps = steps or QUANTIFICATION
    return replace(
        contents,
        identity=identify_tags(values, "the metadata") | contents.identity,
        scaling=("the metadata", 1 / steps, offset / steps),
        metadata_paths=(entry.path,),
        files=(*contents.files, *filter(None, [local_file(entry.path)])),
    )


def _locate(source: str) -> tuple[BandSet | Entry, Sequence[Entry]]:
    """The product, and the files among which its metadata may be."""
    if SENTINEL2_METADATA.search(file_name(source)):
        return _locate(str(Path(source).parent))
    if is_folder(source):
        product = only_product(source, products_under(source, sentinel2=True), MSI.name)
        if isinstance(product.content, BandSet):
            return product.content, product.content.neighbours
        if not is_folder(product.source):
            return _locate(product.source)
        safe = Path(product.source)
        images = sorted(safe.glob("GRANULE/*/IMG_DATA/**/*.*"))
        entries = list_folder(safe) + [Entry.at(str(path)) for path in images]
    elif ARCHIVE.search(file_name(source)):
        # QI_DATA holds masks that are named like bands.
        entries = [entry for entry in list_archive(source) if "/QI_DATA/" not in entry.label]
    elif around := set_around(source):
        safe_parts = re.split(r"/GRANULE/(?=[^/]+/IMG_DATA/)", Entry.at(source).path)
        in_safe = len(safe_parts) == 2 and is_folder(safe_parts[0])
        return _locate(safe_parts[0]) if in_safe else (around, around.neighbours)
    else:
        return Entry.at(source), []
    products = [product for product in products_in(entries) if product.content]
    if not products:
        raise InputError(source, "holds no B02, B03, B04 or B08", "download the whole product")
    return only_product(source, products, MSI.name).content or Entry.at(source), entries
