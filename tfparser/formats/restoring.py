"""Matches a checkpoint's tensors to a graph's variables and tables, by reading the ops that would restore them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np

from ..network.frozen import frozen
from ..network.graph.dtypes import STRING, Array, get_dtype_name
from ..network.support.errors import Error, require
from .checkpoint import Checkpoint
from .lazy import LazyMapping
from .nodes import FunctionReference, Graph, Node

_VARIABLE_OPS = {"Variable", "VariableV2", "VarHandleOp"}
_ASSIGNMENT_OPS = {"Assign", "AssignVariableOp"}
_TABLE_IMPORT_OPS = {"LookupTableImport", "LookupTableImportV2"}
_RESTORE_OPS = {"Restore", "RestoreSlice", "RestoreV2"}
_FORWARDING_OPS = {"Identity", "Reshape"}
_MAX_CHAIN_LENGTH = 64


@frozen
class _SavedTensor:
    """A checkpoint tensor, or its slice `slice_spec` (`10 4 0,5:-`): the full shape, then start,length per axis."""

    key: str
    slice_spec: str = ""

    def read_array(self, checkpoint: Checkpoint) -> Array:
        require(self.key in checkpoint, f"the checkpoint has no {self.key!r}: it may belong to another model")
        tensor = checkpoint[self.key]
        if not self.slice_spec.strip():
            return tensor
        *shape, extents = self.slice_spec.split()
        mismatch = Error(
            f"{self.key!r} has shape {list(tensor.shape)} in the checkpoint, which has no slice {self.slice_spec!r}"
        )
        try:
            bounds = [
                (0, size) if extent == "-" else map(int, extent.split(","))
                for extent, size in zip(extents.split(":"), tensor.shape, strict=True)
            ]
            region = tuple(slice(start, start + length) for start, length in bounds)
        except ValueError:
            raise mismatch from None
        if shape != list(map(str, tensor.shape)):
            raise mismatch
        return np.ascontiguousarray(tensor[region])


@dataclass
class _Scope:
    """The root graph, or a function's body with its caller's tensor for each argument."""

    nodes: Mapping[str, Node]
    arguments: Mapping[str, tuple[_Scope, str]]

    def find_producer(self, tensor: str) -> tuple[_Scope, Node, int] | None:
        """Return the scope, node and output index that produce `tensor`, skipping forwarding ops and arguments."""
        scope = self
        for _ in range(_MAX_CHAIN_LENGTH):
            if tensor in scope.arguments:
                scope, tensor = scope.arguments[tensor]
                continue
            name, *output = tensor.split(":")
            node = scope.nodes.get(name)
            if node is None:
                break
            if node.op not in _FORWARDING_OPS or not node.inputs:
                return scope, node, int(output[-1][:9]) if output and output[-1].isdecimal() else 0
            tensor = node.inputs[0]
        return None

    def find_saved_tensor(self, tensor: str) -> _SavedTensor | None:
        match self.find_producer(tensor):
            case (scope, node, index) if node.op in _RESTORE_OPS:
                strings = [scope._read_string(input_name, index) for input_name in node.inputs[1:3]]
                return _SavedTensor(*strings) if strings else None
        return None

    def _read_string(self, tensor: str, index: int) -> str:
        producer = self.find_producer(tensor)
        strings = producer[1].attrs.get("value") if producer else None
        if not (isinstance(strings, np.ndarray) and strings.dtype == STRING and index < strings.size):
            raise Error(f"the model's saver is damaged: {tensor!r} is not a constant list of checkpoint keys")
        return bytes(strings.flat[index]).decode(errors="surrogateescape")


def restore_checkpoint(graph: Graph, checkpoint: Checkpoint, restore_op: str) -> tuple[Mapping[str, Array], list[Node]]:
    """Return the value of each variable node, and new nodes that fill the saved tables. All but the Consts must run.

    With no `restore_op`, a variable's key is its own name, or else the one that any saver in the graph uses.
    """
    root_scope = _Scope({node.name: node for node in graph.nodes}, {})
    variables = [node for node in graph.nodes if node.op in _VARIABLE_OPS]
    saved = (
        {}
        if restore_op
        else {get_resource_name(node): _SavedTensor(node.name) for node in variables if node.name in checkpoint}
    )
    table_nodes = []
    for target, node, sources in _find_restores(graph, root_scope, restore_op):
        if node.op in _ASSIGNMENT_OPS:
            saved.setdefault(get_resource_name(target), sources[0])
        elif target.name + "/restored" not in root_scope.nodes:
            table_nodes += _create_table_import(target, node, sources, checkpoint)
    values = {
        node.name: partial(_read_variable, node, saved[get_resource_name(node)], checkpoint)
        for node in variables
        if get_resource_name(node) in saved
    }
    return LazyMapping(values), list({node.name: node for node in table_nodes}.values())


def find_saved_resources(graph: Graph, restore_op: str) -> set[str]:
    """Return the names of the variables and tables that `restore_op`, or else any saver, reads from a checkpoint."""
    root_scope = _Scope({node.name: node for node in graph.nodes}, {})
    return {get_resource_name(target) for target, _, _ in _find_restores(graph, root_scope, restore_op)}


def _find_restores(
    graph: Graph, root_scope: _Scope, restore_op: str
) -> Iterator[tuple[Node, Node, list[_SavedTensor]]]:
    """Yield each restored variable or table, the node that writes it, and the checkpoint tensors that it receives."""
    for scope, node in _iterate_nodes(
        graph, root_scope, _find_required_nodes(root_scope, restore_op) if restore_op else graph.nodes
    ):
        if not node.inputs or (node.op not in _ASSIGNMENT_OPS and node.op not in _TABLE_IMPORT_OPS):
            continue
        target = scope.find_producer(node.inputs[0])
        sources = [source for input_name in node.inputs[1:] if (source := scope.find_saved_tensor(input_name))]
        if target and target[0] is root_scope and len(sources) == (1 if node.op in _ASSIGNMENT_OPS else 2):
            yield target[1], node, sources


def get_resource_name(variable: Node) -> str:
    """Nodes with the same shared name are one variable."""
    shared_name = variable.attrs.get("shared_name")
    # TensorFlow 2 gives this one name to every variable that is not to be shared.
    is_anonymous = (
        not shared_name or not isinstance(shared_name, str) or shared_name == "cd2c89b7-88b7-44c8-ad83-06c2a9158347"
    )
    return f"{variable.attrs.get('container', '')}/{variable.name if is_anonymous else shared_name}"


def _find_required_nodes(scope: _Scope, name: str) -> list[Node]:
    required, pending = {}, [name]
    while pending:
        node = scope.nodes.get(pending.pop().partition(":")[0])
        if node is not None and node.name not in required:
            required[node.name] = node
            pending += node.inputs + node.controls
    return list(required.values())


def _iterate_nodes(graph: Graph, root_scope: _Scope, nodes: list[Node]) -> Iterator[tuple[_Scope, Node]]:
    """Yield `nodes` and the nodes of each function that they call, each with its scope."""
    pending, called = [(root_scope, nodes)], set()
    while pending:
        scope, nodes = pending.pop()
        for node in nodes:
            yield scope, node
            callee = node.attrs.get("f") if node.op.endswith("PartitionedCall") else None
            name = callee.name if isinstance(callee, FunctionReference) else node.op
            if name in graph.functions and name not in called:
                called.add(name)
                function = graph.functions[name]
                arguments = {argument: (scope, tensor) for argument, tensor in zip(function.arguments, node.inputs)}
                pending.append(
                    (_Scope({body_node.name: body_node for body_node in function.nodes}, arguments), function.nodes)
                )


def _read_variable(variable: Node, saved: _SavedTensor, checkpoint: Checkpoint) -> Array:
    value = saved.read_array(checkpoint)
    dtype, shape = variable.attrs.get("dtype"), variable.attrs.get("shape")
    if isinstance(dtype, np.dtype) and dtype != value.dtype:
        difference = f"is {get_dtype_name(dtype)}, but {saved.key!r} in the checkpoint is {get_dtype_name(value.dtype)}"
    elif (
        isinstance(shape, tuple) and shape and not _is_shape_compatible(value.shape, shape)
    ):  # In old graphs, () is an unknown shape.
        difference = f"has shape {list(shape)}, but {saved.key!r} in the checkpoint has {list(value.shape)}"
    else:
        value.flags.writeable = False
        return value
    raise Error(f"the variable {variable.name!r} {difference}: the checkpoint may belong to another model")


def _is_shape_compatible(shape: tuple[int, ...], declared: tuple[object, ...]) -> bool:
    return len(shape) == len(declared) and all(
        expected is None or (isinstance(expected, int) and expected == size) for size, expected in zip(shape, declared)
    )


def _create_table_import(
    table: Node, original: Node, sources: list[_SavedTensor], checkpoint: Checkpoint
) -> list[Node]:
    name = f"{table.name}/restored"
    constants = [
        Node(
            f"{name}_{suffix}",
            "Const",
            [],
            [],
            LazyMapping({"value": partial(source.read_array, checkpoint), "dtype": partial(original.attrs.get, dtype)}),
        )
        for suffix, dtype, source in zip(("keys", "values"), ("Tin", "Tout"), sources)
    ]
    return [*constants, Node(name, original.op, [table.name, *(node.name for node in constants)], [], original.attrs)]
