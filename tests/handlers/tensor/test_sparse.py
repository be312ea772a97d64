import numpy as np
import pytest

from tests.handlers.sampling import (
    compare_with_parameters,
    raw,
    sample_axis,
    sample_index_dtype,
    sample_shape,
    sample_tensor,
    sample_tensor_like,
)
from tests.reference import (
    assert_refused,
    choose_one,
    compare_with_tensorflow,
    covers,
    repeat_with_seeds,
    sample_array,
    tf,
)

REAL_DTYPES = (np.float32, np.float32, np.float64, np.int32, np.int64)
SORTED_OPS = ["SegmentSum", "SegmentMean", "SegmentProd", "SegmentMax", "SegmentMin"]
SORTED_V2_OPS = ["SegmentSumV2", "SegmentProdV2", "SegmentMaxV2", "SegmentMinV2"]
UNSORTED_OPS = ["UnsortedSegmentSum", "UnsortedSegmentProd", "UnsortedSegmentMax", "UnsortedSegmentMin"]
SPARSE_SEGMENT_OPS = ["SparseSegmentSum", "SparseSegmentMean", "SparseSegmentSqrtN"]


def sample_sparse_tensor(rng, shape, dtypes=(np.float32, np.int64, object)):
    indices = np.argwhere(rng.random(shape) < 0.35)
    return indices, sample_tensor(rng, [len(indices)], dtypes), np.array(shape, np.int64)


@covers(*SORTED_OPS)
@repeat_with_seeds(5)
def test_sorted_segments(rng):
    x = sample_tensor(rng, sample_shape(rng, 1, 3), REAL_DTYPES)
    ids = np.sort(rng.integers(5, size=len(x))).astype(sample_index_dtype(rng))
    compare_with_parameters(lambda x, ids: [getattr(raw, op)(data=x, segment_ids=ids) for op in SORTED_OPS], [x], [ids])


@covers(*SORTED_V2_OPS)
def test_sorted_segments_with_num_segments(rng):
    """TensorFlow implements these ops only in XLA, where they are equivalent to the unsorted ops."""

    def create_graph_function(ops):
        return lambda x: [getattr(raw, op)(data=x, segment_ids=[0, 0, 2, 2], num_segments=4) for op in ops]

    compare_with_tensorflow(
        create_graph_function(SORTED_V2_OPS), sample_array(rng, (4, 3)), equivalent=create_graph_function(UNSORTED_OPS)
    )


@covers(*UNSORTED_OPS)
@repeat_with_seeds(5)
def test_unsorted_segments(rng):
    def build_graph(x, ids, segment_count):
        return [getattr(raw, op)(data=x, segment_ids=ids, num_segments=segment_count) for op in UNSORTED_OPS]

    x = sample_tensor(rng, sample_shape(rng, 1, 3), REAL_DTYPES)
    ids = rng.integers(-1, 4, size=x.shape[: rng.integers(x.ndim + 1)]).astype(sample_index_dtype(rng))
    compare_with_parameters(build_graph, [x], [ids, np.int32(5)])


@covers(*SPARSE_SEGMENT_OPS, *[f"{op}WithNumSegments" for op in SPARSE_SEGMENT_OPS])
@repeat_with_seeds(4)
def test_embedding_lookups(rng):
    def build_graph(x, indices, ids):
        op_arguments = {"data": x, "indices": indices, "segment_ids": ids}
        with_num_segments = [
            getattr(raw, f"{op}WithNumSegments")(num_segments=7, **op_arguments) for op in SPARSE_SEGMENT_OPS
        ]
        return with_num_segments, [getattr(raw, op)(**op_arguments) for op in SPARSE_SEGMENT_OPS]

    x, count = sample_tensor(rng, sample_shape(rng, 1, 3, allow_empty=False), REAL_DTYPES[:3]), rng.integers(12)
    compare_with_tensorflow(
        build_graph,
        x,
        rng.integers(len(x), size=count),
        np.sort(rng.integers(6, size=count)).astype(sample_index_dtype(rng)),
    )


@covers("SparseToDense")
@repeat_with_seeds(4)
def test_sparse_to_dense(rng):
    indices, values, shape = sample_sparse_tensor(rng, sample_shape(rng, 1, 3))
    is_ordered, fill = choose_one(rng, False, True), sample_tensor_like(rng, values, [])
    indices = indices if is_ordered else rng.permutation(indices)

    def build_graph(indices, values, fill, shape):
        return tf.compat.v1.sparse_to_dense(indices, shape, values, fill, is_ordered)

    op_arguments = [
        indices[:, 0] if len(shape) == 1 else indices,
        choose_one(rng, values, sample_tensor_like(rng, values, [])),
        fill,
    ]
    compare_with_parameters(build_graph, op_arguments, [shape])


@covers("SparseFillEmptyRows", "SparseReorder", "SparseReshape", "SparseSlice")
@repeat_with_seeds(5)
def test_sparse_layout_ops(rng):
    indices, values, shape = sample_sparse_tensor(rng, sample_shape(rng, 1, 3, allow_empty=False))
    start, size = rng.integers(4, size=(2, len(shape)))
    new_shape = rng.permutation([*shape[1:], -1, 1])

    def build_graph(indices, values, fill, shape):
        return (
            raw.SparseFillEmptyRows(indices=indices, values=values, dense_shape=shape, default_value=fill),
            raw.SparseReorder(input_indices=indices, input_values=values, input_shape=shape),
            raw.SparseReshape(input_indices=indices, input_shape=shape, new_shape=new_shape),
            raw.SparseSlice(indices=indices, values=values, shape=shape, start=start, size=size),
        )

    compare_with_parameters(
        build_graph, [rng.permutation(indices), values, sample_tensor_like(rng, values, [])], [shape]
    )


@covers("SparseConcat")
@repeat_with_seeds(3)
def test_sparse_concat(rng):
    shape = sample_shape(rng, 1, 3, allow_empty=False)
    axis, first = sample_axis(rng, len(shape)), sample_sparse_tensor(rng, shape, [np.float32])
    shape[axis] += 1

    def build_graph(*parts):
        parts += parts[:3]
        return raw.SparseConcat(indices=parts[::3], values=parts[1::3], shapes=parts[2::3], concat_dim=axis)

    compare_with_tensorflow(build_graph, *first, *sample_sparse_tensor(rng, shape, [np.float32]))


@covers("SparseTensorDenseAdd", "SparseTensorDenseMatMul")
@repeat_with_seeds(4)
def test_sparse_arithmetic(rng):
    indices, values, shape = sample_sparse_tensor(
        rng, sample_shape(rng, 2, 2, allow_empty=False), [np.float32, np.complex64]
    )
    adjoint_a, adjoint_b = choose_one(rng, False, True), choose_one(rng, False, True)
    factor = sample_tensor_like(rng, values, (shape[1 - adjoint_a], 3)[:: -1 if adjoint_b else 1])

    def build_graph(indices, values, shape, addend, factor):
        a = {"a_indices": indices, "a_values": values, "a_shape": shape}
        product = raw.SparseTensorDenseMatMul(b=factor, adjoint_a=adjoint_a, adjoint_b=adjoint_b, **a)
        return product, raw.SparseTensorDenseAdd(b=addend, **a)

    compare_with_tensorflow(build_graph, indices, values, shape, sample_tensor_like(rng, values, shape), factor)


@pytest.mark.parametrize(
    ("function", "inputs", "message"),
    [
        (tf.math.segment_sum, [np.zeros(2), [1, 0]], "must be sorted"),
        (tf.math.segment_sum, [np.zeros(2), [-1, 0]], "segment id -1 is out of range"),
        (tf.math.segment_sum, [np.zeros(2), [0, 1 << 40]], "exceeds the limit"),
        (tf.math.segment_sum, [np.zeros(3), [0, 1]], "must agree"),
        (tf.math.unsorted_segment_sum, [np.zeros(2), [0, 2], 2], "segment id 2 is out of range"),
        (tf.compat.v1.sparse_to_dense, [[1, 1], [3], np.int32(1)], "entry 1 is out of order"),
        (tf.compat.v1.sparse_to_dense, [[3], [3], np.int32(1)], "index 3 is out of range"),
        (
            lambda *x: raw.SparseReshape(input_indices=x[0], input_shape=x[1], new_shape=[4]),
            [[[0]], [3]],
            "cannot reshape",
        ),
    ],
)
def test_invalid_inputs_raise_descriptive_errors(function, inputs, message):
    assert_refused(function, *map(np.asarray, inputs), match=message)


@covers("RaggedTensorToTensor")
@pytest.mark.parametrize("shape", [None, [None, 2, None], [6, 5, 2], [2, None, None]])
@pytest.mark.parametrize("rows", [[0, 0, 0, 2, 3, 3], []])
def test_ragged_rows_are_padded_and_truncated(rng, rows, shape):
    def build_graph(values, rows):
        by_rows = tf.RaggedTensor.from_value_rowids(values, rows, 5, validate=False)
        by_splits = tf.RaggedTensor.from_row_splits(values, by_rows.row_splits, validate=False)
        return by_rows.to_tensor(shape=shape), by_splits.to_tensor(-1.0, shape=shape)

    compare_with_tensorflow(
        build_graph, sample_array(rng, (len(rows), 2)), np.int64(rows), shapes=("static", "dynamic")
    )
