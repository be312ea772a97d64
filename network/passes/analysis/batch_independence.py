"""Determines whether examples can be batched: only if no layer lets one example affect the result of another.

The network is specialized for batch sizes 2 and 3. In both, every tensor that depends on a batched input must have the
batch as its first axis and no other dimension that depends on the batch size, and every layer that consumes one must
declare that it keeps rows independent. Batch normalization in training mode fails because its mean has no batch axis.
"""

from collections.abc import Collection, Mapping

import numpy as np

from ...graph.dtypes import Array
from ...graph.ir import Layer, Network, Slot
from ...graph.source_ops import Constant, Input
from ...graph.tensor_info import TensorInfo
from ...support.errors import Error
from ..specialize import specialize_network
from .flags import select_static_feeds


def can_batch(network: Network, feeds: Mapping[str, Array], batched_names: Collection[str]) -> bool:
    """Return whether feeds like `feeds` may be concatenated on axis 0 of `batched_names`, and the results split."""
    if network.state or not all(_has_dynamic_batch(network.inputs[name].info, feeds[name]) for name in batched_names):
        return False
    try:
        batch_of_1, batch_of_2, batch_of_3 = (
            specialize_network(network, _create_input_infos(network, feeds, batched_names, batch_size))
            for batch_size in (1, 2, 3)
        )
    except Error:
        return False
    layers, counterparts = _get_compute_layers(batch_of_2), _get_compute_layers(batch_of_3)
    if len(layers) != len(counterparts):
        return False
    batched_slots = {batch_of_2.inputs[name] for name in batched_names}
    for layer, counterpart in zip(layers, counterparts):
        if not _is_row_independent(layer, counterpart, batched_slots):
            return False
        if batched_slots.intersection(layer.inputs):
            batched_slots.update(layer.outputs)
    return all(
        slot in batched_slots and _scales_with_batch(batch_of_1.outputs[name].info, slot.info, batch_size=1)
        for name, slot in batch_of_2.outputs.items()
    )


def _has_dynamic_batch(info: TensorInfo, feed: Array) -> bool:
    return feed.shape[:1] == (1,) and (info.shape is None or info.shape[0] is None)


def _create_input_infos(
    network: Network, feeds: Mapping[str, Array], batched_names: Collection[str], batch_size: int
) -> dict[str, TensorInfo]:
    static_feeds = select_static_feeds(network, feeds)
    return {
        name: TensorInfo(
            (batch_size, *x.shape[1:]) if name in batched_names else x.shape,
            x.dtype,
            x if name in static_feeds else None,
        )
        for name, x in feeds.items()
    }


def _get_compute_layers(network: Network) -> list[Layer]:
    return [layer for layer in network.layers if not isinstance(layer.descriptor, (Input, Constant))]


def _scales_with_batch(smaller: TensorInfo, larger: TensorInfo, batch_size: int = 2) -> bool:
    """Return whether the infos at `batch_size` and `batch_size + 1` differ only on axis 0, and in proportion."""
    if not (smaller.is_static and larger.is_static and smaller.size and smaller.rank and larger.rank):
        return False
    is_proportional = smaller.sizes[0] * (batch_size + 1) == larger.sizes[0] * batch_size
    return is_proportional and smaller.sizes[1:] == larger.sizes[1:]


def _is_same_parameter(slot: Slot, counterpart: Slot) -> bool:
    a, b = slot.info.value, counterpart.info.value
    if a is None or b is None:
        return a is b and slot.info == counterpart.info
    return a.shape == b.shape and bool(np.array_equal(a, b, equal_nan=a.dtype.kind == "f"))


def _is_row_independent(layer: Layer, counterpart: Layer, batched_slots: set[Slot]) -> bool:
    """Compare `layer`, at batch size 2, with its `counterpart` at batch size 3."""
    descriptor, indices = layer.descriptor, range(len(layer.inputs))
    if type(descriptor) is not type(counterpart.descriptor) or len(indices) != len(counterpart.inputs):
        return False
    batched_indices = [index for index in indices if layer.inputs[index] in batched_slots]
    parameters = [pair for pair in zip(layer.inputs, counterpart.inputs) if pair[0] not in batched_slots]
    if batched_indices and descriptor.takes_output_shape:
        parameters = parameters[:-1]
    if not (descriptor.is_pure and all(_is_same_parameter(*pair) for pair in parameters)):
        return False
    if not batched_indices:
        return descriptor == counterpart.descriptor
    return (
        all(index in indices[descriptor.batchable_inputs] for index in batched_indices)
        and all(map(_scales_with_batch, layer.infos, counterpart.infos))
        and not descriptor.mixes_rows(batched_indices, [slot.info for slot in layer.inputs])
    )
