"""Data-parallel training under torchrun. One process is the case of a single rank."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor, distributed


@dataclass(frozen=True)
class Ranks:
    rank: int
    count: int
    device: torch.device

    def mean(self, values: Tensor) -> Tensor:
        if self.count > 1:
            distributed.all_reduce(values)
        return values / self.count

    def wait_for_all(self) -> None:
        if self.count > 1:
            distributed.barrier()

    def gather(self, values: Tensor) -> Tensor:
        """The mean over ranks, as a value that gradients flow back through."""
        if self.count == 1:
            return values
        total: Tensor = distributed.nn.functional.all_reduce(values)
        return total / self.count

    def average_gradients(self, parameters: Iterable[Tensor]) -> None:
        """Average by hand, since the mode, depth and routes change which weights take part."""
        if self.count == 1:
            return
        weights = list(parameters)
        used = self.mean(torch.tensor([float(w.grad is not None) for w in weights]).to(self.device))
        weights = [weight for weight, share in zip(weights, used.tolist(), strict=True) if share]
        parts = [torch.zeros_like(w) if w.grad is None else w.grad for w in weights]
        flat = self.mean(torch.cat([part.flatten() for part in parts]))
        for weight, part in zip(
            weights, torch.split(flat, [w.numel() for w in weights]), strict=True
        ):
            weight.grad = part.view(weight.shape)


@contextmanager
def join_ranks(device: torch.device) -> Iterator[Ranks]:
    if not distributed.is_torchelastic_launched():
        yield Ranks(0, 1, device)
        return
    import torch.distributed.nn.functional

    if device.type == "cuda":
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
    distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield Ranks(distributed.get_rank(), distributed.get_world_size(), device)
    finally:
        distributed.destroy_process_group()
