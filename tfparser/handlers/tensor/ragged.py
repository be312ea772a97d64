"""Ragged tensors, as used in text preprocessing: flat values and their partition into rows."""

from ...importer.registry import handles
from ...network.graph.dtypes import INT64
from ...network.graph.ir import Slot
from ...network.layers.builder import Builder
from ...network.layers.tensor.scatter import Scatter
from ...network.layers.tensor.search import SearchSorted
from ...network.support.errors import require
from ..composites import (
    arange,
    broadcast_to,
    concat,
    expand_dims,
    flatten,
    gather,
    reduce,
    reshape,
    shape_of,
    size_along,
    stack,
    subscript,
)
from .indexing import find_true_indices


def _search_sorted(builder: Builder, side: str, sorted_values: Slot, values: Slot) -> Slot:
    rows = expand_dims(builder, sorted_values, 0), expand_dims(builder, values, 0)
    return flatten(builder, builder.add(SearchSorted(side, INT64), *rows))


@handles("RaggedTensorToTensor")
def parse_ragged_tensor_to_tensor(
    builder: Builder, shape: Slot, values: Slot, default: Slot, *partitions: Slot, row_partition_types: tuple[str, ...]
) -> Slot:
    """Pad or truncate the rows to `shape`, in which -1 means the smallest size that holds all values."""
    require(
        row_partition_types in (("ROW_SPLITS",), ("FIRST_DIM_SIZE", "VALUE_ROWIDS"))
        and len(partitions) == len(row_partition_types),
        f"only one ragged axis is supported, but row_partition_types is {list(row_partition_types)}",
    )
    first, *others = (builder.cast(partition, INT64) for partition in partitions)
    value_indices = arange(builder, size_along(builder, values, 0, INT64))
    if others:
        row_count, rows = reshape(builder, first, []), others[0]
    else:
        row_count = builder.minus(size_along(builder, first, 0, INT64), 1)
        rows = builder.minus(_search_sorted(builder, "right", first, value_indices), 1)
    columns = builder.minus(value_indices, _search_sorted(builder, "left", rows, rows))
    max_row_length = builder.plus(builder.apply("maximum", reduce(builder, "max", columns, None), -1), 1)
    requested_shape = concat(
        builder, [flatten(builder, builder.cast(shape, INT64)), builder.constant([-1, -1], INT64)], 0
    )
    requested_shape = subscript(builder, requested_shape, slice(2))
    is_unspecified = builder.apply("less", requested_shape, 0)
    sizes = builder.apply("select", is_unspecified, stack(builder, [row_count, max_row_length], 0), requested_shape)
    coordinates = stack(builder, [rows, columns], 1)
    kept_indices = find_true_indices(builder, reduce(builder, "all", builder.apply("less", coordinates, sizes), [1]))
    output_shape = concat(builder, [sizes, subscript(builder, shape_of(builder, values, INT64), slice(1, None))], 0)
    defaults = broadcast_to(builder, default, output_shape)
    kept_coordinates, kept_values = (gather(builder, x, kept_indices) for x in (coordinates, values))
    return builder.add(Scatter("replace"), defaults, kept_coordinates, kept_values)
