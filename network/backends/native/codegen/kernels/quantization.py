"""Quantizes or dequantizes one scalar, with the roundings that the layers specify."""

import numpy as np

from .....frozen import frozen
from .....graph.dtypes import DType
from ..emitter import Emitter, Value
from .base import Kernel, KernelArguments


def _emit_to_double(x: Value) -> Value:
    return x.convert("fpext", "double")


def _emit_to_float(x: Value) -> Value:
    return x.convert("fptrunc", "float")


def _emit_round_half_away(x: Value) -> Value:
    """Round half away from zero. `llvm.round` may become a call to the C library."""
    half = x.create_constant(0.5 - 2.0 ** (-54 if x.type.element == "double" else -25))
    return (x + half.call_intrinsic("copysign", x)).call_intrinsic("trunc")


@frozen
class QuantizeScalarKernel(Kernel):
    """Computes QuantizeScalar, or DequantizeScalar if `is_dequantize`."""

    dtype: DType
    is_dequantize: bool

    pointers = ("x", "low", "high", "out")

    def emit(self, emitter: Emitter, arguments: KernelArguments) -> None:
        x, low, high = (arguments.load_pointer(name)[0] for name in ("x", "low", "high"))
        level_count, lowest = 2.0 ** (8 * self.dtype.itemsize), np.iinfo(self.dtype).min
        span = _emit_to_double(high - low) * (level_count / (level_count - 1))
        has_range = span.compare("!=", 0)
        if self.is_dequantize:
            step = span / level_count
            start = has_range.select(_emit_round_half_away(low / _emit_to_float(step)) * _emit_to_float(step), low)
            result = _emit_to_double(start) + (_emit_to_double(x) - lowest) * step
        else:
            scale = has_range.select(level_count / span, 0)
            result = (
                _emit_round_half_away(_emit_to_double(x) * scale)
                - _emit_round_half_away(_emit_to_double(low) * scale)
                + lowest
            )
        arguments.load_pointer("out")[0] = _emit_to_float(result)
