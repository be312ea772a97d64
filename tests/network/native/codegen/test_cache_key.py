"""The code cache's key changes with every source file that can affect generated code."""

import ast
import importlib.util
import sys
from pathlib import Path

import numpy as np
import pytest

from tfparser.network.backends.native.codegen import jit
from tfparser.network.backends.native.codegen.kernels.base import Routine
from tfparser.network.backends.native.codegen.kernels.nms import NmsKernel
from tfparser.network.backends.native.target import get_host_target


def find_routine_modules(routine_class=Routine):
    modules = {routine_class.__module__}
    return modules.union(*map(find_routine_modules, routine_class.__subclasses__()))


def find_imported_modules(module):
    """Return the loaded tfparser modules that `module` imports."""
    names = set()
    for node in ast.walk(ast.parse(Path(module.__file__).read_bytes())):
        if isinstance(node, ast.ImportFrom):
            source = importlib.util.resolve_name("." * node.level + (node.module or ""), module.__package__)
            names |= {source, *(f"{source}.{alias.name}" for alias in node.names)}
    return {sys.modules[name] for name in names if name.startswith("tfparser.") and name in sys.modules}


def find_generator_sources():
    """Return the files of the JIT and of all routines, and of everything that they import transitively."""
    pending = {jit, *(sys.modules[name] for name in find_routine_modules() if name.startswith("tfparser."))}
    visited = set()
    while pending:
        visited.add(module := pending.pop())
        pending |= find_imported_modules(module) - visited
    return {Path(module.__file__) for module in visited}


@pytest.fixture
def compute_key(monkeypatch):
    importlib.import_module("tfparser.network.backends.native.runtime.executable")  # Defines the routines.
    monkeypatch.setattr(jit, "_compute_source_digest", jit._compute_source_digest.__wrapped__)
    return lambda: jit._compute_symbol_name(NmsKernel(), get_host_target())


def test_key_changes_with_each_source_that_a_routine_imports(compute_key, monkeypatch):
    sources, original_key, read_bytes = find_generator_sources(), compute_key(), Path.read_bytes
    assert {"gemm.py", "dispatch.py", "views.py", "dtypes.py", "frozen.py"} <= {path.name for path in sources}
    assert compute_key() == original_key
    for edited in sources:
        monkeypatch.setattr(Path, "read_bytes", lambda path, edited=edited: read_bytes(path) + b"#" * (path == edited))
        assert compute_key() != original_key, edited


def test_key_changes_with_numpy_version(compute_key, monkeypatch):
    original_key = compute_key()
    monkeypatch.setattr(np, "__version__", "0.0")
    assert compute_key() != original_key
