"""Elementwise layers whose semantics depend on the operands' shapes. They simplify once those shapes are static."""

import numpy as np

from ...frozen import frozen
from ...graph.dtypes import BOOL, STRING, Array
from ...graph.ir import Descriptor, Slot
from ...graph.tensor_info import Shape, TensorInfo, get_common_dtype, merge_shapes, merge_sizes
from ...support.errors import Error, require
from ..builder import Builder
from ..tensor.shapes import Reshape
from .elementwise import Elementwise

_MAX_TRACE_DEPTH = 16


@frozen
class CheckSameShape(Descriptor):
    """Return `x`, which must have the shape of `other`. Used for ops whose operands do not broadcast."""

    def infer(self, x: TensorInfo, other: TensorInfo) -> TensorInfo:
        return x.with_shape(merge_shapes(x.shape, other.shape, "the inputs' shapes"))

    def evaluate(self, x: Array, other: Array) -> Array:
        return x

    def simplify(self, builder: Builder, x: Slot, other: Slot) -> Slot | None:
        return x if x == other or (x.info.is_static and other.info.is_static) else None


@frozen
class SelectRows(Descriptor):
    """Select from `x` or `y` by a `condition` that is a scalar, has their shape, or has one element per row."""

    def infer(self, condition: TensorInfo, x: TensorInfo, y: TensorInfo) -> TensorInfo:
        require(condition.dtype == BOOL, "a condition must be boolean")
        shape = merge_shapes(x.shape, y.shape, "the shapes of x and y")
        if condition.shape and len(condition.shape) == 1 and shape:
            shape = (merge_sizes(condition.shape[0], shape[0], "the condition's length and the row count"), *shape[1:])
        elif condition.shape:
            shape = merge_shapes(condition.shape, shape, "the shapes of the condition and the values")
        return TensorInfo(shape, get_common_dtype(x, y))

    def evaluate(self, condition: Array, x: Array, y: Array) -> Array:
        return np.where(condition.reshape(condition.shape + (1,) * (x.ndim - condition.ndim)), x, y)

    def simplify(self, builder: Builder, condition: Slot, x: Slot, y: Slot) -> Slot | None:
        if _has_common_shape_source(condition, x, y):
            return builder.apply("select", condition, x, y)
        if not all(slot.info.is_static for slot in (condition, x, y)):
            return None
        if condition.info.rank == 1 and len(x.info.sizes) > 1:
            condition = builder.add(Reshape(), condition, condition.info.sizes + (1,) * (len(x.info.sizes) - 1))
        return builder.apply("select", condition, x, y)


def _has_common_shape_source(*slots: Slot) -> bool:
    """Return whether all `slots` derive their shape from one tensor, so that even their dynamic sizes are equal."""
    return len({_find_shape_source(slot) for slot in slots}) == 1


def _find_shape_source(slot: Slot) -> Slot:
    """Trace `slot` back through Elementwise layers whose other operands cannot broadcast it to a larger shape."""
    for _ in range(_MAX_TRACE_DEPTH):
        sources = {source for source in slot.layer.inputs if not source.info.is_static}
        if not isinstance(slot.layer.descriptor, Elementwise) or len(sources) != 1:
            break
        (source,) = sources
        if source.info.shape != slot.info.shape or (
            slot.info.shape is None and any(operand.info.rank for operand in slot.layer.inputs)
        ):
            break
        slot = source
    return slot


@frozen
class EqualAnyShape(Descriptor):
    """Compute `x == y`, or `x != y` if `negated`. Shapes that do not broadcast compare as unequal, in one scalar."""

    negated: bool

    @property
    def _comparison(self) -> Elementwise:
        return Elementwise("not_equal" if self.negated else "equal")

    def infer(self, x: TensorInfo, y: TensorInfo) -> TensorInfo:
        get_common_dtype(x, y)
        try:
            output = self._comparison.infer(x, y)
        except Error:
            return TensorInfo.from_value(np.array(self.negated))
        return output if _is_always_broadcastable(x.shape, y.shape) else output.with_shape(None)

    def evaluate(self, x: Array, y: Array) -> Array:
        return self._comparison.evaluate(x, y) if _is_always_broadcastable(x.shape, y.shape) else np.array(self.negated)

    def simplify(self, builder: Builder, x: Slot, y: Slot) -> Slot | None:
        return builder.add(self._comparison, x, y) if _is_always_broadcastable(x.info.shape, y.info.shape) else None


def _is_always_broadcastable(a: Shape | None, b: Shape | None) -> bool:
    if a is None or b is None:
        return () in (a, b)
    return all(1 in (m, n) or (m is not None and m == n) for m, n in zip(a[::-1], b[::-1]))


@frozen
class ToBool(Descriptor):
    """A scalar is true unless it is zero or the empty string. Any other tensor is true unless it has no elements."""

    def infer(self, x: TensorInfo) -> TensorInfo:
        return TensorInfo.from_value(np.array(x.size != 0)) if x.rank and x.is_static else TensorInfo((), BOOL)

    def evaluate(self, x: Array) -> Array:
        return np.array(bool(x.size if x.ndim else x.item()))

    def simplify(self, builder: Builder, x: Slot) -> Slot | None:
        return builder.cast(x, BOOL) if x.info.rank == 0 and x.info.dtype != STRING else None
