"""Detects a graph's outputs, which no file marks: the unconsumed results that are not part of training."""

import re
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from ..formats.nodes import RESOURCE, VARIANT, Node
from .control_flow.frames import ENTERS, EXITS, MERGES, SWITCHES
from .support import INPUT_PIPELINE_OPS
from .traversal import find_consumers, find_downstream, get_node_name

PLACEHOLDERS = ("Placeholder", "PlaceholderV2")
SOURCES = frozenset((*PLACEHOLDERS, "PlaceholderWithDefault", *INPUT_PIPELINE_OPS))

_OPTIMIZER_OP = re.compile(r"(Resource)?(Sparse)?Apply")
_TRAINING_OP = re.compile(
    r"(Resource)?(Sparse)?Apply|Assign|(Resource)?Scatter(Nd)?(Update|Add|Sub)|Save|Restore|MergeV2|ShardedFile"
    r"|.*Summary|.*Queue|.*Iterator|.*Dataset|InitializeTable|LookupTable(Import|Export|Insert)|.*IsInit|IsVariableInit"
    r"|(NoOp|Assert|PrintV2|WriteFile|CountUpTo|DestroyResourceOp|TensorArrayCloseV3|ControlTrigger)$"
)
_TRAINING_SCOPE = re.compile(r"(save|report_uninitialized_(variables|resources))(_\d+)?/|saver_filename$")
_GRADIENT_SCOPE = re.compile(r"(?:.*/)?(?:gradients|gradient_tape)(?:_\d+)?/(?:(.*?)_grad(?:_\d+)?/)?")
_UPDATE_NAME = re.compile(r"AssignMovingAvg|/update_op(_\d+)?$")
_SHAPE_OPS = frozenset(("Shape", "ShapeN", "Size", "Rank", "TensorArraySizeV3"))
_FLOW_OPS = ("TensorArrayV3", "TensorArrayWriteV3", "TensorArrayScatterV3", "TensorArraySplitV3")
_AUXILIARY_OPS = frozenset((*SOURCES, *SWITCHES, *EXITS, *_SHAPE_OPS, *_FLOW_OPS, "Const"))
_UNNAMED_ARITHMETIC = re.compile(r".*/(strided_slice|ExpandDims|zeros|concat|stack|mul|add)(_\d+)?")


def find_outputs(nodes: Sequence[Node], inputs: Collection[str] | None, constants: Collection[str] = ()) -> list[Node]:
    """Return the output nodes in file order, for the tensors `inputs` (None for all) and the fixed `constants`."""
    consumers = find_consumers(nodes)
    sinks = [node for node in nodes if node.name not in consumers]
    if len(sinks) == 1 and not _is_training_node(sinks[0]):
        return sinks
    training, losses = _find_training_nodes(nodes, consumers)
    input_nodes = set(map(get_node_name, inputs or ()))
    sources = [node.name for node in nodes if node.op in SOURCES and not _TRAINING_SCOPE.match(node.name)]
    input_dependents = find_downstream(consumers, input_nodes or sources) - input_nodes
    value_dependents = find_downstream(
        consumers, input_nodes or sources, barriers={node.name for node in nodes if node.op in _SHAPE_OPS}
    )
    nested = _find_control_flow_bodies(nodes, consumers)
    results = [node for node in nodes if node.name not in training and node.name not in nested]
    # A control dependency from a training op, such as a training step's group, is not a use.
    data_producers = {get_node_name(tensor) for node in nodes for tensor in node.inputs}
    used = {
        get_node_name(name) for node in nodes if node.name not in training for name in (*node.inputs, *node.controls)
    }
    terminals = [node for node in results if node.name not in used]
    unconsumed = [node for node in terminals if node.name not in data_producers]

    def filter_output_candidates(candidates: list[Node]) -> list[Node]:
        return [
            node
            for node in candidates
            if node.name in input_dependents
            and node.op not in _AUXILIARY_OPS
            and not _is_auxiliary_result(node, node.name in value_dependents)
        ]

    nodes_by_name = {node.name: node for node in nodes}
    outputs = (
        [
            node
            for node in filter_output_candidates(unconsumed)
            if node.name not in losses and not _is_unused_control_flow_result(node, nodes_by_name, consumers)
        ]
        or filter_output_candidates(terminals)
        or [node for node in unconsumed if node.name in input_dependents]
        or [node for node in unconsumed if node.op not in ("Const", *SOURCES)]
        or unconsumed
    )
    if input_nodes:
        provided = input_nodes | set(map(get_node_name, constants))
        unfed_inputs = [
            node.name for node in nodes if node.op in (*PLACEHOLDERS, *INPUT_PIPELINE_OPS) and node.name not in provided
        ]
        uncomputable = find_downstream(consumers, unfed_inputs, barriers=provided)
        outputs = [node for node in outputs if node.name not in uncomputable] or outputs
    return outputs


def _is_training_node(node: Node) -> bool:
    return bool(_TRAINING_OP.match(node.op) or _TRAINING_SCOPE.match(node.name))


def _is_auxiliary_result(node: Node, depends_on_values: bool) -> bool:
    """Return whether `node` is a library's intermediate result: an unused size, a branch predicate or a handle."""
    dtype = node.attrs.get("T")
    is_handle = isinstance(dtype, np.dtype) and dtype in (RESOURCE, VARIANT)
    is_size = not depends_on_values and _UNNAMED_ARITHMETIC.fullmatch(node.name)
    return bool(is_handle or is_size or node.name.endswith("/pred_id"))


def _find_training_nodes(nodes: Sequence[Node], consumers: Mapping[str, list[Node]]) -> tuple[set[str], set[str]]:
    """Return the nodes that save, summarize, initialize or optimize, and the nodes that an optimizer differentiates."""
    training_ops = {op for op in {node.op for node in nodes} if _TRAINING_OP.match(op)}
    training = {node.name for node in nodes if node.op in training_ops or _TRAINING_SCOPE.match(node.name)}
    differentiated = set()
    if any(map(_OPTIMIZER_OP.match, training_ops)):
        gradients = {node.name: match for node in nodes if (match := _GRADIENT_SCOPE.match(node.name))}
        training |= find_downstream(consumers, gradients)
        differentiated = {match[1] for match in gradients.values()}
    # The value after an update of a resource variable is a read that waits for the update.
    training |= {
        node.name
        for node in nodes
        if _UPDATE_NAME.search(node.name)
        or (node.op in MERGES and node.name not in consumers and any(map(_UPDATE_NAME.search, node.inputs)))
        or (node.op == "ReadVariableOp" and node.name not in consumers)
    }
    return training, differentiated


def _find_control_flow_bodies(nodes: Sequence[Node], consumers: Mapping[str, list[Node]]) -> set[str]:
    """Return the names of the nodes inside loops and branches."""
    if not any(node.op in MERGES for node in nodes):
        return set()
    back_edges = {node.name for node in nodes if node.op.endswith("NextIteration")}
    loop_conds = {node.name for node in nodes if node.op == "LoopCond"}
    pending_counts = {
        node.name: sum(name not in back_edges for name in (*node.inputs, *node.controls)) for node in nodes
    }
    depths = dict.fromkeys(pending_counts, 0)
    ready = [node for node in nodes if not pending_counts[node.name]]
    for node in ready:
        is_entry = node.op in ENTERS or (node.op in SWITCHES and loop_conds.isdisjoint(node.inputs))
        is_exit = node.op in EXITS or (node.op in MERGES and back_edges.isdisjoint(node.inputs))
        depths[node.name] += is_entry - is_exit
        for consumer in () if node.name in back_edges else consumers.get(node.name, ()):
            depths[consumer.name] = max(depths[consumer.name], depths[node.name])
            pending_counts[consumer.name] -= 1
            if not pending_counts[consumer.name]:
                ready.append(consumer)
    return {name for name, depth in depths.items() if depth > 0}


def _is_unused_control_flow_result(
    node: Node, nodes_by_name: Mapping[str, Node], consumers: Mapping[str, list[Node]]
) -> bool:
    """Return whether `node` is an unused Identity that TensorFlow adds to every result of a loop or a branch."""
    producer = nodes_by_name.get(get_node_name(node.inputs[0])) if node.op == "Identity" and node.inputs else None
    if producer is None or not producer.op.endswith(("While", "If", "Case")):
        return False
    return node.name.startswith(f"{producer.name}/") and any(
        consumer.name in consumers or consumer.op != "Identity" for consumer in consumers[producer.name]
    )
