"""The calling convention of kernels: a range of work items, and an argument block of 64-bit words."""

from collections.abc import Iterator, Sequence
from typing import ClassVar, NamedTuple

from .....frozen import frozen
from ...memory.views import SCRATCH, View
from ...target import Target
from ..emitter import INTEGER, POINTER, Emitter, Index, Pointer, Value

ADDRESS_WORDS = 3
"""An address is encoded as a region, a byte offset in it, and a byte stride per scan iteration."""
GUARD_FLAG_OFFSET = -8
"""The word of the frame that a kernel sets when a guard fails, relative to the frame's table of regions."""


@frozen
class Routine:
    """Any native function."""

    def emit_module(self, target: Target, name: str) -> str:
        raise NotImplementedError


@frozen
class Kernel(Routine):
    """The argument block holds the named `pointers`, then the named `integers`, then any number of operands."""

    pointers: ClassVar[tuple[str, ...]] = ()
    integers: ClassVar[tuple[str, ...]] = ()
    strides_per_operand: ClassVar[int] = 1
    """The number of strides that follow each operand's address."""

    def emit(self, emitter: Emitter, arguments: KernelArguments, /) -> None:
        raise NotImplementedError

    def emit_module(self, target: Target, name: str) -> str:
        emitter = Emitter(target, name, [POINTER, INTEGER, INTEGER, INTEGER, POINTER, INTEGER])
        self.emit(emitter, KernelArguments(emitter, self))
        return emitter.get_module_text()

    def bind(self, operands: Sequence[View | int] = (), /, **arguments: View | int) -> KernelCall:
        return KernelCall(self, (*[arguments[name] for name in self.pointers + self.integers], *operands))


class KernelCall(NamedTuple):
    kernel: Kernel
    arguments: tuple[View | int, ...]
    variants: Sequence[tuple[int, Kernel]] = ()
    """Pairs of a symbolic indicator and a kernel with the same arguments. The last one whose indicator is 1 runs."""

    def get_views(self) -> list[View]:
        return [argument for argument in self.arguments if isinstance(argument, View)]


class KernelArguments:
    """A kernel's access to its arguments. Each integer is an attribute, and every read of it emits a load."""

    def __init__(self, emitter: Emitter, kernel: Kernel) -> None:
        block, self.begin, self.end, self._iteration, regions, self._scratch_offset = emitter.parameters
        self._emitter, self._kernel = emitter, kernel
        self._block, self._regions = Pointer(block, "i64"), Pointer(regions, "ptr")
        self._integers_offset = ADDRESS_WORDS * len(kernel.pointers)

    def __getattr__(self, name: str) -> Value:
        return self._block[self._integers_offset + self._kernel.integers.index(name)]

    def loop_work_items(self) -> Iterator[Value]:
        return self._emitter.loop(self.begin, self.end)

    def load_pointer(self, name: str, element: str = "float") -> Pointer:
        return self._load_address(ADDRESS_WORDS * self._kernel.pointers.index(name)).cast(element)

    def load_operand(self, index: int, element: str = "float") -> Pointer:
        return self._load_address(self._get_operand_offset(index)).cast(element)

    def load_operand_stride(self, index: int, stride_index: int = 0) -> Value:
        return self._block[self._get_operand_offset(index) + ADDRESS_WORDS + stride_index]

    def emit_guard(self, has_failed: Value, exit_label: str | None = None) -> None:
        """If `has_failed`, jump to `exit_label` and stop after this phase. The fallback program then runs."""
        with self._emitter.when(has_failed):
            (self._regions + GUARD_FLAG_OFFSET).atomic_store(1)
        if exit_label:
            self._emitter.jump_if(has_failed, exit_label)

    def _get_operand_offset(self, index: int) -> int:
        words_per_operand = ADDRESS_WORDS + self._kernel.strides_per_operand
        return self._integers_offset + len(self._kernel.integers) + index * words_per_operand

    def _load_address(self, first_word: int) -> Pointer:
        region, offset, iteration_stride = (self._block[first_word + index] for index in range(ADDRESS_WORDS))
        thread_offset = region.compare("==", SCRATCH).select(self._scratch_offset, 0)
        return Pointer(self._regions[region], "i8") + (offset + iteration_stride * self._iteration + thread_offset)


def unravel_index(index: Value, *sizes: Index) -> list[Value]:
    """Return the coordinates of the flat `index`. `sizes` omits the first axis."""
    coordinates = []
    for size in reversed(sizes):
        coordinates.append(index % size)
        index = index // size
    return [index, *reversed(coordinates)]
