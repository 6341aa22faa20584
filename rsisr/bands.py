"""The reflective bands. A band is an identity, never a position: each sensor's numbers differ."""

from collections.abc import Sequence
from enum import StrEnum


class Band(StrEnum):
    """In order of wavelength."""

    COASTAL = "coastal"
    BLUE = "blue"
    GREEN = "green"
    RED = "red"
    NIR = "nir"
    SWIR1 = "swir1"
    SWIR2 = "swir2"

    @property
    def micrometres(self) -> float:
        """The central wavelength on Landsat 8/9."""
        return dict(zip(Band, (0.443, 0.482, 0.561, 0.655, 0.865, 1.609, 2.201), strict=True))[self]


# What Sentinel-2 measures at 10 m, and the networks take. The rest are the further bands.
CORE_BANDS = (Band.BLUE, Band.GREEN, Band.RED, Band.NIR)


def stand_ins(wanted: Sequence[Band], present: Sequence[Band]) -> list[int]:
    """For each band, the place of the one that is nearest to it in wavelength."""
    return [
        min(range(len(present)), key=lambda i: abs(present[i].micrometres - band.micrometres))
        for band in wanted
    ]
