"""What a user can ask of an upscale, and what comes back. Nothing heavy is imported."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self, cast, get_args

from rsisr.arguments import BandList, GridName, Input, Source, Units, band_list
from rsisr.errors import RsisrError, UsageError
from rsisr.nets.recipe import ROUTES, Route

if TYPE_CHECKING:
    from rsisr.readers import Scene

LARGEST_TILE = 4096
INPUT_FILES = ("pan", "like", "aoi", "match", "weights")
SIDE_OUTPUTS = ("qa", "uncertainty", "routes", "preview")


@dataclass(frozen=True, kw_only=True)
class Request:
    """The keywords of `rsisr.upscale`."""

    model: str | None = None
    weights: Source | None = None
    bands: BandList | None = None
    scale: float | None = None
    offset: float | None = None
    pan: Input | bool = True  # a raster, or whether to use the one that the product has
    guide: "Input | Scene | Sequence[Input | Scene]" = ()
    route: Route | None = None

    grid: GridName | None = None
    like: Input | None = None
    mgrs: str | None = None
    bbox: Sequence[float] | None = None
    bbox_crs: str | None = None
    aoi: Source | None = None

    units: Units = "input"
    match: Input | None = None
    mask_clouds: bool = False
    co: Sequence[str] = ()

    qa: Source | None = None
    uncertainty: Source | None = None
    routes: Source | None = None
    preview: Source | None = None
    stac_item: bool = False
    out_dir: Source | None = None
    overwrite: bool = False
    dry_run: bool = False

    tile_size: int | None = None
    batch_size: int | None = None
    threads: int | None = None
    device: str = "auto"
    precision: str = "auto"

    @classmethod
    def of(cls, arguments: Mapping[str, Any]) -> Self:
        """From those of a function's arguments that are fields. None stands for the default."""
        names = [f.name for f in fields(cls) if arguments.get(f.name) is not None]
        return cls(**{name: arguments[name] for name in names})

    def __post_init__(self) -> None:
        object.__setattr__(self, "bands", band_list(self.bands))
        for rivals in (("grid", "like", "mgrs"), ("bbox", "aoi")):
            if len(given := [name for name in rivals if getattr(self, name) is not None]) > 1:
                raise UsageError(
                    f"--{given[0]}", f"it and --{given[1]} exclude each other", "give one"
                )
        choices = {"grid": get_args(GridName), "units": get_args(Units), "route": ROUTES}
        for name, allowed in choices.items():
            if (value := getattr(self, name)) not in (None, *allowed):
                raise UsageError(f"--{name} {value}", "not known", f"use {' or '.join(allowed)}")
        for name in ("tile_size", "batch_size", "threads"):
            if (value := getattr(self, name)) is not None and not 1 <= value <= LARGEST_TILE:
                option = f"--{name.replace('_', '-')} {value}"
                raise UsageError(option, "out of range", f"use 1 to {LARGEST_TILE}")
        if self.bbox is not None and len(self.bbox) != 4:
            raise UsageError("--bbox", "takes four numbers", "give WEST,SOUTH,EAST,NORTH")
        if self.bbox_crs and self.bbox is None:
            raise UsageError("--bbox-crs", "needs --bbox", "give both or neither")

    def files(self, names: Sequence[str]) -> dict[str, str]:
        """Those of the options `names` that are set to a path or URL."""
        values = {name: getattr(self, name) for name in names}
        return {
            name: os.fspath(v) for name, v in values.items() if isinstance(v, str | os.PathLike)
        }

    @property
    def guides(self) -> "list[Input | Scene]":
        is_many = isinstance(self.guide, Sequence) and not isinstance(self.guide, str)
        return list(cast(Any, self.guide)) if is_many else [self.guide]

    @property
    def guide_files(self) -> list[str]:
        return [os.fspath(guide) for guide in self.guides if isinstance(guide, str | os.PathLike)]

    @property
    def all_tiles(self) -> bool:
        return (self.mgrs or "").lower() == "all"


@dataclass(frozen=True)
class Result:
    status: Literal["done", "skipped", "failed", "planned"]
    input: str  # a URL is without its password and query
    outputs: tuple[Path, ...] = ()  # one, or with `mgrs="all"` one for each tile
    model: str | None = None
    seconds: float = 0.0
    notes: dict[str, str] = field(default_factory=dict)  # what was understood and done
    routes: dict[str, int] | None = None  # patches of each class
    guides: tuple[dict[str, Any], ...] = ()  # those used: name, date, days, share and shift_m
    failure: RsisrError | None = None

    @property
    def output(self) -> Path | None:
        return self.outputs[0] if self.outputs else None

    @property
    def error(self) -> str | None:
        return None if self.failure is None else str(self.failure)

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
        optional = {"routes": self.routes, "guides": list(self.guides) or None, "error": self.error}
        return record | {key: value for key, value in optional.items() if value is not None}
