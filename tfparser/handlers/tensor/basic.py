"""Constants, placeholders, and ops that forward or check a value."""

import numpy as np

from ...importer.registry import handles
from ...importer.scope import Scope
from ...network.graph.dtypes import Array, DType
from ...network.graph.ir import Slot
from ...network.graph.tensor_info import Shape, are_shapes_compatible
from ...network.graph.tensor_list import ListInfo
from ...network.layers.builder import Builder
from ...network.layers.control_flow.assertions import Assert, AssertFinite, EnsureShape
from ...network.support.errors import Error, require


@handles("Const")
def parse_const(builder: Builder, *, value: Array) -> Slot:
    require(isinstance(value, np.ndarray), "its value is not a tensor")
    return builder.constant(value)


@handles("Placeholder", "PlaceholderV2")
def parse_placeholder(builder: Builder, *, dtype: DType, shape: Shape | None = None) -> Slot:
    """Always raise: the importer binds the placeholders that are inputs without calling this handler."""
    raise Error("the outputs need its value: add it to inputs= (--input), or fix it with constants= (--set)")


@handles("PlaceholderWithDefault")
def parse_placeholder_with_default(builder: Scope, default: Slot, *, shape: Shape | None = None) -> Slot:
    if builder.origin is None or builder.origin.name not in builder.optional_inputs:
        return default
    name, info = builder.optional_inputs[builder.origin.name]
    return builder.add_input(name, info, default if are_shapes_compatible(default.info.shape, info.shape) else None)


@handles("Identity", "RefIdentity", "StopGradient", "Snapshot", "DeepCopy")
def parse_identity(builder: Builder, x: Slot) -> Slot:
    return x


@handles("PreventGradient")
def parse_prevent_gradient(builder: Builder, x: Slot, *, message: str = "") -> Slot:
    return x


@handles("IdentityN")
def parse_identity_n(builder: Builder, *values: Slot) -> tuple[Slot, ...]:
    return values


@handles("NoOp")
def parse_no_op(builder: Builder) -> None:
    return None


@handles("Print")
def parse_print(
    builder: Builder, x: Slot, *data: Slot, message: str = "", first_n: int = -1, summarize: int = 3
) -> Slot:
    """Forward `x` without printing: a model never writes to a terminal or a file."""
    return x


@handles("PrintV2")
def parse_print_v2(builder: Builder, *text: Slot, output_stream: str = "stderr", end: str = "\n") -> None:
    return None


@handles("Assert")
def parse_assert(builder: Builder, condition: Slot, *data: Slot, summarize: int = 3) -> None:
    builder.add_all(Assert(summarize), condition, *data)


@handles("CheckNumerics", "CheckNumericsV2")
def parse_check_numerics(builder: Builder, x: Slot, *, message: str) -> Slot:
    builder.add_all(AssertFinite(message), x)
    return x


@handles("EnsureShape")
def parse_ensure_shape(builder: Builder, x: Slot, *, shape: Shape | None) -> Slot:
    return x if isinstance(x.info, ListInfo) else builder.add(EnsureShape(shape), x)
