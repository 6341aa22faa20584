"""What the commands share of printing. Users' text never passes through markup."""

import json
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import timedelta

_SECONDS_BETWEEN_LINES = 10


def complain(message: str) -> None:
    print(f"rsisr: {' '.join(message.splitlines())}", file=sys.stderr)


def print_json(record: Mapping[str, object]) -> None:
    print(json.dumps(record, ensure_ascii=False), flush=True)


def aligned(rows: Sequence[Sequence[str]], indent: str = "") -> str:
    """Columns of plain text that no terminal width wraps or cuts."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join((indent + "  ".join(map(str.ljust, row, widths))).rstrip() for row in rows)


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def quantity(count: float) -> str:
    size, prefix = next(
        (s, p) for s, p in ((1e9, "G"), (1e6, "M"), (1e3, "k"), (1, "")) if count >= s or s == 1
    )
    return f"{count / size:.3g} {prefix}" if count < 999 * size else f"{count / size:.0f} {prefix}"


@contextmanager
def progress(label: str, unit: str) -> Iterator[Callable[[int, int], None]]:
    """A callback for (done, total): a bar on a terminal, a line now and then in a pipe."""
    start: tuple[float, int] | None = None
    last_line = time.monotonic()

    def pace(done: int, total: int) -> str:
        nonlocal start
        if start is None or done < start[1]:
            start = time.monotonic(), done
        if done == start[1]:
            return ""
        rate = (done - start[1]) / max(time.monotonic() - start[0], 1e-6)
        return f"{quantity(rate)}{unit}/s, {timedelta(seconds=round((total - done) / rate))} left"

    def print_line(done: int, total: int) -> None:
        nonlocal last_line
        text = pace(done, total)
        if text and time.monotonic() - last_line >= _SECONDS_BETWEEN_LINES:
            last_line = time.monotonic()
            print(f"{label}: {done / total:.0%}, {text}", file=sys.stderr, flush=True)

    if not sys.stderr.isatty():
        yield print_line
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

    name, rate = (
        TextColumn(f"{{task.{key}}}", markup=False) for key in ("description", "fields[pace]")
    )
    columns = name, BarColumn(), TaskProgressColumn(), rate
    with Progress(
        *columns, console=Console(stderr=True), transient=True, redirect_stdout=sys.stdout.isatty()
    ) as bar:
        task = bar.add_task(label, total=None, pace="")
        yield lambda done, total: bar.update(
            task, completed=done, total=total, pace=pace(done, total)
        )
