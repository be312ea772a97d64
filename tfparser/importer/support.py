"""Finds and reports the ops that have no handler."""

from collections.abc import Iterable
from typing import NamedTuple

from ..formats.nodes import Node
from ..network.support.errors import Error, NodeError
from .functions import FunctionLibrary
from .registry import find_handler
from .traversal import create_node_error

DEQUEUES = frozenset(f"QueueDequeue{count}{version}" for count in ("", "Many", "UpTo") for version in ("", "V2"))
INPUT_PIPELINE_OPS = DEQUEUES | {"IteratorGetNext", "IteratorGetNextSync"}
"""Ops that fetch training data. Their outputs become inputs."""

_REFUSAL_REASONS = {
    **dict.fromkeys(("PyFunc", "PyFuncStateless", "EagerPyFunc"), "would run Python code"),
    **dict.fromkeys(("ReadFile", "MatchingFiles", "ImmutableConst"), "would read other files"),
    "WriteFile": "would write a file",
}


class UnsupportedError(NodeError):
    pass


class Unsupported(NamedTuple):
    nodes: int
    """The node count."""
    example: str
    """The name of one of the nodes."""


def create_missing_handler_error(node: Node) -> Error:
    """Return the Error for `node`, whose op has no handler."""
    if node.op in INPUT_PIPELINE_OPS:
        return create_node_error(node, "its outputs have to be fed: add them to inputs=")
    return create_unsupported_error({node.op: Unsupported(1, node.name)})


def find_unsupported_ops(nodes: Iterable[Node], library: FunctionLibrary) -> dict[str, Unsupported]:
    """Return the ops without a handler in `nodes` and in the functions that they call."""
    unsupported: dict[str, Unsupported] = {}
    for node in library.include_callees(nodes):
        if node.op not in library and node.op not in INPUT_PIPELINE_OPS and not find_handler(node.op):
            count, example = unsupported.get(node.op, (0, node.name))
            unsupported[node.op] = Unsupported(count + 1, example)
    return dict(sorted(unsupported.items()))


def create_unsupported_error(ops: dict[str, Unsupported]) -> Error:
    descriptions = []
    for op, (count, example) in ops.items():
        occurrences = f"1 node, {example!r}" if count == 1 else f"{count} nodes, such as {example!r}"
        reason = f"; refused, as it {_REFUSAL_REASONS[op]} and a model is only data" if op in _REFUSAL_REASONS else ""
        descriptions.append(f"{op if op.isidentifier() else repr(op)} ({occurrences}{reason})")
    return UnsupportedError(
        f"the graph needs {'an unsupported op' if len(ops) == 1 else f'{len(ops)} unsupported ops'}: "
        f"{', '.join(descriptions)}. Cut the graph around {'it' if len(ops) == 1 else 'them'} "
        "with inputs= and outputs= (--input and --output), or add a handler with tfparser.handles"
    )
