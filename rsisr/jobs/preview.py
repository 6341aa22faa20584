"""A before-and-after picture of the most detailed clear ground in a result."""

from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
from PIL.PngImagePlugin import PngInfo

from rsisr import engine, pictures
from rsisr.bands import Band
from rsisr.grids.arrays import containing, read_at
from rsisr.grids.box import Box
from rsisr.grids.grid import Grid
from rsisr.grids.mapping import PixelMap
from rsisr.jobs.preparation import Prepared
from rsisr.jobs.provenance import JOB_TAG, LAYER_TAG, PREVIEW
from rsisr.readers import Scene
from rsisr.writers.publish import published

_SIDE = 240  # output pixels
_ZOOM = 2
_CANDIDATES = 7  # along each axis
_HAZE = 0.08  # reflectance above the darkest ground, from which a pixel may be cloud


def write_preview(
    path: Path, prepared: Prepared, model: engine.Model, grid: Grid, job: str, overwrite: bool
) -> None:
    """Both panels are in the input's units and have one stretch, so only sharpness differs."""
    scene, recipe = prepared.scene, model.recipe
    mapping = PixelMap(prepared.settings.position or scene.grid, grid)
    shared = mapping.target_box(scene.grid.box) & grid.box
    # The outermost pixels hang over the scene's edge.
    box = _clearest(scene, mapping, shared.padded(-1) if min(shared.shape) > 2 else shared)
    colours = _colours(scene)
    shown = replace(scene, chosen=colours)
    settings = replace(prepared.settings, encoding=None, whole_tiles=False)
    result = engine.to_array(shown, prepared.guides, model, grid.cropped(box), settings)
    places = [*map(containing, mapping.positions(box))]
    parts = [read_at(part.read, *places) for part in shown.parts]
    before = np.concatenate([values for values, _ in parts])[shown.written_rows]
    valid = parts[0][1] & ~result.spec.missing(result.pixels).any(0)
    limits = pictures.stretch_limits(result.pixels, valid)
    panels = [
        pictures.to_rgb(image, limits, valid).repeat(_ZOOM, 0).repeat(_ZOOM, 1)
        for image in (before, result.pixels)
    ]
    titles = (
        ["Landsat, 30 m", f"rsisr {recipe.name}, 10 m"] if recipe.metres else ["before", "after"]
    )
    text = PngInfo()
    text.add_text(JOB_TAG, job)
    text.add_text(LAYER_TAG, PREVIEW)
    with published(path, overwrite) as partial:
        pictures.sheet(titles, [panels]).save(partial, "PNG", pnginfo=text)


def _colours(scene: Scene) -> tuple[Band, ...] | None:
    """True colour if it is written, and else the longest, middle and shortest wavelength."""
    if scene.chosen is None:
        return None
    if set(true := (Band.RED, Band.GREEN, Band.BLUE)) <= set(scene.chosen):
        return true
    bands = [band for band in Band if band in scene.chosen]
    return bands[-1], bands[(len(bands) - 1) // 2], bands[0]


def _clearest(scene: Scene, mapping: PixelMap, within: Box) -> Box:
    """The candidate with the most detail. Cloud, flagged or merely bright, counts as none."""
    height, width = (min(_SIDE, side) for side in within.shape)
    tops = np.unique(np.linspace(within.top, within.bottom - height, _CANDIDATES, dtype=int))
    lefts = np.unique(np.linspace(within.left, within.right - width, _CANDIDATES, dtype=int))
    corners = product(tops.tolist(), lefts.tolist())
    boxes = [Box(0, 0, height, width).moved(*corner) for corner in corners]
    windows = []
    for source in map(mapping.source_box, boxes):
        values, valid = scene.read(source)
        windows.append((values[0], valid & ~scene.qa.unusable(source) if scene.qa else valid))
    ground = np.concatenate([band[clear] for band, clear in windows])
    brightest = np.inf
    if scene.bands and ground.size:
        brightest = np.percentile(ground, 10) + _HAZE / scene.reflectance_per_unit

    def detail(index: int) -> tuple[float, float]:
        band, clear = windows[index]
        clear = clear & (band < brightest)
        steps = np.abs(np.diff(band)) * (clear[:, 1:] & clear[:, :-1])
        return float(np.median(steps) * clear.mean() ** 4) if steps.size else 0.0, clear.mean()

    return boxes[max(range(len(boxes)), key=detail)]
