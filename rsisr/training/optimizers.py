"""The optimizer and learning-rate schedule that a recipe names."""

import math
from collections.abc import Iterable

import torch
from torch import Tensor

from rsisr.nets.recipe import Training
from rsisr.training.soap import Soap

_WARM_UP_STEPS = 50


def make_optimizer(parameters: Iterable[Tensor], plan: Training) -> torch.optim.Optimizer:
    kinds = {"soap": Soap, "adam": torch.optim.Adam, "adamw": torch.optim.AdamW}
    optimizer: torch.optim.Optimizer = kinds[plan.optimizer](parameters, lr=plan.learning_rate)
    return optimizer


def learning_rate(plan: Training, step: int) -> float:
    done = step / plan.steps
    match plan.schedule:
        case "linear":
            factor = min(
                (step + 1) / min(_WARM_UP_STEPS, 1 + plan.steps // 10), (1 - done) / 0.8, 1
            )
        case "cosine":
            factor = (1 + math.cos(math.pi * done)) / 2
        case "step":  # NGSTGAN's: a fifth at every 150 of 500 epochs
            factor = 0.2 ** int(done / 0.3)
    return plan.learning_rate * factor


def depth_share(plan: Training, step: int) -> float:
    return next((share for until, share in plan.growth if step < until * plan.steps), 1.0)
