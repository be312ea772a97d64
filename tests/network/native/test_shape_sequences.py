"""Seeded random networks with dynamic axes, on sequences of shapes that cross every tile and class edge.

For a longer search, set NETWORKS to the number of seeds.
"""

import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pytest

import tfparser
from tests.network.native import test_random_networks as blocks
from tests.network.native.builders import FeedingBuilder
from tests.network.native.guards import run_guarded
from tests.network.native.test_random_networks import choose_option
from tests.reference import assert_close, sample_array
from tfparser.network.backends.native.passes.partition import Partitioner
from tfparser.network.backends.native.scheduler.base import Machine
from tfparser.network.backends.native.target import get_host_target
from tfparser.network.graph.source_ops import ShapeOf
from tfparser.network.graph.symbolic import StaticSizeRequired, create_symbol
from tfparser.network.graph.tensor_info import TensorInfo
from tfparser.network.graph.tracing import Trace
from tfparser.network.layers.control_flow.assertions import Assert
from tfparser.network.layers.image.resize import Resize
from tfparser.network.layers.math.matmul import MatMul
from tfparser.network.layers.math.reduction import Reduce
from tfparser.network.layers.nn.convolution import TransposedConvolution
from tfparser.network.layers.nn.softmax import Softmax
from tfparser.network.layers.tensor.indexing import Gather
from tfparser.network.layers.tensor.layout import Concat, Pad, Permute
from tfparser.network.layers.tensor.shapes import Range, Reshape
from tfparser.network.layers.tensor.slicing import StridedSlice
from tfparser.network.passes.specialize import specialize_network

EDGE_SIZES = (0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 11, 12, 13, 15, 16, 17, 31, 32, 33, 47, 48, 49, 95, 96, 97, 191, 193)
LARGE_SIZES = (2047, 2048, 4096, 4097)

pytestmark = pytest.mark.skipif(os.name != "posix", reason="guard pages need mprotect")


def add_dynamic_slice_block(builder, x, _):
    axis = choose_option(builder, 1, 2)
    begin, end, step = choose_option(builder, (1, 1 << 30, 1), (0, -1, 1), (0, 1 << 30, 2), (-1, -(1 << 30), -1))
    descriptor = StridedSlice(begin_mask=(1 << axis) - 1, end_mask=(1 << axis) - 1)
    return builder.add(descriptor, x, [0] * axis + [begin], [0] * axis + [end], [1] * axis + [step])


def add_concat_block(builder, x, _):
    return builder.add(Concat(choose_option(builder, 0, 1, 2, 3)), x, builder.apply("tanh", x))


def add_constant_pad_block(builder, x, _):
    return builder.add(Pad("constant"), x, np.array([(0, 0), (1, 0), (2, 1), (0, 0)]), np.float32(0.5))


def add_transpose_block(builder, x, _):
    return builder.add(Permute((0, 2, 1, 3)), x)


def add_softmax_block(builder, x, _):
    swap = Permute((0, 1, 3, 2))
    return builder.plus(builder.add(swap, builder.add(Softmax(), builder.add(swap, x))), x)


def add_scaled_shape(builder, x, factors, offsets):
    return builder.plus(builder.times(builder.add(ShapeOf(), x), np.int32(factors)), np.int32(offsets))


def add_resize_block(builder, x, _):
    method = choose_option(builder, "nearest", "nearest", "bilinear", "bicubic")
    factor, offset = choose_option(builder, (2, 0), (2, 0), (1, 3), (0, 5))
    size = builder.add(Gather(0), add_scaled_shape(builder, x, factor, offset), np.int32([1, 2]))
    return builder.add(Resize(method, choose_option(builder, "asymmetric", "half_pixel", "align_corners")), x, size)


def add_transposed_convolution_block(builder, x, _):
    filter = builder.add_random_weights(*choose_option(builder, (2, 2), (3, 3), (4, 4)), 16, x.info.shape[3])
    sizes = builder.add(Gather(0), add_scaled_shape(builder, x, [1, 2, 2, 1], 0), np.int32([0, 1, 2]))
    shape = builder.add(Concat(0), sizes, np.int32([16]))
    return builder.add(TransposedConvolution((2, 2), (1, 1), "same"), x, filter, shape)


BLOCKS = (
    blocks.add_pointwise_block,
    blocks.add_convolution_block,
    blocks.add_separable_block,
    blocks.add_pool_block,
    blocks.add_squeeze_excitation_block,
    blocks.add_normalization_block,
    blocks.add_attention_block,
    add_dynamic_slice_block,
    add_concat_block,
    add_constant_pad_block,
    add_transpose_block,
    add_softmax_block,
    add_resize_block,
    add_transposed_convolution_block,
    blocks.add_convolution_block,
)


def build_image_network(rng):
    builder = FeedingBuilder(rng)
    x = builder.input("x", (None, None, None, blocks.choose_channel_count(builder)))
    for _ in range(rng.integers(2, 6)):
        x = choose_option(builder, *BLOCKS)(builder, x, [])
    return builder.build([x])


def build_encoder(rng, depth=16, head_count=2):
    """Return a causal self-attention block with position embeddings for up to 256 tokens."""
    builder, width = FeedingBuilder(rng), depth * head_count
    x = builder.input("x", (None, None, width))
    builder.add_all(Assert(3), builder.add(Reduce("all"), builder.apply("less", x, 100), [0, 1, 2]), b"too large")
    shape = builder.add(ShapeOf(), x)
    batch_size, length = (builder.add(Gather(0), shape, np.int32([axis])) for axis in (0, 1))
    positions = builder.add(Range(), np.int32(0), builder.add(Reshape(), length, np.int32([])), np.int32(1))
    x = builder.plus(x, builder.add(Gather(0), builder.add_random_weights(256, width), positions))
    head_shape = builder.add(Concat(0), batch_size, length, np.int32([head_count, depth]))

    def add_projection(x):
        rows = builder.add(Reshape(), x, [-1, width])
        return builder.add(MatMul(), rows, builder.add_random_weights(width, width))

    query, key, value = (
        builder.add(Permute((0, 2, 1, 3)), builder.add(Reshape(), add_projection(x), head_shape)) for _ in range(3)
    )
    is_visible = builder.apply("greater_equal", builder.add(Reshape(), positions, [-1, 1]), positions)
    scores = builder.apply("select", is_visible, builder.add(MatMul(False, True), query, key), np.float32(-1e9))
    heads = builder.add(Permute((0, 2, 1, 3)), builder.add(MatMul(), builder.add(Softmax(), scores), value))
    return builder.build([builder.plus(x, builder.add(Reshape(), add_projection(heads), shape))])


def run_or_get_error(model, x):
    try:
        return model(x)
    except tfparser.Error as error:
        return str(error)


def run_symbolic_guarded(network, x):
    """Return the results of the template for `x` between guard pages; none if it is not one native executable."""
    sizes = [size for size in x.shape[:-1] if size > 1]
    symbols = map(create_symbol, range(len(sizes)))
    with suppress(StaticSizeRequired), Trace(sizes).activate():
        shape = [next(symbols) if size > 1 else size for size in x.shape[:-1]]
        specialized = specialize_network(network, {"x": TensorInfo((*shape, x.shape[-1]), x.dtype)})
        if Partitioner(specialized, allow_dynamic=False).is_fully_static:
            return [run_guarded(specialized, Machine(get_host_target(), 2), [x], side)[0] for side in ("start", "end")]
    return []


def check_sequence(network, inputs):
    """Compare with numpy and with guard pages, and then with the bits of concurrent calls in the reverse order."""
    model, reference = tfparser.Model(network, threads=2), tfparser.Model(network, "numpy")
    results = [run_or_get_error(model, x) for x in inputs]
    for x, actual in zip(inputs, results):
        expected = run_or_get_error(reference, x)
        if isinstance(expected, str):
            assert actual == expected
            continue
        assert_close(actual, expected, cancels=True)
        for guarded in run_symbolic_guarded(model.network, x) if x.size else ():
            assert_close(guarded, expected, cancels=True)
    other_model = tfparser.Model(network, threads=2)
    with ThreadPoolExecutor(3) as pool:
        other_results = list(pool.map(lambda x: run_or_get_error(other_model, x), inputs[::-1]))[::-1]
    assert [np.asarray(y).tobytes() for y in other_results] == [np.asarray(y).tobytes() for y in results]
    for x, expected in zip(inputs[:3], results):  # A shape that repeats is promoted.
        assert {np.asarray(run_or_get_error(model, x)).tobytes() for _ in range(15)} == {np.asarray(expected).tobytes()}


@pytest.mark.parametrize("seed", range(int(os.environ.get("NETWORKS", 12))))
def test_random_network_matches_numpy_for_any_shape_sequence(seed):
    rng = np.random.default_rng(seed)
    network = build_image_network(rng)
    shapes = [(rng.choice([1, 1, 2, 3]), *rng.permutation(rng.choice(EDGE_SIZES, 2) % (34, 200))) for _ in range(8)]
    shapes += [(0, 5, 6), (1, 1, 1)]
    if not any(isinstance(layer.descriptor, MatMul) for layer in network.layers):
        shapes.append((1, 2, rng.choice(LARGE_SIZES)))
    check_sequence(network, [sample_array(rng, (*shape, network.inputs["x"].info.shape[-1])) for shape in shapes])


def test_encoder_matches_numpy_for_any_length(rng):
    shapes = [(1 + length % 3, length, 32) for length in (*EDGE_SIZES, 256, 257)]
    inputs = [sample_array(rng, shape) for shape in shapes]
    inputs[9][0, -1, 5] = 100
    check_sequence(build_encoder(rng), inputs)
