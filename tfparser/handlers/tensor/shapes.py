"""Ops that query a shape, reshape a tensor, or create a tensor of a specified shape."""

from ...importer.registry import handles
from ...network.graph.dtypes import INT32, INT64, DType
from ...network.graph.ir import Slot
from ...network.layers.builder import Builder
from ...network.layers.tensor.indexing import InvertPermutation, UnravelIndex
from ...network.layers.tensor.shapes import Bitcast, BroadcastShapes, Range
from ..composites import (
    arange,
    broadcast_to,
    concat,
    expand_dims,
    rank_of,
    reduce,
    reshape,
    shape_of,
    squeeze,
    zero,
    zeros_like,
)


@handles("Reshape")
def parse_reshape(builder: Builder, x: Slot, shape: Slot) -> Slot:
    return reshape(builder, x, shape)


@handles("ExpandDims")
def parse_expand_dims(builder: Builder, x: Slot, axis: Slot) -> Slot:
    return expand_dims(builder, x, axis)


@handles("Squeeze")
def parse_squeeze(builder: Builder, x: Slot, *, squeeze_dims: tuple[int, ...] = ()) -> Slot:
    return squeeze(builder, x, squeeze_dims)


@handles("Shape", "ShapeN")
def parse_shape(builder: Builder, *tensors: Slot, out_type: DType = INT32) -> list[Slot]:
    return [shape_of(builder, x, out_type) for x in tensors]


@handles("Size")
def parse_size(builder: Builder, x: Slot, *, out_type: DType = INT32) -> Slot:
    return reduce(builder, "prod", shape_of(builder, x, out_type), [0])


@handles("Rank")
def parse_rank(builder: Builder, x: Slot) -> Slot:
    return rank_of(builder, x)


@handles("Fill")
def parse_fill(builder: Builder, dims: Slot, value: Slot) -> Slot:
    return broadcast_to(builder, reshape(builder, value, []), dims)


@handles("Empty")
def parse_empty(builder: Builder, shape: Slot, *, dtype: DType, init: bool = False) -> Slot:
    """Always return zeros: without `init`, the values are unspecified."""
    return broadcast_to(builder, zero(builder, dtype), shape)


@handles("ZerosLike")
def parse_zeros_like(builder: Builder, x: Slot) -> Slot:
    return zeros_like(builder, x)


@handles("OnesLike")
def parse_ones_like(builder: Builder, x: Slot) -> Slot:
    return broadcast_to(builder, builder.constant(1, x.info.dtype), shape_of(builder, x, INT64))


@handles("BroadcastTo")
def parse_broadcast_to(builder: Builder, x: Slot, shape: Slot) -> Slot:
    return broadcast_to(builder, x, shape)


@handles("BroadcastArgs")
def parse_broadcast_args(builder: Builder, a: Slot, b: Slot) -> Slot:
    return builder.add(BroadcastShapes(), a, b)


@handles("Range")
def parse_range(builder: Builder, start: Slot, limit: Slot, delta: Slot) -> Slot:
    return builder.add(Range(), start, limit, delta)


@handles("LinSpace")
def parse_lin_space(builder: Builder, start: Slot, stop: Slot, num: Slot) -> Slot:
    """If `num` is greater than 1, the last value is exactly `stop`."""
    dtype, last_index = start.info.dtype, builder.minus(num, 1)
    indices = builder.cast(arange(builder, last_index), dtype)
    interval_count = builder.cast(builder.apply("maximum", last_index, 1), dtype)
    step = builder.divide(builder.minus(stop, start), interval_count)
    leading_values = builder.plus(start, builder.times(indices, step))
    last_value = builder.apply("select", builder.apply("greater", last_index, 0), stop, start)
    return concat(builder, [leading_values, reshape(builder, last_value, [1])], 0)


@handles("Bitcast")
def parse_bitcast(builder: Builder, x: Slot, *, type: DType) -> Slot:
    return builder.add(Bitcast(type), x)


@handles("InvertPermutation")
def parse_invert_permutation(builder: Builder, x: Slot) -> Slot:
    return builder.add(InvertPermutation(), x)


@handles("UnravelIndex")
def parse_unravel_index(builder: Builder, indices: Slot, dims: Slot) -> Slot:
    return builder.add(UnravelIndex(), indices, dims)
