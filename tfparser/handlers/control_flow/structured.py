"""Function calls, branches and loops."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from ...formats.nodes import FunctionReference
from ...importer.control_flow.structured import add_branches, add_loop
from ...importer.conversion import inline_call
from ...importer.registry import handles
from ...importer.scope import Scope, Value
from ...network.graph.dtypes import BOOL
from ...network.graph.ir import Slot
from ...network.graph.tensor_info import Shape, are_shapes_compatible
from ...network.layers.builder import Builder
from ...network.layers.control_flow.structured import Case, If
from ...network.layers.math.broadcasting import ToBool
from ...network.support.errors import Error, LimitError, require
from ...network.support.limits import check_limit

Shapes = tuple[Shape | None, ...]


@handles("PartitionedCall", "StatefulPartitionedCall")
def parse_partitioned_call(
    builder: Scope,
    *arguments: Slot,
    f: FunctionReference,
    config: str = "",
    config_proto: str = "",
    executor_type: str = "",
) -> Any:
    return inline_call(builder, f.name, arguments)


@handles("If", "StatelessIf")
def parse_if(
    builder: Scope,
    cond: Slot,
    *arguments: Slot,
    then_branch: FunctionReference,
    else_branch: FunctionReference,
    output_shapes: Shapes = (),
) -> Any:
    return _add_conditional(builder, If, builder.add(ToBool(), cond), (else_branch, then_branch), arguments)


@handles("Case", "StatelessCase")
def parse_case(
    builder: Scope, index: Slot, *arguments: Slot, branches: tuple[FunctionReference, ...], output_shapes: Shapes = ()
) -> Any:
    require(branches, "it has no branches")
    return _add_conditional(builder, Case, index, branches, arguments)


def _add_conditional(
    builder: Scope,
    descriptor_type: type[Case],
    selector: Slot,
    functions: Sequence[FunctionReference],
    arguments: Sequence[Slot],
) -> list[Value]:
    if selector.info.value is not None:
        branch_index = descriptor_type.select_branch(selector.info.value, len(functions))
        return inline_call(builder, functions[branch_index].name, arguments)
    branch_scopes = [builder.create_child_scope() for _ in functions]
    results: list[Sequence[Value] | Error] = []
    for branch_scope, function in zip(branch_scopes, functions):
        try:
            results.append(inline_call(branch_scope, function.name, list(map(branch_scope.capture, arguments))))
        except LimitError:
            raise
        except Error as error:
            results.append(error)
    return add_branches(builder, descriptor_type, selector, branch_scopes, results)


@handles("While", "StatelessWhile")
def parse_while(
    builder: Scope,
    *values: Slot,
    cond: FunctionReference,
    body: FunctionReference,
    output_shapes: Shapes = (),
    parallel_iterations: int = 10,
) -> Any:
    def inline_function(function: FunctionReference, scope: Scope, arguments: Sequence[Value]) -> list[Value]:
        return inline_call(scope, function.name, arguments)

    invariants = builder.context.library.get_body(body.name).find_invariants()
    add_condition, add_body = partial(inline_function, cond), partial(inline_function, body)
    return add_loop(builder, body.name, values, invariants, condition=add_condition, body=add_body)


# In control flow v1, the edges between these ops define the structure, and `importer.control_flow` recovers it.
# The handlers only validate and forward their inputs.


@handles("Switch", "RefSwitch", outputs=("output_false", "output_true"))
def parse_switch(builder: Builder, data: Slot, pred: Slot) -> list[Slot]:
    if pred.info.dtype != BOOL or not are_shapes_compatible(pred.info.shape, ()):
        raise Error(f"its predicate must be a boolean scalar, but is {pred.info}")
    return [data, data]


@handles("_SwitchN")
def parse_switch_n(builder: Builder, data: Slot, output_index: Slot, *, num_outs: int) -> list[Slot]:
    if output_index.info.dtype.kind != "i" or not are_shapes_compatible(output_index.info.shape, ()):
        raise Error(f"its index must be an integer scalar, but is {output_index.info}")
    check_limit("nodes", num_outs * 100, f"a Switch with {num_outs} outputs")
    return [data] * num_outs


@handles("Merge", "RefMerge", outputs=("output", "value_index"))
def parse_merge(builder: Builder, first: Slot, *others: Slot) -> list[Slot]:
    """Return the first input, for a Merge whose inputs are all live."""
    return [first, builder.constant(0, "int32")]


@handles("Enter", "RefEnter")
def parse_enter(
    builder: Builder, data: Slot, *, frame_name: str, is_constant: bool = False, parallel_iterations: int = 10
) -> Slot:
    """Always raise: the importer binds the Enter nodes of a loop itself, without calling this handler."""
    raise Error("a tensor inside a loop is needed outside it, other than through one of the loop's Exit nodes")


@handles("Exit", "RefExit", "NextIteration", "RefNextIteration", "LoopCond")
def parse_loop_passthrough(builder: Builder, data: Slot) -> Slot:
    return data
