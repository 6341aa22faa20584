"""Rasters and bytes through GDAL: quietly, with retries, and failing in one line.

rasterio opens only rasters. An MTL or a tar index on a server must come the same way, with the same
credentials, so a few functions of GDAL's C API are called in the library that rasterio loaded.
"""

import ctypes
import hashlib
import io
import os
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import IO, Any
from weakref import WeakSet

import rasterio
import rasterio.shutil
from rasterio.env import getenv, hasenv, set_gdal_config
from rasterio.errors import CRSError, RasterioError
from rasterio.io import DatasetReader

from rsisr.errors import FetchError, InputError, without_warnings
from rsisr.readers.locations import is_remote, is_zarr, unsigned, unwrapped

CACHE_BYTES = 128 * 2**20
# A row of tiles lies on two rows of Sentinel-2's large blocks, and the next row needs one again.
_WIDE_CACHE_BYTES = 3 * CACHE_BYTES
wide_readers: WeakSet[object] = WeakSet()  # the open files that have such blocks
MAX_HASHED_BYTES = 4 * 2**20

_OPTIONS = {
    # Otherwise GDAL leaves an index file beside a .tar.gz.
    "CPL_VSIL_GZIP_WRITE_PROPERTIES": "NO",
    # Otherwise a truncated JPEG, PNG or raw file reads as grey or zeros.
    "GDAL_ERROR_ON_LIBJPEG_WARNING": "YES",
    "GDAL_PNG_WHOLE_IMAGE_OPTIM": "NO",
    "RAW_CHECK_FILE_SIZE": "YES",
    "GDAL_HTTP_CONNECTTIMEOUT": "30",
    "GDAL_HTTP_LOW_SPEED_LIMIT": "1",
    "GDAL_HTTP_LOW_SPEED_TIME": "60",
    "GDAL_HTTP_MAX_RETRY": "3",
    "GDAL_HTTP_RETRY_DELAY": "0.5",
    "GDAL_HTTP_RETRY_CODES": "0,403,408,429,500,502,503,504",  # 0 is no answer
}
# On a server or in an archive, every look for a sidecar file is a request or a scan.
_VIRTUAL_OPTIONS = {"GDAL_DISABLE_READDIR_ON_OPEN": "EMPTY_DIR"}
# A NetCDF variable is placed by its coordinates, so GDAL must neither flip it nor wrap them.
_AS_STORED = {"GDAL_NETCDF_BOTTOMUP": "NO", "GDAL_NETCDF_CENTERLONG_180": "NO"}
# GDAL picks a driver by content, and a VRT or its like can name any file or address.
_SELF_CONTAINED = ["GTiff", "JP2OpenJPEG", "PNG", "JPEG", "WEBP", "BMP", "GIF", "HFA", "netCDF"]
_LOCAL_ONLY = ["Zarr", "ENVI", "EHdr", "RRASTER", "ERS", "PCIDSK", "RST", "SAGA", "GPKG", "AAIGrid"]

_HANDLE, _TEXT, _SIZE = ctypes.c_void_p, ctypes.c_char_p, ctypes.c_size_t
_SIGNATURES: dict[str, tuple[Any, list[Any]]] = {
    "VSIFOpenExL": (_HANDLE, [_TEXT, _TEXT, ctypes.c_int]),
    "VSIFReadL": (_SIZE, [_HANDLE, _SIZE, _SIZE, _HANDLE]),
    "VSIFSeekL": (ctypes.c_int, [_HANDLE, ctypes.c_uint64, ctypes.c_int]),
    "VSIFTellL": (ctypes.c_uint64, [_HANDLE]),
    "VSIFCloseL": (ctypes.c_int, [_HANDLE]),
    "VSIErrorReset": (None, []),
    "VSIGetLastErrorMsg": (_TEXT, []),
    "VSICurlPartialClearCache": (None, [_TEXT]),
    "VSIGetFileMetadata": (_HANDLE, [_TEXT, _TEXT, _HANDLE]),
    "CSLFetchNameValue": (_TEXT, [_HANDLE, _TEXT]),
    "CSLDestroy": (None, [_HANDLE]),
}
_NOT_FOUND = ("code: 404", "code: 410", "key does not exist", "NoSuchKey", "BlobNotFound")


def environment(path: str) -> rasterio.Env:
    """Also routes this thread's GDAL messages to `logging`. The user's own settings win."""
    options = _OPTIONS | _VIRTUAL_OPTIONS if path.startswith("/vsi") else _OPTIONS
    return rasterio.Env(**{key: value for key, value in options.items() if not _is_set(key)})


def open_dataset(path: str, label: str, part: str | None = None) -> DatasetReader:
    """Call it inside `environment(path)`. `part` is GDAL's name for a variable in the file."""
    if not _is_set("GDAL_CACHEMAX"):
        set_gdal_config("GDAL_CACHEMAX", _WIDE_CACHE_BYTES if wide_readers else CACHE_BYTES)
    _check_regular(path, label)
    drivers = _SELF_CONTAINED
    if not path.startswith("/vsi") or path.startswith("/vsimem/"):
        drivers = ["VRT"] if path.lower().endswith(".vrt") else drivers + _LOCAL_ONLY
    order = _AS_STORED if part else {}
    try:
        if is_remote(path) and not part:  # others must not wait for this server's answer
            return DatasetReader(_utf8(path).decode(), driver=drivers, sharing=False)
        with without_warnings(), rasterio.Env(**order):
            return DatasetReader(_utf8(part or path).decode(), driver=drivers, sharing=False)
    except (RasterioError, CRSError, UnicodeError) as error:
        # GDAL's own message quotes the address, so a traceback of it would show the secrets.
        raise unreadable(path, label, "a raster", error) from None


def open_bytes(path: str, label: str) -> IO[bytes]:
    """A FetchError where a server does not say that the file is absent."""
    _check_regular(path, label)
    if path.startswith("/vsi"):
        return io.BufferedReader(_VirtualFile(path, label))
    try:
        return Path(path).open("rb")
    except OSError as error:
        raise InputError(label, str(error.strerror), "check the path") from error


def unreadable(path: str, label: str, expected: str, error: Exception) -> InputError:
    """Why a file is not what its name says."""
    cause = root_cause(error).replace(f"'{path}' ", "")
    if is_zarr(path) and Path(path).is_dir():
        return InputError(label, f"cannot be read ({cause})", "save it with zarr_format=2")
    try:
        with open_bytes(path, label) as file:
            start = file.read(512).lstrip().lower()
    except InputError as failure:
        return failure
    if not start:
        return InputError(label, "the file is empty", "download it again")
    if b"<html" in start or b"<!doctype html" in start:
        kind = FetchError if is_remote(path) else InputError
        return kind(label, f"is an HTML page, not {expected}", "log in and download it again")
    if b"<vrtdataset" in start and (path.startswith("/vsi") or not path.lower().endswith(".vrt")):
        cause = "is a VRT, which can name any other file"
        return InputError(label, cause, "if you trust it, save it as a local .vrt file")
    if is_remote(path):
        return fetch_error(path, label, cause)
    return InputError(label, f"is truncated or not {expected} ({cause})", "download it again")


def fetch_error(path: str, label: str, cause: str) -> FetchError:
    # GDAL would remember the failure for as long as the process lives.
    _library().VSICurlPartialClearCache(_utf8(unwrapped(path)[1]))
    return FetchError(label, f"could not be fetched ({cause})", "try again, or download it")


def root_cause(error: BaseException) -> str:
    while error.__cause__:
        error = error.__cause__
    return " ".join(str(error).split()).rstrip(".")


def stamps(paths: Iterable[str]) -> list[str]:
    """A line for each GDAL path, which changes when its content may have and names no folder."""
    members = {unwrapped(path) for path in paths}
    versions = {file: _version(file) for file in {file for _, file in members}}
    return sorted(f"{versions[file]} {_utf8(member)!r}" for member, file in members)


def _version(path: str) -> str:
    if is_remote(path):
        with environment(path):
            _library().VSICurlPartialClearCache(_utf8(path))
            with _VirtualFile(path, path) as remote:
                headers = _library().VSIGetFileMetadata(_utf8(path), b"HEADERS", None)
            modified = _library().CSLFetchNameValue(headers, b"Last-Modified")
            _library().CSLDestroy(headers)
        return f"{unsigned(path)} {remote.size} {modified}"
    file = Path(path)
    if file.is_dir():
        inside = sorted(p for p in file.rglob("*") if p.is_file())
        return " ".join(f"{bytes(p.relative_to(file))!r} {_version(str(p))}" for p in inside)
    name = ascii(_utf8(file.name))
    if file.is_file() and (found := file.stat()).st_size > MAX_HASHED_BYTES:
        return f"{name} {found.st_size} {found.st_mtime_ns}"
    try:
        with open_bytes(path, path) as content:
            return f"{name} {hashlib.sha256(content.read()).hexdigest()}"
    except InputError:
        return f"{name} unreadable"


def _check_regular(path: str, label: str) -> None:
    """Opening a pipe or a device would wait for ever."""
    if os.path.exists(path) and not (Path(path).is_file() or Path(path).is_dir()):  # noqa: PTH110
        raise InputError(label, "is a pipe or a device, not a file", "save it as a file")


def _utf8(path: str) -> bytes:
    """In an ASCII locale, Python holds the other bytes of a name as surrogates."""
    return path.encode(errors="surrogateescape")


def _is_set(option: str) -> bool:
    return option in os.environ or (hasenv() and option in getenv())


@cache
def _library() -> ctypes.CDLL:
    library = ctypes.CDLL(rasterio.shutil.__file__)  # any compiled module links to GDAL
    for name, (result, arguments) in _SIGNATURES.items():
        function = getattr(library, name)
        function.restype, function.argtypes = result, arguments
    return library


class _VirtualFile(io.RawIOBase):
    def __init__(self, path: str, label: str) -> None:
        self._path, self._label, self._position = path, label, 0
        with environment(path):
            _library().VSIErrorReset()
            self._handle = _library().VSIFOpenExL(_utf8(path), b"rb", True)
            if not self._handle:
                cause = _library().VSIGetLastErrorMsg().decode(errors="replace")
                # GDAL gives no cause where the archive was fetched and lacks the member.
                is_member = not cause and unwrapped(path)[0]
                if not is_remote(path) or is_member or any(text in cause for text in _NOT_FOUND):
                    raise InputError(label, "not found", "check the address")
                raise fetch_error(path, label, cause or "no answer")
            _library().VSIFSeekL(self._handle, 0, io.SEEK_END)
            self.size: int = _library().VSIFTellL(self._handle)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max((0, self._position, self.size)[whence] + offset, 0)
        return self._position

    def readinto(self, buffer: Any) -> int:
        wanted = max(min(len(buffer), self.size - self._position), 0)
        target = (ctypes.c_char * len(buffer)).from_buffer(buffer)
        with environment(self._path):
            _library().VSIFSeekL(self._handle, self._position, io.SEEK_SET)
            count: int = _library().VSIFReadL(target, 1, wanted, self._handle)
        if count < wanted and is_remote(self._path):
            raise fetch_error(self._path, self._label, "the transfer broke off")
        self._position += count
        return count

    def close(self) -> None:
        if self._handle:
            _library().VSIFCloseL(self._handle)
            self._handle = None
        super().close()
