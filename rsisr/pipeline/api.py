"""`rsisr.upscale` and `rsisr.upscale_all`."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from rsisr.arguments import OnProgress, Source, no_progress, type_checked
from rsisr.errors import UsageError
from rsisr.pipeline.attempts import Results
from rsisr.pipeline.batch import run_tasks
from rsisr.pipeline.job import upscale_scene
from rsisr.pipeline.options import Options, Result
from rsisr.pipeline.tasks import batch_tasks
from rsisr.pipeline.weights import Weights


@type_checked
def upscale(
    source: Source, out: Source, *, progress: OnProgress = no_progress, **options: Any
) -> Result:
    """Do what `rsisr upscale SOURCE --out OUT` does. `options` are the fields of `Options`."""
    chosen = _options(None, options)
    return upscale_scene(source, Path(out), chosen, Weights(chosen), progress)


@type_checked
def upscale_all(
    sources: Source | Iterable[Source],
    out_dir: Source,
    *,
    scheduler: str | None = None,
    progress: OnProgress = no_progress,
    **options: Any,
) -> Results:
    """Do what `rsisr upscale SOURCES --out-dir OUT_DIR` does, as the results are iterated.

    Each scene gives one `Result`, in order, and a bad one has the status "failed". Closing the
    generator stops the batch and keeps finished tiles. `progress` is called from another thread.
    """
    listed = [sources] if isinstance(sources, str | os.PathLike) else sources
    return run_tasks(batch_tasks(listed, _options(out_dir, options)), scheduler, progress)


def _options(out_dir: Source | None, given: dict[str, Any]) -> Options:
    if unknown := given.keys() - (Options.__annotations__.keys() - {"out_dir"}):
        raise UsageError(min(unknown), "no such keyword", "see docs/upscale.md")
    return Options(out_dir=out_dir, **given)
