"""Models to and from safetensors files."""

import copy
from pathlib import Path

import msgspec
import safetensors.torch
import torch

from rsisr.errors import ModelError
from rsisr.nets.body import fold
from rsisr.nets.catalog import HEADER_KEY, Header, read_header
from rsisr.nets.fast import FastBody
from rsisr.nets.wrapper import Upscaler


def count_parameters(model: Upscaler) -> int:
    """At inference, with every branch folded. Cubic's own taps are not learned, so not counted."""
    folded = copy.deepcopy(model)
    fold(folded)
    total = sum(weight.numel() for weight in folded.parameters())
    uses_filters = model.recipe.wrapper and model.recipe.linear
    return total - (0 if uses_filters else sum(weight.numel() for weight in model.filters))


def encode_weights(model: Upscaler, header: Header) -> bytes:
    """Learned weights are stored in float16, which halves the file at no measurable cost."""
    learned = {name for name, value in model.named_parameters() if value.requires_grad}
    tensors = {
        name: value.to("cpu", torch.float16 if name in learned else value.dtype).contiguous()
        for name, value in model.state_dict().items()
    }
    header = msgspec.structs.replace(header, parameters=count_parameters(model))
    return safetensors.torch.save(tensors, {HEADER_KEY: msgspec.json.encode(header).decode()})


def load_network(path: Path) -> Upscaler:
    """The model of a weights file, in float32 on the CPU and ready to be trained further."""
    header = read_header(path)
    tensors = safetensors.torch.load_file(path)
    try:
        with torch.random.fork_rng(devices=[]):
            model = Upscaler(header.recipe)
        model.load_state_dict(tensors)
    except RuntimeError as error:
        raise ModelError(path, "its tensors do not fit its recipe", "get the file again") from error
    if not all(value.isfinite().all() for value in model.state_dict().values()):
        raise ModelError(path, "the weights hold NaN or infinity", "get the file again")
    if isinstance(model.body, FastBody):
        model.body.peaks = header.peaks
    return model
