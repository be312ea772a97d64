"""Reference and resource variables. In a partly frozen graph, a constant may replace a variable's handle."""

from functools import partial

from ...formats.nodes import Node
from ...formats.restoring import get_resource_name
from ...importer.aliases import Alias
from ...importer.registry import handles
from ...importer.scope import Handle, Scope, get_handle
from ...network.graph.dtypes import DType
from ...network.graph.ir import Slot
from ...network.graph.tensor_info import Shape
from ...network.layers.control_flow.assertions import EnsureShape
from ...network.layers.math.broadcasting import CheckSameShape
from ...network.layers.tensor.indexing import Gather
from ...network.support.errors import Error, require


def get_handle_name(builder: Scope, container: str, shared_name: str) -> str:
    """Return the name of the resource that the current node declares."""
    assert builder.origin
    return get_resource_name(Node(*builder.origin, [], [], {"container": container, "shared_name": shared_name}))


def read_variable(builder: Scope, variable: Slot) -> Slot:
    return builder.read_variable(handle.name) if (handle := get_handle(variable)) else variable


def write_variable(builder: Scope, variable: Slot, value: Slot) -> Slot:
    """Assign `value` to `variable` and return `variable`, as Assign does. If it is not a handle, return `value`."""
    if handle := get_handle(variable):
        require(not handle.alias or isinstance(handle.alias, Alias), "a branch selects the variable that it assigns")
        builder.write_variable(handle.name, value)
        return variable
    return value


@handles("Variable", "VariableV2")
def parse_variable(
    builder: Scope, *, shape: Shape | None, dtype: DType, container: str = "", shared_name: str = ""
) -> Slot:
    builder.context.has_references = True
    return builder.add(Handle(get_handle_name(builder, container, shared_name), is_reference=True))


@handles("VarHandleOp")
def parse_var_handle_op(
    builder: Scope,
    *,
    dtype: DType,
    shape: Shape | None,
    container: str = "",
    shared_name: str = "",
    debug_name: str = "",
    allowed_devices: tuple[str, ...] = (),
) -> Slot:
    return builder.add(Handle(get_handle_name(builder, container, shared_name)))


@handles("ReadVariableOp")
def parse_read_variable_op(builder: Scope, resource: Slot, *, dtype: DType) -> Slot:
    value = read_variable(builder, resource)
    if value.info.dtype != dtype:
        raise Error(f"it reads {dtype}, but the variable holds {value.info.dtype}")
    return value


@handles("ResourceGather")
def parse_resource_gather(
    builder: Scope, resource: Slot, indices: Slot, *, dtype: DType, batch_dims: int = 0, validate_indices: bool = True
) -> Slot:
    return builder.add(Gather(batch_dims, batch_dims), parse_read_variable_op(builder, resource, dtype=dtype), indices)


@handles("IsVariableInitialized", "VarIsInitializedOp")
def parse_is_variable_initialized(builder: Scope, variable: Slot) -> Slot:
    handle, resources = get_handle(variable), builder.context.resources
    if handle is None or builder.is_assigned(handle.name) or resources.has_value(handle.name):
        return builder.constant(True)
    resources.found_uninitialized.add(handle.name)
    return builder.constant(False)


@handles("Assign")
def parse_assign(
    builder: Scope, ref: Slot, value: Slot, *, validate_shape: bool = True, use_locking: bool = True
) -> Slot:
    handle = get_handle(ref)
    if validate_shape and handle and builder.context.resources.has_value(handle.name):
        value = builder.add(EnsureShape(builder.read_variable(handle.name).info.shape), value)
    if handle and not validate_shape:
        builder.context.resized_variables.add(handle.name)
    return write_variable(builder, ref, value)


@handles("AssignVariableOp")
def parse_assign_variable_op(builder: Scope, resource: Slot, value: Slot, *, validate_shape: bool = False) -> None:
    parse_assign(builder, resource, value, validate_shape=validate_shape)


def parse_assign_update(function: str, builder: Scope, ref: Slot, value: Slot, *, use_locking: bool = False) -> Slot:
    current_value = read_variable(builder, ref)
    value = builder.add(CheckSameShape(), value, current_value)
    return write_variable(builder, ref, builder.apply(function, current_value, value))


def parse_assign_update_variable_op(function: str, builder: Scope, resource: Slot, value: Slot) -> None:
    parse_assign_update(function, builder, resource, value)


for _name, _function in (("AssignAdd", "add"), ("AssignSub", "subtract")):
    handles(_name)(partial(parse_assign_update, _function))
    handles(f"{_name}VariableOp")(partial(parse_assign_update_variable_op, _function))
