"""Reads protobuf's wire format: tagged fields, and varints of seven bits per byte, least significant first."""

from collections.abc import Iterator
from typing import Any

VARINT, FIXED64, DELIMITED, START_GROUP, END_GROUP, FIXED32 = range(6)
_FIXED_SIZES = {FIXED64: 8, FIXED32: 4}


def read_varint(data: Any, offset: int) -> tuple[int, int]:
    """Return the varint at `offset` and the offset after it. Raise IndexError if it is truncated or too long."""
    value = shift = 0
    while (byte := data[offset]) >= 0x80:
        value |= (byte & 0x7F) << shift
        offset += 1
        shift += 7
        if shift > 63:
            raise IndexError("a varint has at most ten bytes")
    return value | byte << shift, offset + 1


def iterate_fields(data: Any, start: int, end: int) -> Iterator[tuple[int, int, int, int, int]]:
    """Yield the number, wire type, tag end, content start and content end of each field in `data[start:end]`.

    Nothing is validated: the last content may end past `end`, and a group tag or an unknown wire type has no content.
    A malformed varint raises IndexError.
    """
    while start < end:
        # Most tags and lengths have one byte, for which a call of read_varint would dominate the cost.
        tag, tag_end = data[start], start + 1
        if tag >= 0x80:
            tag, tag_end = read_varint(data, start)
        wire_type, content_start = tag & 7, tag_end
        if wire_type == DELIMITED:
            size, content_start = data[tag_end], tag_end + 1
            if size >= 0x80:
                size, content_start = read_varint(data, tag_end)
            start = content_start + size
        elif wire_type == VARINT:
            start = read_varint(data, tag_end)[1]
        else:
            start = tag_end + _FIXED_SIZES.get(wire_type, 0)
        yield tag >> 3, wire_type, tag_end, content_start, start
