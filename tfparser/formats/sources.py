"""Opens a model from a path, bytes or a message, with its signatures, checkpoint and assets."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

from ..network.graph.dtypes import Array
from ..network.graph.ir import Network
from ..network.serialization import from_blob
from ..network.serialization.container import is_tfnet
from ..network.support.blobs import Blob, open_blob, wrap_read_errors
from ..network.support.errors import Error, require, suggest_names
from .checkpoint import find_checkpoint, read_checkpoint
from .detection import parse_model
from .graphdef import decode_graph
from .metagraph import Signature, read_assets, read_initializers, read_signatures, select_meta_graph, select_signature
from .nodes import Graph
from .restoring import find_saved_resources, restore_checkpoint
from .schema import Message, get_message_class

_MODEL_SUFFIXES = (".pb", ".pbtxt", ".meta", ".tfnet")
_MAX_DIRECTORY_ENTRIES = 2000


@dataclass
class Source:
    kind: str
    """`GraphDef`, `text GraphDef`, `SavedModel` or `MetaGraph`."""
    graph: Graph
    signature: Signature | None = None
    """The requested signature, else `serving_default`, else the only one. None if no rule selects one."""
    variables: Mapping[str, Array] = field(default_factory=dict)
    """The saved value of each variable node that has one, read on first use."""
    initializers: list[str] = field(default_factory=list)
    """The nodes that TensorFlow runs when it loads the model."""
    assets: dict[str, Path] = field(default_factory=dict)
    """The tensors (`name:0`) that TensorFlow feeds with the paths of the model's own files."""
    directory: Path | None = None
    """The directory of a SavedModel or a .meta file."""
    signatures: dict[str, Signature] = field(default_factory=dict)
    """All signatures of the model, by name."""
    has_checkpoint: bool = False
    expected_index: Path | None = None
    """The checkpoint index file that belongs to a SavedModel or a .meta file, whether or not it exists."""


def read_source(
    source: Any,
    *,
    signature: str | None = None,
    tags: str | Iterable[str] | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
) -> Source | Network:
    """Read `source`: a file, a SavedModel directory, bytes or a message. Its content determines the format."""
    path = _find_model_file(source) if isinstance(source, str | os.PathLike) else None
    blob = open_blob(path) if path else _create_memory_blob(source)
    if is_tfnet(blob):
        options = {"signature": signature, "tags": tags, "checkpoint": checkpoint}
        provided = " and ".join(name for name, value in options.items() if value is not None)
        require(not provided, f"{blob.name} is already converted: pass {provided} when converting the original")
        return from_blob(blob)
    kind, message = parse_model(blob)
    meta_graph = _get_meta_graph(message, tags)
    signatures = read_signatures(meta_graph)
    graph = decode_graph(message if kind.endswith("GraphDef") else meta_graph.graph_def, blob)
    model = Source(kind, graph, select_signature(signatures, signature), signatures=signatures)
    model.initializers = read_initializers(meta_graph)
    if path and not kind.endswith("GraphDef"):
        model.directory = path.parent
        model.assets = read_assets(meta_graph, path)
        if kind == "SavedModel":
            model.expected_index = path.parent / "variables" / "variables.index"
            for asset in model.assets.values():
                require(os.path.exists(asset), f"the SavedModel is incomplete: {asset} is missing")
        elif path.suffix == ".meta":
            model.expected_index = path.with_suffix(".index")
    if checkpoint is not None or model.directory:
        _restore_variables(model, checkpoint, meta_graph.saver_def.restore_op_name)
    return model


def _get_meta_graph(message: Message, tags: str | Iterable[str] | None) -> Message:
    """Return the MetaGraph of `message` that `tags` selects, or an empty one for a plain GraphDef."""
    match message.DESCRIPTOR.name:
        case "SavedModel":
            return select_meta_graph(list(message.meta_graphs), tags)
        case "MetaGraphDef":
            return select_meta_graph([message], tags)
    require(tags is None, "only a SavedModel has tags, and this is a plain graph: omit tags=")
    return get_message_class("MetaGraphDef")()


def _restore_variables(model: Source, checkpoint: str | os.PathLike[str] | None, restore_op: str) -> None:
    if checkpoint is not None:
        index = find_checkpoint(_parse_path(checkpoint))
        require(
            index,
            f"there is no checkpoint at {os.fspath(checkpoint)}: pass its directory, its .index file or its prefix",
        )
    else:
        index = model.expected_index and find_checkpoint(model.expected_index)
    if not index and model.kind == "SavedModel" and restore_op and find_saved_resources(model.graph, restore_op):
        raise Error(f"the SavedModel is incomplete: {model.expected_index} is missing")
    if index:
        model.has_checkpoint = True
        model.variables, table_nodes = restore_checkpoint(model.graph, read_checkpoint(index), restore_op)
        model.graph.nodes += table_nodes
        model.initializers[:0] = [node.name for node in table_nodes if node.op != "Const"]


def _create_memory_blob(source: Any) -> Blob:
    if isinstance(source, bytes | bytearray | memoryview):
        return Blob(bytes(source))
    if hasattr(source, "as_graph_def"):
        source = source.as_graph_def()
    if not hasattr(source, "SerializeToString"):
        raise Error(f"a model is specified as a path, as bytes or as a GraphDef, not as {type(source).__name__}")
    return Blob(source.SerializeToString(), f"the {type(source).__name__}")


def _parse_path(name: str | os.PathLike[str]) -> Path:
    text = os.fsdecode(name)
    require(
        text and "\0" not in text and "\n" not in text, f"{text[:40]!r} is not a path; pass a graph's content as bytes"
    )
    require("://" not in text, f"{text} is a URL, and tfparser reads only local files: download it first")
    return Path(os.path.expanduser(text))


def _find_model_file(name: str | os.PathLike[str]) -> Path:
    path = _parse_path(name)
    with wrap_read_errors(str(path)):
        if not path.exists():
            raise Error(f"{path} does not exist{_suggest_path(path)}")
        if not path.is_dir():
            return path
        for file in (path / "saved_model.pb", path / "saved_model.pbtxt"):
            if file.exists():
                return file
        raise Error(f"the directory {path} {_describe_directory(path)}")


def _suggest_path(path: Path) -> str:
    if Path(f"{path}.meta").exists():
        return f"; it is the prefix of a checkpoint, whose graph is {path}.meta"
    return suggest_names(path.name, (file.name for file in islice(path.parent.glob("*"), _MAX_DIRECTORY_ENTRIES)))


def _describe_directory(directory: Path) -> str:
    files = sorted(islice(directory.iterdir(), _MAX_DIRECTORY_ENTRIES))
    models = [str(file) for file in files if file.suffix in _MODEL_SUFFIXES or os.path.exists(file / "saved_model.pb")]
    if models:
        return f"is not a SavedModel; did you mean {' or '.join(map(repr, models[:5]))}?"
    if any(file.suffix == ".index" for file in files):
        return "holds a checkpoint without its graph: pass the SavedModel or a .meta file, or a graph with checkpoint="
    return f"holds no model: no saved_model.pb, and no {', '.join(_MODEL_SUFFIXES)} file"
