"""Which device to run on, in which precision, and with how many threads."""

import logging
import math
import os
import re
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from operator import attrgetter
from pathlib import Path

import torch

from rsisr.errors import ModelError, UsageError

_log = logging.getLogger(__name__)

_PRECISIONS = {"float32": torch.float32, "bfloat16": torch.bfloat16}
_SPELLINGS = {"fp32": "float32", "bf16": "bfloat16"}

# Where torch keeps leave to compute float32 with fewer bits.
_BACKENDS = attrgetter("cudnn.conv", "cuda.matmul", "mkldnn.conv", "mkldnn.matmul")(torch.backends)

_changing = threading.Lock()
_callers_settings: list[tuple[int, list[str]]] = []


def choose_device(name: str = "auto") -> torch.device:
    if name == "auto":
        if not torch.cuda.is_available():
            return torch.device("cpu")
        if fault := _fault_of("cuda"):
            _log.warning("using the CPU, since this build of torch cannot use the GPU (%s)", fault)
        return torch.device("cpu" if fault else "cuda")
    if not re.fullmatch(r"(cpu|cuda)(:\d{1,2})?", name):
        raise UsageError(f"--device {name}", "no such device", "use auto, cpu, cuda or cuda:N")
    device = torch.device(name)
    if device.type == "cuda":
        if (device.index or 0) >= torch.cuda.device_count():
            raise ModelError(f"--device {name}", "torch sees no such CUDA GPU", "use --device cpu")
        if fault := _fault_of(name):
            raise ModelError(
                f"--device {name}",
                f"this build of torch cannot use it ({fault})",
                "install a build for this GPU, or use --device cpu",
            )
    return device


def _fault_of(gpu: str) -> str | None:
    """A GPU can be listed though torch's build has no kernels for it. Only running one tells."""
    try:
        with warnings.catch_warnings(action="ignore"):
            torch.ones(2, device=gpu).sum().item()
    except RuntimeError as error:
        return str(error).partition("\n")[0]
    return None


def choose_precision(name: str, device: torch.device) -> torch.dtype:
    """`auto` is bfloat16 only in hardware: emulated, it is 15 to 150 times slower than float32."""
    if name == "auto":
        return torch.bfloat16 if _has_bfloat16(device) else torch.float32
    if (precision := _PRECISIONS.get(_SPELLINGS.get(name, name))) is None:
        raise UsageError(f"--precision {name}", "not known", "use auto, float32 or bfloat16")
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
def own_settings(threads: int = 1) -> Iterator[None]:
    """torch's process-wide settings as this work needs them, and afterwards the caller's again.

    Small tensors gain nothing from more threads, and idle ones spin on cores that others need.
    TF32, cuDNN's default, has ten bits: cubic would be tens of digital numbers off.
    """
    with _changing:
        # While another scene has changed them, torch no longer knows the caller's.
        current = torch.get_num_threads(), [backend.fp32_precision for backend in _BACKENDS]
        _callers_settings.append(_callers_settings[0] if _callers_settings else current)
        use_threads(threads)
        for backend in _BACKENDS:
            backend.fp32_precision = "ieee"
    try:
        yield
    finally:
        with _changing:
            count, precisions = _callers_settings.pop()
            torch.set_num_threads(count)
            for backend, precision in zip(_BACKENDS, precisions, strict=True):
                backend.fp32_precision = "ieee" if _callers_settings else precision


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
