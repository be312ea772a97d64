"""Lowers Assert to a guard."""

from ....layers.control_flow.assertions import Assert
from ..codegen.kernels.assertion import AssertKernel
from ..passes.fusion import FusionGroup
from ..scheduler.base import ParallelRange
from ..scheduler.single_kernel import SingleKernelStep
from .context import LoweringContext
from .registry import lowers


@lowers(Assert)
def lower_assert(context: LoweringContext, _: Assert, group: FusionGroup) -> tuple[()]:
    condition = context.get_view(group.last.inputs[0])
    kernel_call = AssertKernel().bind(condition=condition)
    context.steps.append(SingleKernelStep(condition, ParallelRange(kernel_call, 1, 1), "Assert"))
    return ()
