"""Cropping and drawing of boxes. A box is (y1, x1, y2, x2), with 0 and 1 at the outermost pixels."""

from typing import ClassVar

import numpy as np

from ...frozen import frozen
from ...graph.dtypes import FLOAT32, Array
from ...graph.ir import Descriptor
from ...graph.tensor_info import TensorInfo, merge_sizes
from ...support.errors import require
from ..common.parameters import check_kind, read_vector
from ..tensor.indexing import check_indices

_TILE_ELEMENTS = 1 << 14
_DEFAULT_COLORS = "2202 0022 2002 0202 1012 1102 1002 0012 0222 2022"
"""RGBA in units of 0.5: yellow, blue, red, lime, purple, olive, maroon, navy, aqua and fuchsia."""


@frozen
class CropAndResize(Descriptor):
    """(images, boxes, image_indices, size) -> float32[boxes, *size, channels], sampled with aligned corners."""

    nearest: bool
    extrapolation_value: float
    """The value of a sample outside the image."""

    allocates_output: ClassVar[bool] = True
    accepts_integer_data: ClassVar[bool] = True
    is_compute_intensive: ClassVar[bool] = True

    def infer(self, images: TensorInfo, boxes: TensorInfo, image_indices: TensorInfo, size: TensorInfo) -> TensorInfo:
        _, height, width, channels = images.require_rank(4, "the images")
        require(height != 0 and width != 0, "the images have no pixels")
        check_kind(images, "iuf", "the images")
        check_kind(image_indices, "i", "the indices of the images")
        require(boxes.dtype == FLOAT32, f"the boxes must be float32, not {boxes.dtype}")
        sizes = read_vector(size, "the size of a crop", 2) or ()
        require(all(size is None or size > 0 for size in sizes), f"the size of a crop must be positive, not {sizes}")
        if boxes.size == image_indices.size == 0:
            return TensorInfo((0, *sizes, channels), FLOAT32)
        count, coordinate_count = boxes.require_rank(2, "the boxes")
        require(coordinate_count in (4, None), f"a box has 4 coordinates, not {coordinate_count}")
        count = merge_sizes(
            count, image_indices.require_rank(1, "the indices")[0], "the counts of boxes and of indices"
        )
        return TensorInfo((count, *sizes, channels), FLOAT32)

    def evaluate(self, images: Array, boxes: Array, image_indices: Array, size: Array) -> Array:
        (batch, height, width, channels), (crop_height, crop_width) = images.shape, size.tolist()
        result = np.empty((image_indices.size, crop_height, crop_width, channels), FLOAT32)
        if not result.size:
            return result
        check_indices(image_indices, batch, "the image index")
        require(np.isfinite(boxes).all(), "the boxes must be finite")
        row_taps, y_fractions, rows_outside = self._compute_samples(boxes[:, 0], boxes[:, 2], height, crop_height)
        column_taps, x_fractions, columns_outside = self._compute_samples(boxes[:, 1], boxes[:, 3], width, crop_width)
        row_starts = (row_taps + image_indices[:, None].astype(np.intp) * height) * width
        # Pixels and channels share the last axis, as numpy's loops over a few channels are slow.
        pixels, result_rows = images.reshape(-1, channels), result.reshape(len(result), crop_height, -1)
        x_fractions = x_fractions.repeat(channels, 1)[:, None]
        tile_box_count = _TILE_ELEMENTS // result_rows[0].size + 1
        for tile in (slice(start, start + tile_box_count) for start in range(0, len(result), tile_box_count)):
            indices = row_starts[None, :, tile, :, None] + column_taps[:, None, tile, None]
            corners = pixels.take(indices, 0, mode="clip").astype(FLOAT32, copy=False).reshape(*indices.shape[:-1], -1)
            result_rows[tile] = _interpolate(_interpolate(corners, x_fractions[tile]), y_fractions[tile, :, None])
        result[rows_outside] = result.swapaxes(1, 2)[columns_outside] = self.extrapolation_value
        return result

    def _compute_samples(self, first: Array, last: Array, size: int, count: int) -> tuple[Array, Array, Array]:
        """Return each sample's pixel indices on one axis, its interpolation fraction, and whether it is outside."""
        if count == 1:
            positions = ((first + last) * (size - 1) * 0.5)[:, None]
        else:
            steps = (last - first) * (size - 1) / (count - 1)
            positions = (first * (size - 1))[:, None] + np.arange(count, dtype=FLOAT32) * steps[:, None]
        clipped = positions.clip(0, size - 1)
        lower = np.floor(clipped)
        fraction = clipped - lower
        taps = [lower + (fraction >= 0.5)] if self.nearest else [lower, np.ceil(clipped)]
        return np.array(taps, np.intp), fraction, clipped != positions


def _interpolate(endpoints: Array, fraction: Array) -> Array:
    """Interpolate linearly between two `endpoints`, overwriting the second. Return a single endpoint as is."""
    start, end = endpoints[0], endpoints[-1]
    if len(endpoints) > 1:
        end -= start
        end *= fraction
        end += start
    return np.asarray(end)


@frozen
class DrawBoundingBoxes(Descriptor):
    """(images, boxes[batch, n, 4], colors): draws outlines one pixel wide, cycling through `colors`."""

    def infer(self, images: TensorInfo, boxes: TensorInfo, colors: TensorInfo) -> TensorInfo:
        batch, *_, channels = shape = images.require_rank(4, "the images")
        box_batch, _, coordinate_count = boxes.require_rank(3, "the boxes")
        merge_sizes(batch, box_batch, "the batch sizes of images and of boxes")
        require(coordinate_count in (4, None), f"a box has 4 coordinates, not {coordinate_count}")
        require(channels in (1, 3, 4, None), f"an image has 1, 3 or 4 channels, not {channels}")
        count, depth = colors.require_rank(2, "the colors")
        require(count == 0 or depth is None or depth >= (channels or 0), f"each color must have {channels} channels")
        for info in (images, boxes, colors):
            check_kind(info, "f", "images, boxes and colors")
        return images.with_shape(shape)

    def evaluate(self, images: Array, boxes: Array, colors: Array) -> Array:
        result, (_, height, width, channels) = images.copy(), images.shape
        if not len(colors):
            palette = np.array([list(digits) for digits in _DEFAULT_COLORS.split()], int) / 2
            colors = palette if channels > 1 else np.ones((1, 1))
        corners = boxes.astype(images.dtype).astype(FLOAT32) * np.array([height - 1, width - 1] * 2, FLOAT32)
        for canvas, image_boxes in zip(result, corners.astype(np.int64).tolist()):
            for index, (top, left, bottom, right) in enumerate(image_boxes):
                if max(top, 0) <= bottom and max(left, 0) <= right:
                    color = colors[index % len(colors), :channels]
                    canvas[[y for y in (top, bottom) if 0 <= y < height], max(left, 0) : right + 1] = color
                    canvas[max(top, 0) : bottom + 1, [x for x in (left, right) if 0 <= x < width]] = color
        return result
