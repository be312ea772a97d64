"""Finds the convolutions whose results at different positions are compared with each other.

Direct convolution gives equal windows, such as those of a flat region, equal results. Winograd's rounding depends on a
pixel's position in its tile, so it would break these ties at random.
"""

from collections import defaultdict

from ....graph.ir import Layer, Network, Origin
from ....graph.source_ops import ShapeOf
from ....layers.image.nms import NmsBase
from ....layers.math.elementwise import Elementwise
from ....layers.math.matmul import MatMul
from ....layers.math.reduction import ArgReduce
from ....layers.nn.convolution import Convolution, TransposedConvolution
from ....layers.nn.pooling import ArgMaxPool, MaxUnpool
from ....layers.tensor.search import TopK

_ANY_AXIS = 0
"""A sentinel among the sizes of last axes: a comparison along any other axis."""
_EVERY_WINDOW = -1
"""A sentinel for a pool that returns indices. Each flat window is a tie, which all earlier convolutions must keep."""


def find_tie_sensitive_convolutions(network: Network) -> frozenset[Origin]:
    """Return the origins of the convolutions before each comparison between positions, back to one with a window.

    Origins identify these layers in the partitions of `network`, which hold copies and may lack the comparison.
    """
    has_nms = any(isinstance(layer.descriptor, NmsBase) for layer in network.layers)
    compared_sizes: defaultdict[Layer, set[int]] = defaultdict(set)
    origins = set()
    for layer in reversed(network.layers):
        descriptor, sizes = layer.descriptor, compared_sizes.pop(layer, set())
        if sizes and isinstance(descriptor, (Convolution, TransposedConvolution)):
            channel_count = (layer.infos[0].shape or (None,))[-1]
            # A last axis whose size divides the channel count holds the class scores of one position.
            sizes = {size for size in sizes if not (size > 0 and channel_count and channel_count % size == 0)}
            if sizes:
                origins.add(layer.origin)
            if set((layer.inputs[1].info.shape or ())[:-2]) != {1}:
                sizes &= {_EVERY_WINDOW}
        elif isinstance(descriptor, (MatMul, ShapeOf)):
            sizes = set()
        # A detector's TopK only selects the candidates for suppression.
        if not (has_nms and isinstance(descriptor, TopK)):
            sizes |= _get_compared_sizes(layer)
        for slot in layer.inputs if sizes else ():
            compared_sizes[slot.layer] |= sizes
    return frozenset(origins)


def _get_compared_sizes(layer: Layer) -> set[int]:
    """Return the size of the last axis if `layer` compares along it, a marker for other comparisons, or nothing."""
    match layer.descriptor:
        case ArgMaxPool() | MaxUnpool():
            return {_EVERY_WINDOW}
        case Elementwise(is_comparison=True):
            infos = [slot.info for slot in layer.inputs]
            are_tensors = all(info.value is None and info.size != 1 and info.dtype.kind == "f" for info in infos)
            return {_ANY_AXIS} if are_tensors else set()
        case ArgReduce() | TopK():
            shape = layer.inputs[0].info.shape
            axis = layer.inputs[1].info.value if isinstance(layer.descriptor, ArgReduce) else -1
            is_last_axis = shape and axis is not None and axis in (-1, len(shape) - 1)
            return {(shape[-1] if shape and is_last_axis else None) or _ANY_AXIS}
    return set()
