"""Layers for sparse tensors in COO format: coordinates [entry_count, rank], values [entry_count] and a dense shape."""

import math

import numpy as np

from ...frozen import frozen
from ...graph.dtypes import BOOL, INT64, Array
from ...graph.ir import Descriptor
from ...graph.tensor_info import Size, TensorInfo, format_shape, get_common_dtype, merge_sizes
from ...support.errors import Error, require
from ...support.limits import check_limit
from ..common.parameters import check_kind, check_not_negative, check_scalar, read_vector
from .indexing import check_indices, ravel_coordinates
from .shapes import resolve_reshape


def _infer_sparse_sizes(coordinates: TensorInfo, shape: TensorInfo) -> tuple[Size, Size]:
    """Validate a sparse tensor's `coordinates` and dense `shape`, and return its entry count and rank."""
    check_kind(coordinates, "i", "indices")
    check_not_negative(read_vector(shape, "the dense shape") or (), "the sizes of the dense shape")
    entry_count, rank = coordinates.require_rank(2, "the indices")
    return entry_count, merge_sizes(rank, shape.size, "the lengths of an index and of the dense shape")


@frozen
class SparseToDense(Descriptor):
    """Write `values`, a scalar or one per entry, at `indices` of a tensor of `fill`.

    If the dense rank is 1, `indices` may also be a scalar or a vector.
    """

    validate_indices: bool
    """Require the indices to be distinct and in row-major order."""

    def infer(self, indices: TensorInfo, shape: TensorInfo, values: TensorInfo, fill: TensorInfo) -> TensorInfo:
        check_scalar(fill, "the default value")
        coordinates = indices.with_shape((indices.size, 1)) if indices.rank in (0, 1) else indices
        entry_count, _ = _infer_sparse_sizes(coordinates, shape)
        if values.shape:
            merge_sizes(entry_count, values.require_rank(1, "the values")[0], "the numbers of indices and of values")
        return TensorInfo(shape.get_known_elements(), get_common_dtype(values, fill))

    def evaluate(self, indices: Array, shape: Array, values: Array, fill: Array) -> Array:
        result = np.full(shape.ravel().tolist(), fill)
        flat_indices = ravel_coordinates(indices if indices.ndim == 2 else indices.reshape(-1, 1), result.shape)
        if self.validate_indices and (violations := np.flatnonzero(flat_indices[1:] <= flat_indices[:-1])).size:
            raise Error(f"the indices must be distinct and sorted, but entry {violations[0] + 1} is out of order")
        result.reshape(-1)[flat_indices] = values
        return result


@frozen
class SparseArgsort(Descriptor):
    """Return the permutation that sorts the entries by `coordinates`, in row-major order."""

    def infer(self, coordinates: TensorInfo, shape: TensorInfo) -> TensorInfo:
        return TensorInfo(_infer_sparse_sizes(coordinates, shape)[:1], INT64)

    def evaluate(self, coordinates: Array, shape: Array) -> Array:
        order = np.lexsort(coordinates.T[::-1]) if shape.size else np.arange(len(coordinates))
        return np.asarray(order, INT64)


@frozen
class SparseReshape(Descriptor):
    """Return the entries' coordinates in `new_shape`, and `new_shape` with its -1 resolved."""

    def infer(self, coordinates: TensorInfo, shape: TensorInfo, new_shape: TensorInfo) -> tuple[TensorInfo, TensorInfo]:
        entry_count, _ = _infer_sparse_sizes(coordinates, shape)
        read_vector(new_shape, "the new shape")
        return TensorInfo((entry_count, new_shape.size), INT64), TensorInfo((new_shape.size,), INT64)

    def evaluate(self, coordinates: Array, shape: Array, new_shape: Array) -> tuple[Array, Array]:
        old_shape = tuple(shape.ravel().tolist())
        if math.prod(old_shape) >> 63:
            raise Error(f"the dense shape {format_shape(old_shape)} has too many elements for an int64 index")
        sizes = resolve_reshape(old_shape, new_shape.ravel().tolist())
        flat_indices, new_coordinates = (
            ravel_coordinates(coordinates, old_shape),
            np.empty((len(coordinates), len(sizes)), INT64),
        )
        for axis in reversed(range(len(sizes))):
            flat_indices, new_coordinates[:, axis] = np.divmod(flat_indices, sizes[axis])
        return new_coordinates, np.array(sizes, INT64)


@frozen
class SparseFillEmptyRows(Descriptor):
    """Sort the entries by row, and insert an entry of `fill` at column 0 of each empty row.

    The outputs are the coordinates, the values, whether each row was empty, and the new index of each input entry.
    """

    def infer(
        self, coordinates: TensorInfo, values: TensorInfo, shape: TensorInfo, fill: TensorInfo
    ) -> tuple[TensorInfo, ...]:
        check_scalar(fill, "the default value")
        entry_count, rank = _infer_sparse_sizes(coordinates, shape)
        require(rank != 0, "the sparse tensor must have rank 1 or more")
        entry_count = merge_sizes(
            entry_count, values.require_rank(1, "the values")[0], "the numbers of indices and of values"
        )
        row_count = (shape.get_known_elements() or (None,))[0]
        check_limit("tensor_bytes", (row_count or 0) * (rank or 1) * INT64.itemsize, "an index for each row")
        all_values = TensorInfo((None,), get_common_dtype(values, fill))
        return (
            TensorInfo((None, rank), INT64),
            all_values,
            TensorInfo((row_count,), BOOL),
            TensorInfo((entry_count,), INT64),
        )

    def evaluate(self, coordinates: Array, values: Array, shape: Array, fill: Array) -> tuple[Array, ...]:
        row_count = int(shape.flat[0])
        check_indices(coordinates[:, 0], row_count, "row")
        is_empty = np.bincount(coordinates[:, 0], minlength=row_count) == 0
        new_coordinates = np.zeros((np.count_nonzero(is_empty), shape.size), INT64)
        new_coordinates[:, 0] = np.flatnonzero(is_empty)
        all_coordinates = np.concatenate([coordinates, new_coordinates])
        order = all_coordinates[:, 0].argsort(kind="stable")
        all_values = np.concatenate([values, np.full(len(new_coordinates), fill)])
        return all_coordinates[order], all_values[order], is_empty, order.argsort()[: len(values)].astype(INT64)
