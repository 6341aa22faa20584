"""One scene, from its source to its files."""

import os
import time
from collections import Counter
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from rsisr.errors import InputError, UsageError
from rsisr.matching.match import measure_match
from rsisr.nets.recipe import ROUTES, Recipe
from rsisr.output.cog import CogWriter
from rsisr.output.creation import parse_creation_options
from rsisr.output.spec import RasterSpec
from rsisr.pipeline.encoding import Encoding
from rsisr.pipeline.guidance import find_guide
from rsisr.pipeline.options import OnProgress, Options, Result, Source
from rsisr.pipeline.plan import Deliverable, Product, open_input, plan_deliverables
from rsisr.pipeline.predictor import Predictor
from rsisr.pipeline.preview import write_preview
from rsisr.pipeline.provenance import job_id, result_tags
from rsisr.pipeline.render import NO_ROUTE, Inputs, Renderer
from rsisr.scenes import Scene, open_sentinel2
from rsisr.scenes.locations import file_name

_ROUTE_COLOURS = {0: (68, 119, 170, 255), 1: (238, 204, 68, 255), 2: (204, 51, 17, 255)}


def upscale_scene(
    source: Source,
    out: Path,
    options: Options,
    predictor: Predictor,
    progress: OnProgress = lambda done, total: None,
) -> Result:
    started, recipe = time.perf_counter(), predictor.recipe
    if (options.route or options.routes) and not predictor.model.classifier:
        raise UsageError(f"{recipe.name} has no routes; --route and --routes need --model pcfi")
    with ExitStack() as closing:
        scene = closing.enter_context(open_input(source, options, recipe))
        job = job_id(scene, options, predictor.sha256)
        deliverables = plan_deliverables(scene, out, options, recipe, job)
        notes, tags = {}, result_tags(scene, recipe.name, predictor.sha256, job)
        routes, outputs, status = Counter[str](), [], "skipped"
        inputs = None
        for deliverable in deliverables:
            if not deliverable.is_finished:
                inputs = inputs or _prepare(scene, options, recipe, closing, notes, tags)
                renderer = Renderer(inputs, deliverable.target, predictor, options)
                if not renderer.has_pixels():
                    if deliverable.target.suffix:
                        continue
                    notes["warning"] = "no valid pixel of the scene lies on this grid"
                routes += _render(renderer, deliverable, tags, job, progress)
                notes["grid"] = _describe_grid(deliverable, len(deliverables))
                status = "done"
            outputs.append(deliverable.paths["result"])
            if (preview := deliverable.preview) and (status == "done" or not preview.exists()):
                write_preview(scene, outputs[-1], preview, recipe)
        if not outputs:
            raise InputError(f"{scene.source}: has no valid pixel in any tile; check the download")
    counted = predictor.model.classifier and status == "done"
    return Result(
        "done" if status == "done" else "skipped",
        scene.source,
        tuple(outputs),
        recipe.name,
        time.perf_counter() - started,
        notes,
        {route: routes[route] for route in ROUTES} if counted else None,
    )


def _prepare(
    scene: Scene,
    options: Options,
    recipe: Recipe,
    closing: ExitStack,
    notes: dict[str, str],
    tags: dict[str, str],
) -> Inputs:
    """Settle the units, the match and the pan band, and record them in `notes` and `tags`."""
    names = ", ".join(scene.band_names or ())
    notes["bands"] = f"{names} ({scene.origins['bands']})" if names else scene.origins["bands"]
    grid, encoding, units_source = scene.grid, Encoding.of(scene), scene.source
    if options.match is not None:
        with open_sentinel2(options.match) as reference:
            match = measure_match(scene, reference)
            grid, units_source = match.moved(grid), reference.source
            encoding = replace(Encoding.of(reference), conversion=(match.gains, match.offsets))
        tags["RSISR_MATCH"] = file_name(os.fspath(options.match))
        for name, values in (
            ("SHIFT_M", match.shift_m),
            ("GAINS", match.gains),
            ("OFFSETS", match.offsets),
        ):
            tags[f"RSISR_MATCH_{name}"] = ",".join(f"{value:.6g}" for value in values)
        east, north = match.shift_m
        notes["match"] = (
            f"moved {east:.1f} m east and {north:.1f} m north; in the reference's units"
        )
    encoding = encoding.converted(options.units, units_source)
    guide, notes["pan"] = find_guide(scene, options.pan, recipe, closing)
    tags["RSISR_PAN"] = notes["pan"] if guide else "not used"
    return Inputs(scene, grid, guide, encoding)


def _render(
    renderer: Renderer,
    deliverable: Deliverable,
    tags: dict[str, str],
    job: str,
    progress: OnProgress,
) -> Counter[str]:
    predictor, creation = renderer.predictor, parse_creation_options(renderer.options.co)
    # Finished blocks are taken up only by a run that would compute the very same ones.
    key = repr((job, tags, predictor.device.type, predictor.model.precision))
    boxes = [tile.box for tile in renderer.tiles]
    with ExitStack() as stack:
        writers = {
            product: stack.enter_context(
                CogWriter(
                    path,
                    _spec(product, renderer, tags),
                    boxes,
                    creation,
                    key,
                    path in deliverable.replaceable,
                )
            )
            for product, path in deliverable.paths.items()
        }
        routes = renderer.run(writers, progress)
        # The result comes last: once it is there, so is the rest.
        for writer in reversed(writers.values()):
            writer.finish()
    return routes


def _spec(product: Product, renderer: Renderer, tags: dict[str, str]) -> RasterSpec:
    grid, scene, encoding = renderer.target.grid, renderer.inputs.scene, renderer.inputs.encoding
    if product == "routes":
        legend = {f"CLASS_{index}": route for index, route in enumerate(ROUTES)}
        return RasterSpec(
            grid,
            1,
            "uint8",
            NO_ROUTE,
            ["route"],
            tags=tags | legend,
            colormap=_ROUTE_COLOURS,
            categorical=True,
        )
    if product == "qa":
        assert scene.qa
        return RasterSpec(
            grid, 1, scene.qa.dtype, scene.qa.nodata, ["QA"], tags=tags, categorical=True
        )
    values = encoding.dtype, encoding.nodata, scene.band_names, encoding.scales, encoding.offsets
    return RasterSpec(grid, scene.band_count, *values, tags)


def _describe_grid(deliverable: Deliverable, count: int) -> str:
    target = deliverable.target
    if count > 1:
        return "each Sentinel-2 tile that the scene touches"
    return f"{target.grid.width} × {target.grid.height} pixels, {target.description}"
