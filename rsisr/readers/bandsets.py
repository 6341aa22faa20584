"""Products that come as one file a band, gathered by their file names."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from rsisr.errors import InputError
from rsisr.readers.assembly import Draft
from rsisr.readers.bands import (
    COLOURED,
    NUMBERED,
    QUALITY,
    BandName,
    Bands,
    check_four,
    check_has_colours,
    find_band,
    find_colours,
    is_position,
    parse_band,
)
from rsisr.readers.entries import MTL, RASTER, Entry
from rsisr.readers.identity import Identity, identify
from rsisr.readers.locations import is_virtual, local_file
from rsisr.readers.pixels import Part, Pixels, Zero
from rsisr.readers.scene import QualityLayer
from rsisr.readers.sensors import COLOURS, QUALITY_SCHEMES, Instrument, quality_scheme

_BAND_FILE = re.compile(
    rf"(?:(?P<prefix>.*?)[_. -])??(?P<band>{NUMBERED}|b8a|{COLOURED}|{QUALITY})"
    r"(?:_[126]0m|_vcid_\d)?(?P<trailer>[_. -].*)?",
    re.IGNORECASE,
)
# What else USGS puts in a product, after its id.
_COMPANION = re.compile(
    r"[_.]((st|sr|qa)_\w+|\w+_qa|[sv][az]a|ang|gcp|ver|md5|thumb_\w+|stac)\.\w+$", re.IGNORECASE
)
# A product that holds several families of bands is read from the first of these.
_FAMILIES = ("srb", "srband", "b", "band", "toab", "toaband")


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
    if not match:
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
        return any(file.band.colour or file.band.number in range(1, 6) for file in self.bands)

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

    def draft(
        self,
        source: str,
        bands: Bands | None,
        identity: Identity,
        instrument: Instrument,
        family: str = "",
    ) -> Draft:
        """Open blue, green, red and NIR, from the bands of `family` if that has any."""
        present = [file.band.family for file in self.bands]
        family = next((f for f in (family, *_FAMILIES) if f in _FAMILIES and f in present), "")
        files = [file for file in self.bands if file.band.family == family or file.band.colour]
        # Sentinel-2 repeats bands at 20 and 60 m, under names that sort later.
        files = list({file.band.text.lower(): file for file in reversed(files)}.values())[::-1]
        names = [file.band for file in files]
        if bands is None:
            check_has_colours(instrument, source)
            claims = find_colours(names, instrument)
            self._check_present(source, claims, identity, instrument, names)
            places, origin = [c[0] for c in claims], f"file names, numbered as on {instrument.name}"
        else:
            wanted = [f"B{str(band).strip()}" if is_position(band) else band for band in bands]
            places = [find_band(names, band, instrument, source) for band in wanted]
            check_four(places, source)
            origin = "chosen with --bands"
        pixels = Pixels([single_band(files[place].entry) for place in places])
        chosen = [names[place] for place in places]
        qa = self._quality(identity, pixels)
        return Draft(source, pixels, chosen, origin, identity, False, self.files, qa)

    def _check_present(
        self,
        source: str,
        claims: list[list[int]],
        identity: Identity,
        instrument: Instrument,
        names: Sequence[BandName],
    ) -> None:
        example = next(
            (n.text for n in names if n.number), "SR_B2" if identity.level == 2 else "B2"
        )
        start, digits = re.sub(r"\d+$", "", example), 2 if re.search(r"0\d$", example) else 1
        missing = [
            f"{start}{number:0{digits}} ({colour})"
            for colour, number, claim in zip(COLOURS, instrument.bands, claims, strict=True)
            if not claim
        ]
        if missing:
            raise InputError(
                source,
                f"{self.prefix or 'the product'} lacks {', '.join(missing)}",
                "put the missing band files beside the others",
            )

    def _quality(self, identity: Identity, scene: Pixels) -> QualityLayer | None:
        for name in QUALITY_SCHEMES:
            for file in self.bands:
                if file.band.quality == name:
                    scheme = quality_scheme(name, identity.collection)
                    opener = partial(_quality_pixels, file.entry, scene)
                    return QualityLayer(file.entry.label, opener, scheme, scene.grid)
        return None


def single_band(entry: Entry) -> Part:
    return Part(entry.raster(), (1,))


def _quality_pixels(entry: Entry, scene: Pixels) -> Pixels:
    pixels = Pixels([single_band(entry)], Zero.NEVER)
    if pixels.grid.crs != scene.grid.crs:
        raise InputError(entry.label, "is not in the CRS of the bands", "project them all alike")
    return pixels


def gather(entries: Sequence[Entry]) -> list[BandSet]:
    """The sets that the names suggest. No file is opened, so some may turn out empty."""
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
    return list(sets.values())
