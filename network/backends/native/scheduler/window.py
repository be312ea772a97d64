"""Scheduling of depthwise convolution and pooling."""

import itertools
import math
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from ....graph.dtypes import FLOAT32
from ....graph.symbolic import indicate_less, is_symbolic, maximum
from ....layers.common.padding import compute_window_span
from ....support.arithmetic import ceil_divide
from ..codegen.kernels.base import KernelCall
from ..codegen.kernels.window import WindowKernel
from ..memory.views import View
from .base import CallRange, EpilogueArguments, Machine, ParallelRange, Phase, RowTiling, SlidingWindowStep
from .cost_model import SMALL_IMAGE_PIXELS, scale_cycles

MAX_TAP_COUNT = 64
"""The limit on the window's width, along which the kernel is unrolled."""


@dataclass
class WindowStep(SlidingWindowStep):
    """A 2-D window over each channel separately. `x` and `out` are NHWC."""

    function: Literal["weighted", "max", "average"]
    weights: View | None = None

    @property
    def name(self) -> str:
        return "Depthwise" if self.function == "weighted" else "Pool"

    def get_row_tiling(self, axis: int, lanes: int) -> RowTiling | None:
        if self.weights is not None and self.weights.buffer.array is None:
            return None
        return RowTiling(self.get_row_accesses(axis), self._estimate_cycles(lanes))

    def create_phases(self, machine: Machine) -> list[Phase]:
        *pixel_shape, channel_count = self.out.shape
        cycles, row_count = self._estimate_cycles(machine.lanes), math.prod(pixel_shape[:2])
        slice_count = 1
        if not is_symbolic(*pixel_shape):
            slice_count = min(machine.thread_count, machine.choose_task_count(cycles), channel_count // 32)
        if slice_count < 2 or (
            math.prod(pixel_shape) > min(SMALL_IMAGE_PIXELS, channel_count // 2) and row_count >= slice_count
        ):
            return [
                ParallelRange(self._bind_kernel(machine, 0, channel_count), row_count, cycles).create_phase(machine)
            ]
        first_channels = [channel_count * index // slice_count // 16 * 16 for index in range(slice_count)]
        kernel_calls = [
            self._bind_kernel(machine, begin, end - begin)
            for begin, end in itertools.pairwise([*first_channels, channel_count])
        ]
        return [Phase([[CallRange(kernel_call, 0, row_count)] for kernel_call in kernel_calls], cycles)]

    def _estimate_cycles(self, lanes: int) -> int:
        cycles_per_vector = 2 + 0.6 * math.prod(self.window) + self.epilogue.expression.cycles
        return scale_cycles(self.out.size, cycles_per_vector / min(lanes, self.out.shape[3]))

    def _bind_kernel(self, machine: Machine, first_channel: int, channel_count: int) -> KernelCall:
        x, out, *operands = (
            view.slice_axis(3, first_channel, channel_count) for view in (self.x, self.out, *self.epilogue.operands)
        )
        tap_count, stride, dilation = self.window[1], self.strides[1], self.dilations[1]
        padding_left = self.padding_before[1]
        span = compute_window_span(tap_count, dilation)
        paddings = (padding_left, (out.shape[2] - 1) * stride + span - padding_left - x.shape[2])
        max_padding = int(max(span // 2 if is_symbolic(*paddings) else 0, *paddings))
        vector_width = int(min(machine.lanes, channel_count))
        tile_width, variant_widths = self._choose_tile_widths()
        epilogue, epilogue_operands = EpilogueArguments(self.epilogue.expression, operands).bind_operands()
        kernel = WindowKernel(
            self.function, tap_count, stride, dilation, max_padding, tile_width, vector_width, epilogue
        )
        weights = self.weights.slice_axis(0, first_channel, channel_count) if self.weights else x
        kernel_call = kernel.bind(
            epilogue_operands,
            x=x,
            out=out,
            weights=weights,
            padding_vector=View.from_constant(np.full(vector_width, kernel.identity, FLOAT32)),
            channel_count=channel_count,
            tap_stride=self.out.shape[3],
            x_width=x.shape[2],
            out_width=out.shape[2],
            padding_left=padding_left,
            x_column_stride=x.strides[2],
            x_row_stride=x.strides[1],
            out_column_stride=out.strides[2],
            x_height=x.shape[1],
            out_height=out.shape[1],
            padding_top=self.padding_before[0],
            window_height=self.window[0],
            stride_h=self.strides[0],
            dilation_h=self.dilations[0],
            x_image_stride=x.strides[0],
            out_image_stride=out.strides[0],
            out_row_stride=out.strides[1],
        )
        variants = [(indicator, replace(kernel, tile_width=width)) for indicator, width in variant_widths]
        return kernel_call._replace(variants=variants)

    def _choose_tile_widths(self) -> tuple[int, list[tuple[int, int]]]:
        """Return the pixels per tile that cover an output row at least cost. Wider tiles reuse more of their loads.

        For a symbolic width, also return narrower variants with their indicators.
        """
        out_width, tap_count = self.out.shape[2], self.window[1]

        def estimate_cost(width: int) -> int:
            return ceil_divide(out_width, width) * (2 * width + tap_count)

        if is_symbolic(out_width) and out_width > 1:
            variants = [(indicate_less(out_width, 4), 2)]
            if tap_count > 16:
                return 4, variants
            is_narrow_better = maximum(indicate_less(out_width, 7), indicate_less(estimate_cost(4), estimate_cost(7)))
            return 7, [(is_narrow_better, 4), *variants]
        widths = (4,) if tap_count > 16 else (14, 8, 7, 5) if tap_count > 4 and self.strides[1] == 1 else (8, 7, 5)
        return min([width for width in widths if width <= out_width] or [int(out_width)], key=estimate_cost), []
