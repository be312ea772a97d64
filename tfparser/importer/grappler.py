"""The rewrites of Grappler, TensorFlow's default graph optimizer, that change floating-point results.

Their last bit shows after a Floor, a Cast or a comparison. Grappler applies them only to values that are constant in
the file, so a Constant whose value TensorFlow learns at run time (a variable, a feed) is marked by a prefix on its key.
"""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from ..network.graph.ir import Layer, Network, Slot
from ..network.graph.source_ops import Constant
from ..network.layers.builder import Builder, clone_network
from ..network.layers.math.elementwise import Elementwise
from ..network.passes.matching import is_wide_float, match_operands
from ..network.passes.rewriter import map_inner_networks

_RUNTIME_KEY_PREFIX = b"runtime:"
_REASSOCIATED_OPS = frozenset(("Add", "AddV2", "Sub", "Mul", "Div", "RealDiv"))
_SHAPE_OPS = ("Shape", "ShapeN", "Size")


def _is_runtime_constant(slot: Slot) -> bool:
    descriptor = slot.layer.descriptor
    return isinstance(descriptor, Constant) and descriptor.key.startswith(_RUNTIME_KEY_PREFIX)


def _is_graph_constant(slot: Slot) -> bool:
    """Return whether Grappler knows the value of `slot`."""
    return slot.info.value is not None and not _is_runtime_constant(slot)


def mark_runtime_constant(builder: Builder, slot: Slot) -> Slot:
    """Return `slot`, or if it is a graph constant, an equal one that is hidden from these rewrites."""
    descriptor = slot.layer.descriptor
    if not isinstance(descriptor, Constant) or _is_runtime_constant(slot):
        return slot
    with builder.use_origin(slot.layer.origin):
        return builder.add(Constant(descriptor.value, _RUNTIME_KEY_PREFIX + descriptor.key))


def is_computed_at_runtime(op: str, inputs: Sequence[object], has_shape_overrides: bool) -> bool:
    """Return whether Grappler cannot fold a node of `op` on `inputs`, even if it folds to a constant here."""
    if op in _SHAPE_OPS:
        return has_shape_overrides
    slots = [x for x in inputs if isinstance(x, Slot)]
    return any(_is_runtime_constant(x) or (has_shape_overrides and x.info.partial is not None) for x in slots)


def add_division(builder: Builder, x: Slot, y: Slot) -> Slot:
    """Add x / y: x * (1 / y) if only `y` is a graph constant, and a true division otherwise."""
    if _is_graph_constant(y) and not _is_graph_constant(x) and x.info.dtype == y.info.dtype:
        return builder.times(x, builder.divide(1, y))
    return builder.divide(x, y)


def add_power(builder: Builder, x: Slot, exponent: Slot) -> Slot:
    """Add x ** exponent, as a cheaper function if `exponent` is one of the constants that Grappler recognizes."""
    is_scalar = _is_graph_constant(exponent) and exponent.info.shape == () and exponent.info.dtype == x.info.dtype
    if is_scalar and is_wide_float(x) and not _is_graph_constant(x):
        match builder.read_const(exponent).item():
            case 3:
                return builder.times(builder.apply("square", x), x)
            case 0.5:
                return builder.apply("sqrt", x)
            case -0.5:
                return builder.apply("rsqrt", x)
            case -1:
                return builder.divide(1, x)
    return builder.apply("power", x, exponent)


class _ConstantOperation(NamedTuple):
    """`variable * constant`, or `variable + constant` with either term negated."""

    variable: Slot
    constant: Slot
    is_product: bool
    variable_sign: int = 1
    constant_sign: int = 1


def _match_constant_operation(slot: Slot) -> _ConstantOperation | None:
    layer = slot.layer
    if layer.origin.op not in _REASSOCIATED_OPS or not isinstance(layer.descriptor, Elementwise):
        return None
    function = layer.descriptor.function
    if function not in ("add", "subtract", "multiply") or not is_wide_float(slot):
        return None
    (left, right), right_sign = layer.inputs, -1 if function == "subtract" else 1
    if _is_graph_constant(right):
        return _ConstantOperation(left, right, function == "multiply", constant_sign=right_sign)
    if _is_graph_constant(left):
        return _ConstantOperation(right, left, function == "multiply", variable_sign=right_sign)
    return None


def _merge_constants(builder: Builder, slot: Slot) -> Slot | None:
    """Rewrite (x * a) * b to x * (a * b), and (x + a) + b to x + (a + b), with any signs."""
    outer = _match_constant_operation(slot)
    inner = outer and _match_constant_operation(outer.variable)
    if not outer or not inner or outer.is_product != inner.is_product:
        return None
    if outer.is_product:
        return builder.times(inner.variable, builder.times(inner.constant, outer.constant))
    inner_term = builder.times(inner.constant, inner.constant_sign * outer.variable_sign)
    total = builder.plus(inner_term, builder.times(outer.constant, outer.constant_sign))
    is_negated = inner.variable_sign != outer.variable_sign
    return builder.minus(total, inner.variable) if is_negated else builder.plus(inner.variable, total)


def _replace_square_root_divisor(builder: Builder, slot: Slot) -> Slot | None:
    """Rewrite x / sqrt(y) to x * rsqrt(y)."""
    pair = match_operands(slot, "divide")
    radicand = pair and match_operands(pair[1], "sqrt")
    return builder.times(pair[0], builder.apply("rsqrt", *radicand)) if pair and radicand else None


def _is_candidate(layer: Layer, use_counts: Counter[Slot]) -> bool:
    """Return whether a rewrite matches `layer`. Both require that the absorbed operand has a single use."""
    if layer.origin.op not in _REASSOCIATED_OPS or not isinstance(layer.descriptor, Elementwise):
        return False
    if layer.descriptor.function == "divide":
        return use_counts[layer.inputs[1]] == 1 and layer.inputs[1].layer.origin.op == "Sqrt"
    outer = _match_constant_operation(layer.output)
    inner = outer and use_counts[outer.variable] == 1 and _match_constant_operation(outer.variable)
    return bool(outer and inner and outer.is_product == inner.is_product)


def reassociate_arithmetic(network: Network) -> Network:
    """Apply the rewrites that depend on use counts to `network` and its subgraphs."""
    use_counts = network.count_uses()
    candidates = {layer for layer in network.layers if _is_candidate(layer, use_counts)}
    if not candidates and not any(layer.descriptor.networks for layer in network.layers):
        return network

    def rewrite_layer(builder: Builder, layer: Layer, inputs: Sequence[Slot]) -> Sequence[Slot] | None:
        if layer.descriptor.networks:
            return builder.add_all(map_inner_networks(layer.descriptor, reassociate_arithmetic), *inputs)
        if layer not in candidates:
            return None
        (slot,) = builder.copy_layer(layer, inputs)
        return [_merge_constants(builder, slot) or _replace_square_root_divisor(builder, slot) or slot]

    return clone_network(network, rewrite_layer)
