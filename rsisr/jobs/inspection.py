"""What is understood of a scene, and what upscaling it would cost. Nothing here loads torch."""

from itertools import product
from statistics import fmean
from typing import Any

import numpy as np

from rsisr.arguments import BandList, Input, band_list
from rsisr.errors import redacted
from rsisr.grids.box import Box
from rsisr.grids.grid import Grid
from rsisr.grids.mgrs import mgrs_tiles
from rsisr.jobs.targets import check_pixel_size, own_target
from rsisr.nets.catalog import DEFAULT_MODEL, SPEED, model_names, read_header, shipped_weights
from rsisr.readers import Scene, open_scene
from rsisr.readers.locations import file_name

_START_UP_SECONDS = 1.5
_SAMPLES, _SAMPLE_SIDE = 4, 128  # along each axis


def inspect(
    source: Input,
    bands: BandList | None = None,
    *,
    scale: float | None = None,
    offset: float | None = None,
) -> dict[str, Any]:
    """The facts that `rsisr inspect --json` prints. `origins` says where each came from."""
    headers = {name: read_header(shipped_weights(name)) for name in model_names()}
    recipe = headers[DEFAULT_MODEL].recipe
    with open_scene(source, band_list(bands), scale=scale, offset=offset) as scene:
        check_pixel_size(scene, recipe)
        output = own_target(scene.grid, recipe).grid
        boxes = _sample_boxes(scene.grid)
        cloud, cloud_origin = _cloud_percent(scene, boxes)
        pixels = scene.grid.box.area * fmean(scene.read(box)[1].mean() for box in boxes)
        return {
            "input": redacted(scene.source),
            "product_id": scene.product_id,
            "sensor": scene.sensor,
            "date": scene.date and scene.date.isoformat(),
            "bands": scene.band_names and scene.written_names,
            "dtype": scene.dtype.name,
            "units": scene.scales
            and {"scales": list(scene.scales), "offsets": list(scene.offsets or ())},
            # JSON has no NaN.
            "nodata": scene.nodata if np.isfinite(scene.nodata or 0) else str(scene.nodata),
            "pan": scene.pan and file_name(scene.pan.source),
            "grid": _grid_facts(scene.grid),
            "cloud_percent": cloud,
            "mgrs": mgrs_tiles(scene.grid),
            "output": _grid_facts(output)
            | {"bytes": output.box.area * len(scene.written_rows) * scene.dtype.itemsize},
            "estimated_seconds": {
                name: round(_START_UP_SECONDS + pixels / header.scores[SPEED], 1)
                for name, header in headers.items()
                if SPEED in header.scores
            },
            "origins": scene.origins | {"cloud_percent": cloud_origin},
        }


def _grid_facts(grid: Grid) -> dict[str, Any]:
    return {
        "crs": grid.crs.to_string(),
        "width": grid.width,
        "height": grid.height,
        "transform": list(grid.transform[:6]),
        "pixel_metres": [round(size, 2) for size in grid.pixel_metres],
    }


def _sample_boxes(grid: Grid) -> list[Box]:
    """A little of each cell of a coarse division; of a small scene, all of it."""
    rows, columns = (_sample_spans(size) for size in grid.box.shape)
    return [
        Box(top, left, bottom, right) for (top, bottom), (left, right) in product(rows, columns)
    ]


def _sample_spans(size: int) -> list[tuple[int, int]]:
    if size <= _SAMPLES * _SAMPLE_SIDE:
        return [(0, size)]
    # On multiples of its own side, a sample lies in one block of a tiled file.
    middles = (size * (2 * index + 1) // (2 * _SAMPLES) for index in range(_SAMPLES))
    starts = (middle - middle % _SAMPLE_SIDE for middle in middles)
    return [(start, min(start + _SAMPLE_SIDE, size)) for start in starts]


def _cloud_percent(scene: Scene, boxes: list[Box]) -> tuple[float | None, str]:
    """The QA band comes first, since a crop's metadata describes the whole scene."""
    if scene.qa and (seen := sum(int(scene.qa.read(box)[1].sum()) for box in boxes)):
        cloudy = sum(int(scene.qa.cloud(box).sum()) for box in boxes)
        return round(100 * cloudy / seen, 1), "a sample of the QA band"
    known = scene.cloud_cover is not None
    return scene.cloud_cover, "the metadata, for the whole scene" if known else "not stated"
