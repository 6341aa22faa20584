"""A scene's tiles for one output grid, and what the network is given of each."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from rsisr.grids.arrays import Mask
from rsisr.grids.box import Box
from rsisr.grids.grid import Grid
from rsisr.grids.resampling import read_gappy
from rsisr.grids.tiles import occupied_part, plan_tiles
from rsisr.jobs.targets import Target
from rsisr.pipeline.encoding import Encoding
from rsisr.pipeline.guidance import Guide
from rsisr.pipeline.options import Options
from rsisr.pipeline.placement import Piece, Placement
from rsisr.pipeline.predictor import Predictor, Setting, TileInput
from rsisr.readers import Scene

_CROP_STEP = 32  # a tile is cropped in few enough shapes for their kernels to stay cached


class Tile(NamedTuple):
    number: int
    core: Box  # input pixels
    box: Box  # output pixels


class Loaded(NamedTuple):
    tile: Tile
    piece: Piece
    valid: Mask  # of the core
    shown: Mask | None  # of the piece; None for all of it
    used: Box  # the part of the core that is predicted
    given: TileInput


@dataclass(frozen=True)
class Inputs:
    """A scene and all that has been decided about it."""

    scene: Scene
    grid: Grid  # where the scene lies, after any measured shift
    guide: Guide | None
    encoding: Encoding
    strength: float  # the share of the correction to cubic that is applied


class Tiling:
    def __init__(
        self, inputs: Inputs, target: Target, predictor: Predictor, options: Options
    ) -> None:
        self.inputs, self.target, self.predictor, self.options = inputs, target, predictor, options
        scene, model = inputs.scene, predictor.model
        self.placement = Placement(inputs.grid, target.grid, model.recipe)
        self.halo = model.halo(self.placement.spare)
        unit = scene.reflectance_per_unit if model.classifier or not model.recipe.wrapper else 1.0
        self.setting = Setting(unit, self.placement.phase, inputs.strength)
        size = -(-(options.tile_size or model.recipe.tile_size) // model.multiple) * model.multiple
        placed = (
            (core, self.placement.box(core))
            for core in plan_tiles(scene.grid, size, model.multiple)
        )
        wanted = [(core, box) for core, box in placed if not box.is_empty]
        self.tiles = [Tile(number, *boxes) for number, boxes in enumerate(wanted)]

    def has_pixels(self) -> bool:
        """Whether any valid pixel lands on the target, whose frame may meet only the scene's."""
        for tile in self.tiles:
            if (valid := self.inputs.scene.read(tile.core)[1]).any():
                piece = self.placement.piece(tile.core, tile.box)
                if (piece.pick(valid) & (True if piece.owned is None else piece.owned)).any():
                    return True
        return False

    def load(self, tile: Tile) -> Loaded | None:
        """None for a tile that has nothing to show."""
        scene, guide, box = self.inputs.scene, self.inputs.guide, tile.core.padded(self.halo)
        inside = self.inside_area(tile)
        if inside is not None and not inside.any():
            return None
        pixels, known = scene.read(box)
        valid = known[tile.core.within(box)]
        if self.options.mask_clouds and scene.qa:
            valid = valid & ~scene.qa.unusable(tile.core)
        if not valid.any():
            return None
        used = tile.core
        if not known.all():
            used = self._worth_predicting(tile.core, valid)
            box = used.padded(self.halo)
            pixels, known = read_gappy(scene, box, self.halo)
        piece = self.placement.piece(tile.core, tile.box)
        shown = inside if valid.all() else piece.pick(valid) & (True if inside is None else inside)
        routes = self.predictor.route(pixels, self.setting.unit, self.options.route)
        pan = guide.read(box, known, self.halo) if guide else ()
        return Loaded(tile, piece, valid, shown, used, TileInput(pixels, routes, *pan))

    def inside_area(self, tile: Tile) -> Mask | None:
        area = self.target.mask
        return area.mask_on(self.target.grid.cropped(tile.box)) if area else None

    def _worth_predicting(self, core: Box, valid: Mask) -> Box:
        """A GPU gains more from tiles of one shape, and a map of routes covers whole tiles."""
        model = self.predictor.model
        if self.predictor.on_gpu or model.classifier:
            return core
        return occupied_part(core, valid, math.lcm(_CROP_STEP, model.multiple))
