"""A dataset's folder while it is built: one writer, whole files only, and records for a resume.

Shards are named by their content, so an older dataset stays whole until the new one replaces it.
"""

import hashlib
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import msgspec
import numpy as np
import shapely
from msgspec.structs import replace

from rsisr import __version__
from rsisr.dataset.patches import CutJob, Cuttings, PairReport, Patch
from rsisr.dataset.store import FORMAT_VERSION, MANIFEST, describe_item, encode_shard
from rsisr.errors import OutputError
from rsisr.grids.footprint import footprint
from rsisr.grids.grid import Grid
from rsisr.grids.projection import LONLAT
from rsisr.writers.publish import (
    claimed,
    flush_to_disk,
    hidden_beside,
    move_into_place,
    output_errors,
)

_SHARDS, _STATE = "shards", ".build"
_SHARD_BYTES = 32 << 20  # before compression
_OUTLINE_TOLERANCE = 5e-6  # degrees: half a metre


class DatasetWriter:
    def __init__(self, path: Path, jobs: Sequence[CutJob], seed: int) -> None:
        self.path, self._jobs = path, jobs
        self._plan = _digest(repr((seed, [(job.fingerprint, job.split) for job in jobs])).encode())
        self._finished = path / _STATE / "finished"

    @contextmanager
    def held(self, overwrite: bool) -> Iterator[None]:
        with output_errors(self.path):
            is_ours = (self.path / _STATE).is_dir()
            if (
                self.path.exists()
                and not is_ours
                and (self.path.is_file() or any(self.path.iterdir()))
            ):
                raise OutputError(
                    self.path,
                    "holds something other than a dataset built here",
                    "give a new or empty folder",
                )
            is_same = self._finished.exists() and self._finished.read_text() == self._plan
            if (self.path / MANIFEST).exists() and not (is_same or overwrite):
                raise OutputError(
                    self.path,
                    "holds a dataset of other inputs or options",
                    "pass --overwrite to replace it",
                )
            new = [folder for folder in (self.path, *self.path.parents) if not folder.exists()]
            for folder in (_STATE, _SHARDS):
                (self.path / folder).mkdir(parents=True, exist_ok=True)
        with ExitStack() as unlocked, claimed(self.path / MANIFEST, overwrite=True):
            try:
                yield
            except BaseException:
                if not ((self.path / MANIFEST).exists() or any(self.path.glob(f"{_SHARDS}/[!.]*"))):
                    for folder in (_STATE, _SHARDS):
                        shutil.rmtree(self.path / folder, ignore_errors=True)
                    unlocked.callback(_remove_empty, new)  # once the lock's file is gone
                raise

    def cuttings(self, job: CutJob, on_patch: Callable[[int], None]) -> Cuttings:
        """As an earlier run left them, if they are whole, or else cut now."""
        record = self._record(job)
        if record.exists():
            cuttings = msgspec.json.decode(record.read_bytes(), type=Cuttings)
            if all(self._is_whole(shard) for shard in {item.shard for item in cuttings.items}):
                return cuttings
        cuttings, size = Cuttings(), 0
        waiting: list[Patch] = []
        for seen, found in enumerate(job.cut()):
            if isinstance(found, PairReport):
                cuttings.pair = found
            elif isinstance(found, Patch):
                waiting.append(found)
                size += sum(array.nbytes for array in found.arrays.values())
            else:
                cuttings.rejected[found] = cuttings.rejected.get(found, 0) + 1
            if size >= _SHARD_BYTES:
                self._store(waiting, cuttings)
                waiting, size = [], 0
            on_patch(seen)
        if waiting:
            self._store(waiting, cuttings)
        self._write(record, msgspec.json.encode(cuttings))
        return cuttings

    def finish(self, files: dict[str, bytes], manifest: bytes, shards: set[str]) -> None:
        """Publish the manifest after all that it goes with, then clear what other builds left."""
        for name, content in files.items():
            self._write(self.path / name, content)
        self._write(self._finished, self._plan.encode())
        self._write(self.path / MANIFEST, manifest)
        needed = {self.path / shard for shard in shards} | set(map(self._record, self._jobs))
        ours = f"{_SHARDS}/{'[0-9a-f]' * 16}.safetensors", f"{_STATE}/*.json", "*/.*.partial"
        with output_errors(self.path):
            for file in {file for pattern in ours for file in self.path.glob(pattern)} - needed:
                if file.parent.name in (_SHARDS, _STATE):
                    file.unlink()

    def _store(self, patches: list[Patch], cuttings: Cuttings) -> None:
        content = encode_shard(
            {f"{p.name}/{part}": array for p in patches for part, array in p.arrays.items()}
        )
        shard = f"{_SHARDS}/{_digest(content)}.safetensors"
        self._write(self.path / shard, content)
        for name, grid, date, arrays in patches:
            cuttings.items.append(replace(describe_item(name, "train", shard, arrays), date=date))
            cuttings.outlines.append(_outline_wkt(grid))
            largest = float(np.abs(arrays["high"], dtype=np.float32).max())
            cuttings.largest = max(cuttings.largest, largest)

    def _record(self, job: CutJob) -> Path:
        key = f"{__version__} {FORMAT_VERSION} {job.fingerprint}"
        return self.path / _STATE / f"{_digest(key.encode())}.json"

    def _is_whole(self, shard: str) -> bool:
        path = self.path / shard
        return path.is_file() and _digest(path.read_bytes()) == path.stem

    def _write(self, path: Path, content: bytes) -> None:
        partial = hidden_beside(path, "partial")
        with output_errors(path):
            partial.write_bytes(content)
            flush_to_disk(partial)
            move_into_place(partial, path, overwrite=True)


def _outline_wkt(grid: Grid) -> str | None:
    if not grid.crs:
        return None
    outline = shapely.normalize(footprint(grid, LONLAT).simplify(_OUTLINE_TOLERANCE))
    return str(shapely.to_wkt(outline, rounding_precision=7))


def _remove_empty(folders: Sequence[Path]) -> None:
    with suppress(OSError):
        for folder in folders:
            folder.rmdir()


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]
