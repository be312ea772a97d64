"""The table of kernel test cases. Each case builds a network in which one dimension is `n`.

To test a new kernel, add a case for each dimension that it tiles. A function's name is its test ID.
"""

import numpy as np

from tests.network.native.case_builders import CASES, add_convolution, add_depthwise, add_epilogue, register_case
from tfparser import Builder
from tfparser.network.layers.control_flow.structured import Scan
from tfparser.network.layers.image.boxes import CropAndResize
from tfparser.network.layers.image.resize import Resize
from tfparser.network.layers.math.matmul import MatMul
from tfparser.network.layers.math.quantization import DequantizeScalar, QuantizeScalar
from tfparser.network.layers.math.reduction import ArgReduce, Reduce
from tfparser.network.layers.nn.convolution import TransposedConvolution
from tfparser.network.layers.nn.pooling import Pool
from tfparser.network.layers.nn.softmax import Softmax
from tfparser.network.layers.signal.audio import Spectrogram
from tfparser.network.layers.tensor.indexing import Gather
from tfparser.network.layers.tensor.layout import Concat, Pad, Permute
from tfparser.network.layers.tensor.search import TopK
from tfparser.network.layers.tensor.slicing import Slice

__all__ = ["CASES"]

VALID = ((0, 0), (0, 0))


# GEMM


@register_case(6)
def gemm_rows(builder, n):
    return builder.add(MatMul(), builder.add_random_input(n, 5), builder.add_random_weights(5, 64))


@register_case(vector_count=2)
def gemm_columns(builder, n):
    return add_epilogue(
        builder, builder.add(MatMul(), builder.add_random_input(13, 7), builder.add_random_weights(7, n))
    )


@register_case(4)
def gemm_k_size(builder, n):
    return builder.add(MatMul(), builder.add_random_input(12, n), builder.add_random_weights(n, 64))


@register_case(vector_count=8)
def gemm_single_row(builder, n):
    return builder.add(MatMul(transpose_b=True), builder.add_random_input(1, 7), builder.add_random_weights(n, 7))


@register_case(2)
def gemm_with_k_in_lanes(builder, n):
    """With few columns, a vector also holds several channels."""
    return add_convolution(builder, builder.add_random_input(1, 4, 7, 16), (2, 2), n, stride=2)


@register_case(vector_count=1)
def batched_gemm_packed_at_run_time(builder, n):
    return builder.add(MatMul(), builder.add_random_input(2, 1, 6, 7), builder.add_random_input(3, 7, n))


@register_case(6)
def convolution_width(builder, n):
    return add_epilogue(
        builder, add_convolution(builder, builder.add_random_input(2, 5, 2 * n, 3), (3, 3), 32, stride=2)
    )


@register_case(vector_count=1)
def grouped_convolution(builder, n):
    return add_convolution(
        builder, builder.add_random_input(1, 6, 7, 14), (2, 2), 2 * n, dilation=2, padding=VALID, groups=2
    )


@register_case(3)
def convolution_3d(builder, n):
    return add_convolution(builder, builder.add_random_input(1, n, 3, 6, 4), (2, 3, 2), 32)


@register_case(3)
def transposed_convolution_width(builder, n):
    layer = TransposedConvolution((2, 2), (1, 1), "same")
    return builder.add(
        layer, builder.add_random_input(1, 6, n, 4), builder.add_random_weights(3, 3, 32, 4), [1, 12, 2 * n - 1, 32]
    )


# Winograd


@register_case(4, step_name="Winograd")
def winograd_image(builder, n):
    return add_epilogue(builder, add_convolution(builder, builder.add_random_input(1, 16 + n, 20 + n, 32), (3, 3), 32))


@register_case(vector_count=1, step_name="Winograd")
def winograd_channels(builder, n):
    return add_convolution(builder, builder.add_random_input(1, 14, 14, 32 + n), (3, 3), 32 + n, padding=VALID)


@register_case(4, step_name="Winograd")
def winograd_dilated(builder, n):
    return add_convolution(builder, builder.add_random_input(2, 16, 15 + n, 32), (3, 3), 32, dilation=2)


@register_case(4, step_name="Winograd")
def winograd_1d(builder, n):
    return add_convolution(builder, builder.add_random_input(2, 60 + n, 64), (7,), 64)


@register_case(2, step_name="Winograd")
def winograd_with_large_weights(builder, n):
    """The threads divide the points instead of the tiles."""
    return add_convolution(builder, builder.add_random_input(1, 12, 11 + n, 64), (3, 3), 64)


@register_case(6, step_name="Winograd")
def winograd_3d(builder, n):
    return add_epilogue(
        builder, add_convolution(builder, builder.add_random_input(2, 3 + n, 17, 19, 16), (3, 3, 3), 16)
    )


@register_case(2, step_name="Winograd")
def winograd_3d_asymmetric_padding(builder, n):
    padding = ((n % 3, n // 2), (1, 1), (0, 2))
    return add_convolution(builder, builder.add_random_input(1, 6, 16, 18, 24), (1 + n, 3, 3), 24, padding=padding)


# Window


@register_case(33, step_name="Depthwise")
def long_window_on_row(builder, n):
    return add_epilogue(builder, add_depthwise(builder, builder.add_random_input(2, 1, 90, 72), (1, 16 + n)))


@register_case(3, step_name="Depthwise")
def long_window_on_column(builder, n):
    return add_depthwise(builder, builder.add_random_input(1, 70, 1, 9), (16 + n, 1), dilation=2)


@register_case(3, step_name="Depthwise")
def long_strided_window(builder, n):
    return add_depthwise(builder, builder.add_random_input(1, 1, 50, 8), (1, 20 + n), stride=3)


@register_case(8)
def pool_on_column(builder, n):
    return add_epilogue(
        builder, builder.add(Pool("average", (3, 1), (2, 1), "same"), builder.add_random_input(2, 2 * n, 1, 12))
    )


@register_case(vector_count=1)
def depthwise_channels(builder, n):
    return add_epilogue(builder, add_depthwise(builder, builder.add_random_input(2, 3, 5, n)))


@register_case(8)
def depthwise_width(builder, n):
    return add_depthwise(builder, builder.add_random_input(1, 3, 2 * n, 16), stride=2)


@register_case(2)
def depthwise_dilated_beyond_image(builder, n):
    return add_depthwise(builder, builder.add_random_input(1, n, n, 8), (3, 2), dilation=3, multiplier=2)


@register_case(vector_count=1)
def max_pool_channels(builder, n):
    return builder.add(Pool("max", (3, 3), (2, 2), "same"), builder.add_random_input(2, 5, 9, n))


@register_case(5)
def average_pool_width(builder, n):
    return builder.add(Pool("average", (2, 3, 3), (1, 1, 1), "same"), builder.add_random_input(1, 2, 3, n, 16))


# Elementwise and reduction


@register_case(vector_count=2)
def elementwise_columns(builder, n):
    return add_epilogue(builder, builder.add_random_input(3, n))


@register_case(4096)
def elementwise_blocks(builder, n):
    return builder.apply("tanh", builder.add_random_input(n))


@register_case(vector_count=1)
def elementwise_mixed_dtypes(builder, n):
    small, large = (
        builder.cast(builder.add_random_input(n, dtype=dtype), np.float32) for dtype in (np.uint8, np.int64)
    )
    return builder.apply("less", builder.apply("select", builder.add_random_input(n, dtype=bool), small, large), 3)


@register_case(vector_count=1)
def permute(builder, n):
    return builder.add(Permute((2, 0, 1)), builder.add_random_input(n, 3, 19))


@register_case(vector_count=1)
def slice_concat_reflect_pad(builder, n):
    reversed_slice = builder.add(Slice((2, 2 * n - 2), (-1, -2), (3, n)), builder.add_random_input(3, 2 * n - 1))
    return builder.add(
        Pad("reflect"),
        builder.add(Concat(0), reversed_slice, builder.add_random_input(1, n)),
        [[2, 1], [0, 0]],
        np.float32(0),
    )


@register_case(vector_count=4)
def reduce_inner_axis(builder, n):
    return builder.add(Reduce("max"), builder.add_random_input(3, n), [1])


@register_case(vector_count=1)
def reduce_outer_axis(builder, n):
    return builder.add(Reduce("mean"), builder.add_random_input(2, 5, n), [1])


@register_case(4096)
def reduce_partial_sums(builder, n):
    return builder.add(Reduce("sum"), builder.apply("square", builder.add_random_input(2, n)), [0, 1])


@register_case(vector_count=1)
def arg_reduce_outer_axis(builder, n):
    return builder.add(ArgReduce("max"), builder.add_random_input(5, n), 0)


@register_case(vector_count=1)
def arg_reduce_inner_axis(builder, n):
    return builder.add(ArgReduce("min", np.dtype(np.int32)), builder.add_random_input(n, 5), 1)


@register_case(2)
def softmax(builder, n):
    return builder.add(Softmax(), builder.add_random_input(n, 37))


# Gather and crop


@register_case(vector_count=1)
def gather_channels(builder, n):
    return builder.add(Gather(1), builder.add_random_input(2, 4, n), builder.add_feed(np.int64([3, 0, 3])))


@register_case(vector_count=1)
def bilinear_resize_channels(builder, n):
    return builder.add(Resize("bilinear", "half_pixel"), builder.add_random_input(2, 3, 4, n), [5, 7])


@register_case(3)
def bicubic_resize_width(builder, n):
    return builder.add(Resize("bicubic", "align_corners"), builder.add_random_input(1, 9, n, 3), [2, 9])


def _add_crop(builder, nearest, channel_count, size):
    boxes = builder.add_feed(np.float32([[0, 0, 1, 1], [1, 1, 0, 0], [-0.3, 0.1, 0.8, 1.4]]))
    images, box_indices = builder.add_random_input(2, 5, 9, channel_count), builder.add_feed(np.int32([1, 0, 1]))
    return builder.add(CropAndResize(nearest, 0.5), images, boxes, box_indices, size)


@register_case(vector_count=1)
def crop_channels(builder, n):
    return _add_crop(builder, False, n, [3, 5])


@register_case(2)
def nearest_crop_size(builder, n):
    return _add_crop(builder, True, 3, [n, n])


# STFT


@register_case(vector_count=1)
def stft_frames(builder, n):
    return builder.add(Spectrogram(32, 5, True), builder.add_random_input(32 + 5 * (n - 1), 2))


@register_case(vector_count=1)
def stft_window(builder, n):
    return builder.add(Spectrogram(16 + n, 7, False), builder.add_random_input(16 + n + 14, 1))


# TopK


@register_case(vector_count=1, step_name="TopK")
def top_k_row_length(builder, n):
    """Rounding produces ties."""
    x = builder.add_feed(builder.rng.normal(size=(3, n)).round(1).astype(np.float32))
    return [*builder.add_all(TopK(), x, min(n, 3)), *builder.add_all(TopK(False, np.dtype(np.int64)), x, n)]


# Quantization


@register_case(1)
def scalar_quantization(builder, n):
    low, high = builder.add_feed(np.float32(-n)), builder.add_feed(np.float32(2.5))
    level = builder.add(QuantizeScalar(np.dtype(np.uint8), np.dtype(np.float32)), builder.add_random_input(), low, high)
    return level, builder.add(DequantizeScalar(np.dtype(np.uint8)), level, low, high)


# Several steps together


@register_case(3, step_name="row-tiled")
def row_tiled_inverted_residual(builder, n):
    x = builder.add_random_input(1, 60 + n, 64, 16)
    expanded = builder.apply("maximum", add_convolution(builder, x, (1, 1), 96), 0)
    return builder.plus(add_convolution(builder, add_depthwise(builder, expanded), (1, 1), 16), x)


@register_case(2, step_name="row-tiled")
def row_tiled_downsampling(builder, n):
    x = add_convolution(builder, builder.add_random_input(1, 150 + n, 160, 4), (3, 3), 32)
    return add_convolution(builder, builder.add(Pool("max", (3, 3), (2, 2), "same"), x), (3, 3), 32)


@register_case(4, step_name="row-tiled")
def row_tiled_small_network(builder, n):
    x = builder.add_random_input(1, 20 + n, 5, 64)
    for _ in range(3):
        x = builder.apply("maximum", add_convolution(builder, add_depthwise(builder, x), (1, 1), 64), 0)
    return x


@register_case(vector_count=1)
def difference_recomputed_in_consumers(builder, n):
    x = builder.add_random_input(5, n + 1)
    centered = builder.minus(x, builder.add(Reduce("mean", True), x, [1]))
    return builder.times(centered, builder.add(Reduce("sum", True), builder.apply("square", centered), [1]))


@register_case(2, step_name="row-tiled")
def row_tiled_spatial_reduction(builder, n):
    x = add_convolution(builder, builder.add_random_input(1, 26 + n, 29, 16), (1, 1), 96)
    return builder.add(Reduce("max", False), x, [1, 2])


@register_case(vector_count=1)
def tiled_transpose(builder, n):
    return [
        builder.add(Permute((0, 2, 1)), builder.add_random_input(2, *shape))
        for shape in ((n, 1100), (70, n), (16 + n, 17))
    ]


@register_case(vector_count=4)
def gelu(builder, n):
    x = builder.times(builder.add_random_input(3, n), 4)
    x = builder.apply("maximum", x, -50)
    return builder.times(builder.times(x, 0.5), builder.apply("erfc", builder.times(x, -(0.5**0.5))))


@register_case(vector_count=4)
def softplus(builder, n):
    x = builder.times(builder.add_random_input(3, n), 6)
    return builder.apply("log1p", builder.apply("exp", builder.apply("negative", builder.apply("abs", x))))


@register_case(vector_count=2)
def integer_expression(builder, n):
    ids = builder.add_feed(builder.rng.integers(-50, 50, (3, n), np.int32))
    wrapped = builder.apply(
        "select", builder.apply("less", ids, 0), builder.plus(ids, 50), builder.apply("negative", ids)
    )
    return builder.cast(builder.apply("maximum", builder.times(wrapped, ids), -7), np.int64), builder.cast(
        wrapped, bool
    )


@register_case(vector_count=1)
def casts(builder, n):
    dtypes = (bool, np.uint8, np.int16, np.int32, np.int64, np.float32)
    values = builder.rng.uniform(0, 200, n) * (builder.rng.random(n) < 0.8)
    sources = [
        builder.add_feed((values if dtype in (bool, np.uint8) else values - 90).astype(dtype)) for dtype in dtypes[:-1]
    ]
    sources.append(builder.add_feed(values.astype(np.float32)))
    return [builder.cast(x, dtype) for x in sources for dtype in dtypes if x.info.dtype != dtype]


def add_attention(builder, query_count, key_count, key_depth=16, value_depth=16):
    """The keys are a transposed view, the values are shared between heads, and there are two kinds of mask."""
    query = builder.add_random_input(2, 3, query_count, key_depth)
    key = builder.add(Permute((0, 2, 1, 3)), builder.add_random_input(2, key_count, 3, key_depth))
    scores = builder.times(builder.add(MatMul(False, True), query, key), 0.3)
    scores = builder.plus(scores, builder.add_random_input(2, 1, 1, key_count))
    causal_mask = builder.add_feed(np.tri(query_count, key_count, dtype=bool))
    weights = builder.add(Softmax(), builder.apply("select", causal_mask, scores, -np.inf))
    return builder.add(MatMul(), weights, builder.add_random_input(2, 1, key_count, value_depth))


@register_case(vector_count=1, step_name="Attention")
def attention_queries(builder, n):
    return add_attention(builder, n, 7)


@register_case(96, step_name="Attention")
def attention_keys(builder, n):
    return add_attention(builder, 100, n)


@register_case(2, step_name="Attention")
def attention_depths(builder, n):
    return add_attention(builder, 3, 9, 15 + n, 21 - n)


@register_case(2)
def scan_iterations(builder, n):
    body = Builder()
    state, other, row = (body.input(name, (2, 32)) for name in ("state", "other", "row"))
    recurrent = body.add(MatMul(), state, builder.add_random_weights(32, 32).info.value)
    next_state = body.apply("tanh", body.plus(recurrent, row))
    scan = Scan(body.build([next_state, state, body.times(next_state, other)]), 2, 1, n)
    return builder.add_all(
        scan, builder.add_random_input(2, 32), builder.add_random_input(2, 32), builder.add_random_input(n, 2, 32)
    )
