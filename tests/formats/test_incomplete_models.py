"""A model whose variables or table entries are unavailable is refused, rather than run with empty or initial ones."""

import re
import shutil

import numpy as np
import pytest

from tests.cli.helpers import get_error_message
from tests.importer.building import add_placeholder, assert_runs_match_tensorflow, build_graph, load_numpy_model, v1
from tests.reference import covers, tf
from tfparser import Error

raw = tf.raw_ops


def create_table(**options):
    return tf.lookup.experimental.MutableHashTable(tf.int32, tf.float32, -1.0, **options)


def add_lookup(table):
    return tf.identity(table.lookup(add_placeholder("x", dtype=tf.int32)), "y")


def export_model(directory, output, init_op):
    """Export the default graph as a SavedModel, after running the variables' initializers."""
    with v1.Session() as session:
        session.run(v1.global_variables_initializer())
        builder = v1.saved_model.Builder(str(directory))
        signature = v1.saved_model.predict_signature_def({"x": session.graph.get_tensor_by_name("x:0")}, {"y": output})
        builder.add_meta_graph_and_variables(session, ["serve"], {"serving_default": signature}, main_op=init_op)
        builder.save()
    return directory


@pytest.fixture(scope="module")
def saved_model(tmp_path_factory):
    directory = tmp_path_factory.mktemp("complete")
    (directory / "words.txt").write_text("cat\n")
    module = tf.Module()
    module.words, module.table = tf.saved_model.Asset(str(directory / "words.txt")), create_table()
    module.table.insert([1], [5.0])
    serve = tf.function(
        lambda x: module.table.lookup(x), input_signature=[tf.TensorSpec([None], tf.int32)], autograph=False
    )
    tf.saved_model.save(module, directory / "model", serve)
    return directory / "model"


@pytest.mark.parametrize(
    ("removed", "reported"),
    [
        ("assets", "words.txt"),
        ("assets/words.txt", "words.txt"),
        ("variables", "variables.index"),
        ("variables/variables.index", "variables.index"),
        ("variables/variables.data-00000-of-00001", "variables.data-00000-of-00001"),
    ],
)
def test_saved_model_with_missing_file_is_refused(saved_model, tmp_path, removed, reported):
    directory = shutil.copytree(saved_model, tmp_path / "model")
    assert load_numpy_model(directory)([1]) == 5
    (directory / removed).rename(tmp_path / "removed")
    with pytest.raises(Error, match=f"{re.escape(reported)} is missing"):
        load_numpy_model(directory)
    assert re.fullmatch(rf"error: .*{re.escape(reported)} is missing\n", get_error_message("inspect", directory))


def test_saved_model_bytes_without_checkpoint_are_refused(saved_model):
    with pytest.raises(Error, match=r"has no value.*checkpoint="):
        load_numpy_model((saved_model / "saved_model.pb").read_bytes())


def test_saved_model_without_saved_values_needs_no_variables_directory(tmp_path):
    with build_graph():
        directory = export_model(tmp_path / "model", add_lookup(create_table(checkpoint=False)), None)
    shutil.rmtree(directory / "variables")
    assert load_numpy_model(directory)([1]) == -1


def test_meta_graph_without_checkpoint_is_refused(tmp_path):
    with build_graph(), v1.Session() as session:
        add_lookup(table := create_table())
        session.run(table.insert([1], [5.0]))
        v1.train.Saver().save(session, str(tmp_path / "model"))
    assert load_numpy_model(tmp_path / "model.meta", outputs=["y"])([1]) == 5
    (tmp_path / "model.index").unlink()
    with pytest.raises(Error, match=r"model\.index is missing"):
        load_numpy_model(tmp_path / "model.meta", outputs=["y"])


def test_frozen_graph_needs_the_initializer_of_a_mutable_table():
    with build_graph() as graph:
        add_lookup(table := create_table())
        tf.group(table.insert([1], [5.0]), name="init_all_tables")
    assert load_numpy_model(graph)([1]) == 5
    with pytest.raises(Error, match="is empty"):
        load_numpy_model(v1.graph_util.extract_sub_graph(graph, ["y"]))


def test_init_op_inserts_and_removes_entries(tmp_path):
    with build_graph():
        output = add_lookup(table := create_table(checkpoint=False))
        with tf.control_dependencies([table.insert([[1, 2], [3, 4]], [[5.0, 6.0], [7.0, 8.0]])]):
            init_op = tf.group(table.insert([2], [9.0]), table.remove(tf.constant([3])))
        directory = export_model(tmp_path / "model", output, init_op)
    assert load_numpy_model(directory)([1, 2, 3, 4]).tolist() == [5, 9, -1, 8]


@pytest.mark.parametrize("kind", ["table", "variable"])
def test_failed_init_op_is_reported(tmp_path, kind):
    with build_graph():
        value = v1.py_func(lambda: np.float32([5]), [], tf.float32)
        if kind == "table":
            output = add_lookup(table := create_table())
            init_op = table.insert([1], value)
        else:
            variable = v1.Variable([1.0])
            output, init_op = add_placeholder("x") * variable, tf.group(variable.assign(value))
        directory = export_model(tmp_path / "model", output, init_op)
    with pytest.raises(Error, match="PyFunc"):
        load_numpy_model(directory)


@pytest.mark.parametrize(("dtype", "expected"), [(tf.int32, 12), (tf.int64, 10), (tf.float32, 10)])
def test_offset_applies_only_to_int32_columns(tmp_path, dtype, expected):
    (tmp_path / "words.txt").write_text("ant\t10\n")
    module = tf.Module()
    initializer = tf.lookup.TextFileInitializer(
        str(tmp_path / "words.txt"), tf.string, 0, dtype, 1, value_index_offset=2
    )
    module.table = tf.lookup.StaticHashTable(initializer, -1)
    serve = tf.function(lambda x: module.table[x], input_signature=[tf.TensorSpec([], tf.string)], autograph=False)
    tf.saved_model.save(module, tmp_path / "model", serve)
    assert load_numpy_model(tmp_path / "model")("ant") == serve("ant").numpy() == expected


@covers("LookupTableInsertV2", "LookupTableRemoveV2")
def test_table_updates_persist_between_runs():
    with build_graph() as graph:
        table, keys = create_table(), add_placeholder("x", dtype=tf.int32)
        previous = table.lookup(keys)
        with tf.control_dependencies([table.insert(keys, previous + 2)]):
            removal = table.remove(keys[:1] + 1)
        with tf.control_dependencies([removal]):
            outputs = [previous.name, table.size().name]
    assert_runs_match_tensorflow(graph, outputs, *({"x:0": x} for x in ([1, 2, 3, 3], [3, 2, 1], [], [1, 2, 3])))


@covers("MutableHashTable", "MutableHashTableOfTensors", "LookupTableInsert")
def test_reference_tables_are_updated():
    with build_graph() as graph:
        keys, outputs = add_placeholder("x", [1], tf.int64), []
        dtypes = {"key_dtype": tf.int64, "value_dtype": tf.float32}
        for table, value in [
            (raw.MutableHashTable(**dtypes), np.float32(3)),
            (raw.MutableHashTableOfTensors(**dtypes, value_shape=[2]), np.float32([3, 4])),
        ]:
            with tf.control_dependencies([raw.LookupTableInsert(table_handle=table, keys=keys, values=value[None])]):
                outputs += [raw.LookupTableFind(table_handle=table, keys=np.int64([1, 2]), default_value=-value).name]
    assert_runs_match_tensorflow(graph, outputs, {"x:0": [1]}, {"x:0": [2]})


@pytest.fixture
def training_directory(tmp_path):
    """A directory with `model.ckpt`, in which the weight is 2, and `best/model.ckpt`, in which it is 3."""
    with build_graph(), v1.Session() as session:
        weight = v1.Variable(0.0)
        tf.multiply(add_placeholder("x"), weight, "y")
        for value, prefix in ((2, "run/model.ckpt"), (3, "run/best/model.ckpt")):
            session.run(weight.assign(value))
            v1.train.Saver().save(session, str(tmp_path / prefix))
    return tmp_path / "run"


def load_with_state_file(directory, recorded_path):
    (directory / "checkpoint").write_text(f'model_checkpoint_path: "{recorded_path}"')
    return load_numpy_model(directory / "model.ckpt.meta", checkpoint=directory, outputs=["y"])


def test_state_file_selects_the_checkpoint(training_directory):
    for recorded_path, expected in {
        "best/model.ckpt": 3,
        "./best/model.ckpt": 3,
        r"best\\model.ckpt": 3,
        "run/best/model.ckpt": 3,
        f"{training_directory}/best/model.ckpt": 3,
        "/moved/training/best/model.ckpt": 3,
        "/moved/training/model.ckpt": 2,
        "run/model.ckpt": 2,
    }.items():
        assert load_with_state_file(training_directory, recorded_path)([1]) == expected, recorded_path


def test_state_file_never_selects_another_checkpoint_of_the_same_name(training_directory, tmp_path):
    (training_directory / "best").rename(tmp_path / "other")
    for recorded_path in ("best/model.ckpt", f"{training_directory}/best/model.ckpt"):
        with pytest.raises(Error, match=r"best/model\.ckpt\.index is missing"):
            load_with_state_file(training_directory, recorded_path)
    with pytest.raises(Error, match="differs from"):
        load_with_state_file(training_directory, tmp_path / "other/model.ckpt")
