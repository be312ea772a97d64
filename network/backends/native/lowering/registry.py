"""The table of lowering rules, with one rule for each descriptor class."""

from collections.abc import Callable, Sequence
from typing import Any

from ....frozen import frozen
from ....graph.dtypes import FLOAT32
from ....graph.ir import Descriptor, Layer
from ....support.limits import get_current_limits
from ..memory.views import View
from ..passes.decompose import find_decomposition

type LowerFunction = Callable[..., View | Sequence[View]]


@frozen
class LoweringRule:
    lower: LowerFunction
    """`lower(context, descriptor, group)` appends the steps of `group` and returns the views of its outputs."""
    is_applicable: Callable[[Any, Layer], bool]
    """`is_applicable(descriptor, layer)` returns whether `lower` supports this layer."""
    takes_epilogue: bool
    assign_destinations: Callable[..., None] | None
    """`assign_destinations(context, descriptor, layer)` proposes buffers for the layer's inputs that avoid a copy."""


_rules: dict[type[Descriptor], LoweringRule] = {}


def has_float_input(descriptor: Descriptor, layer: Layer) -> bool:
    return layer.inputs[0].info.dtype == FLOAT32


def lowers[Function: LowerFunction](
    *descriptor_classes: type[Descriptor],
    when: Callable[[Any, Layer], bool] = has_float_input,
    takes_epilogue: bool = False,
    assign_destinations: Callable[..., None] | None = None,
) -> Callable[[Function], Function]:
    """Register the decorated function for the layers of `descriptor_classes` that satisfy `when`."""

    def register_rule(lower: Function) -> Function:
        rule = LoweringRule(lower, when, takes_epilogue, assign_destinations)
        _rules.update(dict.fromkeys(descriptor_classes, rule))
        return lower

    return register_rule


def get_lowering_rule(layer: Layer) -> LoweringRule:
    return _rules[type(layer.descriptor)]


def can_take_epilogue(layer: Layer) -> bool:
    rule = _rules.get(type(layer.descriptor))
    return rule is not None and rule.takes_epilogue


def is_native(layer: Layer) -> bool:
    """Return whether `layer` can be compiled, directly or after decomposition."""
    return _has_compilable_shapes(layer) and (_has_applicable_rule(layer) or find_decomposition(layer) is not None)


def _has_applicable_rule(layer: Layer) -> bool:
    rule = _rules.get(type(layer.descriptor))
    return rule is not None and rule.is_applicable(layer.descriptor, layer)


def _has_compilable_shapes(layer: Layer) -> bool:
    """Return whether the tensors of `layer` are static, non-empty and within the `tensor_bytes` limit.

    A constant input that is not floating-point is a parameter, such as a list of axes, and may be empty.
    """
    if not (layer.infos and layer.is_static):
        return False
    data_infos = [slot.info for slot in layer.inputs if slot.info.value is None or slot.info.dtype.kind == "f"]
    return all(0 < info.nbytes <= get_current_limits().tensor_bytes for info in (*layer.infos, *data_infos))
