"""Random-graph steps whose results are discontinuous in values that a direct evaluation computes exactly.

Their data are masks and small integers with zero regions and ties. Rounding noise in a convolution or in folded
arithmetic becomes an error of unit size here.
"""

import math

import numpy as np

from tests.random_graphs.continuous_steps import coerce_to_shape, sample_window_options, sample_window_size
from tests.reference import choose_one, sample_array, tf

EXACT_CHANNEL_COUNTS = (1, 3, 8, 16, 16, 24, 32, 48)


def sample_counts(rng, shape):
    """Return an image of small integers with a zero region, a constant region and optionally a zero channel."""
    counts = choose_one(
        rng,
        lambda: rng.random(shape) < choose_one(rng, 0.002, 0.05, 0.5),
        lambda: rng.integers(4, size=shape),
        lambda: rng.integers(-8, 9, size=shape),
    )().astype(np.float32)
    for value in (choose_one(rng, 1, 2), 0):
        top, left = (int(rng.integers(size)) for size in shape[1:3])
        counts[:, top : top + rng.integers(4, 14), left : left + rng.integers(4, 14)] = value
    if rng.random() < 0.3:
        counts[..., rng.integers(shape[-1])] = 0
    return counts


def add_random_convolution(scope, x, sample_filter):
    """Apply a random kind of convolution to the image `x`, with the filter `sample_filter(shape)`."""
    size, in_channels, out_channels = (
        sample_window_size(scope, (1, 3, 3, 3, 3, 5, 7)),
        x.shape[-1],
        choose_one(scope.rng, *EXACT_CHANNEL_COUNTS),
    )

    def create_filter(*shape):
        return tf.constant(sample_filter(shape), tf.float32)

    match choose_one(scope.rng, "2d", "2d", "2d", "2d", "1d", "depthwise", "transposed"):
        case "1d":
            rows = tf.reshape(x, [x.shape[0], -1, in_channels])
            return tf.nn.conv1d(rows, create_filter(size[0], in_channels, out_channels), 1, "SAME")[:, None]
        case "depthwise":
            return tf.nn.depthwise_conv2d(x, create_filter(*size, in_channels, 1), [1] * 4, "SAME")
        case "transposed":
            shape = [x.shape[0], 2 * x.shape[1], 2 * x.shape[2], out_channels]
            return tf.nn.conv2d_transpose(x, create_filter(*size, out_channels, in_channels), shape, 2, "SAME")
    x, padding, strides, dilations = sample_window_options(scope, x, size)
    return tf.nn.conv2d(x, create_filter(*size, in_channels, out_channels), strides, padding, dilations=dilations)


def apply_discontinuity(scope, x):
    threshold = float(scope.rng.integers(3))
    return choose_one(
        scope.rng,
        lambda: tf.sign(x - threshold),
        lambda: tf.cast(x > threshold, tf.float32),
        lambda: tf.cast(tf.equal(x, threshold), tf.float32),
        lambda: tf.cast(tf.cast(x, tf.int32) % 2, tf.float32),
        lambda: tf.floor(x) % 2,
        lambda: tf.math.ceil(x) % 2,
        lambda: tf.round(x * 0.5) % 2,
        lambda: tf.cast(tf.argmax(x, -1) % 2, tf.float32)[..., None],
        lambda: tf.cast(tf.math.top_k(x, 1).indices % 2, tf.float32),
        lambda: tf.cast(tf.equal(x, tf.nn.max_pool2d(x, 3, 1, "SAME")), tf.float32),
        lambda: tf.tanh(tf.math.divide_no_nan(1.0, x)),
    )()


def add_integer_convolution(scope, x):
    """Add convolutions and foldable arithmetic whose every partial sum is exact in float32."""

    def sample_filter(shape):
        kinds = np.ones(shape), scope.rng.integers(-1, 2, shape), scope.rng.integers(-2, 3, shape) / 2
        return choose_one(scope.rng, *kinds, scope.rng.random(shape) < 0.1)

    y = add_random_convolution(scope, scope.counts, sample_filter)
    if scope.sample_bool(0.3):
        y = add_random_convolution(scope, tf.clip_by_value(y, -2, 2), sample_filter)
    if scope.sample_bool(0.4):
        y = (y + scope.rng.integers(-2, 3, y.shape[-1]).astype(np.float32)) * choose_one(scope.rng, 0.5, 2.0, 3.0, -1.0)
    return apply_discontinuity(scope, y)


def add_zero_region_convolution(scope, x):
    """A convolution with arbitrary positive weights is exactly 0 where its receptive field is 0."""
    y = add_random_convolution(
        scope, tf.abs(scope.counts), lambda shape: scope.rng.uniform(0.1, 1, shape) / math.prod(shape[:-1])
    )
    return choose_one(
        scope.rng,
        tf.sign,
        lambda y: tf.cast(y > 0, tf.float32),
        lambda y: tf.math.l2_normalize(y, -1),
        lambda y: y / (y + 1e-12),
        lambda y: tf.sqrt(y),
        lambda y: tf.math.log(y + 1e-10) * 0.1,
    )(y)


def add_masked_penalty(scope, x):
    """A large penalty on masked elements must not change the unmasked elements."""
    mask = tf.cast(coerce_to_shape(scope.counts, x.shape) > 0, tf.float32)
    penalty = choose_one(scope.rng, 1e4, 1e6, 1e9, 1e30)
    bias = scope.sample_weights(x.shape[-1:])
    logits = choose_one(
        scope.rng,
        lambda: (mask - 1) * penalty + bias,
        lambda: (1 - mask) * -penalty + bias + x,
        lambda: (mask * penalty - penalty) * 0.5 + bias,
        lambda: x + (mask - 1) * penalty,
    )()
    return tf.maximum(logits, -2.0)


def add_large_offset(scope, x):
    """Subtracting an offset from values near it is exact, so the scale and bias that follow stay accurate."""
    offset = choose_one(scope.rng, 2.0**16, 1e6, 2.0**23)
    shifted = tf.maximum(scope.counts + offset, 0.0)
    y = (shifted - offset) * np.float32(scope.rng.uniform(0.05, 0.2))
    if scope.sample_bool(0.5):
        y = add_random_convolution(
            scope, y, lambda shape: sample_array(scope.rng, shape) / math.sqrt(math.prod(shape[:-1]))
        )
    return y + scope.sample_weights(y.shape[-1:])


def add_rounded_quotient(scope, x):
    """The last bit of a quotient determines its floor."""
    divisor = float(choose_one(scope.rng, 3, 7, 10, 41, 47, 49, 55, 61, 255))
    return tf.floor(tf.abs(scope.counts) * divisor / divisor) * 0.25


def add_range_boundary(scope, x):
    """Add a function at the boundary of its range, followed by one that is undefined beyond that boundary."""
    angles = scope.counts * (math.pi / 2) + tf.tanh(coerce_to_shape(x, scope.counts.shape)) * 1e-4
    dtype = choose_one(scope.rng, tf.int8, tf.uint8, tf.int16, tf.uint16)
    # TensorFlow saturates in its vector loop, but wraps in the scalar remainder, so that loop gets no remainder.
    vector_aligned = coerce_to_shape(scope.counts, [8, 128])
    return choose_one(
        scope.rng,
        lambda: tf.cast(tf.abs(tf.cos(angles)) <= 1, tf.float32) * tf.cast(tf.abs(tf.sin(angles)) <= 1, tf.float32),
        lambda: tf.cast(tf.math.is_nan(tf.acos(tf.cos(angles))), tf.float32),
        lambda: tf.cast(tf.math.is_nan(tf.sqrt(1 - tf.square(tf.tanh(x * 6)))), tf.float32),
        lambda: tf.cast(tf.math.is_nan(tf.sqrt(1 - tf.abs(tf.math.erf(x * 4)))), tf.float32),
        lambda: tf.math.log(tf.sigmoid(scope.counts * 8)) * 0.02,
        lambda: tf.math.log(tf.nn.softmax(scope.counts * 4)) * 0.02,
        lambda: tf.cast(tf.cast(vector_aligned * (dtype.max + 1.0), dtype), tf.float32) / dtype.max,
    )()


EXACT_STEPS = (
    *[add_integer_convolution] * 4,
    *[add_zero_region_convolution] * 2,
    add_masked_penalty,
    add_large_offset,
    add_rounded_quotient,
    add_range_boundary,
)
