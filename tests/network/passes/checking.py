"""Builds small networks, and checks that optimization preserves their results."""

import numpy as np

from tests.reference import assert_close, sample_array
from tfparser.network.backends.interpreter import Interpreter
from tfparser.network.graph.source_ops import Constant, Input
from tfparser.network.layers.builder import Builder
from tfparser.network.layers.math.elementwise import Elementwise
from tfparser.network.layers.nn.convolution import Convolution
from tfparser.network.passes import optimize_network

IMAGE_SHAPE = (2, 7, 8, 4)


def add_convolution(builder, x, channel_count=4, window=(3, 3), strides=None, padding="same", kind=Convolution):
    ones = (1,) * len(window)
    filter = sample_array(
        np.random.default_rng(channel_count), (*window, x.info.shape[-1], channel_count), x.info.dtype
    )
    return builder.add(kind(strides or ones, ones, padding), x, filter)


def create_per_channel_constant(seed, shape=4):
    return np.random.default_rng(seed).uniform(0.5, 2, shape).astype(np.float32)


def format_layer_kinds(network):
    """Return the descriptor types and elementwise functions of `network`, without its inputs and constants."""
    descriptors = [layer.descriptor for layer in network.layers if not isinstance(layer.descriptor, (Constant, Input))]
    return " ".join(
        descriptor.function if isinstance(descriptor, Elementwise) else type(descriptor).__name__
        for descriptor in descriptors
    )


def build_network(function, *shapes, dtype=np.float32):
    builder = Builder()
    outputs = function(
        builder, *[builder.input(f"x{index}", shape, dtype) for index, shape in enumerate(shapes or [IMAGE_SHAPE])]
    )
    return builder.build(outputs if isinstance(outputs, (tuple, list)) else [outputs])


def optimize_and_check(function, *shapes, dtype=np.float32):
    """Return the optimized network of `function(builder, *inputs)`, checked on finite, NaN and infinite inputs."""
    network, rng = build_network(function, *shapes, dtype=dtype), np.random.default_rng(0)
    optimized = optimize_network(network)
    assert list(optimized.inputs) == list(network.inputs)
    for first_element in (1, np.nan, np.inf, -np.inf):
        arrays = [
            sample_array(rng, [3 if size is None else size for size in x.info.shape], dtype)
            for x in network.inputs.values()
        ]
        arrays[0].flat[0] = first_element
        with np.errstate(all="ignore"):
            for actual, expected in zip(Interpreter(optimized)(*arrays), Interpreter(network)(*arrays), strict=True):
                assert_close(actual, expected, 1e-5, cancels=True)
    return optimized
