"""Reads an SSTable, LevelDB's sorted table format, in which a checkpoint's index is stored."""

import struct
from collections.abc import Iterator

from ..network.graph.dtypes import Array
from ..network.support.blobs import Blob, compute_crc32c
from ..network.support.errors import Error, require
from ..network.support.wire_format import read_varint

_MAGIC = bytes.fromhex("57fb808b247547db")
_FOOTER_SIZE = 48
_BLOCK_TRAILER = struct.Struct("<BI")
_MAX_KEY_SIZE = 4096


def is_sstable(blob: Blob) -> bool:
    return blob.size >= _FOOTER_SIZE and blob.read(blob.size - len(_MAGIC), len(_MAGIC)) == _MAGIC


def read_sstable(blob: Blob) -> dict[bytes, bytes]:
    require(is_sstable(blob), f"{blob.name} is not a checkpoint, or is truncated")
    records: dict[bytes, bytes] = {}
    try:
        _, _, index_offset, index_size = _read_varints(blob.read(blob.size - _FOOTER_SIZE, _FOOTER_SIZE), 0, 4)[0]
        previous_end = 0
        for _, handle in _iterate_entries(_read_block(blob, index_offset, index_size)):
            offset, size = _read_varints(handle, 0, 2)[0]
            require(offset >= previous_end, "its blocks overlap")
            previous_end = offset + size
            records.update(_iterate_entries(_read_block(blob, offset, size)))
    except (Error, IndexError) as error:
        reason = error if isinstance(error, Error) else "a record is incomplete"
        raise Error(f"the checkpoint {blob.name} is damaged: {reason}") from None
    return records


def compute_masked_crc32c(*parts: bytes | Array) -> int:
    """Return the CRC-32C of `parts`, rotated and offset so that it stays reliable for data that embeds checksums."""
    crc = compute_crc32c(*parts)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def _read_varints(data: bytes, position: int, count: int) -> tuple[list[int], int]:
    numbers = []
    for _ in range(count):
        number, position = read_varint(data, position)
        numbers.append(number)
    return numbers, position


def _read_block(blob: Blob, offset: int, size: int) -> bytes:
    stored = blob.read(offset, size + _BLOCK_TRAILER.size)
    is_compressed, expected = _BLOCK_TRAILER.unpack_from(stored, size)
    require(compute_masked_crc32c(stored[: size + 1]) == expected, "a block's checksum is wrong")
    return _decompress_snappy(stored[:size]) if is_compressed else stored[:size]


def _iterate_entries(block: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Yield the (key, value) pairs of `block`. Keys are prefix-compressed, and the block ends with restart offsets."""
    end = len(block) - 4 * (int.from_bytes(block[-4:], "little") + 1)
    key, position = b"", 0
    while position < end:
        (shared_size, suffix_size, size), position = _read_varints(block, position, 3)
        require(
            position + suffix_size + size <= end and shared_size + suffix_size <= _MAX_KEY_SIZE, "a record is too long"
        )
        key = key[:shared_size] + block[position : position + suffix_size]
        position += suffix_size + size
        yield key, block[position - size : position]


def _decompress_snappy(data: bytes) -> bytes:
    """Decompress Snappy `data`, which old checkpoints use: a sequence of literals and back-references."""
    size, position = read_varint(data, 0)
    output = bytearray()
    while position < len(data):
        code, kind = divmod(data[position], 4)
        operand_size = max(code - 59, 0) if kind == 0 else 1 << kind - 1
        operand = int.from_bytes(data[position + 1 : position + 1 + operand_size], "little")
        position += 1 + operand_size
        if kind == 0:
            length = (operand if operand_size else code) + 1
            output += data[position : position + length]
            position += length
        else:
            length, distance = (code % 8 + 4, code // 8 * 256 + operand) if kind == 1 else (code + 1, operand)
            require(0 < distance <= len(output), "a compressed block has an invalid back-reference")
            start = len(output) - distance
            output += (output[start : start + length] * (length // distance + 1))[:length]
    require(len(output) == size, "a compressed block has the wrong length")
    return bytes(output)
