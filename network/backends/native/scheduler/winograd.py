"""Winograd convolution: the cost model that selects it, its weight transform, and the schedule of its kernels."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from ....graph.dtypes import FLOAT32, INT64, Array
from ....graph.symbolic import indicate_less, is_symbolic, maximum, minimum
from ....support.arithmetic import ceil_divide
from ..codegen.kernels.base import KernelCall
from ..codegen.kernels.direct_fallback import DirectFallback
from ..codegen.kernels.gemm import Tile
from ..codegen.kernels.winograd import InputTransform, OutputTransform
from ..codegen.toom_cook import Transform
from ..memory.views import SCRATCH, View, compute_grid_offsets
from ..memory.weight_packing import compute_packed_shape, get_packed_weights, pack_into
from ..target import Target
from .base import CallRange, EpilogueArguments, Machine, ParallelRange, Phase, SlidingWindowStep, split_evenly
from .gemm import Batch, bind_gemm, select_tile

_MAX_ERROR_GROWTH = 50
"""Keeps a layer's error below about 1e-5 of its largest output."""
_MAX_SATURATED_ERROR_GROWTH = 25
"""A saturating activation keeps that error while it shrinks the outputs. This excludes the largest tiles."""
_MIN_TILE_COUNT = 9
"""With fewer tiles, the arithmetic saved does not amortize reading the larger transformed weights."""
_INPUT_CYCLES, _OUTPUT_CYCLES = 5, 3.6
"""The cost of transforming one vector of channels at one point."""
_SETUP_CYCLES = 10_000
_MEMORY_BYTES_PER_CYCLE = 4
_MAX_CACHED_WEIGHT_BYTES = 1 << 20
_SCRATCH_BYTES = 300 << 10
_MAX_BLAS_COLUMN_COUNT = 256
"""Matrix products this small keep BLAS from starting threads, which would spin and compete with the thread pool."""
_ZEROS = np.zeros(256, FLOAT32)


class WinogradConfig(NamedTuple):
    height_transform: Transform
    width_transform: Transform
    tile: Tile

    @property
    def points(self) -> int:
        return self.height_transform.points * self.width_transform.points


def _count_tiles(sizes: Sequence[int], transforms: Sequence[Transform], dilations: Sequence[int]) -> list[int]:
    counts = []
    for size, transform, dilation in zip(sizes, transforms, dilations):
        full_block_count, remainder = divmod(size, transform.outputs * dilation)
        counts.append(full_block_count * dilation + minimum(remainder, dilation))
    return counts


def _estimate_transform_cycles(point_count: int, channel_count: int, lanes: int, vector_cycles: float) -> int:
    return round(point_count * (1.8 + vector_cycles * math.ceil(channel_count / lanes))) + 54


def _add_streaming_cycles(cycles: float, weight_count: int) -> float:
    """Add to `cycles` the time to stream uncached weights from memory, which partly overlaps the arithmetic."""
    memory_cycles = 4 * weight_count / _MEMORY_BYTES_PER_CYCLE if 4 * weight_count > _MAX_CACHED_WEIGHT_BYTES else 0
    return math.hypot(cycles, memory_cycles)


@lru_cache(4096)
def select_winograd_config(
    target: Target,
    shape: tuple[int, ...],
    window: tuple[int, ...],
    dilations: tuple[int, ...],
    channel_count: int,
    is_saturated: bool,
) -> WinogradConfig | None:
    """Return the fastest configuration for an output `shape` with three spatial axes, or None to convolve directly."""
    output_count, tap_count, (window_depth, *plane_window) = shape[-1], math.prod(window), window
    direct_cycles = select_tile(target, math.prod(shape[:-1]), tap_count, channel_count, output_count)[1]
    best_config, max_error_growth = None, _MAX_SATURATED_ERROR_GROWTH if is_saturated else _MAX_ERROR_GROWTH
    min_cycles = 0.85 * _add_streaming_cycles(direct_cycles, tap_count * channel_count * output_count) - _SETUP_CYCLES
    candidates = [
        [Transform(1, 1)] if size == 1 else [Transform(n - size + 1, size) for n in (4, 5, 6, 8, 10, 12) if n > size]
        for size in plane_window
    ]
    for height_transform, width_transform in itertools.product(*candidates):
        plane_tile_count = math.prod(_count_tiles(shape[2:], (height_transform, width_transform), dilations))
        point_count = height_transform.points * width_transform.points
        if (
            shape[0] * plane_tile_count >= _MIN_TILE_COUNT
            and 1 < point_count <= 64
            and height_transform.max_error_growth * width_transform.max_error_growth <= max_error_growth
        ):
            tile_count = shape[0] * plane_tile_count * (shape[1] + window_depth // 2)
            tile, gemm_cycles = select_tile(
                target, tile_count if tile_count <= 96 else 24, window_depth, channel_count, output_count
            )
            gemm_cycles *= point_count * (1 if tile_count <= 96 else tile_count / 24)
            transform_cycles = _estimate_transform_cycles(point_count, channel_count, target.lanes, _INPUT_CYCLES)
            transform_cycles += _estimate_transform_cycles(point_count, output_count, target.lanes, _OUTPUT_CYCLES)
            cycles = (
                _add_streaming_cycles(gemm_cycles, point_count * window_depth * channel_count * output_count)
                + tile_count * transform_cycles
            )
            cycles *= 1 + 0.04 * (point_count > 36) + 0.02 * (height_transform.points != width_transform.points)
            if cycles < min_cycles:
                best_config, min_cycles = WinogradConfig(height_transform, width_transform, tile), cycles
    return best_config


def transform_weights(filter: View, config: WinogradConfig, lanes: int) -> View:
    """Return the weights [point, packed matrix] of the constant filter[depth, height, width, input, output]."""
    filter, tile = filter.permute((1, 2, 0, 3, 4)), config.tile
    window_height, panel_count, window_width, *panel_shape = compute_packed_shape(filter, tile, lanes)

    def fill_weights(transformed: Array) -> None:
        """Transform one panel at a time, so that the packed filter stays in the cache."""
        filter_matrix = np.kron(config.height_transform.filter_matrix, config.width_transform.filter_matrix).astype(
            FLOAT32
        )
        packed = np.empty((window_height, 1, window_width, *panel_shape), FLOAT32)
        chunk_size = math.gcd(math.prod(panel_shape), _MAX_BLAS_COLUMN_COUNT)
        source = packed.reshape(window_height * window_width, -1, chunk_size).swapaxes(0, 1)
        for index, target in enumerate(np.split(transformed, panel_count, 1)):
            first_column = min(index * tile.nr, filter.shape[4] - tile.nr)
            pack_into(filter.slice_axis(4, first_column, tile.nr), tile, packed)
            np.matmul(filter_matrix, source, out=target.reshape(config.points, -1, chunk_size).swapaxes(0, 1))

    cache_key = (config.height_transform, config.width_transform, tile[1:], lanes)
    return get_packed_weights(filter, cache_key, (config.points, panel_count * math.prod(panel_shape)), fill_weights)


def get_fallback_filter(filter: View) -> View:
    """Return the constant `filter`, or a copy of it if its output channels are not contiguous."""
    if filter.has_dense_channels:
        return filter
    return get_packed_weights(filter, "contiguous", filter.shape, lambda target: np.copyto(target, filter.to_array()))


@dataclass
class WinogradStep(SlidingWindowStep):
    """Convolves volumes. Only the height and width are transformed; the GEMM convolves directly along the depth."""

    weights: View
    config: WinogradConfig
    fallback_filter: View

    @property
    def name(self) -> str:
        height, width, _ = self.config
        return f"Winograd F({height.outputs}x{width.outputs},{height.taps}x{width.taps})"

    @cached_property
    def tile_count(self) -> int:
        return self.out.shape[0] * math.prod(self._tile_counts)

    @cached_property
    def _tile_counts(self) -> list[int]:
        """Along the height, width and depth. The depth padding after one tile column also precedes the next."""
        depth_count = max(
            self.out.shape[1],
            self.padding_before[0] + self.x.shape[1],
            self.out.shape[1] + self._halo_tile_count - self.padding_before[0],
        )
        return [*_count_tiles(self.out.shape[2:], self.config[:2], self.dilations[1:]), depth_count]

    @cached_property
    def _halo_tile_count(self) -> int:
        """The number of subsequent tiles that the GEMM of a tile reads."""
        return self.window[0] - 1

    @cached_property
    def _input_tile_count(self) -> int:
        """Only depth padding follows the last tile. GEMM results that read beyond it are never stored."""
        return self.tile_count + min(self._halo_tile_count, self.padding_before[0])

    @property
    def _block_size(self) -> int:
        """The tiles in a block: as many as fit in the cache, or enough to amortize reading the weights."""
        mr, weight_bytes = self.config.tile.mr, self.weights.buffer.nbytes
        tile_bytes = 4 * self.config.points * (self.x.shape[-1] + self.out.shape[-1])
        min_tile_count = 12 if weight_bytes < _SCRATCH_BYTES else 24 if weight_bytes < 4 << 20 else 48
        return ceil_divide(min(96, max(min_tile_count, _SCRATCH_BYTES // tile_bytes)), mr) * mr

    def create_phases(self, machine: Machine) -> list[Phase]:
        """With many tiles, each task runs all kernels on one block of tiles at a time, while it is in the cache.

        With few tiles, the weights dominate. Then each kernel is a phase, and the threads divide the GEMMs by point.
        """
        masks = View.allocate((self.tile_count,), INT64)
        fallback = self._bind_fallback(masks, machine.lanes)
        has_large_weights = self.weights.buffer.nbytes > _SCRATCH_BYTES
        max_shared_count = 4 * (self._block_size if has_large_weights else self.config.tile.mr) - 1
        is_shared = indicate_less(self.tile_count, max_shared_count + 1) * (machine.thread_count > 1)
        phases = []
        # With symbolic sizes, both schedules are linked, and the one that does not apply has no parts.
        if is_symbolic(is_shared) or is_shared:
            shared_phases = self._create_shared_phases(machine, masks, fallback, max_shared_count)
            phases += [phase.run_if(is_shared) for phase in shared_phases]
        if is_symbolic(self.tile_count):
            phases.append(self._create_symbolic_block_phase(machine, masks, fallback).run_if(1 - is_shared))
        elif not is_shared:
            phases.append(self._create_block_phase(machine, masks, fallback))
        return phases

    def _create_shared_phases(self, machine: Machine, masks: View, fallback: KernelCall, max_count: int) -> list[Phase]:
        tile_count = minimum(self.tile_count, max_count)
        capacity = max_count if is_symbolic(tile_count) else tile_count
        input_transform, bind_block_gemm, output_transform = self._bind_kernels(
            machine, tile_count, capacity, masks, is_shared=True
        )
        last_phase = output_transform.create_phase(machine)
        last_phase.tasks[0].append(CallRange(fallback, 0, tile_count))
        return [input_transform.create_phase(machine), bind_block_gemm(tile_count, 1).create_phase(machine), last_phase]

    def _create_symbolic_block_phase(self, machine: Machine, masks: View, fallback: KernelCall) -> Phase:
        """Each part is one block. Its share of the GEMM's batch is one matrix for each point."""
        tile_count, mr = self.tile_count, self.config.tile.mr
        block_count = ceil_divide(tile_count, self._block_size * machine.thread_count) * machine.thread_count
        block_size = ceil_divide(tile_count, block_count * mr) * mr
        block_count = ceil_divide(tile_count, block_size)
        input_transform, bind_block_gemm, output_transform = self._bind_kernels(
            Machine(machine.target, 1), tile_count, self._block_size, masks, is_shared=False
        )
        kernels = input_transform, bind_block_gemm(block_size, block_count), output_transform
        calls = [*[kernel.call for kernel in kernels], CallRange(fallback, 0, tile_count)]
        return Phase([calls], sum(kernel.cycles for kernel in kernels), block_count)

    def _create_block_phase(self, machine: Machine, masks: View, fallback: KernelCall) -> Phase:
        tile_count, mr, block_size = self.tile_count, self.config.tile.mr, self._block_size
        block_count = ceil_divide(tile_count, block_size * machine.thread_count) * machine.thread_count
        block_size = ceil_divide(tile_count, block_count * mr) * mr
        input_transform, bind_block_gemm, output_transform = self._bind_kernels(
            Machine(machine.target, 1), block_size, block_size, masks, is_shared=False
        )
        gemms = {count: bind_block_gemm(count, 1) for count in {block_size, tile_count % block_size or block_size}}
        block_calls = [
            (
                CallRange(input_transform.kernel_call, begin, min(end + self._halo_tile_count, self._input_tile_count)),
                gemms[end - begin].call,
                CallRange(output_transform.kernel_call, begin, end),
                CallRange(fallback, begin, end),
            )
            for begin, end in itertools.pairwise([*range(0, tile_count, block_size), tile_count])
        ]
        cycles = (input_transform.cycles + gemms[block_size].cycles + output_transform.cycles) * tile_count / block_size
        ranges = split_evenly(len(block_calls), min(machine.thread_count, 2) * machine.choose_task_count(cycles))
        return Phase([[call for calls in block_calls[begin:end] for call in calls] for begin, end in ranges], cycles)

    def _bind_kernels(
        self, machine: Machine, tile_count: int, capacity: int, masks: View, is_shared: bool
    ) -> tuple[ParallelRange, Callable[[int, int], ParallelRange], ParallelRange]:
        """Return the input transform, a binder for GEMMs of up to `capacity` tiles, and the output transform."""
        (height_transform, width_transform, tile), point_count, lanes = self.config, self.config.points, machine.lanes
        channel_count, output_count, window_depth = self.x.shape[-1], self.out.shape[-1], self.window[0]
        row_capacity = max(capacity, tile.mr)  # Excess rows are multiplied, and their results are ignored.
        inputs = _allocate_points(
            point_count, row_capacity + self._halo_tile_count, channel_count, None if is_shared else 0
        )
        outputs = _allocate_points(point_count, row_capacity, output_count, None if is_shared else inputs.buffer.nbytes)
        input_transform = InputTransform(
            height_transform, width_transform, min(lanes, channel_count), self.x.shape[1] > 1
        ).bind(
            x=self.x,
            zeros=View.from_constant(_ZEROS),
            **self._get_transform_arguments(self.x, inputs, self.padding_before, is_shared),
        )
        epilogue, operands = self.epilogue.bind_operands()
        output_transform = OutputTransform(
            height_transform, width_transform, min(lanes, output_count), self.out.shape[1] > 1, epilogue
        ).bind(
            operands,
            out=self.out,
            fallback_masks=masks,
            **self._get_transform_arguments(self.out, outputs, (0, 0, 0), is_shared),
        )
        batch_strides = [[0, view.strides[0]] for view in (inputs, self.weights, outputs)] + [[0, 0]] * 2
        tile_stride = inputs.strides[1]
        k_size, k_offsets = (
            (window_depth * tile_stride, [0])
            if tile_stride == channel_count
            else (channel_count, range(0, window_depth * tile_stride, tile_stride))
        )

        def bind_block_gemm(row_count: int, block_count: int) -> ParallelRange:
            batch = Batch([block_count, point_count], batch_strides)
            x = inputs.with_layout((maximum(row_count, tile.mr), k_size), inputs.strides[1:])
            out = outputs.with_layout((x.shape[0], output_count), outputs.strides[1:])
            return bind_gemm(machine, tile, x, self.weights, out, EpilogueArguments(), k_offsets, batch)

        input_tile_count = minimum(tile_count + self._halo_tile_count, self._input_tile_count)
        input_cycles = tile_count * _estimate_transform_cycles(point_count, channel_count, lanes, _INPUT_CYCLES)
        output_cycles = tile_count * _estimate_transform_cycles(point_count, output_count, lanes, _OUTPUT_CYCLES)
        return (
            ParallelRange(input_transform, input_tile_count, input_cycles),
            bind_block_gemm,
            ParallelRange(output_transform, tile_count, output_cycles),
        )

    def _bind_fallback(self, masks: View, lanes: int) -> KernelCall:
        x, filter, (epilogue, operands) = self.x, self.fallback_filter, self.epilogue.bind_operands()
        channel_count, output_count = filter.shape[-2:]
        tap_offsets = compute_grid_offsets(self.window, *np.diag(self.dilations).tolist(), filter.strides)
        taps = tap_offsets - [*self.padding_before, 0]
        vector_count = min(4, max(1, output_count // lanes))
        return DirectFallback(min(lanes, channel_count), min(lanes, output_count), vector_count, epilogue).bind(
            operands,
            x=x,
            filter=filter,
            out=self.out,
            taps=View.from_constant(taps),
            zeros=View.from_constant(np.zeros(channel_count, FLOAT32)),
            fallback_masks=masks,
            tile_height=self.config.height_transform.outputs,
            tile_width=self.config.width_transform.outputs,
            tap_count=len(taps),
            filter_stride=filter.strides[-2],
            **dict(zip(("x_depth", "x_height", "x_width", "x_channel_count"), x.shape[1:])),
            **dict(zip(("x_image_stride", "x_depth_stride", "x_row_stride", "x_pixel_stride"), x.strides)),
            **self._get_grid_arguments(self.out),
        )

    def _get_transform_arguments(
        self, image: View, points: View, padding_before: Sequence[int], is_shared: bool
    ) -> dict[str, View | int]:
        return {
            "points": points,
            "is_shared": int(is_shared),
            **dict(zip(("point_stride", "tile_stride"), points.strides)),
            **dict(zip(("padding_front", "padding_top", "padding_left"), padding_before)),
            **self._get_grid_arguments(image),
        }

    def _get_grid_arguments(self, image: View) -> dict[str, int]:
        return {
            **dict(zip(("tile_count_h", "tile_count_w", "tile_count_d"), self._tile_counts)),
            **dict(zip(("depth", "height", "width", "channel_count"), image.shape[1:])),
            **dict(zip(("image_stride", "depth_stride", "row_stride", "pixel_stride"), image.strides)),
            **dict(zip(("dilation_h", "dilation_w"), self.dilations[1:])),
        }


def _allocate_points(point_count: int, tile_count: int, channel_count: int, scratch_start: int | None) -> View:
    """Return a view [point, tile, channel]. Points are an odd number of cache lines apart, to avoid set conflicts."""
    tile_stride = channel_count + 16 * (channel_count % 256 == 0)
    shape = (point_count, 16 * (ceil_divide(tile_count * tile_stride, 16) | 1))
    buffer = View.allocate(shape) if scratch_start is None else View.allocate(shape, FLOAT32, SCRATCH, scratch_start)
    return buffer.with_layout((point_count, tile_count, channel_count), (shape[1], tile_stride, 1))
