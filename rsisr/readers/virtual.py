"""Bytes from GDAL's virtual file systems.

rasterio opens only rasters there. An MTL or a tar index on a server must come the same way, with
the same credentials, so the five functions needed are called in the GDAL that rasterio loaded.
"""

import ctypes
import io
from functools import cache
from typing import Any

import rasterio._base

from rsisr.readers import gdal

_HANDLE, _SIZE, _OFFSET = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_uint64
_SIGNATURES: dict[str, tuple[Any, list[Any]]] = {
    "VSIFOpenL": (_HANDLE, [ctypes.c_char_p, ctypes.c_char_p]),
    "VSIFReadL": (_SIZE, [ctypes.c_void_p, _SIZE, _SIZE, _HANDLE]),
    "VSIFSeekL": (ctypes.c_int, [_HANDLE, _OFFSET, ctypes.c_int]),
    "VSIFTellL": (_OFFSET, [_HANDLE]),
    "VSIFCloseL": (ctypes.c_int, [_HANDLE]),
}


@cache
def _library() -> ctypes.CDLL:
    library = ctypes.CDLL(rasterio._base.__file__)
    for name, (result, arguments) in _SIGNATURES.items():
        function = getattr(library, name)
        function.restype, function.argtypes = result, arguments
    return library


class VirtualFile(io.RawIOBase):
    def __init__(self, path: str) -> None:
        self._path = path
        with gdal.environment(path):
            self._handle = _library().VSIFOpenL(path.encode(), b"rb")
            self._size = 0
            if self._handle:
                _library().VSIFSeekL(self._handle, 0, io.SEEK_END)
                self._size = _library().VSIFTellL(self._handle)
        self._position = 0
        if not self._size:
            self.close()
            raise FileNotFoundError(0, "not found, or not reachable")

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max((0, self._position, self._size)[whence] + offset, 0)
        return self._position

    def readinto(self, buffer: Any) -> int:
        target = (ctypes.c_char * len(buffer)).from_buffer(buffer)
        with gdal.environment(self._path):
            _library().VSIFSeekL(self._handle, self._position, io.SEEK_SET)
            count: int = _library().VSIFReadL(target, 1, len(buffer), self._handle)
        self._position += count
        return count

    def close(self) -> None:
        if self._handle:
            _library().VSIFCloseL(self._handle)
            self._handle = None
        super().close()
