"""The public Builder: a GraphBuilder with methods for elementwise arithmetic."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from numpy.typing import DTypeLike

from ..graph.builder import GraphBuilder, Operand
from ..graph.ir import Layer, Network, Slot
from .math.elementwise import Cast, Elementwise


class Builder(GraphBuilder):
    """Builds a network, with shape inference and constant folding as layers are added.

    >>> builder = Builder()
    >>> x = builder.input("x", (None, 3))
    >>> network = builder.build({"y": builder.apply("maximum", builder.times(x, 2), 0)})
    """

    def apply(self, function: str, *operands: Operand) -> Slot:
        """Add an elementwise `function`. Operands that are not slots get the dtype of the last slot."""
        dtype = next((x.info.dtype for x in reversed(operands) if isinstance(x, Slot)), None)
        return self.add(Elementwise(function), *[self.to_slot(x, dtype) for x in operands])

    def plus(self, x: Operand, y: Operand) -> Slot:
        return self.apply("add", x, y)

    def minus(self, x: Operand, y: Operand) -> Slot:
        return self.apply("subtract", x, y)

    def times(self, x: Operand, y: Operand) -> Slot:
        return self.apply("multiply", x, y)

    def divide(self, x: Operand, y: Operand) -> Slot:
        return self.apply("divide", x, y)

    def cast(self, x: Operand, dtype: DTypeLike) -> Slot:
        return self.add(Cast(np.dtype(dtype)), x)


def clone_network(
    network: Network, substitute: Callable[[Builder, Layer, Sequence[Slot]], Sequence[Slot] | None]
) -> Network:
    """Return a copy of `network` in which `substitute(builder, layer, inputs)` may replace each layer's outputs.

    `inputs` are the copies of the layer's inputs. If `substitute` returns None, the layer is copied.
    """
    builder = Builder()
    return builder.build(builder.inline(network, {}, partial(substitute, builder)), like=network)
