"""Replaces the symbolic sizes in steps by their values, without changing the order of any floating-point sum."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from ....graph.symbolic import Binding, Dim
from ....graph.tracing import Trace
from ..memory.views import ABSOLUTE, Buffer, View
from .base import Machine, Step
from .elementwise import ElementwiseStep
from .single_kernel import SingleKernelStep


def bind_steps(steps: Sequence[Step], sizes: Sequence[int], machine: Machine) -> list[Step]:
    """Return copies of `steps` on new buffers, for the values `sizes` of the symbols. Empty steps are dropped."""
    trace, buffers = Trace(sizes), dict[Buffer, Buffer]()

    def bind_value(value: Any) -> Any:
        match value:
            case Dim():
                return trace.evaluate(value)
            case Buffer(region=region) if region != ABSOLUTE:
                if value not in buffers:
                    buffers[value] = bind_buffer(value)
                return buffers[value]
            case ElementwiseStep(reduction=str()):  # The sizes would select another order of summation.
                call = value.bind_kernel(machine)
                return bind_value(SingleKernelStep(value.out, call, value.name, layers=value.layers))
            case Step():
                fields = [field.name for field in dataclasses.fields(value) if field.name != "layers"]
                return dataclasses.replace(value, **{name: bind_value(getattr(value, name)) for name in fields})
            case tuple() | list():
                return getattr(value, "_make", type(value))(map(bind_value, value))
        return value

    def bind_buffer(buffer: Buffer) -> Buffer:
        if buffer.compute:
            with Binding(sizes).activate():
                return View.from_constant(buffer.compute()).buffer
        return Buffer(bind_value(buffer.nbytes), buffer.region, words=bind_value(buffer.words))

    with trace.activate():
        return [bind_value(step) for step in steps if trace.evaluate(step.out.size)]
