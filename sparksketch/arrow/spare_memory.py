"""Large arrays whose memory the next task can use again.

The first write to fresh memory can cost more than the work that is done in it, above all in a
virtual machine. A block that nobody has asked for within a second goes back to the system.
"""

from __future__ import annotations

import ctypes
import platform
import threading
import weakref
from collections.abc import Hashable

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike

from sparksketch.arrow.buffers import Array

_IDLE_SECONDS = 1
_LEAST_MAPPED = 33 << 20  # a smaller block may come from the heap, where unused room is not free
_KEPT_BYTES = 62 << 20  # nearly the most that glibc allows
_spare: dict[Hashable, Array] = {}  # a block for each purpose


def borrowed(purpose: Hashable, size: int, dtype: DTypeLike) -> Array:
    """Return `size` bytes with any contents, which are spare again once no view of them is left."""
    block = _spare.pop((purpose, size), None)
    if block is None:
        block = np.empty(max(size, _LEAST_MAPPED), np.uint8)[:size]
    array = np.frombuffer(block.data, dtype)
    weakref.finalize(array, _set_aside, (purpose, size), block).atexit = False
    return array


def _set_aside(key: Hashable, block: Array) -> None:
    _spare[key] = block
    timer = threading.Timer(_IDLE_SECONDS, _spare.pop, (key, None))
    timer.daemon = True
    timer.start()


def keep_freed_memory() -> None:
    """Have the C library keep a batch's freed arrays for the next one, and not ask the system anew.

    As mallopt(3) says, glibc keeps up to twice the size of the largest block that was ever freed.
    """
    np.empty(_KEPT_BYTES // 2, np.uint8)


def release_freed_memory() -> None:
    """Give the system back the freed memory that Arrow and glibc have kept."""
    pa.default_memory_pool().release_unused()
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
