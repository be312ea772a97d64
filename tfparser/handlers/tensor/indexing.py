"""Gather, scatter and search ops, whose indices are run-time data."""

from functools import partial

import numpy as np

from ...importer.registry import handles
from ...network.graph.dtypes import FLOAT32, FLOAT64, INT32, INT64, DType
from ...network.graph.ir import Slot
from ...network.layers.builder import Builder
from ...network.layers.common.parameters import check_choice
from ...network.layers.tensor.heap_top_k import HeapTopK
from ...network.layers.tensor.indexing import Gather, GatherNd
from ...network.layers.tensor.scatter import Bincount, DynamicPartition, DynamicStitch, Scatter
from ...network.layers.tensor.search import Nonzero, SearchSorted, TopK, Unique
from ...network.layers.tensor.slicing import Reverse, StridedSlice
from ...network.support.errors import require
from ..composites import (
    arange,
    broadcast_to,
    checked,
    concat,
    expand_dims,
    flatten,
    gather,
    of_rank,
    rank_of,
    reduce,
    reshape,
    shape_of,
    size_along,
    squeeze,
    subscript,
    subscript_last,
    unstack,
    zero,
)


def _should_ignore_bad_indices(bad_indices_policy: str) -> bool:
    check_choice(bad_indices_policy or "DEFAULT", ("DEFAULT", "ERROR", "IGNORE"), "bad_indices_policy")
    return bad_indices_policy == "IGNORE"


@handles("GatherNd")
def parse_gather_nd(builder: Builder, params: Slot, indices: Slot, *, bad_indices_policy: str = "") -> Slot:
    return builder.add(GatherNd(_should_ignore_bad_indices(bad_indices_policy)), params, indices)


@handles("ScatterNd")
def parse_scatter_nd(
    builder: Builder, indices: Slot, updates: Slot, shape: Slot, *, bad_indices_policy: str = ""
) -> Slot:
    zeros = broadcast_to(builder, zero(builder, updates.info.dtype), shape)
    return builder.add(Scatter("add", _should_ignore_bad_indices(bad_indices_policy)), zeros, indices, updates)


def parse_tensor_scatter(
    function: str, builder: Builder, x: Slot, indices: Slot, updates: Slot, *, bad_indices_policy: str = ""
) -> Slot:
    if function == "subtract":
        function, updates = "add", builder.apply("negative", updates)
    return builder.add(Scatter(function, _should_ignore_bad_indices(bad_indices_policy)), x, indices, updates)


handles("TensorScatterUpdate")(partial(parse_tensor_scatter, "replace"))
handles("TensorScatterAdd", "ScatterNdNonAliasingAdd")(partial(parse_tensor_scatter, "add"))
handles("TensorScatterSub")(partial(parse_tensor_scatter, "subtract"))
handles("TensorScatterMax")(partial(parse_tensor_scatter, "max"))
handles("TensorScatterMin")(partial(parse_tensor_scatter, "min"))


@handles("TensorStridedSliceUpdate")
def parse_tensor_strided_slice_update(
    builder: Builder,
    x: Slot,
    begin: Slot,
    end: Slot,
    strides: Slot,
    value: Slot,
    *,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
) -> Slot:
    """Slice a tensor of the flat indices of `x`, and scatter `value` to the indices in that slice."""
    shape, flat = shape_of(builder, x, INT64), flatten(builder, x)
    flat_indices = reshape(builder, arange(builder, size_along(builder, flat, 0, INT64)), shape)
    descriptor = StridedSlice(begin_mask, end_mask, shrink_axis_mask, new_axis_mask, ellipsis_mask)
    target_indices = builder.add(descriptor, flat_indices, begin, end, strides)
    updates = broadcast_to(builder, value, shape_of(builder, target_indices, INT64))
    updated = builder.add(Scatter("replace"), flat, expand_dims(builder, target_indices, -1), updates)
    return reshape(builder, updated, shape)


@handles("Where")
def parse_where(builder: Builder, x: Slot) -> Slot:
    return builder.add(Nonzero(), x)


def find_true_indices(builder: Builder, mask: Slot) -> Slot:
    """Return the indices of the true elements of the vector `mask`."""
    return squeeze(builder, parse_where(builder, mask), [1])


@handles("Reverse")
def parse_reverse(builder: Builder, x: Slot, dims: Slot) -> Slot:
    has_flag_per_axis = builder.apply("equal", size_along(builder, dims, 0), rank_of(builder, x))
    x = checked(builder, x, has_flag_per_axis, "dims must have one element for each axis of the input")
    return builder.add(Reverse(), x, find_true_indices(builder, dims))


@handles("DynamicPartition")
def parse_dynamic_partition(builder: Builder, data: Slot, partitions: Slot, *, num_partitions: int) -> tuple[Slot, ...]:
    return builder.add_all(DynamicPartition(num_partitions), data, partitions)


@handles("DynamicStitch", "ParallelDynamicStitch")
def parse_dynamic_stitch(builder: Builder, *indices_and_data: Slot) -> Slot:
    return builder.add(DynamicStitch(), *indices_and_data)


@handles("UniqueWithCountsV2", outputs=("y", "idx", "count"))
def parse_unique_with_counts_v2(builder: Builder, x: Slot, axis: Slot, *, out_idx: DType = INT32) -> tuple[Slot, ...]:
    if axis.info.size == 0:
        return parse_unique_with_counts(builder, x, out_idx=out_idx)
    # An empty `axis`, even if its size is dynamic, means axis 0 of a vector.
    axis_scalar = subscript(builder, concat(builder, [flatten(builder, axis), [0]], 0), 0)
    return builder.add_all(Unique(out_idx), x, axis_scalar)


@handles("UniqueWithCounts", outputs=("y", "idx", "count"))
def parse_unique_with_counts(builder: Builder, x: Slot, *, out_idx: DType = INT32) -> tuple[Slot, ...]:
    return builder.add_all(Unique(out_idx), of_rank(builder, x, 1, "the input"), 0)


@handles("UniqueV2", outputs=("y", "idx"))
def parse_unique_v2(builder: Builder, x: Slot, axis: Slot, *, out_idx: DType = INT32) -> tuple[Slot, ...]:
    return parse_unique_with_counts_v2(builder, x, axis, out_idx=out_idx)[:2]


@handles("Unique", outputs=("y", "idx"))
def parse_unique(builder: Builder, x: Slot, *, out_idx: DType = INT32) -> tuple[Slot, ...]:
    return parse_unique_with_counts(builder, x, out_idx=out_idx)[:2]


@handles("ListDiff", outputs=("out", "idx"))
def parse_list_diff(builder: Builder, x: Slot, y: Slot, *, out_idx: DType = INT32) -> tuple[Slot, Slot]:
    """Apply Unique to the concatenation of `y` and `x`: the values that occur in `y` receive the lowest ids."""
    _, unique_ids = parse_unique(builder, concat(builder, [y, x], 0))
    x_indices = builder.plus(arange(builder, size_along(builder, x, 0)), size_along(builder, y, 0))
    x_ids = gather(builder, unique_ids, x_indices)
    y_unique_count = size_along(builder, parse_unique(builder, y)[0], 0)
    kept_indices = find_true_indices(builder, builder.apply("greater_equal", x_ids, y_unique_count))
    return gather(builder, x, kept_indices), builder.cast(kept_indices, out_idx)


@handles("TopKV2", outputs=("values", "indices"))
def parse_top_k_v2(
    builder: Builder, x: Slot, k: Slot, *, sorted: bool = True, index_type: DType = INT32
) -> tuple[Slot, ...]:
    return builder.add_all((TopK if sorted else HeapTopK)(dtype=index_type), x, k)


@handles("TopK", outputs=("values", "indices"))
def parse_top_k(builder: Builder, x: Slot, *, k: int, sorted: bool = True) -> tuple[Slot, ...]:
    return parse_top_k_v2(builder, x, builder.constant(k), sorted=sorted)


@handles("NthElement")
def parse_nth_element(builder: Builder, x: Slot, n: Slot, *, reverse: bool = False) -> Slot:
    values, _ = builder.add_all(TopK(largest=reverse), x, builder.plus(n, 1))
    return subscript_last(builder, values, -1)


@handles("InTopKV2")
def parse_in_top_k_v2(builder: Builder, predictions: Slot, targets: Slot, k: Slot) -> Slot:
    """The result is false for an out-of-range target, and for a row with a non-finite prediction."""
    predictions, dtype = of_rank(builder, predictions, 2, "the predictions"), targets.info.dtype
    last_class = builder.minus(size_along(builder, predictions, 1, dtype), 1)
    classes = builder.apply("maximum", builder.apply("minimum", targets, last_class), 0)
    target_scores = builder.add(Gather(axis=1, batch_dims=1), predictions, reshape(builder, classes, [-1, 1]))
    is_higher = builder.apply("greater", predictions, target_scores)
    higher_score_count = reduce(builder, "sum", builder.cast(is_higher, k.info.dtype), [1])
    is_finite = reduce(builder, "all", builder.apply("less", builder.apply("abs", predictions), np.inf), [1])
    is_valid = builder.apply("and", is_finite, builder.apply("equal", classes, targets))
    return builder.apply("and", is_valid, builder.apply("less", higher_score_count, k))


@handles("InTopK")
def parse_in_top_k(builder: Builder, predictions: Slot, targets: Slot, *, k: int) -> Slot:
    return parse_in_top_k_v2(builder, predictions, targets, builder.constant(k))


def parse_search_sorted(
    side: str, builder: Builder, sorted_inputs: Slot, values: Slot, *, out_type: DType = INT32
) -> Slot:
    return builder.add(SearchSorted(side, out_type), sorted_inputs, values)


handles("LowerBound")(partial(parse_search_sorted, "left"))
handles("UpperBound")(partial(parse_search_sorted, "right"))


@handles("Bucketize")
def parse_bucketize(builder: Builder, x: Slot, *, boundaries: tuple[float, ...]) -> Slot:
    """Integers are compared as float32."""
    require(list(boundaries) == sorted(boundaries), "the boundaries must be sorted in ascending order")
    dtype = FLOAT64 if x.info.dtype == FLOAT64 else FLOAT32
    values = reshape(builder, builder.cast(x, dtype), [1, -1])
    buckets = parse_search_sorted("right", builder, builder.constant([boundaries], dtype), values)
    return reshape(builder, buckets, shape_of(builder, x))


@handles("DenseBincount")
def parse_dense_bincount(
    builder: Builder, values: Slot, size: Slot, weights: Slot, *, binary_output: bool = False
) -> Slot:
    return builder.add(Bincount(binary_output), values, size, weights)


@handles("Bincount")
def parse_bincount(builder: Builder, values: Slot, size: Slot, weights: Slot) -> Slot:
    return builder.add(Bincount(), flatten(builder, values), size, flatten(builder, weights))


@handles("HistogramFixedWidth")
def parse_histogram_fixed_width(
    builder: Builder, values: Slot, value_range: Slot, nbins: Slot, *, dtype: DType = INT32
) -> Slot:
    """Values outside the range fall into its first or last bin."""
    x, bin_count = builder.cast(flatten(builder, values), FLOAT64), builder.cast(nbins, FLOAT64)
    range_min, range_max = unstack(builder, builder.cast(value_range, FLOAT64), 2, 0)
    is_increasing = builder.apply("less", range_min, range_max)
    range_min = checked(builder, range_min, is_increasing, "value_range[0] must be less than value_range[1]")
    bin_count = checked(builder, bin_count, builder.apply("greater", bin_count, 0), "nbins must be positive")
    x = checked(builder, x, builder.apply("equal", x, x), "the values must not be NaN")
    bin_width = builder.minus(builder.divide(range_max, bin_count), builder.divide(range_min, bin_count))
    offsets = builder.minus(builder.apply("maximum", x, range_min), range_min)
    bin_indices = builder.apply("minimum", builder.divide(offsets, bin_width), builder.minus(bin_count, 1))
    return builder.add(Bincount(), builder.cast(bin_indices, INT64), nbins, np.empty(0, dtype))
