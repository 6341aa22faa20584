"""VGG features for perceptual distances, with ImageNet weights from the Hugging Face hub."""

from collections.abc import Sequence
from pathlib import Path

import safetensors
import torch
from safetensors import SafetensorError
from torch import Tensor, nn
from torch.nn import functional

from rsisr.errors import ModelError

HUB_MODELS = {"vgg16": "timm/vgg16.tv_in1k", "vgg19": "timm/vgg19.tv_in1k"}
LPIPS_LAYERS = ((1, 2), (2, 2), (3, 3), (4, 3), (5, 3))  # block and convolution
_PATIENCE_SECONDS = 5
_MEAN, _STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class Vgg(nn.Module):
    """Built from the `features.<index>` tensors of any VGG, so it can never be random."""

    def __init__(self, tensors: dict[str, Tensor]) -> None:
        super().__init__()
        indices = sorted({int(key.split(".")[1]) for key in tensors})
        self.convs = nn.ModuleList()
        self.places: list[tuple[int, int]] = []  # (block, convolution), both from 1
        for index in indices:
            weight, bias = (tensors[f"features.{index}.{part}"] for part in ("weight", "bias"))
            conv = nn.Conv2d(weight.shape[1], weight.shape[0], 3, padding=1, device="meta")
            conv.load_state_dict({"weight": weight.float(), "bias": bias.float()}, assign=True)
            self.convs.append(conv.requires_grad_(False))
            block, number = self.places[-1] if self.places else (0, 0)
            # A ReLU alone takes one index between convolutions, and with a pooling two.
            self.places.append((block, number + 1) if index - 2 in indices else (block + 1, 1))

    def forward(self, rgb: Tensor, taps: Sequence[tuple[int, int]]) -> list[Tensor]:
        """The features after the ReLU of each (block, convolution), for colours from 0 to 1."""
        mean, std = (rgb.new_tensor(values)[:, None, None] for values in (_MEAN, _STD))
        image = ((rgb - mean) / std).contiguous(memory_format=torch.channels_last)
        found = []
        for conv, place in zip(self.convs, self.places, strict=True):
            if place > max(taps):
                break
            if place[0] > 1 and place[1] == 1:
                image = functional.max_pool2d(image, 2)
            image = conv(image).relu_()
            if place in taps:
                found.append(image)
        return found


def load_vgg(name: str = "vgg16") -> Vgg:
    """`vgg16` or `vgg19`, fetched on first use, or the path of such a safetensors file."""
    try:
        with safetensors.safe_open(
            _fetch(name) if name in HUB_MODELS else Path(name), "pt"
        ) as file:
            keys = [key for key in file.keys() if key.startswith("features.")]  # noqa: SIM118
            if not keys:
                raise KeyError("it has no `features` tensors")
            return Vgg({key: file.get_tensor(key) for key in keys})
    except (OSError, SafetensorError, LookupError, RuntimeError, ValueError) as error:
        raise ModelError(
            name,
            f"not a VGG backbone ({str(error).splitlines()[0]})",
            "use vgg16, vgg19 or the path of their model.safetensors",
        ) from error


def _fetch(name: str) -> Path:
    import huggingface_hub as hub

    file = HUB_MODELS[name], "model.safetensors"
    if isinstance(cached := hub.try_to_load_from_cache(*file), str):
        return Path(cached)
    try:
        # Asked once first, because offline a download retries for minutes.
        hub.get_hf_file_metadata(hub.hf_hub_url(*file), timeout=_PATIENCE_SECONDS)
        return Path(hub.hf_hub_download(*file))
    except Exception as error:  # the hub client raises its transport's own errors too
        raise ModelError(
            HUB_MODELS[name],
            f"cannot be fetched ({type(error).__name__})",
            "run once online, or copy the Hugging Face cache from a machine that has",
        ) from error
