"""Caches object code on disk. A missing, corrupt, read-only or insecure cache causes only recompilation."""

import hashlib
import os
import stat
import tempfile
from contextlib import suppress
from pathlib import Path

MAX_CACHE_BYTES = 16 << 20
"""Holds thousands of kernels; a model needs a few dozen. Each process that writes must scan all entries."""
_DIGEST_BYTES = 32
_SUFFIX = ".code"
_BLOCK_BYTES = 4096
"""The minimum disk usage of a file."""

_write_budgets: dict[Path, int] = {}
"""The bytes that this process may write to each directory before its next eviction."""


def read_entry(name: str) -> bytes | None:
    with suppress(OSError):
        if directory := _find_private_directory():
            entry = (directory / (name + _SUFFIX)).read_bytes()
            if entry[:_DIGEST_BYTES] == _compute_digest(name, entry[_DIGEST_BYTES:]):
                return entry[_DIGEST_BYTES:]
    return None


def write_entry(name: str, code: bytes) -> None:
    with suppress(OSError):
        if directory := _find_private_directory():
            entry = _compute_digest(name, code) + code
            _reserve_capacity(directory, max(len(entry), _BLOCK_BYTES))
            file_descriptor, temporary_path = tempfile.mkstemp(_SUFFIX, dir=directory)
            try:
                with open(file_descriptor, "wb") as file:
                    file.write(entry)
                os.replace(temporary_path, directory / (name + _SUFFIX))
            except BaseException:
                os.unlink(temporary_path)
                raise


def _compute_digest(name: str, code: bytes) -> bytes:
    return hashlib.blake2b(name.encode() + code, digest_size=_DIGEST_BYTES).digest()


def _find_private_directory() -> Path | None:
    """Create and return the cache directory, or return None if another user could write to it or replace it.

    The check is needed because the entries are executed.
    """
    root = os.environ.get("TFPARSER_CACHE")
    if not root:
        import platformdirs  # Imported here to save start-up time when TFPARSER_CACHE is set.

        root = platformdirs.user_cache_dir("tfparser", appauthor=False)
    # Callers get the resolved path, so that a symbolic link cannot be redirected after the check.
    directory = Path(os.path.realpath(os.path.join(os.path.expanduser(root), "code")))
    for ancestor in (*reversed(directory.parents), directory):
        if not ancestor.exists():
            ancestor.mkdir(0o700, exist_ok=True)
        if hasattr(os, "getuid") and not _is_protected(ancestor.lstat(), is_ancestor=ancestor != directory):
            return None
    return directory


def _is_protected(status: os.stat_result, *, is_ancestor: bool) -> bool:
    """Return whether other users cannot replace the entries of the directory with this `status`.

    An ancestor may belong to root, and may be writable by others if it has the sticky bit, as /tmp does.
    """
    owners = (os.getuid(), 0) if is_ancestor else (os.getuid(),)
    is_writable = status.st_mode & 0o022 and not (is_ancestor and status.st_mode & stat.S_ISVTX)
    return stat.S_ISDIR(status.st_mode) and status.st_uid in owners and not is_writable


def _reserve_capacity(directory: Path, nbytes: int) -> None:
    if _write_budgets.get(directory, 0) < nbytes:
        _evict_entries(directory)
        _write_budgets[directory] = MAX_CACHE_BYTES // 4
    _write_budgets[directory] -= nbytes


def _evict_entries(directory: Path) -> None:
    """Delete the oldest entries until the cache has capacity for one write budget."""
    entries = []
    for entry in list(os.scandir(directory)):
        with suppress(FileNotFoundError):  # Another process may be evicting too.
            if entry.name.endswith(_SUFFIX):
                entries.append((entry.stat(), entry.path))
    remaining_bytes = MAX_CACHE_BYTES * 3 // 4
    for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime):
        remaining_bytes -= max(status.st_size, _BLOCK_BYTES)
        if remaining_bytes < 0:
            Path(path).unlink(missing_ok=True)
