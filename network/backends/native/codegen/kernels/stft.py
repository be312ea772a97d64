"""The magnitudes of a short-time Fourier transform. Each vector lane computes a different frame."""

import cmath
from collections.abc import Sequence
from typing import NamedTuple

from .....frozen import frozen
from ..emitter import ELEMENT_BYTES, Emitter, Index, Pointer, Type, Value, Variable
from ..lanes import transpose_vectors
from .base import Kernel, KernelArguments, unravel_index

_MIN_FLOAT32_POWER_RATIO = 1e-9
"""Relative to a frame's mean power. Weaker bins are mostly float32 rounding error, which a logarithm would amplify."""


class Complex(NamedTuple):
    real: Value
    imaginary: Value

    def add(self, other: Complex) -> Complex:
        return Complex(self.real + other.real, self.imaginary + other.imaginary)

    def subtract(self, other: Complex) -> Complex:
        return Complex(self.real - other.real, self.imaginary - other.imaginary)

    def multiply(self, real: Value | float, imaginary: Value | float) -> Complex:
        a, b = self
        return Complex(a.multiply_add(real, -(b * imaginary)), a.multiply_add(imaginary, b * real))


def _emit_butterflies(points: Sequence[Complex]) -> list[Complex]:
    """Emit a small FFT of `points` in registers."""
    count = len(points)
    if count == 1:
        return list(points)
    evens, odds = _emit_butterflies(points[::2]), _emit_butterflies(points[1::2])
    for k, odd in enumerate(odds[1:], 1):
        twiddle = cmath.exp(-2j * cmath.pi * k / count)
        odds[k] = Complex(odd.imaginary, -odd.real) if 4 * k == count else odd.multiply(twiddle.real, twiddle.imag)
    return [*map(Complex.add, evens, odds), *map(Complex.subtract, evens, odds)]


def _emit_pairwise_sum(values: Sequence[Value]) -> Value:
    return values[0] if len(values) == 1 else _emit_pairwise_sum(values[::2]) + _emit_pairwise_sum(values[1::2])


@frozen
class StftKernel(Kernel):
    """A work item is one vector of frames of one channel. Pairs of real samples form `fft_length / 2` complex points.

    `sample_indices` is the digit-reversal permutation that lets the passes work in place, `half_window` is the window
    function divided by 2, and `twiddles` holds exp(-2 pi i t / fft_length) as pairs. An item with a frame whose dynamic
    range is too wide for float32 is recomputed in float64, with `half_window64` and `twiddles64`.
    """

    fft_length: int
    squared: bool

    pointers = ("audio", "out", "half_window", "sample_indices", "twiddles", "half_window64", "twiddles64")
    integers = (
        "frame_count",
        "window_size",
        "frame_stride",
        "bin_count",
        "audio_channel_stride",
        "out_channel_stride",
        "out_frame_stride",
    )

    @property
    def radices(self) -> list[int]:
        """The radix of each pass, in order."""
        radix8_count, remaining_bits = divmod(self.fft_length.bit_length() - 2, 3)
        return [8] * radix8_count + [1 << remaining_bits] * (remaining_bits > 0)

    def emit(self, emitter: Emitter, arguments: KernelArguments) -> None:
        lanes = emitter.target.lanes
        points = emitter.allocate_stack(self.fft_length * lanes)
        tables = arguments.load_pointer("half_window"), arguments.load_pointer("twiddles")
        tables64 = arguments.load_pointer("half_window64", "double"), arguments.load_pointer("twiddles64", "double")
        for item in arguments.loop_work_items():
            channel, group = unravel_index(item, (arguments.frame_count + (lanes - 1)) // lanes)
            first_frame = group * lanes
            with emitter.when(
                self._emit_frame_transforms(emitter, arguments, channel, first_frame, points, *tables).any()
            ):
                for frame in emitter.loop(
                    first_frame, (first_frame + lanes).clamp_max(arguments.frame_count), lanes // 2
                ):
                    self._emit_frame_transforms(emitter, arguments, channel, frame, points.cast("double"), *tables64)

    def _emit_frame_transforms(
        self,
        emitter: Emitter,
        arguments: KernelArguments,
        channel: Value,
        first_frame: Value,
        points: Pointer,
        half_window: Pointer,
        twiddles: Pointer,
    ) -> Value:
        """Transform a vector of frames in the element type of `points`. Return which ones need float64."""
        lanes = _get_lane_count(points)
        frames = [(first_frame + lane).clamp_max(arguments.frame_count - 1) for lane in range(lanes)]
        audio = arguments.load_pointer("audio") + channel * arguments.audio_channel_stride
        out = arguments.load_pointer("out")
        energy = self._emit_windowed_load(
            emitter, arguments, [audio + frame * arguments.frame_stride for frame in frames], half_window, points
        )
        span = 1
        for radix in self.radices:
            self._emit_fft_pass(emitter, points, twiddles, radix, span)
            span *= radix
        rows = [out + (channel * arguments.out_channel_stride + frame * arguments.out_frame_stride) for frame in frames]
        return self._emit_magnitudes(emitter, arguments, points, twiddles, rows) < energy * (
            4 * lanes * _MIN_FLOAT32_POWER_RATIO
        )

    def _emit_windowed_load(
        self,
        emitter: Emitter,
        arguments: KernelArguments,
        rows: Sequence[Pointer],
        half_window: Pointer,
        points: Pointer,
    ) -> Value:
        """Load the windowed frames at `rows` into `points`, and return each frame's sum of squares."""
        lanes, sample_indices = len(rows), arguments.load_pointer("sample_indices", "i64")
        zero = emitter.create_constant(0, Type(points.element, lanes))
        energy = Variable(zero)
        for sample in emitter.loop(arguments.window_size - 1, self.fft_length):
            points[sample_indices[sample] * lanes] = zero
        for start in emitter.loop_tiles(arguments.window_size, lanes):
            vectors = [_emit_float_cast(row.load_vector(start, lanes), points.element) for row in rows]
            samples = transpose_vectors([vector * half_window.load_vector(start, lanes) for vector in vectors])
            for offset, sample in enumerate(samples):
                points[(sample_indices + start)[offset] * lanes] = sample
            energy.value += _emit_pairwise_sum([sample * sample for sample in samples])
        return energy.value

    def _emit_fft_pass(self, emitter: Emitter, points: Pointer, twiddles: Pointer, radix: int, span: int) -> None:
        """Combine each `radix` adjacent transforms of `span` points into one."""
        lanes = _get_lane_count(points)
        for block in emitter.loop(0, self.fft_length // 2, radix * span):
            for k in emitter.loop(0, span):
                first = points + (block + k) * (2 * lanes)
                parts = [_load_point(first, part * span) for part in range(radix)]
                for part in range(1, radix if span > 1 else 1):
                    parts[part] = parts[part].multiply(
                        *_load_twiddle(twiddles, k * (part * self.fft_length // (radix * span)))
                    )
                for part, value in enumerate(_emit_butterflies(parts)):
                    first[2 * part * span * lanes], first[(2 * part * span + 1) * lanes] = value

    def _emit_magnitudes(
        self, emitter: Emitter, arguments: KernelArguments, points: Pointer, twiddles: Pointer, rows: Sequence[Pointer]
    ) -> Value:
        """Split the complex transform into real-FFT bins and store them. Return the minimum power of a tile of bins."""
        lanes, index_mask = len(rows), self.fft_length // 2 - 1
        min_power = Variable(emitter.create_constant(float("inf"), Type(points.element, lanes)))
        for start in emitter.loop_tiles(arguments.bin_count, lanes):
            powers = []
            for k in (start + offset for offset in range(lanes)):
                (a, b), (c, d) = _load_point(points, k & index_mask), _load_point(points, (0 - k) & index_mask)
                real, imaginary = Complex(a + c, b - d).add(Complex(b + d, c - a).multiply(*_load_twiddle(twiddles, k)))
                powers.append(real.multiply_add(real, imaginary * imaginary))
            min_power.value = min_power.value.clamp_max(_emit_pairwise_sum(powers))
            for row, power in zip(rows, transpose_vectors(powers)):
                row[start] = _emit_float_cast(power if self.squared else power.call_intrinsic("sqrt"), "float")
        return min_power.value


def _get_lane_count(array: Pointer) -> int:
    """Return how many elements of `array` a vector register holds."""
    return array.address.emitter.target.lanes * ELEMENT_BYTES["float"] // ELEMENT_BYTES[array.element]


def _emit_float_cast(value: Value, element: str) -> Value:
    if value.type.element == element:
        return value
    return value.convert("fpext" if element == "double" else "fptrunc", element)


def _load_point(points: Pointer, index: Index) -> Complex:
    lanes = _get_lane_count(points)
    return Complex(*[(points + index * (2 * lanes)).load_vector(part * lanes, lanes) for part in range(2)])


def _load_twiddle(twiddles: Pointer, index: Value) -> list[Value]:
    return [(twiddles + index * 2)[part].splat(_get_lane_count(twiddles)) for part in range(2)]
