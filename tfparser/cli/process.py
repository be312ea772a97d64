"""Handles termination signals and standard stream failures without losing results or leaving temporary files."""

import io
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TextIO

from ..network.support.atomic_file import abort_pending_writes
from .terminal import print_error

_TERMINATION_SIGNALS = [number for number in signal.Signals if number.name in ("SIGTERM", "SIGHUP")]


class _GuardedStream:
    """A text stream that records its first OSError in `error` and discards all later output."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self.error: OSError | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        try:
            self._stream.write(text)
        except OSError as error:
            self._record_error(error)
        return len(text)

    def flush(self) -> None:
        try:
            self._stream.flush()
        except OSError as error:
            self._record_error(error)

    def _record_error(self, error: OSError) -> None:
        self.error = self.error or error
        # The interpreter flushes the remaining buffer when it exits, which must not fail again.
        with open(os.devnull, "wb") as null_device:
            os.dup2(null_device.fileno(), self._stream.fileno())


def has_stdout_failed() -> bool:
    return getattr(sys.stdout, "error", None) is not None


@contextmanager
def guard_standard_streams() -> Iterator[None]:
    """Let the block finish its files if a stream is full or closed. A failure of stdout then gives exit status 1."""
    original_streams = sys.stdout, sys.stderr
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    stdout, stderr = (_GuardedStream(stream or _open_unwritable_stream()) for stream in original_streams)
    sys.stdout, sys.stderr = stdout, stderr
    try:
        yield
    except SystemExit as request:
        stdout.flush()
        if stdout.error and not isinstance(stdout.error, BrokenPipeError):
            print_error(f"cannot write to standard output: {stdout.error.strerror}")
        if stdout.error and not request.code:
            sys.exit(1)
        raise
    finally:
        sys.stdout, sys.stderr = original_streams


def _open_unwritable_stream() -> TextIO:
    """Replace a stream whose descriptor was closed at start-up. Writes fail with EBADF, as they would have."""
    return open(os.open(os.devnull, os.O_RDONLY), "w", errors="backslashreplace", closefd=False)


@contextmanager
def handle_termination_signals() -> Iterator[None]:
    """Unwind the block on SIGTERM or SIGHUP as on Ctrl-C, then end the process by that signal."""
    received_signals: list[int] = []

    def raise_interrupt(number: int, _: object) -> None:
        received_signals.append(number)
        raise KeyboardInterrupt

    # A signal that the parent ignores, as nohup does, stays ignored.
    handled_signals = [number for number in _TERMINATION_SIGNALS if signal.getsignal(number) == signal.SIG_DFL]
    for number in handled_signals:
        signal.signal(number, raise_interrupt)
    try:
        yield
    finally:
        if received_signals:
            abort_pending_writes()
        for number in handled_signals:
            signal.signal(number, signal.SIG_DFL)
        if received_signals:
            signal.raise_signal(received_signals[0])
