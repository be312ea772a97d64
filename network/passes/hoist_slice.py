"""Avoids computing unused elements: hoists each Slice toward the inputs, and into the strides of a convolution."""

import math
from dataclasses import replace

import numpy as np

from ..graph.ir import Slot
from ..graph.tracing import estimate_size
from ..layers.common.padding import compute_window_span
from ..layers.math.elementwise import Elementwise
from ..layers.math.reduction import ArgReduce
from ..layers.nn.convolution import ConvolutionBase
from ..layers.nn.pooling import Pool
from ..layers.nn.softmax import Softmax
from ..layers.tensor.slicing import IndexRange, Slice
from .convolutions import CONVOLUTIONS, get_explicit_padding, is_pointwise, to_padding_pairs
from .matching import POINTWISE, is_constant
from .rewriter import LayerOf, Rewriter, rewrites

_MAX_SLICE_FRACTION = 0.75


def _add_subsampling(builder: Rewriter, x: Slot, strides: tuple[int, ...]) -> Slot:
    return builder.add(
        Slice.from_ranges(
            [IndexRange(size).select(slice(0, None, step)) for size, step in zip(x.info.sizes, (1, *strides, 1))]
        ),
        x,
    )


@rewrites(*CONVOLUTIONS)
def extract_convolution_stride(builder: Rewriter, conv: LayerOf[ConvolutionBase]) -> Slot | None:
    """Express the stride of a 1x1 convolution as a Slice, which sibling layers can share and rules can hoist."""
    strides = conv.descriptor.strides
    if max(strides) == 1 or not is_pointwise(conv):
        return None
    unstrided = replace(conv.descriptor, strides=(1,) * len(strides))
    return builder.add(unstrided, _add_subsampling(builder, conv.inputs[0], strides), conv.inputs[1])


@rewrites(Pool)
def extract_pool_stride(builder: Rewriter, pool: LayerOf[Pool]) -> Slot | None:
    """Express the stride of a pool whose window is one element as a Slice."""
    descriptor = pool.descriptor
    if max(descriptor.window) > 1 or not pool.is_static:
        return None
    x = _add_subsampling(builder, pool.inputs[0], descriptor.strides)
    # A float max pool is not an identity even on one element: it changes NaN and -inf.
    is_identity = descriptor.function == "average" or x.info.dtype.kind in "iu"
    return x if is_identity else builder.add(replace(descriptor, strides=descriptor.window), x)


def get_profitable_ranges(slice_layer: LayerOf[Slice]) -> list[IndexRange] | None:
    """Return the index range on each axis, if `slice_layer` discards enough elements to justify an earlier copy."""
    input_info = slice_layer.inputs[0].info
    if not slice_layer.is_static or min(slice_layer.descriptor.steps, default=0) < 1:
        return None
    size, input_size = math.prod(slice_layer.descriptor.sizes), math.prod(input_info.sizes)
    if not size or estimate_size(size) > _MAX_SLICE_FRACTION * estimate_size(input_size):
        return None
    return slice_layer.descriptor.ranges


@rewrites(Slice)
def hoist_above_pointwise(builder: Rewriter, slice_layer: LayerOf[Slice]) -> Slot | None:
    layer = builder.get_single_use_producer(slice_layer.inputs[0], (*POINTWISE, Softmax))
    if layer is None or not layer.is_static or not (ranges := get_profitable_ranges(slice_layer)):
        return None
    if ranges[-1].size < layer.output.info.sizes[-1] or _may_fail(layer.output):
        return None
    inputs = []
    for x in layer.inputs:
        input_ranges = [
            indices if size > 1 else IndexRange(1) for size, indices in zip(x.info.sizes[::-1], ranges[::-1])
        ]
        inputs.append(builder.add(Slice.from_ranges(input_ranges[::-1]), x))
    with builder.use_origin(layer.output.layer.origin):
        return builder.add(layer.descriptor, *inputs)


def _may_fail(x: Slot) -> bool:
    """Return whether the producer of `x` may raise: integer division by zero is an error even in unused elements."""
    return isinstance(x.layer.descriptor, Elementwise) and x.info.dtype.kind in "iu"


@rewrites(Slice)
def hoist_above_arg_reduce(builder: Rewriter, slice_layer: LayerOf[Slice]) -> Slot | None:
    layer = builder.get_single_use_producer(slice_layer.inputs[0], ArgReduce)
    if (
        layer is None
        or not layer.is_static
        or not is_constant(layer.inputs[1])
        or not (ranges := get_profitable_ranges(slice_layer))
    ):
        return None
    x, axis_input = layer.inputs
    axis = builder.read_const(axis_input).item() % len(x.info.sizes)
    ranges.insert(axis, IndexRange(x.info.sizes[axis]))
    with builder.use_origin(layer.output.layer.origin):
        return builder.add(layer.descriptor, builder.add(Slice.from_ranges(ranges), x), axis_input)


@rewrites(Slice)
def hoist_above_convolution(builder: Rewriter, slice_layer: LayerOf[Slice]) -> Slot | None:
    """Multiply the Slice's steps into the strides, and slice off the input elements that no window covers."""
    conv = builder.get_single_use_producer(slice_layer.inputs[0], CONVOLUTIONS)
    if conv is None or not conv.is_static or not (ranges := get_profitable_ranges(slice_layer)):
        return None
    (x, filter), old_strides = conv.inputs, np.array(conv.descriptor.strides)
    strides, sizes = old_strides * slice_layer.descriptor.steps[1:-1], np.array(x.info.sizes[1:-1])
    starts = old_strides * slice_layer.descriptor.starts[1:-1] - np.array(get_explicit_padding(conv))[:, 0]
    spans = list(map(compute_window_span, filter.info.sizes, conv.descriptor.dilations))
    stops = starts + (np.array(slice_layer.descriptor.sizes[1:-1]) - 1) * strides + spans
    if ranges[-1].size < conv.output.info.sizes[-1] or (starts >= sizes).any() or (stops <= 0).any():
        return None
    # A remainder shorter than the stride is dropped by the convolution itself.
    begins, ends = starts.clip(0), np.where(stops + strides > sizes, sizes, stops)
    spatial_ranges = map(IndexRange, (ends - begins).tolist(), begins.tolist())
    sliced_input = builder.add(Slice.from_ranges([ranges[0], *spatial_ranges, IndexRange(x.info.sizes[-1])]), x)
    padding = to_padding_pairs(np.stack([-starts, stops - sizes], 1).clip(0))
    with builder.use_origin(conv.output.layer.origin):
        return builder.add(
            replace(conv.descriptor, strides=tuple(strides.tolist()), padding=padding), sliced_input, filter
        )
