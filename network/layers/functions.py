"""The table of elementwise functions. Its keys are the names that `Builder.apply` and Elementwise accept."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..frozen import frozen
from ..graph.dtypes import BOOL, Array, DType, get_compute_dtype
from ..graph.ir import RoundingEffect
from ..support.errors import require

FLOATS, INEXACT, INTEGERS, REALS, NUMBERS, ANY = "f", "fc", "iu", "iuf", "iufc", "biufcO"
SIGNIFICANT_BITS = {"bfloat16": 8, "float16": 11, "float32": 24, "float64": 53}


@frozen
class Function:
    arity: int
    kinds: str
    """The dtype kinds that the function accepts."""
    evaluate: Callable[..., Any]
    infer_dtype: Callable[[DType], DType] = lambda dtype: dtype
    """Maps the input dtype to the output dtype."""
    rounding_effect: RoundingEffect = RoundingEffect.AMPLIFIES
    is_comparison: bool = False


def _get_bool_dtype(_: DType) -> DType:
    return BOOL


def get_real_dtype(dtype: DType) -> DType:
    return np.empty(0, dtype).real.dtype


def get_complex_dtype(dtype: DType) -> DType:
    return np.result_type(get_compute_dtype(dtype), np.complex64)


def _wrap_scipy_function(name: str) -> Callable[..., Any]:
    """Return a wrapper of the function `name` in scipy.special."""

    def evaluate(*operands: Array) -> Any:
        import scipy.special  # Imported on first use, because it would slow start-up.

        return getattr(scipy.special, name)(*operands)

    return evaluate


def _compute_sigmoid(x: Array) -> Any:
    result = np.negative(x, out=np.empty(x.shape, x.dtype))
    np.exp(result, out=result)
    result += 1
    return np.divide(1, result, out=result)


def _compute_prelu(x: Array, slope: Array) -> Any:
    # np.where is several times slower than this form, and the two differ only if `slope` is not finite.
    if np.isfinite(slope).all():
        return np.maximum(x, 0) + np.minimum(x, 0) * slope
    return np.where(x >= 0, x, x * slope)


def _wrap_division(divide: Callable[[Array, Array], Any]) -> Callable[..., Any]:
    def evaluate(x: Array, y: Array) -> Any:
        require(y.dtype.kind == "f" or not x.size or y.all(), "integer division by zero")
        return divide(x, y)

    return evaluate


def _divide_truncating(x: Array, y: Array) -> Any:
    return np.trunc(x / y) if x.dtype.kind == "f" else (x - np.fmod(x, y)) // y


def _wrap_shift(shift: np.ufunc) -> Callable[..., Any]:
    return lambda x, count: shift(x, np.clip(count, 0, 8 * x.itemsize - 1))


def _create_complex(real: Array, imaginary: Array) -> Array:
    result = np.empty(np.broadcast_shapes(real.shape, imaginary.shape), get_complex_dtype(real.dtype))
    result.real, result.imag = real, imaginary
    return result


def _truncate_mantissa(x: Array, bit_count: Array) -> Any:
    """Truncate the mantissa of `x` to `bit_count` significant bits."""
    mantissa, exponent = np.frexp(x)
    return np.ldexp(np.trunc(mantissa * 2**bit_count) / 2**bit_count, exponent)


def _restrict_domain(is_in_domain: Callable[..., Any], function: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap `function` to return NaN, instead of scipy's limit value, where `is_in_domain` is false."""
    return lambda *operands: np.where(is_in_domain(*operands), function(*operands), np.nan)


def _is_positive(a: Array, _: Array) -> Any:
    return a > 0


_MASKS, _PROPAGATES = RoundingEffect.MASKS, RoundingEffect.PROPAGATES

FUNCTIONS: dict[str, Function] = {
    "add": Function(2, NUMBERS + "O", np.add, rounding_effect=_PROPAGATES),
    "subtract": Function(2, NUMBERS, np.subtract, rounding_effect=_PROPAGATES),
    "multiply": Function(2, NUMBERS, np.multiply, rounding_effect=_PROPAGATES),
    "divide": Function(2, INEXACT, np.divide, rounding_effect=_PROPAGATES),
    "maximum": Function(2, REALS, np.maximum, rounding_effect=_PROPAGATES),
    "minimum": Function(2, REALS, np.minimum, rounding_effect=_PROPAGATES),
    "power": Function(2, NUMBERS, np.power),
    "prelu": Function(2, FLOATS, _compute_prelu, rounding_effect=_PROPAGATES),
    "prelu_by_abs": Function(
        2, FLOATS, lambda x, slope: np.maximum(x, 0) + (x - np.abs(x)) * slope, rounding_effect=_PROPAGATES
    ),
    "negative": Function(1, NUMBERS, np.negative, rounding_effect=_PROPAGATES),
    "abs": Function(1, NUMBERS, np.abs, get_real_dtype, rounding_effect=_PROPAGATES),
    "square": Function(1, NUMBERS, np.square, rounding_effect=_PROPAGATES),
    "sqrt": Function(1, INEXACT, np.sqrt),
    "rsqrt": Function(1, INEXACT, lambda x: 1 / np.sqrt(x)),
    "exp": Function(1, INEXACT, np.exp, rounding_effect=_MASKS),
    "expm1": Function(1, INEXACT, np.expm1, rounding_effect=_MASKS),
    "log": Function(1, INEXACT, np.log),
    "log1p": Function(1, INEXACT, np.log1p),
    "tanh": Function(1, INEXACT, np.tanh, rounding_effect=_MASKS),
    "sigmoid": Function(1, INEXACT, _compute_sigmoid, rounding_effect=_MASKS),
    "erf": Function(1, FLOATS, _wrap_scipy_function("erf"), rounding_effect=_MASKS),
    "erfc": Function(1, FLOATS, _wrap_scipy_function("erfc"), rounding_effect=_MASKS),
    "floor": Function(1, REALS, np.floor),
    "ceil": Function(1, REALS, np.ceil),
    "round": Function(1, REALS, np.round),
    "equal": Function(2, ANY, np.equal, _get_bool_dtype, is_comparison=True),
    "not_equal": Function(2, ANY, np.not_equal, _get_bool_dtype, is_comparison=True),
    "less": Function(2, REALS, np.less, _get_bool_dtype, is_comparison=True),
    "less_equal": Function(2, REALS, np.less_equal, _get_bool_dtype, is_comparison=True),
    "greater": Function(2, REALS, np.greater, _get_bool_dtype, is_comparison=True),
    "greater_equal": Function(2, REALS, np.greater_equal, _get_bool_dtype, is_comparison=True),
    "and": Function(2, "b", np.logical_and),
    "or": Function(2, "b", np.logical_or),
    "not": Function(1, "b", np.logical_not),
    "select": Function(3, ANY, np.where, rounding_effect=_PROPAGATES),
    "floor_divide": Function(2, INTEGERS, _wrap_division(np.floor_divide)),
    "floor_modulo": Function(2, REALS, _wrap_division(np.mod)),
    "truncate_divide": Function(2, REALS, _wrap_division(_divide_truncating)),
    "truncate_modulo": Function(2, REALS, _wrap_division(np.fmod)),
    "chop": Function(2, FLOATS, _truncate_mantissa),
    "sign": Function(1, NUMBERS, np.sign),
    "next_after": Function(2, FLOATS, np.nextafter),
    "is_finite": Function(1, FLOATS, np.isfinite, _get_bool_dtype),
    "is_inf": Function(1, FLOATS, np.isinf, _get_bool_dtype),
    "is_nan": Function(1, FLOATS, np.isnan, _get_bool_dtype),
    **{name: Function(1, INEXACT, getattr(np, name)) for name in ("sin", "cos", "tan", "sinh", "cosh")},
    **{name: Function(1, INEXACT, getattr(np, name)) for name in ("asin", "acos", "atan", "asinh", "acosh", "atanh")},
    "atan2": Function(2, FLOATS, np.atan2),
    "bitwise_and": Function(2, INTEGERS, np.bitwise_and),
    "bitwise_or": Function(2, INTEGERS, np.bitwise_or),
    "bitwise_xor": Function(2, INTEGERS, np.bitwise_xor),
    "bitwise_not": Function(1, INTEGERS, np.invert),
    "left_shift": Function(2, INTEGERS, _wrap_shift(np.left_shift)),
    "right_shift": Function(2, INTEGERS, _wrap_shift(np.right_shift)),
    "complex": Function(2, FLOATS, _create_complex, get_complex_dtype),
    "real": Function(1, NUMBERS, np.real, get_real_dtype),
    "imaginary": Function(1, NUMBERS, lambda x: np.array(x.imag), get_real_dtype),
    "angle": Function(1, INEXACT, np.angle, get_real_dtype),
    "conjugate": Function(1, NUMBERS, np.conjugate),
    **{name: Function(1, FLOATS, _wrap_scipy_function(name)) for name in ("erfinv", "ndtri", "i0", "i0e", "i1", "i1e")},
    "lgamma": Function(1, FLOATS, lambda x: _wrap_scipy_function("gammaln")(np.where(np.isinf(x), np.inf, x))),
    "digamma": Function(1, FLOATS, lambda x: _wrap_scipy_function("psi")(np.where(x == 0, 0, x))),
    "polygamma": Function(
        2, FLOATS, _restrict_domain(lambda n, x: n == np.floor(n), _wrap_scipy_function("polygamma"))
    ),
    "igamma": Function(
        2,
        FLOATS,
        lambda a, x: np.where(x == 0, 0, _restrict_domain(_is_positive, _wrap_scipy_function("gammainc"))(a, x)),
    ),
    "igammac": Function(2, FLOATS, _restrict_domain(_is_positive, _wrap_scipy_function("gammaincc"))),
    "betainc": Function(
        3, FLOATS, _restrict_domain(lambda a, b, x: (a > 0) & (b > 0), _wrap_scipy_function("betainc"))
    ),
    "zeta": Function(
        2,
        FLOATS,
        _restrict_domain(lambda x, q: (q > 0) | (q % 1 != 0) | (x % 2 == 0) | (x == 1), _wrap_scipy_function("zeta")),
    ),
}
