"""Compiles a network whose sizes are constant or symbolic, and runs it as one native call."""

import copy
import itertools
import time
from collections.abc import Hashable, Mapping, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from ....graph.dtypes import Array
from ....graph.ir import FastPath, Layer, Network, Origin, Program, ShapeMatcher
from ....graph.run_context import Observer, StepTime, observer
from ....graph.symbolic import Binding, get_active_binding
from ....graph.tensor_info import TensorInfo
from ....graph.tracing import estimate_size
from ...interpreter import Interpreter
from ...program_cache import measure_network, merge_allocations
from ...templates import BoundTemplate
from ..lowering.context import LoweringContext
from ..memory.arena import ArenaPool
from ..memory.views import FIRST_IO_REGION, View
from ..memory.weight_packing import PREPACKED_KEY
from ..passes.decompose import decompose_ops
from ..scheduler.base import Machine, SlidingWindowStep, Step
from ..scheduler.binding import bind_steps
from ..scheduler.tile_fusion.grouping import fuse_row_tiles
from .execution_context import ExecutionContext, can_stage
from .fast_paths import create_general_fast_path, create_inline_fast_path
from .linker import link_steps
from .thread_pool import get_thread_pool


class Executable(Program):
    """A Program for a network whose layers are all native. Any number of threads may call it concurrently.

    If the network has symbolic sizes, each call takes their values from the active Binding.
    """

    def __init__(
        self, network: Network, machine: Machine, arena_pool: ArenaPool, tie_sensitive: frozenset[Origin] = frozenset()
    ) -> None:
        self._network, self._machine, self._arena_pool = network, machine, arena_pool
        self._binding, self._thread_pool = Binding(get_active_binding().values), get_thread_pool()
        use_counts = network.count_uses()
        self._input_infos = [slot.info if use_counts[slot] else None for slot in network.inputs.values()]
        output_infos = [slot.info for slot in network.outputs.values()]
        shape_bounds = itertools.pairwise(itertools.accumulate([len(info.sizes) for info in output_infos], initial=1))
        self._output_types = [(slice(*bounds), info.dtype) for bounds, info in zip(shape_bounds, output_infos)]
        """The words of a context's header that hold each output's shape, and its dtype."""
        self._io_infos = [*self._input_infos, *output_infos]
        steps = self._lower_network(tie_sensitive)
        self._link_steps(steps)
        has_window = any(isinstance(step, SlidingWindowStep) and max(step.window) > 1 for step in steps)
        self._symbolic_steps = steps if self._is_symbolic and has_window else []
        prepacked = {id(buffer): buffer.nbytes for buffer in self._tables.constants if buffer.key == PREPACKED_KEY}
        self._allocations = measure_network(network) | prepacked

    @property
    def is_promotable(self) -> bool:
        """Whether `bind_sizes` is expected to give a faster executable."""
        return bool(self._symbolic_steps)

    def find_largest_tensor_bytes(self) -> int:
        """Return the symbolic size of the tensor that is largest for nominal sizes. A trace must be active."""
        return max([step.out.buffer.nbytes for step in self._symbolic_steps], key=estimate_size)

    def bind_sizes(self, sizes: Sequence[int]) -> Executable:
        """Return an executable for only these values of the symbols, whose results have the same bits."""
        bound = copy.copy(self)
        bound._binding = Binding(sizes)
        bound._io_infos = self._evaluate_io_infos(bound._binding)
        with Binding(()).activate():
            bound._link_steps(bind_steps(self._symbolic_steps, sizes, self._machine))
        return bound

    def __call__(self, *inputs: Array) -> Sequence[Array]:
        results = self._try_run(inputs, get_active_binding().values)
        return self._fallback_program(*inputs) if results is None else results

    def get_allocations(self) -> Mapping[Hashable, int]:
        own_bytes = self._tables.own_bytes + max(1, len(self._idle_contexts)) * self._context_bytes
        fallback = [self._fallback_program] if "_fallback_program" in vars(self) else []
        return self._allocations | {id(self): own_bytes} | merge_allocations(fallback)

    def create_fast_path(
        self,
        inputs: Sequence[str],
        outputs: Sequence[str],
        flags: Mapping[str, Any],
        match_shapes: ShapeMatcher | None = None,
    ) -> FastPath:
        fast_path = self.create_general_fast_path(inputs, outputs, flags, match_shapes)
        binding = get_active_binding() if match_shapes else self._binding
        io_infos = self._evaluate_io_infos(binding)
        if flags or not all(map(can_stage, io_infos)):
            return fast_path
        context = ExecutionContext(self._tables, io_infos, self._thread_count, binding.values)
        if context.arena is None:
            return fast_path
        return create_inline_fast_path(
            inputs, outputs, context, fast_path, partial(self._bind_fallback_program, binding.values)
        )

    def create_general_fast_path(
        self, inputs: Sequence[str], outputs: Sequence[str], flags: Mapping[str, Any], match_shapes: ShapeMatcher | None
    ) -> FastPath:
        infos = {
            name: slot.info.with_shape(map(self._binding.evaluate, slot.info.sizes))
            for name, slot in zip(inputs, self._network.inputs.values())
        }
        return create_general_fast_path(infos, outputs, flags, match_shapes, self._try_run, self._bind_fallback_program)

    @cached_property
    def _fallback_program(self) -> Program:
        """The program to run after a guard fails. It raises the error, if the data is invalid."""
        with self._binding.activate():
            return Interpreter(self._network)

    def _bind_fallback_program(self, sizes: Sequence[int]) -> Program:
        return BoundTemplate(self._fallback_program, tuple(sizes or self._binding.values))

    def _evaluate_io_infos(self, binding: Binding) -> list[TensorInfo | None]:
        return [info and info.with_shape(map(binding.evaluate, info.sizes)) for info in self._io_infos]

    def _lower_network(self, tie_sensitive: frozenset[Origin]) -> list[Step]:
        views = [
            None if info is None else View.allocate(info.sizes, info.dtype, region)
            for region, info in enumerate(self._io_infos, FIRST_IO_REGION)
        ]
        context, input_count = LoweringContext(self._machine, tie_sensitive), len(self._input_infos)
        network = decompose_ops(self._network, self._machine.lanes)
        context.lower_network(network, views[:input_count], views[input_count:])
        return context.steps

    def _link_steps(self, steps: list[Step]) -> None:
        steps, input_count = fuse_row_tiles(steps, self._machine), len(self._input_infos)
        output_shapes = [info.sizes for info in self._io_infos[input_count:] if info]
        self._tables = link_steps(steps, input_count, output_shapes, self._machine)
        self._profile_ranges = _build_profile_ranges(steps, self._tables.step_starts)
        self._thread_count = self._machine.thread_count if self._tables.is_parallel else 1
        self._is_symbolic = self._tables.is_symbolic
        context = self._create_context()
        self._idle_contexts, self._context_bytes = [context], context.nbytes

    def _create_context(self) -> ExecutionContext:
        return ExecutionContext(self._tables, self._io_infos, self._thread_count)

    def _try_run(self, inputs: Sequence[Array], sizes: Sequence[int]) -> list[Array] | None:
        """Return the outputs, or None if a guard fails."""
        if self._thread_pool.slot_count < self._thread_count:
            self._thread_pool.start_workers(self._thread_count)
        try:
            context = self._idle_contexts.pop()
        except IndexError:
            context = self._create_context()
        pooled_arena = None
        try:
            if self._is_symbolic:
                context.bind_sizes(sizes)
            if context.arena is None:
                pooled_arena = context.bind_arena(self._arena_pool.acquire(context.arena_bytes))
            bound_inputs = []  # Keeps the copies alive during the native call.
            for index, (x, info, buffer) in enumerate(zip(inputs, self._input_infos, context.staging_buffers)):
                if buffer is not None:
                    buffer[...] = x
                elif info is not None:
                    is_usable = x.flags.c_contiguous and x.flags.aligned
                    bound_inputs.append(context.bind_io(index, x if is_usable else x.copy()))
            output_buffers = context.staging_buffers[len(inputs) :]
            results = [
                context.bind_io(index, np.empty(context.header[shape_words].tolist(), dtype))
                if buffer is None
                else buffer
                for index, ((shape_words, dtype), buffer) in enumerate(
                    zip(self._output_types, output_buffers), len(inputs)
                )
            ]
            observe = observer.get()
            if not (
                self._run_profiled(context, observe) if observe else context.run_phases(0, self._tables.step_starts[-1])
            ):
                return None
            return [x if buffer is None else x.copy() for x, buffer in zip(results, output_buffers)]
        except BaseException:
            context.rewind()
            raise
        finally:
            if pooled_arena is not None:
                self._arena_pool.release(pooled_arena)
            self._idle_contexts.append(context)

    def _run_profiled(self, context: ExecutionContext, observe: Observer) -> bool:
        """Run each step in a native call of its own, and return False if a guard fails."""
        start_times = []
        for phase_range in self._profile_ranges:
            start_times.append(time.perf_counter())
            if not context.run_phases(*phase_range):
                return False
        intervals = itertools.pairwise([*start_times, time.perf_counter()])
        for (name, layers), (start, end) in zip(self._profile_ranges.values(), intervals):
            observe(StepTime(layers, name, "native", start, end - start))
        return True


def _build_profile_ranges(
    steps: Sequence[Step], step_starts: Sequence[int]
) -> dict[tuple[int, int], tuple[str, tuple[Layer, ...]]]:
    """Map ranges of phases to a step name and layers. Consecutive steps of the same layers form one range."""
    ranges = {}
    for layers, group in itertools.groupby(range(len(steps)), lambda index: steps[index].layers):
        indices = list(group)
        ranges[step_starts[indices[0]], step_starts[indices[-1] + 1]] = (steps[indices[-1]].name, layers)
    return ranges
