"""`inspect`: describes a model, even one that cannot be converted."""

import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import partial
from typing import Any, NamedTuple

from ..formats.nodes import Graph
from ..importer.summary import GraphSummary, summarize_graph
from ..importer.support import Unsupported
from ..importer.traversal import get_node_name
from ..io.inputs.feed_reader import get_inputs
from ..network.graph.dtypes import get_dtype_name
from ..network.graph.ir import Network
from ..network.graph.run_context import StepTime
from ..network.graph.tensor_info import TensorInfo
from ..network.passes.analysis.determinism import Determinism, analyze_determinism
from ..network.passes.analysis.flags import classify_flag
from ..network.support.errors import Error, LimitError
from ..network.support.forking import defer_forks
from ..network.support.limits import get_current_limits
from .loading import normalize_names, read_content, read_network
from .model_size import (
    FlopCount,
    count_flops,
    count_graph_ops,
    count_graph_parameters,
    count_network_ops,
    count_network_parameters,
)


class SearchResult(NamedTuple):
    name: str
    op: str
    info: TensorInfo | None


@dataclass(frozen=True)
class Inspection:
    name: str
    kind: str
    producer: int | None
    """The GraphDef version of the file's producer."""
    signatures: list[str]
    inputs: dict[str, TensorInfo | None]
    """None for a tensor whose dtype is unknown."""
    outputs: dict[str, TensorInfo | None]
    optional: list[str]
    """The inputs that have a default."""
    flags: dict[str, Any]
    """The inputs that look like training flags or dropout rates, each with its default or None."""
    is_random: bool
    is_stateful: bool
    warnings: list[str]
    """The warnings of `load`: random ops, updated variables, and flags that default to training."""
    ops: dict[str, int]
    unsupported: dict[str, Unsupported]
    parameters: int
    flops: int | None
    """The FLOP count of one run on `flops_inputs`."""
    flops_inputs: dict[str, TensorInfo]
    flops_are_partial: bool
    """Whether `flops` omits data-dependent work."""
    problem: str | None
    """The conversion error, if `network` is None."""
    network: Network | None = field(repr=False)
    graph: Graph | None = field(repr=False)
    _summarize_graph: Callable[..., GraphSummary] | None = field(repr=False)

    def search(self, pattern: str) -> list[SearchResult]:
        """Return the nodes whose name contains or glob-matches `pattern`, or whose op equals it, ignoring case."""
        layers = self.network.layers if self.network else ()
        layers_by_name = {layer.origin.name: layer for layer in layers if layer.infos}
        ops = (
            {node.name: node.op for node in self.graph.nodes} if self.graph else dict(layer.origin for layer in layers)
        )
        query = pattern.lower().removesuffix(":0")
        names = [
            name
            for name, op in ops.items()
            if query == op.lower() or query in name.lower() or fnmatchcase(name.lower(), query)
        ]
        converted_names = [name for name in names if name in layers_by_name]
        infos: dict[str, TensorInfo | None] = {}
        if not self._summarize_graph:
            infos = {name: layers_by_name[name].infos[0].without_value() for name in converted_names}
        elif converted_names:
            # A node's last layer may have been merged into its consumer, so convert with these nodes as outputs.
            with suppress(Error):
                infos = self._summarize_graph(outputs=converted_names).outputs
        return [SearchResult(name, ops[name], infos.get(name)) for name in names]

    def write_html(self, path: str | os.PathLike[str], steps: Iterable[StepTime] = ()) -> None:
        """Write the graph to `path` as an HTML page, with the times of `steps` from `Model.profile`."""
        # Imported on demand: pygraphviz is slow to load.
        from ..viewer import write_page
        from ..viewer.boxes import create_graph_boxes, create_network_boxes

        if self.network:
            return write_page(path, self.name, create_network_boxes(self.network, steps))
        assert self.graph
        input_types = {get_node_name(name): str(info or "") for name, info in self.inputs.items()}
        return write_page(path, self.name, create_graph_boxes(self.graph, input_types, self.unsupported))

    def as_dict(self) -> dict[str, Any]:
        """Return the report as JSON-serializable values."""
        document = {
            name: value for name, value in vars(self).items() if name not in ("network", "graph", "_summarize_graph")
        }
        for key in ("inputs", "outputs", "flops_inputs"):
            document[key] = [_describe_tensor(name, info) for name, info in document[key].items()]
        return document | {"unsupported": {op: usage._asdict() for op, usage in self.unsupported.items()}}


def _describe_tensor(name: str, info: TensorInfo | None) -> dict[str, Any]:
    shape = list(info.shape) if info and info.shape is not None else None
    return {"name": name, "dtype": info and get_dtype_name(info.dtype), "shape": shape}


def get_model_name(source: Any) -> str:
    return os.path.basename(os.path.abspath(source)) if isinstance(source, str | os.PathLike) else "model"


def inspect(source: Any, **options: Any) -> Inspection:
    """Describe `source`. It and `options` are as for `load`. A conversion error is reported as `problem`."""
    options = {name: value for name, value in options.items() if name not in ("backend", "threads")}
    with defer_forks(), (options.get("limits") or get_current_limits()).activate():
        content = read_content(source, options)
        network = problem = None
        try:
            network = read_network(source, **options)
        except Error as error:
            if isinstance(content, Network) or isinstance(error, LimitError):
                raise
            problem = str(error)
        if isinstance(content, Network):
            source_summary, graph, summarize = _summarize_network(content), None, None
            op_counts, parameter_count = count_network_ops(content), count_network_parameters(content)
        else:
            inputs, outputs = (normalize_names(options.get(name), name) for name in ("inputs", "outputs"))
            summarize = partial(
                summarize_graph, content, inputs, shapes=options.get("shapes"), constants=options.get("constants")
            )
            source_summary, graph = summarize(outputs=outputs), content.graph
            op_counts, parameter_count = count_graph_ops(graph), count_graph_parameters(content, source_summary)
        summary = _summarize_network(network) if network else source_summary
        flops = count_flops(network, summary.flags) if network else FlopCount(None, {}, False)
        determinism = analyze_determinism(network) if network else Determinism(False, False, ())
    return Inspection(
        name=get_model_name(source),
        kind=".tfnet" if isinstance(content, Network) else content.kind,
        producer=graph.producer if graph else None,
        signatures=[] if isinstance(content, Network) else list(content.signatures),
        inputs=summary.inputs,
        outputs=summary.outputs,
        optional=summary.optional,
        flags=summary.flags,
        is_random=determinism.is_random,
        is_stateful=determinism.is_stateful,
        warnings=list(determinism.warnings),
        ops=dict(sorted(op_counts.items(), key=lambda pair: (-pair[1], pair[0]))),
        unsupported=source_summary.unsupported,
        parameters=parameter_count,
        flops=flops.total,
        flops_inputs=flops.inputs,
        flops_are_partial=flops.is_partial,
        problem=problem,
        network=network,
        graph=graph,
        _summarize_graph=summarize,
    )


def _summarize_network(network: Network) -> GraphSummary:
    inputs = get_inputs(network)
    outputs = {name: slot.info.without_value() for name, slot in network.outputs.items() if name not in network.state}
    defaults = {name: slot.info.value for name in inputs for slot in network.inputs[name].layer.inputs}
    flags = {
        name: None if (value := defaults.get(name)) is None else value.tolist()
        for name, info in inputs.items()
        if classify_flag(name, info)
    }
    return GraphSummary({**inputs}, {**outputs}, {}, {}, list(defaults), flags, {})
