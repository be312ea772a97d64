"""Layers that search a tensor: nonzero elements, top k, unique slices and insertion indices."""

import numpy as np

from ...frozen import frozen
from ...graph.dtypes import INT32, INT64, STRING, Array, DType, get_compute_dtype
from ...graph.ir import Descriptor
from ...graph.tensor_info import TensorInfo, get_common_dtype, merge_sizes, normalize_axis
from ...support.errors import Error
from ..common.parameters import (
    check_choice,
    check_kind,
    check_min_rank,
    create_dynamic_shape,
    read_count,
    read_scalar,
    replace_axis,
)
from ..functions import NUMBERS, REALS
from .indexing import flatten_leading_axes

_MAX_FULL_SORT_LENGTH = 128
"""Up to this row length, a full sort is faster than partitioning first."""


def _check_index_dtype(dtype: DType) -> None:
    if dtype.kind != "i":
        raise Error(f"the index dtype must be a signed integer type, but is {dtype}")


@frozen
class Nonzero(Descriptor):
    """Return the coordinates of each true or nonzero element, in row-major order."""

    def infer(self, x: TensorInfo) -> TensorInfo:
        check_kind(x, NUMBERS + "b", "the input")
        return TensorInfo((None, x.rank), INT64)

    def evaluate(self, x: Array) -> Array:
        return np.argwhere(x).astype(INT64, copy=False)


@frozen
class TopK(Descriptor):
    """Return the `k` largest or smallest elements along the last axis, and their indices.

    The most extreme element comes first. Equal elements keep their input order.
    """

    largest: bool = True
    dtype: DType = INT32

    def infer(self, x: TensorInfo, k: TensorInfo) -> tuple[TensorInfo, TensorInfo]:
        check_kind(x, REALS, "the input")
        check_min_rank(x, 1, "the input")
        _check_index_dtype(self.dtype)
        count, length = read_count(k, "k"), x.shape[-1] if x.shape else None
        if count is not None and length is not None and count > length:
            raise Error(f"k must be at most the row length {length}, but is {count}")
        values = x.with_shape(x.shape and (*x.shape[:-1], count))
        return values, values.with_dtype(self.dtype)

    def evaluate(self, x: Array, k: Array) -> tuple[Array, Array]:
        keys = flatten_leading_axes(x, x.ndim - 1).astype(get_compute_dtype(x.dtype), copy=False)
        if self.largest:
            keys = -keys if keys.dtype.kind == "f" else ~keys
        indices = _find_smallest_indices(keys, k.item()).reshape(*x.shape[:-1], k.item())
        return np.take_along_axis(x, indices, -1), indices.astype(self.dtype)


def _find_smallest_indices(keys: Array, k: int) -> Array:
    """Return the first `k` columns of a stable argsort of each row."""
    if keys.shape[1] > max(_MAX_FULL_SORT_LENGTH, 2 * k) and k:
        threshold = np.partition(keys, k - 1)[:, k - 1 : k]
        if not np.isnan(threshold).any():
            is_selected = keys <= threshold
            if np.count_nonzero(is_selected) > len(keys) * k:
                is_below, is_tied = keys < threshold, keys == threshold
                is_selected = is_below | (is_tied & (is_tied.cumsum(1) <= k - is_below.sum(1, keepdims=True)))
            columns = (np.flatnonzero(is_selected) % keys.shape[1]).reshape(-1, k)
            return np.take_along_axis(columns, np.take_along_axis(keys, columns, 1).argsort(kind="stable"), 1)
    return keys.argsort(kind="stable")[:, :k]


@frozen
class Unique(Descriptor):
    """Return the unique slices along `axis` in order of first occurrence, the inverse indices, and the counts.

    Each NaN is distinct.
    """

    dtype: DType = INT32

    def infer(self, x: TensorInfo, axis: TensorInfo) -> tuple[TensorInfo, ...]:
        _check_index_dtype(self.dtype)
        axis_index, shape, length = read_scalar(axis, "the axis"), create_dynamic_shape(x.rank), None
        if axis_index is not None and x.shape is not None:
            axis_index = normalize_axis(axis_index, len(x.shape))
            shape, length = replace_axis(x.shape, axis_index, None), x.shape[axis_index]
        return x.with_shape(shape), TensorInfo((length,), self.dtype), TensorInfo((None,), self.dtype)

    def evaluate(self, x: Array, axis: Array) -> tuple[Array, ...]:
        codes = x.astype(get_compute_dtype(x.dtype), copy=False)
        if x.ndim > 1 or x.dtype == STRING:
            codes = np.moveaxis(_encode_as_integers(codes), axis.item(), 0)
        _, first_indices, ranks, counts = np.unique(
            codes,
            return_index=True,
            return_inverse=True,
            return_counts=True,
            axis=0 if x.ndim > 1 else None,
            equal_nan=False,
        )
        order = first_indices.argsort()
        inverse_indices = order.argsort()[ranks.ravel()]
        return (
            x.take(first_indices[order], axis.item()),
            inverse_indices.astype(self.dtype),
            counts[order].astype(self.dtype),
        )


def _encode_as_integers(x: Array) -> Array:
    """Map the elements of `x` to integers that are equal if and only if the elements are."""
    codes: dict[object, int] = {}
    if x.dtype == STRING:
        return np.array([codes.setdefault(text, len(codes)) for text in x.flat], np.intp).reshape(x.shape)
    return np.unique(x, return_inverse=True, equal_nan=False)[1].reshape(x.shape)


@frozen
class SearchSorted(Descriptor):
    """Find the insertion index of each of `values[i]` in the sorted `rows[i]`, on `side` of any equal elements."""

    side: str
    dtype: DType = INT32

    def infer(self, rows: TensorInfo, values: TensorInfo) -> TensorInfo:
        check_choice(self.side, ("left", "right"), "the side")
        _check_index_dtype(self.dtype)
        get_common_dtype(rows, values)
        batch_size, length = values.require_rank(2, "the values")
        batch_size = merge_sizes(rows.require_rank(2, "the sorted input")[0], batch_size, "the numbers of rows")
        return TensorInfo((batch_size, length), self.dtype)

    def evaluate(self, rows: Array, values: Array) -> Array:
        indices = np.empty(values.shape, self.dtype)
        for index in range(len(rows) if values.size else 0):
            indices[index] = rows[index].searchsorted(values[index], "left" if self.side == "left" else "right")
        if self.side == "left":
            indices[values != values] = 0  # numpy sorts NaN last, but no element is less than it.
        return indices
