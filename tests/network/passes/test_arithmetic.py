"""Rewrites of scales, shifts, identities and activations. Each case lists the layers expected after optimization."""

import numpy as np
import pytest

from tests.network.passes.checking import (
    IMAGE_SHAPE,
    add_convolution,
    create_per_channel_constant,
    format_layer_kinds,
    optimize_and_check,
)
from tfparser.handlers.composites import broadcast_to, concat, reshape, shape_of, split
from tfparser.network.layers.math.matmul import MatMul
from tfparser.network.layers.math.random import RandomUniform
from tfparser.network.layers.nn.convolution import DepthwiseConvolution, TransposedConvolution
from tfparser.network.layers.tensor.layout import Tile

A, B, C = map(create_per_channel_constant, range(3))

LINEAR_LAYERS = {
    "Convolution": add_convolution,
    "DepthwiseConvolution": lambda builder, x: add_convolution(
        builder, add_convolution(builder, x, 2), 2, kind=DepthwiseConvolution
    ),
    "TransposedConvolution": lambda builder, x: builder.add(
        TransposedConvolution((2, 2), (1, 1), "same"), x, create_per_channel_constant(0, (3, 3, 4, 4)), [14, 16]
    ),
    "MatMul": lambda builder, x: builder.add(MatMul(False, True), x, create_per_channel_constant(0, (4, 4))),
    "MatMul Reshape": lambda builder, x: reshape(
        builder, builder.add(MatMul(), x, create_per_channel_constant(0, (4, 12))), [2, 7, 24, 4]
    ),
}
NORMALIZATIONS = [
    lambda builder, x: builder.plus(builder.times(builder.minus(x, A), B), C),
    lambda builder, x: builder.plus(C, builder.times(A, builder.divide(builder.minus(builder.plus(x, C), A), B))),
    lambda builder, x: builder.minus(A, builder.apply("negative", builder.times(builder.plus(x, B), 3))),
]


@pytest.mark.parametrize("normalize", NORMALIZATIONS)
@pytest.mark.parametrize("name", LINEAR_LAYERS)
def test_batch_norm_becomes_one_bias(name, normalize):
    network = optimize_and_check(lambda builder, x: normalize(builder, LINEAR_LAYERS[name](builder, x)))
    kind, *following_kinds = name.split()
    assert format_layer_kinds(network).endswith(" ".join([kind, "add", *following_kinds]))


def add_uniform_matmul(builder, x, weight):
    return builder.add(MatMul(), x, np.full((4, 4), weight, np.float32))


def add_relu(builder, x):
    return builder.apply("maximum", x, 0)


def add_negation(builder, x):
    return builder.apply("negative", x)


def add_random_uniform(builder, x):
    return builder.plus(builder.times(builder.add(RandomUniform(x.info.dtype), shape_of(builder, x)), 1), 0)


def add_select(builder, comparison, x, bound, if_true, if_false):
    return builder.apply("select", builder.apply(comparison, x, bound), if_true, if_false)


CASES = [
    ("Convolution multiply", lambda builder, x: [y := add_convolution(builder, x), builder.times(y, A)]),
    (
        "Convolution multiply",
        lambda builder, x: builder.times(add_convolution(builder, x), create_per_channel_constant(0, (8, 1))),
    ),
    ("Convolution multiply", lambda builder, x: builder.times(add_convolution(builder, x, 1), A)),
    ("Convolution multiply", lambda builder, x: builder.times(add_convolution(builder, x), np.inf)),
    (
        "Convolution multiply floor",
        lambda builder, x: builder.apply("floor", builder.times(add_convolution(builder, x), A)),
    ),
    (
        "Convolution Convolution add",
        lambda builder, x: builder.plus(add_convolution(builder, x), add_convolution(builder, x, window=(1, 1))),
    ),
    ("add add multiply add", NORMALIZATIONS[1]),
    ("add multiply add", lambda builder, x: builder.plus(builder.times(builder.minus(x, 1), 100), A)),
    (
        "Convolution add multiply add",
        lambda builder, x: builder.plus(builder.times(builder.minus(add_convolution(builder, x), 9), 100), A),
    ),
    (
        "MatMul add",
        lambda builder, x: builder.plus(builder.times(builder.minus(add_uniform_matmul(builder, x, 0.3), 2), 0.1), A),
    ),
    (
        "MatMul add multiply add",
        lambda builder, x: builder.plus(builder.times(builder.minus(add_uniform_matmul(builder, x, 1), 2), 0.1), A),
    ),
    ("multiply", lambda builder, x: builder.times(builder.divide(x, 255), A)),
    ("multiply multiply", lambda builder, x: builder.times(builder.times(x, 3e38), 1e-38)),
    (
        "multiply multiply",
        lambda builder, x: builder.times(builder.times(x, A), create_per_channel_constant(0, (8, 1))),
    ),
    ("add add", lambda builder, x: builder.minus(builder.plus(x, 2**23), 2**23)),
    ("divide floor", lambda builder, x: builder.apply("floor", builder.divide(x, 255))),
    ("divide sqrt", lambda builder, x: builder.apply("sqrt", builder.divide(x, 3))),
    ("multiply floor", lambda builder, x: builder.apply("floor", builder.divide(x, 256))),
    ("divide", lambda builder, x: builder.divide(x, 0)),
    ("", lambda builder, x: builder.minus(builder.plus(builder.divide(builder.times(1, x), 1), np.zeros(4)), 0)),
    ("", lambda builder, x: add_negation(builder, add_negation(builder, x))),
    ("multiply", lambda builder, x: builder.times(x, np.ones((3, 1, 1, 1, 1)))),
    ("divide", lambda builder, x: builder.divide(1, x)),
    ("add divide", lambda builder, x: builder.divide(1, builder.plus(x, 0))),
    ("divide", lambda builder, x: builder.divide(1, builder.minus(x, 0))),
    ("Convolution", lambda builder, x: add_convolution(builder, builder.divide(x, A))),
    (
        "multiply Convolution",
        lambda builder, x: add_convolution(builder, builder.times(x, create_per_channel_constant(0, (8, 1)))),
    ),
    (
        "maximum minimum",
        lambda builder, x: add_relu(
            builder, builder.apply("minimum", builder.apply("minimum", add_relu(builder, x), 6), 1)
        ),
    ),
    (
        "maximum minimum maximum",
        lambda builder, x: add_relu(builder, builder.apply("minimum", add_relu(builder, x), -1)),
    ),
    ("square", lambda builder, x: builder.apply("power", x, 2)),
    ("square multiply", lambda builder, x: builder.apply("power", x, 3)),
    ("power", lambda builder, x: builder.apply("power", x, 0.5)),
    ("prelu", lambda builder, x: builder.apply("maximum", builder.times(0.1, x), x)),
    ("multiply maximum", lambda builder, x: builder.apply("maximum", x, builder.times(x, 2))),
    ("multiply maximum", lambda builder, x: builder.apply("maximum", x, builder.times(x, 0))),
    (
        "prelu",
        lambda builder, x: builder.plus(
            add_relu(builder, x), builder.times(-A, add_relu(builder, add_negation(builder, x)))
        ),
    ),
    (
        "prelu",
        lambda builder, x: builder.minus(
            add_relu(builder, x), builder.times(A, add_relu(builder, add_negation(builder, x)))
        ),
    ),
    (
        "prelu",
        lambda builder, x: builder.plus(
            builder.times(A, add_negation(builder, add_relu(builder, add_negation(builder, x)))), add_relu(builder, x)
        ),
    ),
    ("prelu", lambda builder, x: builder.plus(add_relu(builder, x), builder.times(builder.apply("minimum", x, 0), A))),
    (
        "maximum minimum multiply add",
        lambda builder, x: builder.plus(add_relu(builder, x), builder.times(builder.apply("minimum", x, 1), A)),
    ),
    (
        "prelu_by_abs",
        lambda builder, x: builder.plus(
            add_relu(builder, x), builder.times(builder.minus(x, builder.apply("abs", x)), A)
        ),
    ),
    ("prelu", lambda builder, x: add_select(builder, "greater", x, 0, x, builder.times(x, A))),
    ("prelu", lambda builder, x: add_select(builder, "less_equal", x, 0, builder.times(x, A), x)),
    ("multiply less select", lambda builder, x: add_select(builder, "less", x, 0, x, builder.times(x, A))),
    (
        "",
        lambda builder, x: builder.times(
            builder.divide(x, 1), builder.apply("floor", builder.plus(1, add_random_uniform(builder, x)))
        ),
    ),
    (
        "",
        lambda builder, x: add_select(
            builder, "greater_equal", add_random_uniform(builder, x), 0, builder.times(x, 1), 0
        ),
    ),
    (
        "",
        lambda builder, x: builder.times(
            x, builder.cast(builder.apply("greater_equal", add_random_uniform(builder, x), 0), x.info.dtype)
        ),
    ),
    (
        "RandomUniform add add floor",
        lambda builder, x: builder.apply("floor", builder.plus(add_random_uniform(builder, x), 1e-30)),
    ),
    ("exp BroadcastTo", lambda builder, x: builder.apply("exp", broadcast_to(builder, x, (3, *IMAGE_SHAPE)))),
    (
        "abs exp Concat",
        lambda builder, x: concat(
            builder, [concat(builder, [x, builder.apply("abs", x)], 3), builder.apply("exp", x)], -1
        ),
    ),
    ("Concat Concat", lambda builder, x: concat(builder, [concat(builder, [x, x], 1), concat(builder, [x, x], 1)], 2)),
    ("", lambda builder, x: concat(builder, split(builder, x, 4, 2), 2)),
    ("Slice", lambda builder, x: concat(builder, split(builder, x, 4, 2)[1:3], 2)),
    ("Slice Slice Concat", lambda builder, x: concat(builder, split(builder, x, 2, 2)[::-1], 2)),
]


@pytest.mark.parametrize(("expected_layers", "function"), CASES)
def test_optimized_network_has_expected_layers(expected_layers, function):
    assert format_layer_kinds(optimize_and_check(function)) == expected_layers


@pytest.mark.parametrize(
    ("shape", "expected_layers"), [((2, 1, 1, 4), "multiply"), ((2, 1, 2, 4), "Reshape BroadcastTo Reshape multiply")]
)
def test_tile_of_unit_axes_becomes_implicit_broadcast(shape, expected_layers):
    repeats = np.array(IMAGE_SHAPE) // shape
    assert (
        format_layer_kinds(
            optimize_and_check(
                lambda builder, x, y: builder.times(x, builder.add(Tile(), y, repeats)), IMAGE_SHAPE, shape
            )
        )
        == expected_layers
    )


def test_float16_arithmetic_is_not_reassociated():
    assert format_layer_kinds(optimize_and_check(NORMALIZATIONS[0], dtype=np.float16)) == "subtract multiply add"


def test_batch_norm_folds_with_dynamic_shapes():
    assert (
        format_layer_kinds(
            optimize_and_check(
                lambda builder, x: NORMALIZATIONS[0](builder, add_convolution(builder, x)), (None, None, None, 4)
            )
        )
        == "Convolution add"
    )
