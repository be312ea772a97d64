"""Image resizing. Coordinates are computed in float32, because their rounding determines which pixel is read."""

from typing import ClassVar, Literal, get_args

import numpy as np

from ...frozen import frozen
from ...graph.dtypes import FLOAT32, INT64, Array
from ...graph.ir import Descriptor, RoundingEffect, Slot
from ...graph.tensor_info import TensorInfo, format_shape
from ...support.errors import Error, require
from ..builder import Builder

type Method = Literal["nearest", "bilinear", "bicubic", "area"]
type Alignment = Literal["asymmetric", "align_corners", "half_pixel"]
"""What the input and output grids share: the first pixel, the first and last pixels, or their outer edges."""

_CUBIC_TABLE_SIZE = 1024


@frozen
class Resize(Descriptor):
    """(x[batch, height, width, channels], size). All methods but "nearest" take float32."""

    method: Method
    alignment: Alignment = "asymmetric"

    allocates_output: ClassVar[bool] = True
    batchable_inputs: ClassVar[slice] = slice(1)
    size_inputs: ClassVar[slice] = slice(1, None)
    accepts_integer_data: ClassVar[bool] = True
    is_compute_intensive: ClassVar[bool] = True
    rounding_effect: ClassVar[RoundingEffect] = RoundingEffect.PROPAGATES

    def infer(self, x: TensorInfo, size: TensorInfo) -> TensorInfo:
        require(
            self.method in get_args(Method.__value__) and self.alignment in get_args(Alignment.__value__),
            f"unknown resize method {self.method!r} or alignment {self.alignment!r}",
        )
        require(self.method == "nearest" or x.dtype == FLOAT32, f"interpolation takes float32, not {x.dtype}")
        batch, *input_sizes, channels = x.require_rank(4, "the images")
        if size.require_rank(1, "the size")[0] not in (2, None):
            raise Error(f"the size must be a height and a width, but has shape {format_shape(size.shape)}")
        output_sizes = size.get_known_elements() or (None, None)
        if any(count is not None and count < 1 for count in (*input_sizes, *output_sizes)):
            raise Error(
                f"sizes must be positive, but it resizes {format_shape(input_sizes)} to {format_shape(output_sizes)}"
            )
        return x.with_shape((batch, *output_sizes, channels))

    def evaluate(self, x: Array, size: Array) -> Array:
        height, width = size.tolist()
        if (height, width) == x.shape[1:3]:
            return x.copy()
        # Resize the width first, unless the intermediate image would be much larger than both input and output.
        if x.shape[1] * width > 4 * max(height * width, x.shape[1] * x.shape[2]):
            return self._resize_axis(self._resize_axis(x, 1, height), 2, width)
        return self._resize_axis(self._resize_axis(x, 2, width), 1, height)

    def simplify(self, builder: Builder, x: Slot, size: Slot) -> Slot | None:
        if x.info.shape and size.info.is_known and size.info.get_known_elements() == x.info.shape[1:3]:
            return x
        return None

    def count_flops(self, output: TensorInfo, *inputs: TensorInfo) -> int:
        return {"nearest": 0, "bicubic": 16}.get(self.method, 6) * (output.size or 0)

    def compute_taps(self, input_size: int, output_size: int) -> tuple[Array, Array]:
        """Return the input indices that each output reads along one axis, and their weights: [output_size, taps]."""
        aligns_corners = self.alignment == "align_corners" and min(input_size, output_size) > 1
        scale = np.float32(input_size - aligns_corners) / np.float32(output_size - aligns_corners)
        output_indices = np.arange(output_size).astype(FLOAT32)[:, None]
        offset = np.float32(0.5 if self.alignment == "half_pixel" else 0)
        positions = (output_indices + offset) * scale
        if self.method == "nearest":
            rounding = 0.5 if self.alignment == "align_corners" else 0
            indices, weights = np.floor(positions.astype(float) + rounding), np.ones_like(positions)
        elif self.method == "bilinear":
            indices, weights = _compute_linear_taps(positions - offset)
        elif self.method == "bicubic":
            indices, weights = _compute_cubic_taps(positions - offset, input_size if offset else None)
        else:
            indices, weights = _compute_area_taps(output_indices * scale, (output_indices + 1) * scale, scale)
        return indices.astype(INT64).clip(0, input_size - 1), weights.astype(FLOAT32)

    def _resize_axis(self, x: Array, axis: int, size: int) -> Array:
        indices, weights = self.compute_taps(x.shape[axis], size)
        weights = weights.T.reshape(-1, size, *[1] * (3 - axis))
        result: Array = x.take(indices[:, 0], axis)
        if self.method == "bilinear":
            # The form a + (b - a) * t reproduces a constant region exactly.
            delta = x.take(indices[:, 1], axis)
            delta -= result
            delta *= weights[1]
            result += delta
        elif self.method != "nearest":
            result *= weights[0]
            for tap in range(1, len(weights)):
                result += x.take(indices[:, tap], axis) * weights[tap]
        return result


def _compute_linear_taps(positions: Array) -> tuple[Array, Array]:
    fractions = positions - np.floor(positions)
    return np.hstack([np.floor(positions), np.ceil(positions)]), np.hstack([1 - fractions, fractions])


def _compute_cubic_taps(positions: Array, bound: int | None) -> tuple[Array, Array]:
    """Use Keys' kernel with a = -0.75. With a `bound`, use a = -0.5 and exclude the taps outside [0, bound)."""
    offsets = np.arange(-1, 3)
    fractions = np.rint((positions - np.floor(positions)) * _CUBIC_TABLE_SIZE) / _CUBIC_TABLE_SIZE
    indices, distance, a = np.floor(positions) + offsets, np.abs(fractions - offsets), -0.5 if bound else -0.75
    weights = np.where(
        distance <= 1,
        ((a + 2) * distance - (a + 3)) * distance * distance + 1,
        ((distance - 5) * distance + 8) * distance * a - 4 * a,
    )
    if bound:
        weights *= (indices >= 0) & (indices < bound)
        weights /= weights.sum(1, keepdims=True)
    return indices, weights


def _compute_area_taps(starts: Array, stops: Array, scale: np.float32) -> tuple[Array, Array]:
    indices = np.floor(starts) + np.arange((np.ceil(stops) - np.floor(starts)).max())
    coverage = (np.minimum(indices + 1, stops) - np.maximum(indices, starts)).clip(0)
    # Zero-weight taps repeat the last index, so that they cannot read a NaN outside the covered area.
    return np.minimum(indices, np.ceil(stops) - 1), coverage / scale
