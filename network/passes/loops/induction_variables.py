"""Finds the induction variables of a loop, and computes its trip count from them."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ...graph.dtypes import Array, DType
from ...graph.ir import Network, Slot
from ...graph.source_ops import CONSTANT_OPS, Input
from ...graph.symbolic import is_symbolic, minimum, require_static
from ...layers.builder import Builder
from ...layers.common.parameters import read_scalar
from ...layers.math.elementwise import Cast, Elementwise
from ...layers.tensor.shapes import Range
from ...support.arithmetic import ceil_divide
from ..matching import match_scalar_operand

_TRIP_COUNT_BOUNDS = (1 << 8, 1 << 14, 1 << 20)
"""The iteration counts to evaluate, in order. A longer loop is not converted."""
_STRICT_COMPARISONS = {"less": (1, 0), "less_equal": (1, 1), "greater": (-1, 0), "greater_equal": (-1, 1)}
"""For each comparison of x and y, (sign, margin) such that it is `sign * (y - x) + margin > 0`."""


class InductionVariable(NamedTuple):
    start: int
    """May be symbolic."""
    step: int
    dtype: DType

    def compute_values(self, iteration_count: int) -> Array:
        return np.asarray(
            self.dtype.type(self.start)
            + np.array(self.step).astype(self.dtype) * np.arange(iteration_count, dtype=self.dtype)
        )

    def add_values(self, builder: Builder, trip_count: int) -> Slot:
        """Add the vector of the variable's values in all iterations."""
        if not is_symbolic(self.start, trip_count):
            return builder.constant(self.compute_values(trip_count))
        bounds = (self.start, self.start + self.step * trip_count, self.step)
        return builder.add(Range(), *[builder.constant(bound, self.dtype) for bound in bounds])

    def add_final_value(self, builder: Builder, trip_count: int) -> Slot:
        if not is_symbolic(self.start, trip_count):
            return builder.constant(self.compute_values(trip_count + 1)[-1])
        return builder.constant(self.start + self.step * trip_count, self.dtype)


def find_induction_variables(initial_values: Sequence[Slot], body: Network) -> dict[int, InductionVariable]:
    """Return, by index, the loop-carried integer scalars that have a known initial value and a constant step."""
    variables = {}
    for index, (initial, argument, result) in enumerate(
        zip(initial_values, body.inputs.values(), body.outputs.values())
    ):
        if (start := _read_known_integer(initial)) is None or result.info.shape != ():
            continue
        for step in (slot.info.value for slot in result.layer.inputs if slot.info.value is not None):
            if step.ndim == 0 and match_scalar_operand(result, "add", step.item()) == argument:
                variables[index] = InductionVariable(start, step.item(), initial.info.dtype)
            elif result.layer.descriptor == Elementwise("subtract") and result.layer.inputs[0] == argument:
                variables[index] = InductionVariable(start, -step.item(), initial.info.dtype)
    return variables


def compute_trip_count(condition: Network, variables: Mapping[int, InductionVariable]) -> int | None:
    """Return the trip count, or None unless `condition` is an elementwise expression of `variables` alone.

    With symbolic sizes it is solved in closed form. Otherwise it is evaluated for many iterations at once.
    """
    arguments = list(condition.inputs.values())
    variables_by_argument = {arguments[index]: variable for index, variable in variables.items()}
    use_counts = condition.count_uses()
    layers = [layer for layer in condition.layers if not isinstance(layer.descriptor, Input)]
    if any(use_counts[slot] and slot not in variables_by_argument for slot in arguments) or not all(
        isinstance(layer.descriptor, (*CONSTANT_OPS, Elementwise, Cast)) and layer.output.info.shape == ()
        for layer in layers
    ):
        return None
    (result,) = condition.outputs.values()
    sizes = [variable.start for variable in variables.values()]
    sizes += [size for layer in layers for size in layer.output.info.partial or () if size is not None]
    if is_symbolic(*sizes):
        trip_count = _solve_trip_count(result, variables_by_argument)
        if (
            trip_count is not None
            and trip_count < _TRIP_COUNT_BOUNDS[-1]
            and all(_is_in_range(x, trip_count) for x in variables.values())
        ):
            return trip_count
        require_static(sizes)
    for iteration_count in _TRIP_COUNT_BOUNDS:
        values = {slot: variable.compute_values(iteration_count) for slot, variable in variables_by_argument.items()}
        with np.errstate(all="ignore"):
            for layer in layers:
                values[layer.output] = layer.descriptor.evaluate(*[values[slot] for slot in layer.inputs])
        if not values[result].all():
            return int(values[result].argmin())
    return None


def _solve_trip_count(condition: Slot, variables: Mapping[Slot, InductionVariable]) -> int | None:
    """Return the trip count for a conjunction of comparisons between a variable and a known bound."""
    descriptor, operands = condition.layer.descriptor, condition.layer.inputs
    if not isinstance(descriptor, Elementwise):
        return None
    if descriptor.function == "and":
        first, second = (_solve_trip_count(operand, variables) for operand in operands)
        return None if first is None or second is None else minimum(first, second)
    if descriptor.function not in _STRICT_COMPARISONS:
        return None
    sign, margin = _STRICT_COMPARISONS[descriptor.function]
    for direction, (x, y) in ((sign, operands), (-sign, operands[::-1])):
        variable, bound = variables.get(x), _read_known_integer(y)
        if variable and bound is not None and direction * variable.step > 0:
            return max(ceil_divide(direction * (bound - variable.start) + margin, abs(variable.step)), 0)
    return None


def _is_in_range(variable: InductionVariable, trip_count: int) -> bool:
    limits = np.iinfo(variable.dtype)
    return variable.step != 0 and limits.min <= variable.start + variable.step * trip_count <= limits.max


def _read_known_integer(slot: Slot) -> int | None:
    is_integer = slot.info.is_known and slot.info.shape == () and slot.info.dtype.kind == "i"
    return read_scalar(slot.info, "the value") if is_integer else None
