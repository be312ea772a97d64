"""The migration of version 1 files, for the fields and values that the sample's outputs do not depend on."""

import pytest

from tests.network.serialization.samples import SAMPLE_PATHS, edit_metadata, list_layers
from tfparser import Builder, Error, TensorInfo
from tfparser.network import layers
from tfparser.network.frozen import frozen
from tfparser.network.graph.dtypes import FLOAT32
from tfparser.network.graph.ir import Descriptor
from tfparser.network.graph.tensor_list import ListInfo
from tfparser.network.serialization import from_bytes, to_bytes
from tfparser.network.serialization.migration import RENAMED_FIELDS, RENAMED_KINDS
from tfparser.network.serialization.registry import get_field_types

VERSION_1_FIELDS = {layer["kind"]: list(layer["fields"]) for layer in list_layers(SAMPLE_PATHS[0].read_bytes())}


@frozen
class Scan(Descriptor):
    """A user-defined layer whose names collide with names that version 2 changed."""

    length: int
    blank: str
    infos: tuple[ListInfo, ...]

    def infer(self, x):
        return x


def save_as_version_1(descriptor, input_infos, **layer_entries):
    """Return a version 1 file of one `descriptor` layer, whose record is updated with `layer_entries`."""

    def downgrade(metadata):
        metadata["version"] = "1"
        (network,) = metadata["document"]["networks"]
        del network["unordered_inputs"]
        network["layers"][-1].update(layer_entries)

    builder = Builder()
    inputs = [builder.input(f"x{index}", shape, dtype) for index, (shape, dtype) in enumerate(input_infos)]
    return edit_metadata(to_bytes(builder.build(builder.add_all(descriptor, *inputs))), downgrade)


def test_version_1_sample_has_all_124_kinds():
    assert len(VERSION_1_FIELDS) == 124
    assert RENAMED_KINDS.keys() | RENAMED_FIELDS.keys() <= VERSION_1_FIELDS.keys()


def test_each_field_maps_to_the_field_at_the_same_position():
    for kind, old_names in VERSION_1_FIELDS.items():
        if kind != "Constant":
            new_names = [RENAMED_FIELDS.get(kind, {}).get(name, name) for name in old_names]
            assert new_names == list(get_field_types(getattr(layers, RENAMED_KINDS.get(kind, kind))))[: len(old_names)]


IMAGES, SCALAR, MATRIX = ((1, 2, 2, 3), "f"), ((), "f"), ((2, 2), "f")
RESIZE_INPUTS, SEGMENT_INPUTS = [IMAGES, ((2,), "i")], [MATRIX, ((2,), "i"), ((), "i")]


@pytest.mark.parametrize(
    ("kind", "fields", "input_infos", "expected"),
    [
        ("Resize", {"method": "area", "alignment": "origin"}, RESIZE_INPUTS, layers.Resize("area", "asymmetric")),
        ("Resize", {"method": "area", "alignment": "corners"}, RESIZE_INPUTS, layers.Resize("area", "align_corners")),
        ("Resize", {"method": "area", "alignment": "centres"}, RESIZE_INPUTS, layers.Resize("area", "half_pixel")),
        ("Recolour", {"function": "turn_hue"}, [IMAGES, SCALAR], layers.ColorTransform("adjust_hue")),
        ("Recolour", {"function": "scale_saturation"}, [IMAGES, SCALAR], layers.ColorTransform("adjust_saturation")),
        ("Solve", {"part": "whole"}, [MATRIX, MATRIX], layers.Solve("full")),
        (
            "ReduceSegments",
            {"function": "root_mean", "ordered": False},
            SEGMENT_INPUTS,
            layers.SegmentReduce("sqrt_n", is_sorted=False),
        ),
        (
            "DecodePicture",
            {"channels": 3, "gifs": "only", "shrink": 2, "fast_transform": False},
            [((), object)],
            layers.DecodeImage(3, frame_mode="batched", ratio=2, fast_dct=False),
        ),
        ("AssertFinite", {"message": "centres"}, [MATRIX], layers.AssertFinite("centres")),
    ],
)
def test_string_values_are_migrated_by_kind_and_field(kind, fields, input_infos, expected):
    loaded = from_bytes(save_as_version_1(expected, input_infos, kind=kind, fields=fields))
    assert loaded.layers[-1].descriptor == expected


@pytest.mark.parametrize("is_unwritten", [False, True])
def test_custom_layer_keeps_its_names_and_values(is_unwritten):
    descriptor = Scan(3, "centres", (ListInfo(TensorInfo((2,), FLOAT32), 5, is_unwritten),))
    list_info = {"list": {"info": "float32", "shape": [2]}, "length": 5, "blank": is_unwritten}
    fields = {"length": 3, "blank": "centres", "infos": [list_info]}
    loaded = from_bytes(save_as_version_1(descriptor, [(None, "f")], fields=fields)).layers[-1].descriptor
    assert loaded == descriptor
    assert loaded.infos[0].is_unwritten is is_unwritten


@pytest.mark.parametrize("entries", [{"kind": []}, {"fields": 3}, {"origin": None}, {"fields": {"log": {"blank": 1}}}])
def test_malformed_layer_is_rejected(entries):
    with pytest.raises(Error, match=r"not a valid \.tfnet"):
        from_bytes(save_as_version_1(layers.Softmax(), [(None, "f")], **entries))
