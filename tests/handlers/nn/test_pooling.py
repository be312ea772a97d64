from functools import partial

import numpy as np
import pytest

from tests.handlers.windows import FLOAT_DTYPES, Window, wrap_data_format
from tests.reference import (
    assert_refused,
    choose_one,
    compare_with_tensorflow,
    covers,
    repeat_with_seeds,
    sample_array,
    tf,
)
from tfparser.network.layers.nn.pooling import Pool

DTYPES = {
    "MaxPool": (*FLOAT_DTYPES, np.int32, np.uint8),
    "MaxPoolV2": (np.float32, np.float64, np.int64),
    "AvgPool": FLOAT_DTYPES[:-1],
    "MaxPool3D": (np.float32,),
    "AvgPool3D": (np.float32,),
}


def add_pool(op, x, **attrs):
    return getattr(tf.raw_ops, op)(**{"value" if op == "AvgPool" else "input": x}, **attrs)


@covers(*DTYPES)
@pytest.mark.parametrize("op", DTYPES)
@repeat_with_seeds(8)
def test_pool(rng, op):
    spatial_rank = 3 if "3D" in op else 2
    window = Window.sample(rng, spatial_rank, allow_explicit=op == "MaxPool")
    x = sample_array(
        rng, (choose_one(rng, 1, 2), *window.input_sizes, choose_one(rng, 1, 3, 17)), choose_one(rng, *DTYPES[op])
    )

    def build_graph(channels_first, x):
        return add_pool(op, x, **window.build_attributes(channels_first, ksize=window.kernel_sizes))

    compare_with_tensorflow(
        wrap_data_format(build_graph, spatial_rank + 2, choose_one(rng, False, True)),
        x,
        equivalent=partial(build_graph, False),
    )


@pytest.mark.parametrize("op", ["MaxPool", "AvgPool"])
@pytest.mark.parametrize(("size", "padding"), [(1, "VALID"), (2, "SAME"), (7, "VALID"), (20, "SAME")])
def test_small_and_large_windows_on_non_finite_values(rng, op, size, padding):
    x = sample_array(rng, (1, 7, 8, 4))
    x[0, :2, :2, :3] = np.nan, -np.inf, np.inf
    x[0, 4, 4, 0] = np.nan

    def build_graph(x):
        pooled = add_pool(op, x, ksize=[1, size, size, 1], strides=[1, 2, 2, 1], padding=padding)
        return pooled, tf.maximum(pooled, -9)

    compare_with_tensorflow(build_graph, x)


@pytest.mark.parametrize("op", ["MaxPool", "MaxPoolV2"])
def test_maximum_across_channels(rng, op):
    compare_with_tensorflow(
        partial(add_pool, op, ksize=[1, 1, 1, 3], strides=[1, 1, 1, 3], padding="VALID"),
        sample_array(rng, (2, 3, 4, 6)),
    )


def test_ksize_may_be_computed_or_fed(rng):
    op, x = partial(add_pool, "MaxPoolV2", strides=[1, 1, 1, 1], padding="VALID"), sample_array(rng, (2, 5, 4, 3))
    compare_with_tensorflow(lambda x: op(x, ksize=[1, tf.shape(x)[1], 1, 1]), x)
    compare_with_tensorflow(lambda x, ksize: op(x, ksize=ksize), x, np.int32([1, 2, 3, 1]))
    assert_refused(lambda x, ksize: op(x, ksize=ksize), x, np.int32([1, 0, 3, 1]), match="must be a positive")


@covers("MaxPoolWithArgmax")
@repeat_with_seeds(8)
def test_max_pool_with_argmax(rng):
    window = Window.sample(rng, allow_explicit=False)
    attrs = window.build_attributes(ksize=window.kernel_sizes) | {
        "include_batch_in_index": choose_one(rng, False, True)
    }
    x = sample_array(rng, (2, *window.input_sizes, 3), choose_one(rng, np.float32, np.int32))
    compare_with_tensorflow(lambda x: tuple(add_pool("MaxPoolWithArgmax", x, **attrs)), x)


@covers("MaxPoolGrad")
@repeat_with_seeds(8)
def test_max_pool_gradient_selects_first_maximum(rng):
    window = Window.sample(rng, allow_explicit=False)

    def build_graph(channels_first, x):
        attrs = window.build_attributes(channels_first, ksize=window.kernel_sizes)
        pooled = add_pool("MaxPool", x, **attrs)
        return tf.raw_ops.MaxPoolGrad(orig_input=x, orig_output=pooled, grad=pooled + 0.5, **attrs)

    x = sample_array(rng, (2, *window.input_sizes, 3)).round()
    compare_with_tensorflow(
        wrap_data_format(build_graph, 4, choose_one(rng, False, True)), x, equivalent=partial(build_graph, False)
    )


def test_integer_average_truncates_and_does_not_overflow():
    x = np.int8([127, 126, -128, -127, 5]).reshape(1, -1, 1)
    assert Pool("average", (2,), (2,), "same").evaluate(x).ravel().tolist() == [126, -127, 5]
