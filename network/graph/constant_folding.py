"""Computes values at build time: constants, and the known elements of shape vectors."""

from collections.abc import Sequence
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from ..support.forking import defer_forks
from ..support.limits import get_current_limits
from .dtypes import BOOL, INT64, Array
from .ir import Descriptor, Slot
from .source_ops import Constant, derive_cache_key
from .symbolic import is_symbolic
from .tensor_info import MAX_RANK, TensorInfo

_ALWAYS_FOLDED_BYTES = 1 << 20
_MAX_GROWTH_FACTOR = 8
"""A result is folded if it is at most this many times as large as its inputs, or at most `_ALWAYS_FOLDED_BYTES`."""

_folded_constants: WeakValueDictionary[bytes, Constant] = WeakValueDictionary()
"""Folded constants by cache key, so that the specializations of a network share them while any is alive."""


def normalize_results(evaluated: Any) -> list[Any]:
    """Return the result of `Descriptor.evaluate` as a list, with scalars converted to arrays."""
    results = evaluated if isinstance(evaluated, (tuple, list)) else (evaluated,)
    return [
        np.asarray(x) if isinstance(x, np.generic) else np.array(x, object) if type(x) is bytes else x for x in results
    ]


def fold_constants(
    descriptor: Descriptor, inputs: Sequence[Slot], infos: Sequence[TensorInfo]
) -> list[Constant] | None:
    """Return the outputs if all `inputs` are constants. If evaluation fails, return None: a run reports the error."""
    sources = [slot.layer.descriptor for slot in inputs if isinstance(slot.layer.descriptor, Constant)]
    if len(sources) < len(inputs) or not (descriptor.is_pure and descriptor.is_foldable) or descriptor.has_effect:
        return None
    if any(is_symbolic(*info.shape or ()) for info in infos):
        return None
    input_bytes = sum(source.value.nbytes for source in sources)
    max_bytes = min(max(_ALWAYS_FOLDED_BYTES, _MAX_GROWTH_FACTOR * input_bytes), get_current_limits().tensor_bytes)
    if sum(info.nbytes for info in infos) > max_bytes:
        return None
    keys = [derive_cache_key((descriptor, index), *sources) for index in range(len(infos))]
    cached = [constant for key in keys if (constant := _folded_constants.get(key)) is not None]
    if len(cached) == len(keys):
        return cached
    try:
        with defer_forks(), np.errstate(all="ignore"):
            values = normalize_results(descriptor.evaluate(*[source.value for source in sources]))
    except Exception:
        return None
    if not all(isinstance(value, np.ndarray) for value in values):
        return None
    constants = [Constant.from_array(value, key) for value, key in zip(values, keys)]
    _folded_constants.update(zip(keys, constants))
    return constants


def propagate_partial_values(
    descriptor: Descriptor, inputs: Sequence[TensorInfo], infos: tuple[TensorInfo, ...]
) -> tuple[TensorInfo, ...]:
    """Propagate partially known shape vectors through data movement, and symbolic ones through arithmetic too."""
    if len(infos) == 1 and any(info.partial for info in inputs) and (output := _fold_sizes(descriptor, inputs, *infos)):
        return (output,)
    if descriptor.data_movement_inputs is None or not infos or not all(map(_is_shape_like, infos)):
        return infos
    data_indices = range(len(inputs))[descriptor.data_movement_inputs]
    arrays = [_to_object_array(info) if index in data_indices else info.value for index, info in enumerate(inputs)]
    if any(array is None for array in arrays):
        return infos
    try:
        results = descriptor.evaluate(*arrays)
    except Exception:
        return infos
    results = results if isinstance(results, (tuple, list)) else (results,)
    return tuple(
        TensorInfo.from_elements(np.asarray(result, object).flat, info.sizes, info.dtype)
        for info, result in zip(infos, results)
    )


def _fold_sizes(descriptor: Descriptor, inputs: Sequence[TensorInfo], output: TensorInfo) -> TensorInfo | None:
    """Return the result of integer arithmetic on symbolic sizes, unless it would overflow the dtype of `output`."""
    if not all(info.is_known and (info.dtype == BOOL or _is_shape_like(info)) for info in inputs):
        return None
    if not _is_shape_like(output.with_dtype(INT64) if output.dtype == BOOL else output):
        return None
    arrays = [
        np.array(info.partial, object).reshape(info.sizes) if info.value is None else info.value.astype(object)
        for info in inputs
    ]
    if (result := descriptor.evaluate_sizes(*arrays)) is None:
        return None
    elements = list(np.asarray(result, object).flat)
    if output.dtype != BOOL and not all(
        np.iinfo(output.dtype).min <= x <= np.iinfo(output.dtype).max for x in elements
    ):
        return None
    return TensorInfo.from_elements(elements, output.sizes, output.dtype)


def _is_shape_like(info: TensorInfo) -> bool:
    return (
        info.dtype.kind == "i"
        and info.is_static
        and not is_symbolic(*info.sizes)
        and 0 < info.nbytes <= 2 * MAX_RANK * info.dtype.itemsize
    )


def _to_object_array(info: TensorInfo) -> Array | None:
    return np.array(info.get_known_elements(), object).reshape(info.sizes) if _is_shape_like(info) else None
