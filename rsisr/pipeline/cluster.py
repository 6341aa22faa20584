"""A batch on a Dask cluster whose machines see the same files."""

import threading
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

from rsisr.arguments import no_progress
from rsisr.errors import RsisrError, UsageError
from rsisr.pipeline.attempts import FATAL, Results, attempt, failure
from rsisr.pipeline.options import Options, Result
from rsisr.pipeline.tasks import Task
from rsisr.pipeline.weights import Weights

# One scene's tiles fill a worker's cores or its GPU, however many threads Dask has given it.
_turn = threading.Lock()
_finding_weights = threading.Lock()


def run_on_cluster(tasks: Sequence[Task], weights: Weights, address: str) -> Results:
    """Dask gives a dead worker's scene to another, which resumes it from its finished tiles."""
    try:
        import distributed
    except ImportError:
        raise UsageError(
            None, "--scheduler needs Dask", "install rsisr with its extra [cluster]"
        ) from None
    dask: Any = distributed  # its functions have no annotations
    try:
        client = dask.Client(address, set_as_default=False)
    except (OSError, ValueError) as error:
        raise RsisrError(
            f"--scheduler {address}",
            f"cannot connect ({error})",
            "give the address that `dask scheduler` printed",
        ) from error
    with client:
        places = {}
        for place, task in enumerate(tasks):
            work = _on_worker, task.with_absolute_paths(), weights.sha256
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
        return failure(task, weights, f"{task.source}: {cause}; see Dask's logs, and run again")
    # Under the names that the user gave.
    outputs = tuple(task.out.with_name(path.name) for path in result.outputs)
    return replace(result, input=task.source, outputs=outputs)


def _on_worker(task: Task, sha256: str) -> Result:
    asked = task.options
    model = Options(
        model=asked.model, weights=asked.weights, device=asked.device, precision=asked.precision
    )
    with _finding_weights:
        weights = _workers_weights(model, sha256)
    return attempt(task, weights, no_progress, _turn)


@lru_cache(maxsize=1)
def _workers_weights(model: Options, sha256: str) -> Weights:
    weights = Weights(model)
    weights.require(sha256)
    return weights
