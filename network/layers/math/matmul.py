"""Matrix products."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from ...frozen import frozen
from ...graph.dtypes import FLOAT32, FLOAT64, Array, DType, get_compute_dtype, get_dtype_kind
from ...graph.ir import Descriptor, RoundingEffect
from ...graph.tensor_info import Shape, TensorInfo, broadcast_shapes, format_shape, get_common_dtype, merge_sizes
from ...support.errors import Error


def get_operand_dtype(*operands: TensorInfo) -> DType:
    """Return the common dtype of `operands`, which must be numeric."""
    dtype = get_common_dtype(*operands)
    if get_dtype_kind(dtype) not in "iufc":
        raise Error(f"only numbers can be multiplied, not {dtype}")
    return dtype


def widen_operands(a: Array, b: Array, k_size: int) -> tuple[Array, Array]:
    """Convert `a` and `b` for BLAS. Integers become float64 if a sum of `k_size` products is exact in it."""
    dtype = get_compute_dtype(a.dtype)
    if dtype.kind in "iu" and _compute_max_magnitude(a) * _compute_max_magnitude(b) * k_size < 1 << 53:
        dtype = FLOAT64
    return a.astype(dtype, copy=False), b.astype(dtype, copy=False)


def narrow_result(sums: Array, dtype: DType) -> Array:
    """Convert `sums` of the results of `widen_operands` back to `dtype`. Integers wrap around."""
    if dtype.kind in "iu" and sums.dtype == FLOAT64:
        sums = sums.astype(np.int64)
    return sums.astype(dtype, copy=False)


def _compute_max_magnitude(x: Array) -> int:
    return max(int(x.max(initial=0)), -int(x.min(initial=0)))


@frozen
class MatMul(Descriptor):
    """Multiply the matrices in the last two axes of `a` and `b`. The batch axes broadcast."""

    transpose_a: bool = False
    transpose_b: bool = False

    allocates_output: ClassVar[bool] = True
    batchable_inputs: ClassVar[slice] = slice(None)
    is_compute_intensive: ClassVar[bool] = True
    rounding_effect: ClassVar[RoundingEffect] = RoundingEffect.MASKS

    def infer(self, a: TensorInfo, b: TensorInfo) -> TensorInfo:
        dtype = get_operand_dtype(a, b)
        m_size, a_k_size = _get_matrix_shape(a, self.transpose_a)
        b_k_size, n_size = _get_matrix_shape(b, self.transpose_b)
        merge_sizes(a_k_size, b_k_size, "the first matrix's columns and the second's rows")
        batch_shape = broadcast_shapes(a.shape and a.shape[:-2], b.shape and b.shape[:-2])
        return TensorInfo(None if batch_shape is None else (*batch_shape, m_size, n_size), dtype)

    def evaluate(self, a: Array, b: Array) -> Array:
        dtype = a.dtype
        a, b = a.mT if self.transpose_a else a, b.mT if self.transpose_b else b
        if dtype == FLOAT32 and a.ndim == b.ndim:
            return a @ b
        a, b = widen_operands(a, b, a.shape[-1])
        if a.ndim > 2 and b.ndim == 2 and a.size and b.size:
            # Fold the batch axes into M: one large GEMM is faster than many small ones.
            result = np.empty((*a.shape[:-1], b.shape[1]), a.dtype)
            np.matmul(a.reshape(-1, len(b)), b, out=result.reshape(-1, b.shape[1]))
            return narrow_result(result, dtype)
        return narrow_result(a @ b, dtype)

    def count_flops(self, output: TensorInfo, *inputs: TensorInfo) -> int:
        return 2 * (output.size or 0) * inputs[0].sizes[-2 if self.transpose_a else -1]

    def mixes_rows(self, batched_indices: Sequence[int], inputs: Sequence[TensorInfo]) -> bool:
        if all((inputs[index].rank or 0) > 2 for index in batched_indices):
            return False
        return list(batched_indices) != [0] or self.transpose_a


def _get_matrix_shape(x: TensorInfo, is_transposed: bool) -> Shape:
    if x.shape is None:
        return None, None
    if len(x.shape) < 2:
        raise Error(f"a matrix must have at least 2 axes, but has shape {format_shape(x.shape)}")
    return x.shape[:-3:-1] if is_transposed else x.shape[-2:]
