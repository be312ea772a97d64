"""The importer's entry point: converts a decoded graph to a network."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from ..formats.nodes import RESOURCE, VARIANT
from ..formats.sources import Source
from ..network.graph.dtypes import INT32, DType
from ..network.graph.ir import Network, Origin, Slot
from ..network.graph.source_ops import ShapeOf
from ..network.graph.tensor_info import Shape, TensorInfo
from ..network.graph.tensor_list import ListInfo, join_infos
from ..network.layers.subgraph import drop_unused_inputs
from ..network.layers.tensor.layout import Concat
from ..network.layers.tensor.shapes import BroadcastTo, get_zero_value
from ..network.layers.tensor.slicing import StridedSlice
from ..network.runtime.feeds import convert_feed
from ..network.support.errors import Error, require
from .control_flow.frames import recover_frames
from .conversion import convert_nodes
from .declared_types import get_consumed_dtype, get_declared_shape, get_produced_dtype
from .effects import prune_logging
from .endpoints import Endpoints, TensorNames, select_endpoints
from .functions import FunctionLibrary
from .grappler import mark_runtime_constant, reassociate_arithmetic
from .output_detection import SOURCES
from .resources import Resources
from .scope import ConversionContext, Scope, Value, check_no_handles, unwrap_values
from .support import Unsupported, UnsupportedError, create_unsupported_error, find_unsupported_ops
from .traversal import GraphCut, format_tensor_name, get_node_name, get_output_index, index_nodes

_OPS_WITH_AUXILIARY_OUTPUTS = ("FusedBatchNorm", "Merge", "Quantize", "Requantize")
"""Prefixes of the ops of which only the first output is detected as a graph output."""


class Parser:
    """A graph with selected inputs and outputs."""

    def __init__(
        self,
        source: Source,
        inputs: Sequence[str] | None = None,
        outputs: Sequence[str] | None = None,
        shapes: Mapping[str, Shape | None] | None = None,
        constants: Mapping[str, Any] | None = None,
    ) -> None:
        self.source = source
        self.library = FunctionLibrary(source.graph.functions)
        self.nodes = prune_logging(index_nodes(source.graph.nodes), self.library.has_effect)
        self.names = TensorNames(source.signature, self.nodes)
        self.resources = Resources(source, self.nodes, self.library)
        self.endpoints = select_endpoints(
            source, self.nodes, self.library, self.names, inputs, outputs, constants or {}
        )
        self._shapes = {self.names.resolve_input(name): shape for name, shape in (shapes or {}).items()}
        for name in shapes or ():
            if self.names.resolve_input(name) not in self.endpoints.inputs.values():
                raise Error(f"a shape is specified for {name!r}, but the inputs are {list(self.endpoints.inputs)}")

    def build_network(self) -> Network:
        """Convert the graph. Variables are constants at first; conversion repeats with the assigned ones as state."""
        state: dict[str, TensorInfo] = {}
        while True:
            scope, values = self.convert(self.endpoints, state)
            outputs = self._collect_outputs(scope, values)
            if (joined_state := self._infer_state(scope, state)) == state:
                break
            state = joined_state
        self.resources.check_tables(scope.context.read_tables, state)
        keys = {variable: _format_state_key(variable) for variable in state}
        network = scope.build(outputs | {key: scope.variables[variable] for variable, key in keys.items()})
        check_no_handles(network)
        network = reassociate_arithmetic(network)
        inputs = {key: network.inputs[key] for key in (*self.endpoints.inputs, *keys.values()) if key in network.inputs}
        network = replace(network, inputs=inputs, state=tuple(keys.values()))
        if self.endpoints.constants:
            # Drop the detected inputs that only a dead branch consumes.
            detected_slots = [
                slot for key, slot in inputs.items() if self.endpoints.inputs.get(key) in self.endpoints.detected_inputs
            ]
            network = drop_unused_inputs(network, detected_slots)
        used_inputs = {key: tensor for key, tensor in self.endpoints.inputs.items() if key in network.inputs}
        groups = (tuple(key for key in group if key in used_inputs) for group in self.endpoints.unordered_inputs)
        unordered_inputs = tuple(group for group in groups if len(group) > 1)
        return replace(network, aliases=self.names.get_aliases(used_inputs), unordered_inputs=unordered_inputs)

    def find_unsupported(self, dead_node_ids: set[int] | None = None) -> dict[str, Unsupported]:
        return find_unsupported_ops(
            (node for node in self.endpoints.required_nodes.values() if id(node) not in (dead_node_ids or ())),
            self.library,
        )

    def get_input_info(self, tensor: str) -> TensorInfo:
        declared = get_declared_shape(self.nodes, tensor, self.source.graph.producer)
        return TensorInfo(self._shapes.get(tensor, declared), self._infer_dtype(tensor))

    def convert(self, endpoints: Endpoints, state: Mapping[str, TensorInfo]) -> tuple[Scope, list[Value]]:
        """Return the scope that holds the converted layers, and the values of `endpoints.outputs`."""
        self.library.check_inlined_size(endpoints.required_nodes.values())
        scope = Scope(ConversionContext(self.library, self.resources, has_shape_overrides=bool(self._shapes)))
        provided = self.resources.get_assets(scope)
        optional = {}
        for key, tensor in endpoints.inputs.items():
            if tensor in endpoints.optional:
                optional[tensor] = key, self.get_input_info(tensor)
            else:
                with scope.use_origin(self._get_origin(tensor)):
                    provided[tensor] = scope.add_input(key, self.get_input_info(tensor))
        scope.optional_inputs = optional
        for tensor, batch_tensor in endpoints.shape_only_inputs.items():
            with scope.use_origin(self._get_origin(tensor)):
                provided[tensor] = _add_zero_batch(
                    scope, self.get_input_info(tensor), unwrap_values([provided[batch_tensor]])[0]
                )
        for tensor, value in endpoints.constants.items():
            with scope.use_origin(self._get_origin(tensor)):
                provided[tensor] = mark_runtime_constant(
                    scope, scope.constant(convert_feed(tensor, value, self.get_input_info(tensor)))
                )
        for variable, info in state.items():
            with scope.use_origin(Origin(variable.removeprefix("/"), "Variable")):
                scope.write_variable(
                    variable, scope.add_input(_format_state_key(variable), info, scope.read_variable(variable))
                )
        nodes = recover_frames(GraphCut(self.nodes, provided), endpoints.required_nodes.values())
        return scope, convert_nodes(scope, nodes, provided, list(endpoints.outputs.values()))

    def _get_origin(self, tensor: str) -> Origin:
        return Origin(get_node_name(tensor), self.nodes[get_node_name(tensor)].op)

    def _infer_dtype(self, tensor: str) -> DType:
        node = self.nodes[get_node_name(tensor)]
        dtype = None if node.op in SOURCES or not node.inputs else self._infer_dtype_by_conversion(tensor)
        if dtype is None and (dtype := get_produced_dtype(node, get_output_index(tensor))) is None:
            if not node.inputs and get_output_index(tensor):
                raise Error(f"{node.op} node {node.name!r} has no output {get_output_index(tensor)}")
            dtype = get_consumed_dtype(self.nodes, tensor)
        if dtype is None:
            raise Error(f"the graph does not declare the dtype of {tensor!r}: cut it at another tensor")
        if dtype in (RESOURCE, VARIANT) or dtype.names or node.op == "VarHandleOp":
            raise Error(f"{tensor!r} is a handle or a list, which cannot be fed: feed the tensor that is read from it")
        return dtype

    def _infer_dtype_by_conversion(self, tensor: str) -> DType | None:
        """Return the dtype that converting the producers of `tensor` infers, or None if that fails."""
        try:
            endpoints = select_endpoints(
                self.source, self.nodes, self.library, TensorNames(None, self.nodes), None, [tensor], {}
            )
            scope, (value,) = self.convert(endpoints, {})
        except Error:
            return None
        if get_node_name(tensor) in scope.all_outputs and get_output_index(tensor) >= len(
            scope.all_outputs[get_node_name(tensor)]
        ):
            unwrap_values([value])
        return value.info.dtype if isinstance(value, Slot) else None

    def _collect_outputs(self, scope: Scope, values: Sequence[Value]) -> dict[str, Slot]:
        if any(isinstance(value, UnsupportedError) for value in values):
            raise create_unsupported_error(
                self.find_unsupported(scope.context.dead_node_ids) or self.find_unsupported()
            )
        outputs: dict[str, Slot] = {}
        for (key, tensor), slot in zip(self.endpoints.outputs.items(), unwrap_values(values)):
            outputs[key] = slot
            if self.endpoints.has_detected_outputs and not self.nodes[tensor].op.startswith(
                _OPS_WITH_AUXILIARY_OUTPUTS
            ):
                others = enumerate(scope.all_outputs.get(tensor, ()))
                outputs |= {format_tensor_name(key, i): other for i, other in others if i and isinstance(other, Slot)}
        tensors = {key: slot for key, slot in outputs.items() if not isinstance(slot.info, ListInfo)}
        if len(tensors) < len(outputs) and not (tensors and self.endpoints.has_detected_outputs):
            key = next(key for key in outputs if key not in tensors)
            raise Error(f"{key!r} is a list, which cannot be an output: request the tensor that is stacked from it")
        return tensors

    def _infer_state(self, scope: Scope, state: Mapping[str, TensorInfo]) -> dict[str, TensorInfo]:
        """Return `state`, joined with the info of each variable that `scope` assigns for the next run."""
        joined_state = {}
        for variable, slot in scope.variables.items():
            if self.resources.has_value(variable):
                previous_info = state.get(variable) or self.resources.get_initial_value(variable).infer()
                joined_state[variable] = join_infos(previous_info, slot.info)
            else:
                require(
                    variable not in self.resources.found_uninitialized,
                    f"the variable {variable!r} is initialized by the first run, which is not supported",
                )
        return {**state, **joined_state}


def _add_zero_batch(scope: Scope, info: TensorInfo, batch_input: Slot) -> Slot:
    declared_batch_size, *sizes = info.shape or ()
    if declared_batch_size is None:
        bounds = [scope.constant([bound], INT32) for bound in (0, 1, 1)]
        batch_size = scope.add(StridedSlice(), scope.add(ShapeOf(INT32), batch_input), *bounds)
    else:
        batch_size = scope.constant([declared_batch_size], INT32)
    shape = scope.add(Concat(0), batch_size, scope.constant([size or 0 for size in sizes], INT32))
    return scope.add(BroadcastTo(), scope.constant(get_zero_value(info.dtype)), shape)


def _format_state_key(variable: str) -> str:
    return f"{variable.removeprefix('/')}:state"
