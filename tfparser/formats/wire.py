"""Parses binary and text protobuf messages. The large tensors of a binary message stay in the file.

The protobuf library copies every byte into its messages, and again on each access. So before it parses a large file,
each large `tensor_content` is replaced by a locator (offset and size), and is later read directly into its array.
"""

import os
import re
import struct
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from google.protobuf.message import DecodeError

from ..network.support.blobs import Blob
from ..network.support.errors import Error
from ..network.support.wire_format import DELIMITED, VARINT, iterate_fields
from .schema import Message, get_message_class

_LARGE_FILE_BYTES = 1 << 20
_LARGE_FIELD_BYTES = 4096
_MAX_TENSOR_DEPTH = 8
_MAX_VARINT_FIELD_COUNT = 64

_LOCATOR = struct.Struct("<16sQQ")
_LOCATOR_MAGIC = os.urandom(16)  # Random, so that no file can contain it.


def parse_binary(kind: str, blob: Blob) -> Message | None:
    """Parse `blob` as a message of type `kind`, or return None if it is not one."""
    message = get_message_class(kind)()
    with blob.map_memory() as data:
        if blob.size < _LARGE_FILE_BYTES:
            serialized = bytes(data)
        else:
            serialized = b"".join(_strip_tensors(data, 0, len(data), message.DESCRIPTOR, 0))
    try:
        message.ParseFromString(serialized)
    except DecodeError:
        return None
    return message


def parse_record(kind: str, data: bytes) -> Message:
    """Parse `data` as a message of type `kind`, or raise an Error."""
    try:
        return get_message_class(kind).FromString(data)
    except DecodeError:
        raise Error(f"a {kind} record is damaged") from None


def parse_text(kind: str, blob: Blob) -> Message:
    """Unknown fields are skipped, except in a GraphDef, whose schema is complete."""
    from google.protobuf import text_format  # Slow to import, and a binary model does not need it.

    text = re.sub(r"\r\n?", "\n", str(blob.read_array(0, blob.size).data, "utf-8-sig", "surrogateescape"))
    try:
        return text_format.Parse(text, get_message_class(kind)(), allow_unknown_field=kind != "GraphDef")
    except RecursionError:
        reason = "it is nested too deeply"
    except (text_format.ParseError, ValueError, TypeError) as error:
        reason = _format_parse_error(str(error), text.rstrip().count("\n") + 1)
    raise Error(f"{blob.name} is not a valid text {kind}: {reason}")


def _format_parse_error(message: str, line_count: int) -> str:
    """Return protobuf's error `message` without the quoted line, which may hold megabytes of weights."""
    if match := re.match(r"(\d+):(\d+) : (?:'.*': )?(.*)", message, re.DOTALL):
        location = f"line {match[1]}, column {match[2]}"
        if int(match[1]) >= line_count > 1:
            location = f"it may be truncated: on its last {location}"
        message = f"{location}: {match[3]}"
    return message[:200].replace("tfparser.", "").encode("unicode_escape").decode()


def locate_content(content: bytes, blob: Blob) -> tuple[Blob, int, int]:
    """Return the blob, offset and size of the bytes of `content`, a `tensor_content` that may be a locator."""
    if len(content) == _LOCATOR.size and content.startswith(_LOCATOR_MAGIC):
        _, offset, size = _LOCATOR.unpack(content)
        return blob, offset, size
    return Blob(content), 0, len(content)


def encode_varint(value: int) -> bytes:
    encoded = bytearray()
    while value >= 0x80:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes(encoded) + bytes([value])


def iterate_delimited_fields(data: Any, start: int, end: int) -> Iterator[tuple[int, int, int, int]]:
    """Yield each length-delimited field's number, and the offsets of its length, its content and its end.

    The last end may exceed `end`. Iteration stops at malformed data, and at a long run of varints, which scans slowly.
    """
    varint_count = 0
    with suppress(IndexError):
        for number, wire_type, length_offset, content_offset, stop in iterate_fields(data, start, end):
            if wire_type == DELIMITED:
                yield number, length_offset, content_offset, stop
            elif wire_type != VARINT or (varint_count := varint_count + 1) == _MAX_VARINT_FIELD_COUNT:
                return


def _strip_tensors(data: Any, start: int, end: int, descriptor: Any, depth: int) -> list[bytes]:
    """Return the chunks of the message in `data[start:end]`, with a locator for each large tensor's content."""
    chunks = []
    for number, length_offset, content_offset, stop in iterate_delimited_fields(data, start, end):
        if stop - content_offset < _LARGE_FIELD_BYTES or stop > end or number not in descriptor.fields_by_number:
            continue
        field = descriptor.fields_by_number[number]
        if field.name == "tensor_content":
            content = [_LOCATOR.pack(_LOCATOR_MAGIC, content_offset, stop - content_offset)]
        elif field.message_type and depth < _MAX_TENSOR_DEPTH:
            content = _strip_tensors(data, content_offset, stop, field.message_type, depth + 1)
        else:
            continue
        chunks += [data[start:length_offset], encode_varint(sum(map(len, content))), *content]
        start = stop
    return [*chunks, data[start:end]]
