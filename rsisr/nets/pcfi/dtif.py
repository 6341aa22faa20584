"""The depth–texture interaction fusion module (DTIF), on [patches, rows, columns, width]."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from rsisr.nets.body import conv3, zeroed
from rsisr.nets.recipe import PcfiShape
from rsisr.nets.swin import Dense, SwinLayer, convolve, partition

WINDOW = 4


def soft_pool(image: Tensor) -> Tensor:
    """Halve the size, weighting each 2 × 2 by its own softmax (eq. 21 and 22)."""
    blocks = partition(image, 2).flatten(3, 4)
    return (blocks * blocks.softmax(3)).sum(3)


def local_importance(image: Tensor) -> Tensor:
    """The sum of absolute differences to the eight neighbours (eq. 26), averaged over channels."""
    _, rows, columns, _ = image.shape
    level = image.mean(-1)
    padded = functional.pad(level, (1, 1, 1, 1), mode="replicate")
    around = padded.unfold(1, rows, 1).unfold(2, columns, 1)
    return (around - level[:, None, None]).abs().sum((1, 2))[..., None]


class ImportanceAggregation(nn.Module):
    """Cross-window importance aggregation (CWIA).

    Rows and columns are pooled by local importance across all windows, and their product is
    attended to. It has rank one in each channel, so the attention is between channels.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.qkv = nn.Linear(width, 3 * width)
        self.project = zeroed(nn.Linear(width, width))

    def forward(self, image: Tensor) -> Tensor:
        importance, width = local_importance(image), image.shape[-1]
        by_row = (importance.softmax(2).mT @ image)[:, :, 0]
        by_column = (image * importance.softmax(1)).sum(1).sigmoid()
        # The pixels are products of the two, so their moments are too, and no query, key or value
        # needs to be made for each. A channel of ones carries the biases.
        rows, columns = (functional.pad(x, (0, 1), value=1) for x in (by_row, by_column))
        moments = (rows.mT @ rows) * (columns.mT @ columns) / (rows.shape[1] * columns.shape[1])
        query, key, value = torch.cat([self.qkv.weight, self.qkv.bias[:, None]], 1).chunk(3)
        mixing = (self.project.weight @ (query @ moments @ key.T).softmax(-1) @ value).mT
        pixels = (by_row[:, :, None] * by_column[:, None]).flatten(1, 2)
        bias = mixing[:, width:] + self.project.bias
        return (pixels @ mixing[:, :width]).add_(bias).view(image.shape)


class TextureTransformer(nn.Module):
    """DTIT: N-Gram interaction (NWIB), a plain and a shifted layer, and CWIA around them."""

    def __init__(self, shape: PcfiShape) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            SwinLayer(shape.width, shape.heads, WINDOW, 2, False, ngram=2 if shape.nwib else 1),
            SwinLayer(shape.width, shape.heads, WINDOW, 2, True, ngram=1),
        )
        self.aggregation = ImportanceAggregation(shape.width) if shape.cwia else None

    def forward(self, image: Tensor) -> Tensor:
        """Inference overwrites `image`."""
        aggregated = self.aggregation(image) if self.aggregation else 0
        result: Tensor = self.layers(image).add_(aggregated)
        return result


class MultiScaleEnhancer(nn.Module):
    """MSFE: enlarge the coarse levels without weights, concatenate, convolve in groups."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.conv = conv3(3 * width, 3 * width, groups=3)
        self.compress = Dense(3 * width, width)

    def forward(self, levels: list[Tensor]) -> Tensor:
        # Bilinear enlargement is the transposed convolution with a fixed tent kernel.
        enlarge = nn.Upsample(tuple(levels[0].shape[1:3]), mode="bilinear")
        stack = torch.cat([levels[0], *(convolve(enlarge, level) for level in levels[1:])], -1)
        result: Tensor = self.compress(functional.gelu(convolve(self.conv, stack)))
        return result


class FusionModule(nn.Module):
    """A U-Net: three encoder levels with soft pooling between, MSFE, a skip, and a decoder."""

    def __init__(self, shape: PcfiShape) -> None:
        super().__init__()
        self.encoder = nn.ModuleList(TextureTransformer(shape) for _ in range(3))
        self.enhancer = MultiScaleEnhancer(shape.width)
        zeroed(self.enhancer.compress)
        self.decoder = TextureTransformer(shape)

    def forward(self, patches: Tensor) -> Tensor:
        levels: list[Tensor] = []
        for block in self.encoder:
            levels.append(block(soft_pool(levels[-1]) if levels else patches))
        result: Tensor = self.decoder(self.enhancer(levels) + levels[0])
        return result
