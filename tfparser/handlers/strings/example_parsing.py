"""The ops that parse tf.train.Example records."""

from collections.abc import Sequence

from ...importer.registry import handles
from ...network.graph.dtypes import DType
from ...network.graph.ir import Slot
from ...network.graph.tensor_info import Shape, TensorInfo
from ...network.layers.builder import Builder
from ...network.layers.strings.example_parsing import ParseExample
from ...network.support.errors import require

type Shapes = tuple[Shape | None, ...]


def _list_output_names(count_attribute: str) -> tuple[str, ...]:
    return (
        f"sparse_indices*{count_attribute}",
        "sparse_values*sparse_types",
        f"sparse_shapes*{count_attribute}",
        "dense_values*Tdense",
    )


def _read_keys(builder: Builder, *slots: Slot) -> list[bytes]:
    return [key for slot in slots for key in builder.read_const(slot, "the names of features").flat]


def _add_example_parser(
    builder: Builder,
    records: Slot,
    sparse_keys: Sequence[bytes],
    sparse_types: Sequence[DType],
    dense_keys: Sequence[bytes],
    dense_shapes: Shapes,
    defaults: Sequence[Slot],
) -> list[Slot]:
    is_complete = len(sparse_keys) == len(sparse_types) and len(dense_keys) == len(dense_shapes) == len(defaults)
    require(is_complete, "each sparse feature needs a type, and each dense one a shape and a default")
    infos = [TensorInfo(shape, default.info.dtype) for shape, default in zip(dense_shapes, defaults)]
    layer = ParseExample(tuple(zip(sparse_keys, sparse_types)), tuple(zip(dense_keys, infos)))
    outputs, sparse_output_count = builder.add_all(layer, records, *defaults), 3 * len(sparse_keys)
    return [
        *outputs[0:sparse_output_count:3],
        *outputs[1:sparse_output_count:3],
        *outputs[2:sparse_output_count:3],
        *outputs[sparse_output_count:],
    ]


@handles("ParseExample", outputs=_list_output_names("Nsparse"))
def parse_parse_example(
    builder: Builder,
    serialized: Slot,
    names: Slot,
    *keys_and_defaults: Slot,
    Nsparse: int,
    Ndense: int,
    sparse_types: tuple[DType, ...],
    dense_shapes: Shapes,
) -> list[Slot]:
    keys, defaults = _read_keys(builder, *keys_and_defaults[: Nsparse + Ndense]), keys_and_defaults[Nsparse + Ndense :]
    return _add_example_parser(
        builder, serialized, keys[:Nsparse], sparse_types, keys[Nsparse:], dense_shapes, defaults
    )


@handles("ParseSingleExample", outputs=_list_output_names("num_sparse"))
def parse_parse_single_example(
    builder: Builder,
    serialized: Slot,
    *dense_defaults: Slot,
    num_sparse: int,
    sparse_keys: tuple[str, ...],
    dense_keys: tuple[str, ...],
    sparse_types: tuple[DType, ...],
    dense_shapes: Shapes,
) -> list[Slot]:
    sparse, dense = [[key.encode(errors="surrogateescape") for key in keys] for keys in (sparse_keys, dense_keys)]
    return _add_example_parser(builder, serialized, sparse, sparse_types, dense, dense_shapes, dense_defaults)


@handles(
    "ParseExampleV2",
    outputs=(
        *_list_output_names("num_sparse"),
        "ragged_values*ragged_value_types",
        "ragged_row_splits*ragged_split_types",
    ),
)
def parse_parse_example_v2(
    builder: Builder,
    serialized: Slot,
    names: Slot,
    sparse_keys: Slot,
    dense_keys: Slot,
    ragged_keys: Slot,
    *dense_defaults: Slot,
    num_sparse: int,
    sparse_types: tuple[DType, ...],
    ragged_value_types: tuple[DType, ...],
    ragged_split_types: tuple[DType, ...],
    dense_shapes: Shapes,
) -> list[Slot]:
    sparse, dense, ragged = [_read_keys(builder, keys) for keys in (sparse_keys, dense_keys, ragged_keys)]
    outputs = _add_example_parser(builder, serialized, sparse, sparse_types, dense, dense_shapes, dense_defaults)
    if not ragged:
        return outputs
    require(
        len(ragged) == len(ragged_value_types) == len(ragged_split_types),
        "ragged_value_types and ragged_split_types must have one entry for each ragged key",
    )
    ragged_outputs = builder.add_all(ParseExample(ragged=tuple(zip(ragged, ragged_value_types))), serialized)
    return [*outputs, *ragged_outputs[::2], *map(builder.cast, ragged_outputs[1::2], ragged_split_types)]
