"""Makes `os.fork` wait until no other thread is in tfparser code that a fork would deadlock.

OpenBLAS joins its workers before a fork, which hangs if they are in use, and a child inherits the locks of imports and
of LLVM without the threads that would release them. Such code runs in a critical section: each thread holds its lock,
so threads never contend, and a fork acquires the locks of all threads. A run of any length lets a pending fork proceed
at its safepoints.
"""

# These two hold a lock across a fork, which a critical section may need: Pillow and SciPy import them. Importing them
# first makes their handlers run after ours.
import concurrent.futures.thread  # noqa: F401
import logging  # noqa: F401
import os
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from weakref import WeakSet

_POLL_SECONDS = 0.001

pending_forks: set[int] = set()
"""The identifier of the thread that is about to fork, if any."""
_registry_lock = threading.RLock()
"""Guards `_conditions`. It is held during a fork, so that new threads and other forks wait."""
_conditions: WeakSet[threading.Condition] = WeakSet()
_acquired_conditions: list[threading.Condition] = []


class _ThreadState(threading.local):
    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.condition = threading.Condition(self.lock)
        with _registry_lock:
            _conditions.add(self.condition)


_thread_state = _ThreadState()


def defer_forks() -> AbstractContextManager[object]:
    """Return the calling thread's critical section, which is reentrant. Inside, never wait for another to begin."""
    return _thread_state.lock


def yield_to_fork() -> None:
    """A safepoint: suspend the calling thread's critical section while `pending_forks` holds another thread."""
    while pending_forks - {threading.get_ident()}:
        _suspend_critical_section()


def register_child_handler(handler: Callable[[], object]) -> None:
    """Call `handler` in the child after each fork."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=handler)


class ForkSafeLock:
    """A reentrant lock that is held only in a critical section, so that no child inherits it from another thread."""

    def __init__(self) -> None:
        self._lock = threading.RLock()

    def __enter__(self) -> None:
        _thread_state.lock.acquire()
        try:
            self._lock.acquire()
        except BaseException:
            _thread_state.lock.release()
            raise

    def __exit__(self, *exception: object) -> None:
        self._lock.release()
        _thread_state.lock.release()


def _suspend_critical_section() -> None:
    with _thread_state.condition:
        _thread_state.condition.wait(_POLL_SECONDS)  # Releases every recursion level of the lock.


def _prepare_fork() -> None:
    while not _registry_lock.acquire(blocking=False):
        _suspend_critical_section()
    pending_forks.add(threading.get_ident())
    for condition in set(_conditions) - {_thread_state.condition}:
        condition.acquire()
        _acquired_conditions.append(condition)


def _resume_parent() -> None:
    if threading.get_ident() in pending_forks:  # Ctrl-C can interrupt `_prepare_fork`, and the fork still happens.
        pending_forks.clear()
        while _acquired_conditions:
            _acquired_conditions.pop().release()
        _registry_lock.release()


def _reset_child() -> None:
    global _registry_lock
    _registry_lock = threading.RLock()
    pending_forks.clear()
    _acquired_conditions.clear()
    _conditions.intersection_update([_thread_state.condition])


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_prepare_fork, after_in_parent=_resume_parent, after_in_child=_reset_child)
