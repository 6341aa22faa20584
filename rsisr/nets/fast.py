"""The small convolutional network."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

from rsisr.nets.body import Body, Foldable, conv3
from rsisr.nets.catalog import Peaks
from rsisr.nets.integer import IntegerChain
from rsisr.nets.recipe import FastShape


class BranchedConv(Foldable):
    """A 3 × 3, a 1 × 1 and an identity branch side by side, which sum to one 3 × 3 kernel."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.spatial = conv3(width, width)
        self.pointwise = nn.Linear(width, width, bias=False)

    def kernel(self) -> tuple[Tensor, Tensor | None]:
        mix = self.pointwise.weight
        centre = mix + torch.eye(len(mix), device=mix.device)
        weight = self.spatial.weight + functional.pad(centre[..., None, None], (1, 1, 1, 1))
        return weight, self.spatial.bias


class FastBody(Body):
    """A chain of convolutions for each mode: it has too few weights for two modes to share."""

    def __init__(self, shape: FastShape, channels: Sequence[int]) -> None:
        super().__init__()
        self.widths = [shape.width, shape.pan_width][: len(channels)]
        self.halo = shape.depth
        self.peaks: Peaks = []  # without them, it runs in floats
        self.chains = nn.ModuleList(map(partial(_chain, shape.depth), channels, self.widths))

    def forward(self, image: Tensor, mode: int, routes: Tensor | None = None) -> Tensor:
        features: Tensor = self.chains[mode](image)
        return features

    def quantize(self) -> None:
        """Go over to 8-bit integers, once folded."""
        for mode, peaks in enumerate(self.peaks):
            convs = [part for part in self.chains[mode].children() if isinstance(part, nn.Conv2d)]
            self.chains[mode] = IntegerChain(convs, torch.tensor(peaks))


def _chain(depth: int, channels: int, width: int) -> nn.Sequential:
    layers = [conv3(channels, width), *(BranchedConv(width) for _ in range(depth - 1))]
    return nn.Sequential(*(part for layer in layers for part in (layer, nn.ReLU(inplace=True))))
