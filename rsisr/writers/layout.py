"""Laying compressed blocks out as a Cloud Optimized GeoTIFF: every directory, then the data."""

import io
import os
import struct
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import tifffile

from rsisr.writers.codec import BlockCodec
from rsisr.writers.geotags import GeoTags
from rsisr.writers.pyramid import Block, Pyramid
from rsisr.writers.spec import RasterSpec

CLASSIC_TIFF_BYTES = 2**32 - 1

# GDAL knows a COG by this text after the header. It promises that each block lies between its
# size and a copy of its last four bytes, which saves a remote reader one request a block.
_PROMISES = (
    b"LAYOUT=IFDS_BEFORE_DATA\nBLOCK_ORDER=ROW_MAJOR\nBLOCK_LEADER=SIZE_AS_UINT4\n"
    b"BLOCK_TRAILER=LAST_4_BYTES_REPEATED\nKNOWN_INCOMPATIBLE_EDITION=NO\n "
)
_GHOST_AREA = b"GDAL_STRUCTURAL_METADATA_SIZE=%06d bytes\n%b" % (len(_PROMISES), _PROMISES)
_LEADER = struct.Struct("<I")
_TRAILER_BYTES = 4
_BLOCKS_BETWEEN_HINTS = 8


@dataclass(frozen=True)
class Layout:
    spec: RasterSpec
    pyramid: Pyramid
    codec: BlockCodec
    tags: GeoTags
    sizes: Mapping[Block, int]

    def needs_bigtiff(self) -> bool:
        return self._places(len(self._classic_directories))[1] > CLASSIC_TIFF_BYTES

    def write(self, path: Path, read: Callable[[Block], bytes], bigtiff: bool) -> None:
        directories = self._directories(bigtiff) if bigtiff else self._classic_directories
        offsets, length = self._places(len(directories))
        written = {}
        with path.open("wb") as file:
            file.write(self._filled_in(directories, offsets))
            for count, block in enumerate(self.pyramid.in_file_order(), 1):
                data = read(block)
                written[block] = file.tell() + _LEADER.size, len(data)
                file.writelines((_LEADER.pack(len(data)), data, data[-_TRAILER_BYTES:]))
                if count % _BLOCKS_BETWEEN_HINTS == 0 and hasattr(os, "posix_fadvise"):
                    # The disk starts now, and gigabytes do not push all else out of the cache.
                    os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        self._check(path, length, written)

    @cached_property
    def _classic_directories(self) -> bytes:
        return self._directories(bigtiff=False)

    def _places(self, start: int) -> tuple[dict[Block, int], int]:
        """Where each block's data begins, and where the file ends."""
        offsets = {}
        for block in self.pyramid.in_file_order():
            offsets[block] = start + _LEADER.size
            start = offsets[block] + self.sizes[block] + _TRAILER_BYTES
        return offsets, start

    def _directories(self, bigtiff: bool) -> bytes:
        """A TIFF with every level and no data."""
        buffer = io.BytesIO()
        bands = (self.spec.band_count,) if self.spec.band_count > 1 else ()
        with tifffile.TiffWriter(buffer, bigtiff=bigtiff) as tiff:
            tiff.filehandle.write(_GHOST_AREA)
            for level, box in enumerate(self.pyramid.levels):
                tiff.write(
                    (b"" for _ in self.pyramid.blocks(level)),
                    shape=(*box.shape, *bands),
                    dtype=self.spec.dtype,
                    tile=self.pyramid.block_shape,
                    photometric="minisblack" if self.tags.colormap is None else "palette",
                    colormap=self.tags.colormap,
                    planarconfig="contig" if bands else None,
                    extrasamples=["unspecified"] * (self.spec.band_count - 1),
                    # Uncompressed, tifffile would fill the blocks. The real value comes later.
                    compression=tifffile.COMPRESSION.ADOBE_DEFLATE,
                    predictor=self.codec.predictor != tifffile.PREDICTOR.NONE,
                    subfiletype=tifffile.FILETYPE.REDUCEDIMAGE if level else 0,
                    extratags=self.tags.overview if level else self.tags.full_resolution,
                    metadata=None,
                    software=False,
                )
        buffer.seek(0)
        with tifffile.TiffFile(buffer) as written:
            for level, page in enumerate(written.pages):
                tags = page.aspage().tags
                tags["Compression"].overwrite(self.codec.compression)
                if "Predictor" in tags:  # tifffile would allow floats only their own
                    tags["Predictor"].overwrite(self.codec.predictor)
                sizes = [self.sizes[block] for block in self.pyramid.blocks(level)]
                tags["TileByteCounts"].overwrite(sizes, dtype="I")
        return buffer.getvalue()

    def _filled_in(self, directories: bytes, offsets: Mapping[Block, int]) -> bytes:
        buffer = io.BytesIO(directories)
        with tifffile.TiffFile(buffer) as tiff:
            for level, page in enumerate(tiff.pages):
                starts = [offsets[block] for block in self.pyramid.blocks(level)]
                page.aspage().tags["TileOffsets"].overwrite(starts)
        return buffer.getvalue()

    def _check(self, path: Path, length: int, written: Mapping[Block, tuple[int, int]]) -> None:
        """The file's own index must give the start and the size with which each block went out."""
        if path.stat().st_size != length:
            raise OSError("the file came out with the wrong length")
        with tifffile.TiffFile(path) as tiff:
            for level, page in enumerate(tiff.pages):
                indexed = list(zip(page.dataoffsets, page.databytecounts, strict=True))
                if indexed != [written[block] for block in self.pyramid.blocks(level)]:
                    raise OSError("a block is not where the file's index says")
