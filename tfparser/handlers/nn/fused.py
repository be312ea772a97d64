"""Fused ops that TensorFlow's graph optimizers create. Each is decomposed into its component ops."""

import math
from collections.abc import Callable, Sequence

from ...importer.registry import handles
from ...network.graph.ir import Slot
from ...network.layers.builder import Builder
from ...network.support.errors import Error, require
from ..composites import pad
from ..data_format import IntList
from ..image.resize import parse_resize
from ..math.matmul import parse_matmul
from . import activations
from .convolution import parse_conv2d, parse_depthwise_conv2d_native
from .normalization import parse_bias_add, parse_fused_batch_norm


def _add_approximate_gelu(builder: Builder, x: Slot) -> Slot:
    cubic = builder.times(x, builder.plus(builder.times(builder.apply("square", x), 0.044715), 1))
    return builder.times(x, builder.apply("sigmoid", builder.times(cubic, math.sqrt(8 / math.pi))))


_ACTIVATIONS: dict[str, Callable[[Builder, Slot], Slot]] = {
    "Relu": activations.parse_relu,
    "Relu6": activations.parse_relu6,
    "Elu": activations.parse_elu,
    "Softplus": activations.parse_softplus,
    "Tanh": lambda builder, x: builder.apply("tanh", x),
    "Sigmoid": lambda builder, x: builder.apply("sigmoid", x),
    "GeluApproximate": _add_approximate_gelu,
    "GeluExact": lambda builder, x: builder.times(
        builder.times(x, 0.5), builder.apply("erfc", builder.times(x, -math.sqrt(0.5)))
    ),
}
_ARGUMENT_COUNTS = {"BiasAdd": 1, "Add": 1, "FusedBatchNorm": 4}


def _add_fused_ops(
    builder: Builder, x: Slot, args: Sequence[Slot], ops: Sequence[str], epsilon: float, alpha: float, data_format: str
) -> Slot:
    """Apply `ops` to `x` in order. Each op consumes its extra operands from `args`."""
    if len(args) != (expected_count := sum(_ARGUMENT_COUNTS.get(op, 0) for op in ops)):
        raise Error(f"the fused ops {list(ops)} take {expected_count} arguments, but there are {len(args)}")
    remaining_args = iter(args)
    for op in ops:
        if op == "BiasAdd":
            x = parse_bias_add(builder, x, next(remaining_args), data_format=data_format)
        elif op == "Add":
            x = builder.plus(x, next(remaining_args))
        elif op == "FusedBatchNorm":
            statistics = [next(remaining_args) for _ in range(4)]
            x = parse_fused_batch_norm(
                builder, x, *statistics, epsilon=epsilon, data_format=data_format, is_training=False
            )[0]
        elif op == "LeakyRelu":
            x = activations.parse_leaky_relu(builder, x, alpha=alpha)
        elif op in _ACTIVATIONS:
            x = _ACTIVATIONS[op](builder, x)
        else:
            raise Error(f"the fused op {op!r} is not supported; export the graph without fusing its ops")
    return x


@handles("_FusedConv2D")
def parse_fused_conv2d(
    builder: Builder,
    x: Slot,
    filter: Slot,
    *args: Slot,
    strides: IntList,
    padding: str,
    explicit_paddings: IntList = (),
    data_format: str = "NHWC",
    filter_format: str = "HWIO",
    dilations: IntList = (1, 1, 1, 1),
    fused_ops: Sequence[str] = (),
    epsilon: float = 1e-4,
    leakyrelu_alpha: float = 0.2,
) -> Slot:
    require(filter_format == "HWIO", f"filter_format must be HWIO, not {filter_format!r}")
    geometry = {"strides": strides, "padding": padding, "explicit_paddings": explicit_paddings, "dilations": dilations}
    y = parse_conv2d(builder, x, filter, data_format=data_format, **geometry)
    return _add_fused_ops(builder, y, args, fused_ops, epsilon, leakyrelu_alpha, data_format)


@handles("_FusedDepthwiseConv2dNative")
def parse_fused_depthwise_conv2d_native(
    builder: Builder,
    x: Slot,
    filter: Slot,
    *args: Slot,
    strides: IntList,
    padding: str,
    data_format: str = "NHWC",
    dilations: IntList = (1, 1, 1, 1),
    fused_ops: Sequence[str] = (),
    epsilon: float = 1e-4,
    leakyrelu_alpha: float = 0.2,
) -> Slot:
    y = parse_depthwise_conv2d_native(
        builder, x, filter, strides=strides, padding=padding, data_format=data_format, dilations=dilations
    )
    return _add_fused_ops(builder, y, args, fused_ops, epsilon, leakyrelu_alpha, data_format)


@handles("_FusedMatMul")
def parse_fused_matmul(
    builder: Builder,
    a: Slot,
    b: Slot,
    *args: Slot,
    transpose_a: bool = False,
    transpose_b: bool = False,
    fused_ops: Sequence[str] = (),
    epsilon: float = 1e-4,
    leakyrelu_alpha: float = 0.2,
) -> Slot:
    product = parse_matmul(builder, a, b, transpose_a=transpose_a, transpose_b=transpose_b)
    return _add_fused_ops(builder, product, args, fused_ops, epsilon, leakyrelu_alpha, "NHWC")


@handles("FusedPadConv2D")
def parse_fused_pad_conv2d(
    builder: Builder, x: Slot, paddings: Slot, filter: Slot, *, mode: str, strides: IntList, padding: str
) -> Slot:
    require(mode in ("REFLECT", "SYMMETRIC"), f"the mode must be REFLECT or SYMMETRIC, not {mode!r}")
    return parse_conv2d(builder, pad(builder, x, paddings, mode.lower()), filter, strides=strides, padding=padding)


@handles("FusedResizeAndPadConv2D")
def parse_fused_resize_and_pad_conv2d(
    builder: Builder,
    x: Slot,
    size: Slot,
    paddings: Slot,
    filter: Slot,
    *,
    resize_align_corners: bool = False,
    mode: str,
    strides: IntList,
    padding: str,
) -> Slot:
    resized = builder.cast(parse_resize("bilinear", builder, x, size, align_corners=resize_align_corners), x.info.dtype)
    return parse_fused_pad_conv2d(builder, resized, paddings, filter, mode=mode, strides=strides, padding=padding)
