"""Layers that raise an error if an assertion of the model fails."""

import numpy as np

from ...frozen import frozen
from ...graph.dtypes import BOOL, STRING, Array, get_dtype_kind
from ...graph.ir import Descriptor, Slot
from ...graph.tensor_info import Shape, TensorInfo, merge_shapes
from ...support.errors import Error, require
from ..builder import Builder


@frozen
class Assert(Descriptor):
    """Raise Error if `condition` is false. The message includes `values`."""

    summarize: int
    """The maximum number of elements of each value in the message."""

    @property
    def has_effect(self) -> bool:
        return True

    def infer(self, condition: TensorInfo, *values: TensorInfo) -> tuple[()]:
        if condition.dtype != BOOL or condition.size not in (None, 1):
            raise Error(f"the condition must be one boolean, but is {condition}")
        return ()

    def evaluate(self, condition: Array, *values: Array) -> tuple[()]:
        if not condition:
            raise Error(f"assertion failed: {' '.join(map(self._format_value, values))}")
        return ()

    def simplify(self, builder: Builder, condition: Slot, *values: Slot) -> tuple[()] | None:
        return () if condition.info.value is not None and condition.info.value else None

    def _format_value(self, value: Array) -> str:
        elements = value.ravel()[: self.summarize if self.summarize > 0 else None].tolist()
        if value.dtype == STRING:
            elements = [element.decode(errors="replace") for element in elements]
        return f"[{' '.join(map(repr, elements))}{' ...' * (len(elements) < value.size)}]"


@frozen
class AssertFinite(Descriptor):
    message: str

    @property
    def has_effect(self) -> bool:
        return True

    def infer(self, x: TensorInfo) -> tuple[()]:
        require(get_dtype_kind(x.dtype) == "f", f"only floats can be checked for NaN, not {x.dtype}")
        return ()

    def evaluate(self, x: Array) -> tuple[()]:
        if not np.isfinite(x).all():
            raise Error(f"the tensor has {'NaN' if np.isnan(x).any() else 'infinite'} values: {self.message!r}")
        return ()

    def simplify(self, builder: Builder, x: Slot) -> tuple[()] | None:
        return () if x.info.value is not None and np.isfinite(x.info.value).all() else None


@frozen
class EnsureShape(Descriptor):
    shape: Shape | None

    def infer(self, x: TensorInfo) -> TensorInfo:
        return x.with_shape(merge_shapes(x.shape, self.shape, "the input's shape and the expected one"))

    def evaluate(self, x: Array) -> Array:
        return x

    def simplify(self, builder: Builder, x: Slot) -> Slot | None:
        return x if self.infer(x.info).shape == x.info.shape else None
