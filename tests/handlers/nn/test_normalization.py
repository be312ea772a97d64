import numpy as np
import pytest

from tests.handlers.windows import FLOAT_DTYPES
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


def sample_shape(rng, rank):
    return rng.integers(2, 6, rank).tolist()


@covers("BiasAdd", "BiasAddGrad")
@pytest.mark.parametrize("data_format", ["NHWC", "NCHW"])
@pytest.mark.parametrize("rank", [2, 3, 4, 5])
def test_bias_add_and_gradient(rng, data_format, rank):
    rank = max(rank, 3) if data_format == "NCHW" else rank
    x = sample_array(rng, sample_shape(rng, rank), choose_one(rng, np.float32, np.float64, np.int32))
    bias = sample_array(rng, x.shape[1 if data_format == "NCHW" else -1], x.dtype)

    def build_graph(x, bias):
        gradient = tf.raw_ops.BiasAddGrad(out_backprop=x, data_format=data_format)
        return tf.raw_ops.BiasAdd(value=x, bias=bias, data_format=data_format), gradient

    compare_with_tensorflow(build_graph, x, bias)


@covers("BiasAddV1")
def test_bias_add_v1(rng):
    compare_with_tensorflow(
        lambda x, bias: tf.raw_ops.BiasAddV1(value=x, bias=bias), sample_array(rng, (2, 3, 4)), sample_array(rng, 4)
    )


@covers("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3")
@pytest.mark.parametrize("op", ["FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3"])
@pytest.mark.parametrize("is_training", [False, True])
@repeat_with_seeds(4)
def test_batch_norm(rng, op, is_training):
    data_format = choose_one(rng, "NHWC", "NCHW", *["NDHWC", "NCDHW"] * op.endswith("V3"))
    x = sample_array(
        rng, sample_shape(rng, len(data_format)), choose_one(rng, np.float32, np.float16 if "V" in op else np.float32)
    )
    scale, offset, mean, deviation = sample_array(rng, (4, x.shape[data_format.index("C")]))
    factor = choose_one(rng, 1.0, 0.3)
    statistics_slice = slice(0 if is_training and factor == 1 else None)
    inputs = {
        "scale": scale,
        "offset": offset,
        "mean": mean[statistics_slice],
        "variance": deviation[statistics_slice] ** 2,
    }
    attrs = {"epsilon": choose_one(rng, 1e-3, 1e-9), "exponential_avg_factor": factor, "data_format": data_format}
    defined_output_count = 5 if is_training else 3

    def build_graph(x):
        outputs = getattr(tf.raw_ops, op)(x=x, is_training=is_training, **inputs, **attrs)[:defined_output_count]
        # Grappler's remapper drops the statistics outputs unless a node consumes them.
        return [tf.identity(output) for output in outputs]

    compare_with_tensorflow(build_graph, x)


@covers("BatchNormWithGlobalNormalization")
@pytest.mark.parametrize("is_scaled", [False, True])
def test_global_batch_norm(rng, is_scaled):
    x, (mean, deviation, beta, gamma) = sample_array(rng, (2, 3, 4, 5)), sample_array(rng, (4, 5))
    # TensorFlow cannot create this deprecated op, so change the type of a node with the same inputs.
    graph_def, outputs = trace_graph(lambda x: tf.raw_ops.IdentityN(input=[x, mean, deviation**2, beta, gamma])[0], x)
    node = graph_def.node[-1]
    node.op = "BatchNormWithGlobalNormalization"
    node.attr["T"].type, node.attr["variance_epsilon"].f, node.attr["scale_after_normalization"].b = 1, 0.01, is_scaled
    graph_def.versions.producer = 8
    compared_ops.add(node.op)
    assert_outputs_match(graph_def, {"x0:0": x}, outputs, run_tensorflow(graph_def, {"x0:0": x}, outputs))


@covers("LRN")
@repeat_with_seeds(10)
def test_local_response_norm(rng):
    attrs = {
        "depth_radius": choose_one(rng, 0, 2, 5, 12),
        "bias": 2.0,
        "alpha": 0.3,
        "beta": choose_one(rng, 0.5, 0.75, 1.0, 0.6),
    }
    compare_with_tensorflow(
        lambda x: tf.raw_ops.LRN(input=x, **attrs), sample_array(rng, (2, 3, 4, choose_one(rng, 1, 7, 32)))
    )


@covers("Softmax", "LogSoftmax")
@pytest.mark.parametrize("op", ["Softmax", "LogSoftmax"])
@repeat_with_seeds(8)
def test_softmax(rng, op):
    shape = (*choose_one(rng, (), (3,), (2, 3), (0,), (700,)), choose_one(rng, 1, 2, 10, 100))
    compare_with_tensorflow(
        lambda x: getattr(tf.raw_ops, op)(logits=x), sample_array(rng, shape, choose_one(rng, *FLOAT_DTYPES))
    )


@pytest.mark.parametrize("op", ["Softmax", "LogSoftmax"])
def test_softmax_of_extreme_values(op):
    x = np.float32([[1000, -1000, 999], [-np.inf] * 3, [-np.inf, 0, 1], [np.inf, 0, 1], [np.nan, 0, 1]])
    compare_with_tensorflow(lambda x: getattr(tf.raw_ops, op)(logits=x), x)


@covers("SoftmaxCrossEntropyWithLogits")
@pytest.mark.parametrize("shapes", [[(4, 5), (4, 5)], [(4, 5), (1, 5)], [(4, 1), (4, 5)]])
def test_cross_entropy(rng, shapes):
    op = tf.raw_ops.SoftmaxCrossEntropyWithLogits
    compare_with_tensorflow(
        lambda x, y: tuple(op(features=x, labels=y)), *[sample_array(rng, shape) for shape in shapes]
    )


@covers("SparseSoftmaxCrossEntropyWithLogits")
@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_sparse_cross_entropy(rng, dtype):
    def build_graph(x, y):
        return tuple(tf.raw_ops.SparseSoftmaxCrossEntropyWithLogits(features=x, labels=y))

    x = sample_array(rng, (3, 5))
    x[0, 1] = -np.inf
    compare_with_tensorflow(build_graph, x, np.array([4, 0, 2], dtype))
    assert_refused(lambda x, y: build_graph(x, y)[1], x, np.array([5, 0, 2], dtype), match="5")
