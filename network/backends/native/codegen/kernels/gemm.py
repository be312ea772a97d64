"""The GEMM microkernel, which implements MatMul and every kind of dense convolution."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from .....frozen import frozen
from .....support.arithmetic import ceil_divide
from ..emitter import Emitter, Pointer, Value, Variable
from .base import Kernel, KernelArguments, unravel_index
from .epilogue import Epilogue, EpilogueEmitter, RowAddresses, RowIndices, get_strided_rows
from .grid import emit_grid_offsets

MAX_BLOCK_ROWS = 192
BATCH_FIELDS = 5
"""The grid `batch_offsets` has offsets into x, weights and out, and the epilogue operands' first row and column."""

type _TileAddresses = Callable[[Value], RowAddresses]
"""Maps the index of a tile's first row within its block to the addresses of the tile's rows."""


class Tile(NamedTuple):
    """The accumulators that stay in registers: `mr` rows by `nr` columns."""

    mr: int
    nr: int
    kr: int = 1
    """Elements of K per step. If N is small, spare lanes hold partial sums, which are added after the K loop."""

    def count_vectors(self, lanes: int) -> int:
        """Return the number of vector registers per row."""
        return ceil_divide(self.nr * self.kr, lanes)


def _get_indirect_rows(indirection_buffer: Pointer) -> RowAddresses:
    return lambda row: Pointer(indirection_buffer[row])


@frozen
class GemmKernel(Kernel):
    """out[m, n] = sum over k of x[m, k] * weights[k, n].

    The weights are packed in panels of `tile.nr` columns, and the last panel overlaps the previous one. `x` is not
    packed. A work item is a block of rows by a group of panels, in one matrix of a batch.
    """

    tile: Tile
    unroll_factor: int
    """Divides the number of steps in a K segment."""
    is_indirect: bool
    """If true, rows come in lines on the grid `line_offsets`, and K in segments that start at `segment_offsets`.

    Otherwise all rows have a constant stride, and K is contiguous.
    """
    epilogue: Epilogue

    pointers = ("x", "weights", "out", "batch_offsets", "line_offsets", "segment_offsets")
    integers = (
        *("m", "x_row_stride", "out_row_stride", "rows_per_line", "segment_count", "segment_length", "n"),
        *("rows_per_block", "block_count", "panel_count", "panels_per_group", "group_count"),
        *("panel_size", "prefetch_stride"),
    )

    def emit(self, emitter: Emitter, arguments: KernelArguments) -> None:
        x, weights, out = (arguments.load_pointer(name) for name in ("x", "weights", "out"))
        batch_offsets = arguments.load_pointer("batch_offsets", "i64")
        segment_offsets = arguments.load_pointer("segment_offsets", "i64")
        epilogue = EpilogueEmitter(emitter, arguments, self.epilogue)
        mr, nr, _ = self.tile
        for item in arguments.loop_work_items():
            batch, block, group = unravel_index(item, arguments.block_count, arguments.group_count)
            x_offset, weights_offset, out_offset, first_row, first_column = emit_grid_offsets(
                emitter, batch_offsets, batch, BATCH_FIELDS
            )
            block_start = (block * arguments.rows_per_block).clamp_max(arguments.m - mr)
            row_count = (arguments.m - block_start).clamp_max(arguments.rows_per_block)
            get_x_rows, get_out_rows = self._emit_block_addresses(
                emitter, arguments, x + x_offset, out + (out_offset - first_column), block_start, row_count
            )
            first_panel = group * arguments.panels_per_group
            end_panel = (first_panel + arguments.panels_per_group).clamp_max(arguments.panel_count)
            for panel_index in emitter.loop(first_panel, end_panel):
                panel = weights + (weights_offset + panel_index * arguments.panel_size)
                column = first_column + (panel_index * nr).clamp_max(arguments.n - nr)
                prefetch_address = Variable((panel + arguments.panel_size).address)
                for tile_start in emitter.loop_tiles(row_count, mr):
                    row_indices = RowIndices(first_row + block_start + tile_start, 1)
                    epilogue.prefetch(row_indices, mr, column, nr)
                    x_rows = [row.make_opaque() for row in map(get_x_rows(tile_start), range(mr))]
                    sums = self._emit_k_loop(emitter, arguments, x_rows, segment_offsets, panel, prefetch_address)
                    results = [self._emit_partial_sum_reduction(row) for row in sums]
                    epilogue.store(results, column, get_out_rows(tile_start), row_indices)

    def _emit_block_addresses(
        self, emitter: Emitter, arguments: KernelArguments, x: Pointer, out: Pointer, start: Value, row_count: Value
    ) -> tuple[_TileAddresses, _TileAddresses]:
        """Return the addresses in `x` and in `out` of the block of `row_count` rows from `start`."""
        if not self.is_indirect:
            x, out = x + start * arguments.x_row_stride, out + start * arguments.out_row_stride
            return (
                lambda tile_start: get_strided_rows(x, arguments.x_row_stride, tile_start),
                lambda tile_start: get_strided_rows(out, arguments.out_row_stride, tile_start),
            )
        x_rows, out_rows = emitter.allocate_stack(MAX_BLOCK_ROWS, "ptr"), emitter.allocate_stack(MAX_BLOCK_ROWS, "ptr")
        line_offsets, rows_per_line = arguments.load_pointer("line_offsets", "i64"), arguments.rows_per_line
        x_row_stride, out_row_stride = arguments.x_row_stride, arguments.out_row_stride
        for line in emitter.loop(start // rows_per_line, (start + row_count - 1) // rows_per_line + 1):
            line_start = line * rows_per_line - start
            x_offset, out_offset = emit_grid_offsets(emitter, line_offsets, line, 2)
            x_line, out_line = x + x_offset, out + out_offset
            for row in emitter.loop(line_start.clamp_min(0), (line_start + rows_per_line).clamp_max(row_count)):
                x_rows[row] = (x_line + (row - line_start) * x_row_stride).address
                out_rows[row] = (out_line + (row - line_start) * out_row_stride).address
        return (
            lambda tile_start: _get_indirect_rows(x_rows + tile_start),
            lambda tile_start: _get_indirect_rows(out_rows + tile_start),
        )

    def _emit_k_loop(
        self,
        emitter: Emitter,
        arguments: KernelArguments,
        x_rows: list[Pointer],
        segment_offsets: Pointer,
        panel: Pointer,
        prefetch_address: Variable,
    ) -> list[list[Value]]:
        """Multiply `x_rows` by `panel`, and return each row's accumulators."""
        lanes, kr = emitter.target.lanes, self.tile.kr
        vector_count = self.tile.count_vectors(lanes)
        accumulators = [[Variable(emitter.create_floats(0, lanes)) for _ in range(vector_count)] for _ in x_rows]
        weights_address = Variable(panel.address)
        segment_length, prefetch_stride = arguments.segment_length, arguments.prefetch_stride
        for segment in emitter.loop(0, arguments.segment_count) if self.is_indirect else [None]:
            first_k = emitter.create_integer(0) if segment is None else segment_offsets[segment]
            for k in emitter.loop(first_k, first_k + segment_length, self.unroll_factor * kr):
                weights, inputs = Pointer(weights_address.value), [row + k for row in x_rows]
                for step in range(self.unroll_factor):
                    step_inputs = [row + step * kr for row in inputs]
                    self._emit_k_step(accumulators, step_inputs, weights + step * vector_count * lanes, lanes)
                weights_address.value = (weights + self.unroll_factor * vector_count * lanes).address
                if len(x_rows) > 2:  # Each tile of this panel prefetches a part of the next panel.
                    Pointer(prefetch_address.value).prefetch()
                    prefetch_address.value = (Pointer(prefetch_address.value) + prefetch_stride).address
        return [[accumulator.value for accumulator in row] for row in accumulators]

    def _emit_k_step(
        self, accumulators: list[list[Variable]], inputs: Sequence[Pointer], weights: Pointer, lanes: int
    ) -> None:
        """The operands of the tile's shorter side stay in registers, and those of the longer side are streamed."""
        kr, row_count, vector_count = self.tile.kr, len(accumulators), len(accumulators[0])
        order = [(row, vector) for row in range(row_count) for vector in range(vector_count)]
        if vector_count > row_count:
            order.sort(key=lambda indices: indices[1])
        broadcast_inputs: dict[int, Value] = {}
        weight_vectors: dict[int, Value] = {}
        for row, vector in order:
            if vector not in weight_vectors:
                weight_vectors[vector] = weights.load_vector(vector * lanes, lanes)
            if row not in broadcast_inputs:
                broadcast_inputs[row] = inputs[row].load(kr).shuffle([lane % kr for lane in range(lanes)])
            accumulator = accumulators[row][vector]
            accumulator.value = broadcast_inputs[row].multiply_add(weight_vectors[vector], accumulator.value)

    def _emit_partial_sum_reduction(self, vectors: list[Value]) -> list[Value]:
        """Add the `kr` partial sums of each column, and drop the unused lanes."""
        lanes = vectors[0].type.width
        for _ in range(self.tile.kr.bit_length() - 1):
            pairs = zip(vectors[::2], [*vectors[1::2], vectors[-1]])
            vectors = [a.shuffle(range(0, 2 * lanes, 2), b) + a.shuffle(range(1, 2 * lanes, 2), b) for a, b in pairs]
        starts = range(0, self.tile.nr, lanes)
        return [vector.take_lanes(min(lanes, self.tile.nr - start)) for start, vector in zip(starts, vectors)]
