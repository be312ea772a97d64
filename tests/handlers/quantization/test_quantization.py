import numpy as np
import pytest

import tfparser
from tests.handlers.raw_ops import add_raw_op
from tests.reference import (
    choose_one,
    compare_with_tensorflow,
    covers,
    repeat_with_seeds,
    sample_array,
    tf,
    trace_graph,
)

STATIC_AND_UNRANKED = ("static", "unranked")


def sample_range(rng, shape=()):
    range_min, range_max = -rng.uniform(0.1, 3, shape), rng.uniform(0.1, 3, shape)
    range_min, range_max = choose_one(
        rng,
        (range_min, range_max),
        (range_min, range_max),
        (0 * range_min, range_max),
        (-range_max, range_max),
        (range_max / 2, range_max),
    )
    return np.asarray(range_min, np.float32), np.asarray(range_max, np.float32)


def sample_quantized(rng, shape, dtype=np.uint8):
    """Return random quantized values, and the minimum and maximum of their real range."""
    return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True), *sample_range(rng)


def to_quantized(values):
    return tf.bitcast(values, tf.as_dtype(f"q{values.dtype.name}"))


@covers("FakeQuantWithMinMaxArgs", "FakeQuantWithMinMaxVars", "FakeQuantWithMinMaxVarsPerChannel")
@repeat_with_seeds(6)
def test_fake_quantization(rng):
    attrs = {"num_bits": int(rng.integers(2, 10)), "narrow_range": choose_one(rng, False, True)}
    range_mins, range_maxes = sample_range(rng, 4)
    range_mins[1] = range_maxes[1] = 0

    def build_graph(x, range_min, range_max):
        return [
            add_raw_op("FakeQuantWithMinMaxArgs", x, min=range_mins[0], max=range_maxes[0], **attrs),
            [add_raw_op("FakeQuantWithMinMaxVars", x, range_min[index], range_max[index], **attrs) for index in (0, 1)],
            add_raw_op("FakeQuantWithMinMaxVarsPerChannel", x, range_min, range_max, **attrs),
        ]

    compare_with_tensorflow(build_graph, sample_array(rng, (9, 4)), range_mins, range_maxes, shapes=STATIC_AND_UNRANKED)


@covers("QuantizeV2", "Dequantize")
@pytest.mark.parametrize("mode", ["MIN_COMBINED", "MIN_FIRST", "SCALED"])
@pytest.mark.parametrize("dtype", [tf.quint8, tf.qint8, tf.quint16, tf.qint16, tf.qint32], ids=lambda dtype: dtype.name)
def test_quantize_dequantize_round_trip(rng, mode, dtype):
    axis = -1 if mode == "MIN_FIRST" else choose_one(rng, -1, 0, 1)
    attrs = {"mode": mode, "narrow_range": choose_one(rng, False, True), "axis": axis}
    rounding = "HALF_TO_EVEN" if mode == "SCALED" and rng.integers(2) else "HALF_AWAY_FROM_ZERO"
    range_min, range_max = sample_range(rng, () if axis < 0 else 4)
    # TensorFlow overflows at the maximum of a 32-bit range.
    x = np.minimum(sample_array(rng, (4, 4, 3)), range_max.min() * 0.9 if dtype == tf.qint32 else np.inf).astype(
        np.float32
    )

    def build_graph(*inputs):
        result = add_raw_op("QuantizeV2", *inputs, T=dtype, round_mode=rounding, **attrs)
        return result, add_raw_op("Dequantize", *result, **attrs)

    compare_with_tensorflow(build_graph, x, range_min, range_max, shapes=["static", "dynamic"])


@covers("QuantizeAndDequantizeV2", "QuantizeAndDequantizeV3", "QuantizeAndDequantizeV4")
@repeat_with_seeds(8)
def test_quantize_and_dequantize(rng):
    attrs = {name: choose_one(rng, False, True) for name in ("signed_input", "range_given", "narrow_range")}
    attrs["axis"] = choose_one(rng, -1, 0, 1)
    bit_count = int(rng.integers(2, 9))
    rounding = choose_one(rng, "HALF_TO_EVEN", "HALF_UP")

    def build_graph(*inputs):
        # Only TensorFlow's V3 kernel supports `range_given` with per-axis ranges.
        names = ["QuantizeAndDequantizeV2", "QuantizeAndDequantizeV4"] * (attrs["axis"] < 0 or not attrs["range_given"])
        results = [add_raw_op(name, *inputs, num_bits=bit_count, round_mode=rounding, **attrs) for name in names]
        return results, add_raw_op("QuantizeAndDequantizeV3", *inputs, bit_count, **attrs)

    compare_with_tensorflow(
        build_graph,
        sample_array(rng, (4, 4, 3)),
        *sample_range(rng, () if attrs["axis"] < 0 else 4),
        shapes=STATIC_AND_UNRANKED,
    )


def create_binary_op_function(name, **attrs):
    def build_graph(x, x_min, x_max, y, y_min, y_max):
        return add_raw_op(name, to_quantized(x), to_quantized(y), x_min, x_max, y_min, y_max, **attrs)

    return build_graph


def add_requantization_ops(sums):
    bounds = add_raw_op("RequantizationRange", *sums)
    requantized = add_raw_op("QuantizeDownAndShrinkRange", *sums, out_type=tf.quint8)
    return (
        sums,
        bounds,
        requantized,
        add_raw_op("Requantize", *sums, bounds[0] / 2, tf.abs(bounds[1]) * 2, out_type=tf.quint8),
    )


@covers("QuantizedConv2D", "RequantizationRange", "Requantize", "QuantizeDownAndShrinkRange")
@repeat_with_seeds(6)
def test_convolution(rng):
    stride = choose_one(rng, 1, 2)
    convolve = create_binary_op_function(
        "QuantizedConv2D", strides=[1, stride, stride, 1], padding=choose_one(rng, "SAME", "VALID")
    )
    inputs = (
        *sample_quantized(rng, (2, 7, 6, 3)),
        *sample_quantized(rng, (choose_one(rng, 1, 3), choose_one(rng, 2, 3), 3, 4)),
    )
    compare_with_tensorflow(
        lambda *inputs: add_requantization_ops(convolve(*inputs)), *inputs, shapes=STATIC_AND_UNRANKED, tolerance=1e-7
    )


@covers("QuantizedConv2D", "QuantizedRelu")
def test_large_convolution_after_quantize_is_exact(rng):
    def build_graph(x, filter, range_min, range_max):
        values, *bounds = add_raw_op(
            "QuantizedRelu", *add_raw_op("QuantizeV2", x, -2.0, 3.0, T=tf.quint8, mode="MIN_FIRST")
        )
        sums = add_raw_op(
            "QuantizedConv2D",
            values,
            to_quantized(filter),
            *bounds,
            range_min,
            range_max,
            strides=[1] * 4,
            padding="SAME",
        )
        return add_raw_op(
            "Dequantize", *add_raw_op("QuantizeDownAndShrinkRange", *sums, out_type=tf.quint8), mode="MIN_FIRST"
        )

    inputs = (
        sample_array(rng, (1, 24, 24, 16)),
        sample_quantized(rng, (3, 3, 16, 16))[0],
        np.float32(-1),
        np.float32(1.1),
    )
    compare_with_tensorflow(build_graph, *inputs, tolerance=1e-7)


@pytest.mark.parametrize("padding", ["SAME", "VALID"])
@pytest.mark.parametrize("input_range", [(-2, 3), (0, 6), (2, 3)], ids=str)
@pytest.mark.parametrize(("channel_count", "min_value"), [(32, 0), (200, 240)])
def test_convolution_by_constant_filter_has_exact_sums(rng, channel_count, min_value, input_range, padding):
    """With 200 channels of large values the sums exceed 2**24. For the range (2, 3), the zero point is -510."""
    x = rng.integers(min_value, 256, (1, 18, 17, channel_count), np.uint8)
    filter = rng.integers(min_value, 256, (3, 3, channel_count, 32), np.uint8)

    def build_graph(x):
        ranges = *map(float, input_range), -0.25, 1.0
        sums = add_raw_op(
            "QuantizedConv2D",
            to_quantized(x),
            to_quantized(tf.constant(filter)),
            *ranges,
            strides=[1] * 4,
            padding=padding,
        )
        return add_requantization_ops(sums)

    compare_with_tensorflow(build_graph, x, shapes=["static"], tolerance=1e-7)
    assert "QuantizedConvolution" not in str(tfparser.parse(trace_graph(build_graph, x)[0]))


def test_matmul_has_exact_sums_beyond_float32(rng):
    operands = [rng.integers(200, 256, shape, np.uint8) for shape in ((9, 2000), (2000, 17))]
    bounds = np.float32(-0.1), np.float32(1)
    compare_with_tensorflow(
        create_binary_op_function("QuantizedMatMul"), operands[0], *bounds, operands[1], *bounds, shapes=["static"]
    )


@covers("QuantizedMatMul")
@repeat_with_seeds(3)
def test_matmul(rng):
    build_graph = create_binary_op_function(
        "QuantizedMatMul", transpose_a=choose_one(rng, False, True), transpose_b=choose_one(rng, False, True)
    )
    compare_with_tensorflow(
        build_graph, *sample_quantized(rng, (5, 5)), *sample_quantized(rng, (5, 5)), shapes=STATIC_AND_UNRANKED
    )


@covers("QuantizedAdd", "QuantizedMul")
@pytest.mark.parametrize("shapes", [[(3, 4), (3, 4)], [(3, 4), (4,)], [(5,), ()], [(1,), (5,)], [(1,), (1,)]], ids=str)
def test_arithmetic(rng, shapes):
    inputs = *sample_quantized(rng, shapes[0]), *sample_quantized(rng, shapes[1])
    compare_with_tensorflow(
        lambda *inputs: [create_binary_op_function(name)(*inputs) for name in ("QuantizedAdd", "QuantizedMul")],
        *inputs,
        shapes=STATIC_AND_UNRANKED,
    )


@covers("QuantizedBiasAdd")
@repeat_with_seeds(4)
def test_bias_add(rng):
    dtype = choose_one(rng, np.uint8, np.int8)
    inputs = *sample_quantized(rng, (2, 3, 5), dtype), *sample_quantized(rng, 5, dtype)
    compare_with_tensorflow(
        lambda *inputs: add_requantization_ops(
            create_binary_op_function("QuantizedBiasAdd", out_type=tf.qint32)(*inputs)
        ),
        *inputs,
        shapes=STATIC_AND_UNRANKED,
    )


@covers("QuantizedRelu", "QuantizedRelu6", "QuantizedMaxPool", "QuantizedAvgPool", "QuantizedReshape")
@repeat_with_seeds(3)
def test_range_preserving_ops(rng):
    window = {"ksize": [1, 3, 2, 1], "strides": [1, 2, 1, 1], "padding": choose_one(rng, "SAME", "VALID")}

    def build_graph(x, range_min, range_max):
        x, range_max = to_quantized(x), range_max * 8
        pools = [
            add_raw_op(name, x, range_min, range_max, **window) for name in ("QuantizedMaxPool", "QuantizedAvgPool")
        ]
        activations = [add_raw_op(name, x, range_min, range_max) for name in ("QuantizedRelu", "QuantizedRelu6")]
        return pools, activations, add_raw_op("QuantizedReshape", x, [-1, 5], range_min, range_max)

    compare_with_tensorflow(build_graph, *sample_quantized(rng, (1, 6, 5, 2)), shapes=STATIC_AND_UNRANKED)


@covers("QuantizedConcat")
@pytest.mark.parametrize("dtype", [np.uint8, np.uint8, np.uint8, np.int32])
def test_concat(rng, dtype):
    def build_graph(*inputs):
        return add_raw_op("QuantizedConcat", 1, [to_quantized(x) for x in inputs[::3]], inputs[1::3], inputs[2::3])

    compare_with_tensorflow(
        build_graph,
        *sample_quantized(rng, (2, 9), dtype),
        *sample_quantized(rng, (2, 7), dtype),
        shapes=STATIC_AND_UNRANKED,
    )


def test_depthwise_convolution_before_fake_quant_does_not_round_products():
    """The second product needs 25 significant bits, and the sum cancels all but the lowest."""
    step = 2.0**-12
    x, weights = np.float32([-1 - 2 * step, 1 + step]).reshape(1, 1, 2, 1), np.float32([1, 1 + step])

    def build_graph(x):
        sums = tf.nn.depthwise_conv2d(x, weights.reshape(1, 2, 1, 1), [1] * 4, "VALID")
        return tf.quantization.fake_quant_with_min_max_args(sums, 0, 255 * step**2)

    graph_def, _ = trace_graph(build_graph, x)
    assert tfparser.load(graph_def, backend="numpy")(x) == step**2
