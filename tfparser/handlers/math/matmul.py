"""Matrix multiplication and Einstein summation."""

from ...importer.registry import handles
from ...network.graph.dtypes import DType
from ...network.graph.ir import Slot
from ...network.layers.builder import Builder
from ...network.layers.math.einsum import Einsum
from ...network.layers.math.matmul import MatMul
from ..composites import conjugate


@handles("MatMul")
def parse_matmul(builder: Builder, a: Slot, b: Slot, *, transpose_a: bool = False, transpose_b: bool = False) -> Slot:
    for matrix in (a, b):
        matrix.info.require_rank(2, "a matrix")
    return builder.add(MatMul(transpose_a, transpose_b), a, b)


@handles("BatchMatMul", "BatchMatMulV2")
def parse_batch_matmul(builder: Builder, x: Slot, y: Slot, *, adj_x: bool = False, adj_y: bool = False) -> Slot:
    x = conjugate(builder, x) if adj_x else x
    y = conjugate(builder, y) if adj_y else y
    return builder.add(MatMul(adj_x, adj_y), x, y)


@handles("BatchMatMulV3")
def parse_batch_matmul_v3(
    builder: Builder, x: Slot, y: Slot, *, Tout: DType, adj_x: bool = False, adj_y: bool = False
) -> Slot:
    return parse_batch_matmul(builder, builder.cast(x, Tout), builder.cast(y, Tout), adj_x=adj_x, adj_y=adj_y)


@handles("Einsum")
def parse_einsum(builder: Builder, *inputs: Slot, equation: str) -> Slot:
    return builder.add(Einsum(equation), *inputs)
