"""Local paths, URLs and GDAL's virtual paths, told apart."""

import re
from pathlib import Path
from urllib.parse import unquote

VIRTUAL_PREFIXES = {
    "http://": "/vsicurl/http://",
    "https://": "/vsicurl/https://",
    "ftp://": "/vsicurl/ftp://",
    "s3://": "/vsis3/",
    "gs://": "/vsigs/",
    "az://": "/vsiaz/",
}
_LOCAL_ARCHIVE = re.compile(r"(?:/vsi(?:tar|zip|gzip)/\{?|/vsisubfile/[\d_]+,)+")


def gdal_path(source: str) -> str:
    for scheme, prefix in VIRTUAL_PREFIXES.items():
        if source.startswith(scheme):
            return prefix + source.removeprefix(scheme)
    return source if source.startswith("/vsi") else str(Path(source).absolute())


def is_virtual(source: str) -> bool:
    return gdal_path(source).startswith("/vsi")


def split(source: str) -> tuple[str, str, str]:
    """The folder with its slash, the file's name, and a URL's query (often a signature)."""
    address, mark, query = source.partition("?") if "://" in source else (source, "", "")
    name = Path(address).name
    folder = address[: address.rfind(name)]
    return folder, unquote(name) if "://" in source else name, mark + query


def file_name(source: str) -> str:
    return split(source)[1]


def local_file(path: str) -> str | None:
    """The file on disk behind a GDAL path: itself, or the archive that holds it."""
    wrapper = _LOCAL_ARCHIVE.match(path)
    inner = Path(path[wrapper.end() :].replace("}/", "/") if wrapper else path)
    return next((str(p.absolute()) for p in (inner, *inner.parents) if p.is_file()), None)
