"""Replaces the symbolic sizes in a network by their values under the active binding."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from ..graph.ir import Layer, Network, Slot
from ..graph.source_ops import Constant
from ..graph.symbolic import Dim
from ..graph.tensor_info import TensorInfo
from ..graph.tensor_list import ListInfo
from ..layers.builder import Builder, clone_network


def bind_sizes(network: Network) -> Network:
    def bind_layer(builder: Builder, layer: Layer, inputs: Sequence[Slot]) -> Sequence[Slot] | None:
        descriptor = layer.descriptor
        if isinstance(descriptor, Constant):
            return None
        fields = {field.name: _bind_value(getattr(descriptor, field.name)) for field in dataclasses.fields(descriptor)}
        return builder.add_all(dataclasses.replace(descriptor, **fields), *inputs)

    return clone_network(network, bind_layer)


def _bind_value(value: Any) -> Any:
    match value:
        case Dim():
            return int(value)
        case tuple():
            return tuple(map(_bind_value, value))
        case ListInfo():
            return ListInfo(_bind_value(value.item), _bind_value(value.length), value.is_unwritten)
        case TensorInfo():
            return value.with_shape(_bind_value(value.shape))
        case Network():
            return bind_sizes(value)
    return value
