"""Softmax."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from ...frozen import frozen
from ...graph.dtypes import Array, get_compute_dtype, get_dtype_kind
from ...graph.ir import Descriptor, RoundingEffect
from ...graph.tensor_info import TensorInfo
from ...support.errors import Error

_TILE_ELEMENTS = 1 << 16
_MIN_ROW_MAJOR_WIDTH = 48


@frozen
class Softmax(Descriptor):
    """exp(x) / sum(exp(x)) along the last axis, or its logarithm."""

    log: bool = False

    allocates_output: ClassVar[bool] = True
    batchable_inputs: ClassVar[slice] = slice(1)
    rounding_effect: ClassVar[RoundingEffect] = RoundingEffect.MASKS

    def infer(self, x: TensorInfo) -> TensorInfo:
        if get_dtype_kind(x.dtype) != "f" or x.rank == 0:
            raise Error(f"softmax takes floats with at least one axis, not {x}")
        return x

    def evaluate(self, x: Array) -> Array:
        result = np.empty(x.shape, x.dtype)
        if not x.size:
            return result
        width = x.shape[-1]
        rows, result_rows, tile_row_count = x.reshape(-1, width), result.reshape(-1, width), _TILE_ELEMENTS // width + 1
        for start in range(0, len(rows), tile_row_count):
            # numpy reduces short rows slowly; in column-major order it combines long columns instead.
            tile = np.array(
                rows[start : start + tile_row_count],
                get_compute_dtype(x.dtype),
                order="F" if width < _MIN_ROW_MAJOR_WIDTH else "C",
            )
            tile -= tile.max(1, keepdims=True)
            if self.log:
                tile -= np.log(np.exp(tile).sum(1, keepdims=True))
            else:
                tile /= np.exp(tile, out=tile).sum(1, keepdims=True)
            result_rows[start : start + tile_row_count] = tile
        return result

    def count_flops(self, output: TensorInfo, *inputs: TensorInfo) -> int:
        return 5 * (output.size or 0)

    def mixes_rows(self, batched_indices: Sequence[int], inputs: Sequence[TensorInfo]) -> bool:
        return (inputs[0].rank or 1) == 1
