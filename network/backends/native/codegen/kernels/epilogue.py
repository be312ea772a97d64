"""Applies a fused elementwise expression to a kernel's results while they are still in registers."""

import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ..emitter import Emitter, Index, Pointer, Value
from ..expression import ElementwiseExpression
from .base import KernelArguments

_MAX_SEQUENTIAL_CYCLES = 5
_INTERLEAVE_FACTOR = 8
"""A costlier expression fills the CPU's out-of-order window, so it is interleaved over this many vectors."""
_FLOATS_PER_CACHE_LINE = 16


class OperandLayout(NamedTuple):
    varies_by_row: bool
    varies_by_column: bool


class Epilogue(NamedTuple):
    expression: ElementwiseExpression = ElementwiseExpression()
    """Its first source is the kernel's result, and the others are the operands."""
    operands: tuple[OperandLayout, ...] = ()


RowAddresses = Callable[[Index], Pointer]
"""Maps the index of a row within a tile to its address."""


def get_strided_rows(base: Pointer, stride: Value, first_row: Index = 0) -> RowAddresses:
    start = base + stride * first_row
    return lambda row: start + stride * row


class RowIndices(NamedTuple):
    """Maps the index of a row within a tile to its index in the output."""

    first: Value
    step: Index
    max_index: Value | None = None

    def __call__(self, row: Index) -> Value:
        index = self.first + self.first.create_constant(self.step) * row
        return index if self.max_index is None else index.clamp_max(self.max_index)


class _TileVector(NamedTuple):
    row: int
    column_offset: int
    value: Value

    @property
    def width(self) -> int:
        return self.value.type.width


class EpilogueEmitter:
    """Emits an Epilogue inside a kernel. Each operand is a matrix: a row per output pixel, a column per channel."""

    def __init__(self, emitter: Emitter, arguments: KernelArguments, epilogue: Epilogue) -> None:
        self._arguments, self._epilogue = arguments, epilogue
        self._operands = [arguments.load_operand(index) for index in range(len(epilogue.operands))]

    def prefetch(self, row_indices: RowIndices, row_count: int, column: Value, column_count: int) -> None:
        """Prefetch a tile of each operand that is not broadcast, so that it arrives during the kernel's main loop."""
        for index, layout in enumerate(self._epilogue.operands):
            if layout.varies_by_row and layout.varies_by_column:
                get_row = get_strided_rows(
                    self._operands[index] + column, self._arguments.load_operand_stride(index), row_indices.first
                )
                for row, offset in itertools.product(range(row_count), range(0, column_count, _FLOATS_PER_CACHE_LINE)):
                    (get_row(row) + offset).prefetch()

    def store(self, tile: Sequence[Sequence[Value]], column: Value, out: RowAddresses, row_indices: RowIndices) -> None:
        """Apply the expression to `tile` and store its rows in order. A row is adjacent vectors from `column` on."""
        offsets = list(itertools.accumulate([0, *(value.type.width for value in tile[0])]))
        vectors = [
            _TileVector(row, offset, value) for row, values in enumerate(tile) for offset, value in zip(offsets, values)
        ]
        vectors.sort(key=lambda vector: -vector.width)
        loaded: dict[tuple[int, int], Value] = {}

        def load_sources(vector: _TileVector) -> list[Value]:
            sources = [vector.value]
            for index, layout in enumerate(self._epilogue.operands):
                key = (index, vector.column_offset if layout.varies_by_column else -vector.width)
                if layout.varies_by_row or key not in loaded:
                    loaded[key] = self._load_operand(index, row_indices(vector.row), column, vector)
                sources.append(loaded[key])
            return sources

        expression = self._epilogue.expression
        batch_size = 1 if expression.cycles <= _MAX_SEQUENTIAL_CYCLES else _INTERLEAVE_FACTOR
        for _, equal_width_vectors in itertools.groupby(vectors, lambda vector: vector.width):
            for batch in itertools.batched(equal_width_vectors, batch_size, strict=False):
                for vector, result in zip(batch, expression.emit_interleaved(list(map(load_sources, batch)))):
                    (out(vector.row) + column)[vector.column_offset] = result

    def _load_operand(self, index: int, row_index: Value, column: Value, vector: _TileVector) -> Value:
        operand, layout = self._operands[index], self._epilogue.operands[index]
        if layout.varies_by_row:
            operand += row_index * self._arguments.load_operand_stride(index)
        if layout.varies_by_column:
            return (operand + column).load_vector(vector.column_offset, vector.width)
        return operand.load().splat(vector.width)
