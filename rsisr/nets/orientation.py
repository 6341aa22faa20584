"""The eight ways to turn and mirror a network's input. Their results' mean beats any one."""

from typing import NamedTuple

from torch import Tensor


class Orientation(NamedTuple):
    mirrored: tuple[int, ...]  # axes
    transposed: bool

    def turned(self, pixels: Tensor, pan: Tensor | None) -> tuple[Tensor, Tensor | None]:
        pan = None if pan is None else self._mirror_fine(self._transpose(pan))
        return self._transpose(pixels).flip(self.mirrored), pan

    def turned_back(self, result: Tensor) -> Tensor:
        return self._transpose(self._mirror_fine(result))

    def _transpose(self, image: Tensor) -> Tensor:
        return image.mT if self.transposed else image

    def _mirror_fine(self, image: Tensor) -> Tensor:
        """Mirroring reverses the half-pixel phase of finer grids. What wraps round is trimmed."""
        axes = self.mirrored
        return image.flip(axes).roll([-1] * len(axes), axes) if axes else image


# The four rotations come first, so that the first two and the first four are each balanced.
_FLIPS = ((), (-2, -1), (-2,), (-1,))
ORIENTATIONS = [
    Orientation(axes, (len(axes) == 1) != is_reflection)
    for is_reflection in (False, True)
    for axes in _FLIPS
]
