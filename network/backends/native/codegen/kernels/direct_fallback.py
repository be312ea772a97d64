"""Recomputes by direct convolution the output pixels whose Winograd results fail the accuracy guard."""

import itertools
import math
from collections.abc import Iterator

from .....frozen import frozen
from ..emitter import Emitter, Pointer, Type, Value, Variable
from .base import Kernel, KernelArguments, unravel_index
from .epilogue import Epilogue, EpilogueEmitter, RowIndices
from .winograd import TILE_GRID_ARGUMENTS, locate_tile

_MASK_BITS = 64
_TAP_FIELD_COUNT = 4
_ACCUMULATOR_COUNT = 8
"""Vectors in a register tile: just enough to hide multiply-add latency, as most tiles recompute few pixels."""

type Coordinates = tuple[Value, Value, Value, Value]
"""The image, depth, row and column of an output pixel."""


@frozen
class DirectFallback(Kernel):
    """A work item is a Winograd tile. Its entry in `fallback_masks` has a bit for each pixel to recompute, row-major.

    `filter` is [tap, input channel, output channel]. A row of `taps` holds a tap's displacement in depth, height and
    width from the output pixel, and its offset in `filter`. `zeros` is read for an input pixel in the padding.
    """

    input_width: int
    output_width: int
    vector_count: int
    epilogue: Epilogue

    pointers = ("x", "filter", "out", "taps", "zeros", "fallback_masks")
    integers = (
        *TILE_GRID_ARGUMENTS,
        *("tile_height", "tile_width", "tap_count", "filter_stride"),
        *("x_depth", "x_height", "x_width", "x_channel_count"),
        *("x_image_stride", "x_depth_stride", "x_row_stride", "x_pixel_stride"),
    )

    def emit(self, emitter: Emitter, arguments: KernelArguments) -> None:
        masks = arguments.load_pointer("fallback_masks", "i64")
        rows, columns = emitter.allocate_stack(_MASK_BITS, "i64"), emitter.allocate_stack(_MASK_BITS, "i64")
        for tile in arguments.loop_work_items():
            with emitter.when(masks[tile].compare("!=", 0)):
                image, depth_index, top, left = locate_tile(
                    arguments, tile, arguments.tile_height, arguments.tile_width
                )
                pending_count = Variable(emitter.create_integer(0))
                for bit in _loop_set_bits(emitter, masks[tile]):
                    row_index, column_index = unravel_index(bit, arguments.tile_width)
                    row, column = top + row_index * arguments.dilation_h, left + column_index * arguments.dilation_w
                    is_trivial, result = self._emit_trivial_result(
                        emitter, arguments, (image, depth_index, row, column)
                    )
                    with emitter.when(is_trivial):
                        for channel in emitter.loop_tiles(arguments.channel_count, self.output_width):
                            self._emit_vector_store(
                                emitter, arguments, (image, depth_index, row, column), channel, result
                            )
                    with emitter.when(~is_trivial):
                        rows[pending_count.value], columns[pending_count.value] = row, column
                        pending_count.value += 1
                with emitter.when(pending_count.value > 0):
                    self._emit_pixel_convolutions(
                        emitter, arguments, image, depth_index, rows, columns, pending_count.value
                    )

    def _emit_trivial_result(
        self, emitter: Emitter, arguments: KernelArguments, pixel: Coordinates
    ) -> tuple[Value, Value]:
        """Return whether the window of `pixel` is all 0, or 0 up to a NaN, and in that case every channel's sum."""
        is_trivial = Variable(emitter.create_constant(1, Type("i1")))
        result = Variable(emitter.create_floats(0, self.output_width))
        exit_label = emitter.create_label()
        for tap in emitter.loop(0, arguments.tap_count):
            source = _locate_input(arguments, pixel, tap)
            for channel in emitter.loop_tiles(arguments.x_channel_count, self.input_width):
                vector = source.load_vector(channel, self.input_width)
                has_nonzero = vector.compare("!=", 0).any()
                with emitter.when(has_nonzero):
                    is_trivial.value = vector.compare("!=", vector).any()
                    result.value = emitter.create_floats(math.nan, self.output_width)
                emitter.jump_if(has_nonzero, exit_label)
        emitter.enter_block(exit_label)
        return is_trivial.value, result.value

    def _emit_pixel_convolutions(
        self,
        emitter: Emitter,
        arguments: KernelArguments,
        image: Value,
        depth_index: Value,
        rows: Pointer,
        columns: Pointer,
        pixel_count: Value,
    ) -> None:
        """Compute and store the `pixel_count` pixels that `rows` and `columns` list."""
        width, group_size = self.output_width, min(4, _ACCUMULATOR_COUNT // self.vector_count)
        panel_width = self.vector_count * width
        sums = emitter.allocate_stack((_MASK_BITS + group_size) * panel_width)
        for channel in emitter.loop_tiles(arguments.channel_count, panel_width):
            for offset in emitter.loop(0, (pixel_count + group_size) * panel_width, width):
                sums[offset] = emitter.create_floats(0, width)
            # The filter is not packed, so only one tap of a panel is sure to stay in the cache from group to group.
            for tap in emitter.loop(0, arguments.tap_count):
                panel = arguments.load_pointer("filter") + (
                    arguments.load_pointer("taps", "i64")[tap * _TAP_FIELD_COUNT + 3] + channel
                )
                for first_pixel in emitter.loop(0, pixel_count, group_size):
                    indices = [(first_pixel + index).clamp_max(pixel_count - 1) for index in range(group_size)]
                    sources = [
                        _locate_input(arguments, (image, depth_index, rows[i], columns[i]), tap) for i in indices
                    ]
                    self._emit_tap_accumulation(emitter, arguments, sources, panel, sums + first_pixel * panel_width)
            for item in emitter.loop(0, pixel_count * self.vector_count):
                pixel_index, vector_index = unravel_index(item, self.vector_count)
                pixel = (image, depth_index, rows[pixel_index], columns[pixel_index])
                self._emit_vector_store(
                    emitter, arguments, pixel, channel + vector_index * width, sums.load_vector(item * width, width)
                )

    def _emit_tap_accumulation(
        self, emitter: Emitter, arguments: KernelArguments, sources: list[Pointer], panel: Pointer, sums: Pointer
    ) -> None:
        """Add the product of each of `sources` and `panel` to its `vector_count` vectors in `sums`."""
        width, vector_count, filter_stride = self.output_width, self.vector_count, arguments.filter_stride
        accumulators = [
            Variable(sums.load_vector(index * width, width)) for index in range(len(sources) * vector_count)
        ]
        for k in emitter.loop(0, arguments.x_channel_count):
            weights = [(panel + k * filter_stride).load_vector(index * width, width) for index in range(vector_count)]
            values = [source[k].splat(width) for source in sources]
            for accumulator, (value, weight) in zip(accumulators, itertools.product(values, weights)):
                accumulator.value = value.multiply_add(weight, accumulator.value)
        for index, accumulator in enumerate(accumulators):
            sums[index * width] = accumulator.value

    def _emit_vector_store(
        self, emitter: Emitter, arguments: KernelArguments, pixel: Coordinates, channel: Value, sums: Value
    ) -> None:
        image, depth_index, row, column = pixel
        offset = (
            image * arguments.image_stride
            + depth_index * arguments.depth_stride
            + row * arguments.row_stride
            + column * arguments.pixel_stride
        )
        flat_index = ((image * arguments.depth + depth_index) * arguments.height + row) * arguments.width + column
        target = arguments.load_pointer("out") + offset
        EpilogueEmitter(emitter, arguments, self.epilogue).store(
            [[sums]], channel, lambda _: target, RowIndices(flat_index, 0)
        )


def _locate_input(arguments: KernelArguments, pixel: Coordinates, tap: Value) -> Pointer:
    """Return the channels of the input pixel that `tap` reads for the output `pixel`."""
    image, *position = pixel
    displacement = arguments.load_pointer("taps", "i64") + tap * _TAP_FIELD_COUNT
    depth_index, row, column = (coordinate + displacement[axis] for axis, coordinate in enumerate(position))
    is_inside = (
        depth_index.is_within(arguments.x_depth)
        & row.is_within(arguments.x_height)
        & column.is_within(arguments.x_width)
    )
    plane = arguments.load_pointer("x") + (image * arguments.x_image_stride + depth_index * arguments.x_depth_stride)
    return (plane + (row * arguments.x_row_stride + column * arguments.x_pixel_stride)).select_if(
        is_inside, arguments.load_pointer("zeros")
    )


def _loop_set_bits(emitter: Emitter, mask: Value) -> Iterator[Value]:
    """Emit a loop over the indices of the set bits in `mask`, which is not 0."""
    remaining = Variable(mask)
    with emitter.loop_forever() as exit_label:
        yield remaining.value.call_intrinsic("cttz", emitter.create_constant(1, Type("i1")))
        remaining.value &= remaining.value - 1
        emitter.jump_if(remaining.value.compare("==", 0), exit_label)
