"""An overpass judged for cloud, and cut to the area once: as a small local product of its own.

Guides, registration, reruns, scores and datasets all read these crops, and never the source.
"""

import datetime
import math
import re
import shutil
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import Any, Literal

import msgspec
import numpy as np
from numpy.typing import NDArray

from rsisr.bands import CORE_BANDS, Band
from rsisr.errors import InputError
from rsisr.grids.area import Area
from rsisr.grids.arrays import Mask, Raster, Values
from rsisr.grids.box import Box
from rsisr.grids.grid import Grid
from rsisr.grids.lattice import sentinel2_lattice
from rsisr.grids.mapping import PixelMap
from rsisr.grids.tiles import plan_tiles
from rsisr.jobs.plan import require_units
from rsisr.jobs.series.granules import LANDSAT, OpenGranule, Overpass
from rsisr.readers import Layer, QualityLayer, Scene
from rsisr.readers.archive import Entry
from rsisr.readers.assembly import Contents, landsat_scene, sentinel2_scene
from rsisr.readers.bandfiles import band_file
from rsisr.readers.identity import Identity, identify
from rsisr.readers.pixels import Channel, Pixels
from rsisr.readers.rasters import RasterCopy
from rsisr.writers.cog import CogWriter
from rsisr.writers.creation import CreationOptions
from rsisr.writers.publish import hidden_beside, output_errors
from rsisr.writers.spec import RasterSpec

UNIT, NODATA = 1e-4, -32768  # of reflectance, as int16
PIECE = 1024  # pixels

_MARGIN_METRES = 750  # what the models and the guides' regression see beyond the area
_LEAST_SIDE_METRES = 4000  # for co-registration to have ground to go by
_SURVEY_METRES = 30
_FADE_METRES = 1000  # over which one granule gives way to another
_KEPT_OPEN, _SMALL_PIXELS = 8, 1200**2
_PAN = "B8"
_CREATION = CreationOptions(block_shape=(256, 256), overviews=False)


class Crop(msgspec.Struct, frozen=True):
    """What is known of an overpass over the area."""

    name: str
    kind: str
    sensor: str
    day: datetime.date
    time: datetime.datetime | None
    level: Literal["surface", "top of atmosphere"] | None
    granules: tuple[str, ...]
    stamp: str  # of the granules that were on offer
    cloud: float | None  # percent of the part of the area that it covers; None without a QA band
    clear: float  # percent of the whole area
    pixels: int  # of 10 m, in its window
    is_kept: bool = False  # whether it was clear enough for its files to be written

    @property
    def is_small(self) -> bool:
        return self.pixels <= _SMALL_PIXELS

    def folder(self, root: Path) -> Path:
        return root / self.kind / self.name

    def passes(self, max_cloud: float) -> bool:
        return self.clear > 0 and (self.cloud or 0) <= max_cloud

    def open(self, root: Path, bands: Sequence[Band] | None = None) -> Scene:
        """With the core bands, and `bands` as those to write."""
        folder = self.folder(root)
        if not folder.is_dir():
            remedy = "run rsisr series again, with sources and dates that hold it"
            raise InputError(folder, "is missing", remedy)
        version = folder.stat().st_ino, folder.stat().st_mtime_ns
        opener = _open_small if self.is_small else _open
        return opener(self, folder, version, tuple(bands or CORE_BANDS))


def _open(crop: Crop, folder: Path, version: object, bands: tuple[Band, ...]) -> Scene:
    channels, paths = {}, sorted(folder.glob("*.tif"))
    for found in filter(None, (band_file(Entry.at(str(path))) for path in paths)):
        if found.band.band in (None, *CORE_BANDS, *bands):
            channels[found.band.text] = Channel(
                found.band, _copied(found.entry) if crop.is_small else found.entry
            )
    pan = channels.pop(_PAN, None)
    contents = Contents(
        crop.name,
        list(channels.values()),
        Identity(date=crop.day) | identify(paths[0].name if paths else ""),
        pan=Layer(pan.holder.label, partial(Pixels, [pan])) if pan else None,
    )
    scene = (landsat_scene if crop.kind == LANDSAT else sentinel2_scene)(contents, bands)
    return replace(scene, time=crop.time, level=crop.level)


# Neighbouring dates share their guides, and all share the reference. Closing a copy does nothing.
_open_small = lru_cache(maxsize=_KEPT_OPEN)(_open)


def _copied(entry: Entry) -> RasterCopy:
    """Registration reads hundreds of tiny windows, and each call of GDAL has its price."""
    with closing(entry.raster) as file:
        return RasterCopy(file, file.grid.box)


@dataclass(frozen=True)
class Site:
    """The place of a series."""

    area: Area
    grid: Grid  # the Sentinel-2 lattice around it
    has_margin: bool = True

    @property
    def window(self) -> Grid:
        """What is read of each scene."""
        if not self.has_margin:
            return self.grid
        spare = (_LEAST_SIDE_METRES - 10 * min(self.grid.box.shape)) / 2
        return self.grid.cropped(self.grid.box.padded(math.ceil(max(spare, _MARGIN_METRES) / 10)))

    @cached_property
    def survey(self) -> tuple[Grid, Mask]:
        """The grid on which cloud is judged, and the area's pixels on it."""
        grid = sentinel2_lattice(self.window, _SURVEY_METRES)
        if min(grid.box.shape) > 2:
            grid = grid.cropped(grid.box.padded(-1))  # all of it then lies in the window
        return grid, self.area.mask_on(grid)

    @property
    def mask(self) -> Area | None:
        return None if self.area.is_box else self.area


def take_crop(
    overpass: Overpass,
    site: Site,
    bands: Sequence[Band] | None,
    max_cloud: float,
    root: Path | None,
) -> Crop:
    """Its files go under `root`, if one is given and the area is clear enough."""
    with ExitStack() as opened:
        offered = [OpenGranule(each, site.window, bands, opened) for each in overpass.granules]
        used, cloud, clear = _survey(offered, site)
        first = (used or offered)[0].granule
        crop = Crop(
            overpass.name,
            first.kind,
            first.sensor,
            overpass.day,
            first.identity.time,
            {True: "surface", False: "top of atmosphere", None: None}[first.is_surface],
            tuple(each.granule.name for each in used),
            overpass.stamp,
            cloud,
            clear,
            site.window.box.area,
        )
        if not crop.passes(max_cloud):
            return crop
        if root is not None:
            _write([each.scene() for each in used], site.window, crop, root)
        return msgspec.structs.replace(crop, is_kept=True)


def _survey(
    offered: Sequence[OpenGranule], site: Site
) -> tuple[list[OpenGranule], float | None, float]:
    """The granules that are needed, and the cloud and clear ground of the area, in percent."""
    grid, inside = site.survey
    covered, flagged = np.zeros((2, *grid.box.shape), bool)
    used: list[OpenGranule] = []
    is_judged = False
    for granule in offered:
        quality = granule.quality(grid)
        own, cloudy = np.zeros((2, *grid.box.shape), bool)
        for box in plan_tiles(grid, PIECE // 2, 1):
            here = box.within(grid.box)
            if quality:
                own[here], cloudy[here] = quality.read(box)[1], quality.unusable(box)
            else:
                own[here] = _regridded(granule.scene(), grid).read(box)[1]
        is_judged |= quality is not None
        if own.all():  # so the others need not be fetched
            used, covered, flagged = [granule], own, cloudy
            break
        if (own & ~covered).any():
            used, covered, flagged = [*used, granule], covered | own, flagged | cloudy
    seen, hidden = int((covered & inside).sum()), int((flagged & inside).sum())
    cloud = 100 * hidden / max(seen, 1) if is_judged else None
    return used, cloud, 100 * (seen - hidden) / max(int(inside.sum()), 1)


def _write(scenes: Sequence[Scene], window: Grid, crop: Crop, root: Path) -> None:
    """A file a band, each on the lattice that it has in the first scene."""
    for scene in scenes:
        require_units(scene, "a series needs reflectance")
    first, folder = scenes[0], hidden_beside(crop.folder(root), "partial")
    with output_errors(folder):
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
    prefix = first.product_id or f"{crop.kind}_{crop.day:%Y%m%d}"

    def write(
        name: str, like: Grid, read: Callable[[Grid, Box], NDArray[Any]], spec: dict[str, Any]
    ) -> None:
        grid = like.cropped(PixelMap(like, window).source_box(window.box))
        boxes = plan_tiles(grid, PIECE, 1)
        path = folder / f"{re.sub(r'[^A-Za-z0-9_.]', '', prefix)}_{name}.tif"
        with CogWriter(path, RasterSpec(grid, 1, **spec), boxes, _CREATION) as writer:
            for index, box in enumerate(boxes):
                writer.write(index, read(grid, box)[..., None].astype(spec["dtype"]))
            writer.finish()

    reflectance = {"dtype": "int16", "nodata": NODATA, "scales": [UNIT], "offsets": [0.0]}
    for band in first.row_bands:
        layers = [_Clear(_Reflectance(s, band), s.qa) for s in scenes if band in s.row_bands]
        write(band, layers[0].grid, partial(_stored_reflectance, layers, band), reflectance)
    if pans := [_Clear(scene.pan, scene.qa) for scene in scenes if scene.pan]:
        # Rows of one overpass share their calibration.
        spec = {"dtype": "float32", "nodata": 0.0}
        write(_PAN, pans[0].grid, lambda grid, box: _blend(pans, grid, box)[0], spec)
    for flags in ([scene.qa for scene in scenes], [scene.saturation.flags for scene in scenes]):
        if found := [layer for layer in flags if layer]:
            name = found[0].pixels.channels[0].name.quality or ""
            spec = {"dtype": found[0].dtype, "nodata": found[0].nodata}
            write(name, first.grid, partial(_worst_codes, found), spec)
    with output_errors(folder):
        shutil.rmtree(crop.folder(root), ignore_errors=True)
        folder.rename(crop.folder(root))


class _Reflectance:
    """One band of a scene, in steps of `UNIT`."""

    def __init__(self, scene: Scene, band: Band) -> None:
        part = scene.further.get(band, scene)
        assert part.bands and part.scales and part.offsets
        row, pixels = part.bands.index(band), part.pixels
        self.grid, self._scale, self._offset = part.grid, part.scales[row], part.offsets[row]
        # A band file's fill is its own. In a stack, only all the bands together may show it.
        is_apart = len({id(channel.storage) for channel in pixels.channels}) == pixels.count
        alone = Pixels([pixels.channels[row]], pixels.zero, pixels.bounds)
        is_alone = is_apart and (alone.nodatas[0] is not None or alone.dtype.kind == "u")
        self._pixels, self._row = (alone, 0) if is_alone else (pixels, row)

    def read(self, box: Box) -> tuple[Values, Mask]:
        values, valid = self._pixels.read(box)
        return (values[self._row] * (self._scale / UNIT) + self._offset / UNIT) * valid, valid


class _Clear:
    """A band with cloud and shadow as nodata, so that no filter carries them into clear ground."""

    def __init__(self, band: Raster, qa: QualityLayer | None) -> None:
        self.grid, self._band, self._qa = band.grid, band, qa and qa.on(band.grid)

    def read(self, box: Box) -> tuple[Values, Mask]:
        values, valid = self._band.read(box)
        if self._qa:
            valid = valid & ~self._qa.unusable(box)
        return values * valid, valid


def _stored_reflectance(layers: Sequence[Raster], band: Band, grid: Grid, box: Box) -> Values:
    values, valid = _blend(layers, grid, box)
    values = np.rint(values).clip(NODATA + 1, -NODATA - 1)
    if band in (Band.COASTAL, Band.SWIR1, Band.SWIR2):
        values[values == 0] = 1  # such a band is read alone, and then 0 is taken for fill
    return np.where(valid, values, NODATA)


def _blend(layers: Sequence[Raster], grid: Grid, box: Box) -> tuple[Values, Mask]:
    """Where granules overlap, each fades out toward its own edge."""
    if len(layers) == 1:
        values, valid = _regridded(layers[0], grid).read(box)
        return values[0], valid
    from scipy.ndimage import distance_transform_cdt

    fade = math.ceil(_FADE_METRES / min(grid.pixel_metres))
    around = box.padded(fade)
    inner = box.within(around)
    total, weights = np.zeros((2, *box.shape), np.float32)
    for layer in layers:
        values, valid = _regridded(layer, grid).read(around)
        distance = distance_transform_cdt(np.pad(valid, 1))[1:-1, 1:-1][inner].clip(max=fade)
        total += values[0][inner] * distance
        weights += distance
    return total / weights.clip(1), weights > 0


def _worst_codes(layers: Sequence[QualityLayer], grid: Grid, box: Box) -> Values:
    """The first granule's flags, but cloud wherever any has it."""
    merged, known = np.full(box.shape, layers[0].nodata, np.float32), np.zeros(box.shape, bool)
    for layer in layers:
        here = layer.on(grid)
        codes, valid = here.read(box)
        taken = valid & (~known | here.unusable(box)) if known.any() else valid
        merged[taken], known = codes[taken], known | valid
    return merged


def _regridded(raster: Raster, grid: Grid) -> Raster:
    from rsisr.grids.resampling import Regridded  # which loads torch

    return Regridded(raster, grid)
