"""Results that must equal TensorFlow's to the last bit: Grappler's rewrites, cancellation and casts."""

import ml_dtypes
import numpy as np
import pytest

import tfparser
from tests.reference import BACKENDS, run_tensorflow, tf, trace_graph

PIXELS = np.arange(1, 1025, dtype=np.float32)
FLOAT_DTYPES = [np.float16, ml_dtypes.bfloat16, np.float32, np.float64]
INTEGER_DTYPES = [np.uint8, np.int8, np.uint16, np.int16, np.uint32, np.int32, np.uint64, np.int64]


def assert_bit_exact(function, *arrays, declared_shapes="static", **load_options):
    # Grappler skips a graph of fewer than four nodes, and leaves some fetched nodes unchanged.
    graph_def, outputs = trace_graph(
        lambda *x: tf.nest.map_structure(tf.identity, function(*x)), *arrays, shapes=declared_shapes
    )
    feeds = {f"x{index}:0": x for index, x in enumerate(arrays)}
    expected_arrays = run_tensorflow(graph_def, feeds, outputs)
    for backend in BACKENDS:
        results = tfparser.load(graph_def, inputs=list(feeds), outputs=outputs, backend=backend, **load_options).run(
            feeds
        )
        for name, expected in zip(outputs, expected_arrays, strict=True):
            assert results[name].dtype == expected.dtype
            dtype = np.float32 if expected.dtype == ml_dtypes.bfloat16 else expected.dtype
            np.testing.assert_array_equal(results[name].astype(dtype), expected.astype(dtype), f"{backend}, {name}")


def to_bits(x):
    """Bitcast `x` to integers, which represents any consumer that is sensitive to the last bit."""
    return tf.bitcast(x, f"int{8 * x.dtype.size}")


@pytest.mark.parametrize("dtype", FLOAT_DTYPES)
@pytest.mark.parametrize("name", ["RealDiv", "Div", "Xdivy", "DivNoNan", "FloorDiv"])
def test_division_by_constant(name, dtype):
    assert_bit_exact(
        lambda x: to_bits(getattr(tf.raw_ops, name)(x=x, y=tf.constant(41, x.dtype))), PIXELS.astype(dtype)
    )


EXPRESSIONS = {
    "divide_multiply": lambda x: x / 255 * 255,
    "multiply_divide": lambda x: x * 3 / 7,
    "divide_twice": lambda x: x / 7 / 3,
    "three_factors": lambda x: x * 0.7 * 1.1 * 0.3,
    "add_subtract": lambda x: x * 0.3 + 1000.1 - 1000,
    "subtract_from_constant": lambda x: 0.7 - (x * 0.3 - 0.1),
    "subtract_twice": lambda x: 0.7 - (1000.1 - x * 0.3),
    "through_identity": lambda x: tf.identity(x / 41) * 41,
    "through_function": lambda x: tf.function(lambda y, z: y / z)(x, tf.constant(41.0)) * 41,
    "through_reshape": lambda x: tf.reshape(x / 41, [2, -1]) * 41,
    "shared_operand": lambda x: tf.maximum((y := x / 41) * 41, y),
    "constant_dividend": lambda x: 3 / (x * 7),
    "constant_quotient": lambda x: x * (tf.constant(41.0) / 41),
    "square_root_divisor": lambda x: tf.stack([x[i] / tf.sqrt(x[i] * x[i]) for i in range(38, 48)]),
    "cube": lambda x: (x * 0.3) ** 3,
    "loop_body": lambda x: tf.while_loop(lambda i, _: i < 2, lambda i, y: (i + 1, y / 41 * 3), [0, x])[1],
    "mask_penalty": lambda x: (x % 2 - 1) * 1e6 + 0.123,
    "small_mask_penalty": lambda x: (x % 2 - 1) * 100 + 1e-6,
    "count_penalty": lambda x: (tf.reshape(x % 2, [-1, 4]) @ tf.ones([4, 3]) - 2) * 1000.1 + 0.123,
}


@pytest.mark.parametrize("name", EXPRESSIONS)
def test_arithmetic_with_constants(name):
    assert_bit_exact(lambda x: to_bits(EXPRESSIONS[name](x)), PIXELS)


@pytest.mark.parametrize("name", [name for name in EXPRESSIONS if name.endswith("penalty")])
def test_penalty_keeps_bias_without_a_sensitive_consumer(name):
    assert_bit_exact(EXPRESSIONS[name], PIXELS)


@pytest.mark.parametrize(
    ("declared_shapes", "load_options"),
    [("static", {}), ("dynamic", {}), ("dynamic", {"shapes": {"x0:0": (41,)}})],
    ids=str,
)
def test_dimension_is_constant_only_if_declared_in_graph(declared_shapes, load_options):
    def build_graph(x):
        size = tf.cast(tf.shape(x)[0], tf.float32)
        return tf.floor(x / size), tf.floor(size / 41)

    assert_bit_exact(build_graph, PIXELS[:41], declared_shapes=declared_shapes, **load_options)


def test_division_by_variable_is_true_division(tmp_path):
    module = tf.Module()
    module.divisor = tf.Variable(41.0)
    divide = tf.function(lambda x: tf.floor([x / tf.abs(module.divisor), x / 41]))
    tf.saved_model.save(module, str(tmp_path), divide.get_concrete_function(tf.TensorSpec(PIXELS.shape)))
    expected = divide(PIXELS).numpy()
    assert (expected[0] != expected[1]).any()
    for backend in BACKENDS:
        np.testing.assert_array_equal(tfparser.load(tmp_path, backend=backend)(PIXELS), expected)


@pytest.mark.parametrize("is_constant", [False, True])
@pytest.mark.parametrize("source", [*FLOAT_DTYPES, np.complex64, *INTEGER_DTYPES, np.bool_])
def test_cast_to_every_dtype(source, is_constant):
    magnitudes = np.array([0, 0.5, 1.5, 127, 128, 255.5, 259, 2049, 32000, 32768, 7e4, 2**31, 3e9, 5e9, 1e19, 1e20])
    values = np.concatenate([magnitudes, -magnitudes, [np.nan, np.inf, -np.inf, 1 + 2**-11 + 2**-40]])
    with np.errstate(all="ignore"):
        # TensorFlow saturates only in whole vectors, and wraps in the scalar loop after them.
        x = np.repeat(values, 64).astype(source)
    targets = [*FLOAT_DTYPES, np.complex64, *INTEGER_DTYPES, np.bool_]

    def build_graph(fed_input):
        operand = bounded = tf.constant(x) if is_constant else fed_input
        if source in (np.float16, np.float64):
            # From these dtypes to uint8, TensorFlow's two packing steps turn values above 32767 into 0, not 255.
            bounded = tf.where(operand > 32000, tf.ones_like(operand), operand)
        return [tf.raw_ops.Cast(x=bounded if dtype == np.uint8 else operand, DstT=dtype) for dtype in targets]

    assert_bit_exact(build_graph, x)
