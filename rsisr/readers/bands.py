"""What band names mean, and which bands are blue, green, red and NIR."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from rsisr.errors import InputError, UsageError
from rsisr.readers.sensors import COLOURS, MSI, OLI, QUALITY_SCHEMES, TM, Instrument

Bands = Sequence[str | int]

NUMBERED = r"(?P<family>(?:(?:sr|toa|st|bt)[_ ]?)?(?:band|b))[_ .]?(?P<number>\d{1,2})"
COLOURED = r"(?P<colour>blue|green|red|nir(?:08)?|near[ _-]?infra-?red)"
QUALITY = f"(?P<quality>{'|'.join(QUALITY_SCHEMES)})"
_INITIALS = {colour[0].lower(): colour for colour in COLOURS}
# Names that hold a colour's word but are other bands.
_OTHER_COLOURS = re.compile(r"edge|ultra|coastal|deep|narrow|short|thermal|swir")
# Masks and the by-products of surface temperature, which are often 0 throughout.
_FLAGS = re.compile(r"(?<![a-z])(qa|mask|dist|st_[a-z]{4,5})(?![a-z0-9])")
# Bands that only one kind of instrument has.
_TELLING_BANDS = (
    (MSI, re.compile(r"\bb(08|8a|12)\b|\bscl\b")),
    (TM, re.compile(r"\bst b6\b|vcid|\bb6[12]\b|atmos opacity")),
    (OLI, re.compile(r"\b(b|band ?)(0?9|10|11)\b|\bsr b(and)?6\b|aerosol|\bfmask\b")),
)


@dataclass(frozen=True)
class BandName:
    text: str
    family: str = ""  # what stands before the number: "b", "srb", "srband" …
    number: int | None = None
    colour: str | None = None
    quality: str | None = None

    @property
    def is_flags(self) -> bool:
        return bool(self.quality or _FLAGS.search(self.text.lower()))


def parse_band(text: str) -> BandName:
    lower = text.lower()
    numbered, coloured, quality = (
        re.search(rf"(?<![a-z0-9]){pattern}(?![a-z0-9])", lower)
        for pattern in (NUMBERED, COLOURED, QUALITY)
    )
    colour = _INITIALS.get(lower.strip())
    if coloured and not _OTHER_COLOURS.search(lower):
        colour = "NIR" if coloured["colour"].startswith("n") else coloured["colour"]
    return BandName(
        text,
        re.sub("[_ ]", "", numbered["family"]) if numbered else "",
        int(numbered["number"]) if numbered else None,
        colour,
        quality["quality"] if quality else None,
    )


def told_instrument(names: Sequence[BandName]) -> Instrument | None:
    words = " ".join(name.text for name in names).lower().replace("_", " ")
    return next((found for found, telling in _TELLING_BANDS if telling.search(words)), None)


def likely_instrument(names: Sequence[BandName], is_bytes: bool) -> Instrument:
    """Whose numbering a set of bands follows, when nothing else names the sensor."""
    if instrument := told_instrument(names):
        return instrument
    numbers = {name.number for name in names} - {None}
    without_thermal = numbers in ({1, 2, 3, 4}, {1, 2, 3, 4, 5, 7})
    return TM if without_thermal or (is_bytes and 1 in numbers) else OLI


def find_colours(names: Sequence[BandName], instrument: Instrument) -> list[list[int]]:
    """For each of COLOURS, the places in `names` that claim it. A word outranks a number."""
    return [
        [i for i, name in enumerate(names) if name.colour == colour]
        or [i for i, name in enumerate(names) if name.number == number and not name.colour]
        for colour, number in zip(COLOURS, instrument.bands, strict=True)
    ]


def is_position(band: str | int) -> bool:
    return str(band).strip().isdecimal()


def find_band(
    names: Sequence[BandName], band: str | int, instrument: Instrument, label: str
) -> int:
    """The place in `names` of a band that the user asked for by position or name."""
    text = str(band).strip()
    if is_position(text):
        if not 1 <= int(text) <= len(names):
            raise InputError(
                label, f"has no band {text}", f"give --bands positions from 1 to {len(names)}"
            )
        return int(text) - 1
    wanted = parse_band(text)
    found = [i for i, name in enumerate(names) if name.text.lower() == text.lower()]
    if not found and wanted.colour and instrument.bands:
        found = find_colours(names, instrument)[COLOURS.index(wanted.colour)]
    elif not found and wanted.number is not None:
        found = [i for i, name in enumerate(names) if name.number == wanted.number]
    if len(found) != 1:
        raise InputError(
            label,
            f"has {'several bands' if found else 'no band'} named {text} ({listed(names)})",
            "give --bands other names, or positions from 1",
        )
    return found[0]


def check_four(places: Sequence[int], label: str) -> None:
    if not len(places) == len(set(places)) == len(COLOURS):
        raise UsageError(
            label,
            "--bands needs four different bands",
            "give blue, green, red and NIR, as in --bands 2,3,4,5",
        )


def check_has_colours(instrument: Instrument, label: str) -> None:
    if not instrument.bands:
        raise InputError(
            label, f"{instrument.name} has no blue band", "use a TM, ETM+ or OLI scene"
        )


def listed(names: Sequence[BandName]) -> str:
    texts = [" ".join(name.text.split()) for name in names if name.text]
    if not texts:
        return "its bands have no names"
    return f"it has {', '.join(texts[:12])}{' …' if len(texts) > 12 else ''}"
