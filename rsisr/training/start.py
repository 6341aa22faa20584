"""The model that a run starts from."""

from pathlib import Path

import torch
from msgspec.structs import replace

from rsisr.dataset.store import Manifest
from rsisr.errors import TrainingError
from rsisr.nets.catalog import model_names, read_header, shipped_weights
from rsisr.nets.recipe import Recipe
from rsisr.nets.weights import load_model
from rsisr.nets.wrapper import Upscaler
from rsisr.training.batches import Sampler, random_for

_FILTER_BATCHES = 64
FROM_SCRATCH = "none"


def fitted_to_data(recipe: Recipe, manifest: Manifest) -> Recipe:
    """The dataset decides the bands and the scale. Only simulated Landsat has a pan band."""
    simulated = manifest.kind == "simulated"
    return replace(
        recipe,
        bands=manifest.bands,
        scale=manifest.scale,
        phase=manifest.phase,
        metres=None if manifest.kind == "images" else recipe.metres,
        pan=recipe.pan and simulated,
        training=replace(recipe.training, teacher=recipe.training.teacher if simulated else None),
    )


def initial_weights(recipe: Recipe, init: str | Path | None) -> Path | None:
    """What `--init` names; by default the first shipped weights that fit the recipe."""
    if init == FROM_SCRATCH:
        return None
    if init is None:
        paths = (shipped_weights(name) for name in model_names())
        return next((path for path in paths if _fits(read_header(path).recipe, recipe)), None)
    path = shipped_weights(str(init)) if str(init) in model_names() else Path(init)
    if not _fits(read_header(path).recipe, recipe):
        raise TrainingError(
            f"{init}: these weights have another network, bands, scale or pan band than this run; "
            f"name their model, or pass --init {FROM_SCRATCH}"
        )
    return path


def _fits(source: Recipe, wanted: Recipe) -> bool:
    fields = ("network", "bands", "scale", "phase", "wrapper", "linear")
    same = all(getattr(source, field) == getattr(wanted, field) for field in fields)
    return same and source.pan >= wanted.pan


def fine_tuning(recipe: Recipe) -> Recipe:
    """Trained weights need no growth and no teacher, and a gentler rate."""
    plan = recipe.training
    rate = min(plan.learning_rate, 3e-4)
    return replace(recipe, training=replace(plan, growth=(), teacher=None, learning_rate=rate))


def initialize(model: Upscaler, weights: Path | None, sampler: Sampler, seed: int) -> None:
    if weights:
        # Not strict: the source may have a pan mode that this model lacks.
        model.load_state_dict(load_model(weights).state_dict(), strict=False)
    elif model.recipe.wrapper and model.recipe.linear:
        for mode in range(len(model.filters)):
            streams = (random_for(seed, index, 1) for index in range(_FILTER_BATCHES))
            with torch.no_grad():
                model.fit_filter((sampler.draw(16, bool(mode), random) for random in streams), mode)
