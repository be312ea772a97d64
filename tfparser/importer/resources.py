"""The initial values of variables and tables: from the checkpoint, or computed by the model's initializers."""

import os
from collections.abc import Container, Iterable
from functools import cached_property
from pathlib import Path

import numpy as np

from ..formats.nodes import Node
from ..formats.restoring import find_saved_resources, get_resource_name
from ..formats.sources import Source
from ..network.backends.interpreter import Interpreter
from ..network.graph.dtypes import STRING, Array
from ..network.graph.ir import Network, Slot
from ..network.graph.source_ops import Constant
from ..network.support.errors import Error, LimitError, require
from .control_flow.frames import recover_frames
from .conversion import convert_nodes
from .functions import FunctionLibrary
from .scope import ConversionContext, Scope, Value
from .traversal import GraphCut, Nodes, canonicalize_name, find_consumers, find_downstream

VARIABLES = ("Variable", "VariableV2", "VarHandleOp")
_TABLE_INITIALIZERS = tuple(
    f"{op}{version}"
    for op in ("InitializeTable", "InitializeTableFromTextFile", "LookupTableImport")
    for version in ("", "V2")
)

_EXTERNAL_SOURCES = ("Placeholder", "PlaceholderV2", "Restore", "RestoreSlice", "RestoreV2")


def get_table_variables(table: str) -> tuple[str, str]:
    """Return the names of the two variables that store `table`: its keys and its values."""
    return f"{table}:keys", f"{table}:values"


def _is_table_variable(variable: str) -> bool:
    return variable.endswith(get_table_variables(""))


class Resources:
    def __init__(
        self, source: Source, nodes: Nodes, library: FunctionLibrary, *, run_initializers: bool = True
    ) -> None:
        self.empty_tables: dict[str, Array] = {}
        """The variables of tables that start with no entries."""
        self.found_uninitialized: set[str] = set()
        self._source = source
        self._nodes = nodes
        self._library = library
        self._run_initializers = run_initializers
        self._values: dict[str, Constant] = {}
        self._initializer_error: Error | None = None
        self._failed_resources: set[str] = set()
        """The variables and mutable tables that the initializers use, if these raised `_initializer_error`."""

    def get_assets(self, scope: Scope) -> dict[str, Value]:
        """Return a constant file path for each tensor that TensorFlow feeds with the path of an asset."""
        paths = self._source.assets.items()
        return {
            canonicalize_name(tensor): scope.constant(np.array(os.fsencode(path), STRING)) for tensor, path in paths
        }

    def get_asset(self, filename: bytes) -> Path:
        for path in self._source.assets.values():
            if os.fsencode(path) == filename:
                return path
        raise Error(
            f"{os.fsdecode(filename)!r} is not among the model's own assets, and a model may read no other file: "
            "load the SavedModel that holds it, or cut the graph after the lookup with inputs="
        )

    def has_value(self, variable: str) -> bool:
        if variable in self._saved_node_names or variable in self.empty_tables:
            return True
        return bool(self._find_initialized_slot(variable)) or variable in self._failed_resources

    def check_tables(self, tables: Iterable[str], state: Container[str]) -> None:
        """Raise an Error if one of the mutable `tables` is empty only because its entries are missing from the file."""
        for table in sorted(tables):
            keys = get_table_variables(table)[0]
            if keys not in self.empty_tables or self._find_initialized_slot(keys):
                continue
            if not self._source.has_checkpoint and table in find_saved_resources(self._source.graph, ""):
                raise self._create_missing_value_error("table", table)
            # A SavedModel records all of its initialization, and a table in `state` is filled by the runs.
            if self._source.kind != "SavedModel" and keys not in state:
                raise _create_empty_table_error(table)

    def get_initial_value(self, variable: str) -> Constant:
        if variable not in self._values:
            self._values[variable] = self._compute_initial_value(variable)
        return self._values[variable]

    def _compute_initial_value(self, variable: str) -> Constant:
        slot = self._find_initialized_slot(variable)
        if self._initializer_error and variable in self._failed_resources:
            raise self._initializer_error
        if slot:
            return _evaluate_slot(self._initializer_scope, slot)
        if variable in self._saved_node_names:
            return Constant.from_array(self._source.variables[self._saved_node_names[variable]])
        if variable in self.empty_tables:
            return Constant.from_array(self.empty_tables[variable])
        if _is_table_variable(variable):
            raise self._initializer_error or _create_empty_table_error(variable.rpartition(":")[0])
        raise self._create_missing_value_error("variable", variable)

    def _create_missing_value_error(self, kind: str, resource: str) -> Error:
        subject = f"the {kind} {resource.removeprefix('/')!r} has no value"
        if self._source.has_checkpoint:
            return Error(f"{subject}: it is not restored from the checkpoint, and no initializer assigns it")
        if index := self._source.expected_index:
            return Error(f"{subject}, as {index} is missing: pass its checkpoint with checkpoint= (--checkpoint)")
        return Error(
            f"{subject} in this file, so the graph is not frozen: pass its checkpoint "
            "with checkpoint= (--checkpoint), or load the SavedModel or the .meta file beside the checkpoint"
        )

    @cached_property
    def _saved_node_names(self) -> dict[str, str]:
        """The key in `Source.variables` of each saved variable."""
        return {get_resource_name(self._nodes[name]): name for name in self._source.variables}

    def _find_initialized_slot(self, variable: str) -> Slot | None:
        if self._run_initializers and (self._source.initializers or _is_table_variable(variable)):
            return self._initializer_scope.variables.get(variable)
        return None

    @cached_property
    def _initializer_scope(self) -> Scope:
        """The scope in which the initializers have been converted."""
        names = [name for name in self._source.initializers if name in self._nodes] + self._find_table_initializers()
        scope = Scope(
            ConversionContext(
                self._library, Resources(self._source, self._nodes, self._library, run_initializers=False)
            )
        )
        provided = self.get_assets(scope)
        cut = GraphCut(self._nodes, provided)
        required_nodes = cut.find_required_nodes((), names).values()
        self._library.check_inlined_size(required_nodes)
        try:
            convert_nodes(scope, recover_frames(cut, required_nodes), provided, (), names)
        except LimitError:
            raise
        except Error as error:
            # The other initializers have been converted, and the outputs may require only those.
            self._initializer_error = Error(f"the model's initializer cannot run: {error}")
            self._failed_resources = _find_mutable_resources(self._library.include_callees(required_nodes))
        return scope

    def _find_table_initializers(self) -> list[str]:
        """Return the table initializers of a graph that lists no init op, except for restore ops and fed ones."""
        if any(not name.endswith("/restored") for name in self._source.initializers):
            return []
        nodes = self._nodes.values()
        names = [node.name for node in nodes if node.op in _TABLE_INITIALIZERS or node.name == "init_all_tables"]
        sources = [node.name for node in nodes if node.op in _EXTERNAL_SOURCES] if names else []
        excluded = find_downstream(find_consumers(nodes), sources) if sources else set()
        return [name for name in names if name not in excluded or self._nodes[name].op.startswith("InitializeTable")]


def _find_mutable_resources(nodes: Iterable[Node]) -> set[str]:
    """Return the variables that `nodes` declare, including those of mutable tables."""
    variables = set()
    for node in nodes:
        if node.op in VARIABLES:
            variables.add(get_resource_name(node))
        elif node.op.startswith("MutableHashTable"):
            variables.update(get_table_variables(get_resource_name(node)))
    return variables


def _create_empty_table_error(table: str) -> Error:
    return Error(
        f"the table {table.removeprefix('/')!r} is empty, as its initializer is not in this file: "
        "freeze the graph with the initializer among its outputs, or load the SavedModel"
    )


def _evaluate_slot(scope: Scope, slot: Slot) -> Constant:
    if isinstance(slot.layer.descriptor, Constant):
        return slot.layer.descriptor
    network = scope.build_closure([slot], include_effects=False).network
    require(not _has_loop(network), "an initializer that contains a loop is not supported")
    with np.errstate(all="ignore"):
        return Constant.from_array(Interpreter(network)()[0])


def _has_loop(network: Network) -> bool:
    return any(getattr(layer.descriptor, "loop_depth", 0) for layer in network.layers)
