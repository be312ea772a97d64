"""Worker processes that run functions on request. An idle worker is suspended, so its spinning threads use no CPU."""

import multiprocessing
import os
import pkgutil
import resource
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection
from typing import Any

DEFAULT_TIMEOUT_SECONDS = 180


class WorkerError(Exception):
    """The function raised an exception, crashed its process or timed out."""


def serve_requests(connection: Connection) -> None:
    # The peers and their converters log verbosely, partly from native code.
    null_descriptor = os.open(os.devnull, os.O_WRONLY)
    os.dup2(null_descriptor, 1)
    os.dup2(null_descriptor, 2)
    # A runtime that allocates without bound must fail before it exhausts the machine's memory.
    memory_limit = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2
    with suppress(ValueError):  # The hard limit is already lower.
        resource.setrlimit(resource.RLIMIT_DATA, (memory_limit, memory_limit))
    while True:
        function_name, arguments = connection.recv()
        try:
            connection.send((pkgutil.resolve_name(f"{__package__}.{function_name}")(*arguments), None))
        except Exception as error:
            connection.send((None, " ".join(f"{type(error).__name__}: {error}".split())))


class Worker:
    """A process that starts on first use, and restarts after a crash or `close`.

    A `function_name` has the form "module:function" within this package, so that the parent imports no runtime.
    """

    def __init__(self, timeout_seconds: float) -> None:
        self.timeout_seconds = timeout_seconds
        self.process = None

    def send_request(self, function_name: str, *arguments: Any) -> None:
        if self.process is None:
            context = multiprocessing.get_context("spawn")
            self.connection, child_connection = context.Pipe()
            self.process = context.Process(target=serve_requests, args=(child_connection,))
            self.process.start()
            child_connection.close()
        os.kill(self.process.pid, signal.SIGCONT)
        with suppress(ConnectionError):  # `receive_result` reports a crashed process.
            self.connection.send((function_name, arguments))

    def receive_result(self) -> Any:
        """Wait for the result, then suspend the process until the next request."""
        try:
            if not self.connection.poll(self.timeout_seconds):
                self.close()
                raise WorkerError(f"timed out after {self.timeout_seconds} s")
            result, error_message = self.connection.recv()
        except EOFError, ConnectionError:
            self.process.join(5)
            raise WorkerError(f"crashed with exit status {self.close()}") from None
        os.kill(self.process.pid, signal.SIGSTOP)
        if error_message:
            raise WorkerError(error_message)
        return result

    def call_function(self, function_name: str, *arguments: Any) -> Any:
        self.send_request(function_name, *arguments)
        return self.receive_result()

    def close(self) -> int | None:
        """Kill the process, if there is one, and return its exit status."""
        process, self.process = self.process, None
        if process is None:
            return None
        process.kill()
        process.join()
        return process.exitcode


@contextmanager
def create_workers(count: int, timeout_seconds: float = DEFAULT_TIMEOUT_SECONDS) -> Iterator[list[Worker]]:
    """Yield `count` workers and kill them on exit, SIGTERM included: a suspended process would outlive its parent."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    workers = [Worker(timeout_seconds) for _ in range(count)]
    try:
        yield workers
    finally:
        for worker in workers:
            worker.close()
