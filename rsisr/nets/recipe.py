"""A recipe says what a network is and how it is trained. It is TOML, and travels in the weights."""

from pathlib import Path
from typing import Annotated, Literal, get_args

import msgspec
from msgspec import Meta, Struct

from rsisr.errors import ModelError

Route = Literal["smooth", "margin", "texture"]
StageName = Literal["fusion", "further", "uncertainty"]
ROUTES: tuple[Route, ...] = get_args(Route)

# A recipe in a small weights file must not be able to fill the memory.
MOST_PARAMETERS = 250_000_000

Count = Annotated[int, Meta(ge=1)]
Size = Annotated[int, Meta(ge=1, le=512)]
Depth = Annotated[int, Meta(ge=1, le=32)]
Weight = Annotated[float, Meta(ge=0)]
Share = Annotated[float, Meta(gt=0, le=1)]


class Section(Struct, frozen=True, forbid_unknown_fields=True, tag_field="kind"):
    """A table whose `kind` selects its class."""


class Table(Struct, frozen=True, forbid_unknown_fields=True):
    """A table in which a misspelt key is an error."""


class FastShape(Section, tag="fast", frozen=True):
    width: Size = 32
    pan_width: Size = 48
    depth: Depth = 6


class NgstganShape(Section, tag="ngstgan", frozen=True):
    width: Size = 96
    groups: Depth = 4
    layers: Depth = 6
    heads: Depth = 6
    window: Annotated[int, Meta(ge=2, le=32)] = 8
    mlp_ratio: Depth = 4
    isfe: bool = True
    ngram: Depth = 2  # 1 turns the context off

    def __post_init__(self) -> None:
        _check_heads(self.width, self.heads)
        if self.groups * self.layers * self.width**2 * (6 + 2 * self.mlp_ratio) > MOST_PARAMETERS:
            raise ValueError(f"the network would have over {MOST_PARAMETERS:,} parameters")


class PcfiShape(Section, tag="pcfi", frozen=True):
    width: Annotated[int, Meta(ge=2, le=256)] = 32
    heads: Depth = 2
    patch: Annotated[int, Meta(ge=16, le=64, multiple_of=16)] = 16
    depths: tuple[Depth, Depth, Depth] = (3, 6, 9)
    routing: Literal["gain-per-cost", "two-sigma", "off"] = "gain-per-cost"
    neighbour_weight: Weight = 0.5
    sampling_rate: Share = 0.25
    nwib: bool = True
    cwia: bool = True

    def __post_init__(self) -> None:
        _check_heads(self.width, self.heads)
        if sorted(self.depths) != list(self.depths):
            raise ValueError("the depths must not fall")


def _check_heads(width: int, heads: int) -> None:
    if width % (2 * heads):  # the N-Gram context has half the width
        raise ValueError("the width must be a multiple of twice the heads")


class Losses(Table, frozen=True):
    """The weight of each term."""

    log_mse: Weight = 1.0
    l1: Weight = 0.0
    spectral_angle: Weight = 0.0
    perceptual: Weight = 0.0
    adversarial: Weight = 0.0

    def __post_init__(self) -> None:
        if not any(msgspec.structs.astuple(self)):
            raise ValueError("every loss has weight 0")


class Training(Table, frozen=True):
    steps: Count = 2000
    batch_size: Count = 8
    patch_size: Annotated[int, Meta(ge=8, le=512)] = 32  # input pixels
    optimizer: Literal["soap", "adam", "adamw"] = "soap"
    learning_rate: Annotated[float, Meta(gt=0)] = 2e-3
    schedule: Literal["linear", "cosine", "step"] = "linear"
    # (share of the steps, share of the depth used until then); the rest runs at full depth.
    growth: tuple[tuple[Share, Share], ...] = ()
    pan_share: Annotated[float, Meta(ge=0, le=1)] = 2 / 3  # of the steps; it holds more to learn
    refit_linear: bool = False  # fit the linear path anew when fine-tuning, as for another sensor
    teacher: str | None = None  # a model whose output stands in for most of the target
    stage: StageName | None = None  # to train, in place of the model
    losses: Losses = Losses()
    frozen: tuple[str, ...] = ()  # layers that stay as they are, by the start of their names
    backbone: str = "vgg16"
    perceptual_distance: Literal["paper", "picture"] = "paper"
    discriminator: Literal["multi-attention", "unet"] = "multi-attention"
    discriminator_width: Size = 16


class Recipe(Table, frozen=True):
    name: str
    summary: str = ""
    bands: Size = 4
    scale: Annotated[int, Meta(ge=2, le=8)] = 3
    # Output pixels by which the result lies right of and below the nested grid.
    phase: Annotated[float, Meta(ge=-0.5, le=0.5)] = 0.5
    metres: float | None = 30.0  # the input pixels that it is made for; None takes any image
    wrapper: bool = True
    linear: bool = True
    pan: bool = True
    tile_size: Count = 256
    network: FastShape | NgstganShape | PcfiShape | None = None
    base: FastShape | None = None  # a trained `fast`, on whose features the network builds
    # The orientations over which the base's own result is averaged, for the network to add to.
    base_views: Annotated[int, Meta(ge=0, le=8)] = 0
    grid_free: bool = False  # whether the head is kept from painting the input's grid
    training: Training = Training()

    @property
    def sharpens(self) -> bool:
        return bool(self.network or self.linear)

    @property
    def routes(self) -> tuple[str, ...]:
        """The classes by which patches are sent to different depths, if they are."""
        is_routed = isinstance(self.network, PcfiShape) and self.network.routing != "off"
        return ROUTES if is_routed else ()

    def __post_init__(self) -> None:
        if not (self.wrapper or self.network):
            raise ValueError("without the wrapper it needs a network")
        if self.base and not (self.wrapper and self.network):
            raise ValueError("a base needs the wrapper and a network")
        if self.base_views and not (self.base and self.phase == 0.5):
            raise ValueError("base_views needs a base, and Sentinel-2's phase")


def read_recipe(path: Path) -> Recipe:
    try:
        return msgspec.toml.decode(path.read_text(encoding="utf-8-sig"), type=Recipe)
    except (OSError, UnicodeDecodeError, msgspec.DecodeError) as error:
        raise ModelError(path, f"not a recipe ({error})", "see docs/training.md") from error
