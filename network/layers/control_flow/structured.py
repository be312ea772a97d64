"""Structured control flow: branch and loop layers, which contain subgraphs."""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, reduce
from itertools import accumulate, count, pairwise
from typing import Any, ClassVar

import numpy as np

from ...frozen import frozen
from ...graph.dtypes import BOOL, Array
from ...graph.ir import Compiler, Descriptor, Network, Slot
from ...graph.symbolic import get_active_binding
from ...graph.tensor_info import TensorInfo, are_shapes_compatible
from ...graph.tensor_list import erase_sizes, join_infos
from ...support.errors import Error, LimitError, NodeError, require
from ...support.forking import pending_forks, yield_to_fork
from ...support.limits import check_limit
from ..builder import Builder
from ..subgraph import Closure, SubgraphBuilder, get_input_infos, get_output_infos, is_up_to_date, rebuild_closure

_MAX_REFINEMENT_ATTEMPTS = 4
_MAX_REFINED_LOOP_DEPTH = 3
"""Shape refinement rebuilds a loop's body several times, so a loop with a greater `loop_depth` is not refined."""


@frozen
class Fail(Descriptor):
    """Raise `message`. It replaces a branch or loop body that failed to build, deferring the error to run time."""

    message: str

    @property
    def has_effect(self) -> bool:
        return True

    def infer(self) -> tuple[()]:
        return ()

    def evaluate(self) -> None:
        raise NodeError(self.message)


def create_failing_network(error: Error, arguments: Iterable[TensorInfo] = ()) -> Closure:
    """Return a subgraph that takes `arguments`, has no outputs, and raises `error` when it runs."""
    if isinstance(error, LimitError):
        raise error
    get_active_binding().require_static_symbols()  # The message may hold the present sizes.
    builder = SubgraphBuilder()
    for info in arguments:
        builder.add_argument(info)
    builder.add_all(Fail(str(error)))
    return builder.build_closure(())


def get_failure(network: Network) -> Fail | None:
    descriptor = network.layers[-1].descriptor if network.layers else None
    return descriptor if isinstance(descriptor, Fail) else None


def inline_branch(builder: Builder, network: Network, inputs: Sequence[Slot]) -> list[Slot]:
    """Inline `network`, which is known to execute. Raise its deferred error, if it has one."""
    if failure := get_failure(network):
        failure.evaluate()
    return list(builder.inline(network, inputs).values())


def _rebuild_or_defer_error(closure: Closure, arguments: Sequence[TensorInfo] = ()) -> Closure:
    try:
        return rebuild_closure(closure, arguments)
    except Error as error:
        return create_failing_network(error, arguments)


@frozen
class ControlFlowOp(Descriptor):
    is_foldable: ClassVar[bool] = False

    @cached_property
    def loop_depth(self) -> int:
        """The nesting depth of While loops, including this layer."""
        descriptors = (layer.descriptor for network in self.networks for layer in network.layers)
        depths = (descriptor.loop_depth for descriptor in descriptors if isinstance(descriptor, ControlFlowOp))
        return max(depths, default=0) + isinstance(self, While)


@frozen
class Case(ControlFlowOp):
    """Run `branches[selector]`, or the last branch if `selector` is out of range.

    The inputs are (selector, *inputs of branch 0, *inputs of branch 1, ...).
    """

    branches: tuple[Network, ...]

    selector_kinds: ClassVar[str] = "iu"

    @classmethod
    def add(cls, builder: Builder, selector: Slot, branches: Sequence[Closure]) -> tuple[Slot, ...]:
        descriptor = cls(tuple([branch.network for branch in branches]))
        return builder.add_all(descriptor, selector, *[slot for branch in branches for slot in branch.captured])

    @classmethod
    def select_branch(cls, selector: Array, branch_count: int) -> int:
        index = int(selector.item())
        return index if 0 <= index < branch_count else branch_count - 1

    @property
    def networks(self) -> tuple[Network, ...]:
        return self.branches

    @cached_property
    def _input_slices(self) -> list[slice]:
        offsets = accumulate([len(branch.inputs) for branch in self.branches], initial=0)
        return [slice(start, stop) for start, stop in pairwise(offsets)]

    def infer(self, selector: TensorInfo, *inputs: TensorInfo) -> list[TensorInfo]:
        if selector.dtype.kind not in self.selector_kinds or selector.size not in (None, 1):
            raise Error(f"a value of type {selector} cannot select a branch")
        require(self.branches, "there must be at least one branch")
        if len(inputs) != (expected_count := self._input_slices[-1].stop):
            raise Error(f"the branches expect {expected_count} inputs in total, but got {len(inputs)}")
        branch_outputs = [get_output_infos(branch) for branch in self.branches if not get_failure(branch)]
        if not branch_outputs:
            inline_branch(Builder(), self.branches[0], ())
        if len(output_counts := set(map(len, branch_outputs))) != 1:
            raise Error(f"the branches must have the same number of outputs, but have {sorted(output_counts)}")
        return [reduce(join_infos, infos) for infos in zip(*branch_outputs)]

    def simplify(self, builder: Builder, selector: Slot, *inputs: Slot) -> Sequence[Slot] | None:
        branches = [
            Closure(branch, inputs[input_slice]) for branch, input_slice in zip(self.branches, self._input_slices)
        ]
        if selector.info.value is not None:
            return inline_branch(builder, *branches[self.select_branch(selector.info.value, len(branches))])
        if all(map(is_up_to_date, branches)):
            return None
        branches = [branch if is_up_to_date(branch) else _rebuild_or_defer_error(branch) for branch in branches]
        return self.add(builder, selector, branches)

    def prepare(self, compile: Compiler) -> Callable[..., Any]:
        programs, input_slices = [compile(branch) for branch in self.branches], self._input_slices

        def run_branch(selector: Array, *inputs: Any) -> Any:
            index = self.select_branch(selector, len(programs))
            return programs[index](*inputs[input_slices[index]])

        return run_branch


@frozen
class If(Case):
    """A Case with a boolean selector: `branches` is (else branch, then branch)."""

    selector_kinds: ClassVar[str] = "b"


@frozen
class While(ControlFlowOp):
    """Run `body` while `condition` is true.

    The inputs are (*initial loop-carried values, *invariants of the condition, *invariants of the body). Each subgraph
    takes the carried values and then its own invariants. `body` returns the next carried values.
    """

    condition: Network
    body: Network
    carried_count: int

    @staticmethod
    def add(builder: Builder, initial_values: Sequence[Slot], condition: Closure, body: Closure) -> tuple[Slot, ...]:
        descriptor = While(condition.network, body.network, len(initial_values))
        return builder.add_all(descriptor, *initial_values, *condition.captured, *body.captured)

    @property
    def networks(self) -> tuple[Network, ...]:
        return self.condition, self.body

    def split_inputs(self, inputs: Sequence[Slot]) -> tuple[Sequence[Slot], Closure, Closure]:
        """Return the initial carried values, the condition's closure and the body's closure."""
        body_offset = len(self.condition.inputs)
        condition = Closure(self.condition, tuple(inputs[self.carried_count : body_offset]))
        return inputs[: self.carried_count], condition, Closure(self.body, tuple(inputs[body_offset:]))

    def infer(self, *inputs: TensorInfo) -> list[TensorInfo]:
        input_counts = len(self.condition.inputs), len(self.body.inputs)
        if not (0 <= self.carried_count <= min(input_counts) and len(inputs) == sum(input_counts) - self.carried_count):
            raise Error(
                f"a loop with {len(inputs)} inputs and {self.carried_count} carried values does not match "
                f"a condition with {input_counts[0]} inputs and a body with {input_counts[1]}"
            )
        if not get_failure(self.body) and len(self.body.outputs) != self.carried_count:
            raise Error(
                f"the loop's body takes {self.carried_count} carried values, but returns {len(self.body.outputs)}"
            )
        condition_outputs = get_output_infos(self.condition)
        require(
            len(condition_outputs) == 1
            and condition_outputs[0].dtype == BOOL
            and are_shapes_compatible(condition_outputs[0].shape, ()),
            "a loop's condition must return one boolean scalar",
        )
        return get_input_infos(self.body)[: self.carried_count]

    def simplify(self, builder: Builder, *inputs: Slot) -> Sequence[Slot] | None:
        initial_values, condition, body = self.split_inputs(inputs)
        if any(_compute_invariant_mask(self.body, self.carried_count)):
            return self._extract_invariants(builder, initial_values, condition, body)
        initial_types = tuple([slot.info.without_value() for slot in initial_values])
        is_current = is_up_to_date(condition) and is_up_to_date(body)
        if is_current and initial_types in self._converged_types:
            return None
        infos, refined_body = self._refine_carried_types(initial_types, body)
        if is_current and all(get_input_infos(network)[: self.carried_count] == infos for network in self.networks):
            self._converged_types.add(initial_types)
            return None
        condition = rebuild_closure(condition, infos)
        loop = While(condition.network, refined_body.network, self.carried_count)
        loop._converged_types.add(initial_types)
        return builder.add_all(loop, *initial_values, *condition.captured, *refined_body.captured)

    def prepare(self, compile: Compiler) -> Callable[..., Any]:
        condition, body = compile(self.condition), compile(self.body)
        carried_count, body_offset = self.carried_count, len(self.condition.inputs)

        def run_loop(*inputs: Any) -> Any:
            values: Sequence[Any] = inputs[:carried_count]
            condition_invariants, body_invariants = inputs[carried_count:body_offset], inputs[body_offset:]
            while condition(*values, *condition_invariants)[0]:
                if pending_forks:
                    yield_to_fork()
                values = body(*values, *body_invariants)
            return values

        return run_loop

    @cached_property
    def _converged_types(self) -> set[tuple[TensorInfo, ...]]:
        """The types of initial values for which shape refinement of the subgraphs is known to have converged."""
        return set()

    def _refine_carried_types(
        self, initial_types: Sequence[TensorInfo], body: Closure
    ) -> tuple[list[TensorInfo], Closure]:
        """Return the types that the carried values have in every iteration, and `body` rebuilt for those types."""
        infos, current_infos = list(initial_types), get_input_infos(self.body)[: self.carried_count]
        if self.loop_depth > _MAX_REFINED_LOOP_DEPTH:
            infos = list(map(join_infos, infos, current_infos))
        for attempt in count(1):
            refined_body = (
                body if infos == current_infos and is_up_to_date(body) else _rebuild_or_defer_error(body, infos)
            )
            if get_failure(refined_body.network):
                return infos, refined_body
            joined_infos = list(map(join_infos, infos, get_output_infos(refined_body.network)))
            if joined_infos == infos:
                return infos, refined_body
            infos = joined_infos
            if attempt >= _MAX_REFINEMENT_ATTEMPTS:
                infos = [erase_sizes(info, keep_rank=False) for info in infos]
        raise AssertionError

    def _extract_invariants(
        self, builder: Builder, initial_values: Sequence[Slot], condition: Closure, body: Closure
    ) -> list[Slot]:
        """Convert the carried values that `body` returns unmodified to loop invariants."""
        mask = _compute_invariant_mask(self.body, self.carried_count)
        variant_indices = [index for index, is_invariant in enumerate(mask) if not is_invariant]
        infos = get_input_infos(self.body)

        def rebuild_subgraph(closure: Closure, output_indices: Iterable[int]) -> Closure:
            subgraph = SubgraphBuilder()
            arguments = {index: subgraph.add_argument(infos[index]) for index in variant_indices}
            values = [arguments.get(index) or subgraph.capture(slot) for index, slot in enumerate(initial_values)]
            try:
                outputs = inline_branch(subgraph, closure.network, [*values, *map(subgraph.capture, closure.captured)])
            except Error as error:
                if closure is condition:
                    raise
                return create_failing_network(error, [infos[index] for index in variant_indices])
            return subgraph.build_closure([outputs[index] for index in output_indices])

        carried = [initial_values[index] for index in variant_indices]
        loop_outputs = self.add(
            builder, carried, rebuild_subgraph(condition, [0]), rebuild_subgraph(body, variant_indices)
        )
        final_values = dict(zip(variant_indices, loop_outputs))
        return [final_values.get(index, slot) for index, slot in enumerate(initial_values)]


def _compute_invariant_mask(body: Network, carried_count: int) -> list[bool]:
    """Return, for each carried value, whether `body` returns it unmodified."""
    arguments = list(body.inputs.values())[:carried_count]
    return [output == argument for output, argument in zip(body.outputs.values(), arguments)]


@frozen
class Scan(ControlFlowOp):
    """Run `body` for `trip_count` iterations, with static shapes.

    The layer maps (*initial carried values, *scanned tensors, *invariants) to (*final carried values, *stacked rows).
    `body` maps (*carried values, *one row of each scanned tensor, *invariants) to (*next carried values, *rows).
    """

    body: Network
    carried_count: int
    scanned_count: int
    trip_count: int

    @property
    def networks(self) -> tuple[Network, ...]:
        return (self.body,)

    def infer(self, *inputs: TensorInfo) -> list[TensorInfo]:
        input_infos, output_infos = get_input_infos(self.body), get_output_infos(self.body)
        argument_count = self.carried_count + self.scanned_count
        if min(self.carried_count, self.scanned_count, self.trip_count - 1) < 0 or argument_count > len(input_infos):
            raise Error(
                f"carried_count {self.carried_count}, scanned_count {self.scanned_count} and "
                f"trip_count {self.trip_count} are invalid for a body with {len(input_infos)} inputs"
            )
        require(all(layer.is_static for layer in self.body.layers), "all shapes in a scan must be static")
        require(
            output_infos[: self.carried_count] == input_infos[: self.carried_count],
            "the carried values must keep their shapes",
        )
        scanned = slice(self.carried_count, argument_count)
        input_infos[scanned] = map(self._infer_stacked_info, input_infos[scanned])
        if len(inputs) != len(input_infos):
            raise Error(f"Scan has {len(inputs)} inputs; the body expects {len(input_infos)}")
        for index, (actual, expected) in enumerate(zip(inputs, input_infos)):
            if actual != expected:
                raise Error(f"Scan input {index} has type {actual}; the body expects {expected}")
        return [*output_infos[: self.carried_count], *map(self._infer_stacked_info, output_infos[self.carried_count :])]

    def simplify(self, builder: Builder, *inputs: Slot) -> Sequence[Slot] | None:
        argument_count = self.carried_count + self.scanned_count
        body = Closure(self.body, inputs[argument_count:])
        if is_up_to_date(body):
            return None
        body = rebuild_closure(body, get_input_infos(self.body)[:argument_count])
        scan = Scan(body.network, self.carried_count, self.scanned_count, self.trip_count)
        return builder.add_all(scan, *inputs[:argument_count], *body.captured)

    def prepare(self, compile: Compiler) -> Callable[..., Any]:
        body, carried_count = compile(self.body), self.carried_count
        argument_count = carried_count + self.scanned_count
        infos = [self._infer_stacked_info(info) for info in get_output_infos(self.body)[carried_count:]]

        def run_loop(*inputs: Array) -> Any:
            values: Sequence[Array] = inputs[:carried_count]
            scanned, invariants = inputs[carried_count:argument_count], inputs[argument_count:]
            stacks = [np.empty(info.sizes, info.dtype) for info in infos]
            for iteration in range(self.trip_count):
                results = body(*values, *[tensor[iteration, ...] for tensor in scanned], *invariants)
                values = results[:carried_count]
                for stack, row in zip(stacks, results[carried_count:]):
                    stack[iteration, ...] = row
            return [*values, *stacks]

        return run_loop

    def count_flops(self, output: TensorInfo, *inputs: TensorInfo) -> int:
        return self.trip_count * sum(layer.flop_count for layer in self.body.layers)

    def _infer_stacked_info(self, row: TensorInfo) -> TensorInfo:
        info = row.with_shape((self.trip_count, *row.sizes))
        check_limit("tensor_bytes", info.nbytes, "a stacked loop output")
        return info
