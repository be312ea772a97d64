"""TopK with its results in the storage order of a binary heap."""

import heapq

import numpy as np

from ...frozen import frozen
from ...graph.dtypes import Array
from .indexing import flatten_leading_axes
from .search import TopK


@frozen
class HeapTopK(TopK):
    """Return TopK's elements in the order of a min-heap after one scan of the row. If `k` is its length, sort it."""

    def evaluate(self, x: Array, k: Array) -> tuple[Array, Array]:
        count, length = k.item(), x.shape[-1]
        if count in (0, 1, length):
            return super().evaluate(x, k)
        _, sorted_indices = super().evaluate(x, np.array(length))
        ranks = length - flatten_leading_axes(sorted_indices, x.ndim - 1).argsort()
        top_ranks = np.array([_build_heap(row, count) for row in ranks], np.intp).reshape(*x.shape[:-1], count)
        indices = np.take_along_axis(sorted_indices, length - top_ranks, -1)
        return np.take_along_axis(x, indices, -1), indices


def _build_heap(ranks: Array, count: int) -> list[int]:
    """Return a min-heap of the `count` largest `ranks`."""
    heap: list[int] = ranks[: count + 1].tolist()
    heapq.heapify(heap)
    heapq.heappop(heap)
    start = count + 1
    while start < len(ranks):
        # Few of the remaining elements exceed the heap's minimum, so filter each chunk with numpy first.
        chunk = ranks[start : 2 * start]
        for rank in chunk[chunk > heap[0]].tolist():
            if rank > heap[0]:
                heapq.heappop(heap)
                heapq.heappush(heap, rank)
        start *= 2
    return heap
