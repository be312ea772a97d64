import numpy as np
import pytest

import tfparser
from tests.handlers.sampling import (
    NUMERIC_DTYPES,
    compare_with_parameters,
    raw,
    sample_axis,
    sample_index_dtype,
    sample_shape,
    sample_tensor,
)
from tests.reference import (
    assert_refused,
    choose_one,
    compare_with_tensorflow,
    covers,
    repeat_with_seeds,
    sample_array,
    tf,
    trace_graph,
)


@covers("Shape", "ShapeN", "Size", "Rank", "ZerosLike")
@repeat_with_seeds(4)
def test_shape_queries(rng):
    def build_graph(x, y):
        shapes = raw.Shape(input=x, out_type=dtype), raw.ShapeN(input=[x, y], out_type=dtype)
        return shapes, raw.Size(input=x, out_type=dtype), raw.Rank(input=x), raw.ZerosLike(x=x)

    dtype, x = sample_index_dtype(rng), sample_tensor(rng, sample_shape(rng))
    compare_with_tensorflow(build_graph, x, x.reshape(-1))


@covers("OnesLike", "Empty")
@repeat_with_seeds(3)
def test_ones_and_empty(rng):
    x = sample_tensor(rng, sample_shape(rng), [np.float32, np.int64, bool])
    compare_with_tensorflow(lambda x: (raw.OnesLike(x=x), raw.Empty(shape=tf.shape(x), dtype=x.dtype, init=True)), x)


@covers("Reshape")
@repeat_with_seeds(6)
def test_reshape(rng):
    x = sample_tensor(rng, sample_shape(rng))
    shape = rng.permutation([*x.shape, 1]).astype(sample_index_dtype(rng))
    if rng.integers(2):
        shape[rng.integers(len(shape))] = -1
    compare_with_parameters(tf.reshape, [x], [shape])


@pytest.mark.parametrize("shape", [[-1, 3], [0, -1], [-1]])
def test_reshape_of_empty_tensor(shape):
    compare_with_tensorflow(lambda x: tf.reshape(x, shape), np.zeros((0, 3), np.float32))


@covers("ExpandDims", "Squeeze")
@repeat_with_seeds(5)
def test_expand_and_squeeze(rng):
    x = sample_tensor(rng, sample_shape(rng))
    axis = sample_axis(rng, x.ndim + 1)

    def build_graph(x, axis_tensor):
        expanded = tf.expand_dims(x, axis_tensor)
        return expanded, tf.squeeze(expanded, [axis]), tf.squeeze(expanded)

    compare_with_parameters(build_graph, [x], [np.int32(axis)])


@covers("Fill", "BroadcastTo", "BroadcastArgs")
@repeat_with_seeds(5)
def test_broadcasts(rng):
    def build_graph(x, value, shape):
        return (
            tf.broadcast_to(x, shape),
            tf.fill(shape, value),
            raw.BroadcastArgs(s0=tf.shape(x, shape.dtype), s1=shape),
        )

    shape = np.array(sample_shape(rng), sample_index_dtype(rng))
    x = sample_tensor(rng, [choose_one(rng, 1, size) for size in shape[rng.integers(len(shape) + 1) :]])
    compare_with_parameters(build_graph, [x, sample_tensor(rng, [])], [shape])


@covers("Range")
@pytest.mark.parametrize(
    "bounds",
    [
        np.int32([0, 7, 2]),
        np.int64([5, -6, -3]),
        np.int32([3, 3, 1]),
        np.float32([0, 0.6, 0.1]),
        np.float64([1, 0, -0.3]),
    ],
)
def test_range(bounds):
    compare_with_parameters(
        lambda start, limit, delta: raw.Range(start=start, limit=limit, delta=delta), [], list(bounds)
    )


@covers("LinSpace")
@pytest.mark.parametrize(("dtype", "count"), [(np.float32, np.int32(1)), (np.float64, np.int64(2)), (np.float32, 11)])
def test_lin_space(rng, dtype, count):
    bounds = list(sample_array(rng, 2, dtype))
    compare_with_parameters(
        lambda start, stop, num: raw.LinSpace(start=start, stop=stop, num=num), bounds, [np.int32(count)]
    )


@covers("Bitcast")
@repeat_with_seeds(5)
def test_bitcast(rng):
    x, dtype = sample_tensor(rng, sample_shape(rng), NUMERIC_DTYPES), choose_one(rng, tf.uint8, tf.int8)
    compare_with_tensorflow(lambda x: (tf.bitcast(x, dtype), tf.bitcast(tf.bitcast(x, dtype), x.dtype)), x)


@covers("InvertPermutation", "UnravelIndex")
@repeat_with_seeds(3)
def test_index_arithmetic(rng):
    shape = np.array(sample_shape(rng, 1, allow_empty=False), sample_index_dtype(rng))
    order = rng.permutation(shape.prod()).astype(shape.dtype)
    compare_with_tensorflow(
        lambda p, s: (tf.math.invert_permutation(p), tf.unravel_index(p, s), tf.unravel_index(p[0], s)), order, shape
    )


def test_static_sizes_propagate_through_shape_arithmetic_with_dynamic_batch():
    def flatten_pixels(x):
        batch, height, width, _ = tf.unstack(tf.shape(x))
        channels = tf.gather(tf.shape(x), [3])
        return tf.reshape(x, tf.concat([tf.stack([batch, height * width]), channels], 0))

    graph_def, outputs = trace_graph(flatten_pixels, np.zeros((1, 4, 5, 3), np.float32), shapes="dynamic")
    network = tfparser.parse(graph_def, outputs=outputs, shapes={"x0": (None, 4, 5, 3)})
    assert network.outputs[outputs[0]].info.shape == (None, 20, 3)


@pytest.mark.parametrize(
    ("function", "inputs", "message"),
    [
        (tf.reshape, [np.zeros(6), [4, -1]], r"cannot reshape the 6 elements of shape \[6\]"),
        (tf.reshape, [np.zeros(6), [-1, -1]], "one -1 and no other negative size"),
        (tf.reshape, [np.zeros(6), [-2, -3]], "one -1 and no other negative size"),
        (tf.expand_dims, [np.zeros(6), 2], "axis 2 is out of range"),
        (lambda x: tf.squeeze(x, [0]), [np.zeros(6)], "its size must be 1"),
        (tf.broadcast_to, [np.zeros(6), [6, 2]], "does not broadcast"),
        (tf.fill, [[2, -1], 1.0], "negative size"),
        (tf.fill, [[1 << 20, 1 << 20], 1.0], "exceeds the limit"),
        (tf.range, [0, 1 << 50, 1], "exceeds the limit"),
        (tf.range, [0, 5, 0], "step 0 does not reach"),
        (tf.range, [0, 5, -1], "step -1 does not reach"),
        (tf.math.invert_permutation, [[0, 2, 2]], "must contain each of 0 to 2"),
        (tf.unravel_index, [[6], [2, 3]], "index 6 is out of range"),
        (lambda x: tf.bitcast(x, tf.int32), [np.zeros(3, np.uint8)], "last axis of size 4"),
    ],
)
def test_invalid_inputs_raise_descriptive_errors(function, inputs, message):
    assert_refused(function, *map(np.asarray, inputs), match=message)
