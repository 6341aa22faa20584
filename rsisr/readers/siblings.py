"""From one file of a product to the rest of it."""

import re
from pathlib import Path
from urllib.parse import quote

from rsisr.errors import InputError
from rsisr.readers.bandsets import BandSet, band_file, gather, mtl_prefix
from rsisr.readers.entries import Entry, list_folder
from rsisr.readers.identity import identify
from rsisr.readers.locations import is_virtual, split
from rsisr.readers.sensors import COLOURS, HLS, MSI

_LANDSAT_COMPANIONS = ("QA_PIXEL", "BQA", "pixel_qa")
_COMPANIONS = {HLS: ("Fmask",), MSI: ("SCL", "Fmask")}


def set_around(source: str) -> BandSet | None:
    """The product that an MTL or a band file belongs to; None for any other file."""
    entry = Entry.at(source)
    band, prefix = band_file(entry), mtl_prefix(entry.name)
    if prefix is None and (not band or entry.glance.bands != 1 or entry.glance.is_result):
        return None
    if prefix is not None and not entry.exists():
        raise InputError(source, "no such file", "check the path")
    entries = _probed(entry) if is_virtual(source) else list_folder(Path(source).parent)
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


def _probed(entry: Entry) -> list[Entry]:
    """Servers seldom list folders, so ask for the names that the product would have."""
    folder, name, query = split(entry.label)
    band = band_file(entry)
    prefix = band.prefix if band else mtl_prefix(name) or ""
    identity = identify(prefix)
    start = name[: len(prefix) + bool(prefix)]
    end = name[len(start + band.band.text) :] if band else ".TIF"
    example = "SR_B2" if identity.level == 2 else "B02" if identity.instrument is HLS else "B2"
    if band and band.band.number in range(1, 10):
        example = band.band.text
    bands = [re.sub(r"\d$", str(number), example) for number in range(1, 9)]
    if band and band.band.colour:
        bands = [colour.lower() for colour in COLOURS]
    companions = _COMPANIONS.get(identity.instrument or MSI, ()) + _LANDSAT_COMPANIONS
    names = {start + text + end for text in (*bands, *companions)} | {f"{start}MTL.txt"}
    escape = quote if "://" in folder else str
    others = (Entry.at(folder + escape(other) + query) for other in sorted(names - {name}))
    return [entry, *(other for other in others if other.exists())]
