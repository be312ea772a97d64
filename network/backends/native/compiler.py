"""The entry point of the native backend: compiles a network to executables, with the interpreter between them."""

import itertools
import weakref
from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from functools import partial

from ...graph.dtypes import Array
from ...graph.ir import Compiler, Network, Origin, Program
from ...graph.symbolic import StaticSizeRequired
from ...graph.tensor_info import TensorInfo
from ..interpreter import Interpreter
from ..program_cache import ProgramCache
from ..templates import TemplateCache
from .memory.arena import ArenaPool
from .passes.decompose import get_compute_layers
from .passes.partition import Partitioner, PartitionKind
from .passes.tie_analysis import find_tie_sensitive_convolutions
from .runtime.custom_calls import get_native_override
from .runtime.executable import Executable
from .runtime.promotion import PromotingExecutable
from .scheduler.base import Machine


class NativeCompiler:
    """Compiles the programs of one Model."""

    def __init__(self, machine: Machine, programs: ProgramCache) -> None:
        self._machine, self._arena_pool = machine, ArenaPool()
        self._programs: ProgramCache = weakref.proxy(programs)
        """Weak, as cached programs refer to the compiler: a cycle would keep a deleted Model's weights alive."""

    def __call__(
        self, network: Network, allow_dynamic: bool = True, tie_sensitive: frozenset[Origin] = frozenset()
    ) -> Program:
        """`tie_sensitive` holds what was found in an enclosing network, of which `network` is a partition."""
        tie_sensitive |= find_tie_sensitive_convolutions(network)
        partitioner = Partitioner(network, allow_dynamic)
        if partitioner.is_fully_static:
            return self._create_executable(network, tie_sensitive)
        outer_network, subgraphs = partitioner.split_network(get_native_override)
        compile_partition = partial(self, allow_dynamic=False, tie_sensitive=tie_sensitive)
        programs: dict[Network, Program] = {}
        for subgraph, kind, is_size_input in subgraphs:
            if kind is PartitionKind.STATIC:
                # An op without a symbolic rule fixes the sizes of its own partition alone.
                with suppress(StaticSizeRequired):
                    programs[subgraph] = self._create_executable(subgraph, tie_sensitive)
                    continue
                is_size_input = [False] * len(is_size_input)
            programs[subgraph] = DynamicProgram(subgraph, is_size_input, compile_partition, self._programs)
        return Interpreter(outer_network, lambda subgraph: programs.get(subgraph) or self._compile_body(subgraph))

    def _create_executable(self, network: Network, tie_sensitive: frozenset[Origin]) -> Program:
        executable = Executable(network, self._machine, self._arena_pool, tie_sensitive)
        return PromotingExecutable(executable) if executable.is_promotable else executable

    def _compile_body(self, network: Network) -> Program:
        """Compile a branch or a loop's body. If an input's shape varies, as a growing cache's does, use templates."""
        infos = [slot.info for slot in network.inputs.values()]
        descriptors = [layer.descriptor for layer in get_compute_layers(network)]
        if (
            all(type(info) is TensorInfo for info in infos)
            and not all(info.is_static for info in infos)
            and all(descriptor.is_pure or descriptor.has_effect for descriptor in descriptors)
            and any(descriptor.is_compute_intensive for descriptor in descriptors)
        ):
            return DynamicProgram(network, [False] * len(infos), self, self._programs)
        return self(network)


class DynamicProgram(Program):
    """Specializes `network` at run time for its input shapes, and for the values that `is_size_input` marks."""

    def __init__(
        self,
        network: Network,
        is_size_input: Sequence[bool],
        compile: Compiler,
        programs: ProgramCache,
    ) -> None:
        self._names = tuple(network.inputs)
        self._size_names = tuple(itertools.compress(network.inputs, is_size_input))
        self._programs = programs
        # A template for each value of a size input would cost more than it saves.
        self._templates = TemplateCache(network, compile, allow_symbols=not self._size_names)
        self._latest_program: Program | None = None

    def __call__(self, *inputs: Array) -> Sequence[Array]:
        feeds = dict(zip(self._names, inputs))
        static_values = {name: feeds[name].tobytes() for name in self._size_names}
        self._latest_program = program = self._templates.get_program(feeds, static_values, self._programs.get_partition)
        return program(*inputs)

    def get_allocations(self) -> Mapping[Hashable, int]:
        """Return those of the latest program, which therefore stays cached while the enclosing program is in use."""
        return self._latest_program.get_allocations() if self._latest_program else {}
