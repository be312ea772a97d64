"""Constants, placeholders, and ops that forward or check a value."""

import numpy as np
import pytest

import tfparser
from tests.importer.building import add_placeholder, assert_runs_match_tensorflow, build_graph, load_numpy_model, v1
from tests.reference import assert_refused, compare_with_tensorflow, covers, sample_array, tf

raw = tf.raw_ops


@covers("Const", "Placeholder", "Identity", "IdentityN", "StopGradient", "PreventGradient", "Snapshot", "DeepCopy")
@pytest.mark.parametrize("dtype", ["float32", "int64", "bool"])
def test_identity_ops_forward_values(rng, dtype):
    def add_ops(x):
        ops = raw.Identity, raw.StopGradient, raw.PreventGradient, raw.Snapshot
        return [*(op(input=x) for op in ops), raw.DeepCopy(x=x), *tf.identity_n([tf.constant([b"a", b""]), x])]

    compare_with_tensorflow(add_ops, sample_array(rng, (2, 3), dtype))


@covers("PlaceholderV2", "PlaceholderWithDefault")
def test_placeholder_default_is_used_unless_fed():
    with build_graph() as graph:
        x = add_placeholder("x")
        tf.add(x, v1.placeholder_with_default(x * 2, [None], "y"), "z")
    graph.node[0].op, graph.versions.producer = "PlaceholderV2", 22
    assert_runs_match_tensorflow(graph, ["z:0"], {"x:0": [1, 2]}, {"x:0": [1, 2], "y:0": [5]})
    assert load_numpy_model(graph).required_inputs == ("x",)


@covers("Print", "PrintV2", "NoOp")
def test_print_ops_write_nothing_and_require_no_inputs(capfd):
    with build_graph() as graph:
        x, label = add_placeholder("x"), add_placeholder("label")
        with tf.control_dependencies([tf.group(tf.print("seen", label))]):
            tf.negative(v1.Print(x, [label], "seen"), "y")
    model = load_numpy_model(graph)
    assert list(model.inputs) == ["x"]
    assert model([1.0]) == -1
    assert "seen" not in "".join(capfd.readouterr())


@covers("Assert")
def test_failed_assert_raises_error_with_its_data(rng):
    def add_ops(x):
        with tf.control_dependencies([raw.Assert(condition=tf.reduce_all(x > 0), data=["not positive", x])]):
            return x + 1

    compare_with_tensorflow(add_ops, np.float32([1, 2]))
    assert_refused(add_ops, np.float32([1, -2, 3, 4]), match=r"Assert node .*not positive.*1.0 -2.0 3.0 \.\.\.")


@covers("CheckNumerics", "CheckNumericsV2")
@pytest.mark.parametrize("op", [raw.CheckNumerics, raw.CheckNumericsV2])
def test_check_numerics(rng, op):
    compare_with_tensorflow(lambda x: op(tensor=x, message="here"), sample_array(rng, (3,)))
    assert_refused(lambda x: op(tensor=x, message="here"), np.float32([1, np.nan]), match="NaN.*here")
    assert_refused(lambda x: op(tensor=x, message="here"), np.float32([-np.inf]), match="infinite")


@covers("EnsureShape")
def test_ensure_shape(rng):
    compare_with_tensorflow(lambda x: tf.ensure_shape(x, [None, 3]), sample_array(rng, (2, 3)))
    assert_refused(lambda x: tf.ensure_shape(x, [None, 3]), sample_array(rng, (3, 2)), match=r"\[3,2\] and \[\?,3\]")


@covers("RefIdentity")
def test_ref_identity_forwards_reference():
    with build_graph() as graph:
        variable = raw.VariableV2(shape=[], dtype=tf.float32)
        tf.negative(raw.RefIdentity(input=v1.assign(variable, add_placeholder("x", ()))), "y")
    assert_runs_match_tensorflow(graph, ["y:0"], {"x:0": 2})


@pytest.mark.parametrize("op", ["PyFunc", "EagerPyFunc", "ReadFile", "WriteFile"])
def test_python_and_file_ops_are_refused_by_name(op):
    with build_graph() as graph, tf.control_dependencies([tf.identity(add_placeholder("x", (), tf.string), "outside")]):
        tf.constant(1, name="y")
    graph.node[1].op = op
    with pytest.raises(tfparser.Error, match=f"{op} .*'outside'; refused"):
        load_numpy_model(graph, outputs=["y"])
