"""How a process that is ours alone allocates memory."""

import ctypes
import platform

_M_TRIM_THRESHOLD = -1
_M_MMAP_MAX = -4
_M_ARENA_MAX = -8


def reuse_freed_memory() -> None:
    """On a CPU, XLA frees and allocates its scratch memory at every step.

    By default glibc hands so large a block back to the kernel, and each of its pages faults in anew.
    """
    if platform.libc_ver()[0] == "glibc":
        for option, value in [(_M_ARENA_MAX, 1), (_M_MMAP_MAX, 0), (_M_TRIM_THRESHOLD, -1)]:
            ctypes.CDLL(None).mallopt(option, value)
