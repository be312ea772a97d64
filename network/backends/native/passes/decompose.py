"""Decomposes layers that have no kernel into layers that do, which fusion then merges into few steps."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import reduce

import numpy as np

from ....graph.dtypes import FLOAT32, INT32, INT64
from ....graph.ir import Descriptor, Layer, Network, Slot
from ....graph.source_ops import SOURCE_OPS
from ....graph.symbolic import are_identical
from ....layers.builder import Builder, clone_network
from ....layers.image.resize import Resize
from ....layers.math.elementwise import Elementwise
from ....layers.math.reduction import Reduce
from ....layers.nn.pooling import Pool
from ....layers.nn.softmax import Softmax
from ..codegen.emitter import LLVM_ELEMENT_TYPES
from .attention import find_attention


def _decompose_softmax(builder: Builder, softmax: Softmax, x: Slot) -> Slot:
    shifted = builder.minus(x, builder.add(Reduce("max", True), x, [-1]))
    exponentials = builder.apply("exp", shifted)
    total = builder.add(Reduce("sum", True), exponentials, [-1])
    return (
        builder.minus(shifted, builder.apply("log", total))
        if softmax.log
        else builder.times(exponentials, builder.divide(1, total))
    )


def _decompose_mean(builder: Builder, mean: Reduce, x: Slot, axes: Slot) -> Slot:
    total = builder.add(Reduce("sum", mean.keep_dims), x, axes)
    count = builder.constant(math.prod(x.info.sizes) // math.prod(total.info.sizes), INT64)
    return builder.divide(total, builder.cast(count, FLOAT32))


def _decompose_boolean_reduction(builder: Builder, reduction: Reduce, x: Slot, axes: Slot) -> Slot:
    extremum = Reduce("min" if reduction.function == "all" else "max", reduction.keep_dims)
    return builder.apply("greater", builder.add(extremum, builder.cast(x, FLOAT32), axes), 0)


def _decompose_global_average_pool(builder: Builder, pool: Pool, x: Slot) -> Slot:
    return _decompose_mean(builder, Reduce("mean", True), x, builder.constant(np.arange(len(pool.window)) + 1, INT32))


def _decompose_power(builder: Builder, layer: Elementwise, x: Slot, exponent: Slot) -> Slot:
    """Multiply out an `exponent` that is a multiple of 0.5, which keeps exact results. Others use the logarithm."""
    power = float(builder.read_const(exponent).item())
    if power == 0.5:
        return builder.apply("sqrt", x)
    if not power.is_integer():
        # Both -0 and -inf count as positive; any other negative base gives NaN.
        x = builder.apply("select", builder.apply("equal", x, -math.inf), math.inf, builder.plus(x, 0))
    if not (2 * power).is_integer():
        return builder.apply("exp", builder.times(builder.apply("log", x), exponent))
    root = [] if power.is_integer() else [builder.apply("sqrt", x)]
    result = reduce(builder.times, [x] * int(abs(power)) + root)
    return result if power > 0 else builder.divide(1, result)


def _decompose_integer_resize(builder: Builder, resize: Resize, x: Slot, size: Slot) -> Slot:
    return builder.add(resize, builder.cast(x, FLOAT32), size)


def find_decomposition(layer: Layer) -> Callable[..., Slot] | None:
    """Return the function that builds the replacement of `layer`, or None if it has none."""
    descriptor: Descriptor = layer.descriptor
    if isinstance(descriptor, Reduce) and descriptor.function in ("all", "any"):
        return None if layer.inputs[1].info.value is None else _decompose_boolean_reduction
    if not (layer.inputs and layer.infos) or layer.infos[0].dtype != FLOAT32:
        return None
    x, last_input = layer.inputs[0].info, layer.inputs[-1].info
    match descriptor:
        case Softmax():
            return _decompose_softmax
        case Reduce(function="mean") if last_input.value is not None:
            return _decompose_mean
        case Pool(function="average") if (
            are_identical(descriptor.window, x.sizes[1:-1])
            and layer.infos[0].size == x.sizes[0] * x.sizes[-1]
            and descriptor.padding != "same"
            and not any(map(any, descriptor.padding))
        ):
            return _decompose_global_average_pool
        case Elementwise(function="power") if (
            last_input.value is not None and last_input.size == 1 and x.shape == layer.infos[0].shape
        ):
            return _decompose_power if 0 < abs(last_input.value.item()) <= 8 else None
        case Resize(method="bilinear") if (
            x.dtype != FLOAT32 and x.dtype.name in LLVM_ELEMENT_TYPES and last_input.value is not None
        ):
            return _decompose_integer_resize
    return None


def get_compute_layers(network: Network) -> Iterator[Layer]:
    return (layer for layer in network.layers if not isinstance(layer.descriptor, SOURCE_OPS))


def decompose_ops(network: Network, lanes: int) -> Network:
    """Return `network` with attention fused and each decomposable layer replaced. All of its layers must be native."""
    attention_matches, clones = find_attention(network, lanes), dict[Slot, Slot]()
    decompositions = {
        layer: decomposition for layer in get_compute_layers(network) if (decomposition := find_decomposition(layer))
    }

    def decompose_layer(builder: Builder, layer: Layer, inputs: Sequence[Slot]) -> list[Slot] | None:
        clones.update(zip(layer.inputs, inputs))
        if match := attention_matches.get(layer):
            return [builder.add(match.descriptor, *[clones[slot] for slot in match.inputs])]
        return [decompositions[layer](builder, layer.descriptor, *inputs)] if layer in decompositions else None

    return clone_network(network, decompose_layer) if decompositions else network
