"""Runs a model in TensorFlow itself, as the reference for `verify`. No other module imports TensorFlow.

TensorFlow is optional and slow to import, so its modules are imported on demand.
"""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from ..formats.checkpoint import find_checkpoint
from ..formats.metagraph import select_meta_graph
from ..formats.sources import Source
from ..network.graph.dtypes import STRING, Array
from ..network.support.errors import Error, require
from .tensorflow_guard import TensorFlowGuard, UnsafeOpError


def import_tensorflow() -> Any:
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    try:
        import tensorflow
    except (Exception, SystemExit) as error:  # An incompatible numpy or protobuf causes errors of any type.
        raise Error(
            f"verify compares with TensorFlow, which cannot be imported ({type(error).__name__}: {error}): "
            "run `pip install tensorflow`, or install tfparser's extra [verify], which selects compatible versions"
        ) from None
    return tensorflow


class TensorFlowRunner:
    """`raw_source` is the argument of `verify`, and `source` is the result of `read_source` for it."""

    def __init__(self, raw_source: Any, source: Source, tags: Any, checkpoint: Any) -> None:
        self._tf = import_tensorflow()
        self._raw_source = Path(raw_source).expanduser() if isinstance(raw_source, str | os.PathLike) else raw_source
        self._source, self._tags, self._checkpoint = source, tags, checkpoint
        self.version: str = self._tf.__version__

    @contextmanager
    def open_session(self) -> Iterator[Any]:
        v1 = self._tf.compat.v1
        config = v1.ConfigProto(device_count={"GPU": 0}, allow_soft_placement=True)
        verbosity = v1.logging.get_verbosity()
        v1.logging.set_verbosity(v1.logging.ERROR)
        try:
            with v1.Graph().as_default(), v1.Session(config=config) as session:
                with _translate_errors("load"):
                    self._load_model(session)
                yield session
        finally:
            v1.logging.set_verbosity(verbosity)

    def fetch_tensors(self, session: Any, feeds: Mapping[str, Any], tensors: Sequence[str]) -> list[Array]:
        from tensorflow.core.protobuf.config_pb2 import CallableOptions

        self._guard.check_request(tensors, feeds)
        with _translate_errors("run"):
            # A callable skips the check of feeds against declared shapes, which `shapes` may have overridden.
            request = CallableOptions(feed=list(feeds), fetch=list({*tensors} - {*feeds}))
            dtypes = {name: session.graph.get_tensor_by_name(name).dtype.base_dtype for name in feeds}
            values = [np.asarray(value, dtypes[name].as_numpy_dtype, order="C") for name, value in feeds.items()]
            fetched = session._make_callable_from_options(request)(*values)
            results = dict(zip(feeds, values)) | dict(zip(request.fetch, fetched))
        arrays = [np.array(x, STRING) if isinstance(x := results[name], bytes) else np.asarray(x) for name in tensors]
        return [x.view(x.dtype[0]) if x.dtype.names else x for x in arrays]

    def _load_model(self, session: Any) -> None:
        """Import the graph, restore its variables and run its init op, checking each step before it runs."""
        from tensorflow.python.framework import op_def_registry
        from tensorflow.python.saved_model import loader_impl

        v1, kind, directory = self._tf.compat.v1, self._source.kind, self._source.directory
        prefix = self._checkpoint and Path(self._checkpoint).expanduser()
        saver = init_op = None
        if kind == "SavedModel":
            from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

            require(directory, "a SavedModel must be passed as a path")
            assert directory
            file = self._raw_source if self._raw_source.is_file() else min(directory.glob("saved_model.pb*"))
            meta_graph = select_meta_graph(list(self._parse_message(SavedModel(), file).meta_graphs), self._tags)
            saver = v1.train.import_meta_graph(meta_graph, clear_devices=True)
            init_op = loader_impl.get_init_op(meta_graph)
            prefix = prefix or directory / "variables" / "variables"
        elif kind == "MetaGraph":
            meta_graph = self._parse_message(v1.MetaGraphDef(), self._raw_source)
            saver = v1.train.import_meta_graph(meta_graph, clear_devices=True)
            prefix = prefix or (directory and self._raw_source)
        else:
            require(not prefix, "a checkpoint can be restored only into a SavedModel or a .meta graph")
            graph_def = self._parse_message(v1.GraphDef(), self._raw_source)
            for node in graph_def.node:
                node.device = ""
            v1.import_graph_def(graph_def, name="")
        self._guard = TensorFlowGuard(session.graph.as_graph_def(), op_def_registry.get)
        if saver and prefix and (index := find_checkpoint(prefix)):
            paths = {saver.saver_def.filename_tensor_name: str(index).removesuffix(".index")}
            self._run_op(session, saver.saver_def.restore_op_name, paths)
        if init_op is not None:
            self._run_op(session, init_op.name, {name: str(path) for name, path in self._source.assets.items()})

    def _run_op(self, session: Any, name: str, paths: Mapping[str, str]) -> None:
        """Run the op `name`, feeding the `paths` of the model's own files."""
        self._guard.check_request([name], paths=paths)
        session.run(name, paths)

    def _parse_message(self, message: Any, raw_source: Any) -> Any:
        from google.protobuf import message as messages
        from google.protobuf import text_format

        raw_source = raw_source.as_graph_def() if hasattr(raw_source, "as_graph_def") else raw_source
        if isinstance(raw_source, Path):
            raw_source = raw_source.read_bytes()
        data = raw_source.SerializeToString() if hasattr(raw_source, "SerializeToString") else bytes(raw_source)
        if not self._source.kind.startswith("text"):
            try:
                return message.FromString(data)
            except messages.DecodeError:
                pass  # A .meta file or a SavedModel may be text as well.
        return text_format.Parse(data.decode("utf-8-sig"), message)


@contextmanager
def _translate_errors(action: str) -> Iterator[None]:
    """Convert an exception in the block to an Error that names the failed `action`."""
    try:
        yield
    except UnsafeOpError:
        raise
    except Exception as error:  # TensorFlow's exceptions have no common base class.
        reason = str(getattr(error, "message", error)).strip().partition("\n")[0][:500]
        raise Error(f"TensorFlow cannot {action} this model: {reason}") from error
