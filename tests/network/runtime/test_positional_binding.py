"""Positional arguments bind in the saved function's order, or are rejected if they could be swapped."""

import json
import pickle
from collections import namedtuple

import keras
import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

import tfparser
from tests.cli.helpers import get_error_message, run_cli

FIVE, THREE = np.full((1, 2), 5, np.float32), np.full((1, 2), 3, np.float32)
ORDER_ERROR = r"does not record the order of the inputs \['attention_mask', 'input_ids'\]"


def make_spec(name=None, shape=(None, 2), dtype=tf.float32):
    return tf.TensorSpec(shape, dtype, name)


def export_function(directory, function, *specs, attached=False):
    """Save `function` as the signature. If it is `attached` to the module, its argument structure is saved too."""
    module, traced = tf.Module(), tf.function(function, input_signature=specs, autograph=False)
    if attached:
        module.function = traced
    tf.saved_model.save(module, str(directory), signatures=traced)
    return directory


def subtract_mask(input_ids, attention_mask):
    return input_ids - attention_mask


def export_dict_input(directory, attached=False, **mask_options):
    specs = {"input_ids": make_spec("input_ids"), "attention_mask": make_spec("attention_mask", **mask_options)}

    def serve(batch):
        return batch["input_ids"] - tf.cast(batch["attention_mask"], tf.float32)

    return export_function(directory, serve, specs, attached=attached)


def load_copies(source, tmp_path):
    """Return the model as loaded, after a save and load, and after pickling."""
    model = tfparser.load(source, backend="numpy")
    model.save(tmp_path / "copy.tfnet")
    return [model, tfparser.load(tmp_path / "copy.tfnet", backend="numpy"), pickle.loads(pickle.dumps(model))]


@pytest.fixture(scope="module")
def ordered_model(tmp_path_factory):
    return export_function(tmp_path_factory.mktemp("ordered"), subtract_mask, make_spec(), make_spec())


@pytest.fixture(scope="module")
def unordered_model(tmp_path_factory):
    return export_dict_input(tmp_path_factory.mktemp("unordered"))


def test_arguments_bind_in_function_order(ordered_model, tmp_path):
    for model in load_copies(ordered_model, tmp_path):
        assert model.required_inputs == ("input_ids", "attention_mask")
        assert model(FIVE, THREE).tolist() == [[2, 2]]


def test_order_survives_a_second_export(ordered_model, tmp_path):
    loaded = tf.saved_model.load(str(ordered_model))
    tf.saved_model.save(loaded, str(tmp_path), signatures=loaded.signatures)
    assert tfparser.load(tmp_path)(FIVE, THREE).tolist() == [[2, 2]]


def test_recorded_structure_orders_ascending_names(tmp_path):
    export_function(tmp_path, lambda z, a, b: z - a * 2 + b, make_spec(), make_spec(), make_spec(), attached=True)
    assert tfparser.load(tmp_path)(FIVE, THREE, FIVE).tolist() == [[4, 4]]


def test_dict_inputs_are_rejected_by_position(unordered_model, tmp_path):
    attached = export_dict_input(tmp_path / "attached", attached=True)
    for model in (*load_copies(unordered_model, tmp_path), tfparser.load(attached)):
        assert model.run({"attention_mask": THREE, "input_ids": FIVE})["output_0"].tolist() == [[2, 2]]
        with pytest.raises(tfparser.Error, match=ORDER_ERROR):
            model(FIVE, THREE)


@pytest.mark.parametrize("attached", [False, True])
def test_dict_next_to_a_positional_argument_is_rejected(tmp_path, attached):
    batch = {name: make_spec(name) for name in ("input_ids", "attention_mask")}
    export_function(tmp_path, lambda x, alpha: subtract_mask(**x) * alpha, batch, make_spec(), attached=attached)
    with pytest.raises(tfparser.Error, match=ORDER_ERROR):
        tfparser.load(tmp_path)(FIVE, THREE, FIVE)


def test_inputs_option_sets_the_order(unordered_model):
    assert tfparser.load(unordered_model, inputs=["input_ids", "attention_mask"])(FIVE, THREE).tolist() == [[2, 2]]


def test_one_remaining_input_binds(unordered_model):
    assert tfparser.load(unordered_model, constants={"attention_mask": THREE})(FIVE).tolist() == [[2, 2]]


def test_lossy_constant_is_rejected(unordered_model):
    with pytest.raises(tfparser.Error, match="lose the value 16777217"):
        tfparser.load(unordered_model, constants={"attention_mask": [[0.5, 16777217]]})


def test_incompatible_shapes_cannot_be_swapped(tmp_path):
    model = tfparser.load(export_dict_input(tmp_path, shape=(2,)))
    assert model(THREE[0], FIVE).tolist() == [[2, 2]]
    with pytest.raises(tfparser.Error, match="takes shape"):
        model(FIVE, THREE[0])


def test_different_dtypes_bind_only_without_conversion(tmp_path):
    model, mask = tfparser.load(export_dict_input(tmp_path, dtype=tf.int32)), THREE.astype(np.int32)
    assert model(mask, FIVE).tolist() == [[2, 2]]
    with pytest.raises(tfparser.Error, match=ORDER_ERROR):
        model(FIVE, mask)


def test_tensorflow_1_signature_is_rejected(tmp_path):
    v1 = tf.compat.v1
    with v1.Graph().as_default(), v1.Session() as session:
        inputs = {name: v1.placeholder(tf.float32, (None, 2), name) for name in ("input_ids", "attention_mask")}
        v1.saved_model.simple_save(session, str(tmp_path / "model"), inputs, {"y": subtract_mask(**inputs)})
    with pytest.raises(tfparser.Error, match=ORDER_ERROR):
        tfparser.load(tmp_path / "model")(FIVE, THREE)


def test_frozen_signature_is_rejected(ordered_model):
    loaded = tf.saved_model.load(str(ordered_model))
    model = tfparser.load(convert_variables_to_constants_v2(loaded.signatures["serving_default"]).graph)
    with pytest.raises(tfparser.Error, match=ORDER_ERROR):
        model(FIVE, THREE)


def test_frozen_function_keeps_placeholder_order():
    traced = tf.function(lambda a, b: a - b, autograph=False).get_concrete_function(make_spec(), make_spec())
    assert tfparser.load(convert_variables_to_constants_v2(traced).graph)(FIVE, THREE).tolist() == [[2, 2]]


def test_keras_export_keeps_input_and_output_order(tmp_path):
    inputs = [keras.Input((2,), name=name) for name in ("right", "left", "scale")]
    outputs = [keras.layers.Subtract(name="z")(inputs[:2]), keras.layers.Multiply(name="a")(inputs[1:])]
    keras.Model(inputs, outputs).export(str(tmp_path), verbose=False)
    assert [y[0, 0] for y in tfparser.load(tmp_path)(FIVE, THREE, FIVE)] == [2, 15]


@pytest.mark.parametrize("container", [list, namedtuple("Outputs", list("lkjihgfedcba"))._make])
def test_outputs_keep_function_order(tmp_path, container):
    export_function(tmp_path / "model", lambda x: container(x + index for index in range(12)), make_spec())
    for model in load_copies(tmp_path / "model", tmp_path):
        assert [y[0, 0] - 5 for y in model(FIVE)] == list(range(12))


def test_keras_2_outputs_keep_model_order(tmp_path):
    """Keras 2 saves functions of these names, and scopes each op by its layer's name."""

    def model_layer_call_and_return_conditional_losses(x):
        return [tf.add(x, 1.0, "z/add"), tf.add(x, 2.0, "a/add")], []

    def _wrapped_model(x):
        return {"z": x + 1, "a": x + 2}

    module = tf.Module()
    module.call, module.signature = (
        tf.function(function, input_signature=[make_spec()], autograph=False)
        for function in (model_layer_call_and_return_conditional_losses, _wrapped_model)
    )
    tf.saved_model.save(module, str(tmp_path), signatures=module.signature)
    assert [y[0, 0] for y in tfparser.load(tmp_path)(FIVE)] == [6, 7]


def test_tfnet_without_recorded_order_is_rejected(unordered_model, tmp_path):
    path = tmp_path / "model.tfnet"
    tfparser.load(unordered_model).save(path)
    content = path.read_bytes()
    assert content.count(b"unordered_inputs") == 1
    content = content.replace(b'"version":"2"', b'"version":"1"')
    model = tfparser.load(content.replace(b"unordered_inputs", b"an_ignored_entry"))
    assert model.run({"attention_mask": THREE, "input_ids": FIVE})["output_0"].tolist() == [[2, 2]]
    with pytest.raises(tfparser.Error, match=ORDER_ERROR):
        model(FIVE, THREE)


@pytest.mark.parametrize("arguments", [["ids.npy", "mask.npy"], ["both.npz"]])
def test_command_line_files_bind_like_arguments(ordered_model, unordered_model, tmp_path, monkeypatch, arguments):
    monkeypatch.chdir(tmp_path)
    np.save("ids.npy", FIVE)
    np.save("mask.npy", THREE)
    np.savez("both.npz", FIVE, THREE)
    assert "['attention_mask', 'input_ids']" in get_error_message("run", unordered_model, *arguments)
    for model, file_arguments in (
        (ordered_model, arguments),
        (unordered_model, ["ids.npy", "attention_mask=mask.npy"]),
    ):
        run_cli("run", model, *file_arguments, "-o", "y.json")
        assert json.loads((tmp_path / "y.json").read_text()) == {"output_0": [[2, 2]]}
