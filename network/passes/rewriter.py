"""Applies rewrite rules to a network until a fixed point.

An iteration visits the layers in topological order, so a rule sees producers that are already rewritten. The layers
that a rule adds are visited next, which lets a Permute sink through a whole network in one iteration.

At level DEBUG, the logger `tfparser.passes.rules` reports each rule that fires, and `tfparser.passes.ir` prints the
network before the first iteration and after each one that changes it.
"""

import dataclasses
import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence, Set
from itertools import takewhile
from typing import Any, Protocol, TypeVar, cast
from weakref import WeakSet

from ..graph.ir import Descriptor, Layer, Network, Slot
from ..layers.builder import Builder
from ..layers.math.elementwise import Elementwise
from ..support.errors import Error
from .analysis.precision import find_sensitive_layers

type RewriteResult = Slot | Sequence[Slot] | None
Rule = TypeVar("Rule", bound=Callable[..., RewriteResult])

_MAX_ITERATION_COUNT = 8
_MAX_REWRITES_PER_LAYER = 32
"""Far more than real networks need. It keeps the running time linear in the layer count."""

_rule_logger = logging.getLogger("tfparser.passes.rules")
_ir_logger = logging.getLogger("tfparser.passes.ir")

_rules: defaultdict[type[Descriptor] | str, list[Callable[..., RewriteResult]]] = defaultdict(list)
_optimized_networks: WeakSet[Network] = WeakSet()


class LayerOf[Kind: Descriptor](Protocol):
    """A Layer whose descriptor has the type `Kind`."""

    @property
    def descriptor(self) -> Kind: ...
    @property
    def inputs(self) -> tuple[Slot, ...]: ...
    @property
    def output(self) -> Slot: ...
    @property
    def is_static(self) -> bool: ...


def rewrites(*kinds: type[Descriptor] | str) -> Callable[[Rule], Rule]:
    """Register `rule(builder, layer)` for `kinds`: descriptor types, or names of elementwise functions.

    The rule returns the slots that replace the outputs of `layer`, or None to decline.
    """

    def register_rule(rule: Rule) -> Rule:
        for kind in kinds:
            _rules[kind].append(rule)
        return rule

    return register_rule


def get_producer[Kind: Descriptor](slot: Slot, kind: type[Kind] | tuple[type[Kind], ...]) -> LayerOf[Kind] | None:
    """Return the layer that produces `slot`, if its descriptor is an instance of `kind`."""
    return cast(LayerOf[Kind], slot.layer) if isinstance(slot.layer.descriptor, kind) else None


def optimize_network(network: Network) -> Network:
    """Return a cheaper network with the same inputs and results. It shares unchanged layers with `network`."""
    return _rewrite_to_fixed_point(network, is_subgraph=False)


def _rewrite_to_fixed_point(network: Network, is_subgraph: bool) -> Network:
    if network in _optimized_networks:
        return network
    label = "subgraph" if is_subgraph else "network"
    _ir_logger.debug("%s before optimization:\n%s", label, network)
    converged_layers: set[Layer] = set()
    for iteration in range(1, _MAX_ITERATION_COUNT + 1):
        rewriter = Rewriter(network, is_subgraph, converged_layers)
        previous, network = network, rewriter.run_iteration()
        if network is previous:
            break
        _ir_logger.debug("%s after iteration %d:\n%s", label, iteration, network)
        converged_layers = rewriter.find_converged_layers()
    _optimized_networks.add(network)
    return network


class Rewriter(Builder):
    """The Builder that rules add their layers to. It maintains the use count of every layer."""

    def __init__(self, network: Network, is_subgraph: bool, converged_layers: Set[Layer] = frozenset()) -> None:
        super().__init__()
        self.may_round = True
        """Whether a rule may change the rounding of the current layer's outputs."""
        self._network = network
        self._converged_layers = converged_layers
        self._sensitive_layers = find_sensitive_layers(network, is_subgraph)
        self._rewrite_budget = _MAX_REWRITES_PER_LAYER * len(network.layers)
        self._dirty_layers: set[Layer] = set()
        self._added_layers: list[Layer] = []
        self._replacements: dict[Layer, tuple[Slot, ...]] = {}
        self._use_counts = Counter([slot.layer for layer in network.layers for slot in layer.inputs])
        self._use_counts.update([slot.layer for slot in network.outputs.values()])

    def has_single_use(self, slot: Slot) -> bool:
        """Return whether the producer of `slot` has exactly one use. A network output counts as a use."""
        return self._use_counts[slot.layer] == 1

    def get_single_use_producer[Kind: Descriptor](
        self, slot: Slot, kind: type[Kind] | tuple[type[Kind], ...]
    ) -> LayerOf[Kind] | None:
        return get_producer(slot, kind) if self.has_single_use(slot) else None

    def run_iteration(self) -> Network:
        """Visit each layer once. Return the rewritten network, or the same object if no rule fired."""
        for original in self._network.layers:
            self.origin, self.may_round = original.origin, original not in self._sensitive_layers
            worklist = [original]
            while worklist:
                layer = worklist.pop()
                if (layer is original or self._is_live(layer)) and (outputs := self._visit_layer(layer)) is not None:
                    self._replace_layer(layer, outputs)
                    worklist += reversed(self._added_layers)
        return self._build_rewritten_network() if self._replacements else self._network

    def find_converged_layers(self) -> set[Layer]:
        """Return the layers before the first whose uses the iteration changed. Every rule would decline them again."""
        return set(takewhile(lambda layer: layer not in self._dirty_layers, self._network.layers))

    def _visit_layer(self, layer: Layer) -> tuple[Slot, ...] | None:
        """Return the slots that replace the outputs of `layer`, or None to keep it."""
        descriptor = layer.descriptor
        self._added_layers, self.origin = [], layer.origin
        if any(slot.layer in self._replacements for slot in layer.inputs):
            return self.add_all(descriptor, *map(self._resolve_slot, layer.inputs))
        if layer not in self._layers:
            # An impure layer must keep its identity, and `copy_layer` would create a new one.
            outputs = self.copy_layer(layer, layer.inputs) if descriptor.is_pure else self._append_layer(layer)
            if layer not in self._layers:
                return outputs
            self._added_layers = []
        return self._apply_rules(layer) if self._rewrite_budget > 0 and layer not in self._converged_layers else None

    def _apply_rules(self, layer: Layer) -> tuple[Slot, ...] | None:
        descriptor = layer.descriptor
        rules = _rules[type(descriptor)]
        if isinstance(descriptor, Elementwise):
            rules = rules + _rules[descriptor.function]
        elif descriptor.networks:
            rules = [_optimize_subgraphs, *rules]
        for rule in rules:
            try:
                result = rule(self, layer)
            except Error, ValueError:
                # The replacement exceeds a limit, such as the maximum rank, that `layer` respects. Or numpy found
                # incompatible constants, which dynamic shapes have hidden so far and which a run will report.
                continue
            outputs = (result,) if isinstance(result, Slot) else None if result is None else tuple(result)
            if outputs is not None and (not outputs or tuple(map(self._resolve_slot, outputs)) != layer.outputs):
                _rule_logger.debug("%s rewrote %r", rule.__name__, layer)
                self._rewrite_budget -= 1
                return outputs
        return None

    def _append_layer(self, layer: Layer) -> tuple[Slot, ...]:
        self._added_layers.append(layer)
        return super()._append_layer(layer)

    def _resolve_slot(self, slot: Slot) -> Slot:
        """Follow the chain of replacements of `slot` to its end."""
        while slot.layer in self._replacements:
            slot = self._replacements[slot.layer][slot.index]
        return slot

    def _is_live(self, layer: Layer) -> bool:
        return self._use_counts[layer] > 0 or layer.descriptor.has_effect

    def _replace_layer(self, layer: Layer, outputs: tuple[Slot, ...]) -> None:
        if any(self._resolve_slot(slot).layer is layer for slot in outputs):
            return
        use_count = self._use_counts.pop(layer, 0)
        for slot in outputs:
            self._update_use_count(slot, use_count)
        self._replacements[layer] = outputs
        self._dirty_layers.add(layer)
        for slot in layer.inputs:
            self._update_use_count(slot, -1)

    def _update_use_count(self, slot: Slot, delta: int) -> None:
        """Add `delta` to the use count of `slot`. A layer that becomes live or dead updates its inputs' counts."""
        worklist = [(slot, delta)]
        while worklist:
            slot, delta = worklist.pop()
            layer = self._resolve_slot(slot).layer
            self._dirty_layers.add(layer)
            old_count = self._use_counts[layer]
            self._use_counts[layer] = new_count = max(0, old_count + delta)
            if bool(old_count) != bool(new_count) and (new_count or not layer.descriptor.has_effect):
                worklist += [(operand, 1 if new_count else -1) for operand in layer.inputs]

    def _build_rewritten_network(self) -> Network:
        for layer in self._replacements:
            if layer.descriptor.has_effect:
                self._layers.pop(layer, None)
        outputs = {name: self._resolve_slot(slot) for name, slot in self._network.outputs.items()}
        return self.build(outputs, like=self._network)


def _optimize_subgraphs(builder: Rewriter, layer: Layer) -> RewriteResult:
    optimized = map_inner_networks(layer.descriptor, lambda network: _rewrite_to_fixed_point(network, is_subgraph=True))
    return None if optimized.networks == layer.descriptor.networks else builder.add_all(optimized, *layer.inputs)


def map_inner_networks(descriptor: Descriptor, transform: Callable[[Network], Network]) -> Descriptor:
    """Return `descriptor` with `transform` applied to each network in its fields."""

    def map_field(value: Any) -> Any:
        if isinstance(value, tuple):
            return tuple(map(map_field, value))
        return transform(value) if isinstance(value, Network) else value

    fields = {field.name: map_field(getattr(descriptor, field.name)) for field in dataclasses.fields(descriptor)}
    return dataclasses.replace(descriptor, **fields)
