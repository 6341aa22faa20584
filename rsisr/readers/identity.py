"""Which acquisition a file shows, from the ids and dates in names, tags and metadata."""

import datetime
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace

from rsisr.readers.sensors import HLS, LANDSATS, MSI, SENTINEL_2, Instrument, Platform

_LANDSAT_IDS = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        r"L(?P<letter>[COETM])0(?P<number>\d)_L(?P<level>[12])[A-Z]{2}_(?P<place>\d{6})"
        r"_(?P<date>\d{8})(?:(?:_\d{8})?_(?P<collection>\d\d)_(?:T1|T2|RT))?",
        # The tiles of Analysis Ready Data.
        r"L(?P<letter>[COETM])0(?P<number>\d)_(?:CU|AK|HI)_(?P<place>\d{6})_(?P<date>\d{8})"
        r"_\d{8}_C?(?P<collection>\d\d)(?:_V\d\d)?",
        r"L(?P<letter>[COETM])(?P<number>\d)(?P<place>\d{6})(?P<day>\d{7})[A-Z]{3}\d\d",
        # Earth Engine's short form.
        r"L(?P<letter>[COETM])0(?P<number>\d)_(?P<place>\d{6})_(?P<date>\d{8})",
    )
]
_MISSION = re.compile(r"(?<![A-Z0-9])L([COET])0?(\d)(?!\d)|LANDSAT[ _-]?0?(\d)(?!\d)", re.I)
_HLS_ID = re.compile(r"HLS\.([LS])30\.T\w{5}\.(\d{7})(?:T\d{6})?\.v\d\.\d", re.IGNORECASE)
_SENTINEL2_ID = re.compile(
    r"S2[A-D]_MSIL(?:1C|2A)_\d{8}T\d{6}(?:(?:_N\d{4})?_R\d{3}_T\w{5}_\d{8}T\d{6})?"
    r"|S2[A-D]_\w{4,5}_\d{8}_\d+_L(?:1C|2A)|T\d\d[A-Z]{3}_\d{8}T\d{6}"
)
_DATE = re.compile(r"(?<!\d)((?:19|20)\d\d)([-_.]?)(\d\d)\2(\d\d)(?!\d)")
_TIME = re.compile(r"(?:^|(?<=\d)[T ])(\d\d):?(\d\d):?(\d\d)")
FILE_NAME = "the file name"

# The keys that MTLs, Sentinel-2 metadata, HLS and Earth Engine exports use, the best first.
_ID_KEYS = (
    "PRODUCT_URI",
    "PRODUCT_ID",
    "LANDSAT_PRODUCT_ID",
    "LANDSAT_SCENE_ID",
    "SPACECRAFT_ID",
    "PLATFORM",
)
_MOMENT_KEYS = ("ACQUISITION_TIME", "PRODUCT_START_TIME", "SENSING_TIME", "DATETIME")
_DATE_KEYS = ("DATE_ACQUIRED", "ACQUISITION_DATE", *_MOMENT_KEYS)
_TIME_KEYS = ("SCENE_CENTER_TIME", "SCENE_CENTER_SCAN_TIME", *_MOMENT_KEYS)
_CLOUD_KEYS = ("CLOUD_COVER", "CLOUD_COVERAGE_ASSESSMENT", "CLOUD_COVERAGE")


@dataclass(frozen=True)
class Identity:
    sensor: Platform | None = None
    date: datetime.date | None = None
    product_id: str | None = None
    place: str | None = None  # WRS path and row
    level: int | None = None
    collection: int | None = None  # 0 before the collections
    cloud_cover: float | None = None
    sensor_origin: str | None = None
    date_origin: str | None = None
    clock: datetime.time | None = None  # UTC

    @property
    def instrument(self) -> Instrument | None:
        return self.sensor.instrument if self.sensor else None

    @property
    def time(self) -> datetime.datetime | None:
        if self.date is None or self.clock is None:
            return None
        return datetime.datetime.combine(self.date, self.clock, datetime.UTC)

    @property
    def baseline(self) -> int | None:
        """Sentinel-2's processing baseline × 100."""
        found = re.search(r"_N(0\d{3})_", self.product_id or "")
        return int(found[1]) if found else None

    def __or__(self, other: "Identity") -> "Identity":
        """This identity, with its gaps filled from another."""
        gaps = [field.name for field in fields(self) if getattr(self, field.name) is None]
        return replace(self, **{name: getattr(other, name) for name in gaps})

    def same_acquisition(self, other: "Identity") -> bool:
        mine = (self.sensor, self.place, self.date)
        return None not in mine and mine == (other.sensor, other.place, other.date)


def identify(text: str, origin: str = FILE_NAME) -> Identity:
    found = _landsat(text) or _hls(text) or _sentinel2(text) or Identity(_mission(text, origin))
    return _credited(found | Identity(date=_first_date(text)), origin)


def identify_tags(tags: Mapping[str, str], origin: str) -> Identity:
    tags = {key.upper(): value for key, value in tags.items()}
    date = _first_date(" ".join(tags.get(key, "") for key in _DATE_KEYS))
    covers = (number(tags.get(key)) for key in _CLOUD_KEYS)
    cover = next((cover for cover in covers if cover is not None and cover >= 0), None)
    clock = next(filter(None, (_clock(tags.get(key, "")) for key in _TIME_KEYS)), None)
    found = _credited(Identity(date=date, cloud_cover=cover, clock=clock), origin)
    for key in _ID_KEYS:
        found |= identify(tags.get(key, ""), origin)
    return found


def number(text: str | None) -> float | None:
    try:
        value = float(text or "")
    except ValueError:
        return None
    return value if math.isfinite(value) else None


def _credited(found: Identity, origin: str) -> Identity:
    return replace(
        found,
        sensor_origin=origin if found.sensor else None,
        date_origin=origin if found.date else None,
    )


def _landsat(text: str) -> Identity | None:
    match = next((found for pattern in _LANDSAT_IDS if (found := pattern.search(text))), None)
    if not match:
        return None
    parts = match.groupdict()
    sensor = LANDSATS.get((parts["letter"].upper(), int(parts["number"])))
    if "day" in parts:
        return Identity(sensor, _date(parts["day"], "%Y%j"), match[0].upper(), parts["place"], 1, 0)
    level, collection = (int(parts[k]) if parts.get(k) else None for k in ("level", "collection"))
    date = _date(parts["date"], "%Y%m%d")
    return Identity(sensor, date, match[0].upper(), parts["place"], level, collection)


def _hls(text: str) -> Identity | None:
    if not (match := _HLS_ID.search(text)):
        return None
    sensor = Platform("HLS L30", HLS) if match[1].upper() == "L" else Platform("HLS S30", MSI)
    return Identity(sensor, _date(match[2], "%Y%j"), match[0], level=2, clock=_clock(match[0]))


def _sentinel2(text: str) -> Identity | None:
    if not (match := _SENTINEL2_ID.search(text)):
        return None
    name = match[0]
    level = 2 if "L2A" in name else 1 if "L1C" in name else None
    return Identity(SENTINEL_2, _first_date(name), name, level=level, clock=_clock(name))


def _mission(text: str, origin: str) -> Platform | None:
    """In a file's name, `landsat_1` counts exports and `landsat7_8_9` names no one sensor."""
    if not (match := _MISSION.search(text)):
        return None
    wanted = int(match[2] or match[3])
    if origin == FILE_NAME and (wanted < 4 or re.match(r"[_-][4-9](?!\d)", text[match.end() :])):
        return None
    return next((sensor for (_, n), sensor in LANDSATS.items() if n == wanted), None)


def _clock(text: str) -> datetime.time | None:
    match = _TIME.search(text)
    try:
        return datetime.time.fromisoformat(":".join(match.groups())) if match else None
    except ValueError:
        return None


def _first_date(text: str) -> datetime.date | None:
    dates = (_date(found[1] + found[3] + found[4], "%Y%m%d") for found in _DATE.finditer(text))
    return next(filter(None, dates), None)


def _date(digits: str, layout: str) -> datetime.date | None:
    try:
        return datetime.datetime.strptime(digits, layout).date()
    except ValueError:
        return None
