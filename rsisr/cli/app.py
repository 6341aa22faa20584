"""The commands, and how their errors reach the user."""

import sys
from typing import Annotated

import typer

from rsisr import __version__
from rsisr.cli import build_dataset, demo, evaluate, inspect, models, train, upscale
from rsisr.cli.terminal import complain
from rsisr.errors import RsisrError, UsageError

app = typer.Typer(
    help="Turn 30 m Landsat scenes into 10 m GeoTIFFs on the Sentinel-2 grid.",
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,  # rich's help pages take longer to load than all the rest
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
for command in (
    upscale.upscale,
    inspect.inspect,
    models.models,
    demo.demo,
    build_dataset.build_dataset,
    train.train,
    evaluate.evaluate,
):
    app.command()(command)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"rsisr {__version__}")
        raise typer.Exit


@app.callback()
def _global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    pass


def run() -> None:
    try:
        sys.exit(app(sys.argv[1:] or ["--help"], prog_name="rsisr", standalone_mode=False))
    except typer.TyperException as error:
        complain(error.format_message())
        sys.exit(error.exit_code)
    except RsisrError as error:
        complain(str(error))
        sys.exit(2 if isinstance(error, UsageError) else 1)
