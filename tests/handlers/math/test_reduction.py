import numpy as np
import pytest

from tests.handlers.sampling import (
    FLOAT_DTYPES,
    NUMERIC_DTYPES,
    REAL_DTYPES,
    compare_with_parameters,
    raw,
    sample_axes,
    sample_axis,
    sample_index_dtype,
    sample_shape,
    sample_tensor,
)
from tests.reference import (
    assert_refused,
    choose_one,
    compare_with_tensorflow,
    covers,
    repeat_with_seeds,
    sample_array,
    tf,
)

WIDE_DTYPES = (np.float32, np.float32, np.float64, np.int32, np.int64, np.complex64)
REDUCTIONS = {
    "Sum": (*WIDE_DTYPES, np.uint8, np.int8),
    "Mean": (np.float32, np.float32, np.float64, np.float16, np.int32, np.int64, np.uint8, np.int8),
    "Prod": WIDE_DTYPES,
    "Max": REAL_DTYPES,
    "Min": REAL_DTYPES,
    "All": [bool],
    "Any": [bool],
    "EuclideanNorm": WIDE_DTYPES,
}


@covers(*REDUCTIONS)
@repeat_with_seeds(4)
@pytest.mark.parametrize("op", REDUCTIONS)
def test_reduction(rng, op):
    x, keep_dims = sample_tensor(rng, sample_shape(rng, 0, 5), REDUCTIONS[op]), choose_one(rng, False, True)
    axes = np.array(sample_axes(rng, x.ndim), sample_index_dtype(rng))
    axes = axes[0] if len(axes) == 1 and rng.integers(2) else axes
    compare_with_parameters(lambda x, axes: getattr(raw, op)(input=x, axis=axes, keep_dims=keep_dims), [x], [axes])


@pytest.mark.parametrize("dtype", [np.float32, np.int32])
def test_reductions_of_empty_axis(dtype):
    functions = (tf.reduce_sum, tf.reduce_mean, tf.reduce_prod, tf.reduce_max, tf.reduce_min)
    compare_with_tensorflow(lambda x: [function(x, 1) for function in functions], np.zeros((2, 0), dtype))


def test_integer_mean_truncates_and_does_not_overflow():
    compare_with_tensorflow(lambda x: tf.reduce_mean(x, 1), np.int32([[-3, -4], [2**31 - 1, 2**31 - 3]]))


def test_long_sums_preserve_precision(rng):
    x = (sample_array(rng, (300_000, 2)) + 100).astype(np.float32)

    def compute_float64_mean(x):
        return tf.cast(tf.reduce_mean(tf.cast(x, tf.float64), 0), tf.float32)

    compare_with_tensorflow(
        lambda x: tf.reduce_mean(x, 0), x, equivalent=compute_float64_mean, shapes=["static"], tolerance=1e-5
    )


def test_nan_propagates_through_max_but_is_ignored_by_arg_max():
    x = np.float32([[1, np.nan, 3, 2], [np.nan, 5, -1, 0], [np.nan] * 4, [-np.inf, 1, np.inf, np.inf]])
    compare_with_tensorflow(lambda x: (tf.reduce_max(x, 1), tf.reduce_min(x, 1), tf.argmax(x, 1), tf.argmin(x, 1)), x)


@covers("ArgMax", "ArgMin")
@repeat_with_seeds(6)
def test_arg_reduction(rng):
    x = sample_tensor(rng, sample_shape(rng, 1, allow_empty=False), (*REAL_DTYPES, bool))
    dtype = sample_index_dtype(rng)
    axis = np.int32(sample_axis(rng, x.ndim))
    compare_with_parameters(lambda x, axis: (tf.argmax(x, axis, dtype), tf.argmin(x, axis, dtype)), [x], [axis])


@covers("Cumsum", "Cumprod", "CumulativeLogsumexp")
@repeat_with_seeds(3)
@pytest.mark.parametrize(
    ("op", "dtypes"), [("Cumsum", NUMERIC_DTYPES), ("Cumprod", WIDE_DTYPES), ("CumulativeLogsumexp", FLOAT_DTYPES[:3])]
)
def test_cumulative_reductions(rng, op, dtypes):
    x = sample_tensor(rng, sample_shape(rng, 1), dtypes)
    flags = {"exclusive": choose_one(rng, False, True), "reverse": choose_one(rng, False, True)}
    compare_with_parameters(
        lambda x, axis: getattr(raw, op)(x=x, axis=axis, **flags), [x], [np.int32(sample_axis(rng, x.ndim))]
    )


@covers("L2Loss")
@repeat_with_seeds(2)
def test_l2_loss(rng):
    compare_with_tensorflow(tf.nn.l2_loss, sample_tensor(rng, sample_shape(rng), FLOAT_DTYPES[:3]))


@pytest.mark.parametrize(
    ("function", "inputs", "message"),
    [
        (tf.reduce_sum, [np.zeros((2, 3)), [2]], "axis 2 is out of range for rank 2"),
        (tf.reduce_sum, [np.zeros((2, 3)), [1, -1]], "contain a duplicate"),
        (tf.argmax, [np.zeros((2, 0)), 1], "has no elements"),
        (tf.cumsum, [np.zeros(3), 1], "axis 1 is out of range"),
    ],
)
def test_invalid_inputs_raise_descriptive_errors(function, inputs, message):
    assert_refused(function, *map(np.asarray, inputs), match=message)
