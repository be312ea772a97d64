import numpy as np
import pytest

from tests.handlers.raw_ops import add_raw_op
from tests.reference import (
    assert_refused,
    choose_one,
    compare_with_tensorflow,
    covers,
    repeat_with_seeds,
    sample_array,
    tf,
)

FLOAT_DTYPES = [np.float32, np.float64, np.float16, tf.bfloat16.as_numpy_dtype]
EDGE_VALUES = [0, 0.5, -0.5, 1, -1, 1.5, 2.5, -2, 30, -30, np.inf, -np.inf, np.nan]
STATIC_AND_UNRANKED = ("static", "unranked")


def create_graph_function(names):
    return lambda *inputs: [add_raw_op(name, *inputs) for name in names]


def sample_broadcastable_shapes(rng):
    shape = rng.integers(1, 5, rng.integers(4)).tolist()
    return [[choose_one(rng, size, size, 1) for size in shape[rng.integers(len(shape) + 1) :]] for _ in range(2)]


FLOAT_AND_COMPLEX_OPS = [
    "Neg",
    "Abs",
    "Sign",
    "Square",
    "Sqrt",
    "Rsqrt",
    "Exp",
    "Expm1",
    "Log",
    "Log1p",
    "Reciprocal",
    "Inv",
    "Sin",
    "Cos",
    "Tan",
    "Sinh",
    "Cosh",
    "Tanh",
    "Sigmoid",
]
INVERSE_OPS = ["Asin", "Acos", "Atan", "Asinh", "Acosh", "Atanh"]
REAL_OPS = ["Floor", "Ceil", "Round", "Rint", "IsFinite", "IsInf", "IsNan", "Erf", "Erfc", "Lgamma", "Digamma"]
ACTIVATIONS = ["Relu", "Relu6", "LeakyRelu", "Elu", "Selu", "Softplus", "Softsign"]
NO_HALF_PRECISION_OPS = ["Rint", "Erfc", "Lgamma", "Digamma"]
SPECIAL_FUNCTION_OPS = ["Erfinv", "Ndtri", "BesselI0", "BesselI0e", "BesselI1", "BesselI1e"]


@covers(*FLOAT_AND_COMPLEX_OPS, *INVERSE_OPS, *REAL_OPS, *ACTIVATIONS)
@pytest.mark.parametrize("dtype", FLOAT_DTYPES)
def test_unary_float_ops(rng, dtype):
    names = [
        name
        for name in FLOAT_AND_COMPLEX_OPS + INVERSE_OPS + REAL_OPS + ACTIVATIONS
        if dtype in FLOAT_DTYPES[:2] or name not in NO_HALF_PRECISION_OPS
    ]
    compare_with_tensorflow(create_graph_function(names), sample_array(rng, (5, 7), dtype), shapes=["dynamic"])


@covers(*FLOAT_AND_COMPLEX_OPS, *INVERSE_OPS, *REAL_OPS, *ACTIVATIONS)
def test_unary_ops_on_ties_infinities_and_nan():
    compare_with_tensorflow(
        create_graph_function(FLOAT_AND_COMPLEX_OPS + INVERSE_OPS + REAL_OPS + ACTIVATIONS),
        np.array(EDGE_VALUES, np.float32),
        shapes=["static"],
    )


@covers(*SPECIAL_FUNCTION_OPS)
def test_unary_special_functions(rng):
    compare_with_tensorflow(
        create_graph_function(SPECIAL_FUNCTION_OPS),
        rng.uniform(-1.2, 1.2, 30).astype(np.float32),
        shapes=STATIC_AND_UNRANKED,
    )


@covers("Softplus", "Sigmoid", "Elu")
def test_activations_stay_finite():
    compare_with_tensorflow(
        create_graph_function(["Softplus", "Sigmoid", "Elu", "Selu"]), np.float32([-1000, 1000]), shapes=["static"]
    )


@covers("ComplexAbs", "Real", "Imag", "Angle", "Conj", "Complex")
@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
def test_complex_functions(rng, dtype):
    def build_graph(z):
        parts = [tf.abs(z), tf.math.real(z), tf.math.imag(z), tf.math.angle(z), tf.math.conj(z)]
        return (
            parts,
            tf.complex(parts[0], parts[2][0]),
            create_graph_function([name for name in FLOAT_AND_COMPLEX_OPS + INVERSE_OPS if name != "Abs"])(z),
        )

    compare_with_tensorflow(build_graph, sample_array(rng, (3, 4), dtype), shapes=STATIC_AND_UNRANKED)


@covers("Invert", "Relu", "Sign")
@pytest.mark.parametrize("dtype", [np.int8, np.int32, np.int64])
def test_unary_integer_ops(rng, dtype):
    compare_with_tensorflow(
        create_graph_function(["Neg", "Abs", "Sign", "Square", "Invert", "Relu", "Relu6"]),
        sample_array(rng, 9, dtype),
        shapes=["dynamic"],
    )


ARITHMETIC = [
    "Add",
    "AddV2",
    "Sub",
    "Mul",
    "Div",
    "Maximum",
    "Minimum",
    "SquaredDifference",
    "FloorDiv",
    "FloorMod",
    "TruncateDiv",
]
COMPARISONS = ["Equal", "NotEqual", "Less", "LessEqual", "Greater", "GreaterEqual"]
BINARY_FLOAT_OPS = ["RealDiv", "Pow", "Atan2", "DivNoNan", "MulNoNan", "Xdivy", "Xlogy", "Xlog1py"]
REMAINDERS = ["Mod", "TruncateMod"]
BITWISE = ["BitwiseAnd", "BitwiseOr", "BitwiseXor", "LeftShift", "RightShift"]


@covers(*ARITHMETIC, *COMPARISONS, *BINARY_FLOAT_OPS, *REMAINDERS, "NextAfter")
@repeat_with_seeds(6)
def test_binary_float_ops(rng):
    dtype = choose_one(rng, np.float32, np.float32, np.float64)
    inputs = [sample_array(rng, shape, dtype) for shape in sample_broadcastable_shapes(rng)]
    compare_with_tensorflow(
        create_graph_function([*ARITHMETIC, *COMPARISONS, *BINARY_FLOAT_OPS, *REMAINDERS, "NextAfter"]),
        *inputs,
        shapes=STATIC_AND_UNRANKED,
    )


@covers(*ARITHMETIC, *COMPARISONS, *BINARY_FLOAT_OPS)
def test_binary_ops_on_edge_values():
    x = np.array(EDGE_VALUES, np.float32)
    compare_with_tensorflow(
        create_graph_function(ARITHMETIC + COMPARISONS + BINARY_FLOAT_OPS + REMAINDERS),
        x[:, None],
        x,
        shapes=["static"],
    )


@covers("SquaredDifference", "Pow", "DivNoNan")
def test_binary_complex_ops(rng):
    names = [
        "AddV2",
        "Sub",
        "Mul",
        "Div",
        "Pow",
        "SquaredDifference",
        "DivNoNan",
        "MulNoNan",
        "Xdivy",
        "Xlogy",
        "Equal",
        "SigmoidGrad",
        "TanhGrad",
    ]
    compare_with_tensorflow(
        create_graph_function(names),
        sample_array(rng, 6, np.complex64),
        sample_array(rng, 6, np.complex64),
        shapes=["static"],
    )


@covers(*ARITHMETIC, *COMPARISONS, *REMAINDERS, *BITWISE, "Pow")
@repeat_with_seeds(4)
def test_binary_integer_ops(rng):
    dtype = choose_one(rng, np.int32, np.int64)
    x, y = [sample_array(rng, shape, dtype) * 7 for shape in sample_broadcastable_shapes(rng)]

    def build_graph(x, y):
        return create_graph_function(ARITHMETIC + COMPARISONS + REMAINDERS + BITWISE)(x, y), tf.pow(x, tf.abs(y) % 5)

    compare_with_tensorflow(build_graph, x, y + 1, shapes=STATIC_AND_UNRANKED)


@pytest.mark.parametrize("name", ["Div", "FloorDiv", "FloorMod", "Mod", "TruncateDiv"])
def test_integer_division_by_zero_is_refused(name):
    assert_refused(create_graph_function([name]), np.int32([4, 5]), np.int32([2, 0]), match="division by zero")


def test_negative_integer_power_is_refused():
    assert_refused(tf.pow, np.int32([4]), np.int32([-1]), match="negative")


@covers("LogicalAnd", "LogicalOr", "LogicalNot")
def test_logical_ops(rng):
    compare_with_tensorflow(
        lambda x, y: [x & y, x | y, ~x], sample_array(rng, (4, 1), bool), sample_array(rng, 5, bool)
    )


@covers("Igamma", "Igammac", "Zeta", "Betainc", "Polygamma")
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_special_functions_inside_and_outside_their_domains(dtype):
    def build_graph(a, x):
        a, x = a + 0 * x, x + 0 * a
        polygamma = tf.math.polygamma(tf.abs(tf.round(a)), tf.abs(x) + 0.5)
        return create_graph_function(["Igamma", "Igammac", "Zeta"])(a, x), tf.math.betainc(a, a * a, x), polygamma

    values = np.array([-1.5, 0, 0.3, 1, 2, 3.5], dtype)
    compare_with_tensorflow(build_graph, values[:, None], values, shapes=["static"])


@covers("AddN", "AccumulateNV2", "ApproximateEqual", "ReluGrad", "SigmoidGrad", "TanhGrad")
def test_ops_without_broadcasting(rng):
    def build_graph(x, y):
        sums = tf.add_n([x, y, x]), add_raw_op("AccumulateNV2", [x, y], shape=[2, 3])
        return (
            sums,
            add_raw_op("ApproximateEqual", x, y, tolerance=0.7),
            create_graph_function(["ReluGrad", "SigmoidGrad", "TanhGrad"])(x, y),
        )

    compare_with_tensorflow(build_graph, sample_array(rng, (2, 3)), sample_array(rng, (2, 3)))
    assert_refused(lambda x, y: tf.add_n([x, y]), sample_array(rng, (2, 3)), sample_array(rng, 3), match="must agree")


@covers("Equal", "NotEqual")
@pytest.mark.parametrize("shape", [(2, 3), (3,), (), (2,)])
def test_equality_without_incompatible_shape_error(rng, shape):
    def build_graph(x, y):
        return [add_raw_op(name, x, y, incompatible_shape_error=False) for name in ("Equal", "NotEqual")]

    compare_with_tensorflow(
        build_graph, sample_array(rng, (2, 3), np.int32) % 2, sample_array(rng, shape, np.int32) % 2
    )


@covers("Select", "SelectV2", "ClipByValue")
@pytest.mark.parametrize("condition", [(), (3,), (3, 3)])
def test_select_and_clip(rng, condition):
    def build_graph(condition, x, y):
        return (
            create_graph_function(["Select", "SelectV2"])(condition, x, y),
            add_raw_op("ClipByValue", x, y, -y),
            add_raw_op("ClipByValue", x, -0.5, 0.5),
        )

    compare_with_tensorflow(
        build_graph, sample_array(rng, condition, bool), sample_array(rng, (3, 3)), sample_array(rng, (3, 3))
    )


@covers("Add", "Equal", "SelectV2")
def test_strings_join_compare_and_select():
    words = np.array([b"a", b"", b"b\0"], object)
    compare_with_tensorflow(
        lambda x, y: [x + y, tf.equal(x, y), tf.where(tf.equal(x, y), "same", x)], words, words[2:].reshape(())
    )


@covers("Cast")
@pytest.mark.parametrize("source", [*FLOAT_DTYPES, np.int64, np.uint8, bool, np.complex128])
def test_cast(rng, source):
    def build_graph(x):
        targets = [*FLOAT_DTYPES, np.int32, np.int8, bool, np.complex64]
        return [add_raw_op("Cast", x, DstT=target) for target in targets], [
            add_raw_op("Cast", x, DstT=target, Truncate=True) for target in FLOAT_DTYPES
        ]

    compare_with_tensorflow(build_graph, sample_array(rng, 20, source), shapes=["static"], tolerance=1e-12)


@covers("ToBool")
@pytest.mark.parametrize(
    "x", [np.float32(0), np.int32(3), np.zeros(2), np.zeros((2, 0)), np.array(b"", object)], ids=repr
)
def test_to_bool(x):
    compare_with_tensorflow(create_graph_function(["ToBool"]), np.asarray(x))
