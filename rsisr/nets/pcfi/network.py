"""PCFI's chain of modules, which each patch leaves at the depth of its class."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from rsisr.nets.body import Body, conv3
from rsisr.nets.pcfi.classifier import TEXTURE, PatchClassifier
from rsisr.nets.pcfi.dtif import FusionModule
from rsisr.nets.recipe import PcfiShape
from rsisr.nets.swin import partition

_CPU_CHUNK_PIXELS = 16384  # patches go through in groups that fit the processor's cache
_CPU_CHUNK_SHAPES = 4


class PcfiBody(Body):
    """The convolutions before and after the chain cross patch borders, so no step shows."""

    def __init__(self, shape: PcfiShape, channels: Sequence[int]) -> None:
        super().__init__()
        width = shape.width
        self.widths = [width] * len(channels)
        self.multiple = shape.patch
        # The blend reaches into the next patch, which needs its own neighbour to be classified.
        self.halo = shape.patch + 2
        self.depths = shape.depths
        self.stems = nn.ModuleList(
            nn.Sequential(conv3(count, width), nn.GELU(), conv3(width, width)) for count in channels
        )
        self.chain = nn.Sequential(*(FusionModule(shape) for _ in range(max(shape.depths))))
        self.blend = nn.Sequential(conv3(width, width), nn.GELU(), conv3(width, width))
        if shape.routing != "off":
            self.classifier = PatchClassifier(shape)

    def forward(self, image: Tensor, mode: int, routes: Tensor | None = None) -> Tensor:
        features = self.stems[mode](image).permute(0, 2, 3, 1)
        grid = partition(features, self.multiple)
        patches = grid.flatten(0, 2)
        limit = max(1, round(self.depth_share * len(self.chain)))
        classes = torch.full((len(patches),), TEXTURE) if routes is None else routes.flatten()
        # Each stretch of the chain takes all patches that go so deep, from every tile of the batch.
        for route, (start, stop) in enumerate(pairwise((0, *self.depths))):
            chosen = (classes >= route).nonzero()[:, 0].to(patches.device)
            if len(chosen) and (stretch := self.chain[start : min(stop, limit)]):
                self._run(stretch, patches, chosen)
        joined = (
            patches.view(grid.shape).transpose(2, 3).reshape(features.shape).permute(0, 3, 1, 2)
        )
        result: Tensor = self.blend(joined) + joined
        return result

    def _run(self, stretch: nn.Module, patches: Tensor, chosen: Tensor) -> None:
        """Replace the chosen patches with what the stretch makes of them."""
        if patches.is_cuda or self.training:
            patches[chosen] = stretch(patches[chosen])
            return
        size = max(1, _CPU_CHUNK_PIXELS // self.multiple**2)
        for part in torch.split(chosen, size):
            # oneDNN keeps kernels for every shape that it meets, so it is shown only a few.
            spare = part[:1].expand(-len(part) % max(1, size // _CPU_CHUNK_SHAPES))
            patches[part] = stretch(patches[torch.cat([part, spare])])[: len(part)]
