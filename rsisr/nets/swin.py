"""Swin layers with N-Gram context, which both papers use, on [batch, rows, columns, width]."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from rsisr.nets import onednn
from rsisr.nets.body import zeroed
from rsisr.nets.integer import IntegerLinear, IntegerMlp

_CACHED_VALUES = 300_000
_FEW_TOKENS = 4


def partition(image: Tensor, window: int) -> Tensor:
    """A view [batch, window rows, window columns, window, window, width]."""
    batch, rows, columns, width = image.shape
    return image.view(batch, rows // window, window, columns // window, window, width).transpose(
        2, 3
    )


def convolve(layer: nn.Module, image: Tensor) -> Tensor:
    """Apply a layer that takes channels first. Memory stays channels-last, so nothing is copied."""
    result: Tensor = layer(image.permute(0, 3, 1, 2))
    return result.permute(0, 2, 3, 1)


class Dense(nn.Linear):
    """Inference on a CPU goes to oneDNN, which fuses GELU, and on AMD is twice as fast as MKL."""

    def forward(self, tokens: Tensor, gelu: bool = False) -> Tensor:
        if self.training or not (tokens.is_cpu and onednn.has_linear(tokens.dtype)):
            plain = super().forward(tokens)
            return functional.gelu(plain) if gelu else plain
        return onednn.linear(tokens, self.weight, self.bias, gelu)


class Mlp(nn.Sequential):
    def __init__(self, width: int, hidden: int) -> None:
        layers = Dense(width, hidden), nn.GELU(), zeroed(Dense(hidden, width))
        super().__init__(nn.LayerNorm(width), *layers)

    def forward(self, tokens: Tensor) -> Tensor:
        norm, widen, _, narrow = self
        result: Tensor = narrow(widen(norm(tokens), gelu=True))
        return result


class WindowAttention(nn.Module):
    """Self-attention inside [..., window, window, width], with a relative position bias."""

    offset_index: Tensor

    def __init__(self, width: int, heads: int, window: int) -> None:
        super().__init__()
        self.heads = heads
        self.qkv: nn.Module = Dense(width, 3 * width)
        self.project = Dense(width, width)
        span = 2 * window - 1
        offsets = torch.cartesian_prod(*[torch.arange(1.0 - window, window)] * 2)
        # Heads start with a liking for near pixels, from sharp to broad, which saves many steps.
        slopes = 0.5 ** torch.arange(heads)
        self.position_bias = nn.Parameter((-slopes[:, None] * offsets.norm(dim=1)).flatten())
        places = (torch.arange(window)[:, None] * span + torch.arange(window)).flatten()
        index = places[:, None] - places + span * span // 2
        self.register_buffer("offset_index", index, persistent=False)

    def forward(self, windows: Tensor) -> Tensor:
        tokens = windows.reshape(-1, len(self.offset_index), windows.shape[-1])
        query, key, value = (
            self.qkv(tokens).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        )
        table = self.position_bias.view(self.heads, -1).to(query.dtype)
        bias = table.index_select(1, self.offset_index.flatten())
        bias = bias.view(1, self.heads, *self.offset_index.shape)
        mixed = attend(query, key, value, bias)
        result: Tensor = self.project(mixed.transpose(1, 2).flatten(2))
        return result.view(windows.shape)


def attend(query: Tensor, key: Tensor, value: Tensor, bias: Tensor) -> Tensor:
    """Fused attention, but where the CPU's kernel is the slower way.

    It has no gradient for a bias, and loses time in bfloat16 and on a handful of tokens.
    """
    is_plain = query.dtype == torch.float32 and not bias.requires_grad
    scale, tokens = query.shape[-1] ** -0.5, query.shape[-2]
    if query.is_cuda or (is_plain and tokens > _FEW_TOKENS):
        return functional.scaled_dot_product_attention(query, key, value, bias)
    if tokens > _FEW_TOKENS:
        # Keys run down, since a softmax across rows needs no reduction inside a vector.
        scores: Tensor = (key @ (query * scale).mT).add_(bias.mT.contiguous())
        return scores.softmax(-2).mT @ value
    # Windows go last, so that the loops are long. In bfloat16 their number would change the sums.
    query, key, columns, bias = (
        x.movedim(0, -1).contiguous().float() for x in (query, key, value, bias)
    )
    weights = torch.softmax((query[:, :, None] * key[:, None]).sum(3) * scale + bias, 2)
    return (weights[:, :, :, None] * columns[:, None]).sum(2).movedim(-1, 0).to(value.dtype)


class NGramContext(nn.Module):
    """One vector for each window, from it and its neighbours (NGWP of NGSTGAN, NWIB of PCFI).

    A channel-reducing group convolution (CRGC) sums up each window. Sliding window attention
    (S-WSA) runs over each N × N block of those, forward and backward, after sequential reflection
    padding (SRWP). A 1 × 1 convolution merges the two directions.
    """

    def __init__(self, width: int, heads: int, window: int, n: int) -> None:
        super().__init__()
        self.n, self.window = n, window
        # CRGC's kernel: each output channel sees two input channels of one window.
        self.reduce = nn.Parameter(torch.randn(window * window * width) / (window * 2**0.5))
        self.reduce_bias = nn.Parameter(torch.zeros(width // 2))
        self.attention = WindowAttention(width // 2, heads, n)
        self.merge = nn.Linear(width, width)

    def forward(self, image: Tensor) -> Tensor:
        """[batch, window rows, window columns, width]."""
        unigrams = self.unigrams(image)
        both = torch.cat([self._pad(unigrams, forward) for forward in (True, False)])
        ngrams = both.unfold(1, self.n, 1).unfold(2, self.n, 1).permute(0, 1, 2, 4, 5, 3)
        forward, backward = self.attention(ngrams).mean((3, 4)).chunk(2)
        context: Tensor = self.merge(torch.cat([forward, backward], -1))
        return context

    def unigrams(self, image: Tensor) -> Tensor:
        # As a product and a sum, it is several times faster than as a grouped convolution.
        kernel = self.reduce.view(self.window, 1, self.window, -1).to(image.dtype)
        windows = partition(image, self.window).transpose(2, 3)
        sums = torch.cat(
            [(windows[:, rows] * kernel).sum(2).sum(3) for rows in _strips(windows)], 1
        )
        return torch.unflatten(sums, -1, (-1, 2)).sum(-1) + self.reduce_bias.to(image.dtype)

    def _pad(self, unigrams: Tensor, forward: bool) -> Tensor:
        """Add the N − 1 neighbours of the last row and column after it, or of the first before."""
        for axis in (1, 2):
            count = unigrams.shape[axis]
            own = torch.arange(count, device=unigrams.device)
            steps = torch.arange(1, self.n, device=unigrams.device)
            order = [own, steps + count - 1 - self.n] if forward else [steps, own]
            unigrams = unigrams.index_select(axis, torch.cat(order).clamp(0, count - 1))
        return unigrams


class SwinLayer(nn.Module):
    """Window attention and an MLP, each behind a LayerNorm (NGSTL when it has a context).

    Shifted windows that would hang over the border are left out rather than wrapped and masked.
    """

    def __init__(
        self, width: int, heads: int, window: int, mlp_ratio: int, shifted: bool, ngram: int
    ) -> None:
        super().__init__()
        self.window = window
        self.shift = window // 2 if shifted else 0
        self.attention_norm = nn.LayerNorm(width)
        self.context = NGramContext(width, heads, window, ngram) if ngram > 1 else None
        self.attention = WindowAttention(width, heads, window)
        zeroed(self.attention.project)
        self.mlp: nn.Module = Mlp(width, width * mlp_ratio)

    def quantize(self) -> None:
        """Go over to 8-bit integers wherever a LayerNorm bounds the values."""
        assert isinstance(self.mlp, Mlp) and isinstance(self.attention.qkv, Dense)
        norm, widen, narrow = (self.mlp[index] for index in (0, 1, 3))
        assert isinstance(norm, nn.LayerNorm) and isinstance(widen, Dense)
        assert isinstance(narrow, Dense)
        self.attention.qkv = IntegerLinear(self.attention_norm, self.attention.qkv)
        self.mlp = IntegerMlp(norm, widen, narrow)

    def forward(self, image: Tensor) -> Tensor:
        """Inference overwrites `image`."""
        normed = self.attention_norm(image)
        if self.context:
            context = self.context(normed)[:, :, :, None, None]
            # Training needs the old values for its gradients.
            normed = normed.clone() if torch.is_grad_enabled() else normed
            partition(normed, self.window).add_(context)
        inside = slice(self.shift, self.shift - self.window if self.shift else None)
        image = image.clone() if torch.is_grad_enabled() else image
        if min(image.shape[1:3]) > self.window or not self.shift:
            windows, sums = (partition(x[:, inside, inside], self.window) for x in (normed, image))
            for rows in _strips(windows):
                sums[:, rows].add_(self.attention(windows[:, rows]))
        if torch.is_grad_enabled():
            result: Tensor = self.mlp(image) + image
            return result
        for rows in _strips(image):
            image[:, rows].add_(self.mlp(image[:, rows]))
        return image


def _strips(image: Tensor) -> list[slice]:
    """Slices of axis 1 whose work fits a CPU's cache. A GPU, and training, take it whole."""
    count = image.shape[1]
    if image.is_cuda or torch.is_grad_enabled():
        return [slice(None)]
    step = max(1, _CACHED_VALUES * count // image.numel())
    return [slice(start, start + step) for start in range(0, count, step)]
