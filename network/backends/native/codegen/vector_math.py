"""Elementwise functions on vectors, emitted inline because LLVM would call the C library for each lane."""

import math
import operator
from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from .emitter import ELEMENT_BYTES, LLVM_ELEMENT_TYPES, Value, Variable

_ROUNDING_BIAS = 1.5 * 2**23
"""Adding this rounds a small float to an integer, which is left in the low mantissa bits."""
_LOG_2_HIGH = 0.693359375
"""Has so few bits that its product with an exponent is exact."""
_MAX_REDUCED_ARGUMENT = math.log(2) / 2
_INVERSE_TAU = 0xA2F9836_E4E4415_29FC275_7D1F534_DDC0DB6_295993C_439041F
"""2^198 / 2 pi, which is enough for the largest float."""


@cache
def _fit_polynomial(function: Callable[[float], float], degree: int, low: float, high: float) -> list[float]:
    """Return the coefficients, highest first, that interpolate `function` at the Chebyshev nodes of [low, high]."""
    points = (low + high) / 2 + (high - low) / 2 * np.cos(np.pi * (np.arange(degree + 1) + 0.5) / (degree + 1))
    return np.linalg.solve(np.vander(points), [function(point) for point in points]).tolist()  # type: ignore[no-any-return]


def _emit_polynomial(x: Value, coefficients: list[float]) -> Value:
    result = x.create_constant(coefficients[0])
    for coefficient in coefficients[1:]:
        result = result.multiply_add(x, coefficient)
    return result


def _compute_expm1_over_x(x: float) -> float:
    return math.expm1(x) / x if x else 1.0


def _emit_exp_factors(x: Value, halved: bool = False) -> tuple[Value, Value]:
    """Return (power, remainder) with exp(x) = power * (1 + remainder) and power a power of two, halved if `halved`."""
    bias = _ROUNDING_BIAS + 127 - halved
    biased = x.multiply_add(1 / math.log(2), bias)
    exponent = biased - bias
    reduced = exponent.multiply_add(_LOG_2_HIGH - math.log(2), exponent.multiply_add(-_LOG_2_HIGH, x))
    remainder = reduced * _emit_polynomial(
        reduced, _fit_polynomial(_compute_expm1_over_x, 5, -_MAX_REDUCED_ARGUMENT, _MAX_REDUCED_ARGUMENT)
    )
    return (biased.convert("bitcast", "i32") << 23).convert("bitcast", "float"), remainder


def _emit_exp(x: Value) -> Value:
    half_power, remainder = _emit_exp_factors(x.clamp_min(-87.3).clamp_max(89), halved=True)
    return half_power * remainder.multiply_add(2, 2)


def _emit_expm1(x: Value) -> Value:
    half_power, remainder = _emit_exp_factors(x.clamp_min(-80).clamp_max(89), halved=True)
    return (half_power.multiply_add(remainder, half_power - 0.5) * 2).call_intrinsic("copysign", x)


def _emit_negative_exp_factors(x: Value) -> tuple[Value, Value]:
    """Return two factors of exp(-x), for x in [-89, 87.6]. Faster than `_emit_exp`, and less accurate in the tails."""
    biased = x.multiply_add(-1 / math.log(2), _ROUNDING_BIAS + 127)
    fraction = x.multiply_add(-1 / math.log(2), _ROUNDING_BIAS + 127 - biased)
    power = (biased.convert("bitcast", "i32") << 23).convert("bitcast", "float")
    return power, _emit_polynomial(fraction, _fit_polynomial(math.exp2, 5, -0.5, 0.5))


def _emit_sigmoid_denominator(x: Value) -> Value:
    """Return 1 + exp(-x), which dominates the run time of many networks."""
    power, remainder = _emit_negative_exp_factors(x.clamp_min(-88.8).clamp_max(87))
    return remainder.multiply_add(power, 1)


def _emit_tanh(x: Value) -> Value:
    power, remainder = _emit_exp_factors((x + x).clamp_min(-20).clamp_max(20))
    expm1_of_2x = power.multiply_add(remainder, power - 1)
    return (expm1_of_2x / (expm1_of_2x + 2)).call_intrinsic("copysign", x)


def _compute_scaled_erfc(t: float) -> float:
    x = 2 / t - 2
    return math.erfc(x) * math.exp(x * x) / t


def _emit_erfc(x: Value) -> Value:
    magnitude = x.call_intrinsic("fabs").clamp_max(9.35)  # The result underflows at 9.35.
    t = 2 / (magnitude + 2)
    power, remainder = _emit_negative_exp_factors(magnitude * magnitude)
    tail = (
        power * (remainder * t * _emit_polynomial(t, _fit_polynomial(_compute_scaled_erfc, 9, 1 / 6, 1)))
    ).clamp_max(1)
    return (x < 0).select(2 - tail, tail)


def _emit_erf(x: Value) -> Value:
    """A rational minimax fit to erf(x) / x with relative error 3e-7, clamped because it exceeds 1 at |x| = 3.8."""
    x = x.clamp_min(-3.8).clamp_max(3.8)
    square = x * x
    numerator = _emit_polynomial(square, [0.0002975848, 0.008312161, 0.06664317, 0.30854407, 1.1283789])
    denominator = _emit_polynomial(square, [1.744083e-05, 0.0020942236, 0.024206437, 0.16135633, 0.6067654, 1])
    return (x * numerator / denominator).clamp_min(-1).clamp_max(1)


def _compute_atanh_over_x(square: float) -> float:
    return 2 * math.atanh(math.sqrt(square)) / math.sqrt(square)


def _emit_log(x: Value) -> Value:
    """With x = m * 2^e and m near 1, log(m) = 2 atanh((m - 1) / (m + 1))."""
    bits = x.convert("bitcast", "i32")
    exponent = (bits - int(np.float32(math.sqrt(0.5)).view(np.int32))) >> 23
    mantissa = (bits - (exponent << 23)).convert("bitcast", "float")
    ratio = (mantissa - 1) / (mantissa + 1)
    mantissa_log = ratio * _emit_polynomial(ratio * ratio, _fit_polynomial(_compute_atanh_over_x, 3, 0, 0.03))
    result = exponent.convert("sitofp", "float").multiply_add(math.log(2), mantissa_log)
    special = x.compare("==", 0).select(x.create_constant(-math.inf), (x < 0).select(x.create_constant(math.nan), x))
    return ((x > 0) & (x < math.inf)).select(result, special)


def _emit_log1p(x: Value) -> Value:
    """The factor x / (rounded - 1) corrects the rounding of 1 + x."""
    rounded = x + 1
    return (rounded.compare("==", 1) | rounded.compare("==", math.inf)).select(
        x, _emit_log(rounded) * (x / (rounded - 1))
    )


def _emit_log1p_of_fraction(x: Value) -> Value:
    """For x from 0 to 1, log(1 + x) = 2 atanh(x / (2 + x)) needs no exponent."""
    ratio = x / (x + 2)
    return ratio * _emit_polynomial(ratio * ratio, _fit_polynomial(_compute_atanh_over_x, 4, 0, 1 / 9))


def _emit_fraction(x: Value) -> Value:
    return x - x.call_intrinsic("rint")


def _emit_range_reduction(x: Value) -> Value:
    """Return x / 2 pi modulo 1, as doubles. Each 28-bit piece of `_INVERSE_TAU` has an exact product with x."""
    first, second, *other_pieces = (
        (_INVERSE_TAU >> 28 * (6 - i) & (1 << 28) - 1) * 2.0 ** (-28 * i - 30) for i in range(7)
    )
    x64, is_large = x.convert("fpext", "double"), x.call_intrinsic("fabs") > 1 << 16
    periods = Variable(_emit_fraction(x64 * first) + x64 * second)
    with x.emitter.when(is_large.any()):
        exact = _emit_fraction(x64 * first)
        for piece in (second, *other_pieces):
            exact = _emit_fraction(exact + _emit_fraction(x64 * piece))
        periods.value = is_large.select(exact, periods.value)
    return periods.value


def _compute_sin_over_periods(square: float) -> float:
    return math.sin(math.tau * math.sqrt(square)) / math.sqrt(square)


def _emit_sin_of_periods(periods: Value) -> Value:
    """Return sin(2 pi periods), for |periods| < 0.75."""
    half_periods = (periods + periods).call_intrinsic("rint")
    remainder = half_periods.multiply_add(-0.5, periods).convert("fptrunc", "float")
    sine = (
        (remainder * _emit_polynomial(remainder * remainder, _fit_polynomial(_compute_sin_over_periods, 5, 0, 1 / 16)))
        .clamp_min(-1)
        .clamp_max(1)
    )
    return half_periods.convert("fptrunc", "float").compare("==", 0).select(sine, -sine)


def _propagate_nan(function: Callable[[Value, Value], Value]) -> Callable[[Value, Value], Value]:
    return lambda x, y: y.compare("!=", y).select(y, function(x, y))


def _create_comparison(relation: str) -> Callable[[Value, Value], Value]:
    return lambda x, y: x.compare(relation, y)


def _emit_cast(x: Value, dtype: str) -> Value:
    """Convert `x` to `dtype` as the Cast layer does. An i8 is unsigned."""
    source, target = x.type.element, LLVM_ELEMENT_TYPES[dtype]
    is_unsigned = source in ("i1", "i8")
    if dtype == "bool":
        return x.compare("!=", 0)
    if source == target:
        return x
    if target == "float":
        return x.convert("uitofp" if is_unsigned else "sitofp", target)
    if source == "float":
        integer = x.convert("fptosi", "i64" if target == "i64" else "i32")
        bound = 2 ** (8 * ELEMENT_BYTES[integer.type.element] - 1)
        integer = (x.call_intrinsic("fabs") < bound).select(integer, -bound)
        if ELEMENT_BYTES[target] < 4:
            integer = integer.clamp_min(np.iinfo(dtype).min).clamp_max(np.iinfo(dtype).max)
        return _emit_cast(integer, dtype)
    is_narrowing = ELEMENT_BYTES[target] < ELEMENT_BYTES.get(source, 0)
    return x.convert("trunc" if is_narrowing else "zext" if is_unsigned else "sext", target)


class VectorFunction(NamedTuple):
    emit: Callable[..., Value]
    cycles: float = 0.5
    """The approximate cost of one vector."""


FUNCTIONS = {
    "add": VectorFunction(operator.add),
    "subtract": VectorFunction(operator.sub),
    "multiply": VectorFunction(operator.mul),
    "divide": VectorFunction(operator.truediv, 3),
    "maximum": VectorFunction(_propagate_nan(Value.clamp_min), 1),
    "minimum": VectorFunction(_propagate_nan(Value.clamp_max), 1),
    "prelu": VectorFunction(lambda x, slope: (x < 0).select(x * slope, x), 1),
    "prelu_by_abs": VectorFunction(
        lambda x, slope: (x - x.call_intrinsic("fabs")).multiply_add(slope, x.clamp_min(0)), 2
    ),
    "negative": VectorFunction(operator.neg),
    "abs": VectorFunction(lambda x: x.call_intrinsic("fabs")),
    "square": VectorFunction(lambda x: x * x),
    "sqrt": VectorFunction(lambda x: x.call_intrinsic("sqrt"), 5),
    "rsqrt": VectorFunction(lambda x: 1 / x.call_intrinsic("sqrt"), 8),
    "exp": VectorFunction(_emit_exp, 7),
    "expm1": VectorFunction(_emit_expm1, 7),
    "log": VectorFunction(_emit_log, 9),
    "log1p": VectorFunction(_emit_log1p, 13),
    "tanh": VectorFunction(_emit_tanh, 8),
    "sigmoid": VectorFunction(lambda x: 1 / _emit_sigmoid_denominator(x), 6),
    "erf": VectorFunction(_emit_erf, 9),
    "erfc": VectorFunction(_emit_erfc, 15),
    "sin": VectorFunction(lambda x: x.compare("==", 0).select(x, _emit_sin_of_periods(_emit_range_reduction(x))), 18),
    "cos": VectorFunction(lambda x: _emit_sin_of_periods(0.25 - _emit_range_reduction(x).call_intrinsic("fabs")), 18),
    "sign": VectorFunction(
        lambda x: (x > 0).select(x.create_constant(1), (x < 0).select(x.create_constant(-1), x + 0)), 2
    ),
    "is_nan": VectorFunction(lambda x: x.compare("!=", x)),
    "is_inf": VectorFunction(lambda x: x.call_intrinsic("fabs").compare("==", math.inf)),
    "is_finite": VectorFunction(lambda x: x.call_intrinsic("fabs") < math.inf),
    "floor": VectorFunction(lambda x: x.call_intrinsic("floor")),
    "ceil": VectorFunction(lambda x: x.call_intrinsic("ceil")),
    "round": VectorFunction(lambda x: x.call_intrinsic("rint")),
    "equal": VectorFunction(_create_comparison("==")),
    "not_equal": VectorFunction(_create_comparison("!=")),
    "less": VectorFunction(_create_comparison("<")),
    "less_equal": VectorFunction(_create_comparison("<=")),
    "greater": VectorFunction(_create_comparison(">")),
    "greater_equal": VectorFunction(_create_comparison(">=")),
    "and": VectorFunction(operator.and_),
    "or": VectorFunction(operator.or_),
    "not": VectorFunction(operator.invert),
    "right_shift": VectorFunction(
        lambda x, count: x >> count.clamp_min(0).clamp_max(8 * ELEMENT_BYTES[x.type.element] - 1), 1
    ),
    "select": VectorFunction(Value.select),
    # These are not functions of the Elementwise layer: `passes.peephole` selects them.
    **{f"to_{dtype}": VectorFunction(partial(_emit_cast, dtype=dtype)) for dtype in LLVM_ELEMENT_TYPES},
    "at_least": VectorFunction(Value.clamp_min),
    "at_most": VectorFunction(Value.clamp_max),
    "log1p_of_fraction": VectorFunction(_emit_log1p_of_fraction, 4),
    "swish": VectorFunction(lambda x: x / _emit_sigmoid_denominator(x), 6),
}
ANY_DTYPE_FUNCTIONS = {"equal", "not_equal", "select", "and", "or", "not"}
SIGNED_INTEGER_FUNCTIONS = {
    *("add", "subtract", "multiply", "negative", "square", "maximum", "minimum", "right_shift"),
    *("less", "less_equal", "greater", "greater_equal"),
}
