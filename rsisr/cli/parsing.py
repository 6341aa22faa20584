"""Options that several commands take, and the lists that users type."""

from pathlib import Path

import click

from rsisr.errors import UsageError

PATH = click.Path(readable=False, path_type=Path)  # the library makes the checks

bands = click.option(
    "--bands", metavar="LIST", help="Blue, green, red and NIR, by name or position from 1: 2,3,4,5."
)
device = click.option("--device", default="auto", metavar="NAME", help="auto, cpu, cuda or cuda:N.")
precision = click.option(
    "--precision",
    default="auto",
    metavar="NAME",
    help="auto (the fastest that keeps the accuracy), float32 or bfloat16.",
)
threads = click.option(
    "--threads", type=int, metavar="N", help="Default: the cores that the process may use."
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON on standard output.")
overwrite = click.option("--overwrite", is_flag=True, help="Replace files that exist.")


def number_list(text: str | None, option: str) -> list[float] | None:
    try:
        return None if text is None else [float(part) for part in text.split(",")]
    except ValueError:
        raise UsageError(f"{option} {text}: give numbers with commas between") from None
