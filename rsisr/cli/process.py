"""Settings of the whole process, which the command may make and a library may not."""

import atexit
import ctypes
import gc
import os
import signal
import sys
import threading
import traceback
from types import FrameType

_TRIM_THRESHOLD, _TOP_PAD, _MMAP_THRESHOLD = -1, -2, -3  # glibc's malloc.h


def tune() -> None:
    # Importing torch makes a million lasting objects; collecting among them only costs time.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    # Nothing here is a large matrix product in numpy, whose idle threads would spin.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    if sys.platform == "linux" and hasattr(libc := ctypes.CDLL(None), "mallopt"):
        # Keep a tile's freed buffers for the next tile, rather than fault in new pages.
        libc.mallopt(_MMAP_THRESHOLD, 32 << 20)
        libc.mallopt(_TRIM_THRESHOLD, 256 << 20)
        libc.mallopt(_TOP_PAD, 64 << 20)


def exit_on_signals() -> None:
    """Ctrl-C and SIGTERM end the process without a traceback, whenever they come.

    The first signal unwinds the stack, which keeps finished tiles; a second exits at once.
    """
    received: list[int] = []
    report_unraisable = sys.unraisablehook

    def stop(number: int, frame: FrameType | None) -> None:
        received.append(number)
        if len(received) > 1 or not _can_unwind(frame):
            os._exit(128 + number)
        raise SystemExit(128 + number)

    def on_unraisable(event: "sys.UnraisableHookArgs") -> None:
        """Python would print and drop a signal that arrived in a finalizer."""
        if received and not issubclass(event.exc_type, Exception):
            os._exit(128 + received[0])
        report_unraisable(event)

    sys.unraisablehook = on_unraisable
    for number in (signal.SIGINT, signal.SIGTERM):
        if signal.getsignal(number) != signal.SIG_IGN:  # as for a script's background job
            signal.signal(number, stop)


def _can_unwind(frame: FrameType | None) -> bool:
    """Not at exit, nor in an import: extension modules turn an interrupt into other errors."""
    files = (caller.f_code.co_filename for caller, _ in traceback.walk_stack(frame))
    importing = any(file.startswith("<frozen importlib") for file in files)
    return threading.main_thread().is_alive() and not importing
