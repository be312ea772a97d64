"""Converts and validates the values that a caller feeds."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..graph.dtypes import STRING, Array, DType, get_dtype_kind, get_dtype_name
from ..graph.tensor_info import Shape, TensorInfo, are_shapes_compatible, format_shape
from ..support.errors import Error, suggest_names

_MAX_EXACT_INTEGER = np.float64(1 << 53)
"""Up to this magnitude, float64 holds every integer."""


def convert_feeds(
    feeds: Mapping[str, Any], input_infos: Mapping[str, TensorInfo], aliases: Mapping[str, str]
) -> dict[str, Array]:
    """Return `feeds` as arrays by input name, in the same order. A key of `feeds` is an input name or an alias."""
    arrays: dict[str, Array] = {}
    for key, value in feeds.items():
        name = key if key in input_infos else aliases.get(key, key)
        if name not in input_infos:
            hint = suggest_names(str(name), input_infos) or f"; its inputs are {list(input_infos)}"
            raise Error(f"the model has no input {name!r}{hint}")
        if name in arrays:
            raise Error(f"the input {name!r} is fed twice")
        arrays[name] = convert_feed(name, value, input_infos[name])
    return arrays


def convert_feed(name: str, value: Any, info: TensorInfo) -> Array:
    try:
        array = _convert_strings(value) if info.dtype == STRING else _convert_numbers(value, info.dtype)
    except (Error, ValueError, TypeError, OverflowError) as error:
        raise Error(f"input {name!r} takes {get_dtype_name(info.dtype)}: {error}") from error
    if info.shape is not None and not are_shapes_compatible(array.shape, info.shape):
        shapes = f"takes shape {format_shape(info.shape)}, but got {format_shape(array.shape)}"
        raise Error(f"input {name!r} {shapes}{_suggest_shape_fix(array.shape, info.shape)}")
    return array


def _convert_numbers(value: Any, dtype: DType) -> Array:
    """Convert `value` to `dtype`. A float may round to a narrower float; every other value must stay exact."""
    array = np.asarray(value)
    if array.dtype == dtype and isinstance(value, np.ndarray):
        return array
    source_kind, target_kind = get_dtype_kind(array.dtype), get_dtype_kind(dtype)
    if array.dtype == object and all(isinstance(item, int | float | np.integer | np.floating) for item in array.flat):
        array, source_kind = array.astype(np.float64), "f"  # It holds Python integers beyond 64 bits.
    if source_kind not in "biufc":
        raise Error(f"got {'text' if source_kind in 'SU' else 'values that are not numbers'}")
    with np.errstate(all="ignore"):
        converted = (array if target_kind == "c" else array.real).astype(dtype)
        if source_kind in "fc" and target_kind in "fc":
            is_lossy = np.isfinite(converted) != np.isfinite(array)
        elif source_kind in "iu" and target_kind in "fc":
            is_lossy = _find_inexact(array, converted)
        elif source_kind in "fc" and target_kind in "iu":
            is_lossy = _find_inexact(converted, array)
        else:
            is_lossy = converted != array
    if source_kind == "c" and target_kind != "c":
        is_lossy = is_lossy | (array.imag != 0)
    if is_lossy.any():
        raise Error(f"converting from {array.dtype} would lose the value {array[is_lossy].flat[0]}")
    if source_kind in "fc" and not (isinstance(value, np.ndarray | np.generic) and value.dtype != object):
        _check_promoted_integers(value, array, converted)
    return converted


def _find_inexact(integers: Array, floats: Array) -> Array:
    """Return the mask of unequal elements. A plain comparison would round 64-bit integers to float64 first."""
    wide = floats.real.astype(np.float64)
    overflows = wide >= float(np.iinfo(integers.dtype).max + 1)
    return np.asarray(overflows | (floats.real != integers) | (wide.astype(integers.dtype) != integers))


def _check_promoted_integers(value: Any, promoted: Array, converted: Array) -> None:
    """Check the integers in `value`, a list of mixed types that numpy has `promoted` to floats."""
    may_differ = (converted != promoted) | (np.abs(promoted) >= _MAX_EXACT_INTEGER)
    if (candidates := may_differ & (promoted.real == np.floor(promoted.real))).any():
        for item, result in zip(np.asarray(value, object)[candidates], converted[candidates].tolist()):
            if isinstance(item, int | np.integer) and int(item) != result:
                raise Error(f"converting would lose the value {item}")


def _convert_strings(value: Any) -> Array:
    array = np.array(value, STRING)
    for index, item in np.ndenumerate(array):
        if not isinstance(item, (str, bytes, bytearray)):
            raise Error(f"got {type(item).__name__}")
        array[index] = item.encode() if isinstance(item, str) else bytes(item)
    return array


def _suggest_shape_fix(actual: Shape, expected: Shape) -> str:
    """Return a hint if a missing batch axis or the channel order explains the mismatch, and else an empty string."""
    hints = []
    if len(actual) + 1 == len(expected):
        actual = (1, *actual)
        hints.append("add a batch axis with x[None]")
    if len(actual) == len(expected) > 2 and not are_shapes_compatible(actual, expected):
        if are_shapes_compatible(transposed := (actual[0], *actual[2:], actual[1]), expected):
            hints.append("the model expects channels last: use np.moveaxis(x, 1, -1)")
        elif are_shapes_compatible(transposed := (actual[0], actual[-1], *actual[1:-1]), expected):
            hints.append("the model expects channels first: use np.moveaxis(x, -1, 1)")
        actual = transposed
    return f"; {', and then '.join(hints)}" if hints and are_shapes_compatible(actual, expected) else ""
