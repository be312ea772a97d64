"""Limits the thread count of numpy's BLAS while runs are in progress."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from ..support.forking import register_child_handler

_lock = threading.RLock()
"""Acquired only inside a run's critical section, so it is never held during a fork."""
_active_limits: dict[object, int] = {}
"""The thread limit of each run in progress."""
_original_counts: dict[Any, int] = {}
"""The thread count of each library before the first of those runs."""


@contextmanager
def limit_blas_threads(thread_count: int) -> Iterator[None]:
    """Use at most `thread_count` threads. While calls overlap, the lowest limit applies; the last exit restores."""
    token = object()
    try:
        with _lock:
            thread_local_counts = {library: library.num_threads for library in _find_libraries(is_thread_local=True)}
            _active_limits[token] = thread_count
            _apply_active_limits()
        for library, count in thread_local_counts.items():
            library.set_num_threads(min(count, thread_count))
        try:
            yield
        finally:
            for library, count in thread_local_counts.items():
                library.set_num_threads(count)
    finally:
        with _lock:
            _active_limits.pop(token, None)
            _apply_active_limits()


def _apply_active_limits() -> None:
    for library in _find_libraries(is_thread_local=False):
        current_count = library.num_threads
        count = min([_original_counts.setdefault(library, current_count), *_active_limits.values()])
        if count != current_count:
            library.set_num_threads(count)
            if library.internal_api == "openblas":  # Or threadpoolctl would ignore a restore from another thread.
                library.clear_controlling_thread()
    if not _active_limits:
        _original_counts.clear()


@cache
def _find_libraries(*, is_thread_local: bool) -> list[Any]:
    """Return the controllers of the BLAS libraries whose thread count is per thread, or else of the others."""
    return [
        library
        for library in _create_controller().select(user_api="blas").lib_controllers
        if is_thread_local == (library.internal_api == "mkl" or _is_openblas_with_openmp(library))
    ]


def _is_openblas_with_openmp(library: Any) -> bool:
    return bool(library.internal_api == "openblas" and library.threading_layer == "openmp")


@cache
def _create_controller() -> Any:
    from threadpoolctl import ThreadpoolController  # Imported on demand, for start-up time.

    return ThreadpoolController()


def _restore_limits_after_fork() -> None:
    """Drop the limits of the parent's other threads, whose runs never finish in a forked child."""
    if _active_limits:
        _active_limits.clear()
        _apply_active_limits()


register_child_handler(_restore_limits_after_fork)
