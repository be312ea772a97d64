"""Lowers the scalar ops on a quantized tensor's range, which would otherwise split a network into many partitions."""

from ....graph.dtypes import FLOAT32
from ....graph.ir import Layer
from ....layers.math.quantization import DequantizeScalar, QuantizeScalar
from ..codegen.kernels.quantization import QuantizeScalarKernel
from ..memory.views import View
from ..passes.fusion import FusionGroup
from ..scheduler.base import ParallelRange
from ..scheduler.single_kernel import SingleKernelStep
from .context import LoweringContext
from .registry import has_float_input, lowers


def _is_float_scalar(descriptor: QuantizeScalar | DequantizeScalar, layer: Layer) -> bool:
    return has_float_input(descriptor, layer) and layer.infos[0].size == 1 and layer.infos[0].dtype == FLOAT32


@lowers(QuantizeScalar, DequantizeScalar, when=_is_float_scalar)
def lower_scalar_quantization(
    context: LoweringContext, descriptor: QuantizeScalar | DequantizeScalar, group: FusionGroup
) -> View:
    (x, low, high), out = map(context.get_view, group.last.inputs), context.get_destination(group.last.output)
    is_dequantize = isinstance(descriptor, DequantizeScalar)
    kernel_call = QuantizeScalarKernel(descriptor.dtype, is_dequantize).bind(x=x, low=low, high=high, out=out)
    profile_name = "Dequantize" if is_dequantize else "Quantize"
    context.steps.append(SingleKernelStep(out, ParallelRange(kernel_call, 1, 50), profile_name))
    return out
