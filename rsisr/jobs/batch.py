"""Many scenes with one model. One scene's tiles run while its neighbours open and finish."""

import threading
from collections import deque
from collections.abc import Generator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager
from pathlib import Path

from rsisr.arguments import OnProgress, no_progress
from rsisr.jobs.cluster import run_on_cluster
from rsisr.jobs.job import FATAL, Task, attempt
from rsisr.jobs.plan import check_request
from rsisr.jobs.request import Result
from rsisr.jobs.weights import Weights
from rsisr.writers.publish import output_errors

_SCENES_IN_FLIGHT = 3  # one opening, one on its tiles, one finishing


def run_tasks(
    tasks: Sequence[Task], scheduler: str | None = None, progress: OnProgress = no_progress
) -> Generator[Result, None, None]:
    """A result for each task, in order. The tasks' requests differ only in their files' names."""
    if not tasks:
        return
    request = tasks[0].request
    weights = Weights.of(request)
    check_request(request, weights.recipe)
    if request.out_dir is not None and not request.dry_run:
        with output_errors(Path(request.out_dir)):
            Path(request.out_dir).mkdir(parents=True, exist_ok=True)
    if scheduler is None or request.dry_run:
        yield from _run_here(tasks, weights, progress)
    else:
        yield from run_on_cluster(tasks, weights, scheduler)


def _run_here(
    tasks: Sequence[Task], weights: Weights, progress: OnProgress
) -> Generator[Result, None, None]:
    """The caller's thread only waits, so Ctrl-C can never land in the middle of a write."""
    queue = _Queue(len(tasks), progress)

    def run(place: int) -> Result:
        turn = _Turn(queue, place)
        try:
            return attempt(tasks[place], weights, queue.report, turn)
        except FATAL:
            queue.stop(after=place)
            raise
        finally:
            queue.leave(place)

    running: deque[Future[Result]] = deque()
    with ThreadPoolExecutor(_SCENES_IN_FLIGHT) as pool:
        try:
            for place in range(len(tasks)):
                running.append(pool.submit(run, place))
                if len(running) == _SCENES_IN_FLIGHT:
                    yield running.popleft().result()
            while running:
                yield running.popleft().result()
        finally:
            queue.stop()


class _Stopped(BaseException):
    """Not an `Exception`, so writers keep their finished tiles as they do on Ctrl-C."""


class _Queue:
    """Lets scenes run their tiles one at a time, in order, and sums their progress."""

    def __init__(self, length: int, progress: OnProgress) -> None:
        self._length, self._progress = length, progress
        self._changed = threading.Condition()
        self._head, self._last, self._left = 0, length - 1, set[int]()
        self._pixels_before = self._pixels_now = 0

    def wait(self, place: int) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self._head >= place or place > self._last)
            if place > self._last:
                raise _Stopped

    def leave(self, place: int) -> None:
        with self._changed:
            self._left.add(place)
            while self._head in self._left:
                self._head += 1
                self._pixels_before, self._pixels_now = self._pixels_before + self._pixels_now, 0
            self._changed.notify_all()

    def stop(self, after: int = -1) -> None:
        with self._changed:
            self._last = min(self._last, after)
            self._changed.notify_all()

    def report(self, done: int, total: int) -> None:
        """Called between the head's tiles. Each scene is an equal share, so it never falls."""
        if self._head > self._last:
            raise _Stopped
        self._pixels_now, pixels = done, self._pixels_before + done
        share = (self._head + done / max(total, 1)) / self._length
        self._progress(pixels, round(pixels / share) if pixels else total * self._length)


class _Turn(AbstractContextManager[None]):
    def __init__(self, queue: _Queue, place: int) -> None:
        self._queue, self._place = queue, place

    def __enter__(self) -> None:
        self._queue.wait(self._place)

    def __exit__(self, kind: object, *_: object) -> None:
        if kind is None:  # after a failure, `run` first decides whether the rest may go on
            self._queue.leave(self._place)
