"""Backends compile specialized networks to programs: `native` generates machine code, and `numpy` interprets."""

import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import cache, partial
from numbers import Integral
from typing import Any

from ..frozen import frozen
from ..graph.ir import Compiler
from ..support.errors import Error
from .blas import limit_blas_threads
from .cpu_count import MAX_THREAD_COUNT, count_usable_cpus
from .interpreter import Interpreter
from .program_cache import ProgramCache


@frozen
class Backend:
    name: str
    threads: int
    compile: Compiler
    run_scope: Callable[[], AbstractContextManager[Any]]
    """Returns the context manager that encloses each run."""


def select_backend(name: str, threads: int | None, programs: ProgramCache) -> Backend:
    if threads is not None and not (isinstance(threads, Integral) and 1 <= threads <= MAX_THREAD_COUNT):
        raise Error(f"threads must be an integer from 1 to {MAX_THREAD_COUNT}, not {threads!r}")
    if name not in ("native", "numpy"):
        raise Error(f"the backend must be 'native' or 'numpy', not {name!r}")
    cpu_count = count_usable_cpus()
    thread_count = int(threads or min(cpu_count, MAX_THREAD_COUNT))
    run_scope = partial(limit_blas_threads, thread_count) if thread_count < cpu_count else nullcontext
    if name == "numpy" or not _is_jit_allowed():
        return Backend("numpy", thread_count, Interpreter, run_scope)
    # Imported on demand: the numpy backend must work without llvmlite's start-up cost.
    from .native.compiler import NativeCompiler
    from .native.scheduler.base import Machine
    from .native.target import get_host_target

    return Backend(name, thread_count, NativeCompiler(Machine(get_host_target(), thread_count), programs), run_scope)


@cache
def _is_jit_allowed() -> bool:
    import llvmlite.binding as llvm

    try:
        llvm.check_jit_execution()
    except OSError:
        warnings.warn("this system forbids executable memory, so the slower numpy backend is used", stacklevel=6)
        return False
    return True
