"""How stored values relate to reflectance: the one place where that is decided.

The first clue that the values do not contradict stands. Exports keep their names, tags and
metadata after being rescaled, so where every clue is contradicted the values speak for themselves.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from enum import Enum

import numpy as np

from rsisr.errors import InputError, UsageError
from rsisr.grids.arrays import Mask, Values
from rsisr.readers.pixels import Pixels

FEWEST_PIXELS = 1000  # from which a scene's statistics say anything about its ground
# 16-bit Landsat stores zero reflectance as 5,000 (Level-1) or 7,273 (Level-2).
DARKEST_DIGITAL_NUMBER = 4500
SATURATED_REFLECTANCE = 2  # Collection 1's mark, and above any real surface
SENTINEL2_OFFSET = -0.1
# With that offset in place, only noise lies below 1,000, and hardly any of it below this.
DARKEST_WITH_OFFSET = 900
_DARK_PERCENT = 0.5


class Magnitude(Enum):
    """The ranges that imagery is stored in, with the reflectance of one unit in each."""

    REFLECTANCE = 1.0
    BYTES = 2.5e-3
    TEN_THOUSANDTHS = 1e-4
    DIGITAL_NUMBERS = 2.75e-5


@dataclass(frozen=True)
class Units:
    """A clue or a decision: reflectance = value × scale + offset, for each band."""

    origin: str
    scales: tuple[float, ...] | None = None
    offsets: tuple[float, ...] | None = None

    @classmethod
    def of(cls, origin: str, scalings: Sequence[tuple[float, float] | None]) -> "Units":
        """Unknown, unless each band has its scale and offset."""
        known = [scaling for scaling in scalings if scaling]
        if len(known) < len(scalings):
            return cls(origin)
        return cls(origin, tuple(float(s) for s, _ in known), tuple(float(o) for _, o in known))

    def reflectance(self, values: Values) -> Values:
        """Of samples [bands, n]."""
        scales, offsets = np.array([self.scales, self.offsets], np.float32)[:, :, None]
        return np.asarray(values * scales + offsets)


def magnitude(pixels: Pixels) -> Magnitude:
    if pixels.dtype.itemsize == 1:
        return Magnitude.BYTES
    values = pixels.sample.values
    is_float = pixels.dtype.kind == "f"
    if not values.size:
        return Magnitude.REFLECTANCE if is_float else Magnitude.DIGITAL_NUMBERS
    # An undeclared fill is the same in every band.
    if (varied := (values != values[0]).any(axis=0)).any():
        values = values[:, varied]
    dark, bright = np.percentile(values[:, :: values.shape[1] // 20_000 + 1], (10, 90))
    if is_float and bright <= SATURATED_REFLECTANCE:
        return Magnitude.REFLECTANCE
    if dark > DARKEST_DIGITAL_NUMBER:
        return Magnitude.DIGITAL_NUMBERS
    return Magnitude.BYTES if values.max() <= 255 else Magnitude.TEN_THOUSANDTHS


def vegetation(green: Values, red: Values, nir: Values) -> Mask:
    """Plants absorb red and reflect NIR. Any offset that the bands share does not matter."""
    return (red < green) & (nir > green + 0.1)


def tagged_units(pixels: Pixels) -> Units:
    found = [
        (c.storage.scales[c.index - 1], c.storage.offsets[c.index - 1]) for c in pixels.channels
    ]
    return Units.of("the file's scale and offset", [None] if set(found) == {(1, 0)} else found)


def decide_units(pixels: Pixels, clues: Sequence[Units], lack: str) -> Units:
    """`clues` are in order of rank. `lack` says what is missing if none of them has a scale."""
    clues = [clue for clue in clues if clue.scales]
    overruled: list[str] = []
    for clue in [*clues, *_evident(pixels, is_scaled=bool(clues))]:
        if fits(clue, pixels):
            note = f"; the pixels overrule {overruled[0]}" if overruled else ""
            return replace(clue, origin=clue.origin + note)
        overruled += [clue.origin] * (clue in clues)
    return Units(
        f"unknown: the values do not fit {overruled[0]}" if overruled else f"unknown: {lack}"
    )


def given_units(
    label: str, pixels: Pixels, found: Units, scale: float | None, offset: float | None
) -> Units:
    """The user's own, which stand unless they are absurd.

    An offset alone keeps the scale found, and that scale alone keeps its offset.
    """
    if not (scale is None or 0 < scale < math.inf) or not math.isfinite(offset or 0):
        raise UsageError("--scale and --offset", "must be finite, and the scale above 0")
    scales = (scale,) * pixels.count if scale else found.scales
    if not scales:
        raise InputError(label, "its scale is unknown", "give --scale with --offset")
    is_same = offset is None and found.scales and np.allclose(scales, found.scales, 1e-3, 0)
    offsets = found.offsets if is_same else (offset or 0.0,) * pixels.count
    units = Units.of("given with --scale and --offset", [*zip(scales, offsets or (), strict=True)])
    if pixels.sample.values.size:
        typical = float(np.median(units.reflectance(pixels.sample.values)))
        if not -0.5 < typical < 5 or _is_too_fine(units, pixels):
            cause = f"that scale and offset make its typical reflectance {typical:.3g}"
            raise InputError(label, cause, "give those of reflectance = value × scale + offset")
    return units


def fits(units: Units, pixels: Pixels) -> bool:
    """Whether the reflectance that the units give could be that of any ground."""
    if not all(0 < scale < math.inf for scale in units.scales or (0,)) or _is_too_fine(
        units, pixels
    ):
        return False
    values = pixels.sample.values
    values = units.reflectance(values[:, :: values.shape[1] // 20_000 + 1])
    values = values[:, ~np.isclose(values, SATURATED_REFLECTANCE).any(axis=0)]
    if not values.size:
        return True
    typical = np.median(values, axis=1)
    # Dark water is slightly negative in some bands, but not in all.
    is_negative = len(values) > 2 and np.percentile(values.max(axis=0), 10) < -0.01
    # Only snow and cloud are bright throughout, and they are no brighter in NIR than in blue.
    is_lifted = (
        len(values) > 2 and np.percentile(values, 1) > 0.5 and typical[-1] > typical[0] + 0.4
    )
    return bool(typical.min() > -0.05 and typical.max() < 1.65 and not (is_negative or is_lifted))


def check_not_snow(label: str, pixels: Pixels, units: Units) -> None:
    """Snow × 10,000 has the very values that dark water has as Landsat's digital numbers."""
    values = pixels.sample.values
    if not units.offsets or max(units.offsets) > -0.05 or values.shape < (4, FEWEST_PIXELS):
        return
    blue, green, red, nir = np.median(values, axis=1)
    is_white = np.ptp([blue, green, red]) < 400 and red > 8000 and 5000 < nir < 0.97 * red
    if is_white and np.ptp(values, axis=1).all() and np.percentile(values, 99) < 13_000:
        raise InputError(
            label,
            "its values are either snow as reflectance × 10,000 or water as digital numbers",
            f"give --scale 0.0001, or --scale {np.mean(units.scales or 0):.4g} "
            f"--offset {np.mean(units.offsets):.4g}",
        )


def sentinel2_units(
    pixels: Pixels,
    clues: Sequence[Units],
    is_shipped: bool,
    shows_offset: Callable[[], bool | None],
) -> Units:
    """Mirrors that convert ESA's JPEG 2000 may remove the offset, and keep metadata and tags."""
    if pixels.dtype.itemsize == 1:
        return Units("unknown: the values were stretched to bytes")
    plain = Units.of("the values: reflectance × 10,000", [(1e-4, 0)] * pixels.count)
    shifted = replace(plain, offsets=(SENTINEL2_OFFSET,) * pixels.count)
    clue = next((clue for clue in clues if clue.scales), None)
    if magnitude(pixels) is Magnitude.REFLECTANCE or (
        clue and (is_shipped or not np.allclose(clue.offsets or 0, SENTINEL2_OFFSET))
    ):
        if clue is None or fits(clue, pixels) or magnitude(pixels) is Magnitude.REFLECTANCE:
            return decide_units(pixels, clues, "no scale in the file")
        clue = None
    overruled = f"; the pixels overrule {clue.origin}" if clue else ""
    # Each window costs a whole block, and the nine at hand mostly hold dark pixels enough for 25.
    values = pixels.sample.values
    if not values.size or _darkest(values, _DARK_PERCENT * 25 / 9) >= DARKEST_WITH_OFFSET:
        values = pixels.sampled(5).values
    if not values.size or _darkest(values, _DARK_PERCENT) < DARKEST_WITH_OFFSET:
        found = replace(plain, origin=f"dark pixels: no offset{overruled}")
    elif (has_offset := shows_offset()) is not None:
        origin = (
            f"the Landsat scene: {'an offset of -1000' if has_offset else f'no offset{overruled}'}"
        )
        found = replace(shifted if has_offset else plain, origin=origin)
    elif clue:
        found = clue
    elif len(values) == 4 and (vegetation(*values[1:] * 1e-4) & (values[2] < 2000)).mean() > 0.005:
        found = replace(shifted, origin="no dark pixels, even in vegetation: an offset of -1000")
    else:
        return Units(
            "unknown: too bright to tell if it has the offset; give it scale and offset tags"
        )
    return decide_units(pixels, [found], "")


def _darkest(values: Values, percent: float) -> float:
    return float(np.percentile(values, percent, axis=1).min())


def _is_too_fine(units: Units, pixels: Pixels) -> bool:
    """Whether a scale for large integers is applied to bytes, or to what is reflectance already."""
    finest = min(units.scales or (1,))
    if pixels.dtype.itemsize == 1:
        return finest < 5e-4
    return (
        finest < 0.01
        and pixels.sample.values.size > 0
        and magnitude(pixels) is Magnitude.REFLECTANCE
    )


def _evident(pixels: Pixels, is_scaled: bool) -> list[Units]:
    """Large integers are reflectance × 10,000 only where something said that they have a scale."""
    found = magnitude(pixels)
    if found is Magnitude.REFLECTANCE:
        return [Units.of("the values: reflectance from 0 to 1", [(1, 0)] * pixels.count)]
    if is_scaled and found is not Magnitude.BYTES:
        return [Units.of("the values: reflectance × 10,000", [(1e-4, 0)] * pixels.count)]
    return []
