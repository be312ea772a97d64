"""The kernel of depthwise convolution and pooling, which slide a 2-D window over each channel separately."""

from typing import Literal

import numpy as np

from .....frozen import frozen
from ..emitter import Emitter, Pointer, Value, Variable
from .base import Kernel, KernelArguments, unravel_index
from .epilogue import Epilogue, EpilogueEmitter, RowIndices, get_strided_rows


@frozen
class WindowKernel(Kernel):
    """A work item is one output row. A tile is `tile_width` adjacent output pixels, which load each input once."""

    function: Literal["weighted", "max", "average"]
    tap_count: int
    """The window's width. `stride` and `dilation` also refer to that axis."""
    stride: int
    dilation: int
    max_padding: int
    """The number of input columns at each end of a tile that may be padding."""
    tile_width: int
    vector_width: int
    epilogue: Epilogue

    pointers = ("x", "out", "weights", "padding_vector")
    """`weights` is [row, tap, channel], and is read only for a weighted sum."""
    integers = (
        *("channel_count", "x_width", "out_width", "padding_left"),
        *("x_column_stride", "x_row_stride", "out_column_stride", "tap_stride"),
        *("x_height", "out_height", "padding_top", "window_height", "stride_h", "dilation_h"),
        *("x_image_stride", "out_image_stride", "out_row_stride"),
    )

    @property
    def identity(self) -> float:
        return float(np.finfo(np.float32).min) if self.function == "max" else 0

    def emit(self, emitter: Emitter, arguments: KernelArguments) -> None:
        x, out, weights, padding = (arguments.load_pointer(name) for name in ("x", "out", "weights", "padding_vector"))
        epilogue = EpilogueEmitter(emitter, arguments, self.epilogue)
        width, pixels = self.vector_width, range(self.tile_width)
        for item in arguments.loop_work_items():
            image, out_row = unravel_index(item, arguments.out_height)
            top_row, dilation_h = out_row * arguments.stride_h - arguments.padding_top, arguments.dilation_h
            x_offset = image * arguments.x_image_stride + top_row * arguments.x_row_stride
            out_offset = image * arguments.out_image_stride + out_row * arguments.out_row_stride
            # The window rows [first_row, end_row) are inside x.
            first_row = ((-top_row).clamp_min(0) + dilation_h - 1) // dilation_h
            end_row = ((arguments.x_height - top_row).clamp_min(0) + dilation_h - 1) // dilation_h
            end_row = end_row.clamp_max(arguments.window_height)
            for out_column in emitter.loop_tiles(arguments.out_width, self.tile_width):
                x_column = out_column * self.stride - arguments.padding_left
                x_row_stride, tap_stride = arguments.x_row_stride * dilation_h, arguments.tap_stride
                x_start = x + (x_offset + x_column * arguments.x_column_stride + first_row * x_row_stride)
                weights_start = weights + first_row * self.tap_count * tap_stride
                out_pixels = get_strided_rows(out + out_offset, arguments.out_column_stride, out_column)
                if self.function == "average":
                    row_count = (end_row - first_row).convert("sitofp", "float")
                    scales = [
                        self._emit_column_scale(arguments, x_column + pixel * self.stride) / row_count
                        for pixel in pixels
                    ]
                for channel in emitter.loop_tiles(arguments.channel_count, width):
                    accumulators = [Variable(emitter.create_floats(self.identity, width)) for _ in pixels]
                    x_address = Variable((x_start + channel).address)
                    weights_address = Variable((weights_start + channel).address)
                    with emitter.when(first_row < end_row):
                        for _ in emitter.loop(first_row, end_row):
                            x_row = Pointer(x_address.value).make_opaque()
                            weight_row = Pointer(weights_address.value).make_opaque()
                            self._emit_window_row(arguments, accumulators, x_row, x_column, weight_row, padding)
                            x_address.value = (Pointer(x_address.value) + x_row_stride).address
                            weights_address.value = (
                                Pointer(weights_address.value) + tap_stride * self.tap_count
                            ).address
                    results = [accumulator.value for accumulator in accumulators]
                    if self.function == "average":
                        results = [result * scale.splat(width) for result, scale in zip(results, scales)]
                    pixel_indices = RowIndices(item * arguments.out_width + out_column, 1)
                    epilogue.store([[result] for result in results], channel, out_pixels, pixel_indices)

    def _emit_column_scale(self, arguments: KernelArguments, left_column: Value) -> Value:
        """Return the reciprocal of the number of window columns that are inside x."""
        column_count = (left_column + self.tap_count).clamp_max(arguments.x_width) - left_column.clamp_min(0)
        return 1 / column_count.convert("sitofp", "float")

    def _emit_window_row(
        self,
        arguments: KernelArguments,
        accumulators: list[Variable],
        x: Pointer,
        first_column: Value,
        weights: Pointer,
        padding: Pointer,
    ) -> None:
        """Accumulate one row of the window for each pixel of the tile. `x` points to input column `first_column`."""
        uses_by_column: dict[int, list[tuple[Variable, int]]] = {}
        for pixel, accumulator in enumerate(accumulators):
            for tap in range(self.tap_count):
                uses_by_column.setdefault(pixel * self.stride + tap * self.dilation, []).append((accumulator, tap))
        weight_vectors: dict[int, Value] = {}
        column_stride, tap_stride, previous_column = arguments.x_column_stride, arguments.tap_stride, 0
        for column in sorted(uses_by_column):
            x, previous_column = x + (column_stride * (column - previous_column) if column else 0), column
            may_be_padding = min(column, max(uses_by_column) - column) < self.max_padding
            source = x.select_if((first_column + column).is_within(arguments.x_width), padding) if may_be_padding else x
            value = source.load(self.vector_width)
            for accumulator, tap in uses_by_column[column]:
                if self.function == "weighted":
                    if tap not in weight_vectors:
                        weight_vectors[tap] = weights.load_vector(tap_stride * tap, self.vector_width)
                    accumulator.value = value.multiply_add(weight_vectors[tap], accumulator.value)
                elif self.function == "max":
                    accumulator.value = accumulator.value.clamp_min(value)
                else:
                    accumulator.value += value
