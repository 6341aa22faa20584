"""`rsisr.series`: find the dates, crop them, bring them together and describe the cube."""

import datetime
import hashlib
import os
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor, as_completed
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal, TypeVar

import msgspec
import numpy as np

from rsisr.arguments import BandList, OnProgress, Source, band_list, no_progress
from rsisr.bands import CORE_BANDS, Band
from rsisr.errors import InputError, RsisrError, UsageError
from rsisr.jobs.cluster import connect
from rsisr.jobs.job import FATAL
from rsisr.jobs.provenance import label, made_as
from rsisr.jobs.request import Request
from rsisr.jobs.series.crops import Crop, Site, lacks_files, take_crop
from rsisr.jobs.series.cube import ITEMS, PICTURE, Cube, Options, site_of
from rsisr.jobs.series.granules import LANDSAT, SENTINEL2, Overpass, find_overpasses, parse_period
from rsisr.jobs.targets import read_area
from rsisr.jobs.weights import Weights
from rsisr.readers import is_virtual
from rsisr.readers.sensors import QUALITY_SCHEMES, parse_band
from rsisr.readers.stac import PAN
from rsisr.writers import stac
from rsisr.writers.publish import claimed, output_errors
from rsisr.writers.sinks import IMAGE

MAX_CLOUD = 50.0

_FETCHING_AT_ONCE = 12  # dates, each with all its bands
_WRITING_AT_ONCE = 4

Dates = str | Sequence[datetime.date | str | None]
_Value = TypeVar("_Value")


@dataclass(frozen=True)
class SeriesDate:
    name: str
    status: Literal["done", "skipped", "planned", "left out", "failed"]
    cloud_percent: float | None = None  # over the area
    sources: tuple[str, ...] = ()
    guides: tuple[str, ...] = ()
    outputs: tuple[Path, ...] = ()
    notes: dict[str, str] = field(default_factory=dict)
    failure: RsisrError | None = None

    def as_json(self) -> dict[str, Any]:
        record = vars(self) | {"outputs": [str(path) for path in self.outputs]}
        failure = record.pop("failure")
        return record | ({"error": str(failure)} if failure else {})


@dataclass(frozen=True)
class Series:
    dates: tuple[SeriesDate, ...]
    notes: dict[str, str]  # the grid, the size, the reference and the gains
    items: Path | None = None
    picture: Path | None = None

    @property
    def failures(self) -> list[RsisrError]:
        return [date.failure for date in self.dates if date.failure]

    def as_json(self) -> dict[str, Any]:
        files = {name: (path := getattr(self, name)) and str(path) for name in ("items", "picture")}
        return files | {"notes": self.notes, "dates": [date.as_json() for date in self.dates]}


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

    def nothing_found(self) -> InputError:
        period = "/".join(str(day or "..") for day in parse_period(self.dates))
        when = f" in {period}" if self.dates else ""
        return InputError(
            ", ".join(map(label, self.sources)),
            f"has no Landsat or Sentinel-2 over {self.site.area.describe()}{when}",
            "check the area and the dates",
        )


def series(
    sources: Source | Sequence[Source],
    out_dir: Source,
    *,
    bbox: Sequence[float] | None = None,
    bbox_crs: str | None = None,
    aoi: Source | None = None,
    dates: Dates | None = None,
    max_cloud: float = MAX_CLOUD,
    collection: str | Sequence[str] = (),
    asset: str | Sequence[str] = (),
    bands: BandList | None = None,
    units: Literal["sentinel2", "reflectance"] = "sentinel2",
    model: str | None = None,
    weights: Source | None = None,
    uncertainty: bool = False,
    overwrite: bool = False,
    dry_run: bool = False,
    threads: int | None = None,
    device: str = "auto",
    precision: str = "auto",
    scheduler: str | None = None,
    progress: OnProgress = no_progress,
) -> Series:
    """Make or extend a 10 m time series of Landsat and Sentinel-2, as `rsisr series` does.

    A source is a STAC API, a static catalogue or a folder of products. A date that fails does not
    stop the rest, and is among the result's `failures`.
    """
    query = Query.of(locals())
    if units not in ("sentinel2", "reflectance"):
        cause = "the two sensors need the same units"
        raise UsageError(f"--units {units}", cause, "use sentinel2 or reflectance")
    if is_virtual(os.fspath(out_dir)):
        raise UsageError(f"--out-dir {out_dir}", "not a local folder", "give one such as cube")
    chosen = Weights.of(
        Request(model=model, weights=weights, threads=threads, device=device, precision=precision)
    )
    if not chosen.recipe.metres:
        raise UsageError(chosen.recipe.name, "these weights are for plain images", "drop --weights")
    area, folder = query.site.area, Path(out_dir)
    options = Options(
        area.shape.wkt,
        area.crs.to_wkt(),
        area.is_box,
        _bands(bands),
        units,
        chosen.recipe.name,
        chosen.sha256,
    )
    Cube.at(folder, options, overwrite)  # so that a refusal comes before the search
    faults: list[InputError] = []
    overpasses, other_level = query.find(faults.append)
    with ExitStack() as closing:
        if not overpasses and (overwrite or not Cube.at(folder, options, overwrite).dates):
            raise faults[0] if faults else query.nothing_found()
        client = closing.enter_context(connect(scheduler)) if scheduler and not dry_run else None
        if not dry_run:
            with output_errors(folder):
                folder.mkdir(parents=True, exist_ok=True)
            closing.enter_context(claimed(folder / "rsisr-series", overwrite=True))
        cube = Cube.at(folder, options, overwrite)
        cube.record.uncertainty |= uncertainty
        run = _Run(cube, query, chosen, client, threads, overwrite, dry_run, progress)
        made = run.make(overpasses)
    unread = (
        SeriesDate(Path(fault.source or "").name, "failed", failure=fault) for fault in faults
    )
    notes = {"left out": f"{other_level} top-of-atmosphere dates"} if other_level else {}
    return replace(made, dates=(*made.dates, *unread), notes=made.notes | notes)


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


class _Stopped(BaseException):
    """Not an `Exception`, so writers keep their finished tiles."""


@dataclass
class _Run:
    cube: Cube
    query: Query
    weights: Weights
    client: Any  # Dask's, if any
    threads: int | None
    overwrite: bool
    dry_run: bool
    progress: OnProgress
    outcomes: dict[str, SeriesDate] = field(default_factory=dict)
    done: int = 0
    total: int = 0

    def make(self, overpasses: Sequence[Overpass]) -> Series:
        cube = self.cube
        if not self.dry_run:
            if self.overwrite:
                cube.clear()
            cube.save()
        self._crop(overpasses)
        if not cube.dates:
            self._refuse_empty()
        if self.dry_run:
            for crop in cube.dates:
                is_missing = self.overwrite or cube.missing(crop)
                self._note(crop, "planned" if is_missing else "skipped")
            return self._summary()
        self._harmonize()
        self._write_dates()
        return self._describe()

    def _crop(self, overpasses: Sequence[Overpass]) -> None:
        cube, query, record = self.cube, self.query, self.cube.record
        work = {}
        for overpass in overpasses:
            known = record.crops.get(overpass.name)
            # The reference keeps the very pixels that the finished dates were registered to.
            if known and overpass.stamp != known.stamp and known.name != record.reference:
                known = None
            if known and not known.is_kept and not known.passes(query.max_cloud):
                self._note(known, "left out")
            elif not (known and known.is_kept) or lacks_files(known, cube.crops):
                root = None if self.dry_run else cube.crops.absolute()
                bands = record.options.bands
                work[overpass.name] = partial(
                    take_crop, overpass, query.site, bands, query.max_cloud, root
                )
        self.total = 2 * len(work)
        with self._pool(_FETCHING_AT_ONCE) as pool:
            for name, crop in in_parallel(pool, work):
                self._advance()
                if isinstance(crop, RsisrError):
                    self.outcomes[name] = SeriesDate(name, "failed", failure=crop)
                    continue
                is_kept = crop.passes(query.max_cloud)
                if is_kept or not (name in record.crops and record.crops[name].is_kept):
                    record.crops[name] = msgspec.structs.replace(crop, is_kept=is_kept)
                    if not is_kept:
                        self._note(crop, "left out")
                if not self.dry_run:
                    cube.save()

    def _refuse_empty(self) -> None:
        outcomes = [outcome for _, outcome in sorted(self.outcomes.items())]
        if failure := next((each.failure for each in outcomes if each.failure), None):
            raise failure
        if not (clouds := [each.cloud_percent for each in outcomes if each.cloud_percent]):
            raise self.query.nothing_found()
        raise InputError(
            ", ".join(map(label, self.query.sources)),
            f"the clearest of its {len(outcomes)} dates has {min(clouds):.0f}% cloud over the area",
            "raise --max-cloud, or ask for other dates",
        )

    def _harmonize(self) -> None:
        """The reference and the gains are found once, and then serve every later date."""
        cube, record = self.cube, self.cube.record
        if record.reference and (record.gains or not any(map(cube.missing, cube.dates))):
            return
        from rsisr.jobs.series.harmony import choose_reference, fit_gains

        record.reference = record.reference or choose_reference(cube.dates).name
        record.gains = fit_gains(cube)
        cube.save()

    def _write_dates(self) -> None:
        cube, work = self.cube, {}
        reference = cube.record.crops[cube.record.reference or ""]
        for crop in cube.dates:
            if crop.name in self.outcomes:
                continue
            try:
                paths = cube.missing(crop)
                for path in () if self.overwrite else paths.values():
                    cube.check_own(path)
                for needed in (crop, reference, *cube.guides(crop)) if paths else ():
                    if error := lacks_files(needed, cube.crops):
                        raise error
            except RsisrError as error:
                self.outcomes[crop.name] = SeriesDate(crop.name, "failed", failure=error)
                continue
            self._note(crop, "skipped")
            if paths:
                work[crop.name] = crop, {layer: path.absolute() for layer, path in paths.items()}
        if not work:
            return
        from rsisr.jobs.series.writing import write_date
        from rsisr.nets.hardware import usable_cores

        cores, stopping = self.threads or usable_cores(), threading.Event()
        at_once = min(cores, _WRITING_AT_ONCE, len(work))

        def stop_if_asked(done: int, total: int) -> None:
            if stopping.is_set():
                raise _Stopped

        running = (self.threads, no_progress) if self.client else (cores // at_once, stop_if_asked)
        anywhere = replace(cube, folder=cube.folder.absolute())
        calls = {
            name: partial(write_date, anywhere, crop, paths, self.weights, *running)
            for name, (crop, paths) in work.items()
        }
        self.total = self.done + len(calls)
        with self._pool(at_once) as pool, ExitStack() as leaving:
            leaving.callback(stopping.set)
            for name, written in in_parallel(pool, calls):
                self._advance()
                if isinstance(written, RsisrError):
                    self.outcomes[name] = SeriesDate(name, "failed", failure=written)
                    continue
                used = tuple(guide["name"] for guide in written.guides)
                self.outcomes[name] = replace(
                    self.outcomes[name], status="done", notes=written.notes, guides=used
                )

    def _describe(self) -> Series:
        """Of every date whose files are there, even if a run failed to renew them."""
        cube, record = self.cube, self.cube.record
        items, picture = cube.folder / ITEMS, cube.folder / PICTURE
        described, shown, moments = [], [], set()
        for crop in cube.dates:
            files = {
                layer: path
                for layer, path in cube.files(crop).items()
                if (made_as(path)[0] or "").startswith(record.options.id)
            }
            if IMAGE not in files:
                continue
            cloud = None if crop.cloud is None else round(crop.cloud, 2)
            facts = {"platform": stac.platform(crop.sensor), "eo:cloud_cover": cloud}
            item = stac.describe(files, items, facts)
            # Clients merge the items of one instant, which two unknown times would be.
            while item.datetime in moments and item.datetime:
                item.datetime += datetime.timedelta(seconds=1)
            moments.add(item.datetime)
            described.append(item)
            shown.append(crop)
        if not described:
            return self._summary()
        jobs = repr([item.properties[stac.JOB] for item in described]).encode()
        job = record.options.id + hashlib.sha256(jobs).hexdigest()[:20]
        # odc-stac learns the names of bands from the first item alone.
        stac.write_items(items, sorted(described, key=lambda item: -len(item.assets)), job)
        if made_as(picture)[0] != job:
            from rsisr.jobs.series.picture import draw_series

            draw_series(picture, cube, shown, job)
        return replace(self._summary(), items=items, picture=picture)

    def _summary(self) -> Series:
        cube, record, grid = self.cube, self.cube.record, self.query.site.grid
        files = sum(len(cube.files(crop)) for crop in cube.dates)
        sample = np.dtype("float32" if record.options.units == "reflectance" else "int16").itemsize
        size = files * grid.box.area * len(record.options.bands) * sample
        notes = {
            "grid": f"{grid.width} × {grid.height} pixels of 10 m, {grid.crs}",
            "size": f"{len(cube.dates)} dates, {size / 1e6:,.1f} MB before compression",
        }
        if record.reference:
            notes["reference"] = record.reference
        if record.gains:
            lines = record.gains.lines.items()
            fitted = ", ".join(
                f"{band} × {gain:.3f} {offset:+.4f}" for band, (gain, offset) in lines
            )
            count = len(record.gains.pairs)
            notes["gains"] = (
                f"{fitted} (Landsat to Sentinel-2, from {count} pair{'s' * (count > 1)})"
            )
        elif not self.dry_run and {LANDSAT, SENTINEL2} <= {crop.kind for crop in cube.dates}:
            notes["gains"] = (
                "none applied: no Landsat and Sentinel-2 dates within 5 days of each other match, "
                "so a step may remain between the sensors"
            )
        if unmasked := sum(crop.cloud is None for crop in cube.dates):
            notes["warning"] = f"{unmasked} of the dates have no QA band, so their cloud remains"
        return Series(tuple(outcome for _, outcome in sorted(self.outcomes.items())), notes)

    def _note(self, crop: Crop, status: Any) -> None:
        if status == "left out":
            why = "cloud over the area" if crop.cloud else "no pixel in the area"
            found = SeriesDate(crop.name, status, crop.cloud, crop.granules, notes={"why": why})
        else:
            guides = tuple(guide.name for guide in self.cube.guides(crop))
            outputs = tuple(self.cube.files(crop).values())
            found = SeriesDate(crop.name, status, crop.cloud, crop.granules, guides, outputs)
        self.outcomes[crop.name] = found

    def _advance(self) -> None:
        self.done += 1
        self.progress(self.done, self.total)

    @contextmanager
    def _pool(self, workers: int) -> Iterator[Executor]:
        pool = self.client.get_executor(pure=False) if self.client else ThreadPoolExecutor(workers)
        try:
            yield pool
        finally:
            pool.shutdown(wait=not self.client)


def _listed(given: str | Sequence[str]) -> list[str]:
    return [given] if isinstance(given, str) else list(given)


def _asset_key(text: str) -> tuple[str, str]:
    name, _, key = (part.strip() for part in text.partition("="))
    shown = parse_band(name).band or name.lower()
    if not key or shown not in (*Band, PAN, *QUALITY_SCHEMES):
        known = ", ".join([*Band, PAN, *QUALITY_SCHEMES])
        raise UsageError(f"--asset {text}", "not BAND=KEY", f"give BAND as one of {known}")
    return key, shown


def _bands(given: BandList | None) -> tuple[Band, ...]:
    names = [str(name).strip().lower() for name in band_list(given) or CORE_BANDS]
    if names == ["all"]:
        return (*CORE_BANDS, Band.SWIR1, Band.SWIR2)
    bands = [parse_band(name).band for name in names]
    if None in bands or len(set(bands)) < len(bands):
        cause = "a series takes each band once, by name, as the sensors' numbers differ"
        raise UsageError(f"--bands {','.join(names)}", cause, f"use some of {','.join(Band)}")
    return tuple(band for band in bands if band)
