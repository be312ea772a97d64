"""Seeded random networks that are large enough to combine row tiling, Winograd and in-place destinations.

For a longer search, set NETWORKS to the number of seeds.
"""

import os

import numpy as np
import pytest

from tests.network.native.builders import build_test_network, run_native
from tests.network.native.case_builders import add_convolution, add_depthwise
from tests.network.native.guards import assert_in_bounds
from tfparser.network.backends.native.target import get_host_target
from tfparser.network.layers.image.resize import Resize
from tfparser.network.layers.math.matmul import MatMul
from tfparser.network.layers.math.reduction import Reduce
from tfparser.network.layers.nn.convolution import TransposedConvolution
from tfparser.network.layers.nn.pooling import Pool
from tfparser.network.layers.nn.softmax import Softmax
from tfparser.network.layers.tensor.layout import Concat, Pad, Permute
from tfparser.network.layers.tensor.shapes import add_reshape
from tfparser.network.layers.tensor.slicing import add_slice

BLOCKS = []


def register_block(build):
    BLOCKS.append(build)
    return build


def choose_option(builder, *options):
    return options[builder.rng.integers(len(options))]


def choose_channel_count(builder):
    return choose_option(builder, 1, 3, 8, 13, 16, 24, 32, 48, 64, 96)


@register_block
def add_pointwise_block(builder, x, _):
    return builder.apply("maximum", add_convolution(builder, x, (1, 1), choose_channel_count(builder)), -0.2)


@register_block
def add_convolution_block(builder, x, _):
    window = choose_option(builder, (3, 3), (3, 3), (5, 5), (1, 7), (2, 2), (3, 1))
    stride, dilation = choose_option(builder, (1, 1), (1, 1), (2, 1), (1, 2))
    return builder.apply("tanh", add_convolution(builder, x, window, choose_channel_count(builder), stride, dilation))


@register_block
def add_separable_block(builder, x, _):
    stride, dilation = choose_option(builder, (1, 1), (1, 1), (2, 1), (1, 3))
    return add_pointwise_block(
        builder,
        add_depthwise(
            builder, add_pointwise_block(builder, x, _), choose_option(builder, (3, 3), (5, 5)), stride, dilation
        ),
        _,
    )


@register_block
def add_pool_block(builder, x, _):
    return builder.add(
        Pool(
            choose_option(builder, "max", "average"),
            *choose_option(builder, ((2, 2), (2, 2)), ((3, 3), (1, 1))),
            "same",
        ),
        x,
    )


@register_block
def add_upsampling_block(builder, x, _):
    batch, height, width, channels = x.info.sizes
    if height * width > 1500:
        return x
    if choose_option(builder, True, False):
        return builder.add(
            Resize(choose_option(builder, "nearest", "bilinear"), "half_pixel"), x, [2 * height, 2 * width]
        )
    filter = builder.add_random_weights(*choose_option(builder, (2, 2), (3, 3), (4, 4)), 16, channels)
    return builder.add(TransposedConvolution((2, 2), (1, 1), "same"), x, filter, [batch, 2 * height, 2 * width, 16])


@register_block
def add_skip_connection(builder, x, earlier_values):
    other = choose_option(builder, *[y for y in earlier_values if y.info.sizes[:3] == x.info.sizes[:3]])
    return (
        builder.plus(x, other)
        if other.info == x.info
        else builder.add(Concat(3), *choose_option(builder, (x, other), (other, x)))
    )


@register_block
def add_squeeze_excitation_block(builder, x, _):
    means = builder.add(Reduce("mean", True), x, [1, 2])
    return builder.times(x, builder.apply("sigmoid", add_convolution(builder, means, (1, 1), x.info.shape[3])))


@register_block
def add_normalization_block(builder, x, _):
    axes = choose_option(builder, [3], [1, 2], [2])
    centered = builder.minus(x, builder.add(Reduce("mean", True), x, axes))
    variance = builder.add(Reduce("mean", True), builder.apply("square", centered), axes)
    return builder.times(centered, builder.apply("rsqrt", builder.plus(variance, 0.5)))


@register_block
def add_attention_block(builder, x, _):
    """Without the residual, rows would be so similar that normalizing them would leave only rounding error."""
    weights = builder.add(Softmax(), builder.times(builder.add(MatMul(False, True), x, x), 0.05))
    return builder.plus(builder.add(MatMul(), weights, x), x)


@register_block
def add_pad_block(builder, x, _):
    amounts = [(0, 0), *builder.rng.integers(0, min(3, *x.info.sizes[1:3]), (2, 2)), (0, 0)]
    return builder.add(Pad(choose_option(builder, "constant", "reflect")), x, np.array(amounts), np.float32(0.5))


@register_block
def add_slice_block(builder, x, _):
    slices = [choose_option(builder, np.s_[:], np.s_[size // 3 :], np.s_[::2], np.s_[::-1]) for size in x.info.sizes]
    return add_slice(builder, x, slices)


@register_block
def add_permute_block(builder, x, _):
    permuted = builder.add(Permute(choose_option(builder, (0, 2, 1, 3), (0, 1, 3, 2), (0, 3, 2, 1))), x)
    return add_reshape(builder, permuted, choose_option(builder, x.info.sizes, permuted.info.sizes))


def build_random_network(builder):
    values = [
        builder.add_random_input(
            choose_option(builder, 1, 1, 2, 3), *builder.rng.integers(5, 64, 2), choose_channel_count(builder)
        )
    ]
    for _ in range(builder.rng.integers(4, 11)):
        source = values[-1] if builder.rng.random() < 0.85 else choose_option(builder, *values)
        values.append(choose_option(builder, *BLOCKS)(builder, source, values))
    return [
        builder.times(x, 2) if x == values[0] else x
        for x in dict.fromkeys([values[-1], choose_option(builder, *values[1:])])
    ]


@pytest.mark.skipif(os.name != "posix", reason="guard pages need mprotect")
@pytest.mark.parametrize("seed", range(int(os.environ.get("NETWORKS", 40))))
def test_random_network_matches_numpy_for_any_thread_count(seed):
    network, inputs = build_test_network(build_random_network, np.random.default_rng(seed))
    assert_in_bounds(network, inputs, get_host_target())
    single_threaded, *multithreaded = (
        [x.tobytes() for x in run_native(network, inputs, threads=thread_count)[0]] for thread_count in (1, 2, 5)
    )
    assert multithreaded == [single_threaded, single_threaded]
