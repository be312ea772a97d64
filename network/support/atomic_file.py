"""Atomic file writes: a failure leaves the previous content intact."""

import io
import os
import stat
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import BinaryIO

from .errors import Error, require

temporary_prefix = ContextVar("temporary_prefix", default=".tfparser-")
"""The start of each temporary file's name. It lets another process find the files of a writer that was killed."""

_pending_paths: set[str] = set()
_abort_requested = threading.Event()


class _CheckedWriter(io.BufferedWriter):
    """Hides its descriptor: Pillow and numpy would write to it directly, and they ignore a short write."""

    def fileno(self) -> int:
        raise io.UnsupportedOperation("fileno")


@contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Yield a binary file that replaces `path` if the block succeeds. Raise Error in place of an OSError."""
    name = os.fspath(path)
    require(name and "\0" not in name, f"cannot write {name!r}: it is not a file name")
    try:
        if os.path.exists(name) and not os.path.isfile(name):  # A device or a pipe must not be replaced.
            with _CheckedWriter(io.FileIO(name, "w")) as file:
                yield file
        else:
            with _write_and_rename(os.path.realpath(name)) as file:
                yield file
    except OSError as error:
        directory = os.path.dirname(name) or "."
        reason = error.strerror or error if os.path.exists(directory) else f"the directory {directory} does not exist"
        raise Error(f"cannot write {name}: {reason}") from None


def abort_pending_writes() -> None:
    """Delete the temporary files of all threads, and reject further writes. Call this before terminating."""
    _abort_requested.set()
    for path in _pending_paths.copy():
        with suppress(OSError):
            os.unlink(path)


@contextmanager
def _write_and_rename(target: str) -> Iterator[BinaryIO]:
    target_exists = os.path.exists(target)
    if target_exists and not os.access(target, os.W_OK):
        raise PermissionError("it is read-only")
    temporary_path = os.path.join(os.path.dirname(target), f"{temporary_prefix.get()}{os.urandom(6).hex()}.tmp")
    try:
        _pending_paths.add(temporary_path)
        require(not _abort_requested.is_set(), f"cannot write {target}: the process is terminating")
        with io.FileIO(temporary_path, "x") as raw_file, _CheckedWriter(raw_file) as file:
            if target_exists:
                os.chmod(temporary_path, stat.S_IMODE(os.stat(target).st_mode))
            yield file
            if target_exists:  # Otherwise a power failure could persist the rename but not the content.
                file.flush()
                os.fsync(raw_file.fileno())
        os.replace(temporary_path, target)
    except BaseException:
        with suppress(OSError):
            os.unlink(temporary_path)
        raise
    finally:
        _pending_paths.discard(temporary_path)
