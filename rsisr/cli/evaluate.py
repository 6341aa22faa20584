"""`rsisr evaluate`: its options, and its table."""

from typing import Any

import click
from click import option

import rsisr
from rsisr.cli import parsing
from rsisr.cli.terminal import aligned, print_json
from rsisr.errors import UsageError


@click.command(short_help="Score a model or a result.", cls=parsing.Command)
@click.argument("subject")
@click.argument("compared", required=False, metavar="[REFERENCE]")
@option(
    "--reference", metavar="FILE", help="Score a result against this Sentinel-2 product or raster."
)
@option("--against-pan", is_flag=True, help="Score models against the scene's own pan band.")
@option(
    "--model",
    "models",
    multiple=True,
    metavar="NAME",
    help="A shipped model; repeat for several. Default: fast.",
)
@option(
    "--weights",
    type=parsing.PATH,
    multiple=True,
    metavar="FILE",
    help="Trained weights; repeat for several.",
)
@option("--split", metavar="NAME", help="train, val or test. Default: test.")
@option("--input", metavar="SCENE", help="The result's Landsat scene. Default: from its tags.")
@option("--pan", metavar="FILE", help="The pan band, if the scene has none beside it.")
@option("--bands", metavar="LIST", help="The result's bands to compare, or the scene's four.")
@option(
    "--reference-bands", metavar="LIST", help="The same bands in the reference, in the same order."
)
@option("--input-bands", metavar="LIST", help="The input's bands from which the result was made.")
@option("--lpips/--no-lpips", default=True, help="Measure LPIPS, where it is installed.")
@parsing.as_json
@option(
    "--report", type=parsing.PATH, metavar="FILE.html", help="Write a self-contained HTML page."
)
@parsing.overwrite
@parsing.device
def evaluate(
    subject: str, compared: str | None, reference: str | None, as_json: bool, **given: Any
) -> None:
    """Score a model or a result, beside cubic and the best linear filter.

    SUBJECT is a dataset's folder, a result, or a Landsat scene. REFERENCE is as --reference.
    """
    if compared and reference:
        raise UsageError(compared, "--reference names a reference too", "give only one")
    found = rsisr.evaluate(subject, reference or compared, **given)
    if as_json:
        print_json(found.as_dict())
    else:
        print(found.title, "", aligned(found.rows()), "", *found.remarks, sep="\n")
        if report := given["report"]:
            print(f"Report: {report}")
