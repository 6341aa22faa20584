"""Reading a tile: every band with its halo and without gaps, and the guides under it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rsisr.bands import CORE_BANDS, stand_ins
from rsisr.engine.guides import DateGuide, Guide, GuideWindow, PanGuide, read_dates
from rsisr.grids.arrays import Mask, Values
from rsisr.grids.box import Box
from rsisr.grids.grid import Grid
from rsisr.grids.resampling import read_filled
from rsisr.grids.tiles import plan_tiles
from rsisr.nets.stages.detail import CONTEXT
from rsisr.readers import QualityLayer, Scene


class TileInput(NamedTuple):
    """Its rows are the model's bands and then the further ones, as are those of a prediction."""

    box: Box  # what the model is shown. A prediction covers all of it but `MARGIN`
    context: Box  # what the arrays cover, but for the pan band's
    parity: tuple[int, int]  # of the context's corner, on the map
    pixels: Values  # [rows, height, width], with nodata and saturation filled from around
    valid: Mask  # the same shape
    saturated: Values | None  # the values that were, and NaN elsewhere
    pan: Values | None  # [1, 2 × height, 2 × width] of `box`, in the bands' units
    pan_weight: Values | None  # [1, height, width] of `box`, where the pan band has holes
    dates: list[list[GuideWindow]]

    @property
    def shown(self) -> Values:
        return self.pixels[:, *self.box.within(self.context)]

    def part(self, box: Box) -> "TileInput":
        """The same, with the model shown only `box`."""
        pan, weight = self.pan, self.pan_weight
        return self._replace(
            box=box,
            pan=None if pan is None else pan[:, *box.scaled(2).within(self.box.scaled(2))],
            pan_weight=None if weight is None else weight[:, *box.within(self.box)],
        )


class TileReader:
    def __init__(self, scene: Scene, guides: Sequence[Guide], mask_clouds: bool) -> None:
        self.scene, self.qa = scene, scene.qa if mask_clouds else None
        self.pan = next((guide for guide in guides if isinstance(guide, PanGuide)), None)
        self.dates = [guide for guide in guides if isinstance(guide, DateGuide)]
        count, total = scene.band_count, sum(part.band_count for part in scene.parts)
        # The scene's row behind each of a tile's. A core band that it lacks has a stand-in.
        core = stand_ins(CORE_BANDS, scene.bands) if scene.bands else [*range(count)]
        self.sources, self.core_count = [*core, *range(count, total)], len(core)
        own = stand_ins(scene.bands, CORE_BANDS) if scene.bands else core
        rows = [*own, *range(len(core), len(self.sources))]
        self.written = [rows[row] for row in scene.written_rows]

    def lines(self) -> Values:
        """[2, rows, 1, 1]: the scale and offset to reflectance. Unknown scales are estimated."""
        parts = self.scene.parts
        lines = self.scene.reflectance_lines or [
            (part.reflectance_per_unit, 0.0) for part in parts for _ in range(part.band_count)
        ]
        return np.array(lines, np.float32)[self.sources].T[..., None, None]

    def valid(self, box: Box) -> Mask:
        """The pixels that get a result."""
        return _Usable(self.scene, self.qa).read(box)[1]

    def read(self, box: Box, halo: int) -> TileInput:
        scene = self.scene
        context = box.padded(CONTEXT) if self.dates or scene.further else box
        bands: list[Values] = []
        masks: list[Mask] = []
        kept = {}
        for part in scene.parts:
            values, valid = read_filled(_Usable(part, self.qa), context, halo)
            saturated = part.saturated(context, values)
            for row, band in enumerate(values):
                if saturated is not None and (flagged := saturated[row] & valid).any():
                    kept[len(bands)] = np.where(flagged, band, np.nan)
                    band = read_filled(_Usable(part, self.qa, row), context, halo)[0][0]
                bands.append(band)
                masks.append(valid if part is scene else valid & masks[0])
        pixels, valid = (np.stack([rows[i] for i in self.sources]) for rows in (bands, masks))
        originals = None
        if kept:
            none = np.full(context.shape, np.nan, np.float32)
            originals = np.stack([kept.get(row, none) for row in self.sources])
        pan = self.pan.read(box, valid[0][box.within(context)], halo) if self.pan else (None, None)
        dates, parity = [], (0, 0)
        if self.dates:
            scales, offsets = self.lines()
            is_comparable = scene.reflectance_lines and scene.bands == CORE_BANDS
            reflectance = pixels * scales + offsets if is_comparable else None
            dates = read_dates(self.dates, context, valid[0], reflectance)
        if context != box:
            first = plan_tiles(scene.grid.cropped(Box(0, 0, 1, 1)), 2, 2)[0]
            parity = (context.top - first.top) % 2, (context.left - first.left) % 2
        return TileInput(box, context, parity, pixels, valid, originals, *pan, dates)


@dataclass(frozen=True)
class _Usable:
    """A scene without what would ring into its neighbours: masked cloud, or a row's saturation."""

    scene: Scene
    qa: QualityLayer | None
    row: int | None = None

    @property
    def grid(self) -> Grid:
        return self.scene.grid

    def read(self, box: Box) -> tuple[Values, Mask]:
        values, valid = self.scene.read(box)
        if self.qa:
            valid = valid & ~self.qa.unusable(box)
        if self.row is None:
            return values, valid
        saturated = self.scene.saturated(box, values)
        return values[self.row], valid if saturated is None else valid & ~saturated[self.row]
