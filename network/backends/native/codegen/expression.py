"""A fused elementwise expression, which is either the body of a loop or the epilogue of another kernel."""

from collections.abc import Sequence
from typing import NamedTuple

from .emitter import Value
from .vector_math import FUNCTIONS


class ElementwiseExpression(NamedTuple):
    operations: tuple[tuple[str, tuple[int, ...]], ...] = ()
    """Each is a function name and its operand indices. The sources are numbered first, then the results in order."""

    @property
    def cycles(self) -> float:
        return sum(FUNCTIONS[function].cycles for function, _ in self.operations)

    def emit(self, sources: Sequence[Value]) -> Value:
        values = list(sources)
        for function, operands in self.operations:
            values.append(FUNCTIONS[function].emit(*[values[index] for index in operands]))
        return values[-1]

    def emit_interleaved(self, source_sets: Sequence[Sequence[Value]]) -> list[Value]:
        """Emit the expression for all `source_sets` as one wide vector, so that their instructions interleave."""
        width = source_sets[0][0].type.width
        if len(source_sets) == 1 or width & (width - 1):
            return [self.emit(sources) for sources in source_sets]
        result = self.emit([_emit_concatenation(list(parts)) for parts in zip(*source_sets)])
        return [result.shuffle(range(index * width, (index + 1) * width)) for index in range(len(source_sets))]


def _emit_concatenation(vectors: list[Value]) -> Value:
    while len(vectors) > 1:
        pairs = zip(vectors[::2], [*vectors[1::2], vectors[-1]])
        vectors = [a.shuffle(range(2 * a.type.width), b) for a, b in pairs]
    return vectors[0]
