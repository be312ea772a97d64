"""`verify`: runs the same feeds in TensorFlow and in tfparser, and compares the results."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from ..formats.sources import Source
from ..network.graph.dtypes import Array, get_dtype_kind
from ..network.graph.ir import Network
from ..network.graph.tensor_info import TensorInfo
from ..network.support.errors import Error
from .loading import load, read_content
from .sample_inputs import Feeds, complete_feeds
from .tensorflow_runner import TensorFlowRunner, import_tensorflow

_DEFAULT_TOLERANCE = 1e-4
_HALF_PRECISION_TOLERANCES = {"float16": 4e-3, "bfloat16": 2e-2}
_PROBE_GROUP_SIZE = 64


@dataclass(frozen=True)
class Difference:
    ok: bool
    info: TensorInfo
    """The type of tfparser's result."""
    error: float
    """For floats, the maximum error relative to TensorFlow's largest finite magnitude. Else the mismatched fraction."""
    detail: str


@dataclass(frozen=True)
class NodeDifference:
    node: str
    op: str
    difference: Difference


@dataclass(frozen=True)
class Verification:
    outputs: dict[str, Difference]
    first_difference: NodeDifference | None
    inputs: dict[str, TensorInfo]
    seeded: list[str]
    """The inputs that received seeded random values."""
    is_random: bool
    tensorflow: str
    """TensorFlow's version."""

    @property
    def ok(self) -> bool:
        return all(difference.ok for difference in self.outputs.values())


def verify(source: Any, feeds: Feeds = None, *, tolerance: float | None = None, **options: Any) -> Verification:
    """Load `source` with the `options` of `load`, and compare each output with TensorFlow's.

    Required inputs that are not in `feeds` receive seeded random values.
    """
    import_tensorflow()
    model = load(source, **options)
    with model.limits.activate():
        content = read_content(source, options)
        if isinstance(content, Network):
            raise Error("TensorFlow cannot run a .tfnet file: verify the model that it was converted from")
        arrays, seeded = complete_feeds(model.network, feeds, model.network.seed)
    runner = TensorFlowRunner(source, content, options.get("tags"), options.get("checkpoint"))
    constants = dict(options.get("constants") or {})
    tensor_feeds = {_get_tensor_name(name, content, "inputs"): x for name, x in (arrays | constants).items()}
    tensors = {name: _get_tensor_name(name, content, "outputs") for name in model.outputs}

    def compare_tensors(actual: dict[str, Array], names: Sequence[str]) -> dict[str, Difference]:
        with runner.open_session() as session:
            expected = runner.fetch_tensors(session, tensor_feeds, [tensors.get(name, name) for name in names])
        return {name: compare_arrays(actual[name], array, tolerance) for name, array in zip(names, expected)}

    def probe_tensors(names: Sequence[str]) -> dict[str, Difference]:
        output_names = [*names, *(name for name in tensors if name not in names)]
        probe_options: dict[str, Any] = options | {"outputs": output_names}
        return compare_tensors(load(source, **probe_options).run(arrays), names)

    outputs = compare_tensors(model.run(arrays), list(tensors))
    first_difference = None
    if mismatches := [(tensors[name], difference) for name, difference in outputs.items() if not difference.ok]:
        candidates = _list_intermediate_tensors(content, [tensor for tensor, _ in mismatches], set(tensor_feeds))
        tensor, difference = _find_first_difference(candidates, probe_tensors) or mismatches[0]
        node = next(node for node in content.graph.nodes if node.name == tensor.rpartition(":")[0])
        first_difference = NodeDifference(node.name, node.op, difference)
    infos = {name: TensorInfo(x.shape, x.dtype) for name, x in arrays.items()}
    return Verification(outputs, first_difference, infos, seeded, model.network.is_random, runner.version)


def compare_arrays(actual: Array, expected: Array, tolerance: float | None = None) -> Difference:
    info, expected_info = TensorInfo(actual.shape, actual.dtype), TensorInfo(expected.shape, expected.dtype)
    if info != expected_info:
        return Difference(False, info, float("inf"), f"TensorFlow's result has type {expected_info}")
    if get_dtype_kind(expected.dtype) not in "fc":
        mismatch_count = int(np.count_nonzero(actual != expected))
        detail = f"{mismatch_count:,} of {expected.size:,} values differ" if mismatch_count else "equal"
        return Difference(not mismatch_count, info, mismatch_count / max(expected.size, 1), detail)
    if tolerance is None:
        tolerance = _HALF_PRECISION_TOLERANCES.get(expected.dtype.name, _DEFAULT_TOLERANCE)
    actual, expected = (x.astype(np.complex128 if x.dtype.kind == "c" else np.float64) for x in (actual, expected))
    is_finite = np.isfinite(expected) & np.isfinite(actual)
    if not np.array_equal(actual[~is_finite], expected[~is_finite], equal_nan=True):
        return Difference(False, info, float("inf"), "the NaN or infinite elements differ from TensorFlow's")
    max_error = float(np.abs(actual[is_finite] - expected[is_finite]).max(initial=0))
    scale = float(np.abs(expected[is_finite]).max(initial=0))
    error = max_error / scale if scale else float("inf") if max_error else 0.0
    detail = f"max error {max_error:.2g}, or {error:.2g} relative to the largest value (tolerance {tolerance:g})"
    return Difference(error <= tolerance, info, error, detail)


def _get_tensor_name(name: str, source: Source, direction: Literal["inputs", "outputs"]) -> str:
    """Return TensorFlow's name for the input or output `name`, which may be a key of the signature."""
    tensors_by_key: dict[str, str] = getattr(source.signature, direction, {})
    return _add_output_index(tensors_by_key.get(name, name))


def _add_output_index(name: str) -> str:
    return name if ":" in name else f"{name}:0"


def _list_intermediate_tensors(source: Source, outputs: list[str], fed_tensors: set[str]) -> list[str]:
    """Return the tensors between `fed_tensors` and `outputs`, in topological order.

    Tensors inside a branch or a loop are omitted, because TensorFlow cannot fetch them.
    """
    nodes = {node.name: node for node in source.graph.nodes}
    depths: dict[str, int] = dict.fromkeys(fed_tensors, 0)
    """The control-flow nesting depth of each tensor."""
    order, pending, visited = [], list(outputs), set()
    while pending:
        tensor = pending[-1]
        node = nodes[tensor.rpartition(":")[0]]
        inputs = list(map(_add_output_index, node.inputs))
        if tensor not in visited and tensor not in depths:
            visited.add(tensor)
            pending += [name for name in reversed(inputs) if name not in visited]
        elif pending.pop() not in depths:
            depths[tensor] = _compute_depth(
                node.op, [(nodes[name.rpartition(":")[0]].op, depths.get(name, 0)) for name in inputs]
            )
            if not depths[tensor] and inputs and node.op != "Identity":
                order.append(tensor)
    return order


def _compute_depth(op: str, inputs: list[tuple[str, int]]) -> int:
    """Return the nesting depth of an output of `op`. `inputs` has the op and the depth of each producer."""
    depth = max((depth for _, depth in inputs), default=0)
    is_loop_node = any(producer.removeprefix("Ref") in ("Enter", "LoopCond") for producer, _ in inputs)
    match op.removeprefix("Ref"):
        case "Enter":
            return depth + 1
        case "Switch" if not is_loop_node:
            return depth + 1
        case "Merge" if not is_loop_node:
            return max(0, depth - 1)
        case "Exit":
            return max(0, depth - 1)
    return depth


def _find_first_difference(
    tensors: list[str], probe_tensors: Callable[[Sequence[str]], dict[str, Difference]]
) -> tuple[str, Difference] | None:
    """Return the first of `tensors` that differs, with its Difference.

    A group that cannot be fetched, for example because it holds a tensor list or a handle, is bisected to skip only
    the unfetchable tensors.
    """
    groups = [tensors[start : start + _PROBE_GROUP_SIZE] for start in range(0, len(tensors), _PROBE_GROUP_SIZE)][::-1]
    while groups:
        group = groups.pop()
        with suppress(Error):
            if mismatches := [pair for pair in probe_tensors(group).items() if not pair[1].ok]:
                return mismatches[0]
            continue
        if len(group) > 1:
            groups += [group[len(group) // 2 :], group[: len(group) // 2]]
    return None
