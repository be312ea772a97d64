"""Outliers stay in their receptive fields, invalid indices raise, and results are deterministic."""

import numpy as np
import pytest

import tfparser
from tests.network.native.builders import build_test_network, run_native, run_numpy
from tests.network.native.case_builders import add_convolution
from tests.network.native.cases import CASES
from tests.reference import assert_close
from tfparser.network.backends.native.target import get_host_target
from tfparser.network.layers.image.boxes import CropAndResize
from tfparser.network.layers.image.resize import Resize
from tfparser.network.layers.nn.convolution import ConvolutionBase, TransposedConvolution
from tfparser.network.layers.nn.pooling import Pool
from tfparser.network.layers.tensor.indexing import Gather


def build_largest_case(name):
    return list(CASES[name].build_networks(get_host_target()))[-1]


def has_windows(name):
    return any(
        isinstance(layer.descriptor, (ConvolutionBase, Pool, Resize)) for layer in build_largest_case(name)[0].layers
    )


def replace_pixel(inputs, index, value):
    image = inputs[0].copy()
    image[index] = value
    return [image, *inputs[1:]]


def assert_outlier_stays_in_receptive_field(network, inputs, index):
    (baseline,) = run_numpy(network, inputs)
    (with_nan,) = run_numpy(network, replace_pixel(inputs, index, np.nan))
    assert_close(run_native(network, replace_pixel(inputs, index, np.nan))[0][0], with_nan, cancels=True)
    for value in (-9999, 1e9):
        # A max pool ignores NaN, so NaN alone does not mark the receptive field.
        is_outside = ~np.isnan(with_nan) & (run_numpy(network, replace_pixel(inputs, index, value))[0] == baseline)
        (actual,), _ = run_native(network, replace_pixel(inputs, index, value))
        assert np.abs(actual - baseline)[is_outside].max(initial=0) <= 1e-4 * np.abs(baseline[is_outside]).max(
            initial=0
        )


@pytest.mark.parametrize("name", list(filter(has_windows, CASES)))
def test_outlier_pixel_stays_in_its_receptive_field(rng, name):
    network, inputs = build_largest_case(name)
    pixel_shape = np.array(inputs[0].shape[:-1])
    for index in (0 * pixel_shape, pixel_shape - 1, rng.integers(pixel_shape)):
        assert_outlier_stays_in_receptive_field(network, inputs, tuple(index))


@pytest.mark.parametrize("window", [(3, 3), (5, 5), (1, 7)])
def test_outlier_stays_in_its_receptive_field_through_several_layers(rng, window):
    def build(builder):
        x = builder.add_random_input(1, 48, 48, 32)
        for _ in range(3):
            x = builder.apply("maximum", add_convolution(builder, x, window, 32), 0)
        return x

    network, inputs = build_test_network(build, rng)
    assert "Winograd" in " ".join(run_native(network, inputs)[1])
    for index in rng.integers(inputs[0].shape, size=(3, 4)):
        assert_outlier_stays_in_receptive_field(network, inputs, tuple(index))


@pytest.mark.parametrize("name", CASES)
def test_results_are_bit_identical_across_runs_and_thread_counts(name):
    network, inputs = build_largest_case(name)
    runs = [run_native(network, inputs, threads=threads)[0] for threads in (1, 1, 2, 2, 3, 7)]
    assert len({b"".join(x.tobytes() for x in results) for results in runs}) == 1


@pytest.mark.parametrize("index", [np.int32(40), np.int32(-1), np.int64(1 << 32), np.int64(-(1 << 63))], ids=str)
def test_out_of_range_gather_index_raises(rng, index):
    valid_indices = np.arange(40, dtype=index.dtype)
    network, (x, _) = build_test_network(
        lambda builder: builder.add(Gather(0), builder.add_random_input(40, 64), builder.add_feed(valid_indices)), rng
    )
    model = tfparser.Model(network)
    assert {step.backend for step in model.profile(dict(zip(model.inputs, (x, valid_indices))))} == {"native"}
    with pytest.raises(tfparser.Error, match=str(index)):
        model(x, np.where(valid_indices == 17, index, valid_indices))
    np.testing.assert_array_equal(model(x, valid_indices), x)


@pytest.mark.parametrize(("box_index", "coordinate"), [(2, 0), (-1, 0), (0, np.nan), (0, np.inf)])
def test_invalid_crop_box_raises(rng, box_index, coordinate):
    def build(builder):
        boxes, box_indices = (
            builder.add_feed(np.float32([[coordinate, 0, 1, 1]])),
            builder.add_feed(np.int32([box_index])),
        )
        return builder.add(
            CropAndResize(False, 0.0), builder.add_random_input(2, 9, 9, 8), boxes, box_indices, [20, 20]
        )

    network, inputs = build_test_network(build, rng)
    with pytest.raises(tfparser.Error, match="CropAndResize"):
        tfparser.Model(network)(*inputs)


def test_denormal_mode_of_calling_thread_is_restored():
    run_native(*build_largest_case("elementwise_blocks"), threads=2)
    assert np.finfo(np.float32).smallest_normal / np.float32(4) * np.float32(4) > 0


def test_nan_weight_is_not_multiplied_by_transposed_convolution_padding():
    builder, filter = tfparser.Builder(), np.ones((3, 3, 8, 8), np.float32)
    filter[2, 2] = np.nan
    x = builder.input("x", (1, 6, 6, 8))
    network = builder.build([builder.add(TransposedConvolution((2, 2), (1, 1), "same"), x, filter, [1, 12, 12, 8])])
    actual, expected = (tfparser.Model(network, backend)(np.ones((1, 6, 6, 8))) for backend in ("native", "numpy"))
    assert not np.isnan(actual[0, 0]).any()
    assert_close(actual, expected)
