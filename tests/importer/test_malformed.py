"""A malformed graph is rejected quickly, with an error that names the cause."""

import pytest

import tfparser
from tests.importer.building import add_placeholder, build_graph, load_numpy_model, parse_graph_text
from tests.reference import tf

PLACEHOLDER_TEXT = 'node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } } }'


def format_node(name, op, *inputs):
    return f'node {{ name: "{name}" op: "{op}" input: {list(inputs)} }}'


def format_function(name, *callees):
    """Return the text of a function that passes its argument through each of `callees` in order."""
    tensors = ["a", *(f"n{i}:b:0" for i in range(len(callees)))]
    calls = "".join(f'node_def {{ name: "n{i}" op: "{op}" input: "{tensors[i]}" }}' for i, op in enumerate(callees))
    arguments = 'input_arg { name: "a" type: DT_FLOAT } output_arg { name: "b" type: DT_FLOAT }'
    return (
        f'function {{ signature {{ name: "{name}" {arguments} }} {calls} ret {{ key: "b" value: "{tensors[-1]}" }} }}'
    )


def format_call(*functions):
    return format_node("y", "f0", "x") + f"library {{ {''.join(functions)} }}"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (format_node("y", "Neg", "x") * 2, "two nodes named 'y'"),
        (format_node("y", "Neg", "gone"), "Neg node 'y': its input 'gone' is not in the graph"),
        (format_node("y", "Neg", "x", "^gone"), "'gone' is not in the graph"),
        (format_node("y", "Neg", "z:1") + format_node("z", "Neg", "x"), "'z': it has 1 output, but output 1"),
        (format_node("y", "Neg", "x:1"), "Placeholder node 'x'"),
        (format_node("y", "Neg", "z:-1") + format_node("z", "Neg", "x"), "not the name of a tensor"),
        (format_node("y", "Add", "x", "z") + format_node("z", "Neg", "y"), "depends on itself"),
        (format_node("y", "Neg", "x", "x"), "inputs must be 1, but is 2"),
        (format_node("y", "Const"), "'value' is missing"),
        (format_node("y", "Exit", "x"), "must read a Switch on a LoopCond"),
        (format_node("y", "Switch", "x", "x"), "must be a boolean scalar"),
        (format_node("y", "Merge"), "Merge node 'y'"),
        (format_node("y", "TensorListLength", "x"), "must be a list"),
        (format_node("y", "LookupTableSizeV2", "x"), "must be a table"),
        (format_call(format_function("f0", "f1"), format_function("f1", "f0")), "calls itself"),
        (
            format_call(*(format_function(f"f{i}", f"f{i + 1}") for i in range(2000)), format_function("f2000")),
            "limit nesting",
        ),
        (
            format_call(*(format_function(f"f{i}", *[f"f{i + 1}"] * 2) for i in range(40)), format_function("f40")),
            "limit nodes",
        ),
    ],
    ids=lambda value: value[:30],
)
def test_error_names_the_cause(text, message):
    with pytest.raises(tfparser.Error, match=message):
        load_numpy_model(parse_graph_text(PLACEHOLDER_TEXT + text), outputs=["y"])


def test_limits_are_adjustable():
    with build_graph() as graph:
        x = add_placeholder("x", ())
        tf.cond(x > 0, lambda: tf.cond(x > 1, lambda: x, lambda: -x), lambda: x * 2)
    for limits in (tfparser.Limits(nesting=1), tfparser.Limits(nodes=5)):
        with pytest.raises(tfparser.LimitError):
            load_numpy_model(graph, limits=limits)
    assert load_numpy_model(graph, limits=tfparser.Limits(nesting=2, nodes=50))(0.5) == -0.5


def test_long_unsorted_chain_needs_no_recursion():
    chain = [format_node(f"n{i + 1}", "Identity", f"n{i}") for i in range(8000)]
    assert (
        load_numpy_model(parse_graph_text("".join(chain[::-1]) + format_node("n0", "Neg", "x") + PLACEHOLDER_TEXT))(2.0)
        == -2
    )
