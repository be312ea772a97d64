"""Decodes a GraphDef message to plain Python values. Attributes and functions are decoded lazily."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

from ..network.support.blobs import Blob
from ..network.support.errors import Error
from .lazy import LazyMapping
from .nodes import Function, FunctionReference, Graph, Node
from .schema import Message
from .tensors import decode_dtype, decode_shape, decode_tensor

_GRAPH_VERSION = 2474
"""The GraphDef version of the TensorFlow release whose behavior tfparser implements."""


class Attributes(Mapping[str, Any]):
    """The attributes of one node. A tensor is decoded once, so that inlining a function twice shares its weights."""

    __slots__ = ("_blob", "_owner", "_tensors")

    def __init__(self, owner: Message, blob: Blob) -> None:
        self._owner = owner
        self._blob = blob
        self._tensors: dict[str, Any] = {}

    def __getitem__(self, key: str) -> Any:
        if key in self._tensors:
            return self._tensors[key]
        attribute = self._owner.attr.get(key)
        if attribute is None:
            raise KeyError(key)
        kind = attribute.WhichOneof("kind") or "list"
        try:
            value = self._decode_value(kind, getattr(attribute, kind))
        except Error as error:
            raise type(error)(f"attribute {key!r} of {self._owner.name!r}: {error}") from None
        if kind == "tensor":
            self._tensors[key] = value
        return value

    def __contains__(self, key: object) -> bool:
        return key in self._owner.attr

    def __iter__(self) -> Iterator[str]:
        return iter(sorted(self._owner.attr))

    def __len__(self) -> int:
        return len(self._owner.attr)

    def _decode_value(self, kind: str, value: Any) -> Any:
        match kind:
            case "type":
                return decode_dtype(value)
            case "s":
                return value.decode(errors="surrogateescape")
            case "list":
                return tuple(
                    self._decode_value(field.name, item) for field, items in value.ListFields() for item in items
                )
            case "tensor":
                return decode_tensor(value, self._blob)
            case "shape":
                return decode_shape(value)
            case "func":
                return FunctionReference(value.name, Attributes(value, self._blob))
            case "placeholder":
                raise Error(f"it is the placeholder {'$' + value!r}, and function templates are not supported")
        return value


def decode_graph(graph: Message, blob: Blob) -> Graph:
    """Decode the message `graph`, which was parsed from `blob`."""
    if graph.versions.min_consumer > _GRAPH_VERSION:
        raise Error(
            f"{blob.name} requires graph version {graph.versions.min_consumer} or later, "
            f"and tfparser implements version {_GRAPH_VERSION}: upgrade tfparser"
        )
    functions = {
        function.signature.name: partial(_decode_function, function, blob) for function in graph.library.function
    }
    return Graph([_decode_node(node, blob) for node in graph.node], LazyMapping(functions), graph.versions.producer)


def _decode_node(node: Message, blob: Blob) -> Node:
    inputs, controls = [], []
    for name in node.input[:]:
        if name[:1] == "^":
            controls.append(name[1:])
        else:
            inputs.append(name)
    return Node(node.name, node.op, inputs, controls, Attributes(node, blob))


def _decode_function(function: Message, blob: Blob) -> Function:
    signature = function.signature
    try:
        arguments = {argument.name: decode_dtype(argument.type) for argument in signature.input_arg}
        if len(arguments) != len(signature.input_arg):
            raise Error("two of its arguments have the same name")
        for result in signature.output_arg:
            if result.name not in function.ret:
                raise Error(f"no tensor is bound to its result {result.name!r}")
    except Error as error:
        raise Error(f"function {signature.name!r}: {error}") from None
    names = [result.name for result in signature.output_arg]
    results = [function.ret[name] for name in names]
    nodes = [_decode_node(node, blob) for node in function.node_def]
    return Function(signature.name, arguments, results, nodes, sorted(function.control_ret.values()), names)
