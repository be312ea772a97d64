"""Loads a frozen graph or a SavedModel into a TensorFlow session."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import tensorflow as tf
from google.protobuf import text_format
from tensorflow.core.protobuf.config_pb2 import CallableOptions
from tensorflow.python.tools.saved_model_utils import get_meta_graph_def

from scripts.harness.cases import Case

v1 = tf.compat.v1


def read_graph(path: Path) -> v1.GraphDef:
    if path.suffix == ".pbtxt":
        return text_format.Parse(path.read_text(), v1.GraphDef())
    return v1.GraphDef.FromString(path.read_bytes())


def open_session(model_path: Path, case: Case, thread_count: int = 0) -> v1.Session:
    # -1 runs ops on the calling thread, which avoids a thread switch.
    config = v1.ConfigProto(intra_op_parallelism_threads=thread_count, inter_op_parallelism_threads=-1)
    session = v1.Session(graph=tf.Graph(), config=config)
    with session.graph.as_default():
        if model_path.is_dir():
            v1.saved_model.load(session, case.metadata.get("tags", ["serve"]), str(model_path))
        else:
            tf.import_graph_def(read_graph(model_path), name="")
    return session


def get_tensor_names(case: Case) -> tuple[list[str], list[str]]:
    """Return the names of the input and output tensors of `case` in the session that `open_session` returns."""
    if not case.has_signature_keys:
        return case.input_names, case.output_names
    meta_graph = get_meta_graph_def(str(case.model_path), ",".join(case.metadata.get("tags", ["serve"])))
    signature = meta_graph.signature_def[case.metadata["signature"]]
    return (
        [signature.inputs[name].name for name in case.input_names],
        [signature.outputs[name].name for name in case.output_names],
    )


def create_callable(
    session: v1.Session, input_names: list[str], output_names: list[str]
) -> Callable[..., list[np.ndarray]]:
    """Return a function from `input_names` to `output_names` that skips the name lookups of `session.run`."""
    return session._make_callable_from_options(CallableOptions(feed=input_names, fetch=output_names))
