"""`rsisr.series`: find the dates, crop them, bring them together and describe the cube."""

import datetime
import hashlib
import os
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np

from rsisr.arguments import BandList, OnProgress, Source, band_list, no_progress
from rsisr.bands import CORE_BANDS, Band
from rsisr.errors import InputError, RsisrError, UsageError
from rsisr.jobs.cluster import connect
from rsisr.jobs.provenance import label, made_as
from rsisr.jobs.request import Request
from rsisr.jobs.series.crops import Crop
from rsisr.jobs.series.cube import ITEMS, PICTURE, Cube, Options
from rsisr.jobs.series.granules import LANDSAT, SENTINEL2, Overpass
from rsisr.jobs.series.query import FETCHING_AT_ONCE, MAX_CLOUD, Dates, Query, in_parallel
from rsisr.jobs.weights import Weights
from rsisr.readers import is_virtual
from rsisr.readers.sensors import parse_band
from rsisr.writers import stac
from rsisr.writers.publish import claimed, output_errors
from rsisr.writers.sinks import IMAGE

_WRITING_AT_ONCE = 4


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
        cube, record = self.cube, self.cube.record
        # The reference keeps the very pixels that the finished dates were registered to.
        reference = record.crops.get(record.reference or "")
        if reference and reference.folder(cube.crops).is_dir():
            overpasses = [each for each in overpasses if each.name != reference.name]
        self.total = 2 * len(overpasses)
        with self._pool(FETCHING_AT_ONCE) as pool:
            taken = self.query.crop(
                overpasses, record.crops, record.options.bands, cube.crops, pool, self.dry_run
            )
            for name, crop in taken:
                self._advance()
                if isinstance(crop, RsisrError):
                    self.outcomes[name] = SeriesDate(name, "failed", failure=crop)
                elif not self.dry_run:
                    cube.save()
        for name in {each.name for each in overpasses} - self.outcomes.keys():
            if not record.crops[name].is_kept:
                self._note(record.crops[name], "left out")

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
        for crop in cube.dates:
            if crop.name in self.outcomes:
                continue
            try:
                paths = cube.missing(crop)
                for path in () if self.overwrite else paths.values():
                    cube.check_own(path)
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
        dates = len(cube.dates)
        notes = {
            "grid": f"{grid.width} × {grid.height} pixels of 10 m, {grid.crs}",
            "size": f"{dates} date{'s' * (dates > 1)}, {size / 1e6:,.1f} MB before compression",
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


def _bands(given: BandList | None) -> tuple[Band, ...]:
    names = [str(name).strip().lower() for name in band_list(given) or CORE_BANDS]
    if names == ["all"]:
        return (*CORE_BANDS, Band.SWIR1, Band.SWIR2)
    bands = [parse_band(name).band for name in names]
    if None in bands or len(set(bands)) < len(bands):
        cause = "a series takes each band once, by name, as the sensors' numbers differ"
        raise UsageError(f"--bands {','.join(names)}", cause, f"use some of {','.join(Band)}")
    return tuple(band for band in bands if band)
