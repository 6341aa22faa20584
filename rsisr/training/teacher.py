"""A trained model whose output stands in for most of the target."""

import torch
from torch import Tensor

from rsisr.nets.catalog import shipped_weights
from rsisr.nets.weights import load_network
from rsisr.training.batches import Batch

_SHARE = 0.75


class Teacher:
    """It lacks the detail that cannot be predicted, and so that detail's gradient noise.

    Each step shows it the batch in another of the eight orientations. Their mean is better than
    any one, so even its own equal has something to learn.
    """

    def __init__(self, name: str, device: torch.device, precision: torch.dtype) -> None:
        self.model = load_network(shipped_weights(name)).for_inference(device, precision)

    @torch.no_grad()
    def target(self, batch: Batch, orientation: int) -> Tensor:
        axes = [axis for axis, bit in ((-2, 1), (-1, 2)) if orientation & bit]

        def turned(image: Tensor, is_fine: bool = True) -> Tensor:
            # Mirroring reverses the half-pixel phase of finer grids. What wraps round is trimmed.
            return (
                image.flip(axes).roll([-1] * len(axes), axes)
                if is_fine and axes
                else image.flip(axes)
            )

        def transposed(image: Tensor) -> Tensor:
            return image.mT if orientation & 4 else image

        pan = None if batch.pan is None else turned(transposed(batch.pan))
        result = self.model(turned(transposed(batch.pixels), is_fine=False), pan)
        return batch.target.lerp(transposed(turned(result)), _SHARE)
