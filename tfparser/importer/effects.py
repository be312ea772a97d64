"""Side effects: the ops that have them, and the control edges that keep them when a consumer is pruned."""

import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cache

from ..formats.nodes import Node
from .control_flow.frames import ENTERS, EXITS, MERGES
from .traversal import Nodes, find_consumers, find_downstream, get_node_name, get_proxy_name

_EFFECT_OP = re.compile(
    r"Assert$|CheckNumerics|Assign|(Resource)?(CountUpTo|StridedSliceAssign|(Sparse)?Apply)"
    r"|(Resource)?Scatter(Nd)?(Update|Add|Sub|Mul|Div|Min|Max)|DestroyResourceOp"
    r"|InitializeTable|LookupTable(Import|Insert|Remove)|TensorArray(Write|Scatter|Split)"
)
_FORWARDED_INPUT_COUNTS = {"Print": 1, "PrintV2": 0}
"""The remaining inputs are only printed."""


@cache
def is_effect_op(op: str) -> bool:
    """Return whether `op` writes a variable, a table or a TensorArray, or checks a value."""
    return bool(_EFFECT_OP.match(op))


def prune_logging(nodes: dict[str, Node], has_effect: Callable[[Node], bool]) -> dict[str, Node]:
    """Return `nodes` without the inputs that are only printed or summarized, but with their upstream side effects.

    A node between a side effect and a logging op gets a proxy: a NoOp that waits for the same side effects, and that
    a cut at the node removes.
    """
    logging_nodes = [node for node in nodes.values() if node.op in _FORWARDED_INPUT_COUNTS or _is_summary(node)]
    if not logging_nodes:
        return nodes
    ancestors = _find_ancestors(nodes, logging_nodes)
    effects = {node.name for node in ancestors if has_effect(node)}
    dependents = find_downstream(find_consumers(ancestors), effects)
    # A control edge cannot leave a branch or cross a loop's boundary, so the nodes at those boundaries run too.
    executed = effects | {name for name in dependents if nodes[name].op in (*MERGES, *ENTERS, *EXITS)}

    def get_controls(tensors: Iterable[str]) -> list[str]:
        names = [name for name in map(get_node_name, tensors) if name in dependents]
        return [name if name in executed else get_proxy_name(name) for name in names]

    pruned = {}
    for node in nodes.values():
        forwarded_count = _FORWARDED_INPUT_COUNTS.get(node.op, len(node.inputs))
        summaries = [name for name in node.controls if name in dependents and _is_summary(nodes[name])]
        controls = node.controls + get_controls(node.inputs[forwarded_count:] + summaries)
        pruned[node.name] = replace(node, inputs=node.inputs[:forwarded_count], controls=controls)
        if node.name in dependents and node.name not in executed:
            proxy = get_proxy_name(node.name)
            pruned[proxy] = Node(proxy, "NoOp", [], get_controls(node.inputs + node.controls), {})
    return pruned


def _is_summary(node: Node) -> bool:
    return node.op.endswith("Summary")


def _find_ancestors(nodes: Nodes, roots: Iterable[Node]) -> list[Node]:
    """Return `roots` and the nodes that they depend on. An unknown input is skipped, as `roots` may be unneeded."""
    ancestors = list(roots)
    visited = {node.name for node in ancestors}
    for node in ancestors:
        for name in map(get_node_name, node.inputs + node.controls):
            if name in nodes and name not in visited:
                visited.add(name)
                ancestors.append(nodes[name])
    return ancestors
