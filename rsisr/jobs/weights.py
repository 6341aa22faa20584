"""Weights that are known by their header and hash, and load torch only when there is work."""

import threading
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Self

from rsisr.errors import ModelError
from rsisr.jobs.request import Request
from rsisr.nets.catalog import digest, find_weights, read_header
from rsisr.nets.recipe import Recipe

if TYPE_CHECKING:
    from rsisr.engine import Model

_loading = threading.Lock()


@dataclass(frozen=True)
class Weights:
    """It can be sent to a worker, which finds a shipped model in its own installation."""

    name: str | None
    file: Path | None
    device: str
    precision: str
    recipe: Recipe
    sha256: str

    @classmethod
    def of(cls, request: Request) -> Self:
        file = None if request.weights is None else Path(request.weights)
        path, hardware = find_weights(request.model, file), (request.device, request.precision)
        recipe = read_header(path).recipe
        return cls(request.model, file and file.absolute(), *hardware, recipe, digest(path))

    def load(self) -> "Model":
        """A process loads a model once, and all its threads share it."""
        with _loading:
            return _load(self)


@lru_cache(maxsize=8)
def _load(weights: Weights) -> "Model":
    from rsisr.engine import Model

    path = find_weights(weights.name, weights.file)
    model = Model.load(path, weights.device, weights.precision)
    # Results name their weights by hash, so every reading of the file must agree.
    if digest(path) != weights.sha256:
        raise ModelError(
            path,
            "not the weights that the run began with",
            "use one unchanging copy on every machine",
        )
    return model
