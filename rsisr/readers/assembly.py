"""Making a Scene of stored bands and clues, the same way for every reader."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

import numpy as np

from rsisr.bands import CORE_BANDS, Band
from rsisr.errors import InputError, redacted
from rsisr.grids.grid import Grid
from rsisr.grids.mapping import PixelMap
from rsisr.readers.bands import Bands, Reading, choose_bands
from rsisr.readers.identity import FILE_NAME, Identity
from rsisr.readers.mtl import Mtl
from rsisr.readers.pixels import Channel, Pixels, Zero, check_same_grid, fill_value, sample_boxes
from rsisr.readers.scene import Layer, QualityLayer, Saturation, Scene
from rsisr.readers.sensors import (
    COLLECTION_1,
    COLLECTION_2,
    FAMILY_ENCODINGS,
    HARMONIZED,
    MSI,
    QUALITY_SCHEMES,
    SATURATION_BITS,
    SENTINEL_2,
    Encoding,
    quality_scheme,
)
from rsisr.readers.units import (
    SATURATED_REFLECTANCE,
    Magnitude,
    Units,
    check_not_snow,
    decide_units,
    given_units,
    magnitude,
    sentinel2_units,
    tagged_units,
)

# In reflectance from 0 to 1, what lies beyond these is fill: -1, -999, 9999 and the like.
_REFLECTANCE_BOUNDS = (-0.9, 50.0)


@dataclass(frozen=True)
class Contents:
    """What a reader found, before anything is decided.

    A catalogue's reader needs only a `Channel` for each asset, QA included, and an `Identity`.
    """

    source: str
    channels: Sequence[Channel]
    identity: Identity
    is_stack: bool = False  # if so, a number in `bands` is a position
    mtl: Mtl | None = None
    scaling: tuple[str, float, float] | None = None  # from other metadata: origin, scale, offset
    metadata_paths: tuple[str, ...] = ()
    files: tuple[str, ...] = ()  # more local files of the input, which no output may replace
    pan: Layer | None = None
    pan_origin: str = "none: a stack has no 15 m band"


def landsat_scene(
    contents: Contents, bands: Bands | None, scale: float | None = None, offset: float | None = None
) -> Scene:
    return _Assembly(contents, bands, scale=scale, offset=offset).scene()


def sentinel2_scene(contents: Contents, bands: Bands | None, like: Scene | None = None) -> Scene:
    contents = replace(contents, identity=_as_sentinel2(contents), pan_origin=MSI.why_no_pan)
    return _Assembly(contents, bands, is_reference=True, like=like).scene()


def sentinel2_grid(contents: Contents) -> Grid:
    """That of `sentinel2_scene` with all the bands. It closes the files."""
    try:
        given = contents.source, contents.channels, _as_sentinel2(contents), contents.is_stack
        reading = choose_bands(*given, ["all"])
        return Pixels([contents.channels[reading.places[b]] for b in _main_bands(reading)]).grid
    finally:
        for channel in contents.channels:
            channel.close()


def _as_sentinel2(contents: Contents) -> Identity:
    return Identity(SENTINEL_2, sensor_origin="given as Sentinel-2") | contents.identity


def _main_bands(reading: Reading) -> list[Band]:
    """The core bands, or else the first of the further ones."""
    core = [band for band in CORE_BANDS if band in reading.places]
    return core or [next(band for band in Band if band in reading.chosen)]


def plain_scene(
    contents: Contents, pixels: Pixels, units: Units, origin: str, fill: float | None = None
) -> Scene:
    """Some bands as they are, with all that is known of their acquisition."""
    identity, names = contents.identity, tuple(channel.name.text for channel in pixels.channels)
    nodata, nodata_origin = fill_value(pixels, fill)
    qa, lost_qa = _quality(contents, pixels)
    origins = {
        "sensor": identity.sensor_origin or "not stated",
        "date": identity.date_origin or "not stated",
        "bands": origin,
        "units": units.origin,
        "nodata": nodata_origin,
        "pan": contents.pan_origin,
    }
    return Scene(
        source=contents.source,
        pixels=pixels,
        files=tuple(dict.fromkeys(pixels.files + contents.files)),
        nodata=nodata,
        band_names=names if all(names) else None,
        scales=units.scales,
        offsets=units.offsets,
        sensor=identity.sensor.name if identity.sensor else None,
        date=identity.date,
        product_id=identity.product_id,
        cloud_cover=identity.cloud_cover,
        origins={key: redacted(text) for key, text in origins.items()},
        pan=contents.pan,
        qa=qa,
        lost_qa=lost_qa,
        time=identity.time,
        level=_level(pixels.channels[0].name.family, identity),
        metadata_paths=contents.metadata_paths,
    )


@dataclass
class _Assembly:
    contents: Contents
    bands: Bands | None
    scale: float | None = None
    offset: float | None = None
    is_reference: bool = False
    like: Scene | None = None

    def scene(self) -> Scene:
        try:
            return self._whole()
        except BaseException:
            for channel in self.contents.channels:
                channel.close()
            raise

    def _whole(self) -> Scene:
        found = self.contents
        reading = choose_bands(
            found.source, found.channels, found.identity, found.is_stack, self.bands
        )
        stated, taken = found.identity.instrument, reading.instrument
        is_weak = found.identity.sensor_origin == FILE_NAME
        if is_weak and stated and taken and stated.numbers != taken.numbers:
            identity = replace(found.identity, sensor=None, sensor_origin=None, product_id=None)
            self.contents = replace(found, identity=identity)
        rows = _main_bands(reading)
        scene = self._of(rows, reading, None)
        core = scene if rows[0] in CORE_BANDS else None
        further = {
            band: replace(self._of([band], reading, core), pan=None)
            for band in reading.chosen
            if band not in rows
        }
        for other in () if self.is_reference else further.values():
            check_same_grid(scene.pixels.channels[0].storage, other.pixels.channels[0].storage)
        return replace(scene, further=further, chosen=reading.chosen)

    def _of(self, bands: Sequence[Band], reading: Reading, core: Scene | None) -> Scene:
        """A scene of the core bands, or of one further band that follows their units if it can."""
        contents = self.contents
        pixels = Pixels([contents.channels[reading.places[band]] for band in bands])
        encoding = None if self.is_reference else _encoding(pixels, contents.identity)
        if core and core.dtype == pixels.dtype:
            pixels = Pixels(pixels.channels, core.pixels.zero, core.pixels.bounds, core.pixels)
        elif magnitude(pixels) is Magnitude.REFLECTANCE:
            pixels = Pixels(pixels.channels, bounds=_REFLECTANCE_BOUNDS)
        elif self._zero_is_fill(pixels, encoding):
            pixels = Pixels(pixels.channels, Zero.IN_ANY_BAND)
        units = self._units(bands, pixels, encoding, core)
        is_standard = encoding and units.scales == (encoding.scale,) * pixels.count
        fill = encoding.fill if encoding and is_standard and not contents.is_stack else None
        scene = plain_scene(contents, pixels, units, reading.origin, fill)
        return replace(
            scene,
            bands=tuple(bands),
            band_names=scene.band_names if reading.instrument else None,
            saturation=Saturation()
            if self.is_reference
            else self._saturation(bands, reading, scene),
        )

    def _zero_is_fill(self, pixels: Pixels, encoding: Encoding | None) -> bool:
        """Digital numbers start at 1, and their gaps and edges differ from band to band."""
        if self.is_reference:
            return pixels.dtype.kind == "u" and not self.contents.is_stack
        if any(nodata is not None for nodata in pixels.nodatas) or (encoding and encoding.fill):
            return False
        if self.contents.is_stack and pixels.dtype.kind != "u":
            return False
        return magnitude(pixels) in (Magnitude.BYTES, Magnitude.DIGITAL_NUMBERS)

    def _units(
        self, bands: Sequence[Band], pixels: Pixels, encoding: Encoding | None, core: Scene | None
    ) -> Units:
        contents, mtl, count = self.contents, self.contents.mtl, pixels.count
        clues, lack = [], "no MTL, and no scale in the file"
        # The MTL beside Collection 1 reflectance describes the Level-1 bands it was made from.
        if mtl and (instrument := mtl.identity.instrument) and encoding is not COLLECTION_1:
            kind = "surface" if mtl.is_surface else "top-of-atmosphere"
            scalings = [mtl.scaling(instrument.numbers.get(band)) for band in bands]
            clues.append(Units.of(f"the MTL: {kind} reflectance", scalings))
            lack = mtl.lack
        if contents.scaling:
            clues.append(Units.of(contents.scaling[0], [contents.scaling[1:]] * count))
        clues.append(Units.of("the catalogue", [channel.scaling for channel in pixels.channels]))
        clues.append(tagged_units(pixels))
        if encoding:
            origin = f"the standard scale of {encoding.name}"
            clues.append(Units.of(origin, [(encoding.scale, encoding.offset)] * count))
        if self.is_reference and (baseline := contents.identity.baseline):
            offset = -0.1 if baseline >= 400 else 0
            clues.append(Units.of("the product id's baseline", [(1e-4, offset)] * count))
        is_given = self.scale is not None or self.offset is not None
        if core and not is_given:
            # One band says less about its units than the core bands together.
            origin = core.origins["units"]
            if not (core.scales and core.offsets):
                return Units(origin)
            own = [clue for clue in clues if clue.scales and origin.startswith(clue.origin)]
            same = Units.of(origin, [(core.scales[-1], core.offsets[-1])] * count)
            units = decide_units(pixels, [*(own[:1] or [same]), *clues], lack)
        elif self.is_reference:
            is_shipped = pixels.channels[0].storage.label.lower().endswith(".jp2")
            return sentinel2_units(
                pixels, clues, is_shipped, partial(_shows_offset, pixels, bands, self.like)
            )
        else:
            units = decide_units(pixels, clues, lack)
        if is_given:
            return given_units(contents.source, pixels, units, self.scale, self.offset)
        is_export = contents.is_stack or pixels.dtype != np.uint16
        if is_export and units.origin != tagged_units(pixels).origin:
            check_not_snow(contents.source, pixels, units)
        return units

    def _saturation(self, bands: Sequence[Band], reading: Reading, scene: Scene) -> Saturation:
        value = None
        if scene.scales and scene.scales[0] in (1, 1e-4) and not any(scene.offsets or ()):
            value = round(SATURATED_REFLECTANCE / scene.scales[0])
        channel = next(
            (c for c in self.contents.channels if c.name.quality in SATURATION_BITS), None
        )
        instrument = self.contents.identity.instrument or reading.instrument
        if not (channel and instrument) or (self.contents.is_stack and _lost_bits(channel)):
            return Saturation(value)
        first = SATURATION_BITS[channel.name.quality or ""]
        bits = tuple((1 << instrument.numbers.get(band, 0) + first) >> 1 for band in bands)
        scheme = replace(QUALITY_SCHEMES["qa_pixel"], fill=0)
        opener = partial(_quality_pixels, channel, scene.pixels)
        return Saturation(
            value, QualityLayer(channel.holder.label, opener, scheme, scene.grid), bits
        )


def _encoding(pixels: Pixels, identity: Identity) -> Encoding | None:
    if identity.sensor and identity.sensor.name.startswith(HARMONIZED.name):
        return HARMONIZED
    named = FAMILY_ENCODINGS.get(pixels.channels[0].name.family)
    if named and identity.collection == 1:
        return COLLECTION_1
    is_level_2 = identity.level == 2 and identity.instrument is not MSI
    return named or (COLLECTION_2 if is_level_2 else None)


def _level(family: str, identity: Identity) -> Literal["surface", "top of atmosphere"] | None:
    """Collection 1's surface reflectance carries the id of its Level-1 source."""
    level = 2 if family.startswith("sr") else 1 if family.startswith("t") else identity.level
    return "surface" if level == 2 else "top of atmosphere" if level else None


def _shows_offset(pixels: Pixels, bands: Sequence[Band], like: Scene | None) -> bool | None:
    """Whether Sentinel-2's red is 1,000 above Landsat's on the same ground; None if unclear."""
    if not (like and like.scales and like.offsets) or Band.RED not in {*bands} & set(
        like.bands or ()
    ):
        return None
    mine, theirs = bands.index(Band.RED), (like.bands or ()).index(Band.RED)
    mapping = PixelMap(like.grid, pixels.grid)
    shared = mapping.target_box(like.grid.box) & pixels.grid.box
    excess = []
    for box in [] if shared.is_empty else sample_boxes(shared, 5):
        (fine, valid), (coarse, known) = pixels.read(box), like.read(mapping.source_box(box))
        if valid.any() and known.any():
            # The darker part of each window, which clouds leave alone.
            landsat = (
                np.percentile(coarse[theirs][known], 25) * like.scales[theirs]
                + like.offsets[theirs]
            )
            excess.append(np.percentile(fine[mine][valid], 25) * 1e-4 - landsat)
    typical = np.median(excess) if excess else np.inf
    return True if abs(typical - 0.1) < 0.04 else False if abs(typical) < 0.04 else None


def _quality(contents: Contents, pixels: Pixels) -> tuple[QualityLayer | None, str | None]:
    """The most trusted QA band, or its name if it is of no use."""
    found = (c for name in QUALITY_SCHEMES for c in contents.channels if c.name.quality == name)
    if not (channel := next(found, None)):
        return None, None
    if contents.is_stack and _lost_bits(channel):
        return None, channel.name.text
    scheme = quality_scheme(channel.name.quality or "", contents.identity.collection)
    opener = partial(_quality_pixels, channel, pixels)
    return QualityLayer(channel.holder.label, opener, scheme, pixels.grid), None


def _quality_pixels(channel: Channel, scene: Pixels) -> Pixels:
    pixels, label = Pixels([channel], Zero.NEVER), channel.holder.label
    if pixels.grid.crs != scene.grid.crs:
        raise InputError(label, "is not in the CRS of the bands", "project them all alike")
    if pixels.dtype.kind != "u" and _lost_bits(channel):
        raise InputError(label, "was rescaled and has lost its bits", "export it as it was shipped")
    return pixels


def _lost_bits(channel: Channel) -> bool:
    """Whether an export squeezed a QA band into bytes, or rescaled it with the other bands."""
    pixels, scheme = Pixels([channel], Zero.NEVER), QUALITY_SCHEMES.get(channel.name.quality or "")
    if scheme and pixels.dtype.itemsize < np.dtype(scheme.dtype).itemsize:
        return True
    if not (values := pixels.sample.values).size:
        return False
    codes = values.astype(np.int64)
    # In a real QA_PIXEL, high confidence of cloud (bits 8 and 9) sets the cloud bit.
    is_false = (codes & 0x308 == 0x300) & (channel.name.quality == "qa_pixel")
    return bool(((codes != values) | is_false | ((codes < 0) & (scheme is None))).mean() > 0.2)
