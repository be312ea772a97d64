"""Helpers that build TensorFlow graphs, load them, and compare their results with TensorFlow's."""

from contextlib import contextmanager

import numpy as np
from google.protobuf import text_format

import tfparser
from tests.importer.control_flow_versions import use_control_flow_version
from tests.op_coverage import record_ops
from tests.reference import BACKENDS, assert_close, tf
from tfparser.network.serialization import from_bytes, to_bytes

v1 = tf.compat.v1


@contextmanager
def build_graph(control_flow_version=1):
    """Yield a GraphDef, which is filled on exit with the graph that the block builds."""
    graph_def = v1.GraphDef()
    with use_control_flow_version(control_flow_version), tf.Graph().as_default() as graph:
        yield graph_def
    graph_def.CopyFrom(graph.as_graph_def())
    record_ops(graph_def)


def parse_graph_text(text):
    return text_format.Parse(text, v1.GraphDef())


def add_placeholder(name, shape=(None,), dtype=tf.float32):
    return v1.placeholder(dtype, shape, name)


def load_numpy_model(source, **options):
    return tfparser.load(source, backend="numpy", **options)


def list_layer_kinds(network):
    """Return the kinds of the top-level layers of `network`, except inputs and constants."""
    names = [type(layer.descriptor).__name__ for layer in network.layers]
    return [name for name in names if name not in ("Input", "Constant")]


def load_models(source, **options):
    """Return a model of `source` on each backend, and one that has been serialized and deserialized."""
    network = tfparser.parse(source, **options)
    saved = from_bytes(to_bytes(tfparser.Model(network, "numpy").network))
    return [*(tfparser.Model(network, backend) for backend in BACKENDS), tfparser.Model(saved, "numpy")]


def assert_runs_match_tensorflow(graph_def, outputs, *runs, source=None, setup=(), **options):
    """Assert that the feeds `runs`, in order, give the results of one TensorFlow session that has run `setup`."""
    record_ops(graph_def)
    with tf.Graph().as_default(), v1.Session() as session:
        tf.import_graph_def(graph_def, name="")
        session.run(setup)
        expected_runs = [session.run(outputs, feeds) for feeds in runs]
    for model in load_models(source or graph_def, outputs=outputs, **options):
        for feeds, expected_values in zip(runs, expected_runs):
            results = model.run(feeds)
            for name, expected in zip(outputs, expected_values):
                assert_close(
                    results[name], np.array(expected, object) if isinstance(expected, bytes) else np.asarray(expected)
                )


def rename_op(graph_def, old_op, new_op):
    for node in (*graph_def.node, *(node for function in graph_def.library.function for node in function.node_def)):
        node.op = new_op if node.op == old_op else node.op
    return graph_def
