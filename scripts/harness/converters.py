"""Prunes a case's graph and converts it to each peer's format. These functions run in a worker process."""

from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import openvino
import tensorflow as tf
import tf2onnx.convert
import tf2onnx.optimizer
from google.protobuf.message import Message
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2
from tf2onnx.graph import Graph, Node
from tf2onnx.optimizer import optimize_graph

from scripts.harness.cases import Case, ShapeMode, get_pruned_feeds, save_arrays
from scripts.harness.tensorflow_session import get_tensor_names, open_session, read_graph

v1 = tf.compat.v1
LARGE_IMAGE_SIZE = (360, 640)
LARGE_MODEL_BYTES = 200_000_000


def get_node_names(tensor_names: list[str]) -> list[str]:
    return [name.partition(":")[0] for name in tensor_names]


def freeze_signature(case: Case) -> tuple[v1.GraphDef, list[str], list[str]]:
    saved_model = tf.saved_model.load(str(case.model_path), case.metadata.get("tags"))
    signature = saved_model.signatures[case.metadata["signature"]]
    frozen = convert_variables_to_constants_v2(signature, lower_control_flow=False)
    # A function's inputs and outputs are sorted by their signature keys.
    inputs = dict(zip(sorted(signature.structured_input_signature[1]), frozen.inputs, strict=True))
    outputs = dict(zip(sorted(signature.structured_outputs), frozen.outputs, strict=True))
    input_names = [inputs[key].name for key in case.input_names]
    return frozen.graph.as_graph_def(), input_names, [outputs[key].name for key in case.output_names]


def freeze_model(case: Case) -> tuple[v1.GraphDef, list[str], list[str]]:
    """Return the graph of `case` with its variables frozen, and the names of its input and output tensors."""
    if case.has_signature_keys:
        return freeze_signature(case)
    if case.model_path.is_dir():
        with open_session(case.model_path, case) as session:
            output_nodes = get_node_names(case.output_names)
            graph = v1.graph_util.convert_variables_to_constants(session, session.graph_def, output_nodes)
    else:
        graph = read_graph(case.model_path)
    return graph, case.input_names, case.output_names


def get_input_shape(node: v1.NodeDef, sample: np.ndarray, shape_mode: ShapeMode) -> tf.TensorShape:
    if shape_mode == "declared":
        return tf.TensorShape(node.attr["shape"].shape)
    return tf.TensorShape((1, None, None, sample.shape[-1]) if shape_mode == "image" else sample.shape)


def prune_graph(case: Case, output_path: Path, shape_mode: ShapeMode) -> None:
    """Write a frozen graph of the nodes that the outputs need, with input shapes according to `shape_mode`."""
    source, input_names, output_names = freeze_model(case)
    feeds = case.load_feeds()
    nodes = {node.name: node for node in source.node}
    with tf.Graph().as_default() as graph:
        inputs = {}
        for index, (name, node_name, x) in enumerate(zip(input_names, get_node_names(input_names), feeds.values())):
            if f"feed_{index}:0" in get_pruned_feeds(feeds):
                shape = get_input_shape(nodes[node_name], x, shape_mode)
                inputs[name] = v1.placeholder(x.dtype, shape, name=f"feed_{index}")
            else:
                inputs[name] = tf.constant(x)
        output_nodes = get_node_names(case.pruned_output_names)
        for name, y in zip(output_nodes, tf.import_graph_def(source, inputs, output_names, name="model")):
            tf.identity(y, name=name)
    output_path.write_bytes(v1.graph_util.extract_sub_graph(graph.as_graph_def(), output_nodes).SerializeToString())


def write_large_image_arrays(case: Case, output_path: Path) -> None:
    """Write the arrays of `case` with its image tiled to `LARGE_IMAGE_SIZE`. Raise if the model rejects that size."""
    feeds = case.load_feeds()
    image = feeds[case.input_names[0]]
    rows, columns = (np.arange(new) % old for new, old in zip(LARGE_IMAGE_SIZE, image.shape[-3:-1]))
    feeds[case.input_names[0]] = np.ascontiguousarray(image[..., rows[:, None], columns, :])
    input_names, output_names = get_tensor_names(case)
    with open_session(case.model_path, case) as session:
        outputs = session.run(output_names, dict(zip(input_names, feeds.values())))
    save_arrays(output_path, list(feeds.values()), outputs)


def convert_for_openvino(case: Case, output_path: Path, pruned_path: Path) -> None:
    model = openvino.convert_model(pruned_path, output=case.pruned_output_names)
    openvino.save_model(model, output_path, compress_to_fp16=False)


def remove_noinline_attributes(node_or_function: Message) -> None:
    for name in ("_XlaMustCompile", "_noinline"):
        node_or_function.attr.pop(name, None)


def rewrite_for_tf2onnx(graph: v1.GraphDef) -> v1.GraphDef:
    """Allow every call in `graph` to be inlined, and replace Erfc, which tf2onnx lacks, with 1 - Erf."""
    for function in graph.library.function:
        for node_or_function in (function, *function.node_def):
            remove_noinline_attributes(node_or_function)
    for node in list(graph.node):
        remove_noinline_attributes(node)
        if node.op == "Erfc":
            attributes = {"dtype": node.attr["T"], "value": v1.AttrValue(tensor=tf.make_tensor_proto(1.0))}
            graph.node.add(name=f"{node.name}/one", op="Const", attr=attributes)
            graph.node.add(name=f"{node.name}/erf", op="Erf", input=node.input, attr=dict(node.attr))
            node.op, node.input[:] = "Sub", [f"{node.name}/one", f"{node.name}/erf"]
    return graph


def optimize_large_graph(graph: Graph, *_: Any, **options: Any) -> Graph:
    """Run tf2onnx's optimizer on `graph` without its two copies of the weights per pass, which take over 8 GB.

    One is a backup for error recovery. The other reserializes every node, which tf2onnx does again before it saves.
    """
    update_proto = Node.update_proto

    def update_unless_constant(node: Node, *arguments: Any) -> None:
        if not node.is_const():
            update_proto(node, *arguments)

    with patch.object(Node, "update_proto", update_unless_constant):
        return optimize_graph(graph, catch_errors=False, **options)


def convert_for_onnxruntime(case: Case, output_path: Path, pruned_path: Path) -> None:
    input_names, output_names = list(get_pruned_feeds(case.load_feeds())), case.pruned_output_names
    graph = rewrite_for_tf2onnx(read_graph(pruned_path))
    is_large = pruned_path.stat().st_size > LARGE_MODEL_BYTES
    with patch.object(tf2onnx.optimizer, "optimize_graph", optimize_large_graph if is_large else optimize_graph):
        tf2onnx.convert.from_graph_def(graph, None, input_names, output_names, opset=18, output_path=str(output_path))


def convert_for_litert(case: Case, output_path: Path, pruned_path: Path) -> None:
    input_nodes = get_node_names(list(get_pruned_feeds(case.load_feeds())))
    output_nodes = get_node_names(case.pruned_output_names)
    converter = v1.lite.TFLiteConverter.from_frozen_graph(str(pruned_path), input_nodes, output_nodes)
    converter.allow_custom_ops = True  # The interpreter implements AudioSpectrogram and Mfcc as custom ops.
    output_path.write_bytes(converter.convert())
