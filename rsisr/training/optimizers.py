"""The optimizers and schedules that a recipe may name."""

import math
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from rsisr.nets.recipe import Training
from rsisr.training.ranks import Ranks

_WARM_UP_STEPS = 50
_MOMENTUM = 0.95
_MEMORY = 0.99
_LONGEST_AXIS = 400  # longer axes stay unrotated: their eigenvectors cost more than they save
_REFRESH_STEPS = 20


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


class Soap(torch.optim.Optimizer):
    """SOAP (Vyas et al., 2024): Adam in the eigenbasis of each weight's gradient covariance.

    A step costs a little more than Adam's and is worth several, which is what a CPU needs.
    """

    def __init__(self, parameters: Iterable[Tensor], lr: float, weight_decay: float = 0.01) -> None:
        super().__init__(parameters, {"lr": lr, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for weight in group["params"]:
                if weight.grad is not None:
                    update = _update(self.state[weight], _as_axes(weight.grad))
                    if weight.ndim > 1:
                        weight.mul_(1 - group["lr"] * group["weight_decay"])
                    weight.sub_(update.reshape(weight.shape), alpha=group["lr"])


def _as_axes(gradient: Tensor) -> Tensor:
    """A convolution's inputs and taps share one axis where that stays short enough."""
    if gradient.ndim < 3:
        return gradient
    return gradient.flatten(1 if gradient[0].numel() <= _LONGEST_AXIS else 2)


def _update(state: dict[str, Any], gradient: Tensor) -> Tensor:
    axes = [a for a, n in enumerate(gradient.shape) if gradient.ndim > 1 and n <= _LONGEST_AXIS]
    if not state:
        state.update(step=torch.zeros(()), mean=torch.zeros_like(gradient))
        state["power"] = torch.zeros_like(gradient)
        for axis in axes:
            state[f"basis{axis}"] = torch.eye(gradient.shape[axis], device=gradient.device)
            state[f"covariance{axis}"] = torch.zeros_like(state[f"basis{axis}"])
    step = int(state["step"].add_(1))
    bases = {axis: state[f"basis{axis}"] for axis in axes}

    rotated = _rotate(gradient, bases)
    state["mean"].lerp_(rotated, 1 - _MOMENTUM)
    state["power"].lerp_(rotated.square(), 1 - _MEMORY)
    spread = (state["power"] / (1 - _MEMORY**step)).sqrt_().add_(1e-10)
    back = {axis: basis.T for axis, basis in bases.items()}
    update = _rotate(state["mean"] / spread, back) / (1 - _MOMENTUM**step)

    for axis in axes:
        rows = gradient.movedim(axis, 0).flatten(1)
        state[f"covariance{axis}"].addmm_(rows, rows.T, beta=_MEMORY)
        if step % _REFRESH_STEPS == 0 or step in (2, 5, 10):
            _refresh(state, axis)
    return update


def _refresh(state: dict[str, Any], axis: int) -> None:
    """One power iteration toward the eigenvectors; Adam's moments follow them."""
    old, covariance = state[f"basis{axis}"], state[f"covariance{axis}"]
    stretched = covariance @ old / (covariance.trace() + 1e-30) + 1e-7 * old
    order = (old * stretched).sum(0).argsort(descending=True, stable=True)
    new = torch.linalg.qr(stretched[:, order]).Q.contiguous()
    change = old.T @ new
    state["mean"] = _rotate(state["mean"], {axis: change}).contiguous()
    state["power"] = _rotate(state["power"], {axis: change.square()}).contiguous()
    state[f"basis{axis}"] = new


def _rotate(values: Tensor, bases: dict[int, Tensor]) -> Tensor:
    for axis, basis in bases.items():
        values = (values.movedim(axis, -1) @ basis).movedim(-1, axis)
    return values


class Learner:
    """A module's weights with their optimizer, kept alike on every rank."""

    def __init__(self, module: nn.Module, plan: Training, ranks: Ranks) -> None:
        self.plan, self.ranks = plan, ranks
        self.weights = [
            weight
            for name, weight in module.named_parameters()
            if weight.requires_grad and not name.startswith(plan.frozen)
        ]
        self.optimizer = make_optimizer(self.weights or module.parameters(), plan)

    def step(self, terms: dict[str, Tensor], step: int) -> dict[str, float] | None:
        """Descend the term "loss", and return all the terms; None if they are not finite."""
        self.optimizer.zero_grad()
        torch.autograd.backward(terms["loss"], inputs=self.weights)
        self.ranks.average_gradients(self.weights)
        norm = nn.utils.get_total_norm([w.grad for w in self.weights if w.grad is not None])
        values = self.ranks.mean(torch.stack([norm, *terms.values()]).detach())
        if not values.isfinite().all():
            return None
        self.optimizer.param_groups[0]["lr"] = learning_rate(self.plan, step)
        self.optimizer.step()
        return dict(zip(terms, values[1:].tolist(), strict=True))
