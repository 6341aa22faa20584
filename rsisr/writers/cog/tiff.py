"""The bytes of a Cloud Optimized GeoTIFF: its tags, its compressed blocks and their layout."""

import io
import logging
import os
import struct
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import imagecodecs
import numpy as np
import rasterio
import tifffile
from isal import isal_zlib
from numpy.typing import NDArray
from rasterio.enums import ColorInterp
from rasterio.io import MemoryFile
from tifffile import COMPRESSION, PREDICTOR

from rsisr.errors import OutputError
from rsisr.writers.cog.pyramid import Block, Pyramid
from rsisr.writers.creation import CreationOptions
from rsisr.writers.spec import Pixels, RasterSpec

Tag = tuple[int, int, int, Any, bool]  # code, type, count, value and `writeonce`, for tifffile

_GEOREFERENCING = (33550, 33922, 34264, 34735, 34736, 34737)
_GDAL_METADATA, _GDAL_NODATA = 42112, 42113
# tifffile wrongly logs that a positive nodata such as 9999 does not fit int16. Its text is copied.
logging.getLogger("tifffile").addFilter(lambda record: "GDAL_NODATA" not in record.getMessage())


class GeoTags(NamedTuple):
    full_resolution: list[Tag]
    overview: list[Tag]
    colormap: NDArray[np.uint16] | None


def geotags(path: Path, spec: RasterSpec) -> GeoTags:
    """GDAL writes a one-pixel template in memory, and its tags are copied."""
    template = _template(path, spec)
    with tifffile.TiffFile(io.BytesIO(template)) as tiff:
        page = tiff.pages.first
        tags: list[Tag] = [
            # Raw bytes, so that text in any script passes through as it is.
            (
                tag.code,
                tag.dtype,
                tag.count,
                template[tag.valueoffset :][: tag.valuebytecount],
                False,
            )
            for tag in page.tags.values()
            if tag.code in (*_GEOREFERENCING, _GDAL_METADATA, _GDAL_NODATA)
        ]
        return GeoTags(tags, [tag for tag in tags if tag[0] == _GDAL_NODATA], page.colormap)


def _template(path: Path, spec: RasterSpec) -> bytes:
    with rasterio.Env(GDAL_PAM_ENABLED="NO"), MemoryFile() as memory:
        with memory.open(
            driver="GTiff",
            height=1,
            width=1,
            count=spec.band_count,
            dtype=np.dtype(spec.dtype).name,
            crs=spec.grid.crs,
            transform=spec.grid.transform,
            nodata=spec.nodata,
            photometric="PALETTE" if spec.colormap else "MINISBLACK",
        ) as template:
            template.update_tags(**_storable(spec.tags))
            if spec.band_names:
                template.descriptions = spec.band_names
            if spec.scales:
                template.scales = spec.scales
            if spec.offsets:
                template.offsets = spec.offsets
            if spec.colours:
                template.colorinterp = [ColorInterp[colour] for colour in spec.colours]
            for band, tags in enumerate(spec.band_tags or (), 1):
                template.update_tags(band, **_storable(tags))
            for band, wavelength in enumerate(spec.wavelengths or (), 1):
                if wavelength:
                    template.update_tags(
                        band, ns="IMAGERY", CENTRAL_WAVELENGTH_UM=f"{wavelength:g}"
                    )
            if spec.colormap:
                template.write_colormap(1, spec.colormap)
        with memory.open() as written:
            if spec.grid.crs and not written.crs:
                raise OutputError(
                    path, "a GeoTIFF cannot hold this CRS", "choose a grid with --mgrs or --like"
                )
        return bytes(memory.read())


def _storable(tags: Mapping[str, str]) -> dict[str, str]:
    """A file name that is not UTF-8 reaches Python with surrogates, which GDAL cannot take."""
    return {key: str(text).encode(errors="backslashreplace").decode() for key, text in tags.items()}


_Coder = Callable[..., Any]
_ONE_STORED_BYTE = bytes.fromhex("7801 00 0100 feff")  # zlib's header, and such a block's


def _deflate(raw: Any, level: int) -> bytes:
    if level > 1:
        return bytes(imagecodecs.deflate_encode(raw, level))
    # ISA-L packs within 2% of libdeflate in under half the time. At a stream's first byte it hashes
    # its own address, and two runs could differ. So that byte is stored, and given as history.
    first, rest = bytes(raw[:1]), raw[1:]
    packer = isal_zlib.compressobj(1, wbits=-isal_zlib.MAX_WBITS, zdict=first)
    checksum = isal_zlib.adler32(raw).to_bytes(4, "big")
    return b"".join((_ONE_STORED_BYTE, first, packer.compress(rest), packer.flush(), checksum))


_SCHEMES: dict[str, tuple[COMPRESSION, _Coder, _Coder]] = {
    "DEFLATE": (COMPRESSION.ADOBE_DEFLATE, _deflate, imagecodecs.deflate_decode),
    "ZSTD": (COMPRESSION.ZSTD, imagecodecs.zstd_encode, imagecodecs.zstd_decode),
    "LZMA": (COMPRESSION.LZMA, imagecodecs.lzma_encode, imagecodecs.lzma_decode),
    "LZW": (COMPRESSION.LZW, lambda raw, _: imagecodecs.lzw_encode(raw), imagecodecs.lzw_decode),
    "NONE": (COMPRESSION.NONE, lambda raw, _: bytes(raw), bytes),
}


class BlockCodec:
    def __init__(self, spec: RasterSpec, options: CreationOptions) -> None:
        self._spec, self._level, self._shape = spec, options.level, options.block_shape
        self.compression, self._compress, self._decompress = _SCHEMES[options.compress]
        self.predictor = PREDICTOR.NONE
        if options.predictor and self.compression != COMPRESSION.NONE:
            dtype = np.dtype(spec.dtype)
            if dtype.kind == "f" and options.predictor_number != 2:
                self.predictor = PREDICTOR.FLOATINGPOINT
            elif dtype.itemsize <= 4:  # few readers undo differences of 64-bit integers
                self.predictor = PREDICTOR.HORIZONTAL

    def encode(self, pixels: Pixels) -> bytes:
        """`pixels` is contiguous, and smaller than a block only at the raster's far edges."""
        if pixels.shape[:2] != self._shape:
            whole = self._spec.blank(self._shape)
            whole[: pixels.shape[0], : pixels.shape[1]] = pixels
            pixels = whole
        if self.predictor == PREDICTOR.HORIZONTAL:
            pixels = _differences(pixels.view(f"u{pixels.itemsize}"))
        elif self.predictor == PREDICTOR.FLOATINGPOINT:
            pixels = imagecodecs.floatpred_encode(pixels, axis=-2)
        return bytes(self._compress(pixels.data.cast("B"), self._level))

    def decode(self, data: bytes, shape: tuple[int, int]) -> Pixels:
        pixels: Pixels = np.frombuffer(bytearray(self._decompress(data)), self._spec.dtype)
        pixels = pixels.reshape(*self._shape, -1)
        if self.predictor == PREDICTOR.HORIZONTAL:
            words = pixels.view(f"u{pixels.itemsize}")
            pixels = words.cumsum(axis=1, dtype=words.dtype).view(pixels.dtype)
        elif self.predictor == PREDICTOR.FLOATINGPOINT:
            pixels = imagecodecs.floatpred_decode(pixels, axis=-2)
        return np.ascontiguousarray(pixels[: shape[0], : shape[1]])


def _differences(pixels: Pixels) -> Pixels:
    """Each pixel less the one to its left. numpy's vector loop beats `imagecodecs.delta_encode`."""
    differences = np.empty_like(pixels)
    differences[:, 0] = pixels[:, 0]
    np.subtract(pixels[:, 1:], pixels[:, :-1], out=differences[:, 1:])
    return differences


CLASSIC_TIFF_BYTES = 2**32 - 1

# GDAL knows a COG by this text after the header. It promises that each block lies between its
# size and a copy of its last four bytes, which saves a remote reader one request a block.
_STRUCTURAL_METADATA = (
    b"LAYOUT=IFDS_BEFORE_DATA\nBLOCK_ORDER=ROW_MAJOR\nBLOCK_LEADER=SIZE_AS_UINT4\n"
    b"BLOCK_TRAILER=LAST_4_BYTES_REPEATED\nKNOWN_INCOMPATIBLE_EDITION=NO\n "
)
_GHOST_AREA = b"GDAL_STRUCTURAL_METADATA_SIZE=%06d bytes\n%b" % (
    len(_STRUCTURAL_METADATA),
    _STRUCTURAL_METADATA,
)
_LEADER = struct.Struct("<I")
_TRAILER_BYTES = 4
_BLOCKS_PER_FADVISE = 8


@dataclass(frozen=True)
class Layout:
    spec: RasterSpec
    pyramid: Pyramid
    codec: BlockCodec
    tags: GeoTags
    sizes: Mapping[Block, int]

    def needs_bigtiff(self) -> bool:
        return self._offsets(len(self._classic_directories))[1] > CLASSIC_TIFF_BYTES

    def write(self, path: Path, read: Callable[[Block], bytes], bigtiff: bool) -> None:
        directories = self._directories(bigtiff) if bigtiff else self._classic_directories
        offsets, length = self._offsets(len(directories))
        written = {}
        with path.open("wb") as file:
            file.write(self._with_offsets(directories, offsets))
            for count, block in enumerate(self.pyramid.in_file_order(), 1):
                data = read(block)
                written[block] = file.tell() + _LEADER.size, len(data)
                file.writelines((_LEADER.pack(len(data)), data, data[-_TRAILER_BYTES:]))
                if count % _BLOCKS_PER_FADVISE == 0 and hasattr(os, "posix_fadvise"):
                    # Starts write-back early, and keeps the output from filling the page cache.
                    os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        self._check(path, length, written)

    @cached_property
    def _classic_directories(self) -> bytes:
        return self._directories(bigtiff=False)

    def _offsets(self, start: int) -> tuple[dict[Block, int], int]:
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

    def _with_offsets(self, directories: bytes, offsets: Mapping[Block, int]) -> bytes:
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
