"""Results that direct convolution computes exactly stay exact where Winograd would be faster."""

import numpy as np
import pytest

import tfparser
from tests.network.native.builders import build_test_network, run_native, run_numpy
from tests.reference import assert_close
from tfparser.network.backends.native.lowering.filter_analysis import requires_direct_convolution
from tfparser.network.layers.math.reduction import ArgReduce
from tfparser.network.layers.nn.convolution import Convolution, TransposedConvolution
from tfparser.network.layers.nn.pooling import ArgMaxPool, Pool

GEOMETRIES = {
    "image": ((1, 37, 41, 32), (3, 3), 1),
    "few tiles": ((1, 13, 12, 128), (3, 3), 1),
    "line": ((2, 150, 64), (7,), 1),
    "dilated": ((1, 37, 41, 32), (3, 3), 2),
    "volume": ((1, 7, 17, 19, 16), (3, 3, 3), 1),
    "large window": ((1, 30, 31, 32), (5, 5), 1),
    "transposed": ((1, 25, 23, 32), (6, 6), None),
}
"""The input's shape, the window, and the dilation, which is None for a transposed convolution of stride 2."""


def add_convolution(builder, x, filter, dilation=1):
    ones = (1,) * (filter.ndim - 2)
    if dilation is None:
        batch_size, height, width, _ = x.info.shape
        sizes = [batch_size, 2 * height, 2 * width, filter.shape[-2]]
        return builder.add(TransposedConvolution((2, 2), ones, "same"), x, filter, sizes)
    return builder.add(Convolution(ones, (dilation,) * len(ones), "same"), x, filter)


def sample_filter(rng, window=(3, 3), channel_count=32):
    return rng.normal(0, 0.1, (*window, channel_count, channel_count)).astype(np.float32)


def sample_sparse_image(rng, shape):
    """Return zeros with a dense block and a few isolated pixels."""
    mask = rng.random(shape[:-1]) < 0.005
    mask[:, *(slice(size // 3, size // 2 + 1) for size in shape[1:-1])] = True
    return (rng.standard_normal(shape) * mask[..., None]).astype(np.float32)


@pytest.mark.parametrize("geometry", GEOMETRIES)
@pytest.mark.parametrize("scale", [1, 1e-25])
def test_all_zero_windows_give_zero_for_any_thread_count(rng, geometry, scale):
    shape, window, dilation = GEOMETRIES[geometry]
    x, filter = sample_sparse_image(rng, shape) * np.float32(scale), sample_filter(rng, window, shape[-1])
    network, inputs = build_test_network(
        lambda builder: add_convolution(builder, builder.add_feed(x), filter, dilation), rng
    )
    (expected,), ((actual,), step_names) = run_numpy(network, inputs), run_native(network, inputs)
    assert any("Winograd" in name for name in step_names)
    assert (expected == 0).any()
    assert not actual[expected == 0].any()
    assert_close(actual, expected)
    np.testing.assert_array_equal(run_native(network, inputs, threads=3)[0][0], actual)


def test_recomputed_pixels_get_their_bias_and_residual(rng):
    def build(builder):
        x = builder.add_feed(sample_sparse_image(rng, (2, 21, 26, 32)))
        biased = builder.apply("add", add_convolution(builder, x, sample_filter(rng)), builder.add_random_weights(32))
        return builder.apply("add", biased, builder.add_random_input(2, 21, 26, 32))

    network, inputs = build_test_network(build, rng)
    inputs[0][1, 3, 4, 5], inputs[0][0, 18, 20] = np.inf, np.nan
    assert_close(run_native(network, inputs)[0][0], run_numpy(network, inputs)[0])


@pytest.mark.parametrize("geometry", ["image", "few tiles", "line"])
def test_outlier_of_any_size_stays_in_its_receptive_field(rng, geometry):
    shape, window, _ = GEOMETRIES[geometry]
    filter = sample_filter(rng, window, shape[-1])
    network, (x,) = build_test_network(
        lambda builder: add_convolution(builder, builder.add_random_input(*shape), filter), rng
    )
    (expected,) = run_numpy(network, [x])
    for value in np.geomspace(20, 1e5, 12):
        index, perturbed = tuple(rng.integers(shape[:-1])), x.copy()
        perturbed[index] = np.nan
        is_outside = ~np.isnan(run_numpy(network, [perturbed])[0])
        perturbed[index] = value
        error = np.abs(run_native(network, [perturbed])[0][0] - expected)
        assert error[is_outside].max() <= 1e-4 * np.abs(expected).max()


@pytest.mark.parametrize("geometry", GEOMETRIES)
def test_integers_with_dyadic_weights_are_exact(rng, geometry):
    shape, window, dilation = GEOMETRIES[geometry]
    x, filter = rng.integers(0, 9, shape).astype(np.float32), np.rint(sample_filter(rng, window, shape[-1]) * 512) / 64
    network, inputs = build_test_network(
        lambda builder: add_convolution(builder, builder.add_feed(x), filter, dilation), rng
    )
    np.testing.assert_array_equal(run_native(network, inputs)[0][0], run_numpy(network, inputs)[0])


STRUCTURES = {
    "non-negative": np.abs,
    "integers": lambda column: np.rint(column * 3000),
    "scaled signs": lambda column: np.sign(column) * 0.3,
    "antisymmetric": lambda column: column - column[:, ::-1],
    "sparse": lambda column: column * (np.abs(column) > 0.07),
    "unused input channel": lambda column: column * (np.arange(32) != 5),
    "unused tap": lambda column: column * (np.arange(9) != 4).reshape(3, 3, 1),
    "infinite weight": lambda column: np.where(column == column.max(), np.inf, column),
}


@pytest.mark.parametrize("structure", STRUCTURES)
def test_one_structured_output_channel_requires_direct_convolution(rng, structure):
    filter = sample_filter(rng)
    filter[..., 7] = STRUCTURES[structure](filter[..., 7])
    assert requires_direct_convolution(filter)


def test_trained_filters_do_not_require_direct_convolution(rng):
    filter = sample_filter(rng)
    assert not requires_direct_convolution(filter.astype(np.float16).astype(np.float32))
    filter[..., 3] = filter[:, :, 9] = filter[1, 2, 4, 5] = 0
    assert not requires_direct_convolution(filter)


def test_negligible_row_of_taps_requires_direct_convolution(rng):
    filter = sample_filter(rng)
    filter[0] /= 100
    assert requires_direct_convolution(filter)


CONSUMERS = {
    "argmax of rows": (lambda builder, x: builder.add(ArgReduce("max"), x, 1), 1, 0),
    "peaks": (lambda builder, x: builder.apply("equal", x, builder.add(Pool("max", (3, 3), (1, 1), "same"), x)), 1, 0),
    "pool indices": (lambda builder, x: builder.add_all(ArgMaxPool((2, 2), (2, 2), "same", False), x)[1], 2, 0),
    "argmax of channels": (lambda builder, x: builder.add(ArgReduce("max"), x, 3), 2, 2),
}
"""How to add the consumer, the convolutions before it, and how many of those may use Winograd."""


@pytest.mark.parametrize("consumer", CONSUMERS)
def test_flat_region_stays_tied_where_positions_are_compared(rng, consumer):
    add_consumer, layer_count, winograd_count = CONSUMERS[consumer]
    builder, image = tfparser.Builder(), np.tile(rng.standard_normal(32, np.float32), (1, 24, 24, 1))
    x = builder.input("x", image.shape)
    for _ in range(layer_count):
        x = builder.apply("maximum", add_convolution(builder, x, sample_filter(rng)), 0)
    model = tfparser.Model(builder.build([add_consumer(builder, x)]))
    assert sum("Winograd" in step.kernel for step in model.profile({"x": image})) == winograd_count
    result = model(image)
    if consumer == "argmax of rows":
        assert set(result.ravel()) <= {0, 1, 23}
    elif consumer == "pool indices":
        np.testing.assert_array_equal(result[0, 1:-1, 1:-1], np.arange(image.size).reshape(24, 24, 32)[2:-2:2, 2:-2:2])
    else:
        assert (result[0, 2:-2, 2:-2] == result[0, 2, 2]).all()
