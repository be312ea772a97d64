"""Decodes dtypes, shapes and tensors from their protobuf messages."""

import math
from collections.abc import Sequence

import numpy as np

from ..network.graph.dtypes import BOOL, STRING, Array, DType, get_dtype_kind, get_dtype_name, parse_dtype
from ..network.support.blobs import Blob, split_strings
from ..network.support.errors import Error
from ..network.support.limits import check_limit
from ..network.support.wire_format import read_varint
from .nodes import RESOURCE, VARIANT
from .schema import DATA_TYPE_NAMES, REFERENCE_OFFSET, Message
from .wire import locate_content

_FLOAT_NAMES = {"FLOAT": "float32", "DOUBLE": "float64", "HALF": "float16"}
_HANDLE_DTYPES = {"RESOURCE": RESOURCE, "VARIANT": VARIANT}
_MAX_RANK = 32

# The repeated field that holds each dtype's values, and its entry type. The narrower integers share `int_val`.
_VALUE_FIELDS = {
    "float32": ("float_val", "f4"),
    "float64": ("double_val", "f8"),
    "float16": ("half_val", "i4"),
    "bfloat16": ("half_val", "i4"),
    "complex64": ("scomplex_val", "f4"),
    "complex128": ("dcomplex_val", "f8"),
    "int64": ("int64_val", "i8"),
    "uint32": ("uint32_val", "u4"),
    "uint64": ("uint64_val", "u8"),
    "bool": ("bool_val", "?"),
    "object": ("string_val", "O"),
}

_dtypes: dict[int, DType] = {}


def decode_dtype(code: int) -> DType:
    if code not in _dtypes:
        name = DATA_TYPE_NAMES.get(code - REFERENCE_OFFSET if code > REFERENCE_OFFSET else code, str(code))
        try:
            _dtypes[code] = (
                _HANDLE_DTYPES[name]
                if name in _HANDLE_DTYPES
                else parse_dtype(_FLOAT_NAMES.get(name, name.lower().lstrip("q")))
            )
        except Error:
            raise Error(f"the type DT_{name} is not supported") from None
    return _dtypes[code]


def decode_shape(shape: Message) -> tuple[int | None, ...] | None:
    if shape.unknown_rank:
        return None
    sizes = [dimension.size for dimension in shape.dim]
    if len(sizes) > _MAX_RANK:
        raise Error(f"a shape may have at most {_MAX_RANK} axes, not {len(sizes)}")
    if sizes and min(sizes) < -1:
        raise Error(f"the shape {sizes} has a negative size")
    return tuple(None if size == -1 else size for size in sizes)


def decode_stored_shape(shape: Message, dtype: DType) -> tuple[int, ...]:
    """Decode the `shape` of a stored tensor of `dtype`, which must be static and within the limits."""
    if dtype in (RESOURCE, VARIANT):
        raise Error(f"a stored {'resource' if dtype == RESOURCE else 'variant'} tensor is not supported")
    declared = decode_shape(shape) or ()
    sizes = tuple(size for size in declared if size is not None)
    if len(sizes) != len(declared):
        raise Error(f"a stored tensor needs a fully known shape, not {list(declared)}")
    # Empty axes count as 1: numpy refuses an empty array whose other sizes overflow.
    check_limit("tensor_bytes", math.prod(size or 1 for size in sizes) * dtype.itemsize, "a stored tensor")
    return sizes


def decode_tensor(tensor: Message, blob: Blob) -> Array:
    """Return a read-only array for the message `tensor`, which was parsed from `blob`."""
    dtype = decode_dtype(tensor.dtype)
    shape = decode_stored_shape(tensor.tensor_shape, dtype)
    count = math.prod(shape)
    if count == 0:
        values = np.empty(0, dtype)
    elif content := tensor.tensor_content:
        content_blob, offset, size = locate_content(content, blob)
        values = unpack_values(content_blob.read_array(offset, size), dtype, shape)
    else:
        values = _pad_values(decode_repeated_values(tensor, dtype), count)
    values.flags.writeable = False
    return values.reshape(shape)


def unpack_values(content: Array, dtype: DType, shape: Sequence[int], separator_size: int = 0) -> Array:
    """Return the flat values in `content`. Strings are stored as all lengths, `separator_size` bytes, then all data."""
    count = math.prod(shape)
    if dtype == STRING:
        return _unpack_strings(content.tobytes(), count, separator_size)
    if content.size != count * dtype.itemsize:
        raise Error(
            f"a {get_dtype_name(dtype)} tensor of shape {list(shape)} takes {count * dtype.itemsize:,} bytes, "
            f"but {content.size:,} are stored"
        )
    return content.astype(BOOL) if dtype == BOOL else content.view(dtype)


def decode_repeated_values(tensor: Message, dtype: DType) -> Array:
    field, entry_dtype = _VALUE_FIELDS.get(dtype.name, ("int_val", "i4"))
    entries = getattr(tensor, field)
    values = np.fromiter(entries, entry_dtype, len(entries))
    if field == "half_val":
        return values.astype(np.uint16).view(dtype)
    if get_dtype_kind(dtype) == "c":
        return values[: values.size // 2 * 2].view(dtype)
    return values.astype(dtype, copy=False)


def _pad_values(values: Array, count: int) -> Array:
    """Extend `values` to `count` elements by repeating the last one, or with zeros if there is none."""
    if values.size >= count:
        return values[:count]
    if values.size == 0:
        return np.full(count, b"", STRING) if values.dtype == STRING else np.zeros(count, values.dtype)
    padded = np.empty(count, values.dtype)
    padded[: values.size] = values
    padded[values.size :] = values[-1:]
    return padded


def _unpack_strings(content: bytes, count: int, separator_size: int) -> Array:
    mismatch = f"the {len(content):,} bytes stored are not {count:,} strings"
    lengths, position = [], 0
    try:
        for _ in range(count):
            length, position = read_varint(content, position)
            lengths.append(length)
    except IndexError:
        raise Error(mismatch) from None
    return split_strings(content[position + separator_size :], lengths, mismatch)
