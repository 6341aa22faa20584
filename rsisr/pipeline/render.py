"""A scene's tiles, each read, predicted, placed and compressed by one of a few threads."""

from collections import Counter
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rsisr.grids.box import Box
from rsisr.grids.grid import Grid
from rsisr.grids.tiles import plan_tiles
from rsisr.nets.hardware import usable_cores
from rsisr.nets.recipe import ROUTES
from rsisr.nets.wrapper import MARGIN
from rsisr.output.cog import CogWriter
from rsisr.output.spec import as_records
from rsisr.pipeline.encoding import Encoding
from rsisr.pipeline.guidance import Guide
from rsisr.pipeline.options import OnProgress, Options
from rsisr.pipeline.placement import Piece, Placement
from rsisr.pipeline.plan import Product
from rsisr.pipeline.predictor import Predictor, Setting, TileInput
from rsisr.pipeline.targets import Target
from rsisr.regrid.reading import Mask, read_filled
from rsisr.scenes import Scene

NO_ROUTE = 255

# Whole tiles on separate cores scale better than one tile on many; past this, memory costs more.
_MOST_WORKERS = 8


class Tile(NamedTuple):
    number: int
    core: Box  # input pixels
    box: Box  # output pixels


@dataclass(frozen=True)
class Inputs:
    """A scene and all that has been decided about it."""

    scene: Scene
    grid: Grid  # where the scene lies, after any measured shift
    guide: Guide | None
    encoding: Encoding
    strength: float  # the share of the correction to cubic that is applied


class Renderer:
    def __init__(
        self, inputs: Inputs, target: Target, predictor: Predictor, options: Options
    ) -> None:
        self.inputs, self.target, self.predictor, self.options = inputs, target, predictor, options
        scene, model = inputs.scene, predictor.model
        self.placement = Placement(inputs.grid, target.grid, model.recipe)
        self.halo = model.halo(self.placement.spare)
        needs_units = model.classifier or not model.recipe.wrapper
        self.unit = scene.reflectance_per_unit if needs_units else 1.0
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

    def run(self, writers: Mapping[Product, CogWriter], progress: OnProgress) -> Counter[str]:
        """Give every writer its pending pieces. Returns the patches of each class."""
        pending = {product: set(writer.pending) for product, writer in writers.items()}
        # A resumed run classifies its finished tiles again, for the count.
        counts = bool(self.predictor.model.classifier)
        tiles = [t for t in self.tiles if counts or any(t.number in p for p in pending.values())]
        threads = self.options.threads or usable_cores()
        size = self.options.batch_size or self.predictor.default_batch
        batches = [tiles[start : start + size] for start in range(0, len(tiles), size)]
        workers = max(1, min(threads, len(batches), _MOST_WORKERS))
        total = sum(tile.core.area for tile in self.tiles)
        done, routes = total - sum(tile.core.area for tile in tiles), Counter[str]()
        progress(done, total)
        callers_threads = torch.get_num_threads()
        pool = ThreadPoolExecutor(workers, initializer=_use_threads, initargs=(threads // workers,))
        try:
            jobs = {pool.submit(self._batch, batch, writers, pending): batch for batch in batches}
            for job in as_completed(jobs):
                routes += job.result()
                done += sum(tile.core.area for tile in jobs[job])
                progress(done, total)
        finally:
            pool.shutdown(cancel_futures=True)
            torch.set_num_threads(callers_threads)
        return routes

    def _batch(
        self,
        tiles: Sequence[Tile],
        writers: Mapping[Product, CogWriter],
        pending: Mapping[Product, set[int]],
    ) -> Counter[str]:
        counts = Counter[str]()
        waiting: list[tuple[Tile, Piece, Mask | None, TileInput]] = []
        with torch.inference_mode():
            for tile in tiles:
                open_writers = {key: w for key, w in writers.items() if tile.number in pending[key]}
                if "qa" in open_writers:
                    self._write_qa(tile, open_writers.pop("qa"))
                if (found := self._read(tile)) is None:
                    for writer in open_writers.values():
                        writer.skip(tile.number)
                    continue
                piece, valid, shown, tile_input = found
                if tile_input.routes is not None:
                    classes = self._classes(tile_input.routes, valid, counts)
                    if "routes" in open_writers:
                        image = np.where(
                            True if shown is None else shown, piece.pick(classes), NO_ROUTE
                        )
                        writers["routes"].write(tile.number, image[..., None], piece.owned)
                if "result" in open_writers:
                    waiting.append((tile, piece, shown, tile_input))
            tile_inputs = [tile_input for *_, tile_input in waiting]
            setting = Setting(self.unit, self.placement.phase, self.inputs.strength)
            results = self.predictor.predict(tile_inputs, setting)
            for (tile, piece, shown, _), result in zip(waiting, results, strict=True):
                self._write_result(tile, piece, shown, result, writers["result"])
        return counts

    def _read(self, tile: Tile) -> tuple[Piece, Mask, Mask | None, TileInput] | None:
        """The piece, the valid input and output pixels (None for all), and the network's input."""
        scene, guide, box = self.inputs.scene, self.inputs.guide, tile.core.padded(self.halo)
        inside = self._inside_area(tile)
        if inside is not None and not inside.any():
            return None
        pixels, known = read_filled(scene, box, self.halo)
        valid = known[tile.core.within(box)]
        if self.options.mask_clouds and scene.qa:
            valid = valid & ~scene.qa.unusable(tile.core)
        if not valid.any():
            return None
        piece = self.placement.piece(tile.core, tile.box)
        shown = inside if valid.all() else piece.pick(valid) & (True if inside is None else inside)
        routes = self.predictor.route(pixels, self.unit, self.options.route)
        pan = guide.read(box, known, self.halo) if guide else ()
        return piece, valid, shown, TileInput(pixels, routes, *pan)

    def _inside_area(self, tile: Tile) -> Mask | None:
        area = self.target.mask
        return area.mask_on(self.target.grid.cropped(tile.box)) if area else None

    def _classes(self, routes: Tensor, valid: Mask, counts: Counter[str]) -> np.ndarray:
        """The class of each input pixel of a tile. Patches with a valid pixel are counted."""
        patch = self.predictor.model.multiple
        rim = (self.halo - MARGIN) // patch
        classes = routes[rim:-rim, rim:-rim].numpy().astype(np.uint8)
        used = valid.reshape(len(classes), patch, -1, patch).any((1, 3))
        counts.update(ROUTES[index] for index in classes[used])
        return classes.repeat(patch, 0).repeat(patch, 1)

    def _write_result(
        self, tile: Tile, piece: Piece, shown: Mask | None, result: Tensor, writer: CogWriter
    ) -> None:
        encoding = self.inputs.encoding
        placed = self.placement.resample(result, tile.core.padded(self.halo - MARGIN), piece)
        pixels = self.predictor.download(encoding.encode(placed))
        if shown is not None:
            blank = np.full((1, 1, pixels.shape[-1]), encoding.nodata or 0, pixels.dtype)
            np.copyto(as_records(pixels), as_records(blank), where=~shown)
        writer.write(tile.number, pixels, piece.owned)

    def _write_qa(self, tile: Tile, writer: CogWriter) -> None:
        qa, piece = self.inputs.scene.qa, self.placement.piece(tile.core, tile.box)
        assert qa
        codes, known = qa.read(tile.core)
        image = piece.pick(np.where(known, codes, qa.nodata).astype(qa.dtype))
        if (inside := self._inside_area(tile)) is not None:
            image[~inside] = qa.nodata
        writer.write(tile.number, image[..., None], piece.owned)


def _use_threads(count: int) -> None:
    torch.get_num_threads()  # or torch's set-up on this thread's first operation would undo it
    torch.set_num_threads(count)
