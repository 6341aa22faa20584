"""A series' folder, and what must stay the same from one run to the next."""

import hashlib
import os
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import msgspec
import numpy as np
import shapely
from affine import Affine
from rasterio.crs import CRS

from rsisr.bands import Band
from rsisr.errors import GridError, InputError, OutputError
from rsisr.grids.area import Area
from rsisr.grids.footprint import polygons_of, reprojected
from rsisr.grids.grid import Grid, covering_box
from rsisr.grids.projection import LONLAT, UTM_NORTH, UTM_SOUTH
from rsisr.jobs.provenance import made_as
from rsisr.jobs.series.crops import Crop, Site
from rsisr.jobs.series.granules import LANDSAT, SENTINEL2
from rsisr.versioning import decode_versioned
from rsisr.writers.publish import output_errors, published
from rsisr.writers.sinks import IMAGE, UNCERTAINTY

FORMAT_VERSION = 1
RECORD, ITEMS, PICTURE, CROPS = "cube.json", "items.json", "ndvi.png", ".crops"
LARGEST_SIDE_METRES = 250_000

GUIDE_DAYS = 180
_GUIDES_A_SIDE = 3
_CLEAR_ENOUGH = 99  # percent of the area, from which a guide needs no stand-in


class Options(msgspec.Struct, frozen=True):
    """What a cube is of. A run with others would make another cube."""

    area: str  # WKT
    area_crs: str
    is_box: bool
    bands: tuple[Band, ...]
    units: str
    model: str
    weights_sha256: str

    @property
    def id(self) -> str:
        return hashlib.sha256(msgspec.json.encode(self)).hexdigest()[:12]


class Gains(msgspec.Struct, frozen=True):
    """Sentinel-2's reflectance ≈ gain × Landsat's + offset."""

    lines: dict[Band, tuple[float, float]]
    pairs: tuple[tuple[str, str], ...]  # that they were fitted on


class Record(msgspec.Struct):
    format_version: int
    options: Options
    uncertainty: bool = False
    reference: str | None = None  # the date that all are registered to
    gains: Gains | None = None
    crops: dict[str, Crop] = {}


@dataclass
class Cube:
    folder: Path
    record: Record

    @classmethod
    def open(cls, folder: Path) -> Self:
        path = folder / RECORD
        try:
            record = decode_versioned(path.read_bytes(), Record, FORMAT_VERSION, InputError, path)
        except (OSError, msgspec.DecodeError) as error:
            remedy = "choose another folder, or start it afresh with rsisr series --overwrite"
            raise InputError(path, f"is not the record of a series ({error})", remedy) from error
        if not all(
            name == crop.name == Path(name).name
            and crop.kind in (LANDSAT, SENTINEL2)
            and name[:1].isdigit()
            for name, crop in record.crops.items()
        ):
            raise InputError(path, "names a date that is none", "start afresh with --overwrite")
        return cls(folder, record)

    @classmethod
    def at(cls, folder: Path, options: Options, overwrite: bool) -> Self:
        """The cube that a run goes on with: the folder's own, or a new one. Nothing is written."""
        if overwrite:
            return cls(folder, Record(FORMAT_VERSION, options))
        if not os.path.lexists(folder / RECORD):
            cube = cls(folder, Record(FORMAT_VERSION, options))
            if os.path.lexists(cube.crops):
                raise OutputError(cube.crops, "it exists", "pass --overwrite to replace it")
        else:
            cube = cls.open(folder)
        names = {"area_crs": "area", "is_box": "area", "weights_sha256": "model"}
        old, new = map(msgspec.structs.asdict, (cube.record.options, options))
        if changed := dict.fromkeys(names.get(key, key) for key in new if new[key] != old[key]):
            raise OutputError(
                folder,
                f"holds a series that differs in {' and '.join(changed)}",
                "choose another --out-dir, or pass --overwrite to replace it",
            )
        for name in (ITEMS, PICTURE):
            cube.check_own(folder / name)
        return cube

    @property
    def crops(self) -> Path:
        return self.folder / CROPS

    @property
    def dates(self) -> list[Crop]:
        """Those that belong to the series, in order of time."""
        return [crop for _, crop in sorted(self.record.crops.items()) if crop.is_kept]

    @property
    def site(self) -> Site:
        options = self.record.options
        shape, crs = shapely.from_wkt(options.area), CRS.from_wkt(options.area_crs)
        return site_of(Area(shape, crs, options.is_box))

    def files(self, crop: Crop) -> dict[str, Path]:
        files = {IMAGE: self.folder / f"{crop.name}.tif"}
        if self.record.uncertainty and crop.kind == LANDSAT:
            files[UNCERTAINTY] = self.folder / f"{crop.name}_{UNCERTAINTY}.tif"
        return files

    def guides(self, crop: Crop, offered: Sequence[Crop] | None = None) -> list[Crop]:
        """On each side the nearest Sentinel-2 dates, as far as the first that is clear."""
        if crop.kind != LANDSAT:
            return []
        near = [
            other
            for other in (self.dates if offered is None else offered)
            if other.kind == SENTINEL2 and abs((other.day - crop.day).days) <= GUIDE_DAYS
        ]
        near.sort(key=lambda other: abs(other.day - crop.day))
        sides = [[o for o in near if (o.day > crop.day) == is_after] for is_after in (False, True)]
        if not all(sides):  # the one side's dates take turns
            sides = [near[::2], near[1::2]]
        chosen = []
        for side in sides:
            clear = (i for i, other in enumerate(side, 1) if other.clear >= _CLEAR_ENOUGH)
            chosen += side[: min(next(clear, len(side)), _GUIDES_A_SIDE)]
        return [other for other in near if other in chosen]

    def job(self, crop: Crop) -> str:
        """Changes when the date's files would, and starts with the cube's id."""
        record = self.record
        facts = [crop.stamp, record.reference, *(guide.stamp for guide in self.guides(crop))]
        gains = record.gains if crop.kind == LANDSAT else None
        digest = hashlib.sha256(msgspec.json.encode([facts, gains]))
        return record.options.id + digest.hexdigest()[:20]

    def missing(self, crop: Crop) -> dict[str, Path]:
        job = self.job(crop)
        return {
            layer: path for layer, path in self.files(crop).items() if made_as(path) != (job, layer)
        }

    def check_own(self, path: Path) -> None:
        """A file of this cube may be brought up to date. Any other is the user's."""
        job = made_as(path)[0] or ""
        if os.path.lexists(path) and not job.startswith(self.record.options.id):
            raise OutputError(
                path, "it exists and is not part of this series", "pass --overwrite to replace it"
            )

    def save(self) -> None:
        with published(self.folder / RECORD, overwrite=True) as partial:
            partial.write_bytes(msgspec.json.format(msgspec.json.encode(self.record), indent=1))

    def clear(self) -> None:
        """Remove the series that the folder held, so that none of its dates stays behind."""
        with output_errors(self.folder):
            try:
                old = Cube.open(self.folder)
            except InputError:
                old = self
            for path in (path for crop in old.dates for path in old.files(crop).values()):
                if (made_as(path)[0] or "").startswith(old.record.options.id):
                    path.unlink()
            for name in (ITEMS, PICTURE):
                (self.folder / name).unlink(missing_ok=True)
            if self.crops.exists():
                shutil.rmtree(self.crops)


def site_of(area: Area) -> Site:
    """On the Sentinel-2 lattice of the UTM zone that the area's centre lies in."""
    polygons = polygons_of(area.shape)
    longitudes, latitudes = shapely.get_coordinates(reprojected(polygons, area.crs, LONLAT)).T
    around = (longitudes - longitudes[0] + 180) % 360 - 180 + longitudes[0]  # past 180° too
    longitude, latitude = ((v.min() + v.max()) / 2 for v in (around, latitudes))
    size = np.ptp(around) * np.cos(np.radians(latitude)), np.ptp(latitudes)
    if max(size) * 111_000 > LARGEST_SIDE_METRES:
        cause = f"the area ({area.describe()}) is over {LARGEST_SIDE_METRES // 1000} km across"
        raise GridError(None, cause, "make a series of each part")
    zone = int((longitude + 180) % 360 // 6) + 1
    crs = CRS.from_epsg((UTM_SOUTH if latitude < 0 else UTM_NORTH) + zone)
    west, south, east, north = shapely.total_bounds(reprojected(polygons, area.crs, crs)) / 10
    lattice = Grid(crs, Affine.scale(10, -10), 1, 1)
    return Site(area, lattice.cropped(covering_box(west, -north, east, -south)))
