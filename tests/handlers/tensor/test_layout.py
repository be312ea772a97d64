import numpy as np
import pytest

import tfparser
from tests.handlers.sampling import (
    NUMERIC_DTYPES,
    compare_with_parameters,
    raw,
    sample_axes,
    sample_axis,
    sample_index_dtype,
    sample_shape,
    sample_tensor,
    sample_tensor_like,
)
from tests.reference import (
    assert_outputs_match,
    assert_refused,
    choose_one,
    compare_with_tensorflow,
    covers,
    repeat_with_seeds,
    sample_array,
    tf,
    trace_graph,
)
from tfparser.network.layers.tensor.layout import Permute


@covers("Transpose", "ConjugateTranspose")
@repeat_with_seeds(6)
def test_transpose(rng):
    x = sample_tensor(rng, sample_shape(rng, 0, 5))
    perm = (rng.permutation(x.ndim) - x.ndim * rng.integers(2, size=x.ndim)).astype(sample_index_dtype(rng))
    compare_with_parameters(lambda x, p: (raw.Transpose(x=x, perm=p), raw.ConjugateTranspose(x=x, perm=p)), [x], [perm])


def test_transpose_becomes_permute_with_inverse_mapping():
    graph_def, outputs = trace_graph(lambda x: tf.transpose(x, (0, 3, 1, 2)), np.zeros((2, 3, 4, 5), np.float32))
    (result,) = tfparser.parse(graph_def, outputs=outputs).outputs.values()
    assert (result.layer.descriptor, result.info.shape) == (Permute(dim_mappings=(0, 2, 3, 1)), (2, 5, 3, 4))


def test_consecutive_transposes_and_default_permutation(rng):
    compare_with_tensorflow(
        lambda x: tf.transpose(tf.transpose(tf.transpose(x, (1, 2, 0, 3)), (0, 3, 1, 2))),
        sample_array(rng, (2, 3, 4, 5)),
    )


@covers("Concat", "ConcatV2")
@repeat_with_seeds(6)
def test_concat(rng):
    x = sample_tensor(rng, sample_shape(rng, 1))
    axis = sample_axis(rng, x.ndim)
    other = (
        sample_tensor_like(rng, x, x.take(np.zeros(0, int), axis).shape)
        if x.size == 0
        else x.take([0] * rng.integers(3), axis)
    )

    def build_graph(x, y, axis):
        return raw.ConcatV2(values=[y, x, y], axis=axis), raw.Concat(concat_dim=axis % rank, values=[x, y])

    rank = x.ndim
    compare_with_parameters(build_graph, [x, other], [np.int32(axis)])


@covers("ParallelConcat")
def test_parallel_concat(rng):
    x, y = sample_array(rng, (2, 1, 3))
    compare_with_tensorflow(lambda x, y: raw.ParallelConcat(values=[x, y], shape=[2, 3]), x, y, shapes=["static"])


@covers("Pack", "Unpack")
@repeat_with_seeds(5)
def test_pack_and_unpack(rng):
    x = sample_tensor(rng, sample_shape(rng))
    count, axis = rng.integers(1, 4), sample_axis(rng, x.ndim + 1)

    def build_graph(*parts):
        packed = raw.Pack(values=parts, axis=axis)
        return packed, raw.Unpack(value=packed, num=count, axis=axis)

    compare_with_tensorflow(build_graph, *[sample_tensor_like(rng, x, x.shape) for _ in range(count)])


def test_stack_with_data_inputs_is_pack(rng):
    x, y = sample_array(rng, (2, 3, 4))
    graph_def, outputs = trace_graph(lambda x, y: tf.stack([x, y], 1), x, y)
    graph_def.node[-1].op = "Stack"
    assert_outputs_match(graph_def, {"x0:0": x, "x1:0": y}, outputs, [np.stack([x, y], 1)])


@covers("Stack")
def test_stack_handle_is_refused():
    graph_def, outputs = trace_graph(lambda: raw.Stack(elem_type=tf.float32))
    with pytest.raises(tfparser.Error, match="no tensors to stack"):
        tfparser.parse(graph_def, outputs=outputs)


@covers("Split", "SplitV")
@repeat_with_seeds(5)
def test_split(rng):
    shape, count = sample_shape(rng, 1), int(rng.integers(1, 4))
    axis = sample_axis(rng, len(shape))
    shape[axis] *= count
    sizes = rng.multinomial(shape[axis], [1 / count] * count).astype(sample_index_dtype(rng))
    if rng.integers(2):
        sizes[rng.integers(count)] = -1

    def build_graph(x, axis, sizes):
        return tf.split(x, count, axis), raw.SplitV(value=x, size_splits=sizes, axis=axis, num_split=count)

    compare_with_parameters(build_graph, [sample_tensor(rng, shape)], [np.int32(axis), sizes])


@covers("Slice")
@repeat_with_seeds(5)
def test_slice(rng):
    x = sample_tensor(rng, sample_shape(rng, 1))
    begin = rng.integers(np.add(x.shape, 1)).astype(sample_index_dtype(rng))
    compare_with_parameters(tf.slice, [x], [begin, rng.integers(-1, x.shape - begin + 1).astype(begin.dtype)])


def sample_strided_slice(rng, shape):
    """Return random bounds and masks whose scalar indices are in range, provided that no size in `shape` is 0."""
    length = rng.integers(len(shape) + 1)
    names = ("begin_mask", "end_mask", "new_axis_mask", "shrink_axis_mask")
    masks = {name: int(rng.integers(1 << length) & rng.integers(1 << length)) for name in names}
    masks["ellipsis_mask"] = int(choose_one(rng, 0, 1 << rng.integers(length))) if length else 0
    begin = rng.integers(-6, 7, length)
    end = rng.integers(-6, 7, length)
    strides = rng.choice([1, 1, 2, -1, -2], length)
    is_index = (masks["shrink_axis_mask"] >> np.arange(length)) & 1 == 1
    begin[is_index], strides[is_index] = rng.integers(-min(shape), min(shape), is_index.sum()), 1
    return list(np.array([begin, end, strides], sample_index_dtype(rng))), masks


@covers("StridedSlice")
@repeat_with_seeds(16)
def test_strided_slice(rng):
    x = sample_tensor(rng, sample_shape(rng, 1, 5, allow_empty=False))
    bounds, masks = sample_strided_slice(rng, x.shape)
    compare_with_parameters(
        lambda x, b, e, s: raw.StridedSlice(input=x, begin=b, end=e, strides=s, **masks), [x], bounds
    )


def test_slices_of_slices(rng):
    compare_with_tensorflow(
        lambda x: (x[::-1, 1:][1::2, ::-2], x[4:1][::-1], x[::-1][::-1], x[-1][-1]), sample_array(rng, (6, 7))
    )


@covers("TensorStridedSliceUpdate")
@repeat_with_seeds(3)
def test_strided_slice_update(rng):
    x = sample_array(rng, sample_shape(rng, 1, allow_empty=False))
    bounds, masks = sample_strided_slice(rng, x.shape)

    def build_graph(x, begin, end, strides):
        slice_arguments = {"input": x, "begin": begin, "end": end, "strides": strides, **masks}
        return raw.TensorStridedSliceUpdate(value=-raw.StridedSlice(**slice_arguments), **slice_arguments)

    compare_with_parameters(build_graph, [x], bounds)


@covers("Pad", "PadV2")
@repeat_with_seeds(5)
def test_pad(rng):
    def build_graph(x, fill, paddings):
        return raw.Pad(input=x, paddings=paddings), raw.PadV2(input=x, paddings=paddings, constant_values=fill)

    x = sample_tensor(rng, sample_shape(rng))
    compare_with_parameters(
        build_graph,
        [x, sample_tensor_like(rng, x, [])],
        [rng.integers(3, size=(x.ndim, 2)).astype(sample_index_dtype(rng))],
    )


@covers("MirrorPad")
@repeat_with_seeds(5)
def test_mirror_pad(rng):
    x, mode = sample_tensor(rng, sample_shape(rng, 1, allow_empty=False)), choose_one(rng, "REFLECT", "SYMMETRIC")
    paddings = rng.integers(np.add(x.shape, mode == "SYMMETRIC"), size=(2, x.ndim)).T.astype(sample_index_dtype(rng))
    compare_with_parameters(lambda x, paddings: tf.pad(x, paddings, mode), [x], [paddings])


@covers("Tile")
@repeat_with_seeds(5)
def test_tile(rng):
    x = sample_tensor(rng, sample_shape(rng))
    compare_with_parameters(tf.tile, [x], [rng.choice([0, 1, 1, 1, 2, 2, 3], x.ndim).astype(sample_index_dtype(rng))])


@covers("Roll")
@repeat_with_seeds(4)
def test_roll(rng):
    x, count = sample_tensor(rng, sample_shape(rng, 1, allow_empty=False)), choose_one(rng, (), (1,), (3,))
    compare_with_parameters(tf.roll, [x], [rng.integers(-9, 9, count), rng.integers(-x.ndim, x.ndim, count)])


@covers("Reverse", "ReverseV2")
@repeat_with_seeds(4)
def test_reverse(rng):
    x = sample_tensor(rng, sample_shape(rng, 1, allow_empty=False))
    parameters = [np.array(sample_axes(rng, x.ndim), sample_index_dtype(rng)), sample_array(rng, x.ndim, bool)]
    compare_with_parameters(
        lambda x, axes, flags: (tf.reverse(x, axes), raw.Reverse(tensor=x, dims=flags)), [x], parameters
    )


@covers("ReverseSequence")
@repeat_with_seeds(4)
def test_reverse_sequence(rng):
    x = sample_tensor(rng, sample_shape(rng, 2, allow_empty=False), NUMERIC_DTYPES)
    axis, batch_axis = rng.permutation(x.ndim)[:2].tolist()
    lengths = rng.integers(choose_one(rng, 0, 0, x.shape[axis]), x.shape[axis] + 1, x.shape[batch_axis]).astype(
        sample_index_dtype(rng)
    )
    compare_with_parameters(lambda x, lengths: tf.reverse_sequence(x, lengths, axis, batch_axis), [x], [lengths])


@covers("DepthToSpace", "SpaceToDepth")
@repeat_with_seeds(4)
def test_pixel_shuffles(rng):
    def add_shuffles(x, data_format="NHWC"):
        return tf.nn.depth_to_space(x, block, data_format), tf.nn.space_to_depth(x, block, data_format)

    block = int(rng.integers(2, 4))
    x = sample_tensor(rng, np.multiply(rng.integers(1, 3, 4), [1, block, block, block**2]))
    compare_with_tensorflow(add_shuffles, x)
    compare_with_tensorflow(
        lambda x: add_shuffles(x, "NCHW"),
        x.transpose(0, 3, 1, 2),
        equivalent=lambda x: [tf.transpose(y, (0, 3, 1, 2)) for y in add_shuffles(tf.transpose(x, (0, 2, 3, 1)))],
        shapes=["static"],
    )


@covers("SpaceToBatchND", "BatchToSpaceND")
@repeat_with_seeds(5)
def test_space_to_batch_nd_round_trip(rng):
    x = sample_tensor(rng, sample_shape(rng, 2, 5, allow_empty=False), [np.float32, np.int32])
    block = rng.integers(1, 4, rng.integers(1, x.ndim)).astype(sample_index_dtype(rng))
    padding_before = rng.integers(3, size=len(block))
    paddings = np.stack([padding_before, -(padding_before + x.shape[1 : 1 + len(block)]) % block], 1).astype(
        block.dtype
    )

    def build_graph(x, block, paddings):
        block = tf.reshape(block, [spatial_rank])
        batches = raw.SpaceToBatchND(input=x, block_shape=block, paddings=paddings)
        return batches, raw.BatchToSpaceND(input=batches, block_shape=block, crops=paddings[:, ::-1])

    spatial_rank = len(block)
    compare_with_parameters(build_graph, [x], [block, paddings])


@covers("SpaceToBatch", "BatchToSpace")
def test_space_to_batch_with_square_blocks(rng):
    def build_graph(x):
        batches = raw.SpaceToBatch(input=x, paddings=[[1, 0], [0, 2]], block_size=2)
        return batches, raw.BatchToSpace(input=batches, crops=[[0, 1], [1, 1]], block_size=2)

    compare_with_tensorflow(build_graph, sample_array(rng, (2, 3, 4, 3)))


def test_static_layout_ops_reduce_to_five_layer_types():
    def build_graph(x):
        x = tf.nn.space_to_depth(tf.tile(tf.nn.depth_to_space(tf.roll(x, 1, 2), 2), [1, 2, 1, 1]), 2)
        x = tf.stack(tf.unstack(tf.reverse(tf.concat(tf.split(x, 2, 1), -1), [1]), axis=2))
        return tf.transpose(tf.gather(tf.squeeze(tf.slice(x, [0, 0, 1, 0], [-1, 1, 2, 8])), 1)[..., None, ::2])

    graph_def, outputs = trace_graph(build_graph, np.zeros((2, 4, 4, 8), np.float32))
    kinds = {type(layer.descriptor).__name__ for layer in tfparser.parse(graph_def, outputs=outputs).layers}
    assert kinds == {"Input", "Constant", "Reshape", "Permute", "Slice", "Concat", "BroadcastTo"}


def test_identity_layout_ops_are_eliminated():
    def build_graph(x):
        x = tf.tile(tf.pad(tf.squeeze(x[None], [0]), [[0, 0]] * 2), [1, 1])
        return tf.concat([tf.transpose(tf.transpose(x))[:, :9], x[:0]], 0)

    graph_def, outputs = trace_graph(build_graph, np.zeros((2, 3), np.float32))
    assert len(tfparser.parse(graph_def, outputs=outputs).layers) == 1


MATRIX = np.zeros((2, 3), np.float32)


@pytest.mark.parametrize(
    ("function", "inputs", "message"),
    [
        (tf.transpose, [MATRIX, [0, 0]], "not a permutation"),
        (tf.transpose, [MATRIX, [0, 1, 2]], "must have 2 entries"),
        (lambda x, y: tf.concat([x, y], 0), [MATRIX, MATRIX.T], "may differ only on axis 0"),
        (lambda x, y: tf.stack([x, y]), [MATRIX, MATRIX[0]], "may differ only on axis 0"),
        (lambda x: tf.unstack(x, 1), [MATRIX], "its size must be 1"),
        (lambda x: tf.split(x, 2, 1), [MATRIX], "3 does not split into 2 equal parts"),
        (lambda x: tf.split(x, [1, 1], 1), [MATRIX], r"3 does not split into the sizes \[1,1\]"),
        (lambda x, begin: tf.slice(x, begin, [1, 2]), [MATRIX, [0, 2]], "is out of range for an axis"),
        (lambda x, begin: tf.slice(x, begin, [1, 2]), [MATRIX, [-1, 0]], "must not be negative"),
        (lambda x, i: x[i], [MATRIX, np.int32(2)], "index 2 is out of"),
        (lambda x, step: x[::step], [MATRIX, np.int32(0)], "must not be 0"),
        (lambda x: x[0, 0, 0], [MATRIX], "3 subscripts are too many"),
        (tf.pad, [MATRIX, [[0, -1], [0, 0]]], "must not be negative"),
        (tf.pad, [MATRIX, [[0, 1 << 30], [0, 1 << 30]]], "exceeds the limit"),
        (lambda x, paddings: tf.pad(x, paddings, "REFLECT"), [MATRIX, [[2, 0], [0, 0]]], "size 2 must be at most 1"),
        (tf.tile, [MATRIX, [1 << 20, 1 << 20]], "exceeds the limit"),
        (tf.reverse, [MATRIX, [1, -1]], "contain a duplicate"),
        (lambda x, n: tf.reverse_sequence(x, n, 1, 0), [MATRIX, [1, 4]], "length 4 is out of range"),
        (lambda x: tf.nn.depth_to_space(x, 2), [MATRIX[None, None]], "must be a multiple of 4"),
        (lambda x, block: tf.space_to_batch(x, tf.reshape(block, [1]), [[0, 0]]), [MATRIX, [0]], "must be positive"),
    ],
)
def test_invalid_inputs_raise_descriptive_errors(function, inputs, message):
    assert_refused(function, *map(np.asarray, inputs), match=message)
