"""A STAC item as a product: which asset is which band, and reading the assets."""

import datetime
import os
import re
import threading
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Self
from urllib.parse import urlsplit

from rsisr.bands import CORE_BANDS, Band
from rsisr.errors import FetchError, InputError, UsageError, redacted
from rsisr.grids.arrays import Mask, Values
from rsisr.grids.box import Box
from rsisr.grids.grid import Grid
from rsisr.grids.mapping import PixelMap
from rsisr.readers.archive import MTL, Entry
from rsisr.readers.assembly import Contents
from rsisr.readers.catalogue import Document, Json, checked, read_document
from rsisr.readers.identity import Identity, identify, number
from rsisr.readers.locations import file_name, gdal_path, local_file, unsigned
from rsisr.readers.mtl import parse_mtl
from rsisr.readers.pixels import Channel, Pixels, Zero
from rsisr.readers.rasters import RasterCopy, RasterFile, Storage
from rsisr.readers.scene import Layer, QualityLayer
from rsisr.readers.sensors import (
    MSI,
    OLI,
    QUALITY_SCHEMES,
    SENTINEL_2,
    BandName,
    Instrument,
    parse_band,
    quality_scheme,
)

if TYPE_CHECKING:
    import pystac

PAN, ORIGIN = "pan", "the item"

_AZURE = ".blob.core.windows.net"
_PLANETARY_ACCOUNTS = ("landsateuwest", "sentinel2l2a01")
_PICTURE_ROLES = {"thumbnail", "overview", "visual", "metadata"}
_RASTER_TYPE = re.compile(r"image/.*(tiff|jp2)")
_signing = threading.Lock()


@dataclass(frozen=True)
class Asset:
    """One band of an asset."""

    name: BandName
    href: str
    index: int = 1
    scaling: tuple[float, float] | None = None
    nodata: float | None = None
    needs_signature: bool = False  # Planetary Computer's

    def address(self) -> str:
        """Where it can be read now. The package keeps a signature until it is about to expire."""
        if not self.needs_signature:
            return self.href
        import planetary_computer

        try:
            with _signing:
                return str(planetary_computer.sign_url(self.href))
        except (OSError, ValueError) as error:
            cause = f"Planetary Computer did not sign it ({type(error).__name__})"
            raise FetchError(self.href, cause, "try again later") from error


@dataclass(frozen=True)
class StacItem:
    source: str  # what messages call it
    id: str
    identity: Identity
    geometry: Json | None
    # By what each shows: a `Band`, `PAN`, the name of a QA band, or else its own key.
    assets: Mapping[str, Asset]
    mtl: Asset | None
    scaling: tuple[str, float, float] | None  # that outranks the assets' own
    version: str  # sorts after that of an earlier processing
    file: str | None

    @classmethod
    def read(cls, source: Any) -> Self:
        """From a path, a URL or a pystac item."""
        document = read_document(source)
        name = os.fspath(source) if isinstance(source, str | os.PathLike) else source.id
        if (kind := document.content.get("type")) != "Feature":
            cause = f"is a {kind}, not one STAC item" if kind else "is not a STAC item"
            raise InputError(name, cause, "give an item, or give a catalogue to rsisr series")
        return replace(cls.of(document), source=name)

    @classmethod
    def of(cls, document: Document, keys: Mapping[str, str] | None = None) -> Self:
        """`keys` gives the band of an asset, where the item's own metadata does not tell."""
        import pystac

        with checked(document.location):
            item = pystac.Item.from_dict(document.content | {"links": []}, migrate=False)
            identity, facts = _identity(item), item.properties
            assets = _assets(item, document, identity.instrument or OLI, keys or {})
            mtls = [
                _located(BandName(key), asset, document)
                for key, asset in sorted(
                    item.assets.items(), key=lambda pair: pair[0][-3:] != "txt"
                )
                if identity.level == 1 and MTL.search(file_name(asset.href))
            ]
            processed = re.findall(r"\d{8}(?:T\d{6})?", identity.product_id or "")[1:]
            version = [
                facts.get("s2:processing_baseline"),
                *processed,
                facts.get("updated"),
                item.id,
            ]
            return cls(
                item.id,
                item.id,
                identity,
                item.geometry,
                assets,
                next(iter(mtls), None),
                _sentinel2_scaling(facts, assets),
                " ".join(str(part or "") for part in version),
                local_file(gdal_path(document.location)),
            )

    def stamps(self) -> list[str]:
        """What the item says. Its files have stamps of their own."""
        lines = [f"{self.id} {self.identity.time} {self.scaling}"]
        return lines + [
            f"{shown} {file_name(asset.href)} {asset.scaling}"
            for shown, asset in self.assets.items()
        ]

    def contents(self, fetched: Mapping[str, Storage] | None = None) -> Contents:
        """Assets are opened when first needed or, given `fetched`, are those alone."""
        holders: dict[str, Storage | Entry] = {}
        channels = {}
        for shown, asset in self.assets.items():
            if fetched is None or shown in fetched:
                entry = _AssetEntry(asset.href, gdal_path(asset.href), asset=asset)
                holder = fetched[shown] if fetched else holders.setdefault(asset.href, entry)
                channels[shown] = Channel(
                    asset.name, holder, asset.index, scaling=asset.scaling, nodata=asset.nodata
                )
        if not channels:
            raise InputError(self.source, "has no raster asset", "give an item with GeoTIFFs")
        pan = channels.pop(PAN) if PAN in channels and len(channels) > 1 else None
        mtl = self.mtl and Entry(self.mtl.href, gdal_path(self.mtl.address()))
        files = [self.file, *(local_file(gdal_path(asset.href)) for asset in self.assets.values())]
        return Contents(
            self.source,
            list(channels.values()),
            self.identity,
            mtl=parse_mtl(mtl.metadata(), mtl.label) if mtl else None,
            scaling=self.scaling,
            files=tuple(filter(None, files)),
            pan=Layer(pan.holder.label, partial(Pixels, [pan])) if pan else None,
            pan_origin="the item's own" if pan else "none: the item has no pan band",
        )

    @property
    def quality(self) -> str | None:
        """The name of its most trusted QA band."""
        return next((name for name in QUALITY_SCHEMES if name in self.assets), None)

    def quality_layer(self, fetched: Storage, grid: Grid) -> QualityLayer:
        asset = self.assets[self.quality or ""]
        pixels = Pixels([Channel(asset.name, fetched, asset.index)], Zero.NEVER)
        scheme = quality_scheme(self.quality or "", self.identity.collection)
        return QualityLayer(asset.href, lambda: pixels, scheme, grid)

    def fetch(self, wanted: Collection[str], window: Grid) -> dict[str, Storage]:
        """Some assets under a window, all at once. Nothing beyond it is ever read of them."""
        shown = [name for name in wanted if name in self.assets]
        files = {self.assets[name].href: self.assets[name] for name in shown}
        with ThreadPoolExecutor(len(files) or 1) as pool:
            copies = {href: pool.submit(_fetch, asset, window) for href, asset in files.items()}
        return {name: copies[self.assets[name].href].result() for name in shown}


def _identity(item: "pystac.Item") -> Identity:
    facts, moment = item.properties, item.datetime or item.common_metadata.start_datetime
    assert moment is not None
    moment = moment.astimezone(datetime.UTC) if moment.tzinfo else moment
    tile = facts.get("s2:mgrs_tile") or str(facts.get("grid:code", "")).partition("MGRS-")[2]
    level = re.search(r"L([12])[A-Z]|MSI([12])", str(facts.get("s2:product_type", "")))
    found = Identity(
        date=moment.date(),
        clock=moment.time().replace(microsecond=0),
        date_origin=ORIGIN,
        place=tile or None,
        level=int(level[1] or level[2]) if level else None,
        cloud_cover=number(str(facts.get("eo:cloud_cover"))),
    )
    platform = str(facts.get("platform", ""))
    if platform.lower().startswith("sentinel-2"):
        found |= Identity(SENTINEL_2, sensor_origin=ORIGIN)
    # Some ids lack the processing date, which the names of the files have.
    names = (file_name(asset.href) for asset in item.assets.values())
    full = next((name for name in names if re.search(r"_\d{8}_\d{8}_.*\.tif", name, re.I)), "")
    for text in (facts.get("s2:product_uri"), full, item.id, platform):
        found |= identify(str(text or ""), ORIGIN)
    return found


def _assets(
    item: "pystac.Item", document: Document, instrument: Instrument, keys: Mapping[str, str]
) -> dict[str, Asset]:
    """Of several assets for one band: the one named, else the finest, and GeoTIFF before JPEG."""
    offers: dict[str, list[tuple[tuple[object, ...], BandName, pystac.Asset, int, Json]]] = {}
    for key, asset in item.assets.items():
        kind, fields = asset.media_type or "image/tiff", asset.extra_fields
        if not _RASTER_TYPE.match(kind) or _PICTURE_ROLES.intersection(asset.roles or ()):
            continue
        bands = _band_facts(fields)
        for index, facts in enumerate(bands, 1):
            named = keys.get(key)
            common = facts.get("common_name") or facts.get("eo:common_name")
            text = key if len(bands) == 1 else str(facts.get("name") or common or f"{key}.{index}")
            shown = named or _shown(str(common or text), instrument) or text
            is_narrow = instrument is MSI and bool(re.search("nir08|8a", f"{common}{text}", re.I))
            metres = fields.get("gsd") or (fields.get("proj:transform") or [0])[0]
            rank = not named, is_narrow, len(bands), metres, "jp2" in kind, len(key)
            name = BandName(text, quality=parse_band(shown).quality)
            if shown in tuple(Band):
                name = BandName(text, "", instrument.numbers.get(Band(shown)), Band(shown))
            offers.setdefault(shown, []).append((rank, name, asset, index, facts))
    assets = {}
    # The first band is the one whose grid `--like` takes.
    for shown in sorted(offers, key=lambda shown: shown not in CORE_BANDS):
        _, name, asset, index, facts = min(offers[shown], key=lambda offer: offer[0])
        scale, offset, nodata = (
            number(str(facts.get(key, facts.get(f"raster:{key}"))))
            for key in ("scale", "offset", "nodata")
        )
        # A scale to radiance says nothing of reflectance.
        is_scaled = scale is not None and "watt" not in str(facts.get("unit", "")).lower()
        scaling = (scale or 0, offset or 0) if is_scaled else None
        located = _located(name, asset, document)
        assets[shown] = replace(located, index=index, scaling=scaling, nodata=nodata)
    return assets


def _band_facts(fields: Json) -> list[Json]:
    """STAC 1.0 describes a band in two lists, and 1.1 in one or in the asset itself."""
    lists: list[Sequence[Json]] = [
        fields.get(k) or () for k in ("eo:bands", "raster:bands", "bands")
    ]
    return [
        fields
        | {
            key: value
            for bands in lists
            for band in bands[i : i + 1]
            for key, value in band.items()
        }
        for i in range(max(1, *map(len, lists)))
    ]


def _shown(text: str, instrument: Instrument) -> str | None:
    name = parse_band(text)
    if name.quality or not name.is_reflective:
        return name.quality
    if instrument.pan and (text.lower() == PAN or name.number == instrument.pan):
        return PAN
    numbered = (band for band, own in instrument.numbers.items() if own == name.number)
    return name.band or next(numbered, None)


def _located(name: BandName, asset: "pystac.Asset", document: Document) -> Asset:
    href, facts = document.resolve(asset.href), document.content["properties"]
    may_pay = os.environ.get("AWS_REQUEST_PAYER", "").lower() == "requester"
    # The USGS's own address needs a login, and it offers the same file in its bucket.
    bucket = (asset.extra_fields.get("alternate") or {}).get("s3") or {}
    if may_pay and bucket.get("storage:requester_pays"):
        href = document.resolve(bucket["href"])
    schemes = facts.get("storage:schemes") or {}
    is_paid = (
        (facts | asset.extra_fields).get("storage:requester_pays")
        or any(
            schemes[ref].get("requester_pays") for ref in asset.extra_fields.get("storage:refs", ())
        )
        or href.startswith("s3://usgs-landsat/")
    )
    if is_paid and href.startswith("s3://") and not may_pay and (name.band or name.quality):
        raise UsageError(
            document.content["id"],
            "its files lie in a requester-pays bucket, so reading them would cost you money",
            "set AWS_REQUEST_PAYER=requester to agree, or use Planetary Computer, which is free",
        )
    host = urlsplit(href).hostname or ""
    addresses = [document.location, *(link["href"] for link in document.links("self", "root"))]
    is_planetary = host.endswith(_AZURE) and (
        host.removesuffix(_AZURE) in _PLANETARY_ACCOUNTS
        or any(urlsplit(at).hostname == "planetarycomputer.microsoft.com" for at in addresses)
    )
    # A signature that the item came with may have expired.
    href = unsigned(href).removesuffix("?") if is_planetary else href
    return Asset(name, href, needs_signature=is_planetary)


def _sentinel2_scaling(facts: Json, assets: Mapping[str, Asset]) -> tuple[str, float, float] | None:
    if facts.get("earthsearch:boa_offset_applied"):
        return "the item: its offset was removed", 1e-4, 0.0
    baseline = number(str(facts.get("s2:processing_baseline")))
    if baseline is None or any(asset.scaling for asset in assets.values() if asset.name.band):
        return None
    return "the item's processing baseline", 1e-4, -0.1 if baseline >= 4 else 0.0


class _AssetFile(Storage):
    """An asset, opened again whenever its address gets a new signature."""

    def __init__(self, asset: Asset) -> None:
        self._asset, self._renewing = asset, threading.Lock()
        self._file = RasterFile(asset.address(), redacted(asset.href))
        self.take_header(self._file)

    @property
    def paths(self) -> tuple[str, ...]:  # type: ignore[override]
        return self._current().paths

    def read(self, indexes: tuple[int, ...], box: Box, out: Values) -> None:
        self._current().read(indexes, box, out)

    def read_mask(self, box: Box) -> Mask:
        return self._current().read_mask(box)

    def close(self) -> None:
        self._file.close()

    def _current(self) -> RasterFile:
        with self._renewing:
            if gdal_path(address := self._asset.address()) != self._file.path:
                self._file.close()
                self._file = RasterFile(address, self.label)
            return self._file


@dataclass(frozen=True, kw_only=True)
class _AssetEntry(Entry):
    asset: Asset

    @cached_property
    def raster(self) -> _AssetFile:  # type: ignore[override]
        return _AssetFile(self.asset)


def _fetch(asset: Asset, window: Grid) -> RasterCopy:
    with closing(_AssetFile(asset)) as file:
        box = PixelMap(file.grid, window).source_box(window.box) & file.grid.box
        if box.is_empty:
            raise InputError(file.label, "does not reach the area", "correct the item's geometry")
        return RasterCopy(file, box)
