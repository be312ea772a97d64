"""Lowers the layers that only move elements. Most become views; the inputs of Concat and Pad are computed in place."""

from collections.abc import Sequence

import numpy as np

from ....graph.dtypes import FLOAT32
from ....graph.ir import Descriptor, Layer
from ....layers.common.padding import PaddingPairs
from ....layers.common.parameters import is_fully_known
from ....layers.tensor.layout import Concat, Pad, Permute
from ....layers.tensor.shapes import BroadcastTo, Reshape
from ....layers.tensor.slicing import Slice
from ..codegen.emitter import LLVM_ELEMENT_TYPES
from ..memory.views import View
from ..passes.fusion import FusionGroup
from .context import LoweringContext
from .registry import lowers


def _is_static_layout_op(descriptor: Descriptor, layer: Layer) -> bool:
    parameters = () if isinstance(descriptor, Concat) else layer.inputs[1:2]
    has_elements = layer.inputs[0].info.nbytes and layer.infos[0].dtype.name in LLVM_ELEMENT_TYPES
    return bool(has_elements) and all(slot.info.is_known for slot in parameters)


def _assign_reshape_destination(context: LoweringContext, _: Reshape, layer: Layer) -> None:
    """A Permute followed by a Reshape needs a copy, unless its input is computed directly in the final layout."""
    if isinstance(layer.inputs[0].layer.descriptor, Permute):
        context.destinations.setdefault(layer.output, context.get_destination(layer.output))
    if destination := context.destinations.get(layer.output):
        context.propose_destination(layer.inputs[0], destination.reshape(layer.inputs[0].info.sizes))


@lowers(Reshape, when=_is_static_layout_op, assign_destinations=_assign_reshape_destination)
def lower_reshape(context: LoweringContext, _: Reshape, group: FusionGroup) -> View:
    x, shape = context.get_view(group.last.inputs[0]), group.shape
    if view := x.reshape(shape):
        return view
    out = context.get_destination(group.last.output)
    if target := out.reshape(x.shape):
        context.emit_copy(x, target)
        return out
    return context.reshape_view(x, shape)


def _assign_permute_destination(context: LoweringContext, permute: Permute, layer: Layer) -> None:
    if destination := context.destinations.get(layer.output):
        context.propose_destination(layer.inputs[0], destination.permute(permute.dim_mappings))


@lowers(Permute, when=_is_static_layout_op, assign_destinations=_assign_permute_destination)
def lower_permute(context: LoweringContext, permute: Permute, group: FusionGroup) -> View:
    return context.get_view(group.last.inputs[0]).permute(permute.axes)


@lowers(Slice, when=_is_static_layout_op)
def lower_slice(context: LoweringContext, descriptor: Slice, group: FusionGroup) -> View:
    view = context.get_view(group.last.inputs[0])
    for axis, (start, size, stride) in enumerate(zip(descriptor.starts, descriptor.sizes, descriptor.steps)):
        view = view.slice_axis(axis, start, size, stride)
    return view


@lowers(BroadcastTo, when=_is_static_layout_op)
def lower_broadcast_to(context: LoweringContext, _: BroadcastTo, group: FusionGroup) -> View:
    return context.get_view(group.last.inputs[0]).broadcast(group.shape)


def _slice_concat_destination(context: LoweringContext, concat: Concat, layer: Layer) -> list[View]:
    out, start, parts = context.destinations.setdefault(layer.output, context.get_destination(layer.output)), 0, []
    for slot in layer.inputs:
        parts.append(out.slice_axis(concat.axis, start, slot.info.sizes[concat.axis]))
        start += parts[-1].shape[concat.axis]
    return parts


def _assign_concat_destinations(context: LoweringContext, concat: Concat, layer: Layer) -> None:
    for slot, part in zip(layer.inputs, _slice_concat_destination(context, concat, layer)):
        context.propose_destination(slot, part)


@lowers(Concat, when=_is_static_layout_op, assign_destinations=_assign_concat_destinations)
def lower_concat(context: LoweringContext, concat: Concat, group: FusionGroup) -> View:
    for slot, part in zip(group.last.inputs, _slice_concat_destination(context, concat, group.last)):
        context.emit_copy(context.get_view(slot), part)
    return context.destinations[group.last.output]


def _get_padding(layer: Layer) -> PaddingPairs:
    amounts = layer.inputs[1].info.get_known_elements()
    assert is_fully_known(amounts)
    return tuple(zip(amounts[::2], amounts[1::2]))


def get_interior(padded: View, padding: Sequence[tuple[int, int]]) -> View:
    for axis, (before, after) in enumerate(padding):
        padded = padded.slice_axis(axis, before, padded.shape[axis] - before - after)
    return padded


def _assign_pad_destination(context: LoweringContext, _: Pad, layer: Layer) -> None:
    out = context.destinations.setdefault(layer.output, context.get_destination(layer.output))
    context.propose_destination(layer.inputs[0], get_interior(out, _get_padding(layer)))


@lowers(Pad, when=_is_static_layout_op, assign_destinations=_assign_pad_destination)
def lower_pad(context: LoweringContext, pad: Pad, group: FusionGroup) -> View:
    x, _, fill = map(context.get_view, group.last.inputs)
    return pad_into(context, context.destinations[group.last.output], x, _get_padding(group.last), fill, pad.mode)


def allocate_padded(shape: Sequence[int], padding: PaddingPairs) -> View:
    return View.allocate([size + sum(amounts) for size, amounts in zip(shape, padding)])


def pad_with_zeros(context: LoweringContext, x: View, padding: PaddingPairs, out: View | None = None) -> View:
    return pad_into(
        context, out or allocate_padded(x.shape, padding), x, padding, View.from_constant(np.zeros((), FLOAT32))
    )


def pad_into(
    context: LoweringContext, out: View, x: View, padding: PaddingPairs, fill: View, mode: str = "constant"
) -> View:
    """Copy `x` into the interior of `out`, and fill the `padding` with `fill` or by mirroring, as `mode` says."""
    context.emit_copy(x, get_interior(out, padding))
    edge_offset = mode == "reflect"
    for axis in reversed(range(len(padding))):
        slab, (before, after) = get_interior(out, padding[:axis]), padding[axis]
        end = out.shape[axis] - after
        for start, size, mirror_start in (
            (0, before, 2 * before - 1 + edge_offset),
            (end, after, end - 1 - edge_offset),
        ):
            source = fill.with_layout((), ()) if mode == "constant" else slab.slice_axis(axis, mirror_start, size, -1)
            context.emit_copy(source, slab.slice_axis(axis, start, size))
    return out
