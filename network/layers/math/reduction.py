"""Layers that reduce or accumulate elements along axes."""

import math
from typing import Any, ClassVar

import numpy as np

from ...frozen import frozen
from ...graph.dtypes import FLOAT32, FLOAT64, INT32, INT64, Array, DType, get_compute_dtype, get_dtype_kind
from ...graph.ir import Descriptor, RoundingEffect, Slot
from ...graph.tensor_info import TensorInfo, format_shape, normalize_axis
from ...support.errors import Error
from ..builder import Builder
from ..common.parameters import (
    check_choice,
    check_kind,
    create_dynamic_shape,
    is_fully_known,
    normalize_axes,
    read_scalar,
    replace_axis,
)
from ..functions import FLOATS, NUMBERS, REALS
from ..tensor.shapes import simplify_to_reshape

COMBINERS: dict[str, tuple[np.ufunc, str]] = {
    "sum": (np.add, NUMBERS),
    "mean": (np.add, NUMBERS),
    "prod": (np.multiply, NUMBERS),
    "max": (np.maximum, REALS),
    "min": (np.minimum, REALS),
    "all": (np.logical_and, "b"),
    "any": (np.logical_or, "b"),
}
"""The binary ufunc of each reduction, and the dtype kinds that it accepts."""

_CUMULATIVE_COMBINERS = {"sum": COMBINERS["sum"], "prod": COMBINERS["prod"], "logsumexp": (np.logaddexp, FLOATS)}
_MAX_FLOAT32_TERM_COUNT = 1 << 14
"""Longer sums accumulate in float64, because the rounding error of a sequential float32 sum becomes significant."""


def get_identity(function: str, dtype: DType) -> Any:
    """Return the identity element of the reduction `function`: its result for an empty input."""
    if function not in ("max", "min"):
        return COMBINERS[function][0].identity
    lowest, highest = (-np.inf, np.inf) if get_dtype_kind(dtype) == "f" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return lowest if function == "max" else highest


def divide_sums(sums: Array, counts: Any) -> Any:
    """Return `sums / counts`. Integer quotients are truncated toward zero."""
    if sums.dtype.kind not in "iu":
        return sums / np.asarray(counts, sums.dtype)
    divisors = np.maximum(counts, 1).astype(sums.dtype)
    return (sums - np.fmod(sums, divisors)) // divisors


@frozen
class Reduce(Descriptor):
    """Reduce `x` along `axes`. With empty `axes`, the layer is the identity.

    `simplify` makes constant axes non-negative and ascending once the rank is known.
    """

    function: str
    keep_dims: bool = False

    batchable_inputs: ClassVar[slice] = slice(1)

    def infer(self, x: TensorInfo, axes: TensorInfo) -> TensorInfo:
        check_choice(self.function, COMBINERS, "a reduction")
        check_kind(x, COMBINERS[self.function][1], f"the input of {self.function}")
        axis_indices = axes.get_known_elements()
        if x.shape is not None and is_fully_known(axis_indices):
            return x.with_shape(self._compute_output_shape(x.shape, normalize_axes(axis_indices, len(x.shape))))
        if self.keep_dims or x.shape is None or axis_indices is None:
            return x.with_shape(create_dynamic_shape(x.rank if self.keep_dims else None))
        if len(axis_indices) > len(x.shape):
            raise Error(f"{len(axis_indices)} axes are too many for the shape {format_shape(x.shape)}")
        return x.with_shape(create_dynamic_shape(len(x.shape) - len(axis_indices)))

    def evaluate(self, x: Array, axes: Array) -> Array:
        axis_indices, dtype = normalize_axes(axes.ravel().tolist(), x.ndim), x.dtype
        x = x.astype(get_compute_dtype(dtype), copy=False)
        if self.function == "mean":
            widened = x.astype(f"{dtype.kind}8") if dtype.kind in "iu" else x
            term_count = math.prod([x.shape[axis] for axis in axis_indices])
            result = divide_sums(_compute_sum(widened, axis_indices), term_count)
        elif self.function == "sum":
            result = _compute_sum(x, axis_indices)
        else:
            identity = get_identity(self.function, x.dtype)
            result = COMBINERS[self.function][0].reduce(x, axis_indices, x.dtype, initial=identity)
        return np.asarray(result).astype(dtype, copy=False).reshape(self._compute_output_shape(x.shape, axis_indices))

    def evaluate_sizes(self, x: Array, axes: Array) -> Any:
        return None if self.function == "mean" else COMBINERS[self.function][0].reduce(x, tuple(axes.flat))

    def simplify(self, builder: Builder, x: Slot, axes: Slot) -> Slot | None:
        axis_indices, shape = axes.info.get_known_elements(), x.info.shape
        if axis_indices == ():
            return x
        if shape is None or not is_fully_known(axis_indices):
            return None
        normalized_axes = normalize_axes(axis_indices, len(shape))
        if is_fully_known(shape) and all(shape[axis] == 1 for axis in normalized_axes):
            return simplify_to_reshape(builder, x, self.infer(x.info, axes.info))
        if normalized_axes == axis_indices and axes.info.rank == 1:
            return None
        return builder.add(self, x, np.array(normalized_axes, INT32))

    def count_flops(self, output: TensorInfo, *inputs: TensorInfo) -> int:
        return inputs[0].size or 0

    def _compute_output_shape(self, shape: tuple[Any, ...], axes: tuple[int, ...]) -> list[Any]:
        return [1 if axis in axes else size for axis, size in enumerate(shape) if self.keep_dims or axis not in axes]

    @property
    def rounding_effect(self) -> RoundingEffect:
        return RoundingEffect.MASKS if self.function in ("sum", "mean") else RoundingEffect.PROPAGATES


def _compute_sum(x: Array, axes: tuple[int, ...]) -> Array:
    if x.dtype not in (FLOAT32, FLOAT64) or not axes or not x.size:
        return np.asarray(np.add.reduce(x, axes, x.dtype))
    term_count, inner_size = math.prod([x.shape[axis] for axis in axes]), math.prod(x.shape[axes[-1] + 1 :])
    if term_count > _MAX_FLOAT32_TERM_COUNT:
        return np.asarray(np.add.reduce(x, axes, FLOAT64))
    if axes[-1] - axes[0] >= len(axes) or not x.flags.c_contiguous:
        return np.asarray(np.add.reduce(x, axes))
    # A matrix product with ones is several times faster than numpy's reduction, whose inner loop is often short.
    ones = np.ones(term_count, x.dtype)
    if inner_size == 1:
        return np.asarray(x.reshape(-1, term_count) @ ones)
    return np.asarray(ones @ x.reshape(-1, term_count, inner_size))


@frozen
class ArgReduce(Descriptor):
    """Find the index of the first maximum or minimum along `axis`. NaN is ignored."""

    function: str
    dtype: DType = INT64

    batchable_inputs: ClassVar[slice] = slice(1)
    rounding_effect: ClassVar[RoundingEffect] = RoundingEffect.MASKS

    def infer(self, x: TensorInfo, axis: TensorInfo) -> TensorInfo:
        check_choice(self.function, ("max", "min"), "an index reduction")
        check_kind(x, REALS + "b", "the input")
        if self.dtype.kind not in "iu":
            raise Error(f"the index dtype must be an integer type, but is {self.dtype}")
        axis_index = read_scalar(axis, "the axis")
        if x.shape is None or axis_index is None:
            return TensorInfo(create_dynamic_shape(x.rank - 1 if x.rank else None), self.dtype)
        axis_index = normalize_axis(axis_index, len(x.shape))
        if x.shape[axis_index] == 0:
            raise Error(f"the reduction axis {axis_index} of shape {format_shape(x.shape)} has no elements")
        return TensorInfo(replace_axis(x.shape, axis_index), self.dtype)

    def evaluate(self, x: Array, axis: Array) -> Array:
        x = x.astype(get_compute_dtype(x.dtype), copy=False)
        if x.dtype.kind == "f" and np.isnan(x.max(initial=0)):
            x = np.where(np.isnan(x), get_identity(self.function, x.dtype), x)
        find_index = x.argmax if self.function == "max" else x.argmin
        return np.asarray(find_index(normalize_axis(axis.item(), x.ndim))).astype(self.dtype, copy=False)

    def count_flops(self, output: TensorInfo, *inputs: TensorInfo) -> int:
        return inputs[0].size or 0


@frozen
class CumulativeReduce(Descriptor):
    """Compute a cumulative reduction along `axis`. If `exclusive`, output `i` does not include input `i`."""

    function: str
    exclusive: bool = False
    reverse: bool = False

    def infer(self, x: TensorInfo, axis: TensorInfo) -> TensorInfo:
        check_choice(self.function, _CUMULATIVE_COMBINERS, "a cumulative reduction")
        check_kind(x, _CUMULATIVE_COMBINERS[self.function][1], f"the input of {self.function}")
        if (axis_index := read_scalar(axis, "the axis")) is not None and x.shape is not None:
            normalize_axis(axis_index, len(x.shape))
        return x

    def evaluate(self, x: Array, axis: Array) -> Array:
        combiner, axis_index = _CUMULATIVE_COMBINERS[self.function][0], normalize_axis(axis.item(), x.ndim)
        result = np.empty(x.shape, get_compute_dtype(x.dtype))
        terms, totals = (np.moveaxis(array, axis_index, 0)[:: -1 if self.reverse else 1] for array in (x, result))
        if self.exclusive:
            totals[:1] = combiner.identity
            terms, totals = terms[:-1], totals[1:]
        combiner.accumulate(terms.astype(result.dtype, copy=False), 0, result.dtype, totals)
        return result.astype(x.dtype, copy=False)
