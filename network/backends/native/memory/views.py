"""Buffers and strided views of them. A reshape, transpose, slice or broadcast creates a View and copies nothing."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from ....graph.dtypes import FLOAT32, INT64, Array, DType
from ....graph.symbolic import are_identical, get_active_binding, is_symbolic, may_exceed_one

CACHE_LINE_BYTES = 64
ABSOLUTE, ARENA, SCRATCH, TABLES, FIRST_IO_REGION = range(5)
"""Memory regions, whose base addresses each call supplies. SCRATCH is per thread; each input and output is a region."""


@dataclass(eq=False, slots=True, weakref_slot=True)
class Buffer:
    nbytes: int
    region: int = ARENA
    start: int = 0
    """The byte offset within the region. In the arena it is assigned after liveness analysis."""
    array: Array | None = None
    """The value, if the buffer is a constant."""
    key: bytes | None = None
    """Identifies the constant, if its packed forms may be shared between executables."""
    fill: Callable[[Array], None] | None = None
    """Initializes `array`. It is None once the array has its values."""
    words: Sequence[int] = ()
    """The contents of a buffer in TABLES, which the linker stores beside the argument blocks. They may be symbolic."""
    compute: Callable[[], Array] | None = None
    """Returns the contents for the active Binding. The linker gives such a buffer a region of its own."""

    def materialize(self) -> None:
        if self.fill and self.array is not None:
            self.fill(self.array)
            self.fill = None


class View(NamedTuple):
    """A strided tensor in a buffer. `offset` and all strides count elements."""

    buffer: Buffer
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int = 0
    dtype: DType = FLOAT32
    iteration_stride: int = 0
    """What each iteration of the enclosing scan adds to `offset`."""

    @staticmethod
    def allocate(shape: Sequence[int], dtype: DType = FLOAT32, region: int = ARENA, start: int = 0) -> View:
        buffer = Buffer(math.prod(shape) * dtype.itemsize, region, start)
        return View(buffer, tuple(shape), compute_dense_strides(shape), 0, dtype)

    @staticmethod
    def from_constant(array: Array, key: bytes | None = None) -> View:
        if not array.flags.aligned or min(array.strides, default=0) < 0:
            array = array.copy()
        buffer = Buffer(array.nbytes, ABSOLUTE, get_address(array), array, key)
        return View(buffer, array.shape, tuple([stride // array.itemsize for stride in array.strides]), 0, array.dtype)

    @staticmethod
    def from_table(words: Sequence[int], shape: Sequence[int] | None = None, dtype: DType = INT64) -> View:
        """Return a view of 64-bit `words`. A narrower `dtype` reads the low bytes of each."""
        shape = (len(words),) if shape is None else tuple(shape)
        strides = [stride * INT64.itemsize // dtype.itemsize for stride in compute_dense_strides(shape)]
        return View(Buffer(INT64.itemsize * len(words), TABLES, words=words), shape, tuple(strides), 0, dtype)

    @staticmethod
    def from_function(compute: Callable[[], Array], shape: Sequence[int], dtype: DType) -> View:
        """Return a view of the dense array that `compute` returns. It is called again for each new Binding."""
        if not get_active_binding().values:
            return View.from_constant(compute().reshape(shape))
        view = View.allocate(shape, dtype, FIRST_IO_REGION)
        view.buffer.compute = compute
        return view

    def to_array(self) -> Array:
        """Return the view as a numpy array. Its buffer must be a constant."""
        assert self.buffer.array is not None
        itemsize = self.dtype.itemsize
        first = as_strided(self.buffer.array, (self.offset + 1,), (itemsize,))[self.offset :]
        return as_strided(first, self.shape, [stride * itemsize for stride in self.strides])

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def has_dense_channels(self) -> bool:
        return not self.shape or self.shape[-1] == 1 or self.strides[-1] == 1

    @property
    def is_dense(self) -> bool:
        flat = self.reshape((self.size,))
        return flat is not None and flat.has_dense_channels

    def with_layout(self, shape: Sequence[int], strides: Sequence[int], relative_offset: int = 0) -> View:
        return View(
            self.buffer, tuple(shape), tuple(strides), self.offset + relative_offset, self.dtype, self.iteration_stride
        )

    def permute(self, axes: Sequence[int]) -> View:
        return self.with_layout([self.shape[axis] for axis in axes], [self.strides[axis] for axis in axes])

    def transpose_matrices(self) -> View:
        """Swap the last two axes."""
        rank = len(self.shape)
        return self.permute([*range(rank - 2), rank - 1, rank - 2])

    def slice_axis(self, axis: int, start: int, size: int, step: int = 1) -> View:
        shape, strides = list(self.shape), list(self.strides)
        shape[axis], strides[axis] = size, strides[axis] * step if may_exceed_one(size) else strides[axis]
        return self.with_layout(shape, strides, start * self.strides[axis])

    def split_axis(self, axis: int, count: int, size: int) -> View:
        """Reshape the first `count * size` elements of `axis` to the two axes (count, size)."""
        shape, strides = list(self.shape), list(self.strides)
        shape[axis : axis + 1], strides[axis : axis + 1] = (count, size), (strides[axis] * size, strides[axis])
        return self.with_layout(shape, strides)

    def insert_axis(self, axis: int) -> View:
        return self.with_layout(
            (*self.shape[:axis], 1, *self.shape[axis:]), (*self.strides[:axis], 0, *self.strides[axis:])
        )

    def broadcast(self, shape: Sequence[int]) -> View:
        new_axis_count = len(shape) - len(self.shape)
        strides = [
            stride if (is_symbolic(size) and are_identical([size], [new_size])) or size != 1 else 0
            for size, new_size, stride in zip(self.shape, shape[new_axis_count:], self.strides)
        ]
        return self.with_layout(shape, [0] * new_axis_count + strides)

    def reshape(self, shape: Sequence[int]) -> View | None:
        """Return None if the reshape needs a copy."""
        merged_axes: list[list[int]] = []
        for size, stride in zip(self.shape, self.strides):
            if merged_axes and merged_axes[-1][1] == size * stride:
                merged_axes[-1] = [merged_axes[-1][0] * size, stride]
            elif size > 1:
                merged_axes.append([size, stride])
        strides, remaining, stride, is_strided = [], 1, 1, len(merged_axes) > 1
        for size in reversed(shape):
            if remaining == 1 and size > 1:
                remaining, stride = merged_axes.pop()
            # A contiguous view always fits. Another one is not worth a guard on divisibility.
            if (is_strided and is_symbolic(remaining % size)) or remaining % size:
                return None
            strides.append(stride)
            remaining, stride = remaining // size, stride * size
        return self.with_layout(shape, strides[::-1])

    def as_matrix(self) -> View | None:
        """Flatten all axes but the last. Return None if that needs a copy."""
        column_count = self.shape[-1] if self.shape else 1
        return self.reshape((self.size // column_count, column_count))

    def is_equivalent(self, other: View) -> bool:
        if self.buffer is not other.buffer or len(self.shape) != len(other.shape):
            return False
        first, second = (
            (
                view.offset,
                view.iteration_stride,
                *view.shape,
                *itertools.compress(view.strides, map(may_exceed_one, view.shape)),
            )
            for view in (self, other)
        )
        return are_identical(first, second) or first == second


def merge_axes(views: Sequence[View]) -> list[View]:
    """Merge the adjacent axes that are contiguous in all `views`, which have one shape, and drop axes of size 1."""
    sizes: list[int] = []
    strides: list[tuple[int, ...]] = []
    for size, axis_strides in zip(views[0].shape, zip(*[view.strides for view in views])):
        if not may_exceed_one(size):
            continue
        if sizes and are_identical(strides[-1], [size * stride for stride in axis_strides]):
            sizes[-1], strides[-1] = sizes[-1] * size, axis_strides
        else:
            sizes.append(size)
            strides.append(axis_strides)
    return [
        view.with_layout(sizes, [axis_strides[index] for axis_strides in strides]) for index, view in enumerate(views)
    ]


def compute_dense_strides(shape: Sequence[int]) -> tuple[int, ...]:
    strides = [1] * len(shape)
    for axis in range(len(shape) - 1, 0, -1):
        strides[axis - 1] = strides[axis] * shape[axis]
    return tuple(strides)


def compute_grid_offsets(shape: Sequence[int], *strides: Sequence[int]) -> Array:
    """Return a row for each index into `shape`, which holds that index's offset under each set of `strides`."""
    offsets = np.zeros((1, len(strides)), np.int64)
    for axis, size in enumerate(shape):
        if size > 1:
            axis_offsets = np.arange(size)[:, None] * np.array([stride_set[axis] for stride_set in strides])
            offsets = (offsets[:, None] + axis_offsets).reshape(-1, len(strides))
    return offsets


def allocate_aligned(nbytes: int) -> Array:
    """Return an uninitialized byte array that starts on a cache line."""
    memory = np.empty(nbytes + CACHE_LINE_BYTES, np.uint8)
    start = -get_address(memory) % CACHE_LINE_BYTES
    return memory[start : start + nbytes]


def get_address(array: Array) -> int:
    return array.ctypes.data
