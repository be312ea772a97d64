"""Quantization and dequantization. The order of operations is TensorFlow's, because it determines rounding ties."""

from collections.abc import Sequence

import numpy as np

from ...importer.registry import handles
from ...network.graph.dtypes import FLOAT32, FLOAT64, DType
from ...network.graph.ir import Slot
from ...network.layers.builder import Builder
from ...network.layers.common.parameters import check_choice
from ...network.layers.math.elementwise import Cast
from ...network.support.errors import require
from ..composites import arange, concat, rank_of, reduce, reshape, shape_of, subscript
from ..formulas import Term, wrap_terms

_MODES = ("MIN_COMBINED", "MIN_FIRST", "SCALED")
_PER_TENSOR = -1
_MAX_FLOAT32_IN_INT32 = 2**31 - 128


def get_quantized_range(dtype: DType) -> tuple[int, int]:
    require(dtype.kind in "iu" and dtype.itemsize <= 4, f"{dtype} is not a quantized type")
    return int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)


def _cast_to_quantized(rounded: Term, dtype: DType) -> Slot:
    """Clip the integer-valued floats `rounded` to the range of `dtype`, and cast them.

    The cast is exact, so it cancels with a consumer's cast back to float.
    """
    quantized_min, quantized_max = get_quantized_range(dtype)
    clipped = rounded.clip(quantized_min, min(quantized_max, _MAX_FLOAT32_IN_INT32))
    return rounded.builder.add(Cast(dtype, exact=True), clipped.slot)


def quantize_min_first(x: Term, range_min: Term, range_max: Term, dtype: DType) -> Slot:
    quantized_min, quantized_max = get_quantized_range(dtype)
    width = (range_max - range_min).cast(FLOAT64 if dtype.itemsize > 2 else FLOAT32)
    scale = ((quantized_max - quantized_min) / width).cast(FLOAT32).replace_where(range_max.is_equal(range_min), 0)
    rounded = (x * scale).round_half_away() - ((range_min * scale).round_half_away() - quantized_min)
    return _cast_to_quantized(rounded, dtype)


def dequantize_min_first(quantized: Term, range_min: Term, range_max: Term) -> Term:
    quantized_min, quantized_max = get_quantized_range(quantized.slot.info.dtype)
    step_size = (range_max - range_min) / (quantized_max - quantized_min)
    rounded_min = (range_min / step_size).round_half_away() * step_size
    start = rounded_min.replace_where(range_max.is_equal(range_min), range_min)
    return quantized.cast(FLOAT32) * step_size + (start - step_size * quantized_min)


def _broadcast_range(builder: Builder, x: Slot, axis: int, bounds: Sequence[Term]) -> list[Term]:
    """Reshape `bounds`, which are per tensor or per slice along `axis`, so that they broadcast against `x`."""
    require(axis >= _PER_TENSOR, f"the axis must be -1 or more, not {axis}")
    if axis == _PER_TENSOR:
        return [Term(builder, reshape(builder, bound.slot, [])) for bound in bounds]
    sizes = shape_of(builder, x)
    ones = builder.plus(builder.times(subscript(builder, sizes, slice(axis + 1, None)), 0), 1)
    shape = concat(builder, [reshape(builder, subscript(builder, sizes, axis), [1]), ones], 0)
    return [Term(builder, reshape(builder, bound.slot, shape)) for bound in bounds]


def _compute_scales(range_min: Term, range_max: Term, quantized_min: float, quantized_max: float) -> list[Term]:
    """Return the scale that maps each bound to its quantized bound, or the largest float if that is not positive."""
    dtype = range_min.slot.info.dtype
    max_float = np.nextafter(np.array(np.inf, dtype), np.array(0, dtype))
    return [
        (quantized_bound / bound).replace_where(((bound * quantized_bound) > 0).apply("not"), max_float)
        for bound, quantized_bound in ((range_min, quantized_min), (range_max, quantized_max))
    ]


@handles("QuantizeV2", outputs=("output", "output_min", "output_max"))
def parse_quantize_v2(
    builder: Builder,
    input: Slot,
    min_range: Slot,
    max_range: Slot,
    *,
    T: DType,
    mode: str = "MIN_COMBINED",
    round_mode: str = "HALF_AWAY_FROM_ZERO",
    narrow_range: bool = False,
    axis: int = -1,
    ensure_minimum_range: float = 0.01,
) -> tuple[Slot, Slot, Slot]:
    check_choice(mode, _MODES, "the mode")
    check_choice(round_mode, ("HALF_AWAY_FROM_ZERO", "HALF_TO_EVEN"), "round_mode")
    require(round_mode != "HALF_TO_EVEN" or mode == "SCALED", f"HALF_TO_EVEN requires mode SCALED, not {mode}")
    quantized_min, quantized_max = get_quantized_range(T)
    x = Term(builder, input)
    requested_min, requested_max = _broadcast_range(builder, input, axis, wrap_terms(builder, min_range, max_range))
    range_min = requested_min.apply("minimum", 0)
    min_width = abs(requested_min).apply("maximum", abs(requested_max)).apply("maximum", 1) * ensure_minimum_range
    range_max = requested_max.apply("maximum", range_min + min_width).apply("maximum", 0)
    if mode == "MIN_FIRST":
        quantized = quantize_min_first(x, range_min, range_max, T)
    elif mode == "SCALED":
        quantized_min += narrow_range
        scale_from_min, scale_from_max = _compute_scales(range_min, range_max, quantized_min, quantized_max)
        scale = scale_from_min.apply("minimum", scale_from_max)
        range_min, range_max = quantized_min / scale, quantized_max / scale
        scaled = x.clip(range_min, range_max) * scale
        rounded = scaled.apply("round") if round_mode == "HALF_TO_EVEN" else scaled.round_half_away()
        quantized = _cast_to_quantized(rounded, T)
    else:
        scale = (quantized_max - quantized_min) / (range_max - range_min)
        scaled = (x.clip(range_min, range_max) - range_min) * scale
        rounded = (scaled + quantized_min).round_half_away() if quantized_min else (scaled + 0.5).apply("floor")
        quantized = _cast_to_quantized(rounded, T)
    shape = [] if axis == _PER_TENSOR else [-1]
    return quantized, reshape(builder, range_min.slot, shape), reshape(builder, range_max.slot, shape)


@handles("Dequantize")
def parse_dequantize(
    builder: Builder,
    input: Slot,
    min_range: Slot,
    max_range: Slot,
    *,
    mode: str = "MIN_COMBINED",
    narrow_range: bool = False,
    axis: int = -1,
    dtype: DType = FLOAT32,
) -> Slot:
    check_choice(mode, _MODES, "the mode")
    quantized_min, quantized_max = get_quantized_range(input.info.dtype)
    quantized = Term(builder, input)
    range_min, range_max = _broadcast_range(builder, input, axis, wrap_terms(builder, min_range, max_range))
    if mode == "MIN_FIRST":
        values = dequantize_min_first(quantized, range_min, range_max)
    elif mode == "SCALED":
        step_size = range_max / quantized_max
        if quantized_min:
            step_size = step_size.apply("maximum", range_min / (quantized_min + narrow_range))
        values = quantized.cast(FLOAT32) * step_size
    else:
        step_size = (range_max - range_min) / (quantized_max - quantized_min)
        values = (quantized.cast(FLOAT32) - quantized_min) * step_size + range_min
    return builder.cast(values.slot, dtype)


@handles("QuantizeAndDequantizeV2", "QuantizeAndDequantizeV4")
def parse_quantize_and_dequantize_v2(
    builder: Builder,
    input: Slot,
    input_min: Slot,
    input_max: Slot,
    *,
    signed_input: bool = True,
    num_bits: int = 8,
    range_given: bool = False,
    round_mode: str = "HALF_TO_EVEN",
    narrow_range: bool = False,
    axis: int = -1,
) -> Slot:
    check_choice(round_mode, ("HALF_TO_EVEN", "HALF_UP"), "round_mode")
    require(0 < num_bits < 63 - signed_input, f"num_bits must be from 1 to {62 - signed_input}, not {num_bits}")
    quantized_max = float(2 ** (num_bits - signed_input) - 1)
    quantized_min = -quantized_max - (not narrow_range) if signed_input else 0.0
    if not range_given:
        axes = arange(builder, rank_of(builder, input))
        if axis != _PER_TENSOR:
            axes = concat(
                builder, [subscript(builder, axes, slice(axis)), subscript(builder, axes, slice(axis + 1, None))], 0
            )
        input_min, input_max = reduce(builder, "min", input, axes), reduce(builder, "max", input, axes)
    x = Term(builder, input)
    range_min, range_max = _broadcast_range(builder, input, axis, wrap_terms(builder, input_min, input_max))
    scale_from_min, scale_from_max = _compute_scales(range_min, range_max, quantized_min, quantized_max)
    is_limited_by_min = scale_from_min < scale_from_max
    step_size = (range_max / quantized_max).replace_where(is_limited_by_min, range_min / quantized_min)
    if range_given:
        x = x.clip(
            (step_size * quantized_min).replace_where(is_limited_by_min, range_min),
            range_max.replace_where(is_limited_by_min, step_size * quantized_max),
        )
    scaled = x * scale_from_max.replace_where(is_limited_by_min, scale_from_min)
    return ((scaled.apply("round") if round_mode == "HALF_TO_EVEN" else (scaled + 0.5).apply("floor")) * step_size).slot


@handles("QuantizeAndDequantizeV3")
def parse_quantize_and_dequantize_v3(
    builder: Builder,
    input: Slot,
    input_min: Slot,
    input_max: Slot,
    num_bits: Slot,
    *,
    signed_input: bool = True,
    range_given: bool = True,
    narrow_range: bool = False,
    axis: int = -1,
) -> Slot:
    return parse_quantize_and_dequantize_v2(
        builder,
        input,
        input_min,
        input_max,
        signed_input=signed_input,
        num_bits=builder.read_const(num_bits, "num_bits").item(),
        range_given=range_given,
        narrow_range=narrow_range,
        axis=axis,
    )
