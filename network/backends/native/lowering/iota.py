"""Lowers an integer Range whose bounds are symbolic, such as the positions of a sequence."""

from ....graph.dtypes import INT32, INT64
from ....graph.ir import Layer
from ....layers.tensor.shapes import Range
from ....layers.tensor.slicing import match_index_range
from ..codegen.emitter import LLVM_ELEMENT_TYPES
from ..codegen.kernels.iota import IotaKernel
from ..memory.views import View
from ..passes.fusion import FusionGroup
from ..scheduler.base import ParallelRange
from ..scheduler.single_kernel import SingleKernelStep
from .context import LoweringContext
from .registry import lowers


def _has_known_bounds(_: Range, layer: Layer) -> bool:
    return layer.infos[0].dtype in (INT32, INT64) and match_index_range(layer.output) is not None


@lowers(Range, when=_has_known_bounds)
def lower_range(context: LoweringContext, _: Range, group: FusionGroup) -> View:
    indices, out = match_index_range(group.last.output), context.get_dense_destination(group.last.output)
    assert indices
    kernel_call = IotaKernel(LLVM_ELEMENT_TYPES[out.dtype.name]).bind(out=out, start=indices.start, step=indices.step)
    context.steps.append(SingleKernelStep(out, ParallelRange(kernel_call, indices.size, indices.size), "Range"))
    return out
