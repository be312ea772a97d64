"""Convert ragged rows to the components of a sparse matrix."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...graph.dtypes import INT64, Array, DType
from ...graph.tensor_info import TensorInfo


def create_sparse_infos(dtype: DType, rank: int | None = 2) -> list[TensorInfo]:
    """Return the infos of a sparse tensor's coordinates, values and dense shape."""
    return [TensorInfo((None, rank), INT64), TensorInfo((None,), dtype), TensorInfo((rank,), INT64)]


def convert_rows_to_sparse(rows: Sequence[Sequence[Any]], dtype: DType) -> list[Array]:
    """Return the coordinates, values and dense shape of `rows`, each of which starts at column 0."""
    lengths = np.array([len(row) for row in rows], INT64)
    row_indices = np.arange(len(rows)).repeat(lengths)
    column_indices = np.arange(len(row_indices)) - (lengths.cumsum() - lengths)[row_indices]
    values = np.array([value for row in rows for value in row], dtype)
    dense_shape = np.array([len(rows), lengths.max(initial=0)], INT64)
    return [np.stack([row_indices, column_indices], 1), values, dense_shape]
