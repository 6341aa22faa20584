"""Landsat in any of the forms that users hold it."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from rasterio.io import DatasetReaderBase

from rsisr.arguments import Source
from rsisr.errors import FetchError, InputError
from rsisr.readers.archive import ARCHIVE, Entry, list_archive, list_folder
from rsisr.readers.assembly import Contents, landsat_scene
from rsisr.readers.bandfiles import BandSet, band_file, found_beside, gather, set_around
from rsisr.readers.bands import Bands, told_instrument
from rsisr.readers.catalogue import is_stac
from rsisr.readers.finding import only_product, products_in, products_under
from rsisr.readers.identity import Identity, identify
from rsisr.readers.locations import file_name, is_folder, is_virtual
from rsisr.readers.mtl import Mtl, parse_mtl
from rsisr.readers.pixels import Channel, Pixels
from rsisr.readers.scene import Layer, Scene
from rsisr.readers.sensors import OLI
from rsisr.readers.stac import StacItem
from rsisr.readers.stack import open_stack


def open_scene(
    source: Source | DatasetReaderBase,
    bands: Bands | None = None,
    *,
    scale: float | None = None,
    offset: float | None = None,
    pan: bool = True,
) -> Scene:
    """Landsat from an archive, folder, MTL, band file, stack, STAC item or open dataset.

    `bands` is "all", or names and numbers: positions from 1 in a stack, band numbers in a product.
    `scale` and `offset` give reflectance = value × scale + offset, whatever the input says.
    Without `pan`, no pan band is looked for.
    """
    if is_stac(source):
        contents = StacItem.read(source).contents()
    elif isinstance(source, str | os.PathLike):
        contents = replace(_find(os.fspath(source), pan), source=os.fspath(source))
    else:
        contents = _with_mtl_beside(open_stack(source))
    return landsat_scene(contents, bands, scale, offset)


def _find(source: str, pan: bool) -> Contents:
    content: BandSet | Entry | None
    if is_folder(source):
        product = only_product(source, products_under(source, sentinel2=False), "Landsat")
        if (content := product.content) is None:
            return _find(product.source, pan)
    elif ARCHIVE.search(file_name(source)):
        members = [product for product in products_in(list_archive(source)) if product.content]
        content = only_product(source, members, "Landsat").content
    else:
        content = set_around(source)
    if isinstance(content, BandSet):
        contents = _product_contents(source, content)
        return _with_pan(contents, content) if pan else contents
    return _with_mtl_beside(open_stack(content or source))


def _product_contents(source: str, product: BandSet) -> Contents:
    mtl = _read_mtl(product.mtls[0]) if product.mtls else None
    identity = (
        (mtl.identity if mtl else Identity()) | product.identity | identify(file_name(source))
    )
    given = band_file(Entry.at(source))
    return Contents(
        source,
        product.channels(given.band.family if given else ""),
        identity,
        mtl=mtl,
        metadata_paths=tuple(entry.path for entry in product.mtls[:1]),
        files=product.files,
    )


def _with_mtl_beside(stack: Contents) -> Contents:
    if not (product_id := stack.identity.product_id) or is_virtual(stack.source):
        return stack
    beside = Path(stack.source).absolute().with_name(f"{product_id}_MTL.txt")
    if not beside.is_file():
        return stack
    mtl, paths = _read_mtl(Entry.at(str(beside))), (str(beside),)
    return replace(
        stack, identity=mtl.identity | stack.identity, mtl=mtl, metadata_paths=paths, files=paths
    )


def _read_mtl(entry: Entry) -> Mtl:
    return parse_mtl(entry.metadata(), entry.label)


def _with_pan(contents: Contents, product: BandSet) -> Contents:
    """The product's own pan band, else that of the same acquisition beside it."""
    names = [channel.name for channel in contents.channels]
    instrument = contents.identity.instrument or told_instrument(names)
    if not instrument and (first := next((c for c in contents.channels if c.name.number), None)):
        instrument = OLI if first.storage.dtypes[0].itemsize > 1 else None
    if not (instrument and instrument.pan):
        return replace(contents, pan_origin=instrument.why_no_pan if instrument else "none")
    try:
        for donor in _pan_donors(contents, product):
            if file := next((f for f in donor.bands if f.band.number == instrument.pan), None):
                channels = [Channel(file.band, file.entry)]
                return replace(
                    contents,
                    pan=Layer(file.entry.label, partial(Pixels, channels)),
                    pan_origin="the product's own B8"
                    if donor is product
                    else f"B8 of {donor.prefix}",
                    files=contents.files + donor.files,
                )
    except FetchError:
        raise
    except InputError as error:
        return replace(contents, pan_origin=f"left out: {error}")
    names_tried = _level_1_ids(contents) if is_virtual(contents.source) else []
    name = f"{names_tried[0] if names_tried else 'the Level-1 '}_B8.TIF"
    return replace(contents, pan_origin=f"none: put {name} beside the scene")


def _pan_donors(contents: Contents, product: BandSet) -> Iterator[BandSet]:
    yield product
    source, identity = contents.source, contents.identity
    beside: Sequence[Entry] = product.neighbours
    if is_virtual(source):
        names = (f"{name}_B8.TIF" for name in _level_1_ids(contents))
        beside = [*beside, *found_beside(Entry.at(source), names)]
    elif ARCHIVE.search(source):
        beside = [*beside, *list_folder(Path(source).parent)]
    yield from (found for found in gather(beside) if identity.same_acquisition(found.identity))
    for entry in beside:
        other = identify(entry.name) if ARCHIVE.search(entry.name) else Identity()
        if other.level == 1 != identity.level and identity.same_acquisition(other):
            yield from gather(list_archive(entry.label))


def _level_1_ids(contents: Contents) -> list[str]:
    """A Level-2 MTL names its source, whose processing date may differ from its own."""
    own = contents.identity.product_id or ""
    if "_L2S" not in own:
        return []
    stated = contents.mtl and contents.mtl.level_1_id
    return [stated] if stated else [re.sub("_L2S.", f"_{level}", own) for level in ("L1TP", "L1GT")]
