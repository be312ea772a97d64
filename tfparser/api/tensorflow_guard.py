"""Rejects a graph in which TensorFlow would access files or run Python code. It reads TensorFlow's protobuf objects."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from ..importer.registry import find_handler
from ..network.support.errors import Error

_CALL_OPS = ("PartitionedCall", "StatefulPartitionedCall")
_RESTORE_OPS = ("Restore", "RestoreSlice", "RestoreV2")
_PATH_INPUT_INDEX = dict.fromkeys(_RESTORE_OPS, 0) | {
    "InitializeTableFromTextFile": 1,
    "InitializeTableFromTextFileV2": 1,
}
"""The ops that may read the model's own files, each with the index of the input that holds the path."""
_VARIABLE_READ_OPS = ("Identity", "ReadVariableOp", "VarIsInitializedOp")
_DT_STRING = 7


class UnsafeOpError(Error):
    """The guard rejected an op before TensorFlow ran it."""


class _Value(NamedTuple):
    """A tensor that matters to file access: a trusted path, a variable's handle, or the value read from a variable."""

    kind: Literal["path", "handle", "read"]
    variable: str = ""


_TRUSTED_PATH = _Value("path")


@dataclass
class _Scope:
    """The graph, or a function body. `known_values` holds the values of fed tensors and of parameters."""

    nodes: Mapping[str, Any]
    known_values: Mapping[str, _Value | None]

    def resolve_value(self, tensor: str) -> _Value | None:
        is_read = False
        for _ in range(len(self.nodes) + 1):
            if tensor in self.known_values or (tensor := tensor.removesuffix(":0")) in self.known_values:
                value = self.known_values[tensor]
                break
            if (node := self.nodes.get(tensor.partition(":")[0])) is None:
                return None
            if node.op == "VarHandleOp":
                shared_name = node.attr["shared_name"].s if "shared_name" in node.attr else b""
                value = _Value("handle", shared_name.decode(errors="replace") or node.name)
                break
            if node.op not in ("Identity", "ReadVariableOp"):
                return None
            tensor, is_read = node.input[0], is_read or node.op == "ReadVariableOp"
        else:
            return None
        return _Value("read", value.variable) if value and is_read else value


class TensorFlowGuard:
    """Checks each request to one session, before the session runs it."""

    def __init__(self, graph_def: Any, get_op_def: Callable[[str], Any]) -> None:
        self._nodes = {node.name: node for node in graph_def.node}
        self._functions = {function.signature.name: function for function in graph_def.library.function}
        self._get_op_def = get_op_def
        self._assigned_values: dict[str, set[_Value | None]] = defaultdict(set)
        """The values assigned to each variable, accumulated over all requests."""

    def check_request(self, fetches: Iterable[str], feeds: Iterable[str] = (), paths: Iterable[str] = ()) -> None:
        """Raise Error unless all that `fetches` depend on is safe, in every branch and function.

        `feeds` and `paths` are the fed tensors. `paths` are those that are fed with the model's own files.
        """
        known_values: dict[str, _Value | None] = {name.removesuffix(":0"): None for name in feeds}
        known_values |= {name.removesuffix(":0"): _TRUSTED_PATH for name in paths}
        file_reads = []
        for scope, node in self._walk_nodes(_Scope(self._nodes, known_values), fetches):
            if node.op in _PATH_INPUT_INDEX:
                file_reads.append((node, scope.resolve_value(node.input[_PATH_INPUT_INDEX[node.op]])))
            elif self._has_external_access(node):
                raise _create_unsafe_op_error(node, "may access files or run Python code")
            self._record_assignments(scope, node)
        for node, path in file_reads:
            # TensorFlow 2 passes an asset's path through a variable.
            values = self._assigned_values[path.variable] if path and path.kind == "read" else {path}
            if values != {_TRUSTED_PATH}:
                raise _create_unsafe_op_error(node, "reads a file that is not the model's checkpoint or asset")

    def _walk_nodes(self, graph: _Scope, fetches: Iterable[str]) -> Iterator[tuple[_Scope, Any]]:
        """Yield the nodes that `fetches` depend on, and all nodes of the functions that those refer to."""
        required_nodes, tensors = {}, list(fetches)
        while tensors:
            tensor = tensors.pop().removesuffix(":0")
            if (
                tensor not in graph.known_values
                and (name := tensor.lstrip("^").partition(":")[0]) not in required_nodes
            ):
                required_nodes[name] = graph.nodes[name]
                tensors += required_nodes[name].input
        pending, visited = [(graph, required_nodes)], set()
        while pending:
            scope, nodes = pending.pop()
            for node in nodes.values():
                yield scope, node
                arguments = tuple(map(scope.resolve_value, node.input)) if self._is_call(node) else ()
                for name in self._find_callees(node):
                    if (name, arguments) not in visited:
                        visited.add((name, arguments))
                        function = self._functions[name]
                        body = {body_node.name: body_node for body_node in function.node_def}
                        parameters = [parameter.name for parameter in function.signature.input_arg]
                        is_callee = name == node.op or (arguments and name == node.attr["f"].func.name)
                        pending.append((_Scope(body, dict(zip(parameters, arguments if is_callee else ()))), body))

    def _is_call(self, node: Any) -> bool:
        return node.op in _CALL_OPS or node.op in self._functions

    def _find_callees(self, node: Any) -> set[str]:
        names = {node.op, *_find_function_names(node.attr)} & self._functions.keys()
        # Grappler may replace a function by another that implements the same interface.
        if interfaces := {_get_interface(self._functions[name]) for name in names} - {b""}:
            names |= {name for name, function in self._functions.items() if _get_interface(function) in interfaces}
        return names

    def _has_external_access(self, node: Any) -> bool:
        """Whether `node` may name a file or a Python callback in a string. Ops with a built-in handler never do."""
        if node.op == "PrintV2":
            return "output_stream" in node.attr and node.attr["output_stream"].s.startswith(b"file:")
        if node.op in self._functions or ((handler := find_handler(node.op)) and handler.family):
            return False
        op_def = self._get_op_def(node.op)
        return (
            op_def is None
            or any(argument.type == _DT_STRING for argument in op_def.input_arg)
            or any(
                "string" in attr.type and not attr.HasField("allowed_values") and attr.name != "data_format"
                for attr in op_def.attr
            )
        )

    def _record_assignments(self, scope: _Scope, node: Any) -> None:
        """Any use of a handle other than a read or a call counts as an assignment, of an unknown value by default."""
        if node.op not in _VARIABLE_READ_OPS and not self._is_call(node):
            for value in map(scope.resolve_value, node.input):
                if value and value.kind == "handle":
                    assigned = scope.resolve_value(node.input[1]) if node.op == "AssignVariableOp" else None
                    self._assigned_values[value.variable].add(assigned)


def _find_function_names(attributes: Mapping[str, Any]) -> Iterator[str]:
    for value in attributes.values():
        for function in [value.func] if value.HasField("func") else value.list.func:
            yield function.name
            yield from _find_function_names(function.attr)


def _get_interface(function: Any) -> bytes:
    return bytes(function.attr["api_implements"].s) if "api_implements" in function.attr else b""


def _create_unsafe_op_error(node: Any, reason: str) -> Error:
    return UnsafeOpError(f"verify does not let TensorFlow run the {node.op} node {node.name!r}, which {reason}")
