"""Spares a training on a CPU its page faults."""

import ctypes
import platform


def keep_freed_memory() -> None:
    """glibc maps each large tensor afresh, and the kernel then clears gigabytes in every step."""
    if platform.libc_ver()[0] == "glibc":
        libc, m_trim_threshold, m_mmap_max = ctypes.CDLL(None), -1, -4
        libc.mallopt(m_trim_threshold, -1)
        libc.mallopt(m_mmap_max, 0)
