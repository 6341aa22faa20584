"""The commands, and how their errors reach the user."""

import sys

import click

from rsisr import __version__
from rsisr.cli import build_dataset, demo, evaluate, inspect, models, train, upscale
from rsisr.cli.terminal import complain
from rsisr.errors import RsisrError, UsageError


class _InGivenOrder(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)


@click.group(
    cls=_InGivenOrder,
    commands=[
        upscale.upscale,
        inspect.inspect,
        models.models,
        demo.demo,
        build_dataset.build_dataset,
        train.train,
        evaluate.evaluate,
    ],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__, message="%(prog)s %(version)s", help="Print the version.")
def app() -> None:
    """Turn 30 m Landsat scenes into 10 m GeoTIFFs on the Sentinel-2 grid."""


def run() -> None:
    try:
        app(sys.argv[1:] or ["--help"], prog_name="rsisr", standalone_mode=False)
    except click.ClickException as error:
        complain(error.format_message())
        sys.exit(error.exit_code)
    except RsisrError as error:
        complain(str(error))
        sys.exit(2 if isinstance(error, UsageError) else 1)
