"""The rows of a table of scores: a model, and the guides that it is given."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rsisr.engine import Encoding, Guide, Model, Settings, run
from rsisr.errors import ModelError
from rsisr.evaluation.results import CUBIC, LINEAR
from rsisr.grids.arrays import Values
from rsisr.grids.grid import Grid
from rsisr.nets.catalog import DEFAULT_MODEL, read_header, shipped_weights
from rsisr.nets.wrapper import Upscaler
from rsisr.readers import Scene
from rsisr.training.start import shipped_start
from rsisr.writers.sinks import IMAGE, ArraySink

PAN = "pan"
_UNROUNDED = Encoding(np.dtype("float32"), np.nan, None, None)


@dataclass(frozen=True)
class Method:
    model: Model
    threads: int | None = None
    guides: tuple[str, ...] = ()  # by name; it is scored only where all of them are on offer

    def grid_for(self, scene: Scene) -> Grid:
        recipe = self.model.recipe
        return scene.grid.refined(recipe.scale).shifted(recipe.phase, recipe.phase)

    def upscale(
        self, scene: Scene, offered: Mapping[str, Guide] = {}, grid: Grid | None = None
    ) -> Values:
        """In the scene's units, with NaN for nodata and for flagged cloud."""
        return self.layers(scene, offered, [IMAGE], grid)[IMAGE]

    def layers(
        self,
        scene: Scene,
        offered: Mapping[str, Guide],
        names: Sequence[str],
        grid: Grid | None = None,
    ) -> dict[str, Values]:
        settings = Settings(_UNROUNDED, mask_clouds=True, whole_tiles=False, threads=self.threads)
        guides = [offered[name] for name in self.guides]
        sinks = {name: ArraySink() for name in names}
        run(scene, guides, self.model, grid or self.grid_for(scene), sinks, settings)
        return {name: sink.pixels for name, sink in sinks.items()}


Methods = dict[str, Method]


class Loader(NamedTuple):
    """Makes methods that run on one device."""

    device: str
    threads: int | None

    def method(self, model: Path | Upscaler) -> Method:
        ready = (
            Model.load(model, self.device) if isinstance(model, Path) else Model(model, self.device)
        )
        return Method(ready, self.threads)

    def baselines(self) -> Methods:
        shipped = {CUBIC: "bicubic", LINEAR: "linear"}
        return {row: self.method(shipped_weights(name)) for row, name in shipped.items()}

    def named(self, models: Sequence[str], weights: Sequence[Path]) -> Methods:
        """Each file is named by its path, and stands beside the shipped model that it replaces."""
        starts = filter(None, (shipped_start(read_header(path).recipe) for path in weights))
        names = [*models, *starts] if models or weights else [DEFAULT_MODEL]
        files = {f"shipped {n}" if n == LINEAR else n: shipped_weights(n) for n in names}
        files |= {str(path): path for path in weights}
        return {name: self.method(path) for name, path in files.items()}


def with_pan(methods: Methods) -> Methods:
    """A further row for each method that has a pan mode."""
    return {
        f"{name} + {PAN}": replace(method, guides=(*method.guides, PAN))
        for name, method in methods.items()
        if method.model.recipe.pan
    }


def check_fit(methods: Methods, subject: object, bands: int, scale: int) -> None:
    for name, method in methods.items():
        recipe = method.model.recipe
        if (recipe.bands, recipe.scale) != (bands, scale):
            raise ModelError(
                subject,
                f"needs a model for {bands} bands at ×{scale}, but {name} is for {recipe.bands} "
                f"at ×{recipe.scale}",
                "train one, and give it with --weights",
            )
