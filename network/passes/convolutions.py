"""Fuses separate padding and dilation layers into the convolution's own parameters."""

from dataclasses import replace

import numpy as np

from ..graph.dtypes import Array
from ..graph.ir import Slot
from ..layers.common.padding import PaddingPairs, create_zero_padding, resolve_padding
from ..layers.nn.convolution import Convolution, ConvolutionBase, DepthwiseConvolution
from ..layers.tensor.layout import Pad
from ..layers.tensor.shapes import Reshape, add_reshape
from ..layers.tensor.slicing import IndexRange, Slice
from ..layers.tensor.space_to_batch import BatchToSpace, SpaceToBatch
from .matching import POINTWISE, Pointwise, get_only_variable_input, is_filled_with, reapply_layer
from .rewriter import LayerOf, Rewriter, get_producer, rewrites

CONVOLUTIONS = (Convolution, DepthwiseConvolution)

_MAX_POINTWISE_DEPTH = 16


def get_explicit_padding(conv: LayerOf[ConvolutionBase]) -> PaddingPairs | None:
    """Return the padding of `conv` per spatial axis, or None if it depends on a dynamic dimension."""
    descriptor, (x, filter) = conv.descriptor, conv.inputs
    if descriptor.padding != "same":
        return descriptor.padding
    if not conv.is_static:
        return None
    return resolve_padding("same", x.info.sizes[1:-1], filter.info.sizes, descriptor.strides, descriptor.dilations)


def is_pointwise(conv: LayerOf[ConvolutionBase]) -> bool:
    """Return whether `conv` has a 1x1 filter and no padding."""
    if not conv.is_static or set(conv.inputs[1].info.sizes[:-2]) != {1}:
        return False
    return get_explicit_padding(conv) == create_zero_padding(len(conv.descriptor.strides))


def to_padding_pairs(paddings: Array) -> PaddingPairs:
    return tuple([(before, after) for before, after in paddings.tolist()])


@rewrites(*CONVOLUTIONS)
def fuse_zero_padding(builder: Rewriter, conv: LayerOf[ConvolutionBase]) -> Slot | None:
    x, filter = conv.inputs
    reshape = get_producer(x, Reshape)
    pad = get_producer((reshape or conv).inputs[0], Pad)
    if pad is None or pad.descriptor.mode != "constant" or not is_filled_with(pad.inputs[2], 0):
        return None
    paddings, conv_padding = pad.inputs[1].info.value, get_explicit_padding(conv)
    if paddings is not None and reshape:
        paddings = _map_paddings_through_reshape(paddings, reshape) if pad.is_static and reshape.is_static else None
    if paddings is None or conv_padding is None or paddings[[0, -1]].any():
        return None
    source = (
        add_reshape(builder, pad.inputs[0], (x.info.sizes - paddings.sum(1)).tolist()) if reshape else pad.inputs[0]
    )
    return builder.add(
        replace(conv.descriptor, padding=to_padding_pairs(paddings[1:-1] + conv_padding)), source, filter
    )


def _map_paddings_through_reshape(paddings: Array, reshape: LayerOf[Reshape]) -> Array | None:
    """Return `paddings` for the output axes of `reshape`, if it only adds or removes unpadded axes of size 1."""
    input_shape, output_shape = np.array(reshape.inputs[0].info.sizes), np.array(reshape.output.info.sizes)
    if (
        not np.array_equal(input_shape[input_shape != 1], output_shape[output_shape != 1])
        or paddings[input_shape == 1].any()
    ):
        return None
    mapped = np.zeros((len(output_shape), 2), int)
    mapped[output_shape != 1] = paddings[input_shape != 1]
    return mapped


@rewrites(BatchToSpace)
def fuse_into_dilated_convolution(builder: Rewriter, batch_to_space: LayerOf[BatchToSpace]) -> Slot | None:
    """Rewrite SpaceToBatch, convolution, BatchToSpace to one convolution that is dilated by the block shape."""
    conv_output, pointwise_layers = _skip_pointwise_layers(builder, batch_to_space.inputs[0])
    conv = builder.get_single_use_producer(conv_output, CONVOLUTIONS)
    if not (batch_to_space.is_static and conv and conv.is_static and set(conv.descriptor.strides) == {1}):
        return None
    reshape = get_producer(conv.inputs[0], Reshape)
    space_to_batch = get_producer((reshape or conv).inputs[0], SpaceToBatch)
    if space_to_batch is None or not space_to_batch.is_static:
        return None
    block, paddings, inverse_block, crops = (
        slot.info.value for slot in (*space_to_batch.inputs[1:], *batch_to_space.inputs[1:])
    )
    if (
        block is None
        or paddings is None
        or crops is None
        or inverse_block is None
        or block.tolist() != inverse_block.tolist()
    ):
        return None
    axes = _find_convolution_axes(conv, space_to_batch.output, batch_to_space.inputs[0])
    if axes is None or block.size >= len(axes) - 1:
        return None
    rank, block_axes = conv.descriptor.rank, axes[1 : 1 + block.size]
    shape, block_sizes, total_padding = np.ones(rank, int), np.ones(rank, int), np.zeros((rank, 2), int)
    shape[axes] = space_to_batch.inputs[0].info.sizes
    block_sizes[block_axes], total_padding[block_axes] = block.ravel(), paddings - crops
    total_padding[1:-1] += block_sizes[1:-1, None] * get_explicit_padding(conv)
    dilations = tuple((block_sizes[1:-1] * conv.descriptor.dilations).tolist())
    with builder.use_origin(conv_output.layer.origin):
        dilated = replace(conv.descriptor, dilations=dilations, padding=to_padding_pairs(total_padding[1:-1].clip(0)))
        y = builder.add(dilated, add_reshape(builder, space_to_batch.inputs[0], shape.tolist()), conv.inputs[1])
    cropping = to_padding_pairs((-total_padding).clip(0))
    y = builder.add(
        Slice.from_ranges(
            [IndexRange(size - before - after, before) for size, (before, after) in zip(y.info.sizes, cropping)]
        ),
        y,
    )
    for layer in reversed(pointwise_layers):
        y = reapply_layer(builder, layer, y)
    return add_reshape(builder, y, batch_to_space.output.info.sizes)


def _skip_pointwise_layers(builder: Rewriter, x: Slot) -> tuple[Slot, list[Pointwise]]:
    """Return the input of the sequence of per-channel layers that produces `x`, and those layers in reverse order."""
    pointwise_layers: list[Pointwise] = []
    for _ in range(_MAX_POINTWISE_DEPTH):
        if (layer := builder.get_single_use_producer(x, POINTWISE)) and (source := get_only_variable_input(layer)):
            pointwise_layers.append(layer)
            x = source
        elif (reshape := builder.get_single_use_producer(x, Reshape)) and not pointwise_layers:
            x = reshape.inputs[0]
        else:
            break
    return x, pointwise_layers


def _find_convolution_axes(conv: LayerOf[ConvolutionBase], x: Slot, y: Slot) -> list[int] | None:
    """Return the axes of `conv` that correspond to those of its input `x` and its output `y` before any reshape.

    A 1-D convolution that is expressed in 2-D has one extra axis of size 1.
    """
    rank, endpoints = conv.descriptor.rank, [(conv.inputs[0].info.sizes, x), (conv.output.info.sizes, y)]
    for unit_axis in (None, *range(1, rank - 1)):
        axes = [axis for axis in range(rank) if axis != unit_axis]
        if all(tuple([sizes[axis] for axis in axes]) == slot.info.sizes for sizes, slot in endpoints):
            return axes
    return None
