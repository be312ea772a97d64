"""Divides a network into partitions for native compilation, and layers for the interpreter.

All shapes in a partition follow from its inputs' shapes. Most networks are a single partition. Layers that have no
kernel, or whose shapes depend on data, separate partitions; a partition after the latter is specialized at run time.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from enum import IntEnum
from typing import Any, NamedTuple

from ....frozen import frozen
from ....graph.dtypes import FLOAT32
from ....graph.ir import Compiler, Descriptor, Layer, Network, Origin, Slot
from ....graph.source_ops import CONSTANT_OPS, Input, ShapeOf, SymbolicConstant
from ....graph.symbolic import is_symbolic, require_static
from ....graph.tensor_info import TensorInfo
from ....graph.tracing import estimate_size
from ....layers.control_flow.assertions import Assert
from ..codegen.emitter import LLVM_ELEMENT_TYPES
from ..lowering.registry import is_native
from .decompose import get_compute_layers

_MIN_PARTITION_WORK = 2048
"""In FLOPs plus output elements plus _LAYER_OVERHEAD per layer. Below this, numpy is as fast as a native call."""
_LAYER_OVERHEAD = 256
_MAX_SHAPE_TENSOR_BYTES = 256


class PartitionKind(IntEnum):
    INTERPRETED = 0
    STATIC = 1
    """Compiled once."""
    DYNAMIC = 2
    """Compiled at run time, for each set of input shapes."""


@frozen
class Partition(Descriptor):
    """The op that replaces a partition's layers in the interpreted network."""

    network: Network

    @property
    def networks(self) -> tuple[Network, ...]:
        return (self.network,)

    def prepare(self, compile: Compiler) -> Callable[..., Any]:
        return compile(self.network)


class Subgraph(NamedTuple):
    """The network of a Partition, and how to compile it."""

    network: Network
    kind: PartitionKind
    is_size_input: list[bool]
    """For each input of a dynamic partition, whether to specialize on its value as well as its shape."""


class Partitioner:
    """Assigns a PartitionKind to each layer of `network`. No layer is dynamic unless `allow_dynamic` is true."""

    def __init__(self, network: Network, allow_dynamic: bool) -> None:
        self._network = network
        self._kinds, self._shape_layers = _classify_layers(network, allow_dynamic)
        # An Assert must run before the interpreted layers that it protects, so it is native only if there are none.
        other_layers = [layer for layer, kind in self._kinds.items() if kind is not PartitionKind.STATIC]
        if all(map(_is_native_assertion, other_layers)) and self._are_outputs_computed:
            self._kinds = dict.fromkeys(self._kinds, PartitionKind.STATIC)
        _require_constant_parameters(self._kinds)

    @property
    def is_fully_static(self) -> bool:
        """Whether the network is one static partition that computes every output."""
        return self._are_outputs_computed and set(self._kinds.values()) == {PartitionKind.STATIC}

    @property
    def _are_outputs_computed(self) -> bool:
        return all(slot.layer in self._kinds for slot in self._network.outputs.values())

    def split_network(self, get_override: Callable[[Descriptor], Descriptor]) -> tuple[Network, list[Subgraph]]:
        """Return the network with a Partition layer for each subgraph, and the subgraphs.

        Every other compute layer gets the descriptor that `get_override` returns for its own.
        """
        network, kinds = self._network, self._kinds
        groups = _group_layers(kinds)
        group_keys = {layer: key for key, members in groups.items() for layer in members}
        live_out = {slot for layer in kinds for slot in layer.inputs if group_keys.get(slot.layer) != group_keys[layer]}
        live_out.update(network.outputs.values())
        layers = [layer for layer in network.layers if layer not in kinds]
        replacements: dict[Slot, Slot] = {}
        subgraphs = []

        def add_layer(descriptor: Descriptor, inputs: Sequence[Slot], outputs: Sequence[Slot], origin: Origin) -> None:
            new_inputs = tuple([replacements.get(slot, slot) for slot in inputs])
            layers.append(Layer(descriptor, new_inputs, tuple([slot.info for slot in outputs]), origin))
            replacements.update(zip(outputs, layers[-1].outputs))

        for (_, kind), members in sorted(groups.items()):
            if _is_profitable(kind, members):
                inputs, outputs, subgraph = _extract_subgraph(members, live_out)
                size_inputs = {slot for layer in members for slot in layer.inputs[layer.descriptor.size_inputs]}
                is_size_input = [slot.layer in self._shape_layers or slot in size_inputs for slot in inputs]
                subgraphs.append(Subgraph(subgraph, kind, is_size_input))
                add_layer(Partition(subgraph), inputs, outputs, members[0].origin)
            else:
                for layer in members:
                    add_layer(get_override(layer.descriptor), layer.inputs, layer.outputs, layer.origin)
        new_outputs = {name: replacements.get(slot, slot) for name, slot in network.outputs.items()}
        used = {slot.layer for layer in layers for slot in layer.inputs} | {slot.layer for slot in new_outputs.values()}
        layers = [layer for layer in layers if layer in used or not isinstance(layer.descriptor, SymbolicConstant)]
        return replace(network, outputs=new_outputs, layers=tuple(layers)), subgraphs


def _classify_layers(network: Network, allow_dynamic: bool) -> tuple[dict[Layer, PartitionKind], set[Layer]]:
    """Return the kind of each compute layer, and the layers whose values depend only on shapes."""
    kinds: dict[Layer, PartitionKind] = {}
    shape_layers: set[Layer] = set()
    for layer in get_compute_layers(network):
        descriptor, variable_inputs = (
            layer.descriptor,
            [slot for slot in layer.inputs if not isinstance(slot.layer.descriptor, CONSTANT_OPS)],
        )
        infos = (*layer.infos, *(slot.info for slot in layer.inputs))
        is_functional = descriptor.is_pure and descriptor.is_foldable and not descriptor.has_effect
        can_specialize = allow_dynamic and is_functional and all(type(info) is TensorInfo for info in infos)
        data_inputs = [slot for slot in variable_inputs if slot.layer not in shape_layers]
        follows_from_shapes = variable_inputs and not data_inputs and all(map(_is_shape_tensor, layer.infos))
        if can_specialize and (isinstance(descriptor, ShapeOf) or follows_from_shapes):
            shape_layers.add(layer)
            kinds[layer] = PartitionKind.DYNAMIC
        elif is_native(layer):
            kinds[layer] = PartitionKind.STATIC
        elif can_specialize and not layer.is_static and _has_data_independent_shape(layer, data_inputs):
            kinds[layer] = PartitionKind.DYNAMIC
        else:
            kinds[layer] = PartitionKind.INTERPRETED
    return kinds, shape_layers


def _is_native_assertion(layer: Layer) -> bool:
    infos = [slot.info for slot in layer.inputs if slot.info.value is None]
    is_numeric = all(info.is_static and info.dtype.name in LLVM_ELEMENT_TYPES for info in infos)
    return isinstance(layer.descriptor, Assert) and is_numeric


def _is_shape_tensor(info: TensorInfo) -> bool:
    return not is_symbolic(info.nbytes) and 0 < info.nbytes <= _MAX_SHAPE_TENSOR_BYTES


def _require_constant_parameters(kinds: dict[Layer, PartitionKind]) -> None:
    """Fix the symbolic sizes without which a layer would lose its static shape, or possibly its kernel."""
    source_sizes: dict[Layer, set[int]] = {}
    for layer, kind in kinds.items():
        producers = [slot.layer for slot in layer.inputs]
        direct_sizes = [
            size for x in producers if isinstance(x.descriptor, SymbolicConstant) for size in x.descriptor.elements
        ]
        sizes = {size for size in direct_sizes if is_symbolic(size)}.union(
            *[source_sizes.get(x, ()) for x in producers]
        )
        if not sizes or layer.descriptor.networks:
            continue
        data_infos = [
            x.info
            for x in layer.inputs
            if x.layer not in source_sizes and not isinstance(x.layer.descriptor, CONSTANT_OPS)
        ]
        if not data_infos:
            source_sizes[layer] = sizes
        if all(slot.info.is_static for slot in layer.inputs) and kind is not PartitionKind.STATIC:
            if any(type(info) is TensorInfo and not info.is_static for info in layer.infos):
                require_static(sizes)
            if any(info.dtype == FLOAT32 for info in data_infos):
                require_static(direct_sizes)


def _has_data_independent_shape(layer: Layer, data_inputs: Sequence[Slot]) -> bool:
    """Whether the shapes of `data_inputs` determine the output shapes. By default, an integer input may be a size."""
    input_infos = [] if layer.descriptor.accepts_integer_data else [slot.info for slot in data_inputs]
    return all(info.dtype == FLOAT32 for info in (*layer.infos, *input_infos))


def _group_layers(kinds: dict[Layer, PartitionKind]) -> dict[tuple[int, PartitionKind], list[Layer]]:
    """Group layers by (level, kind), each at its earliest level. Order-dependent layers keep their relative order."""
    levels: dict[Layer, int] = {}
    groups: defaultdict[tuple[int, PartitionKind], list[Layer]] = defaultdict(list)
    last_ordered_level = 0
    for layer, kind in kinds.items():
        producers = [slot.layer for slot in layer.inputs if slot.layer in kinds]
        levels[layer] = max((levels[producer] + (kinds[producer] is not kind) for producer in producers), default=0)
        if kind is PartitionKind.INTERPRETED and _is_order_dependent(layer):
            levels[layer] = last_ordered_level = max(levels[layer], last_ordered_level)
        groups[levels[layer], kind].append(layer)
    return groups


def _is_order_dependent(layer: Layer) -> bool:
    reads_tensor_list = any(type(slot.info) is not TensorInfo for slot in layer.inputs)
    return reads_tensor_list or bool(layer.descriptor.networks) or not layer.descriptor.is_pure


def _is_profitable(kind: PartitionKind, layers: Sequence[Layer]) -> bool:
    """Whether compiling `layers` is expected to be faster than interpreting them."""
    if kind is PartitionKind.INTERPRETED:
        return False
    if kind is PartitionKind.DYNAMIC:
        return any(layer.descriptor.is_compute_intensive for layer in layers)
    work = sum(_LAYER_OVERHEAD + layer.flop_count + (layer.infos[0].size or 0) for layer in layers)
    return estimate_size(work) >= _MIN_PARTITION_WORK or any(layer.descriptor.networks for layer in layers)


def _extract_subgraph(members: Sequence[Layer], live_out: set[Slot]) -> tuple[list[Slot], list[Slot], Network]:
    """Return the outer slots that `members` read, their outputs in `live_out`, and a network of `members` alone."""
    inner_slots: dict[Slot, Slot] = {}
    inner_inputs: dict[str, Slot] = {}
    outer_inputs: list[Slot] = []
    layers: list[Layer] = []
    for layer in members:
        for slot in layer.inputs:
            if slot in inner_slots:
                continue
            if isinstance(slot.layer.descriptor, CONSTANT_OPS):
                layers.append(slot.layer)
            else:
                name, info = str(len(inner_inputs)), slot.info.without_value()
                layers.append(Layer(Input(name, info), (), (info,), slot.layer.origin))
                inner_inputs[name] = layers[-1].output
                outer_inputs.append(slot)
            inner_slots[slot] = layers[-1].output
        layers.append(replace(layer, inputs=tuple([inner_slots[slot] for slot in layer.inputs])))
        inner_slots.update(zip(layer.outputs, layers[-1].outputs))
    outer_outputs = [slot for layer in members for slot in layer.outputs if slot in live_out]
    inner_outputs = {str(index): inner_slots[slot] for index, slot in enumerate(outer_outputs)}
    return outer_inputs, outer_outputs, Network(inner_inputs, inner_outputs, tuple(layers))
