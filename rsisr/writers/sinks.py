"""Where finished windows go: a file, or an array."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

import numpy as np

from rsisr.grids.arrays import Mask
from rsisr.grids.box import Box
from rsisr.writers.cog import CogWriter
from rsisr.writers.creation import CreationOptions
from rsisr.writers.spec import Pixels, RasterSpec

# The layers that a sink can take.
IMAGE, QA, ROUTES, UNCERTAINTY = "image", "qa", "routes", "uncertainty"


class Sink(Protocol):
    def begin(self, spec: RasterSpec, windows: Sequence[Box]) -> Collection[int]:
        """Returns the windows that it lacks. Any thread may then write or skip each."""

    def write(self, index: int, pixels: Pixels, where: Mask | None) -> None: ...

    def skip(self, index: int) -> None: ...


class ArraySink:
    spec: RasterSpec
    pixels: Pixels  # [bands, rows, columns]

    def __init__(self, held: Box | None = None) -> None:
        """`held` is the part of the grid to keep, by default all of it."""
        self._held = held

    def begin(self, spec: RasterSpec, windows: Sequence[Box]) -> Collection[int]:
        self.spec, self._windows = spec, windows
        shape = spec.band_count, *(self._held or spec.grid.box).shape
        self.pixels = np.full(shape, spec.nodata or 0, spec.dtype)
        return range(len(windows))

    def write(self, index: int, pixels: Pixels, where: Mask | None) -> None:
        window, held = self._windows[index], self._held or self.spec.grid.box
        source, target = ((window & held).within(box) for box in (window, held))
        owned = True if where is None else where[source]
        np.copyto(self.pixels[:, *target], pixels[source].transpose(2, 0, 1), where=owned)

    def skip(self, index: int) -> None:
        pass


@dataclass
class CogSink:
    """A file that stays open until `closing` ends, and gets its name on `finish`."""

    path: Path
    tags: Mapping[str, str]
    options: CreationOptions
    resume_key: str
    overwrite: bool
    closing: ExitStack

    def begin(self, spec: RasterSpec, windows: Sequence[Box]) -> Collection[int]:
        spec = replace(spec, tags={**self.tags, **spec.tags})
        writer = CogWriter(self.path, spec, windows, self.options, self.resume_key, self.overwrite)
        self._writer = self.closing.enter_context(writer)
        return writer.pending

    def write(self, index: int, pixels: Pixels, where: Mask | None) -> None:
        self._writer.write(index, pixels, where)

    def skip(self, index: int) -> None:
        self._writer.skip(index)

    def finish(self, late_tags: Mapping[str, str]) -> None:
        self._writer.add_tags(late_tags)
        self._writer.finish()
