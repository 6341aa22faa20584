"""Which stored band is which: the one place where that is decided.

Clues rank as the MTL, the tags, the bands' names and last the file's name. The answer is held
against the pixels, which win where they are decisive.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from rasterio.enums import ColorInterp

from rsisr.bands import CORE_BANDS, Band
from rsisr.errors import BandsError, InputError, UsageError
from rsisr.grids.arrays import Values
from rsisr.readers.identity import FILE_NAME, Identity
from rsisr.readers.pixels import Channel, Pixels
from rsisr.readers.sensors import MSI, MSS, OLI, TM, BandName, Instrument, parse_band
from rsisr.readers.units import FEWEST_PIXELS, Magnitude, magnitude, vegetation

Bands = Sequence[str | int]
Layout = tuple[int, ...]  # the places of blue, green, red and NIR

_UNNAMED_ORDER = (*CORE_BANDS, Band.SWIR1, Band.SWIR2)
# Bands that only one kind of instrument has.
_TELLING_BANDS = (
    (MSI, re.compile(r"\bb(08|8a|12)\b|\bscl\b")),
    (TM, re.compile(r"\bst b6\b|vcid|\bb6[12]\b|atmos opacity")),
    (OLI, re.compile(r"\b(b|band ?)(0?9|10|11)\b|\bsr ?b(and)?6\b|aerosol|\bfmask\b")),
)
_ALIKE, _UNLIKE = 0.8, 0.7  # correlations: between visible bands, and between red and NIR
# Over land red varies more than blue: in 800 real crops, blue ÷ red is under 1 in all but the
# haziest, where it reaches 1.25.
_EVEN_SPREAD, _SWAPPED_SPREAD, _SURELY_SWAPPED_SPREAD = 1.1, 1.2, 1.4
_MOST_COMPARED = 12


@dataclass(frozen=True)
class Reading:
    """What the stored bands are taken to be."""

    claims: Mapping[Band, Sequence[int]]  # the places, from 0, that each band may be at
    origin: str
    instrument: Instrument | None = None  # whose numbers the names follow
    is_sure: bool = False
    doubt: BandsError | None = None  # why there are no claims
    chosen: tuple[Band, ...] = field(default=CORE_BANDS)

    @property
    def places(self) -> dict[Band, int]:
        return {band: self.claims[band][0] for band in Band if len(self.claims.get(band, ())) == 1}


def choose_bands(
    label: str, channels: Sequence[Channel], identity: Identity, is_stack: bool, bands: Bands | None
) -> Reading:
    names = [channel.name for channel in channels]
    wanted = [str(band).strip() for band in ([bands] if isinstance(bands, str) else bands or ())]
    if is_stack and _are_unnamed(names):
        reading = _read_unnamed(label, channels, identity)
    else:
        reading = _read_names(label, channels, identity, is_stack)
    if wanted and [text.lower() for text in wanted] != ["all"]:
        reading = _apply_request(label, channels, reading, wanted, is_stack)
    elif reading.doubt:
        raise reading.doubt
    elif wanted:
        reading = replace(reading, chosen=tuple(filter(reading.claims.get, Band)) or CORE_BANDS)
    _check_present(label, names, reading, is_stack)
    return reading


def find_band(names: Sequence[BandName], band: str | int, label: str) -> int:
    """The place of the band that is given by its position from 1, or by its own name."""
    text, wanted = str(band).strip(), parse_band(str(band))
    if text.isdecimal():
        if len(text) > 9 or not 1 <= int(text) <= len(names):
            remedy = f"give --bands positions from 1 to {len(names)}"
            raise BandsError(label, f"has no band {text}", remedy)
        return int(text) - 1
    found = [i for i, name in enumerate(names) if name.text.lower() == text.lower()]
    if not found and wanted.band:
        found = list(_claims(names, _likely_instrument(names)).get(wanted.band, ()))
    elif not found and wanted.number is not None:
        found = [i for i, name in enumerate(names) if name.number == wanted.number]
    if len(found) != 1:
        cause = f"has {'several bands' if found else 'no band'} named {text} ({_listed(names)})"
        raise BandsError(label, cause, "give --bands other names, or positions from 1")
    return found[0]


def told_instrument(names: Sequence[BandName]) -> Instrument | None:
    words = " ".join(name.text for name in names).lower().replace("_", " ")
    return next((found for found, telling in _TELLING_BANDS if telling.search(words)), None)


def _likely_instrument(names: Sequence[BandName], is_bytes: bool = False) -> Instrument:
    numbers = {name.number for name in names} - {None}
    without_thermal = numbers in ({1, 2, 3, 4}, {1, 2, 3, 4, 5, 7})
    return told_instrument(names) or (TM if without_thermal or (is_bytes and 1 in numbers) else OLI)


def _claims(names: Sequence[BandName], instrument: Instrument) -> dict[Band, list[int]]:
    """A word outranks a number, and both outrank Sentinel-2's narrow NIR."""
    claims = {}
    for band in Band:
        worded = [i for i, name in enumerate(names) if name.band == band and not name.is_flags]
        narrow = [i for i in worded if re.search("nir08|b8a|narrow", names[i].text.lower())]
        numbered = [
            i
            for i, name in enumerate(names)
            if name.number == instrument.numbers.get(band, 0)
            and name.is_reflective
            and not name.band
        ]
        if found := [i for i in worded if i not in narrow] or numbered or narrow:
            claims[band] = found
    return claims


def _read_names(
    label: str, channels: Sequence[Channel], identity: Identity, is_stack: bool
) -> Reading:
    names = [channel.name for channel in channels]
    is_counted = is_stack and _merely_count(names)
    told = None if is_counted else told_instrument(names)
    # A band file's name is the band's name, so a product id in it is no mere file name.
    is_shipped = bool(identity.product_id) and not is_stack
    stated = identity.instrument if identity.sensor_origin != FILE_NAME or is_shipped else None
    mentioned = identity.instrument
    if told and not (mentioned and mentioned.numbers == told.numbers):
        mentioned = told
    if (stated or mentioned) is MSS:
        raise InputError(label, f"{MSS.name} has no blue band", "use a TM, ETM+ or OLI scene")
    numbered = [channel for channel in channels if channel.name.number and not channel.name.band]
    is_bytes = bool(numbered and not stated) and numbered[0].storage.dtypes[0].itemsize == 1
    likely = _likely_instrument(names, is_bytes)
    instrument = stated or mentioned or likely
    claims = _claims(names, instrument)
    origin = "the band names" if is_stack else "file names"
    if all(names[place].band for places in claims.values() for place in places) and claims:
        return Reading(claims, origin, instrument, is_sure=True)
    is_sure = bool(stated or told) and not is_counted
    reading = Reading(claims, f"{origin}, numbered as on {instrument.name}", instrument, is_sure)
    if is_shipped or instrument is MSI or not (layout := _layout(claims)):
        return reading
    evidence = _Evidence([channels[place] for place in layout])
    if evidence.shows_nir((0, 1, 2, 3)):
        return replace(reading, is_sure=True)
    other = TM if instrument.numbers == OLI.numbers else OLI
    rival_claims = _claims(names, other)
    rival = _layout(rival_claims)
    if rival and _Evidence([channels[place] for place in rival]).shows_nir((0, 1, 2, 3)):
        if is_counted:  # the seventh of such bands may be anything
            rival_claims.pop(Band.SWIR2, None)
        origin += f", numbered as on {other.name}: the pixels overrule {instrument.name}"
        return Reading(rival_claims, origin, other, is_sure=True)
    is_short = max(name.number or 0 for name in names) <= 5 and 1 in (n.number for n in names)
    is_guess = not (is_sure or is_bytes or identity.product_id)
    if (
        is_guess
        and evidence.is_real((0, 1, 2))
        and (is_short or instrument.numbers != likely.numbers)
    ):
        options = (_assignments(_claims(names, i), names, is_stack) for i in (OLI, TM))
        doubt = BandsError(
            label,
            f"its sensor is unknown, and the pixels show no NIR in {names[layout[3]].text}",
            "give --bands {} for Landsat 8/9, or --bands {} for Landsat 4/5/7".format(*options),
        )
        return Reading({}, origin, doubt=doubt)
    return reading


def _read_unnamed(label: str, channels: Sequence[Channel], identity: Identity) -> Reading:
    names, count = [channel.name for channel in channels], len(channels)

    def unknown(cause: str, remedy: str) -> Reading:
        return Reading({}, "", doubt=BandsError(label, cause, remedy))

    if count < len(CORE_BANDS):
        example = ("red", "red,nir", "blue,green,red")[count - 1]
        if count == 3 and _Evidence(channels).is_swapped((0, 1, 2)):
            example = "red,green,blue"
        cause = f"has {count} band{'s' * (count > 1)}, but blue, green, red and NIR are needed"
        return unknown(cause, f"export all four, or name these in order, as in --bands {example}")
    evidence = _Evidence(channels[:_MOST_COMPARED])
    evident = evidence.layouts()
    if count > len(CORE_BANDS):
        has_coastal = count > 6 and (identity.instrument or OLI).numbers != TM.numbers
        first = (1, 2, 3, 4) if has_coastal else (0, 1, 2, 3)
        hint = ",".join(str(place + 1) for place in (evident[0] if evident else first))
        advice = "the pixels suggest" if evident else "as in"
        return unknown(
            f"has {count} bands and no names that tell which is which",
            f"give blue, green, red and NIR by position; {advice} --bands {hint}",
        )
    if not (_merely_count(names) or _are_counters(names)):
        cause = f"its bands are not named as blue, green, red and NIR ({_listed(names)})"
        return unknown(cause, "if they are those, give their order with --bands")
    layout: Layout = (0, 1, 2, 3)
    origin, storage = "four unnamed bands", channels[0].storage
    colours = [storage.colours[c.index - 1] for c in channels] if storage.colours else []
    visible = (ColorInterp.blue, ColorInterp.green, ColorInterp.red)
    # GDAL tags any bytes as red, green and blue.
    if storage.dtypes[0].itemsize > 1 and all(colours.count(colour) == 1 for colour in visible):
        layout = tuple(map(colours.index, visible))
        layout += tuple({0, 1, 2, 3} - set(layout))
        origin += " with colour tags"
        if layout[0] > layout[2] and evidence.is_real(layout):
            # Some writers set these tags blindly, so the pixels must agree.
            spread = evidence.spread_ratio(layout)
            if 1 / _EVEN_SPREAD < spread < _SURELY_SWAPPED_SPREAD:
                cause = "its colour tags say red, green, blue, which the pixels do not confirm"
                return unknown(cause, "give --bands 3,2,1,4 if they are right, else 1,2,3,4")
            if spread > 1:
                layout = (layout[2], layout[1], layout[0], layout[3])
                origin += " that the pixels overrule"
    if evident and layout not in evident and not evidence.fits(layout):
        if evident[0][3] == layout[3] and evidence.spread_ratio(layout) < _SURELY_SWAPPED_SPREAD:
            cause = "its four bands have no names, and the pixels suggest that red is the first"
            return unknown(cause, "give --bands 3,2,1,4, or else blue=1,green=2,red=3,nir=4")
        layout, origin = evident[0], "four unnamed bands whose usual order the pixels overrule"
    order = ("NIR" if (i := layout.index(place)) == 3 else CORE_BANDS[i] for place in range(4))
    claims = {band: [place] for band, place in zip(CORE_BANDS, layout, strict=True)}
    return Reading(claims, f"{origin}, taken as {', '.join(order)}")


def _apply_request(
    label: str, channels: Sequence[Channel], reading: Reading, wanted: Sequence[str], is_stack: bool
) -> Reading:
    """A band whose identity is known keeps it. The others are what the request makes of them."""
    names = [channel.name for channel in channels]
    is_unnamed = reading.instrument is None
    is_open = is_unnamed or (_merely_count(names) and is_stack and not reading.is_sure)
    known = {place: band for band, places in reading.claims.items() for place in places}
    known |= {place: name.band for place, name in enumerate(names) if name.band}
    words = [_word(text) for text in wanted]
    in_order = is_unnamed and is_stack and len(wanted) == len(names) and all(words)
    picks: list[tuple[Band, int | None]] = []
    is_checked = False
    for turn, (text, word) in enumerate(zip(wanted, words, strict=True)):
        stated, equals, given = (part.strip() for part in text.rpartition("="))
        if word and not any(name.text.lower() == text.lower() for name in names):
            if reading.doubt and not in_order:
                raise reading.doubt
            picks.append((word, turn if in_order else None))
            is_checked |= in_order
            continue
        _check_reflective(label, parse_band(given))
        place = find_band(
            names, f"B{given}" if given.isdecimal() and not is_stack else given, label
        )
        _check_reflective(label, names[place])
        band = known.get(place)
        if equals:
            if not (word := _word(stated)):
                raise UsageError("--bands", f"{stated} is no band", f"use {', '.join(Band)}")
            if band not in (None, word) and reading.is_sure:
                cause = f"its {names[place].text} is {band}, not {word}"
                raise BandsError(label, cause, "give --bands the names alone")
            band = word
        elif is_open or (band is None and not names[place].number):
            if turn >= len(_UNNAMED_ORDER):
                raise BandsError(
                    label, "has no names for its bands", "give --bands coastal=1,blue=2,…"
                )
            band, is_checked = _UNNAMED_ORDER[turn], True
        elif band is None:
            raise _not_reflective(label, names[place])
        picks.append((band, place))
    chosen = tuple(band for band, _ in picks)
    given_places = {band: place for band, place in picks if place is not None}
    claims = {band: [place] for band, place in given_places.items()}
    # What is known of the other bands stays, unless the request overturns it.
    agrees = all(known.get(place) == band for band, place in given_places.items())
    if agrees or reading.is_sure:
        claims = {**{band: list(places) for band, places in reading.claims.items()}, **claims}
    if len(set(chosen)) < len(chosen) or len(set(given_places.values())) < len(given_places):
        raise UsageError(label, "--bands names a band twice", "give different bands")
    if is_checked:
        _check_order(label, channels, given_places)
    if agrees and not is_unnamed:
        return replace(reading, claims=claims, chosen=chosen)
    origin = f"chosen with --bands {','.join(wanted)}" if given_places else reading.origin
    return Reading(claims, origin, reading.instrument if reading.is_sure else None, chosen=chosen)


def _check_order(label: str, channels: Sequence[Channel], places: Mapping[Band, int]) -> None:
    if max(places.values()) >= _MOST_COMPARED:
        return
    evidence = _Evidence(channels[:_MOST_COMPARED])
    own = _layout({band: [place] for band, place in places.items()})
    taken = ",".join(f"{band}={place + 1}" for band, place in places.items())
    visible = tuple(places[band] for band in CORE_BANDS[:3] if band in places)
    if not own and len(visible) == 3 and evidence.is_swapped(visible):
        cause = "its pixels show that blue and red are the other way round"
        raise BandsError(label, cause, f"swap them, or give --bands {taken} if that is right")
    if not (evident := evidence.layouts()) or (own and evidence.fits(own)):
        return
    for layout in evident:
        shown = dict(zip(CORE_BANDS, layout, strict=True))
        if all(shown.get(b, p) == p and (b in shown or p not in layout) for b, p in places.items()):
            return
    hint = ",".join(str(place + 1) for place in evident[0])
    raise BandsError(
        label,
        f"its pixels show blue, green, red and NIR in bands {hint}",
        f"give --bands {hint}, or name each band, as in --bands {taken} if that is right",
    )


def _check_present(label: str, names: Sequence[BandName], reading: Reading, is_stack: bool) -> None:
    for band in reading.chosen:
        if len(reading.claims.get(band, ())) > 1:
            cause = f"several bands are named as {band} ({_listed(names)})"
            raise BandsError(label, cause, "give --bands their positions from 1")
    if missing := [band for band in reading.chosen if band not in reading.places]:
        numbers = reading.instrument.numbers if reading.instrument else {}
        example = next((name.text for name in names if name.number), "")
        start, digits = re.sub(r"\d+$", "", example), 2 if re.search(r"0\d$", example) else 1
        lacks = [
            f"{start}{numbers[band]:0{digits}} ({shown})"
            if start != example and band in numbers
            else shown
            for band in missing
            for shown in [band if band in (Band.COASTAL, *CORE_BANDS[:3]) else band.upper()]
        ]
        remedies = [] if is_stack else ["put the missing band files beside the others"]
        if reading.places or is_stack:
            remedies += [f"give --bands {','.join(reading.places) or 'as in red=3,nir=4'}"]
        raise BandsError(
            label, f"lacks {', '.join(lacks)} ({_listed(names)})", ", or ".join(remedies)
        )


def _check_reflective(label: str, name: BandName) -> None:
    if not name.is_reflective:
        raise _not_reflective(label, name)


def _not_reflective(label: str, name: BandName) -> BandsError:
    kind = "a QA band" if name.is_flags else "a thermal, pan or other band"
    cause = f"{name.text} is {kind}, which is not upscaled"
    return BandsError(label, cause, f"give --bands some of {','.join(Band)}")


def _word(text: str) -> Band | None:
    name = parse_band(text)
    return None if "=" in text or name.number else name.band


def _layout(claims: Mapping[Band, Sequence[int]]) -> Layout | None:
    places = [claims.get(band, ()) for band in CORE_BANDS]
    return tuple(place[0] for place in places) if all(len(p) == 1 for p in places) else None


def _assignments(
    claims: Mapping[Band, Sequence[int]], names: Sequence[BandName], is_stack: bool
) -> str:
    found = ((band, claims[band][0]) for band in CORE_BANDS if band in claims)
    return ",".join(f"{band}={at + 1 if is_stack else names[at].number}" for band, at in found)


def _listed(names: Sequence[BandName]) -> str:
    texts = [" ".join(name.text.split()) for name in names if name.text]
    if not texts:
        return "its bands have no names"
    return f"it has {', '.join(texts[:12])}{' …' if len(texts) > 12 else ''}"


def _are_unnamed(names: Sequence[BandName]) -> bool:
    """Fewer than seven bands are a selection, which a count does not identify."""
    if _merely_count(names):
        return len(names) < 7 and (len(names) > 4 or names[0].family == "band")
    return not any(name.band or name.number for name in names)


def _merely_count(names: Sequence[BandName]) -> bool:
    """`Band 1` or `b1` onward in order, as programs label any bands."""
    return all(
        name.number == number
        and not name.band
        and (name.family == "band" or name.text.lower() == f"b{number}")
        for number, name in enumerate(names, 1)
    )


def _are_counters(names: Sequence[BandName]) -> bool:
    """No names, or one word with rising numbers: `layer.1`, `stack_1`, `lyr1`."""
    found = [re.fullmatch(r"(.*?)(?<!\d)(\d{1,2})", name.text) for name in names]
    counters = [(match[1], int(match[2])) for match in found if match]
    if len(counters) < len(names):
        return not any(name.text.strip() for name in names)
    return len({word for word, _ in counters}) == 1 and counters == sorted(counters)


class _Evidence:
    """What the pixels say: visible bands are alike, NIR is not, and plants are bright in it."""

    def __init__(self, channels: Sequence[Channel]) -> None:
        pixels = Pixels(channels)
        kind, sample = magnitude(pixels), pixels.sample.values
        self._values: Values = sample[:, :: sample.shape[1] // 20_000 + 1] * kind.value
        self._steps = np.abs(np.diff(sample)).sum(axis=1) + 1e-9
        # Each band of bytes has its own gain, so their brightness says little.
        self._is_comparable = kind is not Magnitude.BYTES
        self._alike = np.zeros((len(channels),) * 2)
        if len(channels) > 1 and sample.shape[1] >= FEWEST_PIXELS:
            with np.errstate(invalid="ignore", divide="ignore"):
                self._alike[:] = np.nan_to_num(np.corrcoef(self._values))

    def is_real(self, layout: Layout) -> bool:
        """Whether three bands vary together as visible ones do. Flat or tiny scenes do not."""
        blue, green, red = layout[:3]
        return bool(min(self._alike[blue, green], self._alike[green, red]) > _ALIKE)

    def shows_nir(self, layout: Layout) -> bool:
        if not self.is_real(layout):
            return False
        values = self._values[list(layout)]
        if self._is_comparable and vegetation(*values[1:]).mean() > 0.02:
            return True
        # Over open water green and red part ways too, but there the later band is the darker.
        bright = np.percentile(values, 90, axis=1)
        return bool(self._alike[layout[2], layout[3]] < _UNLIKE and bright[3] > bright[:3].max())

    def spread_ratio(self, layout: Layout) -> float:
        """How much more blue varies than red between neighbours, where haze adds little."""
        return float(self._steps[layout[0]] / self._steps[layout[2]])

    def fits(self, layout: Layout) -> bool:
        return self.shows_nir(layout) and not self.is_swapped(layout)

    def is_swapped(self, layout: Layout) -> bool:
        return self.is_real(layout) and self.spread_ratio(layout) > _SWAPPED_SPREAD

    def layouts(self) -> list[Layout]:
        """The usual orders of four neighbouring bands that fit, the likeliest first."""
        orders, starts = ((0, 1, 2, 3), (2, 1, 0, 3)), range(len(self._values) - 3)
        layouts = [tuple(start + place for place in order) for start in starts for order in orders]
        # NIR comes first only at the start. Further on, over water, red would pass for it.
        layouts += [(3, 2, 1, 0), (1, 2, 3, 0)] if starts else []
        return [layout for layout in layouts if self.fits(layout)]
