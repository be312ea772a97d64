"""Tensors that share the buffer of a reference variable, and so show the updates made before they are consumed.

TensorFlow updates a reference variable in place, and some of its kernels return their input's buffer without a copy.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from ..formats.nodes import Node
from ..network.graph.dtypes import INT32, INT64
from ..network.graph.ir import Origin, Slot
from ..network.graph.source_ops import ShapeOf
from ..network.graph.tensor_info import TensorInfo
from ..network.layers.control_flow.structured import If
from ..network.layers.tensor.shapes import Reshape, Squeeze
from .control_flow.structured import add_branches
from .scope import Handle, Scope, Value, get_handle, unwrap_values

_IDENTITY_OPS = frozenset(
    ("Identity", "IdentityN", "StopGradient", "PreventGradient", "Print", "CheckNumerics", "CheckNumericsV2")
) | {"NextIteration", "Exit"}
_VIEW_OPS = frozenset(("Reshape", "Squeeze", "ExpandDims", "Bitcast", "EnsureShape"))
_REDUCTION_OPS = ("Sum", "Mean", "Prod", "Min", "Max", "All", "Any")
_SAME_SIZE_OPS = frozenset(("Tile", "Pad", "PadV2", "MirrorPad", "BroadcastTo", *_REDUCTION_OPS))
"""Ops that skip the copy if the output has as many elements as the input."""
_SLICE_OPS = frozenset(("Slice", "StridedSlice", "Split", "SplitV", "Unpack"))
_ALIGNMENT_BYTES = 64
"""A slice along axis 0 shares its input's buffer if its offset is a multiple of this."""


@dataclass(eq=False)
class Alias:
    """A node output that is a view of `source`. The slots belong to `scope`, and hold the values at its creation."""

    scope: Scope
    source: Handle
    input: Slot
    output: Slot
    apply_view: Callable[[Scope, Slot], Slot]
    is_reshape: bool
    """The view has all the elements of `source`, with their dtype."""

    def read_value(self, scope: Scope) -> Slot:
        """Return the view of the buffer's current contents."""
        current, original = scope.dereference(self.source), scope.resolve_slot(self.scope, self.input)
        if current == original:
            return scope.resolve_slot(self.scope, self.output)
        if self.source.alias is None and self.source.name in scope.context.resized_variables:
            current = _select_buffer(scope, scope.constant(True), current, original)
        return self.apply_view(scope, current)


@dataclass(eq=False)
class MergedAlias:
    """A Merge output or loop-carried value: a reshape of `source` if `condition` is true, or else `otherwise`."""

    scope: Scope
    source: Handle
    input: Slot
    condition: Slot
    otherwise: Slot

    def read_value(self, scope: Scope) -> Slot:
        current = scope.dereference(self.source)
        (otherwise,) = unwrap_values([scope.resolve_value(scope.resolve_slot(self.scope, self.otherwise))])
        if current == scope.resolve_slot(self.scope, self.input):
            return otherwise
        return _select_buffer(scope, scope.resolve_slot(self.scope, self.condition), current, otherwise)


def find_sources(scope: Scope, value: Value | None) -> dict[Handle, Slot]:
    """Return each reference that `value` may be a reshape of, with the condition under which it is."""
    handle = get_handle(value) if value else None
    if handle is None or not handle.is_reference:
        return {}
    while isinstance(handle.alias, Alias) and handle.alias.is_reshape:
        handle = handle.alias.source
    if not isinstance(alias := handle.alias, MergedAlias):
        return {handle: scope.constant(True)}
    return find_sources(scope, alias.otherwise) | {alias.source: scope.resolve_slot(alias.scope, alias.condition)}


class LoopAliases:
    """Tracks whether the carried values of a loop still alias references, in one extra carried flag per pair."""

    def __init__(self, scope: Scope, initial_values: Mapping[int, Value]) -> None:
        self._pairs = [
            (index, source)
            for index, value in initial_values.items()
            for source in find_sources(scope, value)
            if scope.is_assigned(source.name)
        ]

    def get_flags(self, scope: Scope, values: Sequence[Value]) -> list[Value]:
        return [
            find_sources(scope, values[index]).get(source) or scope.constant(False) for index, source in self._pairs
        ]

    def apply_flags(self, scope: Scope, values_and_flags: Sequence[Value]) -> list[Value]:
        """Return the values, as aliases under the conditions in the trailing flags."""
        count = len(values_and_flags) - len(self._pairs)
        values = list(values_and_flags[:count])
        for (index, source), flag in zip(self._pairs, values_and_flags[count:]):
            if isinstance(value := values[index], Slot) and isinstance(flag, Slot):
                alias = MergedAlias(scope, source, scope.dereference(source), flag, value)
                values[index] = scope.add(replace(source, alias=alias))
        return values


def create_aliases(
    scope: Scope,
    node: Node,
    references: Sequence[Handle | None],
    inputs: Sequence[Slot],
    outputs: Sequence[Value],
    handler: Callable[[Scope, Node, Sequence[Slot]], Sequence[Slot]],
) -> list[Value]:
    """Return `outputs`, with a handle for each that shares its buffer with an input in `references`."""

    def create_alias(output_index: int, output: Value) -> Value:
        input_index = {"IdentityN": output_index, "Split": 1}.get(node.op, 0)
        source = references[input_index]
        if not (
            source and isinstance(output, Slot) and _is_buffer_shared(node, inputs, inputs[input_index].info, output)
        ):
            return output

        def apply_view(view_scope: Scope, value: Slot) -> Slot:
            if node.op in _IDENTITY_OPS:
                return value
            operands = [
                value if index == input_index else view_scope.resolve_slot(scope, slot)
                for index, slot in enumerate(inputs)
            ]
            return handler(view_scope, node, operands)[output_index]

        is_reshape = node.op != "Bitcast" and node.op not in _SLICE_OPS
        alias = Alias(scope, source, inputs[input_index], output, apply_view, is_reshape)
        with scope.use_origin(Origin(node.name, node.op)):
            return scope.add(replace(source, alias=alias))

    return [create_alias(index, output) for index, output in enumerate(outputs)]


def _is_buffer_shared(node: Node, inputs: Sequence[Slot], source: TensorInfo, output: Slot) -> bool:
    if node.op in _IDENTITY_OPS or node.op in _VIEW_OPS:
        return True
    if node.op in ("AddN", "Pack"):
        return len(inputs) == 1
    if node.op == "Cast":
        return source.dtype == output.info.dtype
    if not (source.is_static and output.info.is_static):
        return False
    if node.op == "Transpose" and (permutation := inputs[1].info.value) is not None:
        axes = [axis for axis in permutation.tolist() if source.sizes[axis] != 1]
        return axes == sorted(axes)
    if node.op in _SLICE_OPS:
        return _is_shared_slice(node, inputs, source, output.info)
    return node.op in _SAME_SIZE_OPS and source.size == output.info.size


def _is_shared_slice(node: Node, inputs: Sequence[Slot], source: TensorInfo, output: TensorInfo) -> bool:
    """Return whether `output` is all of `source`, or an aligned range of its rows."""
    if node.op == "StridedSlice" and ((strides := inputs[3].info.value) is None or (strides != 1).any()):
        return False
    if source.size == output.size:
        return True
    if not output.nbytes:
        return False
    row_count, *row_shape = source.sizes
    if not row_shape:
        begin = inputs[1].info.value if node.op.endswith("Slice") else None
        if begin is None or begin.size != 1:
            return False
        offset = begin.item() % row_count * source.dtype.itemsize
        return not (offset % _ALIGNMENT_BYTES or output.nbytes % _ALIGNMENT_BYTES)
    drops_inner_axis = node.attrs.get("shrink_axis_mask", 0) > 1 or node.attrs.get("axis", 0) % len(source.sizes)
    has_whole_rows = not drops_inner_axis and list(output.sizes[-len(row_shape) :]) == row_shape
    return has_whole_rows and source.nbytes // row_count % _ALIGNMENT_BYTES == 0


def _add_element_count(scope: Scope, x: Slot) -> Slot:
    flattened = scope.add(Reshape(), x, scope.constant([-1], INT64))
    return scope.add(Squeeze((0,)), scope.add(ShapeOf(INT32), flattened))


def _select_buffer(scope: Scope, condition: Slot, current: Slot, original: Slot) -> Slot:
    """Return `current` in the shape of `original` if `condition` is true and they share a buffer, or else `original`.

    Assign reuses the variable's buffer only for a value with the same element count.
    """
    sizes = [_add_element_count(scope, slot) for slot in (original, current)]
    is_shared = scope.apply("and", condition, scope.apply("equal", *sizes))
    if is_shared.info.value is not None and not is_shared.info.value:
        return original
    separate, shared = scope.create_child_scope(), scope.create_child_scope()
    reshaped = shared.add(Reshape(), shared.capture(current), shared.add(ShapeOf(INT32), shared.capture(original)))
    return unwrap_values(
        add_branches(scope, If, is_shared, [separate, shared], [[separate.capture(original)], [reshaped]])
    )[0]
