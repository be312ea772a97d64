"""While-to-Scan conversion: it fires for a constant trip count, preserves results, and declines near misses."""

import numpy as np
import pytest
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

from tests.importer.building import (
    add_placeholder,
    assert_runs_match_tensorflow,
    build_graph,
    list_layer_kinds,
    load_numpy_model,
)
from tests.importer.control_flow_versions import both_control_flow_versions
from tests.reference import BACKENDS, assert_close, sample_array, tf
from tfparser import load
from tfparser.network.layers.control_flow.structured import Scan

raw = tf.raw_ops


def get_only_scan(network):
    assert not [kind for kind in list_layer_kinds(network) if "List" in kind or kind == "While"]
    (scan,) = (layer.descriptor for layer in network.layers if isinstance(layer.descriptor, Scan))
    return scan


def get_matmul_k_sizes(network):
    return [layer.inputs[0].info.shape[-1] for layer in network.layers if type(layer.descriptor).__name__ == "MatMul"]


@both_control_flow_versions
@pytest.mark.parametrize("is_reversed", [False, True])
def test_rnn_body_keeps_only_recurrent_matmul(rng, control_flow_version, is_reversed):
    with build_graph(control_flow_version) as graph:
        x, lengths = add_placeholder("x", [5, 2, 3]), add_placeholder("lengths", [2], tf.int32)
        rows, weights = tf.TensorArray(tf.float32, 5).unstack(x), sample_array(rng, (7, 4))

        def body(t, state, results):
            index = 4 - t if is_reversed else t
            next_state = tf.tanh(tf.concat([rows.read(index) * 2, state], 1) @ weights + tf.reduce_mean(x))
            state = tf.compat.v1.where(t < lengths, next_state, state)
            return t + 1, state, results.write(index, state)

        trip_count, _, results = tf.while_loop(
            lambda t, *_: t < 5, body, [0, tf.zeros([2, 4]), tf.TensorArray(tf.float32, 5)]
        )
        outputs = [results.stack().name, trip_count.name]
    assert_runs_match_tensorflow(graph, outputs, {"x:0": sample_array(rng, (5, 2, 3)), "lengths:0": [5, 2]})
    scan = get_only_scan(load_numpy_model(graph, outputs=outputs).network)
    assert (scan.carried_count, scan.scanned_count, scan.trip_count, get_matmul_k_sizes(scan.body)) == (1, 2, 5, [4])
    assert "Reduce" not in list_layer_kinds(scan.body)


@pytest.mark.parametrize(
    ("cell", "options"), [("LSTM", {}), ("GRU", {"go_backwards": True}), ("SimpleRNN", {"return_sequences": True})]
)
def test_keras_rnn_becomes_scan_in_frozen_graph_and_saved_model(rng, tmp_path, cell, options):
    x, module = sample_array(rng, (2, 6, 3)), tf.Module()
    layer = getattr(tf.keras.layers, cell)(4, **options)
    expected = layer(x).numpy()
    module.weights = [variable.value for variable in layer.variables]
    traced = tf.function(lambda x: layer(x), autograph=False).get_concrete_function(tf.TensorSpec(x.shape))
    tf.saved_model.save(module, tmp_path, traced)
    for source in (tmp_path, convert_variables_to_constants_v2(traced).graph.as_graph_def()):
        assert set(get_matmul_k_sizes(get_only_scan(load_numpy_model(source).network).body)) == {4}
        for backend in BACKENDS:
            assert_close(load(source, backend=backend)(x), expected)


@pytest.mark.parametrize(("consume", "carried_count"), [(lambda stacked: stacked, 1), (lambda stacked: stacked[-1], 2)])
def test_appended_items_are_stacked_or_only_the_last_is_carried(consume, carried_count):
    with build_graph(2) as graph:
        empty = raw.EmptyTensorList(element_shape=[2], max_num_elements=-1, element_dtype=tf.float32)
        body = lambda t, y, items: (t - 2, y * 2, raw.TensorListPushBack(input_handle=items, tensor=y + 1))  # noqa: E731
        *_, items = tf.while_loop(lambda t, *_: t > 0, body, [7, add_placeholder("x", [2]), empty])
        y = consume(raw.TensorListStack(input_handle=items, element_shape=[2], element_dtype=tf.float32))
    assert_runs_match_tensorflow(graph, [y.name], {"x:0": [1, 2]})
    assert get_only_scan(load_numpy_model(graph, outputs=[y.name]).network).carried_count == carried_count


@both_control_flow_versions
@pytest.mark.parametrize(
    ("condition", "body", "kind"),
    [
        (lambda t, y: t < 0, lambda t, y: (t + 1, y * y), None),
        (lambda t, y: t < 1, lambda t, y: (t + 1, tf.concat([y, y], 0)), None),
        (lambda t, y: tf.not_equal(t, 300), lambda t, y: (t + 1, y + 1), "Scan"),
        (lambda t, y: t < 3, lambda t, y: (t + 1, tf.concat([y, y], 0)), "While"),
        (lambda t, y: (t < 9) & (y[0] < 5), lambda t, y: (t + 1, y * 2), "While"),
        (lambda t, y: t < 9, lambda t, y: (t * 2 + 1, y * 2), "While"),
    ],
)
def test_only_static_counted_loops_become_scans(control_flow_version, condition, body, kind):
    with build_graph(control_flow_version) as graph:
        shapes = [tf.TensorShape([]), tf.TensorShape([None])]
        outputs = [y.name for y in tf.while_loop(condition, body, [0, add_placeholder("x", [2])], shapes)]
    assert_runs_match_tensorflow(graph, outputs, {"x:0": [1, 2]})
    assert {"Scan", "While"} & set(list_layer_kinds(load_numpy_model(graph, outputs=outputs).network)) == {kind} - {
        None
    }


def test_list_read_by_loop_body_matches_tensorflow():
    with build_graph(2) as graph:
        items = tf.TensorArray(tf.float32, 4).write(0, add_placeholder("x", [2]))
        _, items = tf.while_loop(lambda t, _: t < 3, lambda t, a: (t + 1, a.write(t + 1, a.read(t) * 2)), [0, items])
        y = items.stack()
    assert_runs_match_tensorflow(graph, [y.name], {"x:0": [1, 2]})


def test_random_op_is_not_hoisted_out_of_loop():
    with build_graph(2) as graph:
        items = tf.TensorArray(tf.float32, 4)
        _, items = tf.while_loop(
            lambda t, _: t < 4, lambda t, a: (t + 1, a.write(t, tf.random.uniform([]))), [0, items]
        )
        y = items.stack()
    assert len(np.unique(load_numpy_model(graph, outputs=[y.name])())) == 4
