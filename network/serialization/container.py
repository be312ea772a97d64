"""The safetensors layout: the length of a JSON header, the header, then the tensors' bytes.

The safetensors library is not used, because it holds a second copy of all weights while it writes.
"""

import json
import math
from collections.abc import Sequence
from typing import Any, BinaryIO

import numpy as np

from ..graph.dtypes import BOOL, STRING, UINT8, Array, get_dtype_name, parse_dtype
from ..graph.tensor_info import MAX_RANK
from ..support.blobs import Blob, compute_crc32c, split_strings
from ..support.errors import Error, require
from ..support.limits import check_limit
from .validation import get_member, get_members

VERSION = 2

_HEADER_LENGTH_BYTES = 8
_STRING_LENGTH_DTYPE = np.dtype("<u8")


def write_container(file: BinaryIO, networks: list[Any], tensors: Sequence[Array]) -> None:
    """Each of `tensors` is encoded twice rather than cached, so that only one copy exists at a time."""
    entries, descriptions, offset = {}, [], 0
    for index, tensor in enumerate(tensors):
        content = _encode_tensor(tensor)
        entries[str(index)] = {"dtype": "U8", "shape": [content.size], "data_offsets": [offset, offset + content.size]}
        descriptions.append(
            {"dtype": get_dtype_name(tensor.dtype), "shape": tensor.shape, "crc32c": compute_crc32c(content)}
        )
        offset += content.size
    document = _dump_json({"tensors": descriptions, "networks": networks})
    metadata = {"format": "tfnet", "version": str(VERSION), "document": document}
    header = _dump_json({"__metadata__": metadata, **entries}).encode()
    header += b" " * (-len(header) % _HEADER_LENGTH_BYTES)
    file.write(len(header).to_bytes(_HEADER_LENGTH_BYTES, "little") + header)
    for tensor in tensors:
        file.write(_encode_tensor(tensor).data)


def _dump_json(value: Any) -> str:
    return json.dumps(value, separators=(",", ":"), allow_nan=False)


def _encode_tensor(tensor: Array) -> Array:
    if tensor.dtype == STRING:
        lengths = np.fromiter(map(len, tensor.flat), _STRING_LENGTH_DTYPE, tensor.size)
        return np.frombuffer(b"".join([lengths.tobytes(), *tensor.flat]), UINT8)
    return np.ascontiguousarray(tensor).reshape(-1).view(UINT8)


def _read_header_size(blob: Blob) -> int:
    return int.from_bytes(blob.read_head(_HEADER_LENGTH_BYTES), "little")


def is_tfnet(blob: Blob) -> bool:
    has_json_header = blob.read_head(_HEADER_LENGTH_BYTES + 1)[4:] == b"\0\0\0\0{"
    return has_json_header and b'"tfnet"' in blob.read_head(_HEADER_LENGTH_BYTES + _read_header_size(blob))


class Container:
    """An open .tfnet file of a supported version."""

    def __init__(self, blob: Blob) -> None:
        require(is_tfnet(blob), f"{blob.name} is not a .tfnet file")
        self._blob = blob
        self._data_offset = _HEADER_LENGTH_BYTES + _read_header_size(blob)
        header = blob.read(_HEADER_LENGTH_BYTES, _read_header_size(blob))
        try:
            self._entries = json.loads(header)
            metadata = get_member(self._entries, "__metadata__", dict)
            self.version = version = int(get_member(metadata, "version", str))
            if version <= VERSION:
                require(version > 0, f"the version must be positive, not {version}")
                document = json.loads(get_member(metadata, "document", str))
                self._descriptions = get_members(document, "tensors", dict)
                self.networks = get_members(document, "networks", dict)
        except (Error, ValueError, RecursionError) as error:
            raise Error(f"{blob.name} is a .tfnet file with a damaged header: {error}") from None
        if version > VERSION:
            raise Error(
                f"{blob.name} is a .tfnet file of version {version}, from a newer tfparser; this one reads up to "
                f"version {VERSION}: upgrade tfparser, or convert the model again"
            )
        self._unread_byte_count = blob.size - self._data_offset

    def read_tensor(self, index: int) -> Array:
        """Return a copy of tensor `index`. A memory map would expose a running Model to later writes to the file."""
        require(
            0 <= index < len(self._descriptions),
            f"tensor index {index} is out of range for {len(self._descriptions)} tensors",
        )
        description = self._descriptions[index]
        dtype, shape = parse_dtype(get_member(description, "dtype", str)), get_members(description, "shape", int)
        require(
            len(shape) <= MAX_RANK and min(shape, default=0) >= 0,
            f"tensor {index} has the invalid shape {shape[:MAX_RANK]}",
        )
        check_limit("tensor_bytes", math.prod(size or 1 for size in shape) * dtype.itemsize, "a stored tensor")
        content = self._read_content(index)
        require(
            compute_crc32c(content) == get_member(description, "crc32c", int),
            f"tensor {index} is damaged: its checksum does not match",
        )
        element_count = math.prod(shape)
        mismatch_message = f"the {content.size:,} bytes of tensor {index} do not match its shape {shape}"
        if dtype == STRING:
            return _decode_strings(content, element_count, mismatch_message).reshape(shape)
        require(content.size == element_count * dtype.itemsize, mismatch_message)
        return (content.astype(BOOL) if dtype == BOOL else content.view(dtype)).reshape(shape)

    def _read_content(self, index: int) -> Array:
        offsets = get_members(get_member(self._entries, str(index), dict), "data_offsets", int)
        require(len(offsets) == 2 and 0 <= offsets[0] <= offsets[1], f"tensor {index} has invalid data_offsets")
        content = self._blob.read_array(self._data_offset + offsets[0], offsets[1] - offsets[0])
        self._unread_byte_count -= content.size
        require(self._unread_byte_count >= 0, "its tensors overlap")
        return content


def _decode_strings(content: Array, element_count: int, mismatch_message: str) -> Array:
    text_offset = element_count * _STRING_LENGTH_DTYPE.itemsize
    require(text_offset <= content.size, mismatch_message)
    return split_strings(
        content[text_offset:].tobytes(), content[:text_offset].view(_STRING_LENGTH_DTYPE).tolist(), mismatch_message
    )
