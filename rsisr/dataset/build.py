"""Building a dataset: of real pairs, of Sentinel-2 alone, or of any images."""

from collections import Counter
from collections.abc import Hashable, Sequence
from functools import partial
from pathlib import Path

import msgspec
import shapely
from msgspec.structs import replace

from rsisr.arguments import OnProgress, Source, no_progress
from rsisr.dataset import catalog
from rsisr.dataset.browse import INDEX, SHEET, Entry, contact_sheet, geojson_index
from rsisr.dataset.folder import Folder
from rsisr.dataset.pairing import find_pairs
from rsisr.dataset.pairs import pair_job
from rsisr.dataset.parts import REFLECTANCE_UNIT, Cause, Job, PairReport, Part, Summary
from rsisr.dataset.pieces import piece_jobs
from rsisr.dataset.simulate import SCALE
from rsisr.dataset.splits import split_by_ground, split_by_group
from rsisr.dataset.store import SPLITS, Dataset, Kind, Manifest, Split
from rsisr.errors import InputError, UsageError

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
    landsat: Source | None = None,
    sentinel2: Source | None = None,
    images: Source | None = None,
    scale: int | None = None,
    max_days: int = 15,
    patch_size: int = 80,
    seed: int = 0,
    overwrite: bool = False,
    progress: OnProgress = no_progress,
) -> Summary:
    """Give `landsat` and `sentinel2`, `sentinel2` alone, or `images` and `scale`.

    The same call resumes a build that was stopped.
    """
    out, warnings = Path(out), list[str]()
    _check_numbers(max_days, patch_size, seed)
    kind: Kind
    if images is not None and landsat is None and sentinel2 is None:
        if scale is None or scale not in IMAGE_SCALES:
            raise UsageError(None, "--images needs --scale 2, 3, 4 or 8")
        sources = catalog.image_sources(Path(images), out, warnings.append)
        kind, jobs = "images", piece_jobs("images", Path(images), sources, scale)
    elif images is None and sentinel2 is not None:
        if scale not in (None, SCALE):
            raise UsageError(
                None, f"--scale {scale} needs --images", "Landsat to Sentinel-2 is always 3"
            )
        scale, sources = SCALE, catalog.sentinel2_sources(Path(sentinel2), warnings.append)
        if landsat is None:
            kind, jobs = "simulated", piece_jobs("simulated", Path(sentinel2), sources, scale)
        else:
            landsats = catalog.landsat_sources(Path(landsat), warnings.append)
            warnings += [
                f"{source.path}: has no date, so --max-days does not apply; add one to its name"
                for source in landsats + sources
                if not source.date
            ]
            pairs = find_pairs(landsats, sources, max_days, patch_size)
            kind, jobs = "pairs", [pair_job(pair, patch_size) for pair in pairs]
    else:
        raise UsageError(
            None, "give --landsat with --sentinel2, --sentinel2 alone, or --images alone"
        )

    folder = Folder(out, jobs, seed)
    with folder.held(overwrite):
        parts, failures = _cut_all(folder, jobs, progress)
        entries = _assign_splits(jobs, parts, seed)
        summary = _summarise(out, kind, parts, entries, warnings + failures)
        if not all(summary.splits.values()):
            raise InputError(out, *_why_too_few(summary, failures, patch_size))
        unit = REFLECTANCE_UNIT
        if kind == "images":
            unit = 1 / (255 if sources[0].is_bytes else max(p.largest for p in parts) or 1)
        kept = [entry for group in entries for entry in group]
        items = [entry.item for entry in kept]
        manifest = Manifest(kind, sources[0].bands, scale, unit, _DESCRIPTIONS[kind], items)
        files = {INDEX: geojson_index(kept), SHEET: contact_sheet(Dataset(out, manifest))}
        shards = {item.shard for part in parts for item in part.items}
        folder.finish(files, msgspec.json.encode(manifest), shards)
    return summary


def _check_numbers(max_days: int, patch_size: int, seed: int) -> None:
    limits = (
        ("max-days", max_days, 0),
        ("patch-size", patch_size, MIN_PATCH_SIZE),
        ("seed", seed, 0),
    )
    for option, value, least in limits:
        if value < least:
            raise UsageError(None, f"--{option} {value} is too small", f"give {least} or more")


def _cut_all(
    folder: Folder, jobs: Sequence[Job], progress: OnProgress
) -> tuple[list[Part], list[str]]:
    """A pair or file that fails gives an empty part and a message."""
    total = max(sum(job.candidates for job in jobs), 1)

    def report(start: int, job: Job, seen: int) -> None:
        progress(start + min(seen, job.candidates), total)

    parts, failures, done = [], [], 0
    for job in jobs:
        try:
            part = folder.part(job, partial(report, done, job))
        except InputError as error:
            part = Part(pair=job.pair and replace(job.pair, error=str(error)))
            failures.append(str(error))
        else:
            failures += [part.pair.error] if part.pair and part.pair.error else []
        parts.append(part)
        done += job.candidates
        progress(done, total)
    return parts, failures


def _assign_splits(jobs: Sequence[Job], parts: Sequence[Part], seed: int) -> list[list[Entry]]:
    """The entries of each part, less those on a boundary, which are added to its rejections."""
    owners = [index for index, part in enumerate(parts) for _ in part.items]
    items = [item for part in parts for item in part.items]
    outlines = [shapely.from_wkt(outline) for part in parts for outline in part.outlines]
    given = [jobs[owner].split for owner in owners]
    splits: Sequence[Split | None]
    if outlines and all(outlines):
        splits = split_by_ground(outlines, given, seed)
    else:
        # Off the map a file is a place, unless there are too few files to go round.
        groups: Sequence[Hashable] = owners if len(set(owners)) >= len(SPLITS) else items
        splits = split_by_group(groups, [item.height * item.width for item in items], given, seed)
    entries: list[list[Entry]] = [[] for _ in parts]
    for owner, item, outline, split in zip(owners, items, outlines, splits, strict=True):
        part, properties = parts[owner], dict[str, object](jobs[owner].sources)
        if part.pair:
            properties["days_apart"] = part.pair.days_apart
        if split:
            entries[owner].append(Entry(replace(item, split=split), outline, properties))
        else:
            part.rejected["split_boundary"] = part.rejected.get("split_boundary", 0) + 1
    return entries


def _summarise(
    out: Path, kind: Kind, parts: Sequence[Part], entries: list[list[Entry]], warnings: list[str]
) -> Summary:
    def counted(group: list[Entry]) -> dict[Split, int]:
        return {split: sum(entry.item.split == split for entry in group) for split in SPLITS}

    pairs: list[PairReport] = [
        replace(part.pair, patches=len(group), splits=counted(group), rejected=part.rejected)
        for part, group in zip(parts, entries, strict=True)
        if part.pair
    ]
    kept = [entry for group in entries for entry in group]
    rejected = sum((Counter(part.rejected) for part in parts), Counter[Cause]())
    causes = dict(rejected.most_common())
    return Summary(str(out), kind, len(kept), counted(kept), causes, pairs, warnings)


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
