"""Reads the tensors of a checkpoint lazily, in both of TensorFlow's formats."""

import filecmp
import math
import os
import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np

from ..network.graph.dtypes import STRING, Array, DType
from ..network.support.blobs import Blob, open_blob, wrap_read_errors
from ..network.support.errors import Error, require
from .detection import describe_foreign_format
from .lazy import LazyMapping
from .schema import Message
from .sstable import compute_masked_crc32c, is_sstable, read_sstable
from .tensors import decode_dtype, decode_repeated_values, decode_stored_shape, unpack_values
from .wire import parse_record, parse_text

Checkpoint = Mapping[str, Array]

_FILE_SUFFIX = re.compile(r"\.(index|meta|data-\d{5}-of-\d{5})$")
_LENGTHS_CHECKSUM_SIZE = 4


def find_checkpoint(path: Path) -> Path | None:
    """Return the index file of the checkpoint whose prefix, file or directory is `path`."""
    with wrap_read_errors(str(path)):
        if path.is_dir():
            return _find_in_directory(path)
        return next(iter(_find_indexes([Path(_FILE_SUFFIX.sub("", str(path)))])), None)


def _find_in_directory(directory: Path) -> Path | None:
    if (directory / "checkpoint").is_file():
        return _resolve_state_file(directory / "checkpoint")
    indexes = sorted([*directory.glob("*.index"), *directory.glob("variables/variables.index")])
    require(len(indexes) < 2, f"{directory} holds several checkpoints: pass one of {[file.stem for file in indexes]}")
    return indexes[0] if indexes else None


def _resolve_state_file(state_file: Path) -> Path:
    """Return the index file of the checkpoint that `state_file` names, even if its directory has been moved."""
    recorded = parse_text("CheckpointState", open_blob(state_file)).model_checkpoint_path
    require(recorded and "\0" not in recorded, f"{state_file} has no valid model_checkpoint_path")
    directory, path = state_file.parent, PureWindowsPath(recorded)
    if path.anchor or "://" in recorded:
        # An absolute path may be one of the training machine: match its suffixes, longest first.
        prefixes = [directory.joinpath(*path.parts[start:]) for start in range(1, len(path.parts))]
        original = Path(recorded)
        if original.is_relative_to(directory.absolute()):
            prefixes = [original]
        indexes = _find_indexes(prefixes)[:1] + _find_indexes([original] if original.is_absolute() else [])
    else:
        # Old savers recorded a path relative to the working directory, which starts with the name of `directory`.
        starts = [n for n in range(len(path.parts)) if not n or directory.absolute().parts[-n:] == path.parts[:n]]
        indexes = _find_indexes([directory.joinpath(*path.parts[start:]) for start in starts])[:1]
    require(indexes, f"{state_file} names the checkpoint {recorded!r}, but {recorded}.index is missing")
    if not filecmp.cmp(indexes[0], indexes[-1], shallow=False):
        raise Error(f"{state_file} names {indexes[-1]}, which differs from {indexes[0]}: pass one with checkpoint=")
    return indexes[0]


def _find_indexes(prefixes: Sequence[Path]) -> list[Path]:
    return [file for prefix in prefixes for file in (Path(f"{prefix}.index"), prefix) if os.path.isfile(file)]


def read_checkpoint(path: Path) -> Checkpoint:
    """Return the tensors by key. `path` is an index file, as `find_checkpoint` returns it."""
    blob = open_blob(path)
    if not is_sstable(blob) and (description := describe_foreign_format(blob)):
        raise Error(f"the checkpoint {path} is {description}")
    records = read_sstable(blob)
    require(b"" in records, f"the checkpoint {path} is damaged: it has no header")
    loaders = _TensorBundle(path, records).create_loaders() if path.suffix == ".index" else _create_v1_loaders(records)
    return LazyMapping({key: partial(_read_tensor, path, key, load_tensor) for key, load_tensor in loaders.items()})


def _read_tensor(path: Path, key: str, load_tensor: Callable[[], Array]) -> Array:
    try:
        tensor = load_tensor()
    except Error as error:
        raise type(error)(f"{key!r} in the checkpoint {path}: {error}") from None
    tensor.flags.writeable = False
    return tensor


class _TensorBundle:
    """The V2 format: PREFIX.index holds the shard, offset and size of each tensor in the files PREFIX.data-*."""

    def __init__(self, index: Path, records: dict[bytes, bytes]) -> None:
        header = parse_record("BundleHeader", records[b""])
        require(header.endianness == 0, f"the checkpoint {index} is big-endian, which is not supported")
        self._index = index
        self._records = records
        self._shard_count = header.num_shards
        self._shards: dict[int, Blob] = {}
        for path in map(self._get_shard_path, range(self._shard_count)):
            require(os.path.exists(path), f"the checkpoint is incomplete: {path} is missing")

    def create_loaders(self) -> dict[str, Callable[[], Array]]:
        return {
            key.decode(errors="surrogateescape"): partial(self._read_record, key)
            for key in self._records
            if key > b"\1"
        }

    def _read_record(self, key: bytes) -> Array:
        entry = parse_record("BundleEntry", self._records[key])
        if not entry.slices:
            return self._read_entry(entry)
        partitions = []
        for partition in entry.slices:
            record = self._records.get(_encode_partition_key(key, partition))
            if record is None:
                raise Error("one of its partitions is missing")
            partitions.append((partition, self._read_entry(parse_record("BundleEntry", record))))
        return _assemble_partitions(decode_dtype(entry.dtype), entry.shape, partitions)

    def _read_entry(self, entry: Message) -> Array:
        dtype = decode_dtype(entry.dtype)
        shape = decode_stored_shape(entry.shape, dtype)
        shard = self._open_shard(entry.shard_id)
        content = shard.read_array(entry.offset, entry.size)
        values = unpack_values(content, dtype, shape, separator_size=_LENGTHS_CHECKSUM_SIZE)
        checksum_parts: list[Array] = [content]
        if dtype == STRING:  # The checksum covers the lengths as 32-bit numbers, not as they are stored.
            lengths = np.fromiter(map(len, values), np.uint32, values.size)
            checksum_parts = [lengths, content[content.size - int(lengths.sum()) - _LENGTHS_CHECKSUM_SIZE :]]
        require(
            compute_masked_crc32c(*checksum_parts) == entry.crc32c,
            f"its checksum is wrong: {shard.name} is damaged, or from another checkpoint",
        )
        return values.reshape(shape)

    def _get_shard_path(self, shard_index: int) -> Path:
        return self._index.with_suffix(f".data-{shard_index:05}-of-{self._shard_count:05}")

    def _open_shard(self, shard_index: int) -> Blob:
        if shard_index not in self._shards:
            blob = open_blob(self._get_shard_path(shard_index))
            if blob.read_head(64).startswith(b"version https://git-lfs"):
                raise Error(f"{blob.name} is {describe_foreign_format(blob)}")
            self._shards[shard_index] = blob
        return self._shards[shard_index]


def _encode_partition_key(key: bytes, partition: Message) -> bytes:
    """Return the record key of `partition`: the tensor's `key` and the extents, in an order-preserving encoding."""
    rank = len(partition.extent)
    numbers = [
        number
        for extent in partition.extent
        for number in (extent.start, extent.length if extent.HasField("length") else -1)
    ]
    return b"".join(
        [b"\0", key, b"\0\1", bytes([1, rank % 256] if rank else [0]), *map(_encode_ordered_number, numbers)]
    )


def _encode_ordered_number(number: int) -> bytes:
    """Encode `number` in the shortest two's complement that leaves one leading bit per byte to flip as its length."""
    size = (~number if number < 0 else number).bit_length() // 7 + 1
    return (number % (1 << 8 * size) ^ ((1 << size) - 1) << 7 * size).to_bytes(size, "big")


def _create_v1_loaders(records: dict[bytes, bytes]) -> dict[str, Callable[[], Array]]:
    """Read the V1 format (before TensorFlow 0.12): a single SSTable whose records also hold the values."""
    metadata = parse_record("SavedSlices", records.pop(b"")).meta
    partitions_by_name = defaultdict(list)
    while records:
        partition = parse_record("SavedSlices", records.popitem()[1]).data
        partitions_by_name[partition.name].append(partition)

    def load_tensor(tensor: Message) -> Array:
        dtype = decode_dtype(tensor.type)
        decode_stored_shape(tensor.shape, dtype)
        return _assemble_partitions(
            dtype,
            tensor.shape,
            [
                (partition.slice, decode_repeated_values(partition.data, dtype))
                for partition in partitions_by_name[tensor.name]
            ],
        )

    return {tensor.name: partial(load_tensor, tensor) for tensor in metadata.tensor}


def _assemble_partitions(dtype: DType, declared: Message, partitions: Sequence[tuple[Message, Array]]) -> Array:
    """Return the tensor of shape `declared` from `partitions`, which must cover it exactly once."""
    shape = decode_stored_shape(declared, dtype)
    mismatch = f"its partitions do not cover its shape {list(shape)}"
    require(sum(values.size for _, values in partitions) == math.prod(shape), mismatch)
    tensor, covered = np.empty(shape, dtype), np.zeros(shape, bool)
    for partition, values in partitions:
        require(len(partition.extent) == len(shape) and values.dtype == dtype, mismatch)
        region: Any = (
            *(
                slice(extent.start, extent.start + extent.length if extent.HasField("length") else None)
                for extent in partition.extent
            ),
            ...,
        )
        require(tensor[region].size == values.size, mismatch)
        tensor[region] = values.reshape(tensor[region].shape)
        covered[region] = True
    require(covered.all(), mismatch)
    return tensor
