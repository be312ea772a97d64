"""Compiles routines to machine code in this process, through the code cache."""

import ctypes
import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cache, partial
from pathlib import Path

import llvmlite
import llvmlite.binding as llvm
import numpy as np

from ....support.forking import ForkSafeLock
from ..target import Target, get_host_target
from . import code_cache
from .kernels.base import Routine

lock = ForkSafeLock()

_addresses: dict[tuple[Routine, Target], int] = {}
_idle_machines: defaultdict[Target, list[llvm.TargetMachine]] = defaultdict(list)
_object_codes: dict[str, bytes] = {}
"""Object code by symbol name, from its compile job until it is loaded."""


def get_function_address(routine: Routine, target: Target | None = None) -> int:
    key = (routine, target or get_host_target())
    if key not in _addresses:
        with lock:
            if key not in _addresses:
                _addresses[key] = _load_routine(*key)
    return _addresses[key]


def create_compile_jobs(routines: Iterable[Routine], target: Target) -> list[Callable[[], object]]:
    """Return a job for each of `routines` that is not cached. Any thread may run them while the caller holds `lock`."""
    unloaded = [routine for routine in dict.fromkeys(routines) if (routine, target) not in _addresses]
    return [
        partial(_compile_and_cache, routine, target)
        for routine in unloaded
        if _find_object_code(_compute_symbol_name(routine, target)) is None
    ]


def compile_object_code(routine: Routine, target: Target, name: str = "routine") -> bytes:
    try:
        machine = _idle_machines[target].pop()
    except IndexError:
        machine = _create_target_machine(target)
    with llvm.create_context() as context, llvm.parse_assembly(routine.emit_module(target, name), context) as module:
        module.triple, module.data_layout = target.triple, str(machine.target_data)
        module.verify()  # Invalid IR would abort the process in code generation.
        passes = llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
        object_code = _emit_object_code(machine, module)
    _idle_machines[target].append(machine)
    return object_code


def _emit_object_code(machine: llvm.TargetMachine, module: llvm.ModuleRef) -> bytes:
    """Do `machine.emit_object` without llvmlite's global lock, which a private machine and context do not need."""
    library = llvm.ffi.lib
    with llvm.ffi.OutputString() as message:
        buffer = library.LLVMPY_TargetMachineEmitToMemory._cfn(machine, module, 1, message)
        if not buffer:
            raise RuntimeError(str(message))
    object_code = ctypes.string_at(library.LLVMPY_GetBufferStart(buffer), library.LLVMPY_GetBufferSize(buffer))
    library.LLVMPY_DisposeMemoryBuffer(buffer)
    return object_code


def _compute_symbol_name(routine: Routine, target: Target) -> str:
    """Return the symbol name of `routine`, which is also its key in the code cache."""
    return (
        "k"
        + hashlib.blake2b(repr((routine, target)).encode(), key=_compute_source_digest(), digest_size=16).hexdigest()
    )


def _find_object_code(name: str) -> bytes | None:
    if name not in _object_codes and (object_code := code_cache.read_entry(name)):
        _object_codes[name] = object_code
    return _object_codes.get(name)


def _compile_and_cache(routine: Routine, target: Target) -> None:
    name = _compute_symbol_name(routine, target)
    _object_codes[name] = object_code = compile_object_code(routine, target, name)
    code_cache.write_entry(name, object_code)


def _load_routine(routine: Routine, target: Target) -> int:
    name, engine = _compute_symbol_name(routine, target), _get_engine()
    if _find_object_code(name) is None:
        _compile_and_cache(routine, target)
    engine.add_object_file(llvm.ObjectFileRef.from_data(_object_codes.pop(name)))
    engine.finalize_object()
    return int(engine.get_function_address(name))


@cache
def _compute_source_digest() -> bytes:
    """Return a digest of everything that generates code: LLVM, numpy (which fits coefficients), and the sources."""
    digest = hashlib.blake2b(repr((llvmlite.__version__, llvm.llvm_version_info, np.__version__)).encode())
    for path in sorted(_list_source_files()):
        digest.update(path.read_bytes())
    return digest.digest()


def _list_source_files() -> list[Path]:
    """Return the files that a routine may import, directly or not: this backend and the layers below it."""
    native, network = (Path(__file__).parents[level] for level in (1, 3))
    packages = (native, network / "graph", network / "support")
    return [*network.glob("*.py"), *(path for package in packages for path in package.rglob("*.py"))]


def _create_target_machine(target: Target) -> llvm.TargetMachine:
    if target.triple == get_host_target().triple:  # Initializing all targets takes 8 MB.
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
    else:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
    llvm_target = llvm.Target.from_triple(target.triple)
    return llvm_target.create_target_machine(cpu=target.cpu, features=target.features, opt=2, jit=True)


@cache
def _get_engine() -> llvm.ExecutionEngine:
    engine = llvm.create_mcjit_compiler(
        llvm.parse_assembly("", llvm.create_context()), _create_target_machine(get_host_target())
    )
    # Workers run its code until the process ends, so it must outlive the interpreter.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(engine))
    return engine
