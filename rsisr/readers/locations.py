"""Local paths, URLs and GDAL's virtual paths, told apart."""

import os
import re
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlencode

VIRTUAL_PREFIXES = {
    "http://": "/vsicurl/http://",
    "https://": "/vsicurl/https://",
    "ftp://": "/vsicurl/ftp://",
    "s3://": "/vsis3/",
    "gs://": "/vsigs/",
    "az://": "/vsiaz/",
}
_ARCHIVE_WRAPPER = re.compile(r"(?:/vsi(?:tar|zip|gzip)/\{?|/vsisubfile/[\d_]+,)*")
# What signs an address for a while on AWS, Google Cloud, CloudFront, Azure and the USGS.
_SIGNING_KEY = re.compile(
    r"x-(amz|goog)-.*|.*(signature|token|secret|password|credential).*|expir.*|policy|key-pair-id"
    r"|awsaccesskeyid|googleaccessid|api_?key|a-userid|sig|s[teprvis]|s(pr|ip|rt|dd|cid|[au]*oid)"
    r"|sk(oid|tid|[tesv])",
    re.IGNORECASE,
)


def gdal_path(source: str) -> str:
    for scheme, prefix in VIRTUAL_PREFIXES.items():
        if source.startswith(scheme):
            return prefix + source.removeprefix(scheme)
    return source if source.startswith("/vsi") else str(Path(source).absolute())


def is_virtual(source: str) -> bool:
    return gdal_path(source).startswith("/vsi")


def is_remote(path: str) -> bool:
    return bool(re.match(r"/vsi(?!mem/)", unwrapped(path)[1]))


def is_zarr(source: str) -> bool:
    return Path(source).suffix.lower() == ".zarr"


def is_folder(source: str) -> bool:
    """A Zarr store is one raster, not a folder of them."""
    # `Path.is_dir` raises for a name that is too long, or in a folder that may not be entered.
    return not (is_virtual(source) or is_zarr(source)) and os.path.isdir(source)  # noqa: PTH112


def split(source: str) -> tuple[str, str, str]:
    """The folder with its slash, the file's name, and a URL's query (often a signature)."""
    is_address = "://" in source or source.startswith("/vsicurl?")
    address, mark, query = source.partition("?") if is_address else (source, "", "")
    name = Path(address).name
    folder = address[: address.rfind(name)]
    return folder, unquote(name) if is_address else name, mark + query


def file_name(source: str) -> str:
    return split(source)[1]


def unwrapped(path: str) -> tuple[str, str]:
    """What in a GDAL path names an archive's member, and the path of the file that holds it."""
    inner = _ARCHIVE_WRAPPER.sub("", path, count=1)
    wrapper = path.removesuffix(inner)
    if wrapper.endswith("{"):
        inner, _, member = inner.rpartition("}/")
        return member, inner
    if wrapper and not inner.startswith("/vsi"):
        holder = next((p for p in Path(inner).parents if p.is_file()), Path(inner))
        return wrapper + str(Path(inner).relative_to(holder)), str(holder)
    return wrapper, inner


def local_file(path: str) -> str | None:
    """The file on disk behind a GDAL path: itself, or the archive that holds it."""
    file = Path(unwrapped(path)[1])
    return str(file.absolute()) if file.is_file() else None


def unsigned(address: str) -> str:
    """An address without its password and signature, which change while the file does not."""
    start, _, query = re.sub(r"(?<=://)[^/]*@", "", address).partition("?")
    items = parse_qsl(query, keep_blank_values=True)
    # GDAL's `/vsicurl?url=…` holds a whole address in its query.
    kept = [
        (k, unsigned(v) if k == "url" else v) for k, v in items if not _SIGNING_KEY.fullmatch(k)
    ]
    return f"{start}?{urlencode(kept)}"
