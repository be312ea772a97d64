"""Lowers fused elementwise expressions and reductions."""

from ....graph.dtypes import FLOAT32, INT32, INT64
from ....graph.ir import Layer
from ....layers.math.elementwise import Cast, Elementwise
from ....layers.math.reduction import ArgReduce, Reduce
from ..codegen.emitter import LLVM_ELEMENT_TYPES
from ..codegen.expression import ElementwiseExpression
from ..codegen.kernels.elementwise import REDUCTIONS
from ..codegen.vector_math import ANY_DTYPE_FUNCTIONS, FUNCTIONS, SIGNED_INTEGER_FUNCTIONS
from ..memory.views import View
from ..passes.fusion import FusionGroup
from ..scheduler.elementwise import ElementwiseStep, create_reduction_steps
from .context import LoweringContext
from .registry import lowers


def _is_vectorizable(descriptor: Elementwise | Cast, layer: Layer) -> bool:
    dtype = layer.inputs[-1].info.dtype
    if dtype.name not in LLVM_ELEMENT_TYPES:
        return False
    if isinstance(descriptor, Cast):
        return descriptor.dtype.name in LLVM_ELEMENT_TYPES
    if dtype == FLOAT32:
        return descriptor.function in FUNCTIONS
    return descriptor.function in ANY_DTYPE_FUNCTIONS or (
        dtype.kind == "i" and descriptor.function in SIGNED_INTEGER_FUNCTIONS
    )


@lowers(Elementwise, Cast, when=_is_vectorizable)
def lower_elementwise(context: LoweringContext, _: Elementwise | Cast, group: FusionGroup) -> View:
    expression, sources = group.build_expression()
    out = context.get_destination(group.last.output)
    context.steps.append(
        ElementwiseStep(out, [context.get_view(slot).broadcast(out.shape) for slot in sources], expression)
    )
    return out


def _is_static_reduction(descriptor: Reduce | ArgReduce, layer: Layer) -> bool:
    x, axes = (slot.info for slot in layer.inputs)
    if x.dtype != FLOAT32 or axes.value is None:
        return False
    if isinstance(descriptor, ArgReduce):
        return descriptor.dtype in (INT32, INT64) and 1 < x.sizes[axes.value.item()] < 1 << 31
    return descriptor.function in REDUCTIONS


@lowers(Reduce, ArgReduce, when=_is_static_reduction)
def lower_reduce(context: LoweringContext, descriptor: Reduce | ArgReduce, group: FusionGroup) -> View:
    x, axes = group.last.inputs
    shape, out = x.info.sizes, context.get_destination(group.last.output)
    keep_dims_view = out
    if len(out.shape) < len(shape):
        for axis in sorted(axis % len(shape) for axis in axes.info.get_known_elements() or () if axis is not None):
            keep_dims_view = keep_dims_view.insert_axis(axis)
    is_arg_reduce = isinstance(descriptor, ArgReduce)
    expression, sources = (ElementwiseExpression(), [x]) if is_arg_reduce else group.build_expression()
    views = [context.get_view(slot).broadcast(shape) for slot in sources]
    context.steps += create_reduction_steps(
        keep_dims_view.broadcast(shape), views, expression, "arg" * is_arg_reduce + descriptor.function
    )
    return out
