"""Options that several commands take, and the lists that users type."""

from typing import Annotated

import typer

from rsisr.errors import UsageError

Bands = Annotated[
    str | None,
    typer.Option(
        metavar="LIST", help="Blue, green, red and NIR, by name or position from 1: 2,3,4,5."
    ),
]
Device = Annotated[str, typer.Option(metavar="NAME", help="auto, cpu, cuda or cuda:N.")]
Precision = Annotated[
    str,
    typer.Option(
        metavar="NAME", help="auto (bfloat16 where the hardware has it), float32 or bfloat16."
    ),
]
Threads = Annotated[
    int | None, typer.Option(metavar="N", help="Default: the cores that the process may use.")
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON on standard output.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace files that exist.")]


def number_list(text: str | None, option: str) -> list[float] | None:
    try:
        return None if text is None else [float(part) for part in text.split(",")]
    except ValueError:
        raise UsageError(f"{option} {text}: give numbers with commas between") from None
