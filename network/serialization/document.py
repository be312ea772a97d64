"""Encodes networks as JSON values and decodes them, driven by the descriptors' dataclass fields."""

import base64
import math
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from ..graph.dtypes import Array, get_dtype_name, parse_dtype
from ..graph.ir import Descriptor, Layer, Network, Origin, Slot
from ..graph.source_ops import Constant
from ..graph.tensor_info import TensorInfo
from ..graph.tensor_list import ListInfo
from ..layers.builder import Builder
from ..support.errors import Error, require
from ..support.limits import check_limit
from .registry import check_fields, find_kind, get_field_types, get_kind_name
from .validation import get_member, get_members, matches_annotation

_MAX_VALUE_DEPTH = 8


class NetworkWriter:
    """Encodes `network` into `networks`, each subgraph before its parent, and collects the constants in `tensors`."""

    def __init__(self, network: Network) -> None:
        self.networks: list[dict[str, Any]] = []
        self.tensors: list[Array] = []
        self._network_indices: dict[Network, int] = {}
        self._tensor_indices: dict[Constant, int] = {}
        self._encode_network(network)

    def _encode_network(self, network: Network) -> int:
        if network not in self._network_indices:
            layer_indices = {layer: index for index, layer in enumerate(network.layers)}
            record = {
                "layers": [self._encode_layer(layer, layer_indices) for layer in network.layers],
                "inputs": list(network.inputs),
                "outputs": {name: [layer_indices[slot.layer], slot.index] for name, slot in network.outputs.items()},
                "state": network.state,
                "aliases": dict(network.aliases),
                "output_order": network.output_order,
                "unordered_inputs": network.unordered_inputs,
                "seed": self._encode_value(network.seed),
            }
            self._network_indices[network] = len(self.networks)
            self.networks.append(record)
        return self._network_indices[network]

    def _encode_layer(self, layer: Layer, layer_indices: dict[Layer, int]) -> dict[str, Any]:
        descriptor = layer.descriptor
        kind: type = type(descriptor)
        if isinstance(descriptor, Constant):
            values = {"tensor": self._encode_tensor(descriptor)}
        else:
            values = {name: self._encode_value(getattr(descriptor, name)) for name in get_field_types(kind)}
        inputs = [[layer_indices[slot.layer], slot.index] for slot in layer.inputs]
        return {"kind": get_kind_name(kind), "fields": values, "inputs": inputs, "origin": layer.origin}

    def _encode_tensor(self, constant: Constant) -> int:
        if constant not in self._tensor_indices:
            self._tensor_indices[constant] = len(self.tensors)
            self.tensors.append(constant.value)
        return self._tensor_indices[constant]

    def _encode_value(self, value: Any) -> Any:
        match value.item() if isinstance(value, np.generic) else value:
            case float(number) if not math.isfinite(number):
                return {"float": str(number)}
            case None | int() | float() | str() as scalar:
                return scalar
            case bytes(data):
                return {"bytes": base64.b64encode(data).decode()}
            case tuple():
                return [self._encode_value(item) for item in value]
            case np.dtype():
                return {"dtype": get_dtype_name(value)}
            case ListInfo():
                return {
                    "list": self._encode_value(value.item),
                    "length": value.length,
                    "is_unwritten": value.is_unwritten,
                }
            case TensorInfo():
                return {"info": get_dtype_name(value.dtype), "shape": value.shape}
            case Network():
                return {"network": self._encode_network(value)}
        raise Error(f"a layer with a field of type {type(value).__name__} cannot be saved")


class NetworkReader:
    """Decodes untrusted records. Every layer is added through a Builder, which validates it."""

    def __init__(self, read_tensor: Callable[[int], Array]) -> None:
        self._read_tensor = read_tensor
        self._find_kind = cache(find_kind)
        self._constants: dict[int, Constant] = {}
        self._networks: list[Network] = []
        self._layer_counts_and_depths: dict[Network, tuple[int, int]] = {}
        """A subgraph's layers are counted once for each layer that refers to it."""

    def read_networks(self, records: list[dict[str, Any]]) -> Network:
        """Decode `records`, and return the last network, which is the model."""
        require(records, "it contains no network")
        for record in records:
            self._networks.append(self._decode_network(record))
        network = self._networks[-1]
        require(
            not any(isinstance(slot.info, ListInfo) for slot in network.inputs.values()), "an input is a TensorList"
        )
        return network

    def _decode_network(self, record: dict[str, Any]) -> Network:
        builder = Builder()
        layer_outputs: list[tuple[Slot, ...]] = []
        layer_count = depth = 0
        for layer in get_members(record, "layers", dict):
            descriptor = self._decode_descriptor(get_member(layer, "kind", str), get_member(layer, "fields", dict))
            layer_count += 1 + sum(self._layer_counts_and_depths[subgraph][0] for subgraph in descriptor.networks)
            check_limit("nodes", layer_count, "the network")
            for subgraph in descriptor.networks:
                depth = max(depth, 1 + self._layer_counts_and_depths[subgraph][1])
                check_limit("nesting", depth, "the network")
            origin = get_members(layer, "origin", str)
            require(len(origin) == 2, "a layer's origin must be a name and an op")
            builder.origin = Origin(*origin)
            layer_outputs.append(
                builder.add_all(
                    descriptor,
                    *[_decode_slot(layer_outputs, reference) for reference in get_member(layer, "inputs", list)],
                )
            )
        outputs = {
            name: _decode_slot(layer_outputs, reference)
            for name, reference in get_member(record, "outputs", dict).items()
        }
        network = _attach_metadata(builder.build(outputs), record)
        self._layer_counts_and_depths[network] = layer_count, depth
        return network

    def _decode_descriptor(self, name: str, encoded_fields: dict[str, Any]) -> Descriptor:
        kind = self._find_kind(name)
        if kind is Constant:
            index = get_member(encoded_fields, "tensor", int)
            if index not in self._constants:
                self._constants[index] = Constant.from_array(self._read_tensor(index))
            return self._constants[index]
        values = {field: self._decode_value(value, 0) for field, value in encoded_fields.items()}
        check_fields(kind, values)
        try:
            return kind(**values)
        except (TypeError, ValueError) as error:
            raise Error(f"a {name} layer has invalid fields: {error}") from None

    def _decode_value(self, value: Any, depth: int) -> Any:
        match value:
            case None | float() | str():
                return value
            case int() if -(1 << 63) <= value < 1 << 64:
                return value
            case list() if depth < _MAX_VALUE_DEPTH:
                return tuple([self._decode_value(item, depth + 1) for item in value])
            case {"float": "inf" | "-inf" | "nan" as text}:
                return float(text)
            case {"bytes": str(text)}:
                return _decode_base64(text)
            case {"dtype": str(name)}:
                return parse_dtype(name)
            case {"info": str(name), "shape": sizes}:
                if matches_annotation(shape := self._decode_value(sizes, depth + 1), tuple[int | None, ...] | None):
                    return TensorInfo(shape, parse_dtype(name))
            case {"list": {"info": _} as item, "length": int() | None as length, "is_unwritten": bool(is_unwritten)}:
                if depth < _MAX_VALUE_DEPTH:
                    return ListInfo(self._decode_value(item, depth + 1), length, is_unwritten)
            case {"network": int(index)} if 0 <= index < len(self._networks):
                return self._networks[index]
        raise Error(f"invalid field value {value!r:.60}")


def _decode_base64(text: str) -> bytes:
    try:
        return base64.b64decode(text, validate=True)
    except ValueError:
        raise Error(f"{text!r:.60} is not base64") from None


def _decode_slot(layer_outputs: list[tuple[Slot, ...]], reference: Any) -> Slot:
    match reference:
        case [int(layer), int(index)] if 0 <= layer < len(layer_outputs) and 0 <= index < len(layer_outputs[layer]):
            return layer_outputs[layer][index]
    raise Error(f"{reference!r:.60} is not an output of an earlier layer")


def _attach_metadata(network: Network, record: dict[str, Any]) -> Network:
    """Return `network` with the entries of `record` other than layers and outputs, validated against `network`."""
    inputs, outputs = network.inputs, network.outputs
    input_order, output_order, state = (get_members(record, key, str) for key in ("inputs", "output_order", "state"))
    aliases, seed = get_member(record, "aliases", dict), record.get("seed")
    require(sorted(input_order) == sorted(inputs), "the list of inputs does not match the Input layers")
    require(set(output_order) <= outputs.keys() - set(state), "output_order names an unknown output or a variable")
    require(
        all(isinstance(name, str) and name in inputs for name in aliases.values()), "an alias names an unknown input"
    )
    require(seed is None or (type(seed) is int and seed >= 0), f"seed must be an integer >= 0, not {seed!r:.60}")
    require(len(set(state)) == len(state), "state lists a variable twice")
    for name in state:
        is_paired = name in inputs and name in outputs and inputs[name].info.dtype == outputs[name].info.dtype
        require(is_paired, f"the variable {name!r} needs an input and an output of one dtype")
    groups = get_members(record, "unordered_inputs", list)
    fed_names = [name for name in inputs if name not in state]
    require(all(name in fed_names for group in groups for name in group), "unordered_inputs names an unknown input")
    return replace(
        network,
        inputs={name: inputs[name] for name in input_order},
        state=tuple(state),
        aliases=aliases,
        output_order=tuple(output_order),
        unordered_inputs=tuple(map(tuple, groups)),
        seed=seed,
    )
