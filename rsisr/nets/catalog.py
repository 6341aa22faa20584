"""The shipped models, and the header of any weights file. Nothing here loads torch."""

import hashlib
import math
from pathlib import Path
from typing import Annotated, Any

import msgspec
from safetensors import SafetensorError, safe_open

from rsisr.errors import ModelError, UsageError
from rsisr.nets.recipe import FastShape, Recipe, read_recipe
from rsisr.shipping import shipped
from rsisr.versioning import decode_versioned

FORMAT_VERSION = 2
HEADER_KEY = "rsisr"
DEFAULT_MODEL = "fast"
SPEED = "pixels_per_second"  # the score that holds input pixels a second, end to end, on two cores

# By mode, layer and channel: the largest values seen on training data, for 8-bit inference.
Peaks = list[list[list[Annotated[float, msgspec.Meta(ge=0, le=1e30)]]]]


class Header(msgspec.Struct, frozen=True):
    recipe: Recipe
    data: str  # what it was trained on
    steps: int
    parameters: int = 0  # at inference, with every branch folded
    # PSNR gains over cubic in dB, keyed `<split>` and `<split>_pan`; other measures by their names.
    scores: dict[str, float] = {}
    peaks: Peaks = []
    has_stages: bool = False  # for guides, further bands and uncertainty
    format_version: int = FORMAT_VERSION

    def __post_init__(self) -> None:
        network, wanted = self.recipe.network, []
        shape = network if isinstance(network, FastShape) else self.recipe.base
        if shape and shape.depth > 1:
            widths = [shape.width, shape.pan_width][: 1 + self.recipe.pan]
            wanted = [[width] * (shape.depth - 1) for width in widths]
        if self.peaks and [list(map(len, layers)) for layers in self.peaks] != wanted:
            raise ValueError("the peaks do not fit the network")


def model_names() -> list[str]:
    return sorted(path.stem for path in shipped("weights").glob("*.safetensors"))


def shipped_weights(name: str) -> Path:
    if name not in model_names():
        raise UsageError(
            None, f"no model is named {name!r}", f"choose from {', '.join(model_names())}"
        )
    return shipped("weights") / f"{name}.safetensors"


def find_weights(model: str | None, weights: str | Path | None) -> Path:
    """The file that `--model` and `--weights` ask for. Given both, they must be one network."""
    if weights is None:
        return shipped_weights(model or DEFAULT_MODEL)
    if model is not None:
        found, named = (read_header(p).recipe for p in (Path(weights), shipped_weights(model)))
        if type(found.network) is not type(named.network):
            raise ModelError(
                weights, f"these are {found.name} weights, not {model}", "drop --model"
            )
    return Path(weights)


def find_recipe(name_or_file: str | Path) -> Recipe:
    recipes = {path.stem: path for path in shipped("models").glob("*.toml")}
    path = recipes.get(str(name_or_file), Path(name_or_file))
    if not path.is_file():
        names = ", ".join(sorted(recipes))
        raise ModelError(name_or_file, "no such recipe", f"give a TOML file or one of {names}")
    return read_recipe(path)


def read_header(path: Path) -> Header:
    try:
        if Path(path).is_dir():
            raise ModelError(path, "is a folder", f"give a file, such as {path}/best.safetensors")
        with safe_open(path, "numpy") as file:
            text = (file.metadata() or {}).get(HEADER_KEY)
        if text is None:
            raise ModelError(path, "not rsisr weights", "use a file that rsisr train wrote")
        return decode_versioned(text, Header, FORMAT_VERSION, ModelError, path)
    except (OSError, SafetensorError, msgspec.DecodeError) as error:
        raise ModelError(
            path, f"unreadable weights ({error})", "use a .safetensors file that rsisr train wrote"
        ) from error


def digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def list_models() -> list[dict[str, Any]]:
    """The shipped models as their weights describe them, the default first."""
    names = sorted(model_names(), key=lambda name: name != DEFAULT_MODEL)
    headers = [read_header(shipped_weights(name)) for name in names]
    default_speed = headers[0].scores.get(SPEED, math.inf)
    return [
        {
            "name": name,
            "summary": header.recipe.summary,
            "parameters": header.parameters,
            "gain_db": header.scores.get("test"),
            "gain_with_pan_db": header.scores.get("test_pan"),
            "relative_speed": header.scores.get(SPEED, 0) / default_speed,
        }
        for name, header in zip(names, headers, strict=True)
    ]
