"""Infers which axes of a tensor are an image's height, width and channels."""

import math
from dataclasses import dataclass

from ..network.graph.dtypes import Array
from ..network.graph.ir import Network
from ..network.graph.tensor_info import Shape, Size, are_shapes_compatible, format_shape
from ..network.layers.nn.convolution import Convolution, DepthwiseConvolution
from ..network.layers.tensor.shapes import Reshape
from ..network.passes.specialize import refine_input_shapes
from ..network.support.errors import Error

_CHANNEL_COUNTS = (3, 1, 4)
_MAX_ASPECT_RATIO = 8
"""A matrix with a larger ratio of width to height, such as [10,784], is a batch of rows and not an image."""


@dataclass(frozen=True)
class ImageLayout:
    axes: str
    """The axis order, such as NHWC. F is a whole image, flattened."""
    channel_count: int
    height: Size = None
    width: Size = None

    def get_shape(self, height: Size = None, width: Size = None) -> Shape:
        height, width = self.height or height, self.width or width
        flat_size = height * width * self.channel_count if height and width else None
        return tuple(
            {"N": 1, "H": height, "W": width, "C": self.channel_count, "F": flat_size}[axis] for axis in self.axes
        )

    def to_tensor(self, pixels: Array) -> Array:
        """Convert `pixels` from HWC to this layout."""
        shape = self.get_shape(*pixels.shape[:2])
        return (pixels.transpose(2, 0, 1) if "CH" in self.axes else pixels).reshape(shape)  # type: ignore[arg-type]

    def to_pixels(self, tensor: Array) -> Array:
        """Convert `tensor` from this layout to HWC."""
        tensor = tensor[0] if "N" in self.axes else tensor
        return tensor.transpose(1, 2, 0) if "CH" in self.axes else tensor.reshape(*tensor.shape[:2], self.channel_count)


def list_image_layouts(shape: Shape | None) -> list[ImageLayout]:
    """Return the layouts in which a tensor of `shape` can hold one image, most likely first."""
    layouts = []
    for axes in ("NHWC", "NCHW", "HWC", "NHW", "CHW", "HW"):
        for channel_count in _CHANNEL_COUNTS if "C" in axes else (1,):
            if are_shapes_compatible(ImageLayout(axes, channel_count).get_shape(), shape):
                sizes = dict(zip(axes, shape or ()))
                layouts.append(ImageLayout(axes, channel_count, sizes.get("H"), sizes.get("W")))
    # A static channel dimension, as in [1,3,?,?], takes precedence over a dynamic one.
    return sorted(layouts, key=lambda layout: not dict(zip(layout.axes, shape or ())).get("C"))


def infer_input_layout(network: Network, name: str, size: tuple[int, int] | None = None) -> ImageLayout:
    """Return the image layout of the input `name`. If its shape is ambiguous, the layers that use it decide."""
    info = network.inputs[name].info
    candidates = _list_flat_layouts(info.shape, size) or list_image_layouts(_get_effective_shape(network, name))
    if info.rank == 2 and info.shape and (info.shape[1] or 0) > _MAX_ASPECT_RATIO * (info.shape[0] or 0):
        candidates = [layout for layout in candidates if layout.axes == "NF"]
    if len(candidates) == 1:
        return candidates[0]
    valid_layouts = []
    for layout in candidates:
        try:
            refined = refine_input_shapes(network, {name: info.with_shape(layout.get_shape())})
        except Error:
            continue
        if (grouped_count := _count_grouped_convolutions(refined)) <= _count_grouped_convolutions(network):
            return layout
        valid_layouts.append((grouped_count, layout))
    if not valid_layouts:
        raise Error(
            f"input {name!r} has shape {format_shape(info.shape)}, which does not hold one image of 1, 3 or 4 channels;"
            " provide a .npy file, or another shape with --input NAME=SHAPE"
        )
    return min(valid_layouts, key=lambda pair: pair[0])[1]


def _list_flat_layouts(shape: Shape | None, size: tuple[int, int] | None) -> list[ImageLayout]:
    """A `shape` such as [?,784] holds a flattened image: square, or of `size` (width, height) if provided."""
    if not (shape and shape[-1] and (are_shapes_compatible(shape, (1, None)) or len(shape) == 1)):
        return []
    for channel_count in (1, 3):
        width, height = size or (math.isqrt(shape[-1] // channel_count),) * 2
        if width * height * channel_count == shape[-1]:
            return [ImageLayout("NF"[-len(shape) :], channel_count, height, width)]
    return []


def _get_effective_shape(network: Network, name: str) -> Shape | None:
    """Return the shape of the input `name` or, if its rank is unknown, that of the Reshape that uses it first.

    Otherwise a reshape to [-1,28,28,1] would split a larger image into a batch of small ones.
    """
    slot = network.inputs[name]
    consumers = [layer for layer in network.layers if slot in layer.inputs]
    if slot.info.shape is None and consumers and isinstance(consumers[0].descriptor, Reshape):
        shape = consumers[0].infos[0].shape
        return shape if shape and len(shape) > 2 else None
    return slot.info.shape


def _count_grouped_convolutions(network: Network) -> int:
    """A filter for grayscale images also accepts RGB, as three groups, which is rarely intended."""
    operand_shapes = [
        (layer.inputs[0].info.shape, layer.inputs[1].info.shape)
        for layer in network.layers
        if isinstance(layer.descriptor, Convolution)
    ]
    depthwise_count = sum(isinstance(layer.descriptor, DepthwiseConvolution) for layer in network.layers)
    return depthwise_count + sum(
        bool(x and filter and x[-1] and filter[-2] and x[-1] != filter[-2]) for x, filter in operand_shapes
    )
