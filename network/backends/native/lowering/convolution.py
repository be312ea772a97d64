"""Lowers MatMul, Convolution and TransposedConvolution to the GEMM kernel or to Winograd convolution."""

import itertools
import math
from collections.abc import Iterable, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from ....graph.dtypes import FLOAT32
from ....graph.ir import Layer
from ....graph.symbolic import is_symbolic, require_static
from ....graph.tracing import estimate_size
from ....layers.common.padding import PaddingPairs, compute_window_span, resolve_padding
from ....layers.math.matmul import MatMul
from ....layers.nn.convolution import Convolution, TransposedConvolution
from ....layers.tensor.slicing import IndexRange
from ....support.arithmetic import ceil_divide
from ..codegen.kernels.gemm import Tile
from ..memory.views import View
from ..memory.weight_packing import is_packed, pack_weights
from ..passes.fusion import FusionGroup
from ..scheduler.base import EpilogueArguments
from ..scheduler.elementwise import ElementwiseStep
from ..scheduler.gemm import ConvolutionStep, MatMulStep, select_reusable_tile
from ..scheduler.winograd import (
    WinogradConfig,
    WinogradStep,
    get_fallback_filter,
    select_winograd_config,
    transform_weights,
)
from .context import LoweringContext
from .filter_analysis import has_exact_results
from .layout import allocate_padded, get_interior, pad_with_zeros
from .registry import has_float_input, lowers

_ZERO = np.zeros((), FLOAT32)
_NOMINAL_BATCH_SIZE = 8
_MAX_WINOGRAD_FILTER_BYTES = 256 << 20
"""Transformed weights take at least four times the memory of the filters, so larger networks do not use Winograd."""


def _select_tile_and_pack_weights(context: LoweringContext, weights: View, pixel_count: int) -> tuple[View, Tile]:
    *window, channel_count, column_count = weights.shape[1:]
    target, lanes = context.machine.target, context.machine.lanes
    tile = select_reusable_tile(
        target,
        pixel_count,
        math.prod(window),
        channel_count,
        column_count,
        lambda tile: is_packed(weights, tile, lanes),
        is_streamed=context.matrix_bytes > 2 * target.l3_cache_bytes,
    )
    packed, steps = pack_weights(weights, tile, lanes)
    context.steps += steps
    return packed, tile


@lowers(MatMul, takes_epilogue=True)
def lower_matmul(context: LoweringContext, matmul: MatMul, group: FusionGroup) -> View:
    assert group.anchor
    a, b = map(context.get_view, group.anchor.inputs)
    a, b = a.transpose_matrices() if matmul.transpose_a else a, b.transpose_matrices() if matmul.transpose_b else b
    a = a if a.has_dense_channels else context.copy_to_dense(a)
    out, epilogue, batch_shape = context.get_destination(group.last.output), context.build_epilogue(group), b.shape[:-2]
    stacked_shape = (math.prod(batch_shape), *b.shape[-2:])
    b = b.reshape(stacked_shape) or context.reshape_view(b, stacked_shape)
    a = a.broadcast((*out.shape[:-1], a.shape[-1])) if a.shape[:-1] != out.shape[:-1] else a
    if not is_symbolic(stacked_shape[0]) and stacked_shape[0] == 1:
        ones = [1] * (len(out.shape) - 1)
        weights, tile = _select_tile_and_pack_weights(context, b, math.prod(out.shape[:-1]))
        out_image, a_image, *operands = (view.insert_axis(0) for view in (out, a, *epilogue.operands))
        epilogue = EpilogueArguments(epilogue.expression, operands)
        context.steps.append(
            ConvolutionStep(out_image, a_image, ones, ones, ones, [0] * len(ones), epilogue, weights, tile)
        )
        return out
    weights, tile = _select_tile_and_pack_weights(context, b, out.shape[-2])
    matrices = context.reshape_view(weights, (*batch_shape, weights.size // stacked_shape[0]))
    context.steps.append(MatMulStep(out, a, matrices.broadcast((*out.shape[:-2], matrices.shape[-1])), tile, epilogue))
    return out


def _find_winograd_config(
    context: LoweringContext,
    layer: Layer,
    input_shape: Sequence[int],
    filter: View,
    output_shape: Sequence[int],
    strides: Sequence[int],
    dilations: Sequence[int],
) -> WinogradConfig | None:
    """Return the Winograd configuration for `layer`, or None if it must be convolved directly."""
    is_supported = filter.buffer.array is not None and max(strides) == 1 and input_shape[-1] == filter.shape[-2]
    is_allowed = layer.origin not in context.tie_sensitive and context.filter_bytes <= _MAX_WINOGRAD_FILTER_BYTES
    if not (is_allowed and is_supported) or len(strides) > 3 or math.prod(filter.shape[:-2]) == 1:
        return None
    unit_axes = (1,) * (3 - len(strides))
    shape, window = (output_shape[0], *unit_axes, *output_shape[1:]), (*unit_axes, *filter.shape[:-2])
    depth_dilation, *plane_dilations = (*unit_axes, *dilations)
    if depth_dilation != 1:
        return None
    batch_size = _NOMINAL_BATCH_SIZE if is_symbolic(shape[0]) else shape[0]
    estimated_shape = (batch_size, *map(estimate_size, shape[1:]))
    is_saturated = layer in context.saturated_layers
    config = select_winograd_config(
        context.machine.target, estimated_shape, window, tuple(plane_dilations), filter.shape[-2], is_saturated
    )
    if config is None or has_exact_results(filter):
        return None
    if window[0] > 1:  # The blocks of a volume overlap, which the symbolic schedule cannot express.
        require_static(shape)
    return config


def _resolve_full_padding(convolution: Convolution, layer: Layer) -> PaddingPairs:
    """Return the padding of every input axis, including the batch and channel axes."""
    input_shape, filter_shape = (slot.info.sizes for slot in layer.inputs)
    padding = resolve_padding(
        convolution.padding, input_shape[1:-1], filter_shape[:-2], convolution.strides, convolution.dilations
    )
    return ((0, 0), *padding, (0, 0))


def _assign_padded_input(context: LoweringContext, convolution: Convolution, layer: Layer) -> None:
    """Compute the input of `layer` inside a padded buffer, because the direct kernel does not pad."""
    (x, filter), padding = layer.inputs, _resolve_full_padding(convolution, layer)
    weights = context.get_view(filter) if filter.info.value is not None else View.allocate(filter.info.sizes)
    geometry = layer.infos[0].sizes, convolution.strides, convolution.dilations
    has_padding = any(is_symbolic(*amounts) or any(amounts) for amounts in padding)
    if has_padding and not _find_winograd_config(context, layer, x.info.sizes, weights, *geometry):
        context.padded_inputs[layer] = allocate_padded(x.info.sizes, padding)
        context.propose_destination(x, get_interior(context.padded_inputs[layer], padding))


@lowers(Convolution, takes_epilogue=True, assign_destinations=_assign_padded_input)
def lower_convolution(context: LoweringContext, convolution: Convolution, group: FusionGroup) -> View:
    layer = group.anchor
    assert layer
    x, filter = map(context.get_view, layer.inputs)
    out, padding = context.get_destination(group.last.output), _resolve_full_padding(convolution, layer)
    if layer in context.padded_inputs:
        x = pad_with_zeros(context, x, padding, context.padded_inputs[layer])
        padding = ((0, 0),) * len(padding)
    else:
        x = context.get_channels_last_view(layer.inputs[0])
    strides, dilations, epilogue = convolution.strides, convolution.dilations, context.build_epilogue(group)
    _append_convolution_steps(context, layer, x, filter, out, strides, dilations, padding, epilogue)
    return out


def _append_convolution_steps(
    context: LoweringContext,
    layer: Layer,
    x: View,
    filter: View,
    out: View,
    strides: Sequence[int],
    dilations: Sequence[int],
    padding: PaddingPairs,
    epilogue: EpilogueArguments,
) -> None:
    """Append a Winograd or direct convolution. `padding` must be zero unless Winograd is selected."""
    if config := _find_winograd_config(context, layer, x.shape, filter, out.shape, strides, dilations):
        padding_before = [before for before, _ in padding[1:-1]]
        for _ in range(3 - len(strides)):
            x, out, *operands = (view.insert_axis(1) for view in (x, out, *epilogue.operands))
            filter, padding_before, dilations = filter.insert_axis(0), [0, *padding_before], [1, *dilations]
            epilogue = EpilogueArguments(epilogue.expression, operands)
        weights = transform_weights(filter, config, context.machine.lanes)
        fallback_filter = get_fallback_filter(filter)
        context.steps.append(
            WinogradStep(
                out, x, filter.shape[:3], [1] * 3, dilations, padding_before, epilogue, weights, config, fallback_filter
            )
        )
        return
    last_axis, group_count = len(filter.shape) - 1, x.shape[-1] // filter.shape[-2]
    grouped_filter = filter.split_axis(last_axis, group_count, filter.shape[-1] // group_count).permute(
        [last_axis, *range(last_axis), last_axis + 1]
    )
    weights, tile = _select_tile_and_pack_weights(context, grouped_filter, math.prod(out.shape[:-1]))
    context.steps.append(
        ConvolutionStep(out, x, filter.shape[:-2], strides, dilations, [0] * len(strides), epilogue, weights, tile)
    )


def _has_polyphase_form(descriptor: TransposedConvolution, layer: Layer) -> bool:
    """Require finite weights: a phase also multiplies its zero padding, where inf or NaN would give NaN."""
    _, filter, sizes = (slot.info for slot in layer.inputs)
    is_ungrouped = layer.infos[0].sizes[-1] == filter.sizes[-2] and sizes.is_known
    if not (has_float_input(descriptor, layer) and is_ungrouped and math.prod(descriptor.strides) <= 1024):
        return False
    return filter.value is None or bool(np.isfinite(filter.value).all())


class _Polyphase(NamedTuple):
    """The outputs at one offset modulo the stride, along one axis: a convolution by a reversed subset of the taps."""

    outputs: IndexRange
    taps: IndexRange
    inputs: IndexRange
    """May extend into the padding."""


def _compute_polyphases(
    stride: int, dilation: int, padding_before: int, window_size: int, output_size: int
) -> list[_Polyphase]:
    phases, divisor = [], math.gcd(stride, dilation)
    for first_output in range(min(stride, output_size)):
        outputs = IndexRange(ceil_divide(output_size - first_output, stride), first_output, stride)
        last_tap = max(
            (tap for tap in range(window_size) if (first_output + padding_before - tap * dilation) % stride == 0),
            default=-1,
        )
        taps = IndexRange(ceil_divide(last_tap + 1, stride // divisor), last_tap, -stride // divisor)
        start = (first_output + padding_before - last_tap * dilation) // stride
        span = compute_window_span(taps.size, dilation // divisor)
        phases.append(_Polyphase(outputs, taps, IndexRange(outputs.size - 1 + span, start)))
    return phases


def _clip_range(indices: IndexRange, size: int) -> IndexRange:
    start = max(0, indices.start)
    return IndexRange(max(0, min(size, indices.last + 1) - start), start)


def _slice_view(view: View, ranges: Iterable[IndexRange], first_axis: int = 1) -> View:
    for axis, indices in enumerate(ranges, first_axis):
        view = view.slice_axis(axis, max(indices.start, 0), indices.size, indices.step)
    return view


@lowers(TransposedConvolution, when=_has_polyphase_form, takes_epilogue=True)
def lower_transposed_convolution(
    context: LoweringContext, descriptor: TransposedConvolution, group: FusionGroup
) -> View:
    assert group.anchor
    x = context.get_channels_last_view(group.anchor.inputs[0])
    filter = context.get_view(group.anchor.inputs[1]).transpose_matrices()
    out, epilogue = context.get_destination(group.last.output), context.build_epilogue(group)
    strides, dilations, sizes = descriptor.strides, descriptor.dilations, x.shape[1:-1]
    forward_padding = resolve_padding(descriptor.padding, out.shape[1:-1], filter.shape[:-2], strides, dilations)
    padding_before = [before for before, _ in forward_padding]
    axis_phases = list(map(_compute_polyphases, strides, dilations, padding_before, filter.shape, out.shape[1:]))
    ones = [1] * len(axis_phases)
    phase_dilations = [dilation // math.gcd(stride, dilation) for stride, dilation in zip(strides, dilations)]
    max_padding = _compute_required_padding(
        [[phase.inputs for phase in phases if phase.taps.size] for phases in axis_phases], sizes
    )
    get_padded_input = cache(lambda: pad_with_zeros(context, x, max_padding))
    for phases in itertools.product(*axis_phases):
        outputs, taps, inputs = zip(*phases)
        target, *operands = (_slice_view(view, outputs) for view in (out, *epilogue.operands))
        phase_epilogue, weights = context.replace_epilogue_operands(epilogue, operands), _slice_view(filter, taps, 0)
        source = _slice_view(x, list(map(_clip_range, inputs, sizes)))
        if not (weights.size and source.size):
            zeros = View.from_constant(_ZERO).broadcast(target.shape)
            context.steps.append(ElementwiseStep(target, [zeros, *phase_epilogue.operands], phase_epilogue.expression))
            continue
        padding = _compute_required_padding([[indices] for indices in inputs], sizes)
        if any(map(any, padding)) and not _find_winograd_config(
            context, group.anchor, source.shape, weights, target.shape, ones, phase_dilations
        ):
            shifted = [
                IndexRange(indices.size, indices.start + before)
                for indices, (before, _) in zip(inputs, max_padding[1:])
            ]
            source, padding = _slice_view(get_padded_input(), shifted), ((0, 0),) * len(padding)
        _append_convolution_steps(
            context, group.anchor, source, weights, target, ones, phase_dilations, padding, phase_epilogue
        )
    return out


def _compute_required_padding(accessed_ranges: Sequence[Sequence[IndexRange]], sizes: Sequence[int]) -> PaddingPairs:
    """Return the padding that spatial axes of `sizes` need in order to contain all of `accessed_ranges`."""
    spatial_padding = [
        (max([0, *(-indices.start for indices in ranges)]), max([0, *(indices.last + 1 - size for indices in ranges)]))
        for ranges, size in zip(accessed_ranges, sizes)
    ]
    return ((0, 0), *spatial_padding, (0, 0))
