"""Predicates and pattern matchers shared by the rewrite rules."""

from collections.abc import Sequence

import numpy as np

from ..graph.dtypes import FLOAT32, FLOAT64, get_dtype_kind
from ..graph.ir import Slot
from ..layers.builder import Builder
from ..layers.math.elementwise import Cast, Elementwise
from ..layers.tensor.shapes import add_reshape
from .rewriter import LayerOf

type Pointwise = LayerOf[Elementwise | Cast]
POINTWISE: tuple[type[Elementwise | Cast], ...] = (Elementwise, Cast)

_COMMUTATIVE_FUNCTIONS = ("add", "multiply", "maximum", "minimum")


def is_constant(slot: Slot) -> bool:
    return slot.info.value is not None


def is_wide_float(slot: Slot) -> bool:
    """Return whether `slot` is float32 or float64. 16-bit arithmetic rounds too coarsely to be rewritten."""
    return slot.info.dtype in (FLOAT32, FLOAT64)


def is_filled_with(slot: Slot, number: float) -> bool:
    """Return whether `slot` is a non-empty real constant whose elements all equal `number`."""
    value = slot.info.value
    if value is None or not value.size or get_dtype_kind(value.dtype) not in "biuf":
        return False
    return bool(value.flat[0] == number and (value == number).all())


def has_magnitude_within(slot: Slot, min_magnitude: float, max_magnitude: float) -> bool:
    """Return whether `slot` is a constant whose absolute values all lie in [`min_magnitude`, `max_magnitude`]."""
    if slot.info.value is None:
        return False
    magnitudes = np.abs(slot.info.value.astype(FLOAT64))
    return bool(((min_magnitude <= magnitudes) & (magnitudes <= max_magnitude)).all())


def match_operands(slot: Slot, function: str) -> tuple[Slot, ...] | None:
    """Return the operands of the elementwise `function`, if it produces `slot`."""
    descriptor = slot.layer.descriptor
    return slot.layer.inputs if isinstance(descriptor, Elementwise) and descriptor.function == function else None


def match_constant_operand(slot: Slot, function: str) -> tuple[Slot, Slot] | None:
    """Return `(x, constant)` if `slot` is `function(x, constant)`, in either order for a commutative `function`."""
    if (operands := match_operands(slot, function)) is None:
        return None
    x, y = operands
    return (x, y) if is_constant(y) else (y, x) if is_constant(x) and function in _COMMUTATIVE_FUNCTIONS else None


def match_scalar_operand(slot: Slot, function: str, number: float) -> Slot | None:
    """Return `x` if `slot` is `function(x, number)` and has the shape of `x`."""
    match = match_constant_operand(slot, function)
    return match[0] if match and is_filled_with(match[1], number) and broadcasts_to(match[1], match[0]) else None


def broadcasts_to(constant: Slot, x: Slot) -> bool:
    """Return whether `constant` broadcasts to the shape of `x` for every value of its dynamic dimensions."""
    sizes, shape = constant.info.sizes, x.info.shape or ()
    return len(sizes) <= len(shape) and all(
        size in (1, target_size) for size, target_size in zip(sizes[::-1], shape[::-1])
    )


def is_per_channel(constant: Slot, x: Slot) -> bool:
    """Return whether `constant` is a constant with one value per index of the last axis of `x`, or a single value."""
    return is_constant(constant) and set(constant.info.sizes[:-1]) <= {1} and broadcasts_to(constant, x)


def flatten_constant(builder: Builder, constant: Slot) -> Slot:
    """Return the per-channel `constant` without its dimensions of size 1."""
    return add_reshape(builder, constant, [size for size in constant.info.sizes[-1:] if size != 1])


def get_only_variable_input(layer: Pointwise) -> Slot | None:
    """Return the only non-constant input of `layer`, if all its other inputs are per-channel constants."""
    variables = {slot for slot in layer.inputs if not is_constant(slot)}
    if len(variables) != 1:
        return None
    (x,) = variables
    return x if all(slot == x or is_per_channel(slot, x) for slot in layer.inputs) else None


def reapply_layer(builder: Builder, layer: Pointwise, x: Slot) -> Slot:
    """Add a copy of `layer` in which `x` replaces the input that `get_only_variable_input` returns."""
    return builder.add(
        layer.descriptor, *[flatten_constant(builder, slot) if is_constant(slot) else x for slot in layer.inputs]
    )


def find_common_axes(shape_a: Sequence[int], shape_b: Sequence[int]) -> list[tuple[int, int, int]] | None:
    """Return the coarsest common factorization of two shapes of equal element count, or None if there is none.

    Each factor is `(size, axis in shape_a, axis in shape_b)`.
    """
    if 0 in shape_a:
        return None
    factors = []
    remaining = [[(size, axis) for axis, size in enumerate(shape) if size != 1] for shape in (shape_a, shape_b)]
    while remaining[0]:
        innermost = [dimensions.pop() for dimensions in remaining]
        size = min(innermost)[0]
        for dimensions, (axis_size, axis) in zip(remaining, innermost):
            if axis_size % size:
                return None
            if axis_size > size:
                dimensions.append((axis_size // size, axis))
        factors.append((size, innermost[0][1], innermost[1][1]))
    return factors[::-1]
