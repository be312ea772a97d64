"""`verify` lets TensorFlow read the model's own files, and run no other file op and no Python op."""

import builtins

import pytest
import tensorflow as tf

import tfparser

v1 = tf.compat.v1


def write_marker(path):
    return tf.io.write_file(str(path), "marker")


def print_marker(path):
    return tf.raw_ops.PrintV2(input="marker", output_stream=f"file://{path}")


def save_marker(path):
    return tf.raw_ops.Save(filename=str(path), tensor_names=["marker"], data=[1.0])


def write_marker_in_function(path):
    def write_and_return():
        write_marker(path)
        return 1

    return tf.function(lambda: tf.cond(tf.constant(True), write_and_return, lambda: 0), autograph=False)()


def create_python_op(path):
    return v1.py_func(path.touch, [], [])


def read_foreign_vocabulary(path):
    (vocabulary := path.with_name("foreign.txt")).write_text("a\n")
    return v1.lookup.StaticHashTable(create_initializer(str(vocabulary)), -1).initializer


def restore_foreign_checkpoint(path):
    return tf.raw_ops.RestoreV2(prefix=str(path), tensor_names=["a"], shape_and_slices=[""], dtypes=[tf.float32])[0].op


def create_initializer(path):
    index = tf.lookup.TextFileIndex
    return tf.lookup.TextFileInitializer(path, tf.string, index.WHOLE_LINE, tf.int64, index.LINE_NUMBER)


def export_model(directory, phase, create_op):
    """Save a SavedModel that runs the result of `create_op` in its "main" or "restore" `phase`."""
    with v1.Graph().as_default() as graph, v1.Session() as session:
        x, weight = v1.placeholder(tf.float32, (2,), "x"), v1.Variable(2.0)
        signature = v1.saved_model.predict_signature_def({"x": x}, {"y": x * weight})
        session.run(weight.initializer)
        saver, op = v1.train.Saver(), tf.group(create_op())
        if phase == "restore":
            restore_op = graph.get_operation_by_name(saver.saver_def.restore_op_name)
            saver.saver_def.restore_op_name = tf.group(restore_op, op).name
        builder = v1.saved_model.Builder(str(directory))
        main_op = op if phase == "main" else None
        builder.add_meta_graph_and_variables(
            session, ["serve"], {"serving_default": signature}, main_op=main_op, saver=saver
        )
        builder.save()
        saver.save(session, str(directory / "model"))
    return directory


@pytest.mark.parametrize("phase", ["main", "restore"])
@pytest.mark.parametrize(
    "create_op",
    [
        write_marker,
        print_marker,
        save_marker,
        write_marker_in_function,
        create_python_op,
        read_foreign_vocabulary,
        restore_foreign_checkpoint,
    ],
)
def test_file_and_python_ops_do_not_run_at_load(tmp_path, phase, create_op):
    model = export_model(tmp_path / "model", phase, lambda: create_op(tmp_path / "marker"))
    with pytest.raises(tfparser.Error, match=r"does not let TensorFlow run|a model is only data|may read no other"):
        tfparser.verify(model, backend="numpy")
    assert not (tmp_path / "marker").exists()


def test_restore_op_of_a_meta_graph_is_checked(tmp_path):
    model = export_model(tmp_path / "model", "restore", lambda: write_marker(tmp_path / "marker"))
    with pytest.raises(tfparser.Error, match="WriteFile node"):
        tfparser.verify(model / "model.meta", outputs=["mul"], backend="numpy")
    assert not (tmp_path / "marker").exists()


def test_unreachable_file_op_is_accepted(tmp_path):
    model = export_model(tmp_path / "model", "none", lambda: write_marker(tmp_path / "marker"))
    assert tfparser.verify(model, backend="numpy").ok
    assert not (tmp_path / "marker").exists()


def test_print_to_a_file_does_not_run_with_the_outputs(tmp_path):
    with v1.Graph().as_default() as graph:
        x = v1.placeholder(tf.float32, (2,), "x")
        with tf.control_dependencies([print_marker(tmp_path / "marker")]):
            tf.identity(x, "y")
    with pytest.raises(tfparser.Error, match="PrintV2 node"):
        tfparser.verify(graph, outputs=["y"], backend="numpy")
    assert not (tmp_path / "marker").exists()


def test_own_assets_and_variables_are_read(tmp_path):
    (tmp_path / "words.txt").write_text("a\nb\n")
    module = tf.Module()
    module.table = tf.lookup.StaticHashTable(create_initializer(str(tmp_path / "words.txt")), -1)
    module.offset = tf.Variable(10, dtype=tf.int64)
    module.serve = tf.function(
        lambda words: module.table.lookup(words) + module.offset, [tf.TensorSpec([None], tf.string)], autograph=False
    )
    tf.saved_model.save(module, str(tmp_path / "model"), module.serve)
    assert tfparser.verify(tmp_path / "model", {"words": ["b", "c"]}, backend="numpy").ok


@pytest.mark.parametrize("failure", [AttributeError("no attribute"), OSError("no library"), SystemExit("no AVX")])
def test_any_import_failure_is_an_error(monkeypatch, failure):
    def import_module(name, *arguments, original=builtins.__import__, **options):
        if name == "tensorflow":
            raise failure
        return original(name, *arguments, **options)

    monkeypatch.setattr(builtins, "__import__", import_module)
    with pytest.raises(tfparser.Error, match=f"cannot be imported.*{failure}"):
        tfparser.verify(b"")
