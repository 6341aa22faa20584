"""Options that several commands take, and the lists that users type."""

import re
from itertools import takewhile
from pathlib import Path

import click

from rsisr.errors import UsageError

PATH = click.Path(readable=False, path_type=Path)  # the library makes the checks
_LISTS = ("LIST", "W,S,E,N")
_LIST_ITEM = re.compile(r"[-B]?[\d.]+,?")


class Command(click.Command):
    """Refuses the slips that click would take for something else."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        options = (each for each in self.params if isinstance(each, click.Option))
        valued = {name: each for each in options if not each.is_flag for name in each.opts}
        words = [*takewhile(lambda word: word != "--", args), "", ""]
        given = set()
        for word, value, after in zip(words, words[1:], words[2:], strict=False):
            name, attached, _ = word.partition("=")
            if f"-{name}" in valued:
                raise UsageError(name, f"write -{name}, with two dashes")
            if not (option := valued.get(name)):
                continue
            if option in given and not option.multiple:
                raise UsageError(name, "given twice, but takes one value")
            given.add(option)
            if not attached and value.startswith("--"):
                raise UsageError(name, f"needs a value before {value}")
            if option.metavar in _LISTS and all(map(_LIST_ITEM.fullmatch, (value, after))):
                raise UsageError(f"{name} {value} {after}", "put commas between, and no spaces")
        return super().parse_args(ctx, args)


bands = click.option(
    "--bands", metavar="LIST", help="Blue, green, red and NIR, by name or position from 1: 2,3,4,5."
)
device = click.option("--device", default="auto", metavar="NAME", help="auto, cpu, cuda or cuda:N.")
precision = click.option(
    "--precision",
    default="auto",
    metavar="NAME",
    help="float32, bfloat16 or auto: the fastest of those and 8-bit integers that is accurate.",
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
        raise UsageError(f"{option} {text}", "give numbers with commas between") from None
