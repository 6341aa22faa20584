"""A lazy result as a Dask graph.

A date's inputs are gathered whole, since they are small beside its result, and each of its chunks
is upscaled from them. So what is measured once for a date is shared, and no chunk lacks its halo.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import pairwise, product
from operator import itemgetter
from typing import Any
from uuid import uuid4

import dask.array
import numpy as np
from dask.highlevelgraph import HighLevelGraph
from numpy.typing import NDArray

from rsisr.arrays.acquisition import Acquisition, GeoArray, Plan
from rsisr.arrays.cube import Cube, filled
from rsisr.arrays.inputs import CubeDate
from rsisr.engine.tiles import Placement
from rsisr.grids.box import Box
from rsisr.grids.tiles import plan_tiles

_CHUNK_TILES = 4  # along each side of a chunk
_arrays: Any = dask.array  # its functions have no annotations


def lazy_layers(plan: Plan, inputs: Sequence[Sequence[Any]]) -> dict[str, Any]:
    """Each layer as a Dask array of [dates, bands, rows, columns]."""
    # Dask already runs a chunk on each core.
    plan = replace(plan, request=replace(plan.request, threads=plan.request.threads or 1))
    token, graph, used = uuid4().hex, dict[Any, Any](), list[Any]()

    @cache
    def by_date(cube: Cube) -> list[Any]:
        bands = [_arrays.asarray(cube.series(place)).rechunk((1, -1, -1)) for place in cube.places]
        used.extend(bands)
        return bands

    def argument(given: Any) -> Any:
        if not isinstance(given, CubeDate):
            return given
        cube, index = given.cube, given.index
        blocks = [(band.name, index, 0, 0) for band in by_date(cube)]
        key = f"rsisr-load-{token}", id(cube), index
        graph[key] = partial(_from_blocks, cube.header(index), cube.places), *blocks
        return key

    edges = _chunk_edges(plan)
    windows = list(product(*(enumerate(pairwise(axis)) for axis in edges)))
    names = {layer: f"rsisr-{layer}-{token}" for layer in plan.encodings}
    for date, given in enumerate(inputs):
        gathered = f"rsisr-gather-{token}", date
        graph[gathered] = partial(Acquisition, plan), *map(argument, given)
        for (row, (top, bottom)), (column, (left, right)) in windows:
            chunk = f"rsisr-upscale-{token}", date, row, column
            graph[chunk] = partial(_upscale, Box(top, left, bottom, right)), gathered
            for layer, name in names.items():
                graph[name, date, 0, row, column] = itemgetter(layer), chunk
    chunks = (1,) * len(inputs), (len(plan.names),), *(tuple(np.diff(e).tolist()) for e in edges)
    return {
        layer: _arrays.Array(
            HighLevelGraph.from_collections(name, graph, used),
            name,
            chunks,
            meta=np.empty((0, 0, 0, 0), plan.encodings[layer].dtype),
        )
        for layer, name in names.items()
    }


def _chunk_edges(plan: Plan) -> tuple[list[int], list[int]]:
    """On the edges of tiles unless the scene is warped, so that no tile is run for two chunks."""
    recipe, grid = plan.weights.recipe, plan.target.grid
    side = _CHUNK_TILES * (plan.request.tile_size or recipe.tile_size)
    placement = Placement(plan.source, grid, recipe)
    tops, lefts = (set(range(0, size, side * recipe.scale)) for size in grid.box.shape)
    if placement.mapping.is_separable:
        boxes = [tile.box for tile in placement.tiles(plan_tiles(plan.source, side, 1))]
        tops = {edge for box in boxes for edge in (box.top, box.bottom)}
        lefts = {edge for box in boxes for edge in (box.left, box.right)}
    return sorted({0, *tops, grid.height}), sorted({0, *lefts, grid.width})


def _from_blocks(header: GeoArray, places: Sequence[int], *blocks: NDArray[Any]) -> GeoArray:
    return filled(header, {place: block[0] for place, block in zip(places, blocks, strict=True)})


def _upscale(window: Box, acquisition: Acquisition) -> dict[str, NDArray[Any]]:
    return {layer: pixels[None] for layer, pixels in acquisition.upscale(window)[0].items()}
