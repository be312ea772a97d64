"""Checks the handler registry against TensorFlow's op registry, the tests and the docs."""

import ast
import importlib
import inspect
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest
from tensorflow.python.framework import op_def_registry

from tests.reference import tf
from tfparser.importer.attributes import format_type
from tfparser.importer.registry import FAMILIES, get_all_handlers

ROOT = Path(__file__).parents[2]
HANDLERS = {op: handler for op, handler in get_all_handlers().items() if handler.family}
TENSORFLOW_OPS = [op for op in HANDLERS if op != "Stack"]
"""`Stack` is read as Pack, not as the op that TensorFlow defines."""

TYPE_NAMES = {"int": "integer", "bool": "boolean", "type": "dtype", "func": "function"}

IGNORABLE_ATTRIBUTES = {
    "control placement or scheduling": """
        allowed_devices config config_proto executor_type parallel_iterations use_cudnn_on_gpu use_locking
    """,
    "matter only to gradients": "grad_a grad_b grad_x grad_y sparse_gradient PreventGradient.message",
    "are labels, or control printing": """
        debug_name tensor_array_name use_node_name_sharing
        Print.first_n Print.message Print.summarize PrintV2.end PrintV2.output_stream
    """,
    "follow from the inputs, a constant's value or the function called": """
        Tactivation Tcomplex Treal Const.dtype _FusedConv2D.num_args num_sparse output_shapes
        Angle.Tout Complex.Tout ComplexAbs.Tout Imag.Tout Real.Tout
        Case.Tout If.Tout PartitionedCall.Tout StatefulPartitionedCall.Tout StatelessCase.Tout StatelessIf.Tout
    """,
    "are read with the graph's structure, before handlers run": """
        frame_name is_constant Placeholder.dtype Placeholder.shape PlaceholderV2.dtype PlaceholderV2.shape
        PlaceholderWithDefault.shape
    """,
    "are those of the variable's value": """
        VarHandleOp.dtype VarHandleOp.shape Variable.dtype Variable.shape VariableV2.dtype VariableV2.shape
    """,
    "only relax guarantees that tfparser always provides": """
        Empty.init Gather.validate_indices ResourceGather.validate_indices
        clear_after_read identical_element_shapes
    """,
    "choose among TensorFlow's random streams, which are not reproduced": "seed seed2",
}
"""Attributes that a handler may ignore, by reason: `name` in any op, or `Op.name`."""


def get_default_value(attribute):
    """Return the default value of `attribute`, decoded as the graph readers decode it."""
    value = attribute.default_value
    if attribute.type.startswith("list"):
        return tuple(decode_value(field.name, item) for field, items in value.list.ListFields() for item in items)
    kind = value.WhichOneof("value")
    return decode_value(kind, getattr(value, kind))


def decode_value(kind, value):
    match kind:
        case "s":
            return value.decode()
        case "type":
            dtype = np.dtype(tf.as_dtype(value).as_numpy_dtype)
            return dtype[0] if dtype.names else dtype
        case "shape":
            shape = tf.TensorShape(value)
            return None if shape.rank is None else tuple(shape.as_list())
    return value


def to_single_precision(value):
    return np.float32(value) if type(value) is float else value


def find_referenced_names(handler):
    source = inspect.getsource(getattr(handler.function, "func", handler.function))
    return {node.id for node in ast.walk(ast.parse(textwrap.dedent(source))) if isinstance(node, ast.Name)}


def find_ignored_attributes(op):
    """Return the attributes of `op` that its inputs do not imply and that its handler does not read."""
    handler, arguments = HANDLERS[op], op_def_registry.get(op).input_arg
    implied = {name for x in arguments for name in (x.type_attr, x.number_attr, x.type_list_attr)}
    return (
        {attribute.name for attribute in op_def_registry.get(op).attr}
        - implied
        - (find_referenced_names(handler) & {*handler.attributes})
    )


def test_no_attribute_is_silently_ignored():
    ignorable = {name for names in IGNORABLE_ATTRIBUTES.values() for name in names.split()}
    ignored = {f"{op}.{name}": name for op in TENSORFLOW_OPS for name in find_ignored_attributes(op)}
    assert (
        sorted(qualified_name for qualified_name, name in ignored.items() if not {qualified_name, name} & ignorable)
        == []
    )
    assert ignorable <= {*ignored, *ignored.values()}


@pytest.mark.parametrize("op", TENSORFLOW_OPS)
def test_handler_signature_matches_op_definition(op):
    handler, op_def = HANDLERS[op], op_def_registry.get(op)
    attribute_defs = {attribute.name: attribute for attribute in op_def.attr}
    siblings = [op_def_registry.get(other) for other in TENSORFLOW_OPS if HANDLERS[other] is handler]
    assert set(handler.attributes) <= {attribute.name for sibling in siblings for attribute in sibling.attr}
    for name in handler.attributes.keys() & attribute_defs:
        attribute, parameter = attribute_defs[name], handler.attributes[name]
        item = attribute.type.removeprefix("list(").removesuffix(")")
        assert format_type(parameter.annotation) == "list of " * (item != attribute.type) + TYPE_NAMES.get(
            item, item
        ), name
        if attribute.HasField("default_value"):
            assert to_single_precision(parameter.default) == get_default_value(attribute), name

    single_input_count = sum(not (x.number_attr or x.type_list_attr) for x in op_def.input_arg)
    if single_input_count < len(op_def.input_arg):
        assert 1000 in handler.input_counts
    else:
        assert single_input_count in handler.input_counts

    counts = [x.number_attr or x.type_list_attr for x in op_def.output_arg]
    outputs = tuple(f"{x.name}*{count}" if count else x.name for x, count in zip(op_def.output_arg, counts))
    assert handler.outputs == outputs or (len(outputs) < 2 and not handler.outputs)


def test_every_handler_module_is_listed_in_families():
    for path in (ROOT / "tfparser/handlers").rglob("[a-z]*.py"):
        importlib.import_module(".".join(path.relative_to(ROOT).with_suffix("").parts))
    assert {handler.family for handler in get_all_handlers().values()} - {None} == set(FAMILIES)


def iterate_covered_ops():
    for path in (ROOT / "tests").rglob("test_*.py"):
        module = importlib.import_module(".".join(path.relative_to(ROOT).with_suffix("").parts))
        for test in filter(inspect.isfunction, vars(module).values()):
            for mark in getattr(test, "pytestmark", []):
                yield from mark.args if mark.name == "covers" else ()


def test_every_op_is_covered_by_a_test():
    assert sorted(set(HANDLERS) - set(iterate_covered_ops())) == []


def test_list_of_ops_in_the_docs_is_current():
    script = [sys.executable, ROOT / "scripts/list_ops.py"]
    page = subprocess.run(script, capture_output=True, check=True, encoding="utf-8").stdout
    assert (ROOT / "docs/ops.md").read_text("utf-8") == page, "run: python scripts/list_ops.py > docs/ops.md"
