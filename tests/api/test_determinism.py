"""`load` and `inspect` report that a model is random, stateful or in training mode."""

import warnings

import keras
import pytest

import tfparser
from tests.cli.helpers import run_cli
from tests.importer.building import add_placeholder, build_graph, v1
from tests.importer.control_flow_versions import both_control_flow_versions
from tests.reference import tf


def collect_warnings(source, tmp_path, **options):
    """Return the text of `load`'s warnings, which must be the same for the .tfnet and in `inspect`'s output."""
    path, texts = tmp_path / "model.tfnet", []
    for model_source, model_options in ((source, options), (path, {})):
        with warnings.catch_warnings(record=True, action="always") as caught:
            tfparser.load(model_source, backend="numpy", **model_options).save(path)
        texts.append([str(warning.message) for warning in caught if warning.category is UserWarning])
    assert [text.partition(":")[0] for text in texts[0]] == [text.partition(":")[0] for text in texts[1]]
    report, output = tfparser.inspect(path), run_cli("inspect", path).stdout
    assert all(text.partition(":")[0] in output for text in texts[1])
    text = "\n".join(texts[0])
    assert (report.is_random, report.is_stateful) == ("is random" in text, "is stateful" in text)
    return text


def add_noise(x):
    return x + tf.random.normal(tf.shape(x))


@both_control_flow_versions
@pytest.mark.parametrize(
    "build",
    [
        add_noise,
        lambda x: tf.cond(x[0] > 0, lambda: add_noise(x), lambda: x),
        lambda x: tf.while_loop(lambda y: y[0] < 9, lambda y: [add_noise(y) + 1], [x])[0],
        lambda x: tf.function(add_noise, autograph=False)(x),
        lambda x: x + tf.random.stateless_uniform([2], tf.random.uniform([2], 0, 99, tf.int32)),
    ],
)
def test_random_op_is_reported(control_flow_version, build, tmp_path):
    with build_graph(control_flow_version) as graph:
        tf.identity(build(add_placeholder("x", [2])), "y")
    assert "the model is random" in collect_warnings(graph, tmp_path, outputs=["y"])


@pytest.mark.parametrize("training", [True, False])
def test_random_flip_is_reported_only_in_training_mode(training, tmp_path):
    x = keras.Input((4, 4, 1))
    model = keras.Model(x, keras.layers.RandomFlip()(x))
    archive = keras.export.ExportArchive()
    archive.track(model)
    archive.add_endpoint("serve", lambda x: model(x, training=training), [tf.TensorSpec((None, 4, 4, 1))])
    archive.write_out(str(tmp_path / "model"), verbose=False)
    assert ("the model is random" in collect_warnings(tmp_path / "model", tmp_path)) == training


def test_updated_variable_is_reported(tmp_path):
    module = tf.Module()
    module.total = tf.Variable(0.0, name="total")
    module.add = tf.function(lambda x: module.total.assign_add(x), [tf.TensorSpec(())], autograph=False)
    tf.saved_model.save(module, str(tmp_path / "model"), module.add)
    assert "the model is stateful" in collect_warnings(tmp_path / "model", tmp_path)


@both_control_flow_versions
@pytest.mark.parametrize("name", ["is_training", "Placeholder_1"])
@pytest.mark.parametrize("default", [True, False])
def test_batch_norm_flag_that_defaults_to_training_is_reported(control_flow_version, name, default, tmp_path):
    with build_graph(control_flow_version) as graph:
        x, one = add_placeholder("x", [None, 2, 2, 1]), tf.ones(1)
        y = tf.cond(
            v1.placeholder_with_default(default, (), name),
            lambda: v1.nn.fused_batch_norm(x, one, one)[0],
            lambda: v1.nn.fused_batch_norm(x, one, one, one, one, is_training=False)[0],
        )
        tf.identity(y, "y")
    text = collect_warnings(graph, tmp_path, outputs=["y"])
    assert f"{name!r} is True by default, which selects training mode" in text if default else not text


@pytest.mark.parametrize("name", ["keep_prob", "Placeholder_1"])
@pytest.mark.parametrize("default", [None, 1.0, 0.5])
def test_dropout_is_reported_only_if_on_by_default(name, default, tmp_path):
    with build_graph() as graph:
        keep = add_placeholder(name, ()) if default is None else v1.placeholder_with_default(default, (), name)
        tf.identity(tf.nn.dropout(add_placeholder("x", [2]), 1 - keep), "y")
    text = collect_warnings(graph, tmp_path, outputs=["y"])
    assert f"constants={{{name!r}: 1.0}}" in text if default == 0.5 else not text


def test_constant_seed_is_not_random(tmp_path):
    with build_graph() as graph:
        tf.identity(tf.random.stateless_uniform(tf.shape(add_placeholder("x", [None])), [1, 2]), "y")
    assert not collect_warnings(graph, tmp_path, outputs=["y"])


@pytest.mark.parametrize("name", ["x", "learning_rate", "drop_count"])
@pytest.mark.parametrize("default", [None, 2.0])
def test_addend_of_a_variable_update_is_not_a_training_flag(name, default, tmp_path):
    with build_graph(), v1.Session() as session:
        x = add_placeholder(name, ()) if default is None else v1.placeholder_with_default(default, (), name)
        total = v1.Variable(0.0, name="total")
        y = add_noise(total.assign_add(x))
        session.run(total.initializer)
        v1.saved_model.simple_save(session, str(tmp_path / "model"), {name: x}, {"y": y})
    text = collect_warnings(tmp_path / "model", tmp_path)
    assert "by default" not in text
    assert "the model is stateful" in text
