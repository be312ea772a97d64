"""Fused attention: softmax(f(Q K^T)) V, without the score matrix in memory and without packing K or V."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .....frozen import frozen
from ..emitter import LLVM_ELEMENT_TYPES, Emitter, Pointer, Value, Variable
from ..expression import ElementwiseExpression
from ..lanes import transpose_vectors
from ..vector_math import FUNCTIONS
from .base import Kernel, KernelArguments
from .grid import emit_grid_offsets

_KEY_BLOCK_SIZE = 96
"""The scores of this many keys stay in L1 between the two products."""
_LOWEST_FLOAT = float(np.finfo(np.float32).min)
"""The initial running maximum. It is finite, so that a block whose scores are all -inf has weights of 0, not NaN."""

type Accumulators = list[list[Variable]]


class ScoreOperand(NamedTuple):
    """An operand of the expression on the scores, such as a mask."""

    dtype: str
    varies_by_query: bool


@frozen
class AttentionKernel(Kernel):
    """A work item is a block of queries of one head. Each vector lane holds one query, so softmax crosses no lanes.

    Both products broadcast elements of K or V in place. Keys are processed in blocks with a running maximum (online
    softmax). `heads` is a grid of offsets into query, key, value, out and each operand. An operand has a stride for
    queries and one for keys.
    """

    key_depth: int
    value_depth: int
    vector_count: int
    """The vectors of queries in a block."""
    expression: ElementwiseExpression
    operands: tuple[ScoreOperand, ...]

    pointers = ("query", "key", "value", "out", "heads")
    integers = ("query_count", "key_count", "block_count", "query_stride", "key_stride", "value_stride", "out_stride")
    strides_per_operand = 2

    def emit(self, emitter: Emitter, arguments: KernelArguments) -> None:
        width = self.vector_count * emitter.target.lanes
        tensors = [arguments.load_pointer(name) for name in ("query", "key", "value", "out")]
        tensors += [arguments.load_operand(i, LLVM_ELEMENT_TYPES[x.dtype]) for i, x in enumerate(self.operands)]
        for item in arguments.loop_work_items():
            head, first_query = item // arguments.block_count, item % arguments.block_count * width
            offsets = emit_grid_offsets(emitter, arguments.load_pointer("heads", "i64"), head, len(tensors))
            query, key, value, out, *operands = (tensor + offset for tensor, offset in zip(tensors, offsets))
            block = _QueryBlock(self, emitter, arguments, first_query)
            block.emit_query_transpose(query)
            for first_key in emitter.loop(0, arguments.key_count, _KEY_BLOCK_SIZE):
                key_count = (arguments.key_count - first_key).clamp_max(_KEY_BLOCK_SIZE)
                maxima = block.emit_scores(key, operands, first_key, key_count)
                corrections = block.emit_weights(maxima, key_count)
                block.emit_weighted_sums(value + first_key * arguments.value_stride, corrections, key_count)
            block.emit_output(out)


class _QueryBlock:
    """The state of one work item. Its matrices are on the stack, transposed: a row holds one element of each query."""

    def __init__(
        self, kernel: AttentionKernel, emitter: Emitter, arguments: KernelArguments, first_query: Value
    ) -> None:
        self._kernel, self._emitter, self._arguments, self._first_query = kernel, emitter, arguments, first_query
        self._lanes = emitter.target.lanes
        self._width = kernel.vector_count * self._lanes
        self._lane_offsets = range(0, self._width, self._lanes)
        self._tile_rows = 6 if kernel.vector_count > 1 else 8
        self._queries = emitter.allocate_stack(kernel.key_depth * self._width)
        self._scores = emitter.allocate_stack((_KEY_BLOCK_SIZE + self._tile_rows) * self._width)
        self._sums = emitter.allocate_stack(kernel.value_depth * self._width)
        self._maxima = [Variable(emitter.create_floats(_LOWEST_FLOAT, self._lanes)) for _ in self._lane_offsets]
        self._totals = [Variable(emitter.create_floats(0, self._lanes)) for _ in self._lane_offsets]
        for row in emitter.loop(0, kernel.value_depth):
            self._sums[row * self._width] = emitter.create_floats(0, self._width)

    def emit_query_transpose(self, query: Pointer) -> None:
        emitter = self._emitter
        for offset in emitter.loop(0, self._width, self._lanes):
            rows = [
                query + self._get_query_index(offset + lane) * self._arguments.query_stride
                for lane in range(self._lanes)
            ]
            for depth in emitter.loop_tiles(emitter.create_integer(self._kernel.key_depth), self._lanes):
                columns = transpose_vectors([row.load_vector(depth, self._lanes) for row in rows])
                for index, column in enumerate(columns):
                    self._queries[(depth + index) * self._width + offset] = column

    def emit_scores(self, key: Pointer, operands: Sequence[Pointer], first_key: Value, key_count: Value) -> list[Value]:
        """Store the scores of `key_count` keys from `first_key` on, and return the new running maxima."""
        maxima = [Variable(maximum.value) for maximum in self._maxima]
        for first_row in self._emitter.loop(0, key_count, self._tile_rows):
            indices = [first_key + (first_row + row).clamp_max(key_count - 1) for row in range(self._tile_rows)]
            rows = [(key + index * self._arguments.key_stride).make_opaque() for index in indices]
            tile = [[Variable(self._emitter.create_floats(0, self._lanes)) for _ in maxima] for _ in rows]
            unroll = 4 if self._kernel.key_depth % 4 == 0 else 1
            for depth in self._emitter.loop(0, self._kernel.key_depth, unroll):
                for step in range(unroll):
                    queries = self._queries + depth * self._width + step * self._width
                    self._emit_outer_product(tile, [row + depth + step for row in rows], queries)
            for row, (index, accumulators) in enumerate(zip(indices, tile)):
                for offset, accumulator, maximum in zip(self._lane_offsets, accumulators, maxima):
                    sources = [self._load_operand(i, operand, offset, index) for i, operand in enumerate(operands)]
                    score = self._kernel.expression.emit([accumulator.value, *sources])
                    (self._scores + first_row * self._width)[row * self._width + offset] = score
                    maximum.value = maximum.value.clamp_min(score)
        return [maximum.value for maximum in maxima]

    def emit_weights(self, maxima: Sequence[Value], key_count: Value) -> list[Value]:
        """Replace the scores by exp(score - maximum), and return the factors that rescale the earlier blocks' sums."""
        emit_exp = FUNCTIONS["exp"].emit
        corrections = [emit_exp(old.value - new) for old, new in zip(self._maxima, maxima)]
        for running_maximum, maximum, total, correction in zip(self._maxima, maxima, self._totals, corrections):
            running_maximum.value, total.value = maximum, total.value * correction
        for row in self._emitter.loop(0, key_count):
            scores = self._scores + row * self._width
            for offset, maximum, total in zip(self._lane_offsets, maxima, self._totals):
                scores[offset] = weight = emit_exp(scores.load_vector(offset, self._lanes) - maximum)
                total.value += weight
        return corrections

    def emit_weighted_sums(self, value: Pointer, corrections: Sequence[Value], key_count: Value) -> None:
        def emit_tile(first_row: Value, row_count: int) -> None:
            sums = [self._sums + (first_row + row) * self._width for row in range(row_count)]
            tile = [
                [
                    Variable(row.load_vector(offset, self._lanes) * factor)
                    for offset, factor in zip(self._lane_offsets, corrections)
                ]
                for row in sums
            ]
            for index in self._emitter.loop(0, key_count):
                elements = value + first_row + index * self._arguments.value_stride
                self._emit_outer_product(
                    tile, [elements + row for row in range(row_count)], self._scores + index * self._width
                )
            for row, accumulators in zip(sums, tile):
                for offset, accumulator in zip(self._lane_offsets, accumulators):
                    row[offset] = accumulator.value

        # A remainder of a few rows would be bound by latency, so it shares the last two tiles evenly.
        depth, tile_rows = self._kernel.value_depth, self._tile_rows
        whole_rows = depth if depth % tile_rows == 0 else max(0, depth // tile_rows - 1) * tile_rows
        for first_row in self._emitter.loop(0, whole_rows, tile_rows) if whole_rows else ():
            emit_tile(first_row, tile_rows)
        middle = (whole_rows + depth) // 2
        for start, end in ((whole_rows, middle), (middle, depth)):
            if start < end:
                emit_tile(self._emitter.create_integer(start), end - start)

    def emit_output(self, out: Pointer) -> None:
        emitter = self._emitter
        for lane_offset, total in zip(self._lane_offsets, self._totals):
            self._scores[lane_offset] = 1 / total.value
        for offset in emitter.loop(0, self._width, self._lanes):
            scale = self._scores.load_vector(offset, self._lanes)
            rows = [
                out + self._get_query_index(offset + lane) * self._arguments.out_stride for lane in range(self._lanes)
            ]
            for depth in emitter.loop_tiles(emitter.create_integer(self._kernel.value_depth), self._lanes):
                sums = self._sums + depth * self._width + offset
                columns = [sums.load_vector(index * self._width, self._lanes) * scale for index in range(self._lanes)]
                for row, vector in zip(rows, transpose_vectors(columns)):
                    row[depth] = vector

    def _emit_outer_product(self, tile: Accumulators, elements: Sequence[Pointer], vectors: Pointer) -> None:
        loaded = [vectors.load_vector(offset, self._lanes) for offset in self._lane_offsets]
        for pointer, accumulators in zip(elements, tile):
            element = pointer.load().splat(self._lanes)
            for accumulator, vector in zip(accumulators, loaded):
                accumulator.value = element.multiply_add(vector, accumulator.value)

    def _get_query_index(self, lane: Value | int) -> Value:
        """Lanes past the last query repeat it."""
        return (self._first_query + lane).clamp_max(self._arguments.query_count - 1)

    def _load_operand(self, index: int, operand: Pointer, lane_offset: int, key_index: Value) -> Value:
        layout, query_stride = self._kernel.operands[index], self._arguments.load_operand_stride(index, 0)
        column = operand + key_index * self._arguments.load_operand_stride(index, 1)
        if layout.varies_by_query:
            lanes = range(lane_offset, lane_offset + self._lanes)
            vector = self._emitter.build_vector([column[self._get_query_index(lane) * query_stride] for lane in lanes])
        else:
            vector = column.load().splat(self._lanes)
        return vector.compare("!=", 0) if layout.dtype == "bool" else vector
