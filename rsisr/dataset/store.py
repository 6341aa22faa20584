"""Datasets on disk: `dataset.json` and safetensors shards of losslessly compressed arrays."""

import datetime
import hashlib
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, get_args

import msgspec
import numpy as np
import safetensors.numpy
from msgspec.structs import replace
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from rsisr.errors import InputError
from rsisr.versioning import decode_versioned

FORMAT_VERSION = 2
MANIFEST = "dataset.json"

Split = Literal["train", "val", "test"]
SPLITS: tuple[Split, ...] = get_args(Split)
Kind = Literal["simulated", "pairs", "images"]
# The arrays that an item may have. With `high` of H × W pixels, and h = H // scale:
#   high      [bands, H, W]       Sentinel-2's 10 m bands, or the image
#   swir      [2, ⌈H/2⌉, ⌈W/2⌉]   Sentinel-2's B11 and B12 at 20 m, from the same corner
#   low       [bands, h, w]       the Landsat side of a pair
#   low_swir  [2, h, w]           its SWIR1 and SWIR2
#   pan       [1, 2h, 2w]         its pan band; even samples lie on the centres of `low`
Part = Literal["high", "swir", "low", "low_swir", "pan"]


class Item(msgspec.Struct, frozen=True):
    """One piece of ground on one date."""

    name: str
    split: Split
    shard: str
    dtype: str
    height: int  # of `high`
    width: int
    detail: float  # RMS step between neighbouring pixels, in stored units
    parts: tuple[Part, ...] = ("high",)
    place: str = ""  # shared by the items of the same ground on the same grid
    date: datetime.date | None = None  # of `high`

    @property
    def acquisition(self) -> datetime.date | float:
        """The same for those items of a place whose `high` is, as when two pairs share it."""
        return self.date or self.detail


class Manifest(msgspec.Struct, frozen=True):
    kind: Kind
    bands: int
    scale: int
    unit: float  # a stored value times this is reflectance, or 0 to 1 for images
    description: str
    items: list[Item]
    format_version: int = FORMAT_VERSION

    @property
    def phase(self) -> float:
        """Output pixels by which `high` lies right of and below the grid nested in `low`."""
        return 0.0 if self.kind == "images" else 0.5


def describe_item(name: str, split: Split, shard: str, arrays: Mapping[Part, NDArray[Any]]) -> Item:
    """An item that is a place of its own."""
    high = arrays["high"]
    detail = float(np.sqrt(np.mean(np.diff(high.astype(np.float32), axis=-1) ** 2)))
    _, height, width = high.shape
    return Item(name, split, shard, high.dtype.name, height, width, detail, tuple(arrays), name)


def encode_shard(arrays: Mapping[str, NDArray[Any]]) -> bytes:
    """A shard of [bands, rows, columns] arrays, keyed `<item>/<part>`."""
    packed = {key: _compress(array) for key, array in arrays.items()}
    return safetensors.numpy.save(packed, {"format_version": str(FORMAT_VERSION)})


def _compress(array: NDArray[Any]) -> NDArray[np.uint8]:
    """Differences along rows, split into byte planes, deflated."""
    words = np.ascontiguousarray(array).view(f"<u{array.itemsize}")
    steps = np.diff(words, axis=-1, prepend=words.dtype.type(0))
    planes = steps.reshape(-1, 1).view(np.uint8).T
    packer = zlib.compressobj(strategy=zlib.Z_RLE)  # noisy pixels repeat in runs, not in phrases
    return np.frombuffer(packer.compress(planes.tobytes()) + packer.flush(), np.uint8)


def _decompress(packed: NDArray[np.uint8], dtype: str, shape: tuple[int, ...]) -> NDArray[Any]:
    size = np.dtype(dtype).itemsize
    planes = np.frombuffer(zlib.decompress(packed.data), np.uint8).reshape(size, -1)
    steps = np.stack(list(planes), axis=1).view(f"<u{size}").reshape(shape)
    return np.cumsum(steps, axis=-1, dtype=steps.dtype).view(dtype)


class Dataset:
    """A folder that `rsisr build-dataset` wrote."""

    def __init__(self, folder: Path, manifest: Manifest | None = None) -> None:
        """`manifest` stands in for one that is not written yet."""
        self.folder = folder = Path(folder)
        try:
            text = msgspec.json.encode(manifest) if manifest else (folder / MANIFEST).read_bytes()
            manifest = decode_versioned(text, Manifest, FORMAT_VERSION, InputError, folder)
        except (OSError, msgspec.DecodeError) as error:
            raise InputError(
                folder, f"not a whole dataset ({error})", "make one with rsisr build-dataset"
            ) from error
        # Of the stored text, so that it does not change when the format gains a field.
        self.digest = hashlib.sha256(msgspec.json.format(text, indent=-1)).hexdigest()
        if manifest.format_version == 1:
            parts = ("high", "low") if manifest.kind == "pairs" else ("high",)
            items = [replace(item, parts=parts, place=item.name) for item in manifest.items]
            manifest = replace(manifest, items=items)
        self.manifest = manifest

    def items(self, split: Split, having: Part = "high") -> list[Item]:
        return [
            item for item in self.manifest.items if item.split == split and having in item.parts
        ]

    def places(self, split: Split, having: Part = "high") -> list[list[Item]]:
        """The items of each place, by date and then by name. Several make a series."""
        places: dict[str, list[Item]] = {}
        for item in self.items(split, having):
            places.setdefault(item.place, []).append(item)
        return [
            sorted(series, key=lambda item: (item.date or datetime.date.min, item.name))
            for series in places.values()
        ]

    def load(self, item: Item, part: Part = "high") -> NDArray[Any]:
        """Stored values, [bands, rows, columns]."""
        if part not in item.parts:
            raise InputError(self.folder, f"{item.name} has no {part}", "see the item's parts")
        bands, scale = self.manifest.bands, self.manifest.scale
        rows, columns = item.height // scale, item.width // scale
        shape = {
            "high": (bands, item.height, item.width),
            "swir": (2, -(-item.height // 2), -(-item.width // 2)),
            "low": (bands, rows, columns),
            "low_swir": (2, rows, columns),
            "pan": (1, 2 * rows, 2 * columns),
        }[part]
        path = self.folder / item.shard
        try:
            with safe_open(path, "numpy") as shard:
                return _decompress(shard.get_tensor(f"{item.name}/{part}"), item.dtype, shape)
        except (OSError, SafetensorError, zlib.error, ValueError) as error:
            raise InputError(path, f"damaged shard ({error})", "build the dataset again") from error
