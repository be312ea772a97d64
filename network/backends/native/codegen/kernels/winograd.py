"""The input and output transforms of Winograd convolution. Between them, one GEMM runs for each point of the tile."""

import itertools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from .....frozen import frozen
from ..emitter import Emitter, Index, Pointer, Value, Variable
from ..lanes import reduce_lanes
from ..toom_cook import Transform, apply_matrix
from .base import Kernel, KernelArguments, unravel_index
from .epilogue import Epilogue, EpilogueEmitter, RowAddresses, RowIndices

TILE_GRID_ARGUMENTS = (
    *("tile_count_h", "tile_count_w", "tile_count_d", "depth", "height", "width", "channel_count"),
    *("dilation_h", "dilation_w", "image_stride", "depth_stride", "row_stride", "pixel_stride"),
)
_MAX_ERROR_GROWTH = 300
"""The bound on a pixel's rounding error in multiples of a direct sum's. It is below 1e-4 of the pixel's magnitude."""
_MAX_MAGNITUDE_RATIO = 32
"""Between a tile's largest pixel and any other, for transforms with little error growth."""
_STAGING_FLOAT_COUNT = 4096
"""The size of the buffer between the two passes of a transform. It fits in L1."""


class _TileLocation(NamedTuple):
    tile: Value
    image: Value
    depth_index: Value
    top: Value
    left: Value
    points: Pointer


def locate_tile(
    arguments: KernelArguments, tile: Value, height: Index, width: Index
) -> tuple[Value, Value, Value, Value]:
    """Return the image, depth, row and column of the first output pixel of `tile`. Dilated tiles interleave."""
    image, tile_row, tile_column, depth_index = unravel_index(
        tile, arguments.tile_count_h, arguments.tile_count_w, arguments.tile_count_d
    )
    row, column = (
        index // dilation * dilation * size + index % dilation
        for index, dilation, size in (
            (tile_row, arguments.dilation_h, height),
            (tile_column, arguments.dilation_w, width),
        )
    )
    return image, depth_index, row, column


@frozen
class _TileKernel(Kernel):
    """A work item is a tile of one depth slice of a volume; an image has depth 1. The depth index varies fastest.

    Its channels are at points[point, tile - first], where first is 0 if `is_shared`, or else the call's first item.
    """

    height_transform: Transform
    width_transform: Transform
    vector_width: int
    is_volume: bool
    """Depth slices are too far apart for the hardware prefetcher, so each tile prefetches the next slice."""

    integers = (
        *TILE_GRID_ARGUMENTS,
        *("padding_front", "padding_top", "padding_left", "point_stride", "tile_stride", "is_shared"),
    )

    @property
    def chunk_size(self) -> int:
        """The number of channels that pass through the staging buffer together."""
        floats_per_vector = self.height_transform.points * self.width_transform.points * self.vector_width
        return self.vector_width * max(1, min(8, _STAGING_FLOAT_COUNT // floats_per_vector))

    def _loop_tiles(self, arguments: KernelArguments) -> Iterator[_TileLocation]:
        points, first_tile = arguments.load_pointer("points"), arguments.begin * (1 - arguments.is_shared)
        for tile in arguments.loop_work_items():
            image, depth_index, row, column = locate_tile(
                arguments, tile, self.height_transform.outputs, self.width_transform.outputs
            )
            origin = depth_index - arguments.padding_front, row - arguments.padding_top, column - arguments.padding_left
            yield _TileLocation(tile, image, *origin, points + (tile - first_tile) * arguments.tile_stride)

    def _loop_channel_chunks(self, emitter: Emitter, arguments: KernelArguments) -> Iterator[tuple[Value, Value]]:
        """Emit a loop over chunks of channels, and yield the first channel and the size of each."""
        channel_count = arguments.channel_count
        for start in emitter.loop(0, channel_count, self.chunk_size):
            first_channel = start.clamp_max(channel_count - self.vector_width)
            yield first_channel, (channel_count - first_channel).clamp_max(self.chunk_size)


@frozen
class InputTransform(_TileKernel):
    pointers = ("x", "points", "zeros")

    def emit(self, emitter: Emitter, arguments: KernelArguments) -> None:
        x, zeros = arguments.load_pointer("x"), arguments.load_pointer("zeros")
        point_rows, point_columns = self.height_transform.points, self.width_transform.points
        staging = emitter.allocate_stack(point_rows * point_columns * self.chunk_size)
        depth_stride = arguments.depth_stride
        for _, image, depth_index, top, left, points in self._loop_tiles(arguments):
            plane = x + (image * arguments.image_stride + depth_index * arguments.depth_stride)
            origin = plane + (top * arguments.row_stride + left * arguments.pixel_stride)
            valid_width = depth_index.is_within(arguments.depth).select(arguments.width, 0)
            for first_channel, channel_count in self._loop_channel_chunks(emitter, arguments):
                for column in emitter.loop(0, point_columns):
                    column_offset = column * arguments.dilation_w
                    is_inside = (left + column_offset).is_within(valid_width)
                    column_start = origin + (column_offset * arguments.pixel_stride + first_channel)
                    pixels = [
                        (column_start + row_offset * arguments.row_stride).select_if(
                            is_inside & (top + row_offset).is_within(arguments.height), zeros
                        )
                        for row_offset in (arguments.dilation_h * row for row in range(point_rows))
                    ]
                    staged = staging + column * self.chunk_size
                    for channel in emitter.loop_tiles(channel_count, self.vector_width):
                        for pixel in pixels if self.is_volume else ():
                            (pixel + (channel + depth_stride)).prefetch()
                        transformed = apply_matrix(
                            self.height_transform.input_matrix,
                            [pixel.load_vector(channel, self.vector_width) for pixel in pixels],
                        )
                        for row, value in enumerate(transformed):
                            (staged + channel)[row * point_columns * self.chunk_size] = value
                for row_index in emitter.loop(0, point_rows):
                    staged = staging + row_index * (point_columns * self.chunk_size)
                    point_stride = arguments.point_stride
                    targets = [
                        points + ((row_index * point_columns + point) * point_stride + first_channel)
                        for point in range(point_columns)
                    ]
                    for channel in emitter.loop_tiles(channel_count, self.vector_width):
                        row_values = [
                            (staged + channel).load_vector(i * self.chunk_size, self.vector_width)
                            for i in range(point_columns)
                        ]
                        for target, value in zip(targets, apply_matrix(self.width_transform.input_matrix, row_values)):
                            target[channel] = value


@frozen
class OutputTransform(_TileKernel):
    """Also guards the accuracy: it sets a bit in `fallback_masks` for each pixel that `DirectFallback` must recompute.

    The transforms spread rounding error over a tile, in proportion to its largest pixel. So a pixel fails if it is
    much smaller than that, as an all-zero window or an outlier's neighbor is, or if the tile has a result that is not
    finite. A pixel's magnitude is a vector: for each lane, the sum of absolute values before the epilogue.
    """

    epilogue: Epilogue

    pointers = ("out", "points", "fallback_masks")

    def emit(self, emitter: Emitter, arguments: KernelArguments) -> None:
        out, epilogue_emitter = arguments.load_pointer("out"), EpilogueEmitter(emitter, arguments, self.epilogue)
        point_rows, point_columns = self.height_transform.points, self.width_transform.points
        staging = emitter.allocate_stack(self.height_transform.outputs * point_columns * self.chunk_size)
        depth_stride = arguments.depth_stride
        pixel_count = self.height_transform.outputs * self.width_transform.outputs
        magnitudes = emitter.allocate_stack(pixel_count * self.vector_width)
        for tile, image, depth_index, top, left, points in self._loop_tiles(arguments):
            for index in range(pixel_count):
                magnitudes[index * self.vector_width] = emitter.create_floats(0, self.vector_width)
            for first_channel, channel_count in self._loop_channel_chunks(emitter, arguments):
                for column in emitter.loop(0, point_columns):
                    staged, point_stride = staging + column * self.chunk_size, arguments.point_stride
                    sources = [
                        points + ((column + row * point_columns) * point_stride + first_channel)
                        for row in range(point_rows)
                    ]
                    for channel in emitter.loop_tiles(channel_count, self.vector_width):
                        transformed = apply_matrix(
                            self.height_transform.output_matrix,
                            [row.load_vector(channel, self.vector_width) for row in sources],
                        )
                        for row, value in enumerate(transformed):
                            (staged + channel)[row * point_columns * self.chunk_size] = value
                for row_index in emitter.loop(0, self.height_transform.outputs):
                    y = top + row_index * arguments.dilation_h
                    staged = staging + row_index * (point_columns * self.chunk_size)
                    with emitter.when(
                        (y < arguments.height) & (left < arguments.width) & (depth_index < arguments.depth)
                    ):
                        out_row = out + (
                            image * arguments.image_stride
                            + depth_index * arguments.depth_stride
                            + y * arguments.row_stride
                        )
                        first_pixel = ((image * arguments.depth + depth_index) * arguments.height + y) * arguments.width
                        dilation = arguments.dilation_w
                        # Out-of-bounds outputs alias the last valid one, which is stored later and overwrites them.
                        last_column = left + (arguments.width - 1 - left) // dilation * dilation
                        column_indices = RowIndices(
                            left + dilation * (self.width_transform.outputs - 1), 0 - dilation, last_column
                        )
                        pixels = RowIndices(
                            first_pixel + column_indices.first, column_indices.step, first_pixel + last_column
                        )
                        targets = _create_pixel_addresses(out_row, arguments.pixel_stride, column_indices)
                        row_magnitudes = magnitudes + row_index * (self.width_transform.outputs * self.vector_width)
                        for channel in emitter.loop_tiles(channel_count, self.vector_width):
                            values = [
                                (staged + channel).load_vector(i * self.chunk_size, self.vector_width)
                                for i in range(point_columns)
                            ]
                            for index in range(self.width_transform.outputs if self.is_volume else 0):
                                (targets(index) + (first_channel + channel + depth_stride)).prefetch()
                            results = apply_matrix(self.width_transform.output_matrix, values)
                            for index, result in enumerate(results):
                                magnitude = row_magnitudes + index * self.vector_width
                                magnitude[0] = magnitude.load(self.vector_width) + result.call_intrinsic("fabs")
                            epilogue_emitter.store(
                                [[result] for result in reversed(results)], first_channel + channel, targets, pixels
                            )
            mask = self._emit_fallback_mask(emitter, arguments, magnitudes, depth_index, top, left)
            arguments.load_pointer("fallback_masks", "i64")[tile] = mask

    def _emit_fallback_mask(
        self,
        emitter: Emitter,
        arguments: KernelArguments,
        magnitudes: Pointer,
        depth_index: Value,
        top: Value,
        left: Value,
    ) -> Value:
        """Return the fallback mask of the tile whose first pixel is at `depth_index`, `top` and `left`."""
        vector_width, row_size = self.vector_width, self.width_transform.outputs
        vectors = [
            magnitudes.load_vector(index * vector_width, vector_width)
            for index in range(self.height_transform.outputs * row_size)
        ]
        # As integers, magnitudes keep their order, and NaN is the largest.
        all_bits = [vector.convert("bitcast", "i32") for vector in vectors]
        largest = _emit_pairwise_reduction(lambda a, b: a.call_intrinsic("smax", b), all_bits)
        padded = largest.shuffle([lane % vector_width for lane in range(1 << (vector_width - 1).bit_length())])
        maximum = reduce_lanes(padded, Value.clamp_min).convert("bitcast", "float")
        is_finite, threshold = maximum < math.inf, maximum.splat(vector_width)
        error_growth = np.kron(self.height_transform.error_growth, self.width_transform.error_growth)
        max_ratios = np.minimum(_MAX_ERROR_GROWTH / error_growth, _MAX_MAGNITUDE_RATIO)
        scaled = [vector * ratio for vector, ratio in zip(vectors, max_ratios.tolist())]
        mask = Variable(emitter.create_integer(0))
        # In most rows a single lane shows that every pixel passes.
        row_minima = [
            _emit_pairwise_reduction(Value.clamp_max, row) for row in itertools.batched(scaled, row_size, strict=True)
        ]
        all_pass = _emit_pairwise_reduction(
            operator.and_, [is_finite, *((row >= threshold).any() for row in row_minima)]
        )
        with emitter.when(~all_pass):
            for index, vector in enumerate(scaled):
                magnitudes[index * vector_width] = vector
            row_count = _emit_range_length(top, arguments.height, arguments.dilation_h).clamp_max(
                self.height_transform.outputs
            )
            column_count = _emit_range_length(left, arguments.width, arguments.dilation_w).clamp_max(row_size)
            with emitter.when((row_count > 0) & (column_count > 0) & (depth_index < arguments.depth)):
                for row in emitter.loop(0, row_count):
                    for pixel in emitter.loop(row * row_size, row * row_size + column_count):
                        passes = (
                            is_finite & (magnitudes.load_vector(pixel * vector_width, vector_width) >= threshold).any()
                        )
                        mask.value |= (~passes).convert("zext", "i64") << pixel
        return mask.value


def _emit_range_length(first: Value, size: Value, step: Value) -> Value:
    """Return the length of `range(first, size, step)`."""
    return ((size - first).clamp_min(0) + step - 1) // step


def _emit_pairwise_reduction(combine: Callable[[Value, Value], Value], values: Sequence[Value]) -> Value:
    if len(values) == 1:
        return values[0]
    return combine(_emit_pairwise_reduction(combine, values[::2]), _emit_pairwise_reduction(combine, values[1::2]))


def _create_pixel_addresses(row_start: Pointer, pixel_stride: Value, column_indices: RowIndices) -> RowAddresses:
    return lambda index: row_start + column_indices(index) * pixel_stride
