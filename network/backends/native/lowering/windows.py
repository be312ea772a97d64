"""Lowers DepthwiseConvolution and Pool."""

import math
from dataclasses import replace

from ....graph.ir import Layer
from ....graph.symbolic import may_exceed_one
from ....layers.common.padding import compute_window_span, resolve_padding
from ....layers.nn.convolution import DepthwiseConvolution
from ....layers.nn.pooling import Pool
from ..memory.views import View
from ..passes.fusion import FusionGroup
from ..scheduler.base import EpilogueArguments
from ..scheduler.window import MAX_TAP_COUNT, WindowStep
from .context import LoweringContext
from .layout import pad_with_zeros
from .registry import has_float_input, lowers

_MAX_UNFOLDED_TAP_COUNT = 16


def _is_supported_depthwise(depthwise: DepthwiseConvolution, layer: Layer) -> bool:
    input_shape, filter_shape = (slot.info.sizes for slot in layer.inputs)
    is_single_row = (
        filter_shape[0] == 1 and input_shape[1] == 1 and (depthwise.padding == "same" or not any(depthwise.padding[0]))
    )
    return (
        has_float_input(depthwise, layer)
        and len(input_shape) == 4
        and (filter_shape[1] <= MAX_TAP_COUNT or is_single_row)
    )


@lowers(DepthwiseConvolution, when=_is_supported_depthwise, takes_epilogue=True)
def lower_depthwise_convolution(context: LoweringContext, depthwise: DepthwiseConvolution, group: FusionGroup) -> View:
    assert group.anchor
    x, filter = context.get_view(group.anchor.inputs[0]), context.get_view(group.anchor.inputs[1])
    out, window = context.get_destination(group.last.output), filter.shape[:2]
    repeated = x.insert_axis(4).broadcast((*x.shape, filter.shape[3]))
    x = context.reshape_view(repeated, (*x.shape[:3], out.shape[3]))
    geometry = window, depthwise.strides, depthwise.dilations
    padding_before = [before for before, _ in resolve_padding(depthwise.padding, x.shape[1:3], *geometry)]
    step = _transpose_single_column(
        WindowStep(
            out, x, *geometry, padding_before, context.build_epilogue(group), "weighted", context.flatten_view(filter)
        )
    )
    is_long = step.window[0] == 1 and step.window[1] > _MAX_UNFOLDED_TAP_COUNT and _is_single_line(step, 1)
    context.steps.append(_fold_long_window(context, step) if is_long and not step.padding_before[0] else step)
    return out


def _is_single_line(step: WindowStep, axis: int) -> bool:
    return not (may_exceed_one(step.x.shape[axis]) or may_exceed_one(step.out.shape[axis]))


def _transpose_single_column(step: WindowStep) -> WindowStep:
    """Swap the spatial axes of `step` if its image is a single column, because the kernel tiles along the width."""
    if step.window[1] != 1 or step.window[0] > MAX_TAP_COUNT or not _is_single_line(step, 2):
        return step
    out, x, *operands = (view.permute((0, 2, 1, 3)) for view in (step.out, step.x, *step.epilogue.operands))
    window, strides, dilations, padding_before = (
        pair[::-1] for pair in (step.window, step.strides, step.dilations, step.padding_before)
    )
    return WindowStep(
        out,
        x,
        window,
        strides,
        dilations,
        padding_before,
        EpilogueArguments(step.epilogue.expression, operands),
        step.function,
        step.weights,
    )


def _fold_long_window(context: LoweringContext, step: WindowStep) -> WindowStep:
    """Rewrite a long 1-D window as a 2-D window over overlapping views of the single input row."""
    x, tap_count, dilation, before = step.x, step.window[1], step.dilations[1], step.padding_before[1]
    input_extent = (step.out.shape[2] - 1) * step.strides[1] + compute_window_span(tap_count, dilation)
    x = pad_with_zeros(context, x, ((0, 0), (0, 0), (before, max(0, input_extent - before - x.shape[2])), (0, 0)))
    row_tap_count = next(count for count in range(5, 0, -1) if tap_count % count == 0)
    batch_size, _, length, channel_count = x.shape
    rows = x.with_layout(
        (batch_size, tap_count // row_tap_count, length - (tap_count - row_tap_count) * dilation, channel_count),
        (x.strides[0], row_tap_count * dilation * x.strides[2], *x.strides[2:]),
    )
    return replace(
        step, x=rows, window=(tap_count // row_tap_count, row_tap_count), dilations=(1, dilation), padding_before=(0, 0)
    )


def _is_supported_pool(pool: Pool, layer: Layer) -> bool:
    return has_float_input(pool, layer) and len(pool.window) >= 2 and pool.window[-1] <= MAX_TAP_COUNT


@lowers(Pool, when=_is_supported_pool, takes_epilogue=True)
def lower_pool(context: LoweringContext, pool: Pool, group: FusionGroup) -> View:
    """Pooling is separable, so each spatial axis before the last two is pooled by a separate step."""
    assert group.anchor
    x = context.get_channels_last_view(group.anchor.inputs[0])
    out = context.get_destination(group.last.output)
    epilogue = context.build_epilogue(group)
    padding = resolve_padding(pool.padding, x.shape[1:-1], pool.window, pool.strides, [1] * len(pool.window))
    padding_before = [before for before, _ in padding]
    for axis in range(1, len(x.shape) - 3):
        batch_size, inner_shape = math.prod(x.shape[:axis]), (math.prod(x.shape[axis + 1 : -1]), x.shape[-1])
        source = context.reshape_view(x, (batch_size, x.shape[axis], *inner_shape))
        target = View.allocate((batch_size, out.shape[axis], *inner_shape))
        window, strides = (pool.window[axis - 1], 1), (pool.strides[axis - 1], 1)
        context.steps.append(
            WindowStep(
                target,
                source,
                window,
                strides,
                (1, 1),
                (padding_before[axis - 1], 0),
                EpilogueArguments(),
                pool.function,
            )
        )
        x = context.reshape_view(target, (*out.shape[: axis + 1], *x.shape[axis + 1 :]))
    shape = (math.prod(out.shape[:-3]), *out.shape[-3:])
    x, target = context.reshape_view(x, (shape[0], *x.shape[-3:])), out.reshape(shape) or View.allocate(shape)
    epilogue = context.replace_epilogue_operands(
        epilogue, [view.reshape(shape) or context.reshape_view(view, shape) for view in epilogue.operands]
    )
    context.steps.append(
        _transpose_single_column(
            WindowStep(
                target, x, pool.window[-2:], pool.strides[-2:], (1, 1), padding_before[-2:], epilogue, pool.function
            )
        )
    )
    return context.reshape_view(target, out.shape)
