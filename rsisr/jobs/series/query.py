"""Sources, an area and dates: what they offer, and fetching it several dates at a time."""

import datetime
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Executor, as_completed
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from rsisr.bands import Band
from rsisr.errors import InputError, RsisrError, UsageError
from rsisr.jobs.job import FATAL
from rsisr.jobs.provenance import label
from rsisr.jobs.request import Request
from rsisr.jobs.series.crops import Crop, Site, take_crop
from rsisr.jobs.series.cube import site_of
from rsisr.jobs.series.granules import Overpass, find_overpasses, parse_period
from rsisr.jobs.targets import read_area
from rsisr.readers.sensors import QUALITY_SCHEMES, parse_band
from rsisr.readers.stac import PAN

MAX_CLOUD = 50.0
FETCHING_AT_ONCE = 12  # dates, each with all its bands

Dates = str | Sequence[datetime.date | str | None]
_Value = TypeVar("_Value")


@dataclass(frozen=True)
class Query:
    """What to look for, and where."""

    sources: list[str]
    site: Site
    dates: Dates | None
    max_cloud: float
    collections: Sequence[str]
    keys: dict[str, str]

    @classmethod
    def of(cls, arguments: Mapping[str, Any]) -> "Query":
        """From a function's arguments, named as those of `series`."""
        given, max_cloud = arguments["sources"], arguments["max_cloud"]
        listed = [given] if isinstance(given, str | os.PathLike) else given
        sources = [os.fspath(source) for source in listed]
        if not sources or "" in sources:
            raise UsageError(None, "no source", "name a STAC API, a catalogue or a folder")
        place = {name: arguments[name] for name in ("bbox", "bbox_crs", "aoi")}
        Request(**place)
        if (area := read_area(**place)) is None:
            raise UsageError(None, "no area", "give --bbox or --aoi")
        if not 0 <= max_cloud <= 100:
            raise UsageError(f"--max-cloud {max_cloud}", "not a percentage", "use 0 to 100")
        parse_period(arguments["dates"])
        keys = dict(map(_asset_key, _listed(arguments["asset"])))
        collections = _listed(arguments["collection"])
        return cls(sources, site_of(area), arguments["dates"], max_cloud, collections, keys)

    def find(self, on_fault: Callable[[InputError], None]) -> tuple[list[Overpass], int]:
        period = parse_period(self.dates)
        return find_overpasses(
            self.sources, self.site.window, period, self.collections, self.keys, on_fault
        )

    def crop(
        self,
        overpasses: Sequence[Overpass],
        known: dict[str, Crop],
        bands: Sequence[Band] | None,
        root: Path,
        pool: Executor,
        dry_run: bool = False,
    ) -> Iterator[tuple[str, Crop | RsisrError]]:
        """Take the crops that `known` lacks or that have changed, and enter each there."""

        def is_current(overpass: Overpass) -> bool:
            if (crop := known.get(overpass.name)) is None or crop.stamp != overpass.stamp:
                return False
            return crop.folder(root).is_dir() if crop.is_kept else not crop.passes(self.max_cloud)

        _ = self.site.survey  # once for all dates, and before there are threads
        where = None if dry_run else root.absolute()
        work = {
            each.name: partial(take_crop, each, self.site, bands, self.max_cloud, where)
            for each in overpasses
            if not is_current(each)
        }
        for name, crop in in_parallel(pool, work):
            # A date that is in the series stays in it.
            if isinstance(crop, Crop) and (crop.is_kept or not known.get(name, crop).is_kept):
                known[name] = crop
            yield name, crop

    def nothing_found(self) -> InputError:
        period = "/".join(str(day or "..") for day in parse_period(self.dates))
        when = f" in {period}" if self.dates else ""
        return InputError(
            ", ".join(map(label, self.sources)),
            f"has no Landsat or Sentinel-2 over {self.site.area.describe()}{when}",
            "check the area and the dates",
        )


def in_parallel(
    pool: Executor, work: Mapping[str, Callable[[], _Value]]
) -> Iterator[tuple[str, _Value | RsisrError]]:
    """Each date's outcome as it comes. Its own failure is an outcome."""
    running = {pool.submit(call): name for name, call in work.items()}
    try:
        for future in as_completed(running):
            name, outcome = running.pop(future), future.exception()
            if isinstance(outcome, FATAL) or not isinstance(outcome, Exception | None):
                raise outcome
            if outcome is None or isinstance(outcome, RsisrError):
                yield name, outcome or future.result()
                continue
            cause = f"unexpected {type(outcome).__name__} ({outcome})"
            failure = RsisrError(name, cause, "run it again, or report it")
            failure.__cause__ = outcome
            yield name, failure
    finally:
        for future in running:
            future.cancel()


def _listed(given: str | Sequence[str]) -> list[str]:
    return [given] if isinstance(given, str) else list(given)


def _asset_key(text: str) -> tuple[str, str]:
    name, _, key = (part.strip() for part in text.partition("="))
    shown = parse_band(name).band or name.lower()
    if not key or shown not in (*Band, PAN, *QUALITY_SCHEMES):
        known = ", ".join([*Band, PAN, *QUALITY_SCHEMES])
        raise UsageError(f"--asset {text}", "not BAND=KEY", f"give BAND as one of {known}")
    return key, shown
