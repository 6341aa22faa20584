"""One step of training, and validation."""

from statistics import fmean

import torch
from msgspec.structs import replace
from torch import Tensor

from rsisr.dataset.store import Dataset
from rsisr.errors import TrainingError
from rsisr.nets.catalog import Header, read_header
from rsisr.nets.kernels import trim
from rsisr.nets.linear import MARGIN
from rsisr.nets.recipe import ROUTES
from rsisr.nets.stages import Stages
from rsisr.nets.vgg import load_vgg
from rsisr.nets.weights import encode_weights, load_network
from rsisr.nets.wrapper import Upscaler
from rsisr.training.batches import Batch, Sampler, Teacher, random_for
from rsisr.training.calibration import find_peaks, fit_thresholds
from rsisr.training.checkpoint import Parts
from rsisr.training.losses import PERCEPTUAL_DISTANCES, PIXEL_LOSSES, Adversary, in_units_of_detail
from rsisr.training.optimizers import Learner, depth_share
from rsisr.training.ranks import Ranks
from rsisr.training.run_folder import RunFolder
from rsisr.training.validation import gains, predict, validation_set, whole_images

_CALIBRATION_PIXELS = 300_000


class Trainer:
    def __init__(
        self, model: Upscaler, stages: Stages | None, dataset: Dataset, ranks: Ranks, seed: int
    ) -> None:
        """`stages` are only carried along."""
        self.model, self.stages, self.dataset = model, stages, dataset
        self.ranks, self.seed, self.plan = ranks, seed, model.recipe.training
        self.sampler, plan = Sampler(dataset, self.plan.patch_size, model.multiple), self.plan
        self.steps = plan.steps if model.body else 0
        _check_frozen(model)
        self.learner = Learner(model, plan, ranks)
        self.parts: Parts = {"model": model, "optimizer": self.learner.optimizer}
        self.images = validation_set(dataset, model, ranks.device)
        if not self.images["val"]:
            raise TrainingError(dataset.folder, "has no validation split", "add more ground")
        # No mode may get worse, but for losses that trade PSNR away on purpose.
        self.guarded = [] if plan.losses.perceptual or plan.losses.adversarial else [*self.images]
        self.teacher = plan.teacher and Teacher(plan.teacher, ranks.device, model.precision)
        self.vgg = load_vgg(plan.backbone).to(ranks.device) if plan.losses.perceptual else None
        self.adversary = Adversary(model.recipe, ranks) if plan.losses.adversarial else None
        if self.adversary:
            network, optimizer = self.adversary.network, self.adversary.optimizer
            self.parts = {
                **self.parts,
                "discriminator": network,
                "discriminator_optimizer": optimizer,
            }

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
        values = self.learner.step({"loss": self._total(terms), **terms}, step)
        if values and self.adversary:
            self.adversary.optimizer.step()
        return values

    @torch.no_grad()
    def validate(self) -> tuple[dict[str, float], float | None]:
        """Gains over cubic in dB, and the merit by which the best weights are chosen.

        That is the mean gain or, with a perceptual loss, the loss to the target. Adversarial
        training has none: by any distance to the target, the weights nearest the start would win.
        """
        scores = gains(self.model, self.images)
        merit = fmean(scores.values())
        if self.vgg:
            terms = [
                self._reference_terms(predict(self.model, i), i.target) for i in self.images["val"]
            ]
            scores["val_perceptual"] = fmean(float(each["perceptual"]) for each in terms)
            merit = -fmean(float(self._total(each)) for each in terms)
        return scores, None if self.adversary else merit

    def save_best(self, folder: RunFolder, header: Header) -> None:
        folder.write(folder.best, encode_weights(self.model, header, self.stages))
        folder.write_samples(self.model, self.images["val"])

    def finish(self, folder: RunFolder) -> None:
        """Give the best weights their routing thresholds, and the ranges for 8-bit inference."""
        model, header, device = (
            load_network(folder.best),
            read_header(folder.best),
            self.ranks.device,
        )
        if model.classifier:
            images = whole_images(self.dataset, "train", model.multiple, _CALIBRATION_PIXELS)
            fit_thresholds(model.to(device), [image.to(device) for image in images])
        if model.cpu().chain:
            on_cpu = validation_set(self.dataset, model, torch.device("cpu"))
            header = replace(header, peaks=find_peaks(model, self.sampler, on_cpu))
        folder.write(folder.best, encode_weights(model, header, self.stages))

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
                distance = PERCEPTUAL_DISTANCES[self.plan.perceptual_distance]
                terms["perceptual"] = distance(self.vgg, result, target)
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


def _check_frozen(model: Upscaler) -> None:
    names = [name for name, weight in model.named_parameters() if weight.requires_grad]
    frozen = model.recipe.training.frozen
    for start in frozen:
        if not any(name.startswith(start) for name in names):
            raise TrainingError(
                model.recipe.name,
                f"it has no layer {start!r} to freeze",
                "use names as its weights file has them",
            )
    if frozen and all(name.startswith(frozen) for name in names):
        raise TrainingError(model.recipe.name, "every layer is frozen", "leave some to learn")
