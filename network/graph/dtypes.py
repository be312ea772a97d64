"""Element types. They are numpy's; a string tensor is an object array of `bytes`."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..support.errors import Error

type Array = NDArray[Any]
type DType = np.dtype[Any]

BOOL = np.dtype(bool)
UINT8 = np.dtype(np.uint8)
INT32 = np.dtype(np.int32)
INT64 = np.dtype(np.int64)
FLOAT32 = np.dtype(np.float32)
FLOAT64 = np.dtype(np.float64)
STRING = np.dtype(object)

_NUMPY_NAMES = (
    *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    *("float16", "float32", "float64", "complex64", "complex128"),
)


def parse_dtype(name: str) -> DType:
    if name == "string":
        return STRING
    if name == "bfloat16":
        import ml_dtypes  # Imported on demand, for start-up time.

        bfloat16: DType = np.dtype(ml_dtypes.bfloat16)
        return bfloat16
    if name not in _NUMPY_NAMES:
        raise Error(f"unknown dtype {name!r}")
    return np.dtype(name)


def get_dtype_name(dtype: DType) -> str:
    return "string" if dtype == STRING else dtype.name


def get_dtype_kind(dtype: DType) -> str:
    """Return numpy's kind code (b, i, u, f, c, or O for strings), with bfloat16 counted as a float."""
    return "f" if dtype.kind == "V" and dtype.name == "bfloat16" else dtype.kind


def get_compute_dtype(dtype: DType) -> DType:
    """Return the dtype to compute in: 16-bit floats are widened to float32."""
    return FLOAT32 if dtype.itemsize == 2 and get_dtype_kind(dtype) == "f" else dtype
