"""STAC documents from files and servers: one item, or those of an API or a static catalogue."""

import datetime
import json
import os
import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import quote, unquote, urljoin, urlsplit

from rsisr.errors import FetchError, InputError
from rsisr.readers import gdal
from rsisr.readers.archive import MTL
from rsisr.readers.locations import VIRTUAL_PREFIXES, file_name, gdal_path, is_remote, split

if TYPE_CHECKING:
    from pystac_client.stac_api_io import StacApiIO

Json = dict[str, Any]
Bounds = tuple[float, float, float, float]  # west, south, east and north, in degrees
Period = tuple[datetime.date | None, datetime.date | None]  # both ends count

# Planetary Computer and Earth Search share the first two. The USGS has the last two, and its
# Level-1 lends the pan band.
KNOWN_COLLECTIONS = (
    "landsat-c2-l2",
    "sentinel-2-l2a",
    "sentinel-2-c1-l2a",
    "landsat-c2l2-sr",
    "landsat-c2l1",
)
MAX_DOCUMENT_BYTES = 256 * 2**20
MAX_ITEMS = 50_000
PAGE_SIZE = 100
RETRY_DELAY = 0.5  # seconds, doubled at each retry

_AT_ONCE = 8
_HTTP = ("http://", "https://")
_ITEM_ADDRESS = re.compile(r"https?://[^?]*/collections/[^/?]+/items/[^/?]+/?(\?.*)?")


class Document(NamedTuple):
    content: Json
    location: str  # what its links are relative to

    def links(self, *relations: str) -> list[Json]:
        return [link for link in self.content.get("links") or () if link["rel"] in relations]

    def resolve(self, href: str) -> str:
        """Where a link leads. From a server, that is never a file on this machine."""
        is_address = href.startswith(tuple(VIRTUAL_PREFIXES))
        if not is_remote(gdal_path(self.location)):
            path = unquote(urlsplit(href).path) if href.startswith("file:") else href
            return href if is_address else str(Path(self.location).absolute().parent / path)
        if is_address:
            return href
        # urljoin knows no buckets.
        start, mark, path = split(self.location)[0].rpartition("://")
        inside = start + mark + posixpath.normpath(path + href)
        joined = urljoin(self.location, href) if self.location.startswith(_HTTP) else inside
        if urlsplit(href).scheme or href.startswith("/vsi") or not is_remote(gdal_path(joined)):
            raise InputError(
                self.location,
                f"is on a server, but names {href}",
                "if you trust it, save it as a local file",
            )
        return joined


def is_stac(source: object) -> bool:
    """Whether a source is a pystac item, or named as a STAC document is."""
    if not isinstance(source, str | os.PathLike):
        return hasattr(source, "stac_extensions")
    name = file_name(os.fspath(source))
    is_json = name.lower().endswith((".json", ".geojson")) and not MTL.search(name)
    return is_json or bool(_ITEM_ADDRESS.fullmatch(os.fspath(source)))


def read_document(source: Any) -> Document:
    """From a path, a URL or a pystac item."""
    if not isinstance(source, str | os.PathLike):
        # A search's items have the API as their root, whatever they say of themselves.
        root = source.get_root_link()
        places = [
            source.get_self_href(),
            root and root.is_resolved() and root.target.get_self_href(),
        ]
        remote = [place for place in places if place and is_remote(gdal_path(place))]
        location = next(filter(None, [*remote, places[0]]), source.id)
        return Document(source.to_dict(include_self_link=False, transform_hrefs=False), location)
    location = os.fspath(source)
    with checked(location):
        if location.startswith(_HTTP):
            text: str | bytes = _client().request(location)
        else:
            with gdal.open_bytes(gdal_path(location), location) as file:
                text = file.read(MAX_DOCUMENT_BYTES + 1)
        if len(text) > MAX_DOCUMENT_BYTES:
            cause = f"is larger than {MAX_DOCUMENT_BYTES >> 20} MiB"
            raise InputError(location, cause, "split it, or serve it as a STAC API")
        return Document({**json.loads(text)}, location)


def search(
    source: str, bounds: Bounds, period: Period, collections: Sequence[str] = ()
) -> list[Document]:
    """The items of an API that may lie in a box and a period, or all those of a catalogue."""
    root = read_document(source)
    with checked(source):
        is_api = bool(root.links("search", "items")) and source.startswith(_HTTP)
        found = _from_api(root, bounds, period, collections) if is_api else _walk(root)
        items: list[Document] = []
        for item in found:
            if not collections or item.content.get("collection") in collections:
                items.append(item)
            if len(items) > MAX_ITEMS:
                cause = f"offers more than {MAX_ITEMS:,} items"
                raise InputError(source, cause, "ask for fewer dates or a smaller area")
        return items


@contextmanager
def checked(location: str) -> Iterator[None]:
    """Report a refusal, or a document that is not STAC, without the cause, which quotes the URL."""
    from pystac import STACError, STACTypeError
    from pystac_client.exceptions import APIError

    try:
        yield
    except APIError as error:
        status = getattr(error, "status_code", None)
        if status in (404, 410):
            raise InputError(location, "not found", "check the address") from None
        cause = f"the server answered {status}" if status else "the server did not answer"
        is_busy = status is None or status == 429 or status >= 500
        remedy = "try again later" if is_busy else "check the address and your access"
        raise FetchError(location, cause + ", also to retries" * is_busy, remedy) from None
    except (
        AttributeError,
        LookupError,
        RecursionError,
        STACError,
        STACTypeError,
        TypeError,
        ValueError,
    ) as error:
        cause = f"is not valid STAC ({type(error).__name__}: {str(error)[:80]})"
        raise InputError(location, cause, "give an item, a catalogue or an API") from None


def _client() -> "StacApiIO":
    from pystac_client.stac_api_io import StacApiIO
    from urllib3 import Retry

    retry = Retry(
        total=4,
        backoff_factor=RETRY_DELAY,
        status_forcelist=(429, 500, 502, 503, 504),
        allowed_methods=None,  # a search is a POST, and changes nothing
        raise_on_status=False,
        retry_after_max=60,
    )
    return StacApiIO(timeout=(30, 120), max_retries=retry)


def _from_api(
    root: Document, bounds: Bounds, period: Period, collections: Sequence[str]
) -> Iterator[Document]:
    from pystac_client import ItemSearch

    links = root.links("search") or root.links("items")
    link = max(links, key=lambda link: link.get("method") == "POST")
    start, end = (day.isoformat() if day else ".." for day in period)
    found = ItemSearch(
        root.resolve(link["href"]),
        method=link.get("method", "GET"),
        stac_io=_client(),
        collections=_offered(root, collections) if link["rel"] == "search" else None,
        bbox=bounds,
        datetime=f"{start}/{end}" if any(period) else None,
        limit=PAGE_SIZE,
    )
    for content in found.items_as_dicts():
        yield _member(content, root)


def _offered(root: Document, asked: Sequence[str]) -> list[str]:
    """Some servers refuse a search that names a collection which they lack."""
    if not (data := root.links("data")):
        return [*(asked or KNOWN_COLLECTIONS)]
    listing = root.resolve(data[0]["href"]).rstrip("/")

    def exists(name: str) -> bool:
        try:
            return read_document(f"{listing}/{quote(name)}").content.get("id") == name
        except FetchError:
            raise
        except InputError:
            return False

    with ThreadPoolExecutor(_AT_ONCE) as pool:
        answers = dict(
            zip(names := asked or KNOWN_COLLECTIONS, pool.map(exists, names), strict=True)
        )
    missing = [name for name, is_there in answers.items() if not is_there]
    if missing and (asked or not any(answers.values())):
        cause = f"has no collection {' or '.join(missing)}"
        raise InputError(root.location, cause, "name its own with --collection")
    return [name for name in answers if name not in missing]


def _walk(root: Document) -> Iterator[Document]:
    level, seen = [root], {root.location}
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        while level:
            below = []
            for document in level:
                kind = document.content["type"]
                if kind == "Feature":
                    yield document
                elif kind == "FeatureCollection":
                    yield from (_member(item, document) for item in document.content["features"])
                links = document.links("child", "item", "next") if kind != "Feature" else []
                below += [_normal(document.resolve(link["href"])) for link in links]
            new = [location for location in dict.fromkeys(below) if location not in seen]
            seen.update(new)
            if len(seen) > MAX_ITEMS:
                cause = f"has more than {MAX_ITEMS:,} parts"
                raise InputError(root.location, cause, "give one of its children, or a STAC API")
            level = list(pool.map(read_document, new))


def _normal(location: str) -> str:
    return location if "://" in location else os.path.normpath(location)


def _member(content: Mapping[str, Any], holder: Document) -> Document:
    """An item of a page. On a server, its links are relative to its own address."""
    item = Document(dict(content), holder.location)
    own = [link["href"] for link in item.links("self") if link["href"].startswith(_HTTP)]
    is_served = holder.location.startswith(_HTTP)
    return item._replace(location=own[0]) if own and is_served else item
