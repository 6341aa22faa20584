"""One date of a cube, from its crop to its files."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from rsisr import engine
from rsisr.align.shift import moved
from rsisr.arguments import OnProgress
from rsisr.bands import Band
from rsisr.engine.layers import BandLayer, Encoding
from rsisr.grids.resampling import Regridded
from rsisr.grids.tiles import plan_tiles
from rsisr.jobs.preparation import UNITS, Prepared, prepare
from rsisr.jobs.provenance import LAYER_TAG, SOURCE_TAG, result_tags
from rsisr.jobs.request import LARGEST_TILE, Request
from rsisr.jobs.series.crops import PIECE, UNIT, Crop, Site
from rsisr.jobs.series.cube import Cube
from rsisr.jobs.series.granules import LANDSAT
from rsisr.jobs.series.harmony import shift_to_reference
from rsisr.jobs.weights import Weights
from rsisr.nets.hardware import own_settings
from rsisr.nets.recipe import Recipe
from rsisr.readers import Scene
from rsisr.writers.creation import CreationOptions
from rsisr.writers.sinks import IMAGE, CogSink, Sink


class Written(NamedTuple):
    notes: dict[str, str]
    guides: tuple[dict[str, Any], ...] = ()


def write_date(
    cube: Cube,
    crop: Crop,
    paths: Mapping[str, Path],
    weights: Weights,
    threads: int | None,
    progress: OnProgress,
) -> Written:
    site, job = cube.site, cube.job(crop)
    with ExitStack() as closing:
        scene = closing.enter_context(crop.open(cube.crops, cube.record.options.bands))
        shift = shift_to_reference(cube, crop, scene)
        notes = {"moved": "not at all: it matches the reference nowhere"}
        tags = result_tags(scene, weights, job) | {SOURCE_TAG: ", ".join(crop.granules)}
        if shift:
            notes["moved"] = f"{shift[0]:.1f} m east, {shift[1]:.1f} m north"
            tags["RSISR_SHIFT_M"] = f"{shift[0]:.2f},{shift[1]:.2f}"

        def sinks_with(tags: Mapping[str, str], key: str) -> dict[str, CogSink]:
            creation = CreationOptions()
            return {
                layer: CogSink(path, {**tags, LAYER_TAG: layer}, creation, key, True, closing)
                for layer, path in paths.items()
            }

        if crop.kind != LANDSAT:
            del tags["RSISR_MODEL"], tags["RSISR_WEIGHTS_SHA256"]
            sink = sinks_with(tags, job)[IMAGE]
            _place(scene, shift or (0, 0), site, _encoding(cube, scene), sink, progress)
            sink.finish({})
            return Written(notes)
        model = weights.load()
        prepared = _prepare(cube, scene, cube.guides(crop), shift, model.recipe, closing)
        settings = replace(prepared.settings, area=site.mask, threads=threads)
        if max(scene.grid.box.shape) <= model.recipe.tile_size:
            # Tiles belong to the map, so the usual ones would often cut so small a crop in four.
            settings = replace(settings, tile_size=LARGEST_TILE)
        tags |= prepared.tags | {"RSISR_PRECISION": model.precision}
        sinks = sinks_with(tags, repr((tags, model.device.type)))
        report = engine.run(
            prepared.scene, prepared.guides, model, site.grid, sinks, settings, progress
        )
        phrase, guides = prepared.guides_used(report) if prepared.dates else ("none", ())
        for sink in reversed(sinks.values()):
            sink.finish({"RSISR_GUIDES": phrase})
        return Written(notes | {"pan": prepared.tags["RSISR_PAN"], "guides": phrase}, guides)


def _prepare(
    cube: Cube,
    scene: Scene,
    guides: Sequence[Crop],
    shift: tuple[float, float] | None,
    recipe: Recipe,
    closing: ExitStack,
) -> Prepared:
    """A Landsat date with its guides, in the cube's position and units."""
    opened = [closing.enter_context(guide.open(cube.crops)) for guide in guides]
    prepared = prepare(scene, Request(guide=opened, mask_clouds=True), recipe, closing)
    gains = cube.record.gains
    prepared.settings = replace(
        prepared.settings,
        position=shift and moved(prepared.scene.grid, *shift),
        encoding=_encoding(cube, scene, gains.lines if gains else None),
    )
    if gains:
        lines = [gains.lines[band] for band in cube.record.options.bands]
        for name, values in zip(("GAINS", "OFFSETS"), zip(*lines, strict=True), strict=True):
            prepared.tags[f"RSISR_SERIES_{name}"] = ",".join(f"{value:.6g}" for value in values)
    return prepared


def _encoding(
    cube: Cube, scene: Scene, lines: Mapping[Band, tuple[float, float]] | None = None
) -> Encoding:
    options, encoding = cube.record.options, Encoding.of(scene)
    if lines:
        gains, offsets = zip(*(lines[band] for band in options.bands), strict=True)
        encoding = replace(encoding, conversion=(gains, tuple(o / UNIT for o in offsets)))
    return encoding.in_steps_of(*UNITS[options.units])


def _place(
    scene: Scene,
    shift: tuple[float, float],
    site: Site,
    encoding: Encoding,
    sink: Sink,
    progress: OnProgress,
) -> None:
    """Sentinel-2 on the cube's grid. Where they are the same pixels, nothing is interpolated."""
    grid, boxes = moved(site.grid, -shift[0], -shift[1]), plan_tiles(site.grid, PIECE, 1)
    core, *further = (Regridded(part, grid) for part in scene.parts)
    pending = sink.begin(BandLayer(scene, encoding).spec(site.grid), boxes)
    with own_settings():
        for done, index in enumerate(pending):
            progress(done, len(pending))
            box = boxes[index]
            values, shown = core.read(box)
            if site.mask:
                shown = shown & site.mask.mask_on(site.grid.cropped(box))
            others = [raster.read(box) for raster in further]
            values = np.concatenate([values, *(own for own, _ in others)])[scene.written_rows]
            valid = [shown] * scene.band_count + [shown & own for _, own in others]
            pixels = encoding.encode(torch.from_numpy(values)).numpy()
            pixels[~np.stack(valid, -1)[..., scene.written_rows]] = encoding.nodata
            sink.write(index, pixels, None)
