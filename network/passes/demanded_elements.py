"""Computes only the elements that a Slice demands, such as the first token's row in a classifier's last block.

Demand flows backward. A layer is narrowed if all of its consumers demand the same ranges of it.
"""

import math
from collections.abc import Sequence

from ..graph.ir import Layer, Network, Slot
from ..graph.symbolic import are_identical, is_symbolic, may_exceed_one
from ..layers.builder import Builder, clone_network
from ..layers.math.elementwise import Cast, Elementwise
from ..layers.math.matmul import MatMul
from ..layers.math.reduction import Reduce
from ..layers.nn.softmax import Softmax
from ..layers.tensor.layout import Permute
from ..layers.tensor.shapes import Reshape, add_reshape
from ..layers.tensor.slicing import IndexRange, Slice
from .hoist_slice import get_profitable_ranges
from .rewriter import get_producer

type _Demand = list[IndexRange] | None
"""The indices that are read along each axis, or None for all."""


def narrow_to_demand(network: Network) -> Network:
    narrowed = _propagate_demands(network)
    if not any(isinstance(layer.descriptor, MatMul) for layer in narrowed):
        return network  # The rules of hoist_slice handle the other cases.

    def narrow_layer(builder: Builder, layer: Layer, inputs: Sequence[Slot]) -> Sequence[Slot] | None:
        if layer not in narrowed:
            return inputs if isinstance(layer.descriptor, Slice) and layer.inputs[0].layer in narrowed else None
        demand, input_demands = narrowed[layer]
        inputs = [
            x if ranges is None or original.layer in narrowed else builder.add(Slice.from_ranges(ranges), x)
            for x, original, ranges in zip(inputs, layer.inputs, input_demands)
        ]
        if isinstance(layer.descriptor, Reshape):
            return [add_reshape(builder, inputs[0], [indices.size for indices in demand])]
        return builder.add_all(layer.descriptor, *inputs)

    return clone_network(network, narrow_layer)


def _propagate_demands(network: Network) -> dict[Layer, tuple[list[IndexRange], Sequence[_Demand]]]:
    """Return the demand on each layer that can be narrowed, and its demands on its inputs."""
    demands: dict[Layer, _Demand] = dict.fromkeys([slot.layer for slot in network.outputs.values()])
    narrowed = {}
    for layer in reversed(network.layers):
        input_demands: Sequence[_Demand] = ()
        if slice_layer := layer.outputs and get_producer(layer.outputs[0], Slice):
            input_demands = [get_profitable_ranges(slice_layer)]
        elif (demand := demands.get(layer)) and (input_demands := _compute_input_demands(layer, demand)):
            narrowed[layer] = demand, input_demands
        for index, slot in enumerate(layer.inputs):
            demand = input_demands[index] if index < len(input_demands) else None
            if not _are_same_demand(demands.setdefault(slot.layer, demand), demand):
                demands[slot.layer] = None
    return narrowed


def _is_partial(demand: Sequence[IndexRange], layer: Layer) -> bool:
    return len(layer.infos) == 1 and not are_identical([indices.size for indices in demand], layer.infos[0].shape)


def _are_same_demand(a: _Demand, b: _Demand) -> bool:
    return a is b or (a is not None and b is not None and all(map(are_identical, a, b)))


def _compute_input_demands(layer: Layer, demand: list[IndexRange]) -> Sequence[_Demand]:
    """Return one demand for each input of `layer`, or none if it cannot be narrowed to `demand`."""
    if not (layer.is_static and _is_partial(demand, layer)):
        return ()
    shapes, descriptor = [slot.info.sizes for slot in layer.inputs], layer.descriptor
    has_whole_rows = are_identical(demand[-1], IndexRange(layer.infos[0].sizes[-1]))
    match descriptor:
        case Reshape() if ranges := _reshape_ranges(demand, layer.infos[0].sizes, shapes[0]):
            return [ranges, None]
        case Permute():
            return [[demand[axis] for axis in descriptor.dim_mappings]]
        case Elementwise() | Cast() if layer.infos[0].dtype.kind in "fb":  # Integer division may raise an error.
            return [_unbroadcast_ranges(demand, shape) for shape in shapes]
        case Softmax() if has_whole_rows:
            return [demand]
        case Reduce(keep_dims=True) if layer.inputs[1].info.value is not None:
            axes = {axis % len(demand) for axis in layer.inputs[1].info.value.ravel().tolist()}
            return [[IndexRange(size) if i in axes else demand[i] for i, size in enumerate(shapes[0])], None]
        case MatMul(transpose_a=False) if has_whole_rows:
            a, b = shapes
            rows = [*_unbroadcast_ranges(demand[:-1], a[:-1]), IndexRange(a[-1])]
            return [rows, [*_unbroadcast_ranges(demand[:-2], b[:-2]), *map(IndexRange, b[-2:])]]
    return ()


def _unbroadcast_ranges(ranges: Sequence[IndexRange], shape: Sequence[int]) -> list[IndexRange]:
    aligned = ranges[len(ranges) - len(shape) :]
    return [indices if size > 1 else IndexRange(1) for indices, size in zip(aligned, shape)]


def _reshape_ranges(ranges: Sequence[IndexRange], shape: Sequence[int], new_shape: Sequence[int]) -> _Demand:
    """Return the ranges of `new_shape` that select the same elements as `ranges` of `shape`, if there are any."""
    offset, runs = 0, list[tuple[int, int]]()  # Each run is a count and a stride in the flat tensor.
    for axis, indices in enumerate(ranges):
        stride = math.prod(shape[axis + 1 :])
        offset += indices.start * stride
        if may_exceed_one(indices.size):
            is_contiguous = runs and are_identical([runs[-1][1]], [indices.size * indices.step * stride])
            runs.append((indices.size * (runs.pop()[0] if is_contiguous else 1), indices.step * stride))
    starts = []
    for axis in range(len(new_shape)):
        stride = math.prod(new_shape[axis + 1 :])
        starts.append(0 if offset < stride else offset // stride)
        offset -= starts[-1] * stride

    new_ranges, stride = [], 1
    for size, start in zip(reversed(new_shape), reversed(starts)):
        indices = IndexRange(1, start)
        if runs and not _is_multiple(runs[-1][1], stride * size):
            count, run_stride = runs.pop()
            if not _is_multiple(run_stride, stride):
                return None
            step = run_stride // stride
            if _is_multiple(size, step) and start < step and _is_multiple(count, size // step):
                outer_count, count = count // (size // step), size // step  # The run continues on the next axis.
                if may_exceed_one(outer_count):
                    runs.append((outer_count, stride * size))
            indices = IndexRange(count, start, step)
            if indices.last >= size:
                return None
        new_ranges.append(indices)
        stride *= size
    return None if runs else new_ranges[::-1]


def _is_multiple(size: int, divisor: int) -> bool:
    """Return whether `size` is a multiple of `divisor` under every binding."""
    remainder = size % divisor
    return not is_symbolic(remainder) and remainder == 0
