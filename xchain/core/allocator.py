"""Tunes glibc's malloc, unless the operator has."""

import ctypes
import os
import platform

_OPTIONS = {"MALLOC_TRIM_THRESHOLD_": -1, "MALLOC_MMAP_THRESHOLD_": -3, "MALLOC_ARENA_MAX": -8}  # from malloc.h


def share_one_arena() -> None:
    """Else a server's memory creeps up: each of eight arenas a core keeps what its largest request took."""
    _set("MALLOC_ARENA_MAX", 1)


def reuse_buffers() -> None:
    """Else every reply of a node goes into pages that the kernel must clear."""
    _set("MALLOC_MMAP_THRESHOLD_", 32 * 2**20)
    _set("MALLOC_TRIM_THRESHOLD_", 64 * 2**20)


def _set(name: str, value: int) -> None:
    if platform.libc_ver()[0] == "glibc" and name not in os.environ:
        ctypes.CDLL(None).mallopt(_OPTIONS[name], value)
