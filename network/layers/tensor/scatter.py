"""Layers that write or accumulate elements at a tensor of indices."""

from collections.abc import Sequence

import numpy as np

from ...frozen import frozen
from ...graph.dtypes import Array, get_compute_dtype
from ...graph.ir import Descriptor
from ...graph.tensor_info import Shape, TensorInfo, format_shape, get_common_dtype, merge_shapes
from ...support.errors import Error, require
from ...support.limits import check_limit
from ..common.parameters import check_choice, check_kind, read_count
from ..functions import ANY, INEXACT, NUMBERS, REALS
from ..math.reduction import COMBINERS, divide_sums, get_identity
from .indexing import check_indices, flatten_leading_axes, infer_gather_nd_shape, is_in_bounds, ravel_coordinates
from .shapes import get_zero_value

_UPDATE_COMBINERS: dict[str, tuple[np.ufunc | None, str]] = {
    "replace": (None, ANY),
    "add": (np.add, NUMBERS + "b"),
    "max": (np.maximum, REALS + "b"),
    "min": (np.minimum, REALS + "b"),
}
_SEGMENT_COMBINERS = {name: COMBINERS[name] for name in ("sum", "mean", "prod", "max", "min")} | {
    "sqrt_n": (np.add, INEXACT)
}


def _combine_rows(combiner: np.ufunc, target: Array, indices: Array, rows: Array) -> None:
    """Set `target[indices[i]] = combiner(target[indices[i]], rows[i])` for each `i`. `indices` may repeat."""
    if target.ndim == 1:
        combiner.at(target, indices, rows)
    elif rows.size:
        # `ufunc.at` is slow on whole rows, so sort the indices and reduce each run of equal ones.
        if (indices[1:] < indices[:-1]).any():
            order = np.argsort(indices, kind="stable")
            indices, rows = indices[order], rows[order]
        run_starts = np.flatnonzero(np.diff(indices, prepend=-1))
        unique_indices = indices[run_starts]
        target[unique_indices] = combiner(target[unique_indices], combiner.reduceat(rows, run_starts, 0, target.dtype))


def _infer_row_shape(data: TensorInfo, ids: TensorInfo, argument_name: str) -> Shape | None:
    """Return the shape of the slice of `data` that corresponds to one element of `ids`."""
    check_kind(ids, "iu", argument_name)
    if data.shape is None or ids.shape is None:
        return None
    merge_shapes(
        data.shape[: len(ids.shape)], ids.shape, f"the leading sizes of the data and the shape of {argument_name}"
    )
    return data.shape[len(ids.shape) :]


@frozen
class Scatter(Descriptor):
    """Return a copy of `x`, updated at the slices that GatherNd would read. For "replace", the last update wins."""

    function: str
    ignore_bad_indices: bool = False
    """An out-of-range index is skipped instead of raising an error."""

    def infer(self, x: TensorInfo, indices: TensorInfo, updates: TensorInfo) -> TensorInfo:
        check_choice(self.function, _UPDATE_COMBINERS, "an update")
        check_kind(x, _UPDATE_COMBINERS[self.function][1], "the input")
        expected_shape = infer_gather_nd_shape(x, indices).shape
        merge_shapes(expected_shape, updates.shape, "the shapes of the indexed slices and the updates")
        return x.with_dtype(get_common_dtype(x, updates))

    def evaluate(self, x: Array, indices: Array, updates: Array) -> Array:
        rows, indices = flatten_leading_axes(updates, indices.ndim - 1), flatten_leading_axes(indices, indices.ndim - 1)
        if self.ignore_bad_indices:
            is_valid = is_in_bounds(indices, x.shape)
            rows, indices = rows[is_valid], indices[is_valid]
        result, flat_indices = x.copy(), ravel_coordinates(indices, x.shape)
        target = flatten_leading_axes(result, indices.shape[-1])
        if combiner := _UPDATE_COMBINERS[self.function][0]:
            _combine_rows(combiner, target, flat_indices, rows)
        else:
            target[flat_indices] = rows
        return result


@frozen
class SegmentReduce(Descriptor):
    """Reduce the rows of `data` whose id is `i` to output row `i`. "sqrt_n" is their sum divided by sqrt(count).

    If `is_sorted`, `ids` must be non-negative and ascending, and the max or min of an empty segment is 0. Otherwise a
    negative id drops its row, and the max or min of an empty segment is the lowest or highest finite value.
    """

    function: str
    is_sorted: bool

    def infer(self, data: TensorInfo, ids: TensorInfo, segment_count: TensorInfo) -> TensorInfo:
        check_choice(self.function, _SEGMENT_COMBINERS, "a reduction")
        check_kind(data, _SEGMENT_COMBINERS[self.function][1], f"the input of {self.function}")
        if self.is_sorted:
            ids = ids.with_shape(ids.require_rank(1, "the segment ids"))
        length = read_count(segment_count, "the number of segments")
        row_shape = _infer_row_shape(data, ids, "the segment ids")
        return data.with_shape(None if row_shape is None else (length, *row_shape))

    def evaluate(self, data: Array, ids: Array, segment_count: Array) -> Array:
        rows = flatten_leading_axes(data, ids.ndim).astype(get_compute_dtype(data.dtype), copy=False)
        ids, length = ids.ravel().astype(np.intp), segment_count.item()
        if self.is_sorted:
            require((ids[1:] >= ids[:-1]).all(), "the segment ids must be sorted")
        elif ids.min(initial=0) < 0:
            rows, ids = rows[ids >= 0], ids[ids >= 0]
        check_indices(ids, length, "segment id")
        result = np.full((length, *rows.shape[1:]), self._get_initial_value(data), rows.dtype)
        _combine_rows(_SEGMENT_COMBINERS[self.function][0], result, ids, rows)
        if self.function not in ("sum", "prod"):
            counts = np.bincount(ids, minlength=length)
            if self.function in ("mean", "sqrt_n"):
                divisors = np.maximum(counts, 1).reshape(length, *[1] * (rows.ndim - 1))
                result = divide_sums(result, divisors if self.function == "mean" else np.sqrt(divisors))
            elif self.is_sorted:
                result[counts == 0] = 0
        return result.astype(data.dtype, copy=False)

    def _get_initial_value(self, data: Array) -> Array:
        value = np.array(0 if self.function == "sqrt_n" else get_identity(self.function, data.dtype), data.dtype)
        return np.nextafter(value, get_zero_value(data.dtype)) if np.isinf(value) and not self.is_sorted else value


@frozen
class Bincount(Descriptor):
    """Count the occurrences of each value in [0, `size`) in a vector, or in each row of a matrix.

    Larger values are ignored. Each occurrence adds its weight, or 1 if `weights` is empty. If `binary`, the output is 1
    for each value that occurs.
    """

    binary: bool = False

    def infer(self, values: TensorInfo, size: TensorInfo, weights: TensorInfo) -> TensorInfo:
        check_kind(values, "iu", "the values to count")
        check_kind(weights, REALS, "weights")
        if (values.rank or 0) > 2:
            raise Error(f"the values must be a vector or a matrix, but have shape {format_shape(values.shape)}")
        if weights.size:
            merge_shapes(values.shape, weights.shape, "the shapes of the values and the weights")
        bin_count = read_count(size, "the number of bins")
        return weights.with_shape(None if values.shape is None else (*values.shape[:-1], bin_count))

    def evaluate(self, values: Array, size: Array, weights: Array) -> Array:
        require(values.min(initial=0) >= 0, "the values to count must not be negative")
        rows, bin_count = np.atleast_2d(values), size.item()
        result, is_counted = np.zeros((*values.shape[:-1], bin_count), weights.dtype), rows < bin_count
        flat_indices = (rows.astype(np.intp) + np.arange(len(rows))[:, None] * bin_count)[is_counted]
        if self.binary:
            result.reshape(-1)[flat_indices] = 1
        else:
            increments = weights.reshape(rows.shape)[is_counted] if weights.size else weights.dtype.type(1)
            np.add.at(result.reshape(-1), flat_indices, increments)
        return result


@frozen
class DynamicPartition(Descriptor):
    """Distribute the rows of `data` to `count` outputs: row `i` goes to output `partition_ids[i]`."""

    partition_count: int

    def infer(self, data: TensorInfo, partition_ids: TensorInfo) -> list[TensorInfo]:
        require(self.partition_count > 0, "there must be at least one partition")
        check_limit("nodes", self.partition_count, "the number of partitions")
        row_shape = _infer_row_shape(data, partition_ids, "the partitions")
        return [data.with_shape(None if row_shape is None else (None, *row_shape))] * self.partition_count

    def evaluate(self, data: Array, partition_ids: Array) -> list[Array]:
        check_indices(partition_ids, self.partition_count, "partition")
        stops = np.bincount(partition_ids.ravel(), minlength=self.partition_count).cumsum()
        order = np.argsort(partition_ids.ravel(), kind="stable")
        return np.split(flatten_leading_axes(data, partition_ids.ndim)[order], stops[:-1])


@frozen
class DynamicStitch(Descriptor):
    """Take n index tensors and then n data tensors, and write each row at its index. The last write wins."""

    def infer(self, *inputs: TensorInfo) -> TensorInfo:
        pair_count, remainder = divmod(len(inputs), 2)
        if not pair_count or remainder:
            raise Error(f"the inputs must be n index tensors and n data tensors, but there are {len(inputs)}")
        row_shape = None
        for indices, data in zip(inputs[:pair_count], inputs[pair_count:]):
            row_shape = merge_shapes(
                row_shape, _infer_row_shape(data, indices, "the indices"), "the shapes of the rows"
            )
        values = [indices.value for indices in inputs[:pair_count] if indices.value is not None]
        length = _compute_stitched_length(values) if len(values) == pair_count else None
        return TensorInfo(None if row_shape is None else (length, *row_shape), get_common_dtype(*inputs[pair_count:]))

    def evaluate(self, *inputs: Array) -> Array:
        index_tensors, data_tensors = inputs[: len(inputs) // 2], inputs[len(inputs) // 2 :]
        shape = (_compute_stitched_length(index_tensors), *data_tensors[0].shape[index_tensors[0].ndim :])
        result = np.full(shape, get_zero_value(data_tensors[0].dtype))
        for indices, data in zip(index_tensors, data_tensors):
            check_indices(indices, len(result))
            result[indices.ravel()] = flatten_leading_axes(data, indices.ndim)
        return result


def _compute_stitched_length(index_tensors: Sequence[Array]) -> int:
    return max([int(indices.max()) + 1 for indices in index_tensors if indices.size] + [0])
