"""Lookup tables. A table is two tensors, its keys and its values, so it is saved and shared like any weights."""

from collections.abc import Callable
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from ...frozen import frozen
from ...graph.dtypes import INT64, Array
from ...graph.ir import Compiler, Descriptor
from ...graph.tensor_info import TensorInfo, get_common_dtype, merge_sizes
from ...support.errors import require


class _KeyIndex:
    def __init__(self, keys: Array) -> None:
        self.keys, self.row_by_key = keys, _build_key_index(keys)


_key_indexes: WeakValueDictionary[int, _KeyIndex] = WeakValueDictionary()
"""Keyed by `id(keys)`, so that the programs for all input shapes share one index of a table."""


@frozen
class LookupTableFind(Descriptor):
    """(keys, values, queries, default) -> the value of each query. Of duplicate keys, the last is used."""

    def infer(self, keys: TensorInfo, values: TensorInfo, queries: TensorInfo, default: TensorInfo) -> TensorInfo:
        get_common_dtype(keys, queries)
        get_common_dtype(values, default)
        (key_count,) = keys.require_rank(1, "the keys")
        if values.shape is None:
            return values
        require(values.shape, "the values must have one row for each key")
        merge_sizes(key_count, values.shape[0], "the counts of keys and of values")
        return values.with_shape(None if queries.shape is None else (*queries.shape, *values.shape[1:]))

    def evaluate(self, keys: Array, values: Array, queries: Array, default: Array) -> Array:
        return _find_values(_build_key_index(keys), values, queries, default)

    def prepare(self, compile: Compiler) -> Callable[..., Any]:
        retained_index: _KeyIndex | None = None

        def run_lookup(keys: Array, *other_inputs: Array) -> Array:
            nonlocal retained_index
            # Only a constant, which is read-only, is guaranteed to hold the same keys as on the previous run.
            if keys.flags.writeable:
                return self.evaluate(keys, *other_inputs)
            retained_index = index = _key_indexes.get(id(keys)) or _key_indexes.setdefault(id(keys), _KeyIndex(keys))
            return _find_values(index.row_by_key, *other_inputs)

        return run_lookup


@frozen
class LookupTableSize(Descriptor):
    """The number of distinct keys."""

    def infer(self, keys: TensorInfo) -> TensorInfo:
        keys.require_rank(1, "the keys")
        return TensorInfo((), INT64)

    def evaluate(self, keys: Array) -> Array:
        return np.array(len(_build_key_index(keys)), INT64)


@frozen
class LookupTableRemove(Descriptor):
    """(keys, values, removed keys) -> the keys and values of the remaining entries."""

    def infer(self, keys: TensorInfo, values: TensorInfo, removed: TensorInfo) -> list[TensorInfo]:
        get_common_dtype(keys, removed)
        (key_count,) = keys.require_rank(1, "the keys")
        if values.shape is None:
            return [keys.with_shape((None,)), values]
        require(values.shape, "the values must have one row for each key")
        merge_sizes(key_count, values.shape[0], "the counts of keys and of values")
        return [keys.with_shape((None,)), values.with_shape((None, *values.shape[1:]))]

    def evaluate(self, keys: Array, values: Array, removed: Array) -> list[Array]:
        removed_keys = set(removed.ravel().tolist())
        is_kept = np.array([key not in removed_keys for key in keys.tolist()], bool)
        return [keys[is_kept], values[is_kept]]


def _build_key_index(keys: Array) -> dict[Any, int]:
    return dict(zip(keys.tolist(), range(len(keys))))


def _find_values(row_by_key: dict[Any, int], values: Array, queries: Array, default: Array) -> Array:
    rows = np.array([row_by_key.get(query, -1) for query in queries.ravel().tolist()], np.int64).reshape(queries.shape)
    result = np.array(np.broadcast_to(default, queries.shape + values.shape[1:]))
    result[rows >= 0] = values[rows[rows >= 0]]
    return result
