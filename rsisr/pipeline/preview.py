"""A before-and-after picture of the busiest part of a result."""

from itertools import product
from pathlib import Path

import numpy as np

from rsisr import pictures
from rsisr.grids.arrays import containing, read_at
from rsisr.grids.box import Box
from rsisr.grids.mapping import PixelMap
from rsisr.grids.resampling import Regridded
from rsisr.nets.recipe import Recipe
from rsisr.readers import Scene, open_raster
from rsisr.writers.publish import published

_SHAPE = 240, 240  # output pixels
_ZOOM = 2
_CANDIDATES = 7  # along each axis


def write_preview(scene: Scene, result: Path, path: Path, recipe: Recipe) -> None:
    """Both panels have one stretch, so only sharpness differs."""
    with open_raster(result, need_crs=False) as raster:
        mapping = PixelMap(scene.grid, raster.grid)
        box = _busiest(raster, mapping.target_box(scene.grid.box) & raster.grid.box)
        after, valid = raster.read(box)
    before, known = read_at(scene.read, *map(containing, mapping.positions(box)))
    valid &= known
    if valid.any():
        # The result may be in other units.
        smooth = Regridded(scene, raster.grid).read(box)[0]
        for band, source, wanted in zip(before, smooth[:, valid], after[:, valid], strict=True):
            centred = source - source.mean()
            gain = (centred @ (wanted - wanted.mean())) / (centred @ centred or 1)
            band[:] = (band - source.mean()) * gain + wanted.mean()
    limits = pictures.stretch_limits(after, valid)
    panels = [
        pictures.to_rgb(image, limits, valid).repeat(_ZOOM, 0).repeat(_ZOOM, 1)
        for image in (before, after)
    ]
    titles = (
        ["Landsat, 30 m", f"rsisr {recipe.name}, 10 m"] if recipe.metres else ["before", "after"]
    )
    with published(path, overwrite=True) as partial:
        pictures.sheet(titles, [panels]).save(partial, "PNG")


def _busiest(raster: Scene, within: Box) -> Box:
    height, width = (min(sizes) for sizes in zip(_SHAPE, within.shape, strict=True))
    tops = np.unique(np.linspace(within.top, within.bottom - height, _CANDIDATES, dtype=int))
    lefts = np.unique(np.linspace(within.left, within.right - width, _CANDIDATES, dtype=int))

    def detail(box: Box) -> tuple[float, float]:
        values, valid = raster.read(box)
        steps = np.abs(np.diff(values[0])) * (valid[:, 1:] & valid[:, :-1])
        # The median is not drawn to one cloud's edge.
        return float(np.median(steps)) if steps.size else 0.0, float(valid.mean())

    corners = product(tops.tolist(), lefts.tolist())
    return max((Box(top, left, top + height, left + width) for top, left in corners), key=detail)
