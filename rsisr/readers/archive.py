"""The files of a folder or an archive, each with a path that GDAL reads in place."""

import gzip
import io
import re
import sys
import tarfile
import zipfile
import zlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import IO, Any, NamedTuple

from rsisr.errors import FetchError, InputError
from rsisr.readers import gdal
from rsisr.readers.locations import file_name, gdal_path, split
from rsisr.readers.rasters import RESULT_TAG, RasterFile

MAX_MEMBERS = 2000
MAX_METADATA_BYTES = 2**20
MAX_ALL_METADATA_BYTES = 16 * 2**20
# An archive may unpack to this many times its size, plus a start that suits small flat scenes.
MAX_EXPANSION, FREE_BYTES = 30, 256 * 2**20

ARCHIVE = re.compile(r"\.(tar|tar\.gz|tgz|zip)$", re.IGNORECASE)
RASTER = re.compile(r"\.(tiff?|vrt|jp2|img|nc|grd|bsq|bil|bip)$", re.IGNORECASE)
MTL = re.compile(r"(?:^|[_.])MTL\.(txt|xml|json)$", re.IGNORECASE)
SENTINEL2_METADATA = re.compile(r"MTD_MSIL(1C|2A)\.xml$", re.IGNORECASE)
_GZIP_MAGIC = b"\x1f\x8b"


class Glance(NamedTuple):
    """What a raster's header says it is. One that cannot be opened has no bands."""

    bands: int
    is_result: bool


@dataclass(frozen=True)
class Entry:
    label: str  # as the user would write it
    path: str  # as GDAL reads it
    content: bytes | None = None  # metadata is kept while its archive is being listed

    @classmethod
    def at(cls, source: str) -> "Entry":
        return cls(source, gdal_path(source))

    @property
    def name(self) -> str:
        return file_name(self.label)

    @cached_property
    def glance(self) -> Glance:
        try:
            with gdal.environment(self.path), gdal.open_dataset(self.path, self.label) as dataset:
                count = dataset.count or len(dataset.subdatasets)
                return Glance(count, RESULT_TAG in dataset.tags())
        except FetchError:
            raise
        except InputError:
            return Glance(0, False)

    @cached_property
    def raster(self) -> RasterFile:
        return RasterFile(self.path, self.label)

    def close(self) -> None:
        if "raster" in vars(self):
            self.raster.close()

    def metadata(self) -> bytes:
        if self.content is not None:
            return self.content
        with gdal.open_bytes(self.path, self.label) as file:
            return _read_metadata(file, self.label)

    def exists(self) -> bool:
        try:
            gdal.open_bytes(self.path, self.label).close()
        except FetchError:
            raise
        except InputError:
            return False
        return True


def list_folder(folder: Path) -> list[Entry]:
    """Without pipes, and without hidden files: unfinished results, and macOS's `._` twins."""
    try:
        paths = sorted(folder.iterdir())
    except OSError as error:
        raise InputError(folder, str(error.strerror), "check the path") from error
    files = (path for path in paths if path.is_file() or not path.exists())
    return [Entry.at(str(path)) for path in files if path.name[0] != "."]


def list_archive(source: str) -> list[Entry]:
    archive = Entry.at(source)
    is_zip = archive.name.lower().endswith(".zip")
    with gdal.open_bytes(archive.path, source) as file:
        size = file.seek(0, io.SEEK_END)
        file.seek(0)
        try:
            entries = (_list_zip if is_zip else _list_tar)(archive, file, size)
        except (
            tarfile.TarError,
            zipfile.BadZipFile,
            zlib.error,
            EOFError,
            OSError,
            RuntimeError,  # an encrypted member, or an unknown compression
        ) as error:
            raise gdal.unreadable(archive.path, source, "an archive", error) from error
    return sorted((e for e in entries if not e.name.startswith(".")), key=lambda e: e.label)


class _ModestReader(io.BufferedReader):
    """tarfile allocates whatever size a header claims for a long name."""

    def read(self, size: int | None = -1) -> bytes:
        if (size or 0) > 2 * MAX_METADATA_BYTES:
            raise tarfile.ReadError("a header is too long")
        return super().read(size)


def _list_tar(archive: Entry, file: IO[bytes], size: int) -> list[Entry]:
    # Browsers unpack a .tar.gz and keep its name, so the first bytes decide.
    gzipped = file.read(2) == _GZIP_MAGIC
    file.seek(0)
    # GDAL remembers a gzip stream by its path; the size in it tells a new download from the old.
    base = f"/vsigzip//vsisubfile/0_{size},{archive.path}" if gzipped else archive.path
    raw: Any = gzip.GzipFile(fileobj=file) if gzipped else file
    entries, kept = [], 0
    with _ModestReader(raw) as stream, tarfile.open(fileobj=stream, mode="r:") as tar:
        for count, member in enumerate(tar, 1):
            _check_archive(archive, size, count, member.offset_data + member.size, kept)
            if member.isfile():
                label, content = _member_label(archive, member.name), None
                if _is_metadata(member.name):
                    stream.seek(member.offset_data)
                    content = _read_metadata(stream, label, member.size)
                    kept += len(content)
                path = f"/vsisubfile/{member.offset_data}_{max(member.size, 1)},{base}"
                entries.append(Entry(label, path, content))
        # tarfile takes a cut header for the end; gzip checks its sum on reaching the real one.
        if stream.tell() < tar.offset + tarfile.BLOCKSIZE:
            raise tarfile.ReadError("unexpected end of data")
        stream.read(MAX_METADATA_BYTES)
    return entries


def _list_zip(archive: Entry, file: IO[bytes], size: int) -> list[Entry]:
    entries, kept = [], 0
    with zipfile.ZipFile(file) as zipped:
        members = zipped.infolist()
        unpacked = sum(member.file_size for member in members)
        for member in members:
            _check_archive(archive, size, len(members), unpacked, kept)
            if not member.is_dir():
                label, content = _member_label(archive, member.filename), None
                if _is_metadata(member.filename):
                    with zipped.open(member) as data:
                        content = _read_metadata(data, label)
                    kept += len(content)
                path = f"/vsizip/{{{archive.path}}}/{member.filename}"
                entries.append(Entry(label, path, content))
    return entries


def _member_label(archive: Entry, member: str) -> str:
    folder, name, _ = split(archive.label)
    return f"{folder}{name}/{member.removeprefix('./')}"


def _is_metadata(member: str) -> bool:
    name = Path(member).name
    return bool(MTL.search(name) or SENTINEL2_METADATA.search(name))


def _check_archive(archive: Entry, size: int, members: int, unpacked: int, metadata: int) -> None:
    for found, limit, what in (
        (members, MAX_MEMBERS, "members"),
        (unpacked, FREE_BYTES + MAX_EXPANSION * size, "bytes unpacked, for its size"),
        (metadata, MAX_ALL_METADATA_BYTES, "bytes of metadata"),
    ):
        if found > limit:
            raise InputError(
                archive.label,
                f"is over the limit of {limit:,} {what}",
                "give an archive of one product",
            )


def _read_metadata(file: IO[bytes], label: str, size: int = sys.maxsize) -> bytes:
    content = file.read(min(size, MAX_METADATA_BYTES + 1))
    if len(content) > MAX_METADATA_BYTES:
        raise InputError(
            label,
            f"is over the limit of {MAX_METADATA_BYTES:,} bytes for metadata",
            "download it again",
        )
    return content
