"""Allocates packed weights from shared mappings with huge pages, which save TLB misses and page faults."""

import mmap
import weakref
from contextlib import suppress

import numpy as np

from ....graph.dtypes import Array
from ....support.arithmetic import ceil_divide
from .views import allocate_aligned

_MIN_MAPPED_BYTES = 64 << 10
_MAPPING_BYTES = 64 << 20
_free_ranges: list[tuple[mmap.mmap, int]] = []
"""A mapping and the offset of its unused end. `pop` gives one thread exclusive use of an entry."""


def allocate_weights(nbytes: int) -> Array:
    """Return a byte array whose pages return to the system when it is freed, which `malloc` would not ensure."""
    if nbytes < _MIN_MAPPED_BYTES or not hasattr(mmap, "MADV_HUGEPAGE"):
        return allocate_aligned(nbytes)
    size = ceil_divide(nbytes, mmap.PAGESIZE) * mmap.PAGESIZE
    pages, offset = _reserve_range(size)
    array = np.frombuffer(pages, np.uint8, nbytes, offset)
    weakref.finalize(array, pages.madvise, mmap.MADV_DONTNEED, offset, size).atexit = False
    return array


def _reserve_range(size: int) -> tuple[mmap.mmap, int]:
    pages, offset = None, 0
    with suppress(IndexError):
        pages, offset = _free_ranges.pop()
    if pages is None or offset + size > len(pages):
        try:
            pages, offset = mmap.mmap(-1, max(size, _MAPPING_BYTES), access=mmap.ACCESS_COPY), 0
        except OSError as error:
            raise MemoryError(f"cannot map {size:,} bytes") from error
        with suppress(OSError):  # The kernel may lack huge pages.
            pages.madvise(mmap.MADV_HUGEPAGE)
    _free_ranges.append((pages, offset + size))
    return pages, offset
