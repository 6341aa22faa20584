"""Pixels to the bytes of a TIFF block, and back. The heavy steps release the GIL."""

from collections.abc import Callable
from typing import Any

import imagecodecs
import numpy as np
from isal import isal_zlib
from tifffile import COMPRESSION, PREDICTOR

from rsisr.writers.creation import CreationOptions
from rsisr.writers.spec import Pixels, RasterSpec

_Coder = Callable[..., Any]


def _deflate(raw: Any, level: int) -> bytes:
    if level > 1:
        return bytes(imagecodecs.deflate_encode(raw, level))
    # ISA-L's level 3 packs as well as libdeflate's level 1 in a third of the time. Its lower
    # levels will not do: their bytes vary with the calling thread's stack address.
    return isal_zlib.compress(raw, 3)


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
