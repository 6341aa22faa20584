"""Making a Scene of chosen bands, the same way for a stack and for a product."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from rsisr.readers.bands import BandName
from rsisr.readers.identity import Identity
from rsisr.readers.mtl import Mtl
from rsisr.readers.pixels import Pixels, Zero, fill_value
from rsisr.readers.scene import Layer, QualityLayer, Scene
from rsisr.readers.sensors import (
    COLLECTION_1,
    COLLECTION_2,
    FAMILY_ENCODINGS,
    HARMONIZED,
    Encoding,
)
from rsisr.readers.units import UNKNOWN, Magnitude, Units, checked_units, magnitude, tagged_units


@dataclass(frozen=True)
class Draft:
    """The bands that a reader chose, before their units and fill are settled."""

    source: str
    pixels: Pixels
    names: Sequence[BandName]
    bands_origin: str
    identity: Identity
    is_stack: bool
    files: tuple[str, ...] = ()
    qa: QualityLayer | None = None
    lost_qa: str | None = None

    def scene(
        self,
        units: Units,
        product_fill: float | None = None,
        pan: Layer | None = None,
        pan_origin: str = "none",
    ) -> Scene:
        nodata, nodata_origin = fill_value(self.pixels, product_fill)
        identity, names = self.identity, tuple(name.text for name in self.names)
        return Scene(
            source=self.source,
            pixels=self.pixels,
            files=tuple(dict.fromkeys(self.pixels.files + self.files)),
            nodata=nodata,
            band_names=names if all(names) else None,
            scales=units.scales,
            offsets=units.offsets,
            sensor=identity.sensor.name if identity.sensor else None,
            date=identity.date,
            product_id=identity.product_id,
            cloud_cover=identity.cloud_cover,
            origins={
                "sensor": identity.sensor_origin or "not stated",
                "date": identity.date_origin or "not stated",
                "bands": self.bands_origin,
                "units": units.origin,
                "nodata": nodata_origin,
                "pan": pan_origin,
            },
            pan=pan,
            qa=self.qa,
            lost_qa=self.lost_qa,
        )


def landsat_scene(draft: Draft, mtl: Mtl | None, pan: Layer | None, pan_origin: str) -> Scene:
    pixels, encoding = draft.pixels, _encoding(draft)
    declared = Units.of(encoding, pixels.count) if encoding else UNKNOWN
    # The MTL beside Collection 1 reflectance describes the Level-1 bands it was made from.
    if mtl and encoding is not COLLECTION_1:
        declared = mtl.units([name.number for name in draft.names]) or declared
    retyped = pixels.dtype.kind == "f" or (encoding and pixels.dtype.itemsize == 1)
    as_shipped = not (draft.is_stack or retyped)
    units = tagged_units(pixels) or (declared if as_shipped else checked_units(pixels, declared))
    if _zero_is_fill(draft, encoding):
        draft = replace(draft, pixels=Pixels(pixels.parts, Zero.IN_ANY_BAND))
    fill = encoding.fill if encoding and as_shipped else None
    return draft.scene(units, fill, pan, pan_origin)


def _encoding(draft: Draft) -> Encoding | None:
    identity = draft.identity
    if identity.sensor and identity.sensor.name.startswith(HARMONIZED.name):
        return HARMONIZED
    if identity.level == 2 and identity.collection == 2:
        return COLLECTION_2
    return FAMILY_ENCODINGS.get(draft.names[0].family)


def _zero_is_fill(draft: Draft, encoding: Encoding | None) -> bool:
    """Digital numbers start at 1, and their gaps and edges differ from band to band."""
    pixels = draft.pixels
    if any(nodata is not None for nodata in pixels.nodatas) or (encoding and encoding.fill):
        return False
    if draft.is_stack and pixels.dtype.kind != "u":
        return False
    return magnitude(pixels) in (Magnitude.BYTES, Magnitude.DIGITAL_NUMBERS)
