"""A network round-trips through a .tfnet file exactly, and a corrupt file is rejected."""

from dataclasses import dataclass

import numpy as np
import pytest
import safetensors

import tfparser
from tests.network.serialization.samples import edit_metadata
from tests.reference import BACKENDS, sample_array
from tfparser import Builder, Error, Model
from tfparser.network import serialization
from tfparser.network.graph.dtypes import parse_dtype
from tfparser.network.graph.ir import Descriptor, Network
from tfparser.network.serialization.registry import get_builtin_kinds, get_field_types
from tfparser.network.support.errors import LimitError


@dataclass(frozen=True)
class CustomLayer(Descriptor):
    """A user-defined layer with fields of several types."""

    numbers: tuple[float, ...] = ()
    text: bytes | str | None = None
    subgraphs: tuple[Network, ...] = ()

    @property
    def networks(self):
        return self.subgraphs

    def infer(self, x):
        return x


def build_scale_network(factor):
    builder = Builder()
    return builder.build({"y": builder.times(builder.input("x", (None, 100)), np.full(100, factor, "f"))})


def build_single_layer_network(descriptor):
    builder = Builder()
    return builder.build({"y": builder.add(descriptor, builder.input("x", None))})


def test_constants_of_any_dtype_and_layout_round_trip(rng, tmp_path):
    arrays = [sample_array(rng, (30, 20), dtype).T for dtype in [*"?bBhHiIlLefdFD", parse_dtype("bfloat16")]]
    arrays += [np.broadcast_to(2.0, (50, 2)), np.empty((0, 3)), np.array(1), np.array([[b"", b"a\0"]], object)]
    for array in arrays:
        array.flags.writeable = False
    builder = Builder()
    serialization.save_network(builder.build([builder.constant(array) for array in arrays]), tmp_path / "a")
    for slot, array in zip(serialization.load_network(tmp_path / "a").outputs.values(), arrays, strict=True):
        np.testing.assert_array_equal(slot.info.value, array, strict=True)
        assert slot.info.value.flags.aligned
    with safetensors.safe_open(tmp_path / "a", "numpy") as file:
        assert file.metadata()["format"] == "tfnet"
        assert file.get_tensor("0").tobytes() == arrays[0].tobytes()


@pytest.mark.parametrize("text", [b"\xff", "\udcffé", None])
def test_fields_and_subgraphs_round_trip(text):
    subgraph = build_scale_network(2)
    data = serialization.to_bytes(
        build_single_layer_network(CustomLayer((0.1, -np.inf, np.float32(2)), text, (subgraph, subgraph)))
    )
    loaded = serialization.from_bytes(data)
    descriptor = loaded.layers[-1].descriptor
    assert (descriptor.numbers, descriptor.text) == ((0.1, -np.inf, 2), text)
    assert descriptor.subgraphs[0] is descriptor.subgraphs[1]
    assert serialization.to_bytes(loaded) == data


def test_state_order_and_aliases_round_trip():
    builder = Builder()
    total = builder.plus(builder.input("sum", (), default=1), builder.input("x", ()))
    metadata = {"state": ("sum",), "aliases": {"x:0": "x"}, "output_order": ("y", "y"), "seed": 3}
    loaded = serialization.from_bytes(serialization.to_bytes(builder.build({"y": total, "sum": total}, **metadata)))
    assert {name: getattr(loaded, name) for name in metadata} == metadata
    model = Model(loaded, "numpy")
    assert [model(2), model(2)] == [(3, 3), (5, 5)]


@pytest.mark.parametrize("backend", BACKENDS)
def test_loaded_model_is_unaffected_by_changes_to_its_file(tmp_path, backend):
    path, x = tmp_path / "model", np.ones((1, 100), "f")
    serialization.save_network(build_scale_network(2), path)
    model = tfparser.load(path, backend=backend)
    path.write_bytes(b"")
    assert (model(x) == 2).all()
    model.save(path)
    model = tfparser.load(path, backend=backend)
    serialization.save_network(build_scale_network(3), path)
    assert (model(x) == 2).all() and (tfparser.load(path, backend=backend)(x) == 3).all()


@pytest.mark.parametrize(
    ("key_path", "value", "message"),
    [
        ("networks 0 layers 2 kind", "os.system", "unknown layer kind"),
        ("networks 0 layers 2 fields function", 3, "'function' of Elementwise cannot be 3"),
        ("networks 0 layers 2 fields function", "eval", "no elementwise function"),
        ("networks 0 layers 2 fields color", "red", "no field 'color'"),
        ("networks 0 layers 2 fields", {}, "invalid fields"),
        ("networks 0 layers 2 fields function", {"network": 0}, "invalid field value"),
        ("networks 0 layers 2 inputs 0", [2, 0], "not an output of an earlier layer"),
        ("networks 0 layers 2 inputs 0", [0, 1], "not an output of an earlier layer"),
        ("networks 0 layers 0 fields info shape", [7], "do not broadcast"),
        ("networks 0 state", ["x"], "needs an input and an output"),
        ("networks 0 inputs", [], "list of inputs"),
        ("networks 0 seed", -1, "seed"),
        ("networks", [], "no network"),
        ("tensors 0 shape", [101], "do not match"),
        ("tensors 0 shape", [2**50], "tensor_bytes"),
        ("tensors 0 dtype", "object", "unknown dtype"),
        ("tensors 0 dtype", "string", "do not match"),
    ],
)
def test_invalid_document_is_rejected(key_path, value, message):
    def edit(metadata):
        *parent_keys, last_key = [int(key) if key.isdigit() else key for key in key_path.split()]
        parent = metadata["document"]
        for key in parent_keys:
            parent = parent[key]
        parent[last_key] = value

    with pytest.raises(Error, match=message):
        serialization.from_bytes(edit_metadata(serialization.to_bytes(build_scale_network(2)), edit))


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda data: data[:100], "truncated"),
        (lambda data: data[:-1], "truncated"),
        (lambda data: data[:-1] + b"\1", "checksum"),
        (lambda data: data.replace(b"},", b"}}"), "damaged header"),
        (
            lambda data: edit_metadata(data, lambda metadata: metadata.update(version="3", document=0)),
            "version 3, from a newer",
        ),
    ],
)
def test_corrupt_file_is_rejected(corrupt, message):
    with pytest.raises(Error, match=message):
        tfparser.parse(corrupt(serialization.to_bytes(build_scale_network(2))))


@pytest.mark.parametrize(("copy_count", "limit"), [(1, "nesting"), (2, "nodes")])
def test_nested_subgraphs_count_toward_the_limits(copy_count, limit):
    network = build_scale_network(2)
    for _ in range(60):
        network = build_single_layer_network(CustomLayer(subgraphs=(network,) * copy_count))
    with pytest.raises(LimitError, match=limit):
        serialization.from_bytes(serialization.to_bytes(network))


def test_every_builtin_field_has_a_checkable_type():
    for name, kind in get_builtin_kinds().items():
        assert name == "Constant" or "Any" not in str(get_field_types(kind)).replace("dtype[typing.Any]", "")
