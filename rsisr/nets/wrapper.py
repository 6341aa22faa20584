"""What all networks share: cubic, a linear correction, and a deep one that sees only contrast."""

from collections.abc import Iterable
from operator import add

import torch
from torch import Tensor, nn
from torch.nn import functional

from rsisr.nets import kernels, linear, ringing
from rsisr.nets.body import Body, Foldable, conv3, fold, zeroed
from rsisr.nets.fast import FastBody
from rsisr.nets.kernels import trim
from rsisr.nets.linear import MARGIN
from rsisr.nets.ngstgan.generator import NgstganBody
from rsisr.nets.orientation import ORIENTATIONS
from rsisr.nets.pcfi.classifier import PatchClassifier
from rsisr.nets.pcfi.network import PcfiBody
from rsisr.nets.recipe import FastShape, NgstganShape, PcfiShape, Recipe

_BOX = [0.2] * 5


class Upscaler(nn.Module):
    """Cubic, a linear filter and any network, as one model."""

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
        self.base = FastBody(recipe.base, channels).requires_grad_(False) if recipe.base else None
        lent = self.base.widths if self.base else [0] * len(channels)
        self.body = body = _build_body(recipe, [*map(add, channels, lent)])
        self.heads = nn.ModuleList(
            ConservingHead(width, recipe, recipe.grid_free)
            if recipe.wrapper
            else conv3(width, outputs)
            for width in (map(add, body.widths, lent) if body else ())
        )
        self.base_heads = nn.ModuleList(
            ConservingHead(width, recipe) for width in (lent if recipe.base_views else ())
        ).requires_grad_(False)
        self.multiple = body.multiple if body else 1
        self.is_local = body.is_local if body else True
        self.needs_reflectance = bool(recipe.routes) or not recipe.wrapper
        self.precision = torch.float32

    @property
    def classifier(self) -> PatchClassifier | None:
        return self.body.classifier if self.body else None

    @property
    def chain(self) -> FastBody | None:
        """The `fast` network that it is or builds on. If that has peaks, integers may be used."""
        return self.body if isinstance(self.body, FastBody) else self.base

    def halo(self, spare: int = 0) -> int:
        """The input pixels to add at each side of a tile, for it and `spare` more to be right."""
        reach = spare
        if self.body:
            reach += self.body.halo + 1 + ringing.REACH  # 1 for the head
        elif self.recipe.linear:
            reach += 2 * ringing.NEGATIVES_REACH
        return MARGIN + -(-reach // self.multiple) * self.multiple

    def forward(
        self, pixels: Tensor, pan: Tensor | None = None, routes: Tensor | None = None
    ) -> Tensor:
        """[batch, bands, rows, columns] to [batch, bands, scale × (rows − 2 MARGIN), ...].

        `pan` has twice the rows and columns, in the bands' units. `routes` is `route`'s answer.
        """
        return linear.shuffle(self._subpixels(pixels, pan, routes), self.recipe.scale)

    def _subpixels(self, pixels: Tensor, pan: Tensor | None, routes: Tensor | None) -> Tensor:
        recipe, stack, mode = self.recipe, _stack(pixels, pan), int(pan is not None)
        if not self.body:
            return self._filtered(stack, mode)
        if not recipe.wrapper:
            with self._autocast(stack):
                features = self.body(self._cast(trim(stack, MARGIN)), mode, routes)
                return self.heads[mode](features).float()  # type: ignore[no-any-return]
        subpixels, contrast, rms, lent = self._shallow(stack, mode)
        for orientation in ORIENTATIONS[1 : recipe.base_views]:
            view = self._shallow(_stack(*orientation.turned(pixels, pan)), mode)[0]
            image = orientation.turned_back(linear.shuffle(view, recipe.scale))
            subpixels += linear.unshuffle(image, recipe.scale)
        if recipe.base_views > 1:
            subpixels /= recipe.base_views
        with self._autocast(stack):
            if lent is None:
                features = self.body(contrast, mode, routes)
            else:
                features = self.body(torch.cat([contrast, lent], 1), mode, routes)
                features = torch.cat([features, lent], 1)
            subpixels += self.heads[mode](_times(features, rms))
        # Training goes without: below the floor there would be no gradient.
        return (
            subpixels if self.training else ringing.lift_dark_rims(subpixels, pixels, recipe.scale)
        )

    def _filtered(self, stack: Tensor, mode: int) -> Tensor:
        return linear.convolve(stack, self.kernel(bool(mode)), self.recipe.bands)

    def _shallow(self, stack: Tensor, mode: int) -> tuple[Tensor, Tensor, Tensor, Tensor | None]:
        """All that comes before the body: sub-pixels, contrast, its RMS, the base's features."""
        subpixels = self._filtered(stack, mode)
        contrast, rms = _local_contrast(stack, self.recipe.bands)
        contrast = self._cast(contrast)
        with self._autocast(stack):
            lent = self.base(contrast, mode) if self.base else None
            if lent is not None and self.base_heads:
                subpixels += self.base_heads[mode](_times(lent.clone(), rms))
        return subpixels, contrast, rms, lent

    def kernel(self, has_pan: bool) -> Tensor:
        """Cubic and the linear filter together: [bands × scale², channels, 5, 5]."""
        kernel: Tensor = self.filters[int(has_pan)].clone()
        bands, scale = self.recipe.bands, self.recipe.scale
        kernel[:, :bands] += linear.cubic_kernel(bands, scale, self.phase, kernel.device)
        return kernel

    def route(self, reflectance: Tensor, forced: int | None = None) -> Tensor | None:
        """Each patch's index into the recipe's routes, for a network that has any."""
        if not self.classifier:
            return None
        routes: Tensor = self.classifier(trim(reflectance, MARGIN), forced)
        return routes.cpu()

    def features_of_chain(self, pixels: Tensor, pan: Tensor | None) -> Tensor:
        assert self.chain
        contrast, _ = _local_contrast(_stack(pixels, pan), self.recipe.bands)
        features: Tensor = self.chain(contrast, int(pan is not None))
        return features

    def cubic(self, pixels: Tensor) -> Tensor:
        return linear.cubic(pixels, self.recipe.scale, self.phase)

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
        if integers and self.chain and self.chain.peaks:
            self.chain.quantize()
            if isinstance(self.body, NgstganBody) and precision == torch.float32:
                self.body.quantize()
        for part in (self.base, self.base_heads, self.body, self.heads):
            for parameter in part.parameters() if part else ():
                layout = torch.channels_last if parameter.ndim == 4 else torch.preserve_format
                parameter.data = parameter.data.to(precision, memory_format=layout)
        return self

    def _cast(self, image: Tensor) -> Tensor:
        return image.to(self.precision, memory_format=torch.channels_last)

    def _autocast(self, image: Tensor) -> torch.autocast:
        reduced = self.training and self.precision != torch.float32
        return torch.autocast(image.device.type, torch.bfloat16, enabled=reduced)


class ConservingHead(Foldable):
    """The convolution before the pixel shuffle, kept from adding light or moving it.

    Each feature paints a 3 × 3 block of input pixels. With every such pattern free of a sum and
    of a first moment, no weights can change a region's mean or shift a target's centroid.
    If it is `grid_free`, each sub-pixel has no sum either. Features that are level then paint
    nothing, so no pattern can repeat from one input pixel to the next.
    """

    projector: Tensor

    def __init__(self, width: int, recipe: Recipe, grid_free: bool = False) -> None:
        super().__init__()
        self.bands = recipe.bands
        self.conv = zeroed(nn.Conv2d(width, recipe.bands * recipe.scale**2, 3, bias=False))
        offsets = kernels.subpixel_offsets(recipe.scale, 0)
        taps = torch.arange(3).double()
        down, across, rows, columns = torch.meshgrid(offsets, offsets, taps, taps, indexing="ij")
        levels = [(down == y) & (across == x) for y in offsets for x in offsets] * grid_free
        projector = linear.without_plane(down - rows, across - columns, *levels).float()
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


def _times(features: Tensor, rms: Tensor) -> Tensor:
    """In place, unless a gradient needs the old values."""
    rms = rms.to(features.dtype)
    return features * rms if features.requires_grad else features.mul_(rms)


def _stack(pixels: Tensor, pan: Tensor | None) -> Tensor:
    return pixels if pan is None else torch.cat([pixels, functional.pixel_unshuffle(pan, 2)], 1)


def _local_contrast(stack: Tensor, bands: int) -> tuple[Tensor, Tensor]:
    """The input less its local mean and over its local RMS, which no choice of units changes."""
    mean = kernels.smooth(stack, _BOX)
    if stack.shape[1] > bands:
        mean[:, bands:] = mean[:, bands:].mean(1, keepdim=True)
    contrast = trim(stack, 2) - mean
    rms = kernels.smooth(contrast.square().mean(1, keepdim=True), _BOX).sqrt_().clamp_min_(1e-20)
    return trim(contrast, 2) / rms, rms
