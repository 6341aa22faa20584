"""Which device to run on, in which precision, and with how many threads."""

import math
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch

from rsisr.errors import ModelError, UsageError

_PRECISIONS = {"float32": torch.float32, "bfloat16": torch.bfloat16}
_SPELLINGS = {"fp32": "float32", "bf16": "bfloat16"}

_lowering = threading.Lock()
_lowered_from: list[int] = []


def choose_device(name: str = "auto") -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        device = torch.device(name)
    except RuntimeError:
        raise UsageError(f"--device {name}", "use auto, cpu, cuda or cuda:N") from None
    if device.type not in ("cpu", "cuda"):
        raise UsageError(f"--device {name}", "use auto, cpu, cuda or cuda:N")
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise ModelError(f"--device {name}", "torch sees no such CUDA GPU here", "use --device cpu")
    if device.type == "cuda":
        # cuDNN's default, TF32, has ten bits: cubic would be tens of digital numbers off.
        torch.backends.cudnn.allow_tf32 = False
    return device


def choose_precision(name: str, device: torch.device) -> torch.dtype:
    """`auto` is bfloat16 only in hardware: emulated, it is 15 to 150 times slower than float32."""
    if name == "auto":
        return torch.bfloat16 if _has_bfloat16(device) else torch.float32
    if (precision := _PRECISIONS.get(_SPELLINGS.get(name, name))) is None:
        raise UsageError(f"--precision {name}", "use auto, float32 or bfloat16")
    return precision


def _has_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    features = torch.cpu.get_capabilities()
    return bool(features.get("avx512_bf16") or features.get("amx_bf16"))


def use_threads(count: int) -> None:
    """For this thread's operations, and those of threads that have yet to make one."""
    torch.get_num_threads()  # or torch's set-up on this thread's first operation would undo it
    torch.set_num_threads(count)


@contextmanager
def one_thread() -> Iterator[None]:
    """Small tensors gain nothing from more, and idle ones spin on cores that others need."""
    with _lowering:
        # While another scene has lowered it, torch no longer knows the caller's setting.
        before = _lowered_from[0] if _lowered_from else torch.get_num_threads()
        _lowered_from.append(before)
        use_threads(1)
    try:
        yield
    finally:
        with _lowering:
            torch.set_num_threads(_lowered_from.pop())


def usable_cores(
    cgroups: Path = Path("/sys/fs/cgroup"), own: Path = Path("/proc/self/cgroup")
) -> int:
    """The cores that this process may use: its affinity, capped by every CPU quota above it."""
    limits = [
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    ]
    for line in own.read_text().splitlines() if own.exists() else ():
        _, controllers, group = line.split(":", 2)
        relative = Path(group.lstrip("/"))
        for folder in (cgroups / controllers / part for part in (relative, *relative.parents)):
            # Version 2 keeps quota and period in one file, version 1 in two.
            files = [folder / name for name in ("cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")]
            words = [word for file in files if file.exists() for word in file.read_text().split()]
            if len(words) == 2 and words[0].isdigit():
                limits.append(math.ceil(int(words[0]) / int(words[1])))
    return max(1, min(limits))
