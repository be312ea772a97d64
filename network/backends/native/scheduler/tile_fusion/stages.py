"""Steps as the stages of a pipeline, and the row ranges that each stage must compute for its consumers."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from .....support.arithmetic import ceil_divide
from ...memory.views import ABSOLUTE, Buffer, View
from ..base import RowAccess, RowTiling, Step


class AccessRegion(NamedTuple):
    """The elements of `buffer` that a stage accesses: [low, high) + row * row_stride for each row of its output."""

    buffer: Buffer
    low: int
    high: int
    row_stride: int
    view_start: int
    view_end: int
    """Padding is not read, so accesses are also clamped to [view_start, view_end)."""

    @staticmethod
    def from_access(access: RowAccess, axis: int) -> AccessRegion:
        view, axis_stride = access.view, access.view.strides[axis]
        extents = [(size - 1) * stride for size, stride in zip(view.shape, view.strides)]
        axis_extent = extents.pop(axis)
        low = view.offset + sum(min(0, extent) for extent in extents)
        high = view.offset + sum(max(0, extent) for extent in extents) + 1
        first, last = -access.padding_before * axis_stride, (access.span - 1 - access.padding_before) * axis_stride
        return AccessRegion(view.buffer, low + first, high + last, axis_stride * access.stride, low, high + axis_extent)

    def get_start(self, row: int) -> int:
        return max(self.view_start, self.low + row * self.row_stride)

    def get_end(self, end_row: int) -> int:
        return min(self.view_end, self.high + (end_row - 1) * self.row_stride)


@dataclass(eq=False)
class Stage:
    step: Step
    axis: int
    tiling: RowTiling
    write_region: AccessRegion
    read_regions: list[AccessRegion]
    """One for each of `tiling.accesses`."""
    row_count: int
    variable_read_regions: list[AccessRegion] = field(init=False)

    def __post_init__(self) -> None:
        self.variable_read_regions = [region for region in self.read_regions if region.buffer.region != ABSOLUTE]

    @staticmethod
    def from_step(step: Step, lanes: int) -> Stage | None:
        """Return `step` as a stage, or None if it cannot be tiled. Rows lie along the first axis longer than 1."""
        out: View = step.out
        axis = next((axis for axis, size in enumerate(out.shape[:-1]) if size > 1), max(0, len(out.shape) - 2))
        tiling = step.get_row_tiling(axis, lanes) if len(out.shape) > 1 else None
        if tiling is None or any(access.view.strides[axis] < 0 for access in tiling.accesses) or out.strides[axis] <= 0:
            return None
        read_regions = [AccessRegion.from_access(access, axis) for access in tiling.accesses]
        return Stage(step, axis, tiling, AccessRegion.from_access(RowAccess(out), axis), read_regions, out.shape[axis])

    @property
    def min_row_count(self) -> int:
        row_pixel_count = math.prod(self.step.out.shape[self.axis + 1 : -1])
        return ceil_divide(self.tiling.min_pixel_count, row_pixel_count)


def compute_end_rows(stages: Sequence[Stage], required_rows: Sequence[int]) -> list[int]:
    """Return the end row of each stage, such that every stage can reach its entry in `required_rows`."""
    required_ends: dict[Buffer, int] = {}
    end_rows = []
    for stage, row in zip(reversed(stages), reversed(required_rows)):
        write_region = stage.write_region
        if write_region.buffer in required_ends:
            row = max(row, ceil_divide(required_ends[write_region.buffer] - write_region.low, write_region.row_stride))
        end_rows.append(row := min(max(row, 0), stage.row_count))
        for region in stage.variable_read_regions if row else ():
            required_ends[region.buffer] = max(required_ends.get(region.buffer, 0), region.get_end(row))
    return end_rows[::-1]


def compute_start_rows(stages: Sequence[Stage], required_rows: Sequence[int]) -> list[int]:
    """Return the start row of each stage, such that every stage can continue from its entry in `required_rows`."""
    required_starts: dict[Buffer, int] = {}
    start_rows = []
    for stage, row in zip(reversed(stages), reversed(required_rows)):
        write_region = stage.write_region
        if write_region.buffer in required_starts:
            row = min(row, (required_starts[write_region.buffer] - write_region.high) // write_region.row_stride + 1)
        start_rows.append(row := min(max(row, 0), stage.row_count))
        for region in stage.variable_read_regions if row < stage.row_count else ():
            required_starts[region.buffer] = min(
                required_starts.get(region.buffer, region.view_end), region.get_start(row)
            )
    return start_rows[::-1]
