"""`rsisr.upscale` and `rsisr.upscale_all`. The commands call exactly these."""

import os
from collections.abc import Generator, Iterable, Sequence
from contextlib import closing
from pathlib import Path

from rsisr.arguments import BandList, GridName, Input, OnProgress, Source, Units, no_progress
from rsisr.jobs.batch import run_tasks
from rsisr.jobs.job import Task
from rsisr.jobs.request import Request, Result
from rsisr.jobs.tasks import batch_tasks
from rsisr.nets.recipe import Route


def upscale(
    source: Input,
    out: Source,
    *,
    model: str | None = None,
    weights: Source | None = None,
    bands: BandList | None = None,
    scale: float | None = None,
    offset: float | None = None,
    pan: Input | bool = True,
    guide: Input | Sequence[Input] = (),
    route: Route | None = None,
    grid: GridName | None = None,
    like: Input | None = None,
    mgrs: str | None = None,
    bbox: Sequence[float] | None = None,
    bbox_crs: str | None = None,
    aoi: Source | None = None,
    units: Units = "input",
    match: Input | None = None,
    mask_clouds: bool = False,
    co: Sequence[str] = (),
    qa: Source | None = None,
    uncertainty: Source | None = None,
    routes: Source | None = None,
    preview: Source | None = None,
    stac_item: bool = False,
    overwrite: bool = False,
    dry_run: bool = False,
    tile_size: int | None = None,
    batch_size: int | None = None,
    threads: int | None = None,
    device: str = "auto",
    precision: str = "auto",
    scheduler: str | None = None,
    progress: OnProgress = no_progress,
) -> Result:
    """Upscale one scene to a GeoTIFF, as `rsisr upscale SOURCE --out OUT` does.

    `source` is an archive, folder, MTL, band file, stack, STAC item, URL or open rasterio
    dataset. The keywords are the command's options; `pan=False` is `--no-pan`. A failure is an
    `RsisrError`.
    """
    task = Task(source, Path(out), Request.of(locals()))
    with closing(run_tasks([task], scheduler, progress)) as results:
        result = next(results)
    if result.failure:
        raise result.failure
    return result


def upscale_all(
    sources: Source | Iterable[Input],
    out_dir: Source,
    *,
    model: str | None = None,
    weights: Source | None = None,
    bands: BandList | None = None,
    scale: float | None = None,
    offset: float | None = None,
    pan: Input | bool = True,
    guide: Input | Sequence[Input] = (),
    route: Route | None = None,
    grid: GridName | None = None,
    like: Input | None = None,
    mgrs: str | None = None,
    bbox: Sequence[float] | None = None,
    bbox_crs: str | None = None,
    aoi: Source | None = None,
    units: Units = "input",
    match: Input | None = None,
    mask_clouds: bool = False,
    co: Sequence[str] = (),
    qa: Source | None = None,
    uncertainty: Source | None = None,
    routes: Source | None = None,
    preview: Source | None = None,
    stac_item: bool = False,
    overwrite: bool = False,
    dry_run: bool = False,
    tile_size: int | None = None,
    batch_size: int | None = None,
    threads: int | None = None,
    device: str = "auto",
    precision: str = "auto",
    scheduler: str | None = None,
    progress: OnProgress = no_progress,
) -> Generator[Result, None, None]:
    """Upscale many scenes as the results are iterated, as `rsisr upscale --out-dir` does.

    Each scene gives one `Result`, in order, and a bad one has the status "failed". Closing the
    generator stops the batch and keeps finished tiles. `progress` is called from another thread.
    """
    request = Request.of(locals())
    listed = [sources] if isinstance(sources, str | os.PathLike) else sources
    return run_tasks(batch_tasks(listed, request), scheduler, progress)
