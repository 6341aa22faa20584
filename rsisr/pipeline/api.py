"""`rsisr.upscale`."""

from pathlib import Path
from typing import Any

from rsisr.pipeline.job import upscale_scene
from rsisr.pipeline.options import OnProgress, Options, Result, Source
from rsisr.pipeline.predictor import Predictor


def upscale(
    source: Source,
    out: Source,
    *,
    progress: OnProgress = lambda done, total: None,
    **options: Any,
) -> Result:
    """Do what `rsisr upscale SOURCE --out OUT` does. `options` are the fields of `Options`."""
    chosen = Options(**options)
    weights = None if chosen.weights is None else Path(chosen.weights)
    predictor = Predictor.load(chosen.model, weights, chosen.device, chosen.precision)
    return upscale_scene(source, Path(out), chosen, predictor, progress)
