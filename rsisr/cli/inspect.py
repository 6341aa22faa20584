"""`rsisr inspect`."""

from typing import Any

import click

import rsisr
from rsisr.cli import parsing, terminal


@click.command(short_help="Show what is understood of a scene.", cls=parsing.Command)
@click.argument("source", metavar="INPUT")
@parsing.bands
@parsing.as_json
def inspect(source: str, bands: str | None, as_json: bool) -> None:
    """Show what is understood of a scene, and what upscaling it would cost.

    INPUT is anything that upscale takes.
    """
    facts = rsisr.inspect(source, bands)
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
    print(facts["input"], terminal.aligned(lines, indent="  "), sep="\n")


def _units(units: dict[str, list[float]] | None) -> str:
    if not units:
        return "scale unknown"
    pairs = dict.fromkeys(zip(units["scales"], units["offsets"], strict=True))
    return "reflectance = " + "; ".join(f"value × {s:.6g} {o:+.6g}" for s, o in pairs)


def _grid(grid: dict[str, Any]) -> str:
    size = " × ".join(dict.fromkeys(f"{metres:g}" for metres in grid["pixel_metres"]))
    crs = grid["crs"] if len(grid["crs"]) < 30 else "a custom CRS"
    return f"{grid['width']} × {grid['height']} pixels of {size} m, {crs}"
