"""The ops that the IR itself depends on: inputs, constants and shape queries."""

import hashlib
import os
from dataclasses import field
from typing import Any, ClassVar

import numpy as np

from ..frozen import frozen
from ..support.errors import Error, require
from .dtypes import INT32, STRING, Array, DType
from .ir import Descriptor, Layer, RoundingEffect
from .printer import Printer
from .tensor_info import TensorInfo, are_shapes_compatible

_MAX_CONTENT_KEY_BYTES = 256
_MAX_LITERAL_SIZE = 8


@frozen
class Input(Descriptor):
    """A value that the caller feeds. The layer of an optional input has one input: the default."""

    name: str
    info: TensorInfo

    is_pure: ClassVar[bool] = False

    def infer(self, *default: TensorInfo) -> TensorInfo:
        for info in default:
            if info.dtype != self.info.dtype or not are_shapes_compatible(info.shape, self.info.shape):
                raise Error(f"the input is {self.info}, but its default is {info}")
        return self.info

    def print_layer(self, printer: Printer, layer: Layer) -> None:
        printer.print_operation(self.name, layer.outputs, "Input", layer.inputs)


@frozen
class Constant(Descriptor):
    """A read-only array. Constants with equal keys have equal values, so derived data can be cached by key."""

    value: Array = field(compare=False, repr=False)
    key: bytes

    @staticmethod
    def from_array(value: Array, key: bytes | None = None) -> Constant:
        """Key a small `value` by its content, and a large one by `key` or else by a random key."""
        value = value.view()
        value.flags.writeable = False
        if value.nbytes <= _MAX_CONTENT_KEY_BYTES and value.dtype != STRING:
            key = f"{value.dtype.num}{value.shape}".encode() + value.tobytes()
        return Constant(value, key or os.urandom(16))

    def infer(self) -> TensorInfo:
        return TensorInfo.from_value(self.value)

    def evaluate(self) -> Array:
        return self.value

    def print_layer(self, printer: Printer, layer: Layer) -> None:
        if max((self.value.size, *self.value.shape)) <= _MAX_LITERAL_SIZE and self.value.dtype != STRING:
            printer.define_literal(layer.output, self.value)
        else:
            printer.print_operation(layer.origin.name, layer.outputs, "Constant", ())


@frozen
class SymbolicConstant(Descriptor):
    """A small signed integer tensor that holds symbolic sizes. It exists only in a specialized network."""

    elements: tuple[int, ...]
    shape: tuple[int, ...]
    dtype: DType

    def infer(self) -> TensorInfo:
        return TensorInfo(self.shape, self.dtype, partial=self.elements)

    def evaluate(self) -> Array:
        return np.array(list(map(int, self.elements)), self.dtype).reshape(self.shape)


CONSTANT_OPS = (Constant, SymbolicConstant)
SOURCE_OPS = (Input, *CONSTANT_OPS)


def derive_cache_key(transform: Any, *sources: Constant) -> bytes:
    """Return the key for the result of `transform` on `sources`. `transform` must have a deterministic repr."""
    description = repr((transform, [source.key for source in sources]))
    return hashlib.blake2b(description.encode(), digest_size=16).digest()


@frozen
class ShapeOf(Descriptor):
    dtype: DType = INT32

    rounding_effect: ClassVar[RoundingEffect] = RoundingEffect.MASKS

    def infer(self, x: TensorInfo) -> TensorInfo:
        require(self.dtype.kind == "i", "a shape must be of a signed integer type")
        if x.is_static:
            return TensorInfo.from_elements(x.sizes, (len(x.sizes),), self.dtype)
        return TensorInfo((x.rank,), self.dtype, partial=x.shape)

    def evaluate(self, x: Array) -> Array:
        return np.array(x.shape, self.dtype)
