"""Groups the layers that run as one kernel: an elementwise expression with its producer, or with its reduction."""

from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field

from ....graph.dtypes import FLOAT32
from ....graph.ir import Layer, Network, Slot
from ....graph.symbolic import are_identical
from ....layers.math.elementwise import Cast, Elementwise
from ....layers.math.reduction import Reduce
from ..codegen.expression import ElementwiseExpression
from .peephole import apply_peepholes, select_operation

_MAX_FUSED_LAYER_COUNT = 32
_SATURATING_OPS = (Elementwise("tanh"), Elementwise("sigmoid"))
_CHEAP_FUNCTIONS = ("add", "subtract", "multiply")


@dataclass(eq=False)
class FusionGroup:
    """Layers that run as one kernel. Only the outputs of `last` are used outside the group."""

    last: Layer
    shape: tuple[int, ...]
    elementwise: list[Layer] = field(default_factory=list)
    """In reverse topological order."""
    anchor: Layer | None = None
    """The one layer that is not elementwise, if any."""

    @property
    def layers(self) -> tuple[Layer, ...]:
        return (*([self.anchor] if self.anchor else []), *reversed(self.elementwise))

    @property
    def has_saturating_function(self) -> bool:
        return any(layer.descriptor in _SATURATING_OPS for layer in self.elementwise)

    def build_expression(self) -> tuple[ElementwiseExpression, list[Slot]]:
        """Return the elementwise layers as an expression, and its sources. An epilogue's first source is the anchor."""
        operations = {layer.output: select_operation(layer) for layer in reversed(self.elementwise)}
        apply_peepholes(operations)
        external_operands = [slot for _, operands in operations.values() for slot in operands if slot not in operations]
        if self.anchor is not None and (self.anchor is not self.last or not operations):
            is_reduce = isinstance(self.anchor.descriptor, Reduce)
            external_operands.insert(0, self.anchor.inputs[0] if is_reduce else self.anchor.output)
        sources = list(dict.fromkeys(external_operands))
        value_indices = {slot: index for index, slot in enumerate([*sources, *operations])}
        indexed_operations = [
            (function, tuple([value_indices[slot] for slot in operands])) for function, operands in operations.values()
        ]
        return ElementwiseExpression(tuple(indexed_operations)), sources


def is_elementwise(layer: Layer) -> bool:
    return isinstance(layer.descriptor, (Elementwise, Cast))


def find_fusion_groups(network: Network, takes_epilogue: Callable[[Layer], bool]) -> list[FusionGroup]:
    """Return the fusion groups of `network` in topological order.

    In reverse order, a layer joins the group that contains all of its consumers. A layer that is cheap to recompute may
    join several groups. `takes_epilogue` tells which layers can anchor an elementwise expression.
    """
    use_counts = network.count_uses()
    consumer_groups: defaultdict[Layer, set[FusionGroup | None]] = defaultdict(set)
    for slot in network.outputs.values():
        consumer_groups[slot.layer].add(None)
    groups: list[FusionGroup] = []
    extensible_groups: set[FusionGroup] = set()
    for layer in reversed(network.layers):
        consumers = consumer_groups[layer]
        layer_groups = [
            group for group in consumers if group in extensible_groups and _can_fuse(layer, group, takes_epilogue)
        ]
        if (
            not layer_groups
            or len(layer_groups) < len(consumers)
            or (len(layer_groups) > 1 and not _is_cheap_to_recompute(layer, use_counts))
        ):
            is_reduce = isinstance(layer.descriptor, Reduce)
            info = layer.inputs[0].info if is_reduce or not layer.infos else layer.infos[0]
            layer_groups = [FusionGroup(layer, info.sizes if info.is_static else ())]  # An unused input may be dynamic.
            groups += layer_groups
            if is_reduce or is_elementwise(layer):
                extensible_groups.update(layer_groups)
        for group in layer_groups:
            if is_elementwise(layer):
                group.elementwise.append(layer)
            else:
                group.anchor = layer
            is_epilogue_anchor = layer is group.anchor and layer is not group.last
            for slot in layer.inputs:
                consumer_groups[slot.layer].add(None if is_epilogue_anchor else group)
    return groups[::-1]


def _is_cheap_to_recompute(layer: Layer, use_counts: Counter[Slot]) -> bool:
    """Return whether `layer` is one instruction on one full-size tensor that is materialized anyway, as x - mean(x)."""
    is_arithmetic = isinstance(layer.descriptor, Elementwise) and layer.descriptor.function in _CHEAP_FUNCTIONS
    full_size_inputs = [slot for slot in layer.inputs if are_identical(slot.info.shape, layer.infos[0].shape)]
    return is_arithmetic and len(full_size_inputs) == 1 and use_counts[full_size_inputs[0]] > 1


def _can_fuse(layer: Layer, group: FusionGroup, takes_epilogue: Callable[[Layer], bool]) -> bool:
    if not are_identical(layer.infos[0].shape, group.shape) or len(group.elementwise) >= _MAX_FUSED_LAYER_COUNT:
        return False
    if is_elementwise(layer):
        return group.anchor in (None, group.last) or _has_only_float_inputs(layer)
    internal_slots = {member.output for member in group.elementwise}
    external_slots = [slot for member in group.elementwise for slot in member.inputs if slot not in internal_slots]
    are_all_floats = all(slot.info.dtype == FLOAT32 for slot in (*external_slots, group.last.output))
    return group.anchor is None and are_all_floats and takes_epilogue(layer)


def _has_only_float_inputs(layer: Layer) -> bool:
    """An epilogue can load only float32 operands."""
    return all(slot.info.dtype == FLOAT32 for slot in layer.inputs)
