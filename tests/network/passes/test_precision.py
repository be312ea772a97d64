"""`find_sensitive_layers` follows the rounding traits that the ops declare."""

import numpy as np
import pytest

from tests.network.passes.checking import add_convolution, build_network
from tfparser.handlers.composites import reduce, transpose
from tfparser.network import layers
from tfparser.network.layers.functions import FUNCTIONS
from tfparser.network.passes.analysis.precision import find_sensitive_layers

MASKING = {
    "argmax": lambda builder, x: builder.add(layers.ArgReduce("max"), x, -1),
    "average pool": lambda builder, x: builder.add(layers.Pool("average", (2, 2), (1, 1), "same"), x),
    "convolution": add_convolution,
    "matmul": lambda builder, x: builder.add(layers.MatMul(transpose_b=True), x, x),
    "softmax": lambda builder, x: builder.add(layers.Softmax(), x),
    "sum": lambda builder, x: reduce(builder, "sum", x, [1]),
    "tanh": lambda builder, x: builder.apply("tanh", x),
}
PROPAGATING = {
    "cast to float64": lambda builder, x: builder.cast(x, np.dtype("float64")),
    "dividend": lambda builder, x: builder.divide(x, 3),
    "max": lambda builder, x: reduce(builder, "max", x, [1]),
    "max pool": lambda builder, x: builder.add(layers.Pool("max", (2, 2), (1, 1), "same"), x),
    "resize": lambda builder, x: builder.add(layers.Resize("bilinear"), x, (6, 6)),
    "small scale": lambda builder, x: builder.times(x, 1024),
    "transpose": lambda builder, x: transpose(builder, x, [0, 3, 1, 2]),
}
AMPLIFYING = {
    "cast to float16": lambda builder, x: builder.cast(x, np.dtype("float16")),
    "comparison": lambda builder, x: builder.apply("less", x, 0),
    "divisor": lambda builder, x: builder.divide(3, x),
    "floor": lambda builder, x: builder.apply("floor", x),
    "large scale": lambda builder, x: builder.times(x, 1025),
}
CASES = MASKING | PROPAGATING | AMPLIFYING


@pytest.mark.parametrize("include_outputs", [False, True])
@pytest.mark.parametrize("name", CASES)
def test_input_sensitivity_follows_rounding_effect(name, include_outputs):
    network = build_network(CASES[name])
    is_sensitive = network.inputs["x0"].layer in find_sensitive_layers(network, include_outputs)
    assert is_sensitive == (name in AMPLIFYING or (include_outputs and name in PROPAGATING))


def test_comparisons_are_declared():
    comparisons = {name for name in FUNCTIONS if layers.Elementwise(name).is_comparison}
    assert comparisons == {"equal", "not_equal", "less", "less_equal", "greater", "greater_equal"}
