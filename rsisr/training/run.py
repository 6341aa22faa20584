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
from rsisr.nets.weights import encode_weights, load_network
from rsisr.nets.wrapper import Upscaler
from rsisr.training import start
from rsisr.training.batches import Sampler
from rsisr.training.calibration import find_peaks, fit_thresholds
from rsisr.training.checkpoint import Progress, encode_checkpoint, read_progress, restore
from rsisr.training.ranks import join_ranks
from rsisr.training.run_folder import RunFolder
from rsisr.training.trainer import Trainer
from rsisr.training.validation import validation_set, whole_images

_VALIDATIONS = 12
_FEWEST_STEPS_BETWEEN = 10
_CALIBRATION_PIXELS = 300_000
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
    request = start.Request(model, steps, batch_size, init, gan, backbone, seed)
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
        network = Upscaler(state.recipe)
        sampler = Sampler(data, state.recipe.training.patch_size, network.multiple)
        if not resuming:
            start.initialize(network, weights, sampler, state.seed)
        network.to(ranks.device).precision = choose_precision(precision, ranks.device)
        run = _Run(Trainer(network, sampler, ranks, state.seed), state, data, folder, on_validation)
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


def _lineage(data: Dataset, weights: Path | None) -> str:
    if weights is None:
        return data.manifest.description
    header = read_header(weights)
    return f"{data.manifest.description}; started from {header.recipe.name} ({header.data})"


class _Run:
    """Every rank trains and validates, so all stop together; only the first writes."""

    def __init__(
        self,
        trainer: Trainer,
        state: Progress,
        data: Dataset,
        folder: RunFolder,
        on_validation: Callable[[dict[str, float]], None],
    ) -> None:
        self.trainer, self.state, self.data, self.folder = trainer, state, data, folder
        self.on_validation, self.leads = on_validation, trainer.ranks.rank == 0
        self.images = validation_set(data, trainer.model, trainer.ranks.device)
        if not self.images["val"]:
            raise TrainingError(data.folder, "has no validation split", "add more ground")

    def go(self, progress: OnProgress) -> None:
        state, model = self.state, self.trainer.model
        steps = state.recipe.training.steps if model.body else 0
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
        if self.leads and model.body:
            self._calibrate()

    def _validate(self) -> None:
        state, model, folder = self.state, self.trainer.model, self.folder
        scores, merit = self.trainer.validate(self.images)
        if state.log and not scores["val"] > state.log[0]["val"] - _COLLAPSE_DB:
            raise self._divergence(f"the gain fell to {scores['val']:.1f} dB at step {state.step}")
        terms = state.unlogged[0] if state.unlogged else {}
        losses = {name: fmean(row[name] for row in state.unlogged) for name in terms}
        state.log.append({"step": float(state.step), **losses, **scores})
        state.unlogged = []
        is_best = merit is None or state.best_score is None or merit > state.best_score
        if not (self.trainer.vgg or self.trainer.adversary):  # which trade PSNR away on purpose
            is_best &= all(scores[m] > state.log[0][m] - _MOST_SETBACK_DB for m in self.images)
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
            folder.write(folder.best, encode_weights(model, header))
            folder.write_samples(model, self.images["val"])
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

    def _calibrate(self) -> None:
        best, device = self.folder.best, self.trainer.ranks.device
        model, header = load_network(best), read_header(best)
        if model.classifier:
            images = whole_images(self.data, "train", model.multiple, _CALIBRATION_PIXELS)
            fit_thresholds(model.to(device), [image.to(device) for image in images])
        else:
            on_cpu = validation_set(self.data, model, torch.device("cpu"))
            peaks = find_peaks(model, self.trainer.sampler, on_cpu)
            header = msgspec.structs.replace(header, peaks=peaks)
        self.folder.write(best, encode_weights(model, header))
