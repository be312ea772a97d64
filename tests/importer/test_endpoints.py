"""The selection and naming of a graph's inputs and outputs, and the options of `load`."""

import warnings

import numpy as np
import pytest

import tfparser
from tests.importer.building import add_placeholder, build_graph, list_layer_kinds, load_numpy_model, rename_op, v1
from tests.importer.control_flow_versions import both_control_flow_versions
from tests.reference import tf
from tfparser.formats.sources import read_source
from tfparser.importer import registry
from tfparser.importer.summary import summarize_graph

Info = tfparser.TensorInfo


@pytest.fixture(scope="module")
def graph():
    with build_graph() as graph:
        x, shift = add_placeholder("x", [None, 2]), add_placeholder("shift", ())
        left, right = tf.split(x + shift, 2, 1, name="halves")
        tf.cast(tf.less(left, right, "net/smaller"), tf.int32, "y")
    return graph


def test_detected_inputs_are_in_file_order_and_accept_aliases(graph):
    model = load_numpy_model(graph)
    assert model.inputs == {"x": Info((None, 2), "float32"), "shift": Info((), "float32")}
    assert model.run({"x:0": [[1, 2]], "shift": 0}) == {"y": 1}


def test_explicit_output_names_are_the_keys_and_may_repeat_or_be_inputs(graph):
    model = load_numpy_model(graph, inputs=["shift", "x:0"], outputs=["halves:1", "x", "halves:1", "y:0"])
    assert list(model.run({"x": [[1, 2]], "shift:0": 1})) == ["halves:1", "x", "y:0"]
    assert [y.tolist() for y in model(1, [[1, 2]])] == [[[3]], [[1, 2]], [[3]], [[1]]]


def test_one_output_of_a_node_is_fed_while_another_is_computed(graph):
    model = load_numpy_model(graph, inputs=["x", "shift", "halves:1"])
    assert model.inputs["halves:1"] == Info(None, "float32")
    assert model([[1, 2]], 0, [[0]]) == 0


def test_a_cut_takes_its_dtype_from_its_producer_or_else_its_consumers(graph):
    assert load_numpy_model(graph, inputs="net/smaller").inputs == {"net/smaller": Info(None, bool)}
    custom = rename_op(v1.GraphDef.FromString(graph.SerializeToString()), "Less", "Custom")
    assert load_numpy_model(custom, inputs="net/smaller").inputs == {"net/smaller": Info(None, bool)}


def test_shapes_override_the_file_and_refine_a_converted_network(graph, tmp_path):
    assert load_numpy_model(graph, shapes={"x:0": (3, 4)}).outputs["y"].shape == (3, 2)
    load_numpy_model(graph).save(path := tmp_path / "model.tfnet")
    assert load_numpy_model(path, shapes={"x:0": (3, None)}).outputs["y"].shape == (3, 1)
    with pytest.raises(tfparser.Error, match="must agree"):
        load_numpy_model(path, shapes={"x": (3, 4)})
    with pytest.raises(tfparser.Error, match="no reading option but shapes"):
        load_numpy_model(path, outputs=["y"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"outputs": ["halfs"]}, "no tensor 'halfs'; did you mean 'halves'"),
        ({"outputs": ["smaller"]}, "did you mean 'net/smaller'"),
        ({"outputs": ["halves:2"]}, "has 2 outputs, but output 2"),
        ({"inputs": ["halves:2"], "outputs": ["y"]}, "has 2 outputs, but output 2"),
        ({"inputs": ["x:1"], "outputs": ["y"]}, "has no output 1"),
        ({"outputs": ["y:first"]}, "not the name of a tensor"),
        ({"outputs": [3]}, "by its name"),
        ({"outputs": []}, "no output"),
        ({"inputs": ["x"]}, "Placeholder node 'shift'.*inputs="),
        ({"inputs": ["x", "x:0"]}, "specified twice"),
        ({"inputs": ["x", "shift"], "constants": {"x": 1}}, "both"),
        ({"constants": {"shift": "one"}}, "'shift' takes float32"),
        ({"shapes": {"y": [1]}}, "the inputs are"),
        ({"shapes": {"x": "1,2"}}, "list of sizes"),
        ({"seed": -1}, "seed"),
    ],
)
def test_error_names_the_invalid_option(graph, options, message):
    with pytest.raises(tfparser.Error, match=message):
        load_numpy_model(graph, **options)


def test_all_unsupported_ops_are_reported_together():
    with build_graph(2) as graph:
        x = tf.sinh(tf.sinh(add_placeholder("x"), "first"), "second")
        tf.identity(tf.function(lambda x: tf.cosh(x, "inner"), autograph=False)(x), "y")
    rename_op(rename_op(graph, "Sinh", "Warp"), "Cosh", "Blend")
    with pytest.raises(tfparser.Error, match=r"2 unsupported ops: Blend \(1 node, 'inner'\), Warp \(2 nodes, such as"):
        load_numpy_model(graph)
    summary = summarize_graph(read_source(graph))
    assert (summary.inputs, summary.outputs) == ({"x": Info([None], "float32")}, {"y": Info(None, "float32")})
    assert list(summary.unsupported) == ["Blend", "Warp"]


def test_a_custom_op_gets_a_handler():
    with build_graph() as graph:
        tf.sinh(add_placeholder("x"))

    @tfparser.handles("Double")
    def parse_double(builder, x):
        return builder.times(x, 2)

    try:
        assert load_numpy_model(rename_op(graph, "Sinh", "Double"))([3.0]) == 6
    finally:
        del registry._table["Double"]


@pytest.mark.parametrize("resource", [False, True])
@both_control_flow_versions
def test_training_nodes_are_never_detected_as_outputs(tmp_path, resource, control_flow_version):
    with build_graph(control_flow_version) as graph:
        x, labels = add_placeholder("x", [None, 2]), add_placeholder("labels", [None, 2])
        weights, average = (v1.Variable(np.eye(2, dtype="f"), use_resource=resource) for _ in range(2))
        logits = tf.cond(tf.size(x) > 0, lambda: x @ weights, lambda: x)
        tf.nn.softmax(logits, name="probabilities")
        loss = tf.reduce_mean(tf.nn.softmax_cross_entropy_with_logits(labels, logits), name="loss")
        update = v1.assign_sub(average, (average - tf.reduce_mean(logits)) * 0.1)
        with tf.control_dependencies([update]):
            v1.train.AdamOptimizer().minimize(loss, v1.train.get_or_create_global_step())
        v1.summary.histogram("logits", logits)
        v1.summary.merge_all()
        v1.metrics.mean(logits)
        with tf.name_scope("layer"):
            tf.shape(logits)[1]
        v1.report_uninitialized_variables()
        with v1.Session() as session:
            session.run(v1.global_variables_initializer())
            path = v1.train.Saver().save(session, str(tmp_path / "model"))
    for model in (load_numpy_model(path + ".meta"), load_numpy_model(graph, checkpoint=path)):
        assert (list(model.inputs), list(model.outputs), model.network.state) == (["x"], ["probabilities"], ())


@both_control_flow_versions
def test_unused_loop_results_are_not_outputs(control_flow_version):
    with build_graph(control_flow_version) as graph:
        _, y = tf.while_loop(lambda i, _: i < 2, lambda i, y: (i + 1, y * 2), [0, add_placeholder("x")])
        tf.math.top_k(y, name="best")
    assert list(load_numpy_model(graph).outputs) == ["best", "best:1"]


def test_queues_and_iterators_become_inputs():
    with build_graph() as graph:
        queue = tf.queue.FIFOQueue(9, [tf.float32, tf.int32], [[2], []])
        images, _ = queue.dequeue_many(4, "batch")
        iterator = v1.data.make_one_shot_iterator(tf.data.Dataset.range(3).map(lambda i: (i, [1.0, 2.0])))
        _, shift = iterator.get_next("next")
        tf.add(images, shift + v1.placeholder_with_default(iterator.get_next()[1], [2], "other"), "y")
    model = load_numpy_model(graph)
    assert {name: str(info) for name, info in model.inputs.items()} == {
        "batch": "f32[?,2]",
        "next:1": "f32[2]",
        "other": "f32[2]",
    }
    assert len(model.required_inputs) == 3


def test_labels_with_only_shape_consumers_are_not_inputs():
    with build_graph() as graph:
        batches = tf.data.Dataset.from_tensors(([1.0, 2.0], [1, 2, 3])).repeat(5).batch(2)
        images, labels = v1.data.make_one_shot_iterator(batches).get_next()
        x = v1.placeholder_with_default(images, [None, 2], "x")
        tf.concat([x, tf.fill(tf.shape(labels), 0.5)], 1, "y")
    model = load_numpy_model(graph)
    assert list(model.inputs) == ["x"]
    assert model([[1, 2]] * 4).tolist() == [[1, 2, 0.5, 0.5, 0.5]] * 4


def build_dropout_graph(control_flow_version, default):
    with build_graph(control_flow_version) as graph:
        x, rate = add_placeholder("x"), add_placeholder("rate", ())
        flag = (
            add_placeholder("training", (), tf.bool)
            if default is None
            else v1.placeholder_with_default(default, (), "training")
        )
        tf.identity(tf.cond(flag, lambda: tf.nn.dropout(x, rate), lambda: x), "y")
    return graph


@both_control_flow_versions
def test_training_flag_must_be_fed_or_constant(control_flow_version):
    graph = build_dropout_graph(control_flow_version, None)
    assert summarize_graph(read_source(graph)).flags == {"rate": None, "training": None}
    assert load_numpy_model(graph).run({"x": [1.0], "training": False}) == {"y": 1}
    with pytest.raises(tfparser.Error, match=r"no value was given.*'training'"):
        load_numpy_model(graph).run({"x": [1.0], "rate": 0.5})
    fixed = load_numpy_model(graph, constants={"training": False})
    assert (list(fixed.inputs), list_layer_kinds(fixed.network)) == (["x"], [])


@both_control_flow_versions
def test_default_that_enables_dropout_warns(control_flow_version):
    with pytest.warns(UserWarning, match="'training' is True by default, which leaves dropout on"):
        load_numpy_model(build_dropout_graph(control_flow_version, True))
    with warnings.catch_warnings(action="error"):
        load_numpy_model(build_dropout_graph(control_flow_version, False))


def test_endpoints_accept_signature_keys_and_tensor_names(tmp_path):
    spec = tf.TensorSpec([None], name="value")
    double, negate = (
        tf.function(lambda x, k=k: {"result": x * k}, autograph=False).get_concrete_function(spec) for k in (2, -1)
    )
    tf.saved_model.save(tf.Module(), tmp_path, {"double": double, "negate": negate})
    with pytest.raises(tfparser.Error, match=r"several signatures.*'double', 'negate'"):
        load_numpy_model(tmp_path)
    model = load_numpy_model(tmp_path, signature="negate")
    assert model.run({"value": [2]}) == model.run({"negate_value:0": [2]}) == {"result": -2}
    assert load_numpy_model(tmp_path, signature="double", inputs=["double_value"], outputs=["result"]).run(
        {"value": [2]}
    ) == {"result": 4}
