"""Array operations for handlers that build an op from other layers.

A parameter may be a slot or plain integers. A list of sizes may mix integers and scalar slots.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike

from ..network.graph.builder import Operand
from ..network.graph.dtypes import INT32, INT64, DType
from ..network.graph.ir import Slot
from ..network.graph.source_ops import ShapeOf
from ..network.layers.builder import Builder
from ..network.layers.control_flow.checks import CheckCondition
from ..network.layers.math.reduction import Reduce
from ..network.layers.tensor.dynamic_attributes import DynamicPermute
from ..network.layers.tensor.indexing import Gather
from ..network.layers.tensor.layout import Concat, Pad, Permute
from ..network.layers.tensor.shapes import BroadcastTo, ExpandDims, Range, Reshape, Squeeze, get_zero_value
from ..network.layers.tensor.slicing import Split, StridedSlice

type Integers = Slot | int | Sequence[Slot | int]


def integers(builder: Builder, values: Integers) -> Slot:
    if isinstance(values, Slot):
        return values
    if isinstance(values, Sequence) and (slots := [value for value in values if isinstance(value, Slot)]):
        dtype = slots[0].info.dtype
        return stack(builder, [builder.cast(builder.to_slot(value, dtype), dtype) for value in values], 0)
    return builder.constant(np.array(values, INT64))


def zero(builder: Builder, dtype: DType) -> Slot:
    """Return the zero value of `dtype` as a scalar: 0, false or the empty string."""
    return builder.constant(get_zero_value(dtype))


def shape_of(builder: Builder, x: Slot, dtype: DTypeLike = INT32) -> Slot:
    return builder.add(ShapeOf(np.dtype(dtype)), x)


def size_along(builder: Builder, x: Slot, axis: int, dtype: DTypeLike = INT32) -> Slot:
    """Return the size of `x` along `axis`, as a scalar."""
    return subscript(builder, shape_of(builder, x, dtype), axis)


def rank_of(builder: Builder, x: Slot) -> Slot:
    return size_along(builder, shape_of(builder, x), 0)


def arange(builder: Builder, limit: Slot) -> Slot:
    return builder.add(Range(), builder.constant(0, limit.info.dtype), limit, builder.constant(1, limit.info.dtype))


def reshape(builder: Builder, x: Slot, shape: Integers) -> Slot:
    return builder.add(Reshape(), x, integers(builder, shape))


def flatten(builder: Builder, x: Slot) -> Slot:
    return reshape(builder, x, [-1])


def conjugate(builder: Builder, x: Slot) -> Slot:
    return builder.apply("conjugate", x) if x.info.dtype.kind == "c" else x


def expand_dims(builder: Builder, x: Slot, axis: Slot | int) -> Slot:
    return builder.add(ExpandDims(), x, integers(builder, axis))


def squeeze(builder: Builder, x: Slot, axes: Sequence[int]) -> Slot:
    return builder.add(Squeeze(tuple(axes)), x)


def broadcast_to(builder: Builder, x: Operand, shape: Integers) -> Slot:
    return builder.add(BroadcastTo(), x, integers(builder, shape))


def zeros_like(builder: Builder, x: Slot) -> Slot:
    return broadcast_to(builder, zero(builder, x.info.dtype), shape_of(builder, x, INT64))


def transpose(builder: Builder, x: Slot, perm: Slot | Sequence[int]) -> Slot:
    """Make input axis `perm[i]` output axis `i`. If `perm` is a slot, it is read once its value is known."""
    return builder.add(DynamicPermute(), perm, x) if isinstance(perm, Slot) else builder.add(Permute.from_axes(perm), x)


def concat(builder: Builder, parts: Sequence[Operand], axis: int) -> Slot:
    """Concatenate `parts` along `axis`. Plain values take the dtype of the first slot in `parts`."""
    dtype = next((part.info.dtype for part in parts if isinstance(part, Slot)), None)
    return builder.add(Concat(axis), *[builder.to_slot(part, dtype) for part in parts])


def stack(builder: Builder, parts: Sequence[Slot], axis: int) -> Slot:
    axis_slot = integers(builder, axis)
    return concat(builder, [expand_dims(builder, part, axis_slot) for part in parts], axis)


def split(builder: Builder, x: Slot, count: int, axis: Slot | int) -> tuple[Slot, ...]:
    return builder.add_all(Split(count), x, integers(builder, axis))


def unstack(builder: Builder, x: Slot, count: int, axis: int) -> list[Slot]:
    return [squeeze(builder, part, [axis]) for part in split(builder, x, count, axis)]


def subscript(builder: Builder, x: Slot, *items: int | slice | None) -> Slot:
    """Return `x[items]`, with numpy's semantics."""
    return _add_strided_slice(builder, x, items, ellipsis_mask=0)


def subscript_last(builder: Builder, x: Slot, *items: int | slice | None) -> Slot:
    """Return `x[..., items]`, with numpy's semantics."""
    return _add_strided_slice(builder, x, (None, *items), ellipsis_mask=1)


def _add_strided_slice(builder: Builder, x: Slot, items: Sequence[int | slice | None], ellipsis_mask: int) -> Slot:
    def pack_bits(flags: list[bool]) -> int:
        return sum(flag << index for index, flag in enumerate(flags))

    slices = [item if isinstance(item, slice) else slice(item, None) for item in items]
    descriptor = StridedSlice(
        begin_mask=pack_bits([entry.start is None for entry in slices]),
        end_mask=pack_bits([entry.stop is None for entry in slices]),
        shrink_axis_mask=pack_bits([isinstance(item, int) for item in items]),
        new_axis_mask=pack_bits([item is None for item in items]),
        ellipsis_mask=ellipsis_mask,
    )
    bounds = [(entry.start or 0, entry.stop or 0, entry.step or 1) for entry in slices]
    return builder.add(descriptor, x, *[integers(builder, column) for column in zip(*bounds)])


def gather(builder: Builder, x: Slot, indices: Integers, axis: int = 0) -> Slot:
    return builder.add(Gather(axis), x, integers(builder, indices))


def pad(
    builder: Builder,
    x: Slot,
    amounts: Slot | Sequence[Sequence[int]],
    mode: str = "constant",
    fill: Operand | None = None,
) -> Slot:
    """Pad `x` by `amounts`, which holds a (before, after) pair for each axis."""
    fill_value = zero(builder, x.info.dtype) if fill is None else builder.to_slot(fill, x.info.dtype)
    return builder.add(Pad(mode), x, builder.to_slot(amounts, INT64), fill_value)


def reduce(builder: Builder, function: str, x: Slot, axes: Integers | None, keep_dims: bool = False) -> Slot:
    """Reduce `x` with `function` along `axes`, or along every axis if `axes` is None."""
    axes = arange(builder, rank_of(builder, x)) if axes is None else integers(builder, axes)
    return builder.add(Reduce(function, keep_dims), x, axes)


def checked(builder: Builder, x: Slot, condition: Slot, message: str) -> Slot:
    """Return `x`, with a run-time check that raises Error(`message`) unless every element of `condition` is true."""
    return builder.add(CheckCondition(message), x, condition)


def of_rank(builder: Builder, x: Slot, rank: int, argument_name: str) -> Slot:
    has_rank = builder.apply("equal", rank_of(builder, x), rank)
    return checked(builder, x, has_rank, f"{argument_name} must have rank {rank}")
