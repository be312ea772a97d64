"""Sinks each Reshape below elementwise layers, so that those can fuse with the producer of their input."""

import math

from ..graph.ir import Slot
from ..graph.source_ops import Input
from ..layers.nn.softmax import Softmax
from ..layers.tensor.shapes import BroadcastTo, Reshape, add_reshape
from .matching import POINTWISE, Pointwise, find_common_axes, is_constant
from .rewriter import LayerOf, Rewriter, get_producer, rewrites


@rewrites(*POINTWISE)
def sink_through_pointwise(builder: Rewriter, layer: Pointwise) -> Slot | None:
    for slot in layer.inputs:
        reshape = get_producer(slot, Reshape)
        if reshape and reshape.is_static and layer.is_static and slot.info.shape == layer.output.info.shape:
            sources = [_undo_reshape(builder, reshape, operand) for operand in layer.inputs]
            if None not in sources:
                return add_reshape(builder, builder.add(layer.descriptor, *filter(None, sources)), slot.info.sizes)
    return None


def _undo_reshape(builder: Rewriter, reshape: LayerOf[Reshape], operand: Slot) -> Slot | None:
    """Convert `operand`, which broadcasts with the output of `reshape`, to broadcast with its input.

    Return None if that is impossible or not profitable.
    """
    source, sizes = reshape.inputs[0], reshape.output.info.sizes
    if operand.info.size == 1 and operand != reshape.output:
        return add_reshape(builder, operand, ())
    if is_constant(operand):
        return _reshape_broadcast_constant(builder, operand, sizes, source.info.sizes)
    if operand.info.size != source.info.size:
        return None
    operand_reshape = get_producer(operand, Reshape)
    if operand_reshape and operand_reshape.inputs[0].info.shape == source.info.shape:
        return operand_reshape.inputs[0]
    # A Reshape after a single-use operand would prevent its fusion with this layer, which cancels the gain.
    is_materialized = not builder.has_single_use(operand) or isinstance(operand.layer.descriptor, Input)
    is_source_fusible = (
        builder.has_single_use(reshape.output)
        and builder.has_single_use(source)
        and source.layer.descriptor.allocates_output
    )
    return add_reshape(builder, operand, source.info.sizes) if is_materialized and is_source_fusible else None


def _reshape_broadcast_constant(
    builder: Rewriter, constant: Slot, old_shape: tuple[int, ...], new_shape: tuple[int, ...]
) -> Slot | None:
    """Convert `constant`, which broadcasts to `old_shape`, to broadcast to the same elements in `new_shape`.

    Its values may be repeated, up to the size of the last axis of `new_shape`.
    """
    sizes = (1,) * (len(old_shape) - len(constant.info.sizes)) + constant.info.sizes
    if sizes == old_shape:
        return add_reshape(builder, constant, new_shape)
    if not (factors := find_common_axes(old_shape, new_shape)):
        return None
    varying_axes = {new_axis for _, old_axis, new_axis in factors if sizes[old_axis] != 1}
    compact_shape = [size if sizes[old_axis] != 1 else 1 for size, old_axis, _ in factors]
    expanded_shape = [size if new_axis in varying_axes else 1 for size, _, new_axis in factors]
    if compact_shape != expanded_shape and math.prod(expanded_shape) > new_shape[-1]:
        return None
    repeated = builder.add(BroadcastTo(), add_reshape(builder, constant, compact_shape), expanded_shape)
    shape = [size if axis in varying_axes else 1 for axis, size in enumerate(new_shape)]
    return add_reshape(builder, repeated, shape[min(varying_axes) :])


@rewrites(Softmax)
def sink_through_softmax(builder: Rewriter, softmax: LayerOf[Softmax]) -> Slot | None:
    reshape = get_producer(softmax.inputs[0], Reshape)
    if not (reshape and reshape.is_static and reshape.inputs[0].info.sizes[-1:] == reshape.output.info.sizes[-1:]):
        return None
    return add_reshape(builder, builder.add(softmax.descriptor, reshape.inputs[0]), softmax.output.info.sizes)
