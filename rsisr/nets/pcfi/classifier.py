"""The compressive-sensing classifier that routes patches (ICPC, section 3.2.3)."""

import torch
from torch import Tensor, nn

from rsisr.nets.recipe import ROUTES, PcfiShape

SMOOTH, MARGIN, TEXTURE = range(len(ROUTES))
UNUSED = -1  # the outermost patches, which are only context for their neighbours


class PatchClassifier(nn.Module):
    """A patch's class follows from it, its right and its lower neighbour, and stored thresholds."""

    measurement: Tensor
    thresholds: Tensor

    def __init__(self, shape: PcfiShape) -> None:
        super().__init__()
        self.patch = shape.patch
        self.neighbour_weight = shape.neighbour_weight
        values = (shape.patch // 2) ** 2
        count = max(2, round(shape.sampling_rate * values))
        gaussian = torch.randn(values, count, generator=torch.Generator().manual_seed(0))
        self.register_buffer("measurement", gaussian / count**0.5)
        self.register_buffer("thresholds", torch.zeros(2))

    def forward(self, reflectance: Tensor, forced: int | None = None) -> Tensor:
        """[batch, bands, rows, columns] to an index into `ROUTES`, [batch, patch rows, columns]."""
        inner = classify(self.variances(reflectance), self.thresholds)[:, 1:-1, 1:-1]
        inner = inner if forced is None else torch.full_like(inner, forced)
        return nn.functional.pad(inner, (1, 1, 1, 1), value=UNUSED)

    def variances(self, reflectance: Tensor) -> Tensor:
        """var(M_z) with the horizontal and the vertical neighbour: [2, batch, patch rows, columns].

        Each quarter of each band is one signal (eq. 3), measured by the same matrix (eq. 7).
        """
        size = self.patch
        patches = reflectance.unfold(2, size, size).unfold(3, size, size).permute(0, 2, 3, 1, 4, 5)
        patches = patches - patches.mean((-2, -1), keepdim=True)
        quarters = patches.unfold(4, size // 2, size // 2).unfold(5, size // 2, size // 2)
        measured = quarters.flatten(-2).flatten(3, 5) @ self.measurement
        right = torch.cat([measured[:, :, 1:], measured[:, :, -1:]], 2)
        below = torch.cat([measured[:, 1:], measured[:, -1:]], 1)
        mixed = measured + self.neighbour_weight * torch.stack([right, below])
        mixed = mixed - mixed.mean(-1, keepdim=True)
        return (mixed @ mixed.mT / mixed.shape[-1]).var((-2, -1))


def classify(variances: Tensor, thresholds: Tensor) -> Tensor:
    """Eq. 20 in each direction; then margin wins over texture, and texture over smooth."""
    classes = (variances >= thresholds[0]).long() + (variances > thresholds[1])
    return torch.where((classes == MARGIN).any(0), MARGIN, classes.amax(0))
