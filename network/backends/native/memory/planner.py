"""Assigns arena offsets to buffers by first fit, so that buffers whose live ranges overlap share no memory."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import reduce

from ....graph.symbolic import get_key, is_symbolic, maximum
from ....graph.tracing import estimate_size
from ....support.arithmetic import ceil_divide
from .views import CACHE_LINE_BYTES, Buffer


def count_cache_lines(nbytes: int) -> int:
    return ceil_divide(nbytes, CACHE_LINE_BYTES)


def assign_buffer_offsets(live_ranges: Mapping[Buffer, tuple[int, int]]) -> int:
    """Set each buffer's `start`, and return the arena's size in bytes. A live range is (first step, last step)."""
    arena_bytes = _assign_first_fit(live_ranges)
    return _stack_buffers(live_ranges) if is_symbolic(*[buffer.nbytes for buffer in live_ranges]) else arena_bytes


def _stack_buffers(live_ranges: Mapping[Buffer, tuple[int, int]]) -> int:
    """Keep the order of the offsets that were assigned for estimated sizes, and make them valid for all sizes.

    Each buffer starts at the highest end of the lower buffers that are live at the same time.
    """
    ends = [0] * (1 + max(last_use for _, last_use in live_ranges.values()))
    for buffer in sorted(live_ranges, key=lambda buffer: buffer.start):
        first_use, last_use = live_ranges[buffer]
        buffer.start = _find_maximum(ends[first_use : last_use + 1])
        end = buffer.start + CACHE_LINE_BYTES * count_cache_lines(buffer.nbytes)
        ends[first_use : last_use + 1] = [end] * (last_use + 1 - first_use)
    return _find_maximum(ends)


def _find_maximum(sizes: Iterable[int]) -> int:
    distinct_sizes = {get_key(size): size for size in sizes}.values()
    return reduce(maximum, sorted(distinct_sizes, key=estimate_size, reverse=True))


def _assign_first_fit(live_ranges: Mapping[Buffer, tuple[int, int]]) -> int:
    line_counts = {buffer: count_cache_lines(estimate_size(buffer.nbytes)) for buffer in live_ranges}
    allocations: defaultdict[int, list[Buffer]] = defaultdict(list)
    releases: defaultdict[int, list[Buffer]] = defaultdict(list)
    for buffer, (first_use, last_use) in live_ranges.items():
        if line_counts[buffer]:
            allocations[first_use].append(buffer)
            releases[last_use].append(buffer)
    allocator = FirstFitAllocator(sum(line_counts.values()))
    for step in sorted({*allocations, *releases}):
        for buffer in allocations[step]:
            buffer.start = CACHE_LINE_BYTES * allocator.allocate(line_counts[buffer])
        for buffer in releases[step]:
            allocator.release(buffer.start // CACHE_LINE_BYTES, line_counts[buffer])
    return CACHE_LINE_BYTES * allocator.peak_size


class FirstFitAllocator:
    """Allocates the lowest free range of [0, capacity) that is large enough, in O(log capacity) time."""

    def __init__(self, capacity: int) -> None:
        self.peak_size = 0
        self._top = 0
        """Everything from this offset up is free. The free ranges below it are the gaps."""
        self._first_leaf = 1 << capacity.bit_length()
        self._max_gap_sizes: dict[int, int] = {}
        """A sparse segment tree over the gaps' offsets. The root is node 1, and node n has children 2n and 2n + 1."""
        self._gap_starts_by_end: dict[int, int] = {}

    def allocate(self, size: int) -> int:
        if self._max_gap_sizes.get(1, 0) < size:
            self._top += size
            self.peak_size = max(self.peak_size, self._top)
            return self._top - size
        node = 1
        while node < self._first_leaf:
            node = 2 * node + (self._max_gap_sizes.get(2 * node, 0) < size)
        start = node - self._first_leaf
        end = self._remove_gap(start)
        if start + size < end:
            self._add_gap(start + size, end)
        return start

    def release(self, start: int, size: int) -> None:
        end = start + size
        if self._max_gap_sizes.get(self._first_leaf + end):
            end = self._remove_gap(end)
        if start in self._gap_starts_by_end:
            start = self._gap_starts_by_end[start]
            self._remove_gap(start)
        if end == self._top:
            self._top = start
        else:
            self._add_gap(start, end)

    def _add_gap(self, start: int, end: int) -> None:
        self._gap_starts_by_end[end] = start
        self._set_gap_size(start, end - start)

    def _remove_gap(self, start: int) -> int:
        """Return the end of the removed gap."""
        end = start + self._max_gap_sizes[self._first_leaf + start]
        del self._gap_starts_by_end[end]
        self._set_gap_size(start, 0)
        return end

    def _set_gap_size(self, start: int, size: int) -> None:
        sizes, node = self._max_gap_sizes, self._first_leaf + start
        while node and sizes.get(node, 0) != size:
            sizes[node] = size
            size = max(size, sizes.get(node ^ 1, 0))
            node >>= 1
