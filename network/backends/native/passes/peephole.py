"""Selects the vector function of each elementwise layer, and replaces common patterns with faster functions."""

import numpy as np

from ....graph.ir import Layer, Slot
from ....layers.math.elementwise import Elementwise

type Operation = tuple[str, tuple[Slot, ...]]
"""A key of `vector_math.FUNCTIONS`, and the operands."""


def select_operation(layer: Layer) -> Operation:
    """Return the operation that computes `layer`, which is an Elementwise or a Cast."""
    if not isinstance(layer.descriptor, Elementwise):
        return f"to_{layer.infos[0].dtype.name}", layer.inputs
    function = layer.descriptor.function
    if function in ("maximum", "minimum"):
        for x, bound in (layer.inputs, layer.inputs[::-1]):
            if bound.info.value is not None and not np.isnan(bound.info.value).any():
                return "at_least" if function == "maximum" else "at_most", (x, bound)
    return function, layer.inputs


def apply_peepholes(operations: dict[Slot, Operation]) -> None:
    """Rewrite common activations in `operations` in place. Code generation removes the operations that become dead.

    x * sigmoid(x) needs one division, and the logarithm in a softplus has an argument in [1, 2].
    """

    def is_produced_by(slot: Slot, function: str, *operand_functions: str) -> bool:
        actual_function, operands = operations.get(slot, ("", ()))
        return actual_function == function and (
            not operand_functions or is_produced_by(operands[0], *operand_functions)
        )

    for slot, (function, operands) in operations.items():
        if function == "multiply":
            for x, gate in (operands, operands[::-1]):
                if operations.get(gate) == ("sigmoid", (x,)):
                    operations[slot] = ("swish", (x,))
        elif is_produced_by(slot, "log1p", "exp", "negative", "abs"):
            operations[slot] = ("log1p_of_fraction", operands)
