"""The scope that layers are added to: the network itself, a branch, or a loop's condition or body."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Protocol

from ..formats.nodes import RESOURCE
from ..network.frozen import frozen
from ..network.graph.dtypes import Array, DType
from ..network.graph.ir import Descriptor, Layer, Network, Slot
from ..network.graph.source_ops import Constant
from ..network.graph.tensor_info import TensorInfo
from ..network.layers.subgraph import Closure, SubgraphBuilder
from ..network.support.errors import Error
from ..network.support.limits import check_limit
from .functions import FunctionLibrary
from .grappler import mark_runtime_constant

type Value = Slot | Error
"""A tensor, or the deferred Error of computing it, which is raised only if the tensor is required."""

_LOCAL_PREFIX = "local:"


class BufferView(Protocol):
    """A tensor that shares the buffer of a reference variable."""

    scope: Scope

    def read_value(self, scope: Scope) -> Slot: ...


class ResourceStore(Protocol):
    """The initial values of a model's variables and tables, and its asset files."""

    empty_tables: dict[str, Array]
    found_uninitialized: set[str]

    def has_value(self, variable: str) -> bool: ...

    def get_initial_value(self, variable: str) -> Constant: ...

    def get_asset(self, filename: bytes) -> Path: ...


@frozen
class Handle(Descriptor):
    """Refers to a variable, a table or a TensorArray during conversion. It never appears in the final network."""

    name: str
    is_reference: bool = False
    """A TensorFlow 1 reference variable: every op except an assignment reads its current value."""
    dtypes: tuple[DType, ...] = ()
    """The dtypes of a table's keys and values."""
    alias: BufferView | None = None
    """The view that this handle refers to, or None for the variable itself."""

    is_foldable: ClassVar[bool] = False

    def infer(self) -> TensorInfo:
        return TensorInfo(None, RESOURCE)


def get_handle(value: Value) -> Handle | None:
    return value.layer.descriptor if isinstance(value, Slot) and isinstance(value.layer.descriptor, Handle) else None


@dataclass
class ConversionContext:
    """The state that all scopes of one conversion share."""

    library: FunctionLibrary
    resources: ResourceStore
    has_shape_overrides: bool = False
    """The caller has overridden input shapes, so TensorFlow may not know a dimension that is static here."""
    has_references: bool = False
    loop_states: dict[str, Any] = field(default_factory=dict)
    """The results of earlier conversion attempts, by loop name."""
    dead_node_ids: set[int] = field(default_factory=set)
    """The ids of nodes in branches that are known not to be taken."""
    lowered_functions: set[str] = field(default_factory=set)
    """The branches and loop bodies that TensorFlow inlines and prunes, so that only their control outputs run."""
    resized_variables: set[str] = field(default_factory=set)
    """The variables of assignments that may change the shape."""
    read_tables: set[str] = field(default_factory=set)
    _converted_node_count: int = 0

    def count_nodes(self, node_count: int) -> None:
        self._converted_node_count += node_count
        # A loop may be converted several times before its variables and ranks are known.
        check_limit("nodes", self._converted_node_count // 4, "the graph, with its functions inlined,")


class Scope(SubgraphBuilder):
    """The builder that is passed to handlers. A variable's value is the slot that was last assigned to it."""

    def __init__(self, context: ConversionContext, parent: Scope | None = None) -> None:
        super().__init__()
        self.context = context
        self.parent = parent
        self.depth: int = parent.depth + 1 if parent else 0
        self.variables: dict[str, Slot] = {}
        self._locals: dict[str, Slot] = {}
        """The variables that exist only during one execution of this scope: its TensorArrays."""
        self.optional_inputs: Mapping[str, tuple[str, TensorInfo]] = {}
        """The input's name and info, for each PlaceholderWithDefault that may be fed."""
        self.all_outputs: dict[str, Sequence[Value]] = {}
        """All outputs of each node that produced a requested tensor in the last conversion."""
        self._random_layers_in_closures: set[Layer] = set()
        check_limit("nesting", self.depth, "a branch or loop inside others")

    def create_child_scope(self) -> Scope:
        scope = Scope(self.context, self)
        scope.origin = self.origin
        return scope

    def is_within(self, other: Scope) -> bool:
        scope: Scope | None = self
        while scope and scope.depth > other.depth:
            scope = scope.parent
        return scope is other

    def capture(self, outer: Slot) -> Slot:
        return self.add(handle) if (handle := get_handle(outer)) else super().capture(outer)

    def capture_value(self, outer: Value) -> Value:
        return self.capture(outer) if isinstance(outer, Slot) else outer

    def resolve_slot(self, owner: Scope, slot: Slot) -> Slot:
        """Return `slot`, which belongs to `owner` (this scope or an enclosing one), captured into this scope."""
        return slot if owner is self or not self.parent else self.capture(self.parent.resolve_slot(owner, slot))

    def assume_value(self, outer: Slot, value: Any) -> None:
        """Replace the slot `outer` of the parent scope with the constant `value` inside this scope."""
        self._inner_slots[outer] = self.constant(value, outer.info.dtype)

    def create_local(self, value: Slot) -> Slot:
        """Declare a variable that lives as long as this scope, with the initial `value`, and return its handle."""
        name = f"{_LOCAL_PREFIX}{self.depth}:{len(self._locals)}"
        self._locals[name] = value
        return self.add(Handle(name))

    def is_visible(self, variable: str) -> bool:
        """Return whether `variable` is global, or local to this scope or an enclosing one."""
        if not variable.startswith(_LOCAL_PREFIX) or variable in self._locals:
            return True
        return bool(self.parent and self.parent.is_visible(variable))

    def read_variable(self, variable: str) -> Slot:
        if variable in self._locals:
            return self._locals[variable]
        if variable in self.variables:
            return self.variables[variable]
        if self.parent:
            return self.capture(self.parent.read_variable(variable))
        return mark_runtime_constant(self, self.add(self.context.resources.get_initial_value(variable)))

    def write_variable(self, variable: str, value: Slot) -> Slot:
        (self._locals if variable in self._locals else self.variables)[variable] = value
        return value

    def is_assigned(self, variable: str) -> bool:
        return variable in self.variables or bool(self.parent and self.parent.is_assigned(variable))

    def dereference(self, handle: Handle) -> Slot:
        return handle.alias.read_value(self) if handle.alias else self.read_variable(handle.name)

    def resolve_value(self, value: Value) -> Value:
        """Return the current value of the variable if `value` is a reference, or else `value`."""
        if isinstance(value, Slot) and (handle := get_handle(value)) and handle.is_reference:
            try:
                return self.dereference(handle)
            except Error as error:
                return value.layer.origin.annotate_error(error)
        return value

    def build_closure(self, outputs: Sequence[Slot], *, include_effects: bool = True) -> Closure:
        closure = super().build_closure(outputs, include_effects=include_effects)
        check_no_handles(closure.network)
        for layer in closure.network.layers:
            if layer.descriptor.is_random:
                if layer in self._random_layers_in_closures:
                    raise layer.origin.annotate_error(
                        Error("its random result is shared by branches that cannot run as one")
                    )
                self._random_layers_in_closures.add(layer)
        return closure


def check_no_handles(network: Network) -> None:
    for layer in network.layers:
        if isinstance(layer.descriptor, Handle):
            raise layer.origin.annotate_error(
                Error("a handle is not a tensor: it supports only reads, assignments and lookups")
            )


def unwrap_values(values: Sequence[Value]) -> list[Slot]:
    """Return `values` as Slots; raise the first deferred Error."""
    for value in values:
        if isinstance(value, Error):
            raise value
    return list(values)  # type: ignore[arg-type]
