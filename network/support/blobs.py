"""The bytes of a model, in a file or in memory, read by offset."""

import mmap
import os
import stat
import threading
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .errors import Error, require


class Blob:
    """Bytes in memory. Reads return copies, which later changes to the source do not affect."""

    def __init__(self, data: bytes, name: str = "the data") -> None:
        self._data = data
        self.name = name
        self.size = len(data)

    @contextmanager
    def map_memory(self) -> Iterator[bytes | mmap.mmap]:
        """Yield the whole content without copying it, for random access."""
        yield self._data

    def read(self, offset: int, size: int) -> bytes:
        return self.read_array(offset, size).tobytes()

    def read_head(self, size: int) -> bytes:
        return self.read(0, min(size, self.size))

    def read_array(self, offset: int, size: int) -> NDArray[Any]:
        """Return a new array of `size` bytes from `offset`, aligned for any dtype."""
        if not 0 <= offset <= offset + size <= self.size:
            raise Error(
                f"{self.name} is truncated or damaged: it has {self.size:,} bytes, not {size:,} from byte {offset:,} on"
            )
        array = np.empty(size, np.uint8)
        self._read_into(array, offset)
        return array

    def _read_into(self, array: NDArray[Any], offset: int) -> None:
        array[:] = np.frombuffer(self._data, np.uint8, array.size, offset)


class FileBlob(Blob):
    """A file, which stays open until the blob is garbage collected."""

    def __init__(self, path: Path) -> None:
        self.name = str(path)
        self._lock = threading.Lock()
        self._file = path.open("rb")
        weakref.finalize(self, self._file.close)
        self.size, self._mtime_ns = self._get_size_and_mtime()

    def _get_size_and_mtime(self) -> tuple[int, int]:
        status = os.fstat(self._file.fileno())
        return status.st_size, status.st_mtime_ns

    @contextmanager
    def map_memory(self) -> Iterator[bytes | mmap.mmap]:
        with wrap_read_errors(self.name), mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            yield data

    def _read_into(self, array: NDArray[Any], offset: int) -> None:
        with self._lock, wrap_read_errors(self.name):
            self._file.seek(offset)
            if self._file.readinto(array.data) != array.size or self._get_size_and_mtime() != (
                self.size,
                self._mtime_ns,
            ):
                raise Error(f"{self.name} changed while it was being read: load it again")


def open_blob(path: Path) -> Blob:
    with wrap_read_errors(str(path)):
        if not stat.S_ISREG(path.stat().st_mode):
            raise Error(f"{path} is not a regular file")
        return FileBlob(path)


@contextmanager
def wrap_read_errors(name: str) -> Iterator[None]:
    """Convert an OSError into an Error that names the file `name`."""
    try:
        yield
    except OSError as error:
        raise Error(f"cannot read {name}: {error.strerror or error}") from None


def compute_crc32c(*parts: bytes | NDArray[Any]) -> int:
    """Return the checksum of the concatenation of `parts`, which must be contiguous."""
    import google_crc32c  # Imported on demand, for start-up time.

    crc = 0
    for part in parts:
        crc = google_crc32c.extend(crc, part)
    return crc


def split_strings(text: bytes, lengths: Sequence[int], error_message: str) -> NDArray[Any]:
    """Split `text` into a string vector. Raise Error(`error_message`) if `lengths` do not sum to its length."""
    require(sum(lengths) == len(text), error_message)
    strings, offset = np.empty(len(lengths), object), 0
    for index, length in enumerate(lengths):
        strings[index] = text[offset : offset + length]
        offset += length
    return strings
