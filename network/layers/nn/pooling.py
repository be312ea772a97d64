"""Pooling of channels-last images. Padding is excluded from every window."""

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any, ClassVar, Literal

import numpy as np

from ...frozen import frozen
from ...graph.dtypes import INT64, Array, DType, get_compute_dtype, get_dtype_kind
from ...graph.ir import Descriptor, RoundingEffect, Slot
from ...graph.tensor_info import Shape, TensorInfo, get_common_dtype, merge_shapes
from ...support.errors import Error, require
from ..builder import Builder
from ..common.padding import Padding, compute_output_sizes, create_zero_padding
from ..common.sliding_window import WindowGeometry


def get_lowest_value(dtype: DType) -> Any:
    """Return the lowest finite value of `dtype`, which is the maximum of an empty window."""
    if dtype.kind == "V":
        import ml_dtypes  # Slow to import, and needed only for bfloat16.

        return ml_dtypes.finfo(dtype).min
    return (np.finfo if dtype.kind == "f" else np.iinfo)(dtype).min


def _infer_pooled_shape(x: TensorInfo, window: Sequence[int], strides: Sequence[int], padding: Padding) -> Shape:
    if get_dtype_kind(x.dtype) not in "iuf":
        raise Error(f"pooling is not defined for {x.dtype}")
    batch, *sizes, channels = x.require_rank(len(strides) + 2, "the input")
    positions = compute_output_sizes(padding, sizes, window, strides, [1] * len(strides))
    if padding != "same" and any(max(pair) >= window_size for pair, window_size in zip(padding, window)):
        raise Error(f"the padding {padding} must be smaller than the window {window}")
    return batch, *positions, channels


def _resolve_geometry(x: Array, window: Sequence[int], strides: Sequence[int], padding: Padding) -> WindowGeometry:
    return WindowGeometry.resolve(x.shape[1:-1], window, strides, [1] * len(strides), padding)


@frozen
class Pool(Descriptor):
    """Max or average pooling. A maximum starts at the lowest finite value and ignores NaN; integer means truncate."""

    function: Literal["max", "average"]
    window: tuple[int, ...]
    strides: tuple[int, ...]
    padding: Padding

    allocates_output: ClassVar[bool] = True
    batchable_inputs: ClassVar[slice] = slice(1)

    def infer(self, x: TensorInfo) -> TensorInfo:
        require(self.function in ("max", "average"), f"function must be 'max' or 'average', not {self.function!r}")
        return x.with_shape(_infer_pooled_shape(x, self.window, self.strides, self.padding))

    def evaluate(self, x: Array) -> Array:
        dtype, geometry = x.dtype, _resolve_geometry(x, self.window, self.strides, self.padding)
        if self.function == "max":
            x = x.astype(get_compute_dtype(dtype), copy=False)
            return _reduce_separably(np.fmax, get_lowest_value(dtype), x, geometry).astype(dtype, copy=False)
        is_integer = dtype.kind in "iu"
        sums = _reduce_separably(
            np.add, 0, x.astype(INT64 if is_integer else get_compute_dtype(dtype), copy=False), geometry
        )
        lengths = [stops - starts for starts, stops in map(geometry.compute_extents, range(len(self.window)))]
        counts = reduce(np.multiply.outer, lengths)[..., None].astype(sums.dtype)
        means = np.sign(sums) * (np.abs(sums) // counts) if is_integer else np.divide(sums, counts, out=sums)
        return np.asarray(means, dtype)

    def count_flops(self, output: TensorInfo, *inputs: TensorInfo) -> int:
        return math.prod((*output.sizes, *map(min, self.window, inputs[0].sizes[1:])))

    @property
    def rounding_effect(self) -> RoundingEffect:
        return RoundingEffect.MASKS if self.function == "average" else RoundingEffect.PROPAGATES


def _reduce_separably(combine: np.ufunc, initial_value: Any, x: Array, geometry: WindowGeometry) -> Array:
    """Reduce `x` with `combine` one axis at a time, looping over filter taps or outputs, whichever are fewer."""
    for axis, output_size in enumerate(geometry.output_sizes):
        leading_axes = (slice(None),) * (axis + 1)
        result = np.full((*x.shape[: axis + 1], output_size, *x.shape[axis + 2 :]), initial_value, x.dtype)
        if output_size < geometry.window[axis]:
            for output_index, extent in enumerate(map(slice, *geometry.compute_extents(axis))):
                accumulator = result[(*leading_axes, slice(output_index, output_index + 1))]
                combine.reduce(
                    x[(*leading_axes, extent)], axis + 1, out=accumulator, keepdims=True, initial=initial_value
                )
        else:
            for _, output_region, input_region in geometry.iterate_axis_taps(axis):
                accumulator = result[(*leading_axes, output_region)]
                combine(accumulator, x[(*leading_axes, input_region)], out=accumulator)
        x = result
    return x


@frozen
class DynamicMaxPool(Descriptor):
    """(x, window, strides): max pooling whose `window` and `strides` are tensors with an entry for each axis of x."""

    same_padding: bool

    def infer(self, x: TensorInfo, window: TensorInfo, strides: TensorInfo) -> TensorInfo:
        if window.value is None or strides.value is None:
            return x.with_shape(x.shape and (x.shape[0], *[None] * (len(x.shape) - 1)))
        pool = self._create_pool(window.value, strides.value)
        shape = x.require_rank(len(pool.window) + 1, "the input")
        return x.with_shape(
            _infer_pooled_shape(x.with_shape((*shape, 1)), pool.window, pool.strides, pool.padding)[:-1]
        )

    def evaluate(self, x: Array, window: Array, strides: Array) -> Array:
        return self._create_pool(window, strides).evaluate(x[..., None])[..., 0]

    def simplify(self, builder: Builder, x: Slot, window: Slot, strides: Slot) -> Slot | None:
        if window.info.value is None or strides.info.value is None:
            return None
        if window.info.value[-1] != 1 or strides.info.value[-1] != 1:
            return None
        return builder.add(self._create_pool(window.info.value[:-1], strides.info.value[:-1]), x)

    def _create_pool(self, window: Array, strides: Array) -> Pool:
        if window.ndim != 1 or window.shape != strides.shape or len(window) < 2 or (window[0], strides[0]) != (1, 1):
            raise Error(f"the window {window} and the strides {strides} need an entry for each axis, 1 for the batch")
        padding: Padding = "same" if self.same_padding else create_zero_padding(len(window) - 1)
        return Pool("max", tuple(window[1:].tolist()), tuple(strides[1:].tolist()), padding)


@frozen
class _ArgMaxPoolBase(Descriptor):
    window: tuple[int, ...]
    strides: tuple[int, ...]
    padding: Padding

    def _find_maxima(self, x: Array) -> tuple[Array, Array]:
        geometry = _resolve_geometry(x, self.window, self.strides, self.padding)
        shape = (len(x), *geometry.output_sizes, x.shape[-1])
        flat_indices = np.arange(x.size, dtype=INT64).reshape(x.shape)
        maxima, max_indices = np.zeros(shape, x.dtype), np.full(shape, -1, INT64)
        for _, output_region, input_region in geometry.iterate_taps():
            is_new_maximum = (x[input_region] > maxima[output_region]) | (max_indices[output_region] < 0)
            np.copyto(maxima[output_region], x[input_region], where=is_new_maximum)
            np.copyto(max_indices[output_region], flat_indices[input_region], where=is_new_maximum)
        return maxima, max_indices


@frozen
class ArgMaxPool(_ArgMaxPoolBase):
    """The first maximum of each window, and its flat index in the batch (`include_batch_in_index`) or image."""

    include_batch_in_index: bool

    def infer(self, x: TensorInfo) -> tuple[TensorInfo, TensorInfo]:
        shape = _infer_pooled_shape(x, self.window, self.strides, self.padding)
        return x.with_shape(shape), TensorInfo(shape, INT64)

    def evaluate(self, x: Array) -> tuple[Array, Array]:
        maxima, flat_indices = self._find_maxima(x)
        return maxima, flat_indices if self.include_batch_in_index else flat_indices % math.prod(x.shape[1:])


@frozen
class MaxUnpool(_ArgMaxPoolBase):
    """(x, values): the gradient of max pooling. Each value is added at the first maximum of its window of x."""

    def infer(self, x: TensorInfo, values: TensorInfo) -> TensorInfo:
        shape = _infer_pooled_shape(x, self.window, self.strides, self.padding)
        merge_shapes(shape, values.shape, "the shapes of the pooled input and of the gradient")
        return TensorInfo(x.shape, get_common_dtype(x, values))

    def evaluate(self, x: Array, values: Array) -> Array:
        result = np.zeros(x.size, x.dtype)
        np.add.at(result, self._find_maxima(x)[1].ravel(), values.ravel())
        return result.reshape(x.shape)
