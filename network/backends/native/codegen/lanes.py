"""Cross-lane vector operations."""

from collections.abc import Callable

from .emitter import Value


def reduce_lanes(vector: Value, combine: Callable[[Value, Value], Value]) -> Value:
    """Reduce the lanes of `vector`, whose width must be a power of two, to a scalar with `combine`."""
    while (width := vector.type.width) > 1:
        vector = combine(vector.take_lanes(width // 2), vector.shuffle(range(width // 2, width)))
    return vector.extract_lane(0)


def transpose_vectors(rows: list[Value]) -> list[Value]:
    """Transpose the square matrix `rows`. Each iteration swaps the off-diagonal blocks of one size."""
    lanes = range(len(rows))
    for block in (1 << bit for bit in range(len(rows).bit_length() - 1)):
        upper = [len(rows) + lane - block if lane & block else lane for lane in lanes]
        rows = [
            rows[row & ~block].shuffle([lane + (row & block) for lane in upper], rows[row | block]) for row in lanes
        ]
    return rows
