"""Layers that move spatial blocks of channels-last images to or from the channel axis or the batch axis."""

import math
from typing import ClassVar

import numpy as np

from ...frozen import frozen
from ...graph.dtypes import Array
from ...graph.ir import Descriptor, RoundingEffect, Slot
from ...graph.tensor_info import Shape, Size, TensorInfo, format_shape, multiply_sizes
from ...support.errors import Error, require
from ..builder import Builder
from ..common.parameters import check_min_rank, create_dynamic_shape, is_fully_known, read_pairs, read_vector, sum_sizes
from .layout import Pad, Permute
from .shapes import add_reshape, get_zero_value

_SWAP_INNER_AXES = Permute((0, 1, 3, 2, 4))


def _divide_exactly(size: Size, divisor: Size, argument_name: str) -> Size:
    if size is None or divisor is None:
        return None
    if size % divisor:
        raise Error(f"{argument_name} must be a multiple of {divisor}, but is {size}")
    return size // divisor


@frozen
class PixelShuffle(Descriptor):
    """Compute depth-to-space if `to_space`, else space-to-depth. The depth order is (row, column, channel)."""

    block_size: int
    to_space: bool

    rounding_effect: ClassVar[RoundingEffect] = RoundingEffect.PROPAGATES

    def infer(self, x: TensorInfo) -> TensorInfo:
        require(self.block_size > 0, f"the block size must be positive, but is {self.block_size}")
        batch_size, *spatial_sizes, channels = x.require_rank(4, "the input")
        if self.to_space:
            spatial_sizes = [multiply_sizes((size, self.block_size)) for size in spatial_sizes]
            return x.with_shape(
                (batch_size, *spatial_sizes, _divide_exactly(channels, self.block_size**2, "the number of channels"))
            )
        spatial_sizes = [_divide_exactly(size, self.block_size, "the height and the width") for size in spatial_sizes]
        return x.with_shape((batch_size, *spatial_sizes, multiply_sizes((channels, self.block_size**2))))

    def evaluate(self, x: Array) -> Array:
        swapped = _SWAP_INNER_AXES.evaluate(x.reshape(self._compute_split_shape(*x.shape)))
        return swapped.reshape(self.infer(TensorInfo.from_value(x)).sizes)

    def simplify(self, builder: Builder, x: Slot) -> Slot | None:
        if not x.info.is_static:
            return None
        swapped = builder.add(_SWAP_INNER_AXES, add_reshape(builder, x, self._compute_split_shape(*x.info.sizes)))
        return add_reshape(builder, swapped, self.infer(x.info).sizes)

    def _compute_split_shape(self, batch_size: int, height: int, width: int, channels: int) -> tuple[int, ...]:
        """Return the rank-5 shape to permute. A block row is contiguous in both layouts, so it remains one axis."""
        block = self.block_size
        if self.to_space:
            return batch_size, height, width, block, channels // block
        return batch_size, height // block, block, width // block, block * channels


def _read_spatial_axes(
    x: TensorInfo, block_shape: TensorInfo, margins: TensorInfo, argument_name: str
) -> list[tuple[Size, Size, Size]] | None:
    """Return (size, block size, total of `margins` on both sides) for each spatial axis."""
    sizes = read_vector(block_shape, "the block shape")
    pairs = read_pairs(margins, argument_name, None if sizes is None else len(sizes))
    if sizes is None or pairs is None:
        return None
    if any(size is not None and size <= 0 for size in sizes):
        raise Error(f"the block sizes must be positive, but are {format_shape(sizes)}")
    check_min_rank(x, 1 + len(sizes), "the input")
    return None if x.shape is None else list(zip(x.shape[1:], sizes, [sum_sizes(*pair) for pair in pairs]))


@frozen
class SpaceToBatch(Descriptor):
    """Pad the spatial axes with zeros, and move each offset within a block to its own copy of the batch."""

    rounding_effect: ClassVar[RoundingEffect] = RoundingEffect.PROPAGATES

    def infer(self, x: TensorInfo, block_shape: TensorInfo, paddings: TensorInfo) -> TensorInfo:
        axes = _read_spatial_axes(x, block_shape, paddings, "the padding")
        if axes is None or x.shape is None:
            return x.with_shape(create_dynamic_shape(x.rank))
        batch_size = multiply_sizes([x.shape[0], *[block_size for _, block_size, _ in axes]])
        spatial_sizes = [
            _divide_exactly(sum_sizes(size, padding), block_size, "a padded size") for size, block_size, padding in axes
        ]
        return x.with_shape((batch_size, *spatial_sizes, *x.shape[1 + len(axes) :]))

    def evaluate(self, x: Array, block_shape: Array, paddings: Array) -> Array:
        block_sizes = block_shape.ravel().tolist()
        spatial_rank, inner_shape = len(block_sizes), x.shape[1 + len(block_sizes) :]
        all_paddings = np.array([(0, 0), *paddings.tolist(), *[(0, 0)] * len(inner_shape)])
        x = Pad("constant").evaluate(x, all_paddings, get_zero_value(x.dtype))
        spatial_sizes = [size // block_size for size, block_size in zip(x.shape[1:], block_sizes)]
        split = x.reshape(
            len(x), *[size for pair in zip(spatial_sizes, block_sizes) for size in pair], math.prod(inner_shape)
        )
        order = (*range(2, 2 * spatial_rank + 1, 2), 0, *range(1, 2 * spatial_rank + 2, 2))
        return split.transpose(order).reshape(len(x) * math.prod(block_sizes), *spatial_sizes, *inner_shape)


@frozen
class BatchToSpace(Descriptor):
    """The inverse of SpaceToBatch: interleave the batches, and crop the spatial axes."""

    rounding_effect: ClassVar[RoundingEffect] = RoundingEffect.PROPAGATES

    def infer(self, x: TensorInfo, block_shape: TensorInfo, crops: TensorInfo) -> TensorInfo:
        axes = _read_spatial_axes(x, block_shape, crops, "the crops")
        if axes is None or x.shape is None:
            return x.with_shape(create_dynamic_shape(x.rank))
        batch_size = _divide_exactly(
            x.shape[0], multiply_sizes([block_size for _, block_size, _ in axes]), "the batch size"
        )
        return x.with_shape((batch_size, *map(_compute_cropped_size, axes), *x.shape[1 + len(axes) :]))

    def evaluate(self, x: Array, block_shape: Array, crops: Array) -> Array:
        block_sizes = block_shape.ravel().tolist()
        spatial_rank, batch_size = len(block_sizes), len(x) // math.prod(block_sizes)
        spatial_sizes, inner_shape = x.shape[1 : 1 + spatial_rank], x.shape[1 + spatial_rank :]
        order = (
            spatial_rank,
            *[axis for i in range(spatial_rank) for axis in (spatial_rank + 1 + i, i)],
            2 * spatial_rank + 1,
        )
        interleaved = x.reshape(*block_sizes, batch_size, *spatial_sizes, math.prod(inner_shape)).transpose(order)
        spatial_sizes = tuple([size * block_size for size, block_size in zip(spatial_sizes, block_sizes)])
        crop_slices = [slice(before, size - after) for size, (before, after) in zip(spatial_sizes, crops.tolist())]
        return interleaved.reshape(batch_size, *spatial_sizes, *inner_shape)[(slice(None), *crop_slices)]


def _compute_cropped_size(axis: Shape) -> Size:
    if not is_fully_known(axis):
        return None
    size, block_size, crop = axis
    if crop > size * block_size:
        raise Error(f"{crop} elements cannot be cropped from an axis of size {size * block_size}")
    return size * block_size - crop
