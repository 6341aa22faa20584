"""opensr-utils driving the `fast` network: python benchmarks/opensr_peer.py SCENE OUT"""

import sys

import opensr_utils
import torch

from rsisr.engine import Model
from rsisr.nets.catalog import shipped_weights
from rsisr.nets.linear import MARGIN


class SameSize(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.model = Model.load(shipped_weights("fast"), "cpu").network

    def forward(self, image):
        return self.model(torch.nn.functional.pad(image, [MARGIN] * 4, "replicate"))


if __name__ == "__main__":
    opensr_utils.super_resolve(
        sys.argv[1], model=SameSize(), output=sys.argv[2], factor=3, device="cpu"
    )
