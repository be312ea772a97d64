"""Lowers TopK."""

import math

from ....graph.dtypes import INT32, INT64
from ....graph.ir import Layer
from ....layers.tensor.search import TopK
from ..codegen.emitter import LLVM_ELEMENT_TYPES
from ..codegen.kernels.top_k import TopKKernel
from ..memory.views import View
from ..passes.fusion import FusionGroup
from ..scheduler.base import ParallelRange
from ..scheduler.single_kernel import SingleKernelStep
from .context import LoweringContext
from .registry import has_float_input, lowers

_MAX_K = 64
"""For a larger k, numpy's partitioning is faster than the kernel's insertion sort."""


def _has_small_k(top_k: TopK, layer: Layer) -> bool:
    return has_float_input(top_k, layer) and top_k.dtype in (INT32, INT64) and layer.infos[0].sizes[-1] <= _MAX_K


@lowers(TopK, when=_has_small_k)
def lower_top_k(context: LoweringContext, top_k: TopK, group: FusionGroup) -> list[View]:
    x, k = context.get_view(group.last.inputs[0]), group.shape[-1]
    row_length, row_count = x.shape[-1], x.size // x.shape[-1]
    values, indices = map(context.get_dense_destination, group.last.outputs)
    vector_width = min(row_length, context.machine.lanes)
    kernel_call = TopKKernel(top_k.largest, LLVM_ELEMENT_TYPES[top_k.dtype.name], vector_width).bind(
        x=context.flatten_view(x), values=values, indices=indices, row_length=row_length, k=k
    )
    insertion_count = k * (1 + math.log(row_length / k))
    cycles = row_count * (2 * row_length / vector_width + insertion_count * (40 + k))
    context.steps.append(SingleKernelStep(values, ParallelRange(kernel_call, row_count, cycles), "TopK"))
    return [values, indices]
