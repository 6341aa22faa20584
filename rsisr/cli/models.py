"""The commands about models: `models`, `build-dataset`, `train` and `evaluate`."""

import os
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any

import msgspec
from typer import Argument, Context

import rsisr
from rsisr.cli import options, terminal
from rsisr.cli.options import FILES, INPUT, MODEL, flag, option
from rsisr.errors import UsageError
from rsisr.nets.catalog import list_models, model_names
from rsisr.nets.recipe import StageName
from rsisr.shipping import shipped

if TYPE_CHECKING:
    from rsisr.dataset.patches import Summary

_PATCHES, _TRAINING, _COMPARISON = "Patches", "Training", "Comparison"


def models(as_json: options.Json = False) -> None:
    """List the models with their size, measured gain and speed."""
    listed = list_models()
    if as_json:
        for model in listed:
            terminal.print_json(model)
        return
    rows = [["model", "parameters", "gain", "with pan", "speed", ""], *map(_row, listed)]
    legend = (
        "Gain: PSNR over GDAL's cubic on simulated Landsat. Speed: against the default, on a CPU."
    )
    terminal.say(terminal.aligned(rows), "", legend)


def _row(model: dict[str, Any]) -> list[str]:
    gains = (model["gain_db"], model["gain_with_pan_db"])
    return [
        model["name"],
        f"{model['parameters']:,}",
        *("-" if gain is None else f"{gain:.2f} dB" for gain in gains),
        f"{model['relative_speed']:.2g}×" if model["relative_speed"] else "-",
        model["summary"],
    ]


def build_dataset(
    context: Context,
    out: Annotated[str, option(FILES, "DIR", "The dataset's folder.", "--out", "-o")],
    sources: Annotated[
        list[str] | None,
        Argument(metavar="SOURCE", help="A STAC API, a catalogue or a folder, as for series."),
    ] = None,
    bbox: options.Bbox = None,
    bbox_crs: options.BboxCrs = None,
    aoi: Annotated[str | None, option(options.GRID, "FILE", "The box around this GeoJSON.")] = None,
    dates: options.Dates = None,
    max_cloud: options.MaxCloud = None,
    collection: options.Collections = None,
    asset: options.Assets = None,
    overwrite: Annotated[
        bool, flag(FILES, "--overwrite", "Replace a dataset of other inputs or options.")
    ] = False,
    landsat: Annotated[
        str | None, option(INPUT, "PATH", "A Landsat product, or a folder of them.")
    ] = None,
    sentinel2: Annotated[
        str | None,
        option(
            INPUT, "PATH", "A Sentinel-2 product, or a folder of them. Alone: simulate Landsat."
        ),
    ] = None,
    images: Annotated[
        str | None, option(INPUT, "DIR", "PNG, JPEG or TIFF images, to reduce instead.")
    ] = None,
    scale: Annotated[int | None, option(INPUT, "N", "With --images: 2, 3, 4 or 8.")] = None,
    bands: Annotated[
        str | None,
        options.band_option(INPUT, "The bands of Landsat, or of Sentinel-2 alone. Default: all."),
    ] = None,
    max_days: Annotated[
        int | None, option(_PATCHES, "N", "The most days between the two of a pair. Default: 15.")
    ] = None,
    patch_size: Annotated[
        int | None, option(_PATCHES, "N", "A pair's patches, in Landsat pixels. Default: 80.")
    ] = None,
    seed: Annotated[
        int | None, option(_PATCHES, "N", "Decides which ground is val and test.")
    ] = None,
    threads: options.Threads = None,
    as_json: options.Json = False,
    quiet: options.Quiet = False,
    verbose: options.Verbose = False,
) -> None:
    """Make a training set.

    It is made from Landsat and Sentinel-2, from Sentinel-2 alone, or from images.

    Run the same command again to resume.
    """
    given = options.keywords(context)
    given["bbox"] = options.number_list(bbox, "--bbox")
    with terminal.progress(out, "patches", quiet) as progress:
        summary = rsisr.build_dataset(**given, progress=progress)
    for warning in summary.warnings:
        terminal.complain(f"warning: {warning}")
    if as_json:
        terminal.print_json(msgspec.to_builtins(summary))
    elif not quiet:
        terminal.say(*_lines(summary))


def _lines(summary: "Summary") -> Iterator[str]:
    for pair in summary.pairs:
        days = "dates unknown" if pair.days_apart is None else f"{pair.days_apart} days apart"
        shift = "not matched"
        if pair.shift_m:
            shift = f"shift {pair.shift_m[0]:+.1f} m east, {pair.shift_m[1]:+.1f} m north"
        yield f"{pair.landsat} + {pair.sentinel2}\n  {days}, {shift}, {pair.patches} patches"
        if pair.pan:
            yield f"  pan band: {pair.pan}"
    splits = ", ".join(f"{count} {split}" for split, count in summary.splits.items())
    yield f"{summary.out}: {summary.patches} patches ({splits})"
    if summary.kind != "images":
        yield f"With SWIR: {summary.parts.get('swir', 0)}"
    yield f"Rejected: {summary.rejections or 'none'}"


def _recipe_names() -> list[str]:
    return sorted(path.stem for path in shipped("models").glob("*.toml"))


def train(
    context: Context,
    dataset: Annotated[str, Argument(metavar="DATASET", help="A folder that build-dataset wrote.")],
    out: Annotated[str, option(FILES, "DIR", "The folder for the run's files.", "--out", "-o")],
    resume: Annotated[bool, flag(FILES, "--resume", "Go on with the run in --out.")] = False,
    model: Annotated[
        str | None,
        option(
            MODEL,
            "NAME|FILE",
            "A recipe. Default: fast.",
            "--model",
            "--recipe",
            choices=_recipe_names,
        ),
    ] = None,
    init: Annotated[
        str | None,
        option(
            MODEL,
            "NAME|FILE",
            "Weights to start from, or none. Default: the shipped ones, where they fit.",
            choices=lambda: [*model_names(), "none"],
        ),
    ] = None,
    steps: Annotated[int | None, option(_TRAINING, "N", "Default: the recipe's.", min=1)] = None,
    batch_size: Annotated[
        int | None, option(_TRAINING, "N", "Patches, over all ranks.", min=1)
    ] = None,
    stage: Annotated[
        StageName | None,
        option(
            _TRAINING, "NAME", "Train fusion, further or uncertainty, and leave the model as it is."
        ),
    ] = None,
    gan: Annotated[bool, flag(_TRAINING, "--gan", "Train against the discriminator.")] = False,
    backbone: Annotated[
        str | None,
        option(
            _TRAINING, "NAME|FILE", "vgg16 or vgg19, for --gan.", choices=lambda: ["vgg16", "vgg19"]
        ),
    ] = None,
    seed: Annotated[int | None, option(_TRAINING, "N", "Default: 0.", min=0, max=2**32 - 1)] = None,
    threads: options.Threads = None,
    device: options.Device = None,
    precision: options.Precision = None,
    quiet: options.Quiet = False,
    verbose: options.Verbose = False,
) -> None:
    """Train or fine-tune a model."""

    def note(line: str) -> None:
        if not quiet:
            terminal.say(line)

    def note_row(row: dict[str, float]) -> None:
        note("  ".join(f"{name} {value:.6g}" for name, value in row.items()))

    with terminal.progress(out, "steps", quiet) as progress:
        best = rsisr.train(
            **options.keywords(context), progress=progress, on_validation=note_row, on_note=note
        )
    if os.environ.get("RANK", "0") == "0":
        note(f"Best weights: {best}")


def evaluate(
    context: Context,
    subject: Annotated[
        str, Argument(metavar="SUBJECT", help="A dataset, a series, a result, or a Landsat scene.")
    ],
    compared: Annotated[str | None, Argument(metavar="REFERENCE", help="As --reference.")] = None,
    reference: Annotated[
        str | None,
        option(_COMPARISON, "FILE", "Score a result against this Sentinel-2 product or raster."),
    ] = None,
    against_pan: Annotated[
        bool, flag(_COMPARISON, "--against-pan", "Score models against the scene's own pan band.")
    ] = False,
    split: Annotated[
        str | None,
        option(
            _COMPARISON,
            "NAME",
            "train, val or test (default).",
            choices=lambda: ["train", "val", "test"],
        ),
    ] = None,
    lpips: Annotated[
        bool, flag(_COMPARISON, "--lpips/--no-lpips", "Measure LPIPS, where it is installed.")
    ] = True,
    models: Annotated[
        list[str] | None,
        option(
            MODEL,
            "NAME",
            "A shipped model; repeatable. Default: fast.",
            "--model",
            choices=model_names,
        ),
    ] = None,
    weights: Annotated[
        list[str] | None, option(MODEL, "FILE", "Trained weights; repeatable.")
    ] = None,
    input: Annotated[
        str | None, option(INPUT, "SCENE", "The result's Landsat scene. Default: from its tags.")
    ] = None,
    uncertainty: Annotated[
        str | None, option(INPUT, "FILE", "The result's σ, to check against its errors.")
    ] = None,
    pan: Annotated[
        str | None, option(INPUT, "FILE", "The pan band, if the scene has none beside it.")
    ] = None,
    bands: Annotated[str | None, options.band_option(INPUT, "The bands to compare.")] = None,
    reference_bands: Annotated[
        str | None,
        options.band_option(INPUT, "The same bands in the reference, in the same order."),
    ] = None,
    input_bands: Annotated[
        str | None, options.band_option(INPUT, "The input's bands from which the result was made.")
    ] = None,
    report: Annotated[
        str | None, option(FILES, "FILE.html", "Write a self-contained web page.")
    ] = None,
    overwrite: options.Overwrite = False,
    threads: options.Threads = None,
    device: options.Device = None,
    as_json: options.Json = False,
    quiet: options.Quiet = False,
    verbose: options.Verbose = False,
) -> None:
    """Score a model or a result, beside cubic and the best linear filter."""
    if compared and reference:
        raise UsageError(compared, "--reference names a reference too", "give only one")
    given = options.keywords(context, but=("compared", "reference"))
    found = rsisr.evaluate(reference=reference or compared, **given)
    if as_json:
        terminal.print_json(found.as_dict())
        return
    for table in (found, *found.sections.values()):
        gap = [] if table is found else [""]
        terminal.say(*gap, table.title, "", terminal.aligned(table.rows()))
        if not quiet:
            terminal.say("", *table.remarks)
    if report and not quiet:
        terminal.say(f"Report: {report}")
