"""Folders of Landsat and Sentinel-2 from the sources, area and dates that a series takes."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import msgspec

from rsisr.arguments import OnProgress
from rsisr.dataset.inventory import Warn
from rsisr.errors import InputError, RsisrError
from rsisr.jobs.provenance import label
from rsisr.jobs.series.crops import Crop
from rsisr.jobs.series.granules import LANDSAT, SENTINEL2, Overpass
from rsisr.jobs.series.query import FETCHING_AT_ONCE, Query
from rsisr.writers.publish import claimed, hidden_beside, output_errors, published


def fetch_folders(
    query: Query, out: Path, max_days: int, warn: Warn, progress: OnProgress
) -> tuple[Path, Path]:
    """They stay in a hidden folder beside `out`, so that a rerun fetches only what is new."""
    query = replace(query, site=replace(query.site, has_margin=False))
    offered, _ = query.find(lambda error: warn(str(error)))
    if not offered:
        raise query.nothing_found()
    overpasses = [one for one in offered if any(_pair(one, other, max_days) for other in offered)]
    grid, root = query.site.grid, hidden_beside(out.absolute(), "crops")
    place, record = f"{grid.crs} {grid.bounds}", root / "crops.json"
    known: dict[str, Crop] = {}
    with output_errors(root):
        root.mkdir(parents=True, exist_ok=True)
    with claimed(root / "rsisr-fetch", overwrite=True), output_errors(root):
        with suppress(FileNotFoundError, msgspec.DecodeError):
            stored = msgspec.json.decode(record.read_bytes(), type=dict[str, dict[str, Crop]])
            known = stored.get(place, {})
        with ThreadPoolExecutor(FETCHING_AT_ONCE) as pool:
            for done, (_, crop) in enumerate(query.crop(overpasses, known, None, root, pool), 1):
                progress(done, len(overpasses))
                if isinstance(crop, RsisrError):
                    warn(str(crop))
                with published(record, overwrite=True) as partial:
                    partial.write_bytes(msgspec.json.encode({place: known}))
        found = [known[each.name] for each in overpasses if each.name in known]
        kept = [crop for crop in found if crop.is_kept and crop.passes(query.max_cloud)]
        for folder in {*root.glob("*/*")} - {crop.folder(root) for crop in kept}:
            shutil.rmtree(folder)
    if len({crop.kind for crop in kept}) < 2:
        raise InputError(
            ", ".join(map(label, query.sources)),
            f"of its {len(offered)} dates, {len(overpasses)} have the other sensor within "
            f"{max_days} days, and {len(kept)} of those could be read and are clear enough",
            "ask for more dates, or raise --max-days or --max-cloud",
        )
    return root / LANDSAT, root / SENTINEL2


def _pair(one: Overpass, other: Overpass, max_days: int) -> bool:
    is_near = abs((one.day - other.day).days) <= max_days
    return is_near and one.granules[0].kind != other.granules[0].kind
