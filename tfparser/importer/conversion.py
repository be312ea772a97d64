"""The conversion driver: visits the required nodes in topological order, and calls the handler of each."""

from collections.abc import Mapping, Sequence
from functools import partial

from ..formats.nodes import Node
from ..network.graph.ir import Origin, Slot
from ..network.support.errors import Error, LimitError
from .aliases import LoopAliases, create_aliases
from .control_flow.branching import BranchConverter
from .control_flow.frames import MERGES, SWITCHES, Frame
from .control_flow.structured import add_loop
from .grappler import is_computed_at_runtime, mark_runtime_constant
from .registry import find_handler
from .scope import Handle, Scope, Value, get_handle
from .support import create_missing_handler_error
from .traversal import GraphCut, Nodes, create_missing_output_error, get_node_name, get_output_index

_BRANCH_OPS = frozenset((*SWITCHES, *MERGES))
_LOOP_OPS = ("While", "StatelessWhile")
_LOWERABLE_OPS = frozenset(("If", "StatelessIf", "Case", "StatelessCase", *_LOOP_OPS))
_SCATTER_OPS = [f"Scatter{nd}{update}" for nd in ("", "Nd") for update in ("Update", "Add", "Sub")]
_CALL_OPS = ("PartitionedCall", "StatefulPartitionedCall")
_REFERENCE_FORWARDING_OPS = ("RefIdentity", "RefNextIteration", "RefExit")
_REFERENCE_INPUT_OPS = frozenset(
    (*_REFERENCE_FORWARDING_OPS, *SWITCHES, "Assign", "AssignAdd", "AssignSub", *_SCATTER_OPS, "IsVariableInitialized")
)


def convert_nodes(
    scope: Scope, nodes: Nodes, provided: Mapping[str, Value], tensors: Sequence[str], controls: Sequence[str] = ()
) -> list[Value]:
    """Add the layers that `tensors` and the nodes `controls` require, and return the values of `tensors`."""
    return list(map(scope.resolve_value, _convert_keeping_references(scope, nodes, provided, tensors, controls)))


def _convert_keeping_references(
    scope: Scope, nodes: Nodes, provided: Mapping[str, Value], tensors: Sequence[str], controls: Sequence[str] = ()
) -> list[Value]:
    cut = GraphCut(nodes, provided)
    order = cut.sort_topologically(tensors, controls)
    scope.context.count_nodes(len(order))
    if not _BRANCH_OPS.isdisjoint([node.op for node in order]):
        return BranchConverter(scope, cut, provided, partial(convert_node, nodes)).convert(order, tensors, controls)

    values = dict(provided)
    results: dict[str, Sequence[Value] | Error] = {}

    def get_value(tensor: str) -> Value:
        return values.get(tensor) or _select_output(
            nodes[get_node_name(tensor)], results[get_node_name(tensor)], tensor
        )

    def find_first_error(names: Sequence[str]) -> Error | None:
        return next((result for name in names if isinstance(result := results.get(name), Error)), None)

    for node in order:
        control_error = find_first_error(node.controls) if node.controls else None
        results[node.name] = result = control_error or convert_node(
            nodes, scope, node, list(map(get_value, node.inputs))
        )
        if not isinstance(result, Error) and result:
            values.setdefault(node.name, result[0])
    if control_error := find_first_error(controls):
        raise control_error
    requested_nodes = map(get_node_name, tensors)
    scope.all_outputs = {
        name: list(map(scope.resolve_value, outputs))
        for name in requested_nodes
        if isinstance(outputs := results.get(name), list | tuple)
    }
    return list(map(get_value, tensors))


def _select_output(node: Node, result: Sequence[Value] | Error, tensor: str) -> Value:
    if isinstance(result, Error):
        return result
    index = get_output_index(tensor)
    return result[index] if index < len(result) else create_missing_output_error(node, len(result), index)


def convert_node(nodes: Nodes, scope: Scope, node: Node, inputs: list[Value]) -> Sequence[Value] | Error:
    """Return the outputs of `node`, or its deferred Error."""
    references: list[Handle | None] = []
    if scope.context.has_references and not (
        isinstance(node, Frame) or node.op in _CALL_OPS or node.op in scope.context.library
    ):
        reference_count = _has_reference_input(nodes, node)
        references = [handle if handle and handle.is_reference else None for handle in map(get_handle, inputs)]
        references[:reference_count] = [None] * reference_count
        values = list(map(scope.resolve_value, inputs[reference_count:]))
        if node.op == "Identity" and any(references) and isinstance(values[0], Error):
            return inputs  # The variable may be assigned before the output is consumed.
        inputs[reference_count:] = values
    if node.op == "Assert":
        inputs[1:] = [value for value in inputs[1:] if isinstance(value, Slot)]
    for value in () if node.op in _LOOP_OPS else inputs:
        if isinstance(value, Error):
            return value
    slots: list[Slot] = inputs  # type: ignore[assignment]
    try:
        if isinstance(node, Frame):
            with scope.use_origin(Origin(node.loop_cond.name, node.op)):
                return _convert_frame(scope, nodes, node, inputs)
        if node.op in scope.context.library:
            return inline_call(scope, node.op, slots)
        if (handler := find_handler(node.op)) is None:
            return create_missing_handler_error(node)
        if node.op in _LOWERABLE_OPS and node.attrs.get("_lower_using_switch_merge"):
            scope.context.lowered_functions.update(scope.context.library.iterate_callees(node))
        outputs = handler(scope, node, slots)
        if is_computed_at_runtime(node.op, slots, scope.context.has_shape_overrides):
            outputs = tuple([mark_runtime_constant(scope, x) if isinstance(x, Slot) else x for x in outputs])
        if not any(references):
            return outputs
        return create_aliases(scope, node, references, slots, outputs, handler)
    except LimitError:
        raise
    except Error as error:
        return Origin(node.name.removeprefix("^"), node.op).annotate_error(error)


def _has_reference_input(nodes: Nodes, node: Node) -> bool:
    """Return whether the first input of `node` stays a reference, rather than being read."""
    if node.op == "Identity" and node.inputs:
        # TensorFlow's optimizer removes an Identity unless it reads a variable node directly.
        producer = nodes.get(node.inputs[0])
        return producer is None or producer.op not in ("Variable", "VariableV2")
    return node.op in _REFERENCE_INPUT_OPS


def inline_call(scope: Scope, function: str, arguments: Sequence[Value]) -> list[Value]:
    """Inline the library function `function`. A result may be an alias of a reference among `arguments`."""
    body = scope.context.library.get_body(function)
    if len(arguments) != len(body.arguments):
        raise Error(
            f"the function {function!r} takes {len(body.arguments)} arguments, but is called with {len(arguments)}"
        )
    controls = body.controls if function in scope.context.lowered_functions else body.controls + body.effects
    return _convert_keeping_references(scope, body.nodes, dict(zip(body.arguments, arguments)), body.results, controls)


def _convert_frame(scope: Scope, nodes: Nodes, frame: Frame, inputs: list[Value]) -> list[Value]:
    carried_count = len(frame.next_iteration)
    invariant_indices = frame.find_invariants(nodes) | set(range(carried_count, len(inputs)))
    # A reference stays a reference if it is unchanged or carried by a RefMerge.
    by_value = {
        index: value
        for index, value in enumerate(inputs)
        if index not in invariant_indices and nodes[frame.arguments[index]].op != "RefMerge"
    }
    aliases = LoopAliases(scope, by_value)

    def pack_carried_values(inner_scope: Scope, values: Sequence[Value]) -> list[Value]:
        dereferenced = [
            inner_scope.resolve_value(value) if index in by_value else value for index, value in enumerate(values)
        ]
        return dereferenced + aliases.get_flags(inner_scope, values)

    def convert_tensors(
        tensors: Sequence[str], loop_cond_value: bool | None, inner_scope: Scope, values: Sequence[Value]
    ) -> list[Value]:
        provided = dict(zip(frame.arguments, aliases.apply_flags(inner_scope, values)))
        if loop_cond_value is not None:
            provided[frame.loop_cond.name] = inner_scope.constant(loop_cond_value)
        return _convert_keeping_references(inner_scope, nodes, provided, tensors)

    def convert_condition(inner_scope: Scope, values: Sequence[Value]) -> list[Value]:
        return list(map(inner_scope.resolve_value, convert_tensors([frame.loop_cond.name], None, inner_scope, values)))

    def convert_body(inner_scope: Scope, values: Sequence[Value]) -> list[Value]:
        return pack_carried_values(
            inner_scope,
            [*convert_tensors(frame.next_iteration, True, inner_scope, values), *values[carried_count : len(inputs)]],
        )

    final_values = add_loop(
        scope,
        frame.name,
        pack_carried_values(scope, inputs),
        invariant_indices,
        condition=convert_condition,
        body=convert_body,
    )
    return convert_tensors(frame.results, False, scope, final_values)
