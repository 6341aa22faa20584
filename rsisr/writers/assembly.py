"""Gathering pieces into blocks. A whole block is compressed once and feeds its overview."""

import threading
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rsisr.grids.box import Box
from rsisr.writers.codec import BlockCodec
from rsisr.writers.overview import halved
from rsisr.writers.pyramid import Block, Pyramid, halved_box
from rsisr.writers.spec import Pixels, RasterSpec, as_records
from rsisr.writers.spool import Spool

_Source = int | Block  # a piece's index, or a block of the level below
_BLANK = b""  # how the spool holds a block of nodata


class _Fragment(NamedTuple):
    """One source's share of one block."""

    box: Box
    pixels: Pixels
    where: NDArray[np.bool_] | None = None


class BlockAssembler:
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
            if block.parent in self._awaited:
                self._awaited[block.parent].add(block)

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
        for block in [block for block in self._spool.sizes if block.parent in self._awaited]:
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
        if block.parent.level < len(self._pyramid.levels):
            box = halved_box(self._pyramid.box(block))
            fragment = None if pixels is None else _Fragment(box, halved(pixels, self._spec))
            self._deliver(block.parent, block, fragment)

    def _painted(self, box: Box, fragments: list[_Fragment]) -> Pixels:
        if fragments[-1].box == box and fragments[-1].where is None:
            return fragments[-1].pixels
        canvas = self._spec.blank(box.shape)
        for part, pixels, where in fragments:
            target = as_records(canvas)[part.within(box)]
            np.copyto(target, as_records(pixels), where=True if where is None else where)
        return canvas
