"""The function library: normalizes function bodies to graph tensor names, and bounds the size of their inlining."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from ..formats.nodes import Function, FunctionReference, Node
from ..network.support.errors import Error
from ..network.support.limits import check_limit
from .control_flow.frames import ENTERS, recover_frames
from .effects import is_effect_op, prune_logging
from .registry import find_handler
from .traversal import GraphCut, Nodes, format_tensor_name, index_nodes, skip_identities

_FUNCTION_ATTRIBUTES = {
    **dict.fromkeys(("PartitionedCall", "StatefulPartitionedCall"), ("f",)),
    **dict.fromkeys(("If", "StatelessIf"), ("then_branch", "else_branch")),
    **dict.fromkeys(("Case", "StatelessCase"), ("branches",)),
    **dict.fromkeys(("While", "StatelessWhile"), ("cond", "body")),
}


@dataclass
class FunctionBody:
    nodes: Nodes
    arguments: list[str]
    results: list[str]
    controls: list[str]
    effects: list[str]
    """The nodes with side effects. A call runs them even if `controls` omits them, as in a Defun."""
    required_nodes: list[Node]

    def find_invariants(self) -> set[int]:
        """Return the indices of the arguments that are returned unchanged as the result of the same index."""
        pairs = enumerate(zip(self.arguments, self.results))
        return {index for index, (argument, result) in pairs if skip_identities(self.nodes, result) == argument}


class FunctionLibrary:
    def __init__(self, functions: Mapping[str, Function]) -> None:
        self._functions = functions
        self._bodies: dict[str, FunctionBody] = {}
        self._has_effect: dict[str, bool] = {}
        self._inlined_sizes: dict[str, tuple[int, int] | None] = {}
        """Each function's node count and nesting depth after inlining, or None while they are being computed."""

    def __contains__(self, name: str) -> bool:
        return name in self._functions

    def get_body(self, name: str) -> FunctionBody:
        if name not in self._bodies:
            if name not in self._functions:
                raise Error(f"the function {name!r} is not in the graph's library")
            try:
                self._bodies[name] = self._normalize_function(self._functions[name])
            except Error as error:
                raise type(error)(f"function {name!r}: {error}") from None
        return self._bodies[name]

    def iterate_callees(self, node: Node) -> Iterator[str]:
        if node.op in self._functions:
            yield node.op
        for attribute in _FUNCTION_ATTRIBUTES.get(node.op, ()):
            value = node.attrs.get(attribute)
            for reference in value if isinstance(value, tuple) else (value,):
                if isinstance(reference, FunctionReference) and reference.name in self._functions:
                    yield reference.name

    def has_effect(self, node: Node) -> bool:
        """Return whether `node`, or a node in a function that it calls, has a side effect."""
        if node.op not in self._functions and node.op not in _FUNCTION_ATTRIBUTES:
            return is_effect_op(node.op)
        return any(map(self._has_function_effect, self.iterate_callees(node)))

    def _has_function_effect(self, name: str) -> bool:
        if name not in self._has_effect:
            names, visited, nodes = [name], {name}, list[Node]()
            for function_name in names:
                nodes += (body := self._functions[function_name].nodes)
                callees = {callee for node in body for callee in self.iterate_callees(node)} - visited
                visited |= callees
                names += callees
            self._has_effect[name] = any(node.op not in self._functions and is_effect_op(node.op) for node in nodes)
        return self._has_effect[name]

    def include_callees(self, nodes: Iterable[Node]) -> list[Node]:
        """Return `nodes` and the required nodes of each function that they call, directly or indirectly."""
        all_nodes, called = list(nodes), set()
        for node in all_nodes:
            for name in self.iterate_callees(node):
                if name not in called:
                    called.add(name)
                    all_nodes += self.get_body(name).required_nodes
        return all_nodes

    def check_inlined_size(self, nodes: Iterable[Node], depth: int = 0) -> tuple[int, int]:
        """Return the node count and nesting depth of `nodes` after inlining; raise a LimitError past either limit."""
        check_limit("nesting", depth, "a function inside other functions")
        node_count = nesting_depth = 0
        for node in nodes:
            node_count += 1
            for name in self.iterate_callees(node) if self._functions else ():
                if name not in self._inlined_sizes:
                    self._inlined_sizes[name] = None
                    self._inlined_sizes[name] = self.check_inlined_size(self.get_body(name).required_nodes, depth + 1)
                if (inlined_size := self._inlined_sizes[name]) is None:
                    raise Error(f"the function {name!r} calls itself, and recursion is not supported")
                node_count, nesting_depth = node_count + inlined_size[0], max(nesting_depth, inlined_size[1] + 1)
        check_limit("nodes", node_count, "the graph, with its functions inlined,")
        check_limit("nesting", nesting_depth, "a function inside other functions")
        return node_count, nesting_depth

    def _normalize_function(self, function: Function) -> FunctionBody:
        """Return the body of `function`, with its tensor names (`node:output:index` or an argument) in graph form."""
        originals = {node.name: node for node in function.nodes}
        arguments = {name: f"argument {name}" for name in function.arguments}

        def normalize_name(tensor: str) -> str:
            name, *output = tensor.split(":")
            if name in arguments and (len(output) < 2 or name not in originals):
                return arguments[name]
            if name not in originals or not output or output[0].isdecimal():
                return tensor.removesuffix(":0")
            offset = output[1] if len(output) > 1 else "0"
            if not (offset.isascii() and offset.isdecimal() and len(offset) < 10):
                raise Error(f"{tensor!r} is not the name of a tensor")
            return format_tensor_name(name, self._get_output_index(originals[name], output[0]) + int(offset))

        def filter_controls(names: Iterable[str]) -> list[str]:
            return [name for name in names if name in originals or name not in arguments]

        nodes = index_nodes(
            Node(node.name, node.op, list(map(normalize_name, node.inputs)), filter_controls(node.controls), node.attrs)
            for node in function.nodes
        )
        nodes = prune_logging(nodes, self.has_effect)
        cut = GraphCut(nodes, set(arguments.values()))
        results, controls = list(map(normalize_name, function.results)), filter_controls(function.controls)
        try:
            effects = [node.name for node in nodes.values() if self.has_effect(node)]
            if any(node.op in ENTERS for node in nodes.values()):
                # A node inside a loop cannot be a control input: it runs as a dependency of the loop's results.
                reachable = cut.find_required_nodes(results, controls)
                effects = [name for name in effects if name not in reachable and "TensorArray" not in nodes[name].op]
            required_nodes = list(cut.find_required_nodes(results, controls + effects).values())
        except KeyError as missing:
            raise Error(f"its result {missing.args[0]!r} is not among its nodes") from None
        return FunctionBody(
            recover_frames(cut, required_nodes), list(arguments.values()), results, controls, effects, required_nodes
        )

    def _get_output_index(self, node: Node, output: str) -> int:
        if node.op in self._functions:
            names = self._functions[node.op].result_names
            if output not in names:
                raise Error(f"the function {node.op!r} has no result named {output!r}")
            return names.index(output)
        handler = find_handler(node.op)
        return handler.get_output_index(output, node.attrs) if handler else 0
