"""A whole run: start or resume, validate, keep the best, and survive a kill."""

import os
import time
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from statistics import fmean

import msgspec
import torch

from rsisr.arguments import OnProgress, Source, no_progress
from rsisr.dataset.store import Dataset
from rsisr.errors import TrainingError, UsageError
from rsisr.nets.catalog import Header, read_header
from rsisr.nets.hardware import choose_device, choose_precision, own_settings, usable_cores
from rsisr.nets.recipe import StageName, Training
from rsisr.nets.stages import Stages
from rsisr.nets.weights import load_network, load_stages, shipped_stages
from rsisr.nets.wrapper import Upscaler
from rsisr.training import start
from rsisr.training.batches import Sampler
from rsisr.training.checkpoint import Progress, encode_checkpoint, read_progress, restore
from rsisr.training.ranks import Ranks, join_ranks
from rsisr.training.run_folder import RunFolder
from rsisr.training.stages import StageTrainer
from rsisr.training.trainer import Trainer

_VALIDATIONS = 12
_FEWEST_STEPS_BETWEEN = 10
_CHECKPOINT_SECONDS = 30
_COLLAPSE_DB = 15
_MOST_SETBACK_DB = 0.05  # of any one mode, for weights to count as the best


def train(
    dataset: Source,
    out: Source,
    *,
    model: str | Path | None = None,
    steps: int | None = None,
    batch_size: int | None = None,
    init: str | Path | None = None,
    stage: StageName | None = None,
    gan: bool = False,
    backbone: str | None = None,
    resume: bool = False,
    seed: int | None = None,
    threads: int | None = None,
    device: str = "auto",
    precision: str = "auto",
    progress: OnProgress = no_progress,
    on_validation: Callable[[dict[str, float]], None] = lambda row: None,
    on_note: Callable[[str], None] = lambda note: None,
) -> Path:
    """Do what `rsisr train` does, and return the path of the best weights."""
    if threads is not None and threads < 1:
        raise UsageError(f"--threads {threads}", "is too few", "use 1 or more")
    data, folder = Dataset(Path(dataset)), RunFolder(Path(out))
    request = start.RunOptions(model, steps, batch_size, init, gan, backbone, seed, stage)
    resuming, weights = resume and folder.checkpoint.exists(), None
    if resuming:
        state = start.resumed(read_progress(folder.checkpoint), request, data.digest, folder.path)
    elif folder.checkpoint.exists() or folder.best.exists():
        raise TrainingError(out, "holds an earlier run", "pass --resume, or choose another --out")
    else:
        recipe, weights = start.fresh(request, data)
        state = Progress(recipe, seed or 0, data.digest, _lineage(data, weights))
    threads = threads or max(1, usable_cores() // int(os.getenv("LOCAL_WORLD_SIZE", 1)))
    with (
        own_settings(threads),
        torch.random.fork_rng(devices=[]),
        join_ranks(choose_device(device)) as ranks,
    ):
        torch.default_generator.manual_seed(state.seed)
        batch_size = state.recipe.training.batch_size
        if batch_size % ranks.count:
            raise UsageError(
                f"--batch-size {batch_size}",
                f"cannot be shared by {ranks.count} ranks",
                "use a multiple of that",
            )
        # A resumed run finds in its best weights what it only carries along.
        source = folder.best if resuming and folder.best.exists() else weights
        trainer = _trainer(state, data, source, resuming, ranks, precision)
        run = _Run(trainer, state, folder, on_validation)
        if resuming:
            restore(folder.checkpoint, run.trainer.parts)
        ranks.wait_for_all()  # until every rank has seen the folder as it was
        with folder.held() if run.leads else nullcontext():
            if run.leads:
                origin = folder.checkpoint if resuming else weights or "scratch"
                on_note(f"Training recipe {state.recipe.name}, starting from {origin}")
            run.go(progress)
            if run.leads and state.step and not read_header(folder.best).steps:
                on_note("No step beat the starting weights in every mode, so they stay the best")
    return folder.best


def _trainer(
    state: Progress,
    data: Dataset,
    weights: Path | None,
    resuming: bool,
    ranks: Ranks,
    precision: str,
) -> Trainer | StageTrainer:
    recipe, stages = state.recipe, load_stages(weights) if weights else None
    if not recipe.training.stage:
        network = Upscaler(recipe)
        if not resuming:
            sampler = Sampler(data, recipe.training.patch_size, network.multiple)
            start.initialize(network, weights, sampler, state.seed)
        network.to(ranks.device).precision = choose_precision(precision, ranks.device)
        return Trainer(network, stages, data, ranks, state.seed)
    unplanned = msgspec.structs.replace(recipe, training=Training())
    network = load_network(weights) if weights else Upscaler(unplanned)
    stages = stages or shipped_stages()
    if recipe.training.refit_linear:  # a stage from scratch
        stages.add_module(recipe.training.stage, Stages().get_submodule(recipe.training.stage))
    trainer = StageTrainer(network, stages, recipe.training, data, ranks, state.seed)
    if recipe.training.refit_linear and not resuming:
        trainer.fit_filters()
    return trainer


def _lineage(data: Dataset, weights: Path | None) -> str:
    if weights is None:
        return data.manifest.description
    header = read_header(weights)
    return f"{data.manifest.description}; started from {header.recipe.name} ({header.data})"


class _Run:
    """Every rank trains and validates, so all stop together; only the first writes."""

    def __init__(
        self,
        trainer: Trainer | StageTrainer,
        state: Progress,
        folder: RunFolder,
        on_validation: Callable[[dict[str, float]], None],
    ) -> None:
        self.trainer, self.state, self.folder = trainer, state, folder
        self.on_validation, self.leads = on_validation, trainer.ranks.rank == 0

    def go(self, progress: OnProgress) -> None:
        state, steps = self.state, self.trainer.steps
        interval = max(_FEWEST_STEPS_BETWEEN, -(-steps // _VALIDATIONS))
        if not state.log:
            self._validate()
        saved = time.monotonic()
        while state.step < steps:
            if (terms := self.trainer.step(state.step)) is None:
                raise self._divergence(f"the loss is not finite at step {state.step + 1}")
            state.unlogged.append(terms)
            state.step += 1
            if state.step % interval == 0 or state.step == steps:
                self._validate()
            elif time.monotonic() - saved > _CHECKPOINT_SECONDS:
                self._save()
                saved = time.monotonic()
            if self.leads:
                progress(state.step, steps)
        if self.leads:
            self.trainer.finish(self.folder)

    def _validate(self) -> None:
        state, folder = self.state, self.folder
        scores, merit = self.trainer.validate()
        if state.log and not scores["val"] > state.log[0]["val"] - _COLLAPSE_DB:
            raise self._divergence(f"the gain fell to {scores['val']:.1f} dB at step {state.step}")
        terms = state.unlogged[0] if state.unlogged else {}
        losses = {name: fmean(row[name] for row in state.unlogged) for name in terms}
        state.log.append({"step": float(state.step), **losses, **scores})
        state.unlogged = []
        is_best = merit is None or state.best_score is None or merit > state.best_score
        is_best &= all(scores[m] > state.log[0][m] - _MOST_SETBACK_DB for m in self.trainer.guarded)
        if is_best:
            state.best_score = merit
        if not self.leads:
            return
        self.on_validation(state.log[-1])
        if not folder.checkpoint.exists():
            # First, so that a kill never leaves best weights that --resume cannot go on from.
            unvalidated = msgspec.structs.replace(state, log=[], best_score=None)
            folder.write(folder.checkpoint, encode_checkpoint(self.trainer.parts, unvalidated))
        if is_best:
            header = Header(state.recipe, state.data, state.step, scores=scores)
            self.trainer.save_best(folder, header)
        folder.write_log(state.log)
        self._save()

    def _divergence(self, sign: str) -> TrainingError:
        return TrainingError(
            self.folder.path,
            f"training diverged: {sign}; {self.folder.best.name} holds the last good weights",
            "lower the recipe's learning_rate",
        )

    def _save(self) -> None:
        if self.leads:
            self.folder.write(
                self.folder.checkpoint, encode_checkpoint(self.trainer.parts, self.state)
            )
