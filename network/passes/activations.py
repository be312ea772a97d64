"""Fuses the common patterns for a leaky or parametric ReLU into one elementwise function."""

import math

from ..graph.dtypes import get_dtype_kind
from ..graph.ir import Slot
from ..layers.math.elementwise import Elementwise
from .matching import has_magnitude_within, match_constant_operand, match_operands, match_scalar_operand
from .rewriter import LayerOf, Rewriter, rewrites

_MAX_SLOPE = 1e38


def _match_slope(slot: Slot, x: Slot) -> Slot | None:
    """Return the constant `slope` if `slot` is `slope * x`."""
    match = match_constant_operand(slot, "multiply")
    return match[1] if match and match[0] == x and _is_slope(match[1]) else None


def _is_slope(slot: Slot) -> bool:
    return get_dtype_kind(slot.info.dtype) == "f" and has_magnitude_within(slot, 0, _MAX_SLOPE)


@rewrites("maximum")
def fuse_maximum_into_prelu(builder: Rewriter, maximum: LayerOf[Elementwise]) -> Slot | None:
    """Match `max(x, slope * x)` for 0 < |slope| <= 1. With a slope of 0, the pattern is NaN for an infinite `x`."""
    for x, other in (maximum.inputs, maximum.inputs[::-1]):
        if (slope := _match_slope(other, x)) and has_magnitude_within(slope, math.ulp(0), 1):
            return builder.apply("prelu", x, slope)
    return None


@rewrites("select")
def fuse_select_into_prelu(builder: Rewriter, select: LayerOf[Elementwise]) -> Slot | None:
    """Match `select(x > 0, x, slope * x)`, and its forms with `>=`, `<` and `<=`."""
    condition, if_true, if_false = select.inputs
    for comparison, x, other in (("greater", if_true, if_false), ("less", if_false, if_true)):
        compared = match_scalar_operand(condition, comparison, 0) or match_scalar_operand(
            condition, f"{comparison}_equal", 0
        )
        if compared == x and (slope := _match_slope(other, x)):
            return builder.apply("prelu", x, slope)
    return None


@rewrites("add", "subtract")
def fuse_sum_into_prelu(builder: Rewriter, layer: LayerOf[Elementwise]) -> Slot | None:
    """Match `relu(x) + slope * min(x, 0)`, also with `-relu(-x)` or `x - abs(x)` as the negative part.

    `x - abs(x)` is NaN for an infinite `x`, unlike `prelu`, so that pattern becomes `prelu_by_abs`.
    """
    sign = 1 if layer.descriptor.function == "add" else -1
    for positive_term, negative_term in (layer.inputs, layer.inputs[::-1]) if sign > 0 else (layer.inputs,):
        x, scaled = match_scalar_operand(positive_term, "maximum", 0), match_constant_operand(negative_term, "multiply")
        if x is None or scaled is None or not _is_slope(scaled[1]):
            continue
        negative_part, slope = scaled
        if match_scalar_operand(negative_part, "minimum", 0) == x:
            return builder.apply("prelu", x, builder.times(slope, sign))
        if (
            (difference := match_operands(negative_part, "subtract"))
            and difference[0] == x
            and match_operands(difference[1], "abs") == (x,)
        ):
            return builder.apply("prelu_by_abs", x, builder.times(slope, sign))
        negated_part = match_scalar_operand(negative_part, "maximum", 0)
        if negated_part and (
            match_operands(negated_part, "negative") == (x,) or match_scalar_operand(negated_part, "multiply", -1) == x
        ):
            return builder.apply("prelu", x, builder.times(slope, -sign))
    return None
