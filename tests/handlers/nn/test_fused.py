import numpy as np
import pytest
from tensorflow.python.framework import op_def_library, op_def_registry

from tests.handlers.windows import Window
from tests.reference import (
    assert_refused,
    choose_one,
    compare_with_tensorflow,
    covers,
    repeat_with_seeds,
    sample_array,
    tf,
)

ACTIVATIONS = {
    "Relu": tf.nn.relu,
    "Relu6": tf.nn.relu6,
    "Elu": tf.nn.elu,
    "LeakyRelu": lambda x: tf.nn.leaky_relu(x, 0.3),
    "Tanh": tf.tanh,
    "Sigmoid": tf.sigmoid,
    "Softplus": tf.nn.softplus,
    "GeluExact": tf.nn.gelu,
    "GeluApproximate": lambda x: tf.nn.gelu(x, approximate=True),
}


def add_fused_op(op, args, **arguments):
    """Add `op`, which has no Python wrapper. An attribute value of None selects the default."""
    defaults = {attr.name: None for attr in op_def_registry.get(op).attr if attr.HasField("default_value")}
    defaults.pop("num_host_args", None)
    arguments |= {"args": list(map(tf.constant, args)), "leakyrelu_alpha": 0.3}
    arguments |= {"host_args": [], "num_args": len(args)} if op == "_FusedConv2D" else {}
    return op_def_library.apply_op(op, "fused", **defaults | arguments)


@covers("_FusedConv2D")
@pytest.mark.parametrize(
    "ops", [["BiasAdd"], ["BiasAdd", "Relu6"], ["FusedBatchNorm"], ["FusedBatchNorm", "LeakyRelu"]]
)
def test_fused_convolution(rng, ops):
    window = Window.sample(rng)
    x, filter = sample_array(rng, (2, *window.input_sizes, 3)), sample_array(rng, (*window.kernel_sizes, 3, 4))
    args = np.abs(sample_array(rng, (1 if "BiasAdd" in ops else 4, 4)))
    compare_with_tensorflow(
        lambda x: add_fused_op(
            "_FusedConv2D", args, input=x, filter=filter, fused_ops=ops, **window.build_attributes()
        ),
        x,
    )


@covers("_FusedDepthwiseConv2dNative")
def test_fused_depthwise_convolution(rng):
    attrs = {"filter": sample_array(rng, (3, 3, 4, 1)), "strides": [1, 2, 2, 1], "padding": "SAME"}
    bias = sample_array(rng, 4)
    compare_with_tensorflow(
        lambda x: add_fused_op("_FusedDepthwiseConv2dNative", [bias], input=x, fused_ops=["BiasAdd", "Relu"], **attrs),
        sample_array(rng, (1, 5, 6, 4)),
        equivalent=lambda x: tf.nn.relu(tf.raw_ops.DepthwiseConv2dNative(input=x, **attrs) + bias),
    )


@covers("_FusedMatMul")
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_fused_matmul(rng, activation):
    weights, bias, residual = sample_array(rng, (5, 4)), sample_array(rng, 5), sample_array(rng, (3, 5))
    ops = ["BiasAdd", "Add", activation]
    compare_with_tensorflow(
        lambda x: add_fused_op("_FusedMatMul", [bias, residual], a=x, b=weights, transpose_b=True, fused_ops=ops),
        sample_array(rng, (3, 4)),
        equivalent=lambda x: ACTIVATIONS[activation](x @ weights.T + bias + residual),
    )


def test_error_names_unknown_fused_op(rng):
    assert_refused(
        lambda x: add_fused_op("_FusedMatMul", [], a=x, b=x, fused_ops=["Odd"]),
        sample_array(rng, (2, 2)),
        match="'Odd'",
    )


@covers("FusedPadConv2D", "FusedResizeAndPadConv2D")
@pytest.mark.parametrize("op", ["FusedPadConv2D", "FusedResizeAndPadConv2D"])
@repeat_with_seeds(4)
def test_fused_mirror_pad_convolution(rng, op):
    window = Window.sample(rng, allow_explicit=False)
    attrs = window.build_attributes() | {
        "mode": choose_one(rng, "REFLECT", "SYMMETRIC"),
        "filter": sample_array(rng, (*window.kernel_sizes, 3, 4)),
    }
    if "Resize" in op:
        attrs |= {"size": [9, 4], "resize_align_corners": choose_one(rng, False, True)}
    paddings = [[0, 0], *window.explicit_paddings, [0, 0]]
    # Use a batch of 1, because TensorFlow's kernel reads stale rows for subsequent images.
    compare_with_tensorflow(
        lambda x: getattr(tf.raw_ops, op)(input=x, paddings=paddings, **attrs), sample_array(rng, (1, 5, 6, 3))
    )
