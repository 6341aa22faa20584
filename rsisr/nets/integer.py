"""Layers in 8-bit integers, which x86 CPUs run up to four times as fast.

Their input is local contrast or a LayerNorm's, so its range belongs to the weights, not the scene.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from rsisr.nets import onednn

_LEVELS = 255
# Each channel gets at least this share of the widest range. One that hardly fired in training
# may yet do so, and uneven ranges would coarsen the next layer's weights.
_LEAST_RANGE = 0.5
_MIDDLE, _STEPS_A_SIGMA = 128, 24
_WIDEST_WEIGHT = 63  # AVX2 sums two products in 16 bits
_GELU_SLOPE = 1.9  # hardswish(1.9 x) / 1.9 is within 0.1 of GELU, and costs a tenth as much
_HIDDEN_SIGMAS, _HARDSWISH_DIP = 5, 0.375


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
        features = _to_bytes(self.first(image))
        for layer in self.layers:
            kind = image.dtype if layer is self.layers[-1] else None
            features = onednn.convolve(features, layer, "relu", kind)
        return features


class IntegerLinear(nn.Module):
    """A linear layer on a LayerNorm's values, to which something of like size may be added."""

    def __init__(self, norm: nn.LayerNorm, linear: nn.Linear) -> None:
        super().__init__()
        self.steps = _steps_of(norm)
        self.zeros = _MIDDLE + 0.5 - norm.bias * self.steps
        bias = linear.bias + linear.weight @ norm.bias
        self.packed = _packed_linear(linear.weight / self.steps, bias, _MIDDLE)

    def forward(self, tokens: Tensor) -> Tensor:
        counts = (tokens * self.steps).add_(self.zeros)
        return _pointwise(_to_bytes(counts), self.packed, "none", tokens.dtype)


class IntegerMlp(nn.Module):
    """A LayerNorm, a linear layer, GELU and another."""

    def __init__(self, norm: nn.LayerNorm, widen: nn.Linear, narrow: nn.Linear) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(list(norm.normalized_shape), norm.eps).requires_grad_(False)
        self.norm.weight.fill_(_STEPS_A_SIGMA)
        self.norm.bias.fill_(_MIDDLE + 0.5)
        weight = _GELU_SLOPE * widen.weight * norm.weight
        bias = _GELU_SLOPE * (widen.bias + widen.weight @ norm.bias)
        self.widen = _packed_linear(weight / _STEPS_A_SIGMA, bias, _MIDDLE)
        peak = float((bias + _HIDDEN_SIGMAS * weight.norm(dim=1)).max().relu())
        self.step = (peak + _HARDSWISH_DIP) / _LEVELS
        self.zero = round(_HARDSWISH_DIP / self.step)
        self.narrow = _packed_linear(
            narrow.weight * self.step / _GELU_SLOPE, narrow.bias, self.zero
        )

    def forward(self, tokens: Tensor) -> Tensor:
        counts = _to_bytes(self.norm(tokens))
        hidden = _pointwise(counts, self.widen, "hardswish", None, self.step, self.zero)
        return _pointwise(hidden, self.narrow, "none", tokens.dtype)


def _to_bytes(counts: Tensor) -> Tensor:
    """It truncates, and overwrites `counts`. Going through int16 is three times as fast."""
    return counts.clamp_(0, _LEVELS).short().byte()


def _steps_of(norm: nn.LayerNorm) -> Tensor:
    scales = norm.weight.abs()
    return _STEPS_A_SIGMA / scales.maximum(_LEAST_RANGE * scales.max()).clamp_min(1e-9)


def _pointwise(tokens: Tensor, packed: onednn.Packed, *output: Any) -> Tensor:
    image = tokens.reshape(1, -1, *tokens.shape[-2:]).permute(0, 3, 1, 2)
    return onednn.convolve(image, packed, *output).permute(0, 2, 3, 1).view(*tokens.shape[:-1], -1)


def _packed_linear(weight: Tensor, bias: Tensor, zero: int) -> onednn.Packed:
    """For bytes that count from `zero`."""
    scales = weight.abs().amax(1).clamp_min(1e-20) / _WIDEST_WEIGHT
    integers = (weight / scales[:, None]).round()
    bias = bias - zero * scales * integers.sum(1)
    return onednn.pack_convolution(integers.to(torch.int8)[..., None, None], scales, bias)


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
