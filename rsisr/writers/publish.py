"""A file gets its final name only when it is whole, and has one writer at a time."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from rsisr.errors import OutputError

# GDAL would apply these to whichever file next has the name.
_SIDECARS = (".aux.xml", ".ovr", ".msk", ".msk.ovr")

_REMEDIES = {
    errno.ENOSPC: "free some space and run again",
    errno.EDQUOT: "free some space and run again",
    errno.ENAMETOOLONG: "choose a shorter name",
}


@contextmanager
def published(path: Path, overwrite: bool) -> Iterator[Path]:
    """A hidden path with the same suffix, which becomes `path` if the block ends well."""
    partial = hidden_beside(path, f"partial{path.suffix}")
    with claimed(path, overwrite), output_errors(path):
        try:
            yield partial
            flush_to_disk(partial)
            move_into_place(partial, path, overwrite)
        finally:
            partial.unlink(missing_ok=True)


@contextmanager
def claimed(path: Path, overwrite: bool) -> Iterator[None]:
    """The sole right to write `path` and its hidden files. It ends when the process does."""
    lock_path = hidden_beside(path, "lock")
    lock = FileLock(lock_path, blocking=False, thread_local=False)
    with output_errors(path):
        require_folder(path)
        try:
            lock.acquire()
        except Timeout:
            raise OutputError(
                path, "another run is writing it", "wait for that one, or choose another name"
            ) from None
    try:
        with output_errors(path):
            _refuse_existing(path, overwrite)
        yield
    finally:
        # Removed while held, or it could be the next run's lock. Windows removes it on release.
        with suppress(OSError):
            lock_path.unlink()
        lock.release()


def clear_leftovers(path: Path) -> None:
    """Remove what a killed run left beside a finished file, unless a live run is using it."""
    purposes = ("spool", "partial", f"partial{path.suffix}")
    leftovers = [hidden_beside(path, purpose) for purpose in purposes]
    if any(map(os.path.lexists, [*leftovers, hidden_beside(path, "lock")])):
        # The file is whole either way, so a folder that has become read-only is no failure.
        with suppress(OutputError), claimed(path, overwrite=True), output_errors(path):
            for leftover in leftovers:
                leftover.unlink(missing_ok=True)


def require_folder(path: Path) -> None:
    if not path.parent.is_dir():
        raise OutputError(path, f"the folder {path.parent} does not exist", "create it first")


@contextmanager
def output_errors(path: Path) -> Iterator[None]:
    """Report what the system refuses as one line about `path`."""
    try:
        yield
    except OSError as error:
        remedy = _REMEDIES.get(error.errno or 0, "choose a folder that can take it")
        raise OutputError(path, f"cannot write: {error.strerror or error}", remedy) from error


def hidden_beside(path: Path, purpose: str) -> Path:
    """The name is fixed, so that a rerun finds and clears what a killed run left."""
    return path.parent / f".{path.name}.{purpose}"


def flush_to_disk(path: Path) -> None:
    """Some file systems admit only here that they are full."""
    with path.open("rb+") as file:
        os.fsync(file.fileno())


def move_into_place(partial: Path, path: Path, overwrite: bool) -> None:
    _refuse_existing(path, overwrite)
    for suffix in _SIDECARS:
        path.with_name(path.name + suffix).unlink(missing_ok=True)
    partial.replace(path)


def _refuse_existing(path: Path, overwrite: bool) -> None:
    if path.exists() and not path.is_file():
        raise OutputError(path, "it is a folder or a device", "give the name of a file")
    if not overwrite and os.path.lexists(path):
        raise OutputError(path, "it exists", "pass --overwrite to replace it")
