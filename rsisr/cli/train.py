"""`rsisr train`."""

import os
from pathlib import Path
from typing import Any

import click
from click import option

import rsisr
from rsisr.cli import parsing, terminal

_COUNT = click.IntRange(min=1)


@click.command(cls=parsing.Command)
@click.argument("dataset", type=parsing.PATH)
@option(
    "--out",
    "-o",
    type=parsing.PATH,
    required=True,
    metavar="DIR",
    help="The folder for the run's files.",
)
@option("--model", "--recipe", metavar="NAME|FILE", help="A recipe. Default: fast.")
@option("--steps", type=_COUNT, metavar="N", help="Default: the recipe's.")
@option("--batch-size", type=_COUNT, metavar="N", help="Patches, over all ranks.")
@option(
    "--init",
    metavar="NAME|FILE|none",
    help="Weights to start from. Default: the shipped ones, where they fit.",
)
@option("--gan", is_flag=True, help="Train against the discriminator.")
@option("--backbone", metavar="NAME|FILE", help="vgg16 or vgg19, for --gan.")
@option("--resume", is_flag=True, help="Go on with the run in --out.")
@option("--seed", type=click.IntRange(0, 2**32 - 1), metavar="N", help="Default: 0.")
@parsing.threads
@parsing.device
@parsing.precision
def train(dataset: Path, out: Path, **given: Any) -> None:
    """Train or fine-tune a model.

    DATASET is a folder that build-dataset wrote.
    """

    def print_row(row: dict[str, float]) -> None:
        print("  ".join(f"{name} {value:.6g}" for name, value in row.items()), flush=True)

    with terminal.progress(out.name, "steps") as progress:
        best = rsisr.train(
            dataset,
            out,
            **given,
            progress=progress,
            on_validation=print_row,
            on_note=lambda note: print(note, flush=True),
        )
    if os.environ.get("RANK", "0") == "0":
        print(f"Best weights: {best}")
