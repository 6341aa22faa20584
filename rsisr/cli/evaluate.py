"""`rsisr evaluate`: its options, and its table."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from rsisr.cli.parsing import Device, Json, Overwrite
from rsisr.cli.terminal import aligned, print_json
from rsisr.errors import UsageError


def evaluate(
    subject: Annotated[str, Argument(help="A dataset's folder, a result, or a Landsat scene.")],
    compared: Annotated[
        str | None, Argument(metavar="[REFERENCE]", help="The same as --reference.")
    ] = None,
    reference: Annotated[
        str | None,
        Option(metavar="FILE", help="Score a result against this Sentinel-2 product or raster."),
    ] = None,
    against_pan: Annotated[
        bool, Option("--against-pan", help="Score models against the scene's own pan band.")
    ] = False,
    model: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="A shipped model; repeat for several. Default: fast."),
    ] = None,
    weights: Annotated[
        list[Path] | None, Option(metavar="FILE", help="Trained weights; repeat for several.")
    ] = None,
    split: Annotated[
        str | None, Option(metavar="NAME", help="train, val or test. Default: test.")
    ] = None,
    source: Annotated[
        str | None,
        Option(
            "--input", metavar="SCENE", help="The result's Landsat scene. Default: from its tags."
        ),
    ] = None,
    pan: Annotated[
        str | None, Option(metavar="FILE", help="The pan band, if the scene has none beside it.")
    ] = None,
    bands: Annotated[
        str | None,
        Option(metavar="LIST", help="The result's bands to compare, or the scene's four."),
    ] = None,
    reference_bands: Annotated[
        str | None,
        Option(metavar="LIST", help="The same bands in the reference, in the same order."),
    ] = None,
    input_bands: Annotated[
        str | None, Option(metavar="LIST", help="The input's bands from which the result was made.")
    ] = None,
    lpips: Annotated[bool, Option(help="Measure LPIPS, where it is installed.")] = True,
    as_json: Json = False,
    report: Annotated[
        Path | None, Option(metavar="FILE.html", help="Write a self-contained HTML page.")
    ] = None,
    overwrite: Overwrite = False,
    device: Device = "auto",
) -> None:
    """Score a model or a result, beside cubic and the best linear filter."""
    from rsisr.metrics import evaluation

    if compared and reference:
        raise UsageError(f"{compared}: --reference names a reference too; give only one")
    found = evaluation.evaluate(
        subject,
        reference or compared,
        against_pan=against_pan,
        models=model or (),
        weights=weights or (),
        split=split,
        input=source,
        pan=pan,
        bands=bands,
        reference_bands=reference_bands,
        input_bands=input_bands,
        lpips=lpips,
        report=report,
        overwrite=overwrite,
        device=device,
    )
    if as_json:
        print_json(found.as_dict())
    else:
        print(found.title, "", aligned(found.rows()), "", *found.remarks, sep="\n")
        if report:
            print(f"Report: {report}")
