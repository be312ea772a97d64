"""Sliding-window layers other than convolution and pooling."""

import math
from functools import reduce

import numpy as np

from ...frozen import frozen
from ...graph.dtypes import STRING, Array, get_dtype_kind
from ...graph.ir import Descriptor, Slot
from ...graph.tensor_info import TensorInfo, get_common_dtype, merge_sizes, multiply_sizes
from ...support.errors import require
from ..builder import Builder
from ..common.padding import Padding, compute_output_sizes
from ..common.sliding_window import WindowGeometry
from ..tensor.layout import Pad
from ..tensor.slicing import Slice
from .convolution import ConvolutionBase
from .pooling import get_lowest_value

_MAX_UNROLLED_RADIUS = 8


@frozen
class ExtractPatches(Descriptor):
    """im2col: each window of a zero-padded, channels-last image becomes the channels of one output pixel."""

    window: tuple[int, ...]
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    padding: Padding

    def infer(self, x: TensorInfo) -> TensorInfo:
        require(x.dtype != STRING, "an image cannot hold strings")
        batch, *sizes, channels = x.require_rank(len(self.strides) + 2, "the input")
        positions = compute_output_sizes(self.padding, sizes, self.window, self.strides, self.dilations)
        return x.with_shape((batch, *positions, multiply_sizes((*self.window, channels))))

    def evaluate(self, x: Array) -> Array:
        geometry = WindowGeometry.resolve(x.shape[1:-1], self.window, self.strides, self.dilations, self.padding)
        patches = geometry.extract_patches(x).copy()
        return patches.reshape(len(x), *geometry.output_sizes, math.prod(self.window) * x.shape[-1])


@frozen
class MorphologicalDilation(ConvolutionBase):
    """(x, filter[*window, channels]): the maximum of x + filter over each window. NaN is ignored."""

    def infer(self, x: TensorInfo, filter: TensorInfo) -> TensorInfo:
        require(get_dtype_kind(get_common_dtype(x, filter)) in "iuf", "a dilation takes real numbers")
        image_shape, filter_shape = (
            x.require_rank(self.rank, "the input"),
            filter.require_rank(self.rank - 1, "the filter"),
        )
        channels = merge_sizes(image_shape[-1], filter_shape[-1], "the channels of the input and of the filter")
        return x.with_shape((image_shape[0], *self._compute_output_sizes(image_shape, filter_shape), channels))

    def evaluate(self, x: Array, filter: Array) -> Array:
        geometry = self.get_window_geometry(x.shape, filter.shape)
        result = np.full((len(x), *geometry.output_sizes, x.shape[-1]), get_lowest_value(x.dtype), x.dtype)
        for tap, output_region, input_region in geometry.iterate_taps():
            np.fmax(result[output_region], x[input_region] + filter[tap], out=result[output_region])
        return result


@frozen
class WindowSum(Descriptor):
    """The sum of the elements within `radius` of each element along the last axis."""

    radius: int

    def infer(self, x: TensorInfo) -> TensorInfo:
        require(type(self.radius) is int and self.radius >= 0, f"the radius must not be negative, but is {self.radius}")
        require(get_dtype_kind(x.dtype) == "f" and x.rank != 0, "the input must be floats with at least one axis")
        return x

    def evaluate(self, x: Array) -> Array:
        sums = x.copy()
        for distance in range(1, min(self.radius + 1, x.shape[-1])):
            sums[..., distance:] += x[..., :-distance]
            sums[..., :-distance] += x[..., distance:]
        return sums

    def simplify(self, builder: Builder, x: Slot) -> Slot | None:
        if not x.info.is_static or self.radius > _MAX_UNROLLED_RADIUS:
            return None
        sizes = x.info.sizes
        starts, steps = (0,) * (len(sizes) - 1), (1,) * len(sizes)
        padding = [(0, 0)] * len(starts) + [(self.radius, self.radius)]
        padded = builder.add(Pad("constant"), x, padding, builder.constant(0, x.info.dtype))
        return reduce(
            builder.plus,
            [builder.add(Slice((*starts, offset), steps, sizes), padded) for offset in range(2 * self.radius + 1)],
        )
