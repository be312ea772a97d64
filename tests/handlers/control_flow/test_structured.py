"""Branches, loops and function calls, in control flow v1 and v2."""

import numpy as np
import pytest
from tensorflow.python.framework import function
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

import tfparser
from tests.importer.building import (
    add_placeholder,
    assert_runs_match_tensorflow,
    build_graph,
    list_layer_kinds,
    load_numpy_model,
    rename_op,
    v1,
)
from tests.importer.control_flow_versions import both_control_flow_versions
from tests.reference import compare_with_tensorflow, covers, sample_array, tf

raw = tf.raw_ops
MIXED_SIGN_FEEDS = [{"x:0": np.float32(x)} for x in ([1, 2], [-1, 3, 4], [-3, 1], [5, -9, 0])]
FLAG_FEEDS = [{"x:0": np.float32([1, 2]), "p:0": p, "q:0": q} for p in (False, True) for q in (False, True)]


def add_flag_placeholders():
    return add_placeholder("x"), add_placeholder("p", (), tf.bool), add_placeholder("q", (), tf.bool)


def add_assertion(x):
    """Return `x` with a control dependency on an Assert, which makes the enclosing function stateful."""
    with tf.control_dependencies([raw.Assert(condition=tf.size(x) > 0, data=[x])]):
        return tf.identity(x)


@covers("Switch", "Merge", "If", "StatelessIf")
@both_control_flow_versions
def test_nested_branches_return_different_shapes(control_flow_version):
    with build_graph(control_flow_version) as graph:
        x = add_placeholder("x")
        a, b = tf.cond(
            tf.reduce_sum(x) > 0,
            lambda: (tf.cond(x[0] > 0, lambda: x * 2, lambda: tf.stack([x, x])), tf.constant(1)),
            lambda: (add_assertion(x[1:]), tf.size(x)),
        )
    assert_runs_match_tensorflow(graph, [a.name, b.name], *MIXED_SIGN_FEEDS)


@both_control_flow_versions
def test_untaken_branch_does_not_raise(control_flow_version):
    with build_graph(control_flow_version) as graph:
        x = add_placeholder("x")
        y = tf.cond(x[0] > 0, lambda: tf.reshape(x, [3]), lambda: tf.gather(x, [2]))
    assert_runs_match_tensorflow(graph, [y.name], {"x:0": [1, 2, 3]}, {"x:0": [-1, 2, 3, 4]})
    with pytest.raises(tfparser.Error, match=r"Reshape node '.*Reshape'"):
        load_numpy_model(graph)([1, 2])


@both_control_flow_versions
def test_outputs_of_one_branch_share_random_values(control_flow_version):
    with build_graph(control_flow_version) as graph:
        x = add_placeholder("x")
        other_result = tf.cond(x[1] > 0, lambda: x * 0, lambda: x - x)

        def add_noise():
            noise = tf.random.uniform([2])
            return noise, noise + other_result

        a, b = tf.cond(x[0] > 0, add_noise, lambda: (x, x))
        tf.subtract(a * 1, b, "y")
    nodes = list(graph.node)[::-1]
    for graph_def in (graph, v1.GraphDef(node=nodes, library=graph.library, versions=graph.versions)):
        assert list_layer_kinds(tfparser.parse(graph_def)).count("If") == 2
        assert not load_numpy_model(graph_def)([1, 2]).any()


def test_sequential_branches_on_one_predicate():
    with build_graph() as graph:
        x, p, _ = add_flag_placeholders()
        for scale in range(2, 6):
            x = tf.cond(p, lambda x=x, scale=scale: x * scale, lambda x=x: x + 1)
    assert_runs_match_tensorflow(graph, [x.name], *[{"x:0": [1.0], "p:0": p} for p in (True, False)])


@covers("RefSwitch", "RefMerge")
def test_unstructured_switch_and_merge():
    with build_graph() as graph:
        x, p, q = add_flag_placeholders()
        (not_p, is_p), (not_q, is_q) = raw.Switch(data=x, pred=p), raw.Switch(data=x * 10, pred=q)
        both, first_only, second_only = is_p + is_q, is_p - not_q, not_p * is_q
        merged = raw.Merge(inputs=[both, first_only, second_only, not_p + not_q * 3])
        opposite = raw.Merge(inputs=[is_p, raw.Switch(data=-x, pred=~p)[1]])
        variable = v1.assign(raw.VariableV2(shape=[2], dtype=tf.float32), x)
        by_reference = tf.negative(raw.RefMerge(inputs=list(raw.RefSwitch(data=variable, pred=p)))[0])
    assert_runs_match_tensorflow(
        graph, [merged[0].name, merged[1].name, opposite[0].name, by_reference.name], *FLAG_FEEDS
    )


def test_output_inside_untaken_branch_raises():
    with build_graph() as graph:
        x = add_placeholder("x")
        tf.negative(raw.Switch(data=x, pred=x[0] > 0)[1], "y")
    model = load_numpy_model(graph, outputs=["y"])
    assert model([2.0]) == -2
    with pytest.raises(tfparser.Error, match=r"'y' has no value.*not taken"):
        model([-2.0])


@covers("Case", "StatelessCase", "_SwitchN")
@pytest.mark.parametrize("is_lowered", [False, True])
def test_case_takes_last_branch_for_out_of_range_index(is_lowered):
    @tf.function(autograph=False)
    def apply_cases(x, index):
        y = tf.switch_case(index, [lambda: x + 1, lambda: x[:1], lambda: -x])
        return tf.switch_case(index, [lambda: add_assertion(y), lambda: y * 2])

    traced = apply_cases.get_concrete_function(tf.TensorSpec([None]), tf.TensorSpec([], tf.int32))
    graph = (convert_variables_to_constants_v2(traced) if is_lowered else traced).graph.as_graph_def()
    assert_runs_match_tensorflow(
        graph, ["Identity:0"], *[{"x:0": [1, 2], "index:0": index} for index in (-1, 0, 1, 2, 7)]
    )


@covers("Enter", "Exit", "NextIteration", "LoopCond", "While", "StatelessWhile")
@both_control_flow_versions
def test_nested_loops_with_growing_shapes_and_zero_iterations(control_flow_version):
    with build_graph(control_flow_version) as graph:
        x, count = add_placeholder("x"), add_placeholder("count", (), tf.int32)
        invariants = [tf.TensorShape([]), tf.TensorShape([None])]

        def add_outer_body(i, y):
            _, y = tf.while_loop(lambda j, _: j < i, lambda j, y: (j + 1, tf.concat([y, x], 0)), [0, y], invariants)
            return i + 1, add_assertion(tf.cond(i % 2 > 0, lambda: y * 2, lambda: y - 1))

        trip_count, y = tf.while_loop(lambda i, _: i < count, add_outer_body, [0, x], invariants)
    assert_runs_match_tensorflow(
        graph, [trip_count.name, y.name], *[{"x:0": [1, 2], "count:0": count} for count in (0, 1, 4)]
    )


@both_control_flow_versions
def test_loop_changes_rank_and_swaps_variables(control_flow_version):
    with build_graph(control_flow_version) as graph:
        x, count = add_placeholder("x", [2]), add_placeholder("count", (), tf.int32)
        shapes = [tf.TensorShape([]), tf.TensorShape(None), tf.TensorShape(None)]
        _, a, b = tf.while_loop(lambda i, *_: i < count, lambda i, a, b: (i + 1, b[None], a), [0, x, -x], shapes)
        outputs = [a.name, tf.shape(b).name]
    assert_runs_match_tensorflow(graph, outputs, *[{"x:0": [1, 2], "count:0": count} for count in (0, 1, 5)])


@covers("RefEnter", "RefExit", "RefNextIteration")
def test_loop_over_reference_variable():
    with build_graph() as graph:
        x = add_placeholder("x", ())
        variable = v1.assign(raw.VariableV2(shape=[], dtype=tf.float32), x)
        _, last = v1.while_loop(lambda i, _: i < 3, lambda i, v: (i + 1, v), [0, variable])
        y = tf.negative(last)
    assert_runs_match_tensorflow(graph, [y.name], {"x:0": 2})


@both_control_flow_versions
def test_load_executes_no_loop_and_is_not_exponential_in_nesting_depth(control_flow_version):
    def add_nested_loops(depth, x):
        if not depth:
            return tf.concat([x, x[:1]], 0)
        shapes = [tf.TensorShape([]), tf.TensorShape([None])]
        return tf.while_loop(
            lambda i, x: i < tf.size(x[:1]), lambda i, x: (i + 1, add_nested_loops(depth - 1, x)), [0, x], shapes
        )[1]

    with build_graph(control_flow_version) as graph:
        tf.identity(add_nested_loops(14, add_placeholder("x", [1])), "y")
        tf.identity(tf.while_loop(lambda i: i >= 0, lambda i: [i // 2], [8]), "endless")
    assert load_numpy_model(graph, outputs=["y"])([3.0]).tolist() == [3, 3]
    assert "While" in list_layer_kinds(load_numpy_model(graph, outputs=["endless"]).network)


def test_tensor_inside_loop_cannot_be_input_or_output():
    with build_graph() as graph:
        tf.identity(tf.while_loop(lambda x: x < 9, lambda x: [tf.add(x, 1, "inner")], [add_placeholder("x", ())]), "y")
    for endpoints in ({"outputs": ["while/inner"]}, {"inputs": ["x", "while/inner"], "outputs": ["y"]}):
        with pytest.raises(tfparser.Error, match="inside a loop"):
            load_numpy_model(graph, **endpoints)


@covers("PartitionedCall", "StatefulPartitionedCall")
def test_nested_calls_resolve_named_outputs(rng):
    @tf.function(autograph=False)
    def select_top_two(x):
        values, indices = tf.math.top_k(x, 2)
        return tf.split(values, 2, 1)[1], indices, x

    outer = tf.function(lambda x: (select_top_two(x), select_top_two(add_assertion(-x))), autograph=False)
    compare_with_tensorflow(outer, sample_array(rng, (2, 5)))


def test_function_name_as_op_type(rng):
    pair = function.Defun(tf.float32, func_name="pair", out_names=["double", "square"])(lambda x: (x * 2, x * x))
    difference = function.Defun(tf.float32, func_name="difference")(lambda x: pair(x)[1] - pair(x)[0])
    compare_with_tensorflow(difference, sample_array(rng, (3,)))


def test_error_inside_function_names_inner_node():
    with build_graph(2) as graph:
        tf.function(lambda x: tf.reshape(x, [5], "deep_inside"), autograph=False)(add_placeholder("x"))
    with pytest.raises(tfparser.Error, match="Reshape node 'deep_inside'"):
        load_numpy_model(graph)([1, 2])


@both_control_flow_versions
def test_unsupported_op_raises_only_if_its_branch_is_taken(control_flow_version):
    with build_graph(control_flow_version) as graph:
        x, p, _ = add_flag_placeholders()
        tf.identity(tf.cond(p, lambda: tf.sinh(x) + 1, lambda: -x), "y")
    rename_op(graph, "Sinh", "Augment")
    model = load_numpy_model(graph, outputs=["y"])
    assert model([1.0], False) == -1
    with pytest.raises(tfparser.Error, match="Augment"):
        model([1.0], True)
    assert list_layer_kinds(tfparser.parse(graph, outputs=["y"], constants={"p": False})) == ["Elementwise"]
    with pytest.raises(tfparser.Error, match="Augment"):
        load_numpy_model(graph, outputs=["y"], constants={"p": True})


@both_control_flow_versions
def test_unsupported_loop_variable_fails_only_its_consumers(control_flow_version):
    with build_graph(control_flow_version) as graph:
        x = add_placeholder("x")
        initial_values = [0, x, x, x, tf.sinh(x)]
        results = tf.while_loop(
            lambda i, *_: i < 3, lambda i, a, b, c, d: [i + 1, a * 2, tf.sinh(b), c + b, -d], initial_values
        )
        names = [tf.identity(result).name for result in results]
    rename_op(graph, "Sinh", "Augment")
    assert load_numpy_model(graph, outputs=names[1:2])([1.0]) == 8
    for name in names[2:]:
        with pytest.raises(tfparser.Error, match="Augment"):
            load_numpy_model(graph, outputs=[name])


def test_control_flow_rewritten_for_gradients():
    with build_graph(2) as graph:
        x = add_placeholder("x", [None, 2])
        y = tf.scan(lambda state, row: tf.cond(row[0] > 0, lambda: tf.tanh(state * row), lambda: state + row), x)
        tf.gradients(y, x)
    assert_runs_match_tensorflow(graph, [y.name], {"x:0": [[1, 2], [3, -1], [-2, 1], [1, 1]]})
