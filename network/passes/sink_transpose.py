"""Sinks each Permute toward the outputs, until it cancels with its inverse."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..graph.ir import Slot
from ..graph.source_ops import Input
from ..layers.math.matmul import MatMul
from ..layers.math.reduction import ArgReduce, Reduce
from ..layers.nn.softmax import Softmax
from ..layers.tensor.layout import Concat, Pad, Permute
from ..layers.tensor.shapes import Reshape, add_reshape
from ..layers.tensor.slicing import Slice
from .matching import POINTWISE, Pointwise, find_common_axes, is_constant
from .rewriter import LayerOf, Rewriter, get_producer, rewrites


def _order_by_source_axis[Entry](permute: Permute, entries: Sequence[Entry]) -> tuple[Entry, ...]:
    return tuple([entries[axis] for axis in permute.dim_mappings])


def _undo_permute(builder: Rewriter, permute: Permute, slots: Sequence[Slot]) -> list[Slot] | None:
    """Return the tensors that `permute` maps to `slots`, or None if computing one of them would add a copy."""
    rank, inverse = len(permute.dim_mappings), Permute(permute.axes)
    if not all(_is_free_to_undo(permute, slot) for slot in slots):
        return None
    full_rank_slots = [
        add_reshape(builder, x, (1,) * (rank - own_rank) + x.info.sizes)
        if 0 < (own_rank := x.info.rank or 0) < rank
        else x
        for x in slots
    ]
    return [builder.add(inverse, x) if x.info.rank else x for x in full_rank_slots]


def _is_free_to_undo(permute: Permute, slot: Slot) -> bool:
    descriptor, shape, rank = slot.layer.descriptor, slot.info.shape, len(permute.dim_mappings)
    if shape is None or len(shape) > rank:
        return False
    if len(shape) == rank and isinstance(descriptor, (Permute, Input)):
        # An Input in the other layout is permuted in any case, for its first consumer.
        return isinstance(descriptor, Input) or descriptor == permute
    if not slot.info.is_static:
        return False
    non_unit_axes = [axis for axis, size in zip(permute.axes[rank - len(shape) :], shape) if size != 1]
    return is_constant(slot) or non_unit_axes == sorted(non_unit_axes)


@rewrites(*POINTWISE)
def sink_through_pointwise(builder: Rewriter, layer: Pointwise) -> Slot | None:
    for slot in layer.inputs:
        permute = get_producer(slot, Permute)
        has_output_shape = permute and slot.info.shape == layer.output.info.shape
        if permute and has_output_shape and (sources := _undo_permute(builder, permute.descriptor, layer.inputs)):
            return builder.add(permute.descriptor, builder.add(layer.descriptor, *sources))
    return None


@rewrites(Concat)
def sink_through_concat(builder: Rewriter, concat: LayerOf[Concat]) -> Slot | None:
    permute = next(filter(None, [get_producer(operand, Permute) for operand in concat.inputs]), None)
    if permute is None or not (operands := _undo_permute(builder, permute.descriptor, concat.inputs)):
        return None
    return builder.add(
        permute.descriptor, builder.add(Concat(permute.descriptor.axes[concat.descriptor.axis]), *operands)
    )


@rewrites(Pad)
def sink_through_pad(builder: Rewriter, pad: LayerOf[Pad]) -> Slot | None:
    x, paddings, fill = pad.inputs
    if (permute := get_producer(x, Permute)) is None or paddings.info.value is None:
        return None
    source_paddings = np.array(_order_by_source_axis(permute.descriptor, paddings.info.value.tolist()))
    return builder.add(permute.descriptor, builder.add(pad.descriptor, *permute.inputs, source_paddings, fill))


@rewrites(Slice)
def sink_through_slice(builder: Rewriter, layer: LayerOf[Slice]) -> Slot | None:
    if (permute := get_producer(layer.inputs[0], Permute)) is None:
        return None
    fields = layer.descriptor.starts, layer.descriptor.steps, layer.descriptor.sizes
    source_slice = Slice(*[_order_by_source_axis(permute.descriptor, entries) for entries in fields])
    return builder.add(permute.descriptor, builder.add(source_slice, *permute.inputs))


@rewrites(Reduce, ArgReduce)
def sink_through_reduction(builder: Rewriter, layer: LayerOf[Reduce | ArgReduce]) -> Slot | None:
    x, axes_input = layer.inputs
    if (permute := get_producer(x, Permute)) is None or axes_input.info.value is None:
        return None
    order = permute.descriptor.axes
    axes = np.array(order)[axes_input.info.value]
    if not (isinstance(layer.descriptor, Reduce) and layer.descriptor.keep_dims):
        order = tuple([axis - int((axes < axis).sum()) for axis in order if (axes != axis).all()])
    return builder.add(Permute.from_axes(order), builder.add(layer.descriptor, *permute.inputs, axes))


@rewrites(Softmax)
def sink_through_softmax(builder: Rewriter, softmax: LayerOf[Softmax]) -> Slot | None:
    permute = get_producer(softmax.inputs[0], Permute)
    if permute is None or permute.descriptor.axes[-1] != max(permute.descriptor.axes):
        return None
    return builder.add(permute.descriptor, builder.add(softmax.descriptor, *permute.inputs))


@rewrites(Permute)
def merge_across_reshape(builder: Rewriter, second: LayerOf[Permute]) -> Slot | None:
    """Merge Permute, Reshape, Permute into one Permute over the common factors of the two shapes."""
    reshape = builder.get_single_use_producer(second.inputs[0], Reshape)
    first = get_producer(reshape.inputs[0], Permute) if reshape else None
    if not (reshape and first and reshape.is_static and first.is_static):
        return None
    if not (factors := find_common_axes(first.output.info.sizes, reshape.output.info.sizes)):
        return None
    source_order = sorted(range(len(factors)), key=lambda index: first.descriptor.axes[factors[index][1]])
    target_order = sorted(range(len(factors)), key=lambda index: second.descriptor.dim_mappings[factors[index][2]])
    factored = add_reshape(builder, first.inputs[0], [factors[index][0] for index in source_order])
    return add_reshape(
        builder, builder.add(Permute(tuple(map(target_order.index, source_order))), factored), second.output.info.sizes
    )


@rewrites(MatMul)
def fold_transpose_into_matmul(builder: Rewriter, matmul: LayerOf[MatMul]) -> Slot | None:
    """Fold a transpose of the matrix axes into `transpose_a` or `transpose_b`, which cost nothing.

    Any remaining Permute keeps the last axis, so it copies contiguous rows.
    """
    for index, flag in enumerate(("transpose_a", "transpose_b")):
        if (permute := get_producer(matmul.inputs[index], Permute)) is None:
            continue
        *batch_axes, row_axis, column_axis = permute.descriptor.axes
        if row_axis == len(batch_axes) + 1 and (
            batch_axes == list(range(len(batch_axes))) or builder.has_single_use(permute.output)
        ):
            inputs = list(matmul.inputs)
            inputs[index] = builder.add(Permute.from_axes([*batch_axes, column_axis, row_axis]), *permute.inputs)
            return builder.add(replace(matmul.descriptor, **{flag: not getattr(matmul.descriptor, flag)}), *inputs)
    return None
