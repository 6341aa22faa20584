"""Building a dataset: of real pairs, of Sentinel-2 alone, or of any images."""

from collections import Counter
from collections.abc import Hashable, Sequence
from functools import partial
from pathlib import Path

import msgspec
import shapely
from msgspec.structs import replace

from rsisr.arguments import BandList, OnProgress, Source, band_list, no_progress
from rsisr.dataset import inventory
from rsisr.dataset.browse import INDEX, SHEET, IndexEntry, contact_sheet, geojson_index
from rsisr.dataset.fetching import fetch_folders
from rsisr.dataset.pairs import find_pairs, pair_job
from rsisr.dataset.patches import REFLECTANCE_UNIT, Cause, CutJob, Cuttings, PairReport, Summary
from rsisr.dataset.pieces import piece_jobs
from rsisr.dataset.simulate import SCALE
from rsisr.dataset.splits import name_places, split_by_ground, split_by_group
from rsisr.dataset.store import SPLITS, Dataset, Kind, Manifest, Split
from rsisr.dataset.writer import DatasetWriter
from rsisr.errors import InputError, UsageError
from rsisr.jobs.series.query import MAX_CLOUD, Dates, Query
from rsisr.nets.hardware import own_settings, usable_cores

IMAGE_SCALES = (2, 3, 4, 8)
MIN_PATCH_SIZE = 16

_COPERNICUS = "contains modified Copernicus Sentinel data"
_DESCRIPTIONS: dict[Kind, str] = {
    "pairs": f"Landsat, courtesy of the U.S. Geological Survey, with Sentinel-2; {_COPERNICUS}",
    "simulated": f"Sentinel-2, degraded to look like Landsat; {_COPERNICUS}",
    "images": "Images, reduced bicubically",
}


def build_dataset(
    out: Source,
    *,
    sources: Source | Sequence[Source] = (),
    bbox: Sequence[float] | None = None,
    bbox_crs: str | None = None,
    aoi: Source | None = None,
    dates: Dates | None = None,
    max_cloud: float = MAX_CLOUD,
    collection: str | Sequence[str] = (),
    asset: str | Sequence[str] = (),
    landsat: Source | None = None,
    sentinel2: Source | None = None,
    images: Source | None = None,
    scale: int | None = None,
    bands: BandList | None = None,
    max_days: int = 15,
    patch_size: int = 80,
    seed: int = 0,
    overwrite: bool = False,
    threads: int | None = None,
    progress: OnProgress = no_progress,
) -> Summary:
    """Give `landsat` and `sentinel2`, `sentinel2` alone, `images` and `scale`, or `sources`.

    `sources`, with an area and dates, are those of `rsisr.series`.
    `bands` are those of Landsat or, without it, of Sentinel-2; by default all that they have.
    The same call resumes a build that was stopped.
    """
    out, warnings = Path(out), list[str]()
    _check_numbers(max_days, patch_size, seed, threads)
    if sources and not (landsat or sentinel2 or images):
        query = Query.of(locals())
        landsat, sentinel2 = fetch_folders(query, out, max_days, warnings.append, progress)
    elif sources or bbox or bbox_crs or aoi or dates or collection or asset:
        cause = (
            "an area and dates go with a SOURCE, and not with --landsat, --sentinel2 or --images"
        )
        raise UsageError(None, cause, "name the folders or the catalogue without an option")
    chosen = band_list(bands) or "all"
    kind: Kind
    if images is not None and landsat is None and sentinel2 is None:
        if scale is None or scale not in IMAGE_SCALES:
            raise UsageError(None, "--images needs --scale 2, 3, 4 or 8")
        if bands is not None:
            raise UsageError("--bands", "has no meaning with --images", "leave it out")
        listings = inventory.list_images(Path(images), out, warnings.append)
        kind, jobs = "images", piece_jobs("images", Path(images), listings, scale)
    elif images is None and sentinel2 is not None:
        if scale not in (None, SCALE):
            raise UsageError(
                None, f"--scale {scale} needs --images", "Landsat to Sentinel-2 is always 3"
            )
        scale, own_bands = SCALE, chosen if landsat is None else "all"
        listings = inventory.list_sentinel2(Path(sentinel2), own_bands, warnings.append)
        if landsat is None:
            kind, jobs = "simulated", piece_jobs("simulated", Path(sentinel2), listings, scale)
        else:
            landsats = inventory.list_landsat(Path(landsat), chosen, warnings.append)
            warnings += [
                f"{source.path}: has no date, so --max-days does not apply; add one to its name"
                for source in landsats + listings
                if not source.date
            ]
            pairs = find_pairs(landsats, listings, max_days, patch_size)
            kind, jobs = "pairs", [pair_job(pair, patch_size) for pair in pairs]
    else:
        raise UsageError(
            None, "give --landsat with --sentinel2, --sentinel2 alone, --images alone, or a SOURCE"
        )

    writer = DatasetWriter(out, jobs, seed)
    with own_settings(threads or usable_cores()), writer.held(overwrite):
        all_cuttings, failures = _cut_all(writer, jobs, progress)
        entries = _assign_splits(jobs, all_cuttings, seed)
        summary = _summarise(out, kind, all_cuttings, entries, warnings + failures)
        if not all(summary.splits.values()):
            raise InputError(out, *_why_too_few(summary, failures, patch_size))
        unit = REFLECTANCE_UNIT
        if kind == "images":
            unit = 1 / (255 if listings[0].is_bytes else max(p.largest for p in all_cuttings) or 1)
        kept = [entry for group in entries for entry in group]
        items = [entry.item for entry in kept]
        manifest = Manifest(kind, listings[0].bands, scale, unit, _DESCRIPTIONS[kind], items)
        if kind != "images":
            places = name_places(Dataset(out, manifest), [entry.outline for entry in kept])
            items = [replace(item, place=place) for item, place in zip(items, places, strict=True)]
            manifest = replace(manifest, items=items)
        files = {INDEX: geojson_index(kept), SHEET: contact_sheet(Dataset(out, manifest))}
        shards = {item.shard for cuttings in all_cuttings for item in cuttings.items}
        writer.finish(files, msgspec.json.encode(manifest), shards)
    return summary


def _check_numbers(max_days: int, patch_size: int, seed: int, threads: int | None) -> None:
    limits = (
        ("max-days", max_days, 0),
        ("patch-size", patch_size, MIN_PATCH_SIZE),
        ("seed", seed, 0),
        ("threads", threads, 1),
    )
    for option, value, least in limits:
        if value is not None and value < least:
            raise UsageError(None, f"--{option} {value} is too small", f"give {least} or more")


def _cut_all(
    writer: DatasetWriter, jobs: Sequence[CutJob], progress: OnProgress
) -> tuple[list[Cuttings], list[str]]:
    """A pair or file that fails gives no patches, and a message."""
    total = max(sum(job.candidates for job in jobs), 1)

    def report(start: int, job: CutJob, seen: int) -> None:
        progress(start + min(seen, job.candidates), total)

    all_cuttings, failures, done = [], [], 0
    for job in jobs:
        try:
            cuttings = writer.cuttings(job, partial(report, done, job))
        except InputError as error:
            cuttings = Cuttings(pair=job.pair and replace(job.pair, error=str(error)))
            failures.append(str(error))
        else:
            failures += [cuttings.pair.error] if cuttings.pair and cuttings.pair.error else []
        all_cuttings.append(cuttings)
        done += job.candidates
        progress(done, total)
    return all_cuttings, failures


def _assign_splits(
    jobs: Sequence[CutJob], all_cuttings: Sequence[Cuttings], seed: int
) -> list[list[IndexEntry]]:
    """Each job's entries, less those on a boundary, which are added to its rejections."""
    owners = [index for index, cuttings in enumerate(all_cuttings) for _ in cuttings.items]
    items = [item for cuttings in all_cuttings for item in cuttings.items]
    outlines = [
        shapely.from_wkt(outline) for cuttings in all_cuttings for outline in cuttings.outlines
    ]
    given = [jobs[owner].split for owner in owners]
    splits: Sequence[Split | None]
    if outlines and all(outlines):
        splits = split_by_ground(outlines, given, seed)
    else:
        # Without a CRS a file is a place, unless there are too few files to go round.
        groups: Sequence[Hashable] = owners if len(set(owners)) >= len(SPLITS) else items
        splits = split_by_group(groups, [item.height * item.width for item in items], given, seed)
    entries: list[list[IndexEntry]] = [[] for _ in all_cuttings]
    for owner, item, outline, split in zip(owners, items, outlines, splits, strict=True):
        cuttings, properties = all_cuttings[owner], dict[str, object](jobs[owner].sources)
        if cuttings.pair:
            properties["days_apart"] = cuttings.pair.days_apart
        if split:
            entries[owner].append(IndexEntry(replace(item, split=split), outline, properties))
        else:
            cuttings.rejected["split_boundary"] = cuttings.rejected.get("split_boundary", 0) + 1
    return entries


def _summarise(
    out: Path,
    kind: Kind,
    all_cuttings: Sequence[Cuttings],
    entries: list[list[IndexEntry]],
    warnings: list[str],
) -> Summary:
    def counted(group: list[IndexEntry]) -> dict[Split, int]:
        return {split: sum(entry.item.split == split for entry in group) for split in SPLITS}

    pairs: list[PairReport] = [
        replace(
            cuttings.pair, patches=len(group), splits=counted(group), rejected=cuttings.rejected
        )
        for cuttings, group in zip(all_cuttings, entries, strict=True)
        if cuttings.pair
    ]
    kept = [entry for group in entries for entry in group]
    rejected = sum((Counter(cuttings.rejected) for cuttings in all_cuttings), Counter[Cause]())
    causes = dict(rejected.most_common())
    parts = Counter(part for entry in kept for part in entry.item.parts)
    return Summary(str(out), kind, len(kept), counted(kept), causes, pairs, warnings, dict(parts))


def _why_too_few(summary: Summary, failures: list[str], patch_size: int) -> tuple[str, str]:
    left = "no patch is left"
    if summary.patches:
        left = f"too few patches are left ({summary.patches}) to fill train, val and test"
    causes = f" (rejected: {summary.rejections})" if summary.rejected else ""
    if failures:
        remedy = failures[0]
    elif summary.kind != "pairs":
        remedy = "add more, larger or clearer images"
    elif next(iter(summary.rejected), None) in ("cloud", "shadow", "change"):
        remedy = f"add clearer pairs of nearer dates, or use a --patch-size below {patch_size}"
    else:
        remedy = f"add pairs that overlap more, or use a --patch-size below {patch_size}"
    return left + causes, remedy
