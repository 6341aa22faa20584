"""Models to and from safetensors files."""

import copy
from pathlib import Path
from typing import TypeVar

import msgspec
import safetensors.torch
import torch

from rsisr.errors import ModelError
from rsisr.nets.body import fold
from rsisr.nets.catalog import (
    DEFAULT_MODEL,
    FORMAT_VERSION,
    HEADER_KEY,
    Header,
    read_header,
    shipped_weights,
)
from rsisr.nets.stages import Stages
from rsisr.nets.wrapper import Upscaler

_STAGES = "stages."
_Module = TypeVar("_Module", bound=torch.nn.Module)


def count_parameters(model: Upscaler) -> int:
    """At inference, with every branch folded. Cubic's own taps are not learned, so not counted."""
    folded = copy.deepcopy(model)
    fold(folded)
    total = sum(weight.numel() for weight in folded.parameters())
    uses_filters = model.recipe.wrapper and model.recipe.linear
    return total - (0 if uses_filters else sum(weight.numel() for weight in model.filters))


def encode_weights(model: Upscaler, header: Header, stages: Stages | None = None) -> bytes:
    """Learned weights are stored in float16, which halves the file at no measurable cost."""
    tensors: dict[str, torch.Tensor] = {}
    for prefix, part in {"": model, **({_STAGES: stages} if stages else {})}.items():
        learned = {name for name, value in part.named_parameters() if value.requires_grad}
        tensors |= {
            prefix + name: value.to(
                "cpu", torch.float16 if name in learned else value.dtype
            ).contiguous()
            for name, value in part.state_dict().items()
        }
    facts = {"parameters": count_parameters(model), "has_stages": bool(stages)}
    header = msgspec.structs.replace(header, **facts, format_version=FORMAT_VERSION)
    return safetensors.torch.save(tensors, {HEADER_KEY: msgspec.json.encode(header).decode()})


def load_network(path: Path) -> Upscaler:
    """The model of a weights file, in float32 on the CPU and ready to be trained further."""
    header = read_header(path)
    with torch.random.fork_rng(devices=[]):
        model = _filled(Upscaler(header.recipe), path, "")
    if model.chain:
        model.chain.peaks = header.peaks
    return model


def load_stages(path: Path) -> Stages | None:
    if not read_header(path).has_stages:
        return None
    with torch.random.fork_rng(devices=[]):
        return _filled(Stages(), path, _STAGES)


def shipped_stages() -> Stages:
    """They travel in the default model's weights."""
    stages = load_stages(shipped_weights(DEFAULT_MODEL))
    assert stages
    return stages


def _filled(module: _Module, path: Path, prefix: str) -> _Module:
    tensors = {
        name.removeprefix(prefix): value
        for name, value in safetensors.torch.load_file(path).items()
        if name.startswith(_STAGES) == bool(prefix)
    }
    try:
        module.load_state_dict(tensors)
    except RuntimeError as error:
        raise ModelError(path, "its tensors do not fit its recipe", "get the file again") from error
    if not all(value.isfinite().all() for value in module.state_dict().values()):
        raise ModelError(path, "the weights hold NaN or infinity", "get the file again")
    return module
