"""The files of a folder or an archive, each with a path that GDAL reads in place."""

import io
import re
import tarfile
import zipfile
import zlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import IO, NamedTuple

from rsisr.errors import InputError
from rsisr.scenes import gdal, limits
from rsisr.scenes.locations import file_name, gdal_path, is_virtual
from rsisr.scenes.rasters import RESULT_TAG, RasterFile
from rsisr.scenes.virtual import VirtualFile

ARCHIVE = re.compile(r"\.(tar|tar\.gz|tgz|zip)$", re.IGNORECASE)
RASTER = re.compile(r"\.(tiff?|vrt|jp2|img)$", re.IGNORECASE)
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
                return Glance(dataset.count, RESULT_TAG in dataset.tags())
        except InputError:
            return Glance(0, False)

    def raster(self) -> RasterFile:
        return RasterFile(self.path, self.label)

    def metadata(self) -> bytes:
        if self.content is not None:
            return self.content
        with _open_bytes(self) as file:
            return _read_metadata(file, self.label)

    def exists(self) -> bool:
        try:
            _open_bytes(self).close()
        except InputError:
            return False
        return True


def list_folder(folder: Path) -> list[Entry]:
    """Hidden files are left out: unfinished results, and macOS's `._` twins."""
    try:
        paths = sorted(folder.iterdir())
    except OSError as error:
        raise InputError(f"{folder}: {error.strerror}; check the path") from error
    return [Entry.at(str(path)) for path in paths if path.name[0] != "." and not path.is_dir()]


def list_archive(source: str) -> list[Entry]:
    archive = Entry.at(source)
    is_zip = archive.name.lower().endswith(".zip")
    with _open_bytes(archive) as file:
        try:
            entries = _list_zip(archive, file) if is_zip else _list_tar(archive, file)
        except (
            tarfile.TarError,
            zipfile.BadZipFile,
            zlib.error,
            EOFError,
            OSError,
            RuntimeError,  # an encrypted member, or an unknown compression
        ) as error:
            if is_virtual(source):
                raise InputError(f"{source}: is not a whole archive; check the address") from error
            raise gdal.unreadable(archive.path, source, "an archive", error) from error
    return sorted((e for e in entries if not e.name.startswith(".")), key=lambda e: e.label)


def _list_tar(archive: Entry, file: IO[bytes]) -> list[Entry]:
    # Browsers unpack a .tar.gz and keep its name, so the first bytes decide.
    gzipped = file.read(2) == _GZIP_MAGIC
    file.seek(0)
    stream = f"/vsigzip/{archive.path}" if gzipped else archive.path
    entries, kept = [], 0
    with tarfile.open(fileobj=file, mode="r:gz" if gzipped else "r:") as tar:
        for count, member in enumerate(tar, 1):
            _check_archive(archive, count, member.size, kept)
            if member.isfile():
                label, content = f"{archive.label}/{member.name.removeprefix('./')}", None
                if _is_metadata(member.name) and (data := tar.extractfile(member)):
                    content = _read_metadata(data, label)
                    kept += len(content)
                path = f"/vsisubfile/{member.offset_data}_{max(member.size, 1)},{stream}"
                entries.append(Entry(label, path, content))
    return entries


def _list_zip(archive: Entry, file: IO[bytes]) -> list[Entry]:
    entries, kept = [], 0
    with zipfile.ZipFile(file) as zipped:
        for member in zipped.infolist():
            _check_archive(archive, len(zipped.infolist()), member.file_size, kept)
            if not member.is_dir():
                label, content = f"{archive.label}/{member.filename}", None
                if _is_metadata(member.filename):
                    with zipped.open(member) as data:
                        content = _read_metadata(data, label)
                    kept += len(content)
                path = f"/vsizip/{{{archive.path}}}/{member.filename}"
                entries.append(Entry(label, path, content))
    return entries


def _is_metadata(member: str) -> bool:
    name = Path(member).name
    return bool(MTL.search(name) or SENTINEL2_METADATA.search(name))


def _check_archive(archive: Entry, members: int, member_bytes: int, metadata_bytes: int) -> None:
    for found, limit, what in (
        (members, limits.MAX_ARCHIVE_MEMBERS, "members"),
        (member_bytes, limits.MAX_MEMBER_BYTES, "bytes in one member"),
        (metadata_bytes, limits.MAX_ARCHIVE_METADATA_BYTES, "bytes of metadata"),
    ):
        if found > limit:
            raise InputError(
                f"{archive.label}: is over the limit of {limit:,} {what}; "
                "give an archive of one product"
            )


def _read_metadata(file: IO[bytes], label: str) -> bytes:
    content = file.read(limits.MAX_METADATA_BYTES + 1)
    if len(content) > limits.MAX_METADATA_BYTES:
        raise InputError(
            f"{label}: is over the limit of {limits.MAX_METADATA_BYTES:,} bytes for metadata; "
            "download it again"
        )
    return content


def _open_bytes(entry: Entry) -> IO[bytes]:
    try:
        if is_virtual(entry.path):
            return io.BufferedReader(VirtualFile(entry.path))
        return Path(entry.path).open("rb")
    except OSError as error:
        raise InputError(f"{entry.label}: {error.strerror}; check the path") from error
