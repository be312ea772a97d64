"""`can_batch` accepts each op that declares `batchable_inputs`, and rejects the forms of it that mix examples."""

import numpy as np
import pytest

from tests.network.passes.checking import add_convolution, build_network
from tests.reference import assert_close, sample_array
from tfparser.handlers.composites import broadcast_to, concat, pad, reduce, reshape, shape_of, subscript, transpose
from tfparser.network import layers
from tfparser.network.backends.interpreter import Interpreter
from tfparser.network.graph import Descriptor
from tfparser.network.graph.tensor_info import TensorInfo
from tfparser.network.passes.analysis.batch_independence import can_batch
from tfparser.network.passes.specialize import specialize_network

EXAMPLE_SHAPE = (1, 4, 4, 2)
DYNAMIC_SHAPE = (None, *EXAMPLE_SHAPE[1:])
WEIGHTS = np.linspace(-1, 1, 4, dtype=np.float32).reshape(2, 2)


def add_batch_shape(builder, x, *sizes):
    return concat(builder, [subscript(builder, shape_of(builder, x), slice(1)), builder.constant(sizes, "int32")], 0)


def add_transposed_convolution(builder, x):
    descriptor = layers.TransposedConvolution((2, 2), (1, 1), "same")
    return builder.add(descriptor, x, WEIGHTS[None, None], add_batch_shape(builder, x, 8, 8, 2))


def add_gram_matrix_product(builder, x):
    rows = reshape(builder, x, [-1, 32])
    return builder.add(layers.MatMul(), builder.add(layers.MatMul(transpose_b=True), rows, rows), rows)


def add_batch_gather(builder, x):
    indices = builder.cast(builder.apply("less", reduce(builder, "sum", x, [1, 2, 3]), 0), np.dtype("int32"))
    return builder.add(layers.Gather(0), x, indices)


ROW_INDEPENDENT = {
    layers.ArgReduce: lambda builder, x: builder.add(layers.ArgReduce("max"), x, -1),
    layers.BroadcastTo: lambda builder, x: broadcast_to(
        builder, reduce(builder, "max", x, [3], True), add_batch_shape(builder, x, 4, 4, 3)
    ),
    layers.Cast: lambda builder, x: builder.cast(x, np.dtype("float64")),
    layers.Concat: lambda builder, x: concat(builder, [x, x], 3),
    layers.Convolution: add_convolution,
    layers.DepthwiseConvolution: lambda builder, x: add_convolution(builder, x, kind=layers.DepthwiseConvolution),
    layers.Elementwise: lambda builder, x: builder.times(x, x),
    layers.Gather: lambda builder, x: builder.add(layers.Gather(1), x, [3, 0, 1]),
    layers.MatMul: lambda builder, x: builder.add(layers.MatMul(), reshape(builder, x, [-1, 2]), WEIGHTS),
    layers.Pad: lambda builder, x: pad(builder, x, [(0, 0), (1, 1), (0, 2), (0, 0)]),
    layers.Permute: lambda builder, x: transpose(builder, x, [0, 3, 1, 2]),
    layers.Pool: lambda builder, x: builder.add(layers.Pool("max", (2, 2), (2, 2), "same"), x),
    layers.Reduce: lambda builder, x: reduce(builder, "mean", x, [1, 2]),
    layers.Reshape: lambda builder, x: reshape(builder, x, [-1, 32]),
    layers.Resize: lambda builder, x: builder.add(layers.Resize("bilinear"), x, (6, 6)),
    layers.Slice: lambda builder, x: subscript(builder, x, slice(None), slice(1, 3)),
    layers.Softmax: lambda builder, x: builder.add(layers.Softmax(), x),
    layers.TransposedConvolution: add_transposed_convolution,
}
ROW_MIXING = {
    "concat on axis 0": lambda builder, x: concat(builder, [x, builder.times(x, x)], 0),
    "gather on axis 0": add_batch_gather,
    "matmul between examples": add_gram_matrix_product,
    "reduction of axis 0": lambda builder, x: builder.minus(x, reduce(builder, "mean", x, [0])),
    "reversed slice": lambda builder, x: subscript(builder, x, slice(None, None, -1)),
    "softmax on axis 0": lambda builder, x: builder.add(layers.Softmax(), reduce(builder, "sum", x, [1, 2, 3])),
    "transpose of axis 0": lambda builder, x: transpose(builder, x, [1, 0, 2, 3]),
}


def is_batchable(network):
    return can_batch(network, {"x0": np.zeros(EXAMPLE_SHAPE, np.float32)}, ["x0"])


@pytest.mark.parametrize("kind", ROW_INDEPENDENT, ids=lambda kind: kind.__name__)
def test_row_independent_op_is_batched_with_equal_results(rng, kind):
    network = build_network(ROW_INDEPENDENT[kind], DYNAMIC_SHAPE)
    assert is_batchable(network)

    batch = sample_array(rng, (3, *EXAMPLE_SHAPE[1:]))
    specialized = specialize_network(network, {"x0": TensorInfo(batch.shape, batch.dtype)})
    assert kind in {type(layer.descriptor) for layer in specialized.layers}
    expected = np.concatenate([Interpreter(network)(example[None])[0] for example in batch])
    assert_close(Interpreter(specialized)(batch)[0], expected, 1e-5, cancels=True)


@pytest.mark.parametrize("name", ROW_MIXING)
def test_op_that_mixes_examples_is_not_batched(name):
    assert not is_batchable(build_network(ROW_MIXING[name], DYNAMIC_SHAPE))


def test_every_batchable_op_has_a_test_case():
    kinds = [getattr(layers, name) for name in layers.__all__]
    assert {kind for kind in kinds if kind.batchable_inputs != Descriptor.batchable_inputs} == set(ROW_INDEPENDENT)
