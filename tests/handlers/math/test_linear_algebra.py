import numpy as np
import pytest

from tests.handlers.sampling import compare_with_parameters, raw, sample_shape, sample_tensor, sample_tensor_like
from tests.reference import (
    assert_refused,
    choose_one,
    compare_with_tensorflow,
    covers,
    repeat_with_seeds,
    sample_array,
    tf,
)

INEXACT_DTYPES = (np.float32, np.float32, np.float64, np.complex64)
MIXED_DTYPES = (np.float32, np.int32, np.complex64)


def sample_invertible_matrices(rng, dtypes=INEXACT_DTYPES):
    """Return well-conditioned matrices that require pivoting."""
    size = int(rng.integers(1, 6))
    x = sample_tensor(rng, [*sample_shape(rng, 0, 2), size, size], dtypes)
    return (x + 3 * size * np.eye(size)[rng.permutation(size)]).astype(x.dtype)


@covers("Diag", "DiagPart", "MatrixDiag", "MatrixDiagPart", "MatrixSetDiag")
@repeat_with_seeds(3)
def test_main_diagonals(rng):
    def build_graph(x):
        part, square = raw.MatrixDiagPart(input=x), raw.Diag(diagonal=x)
        matrices = raw.MatrixDiag(diagonal=x), raw.MatrixSetDiag(input=x, diagonal=-part)
        return part, matrices, square, raw.DiagPart(input=square + 1)

    compare_with_tensorflow(build_graph, sample_tensor(rng, sample_shape(rng, 2, 3, allow_empty=False), MIXED_DTYPES))


@covers(*[f"Matrix{op}V{version}" for op in ("Diag", "DiagPart", "SetDiag") for version in (2, 3)])
@repeat_with_seeds(4)
@pytest.mark.parametrize("version", ["V2", "V3"])
def test_diagonal_bands(rng, version):
    x = sample_tensor(rng, sample_shape(rng, 2, allow_empty=False), MIXED_DTYPES)
    row_count, column_count = x.shape[-2:]
    offsets = np.sort(rng.integers(1 - row_count, column_count, 2)).astype(np.int32)
    options = {"align": choose_one(rng, "RIGHT_LEFT", "LEFT_RIGHT", "RIGHT_RIGHT")} if version == "V3" else {}
    diag_part_op, set_diag_op, diag_op = (
        getattr(raw, f"Matrix{op}{version}") for op in ("DiagPart", "SetDiag", "Diag")
    )

    def build_graph(x, fill, k):
        band = diag_part_op(input=x, k=k, padding_value=fill, **options)
        sizes = [(row_count, column_count), (-1, -1), (row_count, -1)]
        matrices = [
            diag_op(diagonal=band, k=k, num_rows=m, num_cols=n, padding_value=fill, **options) for m, n in sizes
        ]
        return band, set_diag_op(input=x, diagonal=-band, k=k, **options), matrices

    compare_with_parameters(
        build_graph,
        [x, sample_tensor_like(rng, x, [])],
        [choose_one(rng, offsets, offsets, offsets[0])],
        shapes=["static", "unranked"],
    )


@covers("MatrixBandPart")
@repeat_with_seeds(3)
def test_band_part(rng):
    x = sample_tensor(rng, sample_shape(rng, 2), (*MIXED_DTYPES, bool))
    compare_with_parameters(tf.linalg.band_part, [x], list(rng.integers(-1, np.add(x.shape[-2:], 1))))


@covers("Cross")
@repeat_with_seeds(2)
def test_cross(rng):
    compare_with_tensorflow(
        tf.linalg.cross, *sample_tensor(rng, [2, *sample_shape(rng, 0, 2), 3], [np.float32, np.int32])
    )


@covers("MatrixInverse", "MatrixDeterminant", "LogMatrixDeterminant", "Lu", "Cholesky")
@repeat_with_seeds(4)
def test_square_matrix_ops(rng):
    def build_graph(x, positive_definite):
        inverses = tf.linalg.inv(x), tf.linalg.inv(x, adjoint=True)
        return (
            inverses,
            tf.linalg.det(x),
            tf.linalg.slogdet(x),
            tf.linalg.lu(x, tf.int64),
            tf.linalg.cholesky(positive_definite),
        )

    x = sample_invertible_matrices(rng)
    compare_with_tensorflow(build_graph, x, np.tril(x @ x.conj().mT))


def test_degenerate_matrices():
    x = np.float32([[[1, 2], [2, 1]], [[4, 0], [2, 5]], [[0, 0], [0, 0]]])
    # After a failure, TensorFlow leaves the upper triangle of the Cholesky factor unwritten.
    compare_with_tensorflow(
        lambda x: (tf.linalg.band_part(tf.linalg.cholesky(x), -1, 0), tf.linalg.det(x), tf.linalg.slogdet(x)), x
    )
    compare_with_tensorflow(lambda x: (tf.linalg.det(x), tf.linalg.inv(x), tf.linalg.cholesky(x)), x[:, :0, :0])


@covers("MatrixSolve", "MatrixTriangularSolve")
@repeat_with_seeds(5)
def test_solve(rng):
    a, adjoint, lower = sample_invertible_matrices(rng), choose_one(rng, False, True), choose_one(rng, False, True)
    diagonally_dominant = (a + 40 * np.eye(a.shape[-1])).astype(a.dtype)

    def build_graph(a, diagonally_dominant, b):
        return tf.linalg.solve(a, b, adjoint), tf.linalg.triangular_solve(
            diagonally_dominant, tf.stack([b, -b]), lower, adjoint
        )

    compare_with_tensorflow(build_graph, a, diagonally_dominant, sample_tensor_like(rng, a, (*a.shape[:-1], 3)))


@covers("Svd", "SelfAdjointEigV2", "Qr")
@repeat_with_seeds(5)
def test_decompositions(rng):
    """The sign of a singular vector or an eigenvector is arbitrary, so those are compared in products."""
    x = sample_tensor(rng, sample_shape(rng, 2, 3, allow_empty=False), INEXACT_DTYPES)
    full_matrices = choose_one(rng, False, True)
    rank = min(x.shape[-2:])

    def reconstruct_matrix(u, s, v):
        return tf.matmul(u[..., :rank] * s[..., None, :], v[..., :rank], adjoint_b=True)

    def build_graph(x):
        s, u, v = raw.Svd(input=x, full_matrices=full_matrices)
        e, w = raw.SelfAdjointEigV2(input=tf.matmul(x[..., :rank], x[..., :rank], adjoint_a=True))
        values_only = raw.Svd(input=x, compute_uv=False)
        values_only = values_only.s, tf.shape(values_only.u)
        return (
            s,
            values_only,
            reconstruct_matrix(u, s, v),
            tf.shape(u),
            tf.shape(v),
            e,
            reconstruct_matrix(w, e, w),
            tf.linalg.qr(x, full_matrices),
        )

    compare_with_tensorflow(build_graph, x)


@pytest.mark.parametrize(
    ("function", "inputs", "message"),
    [
        (tf.linalg.inv, [np.zeros((2, 2))], "not invertible"),
        (tf.linalg.lu, [np.zeros((2, 2))], "not invertible"),
        (tf.linalg.solve, [np.ones((2, 2)), np.ones((2, 1))], "not invertible"),
        (tf.linalg.det, [np.zeros((2, 3))], "row count and column count of the matrix must agree"),
        (tf.linalg.solve, [np.eye(2), np.ones((3, 1))], "must agree, but are 2 and 3"),
        (lambda x: tf.linalg.diag_part(x, k=3), [np.eye(3)], "has no diagonals 3 to 3"),
        (tf.linalg.set_diag, [np.eye(3), np.ones(1)], "must agree"),
        (tf.linalg.tensor_diag_part, [np.ones((2, 3, 3, 2))], "two halves"),
    ],
)
def test_invalid_inputs_raise_descriptive_errors(function, inputs, message):
    assert_refused(function, *inputs, match=message)


def test_triangular_solve_reads_one_triangle_only(rng):
    a = np.tril(sample_array(rng, (4, 4))) + np.float32(4 * np.eye(4)) + np.triu(np.full((4, 4), np.float32("nan")), 1)
    compare_with_tensorflow(tf.linalg.triangular_solve, a, sample_array(rng, (4, 2)), shapes=["static"])
