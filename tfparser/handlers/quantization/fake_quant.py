"""Fake quantization: ops that round floats to a quantization grid and keep them as floats."""

from ...importer.registry import handles
from ...network.graph.dtypes import FLOAT32
from ...network.graph.ir import Slot
from ...network.graph.tensor_info import merge_sizes
from ...network.layers.builder import Builder
from ...network.support.errors import require
from ..formulas import wrap_terms


def _add_fake_quant(
    builder: Builder, inputs: Slot, min_slot: Slot, max_slot: Slot, bit_count: int, narrow_range: bool
) -> Slot:
    """Round `inputs` to the grid of a range that is nudged so that zero is exactly representable.

    The order of operations matches TensorFlow's, because it determines rounding ties.
    """
    require(2 <= bit_count <= 16, f"num_bits must be from 2 to 16, not {bit_count}")
    x, range_min, range_max = wrap_terms(builder, inputs, min_slot, max_slot)
    quantized_min, quantized_max = int(narrow_range), (1 << bit_count) - 1
    is_zero_range = range_min.is_equal(0) & range_max.is_equal(0)
    scale = (range_max - range_min) / (quantized_max - quantized_min)
    inverse_scale = ((quantized_max - quantized_min) / (range_max - range_min)).replace_where(is_zero_range, 0)
    zero_point = (quantized_min - range_min / scale).clip(quantized_min, quantized_max)
    zero_point = zero_point.round_half_away().replace_where(is_zero_range, 0)
    range_min, range_max = (quantized_min - zero_point) * scale, (quantized_max - zero_point) * scale
    # Both offsets are multiples of 0.5, so their sum is exact.
    offset = 0.5 - (0.5 - range_min * inverse_scale).apply("floor")
    return (((x.clip(range_min, range_max) - range_min) * inverse_scale + offset).apply("floor") * scale).slot


@handles("FakeQuantWithMinMaxArgs")
def parse_fake_quant_with_min_max_args(
    builder: Builder,
    inputs: Slot,
    *,
    min: float = -6.0,
    max: float = 6.0,
    num_bits: int = 8,
    narrow_range: bool = False,
) -> Slot:
    require(min < max, f"min must be less than max, but they are {min} and {max}")
    min_slot, max_slot = builder.constant(min, FLOAT32), builder.constant(max, FLOAT32)
    return _add_fake_quant(builder, inputs, min_slot, max_slot, num_bits, narrow_range)


@handles("FakeQuantWithMinMaxVars")
def parse_fake_quant_with_min_max_vars(
    builder: Builder, inputs: Slot, min: Slot, max: Slot, *, num_bits: int = 8, narrow_range: bool = False
) -> Slot:
    for bound in (min, max):
        bound.info.require_rank(0, "each of min and max")
    return _add_fake_quant(builder, inputs, min, max, num_bits, narrow_range)


@handles("FakeQuantWithMinMaxVarsPerChannel")
def parse_fake_quant_with_min_max_vars_per_channel(
    builder: Builder, inputs: Slot, min: Slot, max: Slot, *, num_bits: int = 8, narrow_range: bool = False
) -> Slot:
    for bound in (min, max):
        (range_count,) = bound.info.require_rank(1, "each of min and max")
        channel_count = inputs.info.shape[-1] if inputs.info.shape else None
        merge_sizes(range_count, channel_count, "the counts of ranges and of channels")
    return _add_fake_quant(builder, inputs, min, max, num_bits, narrow_range)
