"""Variables and lookup tables."""

import numpy as np
import pytest
from tensorflow.core.protobuf import saved_model_pb2

import tfparser
from tests.importer.building import add_placeholder, assert_runs_match_tensorflow, build_graph, load_numpy_model, v1
from tests.importer.control_flow_versions import both_control_flow_versions
from tests.op_coverage import record_ops
from tests.reference import assert_close, covers, tf

raw = tf.raw_ops
FEEDS = [{"x:0": np.float32(x)} for x in ([1, 2], [-3, 1], [2, 5])]


def save_checkpoint(directory):
    """Write the default graph as a .meta file, with a checkpoint of its variables' initial values."""
    initializer = v1.global_variables_initializer()
    with v1.Session() as session:
        session.run(initializer)
        return {"source": v1.train.Saver().save(session, str(directory / "model")) + ".meta", "setup": initializer.name}


@covers(
    *("VariableV2", "Assign", "AssignAdd", "AssignSub", "IsVariableInitialized", "VarHandleOp"),
    *("ReadVariableOp", "AssignVariableOp", "AssignAddVariableOp", "AssignSubVariableOp", "VarIsInitializedOp"),
)
@pytest.mark.parametrize("use_resource", [False, True])
def test_assigned_variables_persist_between_runs(tmp_path, use_resource):
    with build_graph() as graph:
        x = add_placeholder("x", [2])
        total, last, remainder, scale = (v1.Variable([1.0, k], use_resource=use_resource) for k in range(4))
        before = last * scale
        with tf.control_dependencies([before]):
            updates = [total.assign_add(x), last.assign(x), remainder.assign_sub(x * 2)]
        with tf.control_dependencies(updates):
            tf.stack([before, total.read_value(), remainder.read_value()], name="y")
        is_initialized = v1.is_variable_initialized(scale)
        checkpoint_options = save_checkpoint(tmp_path)
    assert_runs_match_tensorflow(graph, ["y:0", is_initialized.name], *FEEDS, **checkpoint_options)
    model = load_numpy_model(checkpoint_options["source"], outputs=["y"])
    assert len(model.network.state) == 3
    first = model([1, 2])
    assert not np.array_equal(model([1, 2]), first)
    model.reset()
    assert_close(model([1, 2]), first)


@covers("Variable")
def test_variable_v1_op(tmp_path):
    with build_graph() as graph:
        variable = raw.Variable(shape=[2], dtype=tf.float32)
        tf.negative(v1.assign(variable, add_placeholder("x", [2])), "y")
    assert_runs_match_tensorflow(graph, ["y:0"], *FEEDS)


@both_control_flow_versions
def test_variables_are_assigned_inside_branches_and_loops(tmp_path, control_flow_version):
    with build_graph(control_flow_version) as graph:
        x = add_placeholder("x", [2])
        total, count = v1.Variable([0.0, 1.0], use_resource=True), v1.Variable(0, use_resource=True)

        def increment_count():
            with tf.control_dependencies([count.assign_add(1)]):
                return tf.identity(x)

        def add_loop_body(i):
            with tf.control_dependencies([i]):
                step = tf.cond(x[i % 2] > 1, increment_count, lambda: -x)
                with tf.control_dependencies([total.assign_add(step)]):
                    return [i + 1]

        with tf.control_dependencies(
            tf.nest.flatten(tf.while_loop(lambda i: i < 3, add_loop_body, [0], parallel_iterations=1))
        ):
            outputs = [total.read_value().name, count.read_value().name]
        checkpoint_options = save_checkpoint(tmp_path)
    assert_runs_match_tensorflow(graph, outputs, *FEEDS, **checkpoint_options)


@covers("ResourceGather")
def test_resource_gather(tmp_path):
    with build_graph() as graph:
        table = v1.Variable(np.arange(12.0).reshape(2, 3, 2), use_resource=True)
        ids = add_placeholder("i", None, tf.int32)
        batched = raw.ResourceGather(resource=table.handle, indices=ids, dtype=tf.float64, batch_dims=1)
        outputs = [table.sparse_read(ids).name, batched.name]
        checkpoint_options = save_checkpoint(tmp_path)
    assert_runs_match_tensorflow(graph, outputs, {"i:0": [[1, 0], [0, 0]]}, **checkpoint_options)


@pytest.mark.parametrize("use_resource", [False, True])
def test_unfrozen_graph_error_suggests_checkpoint(tmp_path, use_resource):
    with build_graph() as graph:
        tf.multiply(add_placeholder("x"), v1.Variable(3.0, name="weight", use_resource=use_resource), "y")
        save_checkpoint(tmp_path)
    with pytest.raises(tfparser.Error, match=r"variable 'weight' has no value.*checkpoint="):
        load_numpy_model(graph)
    assert load_numpy_model(graph, checkpoint=tmp_path / "model")([2.0]) == 6


def test_update_of_frozen_variable_has_no_effect():
    with build_graph() as graph:
        x, average = add_placeholder("x", ()), v1.Variable(3.0, name="average", use_resource=False)
        with tf.control_dependencies([v1.assign_sub(average, x)]):
            tf.add(x, average, "y")
        frozen = tf.constant(3.0).op.node_def
    frozen.name = "average"
    next(node for node in graph.node if node.name == "average").CopyFrom(frozen)
    model = load_numpy_model(graph)
    assert [model(1.0), model(1.0)] == [4, 4]


@covers(
    *("HashTable", "HashTableV2", "InitializeTable", "InitializeTableV2", "LookupTableImport", "LookupTableImportV2"),
    *("LookupTableFind", "LookupTableFindV2", "LookupTableSize", "LookupTableSizeV2"),
)
@pytest.mark.parametrize("version", ["", "V2"])
@pytest.mark.parametrize("initialize", ["InitializeTable", "LookupTableImport"])
def test_required_table_is_initialized_at_load(version, initialize):
    def get_op(name):
        return getattr(raw, name + version)

    with build_graph() as graph:
        words, numbers = tf.constant([b"a", b"", b"a\0", b"\xff"]), tf.range(4, dtype=tf.int64) * 10
        forward_table = get_op("HashTable")(key_dtype=tf.string, value_dtype=tf.int64)
        reverse_table = get_op("HashTable")(key_dtype=tf.int64, value_dtype=tf.string)
        initializers = [
            get_op(initialize)(table_handle=t, keys=k, values=v)
            for t, k, v in ((forward_table, words, numbers), (reverse_table, numbers, words))
        ]
        ids = get_op("LookupTableFind")(
            table_handle=forward_table, keys=add_placeholder("x", None, tf.string), default_value=np.int64(-1)
        )
        decoded_words = get_op("LookupTableFind")(table_handle=reverse_table, keys=ids, default_value="?")
        outputs = [ids.name, decoded_words.name, get_op("LookupTableSize")(table_handle=reverse_table).name]
    feeds = [{"x:0": np.array(x, object)} for x in ([[b"a\0", b"b"], [b"", b"\xff"]], b"a", [])]
    assert_runs_match_tensorflow(graph, outputs, *feeds, setup=[initializer.name for initializer in initializers])
    graph = v1.graph_util.extract_sub_graph(graph, [ids.op.name])
    with pytest.raises(tfparser.Error, match="initializer is not in this file"):
        load_numpy_model(graph)


@covers("InitializeTableFromTextFileV2", "MutableHashTableV2", "MutableHashTableOfTensorsV2")
def test_saved_model_restores_vocabularies_and_mutable_tables(tmp_path):
    (tmp_path / "words.txt").write_bytes(b"cat\t1.5\r\ndog\t-2\r\nemu\t3\r\n")
    lookup, module = tf.lookup, tf.Module()
    path, line, number = str(tmp_path / "words.txt"), lookup.TextFileIndex.WHOLE_LINE, lookup.TextFileIndex.LINE_NUMBER
    module.weights = lookup.StaticHashTable(lookup.TextFileInitializer(path, tf.string, 0, tf.float32, 1), 0.0)
    module.ids = lookup.StaticHashTable(lookup.TextFileInitializer(path, tf.string, 0, tf.int64, number, 2), -1)
    module.lines = lookup.StaticHashTable(lookup.TextFileInitializer(path, tf.int64, number, tf.string, line), "")
    module.counts = lookup.experimental.MutableHashTable(tf.string, tf.int64, 0)
    module.vectors = lookup.experimental.MutableHashTable(tf.string, tf.float32, [0.0, 9.0])
    module.counts.insert(["dog"], tf.constant([7], tf.int64))
    module.vectors.insert(["emu"], [[1.0, 2.0]])

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string)], autograph=False)
    def serve(words):
        tables = {name: getattr(module, name).lookup(words) for name in ("weights", "ids", "counts", "vectors")}
        return {**tables, "lines": module.lines.lookup(tables["ids"])}

    tf.saved_model.save(module, tmp_path / "model", serve)
    saved_model = saved_model_pb2.SavedModel.FromString((tmp_path / "model/saved_model.pb").read_bytes())
    record_ops(saved_model.meta_graphs[0].graph_def)
    words = ["emu", "dog", "yak", "cat"]
    expected_outputs = serve(tf.constant(words))
    (tmp_path / "words.txt").unlink()
    results = load_numpy_model(tmp_path / "model").run({"words": words})
    assert results.keys() == expected_outputs.keys()
    for name, expected in expected_outputs.items():
        assert_close(results[name], expected.numpy())


@covers("InitializeTableFromTextFile")
def test_vocabulary_initializes_reference_table(tmp_path):
    (tmp_path / "words.txt").write_text("cat\ndog\nemu\n")
    with build_graph() as graph, v1.Session() as session:
        path = tf.constant(str(tmp_path / "words.txt"))
        v1.add_to_collection(v1.GraphKeys.ASSET_FILEPATHS, path)
        table = raw.HashTable(key_dtype=tf.string, value_dtype=tf.int64)
        initialize = raw.InitializeTableFromTextFile(table_handle=table, filename=path, key_index=-2, value_index=-1)
        words = add_placeholder("words", dtype=tf.string)
        ids = raw.LookupTableFind(table_handle=table, keys=words, default_value=np.int64(-1), name="ids")
        v1.saved_model.simple_save(session, str(tmp_path / "model"), {"words": words}, {"ids": ids}, initialize)
    assert_runs_match_tensorflow(
        graph, ["ids:0"], {"words:0": [b"emu", b"yak"]}, source=tmp_path / "model", setup=initialize.name
    )


@pytest.mark.parametrize("version", ["", "V2"])
def test_vocabulary_outside_model_assets_is_refused(tmp_path, version):
    (tmp_path / "private.txt").write_text("secret\n")
    with build_graph() as graph:
        table = getattr(raw, "HashTable" + version)(key_dtype=tf.int64, value_dtype=tf.string)
        initialize = getattr(raw, "InitializeTableFromTextFile" + version)
        initialize(table_handle=table, filename=str(tmp_path / "private.txt"), key_index=-1, value_index=-2)
        find_op = getattr(raw, "LookupTableFind" + version)
        find_op(table_handle=table, keys=add_placeholder("x", None, tf.int64), default_value="")
    with pytest.raises(tfparser.Error, match="not among the model's own assets"):
        load_numpy_model(graph)


@covers(
    *(f"{kind}Scatter{nd}{name}" for kind in ("", "Resource") for nd in ("", "Nd") for name in ("Update", "Add", "Sub"))
)
@pytest.mark.parametrize("use_resource", [False, True])
def test_scatter_updates_of_variables(tmp_path, use_resource):
    with build_graph() as graph:
        x, ones = add_placeholder("x", [2]), np.ones((3, 2), "f")
        results = []
        for scatter_op, scatter_nd_op in [
            (v1.scatter_update, v1.scatter_nd_update),
            (v1.scatter_add, v1.scatter_nd_add),
            (v1.scatter_sub, v1.scatter_nd_sub),
        ]:
            first, second = (v1.Variable(ones, use_resource=use_resource) for _ in range(2))
            results += [scatter_op(first, [tf.argmax(x)], x[None]), scatter_nd_op(second, [[2, 0], [0, 1]], x)]
        tf.stack(results, name="y")
        checkpoint_options = save_checkpoint(tmp_path)
    assert_runs_match_tensorflow(graph, ["y:0"], *FEEDS, **checkpoint_options)
