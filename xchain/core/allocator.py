"""Keeps a server's memory from creeping up."""

import ctypes
import os
import platform

_M_ARENA_MAX = -8  # from glibc's malloc.h


def share_one_arena() -> None:
    """glibc spreads threads over eight arenas a core, and each keeps what its largest request took."""
    if platform.libc_ver()[0] == "glibc" and "MALLOC_ARENA_MAX" not in os.environ:
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)
