"""Creation options, under the names that GDAL's COG and GTiff drivers give them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from numpy.typing import DTypeLike

from rsisr.errors import OutputError, UsageError

_T = TypeVar("_T")

_LEVELS = {"DEFLATE": range(1, 13), "ZSTD": range(1, 23), "LZMA": range(10)}
_COMPRESSIONS = {name: name for name in (*_LEVELS, "LZW", "NONE")}
_LEVEL_KEYS = {"DEFLATE": "ZLEVEL", "ZSTD": "ZSTD_LEVEL", "LZMA": "LZMA_PRESET"}
_BLOCK_SIZES = range(64, 4097, 16)

_YES = dict.fromkeys(("YES", "TRUE", "ON"), True)
_NO = dict.fromkeys(("NO", "FALSE", "OFF"), False)
_PREDICTOR_NUMBERS = {"2": 2, "3": 3, "STANDARD": 2, "FLOATING_POINT": 3}
_PREDICTORS = _YES | _NO | {"1": False} | dict.fromkeys(_PREDICTOR_NUMBERS, True)
_BIGTIFFS: dict[str, bool | None] = {**_YES, **_NO, "IF_NEEDED": None, "IF_SAFER": None}
_OVERVIEWS = _YES | _NO | {"AUTO": True, "IGNORE_EXISTING": True, "NONE": False}

_EFFECTIVE_KEYS = ("COMPRESS", "LEVEL", *_LEVEL_KEYS.values(), "PREDICTOR", "BLOCKSIZE")
_HARMLESS_KEYS = ("TILED", "INTERLEAVE", "NUM_THREADS", "SPARSE_OK", "COPY_SRC_OVERVIEWS")
_KEYS = (*_EFFECTIVE_KEYS, "BLOCKXSIZE", "BLOCKYSIZE", "BIGTIFF", "OVERVIEWS", *_HARMLESS_KEYS)


@dataclass(frozen=True)
class CreationOptions:
    compress: str = "DEFLATE"
    level: int = 1
    predictor: bool = True  # the one that suits the data type
    predictor_number: int | None = None  # where the user named one
    block_shape: tuple[int, int] = (512, 512)
    bigtiff: bool | None = None  # None: only past 4 GiB
    overviews: bool = True

    def check_predictor(self, dtype: DTypeLike, source: str) -> None:
        if self.predictor_number == 3 and np.dtype(dtype).kind != "f":
            raise OutputError(
                source,
                f"predictor {self.predictor_number} does not suit its result's {np.dtype(dtype)}",
                "use --co PREDICTOR=2 or PREDICTOR=YES",
            )


def parse_creation_options(pairs: Iterable[str]) -> CreationOptions:
    """Options from `KEY=VALUE` strings in any letter case. A repeated key keeps its last value."""
    given = {}
    for pair in pairs:
        key, _, value = (part.strip().upper() for part in pair.partition("="))
        if key not in _KEYS or not value:
            raise UsageError(
                f"--co {pair}", "not supported", f"give KEY=VALUE with {', '.join(_KEYS)}"
            )
        given[key] = value

    def choice(key: str, meanings: Mapping[str, _T], default: _T) -> _T:
        if key not in given:
            return default
        if given[key] not in meanings:
            raise UsageError(
                f"--co {key}={given[key]}", "not supported", f"use {', '.join(meanings)}"
            )
        return meanings[given[key]]

    def number(key: str, allowed: range, default: int) -> int:
        value = given.get(key, str(default))
        if not (value.isdecimal() and int(value) in allowed):
            kind = "a whole number" if allowed.step == 1 else f"a multiple of {allowed.step}"
            raise UsageError(
                f"--co {key}={value}",
                "not supported",
                f"use {kind} from {allowed[0]} to {allowed[-1]}",
            )
        return int(value)

    choice("TILED", _YES, True)
    choice("INTERLEAVE", {"PIXEL": True}, True)
    default = CreationOptions()
    compress, level = choice("COMPRESS", _COMPRESSIONS, default.compress), default.level
    if compress in _LEVELS:
        for key in "LEVEL", _LEVEL_KEYS[compress]:
            level = number(key, _LEVELS[compress], level)
    side = number("BLOCKSIZE", _BLOCK_SIZES, default.block_shape[0])
    height, width = (number(key, _BLOCK_SIZES, side) for key in ("BLOCKYSIZE", "BLOCKXSIZE"))
    return CreationOptions(
        compress=compress,
        level=level,
        predictor=choice("PREDICTOR", _PREDICTORS, default.predictor),
        predictor_number=_PREDICTOR_NUMBERS.get(given.get("PREDICTOR", "")),
        block_shape=(height, width),
        bigtiff=choice("BIGTIFF", _BIGTIFFS, default.bigtiff),
        overviews=choice("OVERVIEWS", _OVERVIEWS, default.overviews),
    )
