import numpy as np
import pytest

from tests.handlers.sampling import (
    REAL_DTYPES,
    compare_with_parameters,
    raw,
    sample_axis,
    sample_index_dtype,
    sample_shape,
    sample_tensor,
    sample_tensor_like,
)
from tests.op_coverage import compared_ops
from tests.reference import (
    assert_outputs_match,
    assert_refused,
    choose_one,
    compare_with_tensorflow,
    covers,
    repeat_with_seeds,
    run_tensorflow,
    sample_array,
    tf,
    trace_graph,
)

COMMON_DTYPES = (np.float32, np.float64, np.int32, np.int64)


def sample_coordinates(rng, shape):
    depth = rng.integers(1, len(shape) + 1)
    return rng.integers(shape[:depth], size=(*sample_shape(rng, 1, 2), depth)).astype(sample_index_dtype(rng))


@covers("Gather", "GatherV2")
@repeat_with_seeds(10)
def test_gather(rng):
    x = sample_tensor(rng, sample_shape(rng, 1, allow_empty=False))
    axis = sample_axis(rng, x.ndim)
    batch_rank = int(rng.integers(axis % x.ndim + 1))
    indices = rng.integers(x.shape[axis], size=(*x.shape[:batch_rank], *sample_shape(rng, 0, 2))).astype(
        sample_index_dtype(rng)
    )
    batch_dims = choose_one(rng, batch_rank, batch_rank - indices.ndim) if batch_rank < indices.ndim else batch_rank

    def build_graph(x, indices, axis):
        gathered = raw.GatherV2(params=x, indices=indices, axis=axis, batch_dims=batch_dims)
        return gathered, raw.Gather(params=x, indices=indices % row_count)

    row_count = len(x)
    compare_with_parameters(build_graph, [x], [indices, np.int32(axis)])


@pytest.mark.parametrize("indices", [[4, 2, 0], [[0, 1], [2, 3]], [0, 1, 3], [2, 2]])
def test_gather_of_strided_and_irregular_constant_indices(rng, indices):
    compare_with_tensorflow(lambda x: tf.gather(x, indices, axis=1), sample_array(rng, (2, 5, 3)), shapes=["static"])


@covers("GatherNd")
@repeat_with_seeds(4)
def test_gather_nd(rng):
    x = sample_tensor(rng, sample_shape(rng, 1, allow_empty=False))
    indices = sample_coordinates(rng, x.shape)
    compare_with_tensorflow(lambda x, i: (tf.gather_nd(x, i), tf.gather_nd(x, i[..., :0])), x, indices)
    compare_with_tensorflow(
        lambda x, i: raw.GatherNd(params=x, indices=i, bad_indices_policy="IGNORE"), x, indices * 2 - 1
    )


@covers("OneHot")
@repeat_with_seeds(4)
def test_one_hot(rng):
    indices = sample_array(rng, sample_shape(rng, 0, 3), choose_one(rng, np.uint8, np.int32, np.int64))
    on = sample_tensor(rng, [])
    axis = int(rng.integers(-1, indices.ndim + 1))

    def build_graph(indices, depth, on, off):
        return raw.OneHot(indices=indices, depth=depth, on_value=on, off_value=off, axis=axis)

    compare_with_parameters(build_graph, [indices], [np.int32(rng.integers(8)), on, sample_tensor_like(rng, on, [])])


@covers("Where")
@repeat_with_seeds(4)
def test_where(rng):
    compare_with_tensorflow(
        lambda x: raw.Where(condition=x), sample_tensor(rng, sample_shape(rng, 1), [bool, bool, np.int32, np.float32])
    )


SCATTER_OPS = ["TensorScatterUpdate", "TensorScatterAdd", "TensorScatterSub", "TensorScatterMax", "TensorScatterMin"]


@covers("ScatterNd", "ScatterNdNonAliasingAdd", *SCATTER_OPS)
@repeat_with_seeds(5)
def test_scatter(rng):
    x = sample_tensor(rng, sample_shape(rng, 1, allow_empty=False), COMMON_DTYPES)
    policy = choose_one(rng, "", "", "IGNORE")
    indices = sample_coordinates(rng, x.shape)

    def build_graph(x, indices, updates):
        op_arguments = {"indices": indices, "updates": updates, "bad_indices_policy": policy}
        onto_zeros = raw.ScatterNd(shape=tf.shape(x, indices.dtype), **op_arguments)
        return (
            onto_zeros,
            raw.ScatterNdNonAliasingAdd(input=x + 1, **op_arguments),
            [getattr(raw, op)(tensor=x, **op_arguments) for op in SCATTER_OPS],
        )

    updates = sample_tensor_like(rng, x, indices.shape[:-1] + x.shape[indices.shape[-1] :])
    compare_with_tensorflow(build_graph, x, indices - bool(policy), updates)


@covers("DynamicPartition", "DynamicStitch", "ParallelDynamicStitch")
@repeat_with_seeds(4)
def test_partition_and_stitch(rng):
    x, partition_count = sample_tensor(rng, sample_shape(rng, 1)), int(rng.integers(1, 4))
    labels = rng.integers(partition_count, size=x.shape[: rng.integers(x.ndim + 1)]).astype(np.int32)

    def build_graph(x, labels, indices):
        parts, index_parts = (tf.dynamic_partition(data, labels, partition_count) for data in (x, indices))
        return parts, tf.dynamic_stitch(index_parts, parts), raw.ParallelDynamicStitch(indices=index_parts, data=parts)

    compare_with_tensorflow(build_graph, x, labels, rng.permutation(labels.size).astype(np.int32).reshape(labels.shape))


def test_stitch_uses_last_duplicate_index(rng):
    compare_with_tensorflow(
        lambda x, y: tf.dynamic_stitch([[0, 1, 2], 1], [x, y]), sample_array(rng, (3, 2)), sample_array(rng, 2)
    )


@covers("Unique", "UniqueWithCounts", "ListDiff")
@repeat_with_seeds(5)
def test_unique_and_difference(rng):
    x, dtype = sample_tensor(rng, [rng.integers(12)], [np.int32, np.int64, np.float32, object]), sample_index_dtype(rng)

    def build_graph(x, y):
        return tf.unique(x, dtype), tf.unique_with_counts(x, dtype), raw.ListDiff(x=x, y=y, out_idx=dtype)

    compare_with_tensorflow(build_graph, np.concatenate([x, x[::2]]), x[1::3])


def test_unique_distinguishes_nans_but_not_signed_zeros():
    compare_with_tensorflow(tf.unique_with_counts, np.float32([0, np.nan, -0.0, 1, np.nan]))


@covers("UniqueV2", "UniqueWithCountsV2")
@repeat_with_seeds(3)
def test_unique_slices(rng):
    x = rng.integers(2, size=sample_shape(rng, 1, 3, allow_empty=False)).astype(choose_one(rng, np.int32, np.float32))
    axis = np.array([sample_axis(rng, x.ndim)] if x.ndim > 1 else [], np.int64)
    compare_with_parameters(
        lambda x, axis: (raw.UniqueV2(x=x, axis=axis), raw.UniqueWithCountsV2(x=x, axis=axis)), [x], [axis]
    )


@covers("TopKV2", "NthElement")
@repeat_with_seeds(6)
def test_top_k(rng):
    x = sample_tensor(rng, [*sample_shape(rng, 0, 2), choose_one(rng, 1, 7, 300, 300)], REAL_DTYPES)
    reverse, dtype = choose_one(rng, False, True), sample_index_dtype(rng)

    def build_graph(x, k):
        return raw.TopKV2(input=x, k=k, index_type=dtype), raw.NthElement(input=x, n=k // 2, reverse=reverse)

    compare_with_parameters(build_graph, [x], [np.int32(rng.integers(min(x.shape[-1], 20) + 1))])


@pytest.mark.parametrize("k", [0, 1, 2, 5, 6, 39, 40])
@pytest.mark.parametrize("dtype", [np.float32, np.int32])
def test_unsorted_top_k_matches_tensorflow_order(rng, k, dtype):
    compare_with_tensorflow(lambda x: tf.math.top_k(x, k, sorted=False), sample_array(rng, (2, 3, 40), dtype))


@covers("TopK")
def test_top_k_with_k_attribute(rng):
    """TensorFlow cannot create the deprecated TopK op, so a TopKV2 node is edited into one."""
    x = sample_array(rng, (3, 5))
    graph_def, outputs = trace_graph(lambda x: tf.math.top_k(x, 2), x)
    expected = run_tensorflow(graph_def, {"x0:0": x}, outputs)
    node = graph_def.node[-1]
    node.op, node.attr["k"].i = "TopK", 2
    del node.input[1]
    compared_ops.add(node.op)
    assert_outputs_match(graph_def, {"x0:0": x}, outputs, expected)


@covers("InTopK", "InTopKV2")
def test_in_top_k(rng):
    scores, targets = sample_array(rng, (40, 5), np.int8).astype(np.float32), rng.integers(-1, 6, 40)
    scores[0, 1], scores[1, 2] = np.nan, np.inf
    compare_with_tensorflow(
        lambda x, t: (tf.math.in_top_k(t, x, 2), raw.InTopK(predictions=x, targets=t, k=3)), scores, targets
    )


@covers("Bucketize", "LowerBound", "UpperBound")
@pytest.mark.parametrize("dtype", COMMON_DTYPES)
def test_bucketize_and_search_sorted(rng, dtype):
    def build_graph(rows, x):
        return raw.Bucketize(input=x, boundaries=[-3, 0, 0, 2.5]), [tf.searchsorted(rows, x, side) for side in sides]

    sides, x = ("left", "right"), sample_array(rng, (3, 9), np.int8).astype(dtype)
    x[0, 0] = np.nan if x.dtype.kind == "f" else 0
    compare_with_tensorflow(build_graph, np.sort(sample_array(rng, (3, 6), np.int8)).astype(dtype), x)


@covers("Bincount", "DenseBincount")
@repeat_with_seeds(4)
def test_bincount(rng):
    values, binary_output = rng.integers(9, size=sample_shape(rng, 1, 2)).astype(np.int32), choose_one(rng, False, True)
    weights = sample_tensor(rng, choose_one(rng, values.shape, [0]), COMMON_DTYPES)

    def build_graph(values, weights, size):
        dense = raw.DenseBincount(input=values, size=size, weights=weights, binary_output=binary_output)
        return dense, raw.Bincount(arr=values, size=size, weights=weights)

    compare_with_parameters(build_graph, [values, weights], [np.int32(rng.integers(12))])


@covers("HistogramFixedWidth")
@pytest.mark.parametrize("dtype", COMMON_DTYPES)
def test_histogram(rng, dtype):
    values = (sample_array(rng, (9, 20)) * 40).round().astype(dtype) / np.array(10 if "f" in np.dtype(dtype).str else 1)
    parameters = [np.array([-3, 4], dtype), np.int32(rng.integers(1, 15))]
    compare_with_parameters(tf.histogram_fixed_width, [values.astype(dtype)], parameters)


VECTOR = np.zeros(3, np.float32)


@pytest.mark.parametrize(
    ("function", "inputs", "message"),
    [
        (tf.gather, [VECTOR, [0, -1]], "index -1 is out of range"),
        (lambda x: tf.gather(x, 3), [VECTOR], "index 3 is out of range"),
        (tf.gather_nd, [VECTOR, [[3]]], "index 3 is out of range"),
        (tf.gather_nd, [VECTOR, [[0, 0]]], "2 coordinates is too long"),
        (tf.tensor_scatter_nd_update, [VECTOR, [[-1]], VECTOR[:1]], "index -1 is out of range"),
        (tf.tensor_scatter_nd_add, [VECTOR, [[0], [1]], VECTOR[:1]], "the updates must agree"),
        (tf.one_hot, [[0], np.int32(-1)], "must not be negative"),
        (lambda x, p: tf.dynamic_partition(x, p, 2), [VECTOR, np.int32([0, 1, 2])], "partition 2 is out of range"),
        (lambda i, x: tf.dynamic_stitch([i], [x]), [np.int32([2**31 - 1]), np.zeros((1, 99))], "exceeds the limit"),
        (tf.math.top_k, [VECTOR, np.int32(4)], "k must be at most the row length 3, but is 4"),
        (tf.unique, [VECTOR[None]], "must have rank 1"),
        (lambda x: raw.Bincount(arr=x, size=3, weights=[]), [np.int32([-1])], "must not be negative"),
        (tf.histogram_fixed_width, [VECTOR, VECTOR[:2]], r"value_range\[0\] must be less than value_range\[1\]"),
    ],
)
def test_invalid_inputs_raise_descriptive_errors(function, inputs, message):
    assert_refused(function, *map(np.asarray, inputs), match=message)
