"""Sensors, product kinds and quality bands, as tables."""

from dataclasses import dataclass

COLOURS = ("blue", "green", "red", "NIR")


@dataclass(frozen=True)
class Instrument:
    name: str
    bands: tuple[int, ...]  # the numbers of COLOURS; empty where it lacks one
    pan: int | None = None
    why_no_pan: str = "the sensor has no pan band"


OLI = Instrument("Landsat 8/9", (2, 3, 4, 5), pan=8)
TM = Instrument("Landsat 4/5/7", (1, 2, 3, 4))
ETM = Instrument(
    "Landsat 7", TM.bands, why_no_pan="Landsat 7's pan band includes NIR, so it is left out"
)
MSS = Instrument("Landsat MSS", ())
HLS = Instrument("HLS L30", OLI.bands, why_no_pan="HLS has no pan band")
MSI = Instrument("Sentinel-2", (2, 3, 4, 8))


@dataclass(frozen=True)
class Sensor:
    name: str
    instrument: Instrument


SENTINEL_2 = Sensor(MSI.name, MSI)
# By the letter and number that a Landsat id starts with.
LANDSATS = {
    ("C", 9): Sensor("Landsat 9", OLI),
    ("O", 9): Sensor("Landsat 9", OLI),
    ("C", 8): Sensor("Landsat 8", OLI),
    ("O", 8): Sensor("Landsat 8", OLI),
    ("E", 7): Sensor("Landsat 7", ETM),
    ("T", 5): Sensor("Landsat 5", TM),
    ("T", 4): Sensor("Landsat 4", TM),
    **{("M", number): Sensor(f"Landsat {number} MSS", MSS) for number in range(1, 6)},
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
FAMILY_ENCODINGS = {"srb": COLLECTION_2, "srband": COLLECTION_1, "toaband": COLLECTION_1}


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


def quality_scheme(name: str, collection: int | None) -> QualityScheme:
    return PRE_COLLECTION_BQA if (name, collection) == ("bqa", 0) else QUALITY_SCHEMES[name]
