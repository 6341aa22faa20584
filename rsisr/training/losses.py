"""Pixel, perceptual and adversarial losses. Each is a mean over samples, which ranks can share."""

import torch
from torch import Tensor
from torch.nn import functional

from rsisr.nets.ngstgan.discriminator import Discriminator
from rsisr.nets.recipe import Recipe
from rsisr.nets.vgg import LPIPS_LAYERS, Vgg
from rsisr.training.ranks import Ranks

_ERROR_FLOOR = 2e-6  # about the squared noise: a flat patch cannot outweigh the rest
_VGG_LAYERS = ((1, 1), (2, 1), (3, 1), (4, 1))  # block and convolution
_MIDDLE_GREY, _CONTRAST = 0.45, 0.2  # about those of the photographs that VGG learned from
_DISCRIMINATOR_RATE = 4e-4


def log_mse(result: Tensor, target: Tensor) -> Tensor:
    """PSNR, up to sign and scale: calm and busy patches count alike."""
    return ((result - target).square().mean((1, 2, 3)) + _ERROR_FLOOR).log().mean()


def l1(result: Tensor, target: Tensor) -> Tensor:
    return functional.l1_loss(result, target)


def spectral_angle(result: Tensor, target: Tensor) -> Tensor:
    """Radians between spectra, from their chord: arccos has no gradient where they agree."""
    chord = functional.normalize(result, dim=1, eps=1e-3) - functional.normalize(
        target, dim=1, eps=1e-3
    )
    half = ((chord.square().sum(1) + 1e-12).sqrt() / 2).clamp_max(1 - 1e-6)
    return 2 * torch.asin(half).mean()


PIXEL_LOSSES = {"log_mse": log_mse, "l1": l1, "spectral_angle": spectral_angle}


def perceptual_distance(vgg: Vgg, result: Tensor, target: Tensor) -> Tensor:
    """NGSTGAN eq. 24, in the target's stretch. Bands go in threes, so that NIR is seen too."""
    mean = target.mean((2, 3), keepdim=True)
    spread = (target - mean).square().mean((2, 3), keepdim=True).add(1e-5).sqrt()
    count = target.shape[1]
    starts = sorted({min(start, max(0, count - 3)) for start in range(0, count, 3)})
    # Longest wavelength first, as red is in a photograph.
    order = [min(start + step, count - 1) for start in starts for step in (2, 1, 0)]

    def features(image: Tensor) -> list[Tensor]:
        stretched = (image - mean) / spread * _CONTRAST + _MIDDLE_GREY
        found: list[Tensor] = vgg(
            stretched[:, order].unflatten(1, (-1, 3)).flatten(0, 1), _VGG_LAYERS
        )
        return found

    with torch.no_grad():
        wanted = features(target)
    pairs = zip(features(result), wanted, strict=True)
    return torch.stack([functional.l1_loss(a, b).float() for a, b in pairs]).mean()


def picture_distance(vgg: Vgg, result: Tensor, target: Tensor) -> Tensor:
    """LPIPS without its learned channel weights, in true colour as a preview would show it."""
    colours = [2, 1, 0] if target.shape[1] > 3 else [0, 1, 2] if target.shape[1] == 3 else [0] * 3
    limits = target[:, colours].flatten(2).quantile(target.new_tensor([0.005, 0.99]), 2)
    black, white = limits[..., None, None]
    span = (white - black).amax(1, keepdim=True) + 1e-2

    def features(image: Tensor) -> list[Tensor]:
        rgb = ((image[:, colours] - black) / span).clamp(1e-2, 1.2) ** 0.7
        return [functional.normalize(each.float(), eps=1e-3) for each in vgg(rgb, LPIPS_LAYERS)]

    with torch.no_grad():
        wanted = features(target)
    pairs = zip(features(result), wanted, strict=True)
    return torch.stack([(a - b).square().sum(1).mean() for a, b in pairs]).mean()


PERCEPTUAL_DISTANCES = {"paper": perceptual_distance, "picture": picture_distance}


def in_units_of_detail(result: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    """Both images, less the target's mean and over its RMS step between pixels.

    The paper's weights suppose losses of about 1. In reflectance, L1 is a hundredth of that, too
    small to keep the result near the target.
    """
    mean = target.mean((2, 3), keepdim=True)
    detail = target.diff(dim=3).square().mean((2, 3), keepdim=True).add(1e-6).sqrt()
    return (result - mean) / detail, (target - mean) / detail


class Adversary:
    """The discriminator and its optimizer, with the relativistic loss of NGSTGAN eq. 25."""

    def __init__(self, recipe: Recipe, ranks: Ranks) -> None:
        plan, self.ranks = recipe.training, ranks
        attention = plan.discriminator == "multi-attention"
        self.network = Discriminator(recipe.bands, plan.discriminator_width, attention).to(
            ranks.device
        )
        self.optimizer = torch.optim.AdamW(
            self.network.parameters(), _DISCRIMINATOR_RATE, (0.5, 0.99)
        )

    def losses(self, fake: Tensor, real: Tensor) -> tuple[Tensor, Tensor]:
        """The generator's and the discriminator's, from one pass."""
        fake_logits, real_logits = self.network(torch.cat([fake, real])).float().chunk(2)
        fake_lead = fake_logits - self.ranks.gather(real_logits.mean())
        real_lead = real_logits - self.ranks.gather(fake_logits.mean())
        generator = functional.softplus(real_lead) + functional.softplus(-fake_lead)
        discriminator = functional.softplus(-real_lead) + functional.softplus(fake_lead)
        return generator.mean() / 2, discriminator.mean() / 2

    def find_gradients(self, loss: Tensor) -> None:
        self.optimizer.zero_grad()
        torch.autograd.backward(loss, inputs=list(self.network.parameters()), retain_graph=True)
        self.ranks.average_gradients(self.network.parameters())
