"""The patches that one pair or file gives to a dataset, and the reports of a build."""

import datetime
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from rsisr.dataset.store import Item, Kind, Part, Split
from rsisr.grids.arrays import Values
from rsisr.grids.box import Box
from rsisr.grids.grid import Grid
from rsisr.readers.scene import Scene

REFLECTANCE_UNIT = 1e-4

Cause = Literal["nodata", "cloud", "shadow", "change", "too_small", "split_boundary"]


class Patch(NamedTuple):
    name: str
    grid: Grid
    date: datetime.date | None
    arrays: dict[Part, NDArray[Any]]


class PairReport(msgspec.Struct):
    landsat: str
    sentinel2: str
    days_apart: int | None  # None where either has no date
    # These stay None for a pair that could not be matched.
    shift_m: tuple[float, float] | None = None
    gains: tuple[float, ...] | None = None
    offsets: tuple[float, ...] | None = None
    correlation: float | None = None
    pan: str | None = None  # "kept", or why there is none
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
    parts: dict[Part, int]  # how many patches have each

    @property
    def rejections(self) -> str:
        """As in "12 cloud, 3 change"."""
        return ", ".join(f"{n} {cause.replace('_', ' ')}" for cause, n in self.rejected.items())


class Cuttings(msgspec.Struct):
    """The stored patches of one job. Their splits are decided once every job is done."""

    items: list[Item] = []
    outlines: list[str | None] = []  # of each item: WKT in degrees
    rejected: dict[Cause, int] = {}
    largest: float = 0.0  # stored value
    pair: PairReport | None = None


@dataclass(frozen=True)
class CutJob:
    """One pair or file. `cut` yields each patch, or why it is rejected; a pair's report first."""

    candidates: int  # the patches that it looks at
    sources: dict[str, str]  # by role, for the index
    # All that decides its pixels, so that a resumed build knows whether to cut it again.
    fingerprint: str
    cut: Callable[[], Iterator[Patch | Cause | PairReport]]
    split: Split | None = None  # where the user's folders put it
    pair: PairReport | None = None


def flagged(scene: Scene, box: Box) -> Cause | None:
    """What the scene's QA or classification layer holds against a box."""
    if scene.qa and scene.qa.cloud(box).any():
        return "cloud"
    if scene.qa and scene.qa.shadow(box).any():
        return "shadow"
    return None


def reflectance(scene: Scene, values: Values) -> Values:
    """In unknown units it is a guess at the scale, which is all that training needs."""
    scales = np.array(scene.scales or [scene.reflectance_per_unit], np.float32)
    offsets = np.array(scene.offsets or [0], np.float32)
    return values * scales[:, None, None] + offsets[:, None, None]


def stored_reflectance(arrays: dict[Part, NDArray[Any]]) -> dict[Part, NDArray[Any]]:
    limits = np.iinfo(np.int16)
    return {
        part: np.rint(values / REFLECTANCE_UNIT).clip(limits.min, limits.max).astype(np.int16)
        for part, values in arrays.items()
    }
