"""Reductions and cumulative reductions along axes."""

from functools import partial

from ...importer.registry import handles
from ...network.graph.dtypes import INT64, DType, get_compute_dtype
from ...network.graph.ir import Slot
from ...network.layers.builder import Builder
from ...network.layers.math.reduction import ArgReduce, CumulativeReduce
from ..composites import reduce


def parse_reduction(function: str, builder: Builder, x: Slot, axes: Slot, *, keep_dims: bool = False) -> Slot:
    return reduce(builder, function, x, axes, keep_dims)


def parse_arg_reduction(function: str, builder: Builder, x: Slot, axis: Slot, *, output_type: DType = INT64) -> Slot:
    return builder.add(ArgReduce(function, output_type), x, axis)


def parse_cumulative_reduction(
    function: str, builder: Builder, x: Slot, axis: Slot, *, exclusive: bool = False, reverse: bool = False
) -> Slot:
    return builder.add(CumulativeReduce(function, exclusive, reverse), x, axis)


for op in ("Sum", "Mean", "Prod", "Max", "Min", "All", "Any"):
    handles(op)(partial(parse_reduction, op.lower()))
for op, function in {"ArgMax": "max", "ArgMin": "min"}.items():
    handles(op)(partial(parse_arg_reduction, function))
for op, function in {"Cumsum": "sum", "Cumprod": "prod", "CumulativeLogsumexp": "logsumexp"}.items():
    handles(op)(partial(parse_cumulative_reduction, function))


@handles("EuclideanNorm")
def parse_euclidean_norm(builder: Builder, x: Slot, axes: Slot, *, keep_dims: bool = False) -> Slot:
    """For an integer `x`, the square root is truncated."""
    dtype = x.info.dtype
    real_values = builder.apply("abs", x) if dtype.kind == "c" else builder.cast(x, get_compute_dtype(dtype))
    squares = builder.apply("square", real_values)
    total = reduce(builder, "sum", squares, axes, keep_dims)
    return builder.cast(builder.apply("sqrt", builder.cast(total, float) if dtype.kind in "iu" else total), dtype)


@handles("L2Loss")
def parse_l2_loss(builder: Builder, x: Slot) -> Slot:
    squares = builder.apply("square", builder.cast(x, get_compute_dtype(x.info.dtype)))
    return builder.cast(builder.times(reduce(builder, "sum", squares, None), 0.5), x.info.dtype)
