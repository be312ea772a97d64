"""Counts a model's ops, parameters and FLOPs."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from ..formats.nodes import Graph
from ..formats.sources import Source
from ..importer.effects import prune_logging
from ..importer.functions import FunctionLibrary
from ..importer.summary import GraphSummary
from ..importer.traversal import GraphCut, index_nodes
from ..io.inputs.feed_reader import get_required_inputs
from ..network.graph.dtypes import Array, get_dtype_kind
from ..network.graph.ir import Layer, Network
from ..network.graph.source_ops import Constant
from ..network.graph.tensor_info import TensorInfo
from ..network.passes.analysis.determinism import walk_layers
from ..network.passes.specialize import specialize_network
from ..network.support.errors import Error
from .sample_inputs import choose_sample_info


class FlopCount(NamedTuple):
    total: int | None
    """None if the network cannot be specialized for sample inputs."""
    inputs: dict[str, TensorInfo]
    """The input types for which `total` holds."""
    is_partial: bool
    """Whether `total` omits data-dependent work."""


def count_graph_ops(graph: Graph) -> Counter[str]:
    bodies = [graph.nodes, *(function.nodes for function in graph.functions.values())]
    return Counter(node.op for nodes in bodies for node in nodes)


def count_network_ops(network: Network) -> Counter[str]:
    """Count the ops of the nodes from which the layers of `network` originate."""
    return Counter(origin.op for origin in {layer.origin for layer in _list_all_layers(network)})


def count_graph_parameters(source: Source, summary: GraphSummary) -> int:
    return _count_parameters(_read_required_weights(source, summary))


def count_network_parameters(network: Network) -> int:
    descriptors = (layer.descriptor for layer in _list_all_layers(network))
    return _count_parameters(descriptor.value for descriptor in descriptors if isinstance(descriptor, Constant))


def count_flops(network: Network, flags: Collection[str]) -> FlopCount:
    """Count the FLOPs of one inference run: the required boolean inputs among `flags` are set to False."""
    infos = {}
    try:
        infos = {name: choose_sample_info(network, name) for name in get_required_inputs(network)}
        disabled_flags = {
            name: TensorInfo.from_value(np.array(False))
            for name in infos
            if name in flags and infos[name].dtype == bool
        }
        layers = specialize_network(network, infos | disabled_flags).layers
    except Error:
        return FlopCount(None, infos, False)
    is_partial = any(not layer.is_static or (layer.descriptor.networks and not layer.flop_count) for layer in layers)
    return FlopCount(sum(layer.flop_count for layer in layers), infos, is_partial)


def _list_all_layers(network: Network) -> list[Layer]:
    return [layer for outer_layer in network.layers for layer in walk_layers(outer_layer)]


def _read_required_weights(source: Source, summary: GraphSummary) -> Iterator[Array]:
    """Yield the constants and variables that the outputs require. Skip corrupt ones, which conversion reports."""
    nodes = prune_logging(index_nodes(source.graph.nodes), FunctionLibrary(source.graph.functions).has_effect)
    cut = GraphCut(nodes, set(summary.tensors.values()))
    for node in cut.find_required_nodes(summary.output_tensors.values()).values():
        with suppress(Error, KeyError):
            yield node.attrs["value"] if node.op == "Const" else source.variables[node.name]


def _count_parameters(weights: Iterable[Array]) -> int:
    """Scalars and integers wider than 8 bits are excluded: they hold hyperparameters, shapes and indices."""
    return sum(
        x.size for x in weights if x.ndim and (get_dtype_kind(x.dtype) in "fc" or x.dtype.name in ("int8", "uint8"))
    )
