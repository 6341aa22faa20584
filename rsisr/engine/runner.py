"""The one tile loop. Each of a few threads reads, predicts, places and writes whole tiles."""

from collections import Counter
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass, field
from itertools import compress
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from rsisr.arguments import OnProgress, no_progress
from rsisr.engine import stages
from rsisr.engine.guides import DateGuide, Guide
from rsisr.engine.inputs import TileInput, TileReader
from rsisr.engine.layers import (
    BandLayer,
    ClassLayer,
    Encoding,
    Prediction,
)
from rsisr.engine.model import Model
from rsisr.engine.tiles import Piece, Placement, Tile
from rsisr.grids.arrays import Mask, enclosing
from rsisr.grids.box import Box
from rsisr.grids.grid import Grid
from rsisr.grids.tiles import occupied_part, plan_tiles
from rsisr.nets import kernels, ringing
from rsisr.nets.hardware import own_settings, usable_cores, use_threads
from rsisr.nets.linear import MARGIN
from rsisr.readers import Scene
from rsisr.writers.sinks import IMAGE, QA, ROUTES, UNCERTAINTY, ArraySink, Sink

if TYPE_CHECKING:
    from rsisr.grids.area import Area

# Whole tiles on separate cores scale better than one tile on many; past this, memory costs more.
_MOST_WORKERS = 8
# Input pixels of further halo, for the stages after a model that has little or none to spare.
_STAGE_REACH, _GUIDE_REACH = 9, 2
_NO_ROUTE = 255
_ROUTE_COLOURS = {0: (68, 119, 170, 255), 1: (238, 204, 68, 255), 2: (204, 51, 17, 255)}


@dataclass(frozen=True)
class Settings:
    encoding: Encoding | None = None  # by default the input's
    position: Grid | None = None  # where the scene lies, if a shift was measured
    area: "Area | None" = None  # output pixels that it does not touch are nodata
    window: Box | None = None  # of the output grid: only the tiles that reach it are run
    strength: float = 1.0  # the share of the correction to cubic that is applied
    mask_clouds: bool = False
    route: str | None = None  # that every patch takes
    # Attention sees a whole tile, so only whole tiles give a part the values of the whole run.
    whole_tiles: bool = True
    tile_size: int | None = None
    batch_size: int | None = None
    threads: int | None = None


_DEFAULTS = Settings()


@dataclass
class Report:
    routes: Counter[str] = field(default_factory=Counter)  # patches with a valid pixel
    # Valid input pixels: all of them, and those that each guide of another date covers.
    pixels: int = 0
    guided: Counter[DateGuide] = field(default_factory=Counter)

    def __iadd__(self, other: "Report") -> "Report":
        self.routes += other.routes
        self.guided += other.guided
        self.pixels += other.pixels
        return self


def run(
    scene: Scene,
    guides: Sequence[Guide],
    model: Model,
    grid: Grid,
    sinks: Mapping[str, Sink],
    settings: Settings = _DEFAULTS,
    progress: OnProgress = no_progress,
) -> Report:
    """Upscale `scene` onto `grid`, and give each sink the windows that it lacks of its layer."""
    job = _Run(scene, guides, model, grid, settings)
    boxes = [tile.box for tile in job.tiles]
    pending = {name: set(s.begin(job.layers[name].spec(grid), boxes)) for name, s in sinks.items()}
    todo = [
        (tile, {name: sink for name, sink in sinks.items() if tile.number in pending[name]})
        for tile in job.tiles
    ]
    # A resumed run reads its finished tiles again, if the report counts anything in them.
    todo = [
        (tile, waiting)
        for tile, waiting in todo
        if waiting or model.recipe.routes or job.reader.dates
    ]
    size = settings.batch_size or model.default_batch
    batches = [todo[start : start + size] for start in range(0, len(todo), size)]
    threads = settings.threads or usable_cores()
    workers = max(1, min(threads, len(batches), _MOST_WORKERS))
    total = sum(tile.core.area for tile in job.tiles)
    done, report = total - sum(tile.core.area for tile, _ in todo), Report()
    progress(done, total)
    pool = ThreadPoolExecutor(workers, initializer=use_threads, initargs=(threads // workers,))
    with own_settings():
        try:
            running = {pool.submit(job.render, batch): batch for batch in batches}
            for future in as_completed(running):
                report += future.result()
                done += sum(tile.core.area for tile, _ in running[future])
                progress(done, total)
        finally:
            pool.shutdown(cancel_futures=True)
    return report


def to_array(
    scene: Scene, guides: Sequence[Guide], model: Model, grid: Grid, settings: Settings = _DEFAULTS
) -> ArraySink:
    """The image, in memory."""
    sink = ArraySink()
    run(scene, guides, model, grid, {IMAGE: sink}, settings)
    return sink


def workload(scene: Scene, model: Model, grid: Grid, settings: Settings) -> tuple[int, bool]:
    """The total of `run`'s progress, and whether any valid pixel lands on the grid."""
    job = _Run(scene, (), model, grid, settings)

    def shows(tile: Tile) -> bool:
        if not (valid := scene.read(tile.core)[1]).any():
            return False
        piece = job.placement.piece(tile)
        return bool((piece.pick(valid) & (True if piece.owned is None else piece.owned)).any())

    return sum(tile.core.area for tile in job.tiles), any(map(shows, job.tiles))


class _Work(NamedTuple):
    """A tile that has been read."""

    tile: Tile
    piece: Piece
    inside: Mask | None  # of the piece
    valid: Mask  # of the core
    given: TileInput
    sinks: Mapping[str, Sink]


class _Run:
    def __init__(
        self, scene: Scene, guides: Sequence[Guide], model: Model, grid: Grid, settings: Settings
    ) -> None:
        self.scene, self.model, self.grid, self.settings = scene, model, grid, settings
        network, recipe = model.network, model.recipe
        self.reader = reader = TileReader(scene, guides, settings.mask_clouds)
        self.placement = Placement(settings.position or scene.grid, grid, recipe)
        spare = self.placement.spare + _GUIDE_REACH * bool(reader.dates)
        self.halo = network.halo(spare if recipe.sharpens else spare + _STAGE_REACH)
        size = -(-(settings.tile_size or recipe.tile_size) // network.multiple) * network.multiple
        cores = plan_tiles(scene.grid, size, network.multiple)
        self.tiles = self.placement.tiles(cores, settings.window)
        route = recipe.routes.index(settings.route) if settings.route else None
        self.upscale = stages.Upscaling(reader, model, route, self.halo)
        self.stages: list[stages.Stage] = []
        if reader.dates:
            self.stages.append(stages.GuideFusion(reader, model))
        if scene.further:
            self.stages.append(stages.FurtherBands(reader, model))
        # Cubic alone stays exactly what GDAL would give.
        self.zero = self._zero() if recipe.metres and (recipe.sharpens or reader.dates) else None
        self.image = BandLayer(scene, settings.encoding or Encoding.of(scene))
        self.errors = BandLayer(scene, self.image.encoding.of_errors())
        self.layers: dict[str, BandLayer | ClassLayer] = {IMAGE: self.image}
        self.layers[UNCERTAINTY] = self.errors
        if scene.qa:
            self.layers[QA] = ClassLayer("QA", scene.qa.dtype, scene.qa.nodata)
        if recipe.routes:
            kind = np.dtype("uint8"), _NO_ROUTE, recipe.routes, _ROUTE_COLOURS
            self.layers[ROUTES] = ClassLayer("route", *kind)

    def _zero(self) -> Tensor:
        """The least value of each band that is not negative reflectance."""
        lines = self.scene.reflectance_lines
        zeros = [-lines[row][1] / lines[row][0] if lines else 0 for row in self.reader.sources]
        zero = torch.tensor(zeros, dtype=torch.float64)
        return (zero if self.scene.dtype.kind == "f" else zero.ceil()).float().to(self.model.device)

    @torch.inference_mode()
    def render(self, batch: Sequence[tuple[Tile, Mapping[str, Sink]]]) -> Report:
        works, report = [], Report()
        for tile, sinks in batch:
            area, unread = self.settings.area, dict(sinks)
            inside = area.mask_on(self.grid.cropped(tile.box)) if area else None
            if self.scene.qa and QA in sinks:  # it has values under cloud that is masked, too
                codes, known = self.scene.qa.read(tile.core)
                piece = self.placement.piece(tile)
                pixels = self.layers[QA].masked(codes, piece, known, inside)
                unread.pop(QA).write(tile.number, pixels, piece.owned)
            if work := self._read(tile, inside, unread):
                works.append(work)
            else:
                for sink in unread.values():
                    sink.skip(tile.number)
        for work, layers in zip(works, self.model.in_batches(self._compute, works), strict=True):
            report += self._write(work, layers)
        return report

    def _read(self, tile: Tile, inside: Mask | None, sinks: Mapping[str, Sink]) -> _Work | None:
        """None for a tile that has nothing to show."""
        network = self.model.network
        if inside is not None and not inside.any():
            return None
        valid = self.reader.valid(tile.core)
        if not valid.any():
            return None
        piece, used = self.placement.piece(tile), tile.core
        if not self.model.on_gpu:  # which gains more from tiles of one shape
            step = self.model.crop_step
            used = occupied_part(tile.core, valid, step)
            if network.is_local or not self.settings.whole_tiles:
                under = enclosing(piece.rows // step, piece.columns // step)
                used &= under.scaled(step).moved(tile.core.top, tile.core.left)
            if used.is_empty:
                return None
        given = self.reader.read(used.padded(self.halo), self.halo)
        return _Work(tile, piece, inside, valid, given, sinks)

    def _compute(self, works: Sequence[_Work]) -> list[dict[str, NDArray[Any]]]:
        """All that runs on the device. Bands come back placed and encoded, classes as they are."""
        found: list[dict[str, NDArray[Any]]] = []
        needs_image = [bool(work.sinks.keys() & {IMAGE, UNCERTAINTY}) for work in works]
        predictions = iter(self.upscale([w.given for w in compress(works, needs_image)]))
        for work, is_needed in zip(works, needs_image, strict=True):
            if not is_needed:
                found.append(self.upscale.layers_alone(work.given))
                continue
            prediction = next(predictions)
            for stage in self.stages:
                stage(work.given, prediction)
            if UNCERTAINTY in work.sinks:
                stages.ErrorEstimate(self.reader, self.model)(work.given, prediction)
                prediction.layers[UNCERTAINTY] = self._placed_errors(
                    work, prediction.layers[UNCERTAINTY]
                )
            found.append(prediction.layers | {IMAGE: self._placed_image(work, prediction)})
        return found

    def _placed_errors(self, work: _Work, sigma: Tensor) -> NDArray[Any]:
        """Their logarithm is what is interpolated, so that they stay positive."""
        rows, columns = np.subtract(self.placement.phase, self.model.network.phase)
        logs = functional.pad(sigma.log(), [kernels.LANCZOS_REACH] * 4)
        placed = self._placed(work, kernels.shift(logs, rows, columns)).exp()
        return self.errors.encoding.encode(placed).cpu().numpy()

    def _placed_image(self, work: _Work, prediction: Prediction) -> NDArray[Any]:
        pixels, placement = self.model.tensor(work.given.shown), self.placement
        phases = self.model.network.phase, placement.phase
        image = stages.rephased(prediction.image, pixels, *phases, self.settings.strength)
        if self.zero is not None:
            ringing.lift_negatives(image, pixels, self.zero)
        placed = self._placed(work, image)
        # Interpolation undershoots a little too.
        zero = None if placement.mapping.whole_offset else self.zero
        if zero is not None and (ringing.least_values(placed) < zero).any():
            floor = ringing.floor_of(pixels, zero).cpu().numpy()
            placed = placed.maximum(self._picked(work, floor, work.given.box.padded(-MARGIN)))
        if work.given.saturated is not None:
            kept = self._picked(work, work.given.saturated, work.given.context)
            placed = torch.where(kept.isnan(), placed, kept)
        if (rows := self.reader.written) != list(range(len(placed))):
            placed = placed.permute(1, 2, 0)[..., rows].permute(2, 0, 1)
        return self.image.encoding.encode(placed).cpu().numpy()

    def _placed(self, work: _Work, image: Tensor) -> Tensor:
        core, used = work.tile.core, work.given.box.padded(-self.halo)
        if used != core:
            top, left, bottom, right = np.abs(np.subtract(core, used)) * self.placement.scale
            # With the bands last, as they lie in memory.
            image = functional.pad(image.permute(1, 2, 0), (0, 0, left, right, top, bottom))
            image = image.permute(2, 0, 1)
        return self.placement.resample(image, core.padded(self.halo - MARGIN), work.piece)

    def _picked(self, work: _Work, values: NDArray[Any], held: Box) -> Tensor:
        return self.model.tensor(work.piece.pick(_on_core(values, held, work.tile.core)))

    def _write(self, work: _Work, layers: Mapping[str, NDArray[Any]]) -> Report:
        tile, given, used = work.tile, work.given, work.given.box.padded(-self.halo)
        inner = used.within(tile.core)
        report = Report(pixels=int(work.valid[inner].sum()))
        for window in (window for slot in given.dates for window in slot):
            weight = window.weight[0][used.within(given.context)]
            report.guided[window.guide] = round(float(weight[work.valid[inner]].sum()))
        for name, values in layers.items():
            layer, valid = self.layers[name], work.valid
            if isinstance(layer, ClassLayer):
                values = _on_core(values, given.box.padded(-MARGIN), tile.core)
                report.routes += self._count(values[inner], valid[inner], layer.legend)
            elif self.scene.further:
                valid = valid & _on_core(given.valid[self.reader.written], given.context, tile.core)
            else:
                valid = valid[None]
            if name in work.sinks:
                pixels = layer.masked(values, work.piece, valid, work.inside)
                work.sinks[name].write(tile.number, pixels, work.piece.owned)
        return report

    def _count(self, classes: NDArray[Any], valid: Mask, legend: Sequence[str]) -> Counter[str]:
        patch = self.model.network.multiple
        used = valid.reshape(len(valid) // patch, patch, -1, patch).any((1, 3))
        return Counter(legend[index] for index in classes[::patch, ::patch][used])


def _on_core(values: NDArray[Any], held: Box, core: Box) -> NDArray[Any]:
    """An array that covers `held`, cut or padded with zeros to `core`."""
    shared, found = held & core, np.zeros((*values.shape[:-2], *core.shape), values.dtype)
    found[..., *shared.within(core)] = values[..., *shared.within(held)]
    return found
