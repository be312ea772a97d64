"""Read and validate a layer's parameter inputs, such as sizes and axes. None represents a dynamic value."""

from collections.abc import Collection, Iterable
from typing import TypeGuard

from ...graph.dtypes import get_dtype_kind
from ...graph.tensor_info import Shape, Size, TensorInfo, format_shape, normalize_axis
from ...support.errors import Error
from ...support.limits import check_limit


def read_scalar(info: TensorInfo, argument_name: str) -> Size:
    """Return the integer in `info`, which may be any tensor of one element."""
    if info.size not in (1, None):
        raise Error(f"{argument_name} must be a single number, but has shape {format_shape(info.shape)}")
    entries = info.get_known_elements()
    return entries[0] if entries else None


def read_vector(info: TensorInfo, argument_name: str, length: Size = None) -> Shape | None:
    """Return the integers in `info`, or None if their count is dynamic. A scalar counts as a vector of length 1."""
    if (info.rank or 0) > 1:
        raise Error(f"{argument_name} must be a vector, but has shape {format_shape(info.shape)}")
    if length is not None and info.size not in (length, None):
        raise Error(f"{argument_name} must have {length} entries, but has {info.size}")
    entries = info.get_known_elements()
    return _create_dynamic_entries(length, argument_name) if entries is None and length is not None else entries


def read_pairs(info: TensorInfo, argument_name: str, length: Size = None) -> list[tuple[Size, Size]] | None:
    """Return a non-negative (before, after) pair for each of `length` axes."""
    rows, columns = info.require_rank(2, argument_name)
    if columns not in (2, None) or (length is not None and rows not in (length, None)):
        raise Error(f"{argument_name} must have shape {format_shape((length, 2))}, but has {format_shape(info.shape)}")
    entries = info.get_known_elements()
    if entries is None:
        return None if length is None else [(entry, entry) for entry in _create_dynamic_entries(length, argument_name)]
    check_not_negative(entries, argument_name)
    return list(zip(entries[::2], entries[1::2]))


def _create_dynamic_entries(length: int, argument_name: str) -> Shape:
    """Return `length` Nones. `length` may be a declared size with no data behind it, so the node limit bounds it."""
    check_limit("nodes", length, argument_name)
    return (None,) * length


def read_count(info: TensorInfo, argument_name: str) -> Size:
    """Return the non-negative integer in `info`."""
    count = read_scalar(info, argument_name)
    check_not_negative([count], argument_name)
    return count


def is_fully_known(entries: Shape | None) -> TypeGuard[tuple[int, ...]]:
    return entries is not None and None not in entries


def create_dynamic_shape(rank: Size) -> Shape | None:
    return None if rank is None else (None,) * rank


def sum_sizes(*sizes: Size) -> Size:
    return sum(sizes) if is_fully_known(sizes) else None


def replace_axis(shape: Shape, axis: int, *sizes: Size) -> Shape:
    """Return `shape` with the size at `axis` replaced by zero or more `sizes`."""
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def normalize_axes(axes: Iterable[int], rank: int) -> tuple[int, ...]:
    """Return `axes` as non-negative values in ascending order. Raise Error for a duplicate."""
    axes = list(axes)
    unique_axes = {normalize_axis(axis, rank) for axis in axes}
    if len(unique_axes) < len(axes):
        raise Error(f"the axes {axes} contain a duplicate")
    return tuple(sorted(unique_axes))


def check_not_negative(entries: Iterable[Size], argument_name: str) -> None:
    for entry in entries:
        if entry is not None and entry < 0:
            raise Error(f"{argument_name} must not be negative, but got {entry}")


def check_scalar(info: TensorInfo, argument_name: str) -> None:
    info.require_rank(0, argument_name)


def check_min_rank(info: TensorInfo, rank: int, argument_name: str) -> None:
    if info.shape is not None and len(info.shape) < rank:
        raise Error(f"{argument_name} must have rank {rank} or more, but has shape {format_shape(info.shape)}")


def check_kind(info: TensorInfo, kinds: str, argument_name: str) -> None:
    if get_dtype_kind(info.dtype) not in kinds:
        raise Error(f"{argument_name} cannot be of dtype {info.dtype}")


def check_choice(choice: str, choices: Collection[str], argument_name: str) -> None:
    if choice not in choices:
        raise Error(f"{argument_name} must be one of {', '.join(choices)}, not {choice!r}")
