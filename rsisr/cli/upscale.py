"""`rsisr upscale`."""

import io
import sys
from collections import Counter
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click import option

from rsisr.cli import parsing, terminal
from rsisr.cli.lists import read_list
from rsisr.cli.parsing import PATH
from rsisr.errors import UsageError

if TYPE_CHECKING:
    from rsisr.jobs.request import Result


@click.command(short_help="Upscale Landsat scenes to 10 m.", cls=parsing.Command)
@click.argument("inputs", nargs=-1, metavar="INPUT...")
@option("--out", "-o", type=PATH, metavar="FILE", help="The GeoTIFF to write.")
@option(
    "--out-dir",
    type=PATH,
    metavar="DIR",
    help="Write <stem>.tif for each input; --qa qa.tif then means <stem>_qa.tif.",
)
@option(
    "--from-list", metavar="FILE", help="Read inputs from here, one a line; - is standard input."
)
@option("--model", metavar="NAME", help="See `rsisr models`. Default: fast.")
@option("--weights", type=PATH, metavar="FILE", help="Weights that `rsisr train` wrote.")
@parsing.bands
@option("--pan", metavar="FILE", help="The 15 m band. Default: the product's own.")
@option("--no-pan", is_flag=True, help="Use no pan band.")
@option("--grid", metavar="NAME", help="sentinel2 (default) or native.")
@option("--like", metavar="RASTER", help="Take this raster's grid.")
@option("--mgrs", metavar="TILE", help="A Sentinel-2 tile such as 33UUP, or all.")
@option("--bbox", metavar="W,S,E,N", help="Only this box, in degrees.")
@option("--bbox-crs", metavar="CRS", help="The CRS of --bbox.")
@option("--aoi", type=PATH, metavar="FILE", help="Only the polygons of this GeoJSON.")
@option(
    "--units", default="input", metavar="NAME", help="input (default), reflectance or sentinel2."
)
@option("--match", metavar="SENTINEL2", help="Take this scene's position, gain, offset and units.")
@option("--mask-clouds", is_flag=True, help="Make cloud and its shadow nodata.")
@option("--co", multiple=True, metavar="KEY=VALUE", help="A creation option; repeatable.")
@option("--qa", type=PATH, metavar="FILE", help="Also write the QA band on the output grid.")
@option("--preview", type=PATH, metavar="FILE", help="Also write a before-and-after PNG.")
@option("--routes", type=PATH, metavar="FILE", help="Also write PCFI's class map.")
@option("--route", metavar="NAME", help="Force PCFI to smooth, margin or texture.")
@parsing.overwrite
@option("--dry-run", is_flag=True, help="List the plan and write nothing.")
@parsing.as_json
@option("--scheduler", metavar="ADDRESS", help="Run the scenes on this Dask cluster.")
@option("--tile-size", type=int, metavar="N", help="Input pixels. Default: the model's.")
@option("--batch-size", type=int, metavar="N", help="Tiles that are predicted at once.")
@parsing.threads
@parsing.device
@parsing.precision
def upscale(
    inputs: tuple[str, ...],
    out: Path | None,
    from_list: str | None,
    pan: str | None,
    no_pan: bool,
    bbox: str | None,
    as_json: bool,
    scheduler: str | None,
    **given: Any,
) -> None:
    """Upscale Landsat to 10 m: one scene with --out, or any number with --out-dir.

    An INPUT is a .tar, folder, MTL, band file, stack or URL.
    """
    if pan and no_pan:
        raise UsageError(None, "--pan and --no-pan exclude each other", "give one")
    if (out is None) == (given["out_dir"] is None):
        raise UsageError(
            None, "give either --out FILE for one scene or --out-dir DIR for any number"
        )
    sources = [*inputs, *(read_list(from_list) if from_list else ())]
    if "" in sources:
        raise UsageError(None, "an input's name is empty", "check the variable that holds it")
    if not sources:
        raise UsageError(None, "no input", "name a scene, or a list of them with --from-list")
    if out and len(sources) > 1:
        from rsisr.readers.finding import are_one_product

        if are_one_product(sources):
            raise UsageError(
                sources[0],
                f"all {len(sources)} inputs are files of one product",
                "give just one of them, and the rest are found",
            )
        raise UsageError(None, f"--out takes one input, not {len(sources)}", "use --out-dir")
    from rsisr.jobs.batch import run_tasks
    from rsisr.jobs.job import Task
    from rsisr.jobs.request import Request
    from rsisr.jobs.tasks import batch_tasks

    options = Request(pan=pan or not no_pan, bbox=parsing.number_list(bbox, "--bbox"), **given)
    tasks = [Task(sources[0], out, options)] if out else batch_tasks(sources, options)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a file's name may be in no encoding
    statuses = Counter[str]()
    with (
        terminal.progress(out.name if out else f"{len(tasks)} scenes", "px") as progress,
        closing(run_tasks(tasks, scheduler, progress)) as results,
    ):
        for result in results:
            statuses[result.status] += 1
            if result.error:
                terminal.complain(result.error)
            if as_json:
                terminal.print_json(result.as_json())
            elif not result.error:
                print_summary(result)
    if len(tasks) > 1:
        tally = ", ".join(f"{count} {status}" for status, count in sorted(statuses.items()))
        print(f"{len(tasks)} scenes: {tally}", file=sys.stderr)
    if statuses["failed"]:
        sys.exit(1)


def print_summary(result: "Result") -> None:
    files = ", ".join(map(str, result.outputs))
    if result.status == "skipped":
        print(f"Skipped {files}: already made from this input, weights and options", flush=True)
        return
    if result.status == "planned":
        print(f"Would write {files} from {result.input}", flush=True)
        return
    print(f"Wrote {files} with {result.model} in {terminal.duration(result.seconds)}")
    rows = list(result.notes.items())
    if result.routes:
        rows.append(("routes", ", ".join(f"{n} {route}" for route, n in result.routes.items())))
    print(terminal.aligned(rows, indent="  "), flush=True)
