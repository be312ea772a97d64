"""A description of a graph's endpoints and unsupported ops, which is available even if conversion fails."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from ..formats.sources import Source
from ..network.graph.ir import Slot
from ..network.graph.tensor_info import Shape, TensorInfo
from ..network.passes.analysis.flags import classify_flag
from ..network.support.errors import Error
from .declared_types import get_consumed_dtype, get_produced_dtype
from .parser import Parser
from .support import Unsupported
from .traversal import get_node_name, get_output_index


@dataclass
class GraphSummary:
    inputs: dict[str, TensorInfo | None]
    """None for a tensor whose dtype is unknown."""
    outputs: dict[str, TensorInfo | None]
    tensors: dict[str, str]
    """The tensor name of each input key."""
    output_tensors: dict[str, str]
    optional: list[str]
    """The inputs that have a default."""
    flags: dict[str, Any]
    """The inputs that look like training flags or dropout rates, each with its constant default or None."""
    unsupported: dict[str, Unsupported]
    """The unsupported ops that the outputs require, in any branch."""


def summarize_graph(
    source: Source,
    inputs: Sequence[str] | None = None,
    outputs: Sequence[str] | None = None,
    shapes: Mapping[str, Shape | None] | None = None,
    constants: Mapping[str, Any] | None = None,
) -> GraphSummary:
    parser = Parser(source, inputs, outputs, shapes, constants)
    endpoints, nodes = parser.endpoints, parser.nodes
    input_infos: dict[str, TensorInfo | None] = dict.fromkeys(endpoints.inputs)
    flags = {}
    for key, tensor in endpoints.inputs.items():
        with suppress(Error):
            input_infos[key] = info = parser.get_input_info(tensor)
            if classify_flag(key, info):
                default = nodes[get_node_name(nodes[tensor].inputs[0])] if tensor in endpoints.optional else None
                flags[key] = default.attrs["value"].tolist() if default and default.op == "Const" else None

    output_infos: dict[str, TensorInfo | None] = {}
    for key, tensor in endpoints.outputs.items():
        dtype = get_produced_dtype(nodes[get_node_name(tensor)], get_output_index(tensor))
        dtype = get_consumed_dtype(nodes, tensor) if dtype is None else dtype
        output_infos[key] = None if dtype is None else TensorInfo(None, dtype)
    with suppress(Error):
        values = zip(endpoints.outputs, parser.convert(endpoints, {})[1])
        output_infos |= {key: value.info.without_value() for key, value in values if isinstance(value, Slot)}
    optional = [key for key, tensor in endpoints.inputs.items() if tensor in endpoints.optional]
    return GraphSummary(
        input_infos, output_infos, endpoints.inputs, endpoints.outputs, optional, flags, parser.find_unsupported()
    )
