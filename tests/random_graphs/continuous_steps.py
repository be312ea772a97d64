"""The continuous steps of random graphs. Each takes a GraphScope and a float tensor, and keeps magnitudes near 1.

No step is discontinuous in a computed value, so rounding cannot make two correct results differ much. The discontinuous
steps are in `exact_steps`.
"""

import math

import numpy as np

from tests.reference import choose_one, tf
from tfparser.network.support.arithmetic import ceil_divide

CHANNEL_COUNTS = (1, 2, 3, 4, 5, 7, 8, 8, 12, 15, 16, 16, 17, 24, 31, 32, 33, 48, 64, 70)
STEPS = []


def register_step(weight=1, rank=None):
    """Register a step with the sampling `weight`. Its input is reshaped to `rank`, if set. It declines with None."""

    def register(function):
        STEPS.extend([(function, rank)] * weight)
        return function

    return register


def reshape_to_rank(x, rank):
    sizes = x.shape.as_list()
    if len(sizes) == rank:
        return x
    merged_axis_count = len(sizes) - rank + 1
    return tf.reshape(
        x,
        [math.prod(sizes[:merged_axis_count]), *sizes[merged_axis_count:]]
        if merged_axis_count > 0
        else [1] * (1 - merged_axis_count) + sizes,
    )


def coerce_to_shape(x, shape):
    """Return the elements of `x`, truncated or repeated to fill `shape`."""
    shape = list(shape)
    if x.shape.as_list() == shape:
        return x
    flat, element_count = tf.reshape(x, [-1]), math.prod(shape)
    return tf.reshape(tf.tile(flat, [ceil_divide(element_count, flat.shape[0])])[:element_count], shape)


def sample_axis(scope, x):
    return int(scope.rng.integers(-x.shape.rank, x.shape.rank))


@register_step(5)
def add_activation(scope, x):
    return choose_one(
        scope.rng,
        *(tf.nn.relu, tf.nn.relu, tf.nn.relu6, tf.tanh, tf.sigmoid, tf.nn.elu, tf.nn.selu, tf.nn.softplus),
        *(tf.nn.softsign, tf.abs, tf.negative, tf.identity, tf.math.erf, tf.sin, tf.stop_gradient),
        lambda x: tf.nn.leaky_relu(x, choose_one(scope.rng, 0.1, 0.3, 1.5, -0.5)),
        lambda x: tf.maximum(x, x * choose_one(scope.rng, 0.2, 1.5, -1.0)),
        lambda x: tf.nn.relu(x) + scope.sample_weights(x.shape[-1:]) * (x - tf.abs(x)) * 0.5,
        lambda x: tf.nn.relu(x) - scope.sample_weights(x.shape[-1:]) * tf.nn.relu(-x),
        lambda x: x * tf.sigmoid(x),
        lambda x: x * tf.nn.relu6(x + 3) / 6,
        lambda x: tf.nn.gelu(x, approximate=scope.sample_bool(0.5)),
        lambda x: tf.where(x > 0, x, x * 0.25),
        lambda x: tf.clip_by_value(x, -0.5, 0.8),
        lambda x: tf.exp(-tf.square(x)),
        lambda x: tf.math.log(tf.abs(x) + 1),
        lambda x: tf.math.rsqrt(tf.square(x) + 1),
        lambda x: tf.pow(tf.abs(x) + 0.5, 0.7),
        lambda x: tf.cast(tf.cast(x, tf.float64) * 0.5, tf.float32),
    )(x)


@register_step(6)
def add_binary(scope, x):
    shape = [size if scope.sample_bool(0.6) else 1 for size in x.shape][scope.rng.integers(x.shape.rank + 1) :]
    shape = choose_one(scope.rng, shape, shape, x.shape[-1:], x.shape)
    y = scope.sample_weights(shape) if scope.sample_bool(0.5) else scope.choose_tensor(shape)
    x, y = (x, y) if scope.sample_bool(0.6) else (y, x)
    return choose_one(
        scope.rng,
        *(tf.add, tf.add, tf.subtract, tf.maximum, tf.minimum),
        lambda x, y: x * tf.tanh(y),
        lambda x, y: x * y * 0.5,
        lambda x, y: x / (tf.abs(y) + 1),
        lambda x, y: tf.math.squared_difference(tf.tanh(x), tf.tanh(y)),
        lambda x, y: tf.where(scope.create_mask(shape), x, y),
    )(x, y)


@register_step(2)
def add_residual(scope, x):
    return tf.add_n([x, scope.choose_tensor(x.shape), *[scope.choose_tensor(x.shape)] * scope.sample_bool(0.3)]) * 0.7


@register_step()
def add_outer_sum(scope, x):
    return x[..., None] + scope.choose_tensor([choose_one(scope.rng, 2, 3, 9)]) if x.shape.rank < 5 else None


def sample_window_size(scope, sizes=(1, 1, 2, 3, 3, 3, 3, 4, 5, 7)):
    size = choose_one(scope.rng, *sizes)
    return [size, size if scope.sample_bool(0.75) else choose_one(scope.rng, *sizes)]


def sample_window_options(scope, x, size, equal_strides=False):
    """Return `x`, optionally padded, and a padding, strides and dilations that TensorFlow's CPU kernels support."""
    strides = choose_one(scope.rng, *[[1, 1]] * 5, [2, 2], [2, 2], [3, 3], *([] if equal_strides else [[1, 2], [2, 1]]))
    dilations = choose_one(scope.rng, *[[1, 1]] * 5, [2, 2], [3, 1]) if strides == [1, 1] else [1, 1]
    if scope.sample_bool(0.25):
        x = tf.pad(x, [[0, 0], *scope.rng.integers(0, 3, (2, 2)).tolist(), [0, 0]])
    is_window_inside = all((k - 1) * d < n for k, d, n in zip(size, dilations, x.shape[1:3]))
    return x, "VALID" if is_window_inside and scope.sample_bool(0.4) else "SAME", strides, dilations


def add_epilogue(scope, x):
    """Add a random subset of bias, batch normalization and activation."""
    if scope.sample_bool(0.5):
        x = tf.nn.bias_add(x, scope.sample_weights(x.shape[-1:]) * 0.3)
    if scope.sample_bool(0.3):
        x = add_batch_norm(scope, x)
    return add_activation(scope, x) if scope.sample_bool(0.5) else x


@register_step(8, rank=4)
def add_convolution(scope, x):
    size, input_channel_count, output_channel_count = (
        sample_window_size(scope),
        x.shape[-1],
        choose_one(scope.rng, *CHANNEL_COUNTS),
    )
    x, padding, strides, dilations = sample_window_options(scope, x, size)
    groups = (
        2
        if input_channel_count % 2 == output_channel_count % 2 == 0
        and dilations == [1, 1]
        and scope.sample_bool(0.15)
        and not scope.depth
        else 1
    )
    shape = [*size, input_channel_count // groups, output_channel_count]
    weights = scope.sample_weights(shape, fan_in=math.prod(shape[:3]))
    if scope.sample_bool(0.05):
        weights += scope.choose_tensor([output_channel_count]) * 0.02
    if dilations == [2, 2] and scope.sample_bool(0.5):
        return add_epilogue(scope, tf.nn.atrous_conv2d(x, weights, 2, padding))
    if scope.sample_bool(0.1):
        padding = [[0, 0], *[[(k - 1) * d, int(scope.rng.integers(3))] for k, d in zip(size, dilations)], [0, 0]]
    return add_epilogue(scope, tf.nn.conv2d(x, weights, strides, padding, dilations=dilations))


@register_step(3, rank=4)
def add_depthwise_convolution(scope, x):
    size = sample_window_size(scope)
    x, padding, strides, dilations = sample_window_options(scope, x, size, equal_strides=True)
    weights = scope.sample_weights([*size, x.shape[-1], choose_one(scope.rng, 1, 1, 1, 2, 3)], fan_in=math.prod(size))
    return add_epilogue(scope, tf.nn.depthwise_conv2d(x, weights, [1, *strides, 1], padding, dilations=dilations))


@register_step(2, rank=4)
def add_bottleneck(scope, x):
    def add_pointwise_convolution(x, output_channel_count):
        return tf.nn.conv2d(
            x, scope.sample_weights([1, 1, x.shape[-1], output_channel_count], fan_in=x.shape[-1]), 1, "SAME"
        )

    y = add_depthwise_convolution(
        scope, add_epilogue(scope, add_pointwise_convolution(x, choose_one(scope.rng, 16, 24, 48, 96)))
    )
    if scope.sample_bool(0.4):
        y *= tf.sigmoid(add_pointwise_convolution(tf.reduce_mean(y, [1, 2], keepdims=True), y.shape[-1]))
    y = add_pointwise_convolution(y, x.shape[-1])
    return x + y if x.shape == y.shape else y


@register_step(2, rank=4)
def add_transposed_convolution(scope, x):
    size, strides = sample_window_size(scope, (1, 2, 3, 4, 5)), sample_window_size(scope, (1, 2, 2, 3))
    output_channel_count, padding = (
        choose_one(scope.rng, *CHANNEL_COUNTS),
        choose_one(scope.rng, "SAME", "SAME", "VALID"),
    )
    sizes = [
        (n - 1) * stride + (k if padding == "VALID" else 1) + int(scope.rng.integers(stride))
        for n, k, stride in zip(x.shape[1:3], size, strides)
    ]
    weights = scope.sample_weights([*size, output_channel_count, x.shape[-1]], fan_in=math.prod(size) * x.shape[-1])
    y = tf.nn.conv2d_transpose(x, weights, [scope.get_dimension(x, 0), *sizes, output_channel_count], strides, padding)
    y.set_shape([x.shape[0], *sizes, output_channel_count])
    return add_epilogue(scope, y)


@register_step(1, rank=3)
def add_convolution_1d(scope, x):
    size = choose_one(scope.rng, 1, 3, 5, 9)
    weights = scope.sample_weights(
        [size, x.shape[-1], choose_one(scope.rng, *CHANNEL_COUNTS)], fan_in=size * x.shape[-1]
    )
    return add_epilogue(scope, tf.nn.conv1d(x, weights, choose_one(scope.rng, 1, 1, 2), "SAME"))


@register_step(1, rank=5)
def add_convolution_3d(scope, x):
    size = [choose_one(scope.rng, 1, 2, 3), *sample_window_size(scope, (1, 2, 3))]
    weights = scope.sample_weights(
        [*size, x.shape[-1], choose_one(scope.rng, *CHANNEL_COUNTS[:12])], fan_in=math.prod(size) * x.shape[-1]
    )
    return add_epilogue(scope, tf.nn.conv3d(x, weights, [1, 1, *sample_window_size(scope, (1, 1, 2)), 1], "SAME"))


@register_step(3, rank=4)
def add_pool(scope, x):
    size = sample_window_size(scope, (1, 2, 2, 3, 3, 5))
    x, padding, strides, _ = sample_window_options(scope, x, size)
    return choose_one(scope.rng, tf.nn.max_pool2d, tf.nn.avg_pool2d)(x, size, strides, padding)


@register_step(2)
def add_batch_norm(scope, x):
    offset, scale, mean, deviation = (scope.sample_weights(x.shape[-1:]) for _ in range(4))
    variance = tf.abs(deviation) + 0.5
    if x.shape.rank == 4 and scope.sample_bool(0.6):
        return tf.compat.v1.nn.fused_batch_norm(x, scale, offset, mean, variance, is_training=False)[0]
    return tf.nn.batch_normalization(x, mean, variance, offset, scale, 1e-3)


@register_step(2)
def add_normalization(scope, x):
    if x.shape.rank == 4 and scope.sample_bool(0.2):
        return tf.nn.local_response_normalization(x, choose_one(scope.rng, 1, 2, 5), 1.0, 0.2, 0.75)
    mean, variance = tf.nn.moments(x, [1, 2] if x.shape.rank == 4 and scope.sample_bool(0.5) else [-1], keepdims=True)
    return (x - mean) * tf.math.rsqrt(variance + 0.1) * scope.sample_weights(x.shape[-1:]) + scope.sample_weights(
        x.shape[-1:]
    )


@register_step(2, rank=4)
def add_resize(scope, x):
    size = [n * 2 if scope.sample_bool(0.6) else int(scope.rng.integers(1, 24)) for n in x.shape[1:3]]
    flags = choose_one(scope.rng, {}, {"align_corners": True}, {"half_pixel_centers": True})
    ops = tf.raw_ops.ResizeBilinear, tf.raw_ops.ResizeNearestNeighbor
    return choose_one(scope.rng, *ops, *ops, tf.raw_ops.ResizeBicubic)(images=x, size=size, **flags)


@register_step(2, rank=4)
def add_pixel_shuffle(scope, x):
    if x.shape[-1] % 4 == 0:
        return tf.nn.depth_to_space(x, 2)
    return tf.nn.space_to_depth(x, 2) if x.shape[1] % 2 == x.shape[2] % 2 == 0 else None


@register_step(2, rank=4)
def add_channels_first_steps(scope, x):
    y = tf.transpose(x, [0, 3, 1, 2])
    for _ in range(scope.rng.integers(1, 4)):
        y = choose_one(scope.rng, add_activation, add_binary, add_pad, add_concat)(scope, y)
        scope.record_tensor(y)
    return tf.transpose(y, [0, 2, 3, 1])


@register_step(4, rank=2)
def add_dense(scope, x):
    k_size, n_size, transpose_b = x.shape[-1], choose_one(scope.rng, *CHANNEL_COUNTS, 100, 129), scope.sample_bool(0.2)
    return add_epilogue(
        scope,
        tf.matmul(
            x,
            scope.sample_weights([n_size, k_size] if transpose_b else [k_size, n_size], k_size),
            transpose_b=transpose_b,
        ),
    )


@register_step(3)
def add_batch_matmul(scope, x):
    if x.shape.rank < 2:
        return None
    transposes = scope.sample_bool(0.3), scope.sample_bool(0.3)
    k_size, n_size = x.shape[-1 - transposes[0]], choose_one(scope.rng, *CHANNEL_COUNTS)
    batch = [size if scope.sample_bool(0.7) else 1 for size in x.shape[:-2]] if scope.sample_bool(0.7) else []
    y = tf.tanh(scope.choose_tensor([*batch, *([n_size, k_size] if transposes[1] else [k_size, n_size])]))
    return tf.matmul(x, y, *transposes) / k_size


@register_step(1, rank=3)
def add_attention(scope, x):
    head_count, head_size = choose_one(scope.rng, 1, 2, 3), choose_one(scope.rng, 4, 8, 10, 16)
    q, k, v = (
        tf.einsum("btc,chw->bthw", x, scope.sample_weights([x.shape[-1], head_count, head_size], x.shape[-1]))
        for _ in range(3)
    )
    scores = tf.nn.softmax(tf.einsum("bthw,bshw->bhts", tf.tanh(q), tf.tanh(k)) / math.sqrt(head_size))
    return tf.einsum("bhts,bshw->bthw", scores, v) if x.shape[1] <= 64 else None


@register_step(2)
def add_softmax(scope, x):
    return choose_one(scope.rng, tf.nn.softmax, lambda x, axis: tf.nn.log_softmax(x, axis) * 0.3)(
        x, sample_axis(scope, x)
    )


@register_step(3)
def add_reduction(scope, x):
    axes = sorted({sample_axis(scope, x) % x.shape.rank for _ in range(scope.rng.integers(1, 3))})
    keep_dims = scope.sample_bool(0.6) or len(axes) == x.shape.rank
    function = choose_one(scope.rng, tf.reduce_mean, tf.reduce_mean, tf.reduce_max, tf.reduce_min, tf.reduce_sum)
    y = function(x, axes, keep_dims)
    y = y / math.prod(x.shape[axis] for axis in axes) if function is tf.reduce_sum else y
    return x - y if keep_dims and scope.sample_bool(0.5) else y


@register_step(3)
def add_strided_slice(scope, x):
    def sample_slice(size):
        start = int(scope.rng.integers(size // 2 + 1))
        stop = int(scope.rng.integers((start + size) // 2, size)) + 1
        return choose_one(
            scope.rng, *[slice(None)] * 4, slice(start, stop), slice(start, None, 2), slice(None, None, -1)
        )

    slices = [sample_slice(size) for size in x.shape]
    if len(slices) > 1 and scope.sample_bool(0.2):
        slices[sample_axis(scope, x)] = choose_one(scope.rng, 0, -1)
    return x[tuple(slices)]


@register_step(2)
def add_split(scope, x):
    axis = choose_one(scope.rng, -1, sample_axis(scope, x))
    if x.shape[axis] < 2:
        return None
    split_index = x.shape[axis] // 2 if scope.sample_bool(0.6) else int(scope.rng.integers(1, x.shape[axis]))
    first, second = tf.split(x, [split_index, x.shape[axis] - split_index], axis)
    scope.record_tensor(first)
    return tf.tanh(first) * second if first.shape == second.shape and scope.sample_bool(0.5) else second


@register_step(4)
def add_concat(scope, x):
    axis, sizes = choose_one(scope.rng, -1, sample_axis(scope, x)), x.shape.as_list()
    sizes[axis] = choose_one(scope.rng, sizes[axis], 1, 3, 8)
    operands = [
        x,
        scope.choose_tensor(sizes),
        choose_one(scope.rng, x, add_activation(scope, x), scope.sample_weights(sizes)),
    ]
    return tf.concat([operands[i] for i in scope.rng.permutation(scope.rng.integers(2, 4))], axis)


@register_step()
def add_stack(scope, x):
    return tf.stack([x, scope.choose_tensor(x.shape)], sample_axis(scope, x)) if x.shape.rank < 5 else None


@register_step(2)
def add_pad(scope, x):
    paddings = [[int(scope.rng.integers(min(size, 3))) * scope.sample_bool(0.6) for _ in range(2)] for size in x.shape]
    mode = choose_one(scope.rng, "CONSTANT", "CONSTANT", "REFLECT", "SYMMETRIC")
    return tf.pad(x, paddings, mode, choose_one(scope.rng, 0, 0, 1.5) if mode == "CONSTANT" else 0)


@register_step(3)
def add_transpose(scope, x):
    return tf.transpose(x, scope.rng.permutation(x.shape.rank))


@register_step(2)
def add_reshape(scope, x):
    sizes = x.shape.as_list()
    merged_axis = int(scope.rng.integers(len(sizes)))
    shape = choose_one(
        scope.rng,
        [sizes[0], math.prod(sizes[1:])],
        [*sizes[:merged_axis], math.prod(sizes[merged_axis : merged_axis + 2]), *sizes[merged_axis + 2 :]],
        [*sizes[:-1], 2, sizes[-1] // 2] if sizes[-1] % 2 == 0 else [*sizes, 1],
    )
    y = tf.reshape(x, [scope.get_dimension(x, 0) if shape[0] == sizes[0] else -1, *shape[1:]])
    y.set_shape(shape)
    return y if len(shape) <= 5 else None


@register_step(2)
def add_data_movement(scope, x):
    axis = sample_axis(scope, x)
    return choose_one(
        scope.rng,
        lambda: tf.gather(x, scope.rng.integers(x.shape[axis], size=choose_one(scope.rng, 1, 3, 10)), axis=axis),
        lambda: tf.gather(x, (scope.trip_count + np.arange(4, dtype=np.int32)) % x.shape[axis], axis=axis),
        lambda: tf.tile(x, [choose_one(scope.rng, 1, 1, 2) for _ in x.shape]),
        lambda: tf.reverse(x, [axis]),
        lambda: tf.roll(x, 2, axis),
        lambda: tf.cumsum(x, axis) / x.shape[axis],
    )()
