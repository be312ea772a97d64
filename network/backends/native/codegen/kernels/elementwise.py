"""A fused elementwise expression over strided tensors, with an optional reduction. An empty expression is a copy."""

import math
from collections.abc import Callable
from typing import Literal, NamedTuple

from .....frozen import frozen
from ..emitter import LLVM_ELEMENT_TYPES, Emitter, Pointer, Type, Value, Variable
from ..expression import ElementwiseExpression
from ..lanes import reduce_lanes, transpose_vectors
from ..vector_math import FUNCTIONS
from .base import Kernel, KernelArguments
from .grid import emit_grid_offsets

REDUCTIONS = {"sum": ("add", 0), "prod": ("multiply", 1), "max": ("maximum", -math.inf), "min": ("minimum", math.inf)}
"""The binary function and the identity element of each reduction."""


class Access(NamedTuple):
    """The layout of a tensor along the column axis."""

    layout: Literal["dense", "broadcast", "strided", "transposed"]
    """A transposed tensor is dense along the row axis, and is loaded in square tiles."""
    dtype: str


@frozen
class ElementwiseKernel(Kernel):
    """A work item is a 2-D block. The grid `blocks` gives its first row, first column and each operand's offset.

    The last block along each axis includes the remainder.

    The operands are the output, then the expression's sources. Each has a row stride and a column stride.
    """

    expression: ElementwiseExpression
    accesses: tuple[Access, ...]
    vector_width: int
    reduction: str | None = None
    """A key of REDUCTIONS; or `argmax` or `argmin`, which can only reduce the row axis."""
    reduces_columns: bool = False
    """Whether the reduced axis is the column axis rather than the row axis."""

    pointers = ("blocks",)
    integers = ("row_count", "column_count", "block_rows", "block_columns")
    strides_per_operand = 2

    def emit(self, emitter: Emitter, arguments: KernelArguments) -> None:
        operands = [_Operand(arguments, index, access, self.vector_width) for index, access in enumerate(self.accesses)]
        blocks = arguments.load_pointer("blocks", "i64")
        if any(access.layout == "transposed" for access in self.accesses):
            emit_block = self._emit_transpose
        elif self.reduction is None:
            emit_block = self._emit_map
        else:
            emit_block = self._emit_column_reduction if self.reduces_columns else self._emit_row_reduction
        for item in arguments.loop_work_items():
            first_row, first_column, *offsets = emit_grid_offsets(emitter, blocks, item, 2 + len(operands))
            for operand, offset in zip(operands, offsets):
                operand.block_start = operand.base + offset
            row_count = _select_block_size(arguments.row_count - first_row, arguments.block_rows)
            column_count = _select_block_size(arguments.column_count - first_column, arguments.block_columns)
            emit_block(emitter, operands[0], operands[1:], row_count, column_count)

    def _emit_map(
        self, emitter: Emitter, out: _Operand, sources: list[_Operand], row_count: Value, column_count: Value
    ) -> None:
        for row in emitter.loop(0, row_count):
            loaders, out_row = [source.create_row_loader(row) for source in sources], out.get_row_pointer(row)
            for column in emitter.loop_tiles(column_count, self.vector_width):
                out.store_vector(out_row, column, self.expression.emit([load(column) for load in loaders]))

    def _emit_transpose(
        self, emitter: Emitter, out: _Operand, sources: list[_Operand], row_count: Value, column_count: Value
    ) -> None:
        for row in emitter.loop_tiles(row_count, self.vector_width):
            for column in emitter.loop_tiles(column_count, self.vector_width):
                for offset, vector in enumerate(sources[0].load_transposed_tile(row, column)):
                    out.store_vector(out.get_row_pointer(row + offset), column, vector)

    def _emit_row_reduction(
        self, emitter: Emitter, out: _Operand, sources: list[_Operand], row_count: Value, column_count: Value
    ) -> None:
        """Reduce the row axis, with one lane per column."""
        assert self.reduction
        function, identity = REDUCTIONS[self.reduction.removeprefix("arg")]
        width = self.vector_width
        for column in emitter.loop_tiles(column_count, width):
            accumulator = Variable(emitter.create_floats(identity, width))
            best_row = Variable(emitter.create_constant(0, Type("i32", width)))
            for row in emitter.loop(0, row_count):
                value = self.expression.emit([source.create_row_loader(row)(column) for source in sources])
                if self.reduction in REDUCTIONS:
                    accumulator.value = FUNCTIONS[function].emit(value, accumulator.value)
                else:
                    is_better = value.compare(">" if function == "maximum" else "<", accumulator.value)
                    accumulator.value = is_better.select(value, accumulator.value)
                    best_row.value = is_better.select(row.convert("trunc", "i32").splat(width), best_row.value)
            out.store_vector(out.block_start, column, (accumulator if self.reduction in REDUCTIONS else best_row).value)

    def _emit_column_reduction(
        self, emitter: Emitter, out: _Operand, sources: list[_Operand], row_count: Value, column_count: Value
    ) -> None:
        """Reduce the column axis. The tail vector overlaps the previous one, so its repeated lanes are masked."""
        assert self.reduction
        function, identity = REDUCTIONS[self.reduction]
        width = self.vector_width
        combine, identity_vector = FUNCTIONS[function].emit, emitter.create_floats(identity, width)
        lane_indices = emitter.build_vector([emitter.create_constant(lane, Type("i32")) for lane in range(width)])
        tail_start = column_count - column_count % width
        tail_mask = lane_indices >= (tail_start + width - column_count).convert("trunc", "i32").splat(width)
        for row in emitter.loop(0, row_count):
            loaders, accumulator = [source.create_row_loader(row) for source in sources], Variable(identity_vector)
            for column in emitter.loop(0, tail_start, width):
                accumulator.value = combine(self.expression.emit([load(column) for load in loaders]), accumulator.value)
            with emitter.when(tail_start < column_count):
                tail = self.expression.emit([load(column_count - width) for load in loaders])
                accumulator.value = combine(tail_mask.select(tail, identity_vector), accumulator.value)
            out.get_row_pointer(row)[0] = reduce_lanes(accumulator.value, combine)


def _select_block_size(remaining: Value, block_size: Value) -> Value:
    return (remaining < block_size * 2).select(remaining, block_size)


class _Operand:
    """Emits the loads and stores of one tensor. Row and column indices are relative to `block_start`."""

    def __init__(self, arguments: KernelArguments, index: int, access: Access, vector_width: int) -> None:
        self.block_start = self.base = arguments.load_operand(index, LLVM_ELEMENT_TYPES[access.dtype])
        self._row_stride = arguments.load_operand_stride(index, 0)
        self._column_stride = arguments.load_operand_stride(index, 1)
        self._access, self._vector_width = access, vector_width

    def get_row_pointer(self, row: Value) -> Pointer:
        return self.block_start + row * self._row_stride

    def create_row_loader(self, row: Value) -> Callable[[Value], Value]:
        """Return a function that loads the vector at a column of `row`."""
        row_pointer = self.get_row_pointer(row)
        if self._access.layout == "broadcast":
            vector = self._decode_booleans(row_pointer.load().splat(self._vector_width))
            return lambda column: vector
        if self._access.layout == "dense":
            return lambda column: self._decode_booleans(row_pointer.load_vector(column, self._vector_width))
        return lambda column: self._decode_booleans(
            row.emitter.build_vector([pointer.load() for pointer in self._get_lane_pointers(row_pointer, column)])
        )

    def load_transposed_tile(self, row: Value, column: Value) -> list[Value]:
        pointers = self._get_lane_pointers(self.get_row_pointer(row), column)
        return transpose_vectors([pointer.load(self._vector_width) for pointer in pointers])

    def store_vector(self, row_pointer: Pointer, column: Value, vector: Value) -> None:
        if vector.type.element != row_pointer.element:
            vector = vector.convert("zext", row_pointer.element)
        if self._access.layout != "strided":
            row_pointer[column] = vector
            return
        for lane, pointer in enumerate(self._get_lane_pointers(row_pointer, column)):
            pointer[0] = vector.extract_lane(lane)

    def _get_lane_pointers(self, row_pointer: Pointer, column: Value) -> list[Pointer]:
        first = row_pointer + column * self._column_stride
        return [first + self._column_stride * lane for lane in range(self._vector_width)]

    def _decode_booleans(self, vector: Value) -> Value:
        return vector.compare("!=", 0) if self._access.dtype == "bool" else vector
