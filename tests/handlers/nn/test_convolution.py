from functools import partial

import numpy as np
import pytest

from tests.handlers.windows import FLOAT_DTYPES, Window, wrap_data_format
from tests.reference import (
    assert_refused,
    choose_one,
    compare_with_tensorflow,
    covers,
    repeat_with_seeds,
    sample_array,
    tf,
)
from tfparser.network.layers.nn.convolution import Convolution, DepthwiseConvolution, TransposedConvolution


def dilate_filter(filter, dilations):
    """Insert zeros between the taps of `filter`, to emulate dilations that TensorFlow's CPU kernels reject."""
    spans = [(kernel_size - 1) * dilation + 1 for kernel_size, dilation in zip(filter.shape, dilations)]
    dilated_filter = np.zeros((*spans, *filter.shape[len(spans) :]), filter.dtype)
    dilated_filter[tuple(slice(None, None, dilation) for dilation in dilations)] = filter
    return dilated_filter


def ungroup_filter(filter, group_count):
    """Return the block-diagonal filter that is equivalent to `filter` with `group_count` groups."""
    input_channel_count, output_channel_count = filter.shape[-2], filter.shape[-1] // group_count
    ungrouped_filter = np.zeros((*filter.shape[:-2], input_channel_count * group_count, filter.shape[-1]), filter.dtype)
    for group in range(group_count):
        block = slice(group * output_channel_count, (group + 1) * output_channel_count)
        ungrouped_filter[..., group * input_channel_count : (group + 1) * input_channel_count, block] = filter[
            ..., block
        ]
    return ungrouped_filter


def add_reference_convolution(window, filter, group_count, x):
    """Add an ungrouped, undilated convolution in at least float32, which every TensorFlow CPU kernel supports."""
    op = tf.raw_ops.Conv2D if len(window.input_sizes) == 2 else tf.raw_ops.Conv3D
    dtype = np.float64 if filter.dtype == np.float64 else np.float32
    dense = dilate_filter(ungroup_filter(filter, group_count), window.dilations).astype(dtype)
    return tf.cast(op(input=tf.cast(x, dtype), filter=dense, **window.build_attributes()), x.dtype)


def sample_filter(rng, window, op, dtype):
    """Return a filter in the layout of `op`, the same filter in grouped layout, and the group count."""
    if "Depthwise" in op:
        filter = sample_array(rng, (*window.kernel_sizes, choose_one(rng, 1, 3, 17), choose_one(rng, 1, 1, 2)), dtype)
        return filter, filter.reshape(*window.kernel_sizes, 1, -1), filter.shape[-2]
    group_count = choose_one(rng, 1, 1, 2, 3)
    filter = sample_array(
        rng, (*window.kernel_sizes, choose_one(rng, 1, 3, 8), group_count * choose_one(rng, 1, 2, 17)), dtype
    )
    return filter, filter, group_count


@covers("Conv2D", "Conv3D", "DepthwiseConv2dNative")
@pytest.mark.parametrize("op", ["Conv2D", "Conv3D", "DepthwiseConv2dNative"])
@repeat_with_seeds(14)
def test_convolution(rng, op):
    spatial_rank = 3 if "3D" in op else 2
    window = Window.sample(rng, spatial_rank, is_dilated=choose_one(rng, False, True), allow_explicit=spatial_rank == 2)
    dtype = choose_one(rng, *FLOAT_DTYPES, *[np.int32] * (op == "Conv2D"))
    filter, grouped_filter, group_count = sample_filter(rng, window, op, dtype)
    x = sample_array(rng, (choose_one(rng, 1, 2), *window.input_sizes, group_count * grouped_filter.shape[-2]), dtype)

    def convolve(channels_first, x, weights=filter):
        attrs = window.build_attributes(channels_first, dilations=window.dilations)
        return getattr(tf.raw_ops, op)(input=x, filter=weights, **attrs)

    arrays = choose_one(rng, [x], [x], [x, filter])
    function = wrap_data_format(convolve, spatial_rank + 2, choose_one(rng, False, True))
    compare_with_tensorflow(
        function, *arrays, equivalent=lambda x, *_: add_reference_convolution(window, grouped_filter, group_count, x)
    )


@covers("Conv2DBackpropInput", "Conv3DBackpropInputV2", "DepthwiseConv2dNativeBackpropInput")
@pytest.mark.parametrize("op", ["Conv2DBackpropInput", "Conv3DBackpropInputV2", "DepthwiseConv2dNativeBackpropInput"])
@repeat_with_seeds(12)
def test_transposed_convolution_equals_gradient(rng, op):
    spatial_rank = 3 if "3D" in op else 2
    window = Window.sample(rng, spatial_rank, is_dilated=choose_one(rng, False, True), allow_explicit=spatial_rank == 2)
    dtype = choose_one(rng, *FLOAT_DTYPES)
    filter, grouped_filter, group_count = sample_filter(rng, window, op, dtype)
    shape = [choose_one(rng, 1, 2), *window.input_sizes, group_count * grouped_filter.shape[-2]]
    with tf.Graph().as_default():
        x = sample_array(
            rng, add_reference_convolution(window, grouped_filter, group_count, tf.zeros(shape, dtype)).shape, dtype
        )
    is_computed = choose_one(rng, False, True)

    def add_transposed_convolution(channels_first, x):
        batch = tf.shape(x)[0] if is_computed else shape[0]
        sizes = [batch, shape[-1], *window.input_sizes] if channels_first else [batch, *shape[1:]]
        attrs = window.build_attributes(channels_first, dilations=window.dilations)
        return getattr(tf.raw_ops, op)(input_sizes=tf.stack(sizes), filter=filter, out_backprop=x, **attrs)

    def add_gradient(x):
        image = tf.zeros(shape, dtype)
        return tf.gradients(add_reference_convolution(window, grouped_filter, group_count, image), image, x)

    compare_with_tensorflow(
        wrap_data_format(add_transposed_convolution, spatial_rank + 2, choose_one(rng, False, True)),
        x,
        equivalent=add_gradient,
    )


@pytest.mark.parametrize("sizes", [[5, 6], [2, 6, 5, 4]])
def test_transposed_convolution_accepts_fed_and_spatial_input_sizes(rng, sizes):
    filter = sample_array(rng, (3, 3, 4, 2))
    op = partial(tf.raw_ops.Conv2DBackpropInput, filter=filter, strides=[1, 2, 2, 1], padding="SAME")
    compare_with_tensorflow(
        lambda x, sizes: op(input_sizes=sizes, out_backprop=x), sample_array(rng, (2, 3, 3, 2)), np.int32(sizes)
    )


@pytest.mark.parametrize("shape", [(0, 5, 5, 3), (1, 150, 130, 3), (3, 40, 40, 64)])
@pytest.mark.parametrize("op", ["Conv2D", "DepthwiseConv2dNative"])
def test_empty_batch_and_images_of_many_row_tiles(rng, op, shape):
    filter = sample_array(rng, (3, 3, shape[-1], 2))
    convolve = partial(getattr(tf.raw_ops, op), filter=filter, strides=[1] * 4, padding="VALID")
    compare_with_tensorflow(lambda x: convolve(input=x), sample_array(rng, shape), shapes=["dynamic"])


@pytest.mark.parametrize("descriptor_type", [Convolution, DepthwiseConvolution, TransposedConvolution])
@pytest.mark.parametrize("value", [4097, (1 << 30) + 1])
def test_integers_are_exact(descriptor_type, value):
    x, sizes = np.full((1, 1, 1), value), [np.array([1])] * (descriptor_type is TransposedConvolution)
    assert descriptor_type((1,), (1,), "same").evaluate(x, x, *sizes).item() == value * value


@covers("Dilation2D")
@repeat_with_seeds(8)
def test_morphological_dilation(rng):
    window = Window.sample(rng, is_dilated=True, allow_explicit=False)
    dtype = choose_one(rng, np.float32, np.float64, np.int32, np.uint8)
    attrs = window.build_attributes(rates=window.dilations)
    x = sample_array(rng, (2, *window.input_sizes, 3), dtype)
    filter = sample_array(rng, (*window.kernel_sizes, 3), dtype)
    compare_with_tensorflow(lambda x, filter: tf.raw_ops.Dilation2D(input=x, filter=filter, **attrs), x, filter)


@covers("ExtractImagePatches")
@repeat_with_seeds(8)
def test_extract_image_patches(rng):
    window = Window.sample(rng, is_dilated=True, allow_explicit=False)
    attrs = window.build_attributes(rates=window.dilations, ksizes=window.kernel_sizes)
    x = sample_array(rng, (2, *window.input_sizes, 3), choose_one(rng, np.float32, np.int64, np.complex64))
    compare_with_tensorflow(lambda x: tf.raw_ops.ExtractImagePatches(images=x, **attrs), x)


@pytest.mark.parametrize(
    ("image_shape", "filter", "message"),
    [
        ((1, 5, 5, 3), (3, 3, 16, 4), "takes 16 channels, but the image has 3"),
        ((1, 5, 5, 6), (3, 3, 2, 4), "4 filters cannot be divided among 3 groups"),
        ((1, 1, 5, 3), (3, 3, 3, 4), "spans 3 pixels does not fit in a padded input of size 1"),
        ((5, 5, 3), (3, 3, 3, 4), "must have rank 4"),
    ],
)
def test_incompatible_filter_is_refused(rng, image_shape, filter, message):
    op = partial(tf.raw_ops.Conv2D, strides=[1] * 4, padding="VALID")
    assert_refused(
        lambda x, filter: op(input=x, filter=filter),
        sample_array(rng, image_shape),
        sample_array(rng, filter),
        match=message,
    )


def test_incompatible_input_sizes_of_transposed_convolution_are_refused(rng):
    op = partial(
        tf.raw_ops.Conv2DBackpropInput, filter=sample_array(rng, (3, 3, 4, 2)), strides=[1, 2, 2, 1], padding="SAME"
    )
    x, sizes = sample_array(rng, (1, 3, 3, 2)), np.int32([1, 7, 6, 4])
    assert_refused(
        lambda x, sizes: op(input_sizes=sizes, out_backprop=x), x, sizes, match=r"\[4,3\] pixels, not \[3,3\]"
    )
