"""Algebraic simplification: removes identity operations, and copies that broadcasting makes redundant."""

import numpy as np

from ..graph.ir import Slot
from ..layers.math.elementwise import Elementwise
from ..layers.tensor.layout import Concat
from ..layers.tensor.shapes import BroadcastTo
from ..layers.tensor.slicing import IndexRange, Slice
from .matching import (
    POINTWISE,
    Pointwise,
    broadcasts_to,
    is_filled_with,
    is_wide_float,
    match_constant_operand,
    match_operands,
    match_scalar_operand,
)
from .rewriter import LayerOf, Rewriter, get_producer, rewrites

_MAX_CONCAT_INPUT_COUNT = 64


@rewrites("multiply", "divide", "power")
def eliminate_unit_operand(builder: Rewriter, layer: LayerOf[Elementwise]) -> Slot | None:
    return match_scalar_operand(layer.output, layer.descriptor.function, 1)


@rewrites("add", "subtract")
def eliminate_zero_operand(builder: Rewriter, layer: LayerOf[Elementwise]) -> Slot | None:
    function = layer.descriptor.function
    if (x := match_scalar_operand(layer.output, function, 0)) is None:
        return None
    zero = layer.inputs[layer.inputs[0] == x]
    # Adding +0 changes -0 to +0, which is observable through a division. Adding -0 is an exact identity.
    preserves_signed_zero = (
        x.info.dtype.kind in "iu" or (np.signbit(builder.read_const(zero)) == (function == "add")).all()
    )
    return x if builder.may_round or preserves_signed_zero else None


@rewrites("maximum", "minimum")
def merge_bounds(builder: Rewriter, layer: LayerOf[Elementwise]) -> Slot | None:
    """Merge nested scalar bounds of the same direction, also across one bound of the opposite direction."""
    function = layer.descriptor.function
    if not (outer := _match_scalar_bound(layer.output, function)):
        return None
    x, bound = outer
    if inner := _match_scalar_bound(x, function):
        return builder.apply(function, inner[0], builder.apply(function, inner[1], bound))
    opposite = _match_scalar_bound(x, "minimum" if function == "maximum" else "maximum")
    if opposite and (inner := _match_scalar_bound(opposite[0], function)):
        is_implied = all(builder.apply(function, bound, other) == other for other in (opposite[1], inner[1]))
        return x if is_implied else None
    return None


def _match_scalar_bound(slot: Slot, function: str) -> tuple[Slot, Slot] | None:
    match = match_constant_operand(slot, function)
    return match if match and match[1].info.rank == 0 else None


@rewrites("negative")
def eliminate_double_negation(builder: Rewriter, layer: LayerOf[Elementwise]) -> Slot | None:
    inner = match_operands(layer.inputs[0], "negative")
    return inner[0] if inner else None


@rewrites("power")
def expand_small_power(builder: Rewriter, power: LayerOf[Elementwise]) -> Slot | None:
    if x := match_scalar_operand(power.output, "power", 2):
        return builder.apply("square", x)
    if (x := match_scalar_operand(power.output, "power", 3)) and builder.may_round and is_wide_float(x):
        return builder.times(builder.apply("square", x), x)
    return None


@rewrites("select")
def fold_constant_select(builder: Rewriter, select: LayerOf[Elementwise]) -> Slot | None:
    condition, if_true, if_false = select.inputs
    selected = if_true if is_filled_with(condition, 1) else if_false if is_filled_with(condition, 0) else None
    if selected and select.is_static:
        return builder.add(BroadcastTo(), selected, _add_shape_constant(builder, select.output))
    others = [slot for slot in select.inputs if slot != selected]
    return selected if selected and all(x.info.is_static and broadcasts_to(x, selected) for x in others) else None


@rewrites(*POINTWISE)
def sink_broadcast(builder: Rewriter, layer: Pointwise) -> Slot | None:
    """Rewrite `f(BroadcastTo(x), y)` to `BroadcastTo(f(x, y))`, whose BroadcastTo is often an identity."""
    if not any(map(_is_broadcast, layer.inputs)) or not layer.is_static:
        return None
    sources = [_strip_broadcast(builder, slot) if _is_broadcast(slot) else slot for slot in layer.inputs]
    return builder.add(
        BroadcastTo(), builder.add(layer.descriptor, *sources), _add_shape_constant(builder, layer.output)
    )


def _is_broadcast(slot: Slot) -> bool:
    """Return whether `slot` is a static BroadcastTo, or a constant with a zero stride."""
    value = slot.info.value
    if value is None:
        return isinstance(slot.layer.descriptor, BroadcastTo) and slot.layer.is_static
    return value.size > 1 and any(size > 1 and not stride for size, stride in zip(value.shape, value.strides))


def _strip_broadcast(builder: Rewriter, slot: Slot) -> Slot:
    value = slot.info.value
    if value is None:
        return slot.layer.inputs[0]
    return builder.add(
        Slice.from_ranges([IndexRange(size if stride else 1) for size, stride in zip(value.shape, value.strides)]), slot
    )


def _add_shape_constant(builder: Rewriter, x: Slot) -> Slot:
    return builder.constant(x.info.sizes, "int64")


@rewrites(Concat)
def flatten_nested_concats(builder: Rewriter, concat: LayerOf[Concat]) -> Slot | None:
    operands: list[Slot] = []
    for operand in concat.inputs:
        nested = builder.get_single_use_producer(operand, Concat)
        operands += nested.inputs if nested and nested.descriptor == concat.descriptor else [operand]
    return (
        builder.add(concat.descriptor, *operands)
        if len(concat.inputs) < len(operands) <= _MAX_CONCAT_INPUT_COUNT
        else None
    )


@rewrites(Concat)
def merge_adjacent_slices(builder: Rewriter, concat: LayerOf[Concat]) -> Slot | None:
    """Rewrite a Concat of adjacent slices of one tensor to a single Slice, which may be the whole tensor."""
    first_slice = get_producer(concat.inputs[0], Slice)
    if first_slice is None or not first_slice.is_static:
        return None
    axis, starts = concat.descriptor.axis, list(first_slice.descriptor.starts)
    for operand in concat.inputs:
        expected = (
            Slice(tuple(starts), first_slice.descriptor.steps, operand.info.sizes) if operand.info.is_static else None
        )
        if operand.layer.inputs != first_slice.inputs or operand.layer.descriptor != expected:
            return None
        starts[axis] += operand.info.sizes[axis] * first_slice.descriptor.steps[axis]
    return builder.add(
        Slice(first_slice.descriptor.starts, first_slice.descriptor.steps, concat.output.info.sizes),
        *first_slice.inputs,
    )


@rewrites(Slice)
def forward_slice_to_concat_input(builder: Rewriter, layer: LayerOf[Slice]) -> Slot | None:
    """Rewrite a Slice that lies within one input of a Concat to a Slice of that input."""
    concat = get_producer(layer.inputs[0], Concat)
    if concat is None or len(concat.inputs) > _MAX_CONCAT_INPUT_COUNT or not concat.is_static:
        return None
    axis, descriptor = concat.descriptor.axis, layer.descriptor
    start, extent = descriptor.starts[axis], descriptor.steps[axis] * (descriptor.sizes[axis] - 1)
    for x in concat.inputs:
        if min(start, start + extent) >= 0 and max(start, start + extent) < x.info.sizes[axis]:
            return builder.add(
                Slice(
                    (*descriptor.starts[:axis], start, *descriptor.starts[axis + 1 :]),
                    descriptor.steps,
                    descriptor.sizes,
                ),
                x,
            )
        start -= x.info.sizes[axis]
    return None
