"""Lowers Attention to its fused kernel."""

import math
from dataclasses import replace

from ....graph.symbolic import indicate_less, is_symbolic, may_exceed_one
from ....support.arithmetic import ceil_divide
from ..codegen.kernels.attention import AttentionKernel, ScoreOperand
from ..codegen.kernels.grid import create_grid
from ..memory.views import View
from ..passes.attention import Attention
from ..passes.fusion import FusionGroup
from ..scheduler.base import ParallelRange
from ..scheduler.single_kernel import SingleKernelStep
from .context import LoweringContext
from .registry import lowers

_SOFTMAX_CYCLES = 12
"""For one vector of scores."""


@lowers(Attention)
def lower_attention(context: LoweringContext, attention: Attention, group: FusionGroup) -> View:
    query, key, value, *operands = map(context.get_view, group.last.inputs)
    key = key if attention.transpose_key else key.transpose_matrices()
    out, lanes = context.get_destination(group.last.output), context.machine.lanes
    *head_shape, query_count, value_depth = out.shape
    key_count, key_depth = key.shape[-2:]
    query, key, value = (
        (view if view.has_dense_channels else context.copy_to_dense(view)).broadcast((*head_shape, *view.shape[-2:]))
        for view in (query, key, value)
    )
    operands = [view.broadcast((*head_shape, query_count, key_count)) for view in operands]
    layouts = [
        ScoreOperand(view.dtype.name, may_exceed_one(query_count) and view.strides[-2] != 0) for view in operands
    ]

    operand_arguments: list[View | int] = []
    for view in operands:
        operand_arguments += [view, *view.strides[-2:]]

    vector_count = 1 + indicate_less(lanes, query_count)
    kernel = AttentionKernel(key_depth, value_depth, 2, attention.expression, tuple(layouts))
    narrow_kernel = replace(kernel, vector_count=1)
    block_count = ceil_divide(query_count, 2 * lanes)
    kernel_call = (kernel if is_symbolic(vector_count) or vector_count == 2 else narrow_kernel).bind(
        operand_arguments,
        query=query,
        key=key,
        value=value,
        out=out,
        heads=create_grid(head_shape, *[view.strides for view in (query, key, value, out, *operands)]),
        query_count=query_count,
        key_count=key_count,
        block_count=block_count,
        query_stride=query.strides[-2],
        key_stride=key.strides[-2],
        value_stride=value.strides[-2],
        out_stride=out.strides[-2],
    )
    if is_symbolic(vector_count):
        kernel_call = kernel_call._replace(variants=[(2 - vector_count, narrow_kernel)])
    item_count = math.prod(head_shape) * block_count
    cycles = item_count * vector_count * (key_count + 2) * ((key_depth + value_depth) // 2 + _SOFTMAX_CYCLES)
    context.steps.append(SingleKernelStep(out, ParallelRange(kernel_call, item_count, cycles), "Attention"))
    return out
