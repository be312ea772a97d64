"""Sliding windows over channels-last images in numpy, without a Python loop over pixels."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import cast

import numpy as np
from numpy.lib.stride_tricks import as_strided

from ...frozen import frozen
from ...graph.dtypes import Array
from ...support.arithmetic import ceil_divide
from ...support.limits import check_limit
from .padding import Padding, PaddingPairs, compute_output_sizes, compute_window_span, resolve_padding

type Region = tuple[slice, ...]


@frozen
class WindowGeometry:
    """A sliding window over images of static size. Each field has one entry per spatial axis."""

    input_sizes: Sequence[int]
    window: Sequence[int]
    strides: Sequence[int]
    dilations: Sequence[int]
    padding: PaddingPairs
    output_sizes: tuple[int, ...]
    """The output size: the number of window positions."""

    @staticmethod
    def resolve(
        sizes: Sequence[int], window: Sequence[int], strides: Sequence[int], dilations: Sequence[int], padding: Padding
    ) -> WindowGeometry:
        geometry = (sizes, window, strides, dilations)
        output_sizes = cast(tuple[int, ...], compute_output_sizes(padding, *geometry))
        return WindowGeometry(*geometry, resolve_padding(padding, *geometry), output_sizes)

    def extract_patches(self, x: Array) -> Array:
        """Return a [batch, *positions, *window, channels] view of the zero-padded `x`."""
        x = self._pad_with_zeros(x)
        pixel_strides = x.strides[1:-1]
        position_strides = [pixel_stride * stride for pixel_stride, stride in zip(pixel_strides, self.strides)]
        tap_strides = [pixel_stride * dilation for pixel_stride, dilation in zip(pixel_strides, self.dilations)]
        shape = (len(x), *self.output_sizes, *self.window, x.shape[-1])
        return as_strided(x, shape, (x.strides[0], *position_strides, *tap_strides, x.strides[-1]), writeable=False)

    def iterate_taps(self) -> Iterator[tuple[tuple[int, ...], Region, Region]]:
        """Yield (tap, output region, input region), excluding reads of padding. The regions span the whole batch."""
        for combination in itertools.product(*map(self.iterate_axis_taps, range(len(self.input_sizes)))):
            tap, output_slices, input_slices = zip(*combination)
            yield tap, (slice(None), *output_slices), (slice(None), *input_slices)

    def iterate_axis_taps(self, axis: int) -> Iterator[tuple[int, slice, slice]]:
        size, output_size, before = self.input_sizes[axis], self.output_sizes[axis], self.padding[axis][0]
        stride, dilation = self.strides[axis], self.dilations[axis]
        first_tap = max(0, (before - (output_size - 1) * stride) // dilation)
        for tap in range(first_tap, min(self.window[axis], (size + before) // dilation + 1)):
            offset = tap * dilation - before
            first, last = max(0, -(offset // stride)), min(output_size - 1, (size - 1 - offset) // stride)
            if first <= last:
                yield tap, slice(first, last + 1), slice(first * stride + offset, last * stride + offset + 1, stride)

    def compute_extents(self, axis: int) -> tuple[Array, Array]:
        """Return the start and stop of each window position along `axis`, clipped to the unpadded input."""
        starts = np.arange(self.output_sizes[axis]) * self.strides[axis] - self.padding[axis][0]
        stops = starts + compute_window_span(self.window[axis], self.dilations[axis])
        return np.maximum(starts, 0), np.minimum(stops, self.input_sizes[axis])

    def _pad_with_zeros(self, x: Array) -> Array:
        if not any(map(any, self.padding)):
            return np.ascontiguousarray(x)
        shape = (len(x), *[size + sum(pair) for size, pair in zip(self.input_sizes, self.padding)], x.shape[-1])
        check_limit("tensor_bytes", math.prod(shape) * x.itemsize, "the padded input")
        padded = np.empty(shape, x.dtype)
        interior: Region = (slice(None),)
        for size, (before, _) in zip(self.input_sizes, self.padding):
            padded[(*interior, slice(before))] = padded[(*interior, slice(before + size, None))] = 0
            interior += (slice(before, before + size),)
        padded[interior] = x
        return padded


def split_into_tiles(shape: Sequence[int], max_size: int) -> Iterator[Region]:
    """Split an array of `shape` into contiguous regions of similar size, each of at most `max_size` elements."""
    axis = next(axis for axis in range(len(shape)) if math.prod(shape[axis + 1 :]) <= max_size)
    tile_count = ceil_divide(shape[axis], max_size // math.prod(shape[axis + 1 :]))
    for outer_indices in np.ndindex(*shape[:axis]):
        for tile in range(tile_count):
            yield (
                *[slice(i, i + 1) for i in outer_indices],
                slice(tile * shape[axis] // tile_count, (tile + 1) * shape[axis] // tile_count),
            )
