"""Variants of layers that take an attribute, such as the axis, as their first input.

Each simplifies to the static layer once that input is constant.
"""

from typing import Any

from ...frozen import frozen
from ...graph.dtypes import Array
from ...graph.ir import Descriptor, Slot
from ...graph.tensor_info import Size, TensorInfo, get_common_dtype
from ..builder import Builder
from ..common.parameters import create_dynamic_shape, read_scalar, read_vector
from .indexing import Gather
from .layout import Concat, Permute


@frozen
class _DynamicAttributeLayer(Descriptor):
    def create_static_layer(self, attribute: Array) -> Permute | Concat | Gather:
        """Return the static layer for this value of `attribute`."""
        raise NotImplementedError

    def infer_rank(self, *inputs: Any) -> Size:
        """Return the output rank, which is independent of the attribute's value. Check its shape and dtype."""
        raise NotImplementedError

    def infer(self, attribute: TensorInfo, *inputs: TensorInfo) -> TensorInfo:
        rank = self.infer_rank(attribute, *inputs)
        if attribute.value is None:
            return inputs[0].with_shape(create_dynamic_shape(rank))
        return self.create_static_layer(attribute.value).infer(*inputs)

    def evaluate(self, attribute: Array, *inputs: Array) -> Any:
        return self.create_static_layer(attribute).evaluate(*inputs)

    def simplify(self, builder: Builder, attribute: Slot, *inputs: Slot) -> Slot | None:
        value = attribute.info.value
        return None if value is None else builder.add(self.create_static_layer(value), *inputs)


@frozen
class DynamicPermute(_DynamicAttributeLayer):
    """Output axis `i` is source axis `axes[i]`."""

    def create_static_layer(self, attribute: Array) -> Permute:
        return Permute.from_axes(attribute.ravel().tolist())

    def infer_rank(self, axes: TensorInfo, x: TensorInfo) -> Size:
        permutation = read_vector(axes, "the permutation", x.rank)
        return None if permutation is None else len(permutation)


@frozen
class DynamicConcat(_DynamicAttributeLayer):
    def create_static_layer(self, attribute: Array) -> Concat:
        return Concat(attribute.item())

    def infer_rank(self, axis: TensorInfo, first: TensorInfo, *others: TensorInfo) -> Size:
        read_scalar(axis, "the axis")
        get_common_dtype(first, *others)
        return next((x.rank for x in (first, *others) if x.rank), None)


@frozen
class DynamicGather(_DynamicAttributeLayer):
    batch_dims: int = 0

    def create_static_layer(self, attribute: Array) -> Gather:
        return Gather(attribute.item(), self.batch_dims)

    def infer_rank(self, axis: TensorInfo, x: TensorInfo, indices: TensorInfo) -> Size:
        read_scalar(axis, "the axis")
        # A scalar result would count as static, and then nothing would check the axis.
        return None if not x.rank or indices.rank is None or self.batch_dims else x.rank + indices.rank - 1 or None
