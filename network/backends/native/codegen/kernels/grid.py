"""Maps a flat index to offsets in several tensors, through a table whose size does not depend on the sizes."""

from collections.abc import Sequence

from .....graph.symbolic import is_symbolic
from ...memory.views import View
from ..emitter import Emitter, Pointer, Value, Variable


def create_grid(shape: Sequence[int], *strides: Sequence[int]) -> View:
    """Return the table for a row-major index into `shape`, with one offset for each of `strides`.

    It holds its own length and then, from the last axis to the first, the size and each stride.
    """
    rows = [
        (size, *[each[axis] for each in strides]) for axis, size in enumerate(shape) if is_symbolic(size) or size > 1
    ]
    words = [word for row in reversed(rows) for word in row]
    return View.from_table([1 + len(words), *words])


def emit_grid_offsets(emitter: Emitter, grid: Pointer, index: Value, offset_count: int) -> list[Value]:
    offsets = [Variable(emitter.create_integer(0)) for _ in range(offset_count)]
    remaining = Variable(index)
    with emitter.when(grid[0] > 1):
        for position in emitter.loop(1, grid[0], 1 + offset_count):
            row = grid + position
            size = row[0]
            coordinate, remaining.value = remaining.value % size, remaining.value // size
            for field, offset in enumerate(offsets, 1):
                offset.value += coordinate * row[field]
    return [offset.value for offset in offsets]
