"""NGSTGAN's generator, up to the reconstruction, which is the wrapper's head."""

from collections.abc import Sequence
from itertools import islice

from torch import Tensor, nn

from rsisr.nets.body import Body, conv3, zeroed
from rsisr.nets.ngstgan.isfe import DifferenceConv
from rsisr.nets.recipe import NgstganShape
from rsisr.nets.swin import SwinLayer, convolve


class ResidualGroup(nn.Module):
    """N-Gram Swin layers and a convolution, around a skip (NGRSTB, eq. 12 and 13)."""

    def __init__(self, shape: NgstganShape) -> None:
        super().__init__()
        self.layers = nn.ModuleList(
            SwinLayer(
                shape.width, shape.heads, shape.window, shape.mlp_ratio, i % 2 > 0, shape.ngram
            )
            for i in range(shape.layers)
        )
        self.conv = zeroed(conv3(shape.width, shape.width))

    def forward(self, image: Tensor, depth: int) -> Tensor:
        features = image.clone()
        for layer in islice(self.layers, depth):
            features = layer(features)
        return convolve(self.conv, features).add_(image)


class NgstganBody(Body):
    """Shallow features (ISFE, eq. 9) plus deep ones (DFEM, eq. 10 and 11)."""

    def __init__(self, shape: NgstganShape, channels: Sequence[int]) -> None:
        super().__init__()
        width = shape.width
        self.widths = [width] * len(channels)
        self.multiple = shape.window
        self.halo = shape.window // 2 - 1  # attention reaches further, but too weakly to pay for
        self.is_local = False
        self.shape = shape
        first = DifferenceConv if shape.isfe else conv3
        self.stems = nn.ModuleList(first(count, width) for count in channels)
        self.second = conv3(width, width) if shape.isfe else nn.Identity()
        self.groups = nn.ModuleList(ResidualGroup(shape) for _ in range(shape.groups))
        self.last = conv3(width, width)

    def forward(self, image: Tensor, mode: int, routes: Tensor | None = None) -> Tensor:
        shallow = self.second(self.stems[mode](image))
        features = shallow.permute(0, 2, 3, 1)
        # A shallow network has the first layers of every group, not the first groups.
        active = max(1, round(self.depth_share * self.shape.groups * self.shape.layers))
        for index, group in enumerate(self.groups):
            if depth := len(range(index, active, self.shape.groups)):
                features = group(features, depth)
        result: Tensor = self.last(features.permute(0, 3, 1, 2)) + shallow
        return result

    def quantize(self) -> None:
        for layer in [part for part in self.modules() if isinstance(part, SwinLayer)]:
            layer.quantize()
