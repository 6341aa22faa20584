"""What all networks share: cubic, a linear correction, and a deep one that sees only contrast."""

from collections.abc import Iterable
from functools import cache

import torch
from torch import Tensor, nn
from torch.nn import functional

from rsisr.nets import kernels, linear, ringing
from rsisr.nets.body import Body, Foldable, conv3, fold, zeroed
from rsisr.nets.fast import FastBody
from rsisr.nets.kernels import trim
from rsisr.nets.ngstgan.generator import NgstganBody
from rsisr.nets.pcfi.classifier import PatchClassifier
from rsisr.nets.pcfi.network import PcfiBody
from rsisr.nets.recipe import FastShape, NgstganShape, PcfiShape, Recipe

_BOX = [0.2] * 5
MARGIN = 4  # input pixels that the local mean and then the local RMS use up at each side


class Upscaler(nn.Module):
    """A model. The pipeline knows only its recipe, `halo`, `multiple` and `classifier`."""

    def __init__(self, recipe: Recipe) -> None:
        super().__init__()
        self.recipe = recipe
        self.phase = (recipe.phase, recipe.phase)
        channels = [recipe.bands, recipe.bands + linear.PAN_CHANNELS][: 1 + recipe.pan]
        outputs = recipe.bands * recipe.scale**2
        self.filters = nn.ParameterList(
            nn.Parameter(torch.zeros(outputs, count, linear.SIZE, linear.SIZE), requires_grad=False)
            for count in channels
        )
        self.body = body = _build_body(recipe, channels)
        self.heads = nn.ModuleList(
            ConservingHead(width, recipe) if recipe.wrapper else conv3(width, outputs)
            for width in (body.widths if body else ())
        )
        self.multiple = body.multiple if body else 1
        self.precision = torch.float32

    @property
    def classifier(self) -> PatchClassifier | None:
        return self.body.classifier if self.body else None

    def halo(self, spare: int = 0) -> int:
        """The input pixels to add at each side of a tile, for it and `spare` more to be right."""
        reach = spare + (self.body.halo + 1 + ringing.REACH if self.body else 0)  # 1 for the head
        return MARGIN + -(-reach // self.multiple) * self.multiple

    def forward(
        self,
        pixels: Tensor,
        pan: Tensor | None = None,
        routes: Tensor | None = None,
        phase: tuple[float, float] | None = None,
    ) -> Tensor:
        """[batch, bands, rows, columns] to [batch, bands, scale × (rows − 2 MARGIN), ...].

        `pan` has twice the rows and columns, in the bands' units. `routes` is `route`'s answer.
        `phase` asks for another grid than the recipe's, at most half an output pixel away.
        """
        own = self.phase
        result = _shuffle(self._subpixels(pixels, pan, routes), self.recipe.scale)
        if phase is None or phase == own:
            return result
        # Only the correction is resampled, so cubic is exact on every grid.
        correction = functional.pad(result - self.cubic(pixels), [kernels.LANCZOS_REACH] * 4)
        moved = kernels.shift(correction, phase[0] - own[0], phase[1] - own[1])
        return moved.add_(self.cubic(pixels, phase))

    def _subpixels(self, pixels: Tensor, pan: Tensor | None, routes: Tensor | None) -> Tensor:
        recipe, stack, mode = self.recipe, _stack(pixels, pan), int(pan is not None)
        if not recipe.wrapper:
            return self._deep(trim(stack, MARGIN), None, mode, routes).float()
        kernel = self.filters[mode].clone()
        kernel[:, : recipe.bands] += self._cubic_kernel(self.phase, stack)
        subpixels = _filter(stack, kernel, recipe.bands)
        if not self.body:
            return subpixels
        subpixels += self._deep(*_local_contrast(stack, recipe.bands), mode, routes)
        # Training goes without: below the floor there would be no gradient.
        return (
            subpixels if self.training else ringing.lift_dark_rims(subpixels, pixels, recipe.scale)
        )

    def route(self, reflectance: Tensor) -> Tensor:
        """Each patch's class, for a model that has a classifier."""
        assert self.classifier
        routes: Tensor = self.classifier(trim(reflectance, MARGIN))
        return routes

    def cubic(self, pixels: Tensor, phase: tuple[float, float] | None = None) -> Tensor:
        subpixels = _filter(
            pixels, self._cubic_kernel(phase or self.phase, pixels), self.recipe.bands
        )
        return _shuffle(subpixels, self.recipe.scale)

    def fit_filter(
        self, batches: Iterable[tuple[Tensor, Tensor | None, Tensor]], mode: int
    ) -> None:
        """Fit one mode's linear path to batches of (pixels, pan, target)."""
        examples = (
            example
            for pixels, pan, target in batches
            for example in zip(
                trim(_stack(pixels, pan), MARGIN - linear.REACH).cpu(),
                functional.pixel_unshuffle(target - self.cubic(pixels), self.recipe.scale).cpu(),
                strict=True,
            )
        )
        self.filters[mode].copy_(linear.fit_correction(examples, self.recipe.bands))

    def for_inference(
        self, device: torch.device, precision: torch.dtype, integers: bool = False
    ) -> "Upscaler":
        """Fold, freeze and cast in place. Cubic and the linear path stay in float32."""
        fold(self)
        self.eval().requires_grad_(False).to(device)
        self.precision = precision
        if integers and isinstance(self.body, FastBody):
            self.body.quantize()
        for part in (self.body, self.heads):
            for parameter in part.parameters() if part else ():
                layout = torch.channels_last if parameter.ndim == 4 else torch.preserve_format
                parameter.data = parameter.data.to(precision, memory_format=layout)
        return self

    def _deep(self, image: Tensor, rms: Tensor | None, mode: int, routes: Tensor | None) -> Tensor:
        assert self.body
        reduced = self.training and self.precision != torch.float32
        with torch.autocast(image.device.type, torch.bfloat16, enabled=reduced):
            image = image.to(self.precision, memory_format=torch.channels_last)
            features = self.body(image, mode, routes)
            if rms is not None:
                features = features * rms.to(features.dtype)
            subpixels: Tensor = self.heads[mode](features)
        return subpixels

    def _cubic_kernel(self, phase: tuple[float, float], like: Tensor) -> Tensor:
        return _cubic_kernel(self.recipe.bands, self.recipe.scale, phase, like.device)


class ConservingHead(Foldable):
    """The convolution before the pixel shuffle, kept from adding light or moving it.

    Each feature paints a 3 × 3 block of input pixels. With every such pattern free of a sum and
    of a first moment, no weights can change a region's mean or shift a target's centroid.
    """

    projector: Tensor

    def __init__(self, width: int, recipe: Recipe) -> None:
        super().__init__()
        self.bands = recipe.bands
        self.conv = zeroed(nn.Conv2d(width, recipe.bands * recipe.scale**2, 3, bias=False))
        offsets = kernels.subpixel_offsets(recipe.scale, 0)
        taps = torch.arange(3).double()
        down, across, rows, columns = torch.meshgrid(offsets, offsets, taps, taps, indexing="ij")
        projector = linear.without_plane(down - rows, across - columns).float()
        self.register_buffer("projector", projector, persistent=False)

    def kernel(self) -> tuple[Tensor, None]:
        # [bands, width, scale², 3, 3]
        patterns = self.conv.weight.unflatten(0, (self.bands, -1)).transpose(1, 2)
        with torch.autocast(patterns.device.type, enabled=False):
            patterns = (patterns.flatten(2) @ self.projector).view(patterns.shape)
        return patterns.permute(2, 0, 1, 3, 4).flatten(0, 1), None


def _build_body(recipe: Recipe, channels: list[int]) -> Body | None:
    match recipe.network:
        case FastShape() as shape:
            return FastBody(shape, channels)
        case NgstganShape() as shape:
            return NgstganBody(shape, channels)
        case PcfiShape() as shape:
            return PcfiBody(shape, channels)
    return None


@cache
def _cubic_kernel(
    bands: int, scale: int, phase: tuple[float, float], device: torch.device
) -> Tensor:
    with torch.inference_mode(False):  # training may use the cached tensor later
        return linear.cubic_kernel(bands, scale, phase).to(device)


def _stack(pixels: Tensor, pan: Tensor | None) -> Tensor:
    return pixels if pan is None else torch.cat([pixels, functional.pixel_unshuffle(pan, 2)], 1)


def _filter(stack: Tensor, kernel: Tensor, bands: int) -> Tensor:
    image = trim(stack, MARGIN - linear.REACH).contiguous(memory_format=torch.channels_last)
    return functional.conv2d(image, kernel.unflatten(0, (bands, -1)).transpose(0, 1).flatten(0, 1))


def _shuffle(subpixels: Tensor, scale: int) -> Tensor:
    """The pixel shuffle, for channels ordered (row, column, band).

    In that order it moves whole runs of channels-last memory, five times faster than torch's own.
    """
    batch, _, rows, columns = subpixels.shape
    runs = subpixels.permute(0, 2, 3, 1).reshape(batch, rows, columns, scale, -1).transpose(2, 3)
    return runs.reshape(batch, rows * scale, columns * scale, -1).permute(0, 3, 1, 2)


def _local_contrast(stack: Tensor, bands: int) -> tuple[Tensor, Tensor]:
    """The input less its local mean and over its local RMS, which no choice of units changes."""
    mean = kernels.smooth(stack, _BOX)
    if stack.shape[1] > bands:
        mean[:, bands:] = mean[:, bands:].mean(1, keepdim=True)
    contrast = trim(stack, 2) - mean
    rms = kernels.smooth(contrast.square().mean(1, keepdim=True), _BOX).sqrt_().clamp_min_(1e-20)
    return trim(contrast, 2) / rms, rms
