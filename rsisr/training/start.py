"""The recipe and the weights that a run starts from."""

from pathlib import Path
from typing import NamedTuple

import torch
from msgspec.structs import replace

from rsisr.dataset.store import Dataset, Manifest
from rsisr.errors import TrainingError, UsageError
from rsisr.nets.catalog import DEFAULT_MODEL, find_recipe, model_names, read_header, shipped_weights
from rsisr.nets.recipe import FastShape, Losses, Recipe, StageName, Training
from rsisr.nets.weights import load_network
from rsisr.nets.wrapper import Upscaler
from rsisr.training.batches import Sampler, random_for
from rsisr.training.checkpoint import Progress

FROM_SCRATCH = "none"
_FILTER_BATCHES = 64
_TRAINED_SHARE = 0.3  # that trained weights keep of their result when they are given a base
_FINE_TUNING_RATE = 3e-4
_STAGE_PLANS = {
    "fusion": Training(steps=6000, batch_size=8, learning_rate=3e-3),
    "further": Training(steps=6000, batch_size=8, patch_size=22, learning_rate=3e-3),
    "uncertainty": Training(steps=1500, batch_size=6, patch_size=24, learning_rate=3e-3),
}
_PAPER_LOSSES = Losses(log_mse=0.0, l1=1.0, perceptual=0.5, adversarial=0.9)


class RunOptions(NamedTuple):
    """What the user gave; None leaves a choice to the recipe, or to the run that is resumed."""

    model: str | Path | None
    steps: int | None
    batch_size: int | None
    init: str | Path | None
    gan: bool
    backbone: str | None
    seed: int | None
    stage: StageName | None = None

    def applied_to(self, recipe: Recipe) -> Recipe:
        given = {key: getattr(self, key) for key in ("steps", "batch_size", "backbone")}
        plan = replace(recipe.training, **{key: value for key, value in given.items() if value})
        if self.gan and not plan.losses.adversarial:
            losses = replace(_PAPER_LOSSES, spectral_angle=plan.losses.spectral_angle)
            plan = replace(plan, losses=losses, teacher=None)
            return replace(
                recipe, name=f"{recipe.name}-gan", training=plan, grid_free=bool(recipe.base_views)
            )
        if self.backbone and not plan.losses.perceptual:
            raise UsageError(
                f"--backbone {self.backbone}",
                f"{recipe.name} has no perceptual loss to use it",
                "drop it, or add --gan",
            )
        return replace(recipe, training=plan)


def fresh(request: RunOptions, dataset: Dataset) -> tuple[Recipe, Path | None]:
    """The recipe of a new run, and the weights that it fine-tunes, if any."""
    if request.stage:
        return _fresh_stage(request, request.stage, dataset)
    init = request.init
    named = None if init in (None, FROM_SCRATCH) else _weights_file(str(init))
    if request.model is None and named:
        recipe = read_header(named).recipe
    else:
        recipe = find_recipe(request.model or DEFAULT_MODEL)
    recipe = _fitted_to_data(request.applied_to(recipe), dataset.manifest)
    if named and not _fits(named, recipe, may_widen=True):
        raise TrainingError(
            init,
            "these weights have another network, bands or scale than this run",
            f"name their model, or pass --init {FROM_SCRATCH}",
        )
    if init is None and (shipped := shipped_start(recipe)):
        named = shipped_weights(shipped)
    has_pan = dataset.manifest.kind == "simulated" or bool(dataset.items("train", "pan"))
    # Fine-tuning keeps the modes of its starting weights, whatever the data has.
    recipe = replace(recipe, pan=read_header(named).recipe.pan if named else recipe.pan and has_pan)
    if named:
        # Trained weights need no growth, no teacher but themselves, and a gentler rate.
        rate = recipe.training.learning_rate
        is_stock = request.model is None or not Path(request.model).is_file()
        rate = min(rate, _FINE_TUNING_RATE) if is_stock else rate
        teacher = recipe.name if recipe.training.teacher == recipe.name else None
        plan = replace(recipe.training, growth=(), teacher=teacher, learning_rate=rate)
        if isinstance(recipe.network, FastShape) and not (has_pan or plan.refit_linear):
            # Its modes share no weights, so the pan mode can stay exactly as it is.
            plan = replace(plan, pan_share=0.0)
        recipe = replace(recipe, training=plan)
    return recipe, named


def _fresh_stage(request: RunOptions, stage: StageName, dataset: Dataset) -> tuple[Recipe, Path]:
    """The model that it works on stays as it is. With no starting weights, the stage is new."""
    if stage not in _STAGE_PLANS or request.gan:
        raise UsageError(
            f"--stage {stage}",
            "is not a plain stage",
            f"use {', '.join(_STAGE_PLANS)}, without --gan",
        )
    is_new = request.init == FROM_SCRATCH
    weights = _weights_file(str((not is_new and request.init) or request.model or DEFAULT_MODEL))
    recipe, plan = (
        read_header(weights).recipe,
        replace(_STAGE_PLANS[stage], stage=stage, refit_linear=is_new),
    )
    if dataset.manifest.kind == "images" or not (recipe.metres and recipe.wrapper):
        raise UsageError(f"--stage {stage}", "needs Sentinel-2 and a model for Landsat", "drop it")
    plan = plan if is_new else replace(plan, learning_rate=_FINE_TUNING_RATE)
    return request.applied_to(replace(recipe, training=plan)), weights


def shipped_start(recipe: Recipe) -> str | None:
    """The shipped model with this network, which a run fine-tunes by default."""
    fitting = (name for name in model_names() if _fits(shipped_weights(name), recipe))
    return next(fitting, None) if recipe.network else None


def resumed(state: Progress, request: RunOptions, dataset: str, folder: Path) -> Progress:
    """The stored run. Only its number of steps may change."""
    stored, asked = state.recipe, request.applied_to(state.recipe)
    # A shipped model's name still means this run, even if a later release has reshaped it.
    is_same = request.model in (None, stored.name)
    network = stored.network if is_same else find_recipe(str(request.model)).network
    changes = {
        "dataset": dataset != state.dataset,
        "--model": network != stored.network,
        "--stage": request.stage not in (None, stored.training.stage),
        "--seed": request.seed not in (None, state.seed),
        "--batch-size": asked.training.batch_size != stored.training.batch_size,
        "--gan": asked.training.losses != stored.training.losses,
    }
    if changed := [name for name, differs in changes.items() if differs]:
        raise TrainingError(
            folder, f"its run had another {changed[0]}", "repeat that, or choose another --out"
        )
    return replace(state, recipe=asked)


def _fitted_to_data(recipe: Recipe, manifest: Manifest) -> Recipe:
    """The dataset decides the bands and the scale."""
    simulated = manifest.kind == "simulated"
    return replace(
        recipe,
        bands=manifest.bands,
        scale=manifest.scale,
        phase=manifest.phase,
        metres=None if manifest.kind == "images" else recipe.metres,
        base=None if manifest.kind == "images" else recipe.base,
        base_views=0 if manifest.kind == "images" else recipe.base_views,
        training=replace(recipe.training, teacher=recipe.training.teacher if simulated else None),
    )


def _weights_file(name: str) -> Path:
    return shipped_weights(name) if name in model_names() else Path(name)


def _fits(weights: Path, wanted: Recipe, may_widen: bool = False) -> bool:
    source = read_header(weights).recipe
    old, new = source.network, wanted.network
    if may_widen and isinstance(old, FastShape) and isinstance(new, FastShape):
        widths = max(old.width, new.width), max(old.pan_width, new.pan_width)
        source = replace(source, network=FastShape(*widths, old.depth))
    fields = ("network", "bands", "scale", "phase", "wrapper", "linear")
    has_its_base = (source.base, not source.base_views) == (wanted.base, not wanted.base_views)
    return (has_its_base or not source.base) and all(
        getattr(source, field) == getattr(wanted, field) for field in fields
    )


def initialize(model: Upscaler, weights: Path | None, sampler: Sampler, seed: int) -> None:
    source = load_network(weights).state_dict() if weights else {}
    for name, values in model.state_dict().items():
        if name in source:
            # In a wider network, the weights from new channels to old ones start at 0.
            values[: len(source[name])] = 0
            values[tuple(map(slice, source[name].shape))] = source[name]
    recipe = model.recipe
    if recipe.wrapper and recipe.linear and (not weights or recipe.training.refit_linear):
        for mode in range(len(model.filters)):
            streams = (random_for(seed, index, 1) for index in range(_FILTER_BATCHES))
            with torch.no_grad():
                model.fit_filter((sampler.draw(16, bool(mode), random) for random in streams), mode)
    if model.base and not any(name.startswith("base.") for name in source):
        _build_on_default(model, _TRAINED_SHARE if weights else 0.0)


@torch.no_grad()
def _build_on_default(model: Upscaler, own_share: float) -> None:
    """Give it the default model as its base, so that it starts as a weighted mean of the two."""
    default = load_network(shipped_weights(DEFAULT_MODEL))
    if default.recipe.network != model.recipe.base:
        raise TrainingError(
            model.recipe.name, f"its base is not {DEFAULT_MODEL}'s shape", "copy that shape"
        )
    assert model.base and default.body
    model.base.load_state_dict(default.body.state_dict(), strict=False)
    for mode, width in enumerate(model.base.widths):
        own, lent = (each.get_parameter(f"heads.{mode}.conv.weight") for each in (model, default))
        own.mul_(own_share)[:, -width:] = lent * (1 - own_share)
        if model.base_heads:
            model.get_parameter(f"base_heads.{mode}.conv.weight").copy_(lent)
            own[:, -width:] -= lent
        model.filters[mode].lerp_(default.filters[mode], 1 - own_share)
