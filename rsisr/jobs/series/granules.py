"""The Landsat rows and Sentinel-2 tiles that some sources hold, gathered into overpasses."""

import datetime
import hashlib
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import shapely
from shapely import Geometry

from rsisr.bands import CORE_BANDS, Band
from rsisr.errors import InputError, UsageError, redacted
from rsisr.grids.footprint import footprint
from rsisr.grids.grid import Grid
from rsisr.grids.projection import LONLAT
from rsisr.jobs.provenance import public_name
from rsisr.readers import (
    QualityLayer,
    Scene,
    find_products,
    is_folder,
    open_layer,
    open_scene,
    open_sentinel2,
    source_stem,
    stamps_of,
)
from rsisr.readers.assembly import landsat_scene, sentinel2_scene
from rsisr.readers.catalogue import Document, Period, checked, is_stac, search
from rsisr.readers.finding import Product, products_under
from rsisr.readers.identity import Identity, identify
from rsisr.readers.locations import is_virtual, unsigned
from rsisr.readers.rasters import Storage
from rsisr.readers.sensors import MSI, MSS, OLI, SATURATION_BITS, SENTINEL_2
from rsisr.readers.stac import PAN, StacItem
from rsisr.writers.stac import JOB, bounds_in_degrees, job_of

LANDSAT, SENTINEL2 = "landsat", "sentinel2"

_CATALOGUE_FILES = ("catalog.json", "collection.json", "items.json")
_PAN_FILE = re.compile(r"_B8\.TIF$", re.IGNORECASE)
_SAME_GROUND = 0.95  # of a footprint: less is another part of the tile, not another version
_FINEST_LANDSAT_METRES = 15

OnFault = Callable[[InputError], None]


@dataclass(frozen=True)
class Granule:
    """One row or tile, as a STAC item or a local product."""

    source: StacItem | str
    name: str
    kind: str  # LANDSAT or SENTINEL2
    identity: Identity
    is_surface: bool | None  # None where the level is unknown
    ground: Geometry  # its part of the window, in degrees
    version: str
    stamps: tuple[str, ...]
    pan_donor: StacItem | str | None = None  # Level-1 of the same acquisition

    @property
    def sensor(self) -> str:
        return self.identity.sensor.name if self.identity.sensor else "Landsat"


@dataclass(frozen=True)
class Overpass:
    """What one sensor saw on one day."""

    day: datetime.date  # local, as an overpass may span midnight in UTC
    granules: tuple[Granule, ...]  # the one that covers most first

    @property
    def name(self) -> str:
        return f"{self.day}_{re.sub('[^a-z0-9]', '', self.granules[0].sensor.lower())}"

    @property
    def stamp(self) -> str:
        lines = sorted(line for granule in self.granules for line in granule.stamps)
        return hashlib.sha256(repr(lines).encode()).hexdigest()[:32]


class OpenGranule:
    """A granule under a window. Of an item, only the QA band is fetched until more is asked for."""

    def __init__(
        self, granule: Granule, window: Grid, bands: Sequence[Band] | None, closing: ExitStack
    ) -> None:
        """`bands` are needed beside the core ones; None takes all that there are."""
        self.granule, self._window, self._closing = granule, window, closing
        self._bands = bands and [band for band in Band if band in (*CORE_BANDS, *bands)]
        self._fetched: dict[str, Storage] = {}
        self._scene: Scene | None = None

    def quality(self, grid: Grid) -> QualityLayer | None:
        item = self.granule.source
        if not isinstance(item, StacItem):
            qa = self.scene().qa
            return qa and qa.on(grid)
        if item.quality is None:
            return None
        self._fetch(item, [item.quality])
        return item.quality_layer(self._fetched[item.quality], grid)

    def scene(self) -> Scene:
        self._scene = self._scene or self._closing.enter_context(self._open())
        return self._scene

    def _open(self) -> Scene:
        item, bands = self.granule.source, [*map(str, self._bands or ())] or ["all"]
        is_landsat = self.granule.kind == LANDSAT
        donor = self.granule.pan_donor
        if not isinstance(item, StacItem):
            scene = (open_scene if is_landsat else open_sentinel2)(item, bands)
            if not isinstance(donor, str):
                return scene
            if _PAN_FILE.search(donor):
                return replace(scene, pan=open_layer(donor))
            return replace(scene, pan=self._closing.enter_context(open_scene(donor)).pan)
        if isinstance(donor, StacItem):
            item = replace(item, assets={**item.assets, PAN: donor.assets[PAN]})
        self._fetch(item, [*(self._bands or Band), PAN, item.quality or "", *SATURATION_BITS])
        contents = item.contents(self._fetched)
        return (landsat_scene if is_landsat else sentinel2_scene)(contents, bands)

    def _fetch(self, item: StacItem, wanted: Sequence[str]) -> None:
        self._fetched |= item.fetch([w for w in wanted if w not in self._fetched], self._window)


def find_overpasses(
    sources: Sequence[str],
    window: Grid,
    period: Period,
    collections: Sequence[str],
    keys: Mapping[str, str],
    on_fault: OnFault,
) -> tuple[list[Overpass], int]:
    """In order of time, and how many more were left out for not being surface reflectance.

    `keys` gives the bands of assets. `on_fault` is told of each item or product that is broken.
    """
    wanted = footprint(window, LONLAT)
    catalogues = {source: _catalogue(source) for source in sources}
    readers = [*_product_readers([s for s in sources if not catalogues[s]], period)]
    for catalogue in filter(None, catalogues.values()):
        found = search(catalogue, bounds_in_degrees(window), period, collections)
        readers += [partial(_from_item, item, keys, wanted, period) for item in found]
    granules = []
    for read in readers:
        try:
            granule = read()
        except InputError as error:
            on_fault(error)
            continue
        if granule and _is_within(granule.identity.date, period):
            granules.append(replace(granule, ground=granule.ground & wanted))
    longitude = wanted.representative_point().x
    days: dict[tuple[datetime.date, str], list[Granule]] = {}
    for granule in granules:
        if granule.ground.area:
            days.setdefault((_local_day(granule, longitude), granule.sensor), []).append(granule)
    passes = [Overpass(day, _one_version(days[day, sensor])) for day, sensor in sorted(days)]
    # Top-of-atmosphere dates among the others would be steps in the series.
    surface = {each.granules[0].kind for each in passes if each.granules[0].is_surface}
    kept = [
        each
        for each in passes
        if each.granules[0].is_surface is not False or each.granules[0].kind not in surface
    ]
    return kept, len(passes) - len(kept)


def parse_period(dates: "str | Sequence[datetime.date | str | None] | None") -> Period:
    """From text such as 2024-04-01/2024-09-30, 2024-04 or 2024-04-01/.., or from a pair."""
    if dates is None:
        return None, None
    ends = dates.split("/") if isinstance(dates, str) else [str(end or "")[:10] for end in dates]
    try:
        first, last = ends * 2 if len(ends) == 1 else ends
        start, end = _span(first)[0], _span(last)[1]
    except (ValueError, OverflowError):
        raise UsageError(
            f"--dates {dates}", "not a period", "give one such as 2024-04-01/2024-09-30"
        ) from None
    if start and end and start > end:
        raise UsageError(f"--dates {dates}", "ends before it starts", "swap the dates")
    return start, end


def _span(text: str) -> Period:
    """The first and last day of a year, a month or a day."""
    if (text := text.strip()) in ("", ".."):
        return None, None
    if not re.fullmatch(r"\d{4}(-\d\d)?", text):
        return (day := datetime.date.fromisoformat(text)), day
    first = datetime.date.fromisoformat(f"{text}-01-01"[:10])
    after = first + datetime.timedelta(366 if len(text) == 4 else 31)
    return first, after.replace(day=1) - datetime.timedelta(1)


def _is_within(date: datetime.date | None, period: Period) -> bool:
    return date is not None and (period[0] or date) <= date <= (period[1] or date)


def _catalogue(source: str) -> str | None:
    """None for products. A folder may hold either."""
    if is_folder(source):
        files = (Path(source) / name for name in _CATALOGUE_FILES)
        others = (file for file in files if file.is_file() and not job_of(file))
        return next((str(file.absolute()) for file in others), None)
    return source if is_stac(source) or is_virtual(source) else None


def _product_readers(
    sources: Sequence[str], period: Period
) -> Iterator[Callable[[], Granule | None]]:
    """Level-1 of an acquisition whose Level-2 is there only lends its pan band, from any folder."""
    roots = [str(Path(source).absolute()) for source in sources]
    names = {
        product.source: product.identity | identify(source_stem(product.source))
        for root in roots
        for product in _products(root)
    }
    pans = {
        str(file): identify(file.name)
        for root in map(Path, roots)
        for file in sorted(root.rglob("L*_[Bb]8.[Tt][Ii][Ff]"))
        if "/." not in f"/{file.relative_to(root).as_posix()}"
    }
    level_1 = {source: named for source, named in (pans | names).items() if named.level == 1}
    level_2 = [named for named in names.values() if named.level == 2]
    for product, named in names.items():
        is_spare = named.level == 1 and any(map(named.same_acquisition, level_2))
        if not is_spare and (not named.product_id or _is_within(named.date, period)):
            donors = (source for source, other in level_1.items() if named.same_acquisition(other))
            takes_pan = named.level == 2 and named.instrument is OLI
            yield partial(_from_product, product, named, next(donors, None) if takes_pan else None)


def _products(source: str) -> list[Product]:
    if is_folder(source):
        return [*products_under(source, sentinel2=False), *products_under(source, sentinel2=True)]
    return [Product(found, Identity()) for found in find_products(source)]


def _from_product(source: str, named: Identity, pan_donor: str | None) -> Granule:
    is_sentinel2 = named.instrument is MSI
    try:
        scene = (open_sentinel2 if is_sentinel2 else open_scene)(source)
    except InputError as first:  # its name may not tell the sensor
        try:
            scene, is_sentinel2 = open_sentinel2(source), True
        except InputError:
            raise first from None
        if max(scene.grid.pixel_metres) >= _FINEST_LANDSAT_METRES:
            raise
    with scene:
        if scene.date is None:
            remedy = "put the acquisition date in its name, as in scene_20200710.tif"
            raise InputError(source, "has no date", remedy)
        is_sentinel2 |= max(scene.grid.pixel_metres) < _FINEST_LANDSAT_METRES
        known = identify(scene.product_id or "") | identify(scene.sensor or "", "the scene")
        pan_donor = None if scene.pan else pan_donor
        tile = re.search(r"(?:^|[_.])T(\d\d[A-Z]{3})", scene.product_id or "")
        identity = Identity(
            SENTINEL_2 if is_sentinel2 else None,
            scene.date,
            place=tile[1] if tile else None,
            clock=scene.time.time() if scene.time else None,
        )
        return Granule(
            source,
            scene.product_id or public_name(source),
            SENTINEL2 if is_sentinel2 else LANDSAT,
            identity | known,
            None if scene.level is None else scene.level == "surface",
            footprint(scene.grid, LONLAT),
            f"{known.baseline or 0:04} {(scene.product_id or '')[-15:]}",
            (*scene.stamps(), *(stamps_of(pan_donor) if pan_donor else ())),
            pan_donor,
        )


def _from_item(
    document: Document, keys: Mapping[str, str], wanted: Geometry, period: Period
) -> Granule | None:
    """None for an item of another place, time or mission, and for one of our own results."""
    with checked(document.location):
        facts, geometry = document.content["properties"], document.content["geometry"]
        ground = shapely.make_valid(shapely.geometry.shape(geometry)) if geometry else wanted
        moment = facts.get("datetime") or facts["start_datetime"]
        day = datetime.datetime.fromisoformat(moment).date()
    if JOB in facts or not ground.intersects(wanted) or not _is_within(day, period):
        return None
    item = StacItem.of(document, keys)
    identity = item.identity
    if identity.instrument in (None, MSS):
        return None
    if not any(band in item.assets for band in (*Band, PAN)):
        if "lwir" in " ".join(item.assets):  # the USGS lists surface temperature apart
            return None
        cause = f"none of its assets is known as a band ({', '.join(item.assets)})"
        raise InputError(item.id, redacted(cause), "name each with --asset, as in --asset red=KEY")
    addresses = (unsigned(asset.href) for asset in item.assets.values() if asset.name.band)
    return Granule(
        item,
        item.id,
        SENTINEL2 if identity.instrument is MSI else LANDSAT,
        identity,
        None if identity.level is None else identity.level == 2,
        ground,
        item.version,
        (*item.stamps(), *(address.rpartition("?")[2] for address in addresses)),
    )


def _local_day(granule: Granule, longitude: float) -> datetime.date:
    time, date = granule.identity.time, granule.identity.date
    assert date is not None
    # Midnight stands for an unknown time.
    if time is None or time.time() == datetime.time():
        return date
    return (time + datetime.timedelta(hours=longitude / 15)).date()


def _one_version(granules: Sequence[Granule]) -> tuple[Granule, ...]:
    """The highest level and the latest processing of each row or tile."""
    ranked = sorted(granules, key=lambda each: (bool(each.is_surface), each.version), reverse=True)
    kept: list[Granule] = []
    for granule in ranked:
        place = granule.identity.place
        rivals = [other.ground for other in kept if place and other.identity.place == place]
        is_covered = (shapely.union_all(rivals) & granule.ground).area >= (
            _SAME_GROUND * granule.ground.area
        )
        if not is_covered and not (ranked[0].is_surface and granule.is_surface is False):
            kept.append(_with_pan(granule, ranked))
    return tuple(sorted(kept, key=lambda each: (-round(each.ground.area, 9), each.name)))


def _with_pan(granule: Granule, others: Sequence[Granule]) -> Granule:
    if not isinstance(granule.source, StacItem) or PAN in granule.source.assets:
        return granule
    for other in others:
        donor = other.source
        is_same = granule.identity.same_acquisition(other.identity)
        if is_same and isinstance(donor, StacItem) and PAN in donor.assets:
            return replace(granule, pan_donor=donor, stamps=(*granule.stamps, donor.id))
    return granule
