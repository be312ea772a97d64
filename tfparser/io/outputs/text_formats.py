"""Serializes arrays as JSON and CSV in chunks, so that memory use does not grow with their size."""

import csv
import io
import json
import math
from collections.abc import Iterable, Iterator, Mapping
from itertools import batched, chain
from typing import Any

import numpy as np

from ...network.graph.dtypes import STRING, Array
from ...network.support.errors import require
from ..arrays import widen_bfloat16

CHUNK_SIZE = 1 << 12
"""The maximum number of elements that exist as Python objects at one time."""

_FORMULA_PREFIXES = tuple("=+-@\t\r\n")


def format_json_array(array: Array) -> Iterator[str]:
    """Yield the text of `array` as nested JSON lists."""
    element_count = math.prod(size or 1 for size in array.shape)
    if element_count <= CHUNK_SIZE:
        yield _dump_json(array)
        return
    chunk_row_count = CHUNK_SIZE * (len(array) or 1) // element_count
    if chunk_row_count:
        starts = range(0, len(array), chunk_row_count)
        yield from format_json_list([_dump_json(array[start : start + chunk_row_count])[1:-1]] for start in starts)
    else:
        yield from format_json_list(map(format_json_array, array))


def format_json_list(items: Iterable[Iterable[str]], brackets: str = "[]") -> Iterator[str]:
    """Yield the text fragments of each of `items`, separated by commas and enclosed in `brackets`."""
    yield brackets[0]
    for index, fragments in enumerate(items):
        if index:
            yield ", "
        yield from fragments
    yield brackets[1]


def to_json_value(value: Any) -> Any:
    """JSON has no complex numbers, NaN or infinities: they become pairs and strings."""
    if isinstance(value, list):
        return [to_json_value(item) for item in value]
    if isinstance(value, complex):
        return to_json_value([value.real, value.imag])
    return json.dumps(value) if isinstance(value, float) and not math.isfinite(value) else value


def format_csv_arrays(arrays: Mapping[str, Array]) -> Iterator[str]:
    """Yield one row for each index of the first axis. Several `arrays` are concatenated by column, under a header."""
    tables = {name: x.reshape(len(x) if x.ndim else 1, math.prod(x.shape[1:])) for name, x in arrays.items()}
    row_counts = {name: len(table) for name, table in tables.items()}
    require(len(set(row_counts.values())) == 1, f"the outputs differ in row count, {row_counts}: write .json or .npz")
    if len(tables) > 1:
        yield from _format_long_row(
            escape_formula(name if table.shape[1] == 1 else f"{name}[{column}]")
            for name, table in tables.items()
            for column in range(table.shape[1])
        )
    column_count = sum(table.shape[1] for table in tables.values())
    if column_count > CHUNK_SIZE:
        for row_parts in zip(*tables.values()):
            cell_chunks = (_to_cells(chunk) for part in row_parts for chunk in _split_rows(part, CHUNK_SIZE))
            yield from _format_long_row(chain.from_iterable(cell_chunks))
        return
    chunk_row_count = CHUNK_SIZE // (column_count or 1)
    for chunks in zip(*(_split_rows(table, chunk_row_count) for table in tables.values())):
        yield format_csv_rows(map(chain.from_iterable, zip(*map(_to_cells, chunks))))


def format_csv_rows(rows: Iterable[Iterable[Any]]) -> str:
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue()


def escape_formula(text: str) -> str:
    """Escape `text` if it starts like a formula, which a spreadsheet would evaluate."""
    return f"'{text}" if text.lstrip(" ").startswith(_FORMULA_PREFIXES) else text


def _format_long_row(cells: Iterable[Any]) -> Iterator[str]:
    for index, chunk in enumerate(batched(cells, CHUNK_SIZE, strict=False)):
        # The leading empty cell produces the separator after the previous chunk.
        yield format_csv_rows([("", *chunk) if index else chunk]).removesuffix(csv.excel.lineterminator)
    yield csv.excel.lineterminator


def _split_rows(array: Array, row_count: int) -> Iterator[Array]:
    return (array[start : start + row_count] for start in range(0, len(array), row_count))


def _dump_json(array: Array) -> str:
    is_json_compatible = array.dtype == STRING or (array.dtype.kind != "c" and np.isfinite(widen_bfloat16(array)).all())
    values = _to_lists(array)
    return json.dumps(values if is_json_compatible else to_json_value(values), allow_nan=False)


def _to_cells(array: Array) -> Any:
    if array.dtype == STRING:
        return np.frompyfunc(lambda item: escape_formula(_decode_string(item)), 1, 1)(array).tolist()
    return _to_lists(array)


def _to_lists(array: Array) -> Any:
    """Convert `array` to nested lists of Python values. A float prints with the fewest digits that round-trip."""
    if array.dtype == STRING:
        return np.array(list(map(_decode_string, array.flat)), object).reshape(array.shape).tolist()
    array = widen_bfloat16(array)
    if array.dtype.kind == "f" and array.dtype != np.float64:
        array = array.astype(str).astype(np.float64)
    return array.tolist()


def _decode_string(item: bytes) -> str:
    return item.decode(errors="surrogateescape")
