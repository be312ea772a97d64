"""Selects a graph's inputs and outputs: from the caller's options, from a signature, or by detection."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ..formats.metagraph import Signature
from ..formats.nodes import Node
from ..formats.sources import Source
from ..network.support.errors import Error, require, suggest_names
from .declared_types import get_declared_shape
from .functions import FunctionLibrary
from .output_detection import PLACEHOLDERS, SOURCES, find_outputs
from .resources import VARIABLES
from .support import INPUT_PIPELINE_OPS, find_unsupported_ops
from .traversal import (
    GraphCut,
    Nodes,
    canonicalize_name,
    find_consumers,
    find_downstream,
    format_tensor_name,
    get_node_name,
    get_output_index,
)

_INLINED_ARGUMENT = re.compile(r"Func/(Stateful)?PartitionedCall/input/_\d+")


@dataclass
class Endpoints:
    """The inputs and outputs of a graph. `inputs` and `outputs` map user-visible keys to tensor names."""

    inputs: dict[str, str] = field(default_factory=dict)
    outputs: dict[str, str] = field(default_factory=dict)
    constants: dict[str, Any] = field(default_factory=dict)
    """Values by tensor."""
    optional: set[str] = field(default_factory=set)
    """The input tensors that have a default."""
    detected_inputs: set[str] = field(default_factory=set)
    shape_only_inputs: dict[str, str] = field(default_factory=dict)
    """The batch components whose only consumers are Shape nodes, each with an input from the same batch."""
    has_detected_outputs: bool = False
    """`outputs` holds detected node names, and every output of these nodes is a graph output."""
    required_nodes: dict[str, Node] = field(default_factory=dict)
    unordered_inputs: tuple[tuple[str, ...], ...] = ()
    """Groups of inputs whose relative order the file does not record."""


class TensorNames:
    """Resolves user-provided names. A name without a colon is a signature key if one matches, or else output 0."""

    def __init__(self, signature: Signature | None, nodes: Nodes) -> None:
        self._nodes = nodes
        self.inputs = signature.inputs if signature else {}
        self.outputs = signature.outputs if signature else {}

    def resolve_input(self, name: str) -> str:
        return self._resolve_tensor(name, self.outputs | self.inputs)

    def resolve_output(self, name: str) -> str:
        return self._resolve_tensor(name, self.inputs | self.outputs)

    def get_aliases(self, inputs: Mapping[str, str]) -> dict[str, str]:
        """Return the key in `inputs` for each alternative name: a tensor name or a signature key."""
        keys = {tensor: key for key, tensor in inputs.items()}
        aliases = {tensor: key for tensor, key in keys.items() if tensor not in self.inputs}
        aliases |= {f"{tensor}:0": key for tensor, key in keys.items() if ":" not in tensor}
        aliases |= {
            name: keys[canonicalize_name(tensor)]
            for name, tensor in self.inputs.items()
            if canonicalize_name(tensor) in keys
        }
        return {alias: key for alias, key in aliases.items() if alias not in inputs}

    def _resolve_tensor(self, name: str, keys: Mapping[str, str]) -> str:
        require(isinstance(name, str), f"a tensor is specified by its name, not as {type(name).__name__}")
        tensor = name if ":" in name and get_node_name(name) in self._nodes else keys.get(name, name)
        if get_node_name(tensor) not in self._nodes:
            known_names = [*keys, *self._nodes]
            suffix_matches = [
                known_name for known_name in known_names if known_name.endswith(f"/{get_node_name(name)}")
            ][:3]
            hint = (
                f"; did you mean {' or '.join(map(repr, suffix_matches))}?"
                if suffix_matches
                else suggest_names(get_node_name(name), known_names)
            )
            raise Error(
                f"the graph has no tensor {name!r}{hint or '; `tfparser inspect` lists its inputs and outputs'}"
            )
        return format_tensor_name(get_node_name(tensor), get_output_index(tensor))


def select_endpoints(
    source: Source,
    nodes: Nodes,
    library: FunctionLibrary,
    names: TensorNames,
    inputs: Sequence[str] | None,
    outputs: Sequence[str] | None,
    constants: Mapping[str, Any],
) -> Endpoints:
    endpoints = Endpoints(constants={names.resolve_input(name): value for name, value in constants.items()})
    require(len(endpoints.constants) == len(constants), "constants= names one tensor twice")
    for name in inputs or ():
        tensor = names.resolve_input(name)
        require(tensor not in endpoints.inputs.values(), f"the input {name!r} is specified twice")
        require(tensor not in endpoints.constants, f"{name!r} is specified both as an input and as a constant")
        endpoints.inputs[name] = tensor
    if inputs is None:
        keys = {names.resolve_input(key): key for key in reversed(names.inputs)}
        endpoints.inputs = {key: tensor for tensor, key in reversed(keys.items()) if tensor not in endpoints.constants}

    if outputs is not None or names.outputs:
        endpoints.outputs = {
            name: names.resolve_output(name) for name in (names.outputs if outputs is None else outputs)
        }
    elif source.signatures and not source.signature:
        raise Error(f"the model has several signatures: choose one of {list(source.signatures)} with signature=")
    else:
        sinks = find_outputs(
            source.graph.nodes, None if inputs is None else endpoints.inputs.values(), endpoints.constants
        )
        endpoints.outputs, endpoints.has_detected_outputs = {node.name: node.name for node in sinks}, True
    require(endpoints.outputs, "the graph has no output that can be detected: name one with outputs= (--output)")

    provided = {*endpoints.inputs.values(), *endpoints.constants, *map(canonicalize_name, source.assets)}
    endpoints.required_nodes = GraphCut(nodes, provided).find_required_nodes(endpoints.outputs.values())
    if inputs is None:
        _detect_inputs(endpoints, source, nodes, library, provided, include_defaults=not names.inputs)
        if outputs is not None and names.inputs:
            consumed = {
                *endpoints.outputs.values(),
                *(tensor for node in endpoints.required_nodes.values() for tensor in node.inputs),
            }
            endpoints.inputs = {
                key: tensor
                for key, tensor in endpoints.inputs.items()
                if tensor in consumed | endpoints.detected_inputs
            }
        if source.signature:
            endpoints.unordered_inputs = source.signature.unordered_inputs
        elif _is_frozen_signature(endpoints):
            endpoints.unordered_inputs = (tuple(endpoints.inputs),)
    return endpoints


def _is_frozen_signature(endpoints: Endpoints) -> bool:
    """A frozen TensorFlow 2 signature has its placeholders sorted by key, and passes them to one inlined call."""
    names = list(endpoints.inputs)
    if len(names) < 2 or names != sorted(names):
        return False
    consumers = [
        node for node in endpoints.required_nodes.values() if not endpoints.detected_inputs.isdisjoint(node.inputs)
    ]
    return bool(consumers) and all(_INLINED_ARGUMENT.fullmatch(node.name) for node in consumers)


def _detect_inputs(
    endpoints: Endpoints,
    source: Source,
    nodes: Nodes,
    library: FunctionLibrary,
    provided: set[str],
    include_defaults: bool,
) -> None:
    """Add the required placeholders, queue outputs and iterator outputs to `endpoints.inputs`, in file order."""
    sources = [node for node in endpoints.required_nodes.values() if node.op in SOURCES]
    cut_tensors: set[str] = set()
    if any(node.op in INPUT_PIPELINE_OPS or _has_computed_default(node, nodes) for node in sources):
        consumed = {
            *endpoints.outputs.values(),
            *(tensor for node in endpoints.required_nodes.values() for tensor in node.inputs),
        }
        pipeline_nodes = {node.name for node in sources if node.op in INPUT_PIPELINE_OPS}
        cut_tensors = {tensor for tensor in consumed - provided if get_node_name(tensor) in pipeline_nodes}
        unsupported = find_unsupported_ops(endpoints.required_nodes.values(), library)
        unconvertible = [
            node.name
            for node in endpoints.required_nodes.values()
            if node.op in INPUT_PIPELINE_OPS
            or node.op in unsupported
            or (node.op in VARIABLES and not source.variables)
        ]
        blocked = find_downstream(find_consumers(endpoints.required_nodes.values()), unconvertible)
        cut_tensors |= {node.name for node in sources if node.op == "PlaceholderWithDefault" and node.name in blocked}
        endpoints.required_nodes = GraphCut(nodes, provided | cut_tensors).find_required_nodes(
            endpoints.outputs.values()
        )
        cut_tensors &= {
            *endpoints.outputs.values(),
            *(tensor for node in endpoints.required_nodes.values() for tensor in node.inputs),
        }
        sources = [node for node in endpoints.required_nodes.values() if node.op in SOURCES]
        endpoints.shape_only_inputs = _find_shape_only_inputs(endpoints, nodes, cut_tensors, source.graph.producer)
        cut_tensors -= endpoints.shape_only_inputs.keys()
    if include_defaults:
        endpoints.optional = {node.name for node in sources if node.op == "PlaceholderWithDefault"}
    endpoints.detected_inputs = (
        cut_tensors | endpoints.optional | {node.name for node in sources if node.op in PLACEHOLDERS}
    )
    node_indices = {name: index for index, name in enumerate(nodes)} if len(endpoints.detected_inputs) > 1 else {}
    for tensor in sorted(
        endpoints.detected_inputs, key=lambda name: (node_indices.get(get_node_name(name)), get_output_index(name))
    ):
        endpoints.inputs[f"{tensor}:0" if tensor in endpoints.inputs else tensor] = tensor


def _find_shape_only_inputs(
    endpoints: Endpoints, nodes: Nodes, cut_tensors: set[str], producer_version: int
) -> dict[str, str]:
    """Map each of `cut_tensors` that only Shape nodes consume to an input from the same batch.

    Labels are unavailable at inference, but a graph may still read their shape, which the batch size determines.
    """
    used = {tensor for node in endpoints.required_nodes.values() if node.op != "Shape" for tensor in node.inputs}
    used.update(endpoints.outputs.values())
    shapes = {
        tensor: shape
        for tensor in sorted(cut_tensors)
        if (shape := get_declared_shape(nodes, tensor, producer_version))
    }
    batch_inputs = {
        get_node_name(
            nodes[tensor].inputs[0] if _has_computed_default(nodes[get_node_name(tensor)], nodes) else tensor
        ): tensor
        for tensor, shape in shapes.items()
        if tensor in used and shape[0] is None
    }
    return {
        tensor: batch_inputs[get_node_name(tensor)]
        for tensor, shape in shapes.items()
        if tensor not in used and get_node_name(tensor) in batch_inputs and None not in shape[1:]
    }


def _has_computed_default(node: Node, nodes: Nodes) -> bool:
    return node.op == "PlaceholderWithDefault" and any(nodes[get_node_name(name)].op != "Const" for name in node.inputs)
