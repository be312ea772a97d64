"""Reads and writes .npy and .npz files, without pickle."""

import math
import re
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO, Any, BinaryIO

import numpy as np

from ..network.graph.dtypes import STRING, Array, DType
from ..network.support.errors import Error, require
from ..network.support.limits import check_limit


@dataclass(frozen=True)
class StoredArray:
    """An array in an open file, of which only the header has been read."""

    shape: tuple[int, ...]
    dtype: DType
    stream: IO[bytes]

    def read_array(self) -> Array:
        require(
            not self.dtype.hasobject, "it holds pickled objects, which are never read: save an array of numbers or text"
        )
        check_limit("tensor_bytes", math.prod(self.shape) * self.dtype.itemsize, "the array")
        with _translate_errors():
            self.stream.seek(0)
            return np.lib.format.read_array(self.stream, allow_pickle=False)


def open_arrays(file: BinaryIO) -> StoredArray | dict[str, StoredArray]:
    """Return the array of a .npy `file`, or the arrays of a .npz `file` by name."""
    magic = file.read(6)
    require(magic.startswith((b"\x93NUMPY", b"PK")), "it is not a .npy or .npz file")
    file.seek(0)
    with _translate_errors():
        if magic == b"\x93NUMPY":
            return _read_header(file)
        # A member stays readable after its archive is closed, as long as `file` is open.
        with zipfile.ZipFile(file) as archive:
            return {name.removesuffix(".npy"): _read_header(archive.open(name)) for name in archive.namelist()}


def _read_header(stream: IO[bytes]) -> StoredArray:
    is_version_1 = np.lib.format.read_magic(stream) == (1, 0)
    read_header = np.lib.format.read_array_header_1_0 if is_version_1 else np.lib.format.read_array_header_2_0
    shape, _, dtype = read_header(stream)
    return StoredArray(shape, dtype, stream)


@contextmanager
def _translate_errors() -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:  # numpy and zipfile raise many exception types.
        raise Error(f"it is truncated or corrupt: {error}") from None


def write_array(file: Any, array: Array) -> None:
    if array.dtype == STRING:
        has_trailing_null = any(item.endswith(b"\0") for item in array.flat)
        require(
            not has_trailing_null, "a string of the result ends in a zero byte, which .npy drops: write a .json file"
        )
        array = array.astype(bytes)
    np.lib.format.write_array(file, widen_bfloat16(array), allow_pickle=False)


def write_arrays(file: BinaryIO, arrays: Mapping[str, Array]) -> None:
    # A name such as `../x` must not escape the directory into which the archive is extracted.
    members = {re.sub(r"^/|\.\.|[\\\0\ud800-\udfff]", "_", name): array for name, array in arrays.items()}
    require(len(members) == len(arrays), "the output names collide as .npz member names: write a .json file")
    with zipfile.ZipFile(file, "w") as archive:
        for name, array in members.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                write_array(member, array)


def widen_bfloat16(array: Array) -> Array:
    """Convert a bfloat16 `array` to float32, because numpy reads bfloat16 only with an extension."""
    return array.astype(np.float32) if array.dtype.kind == "V" else array
