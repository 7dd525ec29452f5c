"""Tuning the host's memory allocator for work on large arrays."""

import ctypes
import platform


def keep_freed_memory() -> None:
    """By default glibc hands each large freed array back to the kernel, and the next step faults it in again."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        libc = ctypes.CDLL(None)
        libc.mallopt(trim_threshold, 2**29)
        libc.mallopt(mmap_threshold, 2**27)
