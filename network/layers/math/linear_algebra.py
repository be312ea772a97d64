"""Factorizations and linear systems, on batches of matrices in the last two axes."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from ...frozen import frozen
from ...graph.dtypes import INT32, Array, get_compute_dtype
from ...graph.ir import Descriptor
from ...graph.tensor_info import Size, TensorInfo, broadcast_shapes, get_common_dtype, merge_shapes, merge_sizes
from ...support.errors import Error
from ..common.parameters import check_choice, check_kind, check_min_rank
from ..functions import INEXACT

_SINGULAR_MESSAGE = "the matrix is not invertible"


def _compute_adjoint(x: Array) -> Array:
    return x.swapaxes(-1, -2).conj()


def _compute_cholesky(x: Array) -> Array:
    """Read only the lower triangle of `x`. The factor of a matrix that is not positive definite is NaN."""
    try:
        return np.linalg.cholesky(x)
    except np.linalg.LinAlgError:
        if x.ndim > 2:
            return np.stack([_compute_cholesky(matrix) for matrix in x])
        return np.tril(np.full_like(x, complex(np.nan, np.nan) if x.dtype.kind == "c" else np.nan))


def _compute_lu(x: Array) -> tuple[Array, Array]:
    """Return L and U packed in one matrix, and the row permutation. Each pivot has the largest modulus."""
    size = x.shape[-1]
    packed = x.reshape(-1, size, size).copy()
    batch_indices, permutation = np.arange(len(packed)), np.tile(np.arange(size), (len(packed), 1))
    for k in range(size):
        pivots = k + np.abs(packed[:, k:, k]).argmax(1)
        for rows in (packed, permutation):
            pivot_rows = rows[batch_indices, pivots]
            rows[batch_indices, pivots] = rows[batch_indices, k]
            rows[batch_indices, k] = pivot_rows
        if not packed[:, k, k].all():
            raise Error(_SINGULAR_MESSAGE)
        trailing = slice(k + 1, None)
        packed[:, trailing, k] /= packed[:, k, k, None]
        packed[:, trailing, trailing] -= packed[:, trailing, k, None] * packed[:, None, k, trailing]
    return packed.reshape(x.shape), permutation.reshape(x.shape[:-1])


def _compute_svd(x: Array, compute_uv: bool = True, full_matrices: bool = False) -> Any:
    """A non-finite matrix gives NaN, or zeros if it is complex. It is masked, because LAPACK may hang on it."""
    is_non_finite, fill_value = np.asarray(~np.isfinite(x).all((-2, -1))), 0 if x.dtype.kind == "c" else np.nan
    x = np.where(is_non_finite[..., None, None], 0, x)
    if not compute_uv:
        return np.where(is_non_finite[..., None], fill_value, np.linalg.svdvals(x))
    left, values, right = np.linalg.svd(x, full_matrices)
    left[is_non_finite] = values[is_non_finite] = right[is_non_finite] = fill_value
    return values, left, _compute_adjoint(right)


@frozen
class _Method:
    evaluate: Callable[[Array], Any]
    outputs: Sequence[str]
    """The trailing sizes of each output, for an m by n input and k = min(m, n). `#` marks an output of row indices."""
    is_square: bool = True


_METHODS = {
    "cholesky": _Method(_compute_cholesky, ["nn"]),
    "inverse": _Method(np.linalg.inv, ["nn"]),
    "adjoint_inverse": _Method(lambda x: np.linalg.inv(_compute_adjoint(x)), ["nn"]),
    "determinant": _Method(np.linalg.det, [""]),
    "log_determinant": _Method(np.linalg.slogdet, ["", ""]),
    "lu": _Method(_compute_lu, ["nn", "#n"]),
    "eigenvalues": _Method(np.linalg.eigvalsh, ["n"]),
    "eigenvectors": _Method(np.linalg.eigh, ["n", "nn"]),
    "qr": _Method(np.linalg.qr, ["mk", "kn"], is_square=False),
    "full_qr": _Method(lambda x: np.linalg.qr(x, "complete"), ["mm", "mn"], is_square=False),
    "singular_values": _Method(partial(_compute_svd, compute_uv=False), ["k"], is_square=False),
    "svd": _Method(_compute_svd, ["k", "mk", "nk"], is_square=False),
    "full_svd": _Method(partial(_compute_svd, full_matrices=True), ["k", "mm", "nn"], is_square=False),
}


def _infer_matrix_shape(x: TensorInfo, is_square: bool, argument_name: str = "the matrix") -> tuple[Size, Size]:
    check_kind(x, INEXACT, argument_name)
    check_min_rank(x, 2, argument_name)
    row_count, column_count = x.shape[-2:] if x.shape else (None, None)
    if is_square:
        row_count = column_count = merge_sizes(
            row_count, column_count, f"the row count and column count of {argument_name}"
        )
    return row_count, column_count


@frozen
class Factorize(Descriptor):
    """Apply `method` to each matrix. Eigenvectors and singular vectors are defined only up to their sign."""

    method: str

    def infer(self, x: TensorInfo) -> list[TensorInfo]:
        check_choice(self.method, _METHODS, "the method")
        method = _METHODS[self.method]
        m, n = _infer_matrix_shape(x, method.is_square)
        sizes = {"m": m, "n": n, "k": None if m is None or n is None else min(m, n)}
        return [
            TensorInfo(
                x.shape and (*x.shape[:-2], *[sizes[letter] for letter in output.lstrip("#")]),
                INT32 if "#" in output else x.dtype,
            )
            for output in method.outputs
        ]

    def evaluate(self, x: Array) -> list[Array]:
        infos = self.infer(TensorInfo.from_value(x))
        if not any(info.size for info in infos):
            return [np.empty(info.sizes, info.dtype) for info in infos]
        try:
            results = _METHODS[self.method].evaluate(x.astype(get_compute_dtype(x.dtype), copy=False))
        except np.linalg.LinAlgError as error:
            raise Error(
                _SINGULAR_MESSAGE if "inverse" in self.method else "the factorization does not converge"
            ) from error
        return [np.asarray(y).astype(info.dtype) for y, info in zip(results if infos[1:] else [results], infos)]


@frozen
class Solve(Descriptor):
    """Solve `a x = b` for `x`, or `adjoint(a) x = b` if `adjoint`.

    A triangular solve reads only one triangle of `a`, and broadcasts the batch axes.
    """

    triangle: str
    adjoint: bool = False

    def infer(self, a: TensorInfo, b: TensorInfo) -> TensorInfo:
        check_choice(self.triangle, ("full", "lower", "upper"), "the part of the matrix")
        row_count, column_count = _infer_matrix_shape(b, is_square=False, argument_name="the right-hand side")
        row_count = merge_sizes(
            _infer_matrix_shape(a, is_square=True)[0], row_count, "the row counts of the matrix and the right-hand side"
        )
        batch_shapes = a.shape and a.shape[:-2], b.shape and b.shape[:-2]
        batch_shape = (
            merge_shapes(*batch_shapes, "the batch sizes")
            if self.triangle == "full"
            else broadcast_shapes(*batch_shapes)
        )
        return TensorInfo(
            None if batch_shape is None else (*batch_shape, row_count, column_count), get_common_dtype(a, b)
        )

    def evaluate(self, a: Array, b: Array) -> Array:
        dtype = a.dtype
        a, b = (x.astype(get_compute_dtype(dtype), copy=False) for x in (_compute_adjoint(a) if self.adjoint else a, b))
        if self.triangle != "full":
            is_lower = (self.triangle == "lower") != self.adjoint
            x = (
                _solve_lower_triangular(a, b)
                if is_lower
                else _solve_lower_triangular(a[..., ::-1, ::-1], b[..., ::-1, :])[..., ::-1, :]
            )
            return x.astype(dtype)
        try:
            return np.linalg.solve(a, b).astype(dtype, copy=False)
        except np.linalg.LinAlgError as error:
            raise Error(_SINGULAR_MESSAGE) from error


def _solve_lower_triangular(lower: Array, b: Array) -> Array:
    x = np.empty((*np.broadcast_shapes(lower.shape[:-2], b.shape[:-2]), *b.shape[-2:]), b.dtype)
    for i in range(b.shape[-2] if x.size else 0):
        row = slice(i, i + 1)
        x[..., row, :] = (b[..., row, :] - lower[..., row, :i] @ x[..., :i, :]) / lower[..., row, row]
    return x
