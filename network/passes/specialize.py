"""Specializes a network for the shapes and values of its inputs."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from ..graph.ir import Layer, Network, Slot
from ..graph.source_ops import Input
from ..graph.tensor_info import TensorInfo
from ..layers.builder import Builder, clone_network
from ..support.errors import Error
from .demanded_elements import narrow_to_demand
from .rewriter import optimize_network


def refine_input_shapes(network: Network, infos: Mapping[str, TensorInfo], *, defaults: bool = False) -> Network:
    """Rebuild `network` with the input types in `infos`, so that shapes become static and shape arithmetic folds.

    An info with a value is used as a constant, though the input remains. With `defaults`, the inputs that are not in
    `infos` are not fed: each is replaced by its default, and one without a default must be unused.
    """

    def substitute_input(builder: Builder, layer: Layer, inputs: Sequence[Slot]) -> Sequence[Slot] | None:
        descriptor = layer.descriptor
        if not isinstance(descriptor, Input):
            return None
        if (info := infos.get(descriptor.name)) is None:
            return inputs if defaults and inputs else None
        input_slot = builder.add_input(descriptor.name, info, inputs[0] if inputs and not defaults else None)
        return [input_slot if info.value is None else builder.constant(info.value)]

    return clone_network(network, substitute_input)


def specialize_network(network: Network, infos: Mapping[str, TensorInfo]) -> Network:
    """Return `network` optimized for a run that feeds exactly the inputs in `infos`, in that order."""
    specialized = optimize_network(narrow_to_demand(refine_input_shapes(network, infos, defaults=True)))
    use_counts = specialized.count_uses()
    unfed_inputs = {name: slot for name, slot in specialized.inputs.items() if name not in infos}
    if missing := [f"{name!r} ({slot.info})" for name, slot in unfed_inputs.items() if use_counts[slot]]:
        raise Error(f"no value was given for the input{'s' * (len(missing) > 1)} {', '.join(missing)}")
    dropped_layers = {slot.layer for slot in unfed_inputs.values()}
    layers = tuple(layer for layer in specialized.layers if layer not in dropped_layers)
    return replace(specialized, inputs={name: specialized.inputs[name] for name in infos}, layers=layers)
