"""Padding and output sizes of a sliding window, shared by convolution, transposed convolution and pooling."""

from collections.abc import Sequence
from typing import Literal

from ...graph.symbolic import maximum
from ...graph.tensor_info import Size
from ...support.arithmetic import ceil_divide
from ...support.errors import Error

type PaddingPairs = tuple[tuple[int, int], ...]
"""The padding before and after each spatial axis."""
type Padding = Literal["same"] | PaddingPairs

_INT32_MAX = (1 << 31) - 1


def create_zero_padding(spatial_rank: int) -> PaddingPairs:
    return ((0, 0),) * spatial_rank


def compute_window_span(tap_count: int, dilation: int) -> int:
    """Return the effective size of a dilated window."""
    return (tap_count - 1) * dilation + 1


def resolve_padding(
    padding: Padding, sizes: Sequence[int], window: Sequence[int], strides: Sequence[int], dilations: Sequence[int]
) -> PaddingPairs:
    """Return `padding` as explicit pairs. "same" gives ceil(size / stride) outputs, with any odd pixel at the end."""
    if padding != "same":
        return padding
    totals = [
        0 if tap_count == 1 else maximum(compute_window_span(tap_count, dilation) - 1 - (size - 1) % stride, 0)
        for size, tap_count, stride, dilation in zip(sizes, window, strides, dilations)
    ]
    return tuple([(total // 2, total - total // 2) for total in totals])


def compute_output_sizes(
    padding: Padding, sizes: Sequence[Size], window: Sequence[Size], strides: Sequence[int], dilations: Sequence[int]
) -> tuple[Size, ...]:
    """Return the output size along each spatial axis. Raise Error if the geometry is invalid."""
    _check_geometry(padding, window, strides, dilations)
    if padding == "same":
        return tuple([None if size is None else ceil_divide(size, stride) for size, stride in zip(sizes, strides)])
    return tuple(map(_compute_output_size, padding, sizes, window, strides, dilations))


def _compute_output_size(padding: tuple[int, int], size: Size, tap_count: Size, stride: int, dilation: int) -> Size:
    if size is None or tap_count is None:
        return None
    padded_size, span = size + sum(padding), compute_window_span(tap_count, dilation)
    numerator = padded_size - span + stride
    if numerator <= -stride:
        raise Error(f"a window that spans {span} pixels does not fit in a padded input of size {padded_size}")
    return max(numerator, 0) // stride


def _check_geometry(padding: Padding, window: Sequence[Size], strides: Sequence[int], dilations: Sequence[int]) -> None:
    rank = len(strides)
    window_sizes = [1 if size is None else size for size in window]
    for name, values in (("strides", strides), ("dilations", dilations), ("window sizes", window_sizes)):
        if not (rank and _is_int32_vector(values, rank, min_value=1)):
            raise Error(f"the {name} must be a positive 32-bit integer for each spatial axis, not {list(values)}")
    if padding != "same" and not (
        len(padding) == rank and all(_is_int32_vector(pair, 2, min_value=0) for pair in padding)
    ):
        raise Error(f"the padding must be 'same' or {rank} pairs of non-negative 32-bit integers, not {padding}")


def _is_int32_vector(values: Sequence[int], length: int, min_value: int) -> bool:
    return len(values) == length and all(type(value) is int and min_value <= value <= _INT32_MAX for value in values)
