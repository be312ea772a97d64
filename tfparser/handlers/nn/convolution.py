"""Convolutions and other sliding-window ops on images."""

from collections.abc import Callable
from functools import partial

from ...importer.registry import handles
from ...network.graph.ir import Slot
from ...network.layers.builder import Builder
from ...network.layers.nn.convolution import Convolution, ConvolutionBase, DepthwiseConvolution, TransposedConvolution
from ...network.layers.nn.window_ops import ExtractPatches, MorphologicalDilation
from ...network.support.errors import Error
from ..composites import gather, reshape, size_along
from ..data_format import DataFormat, IntList


def _create_convolution_handler(descriptor_type: type[ConvolutionBase]) -> Callable[..., Slot]:
    def parse_convolution(
        builder: Builder,
        x: Slot,
        filter: Slot,
        *,
        strides: IntList,
        padding: str,
        explicit_paddings: IntList = (),
        data_format: str = "NHWC",
        dilations: IntList = (1, 1, 1, 1),
    ) -> Slot:
        layout = DataFormat(data_format)
        descriptor = descriptor_type(*layout.parse_geometry(strides, dilations, padding, explicit_paddings))
        return layout.from_channels_last(builder, builder.add(descriptor, layout.to_channels_last(builder, x), filter))

    return parse_convolution


parse_conv2d = handles("Conv2D")(_create_convolution_handler(Convolution))
parse_depthwise_conv2d_native = handles("DepthwiseConv2dNative")(_create_convolution_handler(DepthwiseConvolution))


@handles("Conv3D")
def parse_conv3d(
    builder: Builder,
    x: Slot,
    filter: Slot,
    *,
    strides: IntList,
    padding: str,
    data_format: str = "NDHWC",
    dilations: IntList = (1, 1, 1, 1, 1),
) -> Slot:
    return parse_conv2d(
        builder, x, filter, strides=strides, padding=padding, data_format=data_format, dilations=dilations
    )


@handles("Conv2DBackpropInput")
def parse_conv2d_backprop_input(
    builder: Builder,
    input_sizes: Slot,
    filter: Slot,
    x: Slot,
    *,
    strides: IntList,
    padding: str,
    explicit_paddings: IntList = (),
    data_format: str = "NHWC",
    dilations: IntList = (1, 1, 1, 1),
) -> Slot:
    layout = DataFormat(data_format)
    if layout.channels_first and input_sizes.info.size != layout.rank - 2:
        input_sizes = gather(builder, input_sizes, layout.order)
    descriptor = TransposedConvolution(*layout.parse_geometry(strides, dilations, padding, explicit_paddings))
    y = builder.add(descriptor, layout.to_channels_last(builder, x), filter, input_sizes)
    return layout.from_channels_last(builder, y)


@handles("Conv3DBackpropInputV2")
def parse_conv3d_backprop_input_v2(
    builder: Builder,
    input_sizes: Slot,
    filter: Slot,
    x: Slot,
    *,
    strides: IntList,
    padding: str,
    data_format: str = "NDHWC",
    dilations: IntList = (1, 1, 1, 1, 1),
) -> Slot:
    convolve = partial(parse_conv2d_backprop_input, builder, input_sizes, filter, x)
    return convolve(strides=strides, padding=padding, data_format=data_format, dilations=dilations)


@handles("DepthwiseConv2dNativeBackpropInput")
def parse_depthwise_conv2d_native_backprop_input(
    builder: Builder,
    input_sizes: Slot,
    filter: Slot,
    x: Slot,
    *,
    strides: IntList,
    padding: str,
    explicit_paddings: IntList = (),
    data_format: str = "NHWC",
    dilations: IntList = (1, 1, 1, 1),
) -> Slot:
    """Convert to a transposed convolution with one group for each channel."""
    if filter.info.rank not in (4, None):
        raise Error(f"the filter must have rank 4, but is {filter.info}")
    grouped_filter = reshape(builder, filter, [size_along(builder, filter, 0), size_along(builder, filter, 1), 1, -1])
    convolve = partial(
        parse_conv2d_backprop_input, builder, input_sizes, grouped_filter, x, explicit_paddings=explicit_paddings
    )
    return convolve(strides=strides, padding=padding, data_format=data_format, dilations=dilations)


@handles("Dilation2D")
def parse_dilation2d(
    builder: Builder, x: Slot, filter: Slot, *, strides: IntList, rates: IntList, padding: str
) -> Slot:
    return builder.add(MorphologicalDilation(*DataFormat().parse_geometry(strides, rates, padding)), x, filter)


@handles("ExtractImagePatches")
def parse_extract_image_patches(
    builder: Builder, images: Slot, *, ksizes: IntList, strides: IntList, rates: IntList, padding: str
) -> Slot:
    layout = DataFormat()
    window = layout.get_spatial_entries(ksizes, "ksizes")
    return builder.add(ExtractPatches(window, *layout.parse_geometry(strides, rates, padding)), images)
