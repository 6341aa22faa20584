"""The first convolution of the improved shallow feature extraction (ISFE)."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from rsisr.nets.body import Foldable

_CLOCKWISE = [3, 0, 1, 6, 4, 2, 7, 8, 5]


class DifferenceConv(Foldable):
    """Central, angular, horizontal and vertical differences beside a plain kernel (eq. 4 to 8)."""

    def __init__(self, inputs: int, outputs: int, theta: float = 1.0) -> None:
        super().__init__()
        self.theta = theta
        self.central, self.angular, self.plain = (nn.Conv2d(inputs, outputs, 3) for _ in range(3))
        self.horizontal = nn.Conv2d(inputs, outputs, (3, 1))
        self.vertical = nn.Conv2d(inputs, outputs, (1, 3))

    def branches(self) -> list[tuple[Tensor, Tensor | None]]:
        """The 3 × 3 weight and the bias of each of the five."""
        central, angular = self.central.weight, self.angular.weight
        column, row = self.horizontal.weight, self.vertical.weight
        total = functional.pad(central.sum((2, 3), keepdim=True), (1, 1, 1, 1))
        turned = angular.flatten(2)[..., _CLOCKWISE].view_as(angular)
        return [
            (central - total, self.central.bias),
            (angular - self.theta * turned, self.angular.bias),
            (torch.cat([column, torch.zeros_like(column), -column], 3), self.horizontal.bias),
            (torch.cat([row, torch.zeros_like(row), -row], 2), self.vertical.bias),
            (self.plain.weight, self.plain.bias),
        ]

    def kernel(self) -> tuple[Tensor, Tensor]:
        weight, bias = (torch.stack(parts).sum(0) for parts in zip(*self.branches(), strict=True))
        return weight, bias
