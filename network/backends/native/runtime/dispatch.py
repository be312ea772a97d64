"""The native routines that execute dispatch tables: the caller's loop over phases, and the workers' loop.

Phases run in order, and the last phase of a loop jumps back. A phase is a range of tasks, which may run concurrently,
and a task is a range of kernel calls. A task with several parts counts as that many tasks, which divide the work items
of each call evenly; so no table grows with the size of a tensor.

Each thread is assigned a range of a phase's tasks and executes it from the front, so that it reuses the data that it
cached in the previous phase. Then it steals from the back of the other ranges, so no thread waits for one that is
asleep or preempted, unless that one is in the middle of a task.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum

from ....frozen import frozen
from ..codegen.emitter import POINTER, Emitter, Index, Pointer, Type, Value, Variable
from ..codegen.kernels.base import GUARD_FLAG_OFFSET, Routine
from ..memory.views import TABLES
from ..scheduler.cost_model import MAX_SEGMENT_CYCLES
from ..target import Target

WORD_BYTES = 8
CALL_WORDS = 5
"""A call is the kernel's address, the offset of its argument block in TABLES, and the other fields of CallRange."""
GUARD_FAILED, SUSPENDED = 1, 2
"""The values of `Frame.STATUS` after a native call that has not run all phases."""


class PhaseField(IntEnum):
    """The word indices of an entry in the table of phases."""

    FIRST_TASK = 0
    TASK_COUNT = 1
    """With each part counted."""
    PART_COUNT = 2
    CYCLES = 3
    LOOP_LENGTH = 4
    TRIP_COUNT = 5
    WORD_COUNT = 6


class Frame(IntEnum):
    """The word indices of the frame, which holds the arguments of one native call."""

    POOL = 0
    PHASES = 1
    TASKS = 2
    CALLS = 3
    FIRST_PHASE = 4
    """With FIRST_TASK and ITERATION, where to start. A suspended call sets all three to where it must resume."""
    END_PHASE = 5
    THREAD_COUNT = 6
    SCRATCH_BYTES = 7
    FIRST_TASK = 9
    ITERATION = 10
    REGIONS = 16
    STATUS = REGIONS + GUARD_FLAG_OFFSET


class PoolField(IntEnum):
    """The word indices of the pool's shared state. Each frequently written word has its own cache line."""

    YIELD = 0
    ACQUIRE_LOCK = 1
    RELEASE_LOCK = 2
    FRAME = 8
    BUSY = 16
    COMPLETED_TASK_COUNT = 32
    WORKER_SLOTS = 48


class WorkerSlot(IntEnum):
    """The word indices of one thread's state. The calling thread has slot 0."""

    TASK_RANGE = 0
    """The next task in the low 32 bits, and the end of the range in the high 32 bits."""
    PHASE = 1
    """The address of the phase's entry. It shares a cache line with TASK_RANGE, as does ITERATION."""
    ITERATION = 2
    ASLEEP = 8
    LOCK = 9
    POOL = 10
    INDEX = 11
    WORD_COUNT = 16


_VOID = Type("void")
_PHASE_OVERHEAD_CYCLES = 50
_SPINS_BEFORE_YIELD = 128
_SPINS_BEFORE_SLEEP = 100 * _SPINS_BEFORE_YIELD
"""About 0.25 ms."""


@frozen
class DispatchRoutine(Routine):
    """void dispatch(frame): run the frame's phases. If another call owns the pool, run them on this thread alone.

    After MAX_SEGMENT_CYCLES of work it suspends, so that Python can handle signals.
    """

    def emit_module(self, target: Target, name: str) -> str:
        emitter = Emitter(target, name, [POINTER])
        frame = Pointer(emitter.parameters[0], "i64")
        pool, thread_count = _load_pointer(frame, Frame.POOL), frame[Frame.THREAD_COUNT]
        owns_pool = Variable(emitter.create_constant(0, Type("i1")))
        with emitter.when(thread_count > 1):
            owns_pool.value = (pool + PoolField.BUSY).atomic_update("xchg", 1).compare("==", 0)
        with emitter.when(owns_pool.value):
            pool[PoolField.FRAME] = frame.address
        with _emit_flush_to_zero(emitter):
            self._emit_phase_loop(emitter, frame, owns_pool.value)
        with emitter.when(owns_pool.value):
            (pool + PoolField.BUSY).atomic_store(0)
        return emitter.get_module_text()

    def _emit_phase_loop(self, emitter: Emitter, frame: Pointer, owns_pool: Value) -> None:
        position = {field: Variable(frame[field]) for field in (Frame.FIRST_PHASE, Frame.FIRST_TASK, Frame.ITERATION)}
        phase_index, first_task, iteration = position.values()
        spent_cycles = Variable(emitter.create_integer(0))
        with emitter.loop_forever() as exit_label:
            emitter.jump_if(phase_index.value >= frame[Frame.END_PHASE], exit_label)
            must_suspend = spent_cycles.value > MAX_SEGMENT_CYCLES
            with emitter.when(must_suspend):
                frame[Frame.STATUS] = emitter.create_integer(SUSPENDED)
                for field, variable in position.items():
                    frame[field] = variable.value
            emitter.jump_if(must_suspend, exit_label)

            phase = _load_pointer(frame, Frame.PHASES) + phase_index.value * PhaseField.WORD_COUNT
            task_count, cycles = phase[PhaseField.TASK_COUNT], phase[PhaseField.CYCLES]
            end_task = Variable(task_count)
            with emitter.when(cycles > MAX_SEGMENT_CYCLES):
                tasks_per_thread = task_count // (cycles // MAX_SEGMENT_CYCLES) + 1
                end_task.value = (first_task.value + tasks_per_thread * frame[Frame.THREAD_COUNT]).clamp_max(task_count)
            count = end_task.value - first_task.value
            is_parallel = owns_pool & (count > 1)
            with emitter.when(is_parallel):
                self._emit_parallel_phase(emitter, frame, phase, iteration.value, first_task.value, count)
            with emitter.when(~is_parallel & (count > 0)):
                for task in emitter.loop(first_task.value, end_task.value):
                    _emit_task_calls(emitter, frame, phase, iteration.value, task, emitter.create_integer(0))
            emitter.jump_if(frame[Frame.STATUS] > 0, exit_label)

            spent_cycles.value += cycles + _PHASE_OVERHEAD_CYCLES
            first_task.value = end_task.value
            with emitter.when(end_task.value >= task_count):
                loop_length, next_iteration = phase[PhaseField.LOOP_LENGTH], iteration.value + 1
                repeats = next_iteration < phase[PhaseField.TRIP_COUNT]
                first_task.value = emitter.create_integer(0)
                phase_index.value += 1 - repeats.select(loop_length, 0)
                iteration.value = repeats.select(next_iteration, (loop_length < 1).select(iteration.value, 0))

    def _emit_parallel_phase(
        self, emitter: Emitter, frame: Pointer, phase: Pointer, iteration: Value, first_task: Value, task_count: Value
    ) -> None:
        pool, thread_count = _load_pointer(frame, Frame.POOL), frame[Frame.THREAD_COUNT]
        initial_count = (pool + PoolField.COMPLETED_TASK_COUNT).atomic_load()
        for offset in emitter.loop(0, thread_count):
            thread_index = thread_count - 1 - offset  # Workers come first: they take longer to start.
            slot = _get_worker_slot(pool, thread_index)
            start, end = (
                first_task + (task_count * index + thread_count - 1) // thread_count
                for index in (thread_index, thread_index + 1)
            )
            slot[WorkerSlot.PHASE], slot[WorkerSlot.ITERATION] = phase.address, iteration
            (slot + WorkerSlot.TASK_RANGE).atomic_store(start | (end << 32))
            with emitter.when(((slot + WorkerSlot.ASLEEP).atomic_load() > 0) & (start < end)):
                (slot + WorkerSlot.ASLEEP).atomic_store(0)
                emitter.call(pool.cast("ptr")[PoolField.RELEASE_LOCK], _VOID, slot.cast("ptr")[WorkerSlot.LOCK])
        expected_count = (
            initial_count
            + task_count
            - _emit_work_stealing_loop(emitter, pool, emitter.create_integer(0), is_caller=True)
        )
        with _emit_spin_loop(emitter, pool) as (exit_label, _):
            emitter.jump_if(
                (pool + PoolField.COMPLETED_TASK_COUNT).atomic_load().compare("==", expected_count), exit_label
            )


@frozen
class WorkerRoutine(Routine):
    """void run_worker(slot): the main loop of a worker thread, which never returns."""

    def emit_module(self, target: Target, name: str) -> str:
        emitter = Emitter(target, name, [POINTER])
        slot = Pointer(emitter.parameters[0], "i64")
        pool = _load_pointer(slot, WorkerSlot.POOL)
        with (
            _emit_flush_to_zero(emitter),
            emitter.loop_forever(),
            _emit_spin_loop(emitter, pool) as (restart_label, spin_count),
        ):
            task_range = (slot + WorkerSlot.TASK_RANGE).atomic_load()
            has_tasks = (task_range & 0xFFFFFFFF) < (task_range >> 32)
            with emitter.when(has_tasks):
                (pool + PoolField.COMPLETED_TASK_COUNT).atomic_update(
                    "add", _emit_work_stealing_loop(emitter, pool, slot[WorkerSlot.INDEX], is_caller=False)
                )
            is_idle = spin_count > _SPINS_BEFORE_SLEEP
            with emitter.when(is_idle & ~has_tasks):
                (slot + WorkerSlot.ASLEEP).atomic_store(1)
                blocking = emitter.create_constant(1, Type("i32"))
                emitter.call(
                    pool.cast("ptr")[PoolField.ACQUIRE_LOCK], Type("i32"), slot.cast("ptr")[WorkerSlot.LOCK], blocking
                )
            emitter.jump_if(has_tasks | is_idle, restart_label)
        return emitter.get_module_text()


def _emit_work_stealing_loop(emitter: Emitter, pool: Pointer, thread_index: Value, is_caller: bool) -> Value:
    """Execute the thread's own tasks, then steal from the other threads. Return the number of tasks executed.

    A phase cannot end before that number is reported, so the frame stays valid once a worker has claimed a task.
    """
    executed_count, offset = Variable(emitter.create_integer(0)), Variable(emitter.create_integer(0))
    owner_index = Variable(thread_index)
    with emitter.loop_forever() as exit_label:
        slot = _get_worker_slot(pool, owner_index.value)
        range_pointer = slot + WorkerSlot.TASK_RANGE
        task_range = range_pointer.atomic_load()
        begin, end = task_range & 0xFFFFFFFF, task_range >> 32
        is_own = offset.value.compare("==", 0)
        with (
            emitter.when(begin < end),
            emitter.when(
                range_pointer.compare_exchange(task_range, is_own.select(task_range + 1, task_range - (1 << 32)))
            ),
        ):
            frame, phase = _load_pointer(pool, PoolField.FRAME), _load_pointer(slot, WorkerSlot.PHASE)
            task = is_own.select(begin, end - 1)
            _emit_task_calls(emitter, frame, phase, slot[WorkerSlot.ITERATION], task, thread_index)
            executed_count.value += 1
        with emitter.when(begin >= end):
            if not is_caller:  # If each thread has one task, an attempt to steal only delays the barrier.
                emitter.jump_if(executed_count.value < 2, exit_label)
            thread_count = _load_pointer(pool, PoolField.FRAME)[Frame.THREAD_COUNT]
            offset.value += 1
            emitter.jump_if(offset.value >= thread_count, exit_label)
            owner_index.value = (thread_index + offset.value) % thread_count
    return executed_count.value


def _emit_task_calls(
    emitter: Emitter, frame: Pointer, phase: Pointer, iteration: Value, task: Value, thread_index: Value
) -> None:
    """Make the calls of `task`, which counts from the start of `phase` with each part as one task."""
    part_count, task_index, part = phase[PhaseField.PART_COUNT], Variable(task), Variable(emitter.create_integer(0))
    with emitter.when(part_count > 1):
        task_index.value, part.value = task // part_count, task % part_count
    call_bounds = _load_pointer(frame, Frame.TASKS) + (phase[PhaseField.FIRST_TASK] + task_index.value)
    regions, scratch_offset = frame + Frame.REGIONS, thread_index * frame[Frame.SCRATCH_BYTES]
    for index in emitter.loop(call_bounds[0], call_bounds[1]):
        call = _load_pointer(frame, Frame.CALLS) + index * CALL_WORDS
        begin, end = Variable(call[2]), Variable(call[3])
        with emitter.when(part_count > 1):
            item_count = call[3] - call[2]
            begin.value, end.value = (call[2] + item_count * (part.value + side) // part_count for side in (0, 1))
        with emitter.when(begin.value < end.value):
            arguments = (_load_pointer(regions, TABLES) + call[1]).address
            emitter.call(
                call.cast("ptr")[0],
                _VOID,
                arguments,
                begin.value,
                end.value,
                iteration + call[4],
                regions.address,
                scratch_offset,
            )


def _load_pointer(words: Pointer, index: int) -> Pointer:
    return Pointer(words.cast("ptr")[index], "i64")


def _get_worker_slot(pool: Pointer, thread_index: Index) -> Pointer:
    return pool + PoolField.WORKER_SLOTS + thread_index * WorkerSlot.WORD_COUNT


@contextmanager
def _emit_spin_loop(emitter: Emitter, pool: Pointer) -> Iterator[tuple[str, Value]]:
    """Emit a spin loop that periodically yields the CPU. The context value is its exit label and iteration count."""
    spin_count = Variable(emitter.create_integer(1))
    with emitter.loop_forever() as exit_label:
        yield exit_label, spin_count.value
        if emitter.target.is_x86:
            emitter.call("llvm.x86.sse2.pause", _VOID)
        elif emitter.target.is_arm:
            emitter.call("llvm.aarch64.isb", _VOID, emitter.create_constant(15, Type("i32")))
        with emitter.when((spin_count.value % _SPINS_BEFORE_YIELD).compare("==", 0)):
            emitter.call(pool.cast("ptr")[PoolField.YIELD], Type("i32"))
        spin_count.value += 1


@contextmanager
def _emit_flush_to_zero(emitter: Emitter) -> Iterator[None]:
    if emitter.target.is_x86:
        modes = emitter.allocate_stack(2, "i32")
        emitter.call("llvm.x86.sse.stmxcsr", _VOID, modes.address)
        modes[1] = modes[0] | 0x8040  # FTZ and DAZ
        emitter.call("llvm.x86.sse.ldmxcsr", _VOID, (modes + 1).address)
        yield
        emitter.call("llvm.x86.sse.ldmxcsr", _VOID, modes.address)
    elif emitter.target.is_arm:
        mode = emitter.call("llvm.aarch64.get.fpcr", Type("i64"))
        emitter.call("llvm.aarch64.set.fpcr", _VOID, mode | (1 << 24))  # FZ
        yield
        emitter.call("llvm.aarch64.set.fpcr", _VOID, mode)
    else:
        yield
