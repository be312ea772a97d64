"""The process-wide pool of worker threads.

Workers are started and suspended through CPython's portable thread API, but run no Python and never need the GIL.
"""

import ctypes
import sys
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from ....support.forking import register_child_handler
from ...cpu_count import MAX_THREAD_COUNT
from ..codegen import jit
from .dispatch import WORD_BYTES, DispatchRoutine, PoolField, WorkerRoutine, WorkerSlot


def _get_c_api_function(name: str, result_type: Any, *parameter_types: Any) -> Any:
    return ctypes.PYFUNCTYPE(result_type, *parameter_types)((name, ctypes.pythonapi))


def _get_function_pointer(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0


class ThreadPool:
    def __init__(self) -> None:
        word_count = PoolField.WORKER_SLOTS + MAX_THREAD_COUNT * WorkerSlot.WORD_COUNT
        # Never freed, because workers may still read it during interpreter shutdown.
        memory = _get_c_api_function("PyMem_RawCalloc", ctypes.c_void_p, ctypes.c_size_t, ctypes.c_size_t)(
            word_count + 8, WORD_BYTES
        )
        self.address: int = memory + -memory % 64
        self._words = np.ctypeslib.as_array((ctypes.c_int64 * word_count).from_address(self.address))
        if sys.platform == "win32":
            yield_function = ctypes.windll.kernel32.SwitchToThread
        else:
            yield_function = ctypes.CDLL(None).sched_yield
        self._words[PoolField.YIELD] = _get_function_pointer(yield_function)
        self._words[PoolField.ACQUIRE_LOCK] = _get_function_pointer(ctypes.pythonapi.PyThread_acquire_lock)
        self._words[PoolField.RELEASE_LOCK] = _get_function_pointer(ctypes.pythonapi.PyThread_release_lock)
        self.slot_count = 1
        register_child_handler(self._reset_after_fork)

    def start_workers(self, thread_count: int) -> None:
        """Grow to `thread_count` threads, including the caller. If one fails to start, others steal its tasks."""
        with jit.lock:
            for thread_index in range(self.slot_count, thread_count):
                slot_offset = PoolField.WORKER_SLOTS + thread_index * WorkerSlot.WORD_COUNT
                lock = _get_c_api_function("PyThread_allocate_lock", ctypes.c_void_p)()
                _get_c_api_function("PyThread_acquire_lock", ctypes.c_int, ctypes.c_void_p, ctypes.c_int)(lock, 0)
                self._words[
                    [slot_offset + WorkerSlot.LOCK, slot_offset + WorkerSlot.POOL, slot_offset + WorkerSlot.INDEX]
                ] = (
                    lock,
                    self.address,
                    thread_index,
                )
                start_thread = _get_c_api_function(
                    "PyThread_start_new_thread", ctypes.c_ulong, ctypes.c_void_p, ctypes.c_void_p
                )
                start_thread(jit.get_function_address(WorkerRoutine()), self.address + slot_offset * WORD_BYTES)
                self.slot_count = thread_index + 1

    def _reset_after_fork(self) -> None:
        """A forked child has none of its parent's workers."""
        self._words[PoolField.FRAME :] = 0
        self.slot_count = 1


def get_thread_pool() -> ThreadPool:
    with jit.lock:  # `cache` alone lets threads that miss together each create a pool.
        return _create_pool()


@cache
def _create_pool() -> ThreadPool:
    return ThreadPool()


@cache
def get_dispatch_function() -> Callable[[ctypes.c_void_p], None]:
    """Return the native function that runs a frame's phases. Calling it releases the GIL."""
    return ctypes.CFUNCTYPE(None)(jit.get_function_address(DispatchRoutine()))
