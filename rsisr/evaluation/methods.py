"""The models under test and the two baselines, each under a name of its own."""

from collections.abc import Sequence
from pathlib import Path

from rsisr.engine import Model
from rsisr.errors import ModelError
from rsisr.evaluation.results import CUBIC, LINEAR
from rsisr.nets.catalog import DEFAULT_MODEL, shipped_weights

_SHIPPED_BASELINES = {CUBIC: "bicubic", LINEAR: "linear"}


def shipped_baselines(device: str) -> dict[str, Model]:
    return {
        name: Model.load(shipped_weights(model), device)
        for name, model in _SHIPPED_BASELINES.items()
    }


def load_models(models: Sequence[str], weights: Sequence[Path], device: str) -> dict[str, Model]:
    """Weights are named by their path, as several runs' files all have one recipe and name."""
    if not models and not weights:
        models = [DEFAULT_MODEL]
    named = {
        f"shipped {model}" if model == LINEAR else model: Model.load(shipped_weights(model), device)
        for model in models
    }
    return named | {str(path): Model.load(path, device) for path in weights}


def check_fit(models: dict[str, Model], subject: object, bands: int, scale: int) -> None:
    for name, predictor in models.items():
        recipe = predictor.recipe
        if (recipe.bands, recipe.scale) != (bands, scale):
            raise ModelError(
                subject,
                f"needs a model for {bands} bands at ×{scale}, but {name} is for {recipe.bands} "
                f"at ×{recipe.scale}",
                "train one, and give it with --weights",
            )
