"""Finds the layers whose results must not change even by a rounding error.

`x / 255` and `x * (1 / 255)` differ in the last bit. That matters only if the result is floored, compared, near the
boundary of a function's domain, or magnified, as by a mask's penalty. The layers upstream of such an op keep their
arithmetic. Each op declares its part in `Descriptor.rounding_effect` and `Descriptor.get_exact_inputs`.
"""

from ...graph.ir import Layer, Network, RoundingEffect


def find_sensitive_layers(network: Network, include_outputs: bool = False) -> set[Layer]:
    """Return the layers whose results must stay bit-exact. With `include_outputs`, so must the network's outputs."""
    sensitive_layers = {slot.layer for slot in network.outputs.values()} if include_outputs else set()
    for layer in reversed(network.layers):
        if layer.inputs and (indices := _get_sensitive_inputs(layer, layer in sensitive_layers)):
            sensitive_layers.update([slot.layer for slot in layer.inputs[indices]])
    return sensitive_layers


def _get_sensitive_inputs(layer: Layer, is_output_sensitive: bool) -> slice | None:
    effect = layer.descriptor.rounding_effect
    if effect is RoundingEffect.AMPLIFIES or (effect is RoundingEffect.PROPAGATES and is_output_sensitive):
        return slice(None)
    return layer.descriptor.get_exact_inputs(layer.inputs)
