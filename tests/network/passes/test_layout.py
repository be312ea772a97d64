"""Rewrites of permutes, reshapes, paddings, dilations and strides. Each case lists the expected layers."""

import numpy as np
import pytest

from tests.network.passes.checking import (
    IMAGE_SHAPE,
    add_convolution,
    create_per_channel_constant,
    format_layer_kinds,
    optimize_and_check,
)
from tests.reference import choose_one, repeat_with_seeds
from tfparser.handlers.composites import (
    concat,
    expand_dims,
    pad,
    reduce,
    reshape,
    squeeze,
    subscript,
    subscript_last,
    transpose,
)
from tfparser.network.layers.image.resize import Resize
from tfparser.network.layers.math.matmul import MatMul
from tfparser.network.layers.math.reduction import ArgReduce
from tfparser.network.layers.nn.convolution import Convolution, DepthwiseConvolution
from tfparser.network.layers.nn.pooling import Pool
from tfparser.network.layers.nn.softmax import Softmax
from tfparser.network.layers.tensor.space_to_batch import BatchToSpace, PixelShuffle, SpaceToBatch

PADDINGS = [(0, 0), (1, 2), (0, 1), (0, 0)]
VALID = ((0, 0), (0, 0))


def add_relu(builder, x):
    return builder.apply("maximum", x, 0)


def wrap_channels_first(function):
    return lambda builder, x: transpose(builder, function(builder, transpose(builder, x, [0, 3, 1, 2])), [0, 2, 3, 1])


def add_pointwise_convolution(builder, x, channel_count=4, strides=None):
    return add_convolution(builder, x, channel_count, (1, 1), strides)


def add_pool(builder, x, function="average", window=3, stride=1):
    return builder.add(Pool(function, (window, window), (stride, stride), "same"), x)


def add_resize(builder, x, method, size=(14, 16)):
    return builder.add(Resize(method, "half_pixel"), x, size)


def add_crop(builder, x):
    return subscript(builder, x, slice(1, 2), slice(3), slice(5, None))


def add_pyramid_pooling(builder, x, coarse):
    return add_pointwise_convolution(
        builder, concat(builder, [add_resize(builder, coarse, "bilinear", IMAGE_SHAPE[1:3]), x], 3)
    )


def add_residual_stage(builder, x):
    y = add_relu(
        builder,
        builder.plus(
            x,
            add_pointwise_convolution(
                builder, add_relu(builder, builder.plus(add_convolution(builder, x), create_per_channel_constant(0)))
            ),
        ),
    )
    return add_pointwise_convolution(builder, y, 5, (2, 2)), add_pointwise_convolution(builder, y, 6, (2, 2))


CASES = [
    (
        "multiply tanh add",
        wrap_channels_first(
            lambda builder, x: builder.plus(
                x, builder.apply("tanh", builder.times(x, create_per_channel_constant(0, (4, 1, 1))))
            )
        ),
    ),
    ("maximum Concat", wrap_channels_first(lambda builder, x: concat(builder, [x, add_relu(builder, x)], 1))),
    (
        "Pad Slice",
        wrap_channels_first(
            lambda builder, x: subscript(builder, pad(builder, x, PADDINGS, "reflect"), slice(1), slice(2, 5))
        ),
    ),
    (
        "Reduce multiply",
        wrap_channels_first(
            lambda builder, x: builder.times(
                x, reshape(builder, reduce(builder, "mean", x, [2, 3], True), [2, 4, 1, 1])
            )
        ),
    ),
    ("Permute Softmax Permute", wrap_channels_first(lambda builder, x: builder.add(Softmax(), x))),
    ("ArgReduce", lambda builder, x: builder.add(ArgReduce("max"), transpose(builder, x, [0, 3, 1, 2]), 1)),
    ("Softmax Permute", lambda builder, x: builder.add(Softmax(), transpose(builder, x, [1, 0, 2, 3]))),
    ("MatMul", lambda builder, x: builder.add(MatMul(), x, transpose(builder, x, [0, 1, 3, 2]))),
    ("MatMul", lambda builder, x: builder.add(MatMul(), transpose(builder, x, [0, 1, 3, 2]), x)),
    (
        "Permute MatMul",
        lambda builder, x: builder.add(MatMul(False, True), y := transpose(builder, x, [0, 2, 1, 3]), y),
    ),
    (
        "maximum add",
        lambda builder, x: reshape(
            builder,
            builder.plus(add_relu(builder, reshape(builder, x, [-1, 4])), create_per_channel_constant(0)),
            IMAGE_SHAPE,
        ),
    ),
    ("Softmax", lambda builder, x: reshape(builder, builder.add(Softmax(), reshape(builder, x, [-1, 4])), IMAGE_SHAPE)),
    ("Reshape Softmax", lambda builder, x: builder.add(Softmax(), reshape(builder, x, [-1, 8]))),
    ("Reshape add", lambda builder, x: builder.plus(reshape(builder, x, [-1, 7]), create_per_channel_constant(0, 7))),
    ("tanh Reshape Permute Reshape", lambda builder, x: builder.apply("tanh", builder.add(PixelShuffle(2, True), x))),
    ("Convolution", lambda builder, x: add_convolution(builder, pad(builder, x, PADDINGS), strides=(2, 2))),
    (
        "DepthwiseConvolution",
        lambda builder, x: add_convolution(
            builder, pad(builder, x, PADDINGS), padding=VALID, kind=DepthwiseConvolution
        ),
    ),
    ("Pad Convolution", lambda builder, x: add_convolution(builder, pad(builder, x, PADDINGS, fill=1))),
    ("Pad Convolution", lambda builder, x: add_convolution(builder, pad(builder, x, PADDINGS, "reflect"))),
    ("Pad Convolution", lambda builder, x: add_convolution(builder, pad(builder, x, [*PADDINGS[::-1][1:], (1, 0)]))),
    ("Pad Pool", lambda builder, x: add_pool(builder, pad(builder, x, PADDINGS), "max")),
    ("Slice Convolution add maximum Convolution add maximum Convolution Convolution", add_residual_stage),
    (
        "maximum Slice Convolution",
        lambda builder, x: [y := add_relu(builder, x), add_pointwise_convolution(builder, y, strides=(2, 2))],
    ),
    ("Convolution", lambda builder, x: add_pool(builder, add_convolution(builder, x), window=1, stride=2)),
    ("Convolution Pool", lambda builder, x: add_pool(builder, add_convolution(builder, x), "max", window=1, stride=2)),
    (
        "Convolution Pool",
        lambda builder, x: builder.times(
            add_pointwise_convolution(builder, add_pool(builder, x), 2), create_per_channel_constant(0, 2)
        ),
    ),
    ("Pool Convolution", lambda builder, x: add_pointwise_convolution(builder, add_pool(builder, x), 8)),
    ("Pool Convolution", lambda builder, x: add_pointwise_convolution(builder, add_pool(builder, x, "max"), 2)),
    (
        "Convolution add maximum Resize",
        lambda builder, x: add_relu(
            builder, builder.plus(add_pointwise_convolution(builder, add_resize(builder, x, "nearest")), 1)
        ),
    ),
    (
        "Convolution add Resize maximum",
        lambda builder, x: add_relu(
            builder, builder.plus(add_pointwise_convolution(builder, add_resize(builder, x, "bilinear")), 1)
        ),
    ),
    (
        "Resize Convolution",
        lambda builder, x: add_pointwise_convolution(builder, add_resize(builder, x, "bilinear", (3, 3))),
    ),
    (
        "Slice Convolution maximum Softmax",
        lambda builder, x: add_crop(builder, builder.add(Softmax(), add_relu(builder, add_convolution(builder, x)))),
    ),
    ("Slice ArgReduce", lambda builder, x: add_crop(builder, builder.add(ArgReduce("max"), x, -1))),
    ("Softmax Slice", lambda builder, x: subscript_last(builder, builder.add(Softmax(), x), slice(1))),
    ("Slice", lambda builder, x: add_crop(builder, concat(builder, [x, add_relu(builder, x)], 1))),
    (
        "Reshape Convolution",
        lambda builder, x: add_convolution(
            builder, expand_dims(builder, pad(builder, x, PADDINGS), 1), window=(1, 2, 3)
        ),
    ),
    (
        "Pad Reshape Convolution",
        lambda builder, x: add_convolution(builder, reshape(builder, pad(builder, x, PADDINGS), [2, 9, 10, 4])),
    ),
    (
        "Pool subtract add Convolution Convolution add",
        lambda builder, x: add_pyramid_pooling(builder, x, add_pool(builder, x, "max", 8, 8)),
    ),
    (
        "Pool Convolution Convolution Convolution Resize add",
        lambda builder, x: add_pyramid_pooling(
            builder, x, add_convolution(builder, add_pool(builder, x, stride=2), 32)
        ),
    ),
    (
        "Pool Resize Concat Convolution",
        lambda builder, x: add_pyramid_pooling(builder, x, add_pool(builder, x, stride=2)),
    ),
    ("Resize Convolution", lambda builder, x: add_convolution(builder, add_resize(builder, x, "nearest"))),
]


@pytest.mark.parametrize(("expected_layers", "function"), CASES)
def test_optimized_network_has_expected_layers(expected_layers, function):
    assert format_layer_kinds(optimize_and_check(function)) == expected_layers


def test_permutes_cancel_with_dynamic_shapes():
    assert format_layer_kinds(optimize_and_check(CASES[0][1], (None, None, None, 4))) == CASES[0][0]


def add_space_to_batch_pair(builder, x, block, paddings, crops, add_inner_layers):
    return builder.add(BatchToSpace(), add_inner_layers(builder.add(SpaceToBatch(), x, block, paddings)), block, crops)


@repeat_with_seeds(12)
def test_space_to_batch_pair_becomes_dilation(rng):
    block, kind = rng.integers(2, 4, 2), choose_one(rng, Convolution, DepthwiseConvolution)
    before, crops = rng.integers(2, 5, 2), rng.integers(0, 2, (2, 2))
    paddings = np.stack([before, -(before + IMAGE_SHAPE[1:3]) % block + choose_one(rng, 0, 1) * block], 1)

    def add_layers(builder, x):
        padding = choose_one(rng, "same", VALID)

        def add_inner_layers(y):
            return add_relu(builder, builder.plus(add_convolution(builder, y, 4, (2, 3), None, padding, kind), 1))

        return add_space_to_batch_pair(builder, x, block, paddings, crops, add_inner_layers)

    layer_kinds = format_layer_kinds(optimize_and_check(add_layers)).split()
    # Cropping leaves a Slice, which may be hoisted above the convolution.
    assert [name for name in layer_kinds if name != "Slice"] == [kind.__name__, "add", "maximum"]


@pytest.mark.parametrize("axis", [1, 2])
def test_1d_space_to_batch_pair_becomes_dilation(axis):
    def add_layers(builder, x):
        def add_inner_layers(y):
            return squeeze(
                builder,
                add_convolution(builder, expand_dims(builder, y, axis), 5, (axis * 2 - 1, 5 - axis * 2), padding=VALID),
                [axis],
            )

        return add_space_to_batch_pair(builder, x, [4], [[8, 3]], [[0, 3]], add_inner_layers)

    assert "Batch" not in format_layer_kinds(optimize_and_check(add_layers, (2, 9, 3)))


def test_space_to_batch_pair_around_strided_convolution_is_kept():
    def add_layers(builder, x):
        return add_space_to_batch_pair(
            builder, x, [2, 2], [[0, 1], [0, 0]], VALID, lambda y: add_convolution(builder, y, strides=(2, 2))
        )

    assert format_layer_kinds(optimize_and_check(add_layers)) == "SpaceToBatch Convolution BatchToSpace"


def add_random_layer(rng, builder, slots):
    x = choose_one(rng, *slots[-3:])
    sizes, axis = x.info.sizes, int(rng.integers(4))
    other = choose_one(rng, *[slot for slot in slots if slot.info == x.info])
    constant = create_per_channel_constant(len(slots), [choose_one(rng, 1, size) for size in sizes[axis:]])
    row_slice = slice(choose_one(rng, 0, 1) % sizes[1], choose_one(rng, None, 2), choose_one(rng, 1, 2, 3))
    candidates = [
        *[lambda: transpose(builder, x, rng.permutation(4).tolist())] * 2,
        *[lambda: builder.apply(choose_one(rng, "add", "multiply", "subtract", "divide", "maximum"), x, constant)] * 3,
        lambda: reshape(builder, x, rng.permutation(sizes).tolist()),
        lambda: builder.apply(choose_one(rng, "add", "subtract", "maximum"), x, other),
        lambda: builder.apply(choose_one(rng, "negative", "tanh"), x),
        lambda: concat(builder, [x, other], axis),
        lambda: pad(builder, x, PADDINGS),
        lambda: subscript(builder, x, slice(None), row_slice),
        lambda: reduce(builder, "max", x, [axis], keep_dims=True),
        lambda: expand_dims(builder, reduce(builder, "sum", x, [axis]), int(rng.integers(4))),
        lambda: add_convolution(builder, x, 4, choose_one(rng, (1, 1), (2, 3)), choose_one(rng, None, (2, 1))),
        lambda: add_pool(builder, x, window=choose_one(rng, 1, 2)),
        lambda: add_resize(builder, x, "nearest", (sizes[1] + 1, sizes[2])),
    ]
    return choose_one(rng, *candidates)()


@repeat_with_seeds(150)
def test_rules_preserve_results_on_random_networks(rng):
    def add_layers(builder, x):
        slots = [x]
        for _ in range(16):
            slots.append(add_random_layer(rng, builder, slots))
        return slots[-2:]

    optimize_and_check(add_layers, (2, 4, 6, 4))
