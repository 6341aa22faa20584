"""One date's pixels in memory: planned, measured once, and upscaled a window at a time."""

import threading
import weakref
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from affine import Affine
from numpy.typing import NDArray

from rsisr import engine
from rsisr.arguments import Input, OnProgress, band_list, no_progress
from rsisr.errors import InputError, ModelError, UsageError
from rsisr.grids.box import Box
from rsisr.grids.grid import Grid
from rsisr.jobs import plan
from rsisr.jobs.dates import open_reference
from rsisr.jobs.preparation import UNITS, Prepared, prepare
from rsisr.jobs.request import Request
from rsisr.jobs.targets import Target
from rsisr.jobs.weights import Weights
from rsisr.readers import Layer, Scene, layer_from_array, scene_from_array, sentinel2_from_array
from rsisr.writers.sinks import IMAGE, UNCERTAINTY, ArraySink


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
    time: np.datetime64 | None = None
    label: str = "the array"

    def __sizeof__(self) -> int:
        """For Dask, which runs a task where most of its input is."""
        return int(self.pixels.nbytes)

    def as_scene(self, request: Request) -> Scene:
        units: dict[str, Any] = {"scale": request.scale, "offset": request.offset}
        bands = band_list(request.bands)
        return scene_from_array(
            **self._header(), names=self.names, scalings=self.scalings, bands=bands, **units
        )

    def as_guide(self, like: Scene | None = None) -> Scene:
        return sentinel2_from_array(
            **self._header(), names=self.names, scalings=self.scalings, bands=["all"], like=like
        )

    def as_layer(self) -> Layer:
        return layer_from_array(**self._header())

    def _header(self) -> dict[str, Any]:
        header = {name: getattr(self, name) for name in ("pixels", "transform", "crs", "nodata")}
        if self.time is None:
            return header | {"tags": self.tags, "label": self.label}
        day = self.time.astype("datetime64[D]")
        tags = {**(self.tags or {}), "DATE_ACQUIRED": day}
        return header | {"tags": tags, "label": f"{self.label} of {day}"}


@dataclass(frozen=True)
class Plan:
    """What every date of a result shares. It can be sent to a worker."""

    request: Request
    weights: Weights
    source: Grid  # of the input
    target: Target
    names: tuple[str | None, ...]  # of the bands that are written
    places: tuple[int, ...]  # of those in the input, from 0
    encodings: dict[str, engine.Encoding]  # of each layer that is returned

    @classmethod
    def of(cls, scene: Scene, request: Request) -> Self:
        """Makes every refusal that needs no model. `scene` need have no pixels."""
        weights = Weights.of(request)
        if not weights.recipe.metres:
            cause = "these weights take images, not Landsat"
            raise ModelError(request.weights, cause, "give rsisr.upscale the image's file")
        if request.all_tiles:
            raise UsageError("mgrs='all'", "an array has one grid", "name one tile")
        plan.check_request(request, weights.recipe)
        plan.check_scene(scene, request, weights.recipe)
        (target,) = plan.targets_of(scene, request, weights.recipe)
        encodings = {IMAGE: _encoding(scene, request)}
        if request.uncertainty:
            encodings[UNCERTAINTY] = encodings[IMAGE].of_errors()
        places = tuple(places_of(scene)[row] for row in scene.written_rows)
        names, request = tuple(scene.written_names), replace(request, like=None)
        return cls(request, weights, scene.grid, target, names, places, encodings)


def places_of(scene: Scene) -> list[int]:
    """Where in its array, from 0, each band is that a scene reads."""
    return [channel.index - 1 for part in scene.parts for channel in part.pixels.channels]


def _encoding(scene: Scene, request: Request) -> engine.Encoding:
    """The result's type and nodata, which are known before anything is measured."""
    match = request.match
    with nullcontext(scene) if match is None else open_reference(match, "--match", scene) as source:
        encoding = engine.Encoding.of(source)
        if request.units == "input":
            return encoding
        plan.require_units(source, f"--units {request.units} would be a guess")
        return encoding.in_steps_of(*UNITS[request.units])


class Acquisition:
    """Any number of threads may upscale windows of it. Each sees all the pixels, so none has seams.

    What was measured holds open files and is not pickled: another worker measures the same again.
    """

    def __init__(
        self, plan: Plan, array: GeoArray, pan: GeoArray | Input | None, *guides: GeoArray | Input
    ) -> None:
        self.plan, self._array, self._pan, self._guides = plan, array, pan, guides
        self._prepared: Prepared | None = None
        self._measuring = threading.Lock()

    def __reduce__(self) -> tuple[type[Self], tuple[Any, ...]]:
        return type(self), (self.plan, self._array, self._pan, *self._guides)

    def __sizeof__(self) -> int:
        return sum(each.__sizeof__() for each in (self._array, self._pan, *self._guides))

    @property
    def prepared(self) -> Prepared:
        with self._measuring:
            self._prepared = self._prepared or self._measure()
            return self._prepared

    def upscale(
        self, window: Box | None = None, progress: OnProgress = no_progress
    ) -> tuple[dict[str, NDArray[Any]], engine.Report]:
        """Each layer on the output grid, or on a window of it, as [bands, rows, columns]."""
        prepared, target = self.prepared, self.plan.target
        settings = replace(prepared.settings, area=target.mask, window=window)
        sinks = {layer: ArraySink(window) for layer in self.plan.encodings}
        scene, guides, model = prepared.scene, prepared.guides, self.plan.weights.load()
        report = engine.run(scene, guides, model, target.grid, sinks, settings, progress)
        return {layer: sink.pixels for layer, sink in sinks.items()}, report

    def _measure(self) -> Prepared:
        request, recipe = self.plan.request, self.plan.weights.recipe
        scene = self._array.as_scene(request)
        plan.check_scene(scene, request, recipe)
        if (names := tuple(scene.written_names)) != self.plan.names:
            raise InputError(
                scene.source,
                f"its bands to write are {names}, where the result has {self.plan.names}",
                "say which band is which, as in names=['blue', 'green', 'red', 'nir']",
            )
        pan: Any = self._pan.as_layer() if isinstance(self._pan, GeoArray) else self._pan
        guides = [
            each.as_guide(scene) if isinstance(each, GeoArray) else each for each in self._guides
        ]
        closing = ExitStack()
        weakref.finalize(self, closing.close)
        prepared = prepare(scene, replace(request, pan=pan or True, guide=guides), recipe, closing)
        # A fill that is not declared may differ between dates, but a result has one nodata.
        encoding = replace(prepared.encoding, nodata=self.plan.encodings[IMAGE].nodata)
        prepared.settings = replace(prepared.settings, encoding=encoding)
        return prepared
