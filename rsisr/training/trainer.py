"""One step of training, and validation."""

import math
from collections.abc import Sequence
from statistics import fmean

import torch
from torch import Tensor

from rsisr.errors import TrainingError
from rsisr.nets.kernels import trim
from rsisr.nets.recipe import ROUTES
from rsisr.nets.wrapper import MARGIN, Upscaler
from rsisr.training.batches import Batch, Sampler, random_for
from rsisr.training.losses import PIXEL_LOSSES
from rsisr.training.optimizers import depth_share, learning_rate, make_optimizer
from rsisr.training.ranks import Ranks

_TEACHER_SHARE = 0.75
_SCORE_BORDER = 6  # input pixels


class Trainer:
    def __init__(
        self, model: Upscaler, sampler: Sampler, ranks: Ranks, seed: int, teacher: Upscaler | None
    ) -> None:
        self.model, self.sampler, self.ranks, self.seed = model, sampler, ranks, seed
        self.teacher = teacher
        self.plan = model.recipe.training
        self.learned = [weight for weight in model.parameters() if weight.requires_grad]
        self.optimizer = make_optimizer(self.learned, self.plan)

    def step(self, step: int) -> dict[str, float]:
        """Learn from one batch, and return each loss term."""
        model, plan = self.model, self.plan
        assert model.body
        model.body.depth_share = depth_share(plan, step)
        batch, routes = self._draw(step)
        # Convolutions see zeros past a patch's edge, so its rim is left out.
        result = trim(model(batch.pixels, batch.pan, routes), model.recipe.scale)
        target = trim(self._target(batch), model.recipe.scale)
        terms = {
            name: loss(result, target)
            for name, loss in PIXEL_LOSSES.items()
            if getattr(plan.losses, name)
        }
        total = torch.stack([getattr(plan.losses, name) * terms[name] for name in terms]).sum()
        self.optimizer.zero_grad()
        total.backward()  # type: ignore[no-untyped-call]
        self.ranks.average_gradients(self.learned)
        norm = torch.nn.utils.get_total_norm([w.grad for w in self.learned if w.grad is not None])
        if not norm.isfinite():
            raise TrainingError(f"the loss is not finite at step {step + 1}")
        self.optimizer.param_groups[0]["lr"] = learning_rate(plan, step)
        self.optimizer.step()
        return {name: term.item() for name, term in {"loss": total, **terms}.items()}

    def _draw(self, step: int) -> tuple[Batch, Tensor | None]:
        """Every rank draws the whole batch and keeps its share, so their number changes nothing."""
        random, ranks = random_for(self.seed, step), self.ranks
        # The pan band holds more to learn, so it gets two steps in three.
        guided = self.model.recipe.pan and step % 3 > 0
        batch = self.sampler.draw(self.plan.batch_size, guided, random)
        routes = None
        if self.model.classifier:
            # Random classes train every exit, and every kind of border between two.
            side = (self.sampler.side - 2 * MARGIN) // self.model.multiple
            routes = torch.randint(len(ROUTES), (len(batch.pixels), side, side), generator=random)
            routes = routes[ranks.rank :: ranks.count]
        return batch.share(ranks.rank, ranks.count).to(ranks.device), routes

    @torch.no_grad()
    def _target(self, batch: Batch) -> Tensor:
        """A teacher's output lacks the detail that cannot be predicted, and so its gradient noise."""
        if self.teacher is None:
            return batch.target
        return batch.target.lerp(self.teacher(batch.pixels, batch.pan), _TEACHER_SHARE)


@torch.no_grad()
def predict(model: Upscaler, image: Batch, guided: bool) -> Tensor:
    """The result for a whole validation image, cut to its target."""
    rows, columns = image.target.shape[-2:]
    result: Tensor = model(image.pixels, image.pan if guided else None)
    return result[..., :rows, :columns]


def mean_gain(model: Upscaler, images: Sequence[Batch], guided: bool) -> float:
    """PSNR gain over cubic in dB, averaged over images."""
    phase, gains = model.recipe.phase, []
    for image in images:
        rows, columns = image.target.shape[-2:]
        border = min(_SCORE_BORDER * model.recipe.scale, min(rows, columns) // 4)
        cubic = model.cubic(image.pixels, (phase, phase))[..., :rows, :columns]
        before, after = (
            trim(result - image.target, border).square().mean().item() + 1e-20
            for result in (cubic, predict(model, image, guided))
        )
        gains.append(10 * (math.log10(before) - math.log10(after)))
    return fmean(gains)
