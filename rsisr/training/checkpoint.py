"""All that a run needs to go on, in one safetensors file: no pickle."""

from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

import msgspec
import safetensors.torch
from safetensors import SafetensorError, safe_open
from torch import Tensor, nn
from torch.optim import Optimizer

from rsisr.errors import TrainingError
from rsisr.nets.recipe import Recipe
from rsisr.versioning import decode_versioned

FORMAT_VERSION = 2
_KEY = "rsisr_checkpoint"

Parts = Mapping[str, nn.Module | Optimizer]


class Progress(msgspec.Struct):
    recipe: Recipe
    seed: int
    dataset: str  # a digest of its manifest
    data: str = ""  # what the weights will say they learned from
    step: int = 0
    best_score: float | None = None
    log: list[dict[str, float]] = []
    unlogged: list[dict[str, float]] = []  # loss terms since the last row
    format_version: int = FORMAT_VERSION


def encode_checkpoint(parts: Parts, progress: Progress) -> bytes:
    tensors: dict[str, Tensor] = {}
    for name, part in parts.items():
        if isinstance(part, Optimizer):
            for index, state in part.state_dict()["state"].items():
                tensors |= {f"{name}/{index}/{key}": value for key, value in state.items()}
        else:
            tensors |= {f"{name}/{key}": value for key, value in part.state_dict().items()}
    tensors = {key: value.cpu().contiguous() for key, value in tensors.items()}
    return safetensors.torch.save(tensors, {_KEY: msgspec.json.encode(progress).decode()})


def read_progress(path: Path) -> Progress:
    try:
        with safe_open(path, "pt") as file:
            text = (file.metadata() or {}).get(_KEY, "")
        return decode_versioned(text, Progress, FORMAT_VERSION, TrainingError, path)
    except (OSError, SafetensorError, msgspec.DecodeError) as error:
        raise TrainingError(
            path, f"not a checkpoint ({error})", "train into a new folder"
        ) from error


def restore(path: Path, parts: Parts) -> None:
    tensors = safetensors.torch.load_file(path)
    for name, part in parts.items():
        own = {
            key.removeprefix(f"{name}/"): value.clone()
            for key, value in tensors.items()
            if key.startswith(f"{name}/")
        }
        if isinstance(part, Optimizer):
            states: dict[int, dict[str, Tensor]] = defaultdict(dict)
            for key, value in own.items():
                index, field = key.split("/")
                states[int(index)][field] = value
            part.load_state_dict(part.state_dict() | {"state": states})
        else:
            part.load_state_dict(own)
