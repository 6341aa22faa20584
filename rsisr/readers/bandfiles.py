"""Products that come as one file a band, gathered by their file names."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote

from rsisr.bands import Band
from rsisr.errors import InputError
from rsisr.readers.archive import MTL, RASTER, Entry, list_folder
from rsisr.readers.identity import Identity, identify
from rsisr.readers.locations import is_virtual, local_file, split
from rsisr.readers.mtl import parse_mtl
from rsisr.readers.pixels import Channel
from rsisr.readers.sensors import FLAGGED, HLS, MSI, NUMBERED, OLI, WORDED, BandName, parse_band

_BAND_FILE = re.compile(
    rf"(?:(?P<prefix>.*?)[_. -])??(?P<band>{NUMBERED}|{WORDED}|{FLAGGED})"
    r"(?:_[126]0m|_vcid_\d)?(?P<trailer>[_. -].*)?",
    re.IGNORECASE,
)
# Landsat 7's gap masks are named like its bands.
_GAP_MASK = re.compile(r"_GM_B\d", re.IGNORECASE)
# What else USGS puts in a product, after its id.
_COMPANION = re.compile(
    r"[_.]((st|sr|qa|gm)_\w+|\w+_qa|[sv][az]a|ang|gcp|ver|md5|thumb_\w+|stac)\.\w+$", re.IGNORECASE
)
# A product that holds several families of bands is read from the first of these.
_FAMILIES = ("srb", "srband", "b", "band", "toab", "toaband", "tab")
# The names of QA bands, by collection.
_QUALITY_FILES = {2: ("QA_PIXEL", "QA_RADSAT"), 1: ("BQA", "pixel_qa", "radsat_qa"), 0: ("BQA",)}


@dataclass(frozen=True)
class BandFile:
    entry: Entry
    band: BandName
    prefix: str
    trailer: str  # what a GIS added, as in `_B2_clipped.tif`

    @property
    def is_foreign(self) -> bool:
        """A stack or one of our results, under a band's name."""
        if is_virtual(self.entry.path):
            return False
        return self.entry.glance.bands > 1 or self.entry.glance.is_result


def band_file(entry: Entry) -> BandFile | None:
    match = _BAND_FILE.fullmatch(Path(entry.name).stem) if RASTER.search(entry.name) else None
    if not match or _GAP_MASK.search(entry.name):
        return None
    return BandFile(entry, parse_band(match["band"]), match["prefix"] or "", match["trailer"] or "")


def mtl_prefix(name: str) -> str | None:
    match = MTL.search(name)
    return name[: match.start()] if match else None


@dataclass
class BandSet:
    prefix: str
    trailer: str
    neighbours: Sequence[Entry] = field(repr=False)
    candidates: list[BandFile] = field(default_factory=list)
    mtls: list[Entry] = field(default_factory=list)

    @property
    def bands(self) -> list[BandFile]:
        return [file for file in self.candidates if not file.is_foreign]

    @property
    def identity(self) -> Identity:
        return identify(self.prefix)

    @property
    def source(self) -> str:
        """A file that opens as this product and no other."""
        own = [mtl for mtl in self.mtls if mtl_prefix(mtl.name) == self.prefix]
        return own[0].label if own and not self.trailer else self.bands[0].entry.label

    @property
    def has_colours(self) -> bool:
        return any(file.band.band or file.band.number in range(1, 8) for file in self.bands)

    @property
    def files(self) -> tuple[str, ...]:
        companions = [
            entry
            for entry in self.neighbours
            if entry.name.startswith(self.prefix)
            and _COMPANION.match(entry.name, len(self.prefix))
            and (is_virtual(entry.path) or not entry.glance.is_result)
        ]
        entries = [*(file.entry for file in self.bands), *self.mtls, *companions]
        return tuple(file for entry in entries if (file := local_file(entry.path)))

    def channels(self, family: str = "") -> list[Channel]:
        """The bands of one family, `family` if that has any, and the QA bands."""
        present = [file.band.family for file in self.bands]
        family = next((f for f in (family, *_FAMILIES) if f in _FAMILIES and f in present), "")
        files: dict[str, BandFile] = {}
        for file in self.bands:
            if file.band.family in (family, ""):
                # Sentinel-2 repeats bands at 20 and 60 m, under names that sort later.
                files.setdefault(file.band.text.lower(), file)
        return [Channel(file.band, file.entry) for file in files.values()]


def gather(entries: Sequence[Entry]) -> list[BandSet]:
    """The sets that the names suggest. No raster is opened, so some may turn out empty."""
    sets: dict[tuple[str, str], BandSet] = {}
    for file in filter(None, map(band_file, entries)):
        key = (file.prefix.lower(), file.trailer.lower())
        sets.setdefault(key, BandSet(file.prefix, file.trailer, entries)).candidates.append(file)
    # The text syntax first, as only it is always shipped.
    for entry in sorted(entries, key=lambda entry: not entry.name.lower().endswith(".txt")):
        if (prefix := mtl_prefix(entry.name)) is None:
            continue
        product_id = identify(prefix).product_id
        owners = [
            found
            for found in sets.values()
            if found.prefix.lower() == prefix.lower()
            or (product_id and product_id in found.prefix.upper())
            or (len(sets) == 1 and not (prefix and found.prefix))
        ]
        if not owners:
            owners = [sets.setdefault((prefix.lower(), ""), BandSet(prefix, "", entries))]
        for owner in owners:
            owner.mtls.append(entry)
    for found in sets.values():
        if found.mtls and not any(file.band.number in range(1, 8) for file in found.candidates):
            with suppress(InputError):  # a broken MTL is reported when its product is opened
                _adopt_named_files(found, sets.values())
    return list(sets.values())


def _adopt_named_files(product: BandSet, everyone: Iterable[BandSet]) -> None:
    """Products from before 2012 call bands 1 to 7 `_B10` to `_B70`, which only their MTL tells."""
    numbers = parse_mtl(product.mtls[0].metadata(), product.mtls[0].label).file_names
    named = [entry for entry in product.neighbours if entry.name.lower() in numbers]
    for other in everyone:
        other.candidates = [file for file in other.candidates if file.entry not in named]
    for entry in named:
        name = parse_band(f"B{numbers[entry.name.lower()]}")
        product.candidates.append(BandFile(entry, name, product.prefix, ""))


def set_around(source: str) -> BandSet | None:
    """The product that an MTL or a band file belongs to; None for any other file."""
    entry = Entry.at(source)
    band, prefix = band_file(entry), mtl_prefix(entry.name)
    if prefix is None and (not band or entry.glance.bands != 1 or entry.glance.is_result):
        return None
    if prefix is not None and not entry.exists():
        raise InputError(source, "no such file", "check the path")
    if is_virtual(source):
        entries = [entry, *found_beside(entry, _sibling_names(entry))]
    else:
        entries = list_folder(Path(source).parent)
    owners = [
        found
        for found in gather(entries)
        if entry.name in (e.name for e in (*found.mtls, *(f.entry for f in found.candidates)))
    ]
    if not owners:
        return None
    # An MTL also serves clipped copies of its bands, but stands for the originals.
    owner = min(owners, key=lambda s: (not s.has_colours, len(s.prefix) + len(s.trailer)))
    owner.mtls.sort(key=lambda mtl: mtl.name != entry.name)
    return owner


def found_beside(entry: Entry, names: Iterable[str]) -> list[Entry]:
    """Servers seldom list folders, so each name is asked for."""
    folder, own, query = split(entry.label)
    escape = quote if "://" in folder else str
    others = (Entry.at(folder + escape(name) + query) for name in sorted({*names} - {own}))
    return [other for other in others if other.exists()]


def _sibling_names(entry: Entry) -> list[str]:
    """Only what such a product has, since some servers refuse a name that they lack."""
    band = band_file(entry)
    prefix = band.prefix if band else mtl_prefix(entry.name) or ""
    identity = identify(prefix)
    instrument = identity.instrument or OLI
    start = entry.name[: len(prefix) + bool(prefix)]
    end = entry.name[len(start + band.band.text) :] if band else ".TIF"
    example = "B02" if instrument in (HLS, MSI) else "SR_B2" if identity.level == 2 else "B2"
    if band and band.band.number:
        example = band.band.text
    word = example.rstrip("0123456789")
    digits = 2 if instrument in (HLS, MSI) or example[len(word)] == "0" else 1
    numbers = [*instrument.numbers.values(), *[8] * (instrument.pan == 8 and word.upper() == "B")]
    texts = [f"{word}{number:0{digits}}" for number in numbers]
    if band and band.band.band and not band.band.text[-1].isupper():
        texts = [*Band, "nir08", "swir16", "swir22"]
    if instrument in (HLS, MSI):
        quality = "Fmask" if prefix.upper().startswith("HLS") else "SCL"
        return [start + text + end for text in (*texts, quality)]
    for collection, names in _QUALITY_FILES.items():
        texts += names if identity.collection in (collection, None) else ()
    texts += ["SCL"] * (identity.instrument is None)
    return [*(start + text + end for text in texts), f"{start}MTL.txt"]
