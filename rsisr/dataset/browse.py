"""The two files for looking at a dataset: an index for a GIS, and a contact sheet."""

import io
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np
import shapely
import torch
from numpy.typing import NDArray
from PIL import Image, ImageDraw
from shapely import Geometry

from rsisr.dataset.simulate import Sensor, reduce_bicubic
from rsisr.dataset.store import SPLITS, Dataset, Item

INDEX, SHEET = "index.geojson", "contact-sheet.png"

_ROWS = {"train": 4, "val": 1, "test": 1}
_COLUMNS, _SIDE, _GAP, _CAPTION = 3, 240, 12, 18


class IndexEntry(NamedTuple):
    item: Item
    outline: Geometry | None
    properties: Mapping[str, object]


def geojson_index(entries: Sequence[IndexEntry]) -> bytes:
    features = [
        {
            "type": "Feature",
            "geometry": outline and _counterclockwise(outline).__geo_interface__,
            "properties": {"name": item.name, "split": item.split, "shard": item.shard, **more},
        }
        for item, outline, more in entries
    ]
    return msgspec.json.encode({"type": "FeatureCollection", "features": features})


def _counterclockwise(outline: Geometry) -> Geometry:
    """As GeoJSON asks. Normalised rings run the other way."""
    return shapely.reverse(shapely.normalize(outline))


def contact_sheet(dataset: Dataset) -> bytes:
    """Items spread over each split, the coarse side beside the fine one, in one stretch."""
    rows = []
    for split in SPLITS:
        items = dataset.items(split)
        count = min(len(items), _ROWS[split] * _COLUMNS)
        chosen = [items[index * len(items) // count] for index in range(count)]
        rows += [chosen[start : start + _COLUMNS] for start in range(0, count, _COLUMNS)]
    width, height = 2 * _SIDE + 2 + _GAP, _SIDE + _CAPTION + _GAP
    sheet = Image.new("RGB", (_COLUMNS * width + _GAP, len(rows) * height + _GAP), "white")
    draw = ImageDraw.Draw(sheet)
    for row, items in enumerate(rows):
        for column, item in enumerate(items):
            x, y = _GAP + column * width, _GAP + row * height
            name = item.name if len(item.name) < 66 else f"{item.name[:26]}...{item.name[-36:]}"
            draw.text((x, y), f"{item.split}: {name}", "black", font_size=11)
            for index, picture in enumerate(_pictures(dataset, item)):
                sheet.paste(picture, (x + index * (_SIDE + 2), y + _CAPTION))
    content = io.BytesIO()
    sheet.save(content, "PNG")
    return content.getvalue()


def _pictures(dataset: Dataset, item: Item) -> list[Image.Image]:
    manifest = dataset.manifest
    side = min(item.height, item.width, _SIDE) // manifest.scale

    def corner(part: NDArray[Any], pixels: int) -> torch.Tensor:
        return torch.from_numpy(part[None, :, :pixels, :pixels].astype(np.float32)) * manifest.unit

    high = corner(dataset.load(item), side * manifest.scale)
    if manifest.kind == "pairs":
        low = corner(dataset.load(item, "low"), side)
    elif manifest.kind == "images":
        low = reduce_bicubic(high, manifest.scale)
    else:
        low = Sensor().observe(high, torch.Generator().manual_seed(0)).pixels
    bands = [2, 1, 0]
    if manifest.kind == "images":
        last = manifest.bands - 1
        bands = [0, 1, 2] if manifest.bands in (3, 4) else [last, last // 2, 0]
    views = [view[0, bands].permute(1, 2, 0).numpy() for view in (low, high)]
    dark, bright = np.percentile(views[1], (1, 99))
    levels = (((view - dark) / (bright - dark + 1e-12)).clip(0, 1) * 255 for view in views)
    pictures = (Image.fromarray(level.astype(np.uint8)) for level in levels)
    return [picture.resize((_SIDE, _SIDE), Image.Resampling.NEAREST) for picture in pictures]
