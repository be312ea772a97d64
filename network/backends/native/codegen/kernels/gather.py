"""The kernel of Gather and of each pass of a resize, which select or interpolate positions along one axis."""

from .....frozen import frozen
from ..emitter import Emitter, Value
from .base import Kernel, KernelArguments


@frozen
class GatherKernel(Kernel):
    """out[outer, i, middle, channel] = sum over t of weights[i, t] * x[outer, indices[i, t], middle, channel].

    A work item is one (outer, i). With one tap, `weights` is unused. An index out of range fails the guard.
    """

    tap_count: int
    index_type: str
    vector_width: int
    is_linear: bool = False
    """Interpolate two taps as a + (b - a) * weights[i, 1], which is exact where a == b."""
    is_single_vector: bool = False
    """The middle and channel axes together are one vector, and need no loops."""

    pointers = ("x", "out", "indices", "weights")
    integers = (
        *("out_axis_size", "x_axis_size", "middle_size", "channel_count"),
        *("x_outer_stride", "x_axis_stride", "x_middle_stride"),
        *("out_outer_stride", "out_axis_stride", "out_middle_stride"),
    )

    def emit(self, emitter: Emitter, arguments: KernelArguments) -> None:
        x, out, weights = (arguments.load_pointer(name) for name in ("x", "out", "weights"))
        indices, out_axis_size = arguments.load_pointer("indices", self.index_type), arguments.out_axis_size
        exit_label = emitter.create_label()
        x_axis_size = arguments.x_axis_size
        x_axis_stride, out_axis_stride = arguments.x_axis_stride, arguments.out_axis_stride
        begin, end, tap_count, width = arguments.begin, arguments.end, self.tap_count, self.vector_width
        for outer in emitter.loop(begin // out_axis_size, (end - 1) // out_axis_size + 1):
            x_slice, out_slice = x + outer * arguments.x_outer_stride, out + outer * arguments.out_outer_stride
            first_item = outer * out_axis_size
            for i in emitter.loop((begin - first_item).clamp_min(0), (end - first_item).clamp_max(out_axis_size)):
                sources = []
                for tap in range(tap_count):
                    index = indices[i * tap_count + tap]
                    index = index if self.index_type == "i64" else index.convert("sext", "i64")
                    arguments.emit_guard(~index.is_within(x_axis_size), exit_label)
                    sources.append(x_slice + index * x_axis_stride)
                tap_weights = [weights[i * tap_count + tap].splat(width) for tap in range(tap_count) if tap_count > 1]
                for middle in [0] if self.is_single_vector else emitter.loop(0, arguments.middle_size):
                    x_rows = [source + arguments.x_middle_stride * middle for source in sources]
                    out_row = out_slice + (i * out_axis_stride + arguments.out_middle_stride * middle)
                    for channel in [0] if self.is_single_vector else emitter.loop_tiles(arguments.channel_count, width):
                        values = [row.load_vector(channel, width) for row in x_rows]
                        out_row[channel] = self._emit_interpolation(values, tap_weights)
        emitter.enter_block(exit_label)

    def _emit_interpolation(self, values: list[Value], weights: list[Value]) -> Value:
        if self.is_linear:
            return values[0] + (values[1] - values[0]) * weights[1]
        total = values[0] * weights[0] if weights else values[0]
        for value, weight in zip(values[1:], weights[1:]):
            total = value.multiply_add(weight, total)
        return total
