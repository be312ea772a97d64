"""Memory between guard pages."""

import ctypes
import mmap

import numpy as np

from tfparser.network.support.arithmetic import ceil_divide

_NO_ACCESS = 0
_POISON = 0xFF
"""As a float it is NaN, so a read of uninitialized memory shows in the results."""


class GuardedMemory:
    """Bytes adjacent to a guard page on `side`, "start" or "end". The rest of their pages is poisoned."""

    def __init__(self, nbytes, side):
        page_size, capacity = mmap.PAGESIZE, ceil_divide(nbytes, mmap.PAGESIZE) * mmap.PAGESIZE
        memory = np.frombuffer(mmap.mmap(-1, capacity + 2 * page_size), np.uint8)
        accessible, offset = memory[page_size : page_size + capacity], 0 if side == "start" else capacity - nbytes
        accessible[:] = _POISON
        self.bytes, self._margins = (
            accessible[offset : offset + nbytes],
            (accessible[:offset], accessible[offset + nbytes :]),
        )
        protect = ctypes.CDLL(None).mprotect
        for guard_page in (memory, memory[page_size + capacity :]):
            assert protect(ctypes.c_void_p(guard_page.ctypes.data), ctypes.c_size_t(page_size), _NO_ACCESS) == 0

    @property
    def has_clean_margins(self):
        return all((margin == _POISON).all() for margin in self._margins)
