"""One scene, from its source to its files. Only a scene with work to do loads torch."""

import time
from collections.abc import Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rsisr.arguments import Input, OnProgress, no_progress
from rsisr.errors import InputError, ModelError, RsisrError, UsageError
from rsisr.jobs import plan
from rsisr.jobs.dates import choose_dates
from rsisr.jobs.plan import Deliverable
from rsisr.jobs.provenance import LAYER_TAG, PREVIEW, STAC_ITEM, job_id, label, made_as, result_tags
from rsisr.jobs.request import SIDE_OUTPUTS, Request, Result
from rsisr.jobs.weights import Weights
from rsisr.readers import Scene
from rsisr.writers.creation import parse_creation_options
from rsisr.writers.publish import clear_leftovers
from rsisr.writers.sinks import CogSink
from rsisr.writers.stac import write_item

if TYPE_CHECKING:
    from rsisr.engine import Report
    from rsisr.jobs.preparation import Prepared

# These come from the options, the weights or the device, so the next scene would fare no better.
FATAL = UsageError, ModelError


@dataclass(frozen=True)
class Task:
    source: Input
    out: Path
    request: Request

    @property
    def outputs(self) -> list[Path]:
        return [self.out, *map(Path, self.request.files(SIDE_OUTPUTS).values())]


def attempt(
    task: Task,
    weights: Weights,
    progress: OnProgress = no_progress,
    turn: AbstractContextManager[object] | None = None,
) -> Result:
    """A scene's own failure is a result. `turn` is held while its tiles take all the cores."""
    try:
        with plan.open_input(task.source, task.request, weights.recipe) as scene:
            return _Job(scene, task.request, weights, progress).run(task.out, turn or nullcontext())
    except FATAL:
        raise
    except RsisrError as error:
        return failed(task, weights, error)
    except Exception as error:
        cause = f"unexpected {type(error).__name__} ({error})"
        failure = RsisrError(label(task.source), cause, "run it again, or report it")
        failure.__cause__ = error
        return failed(task, weights, failure)


def failed(task: Task, weights: Weights, error: RsisrError) -> Result:
    return Result("failed", label(task.source), model=weights.recipe.name, failure=error)


@dataclass
class _Job:
    scene: Scene
    request: Request
    weights: Weights
    progress: OnProgress
    notes: dict[str, str] = field(default_factory=dict)
    report: "Report | None" = None  # of all the grids that were written
    guides: tuple[dict[str, Any], ...] = ()
    empty: set[Path] = field(default_factory=set)  # tiles that meet only the scene's frame
    waited: float = 0.0  # seconds, for the turn

    def run(self, out: Path, turn: AbstractContextManager[object]) -> Result:
        started, scene, request = time.perf_counter(), self.scene, self.request
        recipe = self.weights.recipe
        plan.check_scene(scene, request, recipe)
        self.dates = choose_dates(scene, request.guides)
        self.id = self._identity()
        deliverables = plan.plan_deliverables(scene, out, request, recipe, self.id)
        to_make = [deliverable for deliverable in deliverables if deliverable.missing]
        result = Result("skipped", label(scene.source), model=recipe.name)
        grid = {"grid": _describe_grid(deliverables)}
        if request.dry_run:
            offered = ", ".join(date.describe() for date in self.dates)
            return replace(
                result,
                status="planned" if to_make else "skipped",
                outputs=tuple(deliverable.image for deliverable in to_make or deliverables),
                notes=plan.first_notes(scene, request, recipe)
                | grid
                | ({"guides": f"candidates: {offered}"} if offered else {}),
            )
        if to_make:
            self._make(to_make, turn)
        whole = [each for each in deliverables if each.image not in self.empty]
        if not whole:
            raise InputError(scene.source, "has no valid pixel in any tile", "check the download")
        for deliverable in whole:
            for path in deliverable.paths.values():
                clear_leftovers(path)
        if self.report is not None:
            routes = {name: self.report.routes[name] for name in recipe.routes} or None
            notes, guides = self.notes | grid, self.guides
            paths = (path for each in whole for path in each.paths.values() if path != each.image)
            notes |= {"also": others} if (others := ", ".join(map(str, paths))) else {}
            result = replace(result, status="done", notes=notes, routes=routes, guides=guides)
        seconds = time.perf_counter() - started - self.waited
        return replace(result, outputs=tuple(each.image for each in whole), seconds=seconds)

    def _make(
        self, deliverables: Sequence[Deliverable], turn: AbstractContextManager[object]
    ) -> None:
        from rsisr import engine
        from rsisr.jobs.preparation import prepare

        model = self.weights.load()
        with ExitStack() as closing, ExitStack() as holding_turn:
            prepared = prepare(self.scene, self.request, model.recipe, closing, self.dates)
            prepared.tags |= result_tags(self.scene, self.weights, self.id)
            prepared.tags["RSISR_PRECISION"] = model.precision
            self.notes, sizes = prepared.notes, []
            for each in deliverables:
                grid = each.target.grid
                size, shows = engine.workload(prepared.scene, model, grid, prepared.settings)
                if not shows and each.target.suffix:
                    self.empty.add(each.image)
                    continue
                if not shows:
                    self.notes["warning"] = "no valid pixel of the scene lies on this grid"
                sizes.append((each, size))
            asked = time.perf_counter()
            holding_turn.enter_context(turn)
            self.waited = time.perf_counter() - asked
            self._done, self._total = 0, sum(size for _, size in sizes)
            for each, size in sizes:
                # The next scene's tiles may run while this one's last files are finished.
                self._write(each, prepared, holding_turn if each is sizes[-1][0] else ExitStack())
                self._done += size

    def _write(self, deliverable: Deliverable, prepared: "Prepared", release: ExitStack) -> None:
        from rsisr import engine
        from rsisr.jobs.preview import write_preview

        request, model, grid = self.request, self.weights.load(), deliverable.target.grid
        # Another run of the same job may have made some while this one waited.
        paths = {
            layer: path
            for layer, path in deliverable.missing.items()
            if request.overwrite or made_as(path) != (self.id, layer)
        }
        if not paths:
            return
        creation = parse_creation_options(request.co)
        creation.check_predictor(prepared.encoding.dtype, self.scene.source)
        settings = replace(prepared.settings, area=deliverable.target.mask)
        # Finished blocks are taken up only by a run that would compute the very same ones.
        key, preview = repr((prepared.tags, model.device.type)), paths.pop(PREVIEW, None)
        paths.pop(STAC_ITEM, None)
        with ExitStack() as writing:
            sinks = {
                layer: CogSink(
                    path,
                    prepared.tags | {LAYER_TAG: layer},
                    creation,
                    key,
                    request.overwrite,
                    writing,
                )
                for layer, path in paths.items()
            }
            scene, guides = prepared.scene, prepared.guides
            report = engine.run(scene, guides, model, grid, sinks, settings, self._report)
            release.close()
            if self._identity() != self.id:
                raise InputError(
                    self.scene.source, "an input changed while it was being read", "run it again"
                )
            tags = {"RSISR_GUIDES": prepared.guides_used(report)[0]} if self.dates else {}
            for sink in reversed(sinks.values()):  # once the image is there, so are the layers
                sink.finish(tags)
        if preview:
            write_preview(preview, prepared, model, grid, self.id, request.overwrite)
        if item := deliverable.paths.get(STAC_ITEM):  # also when only a layer was added
            rasters = {k: v for k, v in deliverable.paths.items() if k not in (PREVIEW, STAC_ITEM)}
            is_ours = made_as(item)[0] == self.id
            write_item(item, rasters, self.scene.sensor, request.overwrite or is_ours)
        if self.report is not None:
            report += self.report
        self.report = report
        if self.dates:
            self.notes["guides"], self.guides = prepared.guides_used(report)

    def _identity(self) -> str:
        guides = [date.stamps() for date in self.dates]
        return job_id(self.scene, self.request, self.weights, guides)

    def _report(self, done: int, _: int) -> None:
        self.progress(self._done + done, self._total)


def _describe_grid(deliverables: Sequence[Deliverable]) -> str:
    if len(deliverables) > 1:
        return "each Sentinel-2 tile that the scene touches"
    target = deliverables[0].target
    return f"{target.grid.width} × {target.grid.height} pixels, {target.description}"
