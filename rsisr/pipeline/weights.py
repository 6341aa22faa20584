"""A model that is known by its header and hash, and loads torch only when a scene needs it."""

import threading
from typing import TYPE_CHECKING

from rsisr.errors import ModelError
from rsisr.nets.catalog import digest, find_weights, read_header
from rsisr.pipeline.options import Options

if TYPE_CHECKING:
    from rsisr.pipeline.predictor import Predictor


class Weights:
    def __init__(self, options: Options) -> None:
        self._path = find_weights(options.model, options.files(["weights"]).get("weights"))
        self.recipe, self.sha256 = read_header(self._path).recipe, digest(self._path)
        self._hardware = options.device, options.precision
        self._predictor: Predictor | None = None
        self._loading = threading.Lock()

    def load(self) -> "Predictor":
        """The one predictor that all threads share."""
        with self._loading:
            if self._predictor is None:
                from rsisr.pipeline.predictor import Predictor

                self._predictor = Predictor.load(None, self._path, *self._hardware)
        self.require(self._predictor.sha256)
        return self._predictor

    def require(self, sha256: str) -> None:
        """Results name their weights by hash, so every reading of the file must agree."""
        if sha256 != self.sha256:
            raise ModelError(
                self._path,
                "not the weights that the run began with",
                "use one unchanging copy on every machine",
            )
