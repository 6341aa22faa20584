"""One date's pixels in memory: planned, measured once, and upscaled a window at a time."""

import threading
import weakref
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from affine import Affine
from numpy.typing import NDArray
from rasterio.io import MemoryFile

from rsisr import engine
from rsisr.arguments import OnProgress, band_list, no_progress
from rsisr.errors import InputError, ModelError, UsageError
from rsisr.grids.box import Box
from rsisr.grids.grid import Grid
from rsisr.jobs import plan
from rsisr.jobs.preparation import UNITS, Prepared, prepare
from rsisr.jobs.request import Request
from rsisr.jobs.targets import Target
from rsisr.jobs.weights import Weights
from rsisr.readers import Layer, Scene, layer_from_array, scene_from_array
from rsisr.writers.sinks import IMAGE, ArraySink

PAN = "the pan array"


@dataclass(frozen=True, eq=False)
class GeoArray:
    """Pixels, and what a file's header would say of them."""

    pixels: Any  # [bands, rows, columns]
    transform: Affine
    crs: Any
    nodata: float | None = None
    names: Sequence[str] | None = None
    scalings: Sequence[tuple[float, float]] | None = None
    tags: Mapping[str, Any] | None = None
    label: str = "the array"

    def as_scene(self, request: Request) -> Scene:
        bands = band_list(request.bands)
        return scene_from_array(
            **vars(self), bands=bands, scale=request.scale, offset=request.offset
        )

    def as_layer(self) -> Layer:
        place = {"transform": self.transform, "crs": self.crs}
        return layer_from_array(
            self.pixels, **place, nodata=self.nodata, tags=self.tags, label=self.label
        )


def is_xarray(value: object) -> bool:
    """Without importing xarray, which is optional."""
    return hasattr(value, "coords") and hasattr(value, "dims")


def pan_array(pan: Any, scene: GeoArray) -> GeoArray | None:
    """A pan band that is in memory, and None for a file."""
    if is_xarray(pan):
        from rsisr.arrays.cube import Cube

        cube = Cube(pan, label=PAN)
        if cube.length > 1:
            raise InputError(PAN, f"has {cube.length} dates", "select the scene's own")
        return cube.array(0, cube.loaded(0))
    if isinstance(pan, tuple):
        pixels, transform = pan
        return GeoArray(np.asanyarray(pixels), transform, scene.crs, label=PAN)
    if isinstance(pan, np.ndarray):
        raise UsageError(PAN, "has no place on the map", "give pan=(array, transform)")
    return None


@dataclass(frozen=True)
class Plan:
    """What every date of a result shares. It can be sent to a worker."""

    request: Request
    weights: Weights
    source: Grid  # of the input
    target: Target
    names: tuple[str | None, ...]  # of the bands that are written
    places: tuple[int, ...]  # of those in the input, from 0
    read: frozenset[int]  # the places of all the bands that the model takes
    encoding: engine.Encoding  # its scales are as true as the pixels that were planned from

    @classmethod
    def of(cls, array: GeoArray, request: Request) -> Self:
        """Makes every refusal that needs no model."""
        weights = Weights.of(request)
        if not weights.recipe.metres:
            cause = "these weights take images, not Landsat"
            raise ModelError(request.weights, cause, "give rsisr.upscale the image's file")
        if request.all_tiles:
            raise UsageError("mgrs='all'", "an array has one grid", "name one tile")
        pan = request.pan
        if pan is None or is_xarray(pan) or isinstance(pan, tuple | np.ndarray):
            request = replace(request, pan=pan is None or PAN)
        scene = array.as_scene(request)
        with _as_raster(request.like) as like:
            plan.check_request(replace(request, like=like), weights.recipe)
            plan.check_scene(scene, request, weights.recipe)
            (target,) = plan.targets_of(scene, replace(request, like=like), weights.recipe)
        rows = [channel.index - 1 for part in scene.parts for channel in part.pixels.channels]
        return cls(
            replace(request, like=None),
            weights,
            scene.grid,
            target,
            tuple(scene.written_names),
            tuple(rows[row] for row in scene.written_rows),
            frozenset(rows),
            _encoding(scene, request),
        )

    @property
    def layers(self) -> tuple[str, ...]:
        """Those of the engine's that are returned."""
        return (IMAGE,)


@contextmanager
def _as_raster(like: Any) -> Iterator[Any]:
    """An xarray's grid as a raster with no pixels. A file stays as it is."""
    if not is_xarray(like):
        yield like
        return
    from rsisr.arrays.cube import grid_of

    grid = grid_of(like, "like")
    place = {"crs": grid.crs, "transform": grid.transform}
    with MemoryFile(filename="the xarray") as file:
        size = grid.width, grid.height, 1
        file.open("GTiff", *size, dtype="uint8", tiled=True, sparse_ok=True, **place).close()
        with file.open() as raster:
            yield raster


def _encoding(scene: Scene, request: Request) -> engine.Encoding:
    """The result's type and nodata, which are known before anything is measured."""
    match = request.match
    with (
        nullcontext(scene)
        if match is None
        else plan.open_reference(match, "--match", scene) as source
    ):
        encoding = engine.Encoding.of(source)
        if request.units == "input":
            return encoding
        plan.require_units(source, f"--units {request.units} would be a guess")
        return encoding.in_steps_of(*UNITS[request.units])


class Acquisition:
    """Any number of threads may upscale windows of it. Each sees all the pixels, so none has seams.

    What was measured holds open files and is not pickled: another worker measures the same again.
    """

    def __init__(self, plan: Plan, array: GeoArray, pan: GeoArray | None) -> None:
        self.plan, self.array, self.pan = plan, array, pan
        self._prepared: Prepared | None = None
        self._measuring = threading.Lock()

    def __reduce__(self) -> tuple[type[Self], tuple[Any, ...]]:
        return type(self), (self.plan, self.array, self.pan)

    def __sizeof__(self) -> int:
        """For Dask, which then runs a date's chunks where its pixels are."""
        return sum(int(array.pixels.nbytes) for array in (self.array, self.pan) if array)

    @property
    def prepared(self) -> Prepared:
        with self._measuring:
            self._prepared = self._prepared or self._measure()
            return self._prepared

    def upscale(
        self, window: Box | None = None, progress: OnProgress = no_progress
    ) -> dict[str, NDArray[Any]]:
        """Each layer on the output grid, or on a window of it, as [bands, rows, columns]."""
        prepared, target = self.prepared, self.plan.target
        settings = replace(prepared.settings, area=target.mask, window=window)
        sinks = {layer: ArraySink(window) for layer in self.plan.layers}
        model = self.plan.weights.load()
        engine.run(prepared.scene, prepared.guides, model, target.grid, sinks, settings, progress)
        return {layer: sink.pixels for layer, sink in sinks.items()}

    def _measure(self) -> Prepared:
        request, recipe = self.plan.request, self.plan.weights.recipe
        scene = self.array.as_scene(request)
        plan.check_scene(scene, request, recipe)
        if tuple(scene.written_names) != self.plan.names:
            found, planned = (
                ", ".join(map(str, n)) for n in (scene.written_names, self.plan.names)
            )
            raise InputError(
                scene.source,
                f"its bands to write are {found}, where the result has {planned}",
                "say which band is which, as in names=['blue', 'green', 'red', 'nir']",
            )
        if self.pan:
            in_memory: dict[str, Any] = {"pan": self.pan.as_layer()}
            request = replace(request, **in_memory)
        closing = ExitStack()
        weakref.finalize(self, closing.close)
        prepared = prepare(scene, request, recipe, closing)
        # A fill that is not declared may differ between dates, but a result has one nodata.
        encoding = replace(prepared.encoding, nodata=self.plan.encoding.nodata)
        prepared.settings = replace(prepared.settings, encoding=encoding)
        return prepared
