"""The learned perceptual distance of Zhang et al. (2018), on VGG-16."""

from collections.abc import Sequence
from importlib import metadata

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from rsisr.errors import ModelError
from rsisr.grids.arrays import Mask
from rsisr.nets.vgg import LPIPS_LAYERS, Vgg, load_vgg

SMALLEST_SIDE = 16  # four poolings leave one pixel of it
# torchmetrics ships the authors' channel weights, though its own LPIPS needs torchvision.
_CHANNEL_WEIGHTS = "torchmetrics/functional/image/lpips_models/vgg.pth"


class Lpips:
    def __init__(self, vgg: Vgg, channel_weights: Sequence[Tensor], device: torch.device) -> None:
        self.vgg, self.device = vgg.to(device), device
        self.channel_weights = [weights.to(device) for weights in channel_weights]

    @torch.inference_mode()
    def distances(
        self, pictures: Sequence[NDArray[np.uint8]], truth: NDArray[np.uint8], valid: Mask
    ) -> list[float]:
        """From each picture [h, w, 3] to the truth. Features count by their valid share."""
        targets = self._features(truth)
        mask = torch.from_numpy(valid).float()[None].to(self.device)
        shares = [functional.adaptive_avg_pool2d(mask, (f.shape[2], f.shape[3])) for f in targets]
        distances = []
        for picture in pictures:
            layers = zip(
                self._features(picture), targets, self.channel_weights, shares, strict=True
            )
            distances.append(
                sum(
                    float((((found - target) ** 2 * weights).sum(1) * share).sum() / share.sum())
                    for found, target, weights, share in layers
                )
            )
        return distances

    def _features(self, picture: NDArray[np.uint8]) -> list[Tensor]:
        rgb = torch.from_numpy(picture).to(self.device).permute(2, 0, 1)[None] / 255
        return [functional.normalize(layer, eps=1e-10) for layer in self.vgg(rgb, LPIPS_LAYERS)]


def load_lpips(device: torch.device) -> Lpips:
    """A ModelError says why it cannot be had."""
    try:
        path = metadata.distribution("torchmetrics").locate_file(_CHANNEL_WEIGHTS)
        stored = torch.load(str(path), "cpu", weights_only=True)
    except (metadata.PackageNotFoundError, FileNotFoundError):
        raise ModelError(
            None, "its weights are not installed", "install rsisr with its extra [lpips]"
        ) from None
    vgg = load_vgg("vgg16")
    return Lpips(
        vgg, [stored[f"lin{layer}.model.1.weight"] for layer in range(len(LPIPS_LAYERS))], device
    )
