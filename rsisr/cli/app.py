"""The commands with their examples, and how errors reach the user."""

import sys
from collections.abc import Callable, Sequence
from typing import Annotated

import typer

from rsisr import __version__
from rsisr.cli import models, options, series, terminal, upscale
from rsisr.errors import RsisrError, UsageError

app = typer.Typer(
    context_settings={"help_option_names": ["-h", "--help"]},
    rich_markup_mode="rich",
    epilog="Start with [bold]rsisr demo[/], and see [bold]rsisr COMMAND --help[/] for examples.",
)


def _add(command: Callable[..., None], panel: str, *examples: str) -> None:
    epilog = "\n".join(["[bold]Examples[/]", *(f"rsisr {line}" for line in examples)])
    app.command(cls=options.Command, rich_help_panel=panel, epilog=epilog)(command)


_add(
    upscale.upscale,
    "Scenes",
    "upscale scene.tar --out tile.tif",
    "upscale scene.tar --bands nir,swir2 --mgrs 33UUP --out burn.tif",
    "upscale downloads/ --aoi farm.geojson --mask-clouds --out-dir 10m",
)
_add(
    series.series,
    "Scenes",
    "series $STAC_API --aoi farm.geojson --dates 2024-04/2024-09 --out-dir cube",
    "series landsat/ sentinel2/ --bbox 11,48,11.1,48.1 --out-dir cube",
)
_add(upscale.inspect, "Scenes", "inspect scene.tar", "inspect stack.tif --bands 2,3,4,5 --json")
_add(upscale.demo, "Scenes", "demo", "demo --model ngstgan --out-dir first-look")
_add(models.models, "Models", "models", "models --json")
_add(
    models.build_dataset,
    "Models",
    "build-dataset --landsat landsat/ --sentinel2 sentinel2/ --out pairs",
    "build-dataset --sentinel2 sentinel2/ --out simulated",
    "build-dataset $STAC_API --aoi region.geojson --dates 2024 --out pairs",
)
_add(models.train, "Models", "train pairs --out run --steps 2000", "train pairs --out run --resume")
_add(
    models.evaluate,
    "Models",
    "evaluate pairs --model fast --weights run/best.safetensors",
    "evaluate tile.tif --reference sentinel2.SAFE --report report.html",
    "evaluate scene.tar --against-pan",
    "evaluate cube",
)


def _print_version(is_asked: bool) -> None:
    if is_asked:
        terminal.say(f"rsisr {__version__}")
        raise typer.Exit


@app.callback()
def _rsisr(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Turn 30 m Landsat scenes into 10 m GeoTIFFs on the Sentinel-2 grid."""


def run(arguments: Sequence[str] | None = None) -> None:
    """Run a command line. Wrong usage exits with 2, and any other failure with 1."""
    terminal.tolerate_any_text()
    words = sys.argv[1:] if arguments is None else arguments
    try:
        if status := app(words or ["--help"], prog_name="rsisr", standalone_mode=False):
            sys.exit(status)
    except typer.TyperException as error:
        terminal.complain(error.format_message())
        sys.exit(error.exit_code)
    except RsisrError as error:
        terminal.report(error)
        sys.exit(2 if isinstance(error, UsageError) else 1)
    except Exception as error:
        cause = f"unexpected {type(error).__name__} ({error})"
        failure = RsisrError(None, cause, "run it again with --verbose, and report it")
        failure.__cause__ = error
        terminal.report(failure)
        sys.exit(1)
