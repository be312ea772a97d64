"""Runs several steps one row tile at a time. Each intermediate lives in a sliding window in the thread's scratch."""

import math
from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import cached_property

from .....support.arithmetic import ceil_divide
from ...memory.views import ARENA, SCRATCH, Buffer, View
from ...target import Target
from ..base import CallRange, Machine, Phase, Step, Task, split_evenly
from ..elementwise import ElementwiseStep
from .stages import Stage, compute_end_rows, compute_start_rows

_TILE_L2_FRACTION = 8 / 15
"""The preferred size of a tile, as a fraction of L2."""
_PREFERRED_MAX_TILE_COUNT = 8
"""Each tile adds compile time, so tiles grow to up to twice their preferred size to stay within this count."""
_MAX_SLICE_FRACTION = 1 / 8
"""A buffer counts as streamed whole unless less than this is accessed, as in an unrolled loop's inputs."""
_MIN_SHIFT = 64
"""An overlapping copy is safe only if it moves further than the widest vector."""


@dataclass
class Pipeline:
    stages: list[Stage]
    intermediates: list[Buffer]
    """The buffers that no step outside the pipeline uses."""
    target: Target
    _overhead_cycles: dict[int, float] = field(default_factory=dict)

    @cached_property
    def cycles(self) -> float:
        return sum(stage.tiling.cycles for stage in self.stages)

    @cached_property
    def weight_bytes(self) -> int:
        return sum(stage.tiling.weight_bytes for stage in self.stages)

    @cached_property
    def _streamed_bytes(self) -> int:
        accessed_bytes: defaultdict[Buffer, int] = defaultdict(int)
        for stage in self.stages:
            for region in (stage.write_region, *stage.variable_read_regions):
                if region.row_stride:
                    accessed_bytes[region.buffer] += 4 * stage.row_count * (region.high - region.low)
        return sum(
            nbytes if nbytes < _MAX_SLICE_FRACTION * buffer.nbytes else buffer.nbytes
            for buffer, nbytes in accessed_bytes.items()
        )

    @cached_property
    def _anchor_stage(self) -> Stage:
        """The stage whose rows define the tiles: of the expensive stages, the one that allows the fewest tiles."""
        expensive_stages = [stage for stage in self.stages if stage.tiling.cycles * 4 * len(self.stages) >= self.cycles]
        return min(expensive_stages, key=lambda stage: stage.row_count / stage.min_row_count)

    @cached_property
    def _tile_row_count(self) -> int:
        """The anchor rows in a tile: about what fits in the cache, rounded to an even number of equal tiles."""
        anchor = self._anchor_stage
        min_bytes = round(_TILE_L2_FRACTION * self.target.l2_cache_bytes)
        tile_bytes = min(max(min_bytes, self._streamed_bytes // _PREFERRED_MAX_TILE_COUNT), 2 * min_bytes)
        row_count = max(
            min(anchor.row_count * tile_bytes // self._streamed_bytes, ceil_divide(anchor.row_count, 2)),
            anchor.min_row_count,
        )
        if row_count >= anchor.row_count:
            return anchor.row_count
        pair_count = ceil_divide(anchor.row_count, 2 * row_count)
        return ceil_divide(anchor.row_count, 2 * pair_count)

    @property
    def tile_count(self) -> int:
        return ceil_divide(self._anchor_stage.row_count, self._tile_row_count)

    @cached_property
    def working_bytes(self) -> float:
        halo_sizes = {
            region.buffer: region.high - region.low - region.row_stride
            for stage in self.stages
            for region in stage.read_regions
            if region.buffer in self.intermediates
        }
        return self._streamed_bytes / self.tile_count + 4 * sum(max(0, size) for size in halo_sizes.values())

    def estimate_parallel_overhead(self, task_count: int) -> float:
        """Return the cycles lost to recomputed halo rows and load imbalance, with one thread for each task."""
        if task_count not in self._overhead_cycles:
            task_cycles = [
                sum(
                    stage.tiling.cycles * max(0, end - start) / stage.row_count
                    for stage, start, end in zip(
                        self.stages, self.get_start_rows(first_tile), self.get_end_rows(end_tile)
                    )
                )
                for first_tile, end_tile in split_evenly(self.tile_count, task_count)
            ]
            self._overhead_cycles[task_count] = max(0, task_count * max(task_cycles) - self.cycles)
        return self._overhead_cycles[task_count]

    @property
    def ragged_cycles(self) -> float:
        """The cycles lost in the last register tile of each call."""
        tiled_stages = [stage for stage in self.stages if stage.tiling.min_pixel_count > 1]
        return sum(
            0.03 * self.tile_count * stage.min_row_count / stage.row_count * stage.tiling.cycles
            for stage in tiled_stages
        )

    def get_start_rows(self, tile: int) -> list[int]:
        return compute_start_rows(self.stages, self._get_required_rows(tile, 1 << 62))

    def get_end_rows(self, tile: int) -> list[int]:
        return compute_end_rows(self.stages, self._get_required_rows(tile, 0))

    def _get_required_rows(self, tile: int, intermediate_row: int) -> list[int]:
        """Return the row at which `tile` starts in each stage, or `intermediate_row` if it writes an intermediate."""
        anchor_row_count = self._anchor_stage.row_count
        anchor_row = min(tile * self._tile_row_count, anchor_row_count)
        return [
            intermediate_row
            if stage.write_region.buffer in self.intermediates
            else stage.row_count * anchor_row // anchor_row_count
            for stage in self.stages
        ]


@dataclass
class RowTiledStep(Step):
    pipeline: Pipeline

    @property
    def name(self) -> str:
        return " + ".join(dict.fromkeys(stage.step.name.split()[0] for stage in self.pipeline.stages)) + " (row-tiled)"

    def create_phases(self, machine: Machine) -> list[Phase]:
        pipeline, thread_count = self.pipeline, machine.thread_count
        max_tasks_per_thread = (
            int(0.01 * pipeline.cycles / (pipeline.estimate_parallel_overhead(2) + 1)) // thread_count
        )
        serial_machine = Machine(machine.target, 1)
        task_count = max(
            serial_machine.choose_task_count(pipeline.cycles),
            thread_count * min(max(max_tasks_per_thread, 1), 4 if thread_count > 1 else 1),
        )
        task_builder = _TaskBuilder(pipeline, serial_machine)
        tasks = [
            task_builder.build_task(*tile_range)
            for tile_range in split_evenly(pipeline.tile_count, ceil_divide(task_count, thread_count) * thread_count)
        ]
        task_builder.assign_scratch_offsets()
        return [Phase([task for task in tasks if task], pipeline.cycles)]


class _TaskBuilder:
    """Builds the tasks of a pipeline. Most tiles differ only in their offset, so they share their kernel calls."""

    def __init__(self, pipeline: Pipeline, machine: Machine) -> None:
        self._pipeline, self._machine = pipeline, machine
        self._windows = {buffer: Buffer(0, SCRATCH) for buffer in pipeline.intermediates}
        self._dtypes = {stage.write_region.buffer: stage.step.out.dtype for stage in pipeline.stages}
        self._cached_calls: dict[Hashable, list[CallRange]] = {}
        self._origins: dict[Buffer, int] = {}
        """The index of the element of each intermediate at which its window starts."""

    def build_task(self, first_tile: int, end_tile: int) -> Task:
        stages, calls = self._pipeline.stages, []
        next_rows, end_rows = self._pipeline.get_start_rows(first_tile), self._pipeline.get_end_rows(end_tile)
        written_ends: dict[Buffer, int] = {}
        self._origins = {}
        for tile in range(first_tile, end_tile):
            calls += self._slide_windows(next_rows, end_rows, written_ends)
            for index, (stage, end) in enumerate(zip(stages, self._pipeline.get_end_rows(tile + 1))):
                if end > next_rows[index]:
                    calls += self._get_row_calls(stage, next_rows[index], end)
                    next_rows[index], buffer = end, stage.write_region.buffer
                    written_ends[buffer] = max(written_ends.get(buffer, 0), stage.write_region.get_end(end))
        return calls

    def assign_scratch_offsets(self) -> None:
        """Move the steps' temporaries and then the windows into each thread's scratch, after the steps' own scratch."""
        kernel_calls = [call.kernel_call for calls in self._cached_calls.values() for call in calls]
        buffers = dict.fromkeys(
            x.buffer for kernel_call in kernel_calls for x in kernel_call.arguments if isinstance(x, View)
        )
        shared_buffers = {view.buffer for stage in self._pipeline.stages for view in stage.step.get_views()}
        windows = list(self._windows.values())
        temporaries = [buffer for buffer in buffers if buffer.region == ARENA and buffer not in shared_buffers]
        start = max(
            (buffer.start + buffer.nbytes for buffer in buffers if buffer.region == SCRATCH and buffer not in windows),
            default=0,
        )
        for buffer in temporaries + windows:
            buffer.region, buffer.start = SCRATCH, ceil_divide(start, 64) * 64
            start = buffer.start + buffer.nbytes

    def _slide_windows(
        self, next_rows: list[int], end_rows: list[int], written_ends: dict[Buffer, int]
    ) -> list[CallRange]:
        """Return the calls that move the live elements of each window to its start."""
        new_origins: dict[Buffer, int] = {}
        for stage, row, end in zip(self._pipeline.stages, next_rows, end_rows):
            for region in (stage.write_region, *stage.variable_read_regions) if row < end else ():
                if region.buffer in self._windows:
                    start = region.get_start(row)
                    start -= start % math.gcd(16, region.row_stride)
                    new_origins[region.buffer] = min(new_origins.get(region.buffer, start), start)
        calls = []
        for buffer, origin in new_origins.items():
            shift, live_size = origin - self._origins.get(buffer, origin), written_ends.get(buffer, 0) - origin
            if live_size > 0:
                if shift < max(_MIN_SHIFT, 2 * live_size):  # Until then, the window grows instead.
                    continue
                if (key := (buffer, shift, live_size)) not in self._cached_calls:
                    front = View(self._windows[buffer], (live_size,), (1,), 0, self._dtypes[buffer])
                    self._cache_calls(key, ElementwiseStep(front, [front._replace(offset=shift)]))
                calls += self._cached_calls[key]
            self._origins[buffer] = origin
        return calls

    def _get_row_calls(self, stage: Stage, first_row: int, end_row: int) -> list[CallRange]:
        origins, regions = self._origins, (stage.write_region, *stage.variable_read_regions)
        is_clipped = any(
            region.low + first_row * region.row_stride < region.view_start
            or region.high + (end_row - 1) * region.row_stride > region.view_end
            for region in regions
        )
        window_offsets = [
            first_row * region.row_stride - origins[region.buffer] for region in regions if region.buffer in origins
        ]
        key = (stage, end_row - first_row, first_row if is_clipped else -1, *window_offsets)
        if key not in self._cached_calls:
            self._cache_calls(key, self._restrict_stage(stage, first_row, end_row))
            for region in regions:  # Reads count too: nothing writes the padding lanes of packed weights.
                if window := self._windows.get(region.buffer):
                    size = region.get_end(end_row) - origins[region.buffer]
                    window.nbytes = max(window.nbytes, size * self._dtypes[region.buffer].itemsize)
        return [
            CallRange(kernel_call, begin, stop, first_row) for kernel_call, begin, stop, _ in self._cached_calls[key]
        ]

    def _restrict_stage(self, stage: Stage, first_row: int, end_row: int) -> Step:
        """Return the step of `stage` on these rows. A call's iteration is `first_row`, which offsets other views."""

        def relocate_view(view: View, row_stride: int) -> View:
            if view.buffer in self._windows:
                return view._replace(buffer=self._windows[view.buffer], offset=view.offset - self._origins[view.buffer])
            return view._replace(offset=view.offset - first_row * row_stride, iteration_stride=row_stride)

        views, paddings = [], []
        for (view, stride, span, before), region in zip(stage.tiling.accesses, stage.read_regions):
            top, bottom = first_row * stride - before, (end_row - 1) * stride - before + span
            start = min(max(top, 0), view.shape[stage.axis])
            part = view.slice_axis(stage.axis, start, max(0, min(bottom, view.shape[stage.axis]) - start))
            views.append(relocate_view(part, region.row_stride))
            paddings.append(start - top)
        out = relocate_view(
            stage.step.out.slice_axis(stage.axis, first_row, end_row - first_row), stage.write_region.row_stride
        )
        return stage.step.restrict_to_rows(stage.axis, out, views, paddings[0])

    def _cache_calls(self, key: Hashable, step: Step) -> None:
        self._cached_calls[key] = [
            call for phase in step.create_phases(self._machine) for task in phase.tasks for call in task
        ]
