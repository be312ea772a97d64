"""Ops on batches of matrices: diagonals, factorizations and linear systems."""

from functools import partial

from ...importer.registry import handles
from ...network.graph.dtypes import INT32, INT64, DType
from ...network.graph.ir import Slot
from ...network.layers.builder import Builder
from ...network.layers.common.parameters import check_choice
from ...network.layers.math.broadcasting import CheckSameShape
from ...network.layers.math.linear_algebra import Factorize, Solve
from ...network.layers.tensor.diagonals import MatrixDiag, MatrixDiagPart, MatrixSetDiag
from ..composites import (
    arange,
    checked,
    concat,
    expand_dims,
    flatten,
    reduce,
    reshape,
    shape_of,
    size_along,
    split,
    stack,
    unstack,
    zero,
)


def _parse_alignment(align: str) -> list[bool]:
    check_choice(align, ("RIGHT_LEFT", "LEFT_RIGHT", "LEFT_LEFT", "RIGHT_RIGHT"), "align")
    return [side == "RIGHT" for side in align.split("_")]


@handles("MatrixDiagV3")
def parse_matrix_diag_v3(
    builder: Builder, diagonal: Slot, k: Slot, rows: Slot, columns: Slot, padding: Slot, *, align: str = "RIGHT_LEFT"
) -> Slot:
    return builder.add(MatrixDiag(*_parse_alignment(align)), diagonal, k, rows, columns, padding)


@handles("MatrixDiagV2")
def parse_matrix_diag_v2(builder: Builder, diagonal: Slot, k: Slot, rows: Slot, columns: Slot, padding: Slot) -> Slot:
    return builder.add(MatrixDiag(), diagonal, k, rows, columns, padding)


@handles("MatrixDiag")
def parse_matrix_diag(builder: Builder, diagonal: Slot) -> Slot:
    return builder.add(MatrixDiag(), diagonal, 0, -1, -1, zero(builder, diagonal.info.dtype))


@handles("MatrixDiagPartV3")
def parse_matrix_diag_part_v3(builder: Builder, x: Slot, k: Slot, padding: Slot, *, align: str = "RIGHT_LEFT") -> Slot:
    return builder.add(MatrixDiagPart(*_parse_alignment(align)), x, k, padding)


@handles("MatrixDiagPartV2")
def parse_matrix_diag_part_v2(builder: Builder, x: Slot, k: Slot, padding: Slot) -> Slot:
    return builder.add(MatrixDiagPart(), x, k, padding)


@handles("MatrixDiagPart")
def parse_matrix_diag_part(builder: Builder, x: Slot) -> Slot:
    return builder.add(MatrixDiagPart(), x, 0, zero(builder, x.info.dtype))


@handles("MatrixSetDiagV3")
def parse_matrix_set_diag_v3(builder: Builder, x: Slot, diagonal: Slot, k: Slot, *, align: str = "RIGHT_LEFT") -> Slot:
    return builder.add(MatrixSetDiag(*_parse_alignment(align)), x, diagonal, k)


@handles("MatrixSetDiagV2")
def parse_matrix_set_diag_v2(builder: Builder, x: Slot, diagonal: Slot, k: Slot) -> Slot:
    return builder.add(MatrixSetDiag(), x, diagonal, k)


@handles("MatrixSetDiag")
def parse_matrix_set_diag(builder: Builder, x: Slot, diagonal: Slot) -> Slot:
    return builder.add(MatrixSetDiag(), x, diagonal, 0)


@handles("Diag")
def parse_diag(builder: Builder, diagonal: Slot) -> Slot:
    shape = shape_of(builder, diagonal, INT64)
    matrix = parse_matrix_diag(builder, flatten(builder, diagonal))
    return reshape(builder, matrix, concat(builder, [shape, shape], 0))


@handles("DiagPart")
def parse_diag_part(builder: Builder, x: Slot) -> Slot:
    shape, second_half = split(builder, shape_of(builder, x, INT64), 2, 0)
    are_halves_equal = builder.apply("equal", shape, second_half)
    x = checked(builder, x, are_halves_equal, "the two halves of the input's shape must be equal")
    size = reduce(builder, "prod", shape, [0])
    return reshape(builder, parse_matrix_diag_part(builder, reshape(builder, x, [size, size])), shape)


@handles("MatrixBandPart")
def parse_matrix_band_part(builder: Builder, x: Slot, num_lower: Slot, num_upper: Slot) -> Slot:
    """A negative `num_lower` or `num_upper` keeps that entire triangle."""
    rows, columns = (arange(builder, size_along(builder, x, axis, num_lower.info.dtype)) for axis in (-2, -1))
    subdiagonal_index = builder.minus(expand_dims(builder, rows, 1), columns)
    band_limits = [(subdiagonal_index, num_lower), (builder.apply("negative", subdiagonal_index), num_upper)]
    in_band = [
        builder.apply("or", builder.apply("less", limit, 0), builder.apply("less_equal", distance, limit))
        for distance, limit in band_limits
    ]
    return builder.apply("select", builder.apply("and", *in_band), x, zero(builder, x.info.dtype))


@handles("Cross")
def parse_cross(builder: Builder, a: Slot, b: Slot) -> Slot:
    u, v = (unstack(builder, x, 3, -1) for x in (builder.add(CheckSameShape(), a, b), b))
    components = [builder.minus(builder.times(u[i - 2], v[i - 1]), builder.times(u[i - 1], v[i - 2])) for i in range(3)]
    return stack(builder, components, -1)


def parse_factorization(method: str, builder: Builder, x: Slot) -> tuple[Slot, ...]:
    return builder.add_all(Factorize(method), x)


handles("Cholesky")(partial(parse_factorization, "cholesky"))
handles("MatrixDeterminant")(partial(parse_factorization, "determinant"))
handles("LogMatrixDeterminant", outputs=("sign", "log_abs_determinant"))(
    partial(parse_factorization, "log_determinant")
)


@handles("MatrixInverse")
def parse_matrix_inverse(builder: Builder, x: Slot, *, adjoint: bool = False) -> Slot:
    return builder.add(Factorize("adjoint_inverse" if adjoint else "inverse"), x)


@handles("Lu", outputs=("lu", "p"))
def parse_lu(builder: Builder, x: Slot, *, output_idx_type: DType = INT32) -> tuple[Slot, Slot]:
    lu_factors, permutation = parse_factorization("lu", builder, x)
    return lu_factors, builder.cast(permutation, output_idx_type)


@handles("Qr", outputs=("q", "r"))
def parse_qr(builder: Builder, x: Slot, *, full_matrices: bool = False) -> tuple[Slot, ...]:
    return parse_factorization("full_qr" if full_matrices else "qr", builder, x)


@handles("Svd", outputs=("s", "u", "v"))
def parse_svd(builder: Builder, x: Slot, *, compute_uv: bool = True, full_matrices: bool = False) -> tuple[Slot, ...]:
    """Without `compute_uv`, u and v are dummy scalars. With it, their signs may differ from TensorFlow's."""
    if compute_uv:
        return parse_factorization("full_svd" if full_matrices else "svd", builder, x)
    return (
        *parse_factorization("singular_values", builder, x),
        zero(builder, x.info.dtype),
        zero(builder, x.info.dtype),
    )


@handles("SelfAdjointEigV2", outputs=("e", "v"))
def parse_self_adjoint_eig_v2(builder: Builder, x: Slot, *, compute_v: bool = True) -> tuple[Slot, ...]:
    if compute_v:
        return parse_factorization("eigenvectors", builder, x)
    return *parse_factorization("eigenvalues", builder, x), zero(builder, x.info.dtype)


@handles("MatrixSolve")
def parse_matrix_solve(builder: Builder, matrix: Slot, rhs: Slot, *, adjoint: bool = False) -> Slot:
    return builder.add(Solve("full", adjoint), matrix, rhs)


@handles("MatrixTriangularSolve")
def parse_matrix_triangular_solve(
    builder: Builder, matrix: Slot, rhs: Slot, *, lower: bool = True, adjoint: bool = False
) -> Slot:
    return builder.add(Solve("lower" if lower else "upper", adjoint), matrix, rhs)
