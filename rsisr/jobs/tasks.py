"""Which scenes a batch holds, and where each one's files go."""

import os
import re
import unicodedata
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import filterfalse
from pathlib import Path
from typing import Any

from rsisr.arguments import Input
from rsisr.errors import InputError, UsageError
from rsisr.jobs.job import Task
from rsisr.jobs.provenance import label, name_of
from rsisr.jobs.request import INPUT_FILES, SIDE_OUTPUTS, Request
from rsisr.readers import find_products, is_folder, source_stem
from rsisr.readers.locations import is_virtual

_TILE_SUFFIX = re.compile(r"_\d\d[a-z]{3}(?=\.[^.]*$)")


def batch_tasks(sources: Iterable[Input], request: Request) -> list[Task]:
    """One task for each source, or for each product of a folder, with files in `out_dir`."""
    assert request.out_dir is not None
    folder, extras = Path(request.out_dir), request.files(SIDE_OUTPUTS)
    if is_virtual(os.fspath(request.out_dir)):
        raise UsageError(
            f"--out-dir {request.out_dir}", "not a local folder", "give one such as out"
        )
    for option, name in extras.items():
        if Path(name).name != name:
            raise UsageError(
                f"--{option} {name}",
                "with --out-dir this ends each scene's own name",
                "give a name without a folder",
            )
    tasks = []
    for source in (product for given in sources for product in _products(given)):
        stem = source_stem(name_of(source))
        own: dict[str, Any] = {option: folder / f"{stem}_{name}" for option, name in extras.items()}
        tasks.append(Task(source, folder / f"{stem}.tif", replace(request, **own)))
    if not isinstance(request.pan, bool) and len(tasks) > 1:
        raise UsageError(
            "--pan",
            f"names one scene's band, but there are {len(tasks)} scenes",
            "put each Level-1 _B8.TIF beside its scene",
        )
    _refuse_collisions(tasks, folder, request)
    return tasks


def _products(given: Input) -> Sequence[Input]:
    """A folder that is unreadable or holds nothing stays, to fail in its turn with the reason."""
    if not isinstance(given, str | os.PathLike):
        return [given]
    source = os.fspath(given)
    with suppress(InputError, OSError):
        if is_folder(source):
            return find_products(source) or [source]
    return [source]


def _refuse_collisions(tasks: Sequence[Task], folder: Path, request: Request) -> None:
    writers: dict[str, Task] = {}
    for task in tasks:
        for path in task.outputs:
            if (other := writers.setdefault(_folded(path.name), task)) is not task:
                raise UsageError(
                    None,
                    f"{label(other.source)} and {label(task.source)} would both write {path}",
                    "drop one, or run it with another --out-dir",
                )
    real_folder = os.path.realpath(folder)
    inputs = [name_of(task.source) for task in tasks]
    inputs += [*request.files(INPUT_FILES).values(), *request.guide_files]
    for source in filterfalse(is_virtual, inputs):
        # A link in the folder is at risk, and so is a file there that a link leads to.
        for path in map(Path, (source, os.path.realpath(source))):
            name = _folded(path.name)
            if request.all_tiles:
                name = _TILE_SUFFIX.sub("", name) if _TILE_SUFFIX.search(name) else ""
            if name in writers and os.path.realpath(path.parent) == real_folder:
                raise UsageError(
                    source,
                    f"is an input, and a result of {label(writers[name].source)} would replace it",
                    "choose another --out-dir",
                )


def _folded(name: str) -> str:
    """A name as the file systems of macOS and Windows compare it, where results may be copied."""
    return unicodedata.normalize("NFC", name).casefold()
