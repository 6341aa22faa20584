"""The multi-attention U-Net discriminator (section 2.4). It scores every pixel."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.parametrizations import spectral_norm

from rsisr.nets.body import conv3

_LEVELS = 3


def _normed(conv: nn.Conv2d) -> nn.Sequential:
    return nn.Sequential(spectral_norm(conv), nn.LeakyReLU(0.2))


def _resized(image: Tensor, like: Tensor) -> Tensor:
    return functional.interpolate(image, like.shape[-2:], mode="bilinear")


class TripleAttention(nn.Module):
    """Channel, spatial and pixel attention (CSPA, eq. 21)."""

    def __init__(self, width: int) -> None:
        super().__init__()
        hidden = max(1, width // 8)
        self.first, self.second = conv3(width, width), conv3(width, width)
        self.channel = nn.Sequential(
            nn.Conv2d(width, hidden, 1), nn.ReLU(), nn.Conv2d(hidden, width, 1)
        )
        self.spatial = nn.Conv2d(2, 1, 7, padding=3)
        # A 7 × 7 convolution over each channel's (features, attention) pair, as its two halves.
        self.pixel = nn.ModuleList(
            nn.Conv2d(width, width, 7, padding=3, groups=width) for _ in range(2)
        )

    def forward(self, image: Tensor) -> Tensor:
        z = self.second(self.first(image).relu() + image)
        channel = self.channel(z.mean((2, 3), keepdim=True)) + self.channel(
            z.amax((2, 3), keepdim=True)
        )
        spatial = self.spatial(torch.stack([z.mean(1), z.amax(1)], 1))
        attention = channel.sigmoid() + spatial.sigmoid()
        result: Tensor = (self.pixel[0](z) + self.pixel[1](attention)).sigmoid() * z + image
        return result


class AttentionGate(nn.Module):
    """The attention block (AB, eq. 20): the bridge decides what of a skip gets through."""

    def __init__(self, width: int, bridge_width: int) -> None:
        super().__init__()
        self.skip = nn.Conv2d(width, width, 2, stride=2)
        self.bridge = nn.Conv2d(bridge_width, width, 1)
        self.score = nn.Conv2d(width, 1, 1)
        # A group norm, since a batch norm would tie each score to the rest of its batch.
        self.out = nn.Sequential(nn.Conv2d(width, width, 1), nn.GroupNorm(1, width))

    def forward(self, skip: Tensor, bridge: Tensor) -> Tensor:
        halved = self.skip(skip)
        weights = self.score((halved + _resized(self.bridge(bridge), halved)).relu()).sigmoid()
        result: Tensor = self.out(_resized(weights, skip) * skip)
        return result


class ConcatenationBlock(nn.Module):
    """CB: the deeper decoder level, enlarged, joined to a skip."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.narrow = _normed(conv3(2 * width, width))
        self.merge = _normed(conv3(2 * width, width))

    def forward(self, skip: Tensor, deeper: Tensor) -> Tensor:
        result: Tensor = self.merge(torch.cat([skip, _resized(self.narrow(deeper), skip)], 1))
        return result


class Discriminator(nn.Module):
    """Without `attention` it is a plain U-Net, the paper's ablation."""

    def __init__(self, bands: int, width: int, attention: bool = True) -> None:
        super().__init__()
        widths = [width << level for level in range(_LEVELS + 1)]
        self.stem = _normed(conv3(bands, width))
        self.attend = nn.ModuleList(
            TripleAttention(w) if attention else nn.Identity() for w in widths[:-1]
        )
        self.down = nn.ModuleList(_normed(nn.Conv2d(a, b, 4, 2, 1)) for a, b in pairwise(widths))
        self.gates = nn.ModuleList(AttentionGate(w, widths[-1]) for w in widths[:-1] if attention)
        self.up = nn.ModuleList(ConcatenationBlock(w) for w in widths[:-1])
        self.score = conv3(width, 1)

    def forward(self, image: Tensor) -> Tensor:
        features, skips = self.stem(image.contiguous(memory_format=torch.channels_last)), []
        for attend, down in zip(self.attend, self.down, strict=True):
            skips.append(attend(features))
            features = down(skips[-1])
        bridge = features
        for level in reversed(range(_LEVELS)):
            skip = self.gates[level](skips[level], bridge) if self.gates else skips[level]
            features = self.up[level](skip, features)
        logits: Tensor = self.score(features)
        return logits
