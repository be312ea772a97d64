"""Layers that read and write a band of diagonals in a batch of matrices.

The input `offsets` is one diagonal's offset, or the lowest and the highest. The main diagonal has offset 0, and
superdiagonals have positive offsets. A band is packed as [..., diagonal_count, max_length], highest diagonal first.
For a single diagonal, the `diagonal_count` axis is omitted.
"""

from typing import NamedTuple

import numpy as np

from ...frozen import frozen
from ...graph.dtypes import Array
from ...graph.ir import Descriptor
from ...graph.tensor_info import Shape, Size, TensorInfo, get_common_dtype, merge_shapes, merge_sizes
from ...support.errors import Error
from ..common.parameters import check_min_rank, check_scalar, is_fully_known, read_scalar, read_vector


class _Band(NamedTuple):
    low: int
    high: int

    @staticmethod
    def from_offsets(offsets: TensorInfo) -> _Band | None:
        bounds = read_vector(offsets, "the diagonal offsets")
        if bounds is not None and len(bounds) not in (1, 2):
            raise Error(f"there must be one or two diagonal offsets, but there are {len(bounds)}")
        if not is_fully_known(bounds):
            return None
        if bounds[0] > bounds[-1]:
            raise Error(f"the lowest diagonal, {bounds[0]}, is above the highest, {bounds[-1]}")
        return _Band(bounds[0], bounds[-1])

    @property
    def rank(self) -> int:
        return 1 if self.low == self.high else 2

    def compute_max_length(self, row_count: int, column_count: int) -> int:
        return min(row_count + min(self.high, 0), column_count - max(self.low, 0))

    def compute_packed_shape(self, shape: Shape) -> Shape:
        matrix_shape, max_length = shape[-2:], None
        if is_fully_known(matrix_shape):
            row_count, column_count = matrix_shape
            if not all(offset == 0 or -row_count < offset < column_count for offset in self):
                raise Error(f"a {row_count}x{column_count} matrix has no diagonals {self.low} to {self.high}")
            max_length = self.compute_max_length(row_count, column_count)
        band_shape = (self.high - self.low + 1, max_length)
        return (*shape[:-2], *band_shape[-self.rank :])


@frozen
class _Diagonals(Descriptor):
    right_align_superdiagonals: bool = False
    """Superdiagonals shorter than `max_length` are right-aligned in the packed band, instead of left-aligned."""
    right_align_subdiagonals: bool = False
    """The same, for subdiagonals."""

    def _compute_indices(self, shape: tuple[int, ...], offsets: Array) -> tuple[Array, Array, Array]:
        """Return the mask of the packed band's non-padding elements, and their row and column indices in the matrix."""
        band, (row_count, column_count) = _Band(int(offsets.flat[0]), int(offsets.flat[-1])), shape[-2:]
        max_length, offset = (
            band.compute_max_length(row_count, column_count),
            np.arange(band.high, band.low - 1, -1)[:, None],
        )
        first_row, first_column = np.maximum(-offset, 0), np.maximum(offset, 0)
        length = np.minimum(row_count - first_row, column_count - first_column)
        is_right_aligned = np.where(offset > 0, self.right_align_superdiagonals, self.right_align_subdiagonals)
        indices = np.arange(max_length) - (max_length - length) * is_right_aligned
        mask = (indices >= 0) & (indices < length)
        return mask if band.rank == 2 else mask[0], (first_row + indices)[mask], (first_column + indices)[mask]

    def _write_band(self, matrices: Array, diagonals: Array, offsets: Array) -> Array:
        if matrices.size:
            mask, rows, columns = self._compute_indices(matrices.shape, offsets)
            matrices[..., rows, columns] = diagonals[..., mask]
        return matrices


@frozen
class MatrixDiagPart(_Diagonals):
    """Extract a band of diagonals from `x`. Short diagonals are padded with `fill`."""

    def infer(self, x: TensorInfo, offsets: TensorInfo, fill: TensorInfo) -> TensorInfo:
        check_min_rank(x, 2, "the input")
        check_scalar(fill, "the padding value")
        band = _Band.from_offsets(offsets)
        return TensorInfo(band and x.shape and band.compute_packed_shape(x.shape), get_common_dtype(x, fill))

    def evaluate(self, x: Array, offsets: Array, fill: Array) -> Array:
        result = np.full(self.infer(*map(TensorInfo.from_value, (x, offsets, fill))).sizes, fill)
        if result.size:
            mask, rows, columns = self._compute_indices(x.shape, offsets)
            result[..., mask] = x[..., rows, columns]
        return result


@frozen
class MatrixSetDiag(_Diagonals):
    """Return a copy of `x` with a band of diagonals replaced by `diagonals`."""

    def infer(self, x: TensorInfo, diagonals: TensorInfo, offsets: TensorInfo) -> TensorInfo:
        check_min_rank(x, 2, "the input")
        if (band := _Band.from_offsets(offsets)) and x.shape:
            merge_shapes(
                band.compute_packed_shape(x.shape), diagonals.shape, "the shapes of the band and of its new values"
            )
        return x.with_dtype(get_common_dtype(x, diagonals))

    def evaluate(self, x: Array, diagonals: Array, offsets: Array) -> Array:
        self.infer(*map(TensorInfo.from_value, (x, diagonals, offsets)))
        return self._write_band(x.copy(), diagonals, offsets)


@frozen
class MatrixDiag(_Diagonals):
    """Create matrices that contain a band of `diagonals`, and `fill` elsewhere.

    If `rows` or `columns` is -1, it is the minimum size for the band. If both are -1, the matrices are square.
    """

    def infer(
        self, diagonals: TensorInfo, offsets: TensorInfo, rows: TensorInfo, columns: TensorInfo, fill: TensorInfo
    ) -> TensorInfo:
        check_scalar(fill, "the padding value")
        band, dtype = _Band.from_offsets(offsets), get_common_dtype(diagonals, fill)
        requested_shape = (read_scalar(rows, "the number of rows"), read_scalar(columns, "the number of columns"))
        if band is None or diagonals.shape is None:
            return TensorInfo(None, dtype)
        check_min_rank(diagonals, band.rank, "the diagonals")
        if band.rank == 2:
            merge_sizes(
                diagonals.shape[-2], band.high - band.low + 1, "the diagonal counts of the input and of the offsets"
            )
        matrix_shape = _resolve_matrix_shape(band, diagonals.shape[-1], requested_shape)
        return TensorInfo((*diagonals.shape[: -band.rank], *matrix_shape), dtype)

    def evaluate(self, diagonals: Array, offsets: Array, rows: Array, columns: Array, fill: Array) -> Array:
        shape = self.infer(*map(TensorInfo.from_value, (diagonals, offsets, rows, columns, fill))).sizes
        return self._write_band(np.full(shape, fill), diagonals, offsets)


def _resolve_matrix_shape(band: _Band, max_length: Size, requested_shape: Shape) -> Shape:
    if max_length is None or not is_fully_known(requested_shape):
        return None, None
    min_shape = (max_length - min(band.high, 0), max_length + max(band.low, 0))
    if requested_shape == (-1, -1):
        row_count = column_count = max(min_shape)
    else:
        row_count, column_count = [
            min_size if size == -1 else size for size, min_size in zip(requested_shape, min_shape)
        ]
    if min(row_count - min_shape[0], column_count - min_shape[1]) != 0:
        raise Error(
            f"diagonals {band.low} to {band.high} of a {row_count}x{column_count} matrix "
            f"do not have the maximum length {max_length}"
        )
    return row_count, column_count
