"""Convolutions and ReLUs in 8-bit integers, which x86 CPUs run up to four times as fast.

The input is local contrast, so each channel's range belongs to the weights and not to the scene.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from rsisr.nets import onednn

_LEVELS = 255
# Each channel gets at least this share of the widest range. One that hardly fired in training
# may yet do so, and uneven ranges would coarsen the next layer's weights.
_LEAST_RANGE = 0.5


class IntegerChain(nn.Module):
    """The first convolution stays in floats, since deblurring needs every bit of its input."""

    def __init__(self, convs: Sequence[nn.Conv2d], peaks: Tensor) -> None:
        """`peaks` holds each channel's largest value after each convolution but the last."""
        super().__init__()
        self.first, *rest = convs
        ranges = peaks.maximum(_LEAST_RANGE * peaks.amax(1, keepdim=True)).clamp_min(1e-9)
        steps = [*(ranges / _LEVELS), torch.ones(peaks.shape[1])]
        weight, bias = _in_steps(self.first, torch.ones(self.first.in_channels), steps[0])
        # The half turns the cast's truncation into rounding.
        self.first.load_state_dict({"weight": weight, "bias": bias + 0.5})
        self.layers = [
            _packed(*_in_steps(*layer)) for layer in zip(rest, steps[:-1], steps[1:], strict=True)
        ]

    def forward(self, image: Tensor) -> Tensor:
        features: Tensor = self.first(image).clamp_(0, _LEVELS).to(torch.uint8)
        for layer in self.layers:
            kind = image.dtype if layer is self.layers[-1] else None
            features = onednn.convolve_relu(features, layer, kind)
        return features


def _in_steps(conv: nn.Conv2d, before: Tensor, after: Tensor) -> tuple[Tensor, Tensor]:
    """The weight and bias for an input and an output that count in these steps."""
    assert conv.bias is not None
    return conv.weight * (before / after[:, None])[..., None, None], conv.bias / after


def _packed(weight: Tensor, bias: Tensor) -> onednn.Packed:
    scales = weight.abs().amax((1, 2, 3)).clamp_min(1e-20) / 126
    # Neighbouring pixels are alike, so each tap makes up for the rounding of the one before it.
    totals = (weight.flatten(2) / scales.view(-1, 1, 1)).cumsum(2).round()
    integers = functional.pad(totals, (1, 0)).diff().view(weight.shape).to(torch.int8)
    return onednn.pack_convolution(integers, scales, bias)
