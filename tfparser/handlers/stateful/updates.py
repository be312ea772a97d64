"""Scatter updates of variables, such as a streaming model's writes to its buffers."""

from functools import partial

from ...importer.registry import handles
from ...importer.scope import Scope
from ...network.graph.ir import Slot
from ..composites import broadcast_to, expand_dims, gather, shape_of
from ..tensor.indexing import parse_tensor_scatter
from .variables import read_variable, write_variable


def parse_scatter(function: str, builder: Scope, ref: Slot, indices: Slot, updates: Slot) -> Slot:
    """A scalar `updates` is broadcast to every indexed element."""
    current_value = read_variable(builder, ref)
    updates = broadcast_to(builder, updates, shape_of(builder, gather(builder, current_value, indices)))
    coordinates = expand_dims(builder, indices, -1)
    return write_variable(builder, ref, parse_tensor_scatter(function, builder, current_value, coordinates, updates))


def parse_scatter_nd(
    function: str, builder: Scope, ref: Slot, indices: Slot, updates: Slot, *, bad_indices_policy: str = ""
) -> Slot:
    new_value = parse_tensor_scatter(
        function, builder, read_variable(builder, ref), indices, updates, bad_indices_policy=bad_indices_policy
    )
    return write_variable(builder, ref, new_value)


for name, function in {"Update": "replace", "Add": "add", "Sub": "subtract"}.items():
    handles(f"Scatter{name}", f"ResourceScatter{name}")(partial(parse_scatter, function))
    handles(f"ScatterNd{name}", f"ResourceScatterNd{name}")(partial(parse_scatter_nd, function))
