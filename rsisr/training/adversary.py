"""The discriminator's side of training, with the relativistic average loss (NGSTGAN eq. 25)."""

import torch
from torch import Tensor
from torch.nn import functional

from rsisr.nets.ngstgan.discriminator import Discriminator
from rsisr.nets.recipe import Recipe
from rsisr.training.ranks import Ranks

_LEARNING_RATE = 4e-4


def in_units_of_detail(result: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    """Both images, less the target's mean and over its RMS step between pixels.

    The paper's weights suppose losses of about 1. In reflectance, L1 is a hundredth of that, and
    would hold nothing in place.
    """
    mean = target.mean((2, 3), keepdim=True)
    detail = target.diff(dim=3).square().mean((2, 3), keepdim=True).add(1e-6).sqrt()
    return (result - mean) / detail, (target - mean) / detail


class Adversary:
    def __init__(self, recipe: Recipe, ranks: Ranks) -> None:
        plan, self.ranks = recipe.training, ranks
        attention = plan.discriminator == "multi-attention"
        self.network = Discriminator(recipe.bands, plan.discriminator_width, attention).to(
            ranks.device
        )
        self.optimizer = torch.optim.AdamW(self.network.parameters(), _LEARNING_RATE, (0.5, 0.99))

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
