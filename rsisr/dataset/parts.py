"""What one pair or file gives to a dataset, and the reports of a build."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

import msgspec
import numpy as np
import shapely
from numpy.typing import NDArray

from rsisr.dataset.store import Item, Kind, Split
from rsisr.grids.arrays import Values
from rsisr.grids.footprint import footprint
from rsisr.grids.grid import Grid
from rsisr.grids.projection import LONLAT
from rsisr.readers.scene import Scene

REFLECTANCE_UNIT = 1e-4
_OUTLINE_TOLERANCE = 5e-6  # degrees: half a metre

Cause = Literal["nodata", "cloud", "shadow", "change", "too_small", "split_boundary"]


class Patch(NamedTuple):
    name: str
    grid: Grid
    high: NDArray[Any]
    low: NDArray[Any] | None = None


class PairReport(msgspec.Struct):
    landsat: str
    sentinel2: str
    days_apart: int | None  # None where either has no date
    # These stay None for a pair that could not be matched.
    shift_m: tuple[float, float] | None = None
    gains: tuple[float, ...] | None = None
    offsets: tuple[float, ...] | None = None
    correlation: float | None = None
    patches: int = 0
    splits: dict[Split, int] = {}
    rejected: dict[Cause, int] = {}
    error: str | None = None


class Summary(msgspec.Struct):
    out: str
    kind: Kind
    patches: int
    splits: dict[Split, int]
    rejected: dict[Cause, int]
    pairs: list[PairReport]
    warnings: list[str]

    @property
    def rejections(self) -> str:
        """As in "12 cloud, 3 change"."""
        return ", ".join(f"{n} {cause.replace('_', ' ')}" for cause, n in self.rejected.items())


class Part(msgspec.Struct):
    """The stored patches of one job. Their splits are decided once all parts are there."""

    items: list[Item] = []
    outlines: list[str | None] = []  # of each item: WKT in degrees
    rejected: dict[Cause, int] = {}
    largest: float = 0.0  # stored value
    pair: PairReport | None = None


@dataclass(frozen=True)
class Job:
    """One pair or file. `cut` yields each patch, or why it is rejected; a pair's report first."""

    candidates: int  # the patches that it looks at
    sources: dict[str, str]  # by role, for the index
    # All that decides its pixels, so that a resumed build knows whether its part still holds.
    fingerprint: str
    cut: Callable[[], Iterator[Patch | Cause | PairReport]]
    split: Split | None = None  # where the user's folders put it
    pair: PairReport | None = None


def file_states(scene: Scene) -> list[tuple[str, int, int]]:
    stats = ((Path(name).resolve(), Path(name).stat()) for name in sorted(set(scene.files)))
    return [(str(path), stat.st_size, stat.st_mtime_ns) for path, stat in stats]


def outline_wkt(grid: Grid) -> str | None:
    if not grid.crs:
        return None
    outline = shapely.normalize(footprint(grid, LONLAT).simplify(_OUTLINE_TOLERANCE))
    return str(shapely.to_wkt(outline, rounding_precision=7))


def reflectance(scene: Scene, values: Values) -> Values:
    """In unknown units it is a guess at the scale, which is all that training needs."""
    scales = np.array(scene.scales or [scene.reflectance_per_unit], np.float32)
    offsets = np.array(scene.offsets or [0], np.float32)
    return values * scales[:, None, None] + offsets[:, None, None]


def stored_reflectance(values: Values) -> NDArray[np.int16]:
    limits = np.iinfo(np.int16)
    return np.asarray(np.rint(values / REFLECTANCE_UNIT).clip(limits.min, limits.max), np.int16)
