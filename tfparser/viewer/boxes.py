"""Creates the boxes that the page draws: a network's layers, or the nodes of a graph that cannot be converted."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal

from ..formats.nodes import Graph
from ..network.graph.ir import Layer, Network
from ..network.graph.run_context import StepTime
from ..network.graph.source_ops import Constant, Input
from ..network.graph.tensor_info import TensorInfo

type Category = Literal["layer", "input", "output", "unsupported"]


@dataclass
class Box:
    name: str
    kind: str
    category: Category = "layer"
    inputs: list[tuple[int, str]] = field(default_factory=list)
    """For each input, the index of the producer's box and the tensor's type."""
    properties: list[tuple[str, str]] = field(default_factory=list)
    seconds: float | None = None


def create_network_boxes(network: Network, steps: Iterable[StepTime] = ()) -> list[Box]:
    """A constant has no box: it is listed among the properties of each consumer."""
    boxes: list[Box] = []
    box_indices = _add_layers(network, boxes, "")
    for name, slot in network.outputs.items():
        inputs = [(box_indices[slot.layer], str(slot.info))] if slot.layer in box_indices else []
        boxes.append(Box(name, "Output", "output", inputs, [("type", str(slot.info))]))
    _add_step_times(boxes, steps)
    return boxes


def _add_layers(network: Network, boxes: list[Box], parent_name: str) -> dict[Layer, int]:
    """Append the layers of `network` to `boxes`, and return their indices. `parent_name` names a control-flow op."""
    box_indices: dict[Layer, int] = {}
    for layer in network.layers:
        descriptor = layer.descriptor
        if isinstance(descriptor, Constant):
            continue
        kind = type(descriptor).__name__
        box = Box(
            layer.origin.name or kind, getattr(descriptor, "function", kind), properties=[("op", layer.origin.op)]
        )
        if isinstance(descriptor, Input):
            box.name, box.category = (
                (f"{parent_name}/{descriptor.name}", "layer") if parent_name else (descriptor.name, "input")
            )
        box.properties += [("type", str(info)) for info in layer.infos]
        box.properties += [
            (name, str(value)[:200]) for name, value in vars(descriptor).items() if _is_displayed_field(value)
        ]
        for slot in layer.inputs:
            if slot.layer in box_indices:
                box.inputs.append((box_indices[slot.layer], str(slot.info)))
            else:
                box.properties.append(("constant", _format_constant(slot.info)))
        for subgraph in descriptor.networks:
            subgraph_indices = _add_layers(subgraph, boxes, box.name)
            box.inputs += [
                (subgraph_indices[slot.layer], str(slot.info))
                for slot in subgraph.outputs.values()
                if slot.layer in subgraph_indices
            ]
        box_indices[layer] = len(boxes)
        boxes.append(box)
    return box_indices


def _is_displayed_field(value: object) -> bool:
    first = value[0] if isinstance(value, tuple) and value else value
    return not isinstance(first, Network | TensorInfo)


def _format_constant(info: TensorInfo) -> str:
    is_small = info.value is not None and info.value.size <= 8 and info.dtype.kind != "O"
    return f"{info} {info.value}" if is_small else str(info)


def _add_step_times(boxes: list[Box], steps: Iterable[StepTime]) -> None:
    """The time of a fused kernel is attributed to its layer with the highest FLOP count."""
    seconds: dict[str, float] = {}
    kernels: dict[str, str] = {}
    for step in steps:
        if step.layers:
            anchor_name = max(step.layers, key=lambda layer: layer.flop_count).origin.name
            seconds[anchor_name] = seconds.get(anchor_name, 0) + step.seconds
            kernels |= dict.fromkeys(step.nodes, f"{step.kernel} ({step.backend})")
    for box in boxes:
        if box.category == "layer" and box.name in kernels:
            box.properties.append(("kernel", kernels[box.name]))
            box.seconds = seconds.pop(box.name, None)


def create_graph_boxes(graph: Graph, inputs: Mapping[str, str], unsupported: Collection[str]) -> list[Box]:
    """`inputs` holds the type of each fed node. The types of the other tensors are unknown."""
    nodes = [node for node in graph.nodes if node.op != "Const" or node.name in inputs]
    box_indices = {node.name: index for index, node in enumerate(nodes)}
    boxes = []
    for node in nodes:
        producers = Counter(tensor.partition(":")[0] for tensor in node.inputs)
        box_inputs = [(box_indices[name], inputs.get(name, "")) for name in producers if name in box_indices]
        category: Category = "input" if node.name in inputs else "unsupported" if node.op in unsupported else "layer"
        properties = [("constant", name) for name in producers if name not in box_indices]
        boxes.append(Box(node.name, node.op, category, box_inputs, properties))
    return boxes
