"""Rasters that hold all their bands in one file."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from rsisr.arguments import Source
from rsisr.errors import InputError
from rsisr.readers.assembly import Draft
from rsisr.readers.bands import (
    BandName,
    Bands,
    check_four,
    check_has_colours,
    find_band,
    find_colours,
    likely_instrument,
    listed,
    parse_band,
    told_instrument,
)
from rsisr.readers.identity import identify, identify_tags
from rsisr.readers.locations import file_name
from rsisr.readers.numbering import evident_instrument
from rsisr.readers.pixels import Part, Pixels, Zero
from rsisr.readers.rasters import RasterFile
from rsisr.readers.scene import Layer, QualityLayer, Scene
from rsisr.readers.sensors import COLOURS, MSI, QUALITY_SCHEMES, Instrument, quality_scheme
from rsisr.readers.units import UNKNOWN, tagged_units


def open_raster(source: Source, bands: Bands | None = None, *, need_crs: bool = True) -> Scene:
    """Any raster with all its bands, or those given, as stored."""
    stack = Stack(RasterFile(os.fspath(source), need_crs=need_crs))
    places = range(len(stack.names)) if bands is None else stack.find(bands, stack.instrument)
    draft = stack.draft(places, "all, as stored" if bands is None else "chosen with --bands")
    if not draft.pixels.grid.crs:
        # Black is a colour in a picture.
        draft = replace(draft, pixels=Pixels(draft.pixels.parts, Zero.NEVER))
    return draft.scene(tagged_units(draft.pixels) or UNKNOWN)


def open_layer(source: Source) -> Layer:
    """One single-band raster on its own grid."""
    stack = Stack(RasterFile(os.fspath(source)))
    if len(stack.names) != 1:
        raise InputError(
            stack.file.label, f"has {len(stack.names)} bands", "give a file that holds only one"
        )
    return Layer(stack.file.label, lambda: stack.pixels([0]))


class Stack:
    def __init__(self, file: RasterFile) -> None:
        self.file = file
        self.alpha = file.count if _has_alpha_mask(file) else None
        self.names = _band_names(file)[: file.count - bool(self.alpha)]
        self.identity = (
            identify_tags(file.tags, "the file's tags")
            | identify(file.names[0] or file.vrt_sources[0], "the band names")
            | identify(file_name(file.label))
        )

    @property
    def instrument(self) -> Instrument:
        is_bytes = self.file.dtypes[0].itemsize == 1
        return self.identity.instrument or likely_instrument(self.names, is_bytes)

    def find(self, bands: Bands, instrument: Instrument) -> list[int]:
        return [find_band(self.names, band, instrument, self.file.label) for band in bands]

    def colours(self, bands: Bands | None, instrument: Instrument) -> Draft:
        """Blue, green, red and NIR: those asked for, else those that the names show."""
        label, names = self.file.label, self.names
        if bands is not None:
            places = self.find(bands, instrument)
            check_four(places, label)
            return self.draft(places, f"chosen with --bands {','.join(map(str, bands))}")
        check_has_colours(instrument, label)
        if len(names) < len(COLOURS):
            raise InputError(
                label,
                f"has {len(names)} band{'s' * (len(names) > 1)}, but blue, green, red and NIR "
                "are needed",
                "export all four, or give the product's folder",
            )
        # Five or six bands are a selection, which a count does not identify.
        if _say_nothing(names) or (_merely_count(names) and len(names) in (5, 6)):
            if len(names) > len(COLOURS):
                raise InputError(
                    label,
                    f"has {len(names)} bands and no names that tell which is which",
                    "give blue, green, red and NIR by position, as in --bands 2,3,4,5",
                )
            if not (_merely_count(names) or _are_counters(names)):
                raise InputError(
                    label,
                    f"its bands are not named as blue, green, red and NIR ({listed(names)})",
                    "if they are those, give their order with --bands",
                )
            draft = self.draft(range(4), "four unnamed bands, taken as blue, green, red, NIR")
            return replace(draft, names=[BandName("")] * 4)
        claims = find_colours(names, instrument)
        for colour, claim in zip(COLOURS, claims, strict=True):
            if len(claim) != 1:
                raise InputError(
                    label,
                    f"{'several bands are' if claim else 'no band is'} named as "
                    f"{instrument.name} {colour} ({listed(names)})",
                    "give blue, green, red and NIR with --bands",
                )
        places = [claim[0] for claim in claims]
        by_word = all(names[place].colour for place in places)
        if not by_word and instrument is not MSI:
            self._check_numbering(instrument)
        numbering = "" if by_word else f", numbered as on {instrument.name}"
        return self.draft(places, f"the band names{numbering}")

    def pixels(self, places: Sequence[int], zero: Zero = Zero.IN_ALL_BANDS) -> Pixels:
        flags = frozenset(place + 1 for place in places if self.names[place].is_flags)
        indexes = tuple(place + 1 for place in places)
        return Pixels([Part(self.file, indexes, self.alpha, flags)], zero)

    def draft(self, places: Sequence[int], origin: str) -> Draft:
        names = [self.names[place] for place in places]
        pixels, qa = self.pixels(places), self._quality()
        lost = None if qa else next((name.text for name in self.names if name.quality), None)
        return Draft(
            self.file.label, pixels, names, origin, self.identity, True, qa=qa, lost_qa=lost
        )

    def _check_numbering(self, instrument: Instrument) -> None:
        """Where the numbering is only inferred, the pixels may contradict it."""
        numbers, wanted = [name.number for name in self.names], range(1, 6)
        is_stated = self.identity.instrument or told_instrument(self.names)
        if (is_stated and not _merely_count(self.names)) or not set(wanted) <= set(numbers):
            return
        places = [numbers.index(number) for number in wanted]
        evident = evident_instrument(self.pixels(places).sample.values)
        if evident and evident.bands != instrument.bands:
            self.file.close()
            example = ",".join(str(places[number - 1] + 1) for number in evident.bands)
            raise InputError(
                self.file.label,
                f"its names suggest that NIR is band {instrument.bands[-1]}, but its pixels that "
                f"it is band {evident.bands[-1]}",
                f"give blue, green, red and NIR by position, as in --bands {example}",
            )

    def _quality(self) -> QualityLayer | None:
        present = [name.quality for name in self.names]
        if not (name := next((name for name in QUALITY_SCHEMES if name in present), None)):
            return None
        place, scheme = present.index(name), quality_scheme(name, self.identity.collection)
        # A stack squeezed into bytes has lost the bits.
        if self.file.dtypes[place].itemsize < np.dtype(scheme.dtype).itemsize:
            return None
        return QualityLayer(
            self.file.label, lambda: self.pixels([place], Zero.NEVER), scheme, self.file.grid
        )


def _band_names(file: RasterFile) -> list[BandName]:
    """A VRT of one file a band is seldom given names, but its sources have them."""
    sources = [parse_band(Path(source).stem) for source in file.vrt_sources]
    if not any(file.names) and len(set(sources)) == file.count and not _say_nothing(sources):
        return sources
    return [parse_band(name) for name in file.names]


def _say_nothing(names: Sequence[BandName]) -> bool:
    """No names, names like `layer.1`, or the `Band 1` to `Band 4` that programs count out."""
    counted = [(name.family, name.number) for name in names] == [("band", n) for n in (1, 2, 3, 4)]
    return not any(name.colour or (name.number and not counted) for name in names)


def _merely_count(names: Sequence[BandName]) -> bool:
    """`Band 1` or `b1` onward in order, as programs label any bands."""
    return all(
        name.number == number
        and not name.colour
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


def _has_alpha_mask(file: RasterFile) -> bool:
    """GDAL calls the fourth of four byte bands alpha even when it is NIR; its values tell."""
    if not file.ends_in_alpha or file.count != len(COLOURS):
        return file.ends_in_alpha
    if parse_band(file.names[-1]).colour or parse_band(file.names[-1]).number:
        return False
    values = Pixels([Part(file, (file.count,))], Zero.NEVER).sample.values
    return bool(np.isin(values, (0, 255, 65535)).mean() > 0.9) if values.size else True
