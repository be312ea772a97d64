"""Checkpoints, .meta files and SavedModels that TensorFlow wrote."""

import shutil

import numpy as np
import pytest
from tensorflow.core.protobuf import saved_model_pb2

from tests.reference import sample_array, tf
from tfparser import Error
from tfparser.formats.checkpoint import find_checkpoint, read_checkpoint
from tfparser.formats.sources import read_source
from tfparser.formats.sstable import _decompress_snappy

v1 = tf.compat.v1


def assert_tensors_equal(tensors, expected):
    assert set(tensors) == set(expected)
    for name, expected_value in expected.items():
        np.testing.assert_array_equal(tensors[name], expected_value, strict=True)


def save_meta_graph(prefix, build_variables, **options):
    """Save the variables that `build_variables` creates, and return their values by node name."""
    with tf.Graph().as_default(), v1.Session(config=v1.ConfigProto(device_count={"CPU": 2})) as session:
        variables_by_key = build_variables()
        session.run(v1.global_variables_initializer())
        v1.train.Saver(variables_by_key, **options).save(session, str(prefix))
        return {variable.op.name: np.asarray(session.run(variable)) for variable in v1.global_variables()}


def test_checkpoint_with_every_dtype_and_many_index_blocks_is_read(rng, tmp_path):
    dtypes = [*"?bBhHiIlLefdFD", tf.bfloat16.as_numpy_dtype]
    tensors = {
        f"t{i}": sample_array(rng, shape, dtype) for i, dtype in enumerate(dtypes) for shape in [(i % 3,) * (i % 4)]
    }
    tensors |= {"é": np.array([[b"", b"\0" * 300]], object), "none": np.empty(0, object)}
    tensors |= {f"{i}{'long' * 250}": np.array(i) for i in range(300)}
    tf.raw_ops.SaveV2(
        prefix=str(tmp_path / "c"),
        tensor_names=list(tensors),
        shape_and_slices=[""] * len(tensors),
        tensors=[tf.constant(x, tf.string if x.dtype == object else None) for x in tensors.values()],
    )
    assert_tensors_equal(read_checkpoint(find_checkpoint(tmp_path)), tensors)


@pytest.mark.parametrize("resource", [False, True])
@pytest.mark.parametrize(("version", "sharded"), [(1, False), (2, False), (2, True)])
def test_sharded_and_partitioned_variables_are_restored(tmp_path, resource, version, sharded):
    def build_variables():
        for axis, shape in enumerate([(20000, 2), (3, 200)]):
            with tf.device(f"/cpu:{axis}"):
                v1.get_variable(
                    f"w{axis}", shape, partitioner=v1.fixed_size_partitioner(3, axis), use_resource=resource
                )
        v1.get_variable("ones", initializer=np.ones((500, 2), np.int32), use_resource=resource)
        v1.get_variable("scalar", (), use_resource=resource)

    expected = save_meta_graph(tmp_path / "m.ckpt", build_variables, write_version=version, sharded=sharded)
    assert (len(list(tmp_path.glob("*.data-*"))) > 1) == sharded
    source = read_source(tmp_path / "m.ckpt.meta")
    assert source.kind == "MetaGraph"
    assert_tensors_equal(source.variables, expected)


@pytest.fixture
def saved_checkpoint(tmp_path):
    """Two variables, each saved under the other's name."""
    directory = tmp_path / "trained"
    return directory, save_meta_graph(
        directory / "m", lambda: {"b": v1.get_variable("a", 4), "a": v1.get_variable("b", 4)}
    )


@pytest.mark.parametrize("file_name", ["", "m", "m.index", "m.meta", "m.data-00000-of-00001"])
def test_moved_checkpoint_is_found_by_directory_prefix_or_file(saved_checkpoint, tmp_path, file_name):
    directory = saved_checkpoint[0].rename(tmp_path / "moved")
    meta = (directory / "m.meta").read_bytes()
    assert not read_source(meta).variables
    assert_tensors_equal(read_source(meta, checkpoint=directory / file_name).variables, saved_checkpoint[1])


def test_a_plain_graph_is_restored_by_name(saved_checkpoint):
    with tf.Graph().as_default() as graph:
        v1.get_variable("a", 4), v1.get_variable("b", 5), v1.get_variable("c", 4)
    variables = read_source(graph, checkpoint=saved_checkpoint[0]).variables
    assert set(variables) == {"a", "b"}
    np.testing.assert_array_equal(variables["a"], saved_checkpoint[1]["b"])
    with pytest.raises(Error, match=r"'b' has shape \[5\], but 'b' in the checkpoint has \[4\]"):
        variables["b"]


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("m.data-00000-of-00001", lambda data: data[::-1], "checksum is wrong"),
        ("m.data-00000-of-00001", lambda data: data[:9], "truncated"),
        ("m.data-00000-of-00001", lambda data: b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
        ("m.index", lambda data: b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
        ("m.index", lambda data: data[:-1], "truncated"),
        ("m.index", lambda data: b"\1" + data[1:], "checksum is wrong"),
    ],
)
def test_a_damaged_checkpoint_is_refused(saved_checkpoint, name, damage, message):
    path = saved_checkpoint[0] / name
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(Error, match=message):
        dict(read_source(saved_checkpoint[0] / "m.meta").variables)


def test_a_checkpoint_is_not_a_model(saved_checkpoint):
    for name, message in {
        "m.index": "no graph",
        "m.data-00000-of-00001": "no graph",
        "m": r"graph is .*m\.meta",
    }.items():
        with pytest.raises(Error, match=message):
            read_source(saved_checkpoint[0] / name)
    (saved_checkpoint[0] / "m.meta").unlink()
    with pytest.raises(Error, match="checkpoint without its graph"):
        read_source(saved_checkpoint[0])


def test_snappy_copies_may_overlap_their_own_output():
    assert _decompress_snappy(b"\x0e\x04ab\x0d\x02\x12\x09\x00") == b"ababababaababa"


@pytest.fixture(scope="module")
def saved_model(tmp_path_factory):
    directory = tmp_path_factory.mktemp("exported")
    (directory / "words.txt").write_text("cat\n")
    module = tf.Module()
    module.first, module.second = tf.Variable([1.0, 2.0], name="w"), tf.Variable([3.0, 4.0], name="w")
    module.words = tf.saved_model.Asset(str(directory / "words.txt"))
    module.table = tf.lookup.experimental.MutableHashTable(tf.string, tf.int64, -1)
    module.table.insert(["cat"], tf.constant([7], tf.int64))
    scale = tf.function(lambda x: {"y": x * module.first - module.second}, input_signature=[tf.TensorSpec([2])])
    look_up = tf.function(
        lambda word: {"id": module.table.lookup(word)}, input_signature=[tf.TensorSpec([None], tf.string)]
    )
    tf.saved_model.save(module, str(directory / "model"), signatures={"serving_default": scale, "look_up": look_up})
    return directory / "model"


def test_saved_model_provides_variables_tables_and_assets(saved_model):
    for path in (saved_model, saved_model / "saved_model.pb"):
        source = read_source(path)
        nodes = {node.name: node for node in source.graph.nodes}
        call = nodes[source.signature.outputs["y"].split(":")[0]]
        assert [source.variables[name].tolist() for name in call.inputs[1:]] == [[1, 2], [3, 4]]
        assert [nodes[name].attrs["value"].tolist() for name in nodes[source.initializers[0]].inputs[1:]] == [
            [b"cat"],
            [7],
        ]
        assert [file.read_text() for file in source.assets.values()] == ["cat\n"]


def test_signature_is_selected_by_name(saved_model):
    assert list(read_source(saved_model, signature="look_up").signature.inputs) == ["word"]
    with pytest.raises(Error, match=r"no signature 'x': pass one of \['look_up', 'serving_default'\]"):
        read_source(saved_model, signature="x")


def create_edited_copy(saved_model, tmp_path, edit, text=False):
    directory = shutil.copytree(saved_model, tmp_path / "copy")
    message = saved_model_pb2.SavedModel.FromString((directory / "saved_model.pb").read_bytes())
    edit(message)
    (directory / "saved_model.pb").unlink()
    (directory / f"saved_model.pb{'txt' * text}").write_bytes(
        str(message).encode() if text else message.SerializeToString()
    )
    return directory


@pytest.mark.parametrize("text", [False, True])
def test_meta_graph_is_selected_by_tags(saved_model, tmp_path, text):
    def add_training_graph(message):
        message.meta_graphs.insert(0, message.meta_graphs[0])
        message.meta_graphs[0].meta_info_def.tags[:] = ["train", "gpu"]
        message.meta_graphs[0].ClearField("signature_def")

    directory = create_edited_copy(saved_model, tmp_path, add_training_graph, text)
    assert len(dict(read_source(directory).variables)) >= 2 and read_source(directory).signature
    assert read_source(directory, tags="gpu, train").signature is None
    with pytest.raises(Error, match=r"pass tags=\['gpu', 'train'\] or \['serve'\]"):
        read_source(directory, tags=["train"])


@pytest.mark.parametrize("filename", ["../../private.txt", "{}/private.txt", "link"])
def test_asset_outside_the_model_directory_is_refused(saved_model, tmp_path, filename):
    def point_outside(message):
        message.meta_graphs[0].asset_file_def[0].filename = filename.format(tmp_path)

    (tmp_path / "private.txt").write_text("private")
    directory = create_edited_copy(saved_model, tmp_path, point_outside)
    (directory / "assets" / "link").symlink_to(tmp_path / "private.txt")
    with pytest.raises(Error, match="not a file in the model's directory"):
        read_source(directory)
