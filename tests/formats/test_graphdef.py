"""GraphDefs, binary and text, are read as TensorFlow reads them."""

import gc
import os

import numpy as np
import pytest
from google.protobuf import text_format

from tests.reference import run_tensorflow, sample_array, tf, trace_graph
from tfparser import Error
from tfparser.formats import schema
from tfparser.formats.nodes import RESOURCE, FunctionReference
from tfparser.formats.sources import read_source
from tfparser.network.support.errors import LimitError
from tfparser.network.support.limits import Limits

DTYPES = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 bfloat16 float32 float64 complex64 complex128"


def format_constant(dtype, shape, values):
    dims = " ".join(f"dim {{ size: {size} }}" for size in shape)
    return f"""node {{ name: "c" op: "Const" attr {{ key: "dtype" value {{ type: DT_{dtype} }} }}
        attr {{ key: "value" value {{ tensor {{ dtype: DT_{dtype} tensor_shape {{ {dims} }} {values} }} }} }} }}"""


def read_first_constant(source):
    return read_source(source).graph.nodes[0].attrs["value"]


def build_constant_graph(*arrays):
    return trace_graph(lambda: [tf.constant(array) for array in arrays])[0]


@pytest.mark.parametrize("dtype", DTYPES.split())
@pytest.mark.parametrize("shape", [(), (1,), (0, 2), (2, 3)])
def test_constants_of_every_dtype_are_decoded(rng, dtype, shape):
    array = sample_array(rng, shape, tf.as_dtype(dtype).as_numpy_dtype)
    graph = build_constant_graph(array)
    for source in (graph, str(graph).encode()):
        value = read_first_constant(source)
        assert (value.dtype, value.shape, value.tobytes()) == (array.dtype, shape, array.tobytes())
        assert value.flags.aligned and not value.flags.writeable


@pytest.mark.parametrize(
    ("dtype", "shape", "values"),
    [
        ("FLOAT", [2, 3], "float_val: [1, 2, 3]"),
        ("FLOAT", [2], "float_val: [1.5f, -inf, 3]"),
        ("FLOAT", [2], "int_val: 7"),
        ("FLOAT", [1], r'float_val: 5 tensor_content: "\000\000\200?"'),
        ("FLOAT", [0], 'tensor_content: "abcd"'),
        ("HALF", [3], "half_val: [15360, 49152]"),
        ("BFLOAT16", [2], "half_val: 16256"),
        ("INT8", [3], "int_val: [-1, 300]"),
        ("QUINT8", [2], "int_val: 200"),
        ("QINT32", [2], "int_val: -200"),
        ("UINT64", [2], "uint64_val: 18446744073709551615"),
        ("COMPLEX64", [3], "scomplex_val: [1, 2, 3, 4]"),
        ("BOOL", [3], "bool_val: [false, true]"),
        ("STRING", [3], r"""string_val: ["a\000", 'b' "\377"]"""),
        ("STRING", [2], ""),
        ("STRING", [3], r'tensor_content: "\001\000\002abc"'),
    ],
)
def test_repeated_value_fields_match_tensorflow(dtype, shape, values):
    text = format_constant(dtype, shape, values)
    graph = text_format.Parse(text, tf.compat.v1.GraphDef())
    (expected,) = run_tensorflow(graph, {}, ["c:0"])
    for source in (graph, text.encode()):
        np.testing.assert_array_equal(read_first_constant(source), expected, strict=True)


@pytest.mark.parametrize(
    ("dtype", "shape", "values", "message"),
    [
        ("FLOAT", [2], 'tensor_content: "abcde"', r"'value' of 'c'.*takes 8 bytes, but 5"),
        ("STRING", [2], r'tensor_content: "\001\005abc"', "not 2 strings"),
        ("STRING", [2], r'tensor_content: "\377"', "not 2 strings"),
        ("FLOAT", [-1], "", "fully known"),
        ("FLOAT", [-2], "", "negative"),
        ("FLOAT", [1] * 70, "", "axes"),
        ("FLOAT", [2**40], "float_val: 1", "tensor_bytes"),
        ("FLOAT", [0, 2**62, 2**62], "", "tensor_bytes"),
        ("INT4", [1], "", "DT_INT4 is not supported"),
        ("VARIANT", [], "", "variant"),
    ],
)
def test_a_bad_constant_is_an_error_only_when_it_is_read(dtype, shape, values, message):
    (node,) = read_source(format_constant(dtype, shape, values).encode()).graph.nodes
    assert "value" in node.attrs
    with pytest.raises(Error, match=message):
        node.attrs["value"]


def test_the_limit_on_constants_is_adjustable():
    with Limits(tensor_bytes=39).activate(), pytest.raises(LimitError, match="needs 40"):
        read_first_constant(format_constant("FLOAT", [10], "").encode())


def test_attributes_become_plain_values():
    text = r"""node < name: "n" op: "Op" input: ["a:1", "^b"]  # a comment
        attr { key: "s" value { s: "SAME\377" } } attr { key: "i" value { i: 0 } } attr { key: "b" value { b: false } }
        attr { key: "ref" value { type: DT_FLOAT_REF } } attr { key: "handle" value { type: 20 } }
        attr { key: "shape" value { shape { dim { size: -1 } dim {} } } }
        attr { key: "unranked" value { shape { unknown_rank: true } } } attr { key: "none" value { list {} } }
        attr { key: "list" value { list { i: [1, 2] } } } attr { key: "f" value { func { name: "g" } } } >"""
    (node,) = read_source(text.encode()).graph.nodes
    assert (node.inputs, node.controls) == (["a:1"], ["b"])
    assert dict(node.attrs) == {
        "s": "SAME\udcff",
        "i": 0,
        "b": False,
        "ref": np.float32,
        "handle": RESOURCE,
        "shape": (None, 0),
        "unranked": None,
        "none": (),
        "list": (1, 2),
        "f": FunctionReference("g"),
    }


def test_function_results_follow_the_signature():
    function = tf.function(lambda x: (x, tf.math.top_k(x).indices))
    graph, _ = trace_graph(function, np.ones(3, "f"))
    for source in (graph, str(graph).encode()):
        (decoded,) = read_source(source).graph.functions.values()
        by_name = {node.name: node for node in decoded.nodes}
        assert decoded.arguments == {"x": np.float32}
        assert [by_name[name.split(":")[0]].inputs for name in decoded.results] == [["x"], ["TopKV2:indices:0"]]


def test_the_schema_has_every_field_of_a_tensorflow_graph():
    pending, visited = [(tf.compat.v1.GraphDef.DESCRIPTOR, schema.get_message_class("GraphDef").DESCRIPTOR)], set()
    while pending:
        expected_message, actual_message = pending.pop()
        visited.add(expected_message.full_name)
        assert {(f.name, f.number) for f in expected_message.fields} == {
            (f.name, f.number) for f in actual_message.fields
        }
        for field in expected_message.fields:
            actual_field = actual_message.fields_by_name[field.name]
            assert actual_field.type == field.type or {actual_field.type, field.type} == {
                field.TYPE_BYTES,
                field.TYPE_STRING,
            }
            if field.enum_type:
                assert set(field.enum_type.values_by_name) <= set(actual_field.enum_type.values_by_name)
            if field.message_type and field.message_type.full_name not in visited:
                pending.append((field.message_type, actual_field.message_type))


@pytest.fixture
def large_graph(rng, tmp_path):
    arrays = [
        sample_array(rng, (600, 500)),
        sample_array(rng, 4097, np.uint8),
        sample_array(rng, 3),
        sample_array(rng, 999, np.float64),
    ]
    path = tmp_path / "large.pb"
    path.write_bytes(build_constant_graph(*arrays).SerializeToString())
    return path, arrays


def test_large_tensors_are_aligned_copies(large_graph):
    path, arrays = large_graph
    for source in (path.read_bytes(), path):
        values = [node.attrs["value"] for node in read_source(source).graph.nodes]
        assert all(value.flags.aligned for value in values)
    with path.open("r+b") as file:
        file.write(bytes(path.stat().st_size))
    for value, array in zip(values, arrays, strict=True):
        np.testing.assert_array_equal(value, array, strict=True)


def test_a_file_that_changes_while_loading_is_refused(large_graph):
    node = read_source(large_graph[0]).graph.nodes[0]
    large_graph[0].write_bytes(b"other")
    with pytest.raises(Error, match="changed while"):
        node.attrs["value"]


@pytest.mark.skipif(not os.path.isdir("/proc/self/fd"), reason="counts open files through /proc")
def test_the_file_is_closed_once_the_nodes_are_dropped(large_graph):
    gc.collect()
    before = len(os.listdir("/proc/self/fd"))
    value = read_first_constant(large_graph[0])
    assert value.size and len(os.listdir("/proc/self/fd")) == before


@pytest.mark.parametrize(
    "encode_text",
    [
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.replace("\n", "\r").encode(),
        lambda text: text.encode("utf-8-sig"),
        lambda text: b"\n\n" + text.encode() + b"\n \n",
    ],
)
def test_text_graph_accepts_any_line_ending_and_a_byte_order_mark(tmp_path, encode_text):
    path = tmp_path / "mon modèle é.bin"
    path.write_bytes(encode_text("# é\n" + format_constant("STRING", [], 'string_val: "é\u2028"')))
    assert read_source(str(path)).kind == "text GraphDef"
    assert read_first_constant(path).item() == "é\u2028".encode()
