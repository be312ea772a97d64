"""Subgraphs of control-flow ops, which capture values of the enclosing network."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from ..graph.ir import Layer, Network, Slot
from ..graph.source_ops import CONSTANT_OPS, Input
from ..graph.tensor_info import TensorInfo
from .builder import Builder


class Closure(NamedTuple):
    network: Network
    captured: tuple[Slot, ...]
    """The outer values that `network` takes after its arguments."""


class SubgraphBuilder(Builder):
    def __init__(self) -> None:
        super().__init__()
        self.arguments: list[Slot] = []
        self._inner_slots: dict[Slot, Slot] = {}
        self._outer_slots: dict[Layer, Slot] = {}
        self._layer_indices: dict[Layer, int] = {}
        self._pending_effects: list[Layer] = []

    @property
    def has_effects(self) -> bool:
        return bool(self._pending_effects)

    def add_argument(self, info: TensorInfo) -> Slot:
        """Add an input that the control-flow op supplies. It is kept even if it is unused."""
        self.arguments.append(self._add_numbered_input(info))
        return self.arguments[-1]

    def capture(self, outer: Slot) -> Slot:
        """Return the subgraph's slot for `outer`. A constant is copied in, so that it can be folded and prepacked."""
        if outer not in self._inner_slots:
            if isinstance(outer.layer.descriptor, CONSTANT_OPS):
                self._inner_slots[outer] = self.copy_layer(outer.layer, ())[0]
            else:
                self._inner_slots[outer] = inner = self._add_numbered_input(outer.info)
                self._outer_slots[inner.layer] = outer
        return self._inner_slots[outer]

    def build_closure(self, outputs: Sequence[Slot], *, include_effects: bool = True) -> Closure:
        """Return the closure that computes `outputs` and, with `include_effects`, the side effects in no closure yet.

        The cost is proportional to the size of the result, not to that of the builder.
        """
        pending = [slot.layer for slot in (*outputs, *self.arguments)]
        if include_effects:
            pending, self._pending_effects = pending + self._pending_effects, []
        live_layers = set(pending)
        while pending:
            for slot in pending.pop().inputs:
                if slot.layer not in live_layers:
                    live_layers.add(slot.layer)
                    pending.append(slot.layer)
        layers = tuple(sorted(live_layers, key=self._layer_indices.__getitem__))
        captures = [layer for layer in layers if layer in self._outer_slots]
        inputs = {
            _get_input_name(layer): layer.output for layer in (*[slot.layer for slot in self.arguments], *captures)
        }
        network = Network(inputs, {str(index): slot for index, slot in enumerate(outputs)}, layers)
        return Closure(network, tuple([self._outer_slots[layer] for layer in captures]))

    def _add_numbered_input(self, info: TensorInfo) -> Slot:
        return self.add_input(f"in{len(self._inputs)}", info)

    def _append_layer(self, layer: Layer) -> tuple[Slot, ...]:
        self._layer_indices.setdefault(layer, len(self._layer_indices))
        if layer.descriptor.has_effect:
            self._pending_effects.append(layer)
        return super()._append_layer(layer)


def _get_input_name(layer: Layer) -> str:
    assert isinstance(layer.descriptor, Input)
    return layer.descriptor.name


def rebuild_closure(closure: Closure, arguments: Iterable[TensorInfo] = ()) -> Closure:
    """Return `closure` rebuilt for `arguments` and for the current infos of its captured values."""
    builder = SubgraphBuilder()
    inputs = [*map(builder.add_argument, arguments), *map(builder.capture, closure.captured)]
    return builder.build_closure(list(builder.inline(closure.network, inputs).values()))


def is_up_to_date(closure: Closure) -> bool:
    """Return whether `closure` was built for the current infos of its captured values, and captures no constant."""
    inputs = get_input_infos(closure.network)[len(closure.network.inputs) - len(closure.captured) :]
    return all(
        outer.info == info and not isinstance(outer.layer.descriptor, CONSTANT_OPS)
        for outer, info in zip(closure.captured, inputs)
    )


def drop_unused_inputs(network: Network, inputs: Iterable[Slot]) -> Network:
    """Return `network` without those of `inputs` that are unused."""
    use_counts = network.count_uses()
    unused_layers = {slot.layer for slot in inputs if not use_counts[slot]}
    used_inputs = {name: slot for name, slot in network.inputs.items() if slot.layer not in unused_layers}
    return replace(
        network, inputs=used_inputs, layers=tuple([layer for layer in network.layers if layer not in unused_layers])
    )


def get_input_infos(network: Network) -> list[TensorInfo]:
    return [slot.info for slot in network.inputs.values()]


def get_output_infos(network: Network) -> list[TensorInfo]:
    return [slot.info.without_value() for slot in network.outputs.values()]
