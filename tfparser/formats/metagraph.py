"""Reads the metadata of a SavedModel or a .meta file: tags, signatures, initializers and assets."""

import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from ..network.frozen import frozen
from ..network.support.errors import Error, require
from .call_order import CallOrderReader
from .schema import Message
from .wire import parse_record

_INIT_SIGNATURE = "__saved_model_init_op"
_DEFAULT_SIGNATURE = "serving_default"


@frozen
class Signature:
    """A SavedModel's own names for tensors: key -> tensor name, in call order."""

    inputs: dict[str, str]
    outputs: dict[str, str]
    unordered_inputs: tuple[tuple[str, ...], ...] = ()
    """Groups of input keys whose relative order the file does not record."""


def select_meta_graph(meta_graphs: list[Message], tags: str | Iterable[str] | None) -> Message:
    """Return the MetaGraph with exactly `tags`. The default is the only one, or else the one tagged `serve`."""
    if tags is None and len(meta_graphs) == 1:
        return meta_graphs[0]
    if isinstance(tags, str):
        tags = [tag.strip() for tag in tags.split(",") if tag.strip()]
    expected_tags = {"serve"} if tags is None else set(tags)
    for meta_graph in meta_graphs:
        if set(meta_graph.meta_info_def.tags) == expected_tags:
            return meta_graph
    available_tags = " or ".join(str(sorted(meta_graph.meta_info_def.tags)) for meta_graph in meta_graphs)
    raise Error(f"the model has no graph with the tags {sorted(expected_tags)}: pass tags={available_tags}")


def read_signatures(meta_graph: Message) -> dict[str, Signature]:
    reader = CallOrderReader(meta_graph)
    return {
        name: _read_signature(signature, reader)
        for name, signature in sorted(meta_graph.signature_def.items())
        if not name.startswith("__saved_model_")
    }


def _read_signature(signature: Message, reader: CallOrderReader) -> Signature:
    inputs, outputs = dict(_iterate_tensors(signature.inputs)), dict(_iterate_tensors(signature.outputs))
    order = reader.read_order(inputs, outputs)
    return Signature(
        {key: inputs[key] for group in order.input_groups for key in group},
        {key: outputs[key] for key in order.output_keys},
        tuple(tuple(group) for group in order.input_groups if len(group) > 1),
    )


def _iterate_tensors(endpoints: Mapping[str, Message]) -> Iterator[tuple[str, str]]:
    """Yield (key, tensor name) pairs. A sparse or ragged tensor has one key for each of its components."""
    for key, endpoint in sorted(endpoints.items()):
        if endpoint.HasField("coo_sparse"):
            for component_name in ("indices", "values", "dense_shape"):
                yield f"{key}.{component_name}", getattr(endpoint.coo_sparse, f"{component_name}_tensor_name")
        elif endpoint.HasField("composite_tensor"):
            for index, component in enumerate(endpoint.composite_tensor.components):
                yield f"{key}.{index}", component.name
        else:
            yield key, endpoint.name


def select_signature(signatures: Mapping[str, Signature], name: str | None) -> Signature | None:
    if name is None:
        return next(iter(signatures.values())) if len(signatures) == 1 else signatures.get(_DEFAULT_SIGNATURE)
    if name not in signatures:
        hint = (
            f"pass one of {list(signatures)}" if signatures else "it has none, so name its inputs and outputs instead"
        )
        raise Error(f"the model has no signature {name!r}: {hint}")
    return signatures[name]


def read_initializers(meta_graph: Message) -> list[str]:
    if _INIT_SIGNATURE in meta_graph.signature_def:
        names = [endpoint.name for endpoint in meta_graph.signature_def[_INIT_SIGNATURE].outputs.values()]
    else:
        collections = ("saved_model_main_op", "legacy_init_op", "table_initializer")
        collection = next((key for key in collections if key in meta_graph.collection_def), None)
        names = meta_graph.collection_def[collection].node_list.value if collection else []
    return [name.partition(":")[0] for name in names]


def read_assets(meta_graph: Message, model_file: Path) -> dict[str, Path]:
    assets = list(meta_graph.asset_file_def)
    if not assets and "saved_model_assets" in meta_graph.collection_def:
        assets = [
            parse_record("Asset", packed.value)
            for packed in meta_graph.collection_def["saved_model_assets"].any_list.value
        ]
    return {asset.tensor_info.name: _resolve_asset_path(asset.filename, model_file) for asset in assets}


def _resolve_asset_path(filename: str, model_file: Path) -> Path:
    message = f"the asset {filename!r} is not a file in the model's directory, and a model may read no other"
    require(filename and "\0" not in filename, message)
    path = model_file.parent / "assets" / filename
    # A download cache makes each file a symlink into one store, so the graph's resolved directory is allowed too.
    allowed_directories = os.path.realpath(model_file.parent), os.path.dirname(os.path.realpath(model_file))
    require(any(map(Path(os.path.realpath(path)).is_relative_to, allowed_directories)), message)
    return path
