"""Recovers If and Case layers from Switch and Merge nodes, while converting the nodes between them.

Each output of a Switch belongs to the scope of one branch of a conditional, and any other node to the innermost scope
of its data and control inputs, which mirrors TensorFlow's deadness propagation. A Merge is deferred until no other node
can be converted, so that all independent Merges of a conditional become one layer.
"""

import heapq
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from ...formats.nodes import Node
from ...network.graph.dtypes import INT32
from ...network.graph.ir import Origin, Slot
from ...network.layers.control_flow.structured import Case, If
from ...network.support.errors import Error, LimitError
from ..aliases import MergedAlias, find_sources
from ..scope import Handle, Scope, Value, get_handle
from ..traversal import GraphCut, create_missing_output_error, create_node_error, get_node_name, get_output_index
from .frames import MERGES, SWITCHES, Frame
from .structured import add_branches


class ScopedValue(NamedTuple):
    scope: Scope
    value: Value | None = None
    """None for a control dependency, which has no value."""


type OptionalValue = ScopedValue | None
"""None is a dead tensor: one in a branch that is known not to be taken."""


@dataclass(eq=False)
class Conditional:
    scope: Scope
    kind: type[Case]
    selector: Slot
    branches: list[Scope]
    origin: Origin
    merges: dict[str, list[list[Value]]] = field(default_factory=dict)
    """For each output of each deferred Merge, its value in each branch."""
    pending_use_count: int = 0
    """The number of uses of the nodes in its branches by nodes that are not converted yet."""


class BranchConverter:
    def __init__(
        self,
        root_scope: Scope,
        cut: GraphCut,
        provided: Mapping[str, Value],
        convert_node: Callable[[Scope, Node, list[Value]], Sequence[Value] | Error],
    ) -> None:
        self._root_scope = root_scope
        self._cut = cut
        self._provided = provided
        self._convert_node = convert_node
        self._node_states: dict[str, OptionalValue] = {}
        """The scope of each converted node, with its deferred Error if it has one."""
        self._outputs: dict[str, Sequence[OptionalValue]] = {}
        self._conditionals: dict[Scope, dict[tuple[Slot, int], Conditional]] = defaultdict(dict)
        self._branch_owners: dict[Scope, tuple[Conditional, int]] = {}
        self._deferred: dict[Conditional, None] = {}
        self._completed: list[str] = []
        self._consumed: set[str] = set()
        self._merge_sources: dict[str, dict[Handle, Slot]] = {}
        """The references that each Merge may forward, with their values when it was converted."""

    def convert(self, order: Sequence[Node], tensors: Sequence[str], controls: Sequence[str]) -> list[Value]:
        """Return the values of `tensors`. A reference in the outermost scope is not dereferenced."""
        self._consumed = {*tensors, *(tensor for node in order for tensor in node.inputs)}
        for node in self._schedule_nodes(order):
            if node.op in MERGES:
                self._convert_merge(node)
            else:
                self._convert_in_scope(node)
        for name in controls:
            if (scoped := self._node_states.get(name)) and isinstance(scoped.value, Error):
                raise scoped.value
        results = []
        for tensor in tensors:
            dead_error = Error(f"{tensor!r} has no value, as it is in a branch that is not taken")
            scoped = self._get_tensor(tensor)
            is_outermost = scoped and scoped.scope is self._root_scope
            candidates = [scoped] if scoped and is_outermost else self._get_live_values([tensor])
            results.append(self._select_live_value(candidates, self._root_scope, dead_error))
        self._close_conditionals(self._root_scope)
        self._root_scope.all_outputs = {
            name: [self._root_scope.resolve_value(scoped.value) for scoped in outputs if scoped and scoped.value]
            for name in map(get_node_name, tensors)
            if (outputs := self._outputs.get(name))
            and all(scoped and scoped.scope is self._root_scope for scoped in outputs)
        }
        return results

    def _schedule_nodes(self, order: Sequence[Node]) -> Iterator[Node]:
        """Yield the nodes of `order`, postponing those that depend on a deferred Merge."""
        producers = [{producer.name for producer in self._cut.get_producers(node)} for node in order]
        pending_counts = list(map(len, producers))
        consumers: dict[str, list[int]] = defaultdict(list)
        for index, names in enumerate(producers):
            for name in names:
                consumers[name].append(index)
        ready = [index for index, count in enumerate(pending_counts) if not count]
        while ready or self._deferred:
            if ready:
                index = heapq.heappop(ready)
                node = order[index]
                yield node
                for name in producers[index]:
                    self._update_pending_uses(name, -1)
                self._update_pending_uses(node.name, len(consumers[node.name]))
                if not any(node.name in conditional.merges for conditional in self._deferred if node.op in MERGES):
                    self._completed.append(node.name)
            else:
                finished = next(
                    (conditional for conditional in self._deferred if not conditional.pending_use_count), None
                )
                self._close_conditional(
                    finished or max(self._deferred, key=lambda conditional: conditional.scope.depth)
                )
            while self._completed:
                self._create_merge_alias(name := self._completed.pop())
                for consumer in consumers[name]:
                    pending_counts[consumer] -= 1
                    if not pending_counts[consumer]:
                        heapq.heappush(ready, consumer)

    def _update_pending_uses(self, name: str, delta: int) -> None:
        scoped = self._node_states[name]
        scope = scoped.scope if scoped else self._root_scope
        while scope is not self._root_scope:
            conditional = self._branch_owners[scope][0]
            conditional.pending_use_count += delta
            scope = conditional.scope

    def _get_tensor(self, tensor: str) -> OptionalValue:
        if tensor in self._provided:
            return ScopedValue(self._root_scope, self._provided[tensor])
        name, index = get_node_name(tensor), get_output_index(tensor)
        if name not in self._outputs:
            return self._node_states[name]
        outputs = self._outputs[name]
        if index >= len(outputs):
            raise create_missing_output_error(self._cut.nodes[name], len(outputs), index)
        return outputs[index]

    def _convert_in_scope(self, node: Node) -> None:
        controls = [self._node_states[name] for name in node.controls if name in self._node_states]
        gathered = self._move_to_common_scope([*map(self._get_tensor, node.inputs), *controls], self._root_scope)
        if gathered is None:
            self._node_states[node.name] = None
            self._root_scope.context.dead_node_ids.add(id(node))
            return
        scope, values = gathered
        inputs = [value for value in values[: len(node.inputs)] if value is not None]
        control_error = next((value for value in values[len(node.inputs) :] if isinstance(value, Error)), None)
        if isinstance(node, Frame) or self._root_scope.context.library.has_effect(node):
            self._commit_writes(scope, tuple([handle.name for handle in map(get_handle, inputs) if handle]))
        if node.op in SWITCHES and not control_error and len(inputs) == 2 and isinstance(inputs[0], Error):
            # A deferred Error is raised only in a branch that consumes it.
            result = self._convert_node(scope, node, [inputs[1], inputs[1]])
            result = result if isinstance(result, Error) else [inputs[0]] * len(result)
        else:
            result = control_error or self._convert_node(scope, node, list(inputs))
        self._node_states[node.name] = ScopedValue(scope, result if isinstance(result, Error) else None)
        if isinstance(result, Error):
            return
        self._outputs[node.name] = outputs = [ScopedValue(scope, value) for value in result]
        if node.op in SWITCHES and isinstance(selector := scope.resolve_value(inputs[1]), Slot):
            origin = Origin(node.name, node.op)
            branches = [self._get_branch(scope, selector, len(outputs), index, origin) for index in range(len(outputs))]
            self._outputs[node.name] = [
                self._move_to_scope(x, branch) if branch else None for x, branch in zip(outputs, branches)
            ]

    def _commit_writes(self, scope: Scope, resources: tuple[str, ...]) -> None:
        """Close the conditionals beside `scope` that write `resources`; closing them later would undo its writes."""
        enclosing = None
        while resources:
            for conditional in list(self._conditionals[scope].values()):
                if conditional is not enclosing and self._has_pending_write(conditional, resources):
                    self._close_conditional(conditional)
            if scope is self._root_scope:
                break
            enclosing = self._branch_owners[scope][0]
            scope = enclosing.scope

    def _has_pending_write(self, conditional: Conditional, resources: tuple[str, ...]) -> bool:
        # The variables of a table are its name with a suffix.
        return any(
            any(variable in resources or variable.rpartition(":")[0] in resources for variable in branch.variables)
            or any(self._has_pending_write(inner, resources) for inner in self._conditionals[branch].values())
            for branch in conditional.branches
        )

    def _get_branch(
        self, scope: Scope, selector: Slot, branch_count: int, branch_index: int, origin: Origin
    ) -> Scope | None:
        """Return the scope in which `selector` selects `branch_index`, or None if it never does."""
        if selector.info.value is not None:
            return scope if Case.select_branch(selector.info.value, branch_count) == branch_index else None
        conditionals = self._conditionals[scope]
        if (selector, branch_count) not in conditionals:
            kind = If if selector.info.dtype.kind == "b" else Case
            conditionals[selector, branch_count] = conditional = Conditional(
                scope, kind, selector, [scope.create_child_scope() for _ in range(branch_count)], origin
            )
            for index, branch in enumerate(conditional.branches):
                self._branch_owners[branch] = conditional, index
                if kind is If:
                    branch.assume_value(selector, index)
        return conditionals[selector, branch_count].branches[branch_index]

    def _move_to_common_scope(
        self, scoped_values: Sequence[OptionalValue], scope: Scope
    ) -> tuple[Scope, list[Value | None]] | None:
        """Return the scope within `scope` in which all `scoped_values` are live, and their values in it."""
        live = [scoped for scoped in scoped_values if scoped]
        if len(live) < len(scoped_values):
            return None
        deepest = max((scoped.scope for scoped in live), key=lambda candidate: candidate.depth, default=scope)
        scope = deepest if deepest.is_within(scope) else scope
        moved = []
        for scoped in live:
            if (moved_value := self._move_to_scope(scoped, scope)) is None:
                return None
            moved.append(moved_value)
            scope = moved_value.scope
        return scope, [scope.resolve_slot(owner, value) if isinstance(value, Slot) else value for owner, value in moved]

    def _move_to_scope(self, scoped: ScopedValue, scope: Scope) -> OptionalValue:
        """Return `scoped` within `scope`. A value from an unrelated conditional is recomputed in a new one."""
        owner, value = scoped
        if scope.is_within(owner):
            return ScopedValue(scope, scope.resolve_slot(owner, value) if isinstance(value, Slot) else value)
        if owner.is_within(scope):
            return scoped
        self._root_scope.context.count_nodes(1)
        conditional, branch_index = self._branch_owners[owner]
        handle = get_handle(value) if value else None
        is_plain_handle = handle and not handle.alias and scope.is_visible(handle.name)
        closure = owner.build_closure(
            [value] if isinstance(value, Slot) and not is_plain_handle else [], include_effects=False
        )
        gathered = self._move_to_common_scope(
            [ScopedValue(conditional.scope, slot) for slot in (conditional.selector, *closure.captured)], scope
        )
        if gathered is None:
            return None
        scope, (selector, *captured) = gathered[0], [slot for slot in gathered[1] if isinstance(slot, Slot)]
        branch = self._get_branch(scope, selector, len(conditional.branches), branch_index, conditional.origin)
        if branch is None:
            return None
        copies = branch.inline(closure.network, [branch.resolve_slot(scope, slot) for slot in captured])
        return ScopedValue(branch, branch.add(handle) if handle else copies.get("0", value))

    def _get_live_values(self, tensors: Sequence[str]) -> list[ScopedValue]:
        scoped_values = filter(None, map(self._get_tensor, tensors))
        return [ScopedValue(scope, value and scope.resolve_value(value)) for scope, value in scoped_values]

    def _convert_merge(self, node: Node) -> None:
        if not node.inputs:
            raise create_node_error(node, "it has no inputs")
        columns = [self._get_live_values(node.inputs)]
        if f"{node.name}:1" in self._consumed:
            scoped_values = enumerate(map(self._get_tensor, node.inputs))
            columns.append(
                [ScopedValue(scoped.scope, scoped.scope.constant(i, INT32)) for i, scoped in scoped_values if scoped]
            )
        if len(columns[0]) < 2:
            self._node_states[node.name] = ScopedValue(columns[0][0].scope) if columns[0] else None
            if columns[0]:
                forwarded = next(filter(None, map(self._get_tensor, node.inputs)))
                self._outputs[node.name] = [forwarded, *(column[0] for column in columns[1:])]
            return
        scope = columns[0][0].scope
        while not all(scoped.scope.is_within(scope) for scoped in columns[0]):
            scope = self._branch_owners[scope][0].scope
        self._node_states[node.name] = ScopedValue(scope)
        if self._root_scope.context.has_references:
            columns += self._create_source_columns(node, scope)
        dead_error = create_node_error(node, "none of its inputs is in a branch that is taken")
        if any(scoped.scope is scope for scoped in columns[0]):
            self._outputs[node.name] = [
                ScopedValue(scope, self._select_live_value(column, scope, dead_error)) for column in columns
            ]
            return
        conditional = self._find_conditional(scope, columns[0][0].scope)
        conditional.merges[node.name] = [self._select_per_branch(column, conditional, dead_error) for column in columns]
        self._deferred[conditional] = None

    def _create_source_columns(self, merge: Node, scope: Scope) -> list[list[ScopedValue]]:
        """Return, for each reference that `merge` may forward, whether each of its inputs aliases that reference."""
        inputs = [
            (owner, find_sources(owner, value)) for owner, value in filter(None, map(self._get_tensor, merge.inputs))
        ]
        handles = [handle for _, sources in inputs for handle in sources]
        values = {
            handle: scope.resolve_value(scope.add(handle))
            for handle in handles
            if not handle.alias or scope.is_within(handle.alias.scope)
        }
        self._merge_sources[merge.name] = {handle: slot for handle, slot in values.items() if isinstance(slot, Slot)}
        return [
            [ScopedValue(owner, sources.get(handle) or owner.constant(False)) for owner, sources in inputs]
            for handle in self._merge_sources[merge.name]
        ]

    def _create_merge_alias(self, name: str) -> None:
        """If the node `name` is a Merge that may forward references, make its first output an alias of them."""
        if not (sources := self._merge_sources.pop(name, None)):
            return
        outputs = [scoped for scoped in self._outputs[name] if scoped]
        scope, value = outputs[0]
        for (handle, original), (_, condition) in zip(sources.items(), outputs[-len(sources) :]):
            if isinstance(value, Slot) and isinstance(condition, Slot):
                value = scope.add(replace(handle, alias=MergedAlias(scope, handle, original, condition, value)))
        self._outputs[name] = [ScopedValue(scope, value), *outputs[1 : -len(sources)]]

    def _find_conditional(self, scope: Scope, inner: Scope) -> Conditional:
        while (conditional := self._branch_owners[inner][0]).scope is not scope:
            inner = conditional.scope
        return conditional

    def _select_per_branch(
        self, candidates: Sequence[ScopedValue], conditional: Conditional, dead_error: Error
    ) -> list[Value]:
        values = []
        for branch in conditional.branches:
            unconditional = [scoped for scoped in candidates if scoped.scope is branch]
            moved = unconditional or [
                moved_value for scoped in candidates if (moved_value := self._move_to_scope(scoped, branch))
            ]
            values.append(self._select_live_value(moved, branch, dead_error))
        return values

    def _select_live_value(self, candidates: Sequence[ScopedValue], scope: Scope, dead_error: Error) -> Value:
        """Return the live value among `candidates`, which are within `scope`, as a value of `scope` itself."""
        unconditional = [scoped.value for scoped in candidates if scoped.scope is scope and scoped.value]
        if unconditional or not candidates:
            return next(
                (value for value in unconditional if isinstance(value, Error)),
                unconditional[0] if unconditional else dead_error,
            )
        conditional = self._find_conditional(scope, candidates[0].scope)
        return self._close_conditional(conditional, self._select_per_branch(candidates, conditional, dead_error))[0]

    def _close_conditional(self, conditional: Conditional, *extra_columns: list[Value]) -> Sequence[Value]:
        """Add the layer that computes `extra_columns`, the deferred Merges, and the branches' side effects so far."""
        for branch in conditional.branches:
            self._close_conditionals(branch)
        columns = [*extra_columns, *(column for columns in conditional.merges.values() for column in columns)]
        if not columns and not any(branch.variables or branch.has_effects for branch in conditional.branches):
            return []
        branch_results = [[column[index] for column in columns] for index in range(len(conditional.branches))]
        try:
            with conditional.scope.use_origin(conditional.origin):
                values = add_branches(
                    conditional.scope, conditional.kind, conditional.selector, conditional.branches, branch_results
                )
        except Error as error:
            if isinstance(error, LimitError) or not columns:
                raise
            values = [conditional.origin.annotate_error(error)] * len(columns)
        merged = iter(values[len(extra_columns) :])
        for name, outputs in conditional.merges.items():
            self._outputs[name] = [ScopedValue(conditional.scope, next(merged)) for _ in outputs]
            self._completed.append(name)
        conditional.merges = {}
        self._deferred.pop(conditional, None)
        return values

    def _close_conditionals(self, scope: Scope) -> None:
        for conditional in list(self._conditionals[scope].values()):
            self._close_conditional(conditional)
