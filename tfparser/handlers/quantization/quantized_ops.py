"""Ops on quantized tensors. Each tensor is accompanied by the real values of its minimum and maximum integers."""

import functools

from ...importer.registry import handles
from ...network.graph.dtypes import FLOAT32, FLOAT64, INT32, INT64, UINT8, DType
from ...network.graph.ir import Slot
from ...network.layers.builder import Builder
from ...network.layers.common.padding import Padding, create_zero_padding
from ...network.layers.common.parameters import check_choice
from ...network.layers.math.elementwise import Cast, get_exact_cast_source
from ...network.layers.math.matmul import MatMul
from ...network.layers.math.quantization import DequantizeScalar, QuantizedConvolution, QuantizeScalar, Requantize
from ...network.layers.nn.pooling import Pool
from ...network.layers.tensor.dynamic_attributes import DynamicConcat
from ...network.support.errors import require
from ..composites import reduce, reshape, shape_of
from ..formulas import Term, wrap_terms
from .conversion import dequantize_min_first, get_quantized_range, quantize_min_first

type QuantizedTensor = tuple[Slot, Slot, Slot]
"""The quantized values, and the minimum and maximum of their real range."""

_OUTPUTS = ("output", "output_min", "output_max")
_MIN_MAX_OUTPUTS = ("output", "min_output", "max_output")
_ACTIVATION_OUTPUTS = ("activations", "min_activations", "max_activations")


def _attach_range(builder: Builder, quantized: Slot, range_min: Slot, range_max: Slot) -> QuantizedTensor:
    get_quantized_range(quantized.info.dtype)  # Raises unless the dtype is a quantized one.
    return quantized, reshape(builder, range_min, []), reshape(builder, range_max, [])


def _quantize_scalar(builder: Builder, value: float, x: QuantizedTensor) -> Slot:
    """Quantize `value` with the range of `x`, without clipping to the range of its dtype."""
    dtype = x[0].info.dtype
    descriptor = QuantizeScalar(dtype, FLOAT32 if dtype.itemsize < 4 else INT64)
    return builder.add(descriptor, builder.constant(value, FLOAT32), *x[1:])


def _subtract_zero_point(builder: Builder, x: QuantizedTensor, dtype: DType) -> Slot:
    return builder.minus(builder.cast(x[0], dtype), builder.cast(_quantize_scalar(builder, 0, x), dtype))


def _attach_product_range(builder: Builder, sums: Slot, dtype: DType, *factors: QuantizedTensor) -> QuantizedTensor:
    require(dtype == INT32, f"products of quantized tensors are qint32, not {dtype}")
    first_scale, second_scale = [
        builder.divide(builder.minus(range_max, range_min), (1 << 8 * quantized.info.dtype.itemsize) - 1)
        for quantized, range_min, range_max in factors
    ]
    range_min, range_max = [
        builder.times(builder.times(first_scale, second_scale), quantized_bound)
        for quantized_bound in get_quantized_range(INT32)
    ]
    return sums, range_min, range_max


def _parse_geometry(strides: tuple[int, ...], padding: str) -> tuple[tuple[int, ...], Padding]:
    check_choice(padding, ("SAME", "VALID"), "the padding")
    return _get_spatial_entries(strides, "strides"), "same" if padding == "SAME" else create_zero_padding(2)


def _get_spatial_entries(entries: tuple[int, ...], argument_name: str) -> tuple[int, ...]:
    require(
        len(entries) == 4 and entries[0] == entries[3] == 1,
        f"{argument_name} must be [1, height, width, 1], not {entries}",
    )
    return entries[1:3]


@handles("QuantizedConv2D", outputs=_MIN_MAX_OUTPUTS)
def parse_quantized_conv2d(
    builder: Builder,
    input: Slot,
    filter: Slot,
    min_input: Slot,
    max_input: Slot,
    min_filter: Slot,
    max_filter: Slot,
    *,
    strides: tuple[int, ...],
    padding: str,
    out_type: DType = INT32,
    dilations: tuple[int, ...] = (1, 1, 1, 1),
) -> QuantizedTensor:
    require(set(dilations) == {1}, f"the dilations of a quantized convolution must be 1, not {dilations}")
    x = _attach_range(builder, input, min_input, max_input)
    weights = _attach_range(builder, filter, min_filter, max_filter)
    layer = QuantizedConvolution(*_parse_geometry(strides, padding))
    sums = builder.add(layer, input, _quantize_scalar(builder, 0, x), filter, _quantize_scalar(builder, 0, weights))
    return _attach_product_range(builder, sums, out_type, x, weights)


@handles("QuantizedMatMul", outputs=("out", "min_out", "max_out"))
def parse_quantized_matmul(
    builder: Builder,
    a: Slot,
    b: Slot,
    min_a: Slot,
    max_a: Slot,
    min_b: Slot,
    max_b: Slot,
    *,
    Toutput: DType = INT32,
    transpose_a: bool = False,
    transpose_b: bool = False,
    Tactivation: DType = UINT8,
) -> QuantizedTensor:
    factors = _attach_range(builder, a, min_a, max_a), _attach_range(builder, b, min_b, max_b)
    operands = [_subtract_zero_point(builder, factor, FLOAT64) for factor in factors]
    sums = builder.add(MatMul(transpose_a, transpose_b), *operands)
    return _attach_product_range(builder, builder.cast(builder.cast(sums, INT64), INT32), Toutput, *factors)


@handles("QuantizedMul", outputs=("z", "min_z", "max_z"))
def parse_quantized_mul(
    builder: Builder, x: Slot, y: Slot, min_x: Slot, max_x: Slot, min_y: Slot, max_y: Slot, *, Toutput: DType = INT32
) -> QuantizedTensor:
    factors = _attach_range(builder, x, min_x, max_x), _attach_range(builder, y, min_y, max_y)
    products = builder.times(*[_subtract_zero_point(builder, factor, INT32) for factor in factors])
    return _attach_product_range(builder, products, Toutput, *factors)


def _compute_sum_range(builder: Builder, dtype: DType, headroom: int, *bounds: Slot) -> tuple[Term, Term]:
    require(dtype == INT32, f"sums of quantized tensors are qint32, not {dtype}")
    range_max = functools.reduce(lambda a, b: a.apply("maximum", b), map(abs, wrap_terms(builder, *bounds))) * headroom
    return -range_max, range_max


def _requantize_to_range(builder: Builder, x: QuantizedTensor, range_min: Term, range_max: Term, dtype: DType) -> Slot:
    return quantize_min_first(dequantize_min_first(*wrap_terms(builder, *x)), range_min, range_max, dtype)


@handles("QuantizedBiasAdd", outputs=("output", "min_out", "max_out"))
def parse_quantized_bias_add(
    builder: Builder,
    input: Slot,
    bias: Slot,
    min_input: Slot,
    max_input: Slot,
    min_bias: Slot,
    max_bias: Slot,
    *,
    out_type: DType,
) -> QuantizedTensor:
    bias.info.require_rank(1, "the bias")
    x = _attach_range(builder, input, min_input, max_input)
    quantized_bias = _attach_range(builder, bias, min_bias, max_bias)
    range_min, range_max = _compute_sum_range(builder, out_type, 1 << 17, *x[1:], *quantized_bias[1:])
    zero_point = builder.cast(
        builder.add(QuantizeScalar(INT32), builder.constant(0, FLOAT32), range_min.slot, range_max.slot), INT32
    )
    sums = builder.plus(
        _requantize_to_range(builder, x, range_min, range_max, INT32),
        builder.plus(_requantize_to_range(builder, quantized_bias, range_min, range_max, INT32), zero_point),
    )
    return sums, range_min.slot, range_max.slot


@handles("QuantizedAdd", outputs=("z", "min_z", "max_z"))
def parse_quantized_add(
    builder: Builder, x: Slot, y: Slot, min_x: Slot, max_x: Slot, min_y: Slot, max_y: Slot, *, Toutput: DType = INT32
) -> QuantizedTensor:
    """Rescale each operand by an integer multiplier, as TensorFlow does; the first one-element operand is exact."""
    first, second = _attach_range(builder, x, min_x, max_x), _attach_range(builder, y, min_y, max_y)
    range_min, range_max = _compute_sum_range(builder, Toutput, 1 << 14, *first[1:], *second[1:])

    def rescale_operand(operand: QuantizedTensor, is_exact: Term) -> Term:
        quantized, *bounds = operand
        values = [
            builder.add(
                DequantizeScalar(quantized.info.dtype), builder.to_slot(source_value, quantized.info.dtype), *bounds
            )
            for source_value in (0, 1, quantized)
        ]
        zero, one, exact = wrap_terms(
            builder, *[builder.add(QuantizeScalar(INT32), value, range_min.slot, range_max.slot) for value in values]
        )
        return (Term(builder, quantized).cast(INT64) * (one - zero) + zero).replace_where(is_exact, exact)

    x_has_one_element, y_has_one_element = [
        Term(builder, reduce(builder, "prod", shape_of(builder, operand), [0])).is_equal(1) for operand in (x, y)
    ]
    sums = rescale_operand(first, x_has_one_element) + rescale_operand(
        second, y_has_one_element & x_has_one_element.apply("not")
    )
    return sums.cast(INT32).slot, range_min.slot, range_max.slot


def _clip_quantized(builder: Builder, x: QuantizedTensor, dtype: DType, **limits: float) -> QuantizedTensor:
    require(x[0].info.dtype == dtype, f"the result must have the input's type, {x[0].info.dtype}, not {dtype}")
    quantized = Term(builder, x[0]).cast(FLOAT32 if dtype.itemsize < 4 else FLOAT64)
    for function, limit in limits.items():
        quantized_bound = Term(builder, _quantize_scalar(builder, limit, x)).clip(*get_quantized_range(dtype))
        quantized = quantized.apply(function, quantized_bound.cast(quantized.slot.info.dtype))
    return builder.add(Cast(dtype, exact=True), quantized.slot), x[1], x[2]


@handles("QuantizedRelu", outputs=_ACTIVATION_OUTPUTS)
def parse_quantized_relu(
    builder: Builder, features: Slot, min_features: Slot, max_features: Slot, *, out_type: DType = UINT8
) -> QuantizedTensor:
    return _clip_quantized(builder, _attach_range(builder, features, min_features, max_features), out_type, maximum=0)


@handles("QuantizedRelu6", outputs=_ACTIVATION_OUTPUTS)
def parse_quantized_relu6(
    builder: Builder, features: Slot, min_features: Slot, max_features: Slot, *, out_type: DType = UINT8
) -> QuantizedTensor:
    return _clip_quantized(
        builder, _attach_range(builder, features, min_features, max_features), out_type, maximum=0, minimum=6
    )


@handles("QuantizedMaxPool", outputs=_MIN_MAX_OUTPUTS)
def parse_quantized_max_pool(
    builder: Builder,
    x: Slot,
    range_min: Slot,
    range_max: Slot,
    *,
    ksize: tuple[int, ...],
    strides: tuple[int, ...],
    padding: str,
) -> QuantizedTensor:
    pool = Pool("max", _get_spatial_entries(ksize, "ksize"), *_parse_geometry(strides, padding))
    return _attach_range(builder, builder.add(pool, x), range_min, range_max)


@handles("QuantizedAvgPool", outputs=_MIN_MAX_OUTPUTS)
def parse_quantized_avg_pool(
    builder: Builder,
    x: Slot,
    range_min: Slot,
    range_max: Slot,
    *,
    ksize: tuple[int, ...],
    strides: tuple[int, ...],
    padding: str,
) -> QuantizedTensor:
    pool = Pool("average", _get_spatial_entries(ksize, "ksize"), *_parse_geometry(strides, padding))
    return _attach_range(builder, builder.add(pool, x), range_min, range_max)


@handles("QuantizedReshape", outputs=_OUTPUTS)
def parse_quantized_reshape(
    builder: Builder, tensor: Slot, shape: Slot, input_min: Slot, input_max: Slot
) -> QuantizedTensor:
    reshaped = reshape(builder, get_exact_cast_source(tensor) or tensor, shape)
    return _attach_range(builder, builder.add(Cast(tensor.info.dtype, exact=True), reshaped), input_min, input_max)


@handles("QuantizedConcat", outputs=_OUTPUTS)
def parse_quantized_concat(builder: Builder, concat_dim: Slot, *inputs: Slot) -> QuantizedTensor:
    """The inputs are all the tensors, then all the minima, then all the maxima."""
    tensor_count, dtype = len(inputs) // 3, inputs[0].info.dtype
    require(
        len(inputs) == 3 * tensor_count,
        f"each tensor needs a minimum and a maximum, but there are {len(inputs)} inputs after concat_dim",
    )
    parts = [_attach_range(builder, *inputs[index::tensor_count]) for index in range(tensor_count)]
    range_min = functools.reduce(
        lambda bound, part: bound.apply("minimum", part[1]), parts, Term(builder, builder.constant(0, FLOAT32))
    )
    range_max = functools.reduce(lambda bound, part: bound.apply("maximum", part[2]), parts, Term(builder, parts[0][2]))
    if dtype.kind == "i":
        range_max = abs(range_max).apply("maximum", abs(range_min))
        range_min = -range_max
    rescaled = [
        Term(builder, _requantize_to_range(builder, part, range_min, range_max, dtype)).replace_where(
            range_min.is_equal(part[1]) & range_max.is_equal(part[2]), part[0]
        )
        for part in parts
    ]
    return builder.add(DynamicConcat(), concat_dim, *[part.slot for part in rescaled]), range_min.slot, range_max.slot


@handles("RequantizationRange", outputs=("output_min", "output_max"))
def parse_requantization_range(builder: Builder, input: Slot, input_min: Slot, input_max: Slot) -> tuple[Slot, Slot]:
    """Return the real range of the values in `input`, with the minimum lowered to at most 0."""
    quantized, *bounds = _attach_range(builder, input, input_min, input_max)
    quantized = builder.cast(quantized, FLOAT32)  # TensorFlow reads qint32 through float32.
    range_min, range_max = [
        builder.add(DequantizeScalar(input.info.dtype), reduce(builder, function, quantized, None), *bounds)
        for function in ("min", "max")
    ]
    return builder.apply("minimum", range_min, 0), range_max


@handles("Requantize", outputs=_OUTPUTS)
def parse_requantize(
    builder: Builder, input: Slot, input_min: Slot, input_max: Slot, new_min: Slot, new_max: Slot, *, out_type: DType
) -> QuantizedTensor:
    require(out_type == UINT8, f"out_type must be quint8, not {out_type}")
    _, *bounds = _attach_range(builder, input, new_min, new_max)
    requantized = builder.add(Requantize(), *_attach_range(builder, input, input_min, input_max), *bounds)
    return requantized, bounds[0], bounds[1]


@handles("QuantizeDownAndShrinkRange", outputs=_OUTPUTS)
def parse_quantize_down_and_shrink_range(
    builder: Builder, input: Slot, input_min: Slot, input_max: Slot, *, out_type: DType
) -> QuantizedTensor:
    new_min, new_max = parse_requantization_range(builder, input, input_min, input_max)
    return parse_requantize(builder, input, input_min, input_max, new_min, new_max, out_type=out_type)
