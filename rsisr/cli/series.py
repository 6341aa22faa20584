"""The command `series`."""

import sys
from collections import Counter
from typing import Annotated

from typer import Argument, Context

import rsisr
from rsisr.cli import options, terminal
from rsisr.cli.options import FILES, INPUT, VALUES, band_option, flag, option


def series(
    context: Context,
    sources: Annotated[
        list[str], Argument(metavar="SOURCE", help="A STAC API, a static catalogue or a folder.")
    ],
    out_dir: Annotated[str, option(FILES, "DIR", "The cube's folder. A rerun adds to it.")],
    uncertainty: Annotated[
        bool, flag(FILES, "--uncertainty", "Also write each Landsat date's expected error.")
    ] = False,
    overwrite: Annotated[bool, flag(FILES, "--overwrite", "Start the cube afresh.")] = False,
    dates: options.Dates = None,
    max_cloud: options.MaxCloud = None,
    collection: options.Collections = None,
    asset: options.Assets = None,
    bands: Annotated[
        str | None, band_option(INPUT, "By name, or all. Default: blue,green,red,nir.")
    ] = None,
    bbox: options.Bbox = None,
    bbox_crs: options.BboxCrs = None,
    aoi: options.Aoi = None,
    model: options.Model = None,
    weights: options.Weights = None,
    units: Annotated[
        str | None,
        option(
            VALUES,
            "NAME",
            "sentinel2 (default) or reflectance.",
            choices=lambda: ["sentinel2", "reflectance"],
        ),
    ] = None,
    threads: options.Threads = None,
    device: options.Device = None,
    precision: options.Precision = None,
    scheduler: options.Scheduler = None,
    dry_run: options.DryRun = False,
    as_json: options.Json = False,
    quiet: options.Quiet = False,
    verbose: options.Verbose = False,
) -> None:
    """Make a 10 m time series of Landsat and Sentinel-2 over an area.

    It is a COG for each date, items.json for odc-stac, and a picture of NDVI.
    """
    given = options.keywords(context)
    given["bbox"] = options.number_list(bbox, "--bbox")
    with terminal.progress(out_dir, "steps", quiet) as given["progress"]:
        made = rsisr.series(**given)
    for failure in made.failures:
        terminal.report(failure)
    if as_json:
        terminal.print_json(made.as_json())
    elif dry_run or not quiet:
        _print_summary(made, out_dir)
    elif "warning" in made.notes:
        terminal.complain(f"{out_dir}: {made.notes['warning']}")
    if made.failures:
        sys.exit(1)


def _print_summary(made: "rsisr.Series", out_dir: str) -> None:
    rows = [("date", "status", "cloud", "")]
    for date in made.dates:
        cloud = "" if date.cloud_percent is None else f"{date.cloud_percent:.0f}%"
        notes = {"guides": ", ".join(date.guides)} | date.notes
        remarks = (f"{key} {text}" for key, text in notes.items() if text and key != "why")
        rows.append((date.name, date.status, cloud, notes.get("why") or "; ".join(remarks)))
    statuses = Counter(date.status for date in made.dates)
    tally = ", ".join(f"{count} {status}" for status, count in sorted(statuses.items()))
    files = {"items": made.items, "picture": made.picture}
    facts = [*made.notes.items(), *((name, str(path)) for name, path in files.items() if path)]
    terminal.say(terminal.aligned(rows), f"{out_dir}: {tally}", terminal.aligned(facts, "  "))
