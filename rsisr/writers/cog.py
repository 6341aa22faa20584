"""A Cloud Optimized GeoTIFF written in one pass, by many threads, and resumable after a kill."""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from rsisr.errors import OutputError
from rsisr.grids.box import Box
from rsisr.writers import publish
from rsisr.writers.assembly import BlockAssembler
from rsisr.writers.codec import BlockCodec
from rsisr.writers.creation import CreationOptions
from rsisr.writers.geotags import geotags
from rsisr.writers.layout import Layout
from rsisr.writers.pyramid import Pyramid
from rsisr.writers.spec import Pixels, RasterSpec
from rsisr.writers.spool import Spool


class CogWriter:
    """Inside `with`, write or skip every pending piece, from any threads, then call `finish`.

    `pieces` are the boxes that will be written; the rest of the raster is nodata. Where they
    overlap, the one later in the list wins. An interrupted run leaves a hidden spool of finished
    blocks, which the next run with the same `resume_key` takes up.
    """

    def __init__(
        self,
        path: Path,
        spec: RasterSpec,
        pieces: Sequence[Box],
        options: CreationOptions | None = None,
        resume_key: str | None = None,
        overwrite: bool = False,
    ) -> None:
        self._path, self._spec, self._pieces = Path(path), spec, list(pieces)
        self._options = options or CreationOptions()
        self._resume_key, self._overwrite = resume_key, overwrite
        self._pyramid = Pyramid(spec.grid.height, spec.grid.width, self._options)
        self._codec = BlockCodec(spec, self._options)
        self._partial = publish.hidden_beside(self._path, "partial")

    def __enter__(self) -> Self:
        self._tags = geotags(self._path, self._spec)
        with ExitStack() as cleanup, publish.output_errors(self._path):
            cleanup.enter_context(publish.claimed(self._path, self._overwrite))
            self._partial.unlink(missing_ok=True)
            self._spool = Spool(publish.hidden_beside(self._path, "spool"), self._spool_key())
            cleanup.push(self._clear_up)
            self._spool.recover()
            self._assembler = BlockAssembler(
                self._spec, self._pyramid, self._codec, self._spool, self._pieces
            )
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *outcome: Any) -> None:
        self._cleanup.__exit__(*outcome)

    @property
    def pending(self) -> list[int]:
        """The indices of the pieces that some unfinished block still needs."""
        return self._assembler.pending

    def write(self, index: int, pixels: Pixels, where: NDArray[np.bool_] | None = None) -> None:
        """Take a piece, or only its pixels marked in `where`. The arrays are not kept."""
        shape = (*self._pieces[index].shape, self._spec.band_count)
        if pixels.shape != shape or pixels.dtype != self._spec.dtype:
            raise ValueError(
                f"piece {index} is {pixels.dtype} {pixels.shape}, not {self._spec.dtype} {shape}"
            )
        with publish.output_errors(self._path):
            self._assembler.add(index, pixels, where)

    def skip(self, index: int) -> None:
        """Note that a piece has no pixels to give."""
        with publish.output_errors(self._path):
            self._assembler.add(index, None, None)

    def finish(self) -> None:
        """Copy the blocks into a COG, check it, and give it its name."""
        if pending := self.pending:
            raise ValueError(f"pieces {pending} were neither written nor skipped")
        blank = self._codec.encode(self._spec.blank(self._options.block_shape))
        sizes = {block: size or len(blank) for block, size in self._spool.sizes.items()}
        layout = Layout(self._spec, self._pyramid, self._codec, self._tags, sizes)
        bigtiff = self._options.bigtiff or layout.needs_bigtiff()
        if bigtiff and self._options.bigtiff is False:
            raise OutputError(self._path, "a classic TIFF ends at 4 GiB", "drop --co BIGTIFF=NO")
        with publish.output_errors(self._path):
            layout.write(self._partial, lambda block: self._spool.read(block) or blank, bigtiff)
            publish.flush_to_disk(self._partial)
            publish.move_into_place(self._partial, self._path, self._overwrite)
            # Last, so that no kill loses the work. `publish.clear_leftovers` covers a kill here.
            self._spool.discard()

    def _spool_key(self) -> str | None:
        """Whatever shapes the blocks is part of the key, so a stale spool can never pass."""
        if self._resume_key is None:
            return None
        spec = self._spec
        pixels = spec.band_count, np.dtype(spec.dtype).str, spec.nodata, spec.categorical
        place = spec.grid.box, spec.grid.transform[:6], self._pieces
        return repr((self._resume_key, pixels, place, self._options))

    def _clear_up(self, kind: type[BaseException] | None, *_: object) -> None:
        interrupted = kind is not None and not issubclass(kind, Exception)
        with publish.output_errors(self._path):
            self._partial.unlink(missing_ok=True)
            if interrupted and self._resume_key is not None:
                self._spool.close()
            else:
                self._spool.discard()
