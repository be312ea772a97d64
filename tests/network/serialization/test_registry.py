"""`tfparser.network.layers` exports every built-in kind, lazily and visibly to type checkers."""

import ast
import importlib
import pkgutil
import subprocess
import sys
from pathlib import Path

import pytest

from tfparser import Error
from tfparser.network import graph, layers
from tfparser.network.graph.ir import Descriptor
from tfparser.network.graph.source_ops import SymbolicConstant
from tfparser.network.serialization.registry import get_builtin_kinds, get_kind_name


def test_every_concrete_descriptor_is_exported():
    modules = [
        importlib.import_module(module.name)
        for package in (graph, layers)
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}.")
    ]
    classes = {value for module in modules for value in vars(module).values() if isinstance(value, type)}
    kinds = {kind for kind in classes if issubclass(kind, Descriptor) and kind.infer is not Descriptor.infer}
    kinds.remove(SymbolicConstant)  # Only specialization creates it.
    assert {kind.__name__: kind for kind in kinds if kind.__name__[0] != "_"} == get_builtin_kinds()


def test_type_checking_imports_match_the_lazy_exports():
    nodes = ast.walk(ast.parse(Path(layers.__file__).read_text()))
    imported_names = [node.asname for node in nodes if isinstance(node, ast.alias) and node.asname]
    assert sorted(imported_names) == layers.__all__


def test_importing_the_namespace_imports_no_layer_module():
    program = "import sys, tfparser.network.layers; print([name for name in sys.modules if '.layers.' in name])"
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "[]"


@pytest.mark.parametrize("name", ["Softmax", "Unexported"])
def test_internal_kind_is_not_saved(name):
    with pytest.raises(Error, match="cannot be saved"):
        get_kind_name(type(name, (Descriptor,), {"__module__": "tfparser.network.elsewhere"}))
