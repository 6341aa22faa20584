"""The products under a folder or in an archive, and the names their results take."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from rsisr.arguments import Input, Source
from rsisr.errors import InputError
from rsisr.readers import gdal
from rsisr.readers.archive import ARCHIVE, MTL, RASTER, SENTINEL2_METADATA, Entry, list_folder
from rsisr.readers.bandfiles import BandSet, band_file, gather, mtl_prefix, set_around
from rsisr.readers.catalogue import is_stac
from rsisr.readers.identity import Identity, identify
from rsisr.readers.locations import gdal_path, is_folder, is_virtual, is_zarr
from rsisr.readers.rasters import RasterFile
from rsisr.readers.sensors import COLOURS, MSI, SENTINEL_2
from rsisr.readers.stac import PAN, StacItem
from rsisr.readers.stack import open_raster

MAX_LISTED = 8


@dataclass(frozen=True)
class Product:
    source: str
    identity: Identity
    content: BandSet | Entry | None = None  # None for an archive or a .SAFE folder

    def may_be(self, sentinel2: bool) -> bool:
        """Only an id rules a product out: a mere mention may name the scene that it matches."""
        if self.identity.instrument is MSI:
            return sentinel2
        if self.identity.product_id:
            return not sentinel2
        return sentinel2 or not self.source.lower().endswith(".zip")

    @property
    def lacks_colours(self) -> bool:
        return isinstance(self.content, BandSet) and not self.content.has_colours

    def lends_pan_to(self, other: "Product") -> bool:
        """Level-2 has no pan band, so its users keep the acquisition's Level-1 beside it."""
        mine, theirs = self.identity, other.identity
        has_pan = mine.level == 1 and mine.instrument is not None and bool(mine.instrument.pan)
        takes_pan = theirs.level == 2 and not (
            other.lacks_colours or isinstance(other.content, Entry)
        )
        return has_pan and takes_pan and mine.same_acquisition(theirs)


def find_products(path: Source) -> list[str]:
    """One source for each Landsat product under a path. No pixel is read."""
    return _find(os.fspath(path), sentinel2=False)


def find_sentinel2(path: Source) -> list[str]:
    """One source for each Sentinel-2 product under a path."""
    return _find(os.fspath(path), sentinel2=True)


def source_stem(source: Source) -> str:
    """The name that a source's result takes."""
    entry = Entry.at(os.fspath(source))
    if is_folder(entry.label):
        return Path(os.path.normpath(entry.path)).name
    if ARCHIVE.search(entry.name):
        return ARCHIVE.sub("", entry.name)
    if is_stac(entry.label):  # an id may hold dots
        return re.sub(r"\.(geo)?json$", "", entry.name, flags=re.IGNORECASE)
    stem, band = Path(entry.name).stem, band_file(entry)
    if band and not band.is_foreign:
        product = band.prefix + band.trailer
    elif (prefix := mtl_prefix(entry.name)) is not None:
        product = prefix
    else:
        return stem
    return product or Path(entry.path).parent.name


def are_one_product(sources: Sequence[str]) -> bool:
    """Whether these are band files of one product, as a shell's `*` lists them."""
    stems = {(Path(source).parent, source_stem(source)) for source in sources}
    return len(stems) == 1 and any(band_file(Entry.at(source)) for source in sources)


def stamps_of(source: Input, is_product: bool = False) -> list[str]:
    """Lines that change whenever the content of a file, a folder or an address may have.

    With `is_product`, a band file or a metadata file stands for its whole product.
    """
    if is_stac(source):
        item = StacItem.read(source)
        known = (
            a for shown, a in item.assets.items() if a.name.band or shown in (item.quality, PAN)
        )
        return item.stamps() + gdal.stamps(gdal_path(asset.address()) for asset in known)
    if not isinstance(source, str | os.PathLike):
        with open_raster(source) as raster:
            return raster.pixels.stamps()
    entry = Entry.at(os.fspath(source))
    if SENTINEL2_METADATA.search(entry.name) and not is_virtual(entry.label):
        entry = Entry.at(str(Path(entry.path).parent))
    if is_folder(entry.label):
        root = Path(entry.path)
        below = (path.relative_to(root) for path in root.rglob("*") if path.is_dir())
        folders = [Path(), *(path for path in below if "/." not in f"/{path.as_posix()}")]
        return sorted(
            f"{bytes(folder)!r} {line}"
            for folder in folders
            for file in list_folder(root / folder)
            if _may_be_read(file)
            for line in gdal.stamps([file.path])
        )
    paths = [file.path for file in (files_around(entry.label) if is_product else [entry])]
    if RASTER.search(entry.name) and entry.glance.bands:
        with suppress(InputError):
            paths += RasterFile(entry.label, need_crs=False).paths
    return gdal.stamps(paths)


def files_around(source: str) -> list[Entry]:
    """A file and, where it stands for a product of band files, the rest of that."""
    if not (product := set_around(source)):
        return [Entry.at(source)]
    metadata = (entry for entry in product.neighbours if SENTINEL2_METADATA.search(entry.name))
    return [*(file.entry for file in product.bands), *product.mtls, *metadata]


def _may_be_read(file: Entry) -> bool:
    """A folder may also hold our own results, with their previews and STAC items."""
    if RASTER.search(file.name):
        return not file.glance.is_result
    return bool(MTL.search(file.name)) or not file.name.lower().endswith((".png", ".json"))


def only_product(source: str, products: Sequence[Product], kind: str) -> Product:
    if not products:
        raise InputError(
            source,
            f"holds no {kind} product",
            "give an archive as downloaded, a folder of band files, or a stack",
        )
    if len(products) > 1:
        names = [product.source.removeprefix(source).lstrip("/") for product in products]
        more = f" and {len(names) - MAX_LISTED} more" if len(names) > MAX_LISTED else ""
        raise InputError(
            source,
            f"holds {len(names)} products ({', '.join(names[:MAX_LISTED])}{more})",
            "give one of them",
        )
    return products[0]


def products_under(folder: str, sentinel2: bool) -> list[Product]:
    found = [product for product in _walk(Path(folder), set()) if product.may_be(sentinel2)]
    return sorted(_without_pan_donors(found), key=lambda product: product.source)


def products_in(entries: Sequence[Entry]) -> list[Product]:
    """The band sets, stacks and archives among the files of one folder or archive."""
    sets = [found for found in gather(entries) if found.bands or found.mtls]
    taken = {file.entry for found in sets for file in found.bands}
    prefixes = tuple(found.prefix for found in sets if found.prefix)
    products = [Product(found.source, found.identity, found) for found in sets]
    unpacked = {found.prefix for found in sets if len(found.bands) >= len(COLOURS)}
    for entry in entries:
        if ARCHIVE.search(entry.name) and ARCHIVE.sub("", entry.name) not in unpacked:
            products.append(Product(entry.label, identify(entry.name)))
        elif RASTER.search(entry.name) and entry not in taken and _is_stack(entry, prefixes):
            products.append(Product(entry.label, identify(entry.name), entry))
    return [p for p in _without_pan_donors(products) if not any(map(p.lends_pan_to, products))]


def _is_stack(entry: Entry, prefixes: tuple[str, ...]) -> bool:
    """A broken file counts, so that it gets reported; a product's browse image does not."""
    bands, is_result = entry.glance
    if entry.name.startswith(prefixes):
        return bands >= len(COLOURS) and not is_result
    return bands != 1 and not is_result


def _without_pan_donors(products: Sequence[Product]) -> list[Product]:
    """A pan band, QA band or MTL is no product when the acquisition's colours are at hand."""
    whole = [product.identity for product in products if not product.lacks_colours]

    def serves_another(spare: Identity) -> bool:
        return any(spare.same_acquisition(other) or not spare.product_id for other in whole)

    return [p for p in products if not (p.lacks_colours and serves_another(p.identity))]


def _walk(folder: Path, seen: set[Path]) -> Iterator[Product]:
    if folder.resolve() in seen:
        return
    seen.add(folder.resolve())
    if is_zarr(str(folder)):
        yield Product(str(folder), identify(folder.name), Entry.at(str(folder)))
        return
    entries = list_folder(folder)
    if is_safe(folder, entries):
        yield Product(str(folder), Identity(SENTINEL_2))
        return
    here = products_in(entries)
    below = [
        product
        for child in sorted(folder.iterdir())
        if child.is_dir() and not child.name.startswith(".") and os.access(child, os.R_OK)
        for product in _walk(child, seen)
    ]
    if len(here) == 1 and not below and isinstance(here[0].content, BandSet):
        here = [Product(str(folder), here[0].identity, here[0].content)]
    yield from here + below


def is_safe(folder: Path, entries: Sequence[Entry]) -> bool:
    has_metadata = any(SENTINEL2_METADATA.search(entry.name) for entry in entries)
    return folder.suffix.upper() == ".SAFE" or (has_metadata and (folder / "GRANULE").is_dir())


def _find(path: str, sentinel2: bool) -> list[str]:
    if not is_folder(path):
        if not is_virtual(path) and not Path(path).exists():
            raise InputError(path, "no such file or folder", "check the path")
        return [path]
    return [product.source for product in products_under(path, sentinel2)]
