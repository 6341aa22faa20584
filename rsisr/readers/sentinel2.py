"""Sentinel-2 blue, green, red and NIR at 10 m, with the radiometric offset settled."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from rsisr.arguments import Source
from rsisr.errors import InputError
from rsisr.readers.assembly import Draft
from rsisr.readers.bands import Bands
from rsisr.readers.bandsets import BandSet
from rsisr.readers.entries import ARCHIVE, SENTINEL2_METADATA, Entry, list_archive, list_folder
from rsisr.readers.finding import is_folder, only_product, products_in, products_under
from rsisr.readers.identity import Identity, identify, identify_tags, number
from rsisr.readers.locations import file_name
from rsisr.readers.pixels import Pixels, Zero
from rsisr.readers.scene import Scene
from rsisr.readers.sensors import MSI, SENTINEL_2
from rsisr.readers.siblings import set_around
from rsisr.readers.stacks import Stack
from rsisr.readers.units import Magnitude, Units, magnitude, tagged_units

QUANTIFICATION = 10_000
OFFSET = -1000
# With the offset in place, only noise lies below 1,000, and hardly any of it below this.
DARKEST_WITH_OFFSET = 900
_OLD_BASELINE = re.compile(r"_N0[0-3]\d\d_")


@dataclass(frozen=True)
class Metadata:
    identity: Identity
    quantification: float
    offset: float


def open_sentinel2(
    source: Source, bands: Bands | None = None, *, like: Scene | None = None
) -> Scene:
    """Blue, green, red and NIR from a .SAFE folder, its .zip, band files or a stack."""
    source = os.fspath(source)
    content, entries = _locate(source)
    metadata_file = next((e for e in entries if SENTINEL2_METADATA.search(e.name)), None)
    metadata = parse_metadata(metadata_file) if metadata_file else None
    known = metadata.identity if metadata else Identity()
    if isinstance(content, BandSet):
        folder = identify(Path(content.source).parent.name, "the folder's name")
        # A product's id, which a folder may carry, says more than the names of its bands.
        identity = folder | content.identity if folder.product_id else content.identity | folder
        draft = content.draft(source, bands, identity, MSI)
        draft = replace(draft, pixels=Pixels(draft.pixels.parts, _zero(draft.pixels)))
    else:
        draft = replace(Stack(content.raster()).colours(bands, MSI), source=source)
    identity = Identity(SENTINEL_2, sensor_origin="given as Sentinel-2") | known | draft.identity
    files = (metadata_file.path,) if metadata_file and metadata_file.content is None else ()
    draft = replace(draft, identity=identity, files=draft.files + files)
    return draft.scene(_units(draft, metadata), pan_origin=MSI.why_no_pan)


def parse_metadata(entry: Entry) -> Metadata:
    try:
        root = ElementTree.fromstring(entry.metadata())
    except ElementTree.ParseError as error:
        raise InputError(entry.label, f"is not whole XML ({error})", "download it again") from error
    values = {item.tag.rpartition("}")[2]: (item.text or "").strip() for item in root.iter()}
    scale = number(values.get("BOA_QUANTIFICATION_VALUE") or values.get("QUANTIFICATION_VALUE"))
    offset = number(values.get("BOA_ADD_OFFSET") or values.get("RADIO_ADD_OFFSET"))
    return Metadata(identify_tags(values, "the metadata"), scale or QUANTIFICATION, offset or 0)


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


def _zero(pixels: Pixels) -> Zero:
    """In the band files as shipped, 0 is no data, and the swath's edge differs by band."""
    return Zero.IN_ANY_BAND if pixels.dtype.kind == "u" else Zero.IN_ALL_BANDS


def _units(draft: Draft, metadata: Metadata | None) -> Units:
    pixels = draft.pixels
    if pixels.dtype.itemsize == 1:
        return Units("unknown: the values were stretched to bytes")
    if pixels.dtype.kind == "f" and magnitude(pixels) is Magnitude.REFLECTANCE:
        return Units.reflectance(pixels.count)
    quantification = metadata.quantification if metadata else QUANTIFICATION
    # Mirrors that convert ESA's JPEG 2000 may remove the offset and keep metadata and tags.
    as_shipped = pixels.parts[0].file.label.lower().endswith(".jp2")
    tagged = tagged_units(pixels)
    if metadata and (as_shipped or not metadata.offset):
        offset, origin = metadata.offset, "the metadata"
    elif tagged and (tagged.scales != (1 / QUANTIFICATION,) * pixels.count):
        return tagged
    elif _has_dark_pixels(pixels):
        offset, origin = 0, "dark pixels: no offset"
    elif metadata:
        offset, origin = metadata.offset, "the metadata"
    elif tagged:
        return tagged
    elif _OLD_BASELINE.search(draft.identity.product_id or ""):
        offset, origin = 0, "the product id: a baseline before 04.00"
    else:
        offset, origin = OFFSET, f"no dark pixels: an offset of {OFFSET} is taken to be in place"
    return Units.uniform(origin, 1 / quantification, offset / quantification, pixels.count)


def _has_dark_pixels(pixels: Pixels) -> bool:
    values = pixels.sampled(5).values
    return not values.size or np.percentile(values, 0.5, axis=1).min() < DARKEST_WITH_OFFSET
