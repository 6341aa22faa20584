"""The commands that take scenes: `upscale`, `inspect` and `demo`."""

import sys
from collections import Counter
from collections.abc import Generator
from contextlib import closing
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Context

import rsisr
from rsisr.arguments import GridName
from rsisr.cli import options, terminal
from rsisr.cli.options import FILES, GRID, INPUT, MODEL, RUNNING, option
from rsisr.errors import ModelError, OutputError, RsisrError, UsageError, redacted
from rsisr.nets.catalog import DEFAULT_MODEL, find_weights, read_header
from rsisr.nets.recipe import Route
from rsisr.shipping import shipped


def upscale(
    context: Context,
    inputs: Annotated[
        list[str] | None,
        Argument(metavar="INPUT", help="A .tar, folder, MTL, band file, stack, STAC item or URL."),
    ] = None,
    out: Annotated[
        str | None, option(FILES, "FILE", "The GeoTIFF to write.", "--out", "-o")
    ] = None,
    out_dir: Annotated[
        str | None,
        option(FILES, "DIR", "Write <stem>.tif for each input; --qa qa.tif means <stem>_qa.tif."),
    ] = None,
    qa: Annotated[str | None, option(FILES, "FILE", "Also write the QA band on the grid.")] = None,
    preview: Annotated[
        str | None, option(FILES, "FILE", "Also write a before-and-after PNG.")
    ] = None,
    uncertainty: Annotated[
        str | None, option(FILES, "FILE", "Also write each band's expected error.")
    ] = None,
    routes: Annotated[str | None, option(FILES, "FILE", "Also write PCFI's class map.")] = None,
    stac_item: Annotated[
        bool, options.flag(FILES, "--stac-item", "Also write a STAC item beside the result.")
    ] = False,
    co: options.CreationOptions = None,
    overwrite: options.Overwrite = False,
    from_list: options.FromList = None,
    bands: options.Bands = None,
    scale: options.Scale = None,
    offset: options.Offset = None,
    pan: Annotated[
        str | None, option(INPUT, "FILE", "The 15 m band. Default: the product's own.")
    ] = None,
    no_pan: options.NoPan = False,
    guide: Annotated[
        list[str] | None,
        option(
            INPUT,
            "SENTINEL2",
            "Take detail from this other date, or from the best of a folder; repeatable.",
        ),
    ] = None,
    model: options.Model = None,
    weights: options.Weights = None,
    route: Annotated[
        Route | None, option(MODEL, "NAME", "Force PCFI to smooth, margin or texture.")
    ] = None,
    grid: Annotated[GridName | None, option(GRID, "NAME", "sentinel2 (default) or native.")] = None,
    like: options.Like = None,
    mgrs: options.Mgrs = None,
    bbox: options.Bbox = None,
    bbox_crs: options.BboxCrs = None,
    aoi: options.Aoi = None,
    units: options.OutputUnits = None,
    match: options.Match = None,
    mask_clouds: options.MaskClouds = False,
    threads: options.Threads = None,
    device: options.Device = None,
    precision: options.Precision = None,
    tile_size: Annotated[
        int | None, option(RUNNING, "N", "Input pixels. Default: the model's.")
    ] = None,
    batch_size: Annotated[
        int | None, option(RUNNING, "N", "Tiles that are predicted at once.")
    ] = None,
    scheduler: options.Scheduler = None,
    dry_run: options.DryRun = False,
    as_json: options.Json = False,
    quiet: options.Quiet = False,
    verbose: options.Verbose = False,
) -> None:
    """Upscale Landsat scenes to 10 m.

    Give one scene with --out, or any number with --out-dir.
    """
    if pan and no_pan:
        raise UsageError(None, "--pan and --no-pan exclude each other", "give one")
    if (out is None) == (out_dir is None):
        raise UsageError(
            None, "give either --out FILE for one scene or --out-dir DIR for any number"
        )
    sources = options.sources(inputs, from_list)
    given = options.keywords(context, but=("inputs", "from_list", "out", "out_dir", "no_pan"))
    given |= {"pan": pan or not no_pan, "bbox": options.number_list(bbox, "--bbox")}
    with terminal.progress(out or out_dir or "", "px", quiet) as given["progress"]:
        if out_dir is None:
            results = _upscale_one(sources, out or "", given)
        else:
            results = rsisr.upscale_all(sources, out_dir, **given)
        statuses = print_results(results, as_json, quiet)
    if statuses.total() > 1 and not quiet:
        tally = ", ".join(f"{count} {status}" for status, count in sorted(statuses.items()))
        print(f"{statuses.total()} scenes: {tally}", file=sys.stderr)
    if statuses["failed"]:
        sys.exit(1)


def _upscale_one(
    sources: list[str], out: str, given: dict[str, Any]
) -> Generator["rsisr.Result", None, None]:
    """A scene's own failure is a result, as it is in a batch."""
    if len(sources) > 1:
        from rsisr.readers.finding import are_one_product

        if are_one_product(sources):
            raise UsageError(
                sources[0],
                f"all {len(sources)} inputs are files of one product",
                "give just one of them, and the rest are found",
            )
        raise UsageError(None, f"--out takes one input, not {len(sources)}", "use --out-dir")
    try:
        yield rsisr.upscale(sources[0], out, **given)
    except (UsageError, ModelError):
        raise
    except RsisrError as error:
        model = read_header(find_weights(given.get("model"), given.get("weights"))).recipe.name
        yield rsisr.Result("failed", redacted(sources[0]), model=model, failure=error)


def print_results(
    results: Generator["rsisr.Result", None, None], as_json: bool, quiet: bool
) -> Counter[str]:
    """Print each result as it comes, and count them by status."""
    statuses = Counter[str]()
    with closing(results):
        for result in results:
            statuses[result.status] += 1
            if result.failure:
                terminal.report(result.failure)
            if as_json:
                terminal.print_json(result.as_json())
            elif not result.failure:
                _print_summary(result, quiet)
    return statuses


def _print_summary(result: "rsisr.Result", quiet: bool) -> None:
    files = ", ".join(map(str, result.outputs))
    if quiet and result.status != "planned":
        if "warning" in result.notes:
            terminal.complain(f"{files}: {result.notes['warning']}")
        return
    if result.status == "skipped":
        terminal.say(f"Skipped {files}: already made from this input, weights and options")
        return
    title = f"Wrote {files} with {result.model} in {terminal.duration(result.seconds)}"
    if result.status == "planned":
        title = f"Would write {files} from {result.input}"
    rows = list(result.notes.items())
    if result.routes:
        rows.append(("routes", ", ".join(f"{n} {route}" for route, n in result.routes.items())))
    terminal.say(title, terminal.aligned(rows, indent="  "))


def demo(
    context: Context,
    out_dir: Annotated[
        str, option(FILES, "DIR", "Default: rsisr-demo.", "--out-dir", "--out")
    ] = "rsisr-demo",
    overwrite: options.Overwrite = False,
    model: options.Model = None,
    threads: options.Threads = None,
    quiet: options.Quiet = False,
    verbose: options.Verbose = False,
) -> None:
    """Upscale the bundled Landsat-8 crop, and draw it before and after."""
    example = shipped("examples/data")
    picture = Path(out_dir) / f"florida-{model or DEFAULT_MODEL}.png"
    takes_pan = read_header(find_weights(model, None)).recipe.pan
    try:
        picture.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise OutputError(out_dir, str(error.strerror), "choose another with --out-dir") from error
    result = rsisr.upscale(
        example / "florida.tif",
        picture.with_suffix(".tif"),
        pan=takes_pan and example / "florida_pan.tif",
        preview=picture,
        **options.keywords(context, but=("out_dir",)),
    )
    _print_summary(result, quiet)
    if not quiet:
        terminal.say(f"Before and after: {picture}")


def inspect(
    source: Annotated[str, Argument(metavar="INPUT", help="Anything that upscale takes.")],
    bands: options.Bands = None,
    scale: options.Scale = None,
    offset: options.Offset = None,
    as_json: options.Json = False,
    verbose: options.Verbose = False,
) -> None:
    """Show what is understood of a scene, and what upscaling it would cost."""
    facts = rsisr.inspect(source, bands, scale=scale, offset=offset)
    if as_json:
        terminal.print_json(facts)
        return
    origins, output, cloud = facts["origins"], facts["output"], facts["cloud_percent"]
    times = (f"{name} {terminal.duration(s)}" for name, s in facts["estimated_seconds"].items())
    rows = [
        ("product", facts["product_id"], None),
        ("sensor", facts["sensor"], origins["sensor"]),
        ("date", facts["date"], origins["date"]),
        ("bands", ", ".join(facts["bands"] or ["unnamed"]), origins["bands"]),
        ("units", f"{facts['dtype']}, {_units(facts['units'])}", origins["units"]),
        ("nodata", str(facts["nodata"]), origins["nodata"]),
        ("pan", facts["pan"] or "none", origins["pan"].removeprefix("none: ")),
        ("cloud", None if cloud is None else f"{cloud:g}%", origins["cloud_percent"]),
        ("grid", _grid(facts["grid"]), None),
        ("MGRS tiles", " ".join(facts["mgrs"]) or "none", None),
        ("output", _grid(output), f"{terminal.quantity(output['bytes'])}B before compression"),
        ("time", ", ".join(times), "estimated for two cores"),
    ]
    lines = [
        (name, (value or "unknown") + (f"  ({origin})" if origin not in (None, value) else ""))
        for name, value, origin in rows
    ]
    terminal.say(facts["input"], terminal.aligned(lines, indent="  "))


def _units(units: dict[str, list[float]] | None) -> str:
    if not units:
        return "scale unknown"
    pairs = dict.fromkeys(zip(units["scales"], units["offsets"], strict=True))
    return "reflectance = " + "; ".join(f"value × {s:.6g} {o:+.6g}" for s, o in pairs)


def _grid(grid: dict[str, Any]) -> str:
    size = " × ".join(dict.fromkeys(f"{metres:g}" for metres in grid["pixel_metres"]))
    crs = grid["crs"] if len(grid["crs"]) < 30 else "a custom CRS"
    return f"{grid['width']} × {grid['height']} pixels of {size} m, {crs}"
