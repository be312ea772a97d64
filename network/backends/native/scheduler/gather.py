"""Scheduling of Gather, and of one pass of a separable resize."""

from dataclasses import dataclass

from ....graph.symbolic import are_identical
from ..codegen.emitter import LLVM_ELEMENT_TYPES
from ..codegen.kernels.gather import GatherKernel
from ..memory.views import View, merge_axes
from .base import Machine, ParallelRange, Phase, Step
from .cost_model import scale_cycles


@dataclass
class GatherStep(Step):
    """`x` and `out` are [outer, position, middle, channel]. `indices` and `weights` are dense, and [position, tap]."""

    x: View
    indices: View
    weights: View | None = None
    is_linear: bool = False

    @property
    def name(self) -> str:
        return "Gather"

    def create_phases(self, machine: Machine) -> list[Phase]:
        x, out = self.x, self.out
        middle_size, channel_count = out.shape[2:]
        inner_view, _ = merge_axes([view.with_layout(view.shape[2:], view.strides[2:]) for view in (x, out)])
        if len(inner_view.shape) == 1 and channel_count > 1:
            middle_size, channel_count = 1, middle_size * channel_count
        tap_count, lanes = self.indices.shape[1], machine.lanes
        vector_width = 2 * lanes if channel_count >= 4 * lanes else int(min(lanes, channel_count))
        index_type = LLVM_ELEMENT_TYPES[self.indices.dtype.name]
        is_single_vector = are_identical([middle_size * channel_count], [vector_width])
        kernel_call = GatherKernel(tap_count, index_type, vector_width, self.is_linear, is_single_vector).bind(
            x=x,
            out=out,
            indices=self.indices,
            weights=self.weights or self.indices,
            out_axis_size=out.shape[1],
            x_axis_size=x.shape[1],
            middle_size=middle_size,
            channel_count=channel_count,
            **dict(zip(("x_outer_stride", "x_axis_stride", "x_middle_stride"), x.strides)),
            **dict(zip(("out_outer_stride", "out_axis_stride", "out_middle_stride"), out.strides)),
        )
        item_count = out.shape[0] * out.shape[1]
        cycles = item_count * 8 + scale_cycles(out.size, (2 + tap_count) / min(lanes, vector_width))
        return [ParallelRange(kernel_call, item_count, cycles).create_phase(machine)]
