"""What the commands print, and how. Users' text never passes through markup."""

import codecs
import io
import json
import logging
import sys
import time
import traceback
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path

from rsisr.arguments import OnProgress, no_progress
from rsisr.errors import redacted

_SECONDS_BETWEEN_LINES = 10
_IN_ASCII = str.maketrans({"×": "x", "…": "...", "−": "-", "–": "-", "σ": "sigma"})
_log = logging.getLogger(__name__)


def tolerate_any_text() -> None:
    """A locale may be ASCII, and a file's name may be in no encoding at all."""

    def spell(error: UnicodeError) -> tuple[str, int]:
        assert isinstance(error, UnicodeEncodeError)
        text = error.object[error.start : error.end].translate(_IN_ASCII)
        return text.encode("ascii", "backslashreplace").decode(), error.end

    codecs.register_error("rsisr", spell)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="rsisr")


def say(*lines: str) -> None:
    print(redacted("\n".join(lines)), flush=True)


def complain(message: str) -> None:
    print(f"rsisr: {' '.join(redacted(message).splitlines())}", file=sys.stderr)


def report(error: Exception) -> None:
    """One line and, with --verbose, the traceback of what caused it."""
    complain(str(error))
    _log.debug("where it was raised:", exc_info=error)


class _LogLines(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        complain(record.getMessage())
        if record.exc_info:
            lines = traceback.format_exception(*record.exc_info)
            print(redacted("".join(lines)), end="", file=sys.stderr)


_LOG_LINES = _LogLines()


def show_log(verbose: bool) -> None:
    """Our warnings always show. GDAL's are mostly harmless, so they wait for --verbose."""
    # rasterio hides this one itself, but in a way that other threads undo.
    warnings.filterwarnings("ignore", module="rasterio.features")
    levels = {
        "rsisr": logging.DEBUG if verbose else logging.WARNING,
        "py.warnings": logging.WARNING,
        "rasterio": logging.INFO if verbose else logging.CRITICAL,
    }
    for name, level in levels.items():
        logging.getLogger(name).setLevel(level)
        logging.getLogger(name).addHandler(_LOG_LINES)


def print_json(record: Mapping[str, object]) -> None:
    is_unicode = codecs.lookup(sys.stdout.encoding or "ascii").name == "utf-8"
    print(json.dumps(record, ensure_ascii=not is_unicode), flush=True)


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
def progress(label: str, unit: str, quiet: bool) -> Iterator[OnProgress]:
    """A callback for (done, total): a bar on a terminal, a line now and then in a pipe."""
    label = Path(redacted(label)).name or label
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

    if quiet or not sys.stderr.isatty():
        yield no_progress if quiet else print_line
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
