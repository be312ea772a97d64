"""Compares with TensorFlow: a graph must give the same values and dtypes, and shapes that match the inferred ones."""

import os

import ml_dtypes
import numpy as np
import pytest

import tfparser
from tests.op_coverage import record_ops
from tfparser.network.graph.dtypes import get_dtype_kind
from tfparser.network.graph.tensor_info import are_shapes_compatible

os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
import tensorflow as tf

BACKENDS = os.environ.get("TFPARSER_TEST_BACKENDS", "numpy,native").split(",")
TOLERANCE = 1e-4
HALF_PRECISION_TOLERANCE = {"float16": 4e-3, "bfloat16": 2e-2}
CANCELLATION_FACTOR = 0.25


def covers(*ops):
    """Mark a test as the one that compares `ops` with TensorFlow."""
    return pytest.mark.covers(*ops)


def repeat_with_seeds(count):
    """Run a property test `count` times, each with its own seeded `rng`."""
    return pytest.mark.parametrize("rng", range(count), indirect=True)


def sample_array(rng, shape, dtype=np.float32):
    """Return random values: standard normal for floats, and at most 9 in magnitude for integers."""
    dtype = np.dtype(dtype)
    if dtype.kind in "biu":
        return np.asarray(rng.integers(-9 * (dtype.kind == "i"), 2 if dtype.kind == "b" else 10, shape)).astype(dtype)
    imaginary = 1j * rng.standard_normal(shape) if dtype.kind == "c" else 0
    return np.asarray(rng.standard_normal(shape) + imaginary).astype(dtype)


def choose_one(rng, *options):
    return options[rng.integers(len(options))]


def trace_graph(function, *arrays, shapes="static"):
    """Return the GraphDef of `function` on placeholders x0, x1, ... for `arrays`, and the names of its outputs.

    The placeholders' `shapes` are "static", "dynamic" or "unranked".
    """
    with tf.Graph().as_default() as graph:
        get_shape = {"static": np.shape, "dynamic": lambda x: [None] * np.ndim(x), "unranked": lambda x: None}[shapes]
        inputs = [tf.compat.v1.placeholder(np.asarray(x).dtype, get_shape(x), f"x{i}") for i, x in enumerate(arrays)]
        outputs = [tensor.name for tensor in tf.nest.flatten(function(*inputs))]
    graph_def = graph.as_graph_def()
    record_ops(graph_def)
    return graph_def, outputs


def run_tensorflow(graph_def, feeds, outputs):
    config = tf.compat.v1.ConfigProto(intra_op_parallelism_threads=1, inter_op_parallelism_threads=1)
    # Grappler's kernel fusion makes valid graphs fail: grouped convolutions, and a batch norm's further outputs.
    config.graph_options.rewrite_options.remapping = config.graph_options.rewrite_options.OFF
    with tf.Graph().as_default() as graph, tf.compat.v1.Session(graph=graph, config=config) as session:
        tf.import_graph_def(graph_def, name="")
        results = session.run(outputs, feeds)
    arrays = [np.array(x, object) if isinstance(x, bytes) else np.asarray(x) for x in results]
    return [x.view(x.dtype[0]) if x.dtype.names else x for x in arrays]


def assert_close(actual, expected, tolerance=None, *, cancels=False):
    """Assert that each float is within `tolerance` of its own expected value, and that other dtypes are equal.

    A sum of terms of both signs has an absolute error. Where the expected values have both signs, or `cancels` says
    that they come from such sums, an error of `CANCELLATION_FACTOR * tolerance` of the largest finite value passes too.
    """
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if get_dtype_kind(expected.dtype) not in "fc":
        return np.testing.assert_array_equal(actual, expected)
    tolerance = tolerance or HALF_PRECISION_TOLERANCE.get(expected.dtype.name, TOLERANCE)
    smallest_normal = float(ml_dtypes.finfo(expected.dtype).tiny)
    actual, expected = (x if x.dtype.kind == "c" else x.astype(np.float64) for x in (actual, expected))
    finite = expected[np.isfinite(expected)]
    cancels = cancels or expected.dtype.kind == "c" or finite.min(initial=0) < 0 < finite.max(initial=0)
    absolute_tolerance = max(smallest_normal, cancels * CANCELLATION_FACTOR * tolerance * np.abs(finite).max(initial=0))
    is_close = np.isclose(actual, expected, rtol=0, atol=absolute_tolerance)
    return np.testing.assert_allclose(actual[~is_close], expected[~is_close], rtol=tolerance, atol=0)


def assert_outputs_match(graph_def, feeds, outputs, expected_outputs, tolerance=None, cancels=False):
    for backend in BACKENDS:
        model = tfparser.load(graph_def, inputs=list(feeds), outputs=outputs, backend=backend)
        results = model.run(feeds)
        for name, expected in zip(outputs, expected_outputs, strict=True):
            assert_close(results[name], expected, tolerance, cancels=cancels)
            assert model.outputs[name].dtype == expected.dtype
            assert are_shapes_compatible(model.outputs[name].shape, expected.shape)


def compare_with_tensorflow(
    function, *arrays, equivalent=None, shapes=("static", "dynamic", "unranked"), tolerance=None, cancels=False
):
    """Compare TensorFlow with each backend on the graph that `function` builds, for each of the placeholder `shapes`.

    If TensorFlow's CPU kernels do not support the graph, pass an `equivalent` function for TensorFlow to run.
    """
    feeds = {f"x{i}:0": x for i, x in enumerate(arrays)}
    reference_graph, outputs = trace_graph(equivalent or function, *arrays)
    expected_outputs = run_tensorflow(reference_graph, feeds, outputs)
    for shape_mode in shapes:
        graph_def, outputs = trace_graph(function, *arrays, shapes=shape_mode)
        assert_outputs_match(graph_def, feeds, outputs, expected_outputs, tolerance, cancels)


def assert_refused(function, *arrays, match):
    """Assert that each backend raises Error for the unranked graph of `function` when it runs on `arrays`."""
    graph_def, outputs = trace_graph(function, *arrays, shapes="unranked")
    feeds = {f"x{i}:0": x for i, x in enumerate(arrays)}
    for backend in BACKENDS:
        with pytest.raises(tfparser.Error, match=match):
            tfparser.load(graph_def, inputs=list(feeds), outputs=outputs, backend=backend).run(feeds)
