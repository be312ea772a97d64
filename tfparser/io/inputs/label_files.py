"""Parses label files. JSON is taken literally; text may have a header line, and a class index before each label."""

import csv
import json
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ...network.support.blobs import wrap_read_errors
from ...network.support.errors import Error, require
from ..preprocessing import CSV_SUFFIXES

_INDEX_PATTERN = re.compile(r"(\d{1,9})(\.0)?", re.A)
_INDEXED_LINE_PATTERN = re.compile(r"(?P<index>\d{1,9})(?P<separator>\s*[\s:,;]\s*)(?P<label>\S.*)")
_CODE_FENCE_PATTERN = re.compile(r"\A```\w*\n(.*)\n```\Z", re.S)
_QUOTED_PATTERN = re.compile(r"""(["'])(.*)\1,?""")
_HEADER_PATTERN = re.compile(r"#.*|((class(es)?|labels?|names?|categor(y|ies)|index|id)[\s:,;_]*)+", re.I)
_LIKELY_LABEL_PATTERN = re.compile(r"id|index|#\S*", re.I)
_LIKELY_HEADER_PATTERN = re.compile(r"class|label|name|category", re.I)
JSON_HINT = "a .json list of labels is taken literally"


class LabelFile(NamedTuple):
    names: dict[int, str]
    """The labels by class index."""
    is_indexed: bool = False
    """Whether the file states the class indices."""
    names_with_blank_lines: dict[int, str] | None = None
    """The alternative interpretation of a file with blank lines, in which each blank line is a class."""
    ambiguity: str = ""
    """Why `names` is valid only if the model's class count confirms it."""


def read_label_file(path: str) -> LabelFile:
    try:
        with wrap_read_errors(path):
            text = Path(path).read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise Error(f"{path} is not UTF-8 text (see byte {error.start}): save it as UTF-8") from None
    if path.lower().endswith(".json"):
        label_file = _parse_json(path, text)
    else:
        text = unicodedata.normalize("NFC", text).replace("\xa0", " ")
        lines = _CODE_FENCE_PATTERN.sub(r"\1", text.rstrip()).split("\n")
        is_table = path.lower().endswith(CSV_SUFFIXES)
        label_file = _parse_table(path, lines) if is_table else _parse_lines([line.strip() for line in lines])
    require(any(label_file.names.values()), f"{path} holds no labels")
    return label_file


def _parse_json(path: str, text: str) -> LabelFile:
    try:
        # An object becomes a tuple of pairs, which keeps duplicate keys. Numbers stay source text.
        document = json.loads(text, object_pairs_hook=tuple, parse_int=str, parse_float=str)
    except (ValueError, RecursionError) as error:
        raise Error(f"{path} is not valid JSON: {error}") from None
    if isinstance(document, list):
        pairs = list(enumerate(document))
    else:
        is_indexed = isinstance(document, tuple) and all(re.fullmatch(r"\d{1,9}", key) for key, _ in document)
        require(is_indexed, f"{path} must hold a list of labels, or an object from class indices to labels")
        # Keras's ImageNet file maps each index to [synset, label].
        pairs = [(int(key), value[-1] if value and isinstance(value, list) else value) for key, value in document]
    names: dict[int, str] = {}
    for index, label in pairs:
        require(isinstance(label, str | bool), f"{path}: the label of class {index} is not a string")
        require(index not in names, f"{path} has two labels for class {index}")
        names[index] = label if isinstance(label, str) else str(label)
    return LabelFile(names, is_indexed=isinstance(document, tuple))


def _parse_lines(lines: Sequence[str], has_column_header: bool = False) -> LabelFile:
    """With `has_column_header`, a first line such as `label` is always a header."""
    labels = [line for line in lines if line]
    has_header = bool(labels and _HEADER_PATTERN.fullmatch(labels[0]))
    if names := _parse_indexed_lines(labels[has_header:]):
        return LabelFile(names, is_indexed=True)
    is_likely_label = has_header and bool(_LIKELY_LABEL_PATTERN.fullmatch(labels[0]))
    is_likely_header = has_header and not has_column_header and bool(_LIKELY_HEADER_PATTERN.fullmatch(labels[0]))
    has_header = has_header and not is_likely_label
    ambiguity = ""
    if "" in lines:
        ambiguity = f"line {lines.index('') + 1}: a blank line may stand for a class or not; name or remove it"
    elif (is_likely_label or is_likely_header) and not all(label.startswith("#") for label in labels):
        ambiguity = f"line 1: {labels[0]!r} may be a header or a class; {JSON_HINT}"
    names_with_blank_lines = dict(enumerate(lines)) if "" in lines and not has_header else None
    return LabelFile(dict(enumerate(labels[has_header:])), False, names_with_blank_lines, ambiguity)


def _parse_indexed_lines(lines: Sequence[str]) -> dict[int, str] | None:
    """Return the labels by class index, or None unless each of `lines` starts with a distinct index."""
    matches = [match for line in lines if (match := _INDEXED_LINE_PATTERN.fullmatch(line))]
    names = {int(match["index"]): _unquote_label(match["label"].rstrip(",")) for match in matches}
    if len(names) != len(lines) or len(names) < 2 or min(names) > 1:
        return None
    # In `1 star`, `2 stars` the numbers are part of the labels, which would otherwise be duplicates.
    stems = {name.casefold().removesuffix("s") for name in names.values()}
    are_quantities = all(match["separator"] == " " for match in matches) and 3 * len(stems) <= 2 * len(names)
    return None if are_quantities else names


def _unquote_label(label: str) -> str:
    return match[2] if (match := _QUOTED_PATTERN.fullmatch(label)) else label


def _parse_table(path: str, lines: list[str]) -> LabelFile:
    """Parse a table with a column of class indices below any titles and headers; otherwise each row is a label."""
    last_line = next((line for line in reversed(lines) if re.search(r"\d", line)), "")
    separator = next((candidate for candidate in "\t;|" if candidate in re.sub(r'"[^"]*"', "", last_line)), ",")
    try:
        reader = csv.reader((f"{line}\n" for line in lines), delimiter=separator, skipinitialspace=True)
        all_rows = [[" ".join(cell.split()) for cell in row] for row in reader]
    except csv.Error as error:
        raise Error(f"{path} is not a valid table: {error}") from None
    rows = [row for row in all_rows if any(row)]
    for column in range(len(rows[-1]) if rows and len(rows[-1]) > 1 else 0):
        matches = [_INDEX_PATTERN.fullmatch(row[column]) if column < len(row) else None for row in rows]
        pairs = [
            (int(match[1]), ", ".join(filter(None, row[:column] + row[column + 1 :])))
            for match, row in zip(matches, rows)
            if match
        ]
        names = dict(pairs)
        if len(names) == len(pairs) > 1 and all(matches[-len(pairs) :]) and min(names) <= 1:
            require(all(names.values()), f"{path} has a class index without a label")
            return LabelFile(names, is_indexed=True)
    if all(not any(row[1:]) for row in rows):
        lines = [row[0] if row else "" for row in all_rows]
    return _parse_lines([line.strip() for line in lines], has_column_header=True)
