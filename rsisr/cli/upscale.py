"""`rsisr upscale`."""

import io
import sys
from collections import Counter
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, cast

import typer

from rsisr.cli import parsing, terminal
from rsisr.cli.lists import read_list
from rsisr.errors import UsageError

if TYPE_CHECKING:
    from rsisr.nets.recipe import Route
    from rsisr.pipeline.options import GridName, Result, Units


def _option(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text, show_default=False)


def upscale(
    inputs: Annotated[
        list[str] | None,
        typer.Argument(metavar="INPUT...", help="A .tar, folder, MTL, band file, stack or URL."),
    ] = None,
    out: Annotated[
        Path | None, typer.Option("--out", "-o", metavar="FILE", help="The GeoTIFF to write.")
    ] = None,
    out_dir: Annotated[
        Path | None,
        _option("DIR", "Write <stem>.tif for each input; --qa qa.tif then means <stem>_qa.tif."),
    ] = None,
    from_list: Annotated[
        str | None, _option("FILE", "Read inputs from here, one a line; - is standard input.")
    ] = None,
    model: Annotated[str | None, _option("NAME", "See `rsisr models`. Default: fast.")] = None,
    weights: Annotated[Path | None, _option("FILE", "Weights that `rsisr train` wrote.")] = None,
    bands: parsing.Bands = None,
    pan: Annotated[
        str | None, _option("FILE", "The 15 m band. Default: the product's own.")
    ] = None,
    no_pan: Annotated[bool, typer.Option("--no-pan", help="Use no pan band.")] = False,
    grid: Annotated[str | None, _option("NAME", "sentinel2 (default) or native.")] = None,
    like: Annotated[str | None, _option("RASTER", "Take this raster's grid.")] = None,
    mgrs: Annotated[str | None, _option("TILE", "A Sentinel-2 tile such as 33UUP, or all.")] = None,
    bbox: Annotated[str | None, _option("W,S,E,N", "Only this box, in degrees.")] = None,
    bbox_crs: Annotated[str | None, _option("CRS", "The CRS of --bbox.")] = None,
    aoi: Annotated[Path | None, _option("FILE", "Only the polygons of this GeoJSON.")] = None,
    units: Annotated[str, _option("NAME", "input (default), reflectance or sentinel2.")] = "input",
    match: Annotated[
        str | None, _option("SENTINEL2", "Take this scene's position, gain, offset and units.")
    ] = None,
    mask_clouds: Annotated[
        bool, typer.Option("--mask-clouds", help="Make cloud and its shadow nodata.")
    ] = False,
    co: Annotated[list[str] | None, _option("KEY=VALUE", "A creation option; repeatable.")] = None,
    qa: Annotated[
        Path | None, _option("FILE", "Also write the QA band on the output grid.")
    ] = None,
    preview: Annotated[Path | None, _option("FILE", "Also write a before-and-after PNG.")] = None,
    routes: Annotated[Path | None, _option("FILE", "Also write PCFI's class map.")] = None,
    route: Annotated[
        str | None, _option("NAME", "Force PCFI to smooth, margin or texture.")
    ] = None,
    overwrite: parsing.Overwrite = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="List the plan and write nothing.")
    ] = False,
    as_json: parsing.Json = False,
    scheduler: Annotated[
        str | None, _option("ADDRESS", "Run the scenes on this Dask cluster.")
    ] = None,
    tile_size: Annotated[int | None, _option("N", "Input pixels. Default: the model's.")] = None,
    batch_size: Annotated[int | None, _option("N", "Tiles that are predicted at once.")] = None,
    threads: parsing.Threads = None,
    device: parsing.Device = "auto",
    precision: parsing.Precision = "auto",
) -> None:
    """Upscale Landsat to 10 m: one scene with --out, or any number with --out-dir."""
    if pan and no_pan:
        raise UsageError("--pan and --no-pan exclude each other; give one")
    if (out is None) == (out_dir is None):
        raise UsageError("give either --out FILE for one scene or --out-dir DIR for any number")
    sources = [*(inputs or ()), *(read_list(from_list) if from_list else ())]
    if not sources:
        raise UsageError("no input; name a scene, or a list of them with --from-list")
    if out and len(sources) > 1:
        from rsisr.scenes.finding import are_one_product

        if are_one_product(sources):
            raise UsageError(
                f"{sources[0]}: all {len(sources)} inputs are files of one product; "
                "give just one of them, and the rest are found"
            )
        raise UsageError(f"--out takes one input, not {len(sources)}; use --out-dir")
    from rsisr.pipeline.batch import run_tasks
    from rsisr.pipeline.options import Options
    from rsisr.pipeline.tasks import Task, batch_tasks

    options = Options(
        model=model,
        weights=weights,
        bands=bands,
        pan=pan or not no_pan,
        route=cast("Route | None", route),
        grid=cast("GridName | None", grid),
        like=like,
        mgrs=mgrs,
        bbox=parsing.number_list(bbox, "--bbox"),
        bbox_crs=bbox_crs,
        aoi=aoi,
        units=cast("Units", units),
        match=match,
        mask_clouds=mask_clouds,
        co=tuple(co or ()),
        qa=qa,
        routes=routes,
        preview=preview,
        out_dir=out_dir,
        overwrite=overwrite,
        dry_run=dry_run,
        tile_size=tile_size,
        batch_size=batch_size,
        threads=threads,
        device=device,
        precision=precision,
    )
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
        raise typer.Exit(1)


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
