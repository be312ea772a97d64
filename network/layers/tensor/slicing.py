"""Layers that select evenly spaced elements. Each simplifies to Slice once its shapes and bounds are static."""

from collections.abc import Callable, Sequence
from enum import Enum
from functools import cached_property, partial
from itertools import accumulate, pairwise
from types import EllipsisType
from typing import Any, ClassVar, NamedTuple

import numpy as np

from ...frozen import frozen
from ...graph.dtypes import Array
from ...graph.ir import Compiler, Descriptor, Slot
from ...graph.symbolic import Dim, are_identical, is_symbolic
from ...graph.tensor_info import MAX_RANK, Shape, Size, TensorInfo, format_shape, normalize_axis
from ...support.arithmetic import ceil_divide
from ...support.errors import Error, require
from ...support.limits import check_limit
from ..builder import Builder
from ..common.parameters import (
    check_not_negative,
    create_dynamic_shape,
    is_fully_known,
    normalize_axes,
    read_scalar,
    read_vector,
    replace_axis,
)
from .shapes import Range, Reshape, add_reshape


class IndexRange(NamedTuple):
    """As `range`, for values that may be symbolic: `size` indices from `start`, `step` apart."""

    size: int
    start: int = 0
    step: int = 1

    @property
    def last(self) -> int:
        return self.start + (self.size - 1) * self.step

    def select(self, selection: slice) -> IndexRange:
        """Return the indices that `selection` takes of these, by Python's rules."""
        step = 1 if selection.step is None else selection.step
        low, high = (0, self.size) if step > 0 else (-1, self.size - 1)

        def resolve_bound(bound: Size, default: int) -> int:
            return default if bound is None else max(bound + self.size, low) if bound < 0 else min(bound, high)

        start = resolve_bound(selection.start, low if step > 0 else high)
        stop = resolve_bound(selection.stop, high if step > 0 else low)
        return IndexRange(max(ceil_divide(stop - start, step), 0), self.start + start * self.step, self.step * step)

    def to_slice(self) -> slice:
        stop = self.start + self.size * self.step
        return slice(self.start, stop if stop >= 0 else None, self.step)


def match_index_range(indices: Slot) -> IndexRange | None:
    """Return the flattened `indices` as a range, if they are known at build time, evenly spaced and not empty."""
    if (value := indices.info.value) is not None:
        flat = value.ravel().astype(np.int64)
        step = int(flat[1]) - int(flat[0]) if flat.size > 1 else 1
        return (
            IndexRange(flat.size, int(flat[0]), step) if flat.size and step and (np.diff(flat) == step).all() else None
        )
    layer = (indices.layer.inputs[0] if isinstance(indices.layer.descriptor, Reshape) else indices).layer
    if not (isinstance(layer.descriptor, Range) and layer.is_static and all(x.info.is_known for x in layer.inputs)):
        return None
    start, _, stride = (read_scalar(x.info, "a bound of the range") or 0 for x in layer.inputs)
    (size,) = layer.output.info.sizes
    return IndexRange(size, start, stride) if size else None


def add_slice(builder: Builder, x: Slot, slices: Sequence[slice]) -> Slot:
    """Add `x[slices]`. `x` must have a static shape, and `slices` one entry per axis."""
    ranges = [IndexRange(size).select(axis_slice) for size, axis_slice in zip(x.info.sizes, slices, strict=True)]
    return builder.add(Slice.from_ranges(ranges), x)


def slice_indices(builder: Builder, x: Slot, axis: int, indices: Slot) -> Slot | None:
    """Add the Slice of the static `x` that gathers the flattened `indices` along `axis`, if there is one."""
    size = x.info.sizes[axis]
    selected = match_index_range(indices)
    if selected is None or not (0 <= selected.start < size and 0 <= selected.last < size):
        return None
    ranges = [IndexRange(size) for size in x.info.sizes]
    ranges[axis] = selected
    return builder.add(Slice.from_ranges(ranges), x)


def add_axis_slice(builder: Builder, x: Slot, axis: int, axis_slice: slice) -> Slot:
    slices = [slice(None)] * len(x.info.sizes)
    slices[axis] = axis_slice
    return add_slice(builder, x, slices)


def _get_view(x: Array, subscripts: Sequence[Any]) -> Array:
    """Return `x[subscripts]`. The ellipsis makes numpy return a single element as an array, not as a scalar."""
    view: Array = x[tuple(subscripts) if ... in subscripts else (*subscripts, ...)]
    return view


@frozen
class Slice(Descriptor):
    """Select `sizes[i]` elements along axis `i`, beginning at `starts[i]`, with stride `steps[i]`."""

    starts: tuple[int, ...]
    steps: tuple[int, ...]
    sizes: tuple[int, ...]

    data_movement_inputs: ClassVar[slice] = slice(1)
    batchable_inputs: ClassVar[slice] = slice(1)

    @staticmethod
    def from_ranges(ranges: Sequence[IndexRange]) -> Slice:
        starts = tuple([indices.start if indices.size else 0 for indices in ranges])
        strides = tuple([indices.step if indices.step == 1 or indices.size > 1 else 1 for indices in ranges])
        return Slice(starts, strides, tuple([indices.size for indices in ranges]))

    @cached_property
    def is_foldable(self) -> bool:  # type: ignore[override]
        return not is_symbolic(*self.starts, *self.steps, *self.sizes)

    @property
    def ranges(self) -> list[IndexRange]:
        return list(map(IndexRange, self.sizes, self.starts, self.steps))

    @property
    def slices(self) -> list[slice]:
        return [indices.to_slice() for indices in self.ranges]

    def infer(self, x: TensorInfo) -> TensorInfo:
        require(
            len(self.starts) == len(self.steps) == len(self.sizes),
            "a slice must have one start, one stride and one size per axis",
        )
        shape = x.require_rank(len(self.sizes), "the input of this slice")
        for start, stride, size, axis_size in zip(self.starts, self.steps, self.sizes, shape):
            bounds = (start, start + stride * max(size - 1, 0))
            if not stride or min(bounds) < 0 or (axis_size is not None and max(bounds) >= axis_size + (size == 0)):
                raise Error(
                    f"a slice with start {start}, stride {stride} and size {size} "
                    f"is out of range for an axis of size {axis_size}"
                )
        return x.with_shape(self.sizes)

    def evaluate(self, x: Array) -> Array:
        return _get_view(x, self.slices)

    def prepare(self, compile: Compiler) -> Callable[..., Any]:
        return partial(_get_view, subscripts=self.slices) if self.is_foldable else self.evaluate

    def simplify(self, builder: Builder, x: Slot) -> Slot | None:
        if are_identical(self.sizes, x.info.shape) and not any(self.starts):
            return x
        if isinstance(producer := x.layer.descriptor, Slice) and x.layer.is_static:
            (source,) = x.layer.inputs
            ranges = list(map(IndexRange.select, producer.ranges, self.slices))
            return builder.add(Slice.from_ranges(ranges), source)
        return None

    def mixes_rows(self, batched_indices: Sequence[int], inputs: Sequence[TensorInfo]) -> bool:
        return (self.starts[0], self.steps[0], self.sizes[0]) != (0, 1, inputs[0].sizes[0])


@frozen
class DynamicSlice(Descriptor):
    """Select the in-bounds region given by `starts` and `sizes`. A size of -1 extends to the end of the axis."""

    data_movement_inputs: ClassVar[slice] = slice(1)

    def infer(self, x: TensorInfo, starts: TensorInfo, sizes: TensorInfo) -> TensorInfo:
        rank = next((rank for rank in (x.rank, starts.size, sizes.size) if rank is not None), None)
        start_values = read_vector(starts, "the list of starts", rank)
        size_values = read_vector(sizes, "the list of sizes", rank)
        if start_values is None or size_values is None:
            return x.with_shape(None)
        shape = x.require_rank(len(start_values), "the input")
        return x.with_shape(map(_resolve_slice_size, shape, start_values, size_values))

    def evaluate(self, x: Array, starts: Array, sizes: Array) -> Array:
        return _get_view(x, _create_region_slices(x.shape, starts.ravel().tolist(), sizes.ravel().tolist()))

    def simplify(self, builder: Builder, x: Slot, starts: Slot, sizes: Slot) -> Slot | None:
        start_values, size_values = starts.info.get_known_elements(), sizes.info.get_known_elements()
        if not (x.info.is_static and is_fully_known(start_values) and is_fully_known(size_values)):
            return None
        return add_slice(builder, x, _create_region_slices(x.info.sizes, start_values, size_values))


def _resolve_slice_size(axis_size: Size, start: Size, size: Size) -> Size:
    check_not_negative([start, None if size == -1 else size], "the starts and sizes of a slice")
    if axis_size is not None and (start or 0) + max(size or 0, 0) > axis_size:
        raise Error(f"a slice with start {start} and size {size} is out of range for an axis of size {axis_size}")
    return size if size != -1 else None if axis_size is None or start is None else axis_size - start


def _create_region_slices(shape: Sequence[int], starts: Sequence[int], sizes: Sequence[int]) -> list[slice]:
    bounds = zip(shape, starts, sizes)
    return [
        slice(start, start + (_resolve_slice_size(axis_size, start, size) or 0)) for axis_size, start, size in bounds
    ]


class _DynamicSubscript(Enum):
    """A subscript whose values are not known at build time."""

    INDEX = 0
    SLICE = 1


type _Subscript = int | slice | EllipsisType | _DynamicSubscript | None


@frozen
class StridedSlice(Descriptor):
    """Compute Python's `x[a:b:c, i, None, ...]`, with the values in the vectors `begins`, `ends` and `strides`.

    Bit `i` of each mask applies to subscript `i`. If masks conflict, the one declared later takes precedence.
    """

    begin_mask: int = 0
    end_mask: int = 0
    shrink_axis_mask: int = 0
    new_axis_mask: int = 0
    ellipsis_mask: int = 0

    data_movement_inputs: ClassVar[slice] = slice(1)

    def infer(self, x: TensorInfo, begins: TensorInfo, ends: TensorInfo, strides: TensorInfo) -> TensorInfo:
        require(self.ellipsis_mask.bit_count() < 2, "a subscript may have only one ellipsis")
        subscripts = self._read_subscripts(begins, ends, strides)
        if x.shape is None or subscripts is None:
            return x.with_shape(None)
        input_sizes, output_shape = iter(x.shape), list[Size]()
        for subscript in _expand_ellipsis(subscripts, x.shape):
            size = 1 if subscript is None else next(input_sizes)
            if isinstance(subscript, slice):
                output_shape.append(None if size is None else IndexRange(size).select(subscript).size)
            elif subscript is None or subscript is _DynamicSubscript.SLICE:
                output_shape.append(size if subscript is None else None)
            elif isinstance(subscript, (int, Dim)) and size is not None and not -size <= subscript < size:
                raise Error(f"index {subscript} is out of range for an axis of size {size}")
        return x.with_shape(output_shape)

    def evaluate(self, x: Array, begins: Array, ends: Array, strides: Array) -> Array:
        vectors = [vector.ravel().tolist() for vector in (begins, ends, strides)]
        return _get_view(x, list(map(self._decode_subscript, range(begins.size), *vectors)))

    def simplify(self, builder: Builder, x: Slot, *bounds: Slot) -> Slot | None:
        infos = [slot.info for slot in bounds]
        subscripts = self._read_subscripts(*infos) if x.info.is_static else None
        if subscripts is None or _DynamicSubscript.INDEX in subscripts or _DynamicSubscript.SLICE in subscripts:
            return None
        slices = [
            slice(subscript, subscript + 1 or None) if isinstance(subscript, (int, Dim)) else subscript
            for subscript in _expand_ellipsis(subscripts, x.info.sizes)
            if isinstance(subscript, (int, Dim, slice))
        ]
        return add_reshape(builder, add_slice(builder, x, slices), self.infer(x.info, *infos).sizes)

    def _read_subscripts(self, *bounds: TensorInfo) -> list[_Subscript] | None:
        length = next((info.size for info in bounds if info.size is not None), None)
        if length is None:
            return None
        require(length <= 2 * MAX_RANK + 1, f"{length} subscripts are too many: the maximum rank is {MAX_RANK}")
        vectors = [read_vector(info, "each of begins, ends and strides", length) or () for info in bounds]
        return list(map(self._decode_subscript, range(length), *vectors))

    def _decode_subscript(self, index: int, begin: Size, end: Size, stride: Size) -> _Subscript:
        bit = 1 << index
        if bit & (self.ellipsis_mask | self.new_axis_mask):
            return ... if bit & self.ellipsis_mask else None
        require(stride != 0, "the stride of a slice must not be 0")
        if bit & self.shrink_axis_mask:
            return _DynamicSubscript.INDEX if begin is None else begin
        has_begin, has_end = not bit & self.begin_mask, not bit & self.end_mask
        if stride is None or (has_begin and begin is None) or (has_end and end is None):
            return _DynamicSubscript.SLICE
        return slice(begin if has_begin else None, end if has_end else None, stride)


def _expand_ellipsis(subscripts: list[_Subscript], shape: Shape) -> list[_Subscript]:
    """Replace the ellipsis in `subscripts` with full slices. If there is no ellipsis, append them."""
    axis_count = sum(subscript is not None and subscript is not ... for subscript in subscripts)
    if axis_count > len(shape):
        raise Error(f"{axis_count} subscripts are too many for the shape {format_shape(shape)}")
    index = subscripts.index(...) if ... in subscripts else len(subscripts)
    return [*subscripts[:index], *[slice(None)] * (len(shape) - axis_count), *subscripts[index + 1 :]]


@frozen
class Split(Descriptor):
    """Split `x` along `axis` into `count` outputs: of equal size, or of `sizes`, in which one entry may be -1."""

    output_count: int

    data_movement_inputs: ClassVar[slice] = slice(1)

    def infer(self, x: TensorInfo, axis: TensorInfo, sizes: TensorInfo | None = None) -> list[TensorInfo]:
        require(self.output_count > 0, f"the number of outputs must be positive, but is {self.output_count}")
        check_limit("nodes", self.output_count, "the number of outputs")
        axis_index = read_scalar(axis, "the axis")
        requested_sizes = None if sizes is None else read_vector(sizes, "the list of sizes", self.output_count)
        if x.shape is None or axis_index is None:
            return [x.with_shape(create_dynamic_shape(x.rank))] * self.output_count
        axis_index = normalize_axis(axis_index, len(x.shape))
        output_sizes = self._resolve_sizes(x.shape[axis_index], requested_sizes)
        infos = {size: x.with_shape(replace_axis(x.shape, axis_index, size)) for size in set(output_sizes)}
        return [infos[size] for size in output_sizes]

    def evaluate(self, x: Array, axis: Array, sizes: Array | None = None) -> list[Array]:
        leading = [slice(None)] * (axis.item() % x.ndim)
        slices = self._create_slices(x.shape[len(leading)], None if sizes is None else tuple(sizes.ravel().tolist()))
        return [x[(*leading, axis_slice)] for axis_slice in slices]

    def simplify(self, builder: Builder, x: Slot, *parameters: Slot) -> list[Slot] | None:
        values = [slot.info.get_known_elements() for slot in parameters]
        if not (x.info.is_static and is_fully_known(values[0]) and is_fully_known(values[-1])):
            return None
        (axis,) = values[0]
        slices = self._create_slices(x.info.sizes[axis], *values[1:])
        return [add_axis_slice(builder, x, axis, axis_slice) for axis_slice in slices]

    def _create_slices(self, axis_size: int, sizes: Shape | None = None) -> list[slice]:
        output_sizes = self._resolve_sizes(axis_size, sizes)
        assert is_fully_known(output_sizes)
        return [slice(*bounds) for bounds in pairwise(accumulate(output_sizes, initial=0))]

    def _resolve_sizes(self, axis_size: Size, sizes: Shape | None) -> Shape:
        if sizes is None:
            if axis_size is not None and axis_size % self.output_count:
                raise Error(f"an axis of size {axis_size} does not split into {self.output_count} equal parts")
            return (None if axis_size is None else axis_size // self.output_count,) * self.output_count
        remainder = None
        if axis_size is not None and is_fully_known(sizes):
            remainder = axis_size - sum(size for size in sizes if size != -1)
            if remainder < 0 or sizes.count(-1) > 1 or (remainder and -1 not in sizes):
                raise Error(f"an axis of size {axis_size} does not split into the sizes {format_shape(sizes)}")
        return tuple([remainder if size == -1 else size for size in sizes])


@frozen
class Reverse(Descriptor):
    """Reverse `x` along each of `axes`."""

    data_movement_inputs: ClassVar[slice] = slice(1)

    def infer(self, x: TensorInfo, axes: TensorInfo) -> TensorInfo:
        if is_fully_known(axis_indices := read_vector(axes, "the list of axes")) and x.shape is not None:
            normalize_axes(axis_indices, len(x.shape))
        return x

    def evaluate(self, x: Array, axes: Array) -> Array:
        return _get_view(x, _create_reverse_slices(axes, x.ndim))

    def simplify(self, builder: Builder, x: Slot, axes: Slot) -> Slot | None:
        if not x.info.is_static or axes.info.value is None:
            return None
        return add_slice(builder, x, _create_reverse_slices(axes.info.value, len(x.info.sizes)))


def _create_reverse_slices(axes: Array, rank: int) -> list[slice]:
    reversed_axes = normalize_axes(axes.ravel().tolist(), rank)
    return [slice(None, None, -1 if axis in reversed_axes else 1) for axis in range(rank)]
