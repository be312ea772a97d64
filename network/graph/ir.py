"""The core IR types: a Network of immutable Layers, connected by Slots."""

from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from enum import Enum, auto
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Protocol

from ..support.errors import Error, LimitError, NodeError
from .printer import Printer
from .tensor_info import TensorInfo

type FastPath = Callable[[Mapping[str, Any]], dict[str, Any] | None]
"""Runs a program with minimal Python overhead. Returns None if the feeds differ in type from the previous run's."""
type ShapeMatcher = Callable[[Sequence[Any]], tuple[int, ...] | None]
"""Returns the values of a template's symbols for the shapes of these inputs, or None if they need another program."""
type Compiler = Callable[[Network], Program]


class Program(Protocol):
    """A compiled network."""

    def __call__(self, *inputs: Any) -> Sequence[Any]:
        """Take the inputs by position, and return the outputs in order."""

    def get_allocations(self) -> Mapping[Hashable, int]:
        """Return the bytes of each allocation that the program keeps alive. A shared one has the same key in all."""

    def create_fast_path(
        self,
        inputs: Sequence[str],
        outputs: Sequence[str],
        flags: Mapping[str, Any],
        match_shapes: ShapeMatcher | None = None,
    ) -> FastPath | None:
        """Return the fast path for feeds and results of these names, if the program has one."""
        return None


class RoundingEffect(Enum):
    """What an op does to a rounding error in its inputs."""

    MASKS = auto()
    """The op ignores it, or has rounding errors of the same order, as long sums and approximations do."""
    PROPAGATES = auto()
    """The output has an error of the same order."""
    AMPLIFIES = auto()
    """The output may change by much more, as that of a floor or a comparison does."""


class Descriptor:
    """An op and its attributes. Each subclass is a frozen dataclass, whose fields are saved, printed and hashed.

    A field must be a plain hashable value: None, bool, int, float, str, bytes, a dtype, a TensorInfo, a Network, or a
    tuple of these. Pass arrays as constant inputs.
    """

    __dataclass_fields__: ClassVar[dict[str, Any]]

    is_foldable: ClassVar[bool] = True
    """Whether a pure layer with constant inputs may be evaluated at build time."""
    allocates_output: ClassVar[bool] = False
    """Whether `evaluate` returns a new, unaliased array, which a single consumer may overwrite."""
    specializes_on_scalars: ClassVar[bool] = False
    """Whether a Model specializes on the value of a scalar fed directly to this layer, such as a sample rate."""
    data_movement_inputs: ClassVar[slice | None] = None
    """For a layer that only rearranges elements, the inputs that supply them. `evaluate` must then accept object
    arrays, which propagate partially known shape vectors."""
    batchable_inputs: ClassVar[slice] = slice(0)
    """The inputs whose axis 0 may be a batch of independent examples. The other inputs are parameters."""
    takes_output_shape: ClassVar[bool] = False
    """Whether the last input is the shape of the output, and may therefore contain the batch size."""
    size_inputs: ClassVar[slice] = slice(0)
    """The inputs that hold output sizes and justify compiling a kernel for each value, even a data-dependent one."""
    accepts_integer_data: ClassVar[bool] = False
    """Whether the shapes of the inputs and the values of `size_inputs` normally determine the output shape even if
    some inputs are integers. Otherwise, an integer input is assumed to hold sizes."""
    is_compute_intensive: ClassVar[bool] = False
    """Whether the op is expensive enough to justify compiling a kernel for each input shape at run time."""

    @property
    def networks(self) -> tuple[Network, ...]:
        """The layer's subgraphs: branches, or a loop's condition and body."""
        return ()

    @property
    def is_random(self) -> bool:
        """Whether the layer, or one in its `networks`, uses the running Model's random generator."""
        return any(network.is_random for network in self.networks)

    @property
    def is_pure(self) -> bool:
        """Whether the outputs depend only on the inputs, so that equal layers may be merged."""
        return not self.is_random

    @property
    def has_effect(self) -> bool:
        """Whether the layer has a side effect, and runs even if its outputs are unused."""
        return any(network.has_effect for network in self.networks)

    @property
    def rounding_effect(self) -> RoundingEffect:
        """The effect of a rounding error in the inputs. It determines where passes may reassociate arithmetic."""
        return RoundingEffect.PROPAGATES if self.data_movement_inputs else RoundingEffect.AMPLIFIES

    def get_exact_inputs(self, inputs: Sequence[Slot]) -> slice | None:
        """Return the `inputs` whose rounding errors are amplified, as exceptions to `rounding_effect`."""
        return None

    def mixes_rows(self, batched_indices: Sequence[int], inputs: Sequence[TensorInfo]) -> bool:
        """Return whether one example can affect another's result, if the `inputs` at `batched_indices` are batched.

        Those are among `batchable_inputs`, and the caller has checked that axis 0 of the output scales with the batch.
        """
        return False

    def infer(self, *inputs: Any, **_: Any) -> TensorInfo | Sequence[TensorInfo]:
        """Return the output TensorInfos for those of `inputs`. Raise Error if `inputs` violate the op's constraints.

        This is called with the final shapes before `evaluate` or a kernel runs, so those need not validate shapes.
        """
        raise NotImplementedError

    def evaluate(self, *inputs: Any, **_: Any) -> Any:
        """Return the output array, or a tuple or list of them. It may be a view of an input; never modify `inputs`."""
        raise NotImplementedError

    def evaluate_sizes(self, *inputs: Any, **_: Any) -> Any:
        """Return the output for object arrays that hold symbolic sizes, or None if the op has no such rule."""
        return None

    def simplify(self, *inputs: Any, **_: Any) -> Slot | Sequence[Slot] | None:
        """Return replacement outputs, or None. Called as `simplify(builder, *slots)` when the layer is added."""
        return None

    def prepare(self, compile: Compiler) -> Callable[..., Any]:
        """Return the function that evaluates the layer. Control-flow ops `compile` their subgraphs here."""
        return self.evaluate

    def count_flops(self, output: TensorInfo, *inputs: TensorInfo) -> int:
        """Return the floating-point operations of one evaluation on static shapes. A multiply-add counts as two."""
        return 0

    def print_layer(self, printer: Printer, layer: Layer) -> None:
        """Print `layer` with the descriptor's fields as attributes, and its subgraphs indented below it."""
        attributes, subgraphs = {}, {}
        for name in [entry.name for entry in fields(self)]:
            value = getattr(self, name)
            if isinstance(value, Network):
                subgraphs[name] = value
            elif isinstance(value, tuple) and value and isinstance(value[0], Network):
                subgraphs |= {f"{name}[{index}]": network for index, network in enumerate(value)}
            else:
                attributes[name] = value
        printer.print_operation(layer.origin.name, layer.outputs, type(self).__name__, layer.inputs, **attributes)
        for label, network in subgraphs.items():
            printer.print_subgraph(label, str(network))


class Origin(NamedTuple):
    """The node of the source model that a layer comes from."""

    name: str
    op: str

    def annotate_error(self, error: Exception) -> Error:
        """Return `error` with this node's name. The result is always a new exception, so `error` can be its cause."""
        if isinstance(error, NodeError):
            return type(error)(*error.args)
        reason = "there is not enough memory" if isinstance(error, MemoryError) else str(error) or repr(error)
        error_type = _NodeLimitError if isinstance(error, LimitError) else NodeError
        return error_type(f"{self.op} node {self.name!r}: {reason}" if self.name else f"{self.op}: {reason}")


class _NodeLimitError(NodeError, LimitError):
    pass


@dataclass(frozen=True, eq=False, slots=True, repr=False)
class Layer:
    descriptor: Descriptor
    inputs: tuple[Slot, ...]
    infos: tuple[TensorInfo, ...]
    origin: Origin

    @property
    def outputs(self) -> tuple[Slot, ...]:
        return tuple([Slot(self, index) for index in range(len(self.infos))])

    @property
    def output(self) -> Slot:
        return Slot(self, 0)

    @property
    def is_static(self) -> bool:
        return all(info.is_static for info in self.infos) and all(slot.info.is_static for slot in self.inputs)

    @property
    def flop_count(self) -> int:
        if not (self.infos and self.is_static):
            return 0
        return self.descriptor.count_flops(self.infos[0], *(slot.info for slot in self.inputs))

    def __repr__(self) -> str:
        return f"<{type(self.descriptor).__name__} layer {self.origin.name!r}>"


@dataclass(frozen=True, slots=True)
class Slot:
    """One output of a layer."""

    layer: Layer
    index: int

    @property
    def info(self) -> TensorInfo:
        return self.layer.infos[self.index]


@dataclass(frozen=True, eq=False, repr=False)
class Network:
    """Created by a Builder. A subgraph's arguments and results are in the order of `inputs` and `outputs`."""

    inputs: Mapping[str, Slot]
    outputs: Mapping[str, Slot]
    layers: tuple[Layer, ...]
    """In topological order."""
    state: tuple[str, ...] = ()
    """Variables. Each names an input, whose default is the initial value, and the output that feeds the next run."""
    aliases: Mapping[str, str] = field(default_factory=dict)
    """Input names by alias."""
    output_order: tuple[str, ...] = ()
    """The output names that a positional call returns, if some are repeated."""
    seed: int | None = None
    unordered_inputs: tuple[tuple[str, ...], ...] = ()
    """Groups of inputs whose relative order the source model does not record."""

    @cached_property
    def has_effect(self) -> bool:
        return any(layer.descriptor.has_effect for layer in self.layers)

    @cached_property
    def is_random(self) -> bool:
        return any(layer.descriptor.is_random for layer in self.layers)

    @cached_property
    def specialized_scalar_inputs(self) -> frozenset[str]:
        """The names of the inputs that are used by a layer with `specializes_on_scalars`."""
        slots = {slot for layer in self.layers if layer.descriptor.specializes_on_scalars for slot in layer.inputs}
        return frozenset(name for name, slot in self.inputs.items() if slot in slots)

    def count_uses(self) -> Counter[Slot]:
        """Return the use count of each slot. A network output counts as a use."""
        counts = Counter(slot for layer in self.layers for slot in layer.inputs)
        counts.update(self.outputs.values())
        return counts

    def __str__(self) -> str:
        printer = Printer()
        for layer in self.layers:
            layer.descriptor.print_layer(printer, layer)
        printer.print_return(self.outputs)
        return "\n".join(printer.lines)

    def __repr__(self) -> str:
        return f"<Network of {len(self.layers)} layers, {list(self.inputs)} -> {list(self.outputs)}>"
