"""Code for other CPUs than the host compiles and calls no library."""

import struct

import pytest

from tests.network.native.builders import build_test_network, list_kernels
from tests.network.native.cases import CASES
from tfparser.network.backends.native.codegen import jit
from tfparser.network.backends.native.codegen.kernels.nms import NmsKernel
from tfparser.network.backends.native.codegen.vector_math import FUNCTIONS
from tfparser.network.backends.native.runtime.dispatch import DispatchRoutine, WorkerRoutine
from tfparser.network.backends.native.runtime.word_template import BindRoutine
from tfparser.network.backends.native.target import Target
from tfparser.network.layers.math import elementwise

X86, ARM = "x86_64-unknown-linux-gnu", "aarch64-unknown-linux-gnu"
TARGETS = {
    "AVX-512": Target.from_features(X86, "skylake-avx512", "+avx,+avx2,+fma,+avx512f"),
    "NEON": Target.from_features(ARM, "generic", "+neon"),
    "SSE": Target.from_features(X86, "x86-64-v2", "+sse4.2"),
}
"""Before SSE4.1 there is no instruction that rounds, and LLVM calls the C library's floorf, ceilf and rintf."""
_MACHINE_NUMBERS = {X86: 62, ARM: 183}
_SYMBOL_TABLE = 2


def list_undefined_symbols(elf):
    (table_offset,), (size, count) = struct.unpack_from("<Q", elf, 40), struct.unpack_from("<HH", elf, 58)
    sections = [struct.unpack_from("<4xI16xQQI", elf, table_offset + index * size) for index in range(count)]
    ((start, length, names_offset),) = [
        (offset, section_size, sections[link][1])
        for section_type, offset, section_size, link in sections
        if section_type == _SYMBOL_TABLE
    ]
    symbols = struct.iter_unpack("<I2xH16x", elf[start : start + length])
    return {
        elf[names_offset + name : elf.index(0, names_offset + name)].decode()
        for name, section_index in symbols
        if name and not section_index
    }


def find_library_calls(routines, target):
    object_codes = [jit.compile_object_code(routine, target) for routine in routines]
    assert {struct.unpack_from("<H", object_code, 18)[0] for object_code in object_codes} == {
        _MACHINE_NUMBERS[target.triple]
    }
    return set().union(*map(list_undefined_symbols, object_codes))


def test_lanes_and_registers_follow_cpu_features():
    assert [(target.lanes, target.vector_register_count) for target in TARGETS.values()] == [(16, 32), (4, 32), (4, 16)]


@pytest.mark.parametrize("name", TARGETS)
def test_kernels_and_runtime_call_no_library(name):
    target = TARGETS[name]
    largest = [list(case.build_networks(target))[-1][0] for case in CASES.values()]
    kernels = {kernel for network in largest for kernel in list_kernels(network, target)}
    assert (
        find_library_calls([BindRoutine(), DispatchRoutine(), WorkerRoutine(), NmsKernel(), *kernels], target) == set()
    )


@pytest.mark.parametrize("name", TARGETS)
def test_vector_functions_call_no_library(name, rng):
    def build(builder):
        definitions = {function: elementwise.FUNCTIONS.get(function) for function in FUNCTIONS}
        return [
            builder.apply(function, builder.add_random_input(32))
            for function, definition in definitions.items()
            if definition and definition.arity == 1 and "f" in definition.kinds
        ]

    network, _ = build_test_network(build, rng)
    assert find_library_calls(list_kernels(network, TARGETS[name]), TARGETS[name]) == set()


def test_library_call_is_detected():
    class ExpRoutine:
        def emit_module(self, target, name):
            body = "%y = call float @llvm.exp.f32(float %x) ret float %y"
            return f"declare float @llvm.exp.f32(float) define float @{name}(float %x) {{ {body} }}"

    assert find_library_calls([ExpRoutine()], TARGETS["NEON"]) == {"expf"}
