"""A Slice narrows the layers before it to the elements that it reads."""

import numpy as np
import pytest

from tests.network.passes.checking import build_network
from tests.reference import assert_close, sample_array
from tfparser.network.backends.interpreter import Interpreter
from tfparser.network.layers.math.matmul import MatMul
from tfparser.network.layers.math.reduction import Reduce
from tfparser.network.layers.nn.softmax import Softmax
from tfparser.network.layers.tensor.layout import Permute
from tfparser.network.layers.tensor.shapes import add_reshape
from tfparser.network.layers.tensor.slicing import add_slice
from tfparser.network.passes.demanded_elements import narrow_to_demand

SHAPE = (4, 6, 8)


def add_transformer_block(builder, x):
    weights = sample_array(np.random.default_rng(0), (8, 8))
    projected = builder.add(MatMul(), add_reshape(builder, x, (24, 8)), weights)
    query, key = (builder.add(Permute((0, 2, 1, 3)), add_reshape(builder, y, (4, 6, 2, 4))) for y in (projected, x))
    heads = builder.add(MatMul(), builder.add(Softmax(), builder.add(MatMul(False, True), query, key)), key)
    y = builder.plus(x, add_reshape(builder, builder.add(Permute((0, 2, 1, 3)), heads), SHAPE))
    return builder.minus(y, builder.add(Reduce("mean", True), y, [2]))


def narrow_and_count_rows(function, rng):
    """Check the narrowed network of `function`, and return the row count of its first MatMul."""
    network, x = build_network(function, SHAPE), sample_array(rng, SHAPE)
    narrowed = narrow_to_demand(network)
    for actual, expected in zip(Interpreter(narrowed)(x), Interpreter(network)(x), strict=True):
        assert_close(actual, expected, cancels=True)
    return next(layer.infos[0].shape[0] for layer in narrowed.layers if isinstance(layer.descriptor, MatMul))


@pytest.mark.parametrize(
    ("slices", "expected_row_count"),
    [
        (np.s_[:, :1, :], 4),
        (np.s_[:, -1:, :], 4),
        (np.s_[1:3, :, :], 12),
        (np.s_[:, ::2, :], 12),
        (np.s_[2:3, 1:5:3, :], 2),
        (np.s_[::2, 1:3, :], 24),
        (np.s_[:, :, :2], 24),
    ],
)
def test_only_the_demanded_rows_are_multiplied(slices, expected_row_count, rng):
    def add_sliced_block(builder, x):
        return add_slice(builder, add_transformer_block(builder, x), slices)

    assert narrow_and_count_rows(add_sliced_block, rng) == expected_row_count


def test_layer_with_different_demands_is_computed_in_full(rng):
    def add_two_slices(builder, x):
        y = add_transformer_block(builder, x)
        return add_slice(builder, y, np.s_[:, :1, :]), add_slice(builder, y, np.s_[:, 1:2, :])

    assert narrow_and_count_rows(add_two_slices, rng) == 24


def test_random_slices_pass_through_random_reshapes(rng):
    shapes = [(24, 8), (2, 12, 8), (6, 4, 8), (2, 2, 3, 2, 8), (4, 1, 6, 8), (3, 64), (4, 6, 2, 4)]

    def add_sliced_reshape(builder, x):
        product = builder.add(MatMul(), x, sample_array(rng, (8, 8)))
        y = add_reshape(builder, product, shapes[rng.integers(len(shapes))])
        slices = [
            slice(start := rng.integers(size), rng.integers(start, size) + 1, rng.integers(1, 4))
            for size in y.info.sizes
        ]
        return add_slice(builder, y, [each if rng.random() < 0.4 else slice(None) for each in slices])

    assert min(narrow_and_count_rows(add_sliced_reshape, rng) for _ in range(300)) == 1
