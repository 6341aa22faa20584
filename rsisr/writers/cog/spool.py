"""An append-only file of compressed blocks that outlives a killed process."""

import hashlib
import os
import struct
import threading
from contextlib import suppress
from pathlib import Path

from imagecodecs import deflate_crc32

from rsisr.writers.cog.pyramid import Block

_MAGIC = b"rsisr spool 2\n"
_CHECKSUM = struct.Struct("<I")  # of the label and the data, which follow it
_LABEL = struct.Struct("<4I")  # level, row, column, bytes of data


class Spool:
    """Keeps the sound records that an earlier run left under the same `key`, and drops the rest."""

    def __init__(self, path: Path, key: str | None) -> None:
        self._path = path
        self._lock = threading.Lock()
        self._starts: dict[Block, int] = {}
        self.sizes: dict[Block, int] = {}
        self._file = path.open("a+b")
        digest = os.urandom(32) if key is None else hashlib.sha256(ascii(key).encode()).digest()
        self._header = _MAGIC + digest

    def recover(self) -> None:
        """Call once, before anything else."""
        self._file.seek(0)
        if self._file.read(len(self._header)) != self._header:
            self._file.truncate(0)
            self._file.write(self._header)
            self._file.flush()
        self._end = len(self._header)
        length = self._file.seek(0, os.SEEK_END)
        while record := self._record_at(self._end, length):
            self._note(record[0], len(record[1]))
        self._file.truncate(self._end)

    def append(self, block: Block, data: bytes) -> None:
        label = _LABEL.pack(*block, len(data))
        head = _CHECKSUM.pack(_checksum(label, data)) + label
        with self._lock:
            self._file.writelines((head, data))
            self._file.flush()
            self._note(block, len(data))

    def read(self, block: Block) -> bytes:
        with self._lock:
            record = self._record_at(self._starts[block], self._end)
        if record is None or record[0] != block:
            raise OSError("a block came back damaged from the disk")
        return record[1]

    def close(self) -> None:
        # Closing tries again to write what a full disk refused. That error is already on its way.
        with self._lock, suppress(OSError):
            self._file.close()

    def discard(self) -> None:
        self.close()
        self._path.unlink(missing_ok=True)

    def _note(self, block: Block, size: int) -> None:
        self._starts[block], self.sizes[block] = self._end, size
        self._end += _CHECKSUM.size + _LABEL.size + size

    def _record_at(self, start: int, limit: int) -> tuple[Block, bytes] | None:
        """None where the record is torn, damaged or absent."""
        room = limit - start - _CHECKSUM.size - _LABEL.size
        if room < 0:
            return None
        self._file.seek(start)
        (checksum,) = _CHECKSUM.unpack(self._file.read(_CHECKSUM.size))
        label = self._file.read(_LABEL.size)
        level, row, column, size = _LABEL.unpack(label)
        data = self._file.read(min(size, room))
        return (Block(level, row, column), data) if _checksum(label, data) == checksum else None


def _checksum(label: bytes, data: bytes) -> int:
    return deflate_crc32(label, deflate_crc32(data) if data else 0)
