"""Layers that gather elements by a tensor of indices, or convert indices to another representation."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from ...frozen import frozen
from ...graph.dtypes import Array
from ...graph.ir import Descriptor, Slot
from ...graph.tensor_info import TensorInfo, format_shape, get_common_dtype, merge_shapes, merge_sizes, normalize_axis
from ...support.errors import Error, require
from ..builder import Builder
from ..common.parameters import check_kind, check_min_rank, check_scalar, normalize_axes, read_count
from .shapes import add_reshape, get_zero_value
from .slicing import add_axis_slice, slice_indices


def check_indices(indices: Array, size: int, argument_name: str = "index") -> None:
    """Raise Error unless all `indices` are in [0, `size`). Negative indices do not wrap around."""
    if indices.size:
        extremes = (indices.item(),) if indices.size == 1 else (indices.min(), indices.max())
        for index in extremes:
            if not 0 <= index < size:
                raise Error(f"{argument_name} {index} is out of range: it must be at least 0 and less than {size}")


def ravel_coordinates(coordinates: Array, shape: tuple[int, ...]) -> Array:
    """Convert each vector along the last axis of `coordinates` to a flat index into the leading axes of `shape`."""
    flat_indices = np.zeros(coordinates.shape[:-1], np.intp)
    for column, size in zip(np.moveaxis(coordinates, -1, 0), shape):
        check_indices(column, size)
        flat_indices *= size
        flat_indices += column.astype(np.intp, copy=False)
    return flat_indices


def is_in_bounds(coordinates: Array, shape: tuple[int, ...]) -> Array:
    return np.asarray(((coordinates >= 0) & (coordinates < shape[: coordinates.shape[-1]])).all(-1))


def flatten_leading_axes(x: Array, axis_count: int) -> Array:
    """Merge the first `axis_count` axes of `x` into one."""
    return x.reshape(math.prod(x.shape[:axis_count]), *x.shape[axis_count:])


def infer_gather_nd_shape(x: TensorInfo, coordinates: TensorInfo) -> TensorInfo:
    """Infer the result of selecting one slice of `x` for each vector along the last axis of `coordinates`."""
    check_kind(coordinates, "iu", "indices")
    check_min_rank(coordinates, 1, "the indices")
    if x.shape is None or coordinates.shape is None or (index_depth := coordinates.shape[-1]) is None:
        return x.with_shape(None)
    if index_depth > len(x.shape):
        raise Error(f"an index of {index_depth} coordinates is too long for the shape {format_shape(x.shape)}")
    return x.with_shape((*coordinates.shape[:-1], *x.shape[index_depth:]))


@frozen
class Gather(Descriptor):
    """Select `indices` along `axis` of `x`. The first `batch_dims` axes of both inputs are batch axes.

    `simplify` makes both fields non-negative once the ranks are known.
    """

    axis: int
    batch_dims: int = 0

    data_movement_inputs: ClassVar[slice] = slice(1)
    batchable_inputs: ClassVar[slice] = slice(None)

    def infer(self, x: TensorInfo, indices: TensorInfo) -> TensorInfo:
        check_kind(indices, "iu", "indices")
        if x.shape is None or indices.shape is None:
            return x.with_shape(None)
        axis, batch_dims = self._normalize_fields(len(x.shape), len(indices.shape))
        batch_shape = merge_shapes(x.shape[:batch_dims], indices.shape[:batch_dims], "the batch sizes") or ()
        return x.with_shape(
            (*batch_shape, *x.shape[batch_dims:axis], *indices.shape[batch_dims:], *x.shape[axis + 1 :])
        )

    def evaluate(self, x: Array, indices: Array) -> Any:
        axis, batch_dims = self._normalize_fields(x.ndim, indices.ndim)
        output_shape = (*x.shape[:axis], *indices.shape[batch_dims:], *x.shape[axis + 1 :])
        if 0 in output_shape:
            return np.empty(output_shape, x.dtype)
        check_indices(indices, x.shape[axis])
        indices = indices.astype(np.intp, copy=False)
        if not batch_dims:
            return x.take(indices, axis)
        batch_size, outer_size = math.prod(x.shape[:batch_dims]), math.prod(x.shape[:axis])
        offsets = np.arange(outer_size).reshape(batch_size, -1, 1) * x.shape[axis]
        flat_indices = offsets + indices.reshape(batch_size, 1, -1)
        return x.reshape(outer_size * x.shape[axis], -1).take(flat_indices, 0).reshape(output_shape)

    def simplify(self, builder: Builder, x: Slot, indices: Slot) -> Slot | None:
        if x.info.rank is None or indices.info.rank is None:
            return None
        axis, batch_dims = self._normalize_fields(x.info.rank, indices.info.rank)
        if x.info.is_static and not batch_dims and (sliced := slice_indices(builder, x, axis, indices)):
            return add_reshape(builder, sliced, self.infer(x.info, indices.info).sizes)
        normalized = Gather(axis, batch_dims)
        return None if normalized == self else builder.add(normalized, x, indices)

    def _normalize_fields(self, rank: int, index_rank: int) -> tuple[int, int]:
        """Return `axis` and `batch_dims` as non-negative values."""
        axis, batch_dims = normalize_axis(self.axis, rank), self.batch_dims + index_rank * (self.batch_dims < 0)
        if not 0 <= batch_dims <= min(axis, index_rank):
            raise Error(
                f"batch_dims {self.batch_dims} is out of range for axis {axis} and indices of rank {index_rank}"
            )
        return axis, batch_dims

    def mixes_rows(self, batched_indices: Sequence[int], inputs: Sequence[TensorInfo]) -> bool:
        return 0 in batched_indices and self.axis % (inputs[0].rank or 1) == 0


@frozen
class GatherNd(Descriptor):
    """Index the leading axes of `x` with each vector along the last axis of `indices`."""

    ignore_bad_indices: bool = False
    """An out-of-range index yields zeros instead of an error."""

    data_movement_inputs: ClassVar[slice] = slice(1)

    def infer(self, x: TensorInfo, indices: TensorInfo) -> TensorInfo:
        return infer_gather_nd_shape(x, indices)

    def evaluate(self, x: Array, indices: Array) -> Any:
        rows = flatten_leading_axes(x, indices.shape[-1])
        if not self.ignore_bad_indices:
            return rows.take(ravel_coordinates(indices, x.shape), 0)
        is_valid = is_in_bounds(indices, x.shape)
        result = np.full((*is_valid.shape, *rows.shape[1:]), get_zero_value(x.dtype))
        result[is_valid] = rows[ravel_coordinates(indices[is_valid], x.shape)]
        return result


@frozen
class OneHot(Descriptor):
    """Insert an axis of size `depth`, with `on_value` at each index and `off_value` elsewhere.

    An out-of-range index yields only `off_value`.
    """

    axis: int

    def infer(self, indices: TensorInfo, depth: TensorInfo, on_value: TensorInfo, off_value: TensorInfo) -> TensorInfo:
        check_kind(indices, "iu", "indices")
        check_scalar(on_value, "on_value")
        check_scalar(off_value, "off_value")
        size = read_count(depth, "the depth")
        if indices.shape is None:
            return TensorInfo(None, get_common_dtype(on_value, off_value))
        axis = normalize_axis(self.axis, len(indices.shape) + 1)
        return TensorInfo((*indices.shape[:axis], size, *indices.shape[axis:]), get_common_dtype(on_value, off_value))

    def evaluate(self, indices: Array, depth: Array, on_value: Array, off_value: Array) -> Array:
        axis, size, flat_indices = self.axis % (indices.ndim + 1), depth.item(), indices.ravel().astype(np.int64)
        rows = np.full((flat_indices.size, size), off_value, off_value.dtype)
        valid_rows = np.flatnonzero((flat_indices >= 0) & (flat_indices < size))
        rows[valid_rows, flat_indices[valid_rows]] = on_value
        return np.moveaxis(rows.reshape(*indices.shape, size), -1, axis)


@frozen
class ReverseSequence(Descriptor):
    """Reverse the first `lengths[i]` elements along `axis`, for each index `i` along `batch_axis`."""

    axis: int
    batch_axis: int

    def infer(self, x: TensorInfo, lengths: TensorInfo) -> TensorInfo:
        check_kind(lengths, "iu", "lengths")
        (batch_size,) = lengths.require_rank(1, "the lengths")
        if x.shape is not None:
            normalize_axes((self.axis, self.batch_axis), len(x.shape))
            merge_sizes(batch_size, x.shape[self.batch_axis], "the number of lengths and the batch size")
        return x

    def evaluate(self, x: Array, lengths: Array) -> Array:
        axes = (self.batch_axis, self.axis)
        check_indices(lengths, x.shape[self.axis] + 1, "the length")
        indices, stops = np.arange(x.shape[self.axis]), lengths.astype(np.intp)[:, None]
        source_indices = np.where(indices < stops, stops - 1 - indices, indices)
        batch_indices = np.arange(len(lengths))[:, None]
        return np.moveaxis(np.moveaxis(x, axes, (0, 1))[batch_indices, source_indices], (0, 1), axes)

    def simplify(self, builder: Builder, x: Slot, lengths: Slot) -> Slot | None:
        length_values = lengths.info.value
        if x.info.is_static and length_values is not None and (length_values == x.info.sizes[self.axis]).all():
            return add_axis_slice(builder, x, self.axis, slice(None, None, -1))
        return None


@frozen
class InvertPermutation(Descriptor):
    def infer(self, permutation: TensorInfo) -> TensorInfo:
        check_kind(permutation, "iu", "a permutation")
        return permutation.with_shape(permutation.require_rank(1, "a permutation"))

    def evaluate(self, permutation: Array) -> Array:
        inverse = np.argsort(permutation)
        if not (permutation[inverse] == np.arange(permutation.size)).all():
            raise Error(f"a permutation must contain each of 0 to {permutation.size - 1} once")
        return inverse.astype(permutation.dtype)


@frozen
class UnravelIndex(Descriptor):
    """Convert row-major flat `indices` into `shape` to coordinates, which lie along a new first axis."""

    def infer(self, indices: TensorInfo, shape: TensorInfo) -> TensorInfo:
        check_kind(indices, "i", "indices")
        (rank,) = shape.require_rank(1, "the shape")
        return TensorInfo(None if indices.shape is None else (rank, *indices.shape), get_common_dtype(indices, shape))

    def evaluate(self, indices: Array, shape: Array) -> Array:
        sizes = shape.tolist()
        require(min(sizes, default=0) > 0, f"the sizes of the shape must be positive, but are {sizes}")
        check_indices(indices, math.prod(sizes))
        return np.array(np.unravel_index(indices.ravel(), sizes), shape.dtype).reshape(len(sizes), *indices.shape)
