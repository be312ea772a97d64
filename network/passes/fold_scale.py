"""Merges constant scales and shifts, and folds scales into filters. Batch normalization reduces to a bias add."""

import math

import numpy as np

from ..graph.dtypes import FLOAT64
from ..graph.ir import Slot
from ..layers.image.resize import Resize
from ..layers.math.elementwise import Elementwise
from ..layers.math.matmul import MatMul
from ..layers.nn.convolution import Convolution, DepthwiseConvolution, TransposedConvolution
from ..layers.nn.pooling import Pool
from ..layers.tensor.shapes import add_reshape
from .matching import (
    flatten_constant,
    has_magnitude_within,
    is_constant,
    is_filled_with,
    is_per_channel,
    is_wide_float,
    match_constant_operand,
    match_operands,
)
from .rewriter import LayerOf, Rewriter, get_producer, rewrites

_MAX_SCALE = 2.0**24
"""A larger scale, or one below its inverse, may be intended to overflow or underflow."""
MAX_SHIFT = 256
"""A larger shift may cancel most digits of its input, so it is not reassociated."""
_EXACT_WEIGHT_STEP = 2.0**-8
"""Weights that are all multiples of this give exact sums on masks and small integers."""


@rewrites("subtract")
def convert_subtract_to_add(builder: Rewriter, difference: LayerOf[Elementwise]) -> Slot | None:
    x, y = difference.inputs
    if not is_wide_float(x):
        return None
    if is_constant(y):
        return builder.plus(x, builder.apply("negative", y))
    return builder.plus(builder.times(y, -1), x) if is_constant(x) and _can_fold_negation(builder, y) else None


@rewrites("negative")
def convert_negative_to_multiply(builder: Rewriter, negative: LayerOf[Elementwise]) -> Slot | None:
    (x,) = negative.inputs
    return builder.times(x, -1) if is_wide_float(x) and _can_fold_negation(builder, x) else None


@rewrites("divide")
def convert_divide_to_multiply(builder: Rewriter, quotient: LayerOf[Elementwise]) -> Slot | None:
    x, divisor = quotient.inputs
    if divisor.info.value is None or not is_wide_float(x) or not _is_in_scale_range(divisor):
        return None
    is_power_of_two = (np.abs(np.frexp(divisor.info.value.astype(FLOAT64))[0]) == 0.5).all()
    return builder.times(x, builder.divide(1, divisor)) if builder.may_round or is_power_of_two else None


@rewrites("multiply")
def fold_output_scale(builder: Rewriter, product: LayerOf[Elementwise]) -> Slot | None:
    if not (match := match_constant_operand(product.output, "multiply")) or not is_wide_float(product.output):
        return None
    x, scale = match
    if is_filled_with(scale, 1):
        return None
    if negated := match_operands(x, "negative"):
        return builder.times(negated[0], builder.apply("negative", scale))
    if _can_fold_scale(builder, x, scale):
        return _fold_scale_into_producer(builder, x, scale)
    if shifted := _match_distributable_shift(builder, x, scale):
        return builder.plus(*[builder.times(term, scale) for term in shifted])
    return None


@rewrites("add")
def merge_shifts(builder: Rewriter, layer: LayerOf[Elementwise]) -> Slot | None:
    """Merge the two constant shifts of `(y + inner_shift) * scale + outer_shift`, where the scale is optional."""
    match = match_constant_operand(layer.output, "add")
    if not (match and builder.may_round and is_wide_float(layer.output)):
        return None
    x, outer_shift = match
    scale = None
    if scaled := _match_mergeable_constant(builder, x, "multiply", outer_shift):
        x, scale = scaled
    shifted = _match_mergeable_constant(builder, x, "add", scale or outer_shift)
    if not (shifted and _may_reassociate(builder, *shifted, scale)):
        return None
    y, inner_shift = shifted
    if scale is None:
        return builder.plus(y, builder.plus(inner_shift, outer_shift))
    if not _is_in_scale_range(scale):
        return None
    return builder.plus(builder.times(y, scale), builder.plus(builder.times(inner_shift, scale), outer_shift))


@rewrites(Convolution)
def fold_input_scale(builder: Rewriter, conv: LayerOf[Convolution]) -> Slot | None:
    """Fold into the filter an input scale that would need its own kernel, such as an image's 1 / 255."""
    x, filter = conv.inputs
    if not (
        builder.may_round
        and is_constant(filter)
        and is_wide_float(x)
        and (match := match_constant_operand(x, "multiply"))
    ):
        return None
    source, scale = match
    if source.layer.descriptor.allocates_output or not (builder.has_single_use(x) and is_per_channel(scale, source)):
        return None
    if not _is_in_scale_range(scale) or scale.info.size not in (1, filter.info.sizes[-2]) or _has_exact_weights(filter):
        return None
    return builder.add(
        conv.descriptor, source, builder.times(filter, add_reshape(builder, scale, (scale.info.size, 1)))
    )


def _is_in_scale_range(scale: Slot) -> bool:
    return has_magnitude_within(scale, 1 / _MAX_SCALE, _MAX_SCALE)


def _match_mergeable_constant(builder: Rewriter, x: Slot, function: str, other: Slot) -> tuple[Slot, Slot] | None:
    """Return `(y, constant)` if `x` has a single use and is `function(y, constant)`.

    Broadcasting `constant` with `other` must not produce a tensor that is larger than both.
    """
    match = match_constant_operand(x, function) if builder.has_single_use(x) else None
    if match is None:
        return None
    shapes = match[1].info.sizes, other.info.sizes
    return match if math.prod(np.broadcast_shapes(*shapes)) <= max(map(math.prod, shapes)) else None


def _can_fold_negation(builder: Rewriter, x: Slot) -> bool:
    sign = builder.constant(-1, x.info.dtype)
    return _can_fold_scale(builder, x, sign) or _match_distributable_shift(builder, x, sign) is not None


def _match_distributable_shift(builder: Rewriter, x: Slot, scale: Slot) -> tuple[Slot, Slot] | None:
    """Return `(y, shift)` if `x` is `y + shift` and `scale` can be folded into the producer of `y`."""
    if not (shifted := _match_mergeable_constant(builder, x, "add", scale)):
        return None
    return (
        shifted if _may_reassociate(builder, *shifted, scale) and _can_fold_scale(builder, shifted[0], scale) else None
    )


def _may_reassociate(builder: Rewriter, x: Slot, shift: Slot, scale: Slot | None) -> bool:
    """Return whether `(x + shift) * scale` may be distributed and merged with a later shift.

    `x + shift` may be exactly 0, as in `mask - 1`, and the merged form then has a rounding error in proportion to
    `shift * scale`. That is acceptable only where `x` is a sum with rounding errors of the same order.
    """
    if not _is_inexact_sum(x):
        return False
    return has_magnitude_within(builder.times(shift, scale) if scale else shift, 0, MAX_SHIFT)


def _is_inexact_sum(x: Slot) -> bool:
    """Return whether a constant filter with inexact sums produces `x`, directly or through a linear resampling."""
    filter_output = x.layer.inputs[0] if _is_linear_resampling(x) else x
    return _get_filter_scale_shape(filter_output) is not None and not _has_exact_weights(filter_output.layer.inputs[1])


def _has_exact_weights(filter: Slot) -> bool:
    weights = filter.info.value
    assert weights is not None
    # For a trained filter the first 64 weights are conclusive, which avoids reading the rest.
    with np.errstate(invalid="ignore"):
        return not any(np.fmod(part, _EXACT_WEIGHT_STEP).any() for part in (weights.flat[:64], weights))


def _can_fold_scale(builder: Rewriter, x: Slot, scale: Slot) -> bool:
    """Return whether `scale` can be folded into the producer of `x` at no run-time cost."""
    if not (builder.may_round and builder.has_single_use(x)):
        return False
    if scaled := _match_mergeable_constant(builder, x, "multiply", scale):
        return _is_in_scale_range(scaled[1]) and _is_in_scale_range(scale)
    filter_output = x.layer.inputs[0] if _is_linear_resampling(x) else x
    if not (builder.has_single_use(filter_output) and _is_inexact_sum(x)):
        return False
    return is_per_channel(scale, x) and has_magnitude_within(scale, 0, _MAX_SCALE)


def _fold_scale_into_producer(builder: Rewriter, x: Slot, scale: Slot) -> Slot:
    """Return `x * scale`. Requires `_can_fold_scale(builder, x, scale)`."""
    if scaled := match_constant_operand(x, "multiply"):
        return builder.times(scaled[0], builder.times(scaled[1], scale))
    source, *others = x.layer.inputs
    with builder.use_origin(x.layer.origin):
        if (shape := _get_filter_scale_shape(x)) is None:
            return builder.add(x.layer.descriptor, _fold_scale_into_producer(builder, source, scale), *others)
        factor = flatten_constant(builder, scale) if scale.info.size == 1 else add_reshape(builder, scale, shape)
        return builder.add(x.layer.descriptor, source, builder.times(others[0], factor), *others[1:])


def _is_linear_resampling(x: Slot) -> bool:
    descriptor = x.layer.descriptor
    return isinstance(descriptor, Resize) or (isinstance(descriptor, Pool) and descriptor.function == "average")


def _get_filter_scale_shape(x: Slot) -> tuple[int, ...] | None:
    """Return the shape in which a per-channel scale of `x` broadcasts with the constant filter that produces `x`.

    Return None if there is no such filter.
    """
    layer = get_producer(x, (Convolution, DepthwiseConvolution, TransposedConvolution, MatMul))
    if layer is None or not is_constant(layer.inputs[1]):
        return None
    descriptor, (row_count, column_count) = layer.descriptor, layer.inputs[1].info.sizes[-2:]
    if isinstance(descriptor, DepthwiseConvolution):
        return row_count, column_count
    if isinstance(descriptor, TransposedConvolution):
        return (row_count, 1) if x.info.shape and x.info.shape[-1] == row_count else None
    return (row_count, 1) if isinstance(descriptor, MatMul) and descriptor.transpose_b else (column_count,)
