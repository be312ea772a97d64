"""Operator overloading on slots, so that a handler can be written as a formula."""

import numpy as np
from numpy.typing import DTypeLike

from ..network.frozen import frozen
from ..network.graph.builder import Operand
from ..network.graph.ir import Slot
from ..network.layers.builder import Builder


@frozen
class Term:
    """A slot whose operators add Elementwise layers. Python numbers take the slot's dtype."""

    builder: Builder
    slot: Slot

    def apply(self, function: str, *others: Value) -> Term:
        return self._apply_function(function, self, *others)

    def cast(self, dtype: DTypeLike) -> Term:
        return Term(self.builder, self.builder.cast(self.slot, dtype))

    def clip(self, min_value: Value, max_value: Value) -> Term:
        return self.apply("minimum", max_value).apply("maximum", min_value)

    def round_half_away(self) -> Term:
        """Round to the nearest integer, with ties away from zero."""
        dtype = self.slot.info.dtype
        # Adding exactly 0.5 would round the largest float below 0.5 up to 1.
        half = float(np.nextafter(np.array(0.5, dtype), np.array(0, dtype)))
        return (self.apply("maximum", 0) + half).apply("floor") + (self.apply("minimum", 0) - half).apply("ceil")

    def replace_where(self, condition: Term, other: Value) -> Term:
        """Return `other` where `condition` is true, and this value elsewhere."""
        return self._apply_function("select", condition, other, self)

    def is_equal(self, other: Value) -> Term:
        return self.apply("equal", other)

    def __add__(self, other: Value) -> Term:
        return self.apply("add", other)

    def __sub__(self, other: Value) -> Term:
        return self.apply("subtract", other)

    def __rsub__(self, other: Value) -> Term:
        return self._apply_function("subtract", other, self)

    def __mul__(self, other: Value) -> Term:
        return self.apply("multiply", other)

    def __truediv__(self, other: Value) -> Term:
        return self.apply("divide", other)

    def __rtruediv__(self, other: Value) -> Term:
        return self._apply_function("divide", other, self)

    def __neg__(self) -> Term:
        return self.apply("negative")

    def __abs__(self) -> Term:
        return self.apply("abs")

    def __lt__(self, other: Value) -> Term:
        return self.apply("less", other)

    def __gt__(self, other: Value) -> Term:
        return self.apply("greater", other)

    def __and__(self, other: Value) -> Term:
        return self.apply("and", other)

    def _apply_function(self, function: str, *operands: Value) -> Term:
        unwrapped = [x.slot if isinstance(x, Term) else x for x in operands]
        return Term(self.builder, self.builder.apply(function, *unwrapped))


type Value = Term | Operand


def wrap_terms(builder: Builder, *slots: Slot) -> list[Term]:
    return [Term(builder, slot) for slot in slots]
