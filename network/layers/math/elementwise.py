"""The Elementwise layer, which applies any entry of FUNCTIONS, and the Cast layer."""

import operator
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np

from ...frozen import frozen
from ...graph.builder import GraphBuilder
from ...graph.dtypes import BOOL, FLOAT32, FLOAT64, STRING, Array, DType, get_compute_dtype, get_dtype_kind
from ...graph.ir import Descriptor, Layer, RoundingEffect, Slot
from ...graph.printer import Printer
from ...graph.symbolic import maximum, minimum
from ...graph.tensor_info import TensorInfo, broadcast_shapes, get_common_dtype
from ...support.errors import Error, require
from ...support.limits import check_limit
from ..functions import ANY, FUNCTIONS

__all__ = ["FUNCTIONS", "Cast", "Elementwise", "get_exact_cast_source"]

_LARGE_SCALE = 1024
"""A factor above this magnifies the rounding error of a value near 1 to more than 1e-4."""
_SIZE_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "negative": operator.neg,
    "abs": abs,
    "floor_divide": operator.floordiv,
    "floor_modulo": operator.mod,
    "maximum": maximum,
    "minimum": minimum,
    "equal": operator.eq,
    "not_equal": operator.ne,
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "select": lambda condition, x, y: x if condition else y,
}
"""The functions that also apply to symbolic sizes."""


@frozen
class Elementwise(Descriptor):
    """Apply `FUNCTIONS[function]` to broadcast inputs of one dtype. `select` takes a boolean condition first."""

    function: str

    allocates_output: ClassVar[bool] = True
    batchable_inputs: ClassVar[slice] = slice(None)

    def infer(self, *inputs: TensorInfo) -> TensorInfo:
        definition = FUNCTIONS.get(self.function)
        if definition is None or len(inputs) != definition.arity:
            raise Error(f"there is no elementwise function {self.function!r} of {len(inputs)} inputs")
        has_condition = self.function == "select"
        require(not has_condition or inputs[0].dtype == BOOL, "a condition must be boolean")
        dtype = get_common_dtype(*inputs[has_condition:])
        if get_dtype_kind(dtype) not in definition.kinds:
            raise Error(f"{self.function} is not defined for {dtype}")
        return TensorInfo(broadcast_shapes(*[x.shape for x in inputs]), definition.infer_dtype(dtype))

    def evaluate(self, *inputs: Array) -> Array:
        definition, dtype = FUNCTIONS[self.function], inputs[-1].dtype
        if dtype == STRING and self.function == "add":
            byte_count = sum(sum(map(len, x.flat)) for x in np.broadcast_arrays(*inputs))
            check_limit("tensor_bytes", byte_count, "the concatenated strings")
        elif dtype.itemsize == 2:
            inputs = tuple(x.astype(get_compute_dtype(x.dtype), copy=False) for x in inputs)
        result = np.asarray(definition.evaluate(*inputs), definition.infer_dtype(dtype))
        is_aliased = any(result is x or result.base is x for x in inputs) or not result.flags.owndata
        return result.copy() if is_aliased else result

    def evaluate_sizes(self, *inputs: Array) -> Any:
        function = _SIZE_FUNCTIONS.get(self.function)
        if function is None or (self.function.startswith("floor_") and not all(inputs[1].flat)):
            return None
        return np.frompyfunc(function, len(inputs), 1)(*inputs)

    def count_flops(self, output: TensorInfo, *inputs: TensorInfo) -> int:
        return output.size or 0

    def print_layer(self, printer: Printer, layer: Layer) -> None:
        printer.print_operation(layer.origin.name, layer.outputs, self.function, layer.inputs)

    @property
    def rounding_effect(self) -> RoundingEffect:
        return FUNCTIONS[self.function].rounding_effect

    @property
    def is_comparison(self) -> bool:
        return FUNCTIONS[self.function].is_comparison

    def get_exact_inputs(self, inputs: Sequence[Slot]) -> slice | None:
        """Return the divisor, the condition of `select`, or both factors of a multiplication by a large constant."""
        match self.function:
            case "divide":
                return slice(1, 2)
            case "select":
                return slice(1)
            case "multiply" if any(_is_large_scale(slot.info.value) for slot in inputs):
                return slice(None)
        return None


def _is_large_scale(value: Array | None) -> bool:
    return value is not None and value.dtype.kind == "f" and bool((np.abs(value) > _LARGE_SCALE).any())


@frozen
class Cast(Descriptor):
    """Convert `x` to `dtype`. Integers wrap around, nonzero is True, and an imaginary part is discarded.

    Floats truncate toward zero, as in TensorFlow on x86-64. To 8 or 16 bits they saturate, but NaN and values outside
    the range of int32 give the lowest integer.
    """

    dtype: DType
    exact: bool = False
    """The input values are integers in the range of `dtype`, so a cast back to float can bypass this layer."""

    batchable_inputs: ClassVar[slice] = slice(None)

    def infer(self, x: TensorInfo) -> TensorInfo:
        require((x.dtype == STRING) == (self.dtype == STRING), "strings and numbers cannot be cast to each other")
        if get_dtype_kind(self.dtype) not in ANY:
            raise Error(f"cannot cast to {self.dtype}: the dtype must be numeric or boolean")
        preserves_partial_value = self.dtype.kind == "i" and self.dtype.itemsize >= 4 and not x.is_known
        return TensorInfo(x.shape, self.dtype, partial=x.partial if preserves_partial_value else None)

    def evaluate(self, x: Array) -> Array:
        is_complex = x.dtype.kind == "c"
        if is_complex and self.dtype.kind not in "cb":
            x = x.real
        if get_dtype_kind(x.dtype) == "f" and self.dtype.kind in "iu" and not self.exact:
            x = _truncate_to_integer(x.astype(get_compute_dtype(x.dtype), copy=False), self.dtype)
            if self.dtype.itemsize < 4 and not is_complex:
                x = np.asarray(x.clip(np.iinfo(self.dtype).min, np.iinfo(self.dtype).max))
        elif x.dtype == FLOAT64 and self.dtype == np.float16:
            x = x.astype(FLOAT32)  # TensorFlow rounds twice.
        return x.astype(self.dtype)

    def evaluate_sizes(self, x: Array) -> Any:
        return x != 0 if self.dtype == BOOL else x

    def simplify(self, builder: GraphBuilder, x: Slot) -> Slot | None:
        if x.info.dtype == self.dtype:
            return x
        source = get_exact_cast_source(x)
        return builder.add(Cast(self.dtype), source) if source and self.dtype.kind == "f" else None

    @property
    def rounding_effect(self) -> RoundingEffect:
        is_wide_float = get_dtype_kind(self.dtype) == "f" and self.dtype.itemsize > 2
        return RoundingEffect.PROPAGATES if is_wide_float else RoundingEffect.AMPLIFIES


def _truncate_to_integer(x: Array, dtype: DType) -> Array:
    """Return `x` as signed integers of at least 32 bits. NaN and overflow give only the sign bit, on any CPU."""
    bit_count = 8 * max(dtype.itemsize, 4)
    bound = 2.0 ** (bit_count - 1)
    if dtype.kind == "u" and dtype.itemsize >= 4:
        x = np.where((x >= bound) & (x < 2 * bound), x - 2 * bound, x)
    return np.where(np.abs(x) < bound, x, -bound).astype(f"int{bit_count}")


def get_exact_cast_source(x: Slot) -> Slot | None:
    """If `x` is the output of an exact Cast, return that layer's float input, which has the same values."""
    descriptor = x.layer.descriptor
    return x.layer.inputs[0] if isinstance(descriptor, Cast) and descriptor.exact else None
