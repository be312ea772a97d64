"""Replaces each sequence of steps that is faster in row tiles with a RowTiledStep.

A large intermediate tensor is evicted from the cache between two steps, and often moves between cores. With row tiles
it is never materialized. The costs are the halo rows that two threads both compute, and rereading the weights for each
tile.
"""

from collections.abc import Sequence

from .....graph.symbolic import is_symbolic
from ...memory.liveness import LiveRange, compute_live_ranges
from ...memory.views import ARENA, Buffer
from ...target import Target
from ..base import Machine, Step
from .pipeline import Pipeline, RowTiledStep
from .stages import Stage

_MAX_STAGE_COUNT = 40
_MIN_BUFFER_BYTES = 6 << 10
_MAX_L2_RESIDENT_FRACTION = 5 / 6
"""A tensor up to this fraction of L2 stays resident beside the other operands of its steps."""
_BARRIER_CYCLES = 4000
"""The cost of a barrier for each thread: waiting, and fetching the rows that another thread wrote."""


def fuse_row_tiles(steps: Sequence[Step], machine: Machine) -> list[Step]:
    """Return `steps` with profitable runs fused. The schedule of row tiles needs constant sizes."""
    views_by_step = [step.get_views() for step in steps]
    if any(is_symbolic(view.buffer.nbytes, view.offset, *view.shape) for views in views_by_step for view in views):
        return list(steps)
    live_ranges = compute_live_ranges(views_by_step)
    if all(buffer.nbytes < _MIN_BUFFER_BYTES for buffer in live_ranges if buffer.region == ARENA):
        return list(steps)
    stages = [Stage.from_step(step, machine.lanes) for step in steps]
    fused_steps: list[Step] = []
    first_index = 0
    while first_index < len(steps):
        best_pipeline = _find_best_pipeline(
            stages[first_index : first_index + _MAX_STAGE_COUNT], live_ranges, first_index, machine
        )
        members = steps[first_index : first_index + (len(best_pipeline.stages) if best_pipeline else 1)]
        if best_pipeline:
            layers = tuple(dict.fromkeys(layer for step in members for layer in step.layers))
            fused_steps.append(RowTiledStep(members[-1].out, best_pipeline, layers=layers))
        else:
            fused_steps += members
        first_index += len(members)
    return fused_steps


def _find_best_pipeline(
    stages: Sequence[Stage | None], live_ranges: dict[Buffer, LiveRange], first_index: int, machine: Machine
) -> Pipeline | None:
    """Return the prefix of `stages` that saves the most cycles, if any. `stages[0]` is step `first_index`."""
    prefix: list[Stage] = []
    written_buffers: dict[Buffer, None] = {}
    best_pipeline, max_saved_cycles = None, 0.0
    for stage in stages:
        if stage is None or (not prefix and stage.write_region.buffer.nbytes < _MIN_BUFFER_BYTES):
            break
        prefix.append(stage)
        written_buffers[stage.write_region.buffer] = None
        if not any(
            region.buffer in written_buffers and live_ranges[region.buffer].last_use == first_index + len(prefix) - 1
            for region in stage.read_regions
        ):
            continue
        step_indices = range(first_index, first_index + len(prefix))
        intermediates = [
            buffer
            for buffer in written_buffers
            if buffer.region == ARENA and all(use in step_indices for use in live_ranges[buffer])
        ]
        pipeline = Pipeline(prefix.copy(), intermediates, machine.target)
        saved_cycles = _estimate_saved_cycles(pipeline, machine)
        if saved_cycles > max_saved_cycles:
            best_pipeline, max_saved_cycles = pipeline, saved_cycles
        elif saved_cycles < max_saved_cycles - 0.03 * pipeline.cycles - 5 * _BARRIER_CYCLES:
            break
    return best_pipeline


def _estimate_saved_cycles(pipeline: Pipeline, machine: Machine) -> float:
    """Return the cycles that running `pipeline` in row tiles saves; negative if it is slower."""
    target, thread_count = machine.target, machine.thread_count
    if pipeline.tile_count < thread_count:
        return -pipeline.cycles
    total_bytes = pipeline.working_bytes + pipeline.weight_bytes
    tiled_cycles_per_byte = (
        0
        if pipeline.working_bytes <= target.l2_cache_bytes
        else _estimate_cycles_per_byte(pipeline.working_bytes, target)
    )
    traffic_cycles = sum(
        buffer.nbytes * (_estimate_cycles_per_byte(buffer.nbytes, target) - tiled_cycles_per_byte)
        for buffer in pipeline.intermediates
    )
    barrier_cycles = _BARRIER_CYCLES * thread_count * len(pipeline.intermediates)
    weight_cycles = 0.03 * pipeline.tile_count * pipeline.weight_bytes * (total_bytes > target.l2_cache_bytes)
    # Long tasks balance less evenly, and short calls waste part of their last register tile.
    tiling_cycles = 0.015 * pipeline.cycles + 300 * pipeline.tile_count * len(pipeline.stages) + pipeline.ragged_cycles
    return (
        traffic_cycles
        + barrier_cycles
        - weight_cycles
        - tiling_cycles
        - pipeline.estimate_parallel_overhead(thread_count)
    )


def _estimate_cycles_per_byte(nbytes: float, target: Target) -> float:
    """Return the cost per byte of writing a tensor of `nbytes` and reading it back."""
    if nbytes < _MAX_L2_RESIDENT_FRACTION * target.l2_cache_bytes:
        return 0.05
    return 0.13 if nbytes < target.l3_cache_bytes else 0.35
