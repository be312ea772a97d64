"""User-defined handlers, and the registry's validation of a node before it calls a handler."""

import numpy as np
import pytest

import tfparser
from tests.reference import BACKENDS
from tfparser.importer import registry

X = np.float32([[-2, 1], [3, -4]])


@pytest.fixture(autouse=True)
def restore_registry():
    original_handlers = registry.get_all_handlers()
    yield
    registry._table.clear()
    registry._table.update(original_handlers)


def build_graph_text(op, attribute="", input_count=1):
    x = 'node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } } }'
    input_fields = 'input: "x" ' * input_count
    return f'{x} node {{ name: "y" op: "{op}" {input_fields} {attribute} }}'.encode()


def format_attribute(name, value):
    return f'attr {{ key: "{name}" value {{ {value} }} }}'


def parse_scale(builder, x, *, factor: float = 2.0):
    return builder.times(x, factor)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(("attribute", "factor"), [("", 2), (format_attribute("factor", "f: 0.5"), 0.5)])
def test_custom_op_runs(backend, attribute, factor):
    tfparser.handles("Scale")(parse_scale)
    np.testing.assert_array_equal(tfparser.load(build_graph_text("Scale", attribute), backend=backend)(X), X * factor)


def test_custom_op_is_unsupported_until_it_has_a_handler():
    with pytest.raises(tfparser.Error, match=r"unsupported op: Scale \(1 node, 'y'\)"):
        tfparser.parse(build_graph_text("Scale"))


def test_saved_network_needs_no_handler(tmp_path):
    tfparser.handles("Scale")(parse_scale)
    tfparser.load(build_graph_text("Scale"), backend="numpy").save(tmp_path / "scale.tfnet")
    del registry._table["Scale"]
    np.testing.assert_array_equal(tfparser.load(tmp_path / "scale.tfnet", backend="numpy")(X), 2 * X)


def test_custom_op_with_several_outputs():
    @tfparser.handles("Signs", outputs=("positive", "negative"))
    def parse_signs(builder, x):
        return builder.apply("maximum", x, 0), builder.apply("minimum", x, 0)

    np.testing.assert_array_equal(
        tfparser.load(build_graph_text("Signs"), outputs=["y:1"], backend="numpy")(X), X.clip(None, 0)
    )
    assert registry.find_handler("Signs").get_output_index("negative", {}) == 1


def test_custom_handler_overrides_built_in_handler():
    tfparser.handles("Relu")(parse_scale)
    np.testing.assert_array_equal(tfparser.load(build_graph_text("Relu"), backend="numpy")(X), 2 * X)


def test_handler_that_returns_no_slots_raises_error_with_node_name():
    tfparser.handles("Scale")(lambda builder, x: [X])
    with pytest.raises(tfparser.Error, match="Scale node 'y': its handler must return slots"):
        tfparser.parse(build_graph_text("Scale"))


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (
            build_graph_text("LeakyRelu", format_attribute("alpha", 's: "big"')),
            "'alpha' must be of type float, but is 'big'",
        ),
        (build_graph_text("Pack", format_attribute("axis", "f: 1.5")), "'axis' must be of type integer, but is 1.5"),
        (build_graph_text("Pack", format_attribute("axis", "b: true")), "'axis' must be of type integer, but is True"),
        (
            build_graph_text("Squeeze", format_attribute("squeeze_dims", "i: 0")),
            "'squeeze_dims' must be of type list of integer, but is 0",
        ),
        (
            build_graph_text("Squeeze", format_attribute("squeeze_dims", 'list { s: "a" }')),
            "must be of type list of integer",
        ),
        (build_graph_text("Shape", format_attribute("out_type", "i: 3")), "'out_type' must be of type dtype, but is 3"),
        (build_graph_text("EnsureShape", format_attribute("shape", "i: 3")), "'shape' must be of type shape, but is 3"),
        (build_graph_text("Unpack"), "Unpack node 'y': the attribute 'num' is missing"),
        (build_graph_text("Relu", input_count=2), "Relu node 'y': the number of its inputs must be 1, but is 2"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_malformed_node_is_refused(source, message):
    with pytest.raises(tfparser.Error, match=message):
        tfparser.parse(source)
