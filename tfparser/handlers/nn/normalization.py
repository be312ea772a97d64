"""Bias addition, normalization, softmax and cross-entropy losses."""

from functools import wraps
from typing import Any

import numpy as np

from ...importer.registry import handles
from ...network.graph.dtypes import get_compute_dtype
from ...network.graph.ir import Slot
from ...network.graph.tensor_info import merge_sizes
from ...network.layers.builder import Builder
from ...network.layers.nn.softmax import Softmax
from ...network.layers.nn.window_ops import WindowSum
from ...network.layers.tensor.indexing import Gather
from ..composites import (
    arange,
    broadcast_to,
    concat,
    expand_dims,
    rank_of,
    reduce,
    reshape,
    shape_of,
    size_along,
    subscript,
)
from ..data_format import DataFormat

_BATCH_NORM_OUTPUTS = ("y", "batch_mean", "batch_variance", "reserve_space_1", "reserve_space_2")


def _check_per_channel(x: Slot, axis: int, *vectors: Slot) -> None:
    for vector in vectors:
        (size,) = vector.info.require_rank(1, "a per-channel parameter")
        if x.info.shape and axis < len(x.info.shape):
            merge_sizes(x.info.shape[axis], size, "the channel count and the length of a per-channel parameter")


@handles("BiasAdd")
def parse_bias_add(builder: Builder, x: Slot, bias: Slot, *, data_format: str = "NHWC") -> Slot:
    channels_first = DataFormat(data_format).channels_first
    _check_per_channel(x, 1 if channels_first else -1, bias)
    if channels_first:
        spatial_rank = builder.minus(shape_of(builder, shape_of(builder, x)), 2)
        bias_shape = concat(builder, [shape_of(builder, bias), broadcast_to(builder, np.int32(1), spatial_rank)], 0)
        bias = reshape(builder, bias, bias_shape)
    return builder.plus(x, bias)


@handles("BiasAddV1")
def parse_bias_add_v1(builder: Builder, x: Slot, bias: Slot) -> Slot:
    return parse_bias_add(builder, x, bias)


@handles("BiasAddGrad")
def parse_bias_add_grad(builder: Builder, x: Slot, *, data_format: str = "NHWC") -> Slot:
    axes = arange(builder, rank_of(builder, x))
    if DataFormat(data_format).channels_first:
        return reduce(builder, "sum", x, concat(builder, [[0], subscript(builder, axes, slice(2, None))], 0))
    return reduce(builder, "sum", x, subscript(builder, axes, slice(-1)))


def _add_batch_norm(
    builder: Builder, x: Slot, scale: Slot | None, offset: Slot, mean: Slot, variance: Slot, epsilon: float
) -> Slot:
    """Apply batch normalization to `x`, whose last axis holds the channels."""
    factor = builder.apply("rsqrt", builder.plus(variance, epsilon))
    centered = builder.minus(x, mean)
    return builder.plus(builder.times(centered, builder.times(factor, scale) if scale else factor), offset)


@handles("FusedBatchNorm", "FusedBatchNormV2", outputs=_BATCH_NORM_OUTPUTS)
def parse_fused_batch_norm(
    builder: Builder,
    x: Slot,
    scale: Slot,
    offset: Slot,
    mean: Slot,
    variance: Slot,
    *,
    epsilon: float = 1e-4,
    exponential_avg_factor: float = 1.0,
    data_format: str = "NHWC",
    is_training: bool = True,
) -> tuple[Slot, ...]:
    layout, dtype = DataFormat(data_format), x.info.dtype
    x = builder.cast(layout.to_channels_last(builder, x), get_compute_dtype(dtype))
    _check_per_channel(x, -1, scale, offset, *(() if is_training else (mean, variance)))
    moving_statistics = [mean, variance]
    if is_training:
        axes = range(layout.rank - 1)
        mean = reduce(builder, "mean", x, axes)
        variance = reduce(builder, "mean", builder.apply("square", builder.minus(x, mean)), axes)
        reduced_sizes = subscript(builder, shape_of(builder, x), slice(-1))
        sample_count = reduce(builder, "prod", builder.cast(reduced_sizes, x.info.dtype), 0)
        degrees_of_freedom = builder.apply("maximum", builder.minus(sample_count, 1), 1)
        unbiased_variance = builder.times(variance, builder.divide(sample_count, degrees_of_freedom))
        moving_statistics = [
            _update_moving_average(builder, old, new, exponential_avg_factor)
            for old, new in zip(moving_statistics, (mean, unbiased_variance))
        ]
    y = builder.cast(_add_batch_norm(builder, x, scale, offset, mean, variance, epsilon), dtype)
    return layout.from_channels_last(builder, y), *moving_statistics, mean, variance


@handles("FusedBatchNormV3", outputs=(*_BATCH_NORM_OUTPUTS, "reserve_space_3"))
@wraps(parse_fused_batch_norm, assigned=())
def parse_fused_batch_norm_v3(builder: Builder, *inputs: Slot, **attrs: Any) -> tuple[Slot, ...]:
    outputs = parse_fused_batch_norm(builder, *inputs, **attrs)
    return *outputs, builder.constant(0, outputs[-1].info.dtype)


def _update_moving_average(builder: Builder, old: Slot, new: Slot, factor: float) -> Slot:
    # With a factor of 1, the old statistics may be empty.
    return new if factor == 1 else builder.plus(builder.times(old, 1 - factor), builder.times(new, factor))


@handles("BatchNormWithGlobalNormalization")
def parse_batch_norm_with_global_normalization(
    builder: Builder,
    x: Slot,
    mean: Slot,
    variance: Slot,
    beta: Slot,
    gamma: Slot,
    *,
    variance_epsilon: float,
    scale_after_normalization: bool,
) -> Slot:
    _check_per_channel(x, -1, mean, variance, beta)
    scale = gamma if scale_after_normalization else None
    return _add_batch_norm(builder, x, scale, beta, mean, variance, variance_epsilon)


@handles("LRN")
def parse_lrn(
    builder: Builder, x: Slot, *, depth_radius: int = 5, bias: float = 1.0, alpha: float = 1.0, beta: float = 0.5
) -> Slot:
    widened = builder.cast(DataFormat().to_channels_last(builder, x), get_compute_dtype(x.info.dtype))
    square_sums = builder.add(WindowSum(depth_radius), builder.apply("square", widened))
    energy = builder.plus(builder.times(square_sums, alpha), bias)
    # For the common exponents 0.5 and 0.75, square roots are much faster than `power`.
    inverse_root = builder.apply("rsqrt", energy)
    if beta == 0.75:
        factor = builder.times(inverse_root, builder.apply("sqrt", inverse_root))
    else:
        factor = inverse_root if beta == 0.5 else builder.apply("power", energy, -beta)
    return builder.cast(builder.times(widened, factor), x.info.dtype)


@handles("Softmax")
def parse_softmax(builder: Builder, logits: Slot) -> Slot:
    return builder.add(Softmax(log=False), logits)


@handles("LogSoftmax")
def parse_log_softmax(builder: Builder, logits: Slot) -> Slot:
    return builder.add(Softmax(log=True), logits)


@handles("SoftmaxCrossEntropyWithLogits", outputs=("loss", "backprop"))
def parse_softmax_cross_entropy_with_logits(builder: Builder, logits: Slot, labels: Slot) -> tuple[Slot, Slot]:
    logits = broadcast_to(builder, logits, shape_of(builder, builder.plus(logits, labels)))
    negative_log_probabilities = builder.apply("negative", parse_log_softmax(builder, logits))
    loss = reduce(builder, "sum", builder.times(labels, negative_log_probabilities), 1)
    return loss, builder.minus(parse_softmax(builder, logits), labels)


@handles("SparseSoftmaxCrossEntropyWithLogits", outputs=("loss", "backprop"))
def parse_sparse_softmax_cross_entropy_with_logits(builder: Builder, logits: Slot, labels: Slot) -> tuple[Slot, Slot]:
    loss = builder.apply("negative", builder.add(Gather(1, 1), parse_log_softmax(builder, logits), labels))
    classes = arange(builder, size_along(builder, logits, 1, labels.info.dtype))
    # Gather the labels, so that an out-of-range label raises an error for the backprop output too.
    is_label = builder.apply("equal", expand_dims(builder, builder.add(Gather(0), classes, labels), 1), classes)
    return loss, builder.minus(parse_softmax(builder, logits), builder.cast(is_label, logits.info.dtype))
