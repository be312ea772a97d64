"""Scheduling of elementwise expressions, copies and reductions.

The kernel processes 2-D blocks. Vectors lie along the column axis, and an outer loop iterates over the row axis.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from ....graph.dtypes import FLOAT32
from ....graph.symbolic import (
    are_identical,
    get_min_positive,
    indicate_less,
    is_symbolic,
    maximum,
    may_exceed_one,
    minimum,
)
from ....graph.tracing import estimate_size
from ..codegen.expression import ElementwiseExpression
from ..codegen.kernels.elementwise import REDUCTIONS, Access, ElementwiseKernel
from ..codegen.kernels.grid import create_grid
from ..memory.views import View, merge_axes
from .base import Machine, ParallelRange, Phase, RowAccess, RowTiling, Step
from .cost_model import SMALL_IMAGE_PIXELS, scale_cycles

_BLOCK_ELEMENTS = 4096
_TRANSPOSE_BLOCK_COLUMNS = 64
_MAX_REDUCTION_LENGTH = 4096
"""Longer reductions are split into chunks, which limits the rounding error and parallelizes a single sum."""
_REDUCTION_CHUNK_LENGTH = 1024
_SYMBOLIC_CHUNK_LENGTH = 128
_LARGE_TENSOR_ELEMENTS = 1 << 15


@dataclass
class ElementwiseStep(Step):
    """All views have one shape. In a reduction, `out` is broadcast along the reduced axes, which are adjacent."""

    sources: list[View]
    expression: ElementwiseExpression = ElementwiseExpression()  # noqa: RUF009 (a tuple)
    reduction: str | None = None
    untiled_step: ElementwiseStep | None = None
    """The reduction that this step is a row tile of. Both accumulate in the same order, so results are identical."""

    @property
    def name(self) -> str:
        return "Reduce" if self.reduction else "Elementwise" if self.expression.operations else "Copy"

    def get_row_tiling(self, axis: int, lanes: int) -> RowTiling:
        return RowTiling(list(map(RowAccess, self.sources)), self.out.size / lanes * (2 + self.expression.cycles))

    def restrict_to_rows(self, axis: int, out: View, views: list[View], padding_before: int) -> Step:
        return replace(self, out=out, sources=views, untiled_step=self if self.reduction else None)

    def create_phases(self, machine: Machine) -> list[Phase]:
        return [self.bind_kernel(machine).create_phase(machine)]

    def bind_kernel(self, machine: Machine) -> ParallelRange:
        lanes = machine.lanes
        views, reduced_axis, column_axis = self._choose_axes(lanes)
        shape, element_cycles = views[0].shape, self._estimate_element_cycles(views, column_axis, lanes)
        reduces_columns = reduced_axis == column_axis
        row_axis = _choose_row_axis(views, column_axis) if reduced_axis is None or reduces_columns else reduced_axis
        vector_width = self._choose_vector_width(views, column_axis, lanes, reduces_columns)
        accesses = tuple([_classify_access(view, column_axis) for view in views])
        if transpose_axes := self._find_transpose_axes(views, lanes):
            (column_axis, row_axis), vector_width, element_cycles = transpose_axes, lanes, 4 / lanes
            accesses = (Access("dense", "float32"), Access("transposed", "float32"))
        row_count, column_count = shape[row_axis], shape[column_axis]
        block_rows, block_columns = maximum(row_count, 1), maximum(column_count, 1)
        if not reduces_columns:
            if transpose_axes or (
                estimate_size(row_count) > 8 and any(access.layout == "strided" for access in accesses)
            ):
                max_columns = _TRANSPOSE_BLOCK_COLUMNS
            else:
                max_columns = _BLOCK_ELEMENTS if reduced_axis is None else _BLOCK_ELEMENTS // block_rows
            block_columns = minimum(block_columns, maximum(1, max_columns // vector_width) * vector_width)
        if reduced_axis != row_axis:
            block_rows = minimum(block_rows, maximum(1, _BLOCK_ELEMENTS // block_columns))
        blocks, block_count = _create_block_grid(views, {row_axis: block_rows, column_axis: block_columns})
        reduction = None if reduced_axis is None else self.reduction
        kernel = ElementwiseKernel(self.expression, accesses, vector_width, reduction, reduces_columns)
        operands: list[View | int] = []
        for view in views:
            operands += [view, view.strides[row_axis], view.strides[column_axis]]
        kernel_call = kernel.bind(
            operands,
            blocks=blocks,
            row_count=row_count,
            column_count=column_count,
            block_rows=block_rows,
            block_columns=block_columns,
        )
        if not transpose_axes and get_min_positive(column_count) < vector_width:
            scalar_variant = (indicate_less(column_count, vector_width), replace(kernel, vector_width=1))
            kernel_call = kernel_call._replace(variants=[scalar_variant])
        cycles = scale_cycles(views[0].size, element_cycles)
        return ParallelRange(kernel_call, block_count, cycles)

    def _choose_axes(self, lanes: int) -> tuple[list[View], int | None, int]:
        """Return `out` and `sources` with their axes merged, the reduced axis, and the column axis."""
        views = merge_axes([self.out, *self.sources])
        while len(views[0].shape) < 2:
            views = [view.with_layout((1, *view.shape), (1, *view.strides)) for view in views]
        reduced_axis = views[0].strides.index(0) if 0 in views[0].strides else None
        axes = [axis for axis in range(len(views[0].shape)) if axis != reduced_axis or self.reduction in REDUCTIONS]
        if self.untiled_step and reduced_axis is not None:
            _, untiled_reduced_axis, untiled_column_axis = self.untiled_step._choose_axes(lanes)
            axes = [axis for axis in axes if (axis == reduced_axis) == (untiled_column_axis == untiled_reduced_axis)]
        column_axis = min(reversed(axes), key=lambda axis: self._estimate_element_cycles(views, axis, lanes))
        return views, reduced_axis, column_axis

    def _find_transpose_axes(self, views: Sequence[View], lanes: int) -> tuple[int, int] | None:
        """Return the unit-stride axes of the output and the source, if this is a copy that transposes square tiles."""
        is_float_copy = not (self.expression.operations or self.reduction) and views[0].dtype == FLOAT32
        if not (is_float_copy and all(1 in view.strides for view in views)):
            return None
        column_axis, row_axis = (view.strides.index(1) for view in views)
        axes = (column_axis, row_axis)
        return axes if column_axis != row_axis and all(views[0].shape[axis] >= lanes for axis in axes) else None

    def _estimate_element_cycles(self, views: Sequence[View], column_axis: int, lanes: int) -> float:
        size = estimate_size(views[0].shape[column_axis])
        vector_width = min(size, lanes)
        memory_cycles = sum(1.5 if view.strides[column_axis] in (0, 1) else 0.5 + vector_width for view in views)
        row_cycles = 10 if views[0].strides[column_axis] == 0 else 3
        return (memory_cycles + self.expression.cycles) / vector_width + row_cycles / size

    def _choose_vector_width(self, views: Sequence[View], column_axis: int, lanes: int, reduces_columns: bool) -> int:
        """A vector of several registers hides the latency of an accumulator, and amortizes the loop overhead."""
        size = views[0].shape[column_axis]
        if is_symbolic(size):
            size = max(lanes, min(int(get_min_positive(size)), 64 * lanes))
        if size < lanes:
            return 1 << size.bit_length() - 1 if reduces_columns else size
        if size < 2 * lanes or any(view.strides[column_axis] not in (0, 1) for view in views):
            return lanes
        register_count = 4 if self.reduction or self.expression.cycles > 5 else 2
        widths = (lanes * register_count, lanes * 2)
        return next((width for width in widths if width <= size and -size % width <= size // 4), lanes)


def create_reduction_steps(
    out: View, sources: list[View], expression: ElementwiseExpression, reduction: str
) -> list[Step]:
    """Reduce along every axis on which `out` is broadcast, through partial results if one kernel call cannot."""
    views = merge_axes([out, *sources])
    shape, reduced_axes = views[0].shape, [axis for axis, stride in enumerate(views[0].strides) if stride == 0]
    if reduction not in REDUCTIONS or not reduced_axes:
        return [ElementwiseStep(out, sources, expression, reduction)]
    axis = reduced_axes[-1]
    chunk_length = _choose_chunk_length(views[0], axis)
    if len(reduced_axes) == 1 and are_identical([chunk_length], [shape[axis]]):
        return [ElementwiseStep(out, sources, expression, reduction)]
    full_chunk_count, remainder = divmod(shape[axis], chunk_length)
    if is_symbolic(remainder):  # A last chunk that is never empty needs no guard.
        full_chunk_count = (shape[axis] - 1) // chunk_length
        remainder = shape[axis] - full_chunk_count * chunk_length
    partials = View.allocate((*shape[:axis], full_chunk_count + bool(remainder), *shape[axis + 1 :]))
    steps: list[Step] = []
    for first_chunk, count, length in (
        (0, full_chunk_count, chunk_length),
        (full_chunk_count, bool(remainder), remainder),
    ):
        if is_symbolic(count) or count:
            start = first_chunk * chunk_length
            chunks = [
                view.slice_axis(axis, start, count * length).split_axis(axis, count, length) for view in views[1:]
            ]
            destination = partials.slice_axis(axis, first_chunk, count).insert_axis(axis + 1).broadcast(chunks[0].shape)
            steps.append(ElementwiseStep(destination, chunks, expression, reduction))
    final_out = views[0].slice_axis(axis, 0, partials.shape[axis])
    return steps + create_reduction_steps(final_out, [partials], ElementwiseExpression(), reduction)


def _choose_chunk_length(view: View, axis: int) -> int:
    """Return how many elements of `axis` each partial result covers.

    A large image is reduced by rows, so that each thread reads the rows that it wrote in the previous step.
    """
    size = view.shape[axis]
    if is_symbolic(size):
        return (
            size
            if estimate_size(size) <= _REDUCTION_CHUNK_LENGTH and size <= _MAX_REDUCTION_LENGTH
            else _SYMBOLIC_CHUNK_LENGTH
        )
    if size > SMALL_IMAGE_PIXELS and estimate_size(view.size) >= _LARGE_TENSOR_ELEMENTS and axis < len(view.shape) - 1:
        divisors = (length for length in range(math.isqrt(size), size // 8) if size % length == 0)
        return min(_REDUCTION_CHUNK_LENGTH, next(divisors, math.isqrt(size)))
    return size if size <= _MAX_REDUCTION_LENGTH else _REDUCTION_CHUNK_LENGTH


def _classify_access(view: View, column_axis: int) -> Access:
    stride = view.strides[column_axis] if may_exceed_one(view.shape[column_axis]) else 1
    return Access("dense" if stride == 1 else "broadcast" if stride == 0 else "strided", view.dtype.name)


def _choose_row_axis(views: Sequence[View], column_axis: int) -> int:
    """Prefer a unit-stride axis of a strided view, then the innermost axis, among those that give a large block."""
    shape = list(map(estimate_size, views[0].shape))
    other_axes = [axis for axis in reversed(range(len(shape))) if axis != column_axis]
    strided_views = [view for view in views if view.strides[column_axis] not in (0, 1)]
    dense_axes = [axis for axis in other_axes if any(view.strides[axis] == 1 for view in strided_views)]
    large_axes = (axis for axis in dense_axes + other_axes if shape[axis] * shape[column_axis] >= 256)
    return next(large_axes, max(other_axes, key=shape.__getitem__))


def _create_block_grid(views: Sequence[View], block_sizes: dict[int, int]) -> tuple[View, int]:
    """Return ElementwiseKernel's `blocks` and their count. `block_sizes` holds the row axis, then the column axis."""
    shape = views[0].shape
    axes = range(len(shape))
    block_shape = [block_sizes.get(axis, 1) for axis in axes]
    block_counts = [size // block_size for size, block_size in zip(shape, block_shape)]
    index_strides = [[int(axis == indexed_axis) for axis in axes] for indexed_axis in block_sizes]
    stride_sets: list[Sequence[int]] = [*index_strides, *(view.strides for view in views)]
    block_strides = [[strides[axis] * block_shape[axis] for axis in axes] for strides in stride_sets]
    return create_grid(block_counts, *block_strides), math.prod(block_counts)
