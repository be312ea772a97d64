"""Runs compile and weight-packing jobs in parallel. Both kinds release the GIL.

`ThreadPoolExecutor` is not a substitute: its `submit` raises if no thread can be started or the main thread has exited,
and a model must still compile in both cases.
"""

import threading
from collections import deque
from collections.abc import Callable, Iterable


def run_jobs(jobs: Iterable[Callable[[], object]], thread_count: int) -> None:
    """Run `jobs` on up to `thread_count` threads, including the caller. No job starts after a failure or Ctrl-C."""
    pending_jobs = deque(jobs)
    failures: list[BaseException] = []

    def run_pending_jobs() -> None:
        while not failures:
            try:
                job = pending_jobs.popleft()
            except IndexError:
                return
            try:
                job()
            except BaseException as error:
                failures.append(error)

    workers = []
    try:
        for _ in range(min(thread_count, len(pending_jobs)) - 1):
            worker = threading.Thread(target=run_pending_jobs)
            try:
                worker.start()
            except RuntimeError:  # The system cannot start another thread.
                break
            workers.append(worker)
        run_pending_jobs()
    finally:
        pending_jobs.clear()
        for worker in workers:
            worker.join()
    if failures:
        raise failures[0]
