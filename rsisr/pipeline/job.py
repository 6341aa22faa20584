"""One scene, from its source to its files. Only a scene with work to do loads torch."""

import time
from collections import Counter
from collections.abc import Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from rsisr.arguments import OnProgress, Source, no_progress
from rsisr.errors import InputError
from rsisr.nets.recipe import ROUTES
from rsisr.pipeline.options import Options, Result
from rsisr.pipeline.plan import Deliverable, check_routes, has_routes, open_input, plan_deliverables
from rsisr.pipeline.provenance import JOB_TAG, job_id, made_by, result_tags
from rsisr.pipeline.weights import Weights
from rsisr.readers import Scene
from rsisr.writers.publish import clear_leftovers

if TYPE_CHECKING:
    from rsisr.pipeline.predictor import Predictor


def upscale_scene(
    source: Source,
    out: Path,
    options: Options,
    model: "Weights | Predictor",
    progress: OnProgress = no_progress,
    turn: AbstractContextManager[object] | None = None,
) -> Result:
    """`turn` is held from the first tile to the last: the part that takes all the cores."""
    started, recipe = time.perf_counter(), model.recipe
    check_routes(options, recipe)
    with open_input(source, options, recipe) as scene:
        job = job_id(scene, options, model.sha256)
        deliverables = plan_deliverables(scene, out, options, recipe, job)
        to_make = [deliverable for deliverable in deliverables if not deliverable.is_finished]
        result = Result("skipped", scene.source, model=recipe.name)
        if options.dry_run:
            outputs = tuple(deliverable.paths["result"] for deliverable in to_make or deliverables)
            return replace(result, status="planned" if to_make else "skipped", outputs=outputs)
        making = _Making(scene, options, result_tags(scene, recipe.name, model.sha256, job))
        if to_make:
            predictor = model.load() if isinstance(model, Weights) else model
            making.run(to_make, predictor, progress, turn or nullcontext())
        whole = [each for each in deliverables if each.paths["result"] not in making.empty]
        if not whole:
            raise InputError(scene.source, "has no valid pixel in any tile", "check the download")
        for deliverable in whole:
            path, preview = deliverable.paths["result"], deliverable.preview
            if preview and (path in making.written or not preview.exists()):
                from rsisr.pipeline.preview import write_preview

                write_preview(scene, path, preview, recipe)
            for file in filter(None, [*deliverable.paths.values(), preview]):
                clear_leftovers(file)
    if making.written:
        notes = making.notes | {"grid": _describe_grid(deliverables)}
        result = replace(result, status="done", notes=notes)
        if has_routes(recipe):
            result = replace(result, routes={route: making.routes[route] for route in ROUTES})
    outputs = tuple(deliverable.paths["result"] for deliverable in whole)
    return replace(result, outputs=outputs, seconds=time.perf_counter() - started - making.waited)


class _Making:
    """Writes a scene's unfinished files, and keeps what there is to tell about them."""

    def __init__(self, scene: Scene, options: Options, tags: dict[str, str]) -> None:
        self._scene, self._options, self._tags = scene, options, tags
        self.notes: dict[str, str] = {}
        self.routes = Counter[str]()
        self.written: set[Path] = set()
        self.empty: set[Path] = set()  # tiles that meet only the scene's frame
        self.waited = 0.0  # seconds, for the turn

    def run(
        self,
        deliverables: Sequence[Deliverable],
        predictor: "Predictor",
        progress: OnProgress,
        turn: AbstractContextManager[object],
    ) -> None:
        from rsisr.nets.hardware import one_thread
        from rsisr.pipeline.preparation import open_writers, prepare
        from rsisr.pipeline.render import render
        from rsisr.pipeline.tiling import Tiling

        options, tags = self._options, self._tags | {"RSISR_PRECISION": predictor.precision}
        with one_thread(), ExitStack() as closing, ExitStack() as holding_turn:
            inputs = prepare(self._scene, options, predictor.recipe, closing, self.notes, tags)
            tilings = []
            for deliverable in deliverables:
                tiling = Tiling(inputs, deliverable.target, predictor, options)
                if not tiling.has_pixels():
                    if deliverable.target.suffix:
                        self.empty.add(deliverable.paths["result"])
                        continue
                    self.notes["warning"] = "no valid pixel of the scene lies on this grid"
                tilings.append((deliverable, tiling))
            asked = time.perf_counter()
            holding_turn.enter_context(turn)
            self.waited = time.perf_counter() - asked
            for deliverable, tiling in tilings:
                if not options.overwrite and self._made_meanwhile(deliverable):
                    continue
                with ExitStack() as writing:
                    writers = open_writers(tiling, deliverable, tags, writing)
                    self.routes += render(tiling, writers, progress)
                    if tiling is tilings[-1][1]:
                        holding_turn.close()
                    # The result comes last: once it is there, so is the rest.
                    for writer in reversed(writers.values()):
                        writer.finish()
                self.written.add(deliverable.paths["result"])

    def _made_meanwhile(self, deliverable: Deliverable) -> bool:
        """By another run of the same job, while this one waited."""
        return all(made_by(path) == self._tags[JOB_TAG] for path in deliverable.paths.values())


def _describe_grid(deliverables: Sequence[Deliverable]) -> str:
    if len(deliverables) > 1:
        return "each Sentinel-2 tile that the scene touches"
    target = deliverables[0].target
    return f"{target.grid.width} × {target.grid.height} pixels, {target.description}"
