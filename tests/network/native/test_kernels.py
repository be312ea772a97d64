"""Tests every kernel at its tile edges against numpy, with buffers that start and end at guard pages."""

import importlib
import os
import pkgutil
import signal

import pytest

from tests.network.native.builders import TILE_CHOICES, list_kernels
from tests.network.native.cases import CASES
from tests.network.native.guards import assert_in_bounds
from tests.processes import start_python, wait_for_exit
from tfparser.network.backends.native.codegen import kernels
from tfparser.network.backends.native.codegen.kernels.assertion import AssertKernel
from tfparser.network.backends.native.codegen.kernels.base import Kernel
from tfparser.network.backends.native.codegen.kernels.iota import IotaKernel

pytestmark = pytest.mark.skipif(os.name != "posix", reason="guard pages need mprotect")


@pytest.mark.parametrize("target_name", TILE_CHOICES)
@pytest.mark.parametrize("name", CASES)
def test_tile_edges(name, target_name):
    target, step_names = TILE_CHOICES[target_name], []
    for network, inputs in CASES[name].build_networks(target):
        step_names += assert_in_bounds(network, inputs, target)
    # With other targets the costs differ, and the cost model may select other steps.
    assert target_name != "AVX2" or CASES[name].step_name in " ".join(step_names)


def find_subclasses(base_class):
    return {
        descendant for subclass in base_class.__subclasses__() for descendant in (subclass, *find_subclasses(subclass))
    }


def test_cases_cover_every_kernel():
    for module in pkgutil.walk_packages(kernels.__path__, f"{kernels.__name__}."):
        importlib.import_module(module.name)
    target = TILE_CHOICES["AVX2"]
    networks = [network for case in CASES.values() for network, _ in case.build_networks(target)]
    reached = {type(kernel) for network in networks for kernel in list_kernels(network, target)}
    reached |= {IotaKernel, AssertKernel}  # test_shape_sequences has these.
    assert {
        kernel_class for kernel_class in find_subclasses(Kernel) if kernel_class.emit is not Kernel.emit
    } - reached == set()


@pytest.mark.parametrize(("side", "offset"), [("start", -1), ("end", 100)])
def test_guard_page_catches_read_one_byte_out_of_bounds(side, offset):
    program = f"""
import ctypes, resource
from tests.network.native.guard_pages import GuardedMemory
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
memory = GuardedMemory(100, {side!r})
print(len(ctypes.string_at(memory.bytes.ctypes.data, 100)), flush=True)
print(len(ctypes.string_at(memory.bytes.ctypes.data + {offset}, 1)), flush=True)
"""
    assert wait_for_exit(start_python(program), status=-signal.SIGSEGV) == "100"
