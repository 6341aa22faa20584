"""Datasets on disk: `dataset.json` and safetensors shards of losslessly compressed arrays."""

import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, get_args

import msgspec
import numpy as np
import safetensors.numpy
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from rsisr.errors import InputError
from rsisr.versioning import decode_versioned

FORMAT_VERSION = 1
MANIFEST = "dataset.json"

Split = Literal["train", "val", "test"]
SPLITS: tuple[Split, ...] = get_args(Split)
Kind = Literal["simulated", "pairs", "images"]


class Item(msgspec.Struct, frozen=True):
    """One piece of ground. It has a `high` array and, in a dataset of pairs, a `low` one."""

    name: str
    split: Split
    shard: str
    dtype: str
    height: int  # of `high`
    width: int
    detail: float  # RMS step between neighbouring pixels, in stored units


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


def describe_item(name: str, split: Split, shard: str, high: NDArray[Any]) -> Item:
    steps = np.diff(high.astype(np.float32), axis=-1)
    detail = float(np.sqrt(np.mean(steps**2)))
    return Item(name, split, shard, high.dtype.name, high.shape[1], high.shape[2], detail)


def encode_shard(arrays: Mapping[str, NDArray[Any]]) -> bytes:
    """A shard of [bands, rows, columns] arrays, keyed `<item>/high` and `<item>/low`."""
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
        self.folder = folder
        self.manifest = manifest or _read_manifest(folder)

    def items(self, split: Split) -> list[Item]:
        return [item for item in self.manifest.items if item.split == split]

    def load(self, item: Item, part: Literal["high", "low"] = "high") -> NDArray[Any]:
        """Stored values, [bands, rows, columns]."""
        step = self.manifest.scale if part == "low" else 1
        shape = (self.manifest.bands, item.height // step, item.width // step)
        path = self.folder / item.shard
        try:
            with safe_open(path, "numpy") as shard:
                return _decompress(shard.get_tensor(f"{item.name}/{part}"), item.dtype, shape)
        except (OSError, SafetensorError, zlib.error, ValueError) as error:
            raise InputError(path, f"damaged shard ({error})", "build the dataset again") from error


def _read_manifest(folder: Path) -> Manifest:
    try:
        text = (folder / MANIFEST).read_bytes()
        return decode_versioned(text, Manifest, FORMAT_VERSION, InputError, folder)
    except (OSError, msgspec.DecodeError) as error:
        raise InputError(
            folder, f"not a whole dataset ({error})", "make one with rsisr build-dataset"
        ) from error
