"""Which Sentinel-2 dates guide a scene. Nothing here loads torch."""

import datetime
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache

from rsisr.arguments import Input
from rsisr.bands import Band
from rsisr.errors import BandsError, InputError
from rsisr.grids.grid import Grid
from rsisr.jobs.provenance import label, public_name
from rsisr.readers import (
    Scene,
    find_sentinel2,
    is_folder,
    open_sentinel2,
    sentinel2_extent,
    stamps_of,
)

_MOST_DATES = 8  # that stand in for each other under cloud, on each side
_COARSEST_METRES = 15
_REFERENCE = "a Sentinel-2 product, or a stack with bands named B02, B03, B04 and B08"


@dataclass(frozen=True)
class Candidate:
    source: Input | Scene
    grid: Grid
    date: datetime.date | None
    days: int | None  # after the scene's date
    slot: int  # 0 for the side that has the nearest date, and 1 for the other

    @property
    def name(self) -> str:
        return public_name(_label(self.source))

    def stamps(self) -> list[str]:
        if isinstance(self.source, Scene):
            return self.source.stamps()
        return stamps_of(self.source, is_product=True)

    def describe(self) -> str:
        if self.days is None:
            return self.name
        side = "after" if self.days > 0 else "before"
        distance = f"{abs(self.days)} day{'s' * (abs(self.days) > 1)} {side}"
        return f"{self.name} ({distance if self.days else 'the same day'})"


def open_reference(source: Input, option: str, scene: Scene | None = None) -> Scene:
    """Sentinel-2 with whichever bands it has. `scene` shows the same ground."""
    with _as_reference(option):
        return open_sentinel2(source, ["all"], like=scene)


@contextmanager
def _as_reference(option: str) -> Iterator[None]:
    try:
        yield
    except BandsError as error:
        raise InputError(error.source, error.cause, f"give {option} {_REFERENCE}") from error


def check_match(source: Input) -> None:
    """Landsat's bands 2 to 4 are numbered like Sentinel-2's, and would pass for them."""
    with open_reference(source, "--match") as reference:
        if Band.NIR not in (reference.bands or ()) and not _is_fine(reference.grid):
            cause = f"has no B08 and pixels of {max(reference.grid.pixel_metres):.3g} m"
            raise InputError(reference.source, cause, f"give --match {_REFERENCE}")


def choose_dates(scene: Scene, given: Sequence[Input | Scene]) -> list[Candidate]:
    """Those that overlap the scene, the nearest first. Without dates, in the order given."""
    if not given:
        return []
    from rsisr.grids.footprint import describe, overlaps

    products = [(source, *_checked(source)) for source in _products(given)]
    found = [product for product in products if overlaps(scene.grid, product[1])]
    if not found:
        first, grid, _ = products[0]
        raise InputError(
            _label(first),
            f"shows another place ({describe(grid)}) than {scene.source} ({describe(scene.grid)})"
            + (f", as do the other {len(products) - 1} guides" if len(products) > 1 else ""),
            "give Sentinel-2 of the same ground",
        )
    days = [(date - scene.date).days if date and scene.date else None for *_, date in found]
    order = sorted(range(len(found)), key=lambda i: (days[i] is None, abs(days[i] or 0)))
    # The tiles of one date count as one.
    groups: dict[object, list[int]] = {}
    for index in order:
        groups.setdefault(found[index][2] or index, []).append(index)
    after = [(days[group[0]] or 0) > 0 for group in groups.values()]
    slots = [int(side != after[0]) for side in after]
    if not any(slots):  # with one side only, its dates take turns
        slots = [place % 2 for place in range(len(slots))]
    return [
        Candidate(*found[index], days[index], slot)
        for place, (slot, group) in enumerate(zip(slots, groups.values(), strict=True))
        for index in group
        if slots[:place].count(slot) < _MOST_DATES
    ]


def check_guides(given: Sequence[Input | Scene]) -> None:
    for source in _products(given):
        _checked(source)


def _products(given: Sequence[Input | Scene]) -> Iterator[Input | Scene]:
    for source in given:
        if not (isinstance(source, str | os.PathLike) and is_folder(os.fspath(source))):
            yield source
        elif found := [each for each in find_sentinel2(source) if _is_fine(_extent(each)[0])]:
            yield from found  # without the Landsat exports that may lie among them
        else:
            raise InputError(source, "holds no Sentinel-2 product", "give --guide one that does")


def _extent(source: Input | Scene) -> tuple[Grid, datetime.date | None]:
    if isinstance(source, Scene):
        return source.grid, source.date
    if isinstance(source, str | os.PathLike):
        return _extent_of_file(os.fspath(source), tuple(stamps_of(source)))
    with _as_reference("--guide"):
        return sentinel2_extent(source)


@lru_cache(maxsize=100_000)
def _extent_of_file(source: str, stamps: tuple[str, ...]) -> tuple[Grid, datetime.date | None]:
    """Every scene of a batch asks about every guide."""
    with _as_reference("--guide"):
        return sentinel2_extent(source)


def _checked(source: Input | Scene) -> tuple[Grid, datetime.date | None]:
    grid, date = _extent(source)
    if not _is_fine(grid):
        cause = f"has pixels of {max(grid.pixel_metres):.3g} m"
        raise InputError(_label(source), cause, "give --guide Sentinel-2's 10 m bands")
    return grid, date


def _is_fine(grid: Grid) -> bool:
    return max(grid.pixel_metres) <= _COARSEST_METRES


def _label(source: Input | Scene) -> str:
    return source.source if isinstance(source, Scene) else label(source)
