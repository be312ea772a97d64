"""Builds a network, with shape inference, constant folding and common subexpression elimination as layers are added."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ..support.errors import Error
from ..support.limits import get_current_limits
from .constant_folding import fold_constants, propagate_partial_values
from .dtypes import INT64, STRING, Array
from .ir import Descriptor, Layer, Network, Origin, Slot
from .source_ops import SOURCE_OPS, Constant, Input, SymbolicConstant
from .symbolic import get_active_binding, is_symbolic
from .tensor_info import Size, TensorInfo

type Operand = Slot | ArrayLike
"""A slot, or a value to convert to a constant."""
type Substitution = Callable[[Layer, Sequence[Slot]], Sequence[Slot] | None]
"""Given a layer and the copies of its inputs, returns replacements for its outputs, or None to copy the layer."""


class GraphBuilder:
    """The part of `Builder` that depends on no op other than Input and Constant."""

    def __init__(self) -> None:
        self.origin: Origin | None = None
        """Assigned to the layers that are added, and named in their errors."""
        self._inputs: dict[str, Slot] = {}
        self._layers: dict[Layer, None] = {}
        self._subexpressions: dict[tuple[Descriptor, tuple[Slot, ...]], tuple[Slot, ...]] = {}
        self._folding_growth_bytes = 0

    def input(
        self, name: str, shape: Iterable[Size] | None, dtype: DTypeLike = np.float32, default: Operand | None = None
    ) -> Slot:
        return self.add_input(name, TensorInfo(shape, dtype), default)

    def add_input(self, name: str, info: TensorInfo, default: Operand | None = None) -> Slot:
        defaults = () if default is None else (self.to_slot(default, info.dtype),)
        return self.add(Input(name, info.without_value()), *defaults)

    def constant(self, value: ArrayLike, dtype: DTypeLike | None = None) -> Slot:
        """Add a constant. `value` is copied, unless it is a read-only array. It may hold symbolic sizes."""
        if get_active_binding().values:
            elements = np.asarray(value, None if isinstance(value, np.ndarray) else object)
            if elements.dtype == object and is_symbolic(*elements.flat):
                return self._add_known(TensorInfo.from_elements(elements.flat, elements.shape, dtype or INT64))
        array = np.asarray(value, dtype)
        if array.dtype.kind in "SU":
            array = np.asarray(np.strings.encode(array) if array.dtype.kind == "U" else array).astype(STRING)
        return self.add(Constant.from_array(array.copy() if array is value and array.flags.writeable else array))

    def to_slot(self, operand: Operand, dtype: DTypeLike | None = None) -> Slot:
        return operand if isinstance(operand, Slot) else self.constant(operand, dtype)

    def read_const(self, slot: Slot, argument_name: str = "this input") -> Array:
        """Return the value of `slot`. Raise an Error that names `argument_name` if it is not a constant."""
        if slot.info.value is None:
            raise Error(f"{argument_name} must be a constant, but is computed by {slot.layer.origin.name!r}")
        return slot.info.value

    def add(self, descriptor: Descriptor, *inputs: Operand) -> Slot:
        """Add a layer that has one output."""
        (output,) = self.add_all(descriptor, *inputs)
        return output

    def add_all(self, descriptor: Descriptor, *inputs: Operand) -> tuple[Slot, ...]:
        """Add a layer with any number of outputs."""
        slots = tuple([self.to_slot(operand) for operand in inputs])
        origin = self.origin or Origin("", type(descriptor).__name__)
        try:
            if not descriptor.is_pure:
                return self._create_or_fold_layer(descriptor, slots, origin)
            key = (descriptor, slots)
            if (outputs := self._subexpressions.get(key)) is None:
                outputs = self._subexpressions[key] = self._create_or_fold_layer(descriptor, slots, origin)
            return outputs
        except Exception as error:
            raise origin.annotate_error(error) from error

    @contextmanager
    def use_origin(self, origin: Origin) -> Iterator[None]:
        """Assign `origin` to the layers that are added in the `with` block."""
        previous_origin, self.origin = self.origin, origin
        try:
            yield
        finally:
            self.origin = previous_origin

    def copy_layer(self, layer: Layer, inputs: Sequence[Slot]) -> tuple[Slot, ...]:
        """Add `layer` of another network on `inputs`. If those are its own inputs, both networks share the layer."""
        descriptor = layer.descriptor
        if tuple(inputs) != layer.inputs or not (descriptor.is_pure or isinstance(descriptor, Input)):
            with self.use_origin(layer.origin):
                return self.add_all(descriptor, *inputs)
        outputs = self._subexpressions.get(key := (descriptor, layer.inputs))
        if outputs is None:
            outputs = self._subexpressions[key] = self._append_layer(layer)
        return outputs

    def inline(
        self, network: Network, inputs: Mapping[str, Slot] | Sequence[Slot], substitute: Substitution | None = None
    ) -> dict[str, Slot]:
        """Copy `network` with its inputs bound to `inputs`, and return its outputs.

        An unbound input becomes an input of this builder. Layers added by `substitute` inherit the origin.
        """
        bindings = inputs if isinstance(inputs, Mapping) else dict(zip(network.inputs, inputs, strict=True))
        copies: dict[Layer, Sequence[Slot]] = {network.inputs[name].layer: (slot,) for name, slot in bindings.items()}
        for layer in network.layers:
            if layer in copies:
                continue
            operands = [copies[slot.layer][slot.index] for slot in layer.inputs]
            replacements = None
            if substitute:
                with self.use_origin(layer.origin):
                    replacements = substitute(layer, operands)
            copies[layer] = self.copy_layer(layer, operands) if replacements is None else replacements
        return {name: copies[slot.layer][slot.index] for name, slot in network.outputs.items()}

    def build(
        self, outputs: Mapping[str, Slot] | Sequence[Slot], like: Network | None = None, **fields: Any
    ) -> Network:
        """Return the network of all inputs, and of the layers that `outputs` or a side effect depend on.

        Its other fields come from `fields`, and then from `like`.
        """
        if not isinstance(outputs, Mapping):
            outputs = {str(index): slot for index, slot in enumerate(outputs)}
        live_layers = {slot.layer for slot in (*outputs.values(), *self._inputs.values())}
        for layer in reversed(self._layers):
            if layer in live_layers or layer.descriptor.has_effect:
                live_layers.add(layer)
                live_layers.update([slot.layer for slot in layer.inputs])
        layers = tuple([layer for layer in self._layers if layer in live_layers])
        if len(layers) < len(live_layers):
            raise Error("a slot of another Builder was used")
        if like is None:
            return Network(dict(self._inputs), dict(outputs), layers, **fields)
        inputs = {name: self._inputs[name] for name in like.inputs if name in self._inputs} | self._inputs
        return replace(like, inputs=inputs, outputs=dict(outputs), layers=layers, **fields)

    def _create_or_fold_layer(
        self, descriptor: Descriptor, inputs: tuple[Slot, ...], origin: Origin
    ) -> tuple[Slot, ...]:
        input_infos = [slot.info for slot in inputs]
        inferred = descriptor.infer(*input_infos)
        infos = (inferred,) if isinstance(inferred, TensorInfo) else tuple(inferred)
        if isinstance(descriptor, SOURCE_OPS):
            return self._append_layer(Layer(descriptor, inputs, infos, origin))
        may_fold = self._folding_growth_bytes < get_current_limits().tensor_bytes // 8
        if may_fold and (constants := fold_constants(descriptor, inputs, infos)):
            output_bytes = sum(constant.value.nbytes for constant in constants)
            self._folding_growth_bytes += max(0, output_bytes - 4 * sum(info.nbytes for info in input_infos))
            return tuple([self.add(constant) for constant in constants])
        # `infer` may return an input's TensorInfo, whose value is not the output's.
        infos = tuple([info.without_value() if any(info is x for x in input_infos) else info for info in infos])
        infos = propagate_partial_values(descriptor, input_infos, infos)
        if infos and all(info.is_known for info in infos) and not descriptor.has_effect:
            return tuple(map(self._add_known, infos))
        simplified = descriptor.simplify(self, *inputs)
        if simplified is not None:
            return (simplified,) if isinstance(simplified, Slot) else tuple(simplified)
        return self._append_layer(Layer(descriptor, inputs, infos, origin))

    def _add_known(self, info: TensorInfo) -> Slot:
        """Add the constant that `info` describes in full."""
        if info.value is not None:
            return self.constant(info.value)
        elements = tuple([element for element in info.partial or () if element is not None])
        if info.dtype.kind == "i" and is_symbolic(*elements):
            return self.add(SymbolicConstant(elements, info.sizes, info.dtype))
        return self.constant(np.array(list(map(int, elements)), info.dtype).reshape(info.sizes))

    def _append_layer(self, layer: Layer) -> tuple[Slot, ...]:
        """Append `layer` to the network. Subclasses override this to observe each new layer."""
        if isinstance(layer.descriptor, Input):
            if layer.descriptor.name in self._inputs:
                raise Error(f"there are two inputs named {layer.descriptor.name!r}")
            self._inputs[layer.descriptor.name] = layer.output
        self._layers[layer] = None
        return layer.outputs
