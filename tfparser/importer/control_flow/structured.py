"""Adds If, Case and While layers for TensorFlow 1 and 2 control flow, and carries the variables that they assign."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field

from ...network.graph.ir import Slot
from ...network.graph.tensor_list import erase_sizes, join_infos
from ...network.layers.control_flow.structured import Case, While, create_failing_network
from ...network.layers.math.broadcasting import ToBool
from ...network.support.errors import Error, require
from ..scope import Scope, Value, get_handle, unwrap_values

type LoopFunction = Callable[[Scope, Sequence[Value]], Sequence[Value]]
"""Converts a loop's condition or body in a scope, with the loop's values as arguments."""


def add_branches(
    scope: Scope,
    kind: type[Case],
    selector: Slot,
    branches: Sequence[Scope],
    results: Sequence[Sequence[Value] | Error],
) -> list[Value]:
    """Add a `kind` layer for the scopes `branches`. A branch whose `results` hold an Error fails only when taken."""
    valid_results = [values for values in results if not isinstance(values, Error)]
    if not valid_results:
        raise results[0]  # type: ignore[misc]
    require(len(set(map(len, valid_results))) == 1, "the branches must return the same number of results")
    # A result that no branch can compute, such as one kept only for gradients, stays a deferred Error.
    outputs = list(valid_results[0])
    valid_indices = [
        index for index, column in enumerate(zip(*valid_results)) if any(isinstance(value, Slot) for value in column)
    ]
    assigned = list(dict.fromkeys(name for branch in branches for name in branch.variables))
    closures = []
    for branch, values in zip(branches, results):
        try:
            slots = unwrap_values([values] if isinstance(values, Error) else [values[index] for index in valid_indices])
            closures.append(branch.build_closure([*slots, *map(branch.read_variable, assigned)]))
        except Error as error:
            closures.append(create_failing_network(error))
        branch.variables.clear()
    layer_outputs = kind.add(scope, selector, closures)
    for index, slot in zip(valid_indices, layer_outputs):
        outputs[index] = slot
    for variable, slot in zip(assigned, layer_outputs[len(valid_indices) :]):
        scope.write_variable(variable, slot)
    return outputs


@dataclass
class _LoopState:
    assigned: list[str] = field(default_factory=list)
    unranked: set[int | str] = field(default_factory=set)
    """The values and variables whose rank may change."""


def add_loop(
    scope: Scope,
    name: str,
    initial_values: Sequence[Value],
    invariant_indices: Collection[int],
    *,
    condition: LoopFunction,
    body: LoopFunction,
) -> list[Value]:
    """Add a While layer, and return the final values.

    The body is converted for dynamic sizes, which the layer then refines. It is converted again if it assigns variables
    or changes ranks. Both facts are cached under `name`, or nested loops would multiply the conversion attempts.
    A value that cannot be computed, such as one kept only for gradients, is not carried and fails only its consumers.
    """
    state: _LoopState = scope.context.loop_states.setdefault(name, _LoopState())
    state.assigned = list(filter(scope.is_visible, state.assigned))
    initial_values = list(initial_values)

    def create_iteration_scope() -> tuple[dict[int | str, Slot], Scope, list[Value]]:
        initial_slots: dict[int | str, Slot] = {
            index: value
            for index, value in enumerate(initial_values)
            if isinstance(value, Slot) and index not in invariant_indices and not get_handle(value)
        }
        initial_slots |= {variable: scope.read_variable(variable) for variable in state.assigned}
        child_scope = scope.create_child_scope()
        arguments = {
            key: child_scope.add_argument(erase_sizes(slot.info, keep_rank=key not in state.unranked))
            for key, slot in initial_slots.items()
        }
        child_scope.variables = {variable: arguments[variable] for variable in state.assigned}
        return (
            initial_slots,
            child_scope,
            [arguments.get(index) or child_scope.capture_value(value) for index, value in enumerate(initial_values)],
        )

    while True:
        initial_slots, body_scope, values = create_iteration_scope()
        results = body(body_scope, values)
        require(
            len(results) == len(initial_values),
            f"the loop's body takes {len(initial_values)} values, but returns {len(results)}",
        )
        pairs = dict(enumerate(zip(results, values)))
        failed = [i for i, (result, value) in pairs.items() if isinstance(result, Error) and isinstance(value, Slot)]
        if failed:
            for index in failed:
                initial_values[index] = results[index]
            continue
        require(
            all(get_handle(result) == get_handle(value) for result, value in pairs.values() if isinstance(value, Slot)),
            "a loop that changes which variable a handle refers to is not supported",
        )
        next_slots = unwrap_values(
            [results[key] if isinstance(key, int) else body_scope.variables[key] for key in initial_slots]
        )
        rank_changes = {
            key
            for key, argument, next_slot in zip(initial_slots, body_scope.arguments, next_slots)
            if join_infos(argument.info, next_slot.info.without_value()) != argument.info
        }
        if not rank_changes and len(body_scope.variables) == len(state.assigned):
            break
        state.unranked |= rank_changes
        state.assigned = list(body_scope.variables)

    _, condition_scope, values = create_iteration_scope()
    initial_variables = dict(condition_scope.variables)
    condition_results = unwrap_values(condition(condition_scope, values))
    require(len(condition_results) == 1, f"a loop's condition must return one result, not {len(condition_results)}")
    require(
        condition_scope.variables == initial_variables, "a loop's condition that assigns a variable is not supported"
    )
    predicate = condition_scope.add(ToBool(), condition_results[0])
    closures = condition_scope.build_closure([predicate]), body_scope.build_closure(next_slots)
    final_slots = dict(zip(initial_slots, While.add(scope, list(initial_slots.values()), *closures)))
    for variable in state.assigned:
        if final_slots[variable] != initial_slots[variable]:
            scope.write_variable(variable, final_slots[variable])
    return [final_slots.get(index, slot) for index, slot in enumerate(initial_values)]
