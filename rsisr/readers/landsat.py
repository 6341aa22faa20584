"""Landsat in any of the forms that users hold it."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from rsisr.arguments import Source
from rsisr.readers.assembly import landsat_scene
from rsisr.readers.bands import Bands, likely_instrument
from rsisr.readers.bandsets import BandSet, band_file
from rsisr.readers.entries import ARCHIVE, Entry, list_archive, list_folder
from rsisr.readers.finding import is_folder, only_product, products_in, products_under
from rsisr.readers.identity import Identity, identify
from rsisr.readers.locations import file_name, is_virtual
from rsisr.readers.mtl import Mtl, parse_mtl
from rsisr.readers.pan import find_pan
from rsisr.readers.scene import Scene
from rsisr.readers.siblings import set_around
from rsisr.readers.stacks import Stack


def open_scene(
    source: Source,
    bands: Bands | None = None,
    *,
    scale: float | None = None,
    offset: float | None = None,
) -> Scene:
    """Landsat blue, green, red and NIR from an archive, folder, MTL, band file or stack.

    `bands` holds four names or numbers: positions from 1 in a stack, band numbers in a product.
    """
    source = os.fspath(source)
    content: BandSet | Entry | None
    beside: list[Entry] = []
    if is_folder(source):
        product = only_product(source, products_under(source, sentinel2=False), "Landsat")
        content = product.content
        if content is None:
            return replace(open_scene(product.source, bands), source=source)
    elif ARCHIVE.search(file_name(source)):
        members = [product for product in products_in(list_archive(source)) if product.content]
        content = only_product(source, members, "Landsat").content
        beside = [] if is_virtual(source) else list_folder(Path(source).parent)
    else:
        content = set_around(source)
    if isinstance(content, BandSet):
        return _open_set(source, content, bands, beside)
    return _open_stack(source, content or Entry.at(source), bands)


def _open_set(source: str, product: BandSet, bands: Bands | None, beside: Sequence[Entry]) -> Scene:
    mtl = _read_mtl(product.mtls)
    identity = (mtl.identity if mtl else Identity()) | product.identity
    identity |= identify(Path(source).name, "the source's name")
    files = product.bands
    instrument = identity.instrument or likely_instrument(
        [file.band for file in files],
        is_bytes=bool(files) and files[0].entry.raster().dtypes[0].itemsize == 1,
    )
    given = band_file(Entry.at(source))
    draft = product.draft(source, bands, identity, instrument, given.band.family if given else "")
    pan = find_pan(product, identity, instrument, [*product.neighbours, *beside])
    draft = replace(draft, files=draft.files + pan.files)
    return landsat_scene(draft, mtl, pan.layer, pan.origin)


def _open_stack(source: str, entry: Entry, bands: Bands | None) -> Scene:
    stack = Stack(entry.raster())
    mtls = []
    if (product_id := stack.identity.product_id) and not is_virtual(entry.path):
        beside = Path(entry.path).with_name(f"{product_id}_MTL.txt")
        mtls = [Entry.at(str(beside))] if beside.is_file() else []
    if mtl := _read_mtl(mtls):
        stack.identity = mtl.identity | stack.identity
    draft = stack.colours(bands, stack.instrument)
    draft = replace(draft, source=source, files=tuple(found.path for found in mtls))
    return landsat_scene(draft, mtl, None, "none: a stack has no 15 m band")


def _read_mtl(mtls: Sequence[Entry]) -> Mtl | None:
    return parse_mtl(mtls[0].metadata(), mtls[0].label) if mtls else None
