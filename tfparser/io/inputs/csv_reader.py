"""Reads CSV files into tensors. An ambiguous file is rejected, with the option that resolves the ambiguity."""

import csv
import math
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, takewhile
from typing import NamedTuple

import numpy as np

from ...network.graph.dtypes import Array, DType, get_dtype_kind, get_dtype_name
from ...network.graph.tensor_info import Shape, TensorInfo, are_shapes_compatible, format_shape, multiply_sizes
from ...network.support.errors import Error, require, suggest_names
from ...network.support.limits import check_limit
from ..preprocessing import Hints, Preprocessing
from .literals import parse_integer

_NUMBER_PATTERN = re.compile(r"[+-]?((\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?|nan|inf|infinity)", re.I | re.A)
_GROUPED_NUMBER_PATTERN = re.compile(r"[+-]?[1-9]\d{0,2}([., '])\d{3}(\1\d{3})*([.,]\d+)?", re.A)
_DATA_CELL_PATTERN = re.compile(
    r"[-+(\[$€£]*[\d.,]*\d[\d.,\s%)\]+-]*|<?n/?a>?|null|none|-+|[?.]|\\N|#.*[!?]|#n/a", re.I
)
_BOOLEAN_VALUES = {"true": "1", "false": "0"}
_DIGIT_PATTERN = re.compile(r"\d")
_SEPARATOR_DECLARATION_PATTERN = re.compile(r'"?sep=(.)"?\n')
_HEADER_SEARCH_LINES = 32


class _Row(NamedTuple):
    line: int
    cells: list[str]

    @property
    def trimmed_length(self) -> int:
        """The length of `cells` without its trailing empty cells."""
        return next((count for count in range(len(self.cells), 0, -1) if self.cells[count - 1]), 0)


def read_csv(
    path: str, info: TensorInfo, preprocessing: Preprocessing, expected_columns: Sequence[str] | None, hints: Hints
) -> Array:
    """Read `path` as a tensor for `info`. A header must name the `expected_columns`, which also set the order."""
    separator = _find_separator(_read_lines(path))
    all_rows = list(_limit_rows(_split_rows(_read_lines(path), separator), info.dtype, preprocessing))
    preamble, rows = _split_preamble([row for row in all_rows if any(row.cells)], preprocessing)
    require(rows, "it holds no rows of numbers")
    if separator == "," and not (info.shape and info.shape[-1]):
        _resolve_decimal_commas(preamble, rows, preprocessing)
    header = _find_header(preamble, rows, preprocessing.columns or expected_columns)
    _check_row_lengths(preamble, header, rows)
    column_indices = _select_columns(header, rows, preprocessing.columns, expected_columns, hints)
    rows = [_Row(row.line, _get_cells(row, column_indices)) for row in rows]
    missing_lines = _find_missing_rows(all_rows, preamble, header, rows, column_indices, preprocessing.skip_rows or 0)
    rows = sorted([*rows, *(_Row(line, [""] * len(column_indices)) for line in missing_lines)])
    _describe_skipped_rows(all_rows, rows, hints)
    check_limit("tensor_bytes", len(rows) * len(column_indices) * info.dtype.itemsize, "the table")
    values = _parse_numbers(
        _fill_missing_rows(rows, info.dtype, hints), column_indices, separator, preprocessing.decimal, info.dtype
    )
    hints.insert(0, f"{values.shape[0]:,} rows of {values.shape[1]:,} numbers")
    return _reshape_table(values, info.shape, separator)


def read_column_names(path: str, preprocessing: Preprocessing) -> tuple[str, ...] | None:
    """Return the names of the data columns, or None without a header. Only the start of `path` is read."""
    lines = list(islice(_read_lines(path), (preprocessing.skip_rows or 0) + _HEADER_SEARCH_LINES))
    preamble, rows = _split_preamble(
        [row for row in _split_rows(lines, _find_separator(lines)) if any(row.cells)], preprocessing
    )
    header = _find_header(preamble, rows, None) if rows else None
    return header and tuple(_get_cells(header, _select_columns(header, rows, None, None, [])))


def _read_lines(path: str) -> Iterator[str]:
    # Numbers are ASCII, so another encoding affects only the header.
    with open(path, encoding="utf-8-sig", errors="replace") as file:
        for line in file:
            require("\0" not in line, "it is UTF-16 or not text at all: save it as CSV in UTF-8")
            yield line.strip(" \n") + "\n"


def _find_separator(lines: Iterable[str]) -> str:
    last_line = ""
    for index, line in enumerate(lines):
        if index == 0 and (declaration := _SEPARATOR_DECLARATION_PATTERN.fullmatch(line)):
            return declaration[1]
        if _DIGIT_PATTERN.search(line):
            last_line = line
    return next((separator for separator in "\t;|, " if separator in re.sub(r'"[^"]*"', "", last_line)), ";")


def _split_rows(lines: Iterable[str], separator: str) -> Iterator[_Row]:
    """A blank line has no cells; a line such as `,,` has empty ones."""
    lines = (
        "\n" if _SEPARATOR_DECLARATION_PATTERN.fullmatch(line) or (line.isspace() and separator not in line) else line
        for line in lines
    )
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    try:
        for cells in reader:
            if not (cells and cells[0].startswith("```")):
                yield _Row(reader.line_num, [_normalize_cell(cell) for cell in cells])
    except csv.Error as error:
        raise Error(f"line {reader.line_num}: {error}") from None


def _limit_rows(rows: Iterable[_Row], dtype: DType, preprocessing: Preprocessing) -> Iterator[_Row]:
    """Yield `rows`; raise as soon as a lower bound of the tensor's size exceeds `tensor_bytes`."""
    value_count = 0
    for row in rows:
        if row.line > (preprocessing.skip_rows or 0) and any(map(_is_data_cell, row.cells)):
            # The first cell may be a row index.
            value_count += len(preprocessing.columns) if preprocessing.columns else max(1, row.trimmed_length - 1)
            check_limit("tensor_bytes", value_count * dtype.itemsize, f"the table up to line {row.line}")
        yield row


def _normalize_cell(cell: str) -> str:
    cell = cell if cell.isascii() else unicodedata.normalize("NFC", re.sub(r"\s", " ", cell)).replace("\u2212", "-")
    return cell.strip()


def _is_data_cell(cell: str) -> bool:
    return bool(
        _NUMBER_PATTERN.fullmatch(cell) or _DATA_CELL_PATTERN.fullmatch(cell) or cell.lower() in _BOOLEAN_VALUES
    )


def _split_preamble(rows: list[_Row], preprocessing: Preprocessing) -> tuple[list[_Row], list[_Row]]:
    """Split `rows` into the preamble (titles, column names and units) and the data rows."""
    skipped = [row for row in rows if row.line <= (preprocessing.skip_rows or 0)]
    preamble = skipped + list(takewhile(lambda row: not any(map(_is_data_cell, row.cells)), rows[len(skipped) :]))
    rows = rows[len(preamble) :]
    if preprocessing.skip_rows is None and len(rows) > 1 and not preamble:
        names = [cell for cell in rows[0].cells if cell]
        is_index_sequence = names == [str(index) for index in range(len(names))]
        if is_index_sequence and not all(cell.lstrip("-").isdigit() for cell in rows[1].cells if cell):
            raise Error(
                f"line {rows[0].line} counts {','.join(names[:3])}... like the column names that pandas writes:"
                f" pass --skip-rows {rows[0].line} if it is a header, or --skip-rows 0 if it is data"
            )
    return preamble, rows


def _resolve_decimal_commas(preamble: list[_Row], rows: list[_Row], preprocessing: Preprocessing) -> None:
    """Join rows such as `1,5` in place for `--decimal ,`; without `--decimal`, reject them if they are ambiguous.

    Below a single name, they are either one column with decimal commas, or two columns with a title.
    """
    are_decimal_pairs = all(re.fullmatch(r"-?\d+(,\d+)?", ",".join(row.cells)) for row in rows)
    if are_decimal_pairs and preprocessing.decimal == ",":
        rows[:] = [_Row(row.line, [",".join(row.cells)]) for row in rows]
    elif are_decimal_pairs and not preprocessing.decimal and preamble and len(preamble[-1].cells) == 1:
        raise Error(f"line {rows[0].line}: {','.join(rows[0].cells)!r} may be one number or two: pass --decimal , or .")


def _find_header(preamble: list[_Row], rows: list[_Row], expected_names: Sequence[str] | None) -> _Row | None:
    """Return the row of `preamble` that names the columns, as opposed to a title or a row of units."""
    column_count = rows[0].trimmed_length
    expected = set(map(str.casefold, expected_names or ()))
    uncommented_rows = (_strip_comment_mark(row, column_count) for row in preamble)
    # A spreadsheet pads a title with empty cells.
    candidates = [
        row for row in uncommented_rows if len(row.cells) >= column_count and row.trimmed_length >= min(column_count, 2)
    ]

    def rank_candidate(row: _Row) -> tuple[int, int, int]:
        """Names are distinct, unlike most units, and follow any title."""
        names = set(map(str.casefold, row.cells))
        return len(expected & names), len(set(row.cells[:column_count])), row.line

    return max(candidates, key=rank_candidate, default=None)


def _strip_comment_mark(row: _Row, column_count: int) -> _Row:
    """`numpy.savetxt` writes `# ` before its header."""
    first_cell, *other_cells = row.cells
    return _Row(
        row.line,
        other_cells
        if first_cell == "#" and len(other_cells) == column_count
        else [first_cell.removeprefix("# "), *other_cells],
    )


def _check_row_lengths(preamble: list[_Row], header: _Row | None, rows: list[_Row]) -> None:
    first_row = rows[0]
    for row in rows:
        if len(row.cells) != len(first_row.cells) and row.trimmed_length != first_row.trimmed_length:
            raise Error(
                f"line {row.line} has {len(row.cells)} cells, but line {first_row.line} has {len(first_row.cells)};"
                " --skip-rows skips lines above the table, and decimal commas need semicolons between the cells"
            )
    if preamble and not header and preamble[-1].trimmed_length > 1 and preamble[-1].line == first_row.line - 1:
        raise Error(
            f"line {preamble[-1].line} names {len(preamble[-1].cells)} columns, but the rows have"
            f" {first_row.trimmed_length} cells; with decimal commas, separate cells with semicolons,"
            " and remove the line if it is a title"
        )
    for row in rows:
        if header and (len(row.cells) < header.trimmed_length or row.trimmed_length > len(header.cells)):
            raise Error(
                f"line {row.line} has {len(row.cells)} cells, but line {header.line} names {header.trimmed_length}"
                " columns; remove that line if it is a title"
            )


def _select_columns(
    header: _Row | None,
    rows: list[_Row],
    selected_names: Sequence[str] | None,
    expected_names: Sequence[str] | None,
    hints: Hints,
) -> list[int]:
    """Return the indices of the columns to feed, in order. `selected_names` is the value of `--columns`."""
    if selected_names:
        if not header:
            raise Error("--columns needs a header row that names every column")
        return [_find_column(name, header.cells) for name in selected_names]
    column_indices = list(range(max(row.trimmed_length for row in [*rows, header] if row)))
    if not header:
        return column_indices
    if not header.cells[0] and all(row.cells[0].isdigit() for row in rows):
        del column_indices[0]
        hints.append("the unnamed first column skipped as row numbers")
    names = _get_cells(header, column_indices)
    if expected_names is None or names == list(expected_names):
        hints += ["columns in the file's order (see --columns)"] * (len(column_indices) > 1)
        return column_indices
    if sorted(map(str.casefold, names)) != sorted(map(str.casefold, expected_names)):
        raise Error(
            f"it has the columns {names}, but the job's first table has {list(expected_names)};"
            " --columns selects the columns by name"
        )
    hints.append("columns matched by name with those of the job's first table")
    return [column_indices[_find_column(name, names)] for name in expected_names]


def _get_cells(row: _Row, column_indices: list[int]) -> list[str]:
    return [row.cells[index] if index < len(row.cells) else "" for index in column_indices]


def _find_missing_rows(
    all_rows: list[_Row],
    preamble: list[_Row],
    header: _Row | None,
    rows: list[_Row],
    column_indices: list[int],
    skip_rows: int,
) -> list[int]:
    """Return the line numbers of the rows that have no value in `column_indices`, and are not among `rows`.

    Empty rows below the last value shift no result, and spreadsheets write them for cells that are merely formatted.
    """
    preamble_end = max(skip_rows, header.line if header else rows[0].line if preamble else 0)
    data_lines = {row.line for row in rows}
    body = [row for row in all_rows if preamble_end < row.line < rows[-1].line and row.line not in data_lines]
    blank_lines = [row.line for row in body if not row.cells and row.line > rows[0].line]
    is_double_spaced = len(rows) > 2 and all(row.line - 1 not in data_lines for row in rows)
    is_single_column = all(len(row.cells) == 1 for row in all_rows if row.line in data_lines)
    if blank_lines and is_single_column and not is_double_spaced:
        raise Error(
            f"line {blank_lines[0]} is blank, which in a single column may be a missing value: write nan or remove it"
        )
    return [row.line for row in body if row.cells and not any(_get_cells(row, column_indices))]


def _describe_skipped_rows(all_rows: list[_Row], rows: list[_Row], hints: Hints) -> None:
    preamble = (row for row in all_rows if row.line < rows[0].line and any(row.cells))
    hints[:0] = [f"line {row.line} ({' '.join(row.cells)[:30]!r}) skipped as a heading" for row in islice(preamble, 3)]
    if any(row.cells and row.line > rows[-1].line for row in all_rows):
        hints.append("empty rows below the table skipped")


def _fill_missing_rows(rows: list[_Row], dtype: DType, hints: Hints) -> list[_Row]:
    """A row without any value is fed as NaN, so that each result keeps the index of its row."""
    if lines := [row.line for row in rows if not any(row.cells)]:
        require(
            get_dtype_kind(dtype) in "fc", f"line {lines[0]} has no values, and {get_dtype_name(dtype)} cannot hold NaN"
        )
        hints.append("rows without values fed as NaN")
    return [row if any(row.cells) else _Row(row.line, ["nan"] * len(row.cells)) for row in rows]


def _find_column(name: str, header: list[str]) -> int:
    """Return the index of `name` in `header`. An exact match takes precedence over a case-insensitive one."""
    matches = [index for index, cell in enumerate(header) if cell.casefold() == name.casefold()]
    matches = [index for index in matches if header[index] == name] or matches
    require(matches, f"it has no column {name!r}{suggest_names(name, header) or f'; its columns are {header}'}")
    require(len(matches) == 1, f"it has {len(matches)} columns named {name!r}")
    return matches[0]


def _detect_decimal_mark(rows: list[_Row], separator: str) -> str:
    """Return the decimal mark of the numbers in `rows`; raise if it could be a thousands separator."""
    cells_by_mark = {
        mark: [(line, cell) for line, cells in rows for cell in cells if mark in cell and _is_data_cell(cell)]
        for mark in ".,"
    }
    remedy = "specify the decimal mark with --decimal . or --decimal ,"
    if cells_by_mark["."] and cells_by_mark[","]:
        line, cell = min(cells_by_mark.values(), key=len)[0]
        raise Error(f"line {line} has {cell!r}, and the numbers use both points and commas: {remedy}")
    mark = "," if cells_by_mark[","] else "."
    is_default_mark = mark == ("," if separator == ";" and len(rows[0].cells) > 1 else ".")
    if (
        cells_by_mark[mark]
        and not is_default_mark
        and all(_GROUPED_NUMBER_PATTERN.fullmatch(cell) for _, cell in cells_by_mark[mark])
    ):
        line, cell = cells_by_mark[mark][0]
        raise Error(f"line {line}: {cell!r} may have decimals or thousands: {remedy}")
    return mark


def _parse_numbers(
    rows: list[_Row], column_indices: list[int], separator: str, decimal: str | None, dtype: DType
) -> Array:
    """`column_indices` locate the cells in the file, for error messages. `decimal` is the value of `--decimal`."""
    other_mark = "," if (decimal or _detect_decimal_mark(rows, separator)) == "." else "."
    grouping_marks = " '" + other_mark * bool(decimal)
    is_integer = dtype.kind in "iu"
    values: list[float] = []
    for line, cells in rows:
        for index, cell in zip(column_indices, cells):
            text = _BOOLEAN_VALUES.get(cell.lower(), cell)
            if (grouped := _GROUPED_NUMBER_PATTERN.fullmatch(text)) and grouped[1] in grouping_marks:
                text = text.replace(grouped[1], "")
            try:
                if other_mark in text or not _NUMBER_PATTERN.fullmatch(text):
                    raise Error(_describe_invalid_cell(cell, is_first_row=line == rows[0].line))
                text = text.replace(",", ".")
                values.append(parse_integer(text, dtype) if is_integer else _parse_float(text))
            except Error as error:
                raise Error(f"line {line}, column {index + 1}: {error}") from None
    return np.array(values, dtype if is_integer else np.float64).reshape(len(rows), -1)


def _describe_invalid_cell(cell: str, is_first_row: bool) -> str:
    cause = f"{cell[:40]!r} is not a number" if cell else "the cell is empty (write nan for a missing value)"
    return cause + "; --skip-rows skips lines above the table, and --columns selects columns" * is_first_row


def _parse_float(text: str) -> float:
    value = float(text)
    if math.isinf(value) and "inf" not in text.lower():
        raise Error(f"{text[:40]} overflows a float")
    return value


def _reshape_table(values: Array, shape: Shape | None, separator: str) -> Array:
    """Reshape `values` to `shape`, with one example per row if possible, or else with the table as one example."""
    if shape is None:
        return values
    row_count, column_count = values.shape
    shapes: list[Shape] = [values.shape, (1, row_count, column_count), (1, row_count, column_count, 1)]
    if shape and multiply_sizes(shape[1:]) == column_count:
        shapes.insert(0, (row_count, *shape[1:]))
    if 1 in values.shape:
        shapes += [(values.size,), *([()] * (values.size == 1))]
    if compatible_shapes := [candidate for candidate in shapes if are_shapes_compatible(candidate, shape)]:
        return values.reshape(compatible_shapes[0])  # type: ignore[arg-type]
    decimal_comma_hint = "; with decimal commas, separate cells with semicolons" * (
        separator == "," and column_count > 1
    )
    raise Error(
        f"it has {row_count:,} rows of {column_count:,} numbers, but the input has shape {format_shape(shape)};"
        f" --columns selects columns by name{decimal_comma_hint}"
    )
