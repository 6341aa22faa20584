"""`rsisr build-dataset`."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click import option

import rsisr
from rsisr.cli import parsing
from rsisr.cli.parsing import PATH
from rsisr.cli.terminal import complain, print_json, progress

if TYPE_CHECKING:
    from rsisr.dataset.parts import Summary


@click.command("build-dataset", short_help="Make a training set.", cls=parsing.Command)
@option("--out", "-o", type=PATH, required=True, metavar="DIR", help="The dataset's folder.")
@option("--landsat", type=PATH, help="A Landsat product, or a folder of them.")
@option(
    "--sentinel2",
    type=PATH,
    help="A Sentinel-2 product, or a folder of them. Alone: simulate Landsat.",
)
@option("--images", type=PATH, help="A folder of PNG, JPEG or TIFF images, to reduce instead.")
@option("--scale", type=int, metavar="N", help="With --images: 2, 3, 4 or 8.")
@option(
    "--max-days",
    default=15,
    metavar="N",
    help="The most days between the two of a pair.",
    show_default=True,
)
@option(
    "--patch-size",
    default=80,
    metavar="N",
    help="The side of a pair's patches, in Landsat pixels.",
    show_default=True,
)
@option("--seed", default=0, metavar="N", help="Decides which ground is val and test.")
@option("--overwrite", is_flag=True, help="Replace a dataset of other inputs or options.")
@parsing.as_json
def build_dataset(out: Path, as_json: bool, **given: Any) -> None:
    """Make a training set from Landsat and Sentinel-2, from Sentinel-2 alone, or from images.

    Run the same command again to resume.
    """
    import msgspec

    with progress("build-dataset", "patches") as report:
        summary = rsisr.build_dataset(out, progress=report, **given)
    for warning in summary.warnings:
        complain(f"warning: {warning}")
    if as_json:
        print_json(msgspec.to_builtins(summary))
    else:
        print("\n".join(_lines(summary)))


def _lines(summary: "Summary") -> Iterator[str]:
    for pair in summary.pairs:
        days = "dates unknown" if pair.days_apart is None else f"{pair.days_apart} days apart"
        shift = "not matched"
        if pair.shift_m:
            shift = f"shift {pair.shift_m[0]:+.1f} m east, {pair.shift_m[1]:+.1f} m north"
        yield f"{pair.landsat} + {pair.sentinel2}\n  {days}, {shift}, {pair.patches} patches"
    splits = ", ".join(f"{count} {split}" for split, count in summary.splits.items())
    yield f"{summary.out}: {summary.patches} patches ({splits})"
    yield f"Rejected: {summary.rejections or 'none'}"
