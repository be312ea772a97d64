"""Decodes one serialized Example message into named lists of strings, floats or integers.

Field 1 of an Example is its Features, whose repeated field 1 holds map entries with a key (1) and a Feature (2).
A Feature is a list of strings (1), floats (2) or integers (3), with the values in its repeated field 1. Unknown fields
are skipped, a message that is split over several fields is merged, and the last entry of a duplicate key is used.
"""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from ...graph.dtypes import FLOAT32, INT64, STRING, DType
from ...support.wire_format import DELIMITED, END_GROUP, FIXED32, START_GROUP, VARINT, iterate_fields, read_varint

type Feature = tuple[DType | None, list[Any]]

_DTYPE_BY_FIELD_NUMBER = {1: STRING, 2: FLOAT32, 3: INT64}


def decode_example(record: bytes) -> dict[bytes, Feature]:
    """Return the features of `record` by key. Raise IndexError or ValueError if it is malformed."""
    features = {}
    for entry in _read_delimited_fields(_read_delimited_fields([record], 1), 1):
        *_, key = b"", *_read_delimited_fields([entry], 1)
        features[key] = _decode_feature(_read_delimited_fields([entry], 2))
    return features


def _read_fields(messages: Iterable[bytes]) -> list[tuple[int, int, bytes]]:
    """Validate `messages`, and return the number, wire type and content of each field that is outside a group."""
    fields = []
    for message in messages:
        size, open_groups = len(message), []
        for number, wire_type, _, start, end in iterate_fields(message, 0, size):
            if not 0 < number < 2**29 or wire_type > FIXED32 or end > size:
                raise ValueError(f"field {number} is malformed")
            if wire_type == START_GROUP:
                open_groups.append(number)
            elif wire_type == END_GROUP and open_groups.pop() != number:
                raise ValueError(f"the end tag of group {number} does not match the last start tag")
            elif not open_groups:
                fields.append((number, wire_type, message[start:end]))
        if open_groups:
            raise ValueError(f"group {open_groups[-1]} has no end tag")
    return fields


def _read_delimited_fields(messages: Iterable[bytes], field_number: int) -> list[bytes]:
    fields = _read_fields(messages)
    return [content for number, wire_type, content in fields if number == field_number and wire_type == DELIMITED]


def _decode_feature(messages: Iterable[bytes]) -> Feature:
    """Merge `messages` as a oneof: lists of one dtype are concatenated, and a list of another dtype replaces them."""
    dtype: DType | None = None
    values: list[Any] = []
    for number, wire_type, content in _read_fields(messages):
        if number in _DTYPE_BY_FIELD_NUMBER and wire_type == DELIMITED:
            if dtype is not _DTYPE_BY_FIELD_NUMBER[number]:
                dtype, values = _DTYPE_BY_FIELD_NUMBER[number], []
            values += _decode_values(content, _DTYPE_BY_FIELD_NUMBER[number])
    return dtype, values


def _decode_values(message: bytes, dtype: DType) -> list[Any]:
    """Return the values of the list `message`. Numbers may be packed or unpacked."""
    if dtype == STRING:
        return _read_delimited_fields([message], 1)
    unpacked_type = FIXED32 if dtype == FLOAT32 else VARINT
    values: list[Any] = []
    for number, wire_type, content in _read_fields([message]):
        if number == 1 and wire_type in (unpacked_type, DELIMITED):
            values += np.frombuffer(content, "<f4").tolist() if dtype == FLOAT32 else _iterate_int64(content)
    return values


def _iterate_int64(packed: bytes) -> Iterator[int]:
    offset = 0
    while offset < len(packed):
        value, offset = read_varint(packed, offset)
        yield (value + 2**63) % 2**64 - 2**63
