"""The one contract between a network and the wrapper."""

from typing import TYPE_CHECKING, TypeVar

from torch import Tensor, nn

if TYPE_CHECKING:
    from rsisr.nets.pcfi.classifier import PatchClassifier

Layer = TypeVar("Layer", bound=nn.Module)


class Body(nn.Module):
    """Maps [batch, channels, rows, columns] to [batch, width, rows, columns] features.

    It is built with the channel count of each mode: 0 is the bands alone, 1 has the pan band too.
    """

    widths: list[int]  # of the features, in each mode
    halo: int  # pixels at each side whose features are not to be trusted
    is_local: bool = True  # whether nothing beyond the halo has any effect
    multiple: int = 1  # of the rows and columns, halo included
    classifier: "PatchClassifier | None"
    depth_share: float = 1.0  # training starts shallow, since every block starts as the identity

    def __init__(self) -> None:
        super().__init__()
        self.classifier = None

    def forward(self, image: Tensor, mode: int, routes: Tensor | None = None) -> Tensor:
        raise NotImplementedError


class Foldable(nn.Module):
    """A convolution that trains in one form and has a cheaper equal for inference."""

    def kernel(self) -> tuple[Tensor, Tensor | None]:
        """The weight and bias of that equal."""
        raise NotImplementedError

    def forward(self, image: Tensor) -> Tensor:
        weight, bias = self.kernel()
        return nn.functional.conv2d(image, weight, bias, padding=1)

    def folded(self) -> nn.Conv2d:
        weight, bias = self.kernel()
        conv = nn.Conv2d(weight.shape[1], weight.shape[0], 3, padding=1, device="meta")
        conv.weight = nn.Parameter(weight.detach())
        conv.bias = None if bias is None else nn.Parameter(bias.detach())
        return conv


def fold(module: nn.Module) -> None:
    """Replace every `Foldable` inside `module` with its plain convolution."""
    for name, child in module.named_children():
        if isinstance(child, Foldable):
            setattr(module, name, child.folded())
        else:
            fold(child)


def conv3(inputs: int, outputs: int, groups: int = 1) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, 3, padding=1, groups=groups)


def zeroed(layer: Layer) -> Layer:
    """The last layer of a residual branch: at zero, the block starts as the identity."""
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer
