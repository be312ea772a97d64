"""Scheduling of MatMul and direct convolution: selection of the register tile, and cache blocking.

A GEMM multiplies an M x K input by K x N weights. In a convolution, M counts output pixels and N output channels.
"""

import itertools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

from ....graph.symbolic import (
    are_identical,
    get_min_positive,
    indicate_less,
    is_symbolic,
    maximum,
    minimum,
    select_size,
)
from ....graph.tracing import estimate_size
from ....support.arithmetic import ceil_divide
from ..codegen.kernels.gemm import BATCH_FIELDS, MAX_BLOCK_ROWS, GemmKernel, Tile
from ..codegen.kernels.grid import create_grid
from ..memory.views import View, merge_axes
from ..target import Target
from .base import EpilogueArguments, Machine, ParallelRange, Phase, RowAccess, RowTiling, SlidingWindowStep, Step
from .cost_model import SMALL_IMAGE_PIXELS

_BLOCK_L2_FRACTION = 0.4
"""The part of the L2 cache that a block of rows occupies while it is multiplied by every weight panel."""
_MAX_MR = 8
"""Each row of a tile needs a general-purpose register."""
_MAX_SLOWDOWN, _MAX_MEMORY_BOUND_SLOWDOWN = 1.04, 1.12
"""The ratio of estimated cycles that is accepted to avoid another copy of the weights."""
_MAX_MEMORY_BOUND_M = 32
"""Up to this M, reading the weights takes much of the time, regardless of the tile."""
_MAX_MEMORY_BYTES_PER_CYCLE = 12
_MIN_UNTRIMMED_M = 1024
"""From this estimate of a symbolic M on, the overlap of the last tile is too small to be worth another kernel."""


class Batch(NamedTuple):
    """The matrices of a batched GEMM: their `shape`, and the strides of each of GemmKernel's BATCH_FIELDS."""

    shape: Sequence[int] = ()
    strides: Sequence[Sequence[int]] = ((),) * BATCH_FIELDS


@lru_cache(4096)
def select_tile(target: Target, m: int, tap_count: int, channel_count: int, n: int) -> tuple[Tile, float]:
    """Return the fastest tile for K = tap_count * channel_count, and its cycles.

    The default tile is preferred within 1.5%, because every other tile is one more kernel to compile.
    """
    default_tile = Tile(6, _get_default_nr(target))
    costs = {
        tile: _estimate_cycles(tile, target, m, tap_count * channel_count, n)
        for tile in _enumerate_tiles(target, m, channel_count, n)
    }
    best = min(costs, key=lambda tile: costs[tile] * (1 if tile == default_tile else 1.015))
    return best, costs[best]


def select_reusable_tile(
    target: Target,
    m: int,
    tap_count: int,
    channel_count: int,
    n: int,
    is_packed: Callable[[Tile], bool],
    is_streamed: bool,
) -> Tile:
    """Return the fastest tile or, if `is_packed` finds the weights in some layout, a tile that avoids more copies.

    That is a tile whose layout exists, or else the one nearest to the default `nr`, which suits most values of M.
    All candidates have the fastest tile's `kr` and so its order of summation: results do not depend on earlier runs.
    If `is_streamed`, the weights come from main memory on each run, so any tile that keeps up with it is as fast.
    """
    m, channel_count, n = _estimate_problem(target, m, channel_count, n)
    fastest, min_cycles = select_tile(target, m, tap_count, channel_count, n)
    layouts = {Tile(1, nr, kr) for nr, kr in _list_layouts(target, channel_count, n)}
    packed_nrs = {tile.nr for tile in layouts if tile.kr == fastest.kr and is_packed(tile)}
    k = tap_count * channel_count
    memory_cycles = is_streamed * 4 * k * n / _MAX_MEMORY_BYTES_PER_CYCLE
    if fastest.nr in packed_nrs or (not packed_nrs and min_cycles > memory_cycles):
        return fastest
    max_cycles = min_cycles * (_MAX_SLOWDOWN if m > _MAX_MEMORY_BOUND_M else _MAX_MEMORY_BOUND_SLOWDOWN)
    costs = {
        tile: cycles
        for tile in _enumerate_tiles(target, m, channel_count, n)
        if tile.kr == fastest.kr
        and (cycles := _estimate_cycles(tile, target, m, k, n)) <= max(max_cycles, memory_cycles)
    }
    if reusable := [tile for tile in costs if tile.nr in packed_nrs]:
        return min(reusable, key=costs.__getitem__)
    return min(costs, key=lambda tile: (abs(tile.nr - _get_default_nr(target)), costs[tile]))


def _estimate_problem(target: Target, m: int, channel_count: int, n: int) -> tuple[int, int, int]:
    """Replace symbolic sizes by constants whose fastest tile is valid for all sizes that the guards admit."""
    if is_symbolic(m):
        m = ceil_divide(max(estimate_size(m), MAX_BLOCK_ROWS), 24) * 24
    if is_symbolic(channel_count):
        channel_count = estimate_size(channel_count) | 1  # An odd count rules out `kr` above 1.
    if is_symbolic(n):
        n = _get_default_nr(target) if n >= _get_default_nr(target) else target.lanes if n >= target.lanes else int(n)
        channel_count |= 1
    return m, channel_count, n


def _get_default_nr(target: Target) -> int:
    return target.vector_register_count // 8 * target.lanes


def _list_layouts(target: Target, channel_count: int, n: int) -> list[tuple[int, int]]:
    """Return the (nr, kr) of each way to pack the weights."""
    layouts = {(min(n, vector_count * target.lanes), 1) for vector_count in (1, 2, 3, 4, 5, 6, 8)}
    return sorted(layouts | {(n, kr) for kr in (2, 4, 8, 16) if kr <= target.lanes and channel_count % kr == 0})


def _enumerate_tiles(target: Target, m: int, channel_count: int, n: int) -> Iterator[Tile]:
    """Yield each tile whose accumulators and operands fit in the vector registers."""
    for nr, kr in _list_layouts(target, channel_count, n):
        vector_count = Tile(1, nr, kr).count_vectors(target.lanes)
        for mr in range(1, min(m, _MAX_MR) + 1):
            if mr * vector_count + min(mr, vector_count) < target.vector_register_count:
                yield Tile(mr, nr, kr)


def _estimate_cycles(tile: Tile, target: Target, m: int, k: int, n: int) -> float:
    """Model a core that issues two FMAs and two loads per cycle, with an FMA latency of just over four cycles."""
    vector_count = tile.count_vectors(target.lanes)
    accumulator_count, k_step_count = tile.mr * vector_count, k // tile.kr
    is_panel_in_l1 = k_step_count * vector_count * target.lanes * 4 <= target.l1_cache_bytes
    load_cycles = tile.mr / 2 + vector_count * (0.5 if is_panel_in_l1 else 1.2)
    k_step_cycles = max(accumulator_count / 2, load_cycles, 4.2) + 0.08 * load_cycles
    store_cycles = 12 + 2 * tile.mr + accumulator_count * (1 + 1.5 * (tile.kr > 1))
    return ceil_divide(m, tile.mr) * ceil_divide(n, tile.nr) * (k_step_count * k_step_cycles + store_cycles)


def bind_gemm(
    machine: Machine,
    tile: Tile,
    x: View,
    weights: View,
    out: View,
    epilogue_arguments: EpilogueArguments,
    segment_offsets: Sequence[int] = (0,),
    batch: Batch = Batch(),  # noqa: B008 (a tuple)
) -> ParallelRange:
    """Bind a GemmKernel. For the first matrix of the batch, `x` is [*pixels, K segment] and `out` is [*pixels, N].

    K consists of one contiguous segment of `x` at each of `segment_offsets`.
    """
    segment_length, segment_count, n, lanes = x.shape[-1], len(segment_offsets), out.shape[-1], machine.lanes
    x_rows, out_rows = merge_axes([view.with_layout(view.shape[:-1], view.strides[:-1]) for view in (x, out)])
    m, batch_size = out_rows.size, math.prod(batch.shape)
    is_indirect = segment_count > 1 or len(out_rows.shape) > 1
    tile, variant_tiles = _fit_tile(tile, m)
    mr = tile.mr
    for indicator, variant_tile in variant_tiles:
        mr = select_size(indicator, variant_tile.mr, mr)
    k_step_count, panel_count = segment_length // tile.kr, ceil_divide(n, tile.nr)
    k_step_size = tile.count_vectors(lanes) * lanes
    panel_size = segment_count * k_step_count * k_step_size
    unroll_factor = next(factor for factor in (4, 3, 5, 2, 1) if are_identical([k_step_count % factor], [0]))
    tile_cycles = _estimate_cycles(
        tile, machine.target, tile.mr, estimate_size(segment_count * segment_length), tile.nr
    )
    tile_cycles += epilogue_arguments.expression.cycles * tile.mr * tile.nr / lanes
    cycles = batch_size * ceil_divide(m, tile.mr) * panel_count * math.ceil(tile_cycles)
    min_item_count = ceil_divide(machine.choose_task_count(cycles), batch_size)
    input_row_size = segment_length * math.isqrt(segment_count)
    rows_per_block, panels_per_group = _choose_blocking(
        machine.target, mr, tile.nr, m, panel_count, input_row_size, panel_size, min_item_count
    )
    block_count, group_count = ceil_divide(m, rows_per_block), ceil_divide(panel_count, panels_per_group)
    epilogue, operands = epilogue_arguments.bind_operands()
    kernel = GemmKernel(tile, unroll_factor, is_indirect, epilogue)
    kernel_call = kernel.bind(
        operands,
        x=x,
        weights=weights,
        out=out,
        batch_offsets=create_grid(batch.shape, *batch.strides),
        line_offsets=create_grid(out_rows.shape[:-1], x_rows.strides, out_rows.strides),
        segment_offsets=View.from_table(segment_offsets),
        m=m,
        x_row_stride=(0, *x_rows.strides)[-1],
        out_row_stride=(0, *out_rows.strides)[-1],
        rows_per_line=(1, *out_rows.shape)[-1],
        segment_count=segment_count,
        segment_length=segment_length,
        n=n,
        rows_per_block=rows_per_block,
        block_count=block_count,
        panel_count=panel_count,
        panels_per_group=panels_per_group,
        group_count=group_count,
        panel_size=panel_size,
        prefetch_stride=minimum(16, ceil_divide(unroll_factor * k_step_size, rows_per_block // mr)),
    )
    variants = [(indicator, replace(kernel, tile=variant_tile)) for indicator, variant_tile in variant_tiles]
    kernel_call = kernel_call._replace(variants=variants)
    return ParallelRange(kernel_call, batch_size * block_count * group_count, cycles)


def _fit_tile(tile: Tile, m: int) -> tuple[Tile, list[tuple[int, Tile]]]:
    """Return `tile` with at most `m` rows and, for a symbolic `m`, variants with fewer rows and their indicators.

    The last tile overlaps the previous one, so the variant with one row less is used where it wastes fewer rows.
    """
    if not is_symbolic(m) or m < 2:
        return tile._replace(mr=int(min(tile.mr, m))), []
    variants, min_rows = [], tile.mr
    if tile.mr > 3 and estimate_size(m) < _MIN_UNTRIMMED_M and is_symbolic(m % tile.mr):
        min_rows = tile.mr - 1
        trimmed_rows, default_rows = (ceil_divide(m, mr) * mr for mr in (min_rows, tile.mr))
        variants.append((indicate_less(33 * trimmed_rows, 32 * default_rows), tile._replace(mr=min_rows)))
    if max(2, get_min_positive(m)) < min_rows:
        variants.append((indicate_less(m, min_rows), tile._replace(mr=2)))
    return tile, variants


def _choose_blocking(
    target: Target,
    mr: int,
    nr: int,
    m: int,
    panel_count: int,
    input_row_size: int,
    panel_size: int,
    min_item_count: int,
) -> tuple[int, int]:
    """Return the rows per block and the panels per group that give about `min_item_count` work items or more.

    Threads split M if the weights are smaller than the activations, and N otherwise, to minimize what they all read.
    """
    block_bytes = round(_BLOCK_L2_FRACTION * target.l2_cache_bytes)
    tile_count = ceil_divide(m, mr)
    row_size = input_row_size + minimum(panel_count * nr, 256)
    max_tiles_per_block = minimum(MAX_BLOCK_ROWS, maximum(48, block_bytes // (4 * row_size))) // mr
    weight_size = panel_count * panel_size
    if is_symbolic(m) and not is_symbolic(weight_size) and 4 * weight_size < block_bytes:
        # Each thread keeps its rows from layer to layer. This rule is also much cheaper to bind.
        block_count = maximum(ceil_divide(tile_count, max_tiles_per_block), min_item_count)
        return ceil_divide(tile_count, block_count) * mr, panel_count
    are_weights_cached = indicate_less(SMALL_IMAGE_PIXELS, m) * indicate_less(4 * weight_size, 2 * block_bytes)
    are_weights_smaller = maximum(indicate_less(weight_size - 1, m * row_size), indicate_less(panel_count, 2))
    row_split = maximum(ceil_divide(tile_count, max_tiles_per_block), minimum(min_item_count, tile_count // 4))
    row_split = minimum(tile_count, row_split)
    row_split += row_split % 2 * indicate_less(1, min_item_count)
    column_split = ceil_divide(tile_count, MAX_BLOCK_ROWS // mr)
    block_count = select_size(maximum(are_weights_cached, are_weights_smaller), row_split, column_split)
    group_count = minimum(panel_count, ceil_divide(min_item_count, block_count))
    return ceil_divide(tile_count, block_count) * mr, ceil_divide(panel_count, group_count)


@dataclass
class MatMulStep(Step):
    """`x` is [*batch, M, K] and `out` is [*batch, M, N]. `weights` is broadcast to [*batch, packed matrix]."""

    x: View
    weights: View
    tile: Tile
    epilogue: EpilogueArguments

    @property
    def name(self) -> str:
        return "MatMul"

    def get_row_tiling(self, axis: int, lanes: int) -> RowTiling | None:
        if axis >= len(self.out.shape) - 2:
            return None
        accesses = list(map(RowAccess, (self.x, self.weights, *self.epilogue.operands)))
        return RowTiling(accesses, self.out.size * self.x.shape[-1] / (2 * lanes))

    def restrict_to_rows(self, axis: int, out: View, views: list[View], padding_before: int) -> Step:
        return MatMulStep(out, views[0], views[1], self.tile, EpilogueArguments(self.epilogue.expression, views[2:]))

    def create_phases(self, machine: Machine) -> list[Phase]:
        batch_shape, m = self.out.shape[:-2], self.out.shape[-2]
        row_index_strides = [m * math.prod(batch_shape[axis + 1 :]) for axis in range(len(batch_shape))]
        tensor_strides = [view.strides for view in (self.x, self.weights, self.out)]
        batch = Batch(batch_shape, [*tensor_strides, row_index_strides, [0] * len(batch_shape)])
        x, out = (view.with_layout(view.shape[-2:], view.strides[-2:]) for view in (self.x, self.out))
        gemm = bind_gemm(machine, self.tile, x, self.weights, out, self.epilogue, batch=batch)
        return [gemm.create_phase(machine)]


@dataclass
class ConvolutionStep(SlidingWindowStep):
    """A convolution without padding. `weights` is packed, with one matrix per group."""

    weights: View
    tile: Tile

    @property
    def name(self) -> str:
        return "Convolution"

    def get_row_tiling(self, axis: int, lanes: int) -> RowTiling | None:
        if self.weights.buffer.array is None:
            return None
        cycles = self.out.size // self.out.shape[-1] * self.weights.size / (2 * lanes)
        return RowTiling(self.get_row_accesses(axis), cycles, 8 * self.tile.mr, weight_bytes=self.weights.buffer.nbytes)

    def create_phases(self, machine: Machine) -> list[Phase]:
        x, out, group_count = self.x, self.out, self.weights.shape[0]
        segment_length, n = x.shape[-1] // group_count, out.shape[-1] // group_count
        batch = Batch([group_count], [[segment_length], self.weights.strides, [n], [0], [n]])
        window = list(self.window)
        tap_strides = [stride * dilation for stride, dilation in zip(x.strides[1:], self.dilations)]
        while window and (window[-1] == 1 or are_identical([tap_strides[len(window) - 1]], [segment_length])):
            segment_length *= window.pop()  # Taps that are contiguous in memory form one K segment.
        segment_offsets = [sum(map(operator.mul, tap, tap_strides)) for tap in itertools.product(*map(range, window))]
        pixel_strides = [x_stride * stride for x_stride, stride in zip(x.strides, (1, *self.strides))]
        x = x.with_layout((*out.shape[:-1], segment_length), (*pixel_strides, 1))
        out = out.slice_axis(len(out.shape) - 1, 0, n)
        gemm = bind_gemm(machine, self.tile, x, self.weights, out, self.epilogue, segment_offsets, batch)
        return [gemm.create_phase(machine)]
