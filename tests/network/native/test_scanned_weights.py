"""A loop over a constant stack of weights uses another slice in each iteration."""

import pytest

from tests.reference import compare_with_tensorflow, sample_array, tf


@pytest.mark.parametrize(
    ("multiply", "input_shape", "weight_shape"),
    [(tf.matmul, (24, 32), (32, 32)), (lambda x, w: tf.nn.conv2d(x, w, 1, "SAME"), (1, 24, 24, 32), (3, 3, 32, 32))],
    ids=["matmul", "convolution"],
)
def test_each_iteration_uses_its_own_weights(rng, multiply, input_shape, weight_shape):
    weights = sample_array(rng, (3, *weight_shape))
    compare_with_tensorflow(
        lambda x: tf.foldl(multiply, tf.constant(weights), x), sample_array(rng, input_shape), shapes=["static"]
    )
