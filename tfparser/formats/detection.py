"""Detects a file's format from its content, and parses it if it is one of TensorFlow's graph formats."""

import re

from ..network.support.blobs import Blob
from ..network.support.errors import Error, require
from .schema import Message, get_message_class
from .sstable import is_sstable
from .wire import iterate_delimited_fields, parse_binary, parse_text

_HEAD_SIZE = 4096

_CONTROL_BYTE = re.compile(rb"[\x00-\x08\x0e-\x19\x1c-\x1f]")
_FIRST_FIELD = re.compile(rb"(?:\xef\xbb\xbf|\s|#[^\r\n]*+)*+(\w+)(?:\s|#[^\r\n]*+)*+[:{<\[]")
_TEXT_KINDS = ("GraphDef", "SavedModel", "MetaGraphDef")

_EXPORT_HINT = "export it as a SavedModel or a frozen graph"
_UNPACK_HINT = "unpack it, and pass the model inside"
_ARGUMENT_ORDER_HINT = "not a model: pass the model first, then its inputs"
_MISSING_GRAPH_HINT = (
    "which holds no graph: pass the .meta file or the SavedModel directory, or a graph with checkpoint="
)

# The leading bytes and the description of each format that is mistaken for a graph. The first match applies.
_FOREIGN_FORMATS = (
    (rb"version https://git-lfs", "a Git LFS pointer, not the model itself: run `git lfs pull`"),
    (rb"(/annex/objects|[./]*git/annex)/", "a git-annex pointer, not the model itself: run `git annex get`"),
    (rb"(?i)\s*<(!doctype html|html|head|!--)", "an HTML page, not the model itself: download the raw file"),
    (rb"\s*<\?xml", "an XML document (a server's error page, or an OpenVINO model), not a TensorFlow graph"),
    (rb"....TFL3", "a TensorFlow Lite model: run it with LiteRT, or pass the graph that it was converted from"),
    (rb"\x89HDF\r\n", f"a Keras HDF5 file: load it in Keras and {_EXPORT_HINT}"),
    (rb"PK\x03\x04.{26}(metadata|config)\.json", f"a Keras file: load it in Keras and {_EXPORT_HINT}"),
    (rb"PK\x03\x04.{26}[^/]*/data\.pkl", "a PyTorch file, not a TensorFlow graph"),
    (rb"PK\x03\x04.{26}[\w/]+\.npy|\x93NUMPY", f"a numpy array file, {_ARGUMENT_ORDER_HINT}"),
    (rb"PK\x03\x04", f"a zip archive: {_UNPACK_HINT}"),
    (rb"\x1f\x8b", f"a gzip archive: {_UNPACK_HINT}"),
    (rb".{257}ustar", f"a tar archive: {_UNPACK_HINT}"),
    (rb"BZh[1-9]|\xfd7zXZ|7z\xbc\xaf|\x28\xb5\x2f\xfd|Rar!", f"a compressed archive: {_UNPACK_HINT}"),
    (rb"\x89PNG|\xff\xd8\xff|GIF8", f"an image, {_ARGUMENT_ORDER_HINT}"),
    (rb"RIFF....WAVE", f"an audio file, {_ARGUMENT_ORDER_HINT}"),
    (rb"\x80[\x02-\x05]", "a Python pickle, which tfparser never reads"),
    (rb"GGUF", "a GGUF model, not a TensorFlow graph"),
    (rb'.{4}\0{4}\{\s*"', "a safetensors file of weights, with no graph"),
    (
        rb"\x08[\x03-\x20][\x12\x1a\x22\x28\x32\x3a]",
        "an ONNX model: run it with ONNX Runtime, or pass the graph that it came from",
    ),
    (rb".{24}.*?brain\.Event:", "a TensorBoard event log, not a model"),
    (rb"\x0a.{1,4}\x12.{0,200}?_tf_keras_", "the Keras metadata of a SavedModel: pass the directory that holds it"),
    (rb"\xff\xfe|\xfe\xff", "UTF-16 text: save it as UTF-8"),
    (
        rb"(\s|#[^\n]*+)*+(item|entry)\s*:?\s*\{",
        "a label map, which names a model's classes: pass the graph that came with it",
    ),
    (rb"(\s|#[^\n]*+)*+model\s*:?\s*\{", "a training pipeline's configuration: pass the exported graph"),
    (rb"\s*model_checkpoint_path", f"a list of checkpoints, {_MISSING_GRAPH_HINT}"),
    (rb'\s*\{.*"(modelTopology|weightsManifest)"', "a TensorFlow.js model: pass the graph that it was converted from"),
    (rb'\s*\{\s*"class_name"', f"a Keras model's description: load it in Keras and {_EXPORT_HINT}"),
    (rb'\s*[{\[]\s*["{]', "a JSON document, not a TensorFlow graph"),
    (rb"\0{64}", "zero-filled at its start, like an unfinished download: fetch it again"),
)


def parse_model(blob: Blob) -> tuple[str, Message]:
    """Return the format's name and the message in `blob`: a GraphDef, a MetaGraphDef or a SavedModel."""
    head = blob.read_head(_HEAD_SIZE)
    if not head:
        raise Error(f"{blob.name} is empty")
    is_text = not _CONTROL_BYTE.search(head)
    message = _parse_text(blob) if is_text else _parse_binary(blob, head)
    if message is None:
        raise Error(f"{blob.name} is {describe_foreign_format(blob) or _describe_damage(blob, head, is_text)}")
    kind = message.DESCRIPTOR.name.replace("MetaGraphDef", "MetaGraph")
    return f"text {kind}" if is_text and kind == "GraphDef" else kind, message


def describe_foreign_format(blob: Blob) -> str | None:
    """Return the format of `blob` and a remedy, if it is one that is commonly mistaken for a graph."""
    head = blob.read_head(_HEAD_SIZE).removeprefix(b"\xef\xbb\xbf")
    if is_sstable(blob):
        return f"a checkpoint, {_MISSING_GRAPH_HINT}"
    description = next((text for pattern, text in _FOREIGN_FORMATS if re.match(pattern, head, re.DOTALL)), None)
    if re.search(r"\.data-\d{5}-of-\d{5}$", blob.name) and "pointer" not in (description or ""):
        return f"a checkpoint's data, {_MISSING_GRAPH_HINT}"  # Shards have no header: only the name identifies them.
    return description


def _parse_binary(blob: Blob, head: bytes) -> Message | None:
    # There is no magic number, and one kind of message often parses as another. So look for nodes in the result.
    for kind in ["SavedModel"] if head[0] == 0x08 else ["GraphDef", "MetaGraphDef", "SavedModel"]:
        message = parse_binary(kind, blob)
        if message is not None and _has_nodes(message):
            return message
    return None


def _has_nodes(message: Message) -> bool:
    match message.DESCRIPTOR.name:
        case "SavedModel":
            return any(map(_has_nodes, message.meta_graphs))
        case "MetaGraphDef":
            return _has_nodes(message.graph_def)
    return any(node.name and node.op and node.name.isprintable() and node.op.isprintable() for node in message.node)


def _parse_text(blob: Blob) -> Message | None:
    with blob.map_memory() as data:
        first = _FIRST_FIELD.match(data)
        field = first[1].decode() if first else None
    for kind in _TEXT_KINDS:
        if field in get_message_class(kind).DESCRIPTOR.fields_by_name:
            message = parse_text(kind, blob)
            require(_has_nodes(message), f"{blob.name} is a text {kind} with no nodes")
            return message
    return None


def _describe_damage(blob: Blob, head: bytes, is_text: bool) -> str:
    if is_text:
        line = head.decode("utf-8-sig", "replace").strip().partition("\n")[0].strip()
        return f"text, but not a TensorFlow graph: it starts with {line[:40]!r}" if line else "whitespace only"
    if re.match(rb"\x0a.{1,5}[\x0a\x12]|\x08\x01\x12", head, re.DOTALL):
        with blob.map_memory() as data:
            end = max((stop for *_, stop in iterate_delimited_fields(data, 0, blob.size)), default=0)
        if end > blob.size:
            return f"truncated or damaged: it ends after {blob.size:,} bytes of at least {end:,}; fetch it again"
        return "damaged: it starts like a TensorFlow graph, but does not parse as one; fetch it again, in binary mode"
    if re.fullmatch(rb"(\x12\x00)?\x22.{1,12}", head, re.DOTALL):
        return "a GraphDef with no nodes"
    return f"not a TensorFlow graph, a SavedModel or a .tfnet file: it starts with the bytes {head[:8].hex(' ')}"
