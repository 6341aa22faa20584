"""What a user can ask of an upscale, and what comes back. Nothing heavy is imported."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, get_args

from rsisr.arguments import Source, band_list, check_types
from rsisr.errors import UsageError
from rsisr.nets.recipe import ROUTES, Route

GridName = Literal["sentinel2", "native"]
Units = Literal["input", "reflectance", "sentinel2"]

LARGEST_TILE = 4096
INPUT_FILES = ("pan", "like", "aoi", "match", "weights")
EXTRA_OUTPUTS = ("qa", "routes", "preview")


@dataclass(frozen=True, kw_only=True)
class Options:
    """The options of `rsisr upscale`, under the same names."""

    model: str | None = None
    weights: Source | None = None
    bands: Sequence[str | int] | str | None = None
    pan: Source | bool = True  # a file, or whether to use the one that the product has
    route: Route | None = None

    grid: GridName | None = None
    like: Source | None = None
    mgrs: str | None = None
    bbox: Sequence[float] | None = None
    bbox_crs: str | None = None
    aoi: Source | None = None

    units: Units = "input"
    match: Source | None = None
    mask_clouds: bool = False
    co: Sequence[str] = ()

    qa: Source | None = None
    routes: Source | None = None
    preview: Source | None = None
    out_dir: Source | None = None
    overwrite: bool = False
    dry_run: bool = False

    tile_size: int | None = None
    batch_size: int | None = None
    threads: int | None = None
    device: str = "auto"
    precision: str = "auto"

    def __post_init__(self) -> None:
        check_types(vars(self), Options.__annotations__)
        object.__setattr__(self, "bands", band_list(self.bands))
        for rivals in (("grid", "like", "mgrs"), ("bbox", "aoi")):
            if len(given := [name for name in rivals if getattr(self, name) is not None]) > 1:
                raise UsageError(
                    None, f"--{given[0]} and --{given[1]} exclude each other", "give one"
                )
        for name, choices in (
            ("grid", get_args(GridName)),
            ("units", get_args(Units)),
            ("route", ROUTES),
        ):
            if (value := getattr(self, name)) not in (None, *choices):
                raise UsageError(f"--{name} {value}", f"use {' or '.join(choices)}")
        for name in ("tile_size", "batch_size", "threads"):
            if (value := getattr(self, name)) is not None and not 1 <= value <= LARGEST_TILE:
                raise UsageError(f"--{name.replace('_', '-')} {value}", f"use 1 to {LARGEST_TILE}")
        if self.bbox is not None and len(self.bbox) != 4:
            raise UsageError(None, "--bbox takes four numbers: WEST,SOUTH,EAST,NORTH")
        if self.bbox_crs and self.bbox is None:
            raise UsageError(None, "--bbox-crs needs --bbox")

    def files(self, names: Sequence[str]) -> dict[str, str]:
        """Those of the options `names` that are set to a file."""
        values = {name: getattr(self, name) for name in names}
        return {name: os.fspath(v) for name, v in values.items() if not isinstance(v, bool | None)}

    @property
    def all_tiles(self) -> bool:
        return (self.mgrs or "").lower() == "all"


@dataclass(frozen=True)
class Result:
    status: Literal["done", "skipped", "failed", "planned"]
    input: str
    outputs: tuple[Path, ...] = ()  # one, or with `mgrs="all"` one for each tile
    model: str | None = None
    seconds: float = 0.0
    notes: dict[str, str] = field(default_factory=dict)  # what was understood and done
    routes: dict[str, int] | None = None  # patches of each class
    error: str | None = None

    @property
    def output(self) -> Path | None:
        return self.outputs[0] if self.outputs else None

    def as_json(self) -> dict[str, Any]:
        record = {
            "status": self.status,
            "input": self.input,
            "output": self.output and str(self.output),
            "outputs": [str(path) for path in self.outputs],
            "model": self.model,
            "seconds": round(self.seconds, 3),
            "notes": self.notes,
        }
        optional = {"routes": self.routes, "error": self.error}
        return record | {key: value for key, value in optional.items() if value is not None}
