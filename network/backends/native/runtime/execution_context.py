"""The mutable state of one call of an executable."""

import ctypes
from collections.abc import Sequence

from ....graph.dtypes import Array
from ....graph.symbolic import Binding, is_symbolic
from ....graph.tensor_info import TensorInfo
from ....support.forking import pending_forks, yield_to_fork
from ..memory.views import ARENA, FIRST_IO_REGION, SCRATCH, TABLES, allocate_aligned, get_address
from .dispatch import SUSPENDED, WORD_BYTES, Frame
from .tables import DispatchTables
from .thread_pool import get_dispatch_function, get_thread_pool

_MAX_STAGED_BYTES = 48 << 10
"""Up to this size, copying a tensor through a buffer at a fixed address is faster than querying its own address."""
_MAX_PRIVATE_ARENA_BYTES = 1 << 20
"""A larger arena comes from the ArenaPool for the duration of a call."""
_FIRST_PHASE, _END_PHASE, _STATUS = map(int, (Frame.FIRST_PHASE, Frame.END_PHASE, Frame.STATUS))


def can_stage(info: TensorInfo | None) -> bool:
    return info is not None and not is_symbolic(info.nbytes) and info.nbytes <= _MAX_STAGED_BYTES


class ExecutionContext:
    """The frame, the bound tables, the staging buffers of small inputs and outputs, and the arena if it is small.

    `io_infos` describes the inputs, then the outputs. An unused input is None. With `fixed_sizes`, the context serves
    only those values of the symbols, and otherwise any that `bind_sizes` is given.
    """

    def __init__(
        self,
        tables: DispatchTables,
        io_infos: Sequence[TensorInfo | None],
        thread_count: int,
        fixed_sizes: Sequence[int] | None = None,
    ) -> None:
        self._tables, self.thread_count = tables, thread_count
        self._dispatch = get_dispatch_function()
        self._io_count, self._computed_arrays = len(io_infos), list[Array]()
        region_count = FIRST_IO_REGION + len(io_infos) + len(tables.computed_buffers)
        self._frame_memory = allocate_aligned(WORD_BYTES * (Frame.REGIONS + region_count))
        self._frame_memory[:] = 0
        self.frame = self._frame_memory.data.cast("q")
        self.frame_pointer = ctypes.c_void_p(get_address(self._frame_memory))
        self.frame[Frame.POOL] = get_thread_pool().address
        self.frame[Frame.THREAD_COUNT], self.frame[Frame.SCRATCH_BYTES] = thread_count, tables.scratch_bytes
        self.frame[Frame.END_PHASE] = tables.step_starts[-1]

        template = tables.words
        self._words = template.constant_words.copy() if template.is_symbolic else template.constant_words
        self.header = self._words.data
        """Starts with the arena's size in bytes and the outputs' shapes, for the bound sizes."""
        self.frame[Frame.REGIONS + TABLES] = address = get_address(self._words)
        self._words_pointer = ctypes.c_void_p(address)
        offsets = {
            Frame.PHASES: tables.phases_offset,
            Frame.TASKS: tables.tasks_offset,
            Frame.CALLS: tables.calls_offset,
        }
        for field, offset in offsets.items():
            self.frame[field] = address + WORD_BYTES * offset
        self._sizes: Sequence[int] | None = None
        if fixed_sizes is not None and tables.is_symbolic:
            self.bind_sizes(fixed_sizes)

        self.arena: Array | None = None
        if (fixed_sizes is not None or not tables.is_symbolic) and self.arena_bytes <= _MAX_PRIVATE_ARENA_BYTES:
            self.arena = self.bind_arena(allocate_aligned(self.arena_bytes))
        self.staging_buffers = [self._create_staging_buffer(index, info) for index, info in enumerate(io_infos)]

    @property
    def arena_bytes(self) -> int:
        return self.header[0] + self.thread_count * self._tables.scratch_bytes

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in (self.arena, self._words, *self.staging_buffers) if array is not None)

    def bind_sizes(self, sizes: Sequence[int]) -> None:
        """Fill in the symbolic words of the tables for `sizes`, the values of the symbols."""
        if sizes != self._sizes:
            self._sizes = None  # An interrupt may leave the words half updated.
            self._tables.words.bind(self.header, self._words_pointer, sizes)
            if functions := self._tables.computed_buffers:
                with Binding(sizes).activate():
                    self._computed_arrays = [self.bind_io(i, f()) for i, f in enumerate(functions, self._io_count)]
            self._sizes = sizes

    def run_phases(self, first_phase: int, end_phase: int) -> bool:
        """Run the phases in [first_phase, end_phase), and return False if a guard fails."""
        frame = self.frame
        frame[_FIRST_PHASE], frame[_END_PHASE] = first_phase, end_phase
        self._dispatch(self.frame_pointer)
        return not frame[_STATUS] or self.resume()

    def resume(self) -> bool:
        """Finish a native call that has returned with a nonzero status, and return False if a guard has failed."""
        frame = self.frame
        try:
            while frame[_STATUS] == SUSPENDED:
                frame[_STATUS] = 0
                if pending_forks:
                    yield_to_fork()
                self._dispatch(self.frame_pointer)
            return not frame[_STATUS]
        finally:
            self.rewind()

    def rewind(self) -> None:
        """Make the next native call start at the first phase."""
        for field in (Frame.STATUS, Frame.FIRST_PHASE, Frame.FIRST_TASK, Frame.ITERATION):
            self.frame[field] = 0

    def bind_arena(self, arena: Array) -> Array:
        """Use `arena` for the intermediate tensors and the threads' scratch memory, and return it."""
        self.frame[Frame.REGIONS + ARENA] = address = get_address(arena)
        self.frame[Frame.REGIONS + SCRATCH] = address + self.header[0]
        return arena

    def bind_io(self, index: int, array: Array) -> Array:
        """Use `array` for the input or output at `index` of `io_infos`, and return it."""
        self.frame[Frame.REGIONS + FIRST_IO_REGION + index] = get_address(array)
        return array

    def _create_staging_buffer(self, index: int, info: TensorInfo | None) -> Array | None:
        if info is None or not can_stage(info):
            return None
        return self.bind_io(index, allocate_aligned(info.nbytes).view(info.dtype).reshape(info.sizes))
