"""Layers that transpose, concatenate, pad, tile and roll tensors."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from ...frozen import frozen
from ...graph.dtypes import INT64, Array
from ...graph.ir import Descriptor, Slot
from ...graph.tensor_info import (
    TensorInfo,
    are_shapes_compatible,
    format_shape,
    get_common_dtype,
    merge_shapes,
    multiply_sizes,
    normalize_axis,
)
from ...support.errors import Error, require
from ..builder import Builder
from ..common.parameters import (
    check_choice,
    check_not_negative,
    check_scalar,
    is_fully_known,
    read_pairs,
    read_vector,
    replace_axis,
    sum_sizes,
)
from .shapes import BroadcastTo, add_reshape
from .slicing import add_axis_slice

PAD_MODES = ("constant", "reflect", "symmetric")


def invert_permutation(permutation: Sequence[int]) -> tuple[int, ...]:
    inverse = tuple(sorted(range(len(permutation)), key=permutation.__getitem__))
    if any(permutation[source] != index for index, source in enumerate(inverse)):
        raise Error(
            f"{list(permutation[:40])} is not a permutation: it must contain each of 0 to {len(permutation) - 1} once"
        )
    return inverse


@frozen
class Permute(Descriptor):
    """Move source axis `i` to position `dim_mappings[i]`."""

    dim_mappings: tuple[int, ...]

    data_movement_inputs: ClassVar[slice] = slice(1)
    batchable_inputs: ClassVar[slice] = slice(1)

    @staticmethod
    def from_axes(axes: Sequence[int]) -> Permute:
        """Return the Permute whose output axis `i` is source axis `axes[i]`. Negative axes count from the end."""
        return Permute(invert_permutation([normalize_axis(axis, len(axes)) for axis in axes]))

    @property
    def axes(self) -> tuple[int, ...]:
        """The source axis of each output axis."""
        return invert_permutation(self.dim_mappings)

    def infer(self, x: TensorInfo) -> TensorInfo:
        shape = x.require_rank(len(self.dim_mappings), "the input of this permutation")
        return x.with_shape([shape[axis] for axis in self.axes])

    def evaluate(self, x: Array) -> Array:
        return x.transpose(self.axes)

    def simplify(self, builder: Builder, x: Slot) -> Slot | None:
        producer, shape = x.layer.descriptor, x.info.shape
        if isinstance(producer, Permute):
            composed = Permute(tuple([self.dim_mappings[axis] for axis in producer.dim_mappings]))
            return builder.add(composed, *x.layer.inputs)
        if shape is not None and self.dim_mappings == tuple(range(len(shape))):
            return x
        if is_fully_known(shape):
            # Moving only axes of size 1 preserves the element order.
            destinations = [destination for destination, size in zip(self.dim_mappings, shape) if size != 1]
            if destinations == sorted(destinations):
                return add_reshape(builder, x, self.infer(x.info).sizes)
        return None


@frozen
class Concat(Descriptor):
    """Concatenate the inputs along `axis`, which `simplify` makes non-negative once the rank is known."""

    axis: int

    data_movement_inputs: ClassVar[slice] = slice(None)
    batchable_inputs: ClassVar[slice] = slice(None)

    def infer(self, *inputs: TensorInfo) -> TensorInfo:
        require(inputs, "a concatenation requires at least one input")
        dtype = get_common_dtype(*inputs)
        shapes = [x.shape for x in inputs if x.shape is not None]
        if not shapes:
            return TensorInfo(None, dtype)
        axis = normalize_axis(self.axis, len(shapes[0]))
        common_shape = replace_axis(shapes[0], axis, None)
        for shape in dict.fromkeys(shapes):
            if not are_shapes_compatible(common_shape, shape):
                raise Error(
                    f"the inputs may differ only on axis {axis}, "
                    f"but have the shapes {format_shape(shapes[0])} and {format_shape(shape)}"
                )
            common_shape = merge_shapes(common_shape, replace_axis(shape, axis, None)) or ()
        axis_size = sum_sizes(*[None if x.shape is None else x.shape[axis] for x in inputs])
        return TensorInfo(replace_axis(common_shape, axis, axis_size), dtype)

    def evaluate(self, *inputs: Array) -> Array:
        return np.concatenate(inputs, self.axis)

    def simplify(self, builder: Builder, *inputs: Slot) -> Slot | None:
        rank = next((x.info.rank for x in inputs if x.info.rank), None)
        if rank is None:
            return None
        axis, operands = self.axis % rank, inputs
        if all(x.info.is_static for x in inputs):
            operands = tuple([x for x in inputs if x.info.sizes[axis]]) or inputs[:1]
        if len(operands) == 1:
            return operands[0]
        return None if (axis, len(operands)) == (self.axis, len(inputs)) else builder.add(Concat(axis), *operands)

    def mixes_rows(self, batched_indices: Sequence[int], inputs: Sequence[TensorInfo]) -> bool:
        return self.axis % (inputs[0].rank or 1) == 0


@frozen
class Pad(Descriptor):
    """Pad each axis by `paddings[axis] = (before, after)` elements.

    Mode "constant" pads with `fill`. "reflect" mirrors `x` without its edge element, and "symmetric" with it.
    """

    mode: str

    data_movement_inputs: ClassVar[slice] = slice(0, 3, 2)
    batchable_inputs: ClassVar[slice] = slice(1)

    def infer(self, x: TensorInfo, paddings: TensorInfo, fill: TensorInfo) -> TensorInfo:
        check_choice(self.mode, PAD_MODES, "the padding mode")
        check_scalar(fill, "the padding value")
        pairs = read_pairs(paddings, "the padding", x.rank)
        if pairs is None:
            return TensorInfo(None, get_common_dtype(x, fill))
        shape = x.require_rank(len(pairs), "the input")
        for size, pair in zip(shape, pairs):
            if self.mode != "constant" and size is not None and is_fully_known(pair) and any(pair):
                max_padding = size - (self.mode == "reflect")
                if max(pair) > max_padding:
                    raise Error(
                        f"{self.mode} padding of an axis of size {size} must be at most {max_padding}, "
                        f"but is {max(pair)}"
                    )
        return TensorInfo([sum_sizes(size, *pair) for size, pair in zip(shape, pairs)], get_common_dtype(x, fill))

    def evaluate(self, x: Array, paddings: Array, fill: Array) -> Array:
        pairs = paddings.tolist()
        result = np.empty([before + size + after for size, (before, after) in zip(x.shape, pairs)], x.dtype)
        interior: Any = (*[slice(before, before + size) for size, (before, _) in zip(x.shape, pairs)], ...)
        result[interior] = x
        edge_offset = self.mode == "reflect"
        for axis, (before, after) in enumerate(pairs):
            if before or after:
                rows, end = result.swapaxes(0, axis), before + x.shape[axis]
                if self.mode == "constant":
                    rows[:before] = rows[end:] = fill
                else:
                    rows[:before] = rows[before + edge_offset : 2 * before + edge_offset][::-1]
                    rows[end:] = rows[end - edge_offset - after : end - edge_offset][::-1]
        return result

    def simplify(self, builder: Builder, x: Slot, paddings: Slot, fill: Slot) -> Slot | None:
        is_identity = paddings.info.value is not None and not paddings.info.value.any()
        return x if is_identity and x.info.rank is not None else None


@frozen
class Tile(Descriptor):
    """Repeat `x` along each axis, `repeats[axis]` times."""

    data_movement_inputs: ClassVar[slice] = slice(1)

    def infer(self, x: TensorInfo, repeats: TensorInfo) -> TensorInfo:
        counts = read_vector(repeats, "the list of repeats", x.rank)
        if counts is None:
            return x.with_shape(None)
        check_not_negative(counts, "repeats")
        return x.with_shape(map(multiply_sizes, zip(x.require_rank(len(counts), "the input"), counts)))

    def evaluate(self, x: Array, repeats: Array) -> Array:
        return np.tile(x, repeats.ravel().tolist()) if x.ndim else x

    def simplify(self, builder: Builder, x: Slot, repeats: Slot) -> Slot | None:
        counts = repeats.info.get_known_elements()
        if not (x.info.is_static and is_fully_known(counts)):
            return None
        # Insert an axis of size 1 before each repeated axis, and broadcast it to the repeat count.
        source_shape: list[int] = []
        broadcast_shape: list[int] = []
        for size, count in zip(x.info.sizes, counts):
            source_shape += [size] if 1 in (size, count) else [1, size]
            broadcast_shape += [size * count] if 1 in (size, count) else [count, size]
        repeated = builder.add(
            BroadcastTo(), add_reshape(builder, x, source_shape), builder.constant(broadcast_shape, INT64)
        )
        return add_reshape(builder, repeated, self.infer(x.info, repeats.info).sizes)


@frozen
class Roll(Descriptor):
    """Shift `x` cyclically by `shifts[i]` elements toward the end of `axes[i]`."""

    data_movement_inputs: ClassVar[slice] = slice(1)

    def infer(self, x: TensorInfo, shifts: TensorInfo, axes: TensorInfo) -> TensorInfo:
        merge_shapes(shifts.shape, axes.shape, "the shapes of the shifts and the axes")
        read_vector(shifts, "the list of shifts")
        for axis in read_vector(axes, "the list of axes") or ():
            if axis is not None and x.shape is not None:
                normalize_axis(axis, len(x.shape))
        return x

    def evaluate(self, x: Array, shifts: Array, axes: Array) -> Array:
        return np.roll(x, shifts.ravel().tolist(), axes.ravel().tolist()) if axes.size else x

    def simplify(self, builder: Builder, x: Slot, shifts: Slot, axes: Slot) -> Slot | None:
        shift_values, axis_indices = shifts.info.get_known_elements(), axes.info.get_known_elements()
        if not (x.info.is_static and is_fully_known(shift_values) and is_fully_known(axis_indices)):
            return None
        for shift, axis in zip(shift_values, axis_indices):
            split_index = -shift % (x.info.sizes[axis] or 1)
            tail = add_axis_slice(builder, x, axis, slice(split_index, None))
            head = add_axis_slice(builder, x, axis, slice(split_index))
            x = builder.add(Concat(axis), tail, head)
        return x
