"""The Step interface, and the schedule that a step produces: phases of tasks of kernel calls."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from ....graph.ir import Layer
from ....graph.symbolic import Dim, may_exceed_one, minimum
from ....layers.common.padding import compute_window_span
from ..codegen.expression import ElementwiseExpression
from ..codegen.kernels.base import KernelCall
from ..codegen.kernels.epilogue import Epilogue, OperandLayout
from ..memory.views import View
from ..target import Target
from .cost_model import compute_task_count


class Machine(NamedTuple):
    """The target and the thread count that steps are scheduled for."""

    target: Target
    thread_count: int

    @property
    def lanes(self) -> int:
        return self.target.lanes

    def choose_task_count(self, cycles: float) -> int:
        return compute_task_count(cycles if isinstance(cycles, Dim) else int(cycles), self.thread_count)


class CallRange(NamedTuple):
    """A kernel call on the work items [begin, end). An empty range is skipped."""

    kernel_call: KernelCall
    begin: int
    end: int
    iteration: int = 0
    """Added to the iteration of the enclosing loop. Each view advances by that many times its `iteration_stride`."""


type Task = list[CallRange]
"""Calls that one thread executes in order."""


class Phase(NamedTuple):
    """Tasks that may run concurrently. A barrier follows them."""

    tasks: list[Task]
    cycles: float
    part_count: int = 1
    """Each task runs as this many independent parts. Part p makes each call on the p-th share of its work items."""
    loop_length: int = 0
    """If this phase ends a loop's body, the number of phases in that body."""
    trip_count: int = 1

    def run_if(self, indicator: int) -> Phase:
        """Return this phase if `indicator` is 1, and one without parts if it is 0."""
        return self._replace(cycles=self.cycles * indicator, part_count=self.part_count * indicator)


class ParallelRange(NamedTuple):
    """A kernel call with `item_count` independent work items, which cost `cycles` in total."""

    kernel_call: KernelCall
    item_count: int
    cycles: float

    @property
    def call(self) -> CallRange:
        """One call on all work items."""
        return CallRange(self.kernel_call, 0, self.item_count)

    def create_phase(self, machine: Machine) -> Phase:
        return Phase([[self.call]], self.cycles, minimum(machine.choose_task_count(self.cycles), self.item_count))


def split_evenly(item_count: int, max_range_count: int) -> list[tuple[int, int]]:
    """Split [0, item_count) into non-empty (begin, end) ranges whose lengths differ by at most 1."""
    count = min(max_range_count, item_count)
    return [(item_count * index // count, item_count * (index + 1) // count) for index in range(count)]


class RowAccess(NamedTuple):
    """An access pattern along one axis: output row r reads `span` rows of `view`, from r * stride - before."""

    view: View
    stride: int = 1
    span: int = 1
    padding_before: int = 0


class RowTiling(NamedTuple):
    """The accesses and costs of a step that can compute its output one tile of rows at a time."""

    accesses: list[RowAccess]
    cycles: float
    min_pixel_count: int = 1
    """The step is inefficient on tiles with fewer pixels."""
    weight_bytes: int = 0
    """The size of the data that is read again for each tile."""


@dataclass
class Step:
    """An operation that writes the view `out`."""

    out: View
    layers: tuple[Layer, ...] = field(default=(), kw_only=True)
    """The layers that profiles attribute this step to."""

    @property
    def name(self) -> str:
        """The name that profiles show."""
        raise NotImplementedError

    def get_views(self) -> list[View]:
        """Return every view that the step reads or writes."""
        views = []
        for value in vars(self).values():
            items = (
                value.operands if isinstance(value, EpilogueArguments) else value if type(value) is list else [value]
            )
            views += [item for item in items if isinstance(item, View)]
        return views

    def create_phases(self, machine: Machine) -> list[Phase]:
        raise NotImplementedError

    def get_row_tiling(self, axis: int, lanes: int) -> RowTiling | None:
        """Return None if the step cannot be tiled along `axis` of its output."""
        return None

    def restrict_to_rows(self, axis: int, out: View, views: list[View], padding_before: int) -> Step:
        """Return this step on the tile `out`. `views` has one tile per RowAccess; `padding_before` pads the first."""
        raise NotImplementedError


class EpilogueArguments(NamedTuple):
    """The elementwise expression that is fused after a step, and its other operands, broadcast to the output shape."""

    expression: ElementwiseExpression = ElementwiseExpression()
    operands: Sequence[View] = ()

    @staticmethod
    def accepts_operand(operand: View) -> bool:
        matrix = operand.as_matrix()
        return matrix is not None and (matrix.shape[1] == 1 or matrix.strides[1] in (0, 1))

    def bind_operands(self) -> tuple[Epilogue, list[View | int]]:
        """Return the Epilogue that a kernel is specialized on, and its run-time arguments."""
        layouts: list[OperandLayout] = []
        arguments: list[View | int] = []
        for operand in self.operands:
            matrix = operand.as_matrix()
            assert matrix is not None
            layouts.append(
                OperandLayout(
                    *(may_exceed_one(size) and stride != 0 for size, stride in zip(matrix.shape, matrix.strides))
                )
            )
            arguments += [matrix, matrix.strides[0]]
        return Epilogue(self.expression, tuple(layouts)), arguments


@dataclass
class SlidingWindowStep(Step):
    """Slide a window over `x`. Both `x` and `out` are [batch, *spatial, channel]."""

    x: View
    window: Sequence[int]
    strides: Sequence[int]
    dilations: Sequence[int]
    padding_before: Sequence[int]
    """One entry per spatial axis."""
    epilogue: EpilogueArguments

    def get_row_accesses(self, axis: int) -> list[RowAccess]:
        x_access = RowAccess(self.x)
        if axis:
            spatial_axis = axis - 1
            span = compute_window_span(self.window[spatial_axis], self.dilations[spatial_axis])
            x_access = RowAccess(self.x, self.strides[spatial_axis], span, self.padding_before[spatial_axis])
        return [x_access, *map(RowAccess, self.epilogue.operands)]

    def restrict_to_rows(self, axis: int, out: View, views: list[View], padding_before: int) -> Step:
        padding = [padding_before if index == axis else size for index, size in enumerate(self.padding_before, 1)]
        epilogue = EpilogueArguments(self.epilogue.expression, views[1:])
        return replace(self, out=out, x=views[0], padding_before=padding, epilogue=epilogue)
