"""Sensors, product kinds and quality bands as tables, and what the name of a band says."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from rsisr.bands import Band

COLOURS = ("blue", "green", "red", "NIR")


@dataclass(frozen=True)
class Instrument:
    name: str
    numbers: Mapping[Band, int] = field(hash=False)
    pan: int | None = None
    why_no_pan: str = "the sensor has no pan band"


def _numbers(*numbers: int | None) -> dict[Band, int]:
    return {band: number for band, number in zip(Band, numbers, strict=True) if number}


OLI = Instrument("Landsat 8/9", _numbers(1, 2, 3, 4, 5, 6, 7), pan=8)
TM = Instrument("Landsat 4/5/7", _numbers(None, 1, 2, 3, 4, 5, 7))
ETM = Instrument(
    "Landsat 7", TM.numbers, why_no_pan="Landsat 7's pan band includes NIR, so it is left out"
)
MSS = Instrument("Landsat MSS", {})
HLS = Instrument("HLS L30", OLI.numbers, why_no_pan="HLS has no pan band")
MSI = Instrument("Sentinel-2", _numbers(1, 2, 3, 4, 8, 11, 12))


@dataclass(frozen=True)
class Platform:
    name: str
    instrument: Instrument


SENTINEL_2 = Platform(MSI.name, MSI)
# By the letter and number that a Landsat id starts with.
LANDSATS = {
    ("C", 9): Platform("Landsat 9", OLI),
    ("O", 9): Platform("Landsat 9", OLI),
    ("C", 8): Platform("Landsat 8", OLI),
    ("O", 8): Platform("Landsat 8", OLI),
    ("E", 7): Platform("Landsat 7", ETM),
    ("T", 5): Platform("Landsat 5", TM),
    ("T", 4): Platform("Landsat 4", TM),
    **{("M", number): Platform(f"Landsat {number} MSS", MSS) for number in range(1, 6)},
}


@dataclass(frozen=True)
class Encoding:
    """How a kind of product stores reflectance, where that is the same for every scene."""

    name: str
    scale: float
    offset: float
    fill: float


COLLECTION_2 = Encoding("Collection 2 Level-2", 2.75e-5, -0.2, 0)
COLLECTION_1 = Encoding("Collection 1 reflectance", 1e-4, 0, -9999)
HARMONIZED = Encoding("HLS", 1e-4, 0, -9999)

# By what stands before the number in a band's name.
FAMILY_ENCODINGS = {
    "srb": COLLECTION_2,
    "srband": COLLECTION_1,
    "toaband": COLLECTION_1,
    "tab": COLLECTION_1,
}


@dataclass(frozen=True)
class QualityScheme:
    """A pixel is flagged when `code & bits == value` for any (bits, value) listed."""

    name: str
    dtype: str
    fill: int
    cloud: tuple[tuple[int, int], ...]
    shadow: tuple[tuple[int, int], ...]


def _all_set(*bits: int) -> tuple[int, int]:
    mask = sum(1 << bit for bit in bits)
    return mask, mask


# By band name, the most trusted first. Two bits set together mean high confidence.
QUALITY_SCHEMES = {
    "qa_pixel": QualityScheme(
        "Collection 2 QA_PIXEL",
        "uint16",
        1,
        (_all_set(1), _all_set(2), _all_set(3)),
        (_all_set(4),),
    ),
    "pixel_qa": QualityScheme(
        "Collection 1 pixel_qa", "uint16", 1, (_all_set(5), _all_set(8, 9)), (_all_set(3),)
    ),
    "bqa": QualityScheme(
        "Collection 1 BQA", "uint16", 1, (_all_set(4), _all_set(11, 12)), (_all_set(7, 8),)
    ),
    "fmask": QualityScheme(
        "HLS Fmask", "uint8", 255, (_all_set(0), _all_set(1), _all_set(2)), (_all_set(3),)
    ),
    "scl": QualityScheme(
        "Sentinel-2 SCL", "uint8", 0, ((255, 8), (255, 9), (255, 10)), ((255, 3),)
    ),
}
PRE_COLLECTION_BQA = QualityScheme(
    "pre-collection BQA", "uint16", 1, (_all_set(14, 15), _all_set(12, 13)), ()
)


# By the name of a band that flags saturation: the bit that stands for band 1.
SATURATION_BITS = {"qa_radsat": 0, "radsat_qa": 1}

NUMBERED = r"(?P<family>(?:(?:sr|toa|ta|st|bt)[_ ]?)?(?:band|b))[_ .]?(?P<number>\d{1,2})"
_WORDS = {
    Band.COASTAL: r"coastal(?:[ _-]?aerosol)?|(?:ultra|deep)[ _-]?blue",
    Band.SWIR1: r"(?:swir|short[ _-]?wave[ _-]?infra-?red)[ _-]?(?:16|1\.6|1)",
    Band.SWIR2: r"(?:swir|short[ _-]?wave[ _-]?infra-?red)[ _-]?(?:22|2\.2|2)",
    Band.NIR: r"nir(?:08)?|near[ _-]?infra-?red|b8a",
    Band.BLUE: "blue",
    Band.GREEN: "green",
    Band.RED: r"red(?![ _-]?edge)(?<!infra-red)",
}
WORDED = "|".join(_WORDS.values())
_FLAG_NAMES = {name.replace("_", ""): name for name in (*QUALITY_SCHEMES, *SATURATION_BITS)}
FLAGGED = "|".join(name.replace("_", "_?") for name in _FLAG_NAMES.values())
_INITIALS = {band[0]: band for band in (Band.BLUE, Band.GREEN, Band.RED, Band.NIR)}
# Masks and the by-products of surface temperature, which are often 0 throughout.
_FLAGS = re.compile(r"(?<![a-z])(qa|mask|dist|st_[a-z]{4,5})(?![a-z0-9])")
_THERMAL = re.compile(r"(?<![a-z])(thermal|lwir|tirs?|temperature|(st|bt)[_ ]?b(and)?\d)")


@dataclass(frozen=True)
class BandName:
    text: str
    family: str = ""  # what stands before the number: "b", "srb", "srband" …
    number: int | None = None
    band: Band | None = None  # where a word names it
    quality: str | None = None  # a key of QUALITY_SCHEMES or SATURATION_BITS

    @property
    def is_flags(self) -> bool:
        return bool(self.quality or _FLAGS.search(self.text.lower()))

    @property
    def is_reflective(self) -> bool:
        """As far as the name alone tells."""
        return not (self.is_flags or _THERMAL.search(self.text.lower()))


def parse_band(text: str) -> BandName:
    def last(pattern: str) -> re.Match[str] | None:
        """ENVI puts its own count before the name, as in `Layer (Band 1:…_SR_B2.TIF)`."""
        found = list(re.finditer(rf"(?<![a-z0-9])(?:{pattern})(?![a-z0-9])", text.lower()))
        return found[-1] if found else None

    numbered, flagged = last(NUMBERED), last(FLAGGED)
    worded = (band for band, pattern in _WORDS.items() if last(pattern))
    return BandName(
        text,
        re.sub("[_ ]", "", numbered["family"]) if numbered else "",
        int(numbered["number"]) if numbered else None,
        next(worded, _INITIALS.get(text.strip().lower())),
        _FLAG_NAMES[flagged[0].replace("_", "")] if flagged else None,
    )


def quality_scheme(name: str, collection: int | None) -> QualityScheme:
    return PRE_COLLECTION_BQA if (name, collection) == ("bqa", 0) else QUALITY_SCHEMES[name]
