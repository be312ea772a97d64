"""Sinks upsampling below 1x1 convolutions and elementwise layers, which then process fewer pixels."""

import math

from ..graph.ir import Slot
from ..layers.image.resize import Resize
from ..layers.math.elementwise import Elementwise
from ..layers.nn.convolution import Convolution
from ..layers.nn.pooling import Pool
from ..layers.tensor.layout import Concat
from ..layers.tensor.shapes import BroadcastTo
from ..layers.tensor.slicing import add_axis_slice
from .convolutions import is_pointwise
from .fold_scale import MAX_SHIFT
from .matching import (
    Pointwise,
    get_only_variable_input,
    has_magnitude_within,
    is_constant,
    is_wide_float,
    match_constant_operand,
    reapply_layer,
)
from .rewriter import LayerOf, Rewriter, get_producer, rewrites

_MIN_SPLIT_CHANNEL_COUNT = 32
"""Splitting a convolution adds a pass over its output, which costs about as much as this many input channels."""


@rewrites(Resize)
def convert_single_pixel_resize_to_broadcast(builder: Rewriter, resize: LayerOf[Resize]) -> Slot | None:
    x = resize.inputs[0]
    if not resize.is_static or x.info.sizes[1:3] != (1, 1) or resize.descriptor.method not in ("nearest", "bilinear"):
        return None
    # Interpolating between two infinities gives NaN, which `x + (x - x)` reproduces.
    pixel = x if resize.descriptor.method == "nearest" else builder.plus(x, builder.minus(x, x))
    return builder.add(BroadcastTo(), pixel, resize.output.info.sizes)


def _match_broadcast_pixel(x: Slot) -> Slot | None:
    """Return the single pixel per example that a BroadcastTo repeats to produce `x`, if any."""
    broadcast = get_producer(x, BroadcastTo)
    if broadcast is None or not broadcast.is_static:
        return None
    batch, *spatial_sizes, channels = x.info.sizes
    return (
        broadcast.inputs[0] if broadcast.inputs[0].info.sizes == (batch, *[1] * len(spatial_sizes), channels) else None
    )


def _is_unstrided_pointwise(conv: LayerOf[Convolution]) -> bool:
    return max(conv.descriptor.strides) == 1 and is_pointwise(conv)


@rewrites(Convolution)
def sink_broadcast_through_convolution(builder: Rewriter, conv: LayerOf[Convolution]) -> Slot | None:
    if (pixel := _match_broadcast_pixel(conv.inputs[0])) is None or not _is_unstrided_pointwise(conv):
        return None
    return builder.add(BroadcastTo(), builder.add(conv.descriptor, pixel, conv.inputs[1]), conv.output.info.sizes)


@rewrites(Convolution)
def split_convolution_of_concat(builder: Rewriter, conv: LayerOf[Convolution]) -> Slot | None:
    """Split a 1x1 convolution of a channel Concat into a sum, to convolve an upsampled operand before upsampling."""
    x, filter = conv.inputs
    concat = builder.get_single_use_producer(x, Concat)
    if concat is None or not (builder.may_round and is_wide_float(x) and is_constant(filter) and concat.is_static):
        return None
    if concat.descriptor.axis != conv.descriptor.rank - 1 or filter.info.sizes[-2] != x.info.sizes[-1]:
        return None
    start = 0
    for index, operand in enumerate(concat.inputs if _is_unstrided_pointwise(conv) else ()):
        stop = start + operand.info.sizes[-1]
        if _match_broadcast_pixel(operand) or (
            _match_upsampling(builder, operand) and stop - start >= _MIN_SPLIT_CHANNEL_COUNT
        ):
            channel_slices = slice(start), slice(start, stop), slice(stop, None)
            filter_before, operand_filter, filter_after = (
                add_axis_slice(builder, filter, concat.descriptor.axis - 1, channel_slice)
                for channel_slice in channel_slices
            )
            others = builder.add(concat.descriptor, *concat.inputs[:index], *concat.inputs[index + 1 :])
            partial_sum = builder.add(conv.descriptor, operand, operand_filter)
            return builder.plus(
                builder.add(conv.descriptor, others, builder.add(Concat(-2), filter_before, filter_after)), partial_sum
            )
        start = stop
    return None


def _match_upsampling(builder: Rewriter, x: Slot) -> LayerOf[Resize] | None:
    """Return the producer of `x` if it is a static, single-use Resize that increases the element count."""
    resize = builder.get_single_use_producer(x, Resize)
    if resize is None or not resize.is_static:
        return None
    return resize if math.prod(x.info.sizes) > math.prod(resize.inputs[0].info.sizes) else None


@rewrites(Convolution)
def sink_resampling_through_convolution(builder: Rewriter, conv: LayerOf[Convolution]) -> Slot | None:
    """Swap a linear resampling with a 1x1 convolution, if that convolves fewer pixels or pools fewer channels."""
    x, filter = conv.inputs
    resampling = builder.get_single_use_producer(x, (Pool, Resize))
    if resampling is None or not (builder.may_round and is_wide_float(x) and resampling.is_static):
        return None
    if not _is_unstrided_pointwise(conv):
        return None
    source, *others = resampling.inputs
    if isinstance(pool := resampling.descriptor, Pool):
        reduces_channels = conv.output.info.sizes[-1] < x.info.sizes[-1]
        is_profitable = pool.function == "average" and source.info.shape == x.info.shape and reduces_channels
    else:
        is_profitable = _match_upsampling(builder, x) is not None
    if not is_profitable:
        return None
    convolved = builder.add(conv.descriptor, source, filter)
    with builder.use_origin(x.layer.origin):
        return builder.add(resampling.descriptor, convolved, *others)


@rewrites(Elementwise)
def sink_upsampling_through_elementwise(builder: Rewriter, layer: Pointwise) -> Slot | None:
    """Any elementwise function commutes with nearest-neighbor upsampling, and a shift commutes with interpolation."""
    resize = next(filter(None, [_match_upsampling(builder, slot) for slot in layer.inputs]), None)
    if resize is None or get_only_variable_input(layer) is None:
        return None
    shifted = match_constant_operand(layer.output, "add")
    is_shift = shifted and builder.may_round and has_magnitude_within(shifted[1], 0, MAX_SHIFT)
    if resize.descriptor.method != "nearest" and not is_shift:
        return None
    low_resolution = reapply_layer(builder, layer, resize.inputs[0])
    with builder.use_origin(resize.output.layer.origin):
        return builder.add(resize.descriptor, low_resolution, resize.inputs[1])
