"""Infers the dtype and shape of a tensor at which the graph is cut from the attributes of adjacent nodes."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ..formats.nodes import Node
from ..network.graph.dtypes import BOOL, FLOAT32, INT32, STRING, UINT8, DType
from ..network.graph.tensor_info import Shape
from .output_detection import PLACEHOLDERS
from .support import DEQUEUES
from .traversal import Nodes, get_node_name, get_output_index

_LAST_PRODUCER_WITH_AMBIGUOUS_SCALARS = 21

_OUTPUT_TYPES: dict[str, tuple[DType, ...]] = {
    **dict.fromkeys(
        ("DecodeJpeg", "DecodeAndCropJpeg", "DecodePng", "DecodeImage", "DecodeGif", "DecodeBmp"), (UINT8,)
    ),
    **dict.fromkeys(("ReadFile", "DecodeBase64"), (STRING,)),
    **dict.fromkeys(("ResizeBilinear", "ResizeBicubic", "ResizeArea", "CropAndResize", "Dequantize"), (FLOAT32,)),
    **dict.fromkeys(("AudioSpectrogram", "Mfcc"), (FLOAT32,)),
    **dict.fromkeys(("Less", "LessEqual", "Greater", "GreaterEqual", "Equal", "NotEqual"), (BOOL,)),
    "DecodeWav": (FLOAT32, INT32),
}
_OUTPUT_ATTRIBUTES = ("dtype", "DstT", "out_type", "output_type", "Tout", "output_types", "component_types")

_INPUT_TYPES: dict[str, tuple[str | DType, ...]] = {
    **dict.fromkeys(("Add", "AddV2", "Sub", "Mul", "Div", "RealDiv", "Maximum", "Minimum", "Pow"), ("T", "T")),
    **dict.fromkeys(("Less", "LessEqual", "Greater", "GreaterEqual", "Equal", "NotEqual"), ("T", "T")),
    **dict.fromkeys(("MatMul", "BatchMatMulV2", "Conv2D", "BiasAdd", "SquaredDifference"), ("T", "T")),
    **dict.fromkeys(("Concat", "Split", "Conv2DBackpropInput"), (INT32, "T", "T")),
    **dict.fromkeys(("Select", "SelectV2"), (BOOL, "T", "T")),
    **dict.fromkeys(("Switch", "RefSwitch"), ("T", BOOL)),
    **dict.fromkeys(("LogicalAnd", "LogicalOr", "LogicalNot", "All", "Any"), (BOOL,)),
    **dict.fromkeys(("Gather", "GatherV2", "GatherNd"), ("Tparams", "Tindices")),
    **dict.fromkeys(("If", "StatelessIf"), ("Tcond",)),
    "Cast": ("SrcT",),
    "Fill": (INT32, "T"),
    "OneHot": ("TI", INT32, "T", "T"),
    "Reshape": ("T", "Tshape"),
}
"""The input dtypes, or their attribute names, of ops whose first input is not `T` or that declare further inputs."""


def get_produced_dtype(node: Node, index: int) -> DType | None:
    """Return the dtype of output `index` that the attributes of `node` declare."""
    for attribute in _OUTPUT_ATTRIBUTES:
        if (dtype := _get_dtype_at(node.attrs.get(attribute), index)) is not None:
            return dtype
    return _get_dtype_at(_OUTPUT_TYPES.get(node.op), index)


def get_consumed_dtype(nodes: Nodes, tensor: str) -> DType | None:
    """Return the dtype that a consumer of `tensor` declares, or else its producer's attribute `T`."""
    for node in nodes.values():
        for input_index in (input_index for input_index, name in enumerate(node.inputs) if name == tensor):
            if (dtype := next(_iterate_input_dtypes(node, input_index), None)) is not None:
                return dtype
    return _get_dtype_at(nodes[get_node_name(tensor)].attrs.get("T"), get_output_index(tensor))


def _iterate_input_dtypes(node: Node, input_index: int) -> Iterator[DType]:
    is_homogeneous = node.op in ("Pack", "AddN", "Merge") or (
        node.op == "ConcatV2" and input_index < len(node.inputs) - 1
    )
    types = ("T",) * len(node.inputs) if is_homogeneous else _INPUT_TYPES.get(node.op, ("T",))
    for declared in types[input_index : input_index + 1]:
        if isinstance(dtype := node.attrs.get(declared) if isinstance(declared, str) else declared, np.dtype):
            yield dtype
    for attribute in ("Tin", "T"):
        dtypes = node.attrs.get(attribute)
        if isinstance(dtypes, tuple) and (dtype := _get_dtype_at(dtypes, input_index - len(node.inputs) + len(dtypes))):
            yield dtype


def _get_dtype_at(types: Any, index: int) -> DType | None:
    types = types if isinstance(types, tuple) else (types,)
    return types[index] if 0 <= index < len(types) and isinstance(types[index], np.dtype) else None


def get_declared_shape(nodes: Nodes, tensor: str, producer_version: int) -> Shape | None:
    node, index = nodes[get_node_name(tensor)], get_output_index(tensor)
    if node.op in (*PLACEHOLDERS, "PlaceholderWithDefault"):
        shape = _to_shape(node.attrs.get("shape"))
        is_scalar_unranked = node.op == "Placeholder" and producer_version <= _LAST_PRODUCER_WITH_AMBIGUOUS_SCALARS
        return None if shape == () and is_scalar_unranked else shape
    if node.op in DEQUEUES:
        queue = nodes.get(node.inputs[0]) if node.inputs else None
        shape = _get_shape_at(queue.attrs.get("shapes"), index) if queue else None
        return shape if shape is None or len(node.inputs) == 1 else (None, *shape)
    return _get_shape_at(node.attrs.get("output_shapes"), index) if node.op.startswith("Iterator") else None


def _get_shape_at(shapes: Any, index: int) -> Shape | None:
    return _to_shape(shapes[index]) if isinstance(shapes, tuple) and index < len(shapes) else None


def _to_shape(value: Any) -> Shape | None:
    return value if isinstance(value, tuple) and all(size is None or type(size) is int for size in value) else None
