"""Segment reductions and sparse tensor ops, as used by embedding lookups and feature columns."""

from functools import partial
from itertools import accumulate

from ...importer.registry import handles
from ...network.graph.dtypes import INT64
from ...network.graph.ir import Slot
from ...network.layers.builder import Builder
from ...network.layers.tensor.indexing import OneHot
from ...network.layers.tensor.scatter import Scatter, SegmentReduce
from ...network.layers.tensor.sparse import SparseArgsort, SparseFillEmptyRows, SparseReshape, SparseToDense
from ...network.support.errors import require
from ..composites import (
    checked,
    concat,
    conjugate,
    expand_dims,
    gather,
    of_rank,
    reduce,
    shape_of,
    size_along,
    stack,
    subscript,
    transpose,
    unstack,
)
from .indexing import find_true_indices

_SPARSE_OUTPUTS = ("output_indices", "output_values", "output_shape")


def parse_segment_reduction(function: str, builder: Builder, data: Slot, segment_ids: Slot) -> Slot:
    max_segment_id = reduce(builder, "max", builder.cast(segment_ids, INT64), None)
    segment_count = builder.plus(builder.apply("maximum", max_segment_id, -1), 1)
    return builder.add(SegmentReduce(function, True), data, segment_ids, segment_count)


def parse_unsorted_segment_reduction(
    function: str, builder: Builder, data: Slot, segment_ids: Slot, num_segments: Slot
) -> Slot:
    return builder.add(SegmentReduce(function, False), data, segment_ids, num_segments)


def parse_sparse_segment_reduction(
    function: str, builder: Builder, data: Slot, indices: Slot, segment_ids: Slot, *, sparse_gradient: bool = False
) -> Slot:
    """`sparse_gradient` matters only in training."""
    return parse_segment_reduction(function, builder, gather(builder, data, indices), segment_ids)


def parse_sparse_segment_reduction_with_num_segments(
    function: str,
    builder: Builder,
    data: Slot,
    indices: Slot,
    segment_ids: Slot,
    num_segments: Slot,
    *,
    sparse_gradient: bool = False,
) -> Slot:
    """`sparse_gradient` matters only in training."""
    return builder.add(SegmentReduce(function, True), gather(builder, data, indices), segment_ids, num_segments)


for name in ("Sum", "Mean", "Prod", "Max", "Min"):
    handles(f"Segment{name}")(partial(parse_segment_reduction, name.lower()))
for name in ("Sum", "Prod", "Max", "Min"):
    handles(f"UnsortedSegment{name}", f"Segment{name}V2")(partial(parse_unsorted_segment_reduction, name.lower()))
for name, function in {"Sum": "sum", "Mean": "mean", "SqrtN": "sqrt_n"}.items():
    handles(f"SparseSegment{name}")(partial(parse_sparse_segment_reduction, function))
    handles(f"SparseSegment{name}WithNumSegments")(partial(parse_sparse_segment_reduction_with_num_segments, function))


@handles("SparseToDense")
def parse_sparse_to_dense(
    builder: Builder, indices: Slot, shape: Slot, values: Slot, default_value: Slot, *, validate_indices: bool = True
) -> Slot:
    return builder.add(SparseToDense(validate_indices=validate_indices), indices, shape, values, default_value)


@handles("SparseFillEmptyRows", outputs=(*_SPARSE_OUTPUTS[:2], "empty_row_indicator", "reverse_index_map"))
def parse_sparse_fill_empty_rows(
    builder: Builder, indices: Slot, values: Slot, shape: Slot, default: Slot
) -> tuple[Slot, ...]:
    return builder.add_all(SparseFillEmptyRows(), indices, values, shape, default)


@handles("SparseReshape", outputs=("output_indices", "output_shape"))
def parse_sparse_reshape(builder: Builder, indices: Slot, shape: Slot, new_shape: Slot) -> tuple[Slot, ...]:
    return builder.add_all(SparseReshape(), indices, shape, new_shape)


@handles("SparseReorder", outputs=_SPARSE_OUTPUTS[:2])
def parse_sparse_reorder(builder: Builder, indices: Slot, values: Slot, shape: Slot) -> tuple[Slot, Slot]:
    permutation = builder.add(SparseArgsort(), indices, shape)
    return gather(builder, indices, permutation), gather(builder, values, permutation)


@handles("SparseConcat", outputs=_SPARSE_OUTPUTS)
def parse_sparse_concat(builder: Builder, *parts: Slot, concat_dim: int) -> tuple[Slot, ...]:
    """`parts` holds all the indices, then all the values, then all the shapes."""
    tensor_count, remainder = divmod(len(parts), 3)
    require(
        tensor_count and not remainder,
        f"each sparse tensor must have indices, values and a shape, but there are {len(parts)} inputs",
    )
    indices, values, shapes = parts[:tensor_count], parts[tensor_count:-tensor_count], parts[-tensor_count:]
    rank = size_along(builder, shapes[0], 0)
    axis = builder.plus(rank, concat_dim) if concat_dim < 0 else concat_dim
    axis_mask = builder.add(OneHot(0), axis, rank, builder.constant(1, INT64), builder.constant(0, INT64))
    lengths = [builder.times(axis_mask, subscript(builder, shape, concat_dim)) for shape in shapes]
    end_offsets = list(accumulate(lengths, builder.plus))
    off_axis_shapes = stack(builder, list(map(builder.minus, shapes, lengths)), 0)
    message = f"the dense shapes may differ only on axis {concat_dim}"
    common_shape = subscript(builder, off_axis_shapes, 0)
    shape = builder.plus(common_shape, end_offsets[-1])
    shape = checked(builder, shape, builder.apply("equal", off_axis_shapes, common_shape), message)
    shifted_indices = concat(builder, [indices[0], *map(builder.plus, indices[1:], end_offsets)], 0)
    return *parse_sparse_reorder(builder, shifted_indices, concat(builder, values, 0), shape), shape


@handles("SparseSlice", outputs=_SPARSE_OUTPUTS)
def parse_sparse_slice(
    builder: Builder, indices: Slot, values: Slot, shape: Slot, start: Slot, size: Slot
) -> tuple[Slot, ...]:
    shifted_indices = builder.minus(indices, start)
    is_in_bounds = builder.apply(
        "and", builder.apply("greater_equal", shifted_indices, 0), builder.apply("less", shifted_indices, size)
    )
    kept_indices = find_true_indices(builder, reduce(builder, "all", is_in_bounds, [1]))
    shape = builder.apply("maximum", builder.apply("minimum", builder.minus(shape, start), size), 0)
    return (gather(builder, shifted_indices, kept_indices), gather(builder, values, kept_indices), shape)


@handles("SparseTensorDenseAdd")
def parse_sparse_tensor_dense_add(builder: Builder, indices: Slot, values: Slot, shape: Slot, b: Slot) -> Slot:
    is_compatible = builder.apply("equal", shape_of(builder, b, shape.info.dtype), shape)
    b = checked(builder, b, is_compatible, "the sparse and the dense tensor must have the same shape")
    return builder.add(Scatter("add"), b, indices, values)


@handles("SparseTensorDenseMatMul")
def parse_sparse_tensor_dense_matmul(
    builder: Builder,
    indices: Slot,
    values: Slot,
    shape: Slot,
    b: Slot,
    *,
    adjoint_a: bool = False,
    adjoint_b: bool = False,
) -> Slot:
    direction = -1 if adjoint_a else 1
    rows, columns = unstack(builder, indices, 2, 1)[::direction]
    row_count, inner_size = unstack(builder, shape, 2, 0)[::direction]
    values = conjugate(builder, values) if adjoint_a else values
    b = transpose(builder, conjugate(builder, b), (1, 0)) if adjoint_b else of_rank(builder, b, 2, "b")
    is_compatible = builder.apply("equal", inner_size, size_along(builder, b, 0, INT64))
    b = checked(builder, b, is_compatible, "the inner sizes of the two matrices must agree")
    rows = checked(builder, rows, builder.apply("greater_equal", rows, 0), "indices must not be negative")
    products = builder.times(gather(builder, b, columns), expand_dims(builder, values, 1))
    return parse_unsorted_segment_reduction("sum", builder, products, rows, row_count)
