"""Convolutions of channels-last images with any number of spatial axes. Filters are not flipped."""

import math
from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from ...frozen import frozen
from ...graph.dtypes import Array
from ...graph.ir import Descriptor, RoundingEffect, Slot
from ...graph.tensor_info import (
    Shape,
    Size,
    TensorInfo,
    are_shapes_compatible,
    format_shape,
    merge_sizes,
    multiply_sizes,
)
from ...support.errors import Error
from ..builder import Builder
from ..common.padding import Padding, compute_output_sizes
from ..common.sliding_window import WindowGeometry, split_into_tiles
from ..math.matmul import get_operand_dtype, narrow_result, widen_operands
from ..tensor.shapes import add_reshape

_TILE_ELEMENTS = 1 << 18
"""The im2col matrix is built in tiles of this size, which stay in the cache until BLAS has read them."""
_MIN_TILE_PIXELS = 512
"""BLAS repacks the filter for each tile, and this many pixels amortize that cost."""
_MAX_SCRATCH_ELEMENTS = 1 << 23


@frozen
class ConvolutionBase(Descriptor):
    """Base class of the layers that slide a filter (input 1) over an image (input 0)."""

    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    padding: Padding

    allocates_output: ClassVar[bool] = True
    is_compute_intensive: ClassVar[bool] = True
    rounding_effect: ClassVar[RoundingEffect] = RoundingEffect.MASKS

    @property
    def rank(self) -> int:
        return len(self.strides) + 2

    def get_window_geometry(self, image_shape: Sequence[int], filter_shape: Sequence[int]) -> WindowGeometry:
        return WindowGeometry.resolve(
            image_shape[1:-1], filter_shape[: self.rank - 2], self.strides, self.dilations, self.padding
        )

    def _check_operand_shapes(self, x: TensorInfo, filter: TensorInfo) -> tuple[Shape, Shape]:
        get_operand_dtype(x, filter)
        return x.require_rank(self.rank, "the input"), filter.require_rank(self.rank, "the filter")

    def _compute_output_sizes(self, image_shape: Shape, filter_shape: Shape) -> Shape:
        window = filter_shape[: self.rank - 2]
        return compute_output_sizes(self.padding, image_shape[1:-1], window, self.strides, self.dilations)


@frozen
class Convolution(ConvolutionBase):
    """(x, filter[*window, in / groups, out]). Each group is a contiguous range of input and output channels."""

    batchable_inputs: ClassVar[slice] = slice(1)

    def infer(self, x: TensorInfo, filter: TensorInfo) -> TensorInfo:
        image_shape, filter_shape = self._check_operand_shapes(x, filter)
        _check_groups(image_shape[-1], *filter_shape[-2:])
        return x.with_shape((image_shape[0], *self._compute_output_sizes(image_shape, filter_shape), filter_shape[-1]))

    def evaluate(self, x: Array, filter: Array) -> Array:
        dtype, geometry = x.dtype, self.get_window_geometry(x.shape, filter.shape)
        k_size, group_count = math.prod(filter.shape[:-1]), x.shape[-1] // filter.shape[-2]
        x, filter = widen_operands(x, filter, k_size)
        result = np.empty((len(x), *geometry.output_sizes, filter.shape[-1]), x.dtype)
        if not result.size:
            return narrow_result(result, dtype)
        patches = geometry.extract_patches(x)
        tile_pixel_count = min(max(_MIN_TILE_PIXELS, _TILE_ELEMENTS // k_size), _MAX_SCRATCH_ELEMENTS // k_size + 1)
        if patches.flags.c_contiguous:
            tile_pixel_count = result.size
        groups = zip(
            _split_channels(patches, group_count),
            _split_channels(filter.reshape(k_size, -1), group_count),
            _split_channels(result, group_count),
        )
        for inputs, weights, outputs in groups:
            for tile in split_into_tiles(result.shape[:-1], tile_pixel_count):
                np.matmul(inputs[tile].reshape(-1, k_size), weights, out=outputs[tile].reshape(-1, weights.shape[1]))
        return narrow_result(result, dtype)

    def simplify(self, builder: Builder, x: Slot, filter: Slot) -> Slot | None:
        channels = x.info.shape[-1] if x.info.shape else None
        if channels is None or channels == 1 or not filter.info.is_static or filter.info.sizes[-2] != 1:
            return None
        *window, _, filter_count = filter.info.sizes
        depthwise = DepthwiseConvolution(self.strides, self.dilations, self.padding)
        return builder.add(depthwise, x, add_reshape(builder, filter, (*window, channels, filter_count // channels)))

    def count_flops(self, output: TensorInfo, *inputs: TensorInfo) -> int:
        return 2 * math.prod((*output.sizes, *inputs[1].sizes[:-1]))


@frozen
class DepthwiseConvolution(ConvolutionBase):
    """(x, filter[*window, in, multiplier]). The outputs of input channel c start at channel c * multiplier."""

    batchable_inputs: ClassVar[slice] = slice(1)

    def infer(self, x: TensorInfo, filter: TensorInfo) -> TensorInfo:
        image_shape, filter_shape = self._check_operand_shapes(x, filter)
        channels = merge_sizes(image_shape[-1], filter_shape[-2], "the channels of the input and of the filter")
        return x.with_shape(
            (
                image_shape[0],
                *self._compute_output_sizes(image_shape, filter_shape),
                multiply_sizes((channels, filter_shape[-1])),
            )
        )

    def evaluate(self, x: Array, filter: Array) -> Array:
        dtype, geometry = x.dtype, self.get_window_geometry(x.shape, filter.shape)
        x, filter = widen_operands(x, filter, math.prod(geometry.window))
        result = np.empty((len(x), *geometry.output_sizes, math.prod(filter.shape[-2:])), x.dtype)
        if not result.size:
            return narrow_result(result, dtype)
        patches = geometry.extract_patches(x if filter.shape[-1] == 1 else x.repeat(filter.shape[-1], -1))
        spatial_rank = len(self.strides)
        patches, sums = np.moveaxis(patches, spatial_rank, -2), result
        weights = filter.reshape(*geometry.window, 1, -1)
        if self.strides[-1] == 1:
            # Treat a row of pixels as one long vector, which amortizes einsum's per-loop overhead.
            patches = patches.reshape(*patches.shape[:-2], 1, -1)
            sums = result.reshape(*result.shape[:-2], 1, -1)
            weights = np.tile(weights, geometry.output_sizes[-1])
        window_axes, row_axes = list(range(spatial_rank)), [spatial_rank, spatial_rank + 1]
        np.einsum(
            patches, [..., *window_axes, *row_axes], weights, [*window_axes, *row_axes], [..., *row_axes], out=sums
        )
        return narrow_result(result, dtype)

    def count_flops(self, output: TensorInfo, *inputs: TensorInfo) -> int:
        return 2 * math.prod((*output.sizes, *inputs[1].sizes[:-2]))


@frozen
class TransposedConvolution(ConvolutionBase):
    """(x, filter[*window, out / groups, in], sizes): the adjoint of a Convolution from `sizes` to x's shape.

    `sizes` is the full shape of the result, or only its spatial part if there is one group.
    """

    batchable_inputs: ClassVar[slice] = slice(1)
    takes_output_shape: ClassVar[bool] = True

    def infer(self, x: TensorInfo, filter: TensorInfo, sizes: TensorInfo) -> TensorInfo:
        image_shape, filter_shape = self._check_operand_shapes(x, filter)
        sizes.require_rank(1, "the result's sizes")
        shape = self._resolve_output_shape(sizes.get_known_elements(), image_shape[0], filter_shape[-2])
        result = x.with_shape(
            (merge_sizes(shape[0], image_shape[0], "the batches of the result and the input"), *shape[1:])
        )
        channels = merge_sizes(image_shape[-1], filter_shape[-1], "the channels of the input and of the filter")
        _check_groups(shape[-1], filter_shape[-2], channels)
        if not are_shapes_compatible(positions := self._compute_output_sizes(shape, filter_shape), image_shape[1:-1]):
            raise Error(
                f"a result of shape {format_shape(shape)} needs an input of {format_shape(positions)} pixels, "
                f"not {format_shape(image_shape[1:-1])}"
            )
        return result

    def evaluate(self, x: Array, filter: Array, sizes: Array) -> Array:
        shape = TensorInfo(self._resolve_output_shape(sizes.tolist(), len(x), filter.shape[-2]), x.dtype).sizes
        dtype, group_count = x.dtype, shape[-1] // filter.shape[-2]
        x, filter = widen_operands(x, filter, filter.size)
        result = np.zeros(shape, x.dtype)
        if not (result.size and x.size):
            return narrow_result(result, dtype)
        rows = x.reshape(-1, group_count, x.shape[-1] // group_count).swapaxes(0, 1)
        weights = np.moveaxis(filter.reshape(*filter.shape[:-1], group_count, -1), -3, -1)
        products = np.empty((*x.shape[:-1], shape[-1]), x.dtype)
        grouped_products = products.reshape(-1, group_count, filter.shape[-2]).swapaxes(0, 1)
        for tap, sources, targets in self.get_window_geometry(shape, filter.shape).iterate_taps():
            np.matmul(rows, weights[tap], out=grouped_products)
            result[targets] += products[sources]
        return narrow_result(result, dtype)

    def count_flops(self, output: TensorInfo, *inputs: TensorInfo) -> int:
        return 2 * math.prod((*inputs[0].sizes[:-1], *inputs[1].sizes))

    def _resolve_output_shape(self, sizes: Shape | None, batch: Size, channels: Size) -> Shape:
        if sizes is None:
            return (None,) * self.rank
        if len(sizes) not in (self.rank, self.rank - 2):
            raise Error(f"the result's sizes must be {self.rank} or {self.rank - 2} numbers, not {len(sizes)}")
        return sizes if len(sizes) == self.rank else (batch, *sizes, channels)


def _check_groups(channels: Size, channels_per_group: Size, filter_count: Size) -> None:
    if channels is None or channels_per_group is None:
        return
    if not (channels and channels_per_group) or channels % channels_per_group:
        raise Error(f"the filter takes {channels_per_group} channels, but the image has {channels}")
    if filter_count is not None and filter_count % (channels // channels_per_group):
        raise Error(
            f"{filter_count} filters cannot be divided among {channels // channels_per_group} groups of channels"
        )


def _split_channels(x: Array, group_count: int) -> list[Array]:
    """Return views of `group_count` equal channel ranges of `x`."""
    group_size = x.shape[-1] // group_count
    return [x[..., start : start + group_size] for start in range(0, x.shape[-1], group_size)]
