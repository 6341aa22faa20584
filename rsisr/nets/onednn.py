"""Every use of torch's undocumented oneDNN operators. Without them, plain layers do the work."""

from functools import cache

import torch
from torch import Tensor

_OPERATORS = {
    "mkldnn": ("_linear_pointwise", "_is_mkldnn_bf16_supported"),
    "onednn": ("qconv_prepack", "qconv_pointwise"),
}

# The kernel, its scales, zero points and bias; then stride, padding, dilation and groups.
Packed = tuple[Tensor | list[int] | int, ...]


@cache
def _exist() -> bool:
    return bool(torch.backends.mkldnn.is_available()) and all(
        hasattr(getattr(torch.ops, space), name)
        for space, names in _OPERATORS.items()
        for name in names
    )


def has_integers() -> bool:
    return _exist() and bool(torch.cpu.get_capabilities().get("avx2"))


@cache
def has_linear(dtype: torch.dtype) -> bool:
    return _exist() and (dtype == torch.float32 or torch.ops.mkldnn._is_mkldnn_bf16_supported())


def linear(tokens: Tensor, weight: Tensor, bias: Tensor | None, gelu: bool) -> Tensor:
    after, form = ("gelu", "none") if gelu else ("none", "")
    result: Tensor = torch.ops.mkldnn._linear_pointwise(tokens, weight, bias, after, [], form)
    return result


def pack_convolution(integers: Tensor, scales: Tensor, bias: Tensor) -> Packed:
    """A square kernel of int8, with a scale for each output channel."""
    geometry = [1, 1], [integers.shape[-1] // 2] * 2, [1, 1], 1
    packed = torch.ops.onednn.qconv_prepack(integers, scales, 1.0, 0, *geometry, None)
    return packed, scales, torch.zeros(len(scales), dtype=torch.long), bias, *geometry


def convolve(
    image: Tensor,
    packed: Packed,
    activation: str,
    dtype: torch.dtype | None,
    step: float = 1.0,
    zero: int = 0,
) -> Tensor:
    """From uint8 to `dtype`, or else to uint8 that counts in `step`s from `zero`."""
    result: Tensor = torch.ops.onednn.qconv_pointwise(
        image, 1.0, 0, *packed, step, zero, dtype, activation, [], ""
    )
    return result
