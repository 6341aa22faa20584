"""A batch on a Dask cluster whose machines see the same files."""

import os
import threading
from collections.abc import Iterator, Sequence
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any

from rsisr.arguments import no_progress
from rsisr.errors import RsisrError, UsageError
from rsisr.jobs.job import FATAL, Task, attempt, failed
from rsisr.jobs.provenance import label
from rsisr.jobs.request import INPUT_FILES, SIDE_OUTPUTS, Result
from rsisr.jobs.weights import Weights
from rsisr.readers import is_virtual
from rsisr.readers.catalogue import is_stac

# One scene's tiles fill a worker's cores or its GPU, however many threads Dask has given it.
_turn = threading.Lock()


def connect(address: str) -> Any:
    """A Dask client, to be closed by `with`."""
    try:
        import distributed
    except ImportError:
        raise UsageError(
            "--scheduler", "needs Dask", "install rsisr with its extra [cluster]"
        ) from None
    dask: Any = distributed  # its functions have no annotations
    try:
        return dask.Client(address, set_as_default=False)
    except (OSError, ValueError) as error:
        raise RsisrError(
            f"--scheduler {address}",
            f"cannot connect ({error})",
            "give the address that `dask scheduler` printed",
        ) from error


def run_on_cluster(tasks: Sequence[Task], weights: Weights, address: str) -> Iterator[Result]:
    """Dask gives a dead worker's scene to another, which resumes it from its finished tiles."""
    with connect(address) as client:
        dask: Any = import_module("distributed")
        places = {}
        for place, task in enumerate(tasks):
            work = _on_worker, _with_absolute_paths(task), weights
            places[client.submit(*work, pure=False, priority=-place)] = place
        arrived, next_place = {}, 0
        for future in dask.as_completed(places, loop=client.loop):
            place = places.pop(future)
            arrived[place] = _collect(future, tasks[place], weights)
            future.release()  # or Dask would run it again if its worker died
            while next_place in arrived:
                yield arrived.pop(next_place)
                next_place += 1


def _collect(future: Any, task: Task, weights: Weights) -> Result:
    try:
        result: Result = future.result()
    except FATAL:
        raise
    except Exception as error:  # it has killed several workers, or the scheduler is gone
        cause = f"the cluster lost it ({type(error).__name__})"
        return failed(
            task, weights, RsisrError(label(task.source), cause, "see Dask's logs, and run again")
        )
    # Under the names that the user gave.
    outputs = tuple(task.out.with_name(path.name) for path in result.outputs)
    return replace(result, input=label(task.source), outputs=outputs)


def _on_worker(task: Task, weights: Weights) -> Result:
    return attempt(task, weights, no_progress, _turn)


def _with_absolute_paths(task: Task) -> Task:
    """A worker has another working folder."""
    source = task.source
    if isinstance(source, str | os.PathLike):
        source = _absolute(os.fspath(source))
    elif not is_stac(source):
        raise UsageError(label(source), "an open dataset cannot go to a cluster", "give its path")
    files = task.request.files([*INPUT_FILES, *SIDE_OUTPUTS])
    absolute: dict[str, Any] = {name: _absolute(file) for name, file in files.items()}
    absolute["guide"] = [
        _absolute(os.fspath(g)) if isinstance(g, str | os.PathLike) else g
        for g in task.request.guides
    ]
    return Task(source, task.out.absolute(), replace(task.request, **absolute))


def _absolute(source: str) -> str:
    return source if is_virtual(source) else str(Path(source).absolute())
