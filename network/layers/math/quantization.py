"""Layers for affine quantization, in which a dtype's lowest integer represents `low` and its highest `high`.

The range is first shifted so that zero is exactly representable. Each intermediate rounding to float32 is part of a
layer's semantics: with 32-bit integers, one rounding changes the result by many quantization steps.
"""

from functools import reduce
from typing import Any

import numpy as np

from ...frozen import frozen
from ...graph.dtypes import FLOAT32, FLOAT64, INT32, INT64, UINT8, Array, DType
from ...graph.ir import Descriptor, Slot
from ...graph.tensor_info import TensorInfo, get_common_dtype
from ...support.errors import Error, require
from ..builder import Builder
from ..common.padding import Padding
from ..common.parameters import check_kind, check_scalar
from ..nn.convolution import Convolution
from ..tensor.slicing import add_axis_slice
from .elementwise import Cast

_MAX_EXACT_FLOAT32 = 1 << 24
"""Float32 represents every integer up to this magnitude."""
_UINT8_MIDPOINT = 128
_FRACTION_BITS = 16
_MIN_DECOMPOSED_SIZE = 2048
"""For fewer elements, one Requantize layer is faster than its decomposition."""


def _check_ranges(*bounds: TensorInfo) -> None:
    require(get_common_dtype(*bounds) == FLOAT32, "the bounds of a range must be float32")
    for bound in bounds:
        check_scalar(bound, "each bound of a range")


def _round_half_away_from_zero(x: Any) -> Any:
    return np.trunc(x + np.copysign(np.nextafter(x.dtype.type(0.5), x.dtype.type(0)), x))


def _compute_span(dtype: DType, low: Any, high: Any) -> tuple[int, Any]:
    """Return the number of values of `dtype`, and that number times the quantization step."""
    value_count = 1 << 8 * dtype.itemsize
    return value_count, np.float64(high - low) * (value_count / (value_count - 1))


@frozen
class QuantizeScalar(Descriptor):
    """Quantize `x` to the nearest integer on the scale of `dtype`, without clamping to its range."""

    dtype: DType
    output_dtype: DType = INT64

    def infer(self, x: TensorInfo, low: TensorInfo, high: TensorInfo) -> TensorInfo:
        _check_ranges(low, high)
        if x.dtype != FLOAT32 or self.dtype.kind not in "iu":
            raise Error(f"quantization converts float32 to an integer type, not {x.dtype} to {self.dtype}")
        if self.output_dtype not in (INT64, FLOAT32):
            raise Error(f"the output dtype must be int64 or float32, but is {self.output_dtype}")
        return x.with_dtype(self.output_dtype)

    def evaluate(self, x: Array, low: Array, high: Array) -> Array:
        value_count, span = _compute_span(self.dtype, low, high)
        scale = value_count / span if span else span
        quantized = (
            _round_half_away_from_zero(x * scale) - _round_half_away_from_zero(low * scale) + np.iinfo(self.dtype).min
        )
        return np.asarray(quantized).astype(self.output_dtype)


@frozen
class DequantizeScalar(Descriptor):
    """Convert quantized values of `dtype`, which `x` may store as float32, to the float32 values they represent."""

    dtype: DType

    def infer(self, x: TensorInfo, low: TensorInfo, high: TensorInfo) -> TensorInfo:
        _check_ranges(low, high)
        if self.dtype.kind not in "iu" or x.dtype not in (self.dtype, FLOAT32):
            raise Error(f"cannot dequantize {x.dtype} as {self.dtype}: expected that integer type or float32")
        return x.with_dtype(FLOAT32)

    def evaluate(self, x: Array, low: Array, high: Array) -> Array:
        value_count, span = _compute_span(self.dtype, low, high)
        step = span / value_count
        start = _round_half_away_from_zero(low / np.float32(step)) * np.float32(step) if span else low
        return np.asarray(start + (x.astype(FLOAT64) - np.iinfo(self.dtype).min) * step, FLOAT32)


@frozen
class RequantizationParameters(Descriptor):
    """Map (low, high, new_low, new_high) to the int64 multiplier and offset of Requantize's fixed-point arithmetic."""

    def infer(self, *bounds: TensorInfo) -> tuple[TensorInfo, TensorInfo]:
        require(len(bounds) == 4, f"expected the 4 bounds of two ranges, but got {len(bounds)} inputs")
        _check_ranges(*bounds)
        return TensorInfo((), INT64), TensorInfo((), INT64)

    def evaluate(self, low: Array, high: Array, new_low: Array, new_high: Array) -> tuple[Array, Array]:
        require(
            new_low <= 0 and new_low <= new_high, f"the new range, {new_low} to {new_high}, must start at 0 or below"
        )
        new_span, fixed_point_one = np.float64(new_high - new_low), 1 << _FRACTION_BITS
        if not new_span:
            return np.zeros((), INT64), np.zeros((), INT64)
        multiplier = int(255.0 * fixed_point_one * np.float64(high - low) / new_span)
        center = int((low + high) / 2 * np.float32(255 / new_span) * fixed_point_one)
        start = int(_round_half_away_from_zero(fixed_point_one * (np.float64(new_low) * 255) / new_span))
        return np.array(multiplier, INT64), np.array(center - start + fixed_point_one // 2, INT64)


@frozen
class Requantize(Descriptor):
    """Map (int32 `x`, low, high, new_low, new_high) to uint8, in fixed point with 16 fraction bits.

    `x` is first rounded to float32, as in TensorFlow.
    """

    def infer(self, x: TensorInfo, *bounds: TensorInfo) -> TensorInfo:
        if x.dtype != INT32 or len(bounds) != 4:
            raise Error(f"expected int32 values and 4 range bounds, but got {x.dtype} and {len(bounds)} bounds")
        _check_ranges(*bounds)
        return x.with_dtype(UINT8)

    def evaluate(self, x: Array, *bounds: Array) -> Array:
        multiplier, offset = RequantizationParameters().evaluate(*bounds)
        quantized = ((x.astype(FLOAT32).astype(INT64) * multiplier >> 32) + offset) >> _FRACTION_BITS
        return np.asarray(np.clip(quantized, 0, 255), UINT8)

    def simplify(self, builder: Builder, x: Slot, *bounds: Slot) -> Slot | None:
        """Decompose into elementwise layers, which fuse with the layers on both sides."""
        if (x.info.size or 0) < _MIN_DECOMPOSED_SIZE:
            return None
        multiplier, offset = builder.add_all(RequantizationParameters(), *bounds)
        rounded = builder.cast(builder.cast(x, FLOAT32), INT64)
        scaled = builder.apply("right_shift", builder.times(rounded, multiplier), 32)
        quantized = builder.apply("right_shift", builder.plus(scaled, offset), _FRACTION_BITS)
        clipped = builder.apply("maximum", builder.apply("minimum", quantized, 255), 0)
        return builder.add(Cast(UINT8, exact=True), builder.cast(builder.cast(clipped, INT32), FLOAT32))


@frozen
class QuantizedConvolution(Descriptor):
    """Convolve `x - zero_point` with `filter - filter_zero_point`, giving int32.

    The sums are exact, and wrap around on overflow.
    """

    strides: tuple[int, ...]
    padding: Padding

    @property
    def _convolution(self) -> Convolution:
        return Convolution(self.strides, (1,) * len(self.strides), self.padding)

    def infer(
        self, x: TensorInfo, zero_point: TensorInfo, filter: TensorInfo, filter_zero_point: TensorInfo
    ) -> TensorInfo:
        for values, offset in ((x, zero_point), (filter, filter_zero_point)):
            check_kind(values, "iu", "the quantized values")
            check_kind(offset, "f", "the zero point")
            check_scalar(offset, "the zero point")
        return self._convolution.infer(x.with_dtype(FLOAT64), filter.with_dtype(FLOAT64)).with_dtype(INT32)

    def evaluate(self, x: Array, zero_point: Array, filter: Array, filter_zero_point: Array) -> Array:
        sums = self._convolution.evaluate(x.astype(FLOAT64) - zero_point, filter.astype(FLOAT64) - filter_zero_point)
        return sums.astype(INT64).astype(INT32)

    def simplify(
        self, builder: Builder, x: Slot, zero_point: Slot, filter: Slot, filter_zero_point: Slot
    ) -> Slot | None:
        """Decompose into float32 Convolutions whose partial sums are all exact, and add their results in int32.

        `zero_point` may lie far outside the range of uint8, so `x` is centered on its midpoint, and the difference is
        added afterward: conv(x - zero_point, w) = conv(x - midpoint, w) + (midpoint - zero_point) * conv(1, w).
        """
        if (
            x.info.dtype != UINT8
            or not x.info.is_static
            or filter.info.value is None
            or filter_zero_point.info.value is None
        ):
            return None
        weights = filter.info.value.astype(FLOAT64) - filter_zero_point.info.value
        *window, channel_count, _ = weights.shape
        if channel_count != x.info.sizes[-1] or (channel_groups := _split_into_exact_groups(weights)) is None:
            return None
        centered = builder.minus(builder.cast(x, FLOAT32), _UINT8_MIDPOINT)
        float_filter = builder.minus(builder.cast(filter, FLOAT32), builder.cast(filter_zero_point, FLOAT32))
        terms = [
            builder.add(
                self._convolution,
                add_axis_slice(builder, centered, -1, group),
                add_axis_slice(builder, float_filter, -2, group),
            )
            for group in channel_groups
        ]
        # Without padding, conv(1, w) is the same at every position.
        is_padded = self.padding == "same" or any(map(any, self.padding))
        ones = np.ones((1, *(x.info.sizes[1:-1] if is_padded else window), 1), FLOAT32)
        weight_sums = builder.add(self._convolution, ones, weights.sum(-2, keepdims=True).astype(FLOAT32))
        correction = builder.times(
            builder.cast(weight_sums, INT32), builder.minus(_UINT8_MIDPOINT, builder.cast(zero_point, INT32))
        )
        return reduce(builder.plus, [builder.cast(term, INT32) for term in terms], correction)


def _split_into_exact_groups(weights: Array) -> list[slice] | None:
    """Return ranges of input channels over which a float32 convolution of centered uint8 by `weights` is exact."""
    magnitudes = np.abs(weights).sum(tuple(range(weights.ndim - 2)))
    limit = _MAX_EXACT_FLOAT32 // _UINT8_MIDPOINT
    if not weights.size or not (magnitudes.max() <= limit and magnitudes.sum(0).max() <= _MAX_EXACT_FLOAT32):
        return None
    groups, start = [], 0
    while start < len(magnitudes):
        stop = start + int((magnitudes[start:].cumsum(0).max(1) <= limit).sum())
        groups.append(slice(start, stop))
        start = stop
    return groups
