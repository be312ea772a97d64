"""Finds TensorFlow 1 loops (Enter, Merge, Switch, NextIteration and Exit), and contracts each to one node."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from ...formats.nodes import Node
from ...network.support.limits import check_limit
from ..traversal import GraphCut, Nodes, create_node_error, format_tensor_name, get_node_name, skip_identities

ENTERS = ("Enter", "RefEnter")
EXITS = ("Exit", "RefExit")
MERGES = ("Merge", "RefMerge")
SWITCHES = ("Switch", "RefSwitch", "_SwitchN")


@dataclass(slots=True)
class Frame(Node):
    """A loop. Its inputs are the initial values of the carried tensors, then the invariants.

    Its nodes stay in the graph. With `arguments` provided and the LoopCond fixed to true, each Switch forwards its
    input and they form the body. With the LoopCond fixed to false, they compute `results`.
    """

    arguments: list[str]
    """A Merge for each carried input, and an Enter for each invariant."""
    loop_cond: Node
    next_iteration: list[str]
    """The carried values for the next iteration."""
    results: list[str]

    def find_invariants(self, nodes: Nodes) -> set[int]:
        """Return the indices of the carried values that the body forwards unchanged."""
        switches = [nodes.get(skip_identities(nodes, tensor).removesuffix(":1")) for tensor in self.next_iteration]
        return {
            index
            for index, switch in enumerate(switches)
            if switch and switch.op in SWITCHES and switch.inputs == [self.arguments[index], self.loop_cond.name]
        }


def recover_frames(cut: GraphCut, required_nodes: Iterable[Node]) -> Nodes:
    """Return the graph with a Frame for each loop in `required_nodes`, as the input of that loop's Exit nodes."""
    exits: dict[str, list[Node]] = defaultdict(list)
    for node in required_nodes:
        if node.op in EXITS:
            exits[_find_loop_cond(cut.nodes, node).name].append(node)
    if not exits:
        return cut.nodes
    nodes = dict(cut.nodes)
    contractor = _LoopContractor(GraphCut(nodes, cut.provided), nodes, exits)
    while exits:
        contractor.contract_loop(next(iter(exits)), depth=1)
    return nodes


def _find_loop_cond(nodes: Nodes, exit_node: Node) -> Node:
    switch = nodes.get(get_node_name(skip_identities(nodes, exit_node.inputs[0]))) if exit_node.inputs else None
    if switch and switch.op in SWITCHES and len(switch.inputs) == 2:
        loop_cond = nodes.get(skip_identities(nodes, switch.inputs[1]))
        if loop_cond and loop_cond.op == "LoopCond" and len(loop_cond.inputs) == 1:
            return loop_cond
    raise create_node_error(exit_node, "it must read a Switch on a LoopCond")


@dataclass
class _LoopContractor:
    cut: GraphCut
    nodes: dict[str, Node]
    exits: dict[str, list[Node]]
    """The Exit nodes of the loops that are not contracted yet, by LoopCond name."""

    def contract_loop(self, name: str, depth: int) -> None:
        check_limit("nesting", depth, "a loop inside other loops")
        loop_cond, exits = self.nodes[name], self.exits.pop(name)
        carried: list[tuple[Node, Node, str]] = []
        invariants: list[Node] = []
        pending = [loop_cond, *(producer for exit_node in exits for producer in self.cut.get_producers(exit_node))]
        visited: set[str] = set()
        consumed: set[str] = set()
        while pending:
            node = pending.pop()
            if node.name in visited:
                continue
            visited.add(node.name)
            if (node := self.nodes[node.name]).op in EXITS and not node.inputs[0].startswith("^"):
                if (inner_loop := _find_loop_cond(self.nodes, node).name) not in self.exits:
                    raise create_node_error(node, "it is read by its own loop")
                self.contract_loop(inner_loop, depth + 1)
            if node.op in ENTERS:
                invariants.append(node)
            elif merge_inputs := self._match_carried_value(node):
                carried.append((node, *merge_inputs))
                pending += self.cut.find_root_nodes(merge_inputs[1:])
            else:
                consumed.update(self.nodes[node.name].inputs)
                pending += self.cut.get_producers(self.nodes[node.name])
        for tensor in self.cut.provided:
            if tensor in consumed or get_node_name(tensor) in visited:
                raise create_node_error(
                    self.nodes[get_node_name(tensor)], "it is inside a loop, where nothing can be fed"
                )
        enters = [*(enter for _, enter, _ in carried), *invariants]
        for enter in enters:
            if len(enter.inputs) != 1:
                raise create_node_error(enter, f"it takes 1 input, but has {len(enter.inputs)}")
        # A leading caret marks a control input in a file, so this name cannot collide with a data input.
        self.nodes[f"^{name}"] = Frame(
            f"^{name}",
            "While",
            [enter.inputs[0] for enter in enters],
            [control for enter in enters for control in enter.controls],
            {},
            arguments=[*(merge.name for merge, _, _ in carried), *(enter.name for enter in invariants)],
            loop_cond=loop_cond,
            next_iteration=[next_value for _, _, next_value in carried],
            results=[exit_node.inputs[0] for exit_node in exits],
        )
        for index, exit_node in enumerate(exits):
            self.nodes[exit_node.name] = Node(
                exit_node.name, exit_node.op, [format_tensor_name(f"^{name}", index)], [], exit_node.attrs
            )

    def _match_carried_value(self, node: Node) -> tuple[Node, str] | None:
        """Return the Enter and the NextIteration tensor if `node` is the Merge of a carried value."""
        if node.op not in MERGES or len(node.inputs) != 2:
            return None
        for initial_value, next_value in (node.inputs, node.inputs[::-1]):
            if next_value in self.nodes and self.nodes[next_value].op.endswith("NextIteration"):
                enter = self.nodes.get(skip_identities(self.nodes, initial_value))
                if enter is None or enter.op not in ENTERS:
                    raise create_node_error(
                        node, "a loop's value must start from an Enter node, where nothing can be fed"
                    )
                return enter, next_value
        return None
