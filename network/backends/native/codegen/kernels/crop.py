"""The CropAndResize kernel."""

from typing import NamedTuple

from .....frozen import frozen
from ..emitter import Emitter, Value
from .base import Kernel, KernelArguments, unravel_index


class _Sample(NamedTuple):
    """A sampling position along one axis: the pixel indices, the second one's weight, and whether it is in bounds."""

    taps: list[Value]
    fraction: Value
    is_inside: Value


@frozen
class CropAndResizeKernel(Kernel):
    """A work item is a row of a crop. Tensors are dense. A non-finite box or invalid box index fails the guard."""

    nearest: bool
    vector_width: int

    pointers = ("images", "boxes", "box_indices", "extrapolation_value", "out")
    integers = ("batch_size", "image_height", "image_width", "channel_count", "crop_height", "crop_width")

    def emit(self, emitter: Emitter, arguments: KernelArguments) -> None:
        exit_label, channel_count = emitter.create_label(), arguments.channel_count
        extrapolation_value = arguments.load_pointer("extrapolation_value")[0].splat(self.vector_width)
        for item in arguments.loop_work_items():
            box, row = unravel_index(item, arguments.crop_height)
            top, left, bottom, right = coordinates = [
                (arguments.load_pointer("boxes") + box * 4)[index] for index in range(4)
            ]
            image_index = arguments.load_pointer("box_indices", "i32")[box].convert("sext", "i64")
            is_invalid = ~image_index.is_within(arguments.batch_size)
            for coordinate in coordinates:
                is_invalid = is_invalid | (coordinate - coordinate).compare("!=", 0)
            arguments.emit_guard(is_invalid, exit_label)
            y = self._emit_sample(top, bottom, row, arguments.crop_height, arguments.image_height)
            row_offsets = [
                (image_index * arguments.image_height + tap) * arguments.image_width * channel_count for tap in y.taps
            ]
            image_rows = [arguments.load_pointer("images") + offset for offset in row_offsets]
            out = arguments.load_pointer("out")
            for column in emitter.loop(0, arguments.crop_width):
                x = self._emit_sample(left, right, column, arguments.crop_width, arguments.image_width)
                pixels = [[image_row + tap * channel_count for tap in x.taps] for image_row in image_rows]
                target = out + (item * arguments.crop_width + column) * channel_count
                for channel in emitter.loop_tiles(channel_count, self.vector_width):
                    row_values = [
                        self._emit_interpolation([pixel.load_vector(channel, self.vector_width) for pixel in pair], x)
                        for pair in pixels
                    ]
                    target[channel] = (x.is_inside & y.is_inside).select(
                        self._emit_interpolation(row_values, y), extrapolation_value
                    )
        emitter.enter_block(exit_label)

    def _emit_sample(
        self, box_start: Value, box_end: Value, index: Value, crop_size: Value, image_size: Value
    ) -> _Sample:
        float_index, interval_count, extent = (
            number.convert("sitofp", "float") for number in (index, crop_size - 1, image_size - 1)
        )
        position = (crop_size > 1).select(
            box_start * extent + float_index * ((box_end - box_start) * extent / interval_count),
            (box_start + box_end) * extent * 0.5,
        )
        # Huge corners can overflow to NaN, which must not reach an address.
        clamped = (position > 0).select(position, 0).clamp_max(extent)
        lower = clamped.call_intrinsic("floor")
        fraction = clamped - lower
        taps = [(fraction >= 0.5).select(lower + 1, lower)] if self.nearest else [lower, clamped.call_intrinsic("ceil")]
        return _Sample(
            [tap.convert("fptosi", "i64").clamp_max(image_size - 1) for tap in taps],
            fraction,
            clamped.compare("==", position),
        )

    def _emit_interpolation(self, values: list[Value], sample: _Sample) -> Value:
        return (
            values[0]
            if self.nearest
            else (values[1] - values[0]).multiply_add(sample.fraction.splat(self.vector_width), values[0])
        )
