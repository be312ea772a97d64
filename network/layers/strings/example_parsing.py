"""Parses serialized Example messages, the usual input of served models, into tensors."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...frozen import frozen
from ...graph.dtypes import FLOAT32, INT64, STRING, Array, DType, get_dtype_name
from ...graph.ir import Descriptor
from ...graph.tensor_info import TensorInfo, format_shape
from ...support.errors import Error, require
from ...support.limits import check_limit
from ..common.parameters import check_kind, is_fully_known
from ..common.sparse_rows import convert_rows_to_sparse, create_sparse_infos
from .example_decoding import Feature, decode_example

_DTYPE_LABELS = {STRING: "strings", FLOAT32: "floats", INT64: "integers"}


def _decode_record(record: bytes, index: int) -> dict[bytes, Feature]:
    try:
        return decode_example(record)
    except IndexError, ValueError:
        raise Error(f"record {index} is not a serialized Example: it starts with {record[:20]!r}") from None


def _collect_values(records: Sequence[dict[bytes, Feature]], key: bytes, dtype: DType) -> list[Any]:
    """Return the values of feature `key` in each of `records`, or None where it is missing."""
    value_lists: list[Any] = []
    for index, record in enumerate(records):
        actual_dtype, values = record.get(key, (None, []))
        if actual_dtype is not None and actual_dtype != dtype:
            raise Error(
                f"the feature {key!r} must hold {_DTYPE_LABELS[dtype]}, "
                f"but holds {_DTYPE_LABELS[actual_dtype]} in record {index}"
            )
        value_lists.append(None if actual_dtype is None else values)
    return value_lists


def _collect_rows(records: Sequence[dict[bytes, Feature]], key: bytes, dtype: DType) -> list[Any]:
    return [values or () for values in _collect_values(records, key, dtype)]


def _build_dense_feature(key: bytes, value_lists: Sequence[Any], info: TensorInfo, default: Array) -> Array:
    """If the first dimension of `info` is dynamic, `default` pads short lists. Otherwise it replaces missing ones."""
    assert info.shape is not None
    if is_fully_known(info.shape):
        shape, size = info.shape, math.prod(info.shape)
        require(default.size in (0, size), f"the default of {key!r} must have shape {format_shape(shape)}")
        for index, values in enumerate(value_lists):
            if values is None and not default.size:
                raise Error(f"the feature {key!r} has no default, but record {index} lacks it")
            if values is not None and len(values) != size:
                raise Error(f"the feature {key!r} must have {size} values, but has {len(values)} in record {index}")
        rows = [default.ravel() if values is None else values for values in value_lists]
        return np.array(rows, info.dtype).reshape(len(value_lists), *shape)
    inner_shape = info.with_shape(info.shape[1:]).sizes
    lengths, inner_size = [len(values or ()) for values in value_lists], math.prod(inner_shape)
    require(default.size == 1, f"the padding of {key!r} must be a single value")
    require(
        inner_size and not any(length % inner_size for length in lengths),
        f"the feature {key!r} must come in groups of {inner_size}",
    )
    max_length = max(lengths, default=0)
    check_limit("tensor_bytes", len(value_lists) * max_length * info.dtype.itemsize, f"the feature {key!r}")
    result = np.full((len(value_lists), max_length), default.reshape(()), info.dtype)
    for row, values, length in zip(result, value_lists, lengths):
        row[:length] = np.array(values or (), info.dtype)
    return result.reshape(len(value_lists), max_length // inner_size, *inner_shape)


@frozen
class ParseExample(Descriptor):
    """(one record or a vector of them, *dense defaults).

    The outputs are the indices, values and shape of each sparse feature, then the dense features, and then the values
    and row splits of each ragged feature. The row splits of a scalar record are empty.
    """

    sparse: tuple[tuple[bytes, DType], ...] = ()
    dense: tuple[tuple[bytes, TensorInfo], ...] = ()
    ragged: tuple[tuple[bytes, DType], ...] = ()

    def infer(self, records: TensorInfo, *defaults: TensorInfo) -> list[TensorInfo]:
        check_kind(records, "O", "the records")
        require((records.rank or 0) < 2, f"the records must be a scalar or a vector, not {records}")
        dtypes = [info.dtype for _, info in self.dense]
        require(dtypes == [default.dtype for default in defaults], "each dense feature needs a default of its dtype")
        for dtype in (*dtypes, *[dtype for _, dtype in self.sparse + self.ragged]):
            require(dtype in _DTYPE_LABELS, f"a feature holds strings, float32 or int64, not {get_dtype_name(dtype)}")
        rank = None if records.rank is None else records.rank + 1
        infos = [info for _, dtype in self.sparse for info in create_sparse_infos(dtype, rank)]
        for key, info in self.dense:
            if info.shape is None or None in info.shape[1:]:
                raise Error(f"only the first dimension of the feature {key!r} may be dynamic, but it is {info}")
            infos.append(info.with_shape(None if records.shape is None else (*records.shape, *info.shape)))
        return infos + [TensorInfo((None,), part) for _, dtype in self.ragged for part in (dtype, INT64)]

    def evaluate(self, records: Array, *defaults: Array) -> list[Array]:
        examples = [_decode_record(record, index) for index, record in enumerate(records.flat)]
        results, dropped_axis_count = [], 1 - records.ndim
        for key, dtype in self.sparse:
            coordinates, values, shape = convert_rows_to_sparse(_collect_rows(examples, key, dtype), dtype)
            results += [coordinates[:, dropped_axis_count:], values, shape[dropped_axis_count:]]
        for (key, info), default in zip(self.dense, defaults):
            batch = _build_dense_feature(key, _collect_values(examples, key, info.dtype), info, default)
            results.append(batch.reshape(batch.shape[dropped_axis_count:]))
        for key, dtype in self.ragged:
            coordinates, values, _ = convert_rows_to_sparse(_collect_rows(examples, key, dtype), dtype)
            results += [values, coordinates[:, 0].searchsorted(np.arange((len(examples) + 1) * records.ndim))]
        return results
