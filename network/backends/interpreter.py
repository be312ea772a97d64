"""The numpy backend: runs any network by calling each layer's `evaluate`."""

import math
import time
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from ..graph.constant_folding import normalize_results
from ..graph.dtypes import FLOAT32, FLOAT64
from ..graph.ir import Compiler, Layer, Network, Program, Slot
from ..graph.run_context import StepTime, observer
from ..graph.source_ops import Constant, Input
from ..graph.tensor_info import TensorInfo
from ..layers.functions import FUNCTIONS
from ..layers.math.elementwise import Elementwise
from ..layers.nn.convolution import DepthwiseConvolution
from ..passes.analysis.precision import find_sensitive_layers
from ..support.forking import pending_forks, yield_to_fork
from ..support.limits import check_limit, get_current_limits
from .program_cache import measure_network, merge_allocations

_MIN_IN_PLACE_BYTES = 1 << 14


@dataclass(slots=True)
class _Instruction:
    """One layer, with its operands as indices into the list of registers."""

    layer: Layer
    evaluate: Callable[..., Any]
    input_registers: list[int]
    output_registers: range
    needs_runtime_check: bool
    dead_registers: list[int] = field(default_factory=list)
    """The registers whose last use is this instruction."""


class Interpreter(Program):
    """A Program that evaluates the layers in order. `compile` creates the programs of their subgraphs."""

    def __init__(self, network: Network, compile: Compiler | None = None) -> None:
        use_counts = network.count_uses()
        registers = {slot: index for index, slot in enumerate(network.inputs.values())}
        self._input_count = len(registers)
        self._initial_values: list[Any] = [None] * len(registers)
        self._instructions: list[_Instruction] = []
        self._allocations = measure_network(network)
        self._nested_programs: list[Program] = []

        def compile_subgraph(subgraph: Network) -> Program:
            self._nested_programs.append(program := (compile or Interpreter)(subgraph))
            return program

        float64_layers = _find_sensitive_depthwise_layers(network)
        for layer in network.layers:
            descriptor = layer.descriptor
            if isinstance(descriptor, Input):
                continue
            outputs = range(len(self._initial_values), len(self._initial_values) + len(layer.infos))
            registers.update(zip(layer.outputs, outputs))
            if isinstance(descriptor, Constant):
                self._initial_values.append(descriptor.value)
                continue
            self._initial_values += [None] * len(outputs)
            evaluate = _select_ufunc(layer, use_counts) or descriptor.prepare(compile_subgraph)
            if layer in float64_layers:
                evaluate = partial(_evaluate_in_float64, evaluate)
            inputs = [registers[slot] for slot in layer.inputs]
            self._instructions.append(_Instruction(layer, evaluate, inputs, outputs, _needs_runtime_check(layer)))
        self._output_registers = [registers[slot] for slot in network.outputs.values()]
        _mark_dead_registers(self._instructions, self._output_registers)

    def __call__(self, *inputs: Any) -> Sequence[Any]:
        values = self._initial_values.copy()
        values[: self._input_count] = inputs
        observe = observer.get()
        for instruction in self._instructions:
            if pending_forks:
                yield_to_fork()
            layer, outputs = instruction.layer, instruction.output_registers
            arguments = [values[register] for register in instruction.input_registers]
            start_time = time.perf_counter() if observe else 0.0
            try:
                if instruction.needs_runtime_check:
                    _check_arguments(layer, arguments)
                results = instruction.evaluate(*arguments)
                if type(results) is np.ndarray:
                    values[outputs.start] = results
                else:
                    values[outputs.start : outputs.stop] = normalize_results(results)
            except Exception as error:
                raise layer.origin.annotate_error(error) from error
            if observe and not layer.descriptor.networks:
                kernel_name = type(layer.descriptor).__name__
                observe(StepTime((layer,), kernel_name, "numpy", start_time, time.perf_counter() - start_time))
            for register in instruction.dead_registers:
                values[register] = None
        return [values[register] for register in self._output_registers]

    def get_allocations(self) -> Mapping[Hashable, int]:
        return self._allocations | merge_allocations(self._nested_programs)


def _mark_dead_registers(instructions: Sequence[_Instruction], output_registers: Iterable[int]) -> None:
    """Liveness analysis: in reverse order, the first instruction that names a register is its last use."""
    live_registers = set(output_registers)
    for instruction in reversed(instructions):
        operands = {*instruction.input_registers, *instruction.output_registers}
        instruction.dead_registers = list(operands - live_registers)
        live_registers |= operands


def _needs_runtime_check(layer: Layer) -> bool:
    """Return whether `layer` has dynamic shapes, or exceeds the size limit, which is an error only if it runs."""
    if layer.descriptor.networks:
        return False  # The layers of its subgraphs are checked.
    max_bytes = get_current_limits().tensor_bytes
    return not layer.is_static or any(_estimate_bytes(info) > max_bytes for info in layer.infos)


def _check_arguments(layer: Layer, arguments: Sequence[Any]) -> None:
    """Validate `arguments` with the layer's `infer`, and the inferred results against the size limit."""
    if type(layer.descriptor) is Elementwise and len({x.shape for x in arguments if x.ndim}) < 2:
        return  # Without broadcasting, the shapes are valid and the result is no larger than an input.
    inferred = layer.descriptor.infer(*map(TensorInfo.from_value, arguments))
    for info in (inferred,) if isinstance(inferred, TensorInfo) else inferred:
        check_limit("tensor_bytes", _estimate_bytes(info), "the result")


def _estimate_bytes(info: TensorInfo) -> int:
    """Return the size with empty axes counted as 1: a layer may still allocate indices for the other axes."""
    return math.prod(filter(None, info.shape or ())) * info.dtype.itemsize if info.is_static else 0


def _find_sensitive_depthwise_layers(network: Network) -> set[Layer]:
    """Return the depthwise convolutions whose results are quantized.

    numpy has no fused multiply-add, and in float32 its extra rounding would change some quantized values by one.
    """
    layers = {
        layer
        for layer in network.layers
        if isinstance(layer.descriptor, DepthwiseConvolution) and layer.infos[0].dtype == FLOAT32
    }
    return layers and layers & find_sensitive_layers(network)


def _evaluate_in_float64(evaluate: Callable[..., Any], *inputs: Any) -> Any:
    return evaluate(*[x.astype(FLOAT64) for x in inputs]).astype(FLOAT32)


def _select_ufunc(layer: Layer, use_counts: Mapping[Slot, int]) -> Callable[..., Any] | None:
    """Return the ufunc that implements `layer`, if any. It runs in place on a large input that has no other use."""
    if not isinstance(layer.descriptor, Elementwise) or layer.infos[0].dtype not in (FLOAT32, FLOAT64):
        return None
    ufunc = FUNCTIONS[layer.descriptor.function].evaluate
    if not isinstance(ufunc, np.ufunc):
        return None
    if layer.infos[0].nbytes >= _MIN_IN_PLACE_BYTES:
        for index, slot in enumerate(layer.inputs):
            if slot.layer.descriptor.allocates_output and use_counts[slot] == 1 and slot.info == layer.infos[0]:
                return partial(_call_in_place, ufunc, index)
    return ufunc


def _call_in_place(ufunc: np.ufunc, input_index: int, *inputs: Any) -> Any:
    return ufunc(*inputs, out=inputs[input_index])
