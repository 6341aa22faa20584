"""Opening a raster through GDAL: quietly, with a bounded cache, and failing in one line."""

import os
import threading
import warnings
from pathlib import Path

import rasterio
from rasterio.env import getenv, hasenv, set_gdal_config
from rasterio.errors import CRSError, RasterioError
from rasterio.io import DatasetReader

from rsisr.errors import InputError

CACHE_BYTES = 128 * 2**20

_OPTIONS = {
    # Otherwise GDAL leaves an index file beside a .tar.gz.
    "CPL_VSIL_GZIP_WRITE_PROPERTIES": "NO",
    # Otherwise a truncated JPEG, PNG or raw file reads as grey or zeros.
    "GDAL_ERROR_ON_LIBJPEG_WARNING": "YES",
    "GDAL_PNG_WHOLE_IMAGE_OPTIM": "NO",
    "RAW_CHECK_FILE_SIZE": "YES",
}
# On a server or in an archive, every look for a sidecar file is a request or a scan.
_VIRTUAL_OPTIONS = {
    "GDAL_DISABLE_READDIR_ON_OPEN": "EMPTY_DIR",
    "GDAL_HTTP_CONNECTTIMEOUT": "30",
    "GDAL_HTTP_LOW_SPEED_LIMIT": "1",
    "GDAL_HTTP_LOW_SPEED_TIME": "60",
}
_warning_filters = threading.Lock()


def environment(path: str) -> rasterio.Env:
    """Also routes this thread's GDAL messages to `logging`. The user's own settings win."""
    options = _OPTIONS | _VIRTUAL_OPTIONS if path.startswith("/vsi") else _OPTIONS
    return rasterio.Env(**{key: value for key, value in options.items() if not _is_set(key)})


def open_dataset(path: str, label: str) -> DatasetReader:
    """Call it inside `environment(path)`. `label` is what messages call the file."""
    if not _is_set("GDAL_CACHEMAX"):
        set_gdal_config("GDAL_CACHEMAX", CACHE_BYTES)
    try:
        with _warning_filters, warnings.catch_warnings(action="ignore"):
            return rasterio.open(path)
    except (RasterioError, CRSError, UnicodeError) as error:
        if path.startswith("/vsi"):
            cause = root_cause(error)
            raise InputError(label, f"cannot be opened ({cause})", "check the address") from error
        raise unreadable(path, label, "a raster", error) from error


def unreadable(path: str, label: str, expected: str, error: Exception) -> InputError:
    """Why a file is not what its name says."""
    try:
        with Path(path).open("rb") as file:
            start = file.read(512).lstrip().lower()
    except OSError as failure:
        return InputError(label, failure.strerror, "check the path")
    if not start:
        return InputError(label, "the file is empty", "download it again")
    if b"<html" in start or b"<!doctype html" in start:
        return InputError(label, f"is an HTML page, not {expected}", "log in and download it again")
    cause = root_cause(error).replace(f"'{path}' ", "")
    return InputError(label, f"is truncated or not {expected} ({cause})", "download it again")


def root_cause(error: BaseException) -> str:
    while error.__cause__:
        error = error.__cause__
    return " ".join(str(error).split()).rstrip(".")


def _is_set(option: str) -> bool:
    return option in os.environ or (hasenv() and option in getenv())
