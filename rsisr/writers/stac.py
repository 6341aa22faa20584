"""STAC items that describe our results, made from what the files themselves say."""

import datetime
import json
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import rasterio

from rsisr.bands import Band
from rsisr.grids.grid import Grid
from rsisr.writers.publish import published
from rsisr.writers.sinks import IMAGE, UNCERTAINTY

if TYPE_CHECKING:
    import pystac

JOB = "rsisr:job"  # marks a document as ours

_EXTENSIONS = [
    f"https://stac-extensions.github.io/{name}/schema.json"
    for name in ("eo/v1.1.0", "projection/v1.1.0", "raster/v1.1.0")
]
_COMMON_NAMES = {Band.SWIR1: "swir16", Band.SWIR2: "swir22"}
_PROPERTIES = {
    "RSISR_JOB": JOB,
    "RSISR_VERSION": "rsisr:version",
    "RSISR_MODEL": "rsisr:model",
    "RSISR_SOURCE": "rsisr:source",
    "RSISR_GUIDES": "rsisr:guides",
    "RSISR_PAN": "rsisr:pan",
    "RSISR_SHIFT_M": "rsisr:shift_m",
    "REFLECTANCE": "rsisr:reflectance",
}


def describe(
    files: Mapping[str, Path], location: Path, properties: Mapping[str, Any]
) -> "pystac.Item":
    """The item of a result's layers, for a document at `location`."""
    import pystac
    import shapely.ops

    from rsisr.grids.footprint import footprint
    from rsisr.grids.projection import LONLAT

    with rasterio.open(files[IMAGE]) as image:
        tags, grid = image.tags(), Grid(image.crs, image.transform, *image.shape)
    outline = shapely.ops.orient(footprint(grid, LONLAT).simplify(1e-5))
    code = grid.crs.to_epsg()
    facts = {
        "gsd": round(max(grid.pixel_metres), 2),
        "proj:epsg": code,
        **({} if code else {"proj:wkt2": grid.crs.to_wkt(version="WKT2_2019")}),
        "proj:shape": grid.box.shape,
        "proj:transform": grid.transform[:6],
        **{name: tags[tag] for tag, name in _PROPERTIES.items() if tag in tags},
    }
    moment = tags.get("ACQUISITION_TIME") or f"{tags['ACQUISITION_DATE']}T00:00:00Z"
    item = pystac.Item(
        files[IMAGE].stem,
        shapely.geometry.mapping(outline),
        list(bounds_in_degrees(grid)),
        datetime.datetime.fromisoformat(moment),
        facts | {key: value for key, value in properties.items() if value is not None},
        stac_extensions=list(_EXTENSIONS),
        href=str(location.absolute()),  # without it, clients cannot follow relative links
    )
    for layer, path in files.items():
        href = pystac.utils.make_relative_href(str(path.absolute()), str(location.absolute()))
        roles = ["data"] if layer == IMAGE else ["data", layer]
        fields = _bands(path, layer)
        item.add_asset(layer, pystac.Asset(href, None, None, pystac.MediaType.COG, roles, fields))
    return item


def bounds_in_degrees(grid: Grid) -> tuple[float, float, float, float]:
    """As STAC has them: across the antimeridian, west is greater than east."""
    from rasterio.warp import transform_bounds

    west, south, east, north = transform_bounds(grid.crs, "EPSG:4326", *grid.bounds)
    return west, south, east, north


def write_item(path: Path, files: Mapping[str, Path], sensor: str | None, overwrite: bool) -> None:
    item = describe(files, path, {"platform": platform(sensor)})
    _write(path, item.to_dict(transform_hrefs=False), overwrite)


def write_items(path: Path, items: "Sequence[pystac.Item]", job: str) -> None:
    import pystac

    _write(path, pystac.ItemCollection(items, {JOB: job}, clone_items=False).to_dict(), True)


def platform(sensor: str | None) -> str | None:
    return sensor and sensor.lower().replace(" ", "-")


def job_of(path: Path) -> str | None:
    """The job that an item or an item collection names, if it is ours."""
    try:
        document = json.loads(path.read_bytes())
        return str(document.get("properties", document)[JOB])
    except (AttributeError, LookupError, OSError, RecursionError, TypeError, ValueError):
        return None


def _write(path: Path, document: Mapping[str, Any], overwrite: bool) -> None:
    with published(path, overwrite) as partial:
        partial.write_text(json.dumps(document, indent=1, allow_nan=False), "ascii")


def _bands(path: Path, layer: str) -> dict[str, Any]:
    with rasterio.open(path) as file:
        nodata = "nan" if file.nodata is not None and math.isnan(file.nodata) else file.nodata
        stored = {"data_type": file.dtypes[0]} | ({} if nodata is None else {"nodata": nodata})
        units = zip(file.scales, file.offsets, strict=True)
        fields = {"raster:bands": [stored | {"scale": s, "offset": o} for s, o in units]}
        names = [file.tags(index).get("COMMON_NAME") for index in file.indexes]
    if not all(names):
        return fields
    if layer == UNCERTAINTY:
        return fields | {"eo:bands": [{"name": f"{name}_{layer}"} for name in names]}
    common = (_COMMON_NAMES.get(Band(name), name) for name in names)
    described = [{"name": name, "common_name": c} for name, c in zip(names, common, strict=True)]
    return fields | {"eo:bands": described}
