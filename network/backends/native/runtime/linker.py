"""Links steps: assigns their buffers, compiles their kernels, and encodes their schedule as dispatch tables."""

import itertools
from collections.abc import Callable, Sequence, Sized

from ....graph.dtypes import Array
from ....graph.symbolic import Dim, may_exceed_one, select_size
from ....support.limits import check_limit
from ..codegen import jit
from ..codegen.compile_jobs import run_jobs
from ..codegen.kernels.base import KernelCall, Routine
from ..memory.liveness import compute_live_ranges
from ..memory.planner import assign_buffer_offsets, count_cache_lines
from ..memory.views import ABSOLUTE, ARENA, CACHE_LINE_BYTES, FIRST_IO_REGION, SCRATCH, TABLES, Buffer, View
from ..scheduler.base import Machine, Phase, Step
from ..target import Target
from .dispatch import WORD_BYTES, DispatchRoutine, WorkerRoutine
from .tables import DispatchTables
from .word_template import WordTemplate

_MAX_SERIAL_PACKING_BYTES = 1 << 20


def link_steps(
    steps: Sequence[Step], input_count: int, output_shapes: Sequence[Sequence[int]], machine: Machine
) -> DispatchTables:
    phases_by_step = [step.create_phases(machine) for step in steps]
    phases = [phase for step_phases in phases_by_step for phase in step_phases]
    kernel_calls_by_step = [_collect_kernel_calls(step_phases) for step_phases in phases_by_step]
    kernel_calls = {key: call for step_calls in kernel_calls_by_step for key, call in step_calls.items()}

    live_ranges = compute_live_ranges(
        [view for call in step_calls.values() for view in call.get_views()] for step_calls in kernel_calls_by_step
    )
    arena_bytes = assign_buffer_offsets(
        {buffer: live_ranges[buffer] for buffer in live_ranges if buffer.region == ARENA}
    )
    check_limit("tensor_bytes", arena_bytes, "the working memory")
    scratch_end = max((buffer.start + buffer.nbytes for buffer in live_ranges if buffer.region == SCRATCH), default=0)
    constants = [buffer for buffer in live_ranges if buffer.region == ABSOLUTE]

    is_parallel = machine.thread_count > 1 and any(
        may_exceed_one(len(phase.tasks) * phase.part_count) for phase in phases
    )
    kernels = [kernel for call in kernel_calls.values() for _, kernel in ((1, call.kernel), *call.variants)]
    _compile_and_pack([DispatchRoutine(), *[WorkerRoutine()] * is_parallel, *kernels], constants, machine)

    words = [arena_bytes, *[size for shape in output_shapes for size in shape]]
    computed_buffers: list[Callable[[], Array]] = []
    for buffer in live_ranges:
        if buffer.compute:
            buffer.region = FIRST_IO_REGION + input_count + len(output_shapes) + len(computed_buffers)
            computed_buffers.append(buffer.compute)
        elif buffer.region == TABLES:
            buffer.start = WORD_BYTES * len(words)
            words += buffer.words
    call_headers = {}
    for key, kernel_call in kernel_calls.items():
        call_headers[key] = (_select_kernel_address(kernel_call, machine.target), len(words))
        words += _encode_arguments(kernel_call)
    tasks = [task for phase in phases for task in phase.tasks]
    calls_offset = len(words)
    words += [word for task in tasks for call, *fields in task for word in (*call_headers[id(call)], *fields)]
    tasks_offset = len(words)
    words += _compute_start_indices(tasks)
    phases_offset = len(words)
    for phase, first_task in zip(phases, _compute_start_indices([phase.tasks for phase in phases])):
        words += _encode_phase(phase, first_task)
    return DispatchTables(
        WordTemplate(words),
        calls_offset,
        tasks_offset,
        phases_offset,
        step_starts=_compute_start_indices(phases_by_step),
        constants=constants,
        computed_buffers=computed_buffers,
        scratch_bytes=count_cache_lines(scratch_end) * CACHE_LINE_BYTES,
        is_parallel=is_parallel,
    )


def _collect_kernel_calls(phases: Sequence[Phase]) -> dict[int, KernelCall]:
    """Return the distinct kernel calls of `phases`, by `id`."""
    return {id(call.kernel_call): call.kernel_call for phase in phases for task in phase.tasks for call in task}


def _compile_and_pack(routines: Sequence[Routine], constants: Sequence[Buffer], machine: Machine) -> None:
    """Compile `routines`, and materialize the `constants` that no other executable has materialized."""
    with jit.lock:
        pending = sorted((buffer for buffer in constants if buffer.fill), key=lambda buffer: -buffer.nbytes)
        compile_jobs = jit.create_compile_jobs(routines, machine.target)
        is_parallel = compile_jobs or sum(buffer.nbytes for buffer in pending) > _MAX_SERIAL_PACKING_BYTES
        run_jobs(
            [*compile_jobs, *(buffer.materialize for buffer in pending)], machine.thread_count if is_parallel else 1
        )


def _select_kernel_address(kernel_call: KernelCall, target: Target) -> int:
    address = jit.get_function_address(kernel_call.kernel, target)
    for indicator, kernel in kernel_call.variants:
        address = select_size(indicator, jit.get_function_address(kernel, target), address)
    return address


def _encode_arguments(kernel_call: KernelCall) -> list[int]:
    words = []
    for argument in kernel_call.arguments:
        if isinstance(argument, View):
            buffer, itemsize = argument.buffer, argument.dtype.itemsize
            words += [buffer.region, buffer.start + argument.offset * itemsize, argument.iteration_stride * itemsize]
        else:
            words.append(argument)
    return words


def _encode_phase(phase: Phase, first_task: int) -> tuple[int, ...]:
    """Return the words of each PhaseField."""
    cycles = phase.cycles if isinstance(phase.cycles, Dim) else int(phase.cycles)
    return (
        first_task,
        len(phase.tasks) * phase.part_count,
        phase.part_count,
        cycles,
        phase.loop_length,
        phase.trip_count,
    )


def _compute_start_indices(groups: Sequence[Sized]) -> list[int]:
    return list(itertools.accumulate(map(len, groups), initial=0))
