"""`rsisr upscale`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import rsisr
from rsisr.cli import parsing, terminal
from rsisr.errors import UsageError

if TYPE_CHECKING:
    from rsisr.pipeline.options import Result


def _option(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text, show_default=False)


def upscale(
    source: Annotated[
        str,
        typer.Argument(metavar="INPUT", help="A .tar, folder, MTL, band file, stack or URL."),
    ],
    out: Annotated[Path, typer.Option("--out", "-o", metavar="FILE", help="The GeoTIFF to write.")],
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
    as_json: parsing.Json = False,
    tile_size: Annotated[int | None, _option("N", "Input pixels. Default: the model's.")] = None,
    batch_size: Annotated[int | None, _option("N", "Tiles that are predicted at once.")] = None,
    threads: parsing.Threads = None,
    device: parsing.Device = "auto",
    precision: parsing.Precision = "auto",
) -> None:
    """Upscale Landsat to 10 m."""
    if pan and no_pan:
        raise UsageError("--pan and --no-pan exclude each other; give one")
    with terminal.progress(Path(out).name, "px") as progress:
        result = rsisr.upscale(
            source,
            out,
            progress=progress,
            model=model,
            weights=weights,
            bands=parsing.band_list(bands),
            pan=pan or not no_pan,
            route=route,
            grid=grid,
            like=like,
            mgrs=mgrs,
            bbox=parsing.number_list(bbox, "--bbox"),
            bbox_crs=bbox_crs,
            aoi=aoi,
            units=units,
            match=match,
            mask_clouds=mask_clouds,
            co=tuple(co or ()),
            qa=qa,
            routes=routes,
            preview=preview,
            overwrite=overwrite,
            tile_size=tile_size,
            batch_size=batch_size,
            threads=threads,
            device=device,
            precision=precision,
        )
    if as_json:
        terminal.print_json(result.as_json())
    else:
        print_summary(result)


def print_summary(result: "Result") -> None:
    files = ", ".join(map(str, result.outputs))
    if result.status == "skipped":
        print(f"Skipped {files}: already made from this input, weights and options")
        return
    print(f"Wrote {files} with {result.model} in {terminal.duration(result.seconds)}")
    rows = list(result.notes.items())
    if result.routes:
        rows.append(("routes", ", ".join(f"{n} {route}" for route, n in result.routes.items())))
    print(terminal.aligned(rows, indent="  "), flush=True)
