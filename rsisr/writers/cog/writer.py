"""A Cloud Optimized GeoTIFF written in one pass, by many threads, and resumable after a kill."""

import threading
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from rsisr.errors import FetchError, OutputError
from rsisr.grids.box import Box
from rsisr.writers import publish
from rsisr.writers.cog.pyramid import Block, EdgeSums, Pyramid, halved_box, join_edges
from rsisr.writers.cog.spool import Spool
from rsisr.writers.cog.tiff import BlockCodec, Layout, geotags
from rsisr.writers.creation import CreationOptions
from rsisr.writers.spec import Pixels, RasterSpec, as_records

_Source = int | Block  # a piece's index, or a block of the level below
_BLANK = b""  # how the spool holds a block of nodata


class CogWriter:
    """Inside `with`, write or skip every pending piece, from any threads, then call `finish`.

    `pieces` are the boxes that will be written; the rest of the raster is nodata. Where they
    overlap, the one later in the list wins. A run that is interrupted, or whose server fails,
    leaves a hidden spool of finished blocks for the next run with the same `resume_key`.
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
            cleanup.push(self._clean_up)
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

    def add_tags(self, tags: Mapping[str, str]) -> None:
        """Those that are known only once the pixels are."""
        if tags:
            self._spec = replace(self._spec, tags={**self._spec.tags, **tags})
            self._tags = geotags(self._path, self._spec)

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

    def _clean_up(self, kind: type[BaseException] | None, *_: object) -> None:
        interrupted = kind and (issubclass(kind, FetchError) or not issubclass(kind, Exception))
        with publish.output_errors(self._path):
            self._partial.unlink(missing_ok=True)
            if interrupted and self._resume_key is not None:
                self._spool.close()
            else:
                self._spool.discard()


class _Fragment(NamedTuple):
    """One source's share of one block."""

    box: Box
    pixels: Pixels
    where: NDArray[np.bool_] | None = None
    edges: EdgeSums | None = None


class BlockAssembler:
    """Gathers pieces into blocks. A whole block is compressed once and feeds its overview."""

    def __init__(
        self,
        spec: RasterSpec,
        pyramid: Pyramid,
        codec: BlockCodec,
        spool: Spool,
        pieces: Sequence[Box],
    ) -> None:
        self._spec, self._pyramid, self._codec, self._spool = spec, pyramid, codec, spool
        self._pieces = pieces
        self._lock = threading.Lock()
        self._fragments: dict[Block, dict[_Source, _Fragment]] = {}
        self._awaited: dict[Block, set[_Source]] = {
            block: set() for block in pyramid.in_file_order() if block not in spool.sizes
        }
        for index, piece in enumerate(pieces):
            for block in pyramid.blocks(0, piece):
                if block in self._awaited:
                    self._awaited[block].add(index)
        for block in pyramid.in_file_order():
            for overview in pyramid.overview_blocks(block):
                if overview in self._awaited:
                    self._awaited[overview].add(block)

        self._feed_overviews_from_spool()
        for block in [block for block, sources in self._awaited.items() if not sources]:
            del self._awaited[block]
            self._complete(block, [])

    @property
    def pending(self) -> list[int]:
        with self._lock:
            sources = set().union(*self._awaited.values())
        return sorted(source for source in sources if isinstance(source, int))

    def add(self, index: int, pixels: Pixels | None, where: NDArray[np.bool_] | None) -> None:
        piece = self._pieces[index]
        for block in self._pyramid.blocks(0, piece):
            box = piece & self._pyramid.box(block)
            part = box.within(piece)
            fragment = None
            # Copies: the caller may reuse its arrays, and a view would keep all of them alive.
            if pixels is not None and (where is None or where[part].all()):
                fragment = _Fragment(box, pixels[part].copy())
            elif pixels is not None and where is not None and where[part].any():
                fragment = _Fragment(box, pixels[part].copy(), where[part].copy())
            self._deliver(block, index, fragment)

    def _feed_overviews_from_spool(self) -> None:
        """What a killed run held in memory for unfinished overviews is made again."""
        needed = set().union(*self._awaited.values())
        for block in [block for block in self._spool.sizes if block in needed]:
            data, shape = self._spool.read(block), self._pyramid.box(block).shape
            self._feed_overview(block, None if data == _BLANK else self._codec.decode(data, shape))

    def _deliver(self, block: Block, source: _Source, fragment: _Fragment | None) -> None:
        with self._lock:
            awaited = self._awaited.get(block, set())
            if source not in awaited:  # finished by an earlier run
                return
            awaited.remove(source)
            if fragment:
                self._fragments.setdefault(block, {})[source] = fragment
            if awaited:
                return
            del self._awaited[block]
            fragments = self._fragments.pop(block, {})
        # In the order of the pieces, not of their arrival, so that overlaps always end alike.
        self._complete(block, [fragments[source] for source in sorted(fragments)])

    def _complete(self, block: Block, fragments: list[_Fragment]) -> None:
        pixels = self._painted(self._pyramid.box(block), fragments) if fragments else None
        if pixels is not None and self._spec.is_blank(pixels):
            pixels = None
        self._spool.append(block, _BLANK if pixels is None else self._codec.encode(pixels))
        self._feed_overview(block, pixels)

    def _feed_overview(self, block: Block, pixels: Pixels | None) -> None:
        overviews, fragment = self._pyramid.overview_blocks(block), None
        if overviews and pixels is not None:
            means, edges = self._pyramid.halve(block, pixels, self._spec)
            fragment = _Fragment(halved_box(self._pyramid.box(block)), means, edges=edges)
        for overview in overviews:
            self._deliver(overview, block, fragment)

    def _painted(self, box: Box, fragments: list[_Fragment]) -> Pixels:
        shares = [fragment.edges for fragment in fragments if fragment.edges]
        if not shares and fragments[-1].box == box and fragments[-1].where is None:
            return np.ascontiguousarray(fragments[-1].pixels)
        canvas = self._spec.blank(box.shape)
        for part, pixels, where, _ in fragments:
            if not (part & box).is_empty:  # a neighbour gives only its edges
                target = as_records(canvas)[part.within(box)]
                np.copyto(target, as_records(pixels), where=True if where is None else where)
        if shares:
            join_edges(canvas, box, shares, self._spec)
        return canvas
