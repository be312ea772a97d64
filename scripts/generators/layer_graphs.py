"""Graphs written in plain TensorFlow ops: one layer family each, and a channels-first network."""

from collections.abc import Callable
from functools import partial

import numpy as np
import tensorflow as tf

# A function, and the shapes of its float32 inputs.
GraphSpec = tuple[Callable[..., tf.Tensor], list[tuple[int, ...]]]


def generate_weights(*shape: int) -> np.ndarray:
    return np.random.normal(0, (2 / np.prod(shape[:-1])) ** 0.5, shape).astype(np.float32)


def generate_scales(count: int) -> np.ndarray:
    return np.random.uniform(0.5, 1.0, count).astype(np.float32)


def generate_indices(limit: int, *shape: int) -> np.ndarray:
    return np.random.randint(0, limit, shape, np.int32)


def normalize_axes(x: tf.Tensor, axes: list[int]) -> tf.Tensor:
    channels = x.shape[-1]
    return tf.nn.batch_normalization(
        x, *tf.nn.moments(x, axes, keepdims=True), generate_scales(channels), generate_scales(channels), 1e-5
    )


def resize_image(x: tf.Tensor, method: str, factor: float) -> tf.Tensor:
    return tf.image.resize(x, [int(size * factor) for size in x.shape[1:3]], method)


def suppress_boxes(corners: tf.Tensor, scores: tf.Tensor) -> tf.Tensor:
    boxes = tf.concat([corners[:, :2], corners[:, :2] + 0.3 + 0.2 * corners[:, 2:]], axis=1)
    return tf.image.non_max_suppression(boxes, scores, min(100, scores.shape[0] // 5), 0.4)


def apply_nchw_resnet(x: tf.Tensor) -> tf.Tensor:
    """Apply to `x` a residual network in which every op has data_format NCHW."""

    def apply_conv_block(x: tf.Tensor, channels: int, stride: int = 1) -> tf.Tensor:
        x = tf.nn.conv2d(x, generate_weights(3, 3, x.shape[1], channels), stride, "SAME", "NCHW")
        scale, offset, mean, variance = (generate_scales(channels) - shift for shift in (0, 0.75, 0.75, 0))
        return tf.compat.v1.nn.fused_batch_norm(x, scale, offset, mean, variance, 1e-3, "NCHW", is_training=False)[0]

    x = tf.nn.max_pool2d(tf.nn.relu(apply_conv_block(x, 32, 2)), 3, 2, "SAME", "NCHW")
    for channels, stride in ((32, 1), (64, 2), (128, 2)):
        x = tf.nn.relu(apply_conv_block(x, channels, stride))
        x = tf.nn.relu(x + apply_conv_block(tf.nn.relu(apply_conv_block(x, channels)), channels))
    return tf.reduce_mean(x, (2, 3)) @ generate_weights(128, 10)


FEATURE_MAP_SHAPES = {"small": [(1, 14, 14, 32)], "large": [(1, 128, 128, 64)]}
IMAGE_SHAPES = {"small": [(1, 32, 32, 3)], "large": [(1, 360, 640, 3)]}
MATRIX_SHAPES = {"small": [(8, 100)], "large": [(1024, 1000)]}
BOX_SHAPES = {"small": [(100, 4), (100,)], "large": [(10_000, 4), (10_000,)]}

FAMILIES = {
    "permute_channels": (partial(tf.transpose, perm=(0, 3, 1, 2)), FEATURE_MAP_SHAPES),
    "permute_image": (partial(tf.transpose, perm=(0, 3, 1, 2)), IMAGE_SHAPES),
    "permute_rows": (partial(tf.transpose, perm=(0, 2, 1, 3)), FEATURE_MAP_SHAPES),
    "depth_to_space": (partial(tf.nn.depth_to_space, block_size=2), FEATURE_MAP_SHAPES),
    "resize_bilinear": (partial(resize_image, method="bilinear", factor=2), FEATURE_MAP_SHAPES),
    "resize_nearest": (partial(resize_image, method="nearest", factor=2), FEATURE_MAP_SHAPES),
    "resize_image": (partial(resize_image, method="bilinear", factor=0.7), IMAGE_SHAPES),
    "pool_max": (partial(tf.nn.max_pool2d, ksize=3, strides=2, padding="SAME"), FEATURE_MAP_SHAPES),
    "pool_average": (partial(tf.nn.avg_pool2d, ksize=3, strides=1, padding="SAME"), FEATURE_MAP_SHAPES),
    "softmax_rows": (tf.nn.softmax, MATRIX_SHAPES),
    "softmax_narrow": (tf.nn.softmax, IMAGE_SHAPES),
    "normalize_layer": (partial(normalize_axes, axes=[1]), MATRIX_SHAPES),
    "normalize_instance": (partial(normalize_axes, axes=[1, 2]), FEATURE_MAP_SHAPES),
    "normalize_local": (partial(tf.nn.local_response_normalization, depth_radius=2), FEATURE_MAP_SHAPES),
    "gather_rows": (lambda x: tf.gather(x, generate_indices(x.shape[0], x.shape[0])), MATRIX_SHAPES),
    "gather_columns": (lambda x: tf.gather(x, generate_indices(x.shape[1], x.shape[1] // 2), axis=1), MATRIX_SHAPES),
    "slice_strided": (lambda x: x[:, 1::2, ::2], FEATURE_MAP_SHAPES),
    "slice_reversed": (lambda x: x[:, 2:-2, 2:-2, ::-1], IMAGE_SHAPES),
    "slice_concat": (lambda x: tf.concat(tf.split(x, 4, axis=3)[::-1], axis=3), FEATURE_MAP_SHAPES),
    "pad_mirror": (partial(tf.pad, paddings=[(0, 0), (2, 2), (2, 2), (0, 0)], mode="REFLECT"), FEATURE_MAP_SHAPES),
    "reduce_mean": (partial(tf.reduce_mean, axis=(1, 2)), FEATURE_MAP_SHAPES),
    "reduce_max": (partial(tf.reduce_max, axis=1), MATRIX_SHAPES),
    "reduce_argmax": (partial(tf.argmax, axis=3), FEATURE_MAP_SHAPES),
    "top_k": (lambda x: tf.math.top_k(x, 5).values, MATRIX_SHAPES),
    "elementwise": (lambda x: x * tf.tanh(tf.nn.softplus(x)), FEATURE_MAP_SHAPES),
    "nms": (suppress_boxes, BOX_SHAPES),
}
LAYER_GRAPHS: dict[str, GraphSpec] = {
    f"{name}_{size}": (function, shapes)
    for name, (function, sizes) in FAMILIES.items()
    for size, shapes in sizes.items()
}
WIDE_GRAPHS: dict[str, GraphSpec] = {"channels_first": (apply_nchw_resnet, [(1, 3, 160, 160)])}
