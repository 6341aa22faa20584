"""`rsisr train`."""

import os
from pathlib import Path
from typing import Annotated

import typer

import rsisr
from rsisr.cli import parsing, terminal


def train(
    dataset: Annotated[Path, typer.Argument(help="A folder that build-dataset wrote.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder for the run's files.")],
    model: Annotated[
        str | None,
        typer.Option("--model", "--recipe", metavar="NAME|FILE", help="A recipe. Default: fast."),
    ] = None,
    steps: Annotated[int | None, typer.Option(min=1, help="Default: the recipe's.")] = None,
    batch_size: Annotated[int | None, typer.Option(min=1, help="Patches, over all ranks.")] = None,
    init: Annotated[
        str | None,
        typer.Option(
            metavar="NAME|FILE|none",
            help="Weights to start from. Default: the shipped ones, where they fit.",
        ),
    ] = None,
    gan: Annotated[bool, typer.Option("--gan", help="Train against the discriminator.")] = False,
    backbone: Annotated[
        str | None, typer.Option(metavar="NAME|FILE", help="vgg16 or vgg19, for --gan.")
    ] = None,
    resume: Annotated[bool, typer.Option("--resume", help="Go on with the run in --out.")] = False,
    seed: Annotated[int | None, typer.Option(min=0, max=2**63 - 1, help="Default: 0.")] = None,
    threads: parsing.Threads = None,
    device: parsing.Device = "auto",
    precision: parsing.Precision = "auto",
) -> None:
    """Train or fine-tune a model."""

    def print_row(row: dict[str, float]) -> None:
        print("  ".join(f"{name} {value:.6g}" for name, value in row.items()), flush=True)

    with terminal.progress(out.name, "steps") as progress:
        best = rsisr.train(
            dataset,
            out,
            model=model,
            steps=steps,
            batch_size=batch_size,
            init=init,
            gan=gan,
            backbone=backbone,
            resume=resume,
            seed=seed,
            threads=threads,
            device=device,
            precision=precision,
            progress=progress,
            on_validation=print_row,
            on_note=lambda note: print(note, flush=True),
        )
    if os.environ.get("RANK", "0") == "0":
        print(f"Best weights: {best}")
