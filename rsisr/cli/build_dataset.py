"""`rsisr build-dataset`."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rsisr.cli.terminal import complain, print_json, progress

if TYPE_CHECKING:
    from rsisr.dataset.parts import Summary


def build_dataset(
    out: Annotated[Path, typer.Option("--out", "-o", help="The dataset's folder.")],
    landsat: Annotated[
        Path | None, typer.Option(help="A Landsat product, or a folder of them.")
    ] = None,
    sentinel2: Annotated[
        Path | None,
        typer.Option(help="A Sentinel-2 product, or a folder of them. Alone: simulate Landsat."),
    ] = None,
    images: Annotated[
        Path | None, typer.Option(help="A folder of PNG, JPEG or TIFF images, to reduce instead.")
    ] = None,
    scale: Annotated[int | None, typer.Option(help="With --images: 2, 3, 4 or 8.")] = None,
    max_days: Annotated[int, typer.Option(help="The most days between the two of a pair.")] = 15,
    patch_size: Annotated[
        int, typer.Option(help="The side of a pair's patches, in Landsat pixels.")
    ] = 80,
    seed: Annotated[int, typer.Option(help="Decides which ground is val and test.")] = 0,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace a dataset of other inputs or options.")
    ] = False,
    json: Annotated[bool, typer.Option("--json", help="Report in one line of JSON.")] = False,
) -> None:
    """Make a training set from Landsat and Sentinel-2, from Sentinel-2 alone, or from images.

    Run the same command again to resume.
    """
    import msgspec

    from rsisr.dataset import build

    with progress("build-dataset", "patches") as report:
        summary = build.build_dataset(
            out,
            landsat=landsat,
            sentinel2=sentinel2,
            images=images,
            scale=scale,
            max_days=max_days,
            patch_size=patch_size,
            seed=seed,
            overwrite=overwrite,
            progress=report,
        )
    for warning in summary.warnings:
        complain(f"warning: {warning}")
    if json:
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
