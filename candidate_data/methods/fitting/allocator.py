"""Keeps glibc from returning the memory of activations to the kernel after every step."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager

# From glibc's malloc.h.
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, M_MMAP_MAX = -1, -3, -4


@contextmanager
def retain_freed_memory() -> Iterator[None]:
    """glibc unmaps large blocks when they are freed, so each step would page-fault them in again.

    For ResNet-18 at batch 256 in float32 on one core, that is 700,000 faults and 2.9 s of system
    time per step, 11% of its CPU time. Retaining the blocks raises peak memory from 2.2 to 2.8 GB.
    """
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(M_MMAP_MAX, 0)
    libc.mallopt(M_TRIM_THRESHOLD, 2**31 - 1)
    try:
        yield
    finally:
        # The values that glibc's dynamic thresholds reach after large blocks are freed.
        libc.mallopt(M_MMAP_MAX, 65_536)
        libc.mallopt(M_MMAP_THRESHOLD, 32 * 2**20)
        libc.mallopt(M_TRIM_THRESHOLD, 64 * 2**20)
        libc.malloc_trim(0)
