"""Builds small networks with their inputs, and runs them entirely on the native backend."""

from dataclasses import replace
from unittest.mock import patch

import numpy as np

from tests.reference import sample_array
from tfparser import Builder
from tfparser.network.backends.interpreter import Interpreter
from tfparser.network.backends.native.codegen import jit
from tfparser.network.backends.native.codegen.kernels.base import Kernel
from tfparser.network.backends.native.lowering.registry import is_native
from tfparser.network.backends.native.memory.arena import ArenaPool
from tfparser.network.backends.native.passes.decompose import get_compute_layers
from tfparser.network.backends.native.runtime.executable import Executable
from tfparser.network.backends.native.scheduler.base import Machine
from tfparser.network.backends.native.target import get_host_target
from tfparser.network.graph import run_context

TILE_CHOICES = {
    name: replace(get_host_target(), lanes=lanes, vector_register_count=registers)
    for name, lanes, registers in [("AVX2", 8, 16), ("AVX-512", 16, 32), ("NEON", 4, 32), ("SSE", 4, 16)]
}
"""LLVM splits vectors that are too wide and spills excess registers, so any CPU can run all of these."""


class FeedingBuilder(Builder):
    """A Builder that keeps a value for each input."""

    def __init__(self, rng):
        super().__init__()
        self.rng, self.values = rng, []

    def add_feed(self, value):
        self.values.append(np.asarray(value))
        return self.input(f"x{len(self.values)}", self.values[-1].shape, self.values[-1].dtype)

    def add_random_input(self, *shape, dtype=np.float32):
        return self.add_feed(sample_array(self.rng, shape, dtype))

    def add_random_weights(self, *shape):
        """Scale the weights so that a sum over all axes but the last has a magnitude near 1."""
        return self.constant(sample_array(self.rng, shape) / np.float32(np.prod(shape[:-1]) ** 0.5))


def build_test_network(build, rng, *arguments):
    """Return the network with the output or outputs of `build(builder, *arguments)`, and its input values."""
    builder = FeedingBuilder(rng)
    outputs = build(builder, *arguments)
    network = builder.build(outputs if isinstance(outputs, (list, tuple)) else [outputs])
    assert [layer for layer in get_compute_layers(network) if not is_native(layer)] == []
    return network, builder.values


def run_numpy(network, inputs):
    with np.errstate(all="ignore"):
        return Interpreter(network)(*inputs)


def run_native(network, inputs, target=None, threads=1):
    """Return the results and the profile names of the steps."""
    steps = []
    token = run_context.observer.set(steps.append)
    try:
        results = Executable(network, Machine(target or get_host_target(), threads), ArenaPool())(*inputs)
    finally:
        run_context.observer.reset(token)
    assert {step.backend for step in steps} == {"native"}
    return results, [step.kernel for step in steps]


def list_kernels(network, target, threads=2):
    """Return the kernels that an Executable of `network` would call, without compiling them."""
    kernels, get_function_address = {}, jit.get_function_address

    def record_kernel(routine, *target):
        return kernels.setdefault(routine, 0) if isinstance(routine, Kernel) else get_function_address(routine, *target)

    with (
        patch.object(jit, "get_function_address", record_kernel),
        patch.object(jit, "create_compile_jobs", lambda *_: []),
    ):
        Executable(network, Machine(target, threads), ArenaPool())
    return list(kernels)
