"""One step of training, and validation."""

from statistics import fmean

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from rsisr.errors import UsageError
from rsisr.nets.kernels import trim
from rsisr.nets.linear import MARGIN
from rsisr.nets.recipe import ROUTES
from rsisr.nets.vgg import load_vgg
from rsisr.nets.wrapper import Upscaler
from rsisr.training.batches import Batch, Sampler, Teacher, random_for
from rsisr.training.losses import PIXEL_LOSSES, Adversary, in_units_of_detail, perceptual_distance
from rsisr.training.optimizers import depth_share, learning_rate, make_optimizer
from rsisr.training.ranks import Ranks
from rsisr.training.validation import ValidationSet, gains, predict


class Trainer:
    def __init__(self, model: Upscaler, sampler: Sampler, ranks: Ranks, seed: int) -> None:
        self.model, self.sampler, self.ranks, self.seed = model, sampler, ranks, seed
        self.plan = plan = model.recipe.training
        if plan.batch_size % ranks.count:
            raise UsageError(
                f"--batch-size {plan.batch_size}",
                f"cannot be shared by {ranks.count} ranks",
                "use a multiple of that",
            )
        self.learned = [weight for weight in model.parameters() if weight.requires_grad]
        self.optimizer = make_optimizer(self.learned or model.parameters(), plan)
        self.parts: dict[str, nn.Module | Optimizer] = {"model": model, "optimizer": self.optimizer}
        self.teacher = plan.teacher and Teacher(plan.teacher, ranks.device, model.precision)
        self.vgg = load_vgg(plan.backbone).to(ranks.device) if plan.losses.perceptual else None
        self.adversary = Adversary(model.recipe, ranks) if plan.losses.adversarial else None
        if self.adversary:
            self.parts["discriminator"] = self.adversary.network
            self.parts["discriminator_optimizer"] = self.adversary.optimizer

    def step(self, step: int) -> dict[str, float] | None:
        """Learn from one batch, and return each loss term; None if they are not finite."""
        model, plan = self.model, self.plan
        assert model.body
        model.body.depth_share = depth_share(plan, step)
        batch, routes = self._draw(step)
        # Convolutions see zeros past a patch's edge, so its rim is left out.
        result = trim(model(batch.pixels, batch.pan, routes), model.recipe.scale)
        target = trim(batch.target, model.recipe.scale)
        terms = self._reference_terms(result, target)
        if self.adversary:
            with self._reduced_precision():
                losses = self.adversary.losses(*in_units_of_detail(result, target))
            terms["adversarial"], terms["discriminator"] = losses
            self.adversary.find_gradients(terms["discriminator"])
        terms = {"loss": self._total(terms), **terms}
        self.optimizer.zero_grad()
        torch.autograd.backward(terms["loss"], inputs=self.learned)
        self.ranks.average_gradients(self.learned)
        norm = nn.utils.get_total_norm([w.grad for w in self.learned if w.grad is not None])
        values = self.ranks.mean(torch.stack([norm, *terms.values()]).detach())
        if not values.isfinite().all():
            return None
        self.optimizer.param_groups[0]["lr"] = learning_rate(plan, step)
        self.optimizer.step()
        if self.adversary:
            self.adversary.optimizer.step()
        return dict(zip(terms, values[1:].tolist(), strict=True))

    @torch.no_grad()
    def validate(self, images: ValidationSet) -> tuple[dict[str, float], float | None]:
        """Gains over cubic in dB, and the merit by which the best weights are chosen.

        That is the mean gain or, with a perceptual loss, the loss to the target. Adversarial
        training has none: by any distance to the target, the weights nearest the start would win.
        """
        scores = gains(self.model, images)
        merit = fmean(scores.values())
        if self.vgg:
            terms = [self._reference_terms(predict(self.model, i), i.target) for i in images["val"]]
            scores["val_perceptual"] = fmean(float(each["perceptual"]) for each in terms)
            merit = -fmean(float(self._total(each)) for each in terms)
        return scores, None if self.adversary else merit

    def _reference_terms(self, result: Tensor, target: Tensor) -> dict[str, Tensor]:
        weights = self.plan.losses
        terms = {
            name: loss(result, target)
            for name, loss in PIXEL_LOSSES.items()
            if getattr(weights, name)
        }
        if weights.l1 and (self.vgg or self.adversary):
            terms["l1"] = PIXEL_LOSSES["l1"](*in_units_of_detail(result, target))
        if self.vgg:
            with self._reduced_precision():
                terms["perceptual"] = perceptual_distance(self.vgg, result, target)
        return terms

    def _total(self, terms: dict[str, Tensor]) -> Tensor:
        weighted = (
            getattr(self.plan.losses, name) * term
            for name, term in terms.items()
            if name != "discriminator"
        )
        return sum(weighted, torch.zeros((), device=self.ranks.device))

    def _reduced_precision(self) -> torch.autocast:
        precision = self.model.precision
        return torch.autocast(self.ranks.device.type, torch.bfloat16, precision != torch.float32)

    def _draw(self, step: int) -> tuple[Batch, Tensor | None]:
        """Every rank draws the whole batch and keeps its share, so their number changes nothing."""
        random, ranks = random_for(self.seed, step), self.ranks
        before, after = (int(n * self.plan.pan_share + 1e-6) for n in (step, step + 1))
        guided = self.model.recipe.pan and after > before
        batch = self.sampler.draw(self.plan.batch_size, guided, random)
        routes = None
        if self.model.classifier:
            # Random classes train every exit, and every kind of border between two.
            side = (self.sampler.side - 2 * MARGIN) // self.model.multiple
            routes = torch.randint(len(ROUTES), (len(batch.pixels), side, side), generator=random)
            routes = routes[ranks.rank :: ranks.count]
        batch = batch.share(ranks.rank, ranks.count).to(ranks.device)
        if self.teacher:
            orientation = int(torch.randint(8, (), generator=random))
            batch = batch._replace(target=self.teacher.target(batch, orientation))
        return batch, routes
