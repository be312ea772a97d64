"""Layers that change a tensor's shape without reordering its elements, and layers that compute shapes and ranges."""

import math
from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from ...frozen import frozen
from ...graph.dtypes import INT64, STRING, Array, DType, get_compute_dtype, get_dtype_kind
from ...graph.ir import Descriptor, Slot
from ...graph.symbolic import are_identical, is_symbolic
from ...graph.tensor_info import (
    Shape,
    Size,
    TensorInfo,
    broadcast_shapes,
    format_shape,
    get_common_dtype,
    normalize_axis,
)
from ...support.arithmetic import ceil_divide
from ...support.errors import Error
from ..builder import Builder
from ..common.parameters import check_kind, create_dynamic_shape, is_fully_known, read_scalar, read_vector


def get_zero_value(dtype: DType) -> Array:
    """Return the zero scalar of `dtype`: 0, False or the empty string."""
    return np.array(b"" if dtype == STRING else 0, dtype)


def add_reshape(builder: Builder, x: Slot, sizes: Sequence[int]) -> Slot:
    """Reshape `x` to `sizes`, which must all be static."""
    return x if are_identical(x.info.shape, sizes) else builder.add(Reshape(), x, builder.constant(sizes, INT64))


def simplify_to_reshape(builder: Builder, x: Slot, output: TensorInfo) -> Slot | None:
    """Replace a layer that preserves element order with a Reshape, if `x` and `output` have static shapes."""
    return add_reshape(builder, x, output.sizes) if x.info.is_static and output.is_static else None


@frozen
class Reshape(Descriptor):
    """Reshape `x` in row-major order. One entry of `shape` may be -1, and is inferred from the element count."""

    data_movement_inputs: ClassVar[slice] = slice(1)
    batchable_inputs: ClassVar[slice] = slice(1)
    takes_output_shape: ClassVar[bool] = True

    def infer(self, x: TensorInfo, shape: TensorInfo) -> TensorInfo:
        sizes = read_vector(shape, "the new shape")
        if sizes is None:
            return x.with_shape(None)
        if x.is_static and is_fully_known(sizes):
            return x.with_shape(resolve_reshape(x.sizes, sizes))
        return x.with_shape([None if size == -1 else size for size in sizes])

    def evaluate(self, x: Array, shape: Array) -> Array:
        sizes = shape.ravel().tolist()
        return x.reshape(sizes if x.size else resolve_reshape(x.shape, sizes))

    def simplify(self, builder: Builder, x: Slot, shape: Slot) -> Slot | None:
        if not x.info.is_static or not shape.info.is_known:
            return None
        sizes = self.infer(x.info, shape.info).sizes
        if isinstance(x.layer.descriptor, Reshape) and x.layer.is_static:
            return add_reshape(builder, x.layer.inputs[0], sizes)
        return x if are_identical(sizes, x.info.shape) else None


def resolve_reshape(old_shape: Sequence[int], new_shape: Sequence[int]) -> Sequence[int]:
    """Return `new_shape` with its -1 resolved. If both shapes contain a 0, their nonzero sizes determine it."""
    if new_shape.count(-1) > 1 or any(size < -1 for size in new_shape):
        raise Error(f"the new shape may have one -1 and no other negative size, but is {format_shape(new_shape)}")
    sizes = new_shape
    if -1 in new_shape:
        element_count = math.prod([size for size in old_shape if size or 0 not in new_shape])
        inferred_size = element_count // math.prod([size for size in new_shape if size > 0])
        sizes = [inferred_size if size == -1 else size for size in new_shape]
    if math.prod(sizes) != math.prod(old_shape):
        raise Error(
            f"cannot reshape the {math.prod(old_shape)} elements of shape {format_shape(old_shape)} "
            f"to shape {format_shape(new_shape)}"
        )
    return sizes


@frozen
class ExpandDims(Descriptor):
    """Insert an axis of size 1. A negative `axis` counts from the end of the output shape."""

    data_movement_inputs: ClassVar[slice] = slice(1)

    def infer(self, x: TensorInfo, axis: TensorInfo) -> TensorInfo:
        axis_index = read_scalar(axis, "the axis")
        if x.shape is None or axis_index is None:
            return x.with_shape(create_dynamic_shape(None if x.shape is None else len(x.shape) + 1))
        axis_index = normalize_axis(axis_index, len(x.shape) + 1)
        return x.with_shape((*x.shape[:axis_index], 1, *x.shape[axis_index:]))

    def evaluate(self, x: Array, axis: Array) -> Array:
        return np.expand_dims(x, axis.item())

    def simplify(self, builder: Builder, x: Slot, axis: Slot) -> Slot | None:
        return simplify_to_reshape(builder, x, self.infer(x.info, axis.info))


@frozen
class Squeeze(Descriptor):
    """Remove `axes`, which must have size 1. If `axes` is empty, remove every axis of size 1."""

    axes: tuple[int, ...]

    data_movement_inputs: ClassVar[slice] = slice(1)

    def infer(self, x: TensorInfo) -> TensorInfo:
        if x.shape is None or not (self.axes or x.is_static):
            return x.with_shape(None)
        return x.with_shape(self._compute_output_shape(x.shape))

    def evaluate(self, x: Array) -> Array:
        return x.squeeze(tuple({axis % x.ndim for axis in self.axes}) or None)

    def simplify(self, builder: Builder, x: Slot) -> Slot | None:
        return simplify_to_reshape(builder, x, self.infer(x.info))

    def _compute_output_shape(self, shape: Shape) -> list[Size]:
        axes = {normalize_axis(axis, len(shape)) for axis in self.axes}
        for axis in axes:
            if shape[axis] not in (1, None):
                raise Error(f"cannot squeeze axis {axis} of shape {format_shape(shape)}: its size must be 1")
        return [size for axis, size in enumerate(shape) if (axis not in axes if axes else size != 1)]


@frozen
class BroadcastTo(Descriptor):
    data_movement_inputs: ClassVar[slice] = slice(1)
    batchable_inputs: ClassVar[slice] = slice(1)
    takes_output_shape: ClassVar[bool] = True

    def infer(self, x: TensorInfo, shape: TensorInfo) -> TensorInfo:
        output = x.with_shape(read_vector(shape, "the shape"))
        if x.shape is not None and output.shape is not None:
            size_pairs = zip(reversed(x.shape), reversed(output.shape))
            is_broadcastable = all(old in (1, None, new) or new is None for old, new in size_pairs)
            if len(x.shape) > len(output.shape) or not is_broadcastable:
                raise Error(f"the shape {format_shape(x.shape)} does not broadcast to {format_shape(output.shape)}")
        return output

    def evaluate(self, x: Array, shape: Array) -> Array:
        return np.broadcast_to(x, shape.ravel().tolist())

    def simplify(self, builder: Builder, x: Slot, shape: Slot) -> Slot | None:
        output = self.infer(x.info, shape.info)
        return simplify_to_reshape(builder, x, output) if output.size == x.info.size else None


@frozen
class BroadcastShapes(Descriptor):
    """Compute the broadcast of the shape vectors `a` and `b`."""

    def infer(self, a: TensorInfo, b: TensorInfo) -> TensorInfo:
        shapes = [a.with_shape(read_vector(sizes, "a shape")).shape for sizes in (a, b)]
        shape = broadcast_shapes(*shapes)
        return TensorInfo((None if shape is None else len(shape),), get_common_dtype(a, b), partial=shape)

    def evaluate(self, a: Array, b: Array) -> Array:
        return np.array(np.broadcast_shapes(a.ravel().tolist(), b.ravel().tolist()), a.dtype)


@frozen
class Range(Descriptor):
    """Generate the sequence from `start` to `limit` (exclusive) in increments of `step`, which may be negative."""

    def infer(self, start: TensorInfo, limit: TensorInfo, step: TensorInfo) -> TensorInfo:
        check_kind(start, "iuf", "a range")
        for info in (start, limit, step):
            if info.size not in (1, None):
                raise Error(f"the start, limit and step of a range must be scalars, but one is {info}")
        values = [
            np.array(info.partial, object) if info.value is None else info.value
            for info in (start, limit, step)
            if info.is_known
        ]
        length = _compute_range_length(*values) if len(values) == 3 else None
        return TensorInfo((length,), get_common_dtype(start, limit, step))

    def evaluate(self, start: Array, limit: Array, step: Array) -> Array:
        indices = np.arange(_compute_range_length(start, limit, step), dtype=get_compute_dtype(start.dtype))
        return np.asarray(start.reshape(()) + indices * step.reshape(()), start.dtype)


def _compute_range_length(start: Array, limit: Array, step: Array) -> int:
    begin, end, delta = start.item(), limit.item(), step.item()
    is_finite = is_symbolic(begin, end, delta) or math.isfinite(end - begin + delta)
    if not (delta and (begin <= end if delta > 0 else begin >= end) and is_finite):
        raise Error(f"a range with start {begin} and step {delta} does not reach the limit {end}")
    if get_dtype_kind(start.dtype) == "f":
        # Divide in the inputs' precision: its rounding decides whether an element just below `limit` is included.
        return math.ceil(float(((limit - start) / step).item()))
    return ceil_divide(end - begin, delta)


@frozen
class Bitcast(Descriptor):
    """Reinterpret the bytes of `x` as `dtype`. A narrower dtype appends an axis; a wider one removes the last axis."""

    dtype: DType

    def infer(self, x: TensorInfo) -> TensorInfo:
        if not {get_dtype_kind(x.dtype), get_dtype_kind(self.dtype)} <= set("biufc"):
            raise Error(f"cannot bitcast {x.dtype} to {self.dtype}: both dtypes must be numeric or boolean")
        input_bytes, output_bytes = x.dtype.itemsize, self.dtype.itemsize
        if x.shape is None or input_bytes == output_bytes:
            return x.with_dtype(self.dtype)
        if input_bytes > output_bytes:
            return TensorInfo((*x.shape, input_bytes // output_bytes), self.dtype)
        last_size = output_bytes // input_bytes
        if not x.shape or x.shape[-1] not in (last_size, None):
            raise Error(f"a bitcast to {self.dtype} requires a last axis of size {last_size}, but the input is {x}")
        return TensorInfo(x.shape[:-1], self.dtype)

    def evaluate(self, x: Array) -> Array:
        return x.ravel().view(self.dtype).reshape(self.infer(TensorInfo.from_value(x)).sizes)

    def simplify(self, builder: Builder, x: Slot) -> Slot | None:
        return x if x.info.dtype == self.dtype else None
