"""Arithmetic, comparisons, selection and casts."""

from collections.abc import Callable
from functools import reduce

from ...importer.grappler import add_division, add_power
from ...importer.registry import handles
from ...network.graph.dtypes import FLOAT32, DType, get_dtype_kind
from ...network.graph.ir import Slot
from ...network.graph.tensor_info import Shape, merge_shapes
from ...network.layers.builder import Builder
from ...network.layers.functions import FUNCTIONS, SIGNIFICANT_BITS, get_real_dtype
from ...network.layers.math.broadcasting import CheckSameShape, EqualAnyShape, SelectRows, ToBool
from ...network.support.errors import require
from ..formulas import Term, wrap_terms

_FUNCTION_NAMES_BY_OP = """
    Add:add AddV2:add Sub:subtract Mul:multiply Maximum:maximum Minimum:minimum
    TruncateDiv:truncate_divide Mod:truncate_modulo TruncateMod:truncate_modulo FloorMod:floor_modulo
    Neg:negative Abs:abs Sign:sign Square:square Sqrt:sqrt Rsqrt:rsqrt Exp:exp Expm1:expm1 Log:log Log1p:log1p
    Floor:floor Ceil:ceil Round:round Rint:round NextAfter:next_after IsFinite:is_finite IsInf:is_inf IsNan:is_nan
    Sin:sin Cos:cos Tan:tan Asin:asin Acos:acos Atan:atan Atan2:atan2
    Sinh:sinh Cosh:cosh Tanh:tanh Asinh:asinh Acosh:acosh Atanh:atanh Sigmoid:sigmoid
    Less:less LessEqual:less_equal Greater:greater GreaterEqual:greater_equal
    LogicalAnd:and LogicalOr:or LogicalNot:not SelectV2:select
    BitwiseAnd:bitwise_and BitwiseOr:bitwise_or BitwiseXor:bitwise_xor Invert:bitwise_not
    LeftShift:left_shift RightShift:right_shift
    Complex:complex ComplexAbs:abs Real:real Imag:imaginary Angle:angle Conj:conjugate
    Erf:erf Erfc:erfc Erfinv:erfinv Ndtri:ndtri Lgamma:lgamma Digamma:digamma Polygamma:polygamma
    Igamma:igamma Igammac:igammac Betainc:betainc Zeta:zeta BesselI0:i0 BesselI0e:i0e BesselI1:i1 BesselI1e:i1e
"""
"""`Op:function` for each op that is equivalent to one entry of `FUNCTIONS`."""


def _create_function_handler(function: str) -> Callable[..., Slot]:
    def parse_unary_op(builder: Builder, x: Slot) -> Slot:
        return builder.apply(function, x)

    def parse_binary_op(builder: Builder, x: Slot, y: Slot) -> Slot:
        return builder.apply(function, x, y)

    def parse_ternary_op(builder: Builder, x: Slot, y: Slot, z: Slot) -> Slot:
        return builder.apply(function, x, y, z)

    return (parse_unary_op, parse_binary_op, parse_ternary_op)[FUNCTIONS[function].arity - 1]


for _op, _function in (entry.split(":") for entry in _FUNCTION_NAMES_BY_OP.split()):
    handles(_op)(_create_function_handler(_function))


@handles("Div")
def parse_div(builder: Builder, x: Slot, y: Slot) -> Slot:
    return builder.apply("truncate_divide", x, y) if x.info.dtype.kind in "iu" else add_division(builder, x, y)


@handles("RealDiv")
def parse_real_div(builder: Builder, x: Slot, y: Slot) -> Slot:
    return add_division(builder, x, y)


@handles("Pow")
def parse_pow(builder: Builder, x: Slot, y: Slot) -> Slot:
    return add_power(builder, x, y)


@handles("FloorDiv")
def parse_floor_div(builder: Builder, x: Slot, y: Slot) -> Slot:
    if x.info.dtype.kind in "iu":
        return builder.apply("floor_divide", x, y)
    return builder.apply("floor", builder.divide(x, y))


@handles("Reciprocal", "Inv")
def parse_reciprocal(builder: Builder, x: Slot) -> Slot:
    return builder.divide(1, x)


@handles("SquaredDifference")
def parse_squared_difference(builder: Builder, x: Slot, y: Slot) -> Slot:
    difference = builder.minus(x, y)
    if x.info.dtype.kind == "c":
        return builder.times(builder.apply("conjugate", difference), difference)
    return builder.apply("square", difference)


def _mask_where_zero(builder: Builder, operand: Slot, result: Slot) -> Slot:
    """Return 0 where `operand` is 0, and `result` elsewhere."""
    return builder.apply("select", builder.apply("equal", operand, 0), 0, result)


@handles("DivNoNan")
def parse_div_no_nan(builder: Builder, x: Slot, y: Slot) -> Slot:
    return _mask_where_zero(builder, y, builder.divide(x, y))


@handles("MulNoNan")
def parse_mul_no_nan(builder: Builder, x: Slot, y: Slot) -> Slot:
    return _mask_where_zero(builder, y, builder.times(x, y))


@handles("Xdivy")
def parse_xdivy(builder: Builder, x: Slot, y: Slot) -> Slot:
    return _mask_where_zero(builder, x, add_division(builder, x, y))


@handles("Xlogy")
def parse_xlogy(builder: Builder, x: Slot, y: Slot) -> Slot:
    return _mask_where_zero(builder, x, builder.times(x, builder.apply("log", y)))


@handles("Xlog1py")
def parse_xlog1py(builder: Builder, x: Slot, y: Slot) -> Slot:
    return _mask_where_zero(builder, x, builder.times(x, builder.apply("log1p", y)))


@handles("AddN")
def parse_add_n(builder: Builder, *inputs: Slot) -> Slot:
    require(inputs, "it must have at least one input")
    return reduce(lambda total, x: builder.plus(total, builder.add(CheckSameShape(), x, total)), inputs)


@handles("AccumulateNV2")
def parse_accumulate_n_v2(builder: Builder, *inputs: Slot, shape: Shape | None) -> Slot:
    total = parse_add_n(builder, *inputs)
    merge_shapes(shape, total.info.shape, "the declared shape and that of the inputs")
    return total


@handles("Equal")
def parse_equal(builder: Builder, x: Slot, y: Slot, *, incompatible_shape_error: bool = True) -> Slot:
    if incompatible_shape_error:
        return builder.apply("equal", x, y)
    return builder.add(EqualAnyShape(negated=False), x, y)


@handles("NotEqual")
def parse_not_equal(builder: Builder, x: Slot, y: Slot, *, incompatible_shape_error: bool = True) -> Slot:
    if incompatible_shape_error:
        return builder.apply("not_equal", x, y)
    return builder.add(EqualAnyShape(negated=True), x, y)


@handles("ApproximateEqual")
def parse_approximate_equal(builder: Builder, x: Slot, y: Slot, *, tolerance: float = 1e-5) -> Slot:
    difference = builder.minus(builder.add(CheckSameShape(), x, y), y)
    return builder.apply("less_equal", builder.apply("abs", difference), tolerance)


@handles("Select")
def parse_select(builder: Builder, condition: Slot, t: Slot, e: Slot) -> Slot:
    return builder.add(SelectRows(), condition, t, e)


@handles("ClipByValue")
def parse_clip_by_value(builder: Builder, t: Slot, clip_value_min: Slot, clip_value_max: Slot) -> Slot:
    return Term(builder, t).clip(clip_value_min, clip_value_max).slot


@handles("ToBool")
def parse_to_bool(builder: Builder, x: Slot) -> Slot:
    return builder.add(ToBool(), x)


@handles("Cast")
def parse_cast(builder: Builder, x: Slot, *, DstT: DType, Truncate: bool = False) -> Slot:
    """For a cast to bfloat16, TensorFlow applies `Truncate` only if `x` is float32."""
    if (
        Truncate
        and get_dtype_kind(x.info.dtype) in "fc"
        and (DstT.kind in "fc" or (x.info.dtype, get_dtype_kind(DstT)) == (FLOAT32, "f"))
    ):
        significant_bit_count = SIGNIFICANT_BITS[get_real_dtype(DstT).name]
        if x.info.dtype.kind == "c":
            parts = wrap_terms(builder, builder.apply("real", x), builder.apply("imaginary", x))
            x = builder.apply("complex", *[part.apply("chop", significant_bit_count).slot for part in parts])
        elif significant_bit_count < SIGNIFICANT_BITS[x.info.dtype.name]:
            x = builder.apply("chop", x, significant_bit_count)
    return builder.cast(x, DstT)
