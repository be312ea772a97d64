"""Thresholds that decide how work is divided among threads. All costs are estimates in CPU cycles."""

from ....graph.symbolic import maximum, minimum
from ....support.arithmetic import ceil_divide

SMALL_IMAGE_PIXELS = 128
"""Up to this pixel count, threads split the channels. All steps agree on it, so that a thread reads its own output."""
MAX_SEGMENT_CYCLES = 150_000_000
"""The native call returns to Python at about this interval (50 ms), so that signal handlers run."""
_MIN_PARALLEL_CYCLES = 6_000
"""Less work than this runs on one thread."""
_PREFERRED_TASK_CYCLES = 25_000
_MAX_TASK_CYCLES = 30_000_000
_MAX_TASKS_PER_THREAD = 16


def scale_cycles(count: int, cycles_each: float) -> int:
    """Return `count * cycles_each` in integer arithmetic, so that `count` may be symbolic."""
    return count * round(cycles_each * 256) // 256


def compute_task_count(cycles: int, thread_count: int) -> int:
    """Return how many tasks to split `cycles` of work into, so that threads of unequal speed finish together."""
    min_task_count = 1 + cycles // _MAX_TASK_CYCLES
    if thread_count == 1:
        return min_task_count
    active_thread_count = minimum(thread_count, 1 + cycles // _MIN_PARALLEL_CYCLES)
    tasks_per_thread = minimum(_MAX_TASKS_PER_THREAD, ceil_divide(cycles, thread_count * _PREFERRED_TASK_CYCLES))
    return maximum(min_task_count, active_thread_count * tasks_per_thread)
