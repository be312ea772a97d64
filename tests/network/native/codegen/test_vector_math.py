"""Tests the vector functions against the layers' float64 results, from the smallest floats to NaN and infinity."""

import itertools

import numpy as np
import pytest

from tests.network.native.builders import build_test_network, run_native, run_numpy
from tfparser.network.backends.native.codegen import vector_math
from tfparser.network.layers.math.elementwise import FUNCTIONS
from tfparser.network.layers.math.reduction import ArgReduce, Reduce
from tfparser.network.layers.nn.softmax import Softmax

FLOAT = np.finfo(np.float32)
SPECIAL = np.float32([np.nan, np.inf, -np.inf, 0, -0.0, 1, -1, 0.5, 1.5, -2.5, FLOAT.max, FLOAT.min, 2**24 + 2])
RELATIVE_ERROR = 1e-6
TAIL_RELATIVE_ERRORS = {"erfc": 2e-5, "sigmoid": 1e-5}
"""These lose accuracy in their tails, where the rounding of the exponent dominates."""
UNDERFLOW = 2 * FLOAT.smallest_normal
"""Denormals are flushed to zero."""
FLOAT_FUNCTIONS = [name for name in vector_math.FUNCTIONS if name in FUNCTIONS and "f" in FUNCTIONS[name].kinds]


def assert_accurate(actual, expected, relative_error=RELATIVE_ERROR):
    with np.errstate(over="ignore"):
        np.testing.assert_allclose(actual, expected.astype(actual.dtype), rtol=relative_error, atol=UNDERFLOW)


def sample_full_range():
    magnitudes = np.geomspace(1e-37, 3e38, 20_001)
    return np.concatenate(
        [SPECIAL, magnitudes, -magnitudes, np.linspace(-110, 110, 40_001), np.linspace(-2, 2, 20_001)], dtype="f"
    )


def evaluate_in_float64(name, *inputs):
    with np.errstate(all="ignore"):
        return FUNCTIONS[name].evaluate(*[x.astype(np.float64) for x in inputs])


@pytest.mark.parametrize("name", [name for name in FLOAT_FUNCTIONS if FUNCTIONS[name].arity == 1])
def test_unary_function_is_accurate(rng, name):
    network, inputs = build_test_network(
        lambda builder: builder.apply(name, builder.add_feed(sample_full_range())), rng
    )
    (actual,), _ = run_native(network, inputs)
    assert_accurate(actual, evaluate_in_float64(name, *inputs), TAIL_RELATIVE_ERRORS.get(name, RELATIVE_ERROR))


@pytest.mark.parametrize("is_constant", [False, True])
@pytest.mark.parametrize("name", [name for name in FLOAT_FUNCTIONS if FUNCTIONS[name].arity == 2])
def test_binary_function_of_special_values(rng, name, is_constant):
    x, y = np.float32(list(itertools.product(SPECIAL, SPECIAL))).T.copy()
    network, inputs = build_test_network(
        lambda builder: builder.apply(name, builder.add_feed(x), y if is_constant else builder.add_feed(y)), rng
    )
    (actual,), _ = run_native(network, inputs)
    assert_accurate(actual, *run_numpy(network, inputs))  # In float32, as x - abs(x) is meant to overflow.


def test_swish(rng):
    def build(builder):
        x = builder.add_feed(sample_full_range())
        return builder.times(x, builder.apply("sigmoid", x))

    network, (x,) = build_test_network(build, rng)
    (actual,), _ = run_native(network, [x])
    is_normal = ~((x < -87) & (x > -104))  # Here the sigmoid is a denormal.
    with np.errstate(invalid="ignore"):
        assert_accurate(
            actual[is_normal], (x * evaluate_in_float64("sigmoid", x))[is_normal], TAIL_RELATIVE_ERRORS["sigmoid"]
        )


@pytest.mark.parametrize("exponent", [2, -3, 0.5, 2.4, -1.5])
def test_constant_power_is_accurate(rng, exponent):
    x = np.concatenate([SPECIAL, np.linspace(-50, 50, 1001)], dtype="f")
    network, inputs = build_test_network(lambda builder: builder.apply("power", builder.add_feed(x), exponent), rng)
    (actual,), _ = run_native(network, inputs)
    assert_accurate(actual, evaluate_in_float64("power", x, np.float32(exponent)), 1e-5)


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize(
    "layer", [*map(Reduce, ("sum", "prod", "max", "min")), *map(ArgReduce, ("max", "min"))], ids=str
)
def test_reductions_of_special_values(rng, layer, axis):
    rows = np.float32(list(itertools.product([np.nan, np.inf, -np.inf, 0, 2], repeat=3)))
    x = np.repeat(rows, 3, axis=1)
    network, inputs = build_test_network(
        lambda builder: builder.add(layer, builder.add_feed(x if axis else x.T.copy()), axis), rng
    )
    np.testing.assert_array_equal(run_native(network, inputs)[0], run_numpy(network, inputs))


@pytest.mark.parametrize("log", [False, True])
def test_softmax_of_special_values(rng, log):
    x = np.float32(list(itertools.product([np.nan, np.inf, -np.inf, 0, -1e9, 1e9], repeat=3)))
    network, inputs = build_test_network(lambda builder: builder.add(Softmax(log), builder.add_feed(x)), rng)
    assert_accurate(run_native(network, inputs)[0][0], run_numpy(network, inputs)[0])


def test_gelu_keeps_relative_accuracy_in_negative_tail(rng):
    x = np.concatenate([[-1e30, -1e9, 1e9, 1e30], np.linspace(-12, 12, 1001)], dtype="f")

    def build_gelu(builder):
        fed_x = builder.add_feed(x)
        return builder.times(builder.times(fed_x, 0.5), builder.apply("erfc", builder.times(fed_x, -(0.5**0.5))))

    (actual,), _ = run_native(*build_test_network(build_gelu, rng))
    assert_accurate(
        actual, x / 2 * evaluate_in_float64("erfc", x * np.float32(-(0.5**0.5))), TAIL_RELATIVE_ERRORS["erfc"]
    )


@pytest.mark.parametrize(
    ("name", "low", "high"),
    [("sin", -1, 1), ("cos", -1, 1), ("tanh", -1, 1), ("erf", -1, 1), ("erfc", 0, 2), ("sigmoid", 0, 1)],
)
def test_bounded_function_attains_but_never_exceeds_its_bounds(rng, name, low, high):
    near_extrema = np.arange(-8, 9)[:, None] * np.pi / 2 + np.linspace(-1e-3, 1e-3, 2001)
    x = np.concatenate([sample_full_range(), near_extrema.ravel()], dtype="f")
    (actual,), _ = run_native(*build_test_network(lambda builder: builder.apply(name, builder.add_feed(x)), rng))
    assert (np.nanmin(actual), np.nanmax(actual)) == (low, high)


@pytest.mark.parametrize(
    "name", ["sin", "cos", "tanh", "sigmoid", "erf", "erfc", "exp", "expm1", "log", "log1p", "sqrt", "rsqrt", "sign"]
)
def test_function_of_signed_zero_is_bit_exact(rng, name):
    x = np.float32([0.0, -0.0] * 8)
    (actual,), _ = run_native(*build_test_network(lambda builder: builder.apply(name, builder.add_feed(x)), rng))
    assert actual.tobytes() == evaluate_in_float64(name, x).astype(np.float32).tobytes()


@pytest.mark.parametrize("exponent", [0.5, 1.5, 2.5])
def test_half_integer_power_of_perfect_square_is_exact(rng, exponent):
    roots = np.arange(24, dtype=np.float32)
    (actual,), _ = run_native(
        *build_test_network(lambda builder: builder.apply("power", builder.add_feed(roots**2), exponent), rng)
    )
    np.testing.assert_array_equal(actual, roots ** int(2 * exponent))
