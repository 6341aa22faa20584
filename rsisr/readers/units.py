"""How stored values relate to reflectance."""

from dataclasses import dataclass
from enum import Enum

import numpy as np

from rsisr.readers.pixels import Pixels
from rsisr.readers.sensors import Encoding


class Magnitude(Enum):
    """The ranges that imagery is stored in, with the reflectance of one unit in each."""

    REFLECTANCE = 1.0
    BYTES = 2.5e-3
    TEN_THOUSANDTHS = 1e-4
    DIGITAL_NUMBERS = 2.75e-5


# 16-bit Landsat stores zero reflectance as 5,000 (Level-1) or 7,273 (Level-2).
DARKEST_DIGITAL_NUMBER = 4500
BRIGHTEST_REFLECTANCE = 2


@dataclass(frozen=True)
class Units:
    origin: str
    scales: tuple[float, ...] | None = None
    offsets: tuple[float, ...] | None = None

    @classmethod
    def uniform(cls, origin: str, scale: float, offset: float, count: int) -> "Units":
        return cls(origin, (float(scale),) * count, (float(offset),) * count)

    @classmethod
    def reflectance(cls, count: int) -> "Units":
        return cls.uniform("the values: reflectance from 0 to 1", 1, 0, count)

    @classmethod
    def of(cls, encoding: Encoding, count: int) -> "Units":
        return cls.uniform(
            f"the standard scale of {encoding.name}", encoding.scale, encoding.offset, count
        )


UNKNOWN = Units("unknown: no MTL, and no scale in the file")


def magnitude(pixels: Pixels) -> Magnitude:
    if pixels.dtype.itemsize == 1:
        return Magnitude.BYTES
    values = pixels.sample.values
    is_float = pixels.dtype.kind == "f"
    if not values.size:
        return Magnitude.REFLECTANCE if is_float else Magnitude.DIGITAL_NUMBERS
    dark, bright = np.percentile(values, (10, 99))
    if is_float and bright < BRIGHTEST_REFLECTANCE:
        return Magnitude.REFLECTANCE
    if dark > DARKEST_DIGITAL_NUMBER:
        return Magnitude.DIGITAL_NUMBERS
    return Magnitude.BYTES if values.max() <= 255 else Magnitude.TEN_THOUSANDTHS


def typical_scale(pixels: Pixels) -> float:
    return magnitude(pixels).value


def tagged_units(pixels: Pixels) -> Units | None:
    if set(pixels.scales) == {1} and set(pixels.offsets) == {0}:
        return None
    return Units("the file's scale and offset", pixels.scales, pixels.offsets)


def checked_units(pixels: Pixels, declared: Units) -> Units:
    """`declared` if the values fit it. Exports keep names and metadata after being rescaled."""
    if not declared.scales:
        return declared
    found, scale = magnitude(pixels), declared.scales[0]
    if found is Magnitude.REFLECTANCE:
        return Units.reflectance(pixels.count)
    if scale == Magnitude.TEN_THOUSANDTHS.value:
        # Dark water lies in the range of bytes, and snow in that of digital numbers.
        fits = pixels.dtype.itemsize > 1
    else:
        fits = found is (Magnitude.BYTES if scale > 5e-4 else Magnitude.DIGITAL_NUMBERS)
    return declared if fits else Units(f"unknown: the values do not fit {declared.origin}")
