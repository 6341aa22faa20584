"""`rsisr demo`."""

from pathlib import Path

import click

import rsisr
from rsisr.cli import parsing
from rsisr.cli.upscale import print_summary
from rsisr.errors import OutputError
from rsisr.shipping import shipped


@click.command(short_help="Upscale the bundled example.", cls=parsing.Command)
@click.option(
    "--out-dir",
    "--out",
    type=parsing.PATH,
    default="rsisr-demo",
    metavar="DIR",
    help="Default: rsisr-demo.",
)
@click.option("--model", default="fast", metavar="NAME", help="See `rsisr models`.")
@parsing.overwrite
def demo(out_dir: Path, model: str, overwrite: bool) -> None:
    """Upscale the bundled Landsat-8 crop, and draw it before and after."""
    from rsisr.nets.catalog import read_header, shipped_weights

    example, picture = shipped("examples/data"), out_dir / f"florida-{model}.png"
    takes_pan = read_header(shipped_weights(model)).recipe.pan
    try:
        out_dir.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise OutputError(out_dir, str(error.strerror), "choose another with --out-dir") from error
    result = rsisr.upscale(
        example / "florida.tif",
        picture.with_suffix(".tif"),
        model=model,
        pan=takes_pan and example / "florida_pan.tif",
        preview=picture,
        overwrite=overwrite,
    )
    print_summary(result)
    print(f"Before and after: {picture}")
