"""Lookup tables. A table is two variables, its keys and its values, which its initializer assigns."""

from collections.abc import Sequence

import numpy as np

from ...importer.registry import handles
from ...importer.resources import get_table_variables
from ...importer.scope import Handle, Scope, get_handle
from ...network.graph.dtypes import INT32, STRING, Array, DType
from ...network.graph.ir import Slot
from ...network.graph.tensor_info import Shape
from ...network.layers.strings.lookup import LookupTableFind, LookupTableRemove, LookupTableSize
from ...network.support.blobs import open_blob
from ...network.support.errors import Error, require
from ..composites import concat, flatten, reshape, size_along
from .variables import get_handle_name

_WHOLE_LINE, _LINE_NUMBER = -2, -1


def _get_table_handle(table: Slot) -> Handle:
    handle = get_handle(table)
    if handle is None or not handle.dtypes:
        raise Error("its first input must be a table")
    return handle


def _read_entries(builder: Scope, table: Slot) -> list[Slot]:
    """Return the keys and the values of `table`."""
    builder.context.read_tables.add(_get_table_handle(table).name)
    return list(map(builder.read_variable, get_table_variables(_get_table_handle(table).name)))


def _write_entries(builder: Scope, table: Slot, keys: Slot, values: Slot) -> None:
    for variable, slot in zip(get_table_variables(_get_table_handle(table).name), (keys, values)):
        builder.write_variable(variable, slot)


@handles("HashTable", "HashTableV2")
def parse_hash_table(
    builder: Scope,
    *,
    key_dtype: DType,
    value_dtype: DType,
    container: str = "",
    shared_name: str = "",
    use_node_name_sharing: bool = False,
) -> Slot:
    return builder.add(Handle(get_handle_name(builder, container, shared_name), dtypes=(key_dtype, value_dtype)))


@handles("MutableHashTable", "MutableHashTableV2", "MutableHashTableOfTensors", "MutableHashTableOfTensorsV2")
def parse_mutable_hash_table(
    builder: Scope,
    *,
    key_dtype: DType,
    value_dtype: DType,
    value_shape: Shape | None = (),
    container: str = "",
    shared_name: str = "",
    use_node_name_sharing: bool = False,
) -> Slot:
    table = parse_hash_table(
        builder, key_dtype=key_dtype, value_dtype=value_dtype, container=container, shared_name=shared_name
    )
    entries = np.empty(0, key_dtype), np.empty((0, *[size or 0 for size in value_shape or ()]), value_dtype)
    builder.context.resources.empty_tables.update(zip(get_table_variables(_get_table_handle(table).name), entries))
    return table


@handles("InitializeTable", "InitializeTableV2", "LookupTableImport", "LookupTableImportV2")
def parse_initialize_table(builder: Scope, table: Slot, keys: Slot, values: Slot) -> None:
    handle = _get_table_handle(table)
    require((keys.info.dtype, values.info.dtype) == handle.dtypes, "the keys and values must have the table's dtypes")
    keys_variable = get_table_variables(handle.name)[0]
    # An immutable table keeps the entries of its first initializer.
    if keys_variable in builder.context.resources.empty_tables or not builder.is_assigned(keys_variable):
        _write_entries(builder, table, keys, values)


@handles("LookupTableInsert", "LookupTableInsertV2")
def parse_lookup_table_insert(builder: Scope, table: Slot, keys: Slot, values: Slot) -> None:
    old_keys, old_values = builder.add_all(LookupTableRemove(), *_read_entries(builder, table), keys)
    empty_values = builder.context.resources.empty_tables.get(get_table_variables(_get_table_handle(table).name)[1])
    if empty_values is None:
        raise Error("its first input must be a mutable table")
    keys, value_shape = flatten(builder, keys), empty_values.shape[1:]
    values = reshape(builder, values, [size_along(builder, keys, 0), *value_shape])
    values = concat(builder, [old_values, values], 0)
    _write_entries(builder, table, concat(builder, [old_keys, keys], 0), values)


@handles("LookupTableRemoveV2")
def parse_lookup_table_remove_v2(builder: Scope, table: Slot, keys: Slot) -> None:
    _write_entries(builder, table, *builder.add_all(LookupTableRemove(), *_read_entries(builder, table), keys))


@handles("InitializeTableFromTextFile", "InitializeTableFromTextFileV2")
def parse_initialize_table_from_text_file(
    builder: Scope,
    table: Slot,
    filename: Slot,
    *,
    key_index: int,
    value_index: int,
    vocab_size: int = -1,
    delimiter: str = "\t",
    offset: int = 0,
) -> None:
    file = open_blob(builder.context.resources.get_asset(builder.read_const(filename, "the file's name").item()))
    lines = file.read(0, file.size).replace(b"\r", b"").removesuffix(b"\n").split(b"\n") if file.size else []
    if len(lines) < vocab_size:
        raise Error(f"{file.name} has {len(lines)} lines, but should have {vocab_size}")
    lines = lines[:vocab_size] if vocab_size >= 0 else lines
    if not all(lines):
        raise Error(f"line {lines.index(b'') + 1} of {file.name} is empty")
    separator = delimiter.encode(errors="surrogateescape")
    try:
        indices = zip((key_index, value_index), _get_table_handle(table).dtypes)
        columns = [_parse_column(lines, index, separator, offset, dtype) for index, dtype in indices]
    except (IndexError, ValueError, OverflowError) as error:
        raise Error(f"{file.name} lacks a column, or has text where a number should be: {error}") from None
    parse_initialize_table(builder, table, *map(builder.constant, columns))


def _parse_column(lines: Sequence[bytes], index: int, separator: bytes, offset: int, dtype: DType) -> Array:
    if index == _LINE_NUMBER:
        return np.arange(offset, offset + len(lines), dtype=dtype)
    fields = lines if index == _WHOLE_LINE else [line.split(separator)[index] for line in lines]
    column = np.array(fields if dtype == STRING else list(map(float if dtype.kind == "f" else int, fields)), dtype)
    # TensorFlow adds `offset` to an int32 column, but not to an int64 one.
    return column + offset if dtype == INT32 else column


@handles("LookupTableFind", "LookupTableFindV2")
def parse_lookup_table_find(builder: Scope, table: Slot, keys: Slot, default_value: Slot) -> Slot:
    return builder.add(LookupTableFind(), *_read_entries(builder, table), keys, default_value)


@handles("LookupTableSize", "LookupTableSizeV2")
def parse_lookup_table_size(builder: Scope, table: Slot) -> Slot:
    return builder.add(LookupTableSize(), _read_entries(builder, table)[0])
