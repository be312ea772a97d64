"""Side effects occur as in TensorFlow, and their consumers see them in the same order."""

import numpy as np
import pytest
from tensorflow.python.framework.function import Defun

from tests.importer.building import (
    add_placeholder,
    assert_runs_match_tensorflow,
    build_graph,
    load_models,
    load_numpy_model,
    v1,
)
from tests.importer.control_flow_versions import both_control_flow_versions
from tests.reference import tf
from tfparser import Error

raw = tf.raw_ops
RUNS = [{"x:0": np.float32(x)} for x in ([1, 2], [-3, 1], [2, -5])]


def create_reference(value):
    """Return a reference variable that each run first sets to `value`."""
    return v1.assign(raw.VariableV2(shape=value.shape, dtype=value.dtype), value)


def create_resource(value):
    """Return the handle of a resource variable that each run first sets to `value`."""
    handle = raw.VarHandleOp(dtype=value.dtype, shape=value.shape, shared_name="variable")
    with tf.control_dependencies([raw.AssignVariableOp(resource=handle, value=value)]):
        return tf.identity(handle)


def add_to_resource(handle, value):
    with tf.control_dependencies([raw.AssignAddVariableOp(resource=handle, value=value)]):
        return tf.identity(value)


@Defun(tf.float32)
def flatten_in_function(x):
    return tf.reshape(x, [-1])


VIEWS = {
    "reshape": lambda v: tf.reshape(v, [-1]),
    "identity": tf.identity,
    "chain": lambda v: tf.squeeze(tf.expand_dims(tf.stop_gradient(v), 0)),
    "identity_n": lambda v: tf.identity_n([tf.constant(1), v])[1],
    "check_numerics": lambda v: tf.debugging.check_numerics(v, ""),
    "bitcast": lambda v: tf.bitcast(v, tf.int32),
    "aligned_rows": lambda v: v[1:],
    "aligned_row": lambda v: v[1],
    "aligned_vector": lambda v: tf.reshape(v, [-1])[16:],
    "unaligned_vector": lambda v: tf.reshape(v, [-1])[1:17],
    "unaligned_rows": lambda v: tf.reshape(v, [8, 4])[4:],
    "columns": lambda v: v[:, :4],
    "reversed": lambda v: v[::-1],
    "slice": lambda v: tf.slice(v, [1, 0], [1, 16]),
    "split": lambda v: tf.split(v, 2)[1],
    "unstack": lambda v: tf.unstack(v)[1],
    "transpose": tf.transpose,
    "transpose_unit_axis": lambda v: tf.transpose(v[None], [1, 0, 2]),
    "tile": lambda v: tf.tile(v, [1, 1]),
    "pad": lambda v: tf.pad(v, [[0, 0], [0, 0]]),
    "broadcast": lambda v: tf.broadcast_to(v, [2, 16]),
    "stack": lambda v: tf.stack([v]),
    "sum": lambda v: tf.reduce_sum(v[None], 0),
    "branch": lambda v: tf.cond(v[0, 0] > 0, lambda: v, lambda: -v),
    "nested_branch": lambda v: tf.cond(
        v[0, 0] > 0, lambda: tf.cond(v[1, 0] > 0, lambda: tf.reshape(v, [-1]), lambda: v * 2), lambda: v * 3
    ),
    "function": flatten_in_function,
    "loop_without_iterations": lambda v: tf.while_loop(lambda y: y[0] < 0, lambda y: [y * y], [tf.reshape(v, [-1])])[0],
    "snapshot": lambda v: raw.Snapshot(input=v),
}


@pytest.mark.parametrize("view", VIEWS)
def test_view_of_reference_variable_shows_later_update(view):
    with build_graph() as graph:
        variable = create_reference(add_placeholder("x", [2])[:, None] + np.arange(16, dtype="f"))
        alias = VIEWS[view](variable)
        with tf.control_dependencies([alias]):
            update = v1.assign_add(variable, tf.ones([2, 16]))
        with tf.control_dependencies([update]):
            outputs = [tf.negative(alias).name, alias.name]
    assert_runs_match_tensorflow(graph, outputs, *RUNS)


def test_view_is_read_inside_branches_and_loops():
    with build_graph() as graph:
        x = add_placeholder("x", [2])
        variable = create_reference(-x)
        alias = tf.reshape(variable, [2, 1])

        def run_iteration(index, total):
            with tf.control_dependencies([index, total]):
                update = v1.assign_add(variable, x)
            with tf.control_dependencies([update]):
                return index + 1, total + tf.cond(x[0] > 0, lambda: alias * alias, lambda: -alias)

        tf.identity(tf.while_loop(lambda index, _: index < 3, run_iteration, [0, tf.zeros([2, 1])])[1], "y")
    assert_runs_match_tensorflow(graph, ["y:0"], *RUNS)


@pytest.mark.parametrize("shape", [[2], None])
def test_view_keeps_its_buffer_if_an_assignment_changes_the_size(shape):
    with build_graph() as graph:
        x, replacement = add_placeholder("x", [2]), add_placeholder("replacement", shape)
        variable = create_reference(-x)
        with tf.control_dependencies([variable]):
            alias = tf.identity(variable.op.inputs[0])
        with tf.control_dependencies([alias]):
            update = v1.assign(variable, tf.tile(replacement, [2]), validate_shape=False)
        with tf.control_dependencies([update]):
            tf.negative(alias, "y")
    for replacement in ([7, 8], [7])[: 1 if shape else 2]:
        assert_runs_match_tensorflow(graph, ["y:0"], {"x:0": [1, 2], "replacement:0": replacement})


def test_loop_carried_view_shows_update_in_first_iteration():
    with build_graph() as graph:
        x = add_placeholder("x", [2])
        variable = create_reference(-x)

        def run_iteration(index, value):
            with tf.control_dependencies([index, value]):
                update = v1.assign_add(variable, x * 3)
            with tf.control_dependencies([update]):
                return index + 1, -value

        tf.identity(tf.while_loop(lambda index, _: index < 2, run_iteration, [0, tf.reshape(variable, [2, 1])])[1], "y")
    assert_runs_match_tensorflow(graph, ["y:0"], *RUNS)


def test_loop_carried_reference_is_assigned():
    with build_graph() as graph:
        x = add_placeholder("x", [2])
        variable = create_reference(-x)

        def run_iteration(index, reference):
            return index + 1, v1.assign_add(reference, x)

        with tf.control_dependencies(tf.while_loop(lambda index, _: index < 3, run_iteration, [0, variable])):
            tf.negative(variable, "y")
    assert_runs_match_tensorflow(graph, ["y:0"], *RUNS)


def test_assignment_to_a_variable_that_a_branch_selects_is_refused():
    with build_graph() as graph:
        x = add_placeholder("x", [2])
        branches = [raw.RefSwitch(data=create_reference(x * (i + 2)), pred=x[0] > 0)[i] for i in range(2)]
        tf.negative(raw.AssignAdd(ref=raw.RefMerge(inputs=branches)[0], value=x), "y")
    with pytest.raises(Error, match="a branch selects the variable"):
        load_numpy_model(graph, outputs=["y"])


LOGGERS = {
    "print": lambda x, value: v1.Print(x, [value]),
    "print_v2": lambda x, value: tf.print("value", value * 2),
    "summary": lambda x, value: v1.summary.histogram("value", value),
}


@pytest.mark.parametrize("logger", LOGGERS)
@pytest.mark.parametrize("location", ["top", "branch", "loop"])
@both_control_flow_versions
def test_assignment_that_is_only_logged_executes(control_flow_version, location, logger):
    with build_graph(control_flow_version) as graph:
        x = add_placeholder("x", [2])
        handle = create_resource(x)
        value = {
            "top": lambda: add_to_resource(handle, x),
            "branch": lambda: tf.cond(x[0] > 0, lambda: add_to_resource(handle, x), lambda: x),
            "loop": lambda: tf.while_loop(lambda y: y[0] < 4, lambda y: [add_to_resource(handle, y) + 3], [x])[0],
        }[location]()
        with tf.control_dependencies([LOGGERS[logger](x, value)]):
            raw.ReadVariableOp(resource=handle, dtype=tf.float32, name="y")
    assert_runs_match_tensorflow(graph, ["y:0"], *RUNS)


def test_cut_removes_the_effects_upstream_of_a_printed_tensor():
    with build_graph() as graph:
        features = tf.negative(tf.debugging.check_numerics(add_placeholder("raw"), "raw"), "features")
        tf.negative(v1.Print(features, [features * add_placeholder("label")]), "y")
    assert load_numpy_model(graph, inputs=["features"], outputs=["y"])([1]) == -1
    with pytest.raises(Error, match="NaN"):
        load_numpy_model(graph)([np.nan])


@pytest.mark.parametrize("caller", ["direct", "nested", "branch", "loop"])
@both_control_flow_versions
def test_assert_in_defun_runs_without_control_output(control_flow_version, caller):
    @Defun(tf.float32)
    def increment(x):
        tf.Assert(x[0] > 0, ["not positive"])
        return x + 1

    @Defun(tf.float32)
    def discard_result(x):
        increment(x)
        return x + 1

    with build_graph(control_flow_version) as graph:
        x = add_placeholder("x", [2])
        y = {
            "direct": lambda: increment(x),
            "nested": lambda: discard_result(x),
            "branch": lambda: raw.If(
                cond=x[1] > 0, input=[x], Tout=[x.dtype], then_branch=increment, else_branch=increment
            ),
            "loop": lambda: tf.map_fn(increment, x[None]),
        }[caller]()
        tf.identity(y, "y")
    assert_runs_match_tensorflow(graph, ["y:0"], RUNS[0])
    for model in load_models(graph, outputs=["y"]):
        with pytest.raises(Error, match="not positive"):
            model([-1, 1])


@pytest.mark.parametrize("caller", ["defun", "lowered_branch"])
def test_assignment_without_control_output(caller):
    with build_graph(2) as graph:
        x = add_placeholder("x", [2])
        handle = create_resource(x)

        def update(value):
            raw.AssignAddVariableOp(resource=handle, value=value)
            return -value

        result = Defun(tf.float32)(update)(x) if caller == "defun" else tf.cond(x[0] > 0, lambda: update(x), lambda: x)
        with tf.control_dependencies([result]):
            raw.ReadVariableOp(resource=handle, dtype=tf.float32, name="y")
    for function in graph.library.function:
        function.control_ret.clear()
        function.signature.ClearField("control_output")
    assert_runs_match_tensorflow(graph, ["y:0"], *RUNS)


def test_unordered_updates_in_branches_all_execute():
    with build_graph() as graph:
        x = add_placeholder("x", [2])
        handle = create_resource(x)
        updates = [tf.cond(x[i] > 0, lambda i=i: add_to_resource(handle, x * (i + 2)), lambda: x) for i in range(2)]
        with tf.control_dependencies([*updates, add_to_resource(handle, x * 10)]):
            raw.ReadVariableOp(resource=handle, dtype=tf.float32, name="y")
    assert_runs_match_tensorflow(graph, ["y:0"], *RUNS)


@pytest.mark.parametrize("ordering", ["control_edge", "sum_of_flows"])
@pytest.mark.parametrize("location", ["top", "branch", "loop"])
def test_tensor_array_is_written_in_place(location, ordering):
    with build_graph() as graph:
        x = add_placeholder("x", [2])
        array = tf.TensorArray(tf.float32, 3, element_shape=[2])

        def write_item(index):
            if location == "top":
                return array.write(index, x * (index + 1)).flow
            if location == "branch":
                return tf.cond(x[index] > 0, lambda: array.write(index, x).flow, lambda: array.write(index, -x).flow)

            def run_iteration(counter):
                with tf.control_dependencies([array.write(tf.cast(counter, tf.int32), x + counter).flow]):
                    return [counter + 2]

            return tf.nest.flatten(tf.while_loop(lambda counter: counter < 3, run_iteration, [float(index)]))[0]

        flows = [write_item(0), write_item(1)]
        flow = flows[0] + flows[1] if ordering == "sum_of_flows" else array.flow
        with tf.control_dependencies(flows if ordering == "control_edge" else []):
            raw.TensorArrayGatherV3(handle=array.handle, indices=[0, 1], flow_in=flow, dtype=tf.float32, name="y")
    assert_runs_match_tensorflow(graph, ["y:0"], *RUNS)


def test_each_call_has_its_own_tensor_arrays():
    @Defun(tf.float32)
    def accumulate(x):
        return tf.scan(tf.add, tf.reshape(x, [2]))

    with build_graph() as graph:
        x = add_placeholder("x", [2])
        first = tf.cond(x[0] > 0, lambda: accumulate(accumulate(x)), lambda: accumulate(-x))
        tf.add(first, tf.map_fn(accumulate, tf.stack([x, first])), "y")
    assert_runs_match_tensorflow(graph, ["y:0"], *RUNS)
