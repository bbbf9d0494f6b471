"""Keeping glibc from handing each freed tensor back to the system."""

import ctypes
import os
import platform
from functools import cache

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


@cache
def reuse_freed_memory() -> None:
    """Let the process keep up to 256 MB that it has freed, unless the user has tuned malloc.

    By default every step's tensors are unmapped and then faulted in again, page by page.
    This cannot be undone, so only a program's entry point may call it.
    """
    tuned = any(name.startswith("MALLOC_") for name in os.environ)
    if platform.libc_ver()[0] == "glibc" and not tuned:
        library = ctypes.CDLL(None)
        library.mallopt(_M_MMAP_THRESHOLD, 32 * 2**20)
        library.mallopt(_M_TRIM_THRESHOLD, 256 * 2**20)
