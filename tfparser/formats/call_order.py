"""Recovers the order of a signature's inputs and outputs from the function that was saved.

A SignatureDef is an unordered map. TensorFlow 2 implements it as a call of a `signature_wrapper` function, which calls
the saved function with its arguments flattened: positional arguments and lists in order, dicts sorted by key.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import pairwise

from ..network.frozen import frozen
from .schema import Message

_CALL_OPS = ("PartitionedCall", "StatefulPartitionedCall")
_MAX_CHAIN_LENGTH = 16
"""Bounds a chain of Identity nodes or of wrappers, which may be a cycle in a damaged file."""


@frozen
class CallOrder:
    input_groups: list[list[str]]
    """The input keys in call order. The file does not record the order within a group."""
    output_keys: list[str]


class CallOrderReader:
    def __init__(self, meta_graph: Message) -> None:
        self._meta_graph = meta_graph
        self._concrete_functions = meta_graph.object_graph_def.concrete_functions

    @cached_property
    def _nodes(self) -> dict[str, Message]:
        return _index_nodes(self._meta_graph.graph_def.node)

    @cached_property
    def _functions(self) -> dict[str, Message]:
        return {function.signature.name: function for function in self._meta_graph.graph_def.library.function}

    def read_order(self, inputs: Mapping[str, str], outputs: Mapping[str, str]) -> CallOrder:
        """Return the order of a signature whose `inputs` and `outputs` map keys to tensor names."""
        default_order = CallOrder([list(inputs)], list(outputs))
        if len(inputs) < 2 and len(outputs) < 2:
            return default_order
        nodes, function = self._nodes, None
        for _ in range(_MAX_CHAIN_LENGTH):
            if function is not None and "signature_wrapper" not in function.signature.name:
                break
            producers = {key: _find_producer(nodes, tensor) for key, tensor in outputs.items()}
            call = _find_common_call(nodes, (name for name, _ in producers.values()))
            callee = self._functions.get(call.attr["f"].func.name) if call is not None else None
            if call is None or callee is None:
                return default_order
            arguments = [_find_producer(nodes, tensor) for tensor in call.input[: len(callee.signature.input_arg)]]
            keys = {_find_producer(nodes, tensor): key for key, tensor in inputs.items()}
            parameter_names = {
                keys[tensor]: parameter.name
                for tensor, parameter in zip(arguments, callee.signature.input_arg)
                if tensor in keys
            }
            results = [callee.ret.get(result.name, "") for result in callee.signature.output_arg]
            if len(parameter_names) < len(inputs) or any(index >= len(results) for _, index in producers.values()):
                return default_order
            inputs = parameter_names
            outputs = {key: results[producers[key][1]] for key in sorted(outputs, key=lambda key: producers[key][1])}
            nodes, function = _index_nodes(callee.node_def), callee
        else:
            return default_order
        return CallOrder(
            self._group_inputs(function.signature.name, list(inputs)),
            self._find_keras_output_order(function.signature.name, list(outputs)),
        )

    def _group_inputs(self, function_name: str, keys: list[str]) -> list[list[str]]:
        """Group the flattened arguments `keys` by the dict that they belong to."""
        sizes: list[int] = []
        if function_name in self._concrete_functions:
            sizes = list(_iterate_group_sizes(self._concrete_functions[function_name].canonicalized_input_signature))
        if sum(sizes) == len(keys):
            remaining = iter(keys)
            return [[next(remaining) for _ in range(size)] for size in sizes]
        # The structure is saved only if the function is an attribute of the saved object. Without it, any ascending
        # run of keys may have been a dict.
        groups = [keys[:1]]
        for previous, key in pairwise(keys):
            if previous < key:
                groups[-1].append(key)
            else:
                groups.append([key])
        return groups

    def _find_keras_output_order(self, function_name: str, keys: list[str]) -> list[str]:
        """Keras 2's default signature returns a dict by layer name. The model's own call returns them in order."""
        if "_wrapped_model" in function_name and len(keys) > 1:
            for name in sorted(self._concrete_functions):
                if "_layer_call_and_return_conditional_losses" in name and name in self._functions:
                    function = self._functions[name]
                    nodes = _index_nodes(function.node_def)
                    results = [function.ret.get(result.name, "") for result in function.signature.output_arg]
                    layers = [_find_producer(nodes, tensor)[0].partition("/")[0] for tensor in results[: len(keys)]]
                    if sorted(layers) == sorted(keys):
                        return layers
        return keys


def _index_nodes(nodes: Sequence[Message]) -> dict[str, Message]:
    return {node.name: node for node in nodes}


def _find_producer(nodes: Mapping[str, Message], tensor: str) -> tuple[str, int]:
    """Return the node or parameter name and the output index behind `tensor`, skipping Identity nodes."""
    for _ in range(_MAX_CHAIN_LENGTH):
        name, *output = tensor.split(":")
        if name not in nodes or nodes[name].op != "Identity" or not nodes[name].input:
            break
        tensor = nodes[name].input[0]
    return name, int(output[-1][:9]) if output and output[-1].isdecimal() else 0


def _find_common_call(nodes: Mapping[str, Message], producer_names: Iterable[str]) -> Message | None:
    """Return the call node that is the only producer, if there is one."""
    match [nodes.get(name) for name in set(producer_names)]:
        case [node] if node is not None and node.op in _CALL_OPS and "f" in node.attr:
            return node
    return None


def _iterate_group_sizes(structure: Message) -> Iterator[int]:
    """Yield the tensor count of each group in `structure`: a dict is one group, and any other tensor is its own."""
    match kind := structure.WhichOneof("kind"):
        case "tensor_spec_value" | "bounded_tensor_spec_value":
            yield 1
        case "list_value" | "tuple_value":
            for item in getattr(structure, kind).values:
                yield from _iterate_group_sizes(item)
        case "named_tuple_value":
            for field in structure.named_tuple_value.values:
                yield from _iterate_group_sizes(field.value)
        case "dict_value":
            yield sum(sum(_iterate_group_sizes(item)) for item in structure.dict_value.fields.values())
