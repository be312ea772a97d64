"""Determines whether a network, with the defaults of its inputs, is random, stateful or in training mode."""

from collections.abc import Iterator, Mapping
from itertools import islice

import numpy as np

from ...frozen import frozen
from ...graph.dtypes import BOOL, Array
from ...graph.ir import Layer, Network
from ...graph.tensor_info import TensorInfo
from ...layers.math.random import Philox
from ...layers.math.reduction import Reduce
from ...support.errors import Error
from ..rewriter import optimize_network
from ..specialize import refine_input_shapes
from .flags import FlagKind, classify_flag

_MAX_FLAG_COUNT = 16
"""Bounds the analysis time: each candidate value of a flag rebuilds the network."""


@frozen
class Determinism:
    """The analysis assumes that optional inputs keep their defaults, and that required flags are fed for inference."""

    is_random: bool
    is_stateful: bool
    warnings: tuple[str, ...]


@frozen
class _Behavior:
    """The parts of a network that make a result depend on more than its own example."""

    random_layers: tuple[Layer, ...]
    updated_variables: tuple[str, ...]
    batch_mean_count: int

    @property
    def size(self) -> int:
        return len(self.random_layers) + len(self.updated_variables) + self.batch_mean_count


def analyze_determinism(network: Network) -> Determinism:
    flags = dict(islice(_find_flags(network), _MAX_FLAG_COUNT))
    defaults = {name: value for name in flags if (value := _get_default(network, name)) is not None}
    if not (network.is_random or network.state or defaults):
        return Determinism(False, False, ())
    behavior = _measure_behavior(network)
    if behavior.size:
        behavior = _measure_with_values(network, {}) or behavior
    warnings = [message for name in defaults if (message := _describe_default(network, name, flags[name], behavior))]
    values: dict[str, Array] = {}
    for name, kind in flags.items():
        if name in defaults or not (behavior.random_layers or behavior.updated_variables):
            continue
        if match := _find_inference_value(network, name, kind, values, behavior):
            values[name], behavior = match
    if behavior.random_layers:
        node, op = behavior.random_layers[0].origin
        warnings.append(f"the model is random: its {op} node {node!r} gives other values on each run")
    if behavior.updated_variables:
        variable = behavior.updated_variables[0].removesuffix(":state")
        warnings.append(
            f"the model is stateful: a run updates {len(behavior.updated_variables)} of its variables, such as "
            f"{variable!r}, so a result may depend on earlier runs"
        )
    return Determinism(bool(behavior.random_layers), bool(behavior.updated_variables), tuple(warnings))


def _describe_default(network: Network, name: str, kind: FlagKind, behavior: _Behavior) -> str | None:
    """Return a warning if the default of the flag `name` selects training."""
    default = _get_default(network, name)
    if match := _find_inference_value(network, name, kind, {}, behavior):
        value, changed = match
    elif kind is FlagKind.TRAINING and network.inputs[name].info.dtype == BOOL and default:
        value, changed = np.array(False), behavior
    else:
        return None
    is_dropout = len(changed.random_layers) < len(behavior.random_layers)
    effect = "leaves dropout on, or another random op" if is_dropout else "selects training mode"
    return (
        f"the input {name!r} is {default} by default, which {effect}: "
        f"feed it, or fix it with constants={{{name!r}: {value}}} (--set)"
    )


def _find_flags(network: Network) -> Iterator[tuple[str, FlagKind]]:
    """Yield the name and kind of each flag. In a random network, any scalar float may be a dropout rate."""
    for name, slot in network.inputs.items():
        info, default = slot.info, _get_default(network, name)
        kind = classify_flag(name, info)
        if kind is None and network.is_random and not info.rank and info.dtype.kind == "f":
            kind = FlagKind.OTHER
        if kind and name not in network.state and (not slot.layer.inputs or (default is not None and not default.ndim)):
            yield name, kind


def _get_default(network: Network, name: str) -> Array | None:
    return next((slot.info.value for slot in network.inputs[name].layer.inputs), None)


def _find_inference_value(
    network: Network, name: str, kind: FlagKind, values: Mapping[str, Array], behavior: _Behavior
) -> tuple[Array, _Behavior] | None:
    """Return a value of the flag `name` that reduces `behavior`, and the reduced behavior.

    A rate must remove a random layer. Any operand can cancel a variable's update, as 0 does in `total += x`.
    """
    dtype, default = network.inputs[name].info.dtype, _get_default(network, name)
    is_rate = dtype != BOOL and kind is not FlagKind.TRAINING
    candidates = (0, 1) if dtype == BOOL else (1, 0)
    for candidate in candidates if kind.inference_value is None else (kind.inference_value,):
        value = np.array(candidate, dtype)
        if behavior.size and value != default:
            changed = _measure_with_values(network, {**values, name: value})
            if not changed or changed.size >= behavior.size:
                continue
            if not is_rate or len(changed.random_layers) < len(behavior.random_layers):
                return value, changed
    return None


def _measure_with_values(network: Network, values: Mapping[str, Array]) -> _Behavior | None:
    """Return the behavior with these input `values`, or None if the network rejects them."""
    infos = {name: network.inputs[name].info.without_value() for name in network.state}
    try:
        refined = refine_input_shapes(
            network, infos | {name: TensorInfo.from_value(x) for name, x in values.items()}, defaults=True
        )
        return _measure_behavior(optimize_network(refined) if refined.is_random else refined)
    except Error:
        return None


def _measure_behavior(network: Network) -> _Behavior:
    updated = tuple(name for name in network.state if network.outputs[name] != network.inputs[name])
    # A counter-based generator is a pure function. It is random if its key comes from a variable that each run updates.
    state_dependent = {network.inputs[name].layer for name in updated}
    random_layers, batch_mean_count = [], 0
    for outer in network.layers:
        if state_dependent and any(slot.layer in state_dependent for slot in outer.inputs):
            state_dependent.add(outer)
        for layer in walk_layers(outer):
            descriptor = layer.descriptor
            if (descriptor.is_random and not descriptor.networks) or (
                outer in state_dependent and isinstance(descriptor, Philox)
            ):
                random_layers.append(layer)
            elif isinstance(descriptor, Reduce) and descriptor.function == "mean":
                batch_mean_count += 0 in (layer.inputs[1].info.get_known_elements() or ())
    return _Behavior(tuple(random_layers), updated, batch_mean_count)


def walk_layers(layer: Layer) -> Iterator[Layer]:
    """Yield `layer`, and the layers in its branches and loop bodies."""
    yield layer
    for network in layer.descriptor.networks:
        for inner in network.layers:
            yield from walk_layers(inner)
