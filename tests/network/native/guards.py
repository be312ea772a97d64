"""Runs an Executable with guard pages around each buffer, so that an access one byte out of bounds crashes."""

import ctypes
from dataclasses import replace
from unittest.mock import patch

from numpy.lib.array_utils import byte_bounds

from tests.network.native.builders import run_native, run_numpy
from tests.network.native.guard_pages import GuardedMemory
from tests.reference import assert_close
from tfparser.network.backends.native.memory.arena import ArenaPool
from tfparser.network.backends.native.memory.views import ABSOLUTE, FIRST_IO_REGION, TABLES, View, get_address
from tfparser.network.backends.native.runtime import executable, linker
from tfparser.network.backends.native.scheduler.base import Machine
from tfparser.network.graph.symbolic import Binding, get_active_binding


def evaluate_size(size):
    return get_active_binding().evaluate(size)


class _BufferRelocator:
    """Relocates the buffers of kernel arguments: inputs, outputs, constants, and those in the arena and the scratch."""

    def __init__(self, io_infos, side):
        self.allocations = {
            FIRST_IO_REGION + index: GuardedMemory(info.nbytes, side) for index, info in enumerate(io_infos)
        }
        self.io_arrays = [
            allocation.bytes.view(info.dtype).reshape(info.sizes)
            for allocation, info in zip(self.allocations.values(), io_infos)
        ]
        self._side, self._relocated = side, {}

    def relocate_argument(self, argument):
        if not isinstance(argument, View) or argument.buffer.region == TABLES or argument.buffer.compute:
            return argument
        buffer = argument.buffer
        if buffer not in self._relocated:
            self._relocated[buffer] = replace(buffer, region=ABSOLUTE, start=self._allocate_guarded(buffer))
        return argument._replace(buffer=self._relocated[buffer])

    def _allocate_guarded(self, buffer):
        if buffer.region >= FIRST_IO_REGION:
            return get_address(self.allocations[buffer.region].bytes) + buffer.start
        is_constant = buffer.region == ABSOLUTE
        low, high = (
            byte_bounds(buffer.array)
            if is_constant
            else map(evaluate_size, (buffer.start, buffer.start + buffer.nbytes))
        )
        self.allocations[buffer] = allocation = GuardedMemory(high - low, self._side)
        if is_constant:
            ctypes.memmove(get_address(allocation.bytes), low, high - low)
        return get_address(allocation.bytes) + evaluate_size(buffer.start) - low


def run_guarded(network, machine, inputs, side):
    """Schedule for `machine.threads`, but run on one thread, because there is only one relocated scratch.

    If `network` has symbolic sizes, the buffers get their sizes under the active trace.
    """
    infos = [slot.info for slot in (*network.inputs.values(), *network.outputs.values())]
    relocator = _BufferRelocator([info.with_shape(map(evaluate_size, info.sizes)) for info in infos], side)
    for io_array, x in zip(relocator.io_arrays, inputs):
        io_array[...] = x
    encode_arguments, link_steps = linker._encode_arguments, executable.link_steps

    def encode_relocated_arguments(kernel_call):
        return encode_arguments(
            kernel_call._replace(arguments=tuple(map(relocator.relocate_argument, kernel_call.arguments)))
        )

    def link_serially(*arguments):
        return replace(link_steps(*arguments), is_parallel=False)

    with (
        patch.object(linker, "_encode_arguments", encode_relocated_arguments),
        patch.object(executable, "link_steps", link_serially),
    ):
        program = executable.Executable(network, machine, ArenaPool())
    with Binding(get_active_binding().values).activate():
        program(*inputs)
    assert all(allocation.has_clean_margins for allocation in relocator.allocations.values()), (
        "a kernel wrote outside a buffer"
    )
    assert all(io_array.tobytes() == x.tobytes() for io_array, x in zip(relocator.io_arrays, inputs)), (
        "a kernel changed an input"
    )
    return [io_array.copy() for io_array in relocator.io_arrays[len(inputs) :]]


def assert_in_bounds(network, inputs, target):
    """Assert that the results match numpy and are bit-identical with guard pages. Return the step names."""
    runs = [run_guarded(network, Machine(target, 2), inputs, side) for side in ("start", "end")]
    results, step_names = run_native(network, inputs, target, threads=2)
    for expected, actual, *guarded in zip(run_numpy(network, inputs), results, *runs, strict=True):
        assert_close(actual, expected, cancels=True)
        assert all(guarded_result.tobytes() == actual.tobytes() for guarded_result in guarded), (
            "the results depend on memory outside the buffers"
        )
    return step_names
