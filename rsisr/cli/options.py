"""The options that commands share, the lists that users type, and the slips that they make.

Paths are text, because `Path` would fold the slashes of a URL. The library checks them, and holds
the defaults: an option that is not given is not passed on.
"""

import codecs
import os
import re
import sys
from collections.abc import Callable, Collection
from itertools import takewhile
from pathlib import Path
from typing import Annotated, Any

from typer import Context, Option
from typer.core import TyperCommand, TyperOption

from rsisr.arguments import Units
from rsisr.bands import Band
from rsisr.cli import terminal
from rsisr.errors import UsageError
from rsisr.nets.catalog import model_names

# The panels of the help.
FILES, INPUT, MODEL, GRID, VALUES = "Files to write", "Input", "Model", "Grid and area", "Values"
RUNNING, MESSAGES = "Running", "Messages"

_LISTS = ("LIST", "W,S,E,N")
_LIST_ITEMS = re.compile(r"[-B]?[\d.]+,?"), re.compile(f"({'|'.join(Band)}),?")


def option(
    panel: str,
    metavar: str,
    help: str,
    *names: str,
    choices: Callable[..., list[str]] | None = None,
    **limits: Any,
) -> Any:
    """An option that takes a value. `choices` gives what the shell offers for it."""
    return Option(
        *names,
        metavar=metavar,
        help=help,
        rich_help_panel=panel,
        show_default=False,
        autocompletion=choices,
        **limits,
    )


def flag(panel: str, name: str, help: str, *aliases: str) -> Any:
    return Option(name, *aliases, metavar="", help=help, rich_help_panel=panel, show_default=False)


def band_option(panel: str, help: str) -> Any:
    def choices(incomplete: str) -> list[str]:
        *before, _ = incomplete.split(",")
        further = [",".join([*before, band]) for band in Band if band not in before]
        return [*further, "all"]

    return option(panel, "LIST", help, choices=choices)


CreationOptions = Annotated[
    list[str] | None, option(FILES, "KEY=VALUE", "A creation option; repeatable.")
]
Overwrite = Annotated[bool, flag(FILES, "--overwrite", "Replace files that exist.")]

FromList = Annotated[
    str | None, option(INPUT, "FILE", "Read inputs from here, one a line; - is standard input.")
]
Bands = Annotated[
    str | None,
    band_option(
        INPUT, "The bands to write, by name or number, or all. Default: blue,green,red,nir."
    ),
]
Scale = Annotated[
    float | None, option(INPUT, "NUMBER", "The input's reflectance = value × scale + offset.")
]
Offset = Annotated[float | None, option(INPUT, "NUMBER", "See --scale.")]
NoPan = Annotated[bool, flag(INPUT, "--no-pan", "Use no pan band.")]

Dates = Annotated[
    str | None, option(INPUT, "START/END", "Such as 2024-04-01/2024-09-30, or 2024. Default: all.")
]
MaxCloud = Annotated[
    float | None, option(INPUT, "PERCENT", "The most cloud over the area itself. Default: 50.")
]
Collections = Annotated[
    list[str] | None, option(INPUT, "ID", "Search this collection, not the known ones; repeatable.")
]
Assets = Annotated[
    list[str] | None, option(INPUT, "BAND=KEY", "The asset that holds a band; repeatable.")
]

Model = Annotated[
    str | None, option(MODEL, "NAME", "See `rsisr models`. Default: fast.", choices=model_names)
]
Weights = Annotated[str | None, option(MODEL, "FILE", "Weights that `rsisr train` wrote.")]

Like = Annotated[str | None, option(GRID, "RASTER", "Take this raster's grid.")]
Mgrs = Annotated[str | None, option(GRID, "TILE", "A Sentinel-2 tile such as 33UUP, or all.")]
Bbox = Annotated[str | None, option(GRID, "W,S,E,N", "Only this box, in degrees.")]
BboxCrs = Annotated[str | None, option(GRID, "CRS", "The CRS of --bbox.")]
Aoi = Annotated[str | None, option(GRID, "FILE", "Only the polygons of this GeoJSON.")]

OutputUnits = Annotated[
    Units | None, option(VALUES, "NAME", "input (default), reflectance or sentinel2.")
]
Match = Annotated[
    str | None, option(VALUES, "SENTINEL2", "Take this scene's position, gain, offset and units.")
]
MaskClouds = Annotated[bool, flag(VALUES, "--mask-clouds", "Make cloud and its shadow nodata.")]

Threads = Annotated[
    int | None, option(RUNNING, "N", "Default: the cores that the process may use.")
]
Device = Annotated[
    str | None,
    option(
        RUNNING,
        "NAME",
        "auto (default), cpu, cuda or cuda:N.",
        choices=lambda: ["auto", "cpu", "cuda"],
    ),
]
Precision = Annotated[
    str | None,
    option(
        RUNNING,
        "NAME",
        "float32, bfloat16 or auto (default): the fastest of those and 8-bit integers that is "
        "accurate.",
        choices=lambda: ["auto", "float32", "bfloat16"],
    ),
]
Scheduler = Annotated[
    str | None, option(RUNNING, "ADDRESS", "Run the scenes on this Dask cluster.")
]
DryRun = Annotated[bool, flag(RUNNING, "--dry-run", "List the plan and write nothing.")]

Json = Annotated[bool, flag(MESSAGES, "--json", "Print JSON on standard output.")]
Quiet = Annotated[bool, flag(MESSAGES, "--quiet", "Print no progress and no summary.", "-q")]
Verbose = Annotated[
    bool,
    flag(
        MESSAGES, "--verbose", "Also print GDAL's warnings, and a traceback for each error.", "-v"
    ),
]


def keywords(context: Context, but: Collection[str] = ()) -> dict[str, Any]:
    """The command's options as keywords of the library's function, which has the same names."""
    own = {"as_json", "quiet", "verbose", *but}
    given = context.params.items()
    return {name: value for name, value in given if name not in own and value not in (None, [], ())}


class Command(TyperCommand):
    """Refuses the slips that the parser would take for something else, and obeys --verbose."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        if not ctx.resilient_parsing:  # as it is while the shell completes a line
            self._refuse_slips(args)
        return super().parse_args(ctx, args)

    def invoke(self, ctx: Any) -> Any:
        terminal.show_log(ctx.params.get("verbose", False))
        return super().invoke(ctx)

    def _refuse_slips(self, args: list[str]) -> None:
        options = (each for each in self.params if isinstance(each, TyperOption))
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
            if option.metavar in _LISTS and _is_split_list(value, after):
                raise UsageError(f"{name} {value} {after}", "put commas between, and no spaces")


def _is_split_list(value: str, after: str) -> bool:
    return any(item.fullmatch(value) and item.fullmatch(after) for item in _LIST_ITEMS)


def number_list(text: str | None, option: str) -> list[float] | None:
    try:
        return None if text is None else [float(part) for part in text.split(",")]
    except ValueError:
        raise UsageError(f"{option} {text}", "give numbers with commas between") from None


def sources(inputs: list[str] | None, from_list: str | None) -> list[str]:
    named = [*(inputs or ()), *(read_list(from_list) if from_list else ())]
    if "" in named:
        raise UsageError(None, "an input's name is empty", "check the variable that holds it")
    if not named:
        raise UsageError(None, "no input", "name a scene, or a list of them with --from-list")
    return named


def read_list(name: str) -> list[str]:
    """The lines that are not blank, of a file or for `-` of standard input."""
    try:
        content = sys.stdin.buffer.read() if name == "-" else Path(name).read_bytes()
    except OSError as error:
        raise UsageError(f"--from-list {name}", str(error.strerror), "check the path") from error
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):  # PowerShell's `>`
        content = os.fsencode(content.decode("utf-16", "replace"))
    if b"\0" in content:
        raise UsageError(f"--from-list {name}", "not text", "give a file with one input a line")
    lines = (line.strip() for line in content.removeprefix(codecs.BOM_UTF8).splitlines())
    return [os.fsdecode(line) for line in lines if line]
