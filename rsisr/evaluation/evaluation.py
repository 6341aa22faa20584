"""The one call behind `rsisr evaluate`."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import msgspec

from rsisr.arguments import BandList, Input, Source, band_list
from rsisr.dataset.store import MANIFEST, SPLITS
from rsisr.errors import ModelError, UsageError
from rsisr.evaluation.lpips import load_lpips
from rsisr.evaluation.methods import Loader
from rsisr.evaluation.on_dataset import dataset_trials
from rsisr.evaluation.on_pan import pan_trial
from rsisr.evaluation.on_reference import reference_trials
from rsisr.evaluation.on_series import series_trial
from rsisr.evaluation.opening import open_comparison, open_sigma
from rsisr.evaluation.results import Evaluation, Form
from rsisr.evaluation.scoring import score
from rsisr.jobs.series.cube import RECORD
from rsisr.nets.hardware import choose_device, own_settings, usable_cores
from rsisr.readers import open_layer, open_scene
from rsisr.writers.publish import published

_FORMS: dict[Form, tuple[str, set[str]]] = {
    "dataset": ("on a dataset", {"--model", "--weights", "--split"}),
    "reference": (
        "against a reference",
        {
            "--reference",
            "--input",
            "--bands",
            "--reference-bands",
            "--input-bands",
            "--uncertainty",
        },
    ),
    "pan": ("with --against-pan", {"--model", "--weights", "--pan", "--bands"}),
    "series": ("on a series", {"--model", "--weights"}),
}


def evaluate(
    subject: Source,
    reference: Input | None = None,
    *,
    against_pan: bool = False,
    models: Sequence[str] = (),
    weights: Sequence[str | Path] = (),
    split: str | None = None,
    input: Input | None = None,
    uncertainty: Source | None = None,
    pan: Source | None = None,
    bands: BandList | None = None,
    reference_bands: BandList | None = None,
    input_bands: BandList | None = None,
    lpips: bool = True,
    report: str | Path | None = None,
    overwrite: bool = False,
    device: str = "auto",
    threads: int | None = None,
) -> Evaluation:
    """Score models on a dataset, a series or a scene's pan, or a result against a reference."""
    bands, reference_bands, input_bands = map(band_list, (bands, reference_bands, input_bands))
    form: Form = "pan" if against_pan else "dataset" if reference is None else "reference"
    if form == "dataset" and (Path(subject) / RECORD).exists():
        form = "series"
    is_dataset = (Path(subject) / MANIFEST).exists()
    if form == "dataset" and Path(subject).exists() and not is_dataset:
        raise UsageError(
            subject,
            "not a whole dataset, so it needs something to be compared with",
            "add --reference FILE or --against-pan, or run rsisr build-dataset",
        )
    if form == "reference" and is_dataset:
        raise UsageError(reference, "a dataset needs no reference", "repeat --model for each model")
    given = {
        "--reference": reference,
        "--model": models,
        "--weights": weights,
        "--split": split,
        "--input": input,
        "--uncertainty": uncertainty,
        "--pan": pan,
        "--bands": bands,
        "--reference-bands": reference_bands,
        "--input-bands": input_bands,
    }
    where, allowed = _FORMS[form]
    if stray := [option for option, value in given.items() if value and option not in allowed]:
        raise UsageError(stray[0], f"has no meaning {where}", "leave it out")
    chosen_split = next((name for name in SPLITS if name == (split or "test")), None)
    if chosen_split is None:
        raise UsageError(f"--split {split}", "no such split", f"use {', '.join(SPLITS)}")
    if threads is not None and threads < 1:
        raise UsageError(f"--threads {threads}", "is too few", "use 1 or more")
    if report and Path(report).suffix.lower() not in (".html", ".htm"):
        raise UsageError(report, "the report is a web page", "end its name in .html")
    loader, files = Loader(device, threads), [Path(path) for path in weights]
    processor = choose_device(device)
    with own_settings(threads or usable_cores()), ExitStack() as closing:
        # Claimed first, so that a name that is taken is refused before the work.
        page = closing.enter_context(published(Path(report), overwrite)) if report else None
        if form == "dataset":
            trials = dataset_trials(
                Path(subject), chosen_split, loader.named(models, files), loader
            )
        elif form == "series":
            trials = {"": series_trial(Path(subject), models, files, loader)}
        elif reference is not None:
            comparison = open_comparison(
                closing, subject, reference, input, bands, reference_bands, input_bands
            )
            sigma = open_sigma(closing, uncertainty, comparison.result) if uncertainty else None
            trials = reference_trials(comparison, loader.baselines(), sigma)
        else:
            scene = closing.enter_context(open_scene(subject, bands))
            layer = closing.enter_context(open_layer(pan)) if pan else scene.pan
            trials = {"": pan_trial(scene, layer, loader.baselines() | loader.named(models, files))}
        perceptual, missing = None, {"lpips": "left out with --no-lpips"}
        if lpips:
            try:
                perceptual, missing = load_lpips(processor), {}
            except ModelError as error:
                missing = {"lpips": str(error)}
        (_, first), *others = (
            (name, replace(trial, unavailable=trial.unavailable | missing))
            for name, trial in trials.items()
        )
        evaluation, exhibits = score(first, perceptual)
        sections = {name: score(trial, perceptual)[0] for name, trial in others}
        evaluation = msgspec.structs.replace(evaluation, sections=sections)
        if page:
            from rsisr.evaluation.report import render_report  # matplotlib is slow to import

            page.write_text(
                render_report(evaluation, exhibits, first.band_names), "utf-8", "replace"
            )
    return evaluation
