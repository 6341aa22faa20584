"""Finding a scene's 15 m pan band."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rsisr.errors import InputError
from rsisr.readers.bandsets import BandSet, gather, single_band
from rsisr.readers.entries import ARCHIVE, Entry, list_archive
from rsisr.readers.identity import Identity, identify
from rsisr.readers.pixels import Pixels
from rsisr.readers.scene import Layer
from rsisr.readers.sensors import Instrument


class FoundPan(NamedTuple):
    layer: Layer | None
    origin: str
    files: tuple[str, ...] = ()


def find_pan(
    product: BandSet, identity: Identity, instrument: Instrument, beside: Sequence[Entry]
) -> FoundPan:
    """The product's own pan band, else that of the same acquisition among the files `beside`."""
    if instrument.pan is None:
        return FoundPan(None, instrument.why_no_pan)
    if own := _pan_of(product, instrument):
        return FoundPan(own, f"the product's own B{instrument.pan}")
    try:
        for donor in _same_acquisition(identity, beside):
            if layer := _pan_of(donor, instrument):
                return FoundPan(layer, f"B{instrument.pan} of {donor.prefix}", donor.files)
    except InputError as error:
        return FoundPan(None, f"left out: {error}")
    return FoundPan(None, f"none: put the Level-1 _B{instrument.pan}.TIF beside the scene")


def _same_acquisition(identity: Identity, entries: Sequence[Entry]) -> Iterator[BandSet]:
    yield from (found for found in gather(entries) if identity.same_acquisition(found.identity))
    for entry in entries:
        other = identify(entry.name) if ARCHIVE.search(entry.name) else Identity()
        if other.level == 1 != identity.level and identity.same_acquisition(other):
            yield from gather(list_archive(entry.label))


def _pan_of(product: BandSet, instrument: Instrument) -> Layer | None:
    entry = next((f.entry for f in product.bands if f.band.number == instrument.pan), None)
    return Layer(entry.label, lambda: Pixels([single_band(entry)])) if entry else None
