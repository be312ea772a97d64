"""A loop over the rows of a tensor, for composite ops whose shapes may be dynamic."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np

from ...frozen import frozen
from ...graph.dtypes import Array
from ...graph.ir import Compiler, Descriptor, Network, Slot
from ...graph.tensor_info import TensorInfo, are_shapes_compatible
from ...support.errors import Error
from ...support.limits import check_limit
from ..builder import Builder
from ..common.parameters import check_min_rank
from ..subgraph import SubgraphBuilder, get_input_infos
from .structured import Scan


@frozen
class Recurrence(Descriptor):
    """Map (*initial states, sequence, *invariants) to the stacked values of each state after every iteration.

    `body` maps (*states, row, *invariants) to the next states. The layer simplifies to Scan once shapes are static.
    """

    body: Network

    is_foldable: ClassVar[bool] = False

    @property
    def networks(self) -> tuple[Network, ...]:
        return (self.body,)

    def infer(self, *inputs: TensorInfo) -> list[TensorInfo]:
        state_count, expected_infos = len(self.body.outputs), get_input_infos(self.body)
        if not state_count < len(inputs) == len(expected_infos):
            raise Error(
                f"a Recurrence with {state_count} states has {len(inputs)} inputs, and its body has "
                f"{len(expected_infos)}: both must take the states, one sequence and the same invariants"
            )
        states, sequence = inputs[:state_count], inputs[state_count]
        check_min_rank(sequence, 1, "the sequence")
        actual_infos = [*states, sequence.with_shape(sequence.shape and sequence.shape[1:]), *inputs[state_count + 1 :]]
        for index, (actual, expected) in enumerate(zip(actual_infos, expected_infos)):
            if actual.dtype != expected.dtype or not are_shapes_compatible(actual.shape, expected.shape):
                raise Error(f"Recurrence input {index} has type {actual}; the body expects {expected}")
        trip_count = sequence.shape[0] if sequence.shape else None
        return [state.with_shape(None if state.shape is None else (trip_count, *state.shape)) for state in states]

    def simplify(self, builder: Builder, *inputs: Slot) -> Sequence[Slot] | None:
        state_count = len(self.body.outputs)
        if not (all(slot.info.is_static for slot in inputs) and inputs[state_count].info.sizes[0]):
            return None
        sequence, body_builder = inputs[state_count].info, SubgraphBuilder()
        argument_infos = [
            *[slot.info.without_value() for slot in inputs[:state_count]],
            sequence.with_shape(sequence.sizes[1:]),
        ]
        arguments = [
            *map(body_builder.add_argument, argument_infos),
            *map(body_builder.capture, inputs[state_count + 1 :]),
        ]
        body = body_builder.build_closure(2 * list(body_builder.inline(self.body, arguments).values()))
        scan = Scan(body.network, carried_count=state_count, scanned_count=1, trip_count=sequence.sizes[0])
        return builder.add_all(scan, *inputs[: state_count + 1], *body.captured)[state_count:]

    def prepare(self, compile: Compiler) -> Callable[..., Any]:
        body, state_count = compile(self.body), len(self.body.outputs)

        def run_loop(*inputs: Array) -> list[Array]:
            infos = self.infer(*map(TensorInfo.from_value, inputs))
            check_limit("tensor_bytes", max(info.nbytes for info in infos), "a stacked loop output")
            stacks = [np.empty(info.sizes, info.dtype) for info in infos]
            states: Sequence[Array] = inputs[:state_count]
            for iteration in range(len(inputs[state_count])):
                states = body(*states, inputs[state_count][iteration, ...], *inputs[state_count + 1 :])
                for stack, state in zip(stacks, states):
                    stack[iteration, ...] = state
            return stacks

        return run_loop
