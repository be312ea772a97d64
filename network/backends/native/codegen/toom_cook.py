"""The 1-D Winograd transform matrices, built by Toom-Cook polynomial interpolation."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from ....graph.dtypes import Array
from .emitter import Value

_DEFAULT_POINTS = (1, 2, 1 / 2, 4 / 3, 3 / 4)
_TUNED_POINTS = {5: (11 / 16, 2), 6: (11 / 16, 3 / 2), 10: (7 / 16, 3 / 4, 11 / 8, 9 / 4)}
"""By point count, tuned for minimal `error_growth`. The full set is 0, these, their negatives, and infinity."""


class Transform(NamedTuple):
    """F(outputs, taps), computed as `output_matrix @ ((filter_matrix @ weights) * (input_matrix @ inputs))`."""

    outputs: int
    taps: int

    @property
    def points(self) -> int:
        return self.outputs + self.taps - 1

    @property
    def input_matrix(self) -> Array:
        return _compute_matrices(self)[0]

    @property
    def filter_matrix(self) -> Array:
        return _compute_matrices(self)[1]

    @property
    def output_matrix(self) -> Array:
        return _compute_matrices(self)[2]

    @property
    def max_error_growth(self) -> float:
        return float(self.error_growth.max())

    @property
    def error_growth(self) -> Array:
        """For each output, the factor by which its rounding error exceeds that of the direct sum."""
        return _compute_error_growth(self)


@cache
def _compute_matrices(transform: Transform) -> tuple[Array, Array, Array]:
    """Return the input, filter and output matrices of `transform`."""
    point_count = transform.points
    if transform.taps == 1:
        return np.eye(point_count), np.ones((point_count, 1)), np.eye(point_count)
    finite_points = np.array(
        [0, *(sign * point for point in _TUNED_POINTS.get(point_count, _DEFAULT_POINTS) for sign in (1, -1))][
            : point_count - 1
        ]
    )
    input_matrix, scales = np.zeros((point_count, point_count)), np.ones(point_count)
    for row, point in enumerate(finite_points):
        other_points = np.delete(finite_points, row)
        input_matrix[row, :-1], scales[row] = np.poly(other_points)[::-1], np.prod(point - other_points)
    input_matrix[-1] = np.poly(finite_points)[::-1]

    def build_vandermonde(length: int) -> Array:
        return np.vstack([np.vander(finite_points, length, increasing=True), np.eye(length)[-1]])

    return (
        input_matrix.round(12),
        build_vandermonde(transform.taps) / scales[:, None],
        build_vandermonde(transform.outputs).T,
    )


@cache
def _compute_error_growth(transform: Transform) -> Array:
    input_squares, filter_squares, output_squares = (matrix**2 for matrix in _compute_matrices(transform))
    growth: Array = np.sqrt(output_squares @ (input_squares.sum(1) * filter_squares.sum(1)) / transform.taps)
    return growth


def apply_matrix(matrix: Array, inputs: Sequence[Value]) -> list[Value]:
    """Emit `matrix @ inputs`. Opposite points give row or column pairs that differ only in sign and share sums."""
    matrix, inputs = matrix.copy(), list(inputs)
    for column in range(1, len(inputs) - 1, 2):
        a, b = matrix[:, column].copy(), matrix[:, column + 1].copy()
        if a.all() and np.array_equal(abs(a), abs(b)):
            matrix[:, column], matrix[:, column + 1] = (a + b) / 2, (a - b) / 2
            inputs[column : column + 2] = inputs[column] + inputs[column + 1], inputs[column] - inputs[column + 1]
    results: list[Value] = []
    while len(results) < len(matrix):
        a, *next_rows = matrix[len(results) :]
        if next_rows and np.array_equal(abs(a), abs(b := next_rows[0])) and (a + b).any() and (a - b).any():
            even, odd = _emit_linear_combination((a + b) / 2, inputs), _emit_linear_combination((a - b) / 2, inputs)
            results += [even + odd, even - odd]
        else:
            results.append(_emit_linear_combination(a, inputs))
    return results


def _emit_linear_combination(coefficients: Array, inputs: Sequence[Value]) -> Value:
    terms = sorted(
        ((coefficient, x) for coefficient, x in zip(coefficients.tolist(), inputs) if coefficient),
        key=lambda term: term[0] != 1,
    )
    total = terms[0][1] if terms[0][0] == 1 else terms[0][1] * terms[0][0]
    for coefficient, x in terms[1:]:
        total = (
            total + x if coefficient == 1 else total - x if coefficient == -1 else x.multiply_add(coefficient, total)
        )
    return total
