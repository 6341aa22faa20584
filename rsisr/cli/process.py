"""Settings of the whole process, which the command may make and a library may not."""

import atexit
import ctypes
import gc
import os
import sys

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
