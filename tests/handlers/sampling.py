"""Random shapes and tensors for the tests of array ops."""

import numpy as np

from tests.reference import choose_one, compare_with_tensorflow, sample_array, tf

raw = tf.raw_ops
FLOAT_DTYPES = (np.float32, np.float32, np.float64, np.float16, tf.bfloat16.as_numpy_dtype)
REAL_DTYPES = (*FLOAT_DTYPES, np.int32, np.int64, np.uint8, np.int8)
NUMERIC_DTYPES = (*REAL_DTYPES, np.complex64)
ALL_DTYPES = (np.float32, np.float32, np.int32, np.int32, np.int64, np.uint8, np.float16, np.complex64, bool, object)


def sample_shape(rng, min_rank=0, max_rank=4, allow_empty=True):
    """Return a random shape. With `allow_empty`, 15% of non-scalar shapes have a dimension of size 0."""
    shape = rng.integers(1, 6, rng.integers(min_rank, max_rank + 1))
    if allow_empty and shape.size and rng.random() < 0.15:
        shape[rng.integers(shape.size)] = 0
    return shape.tolist()


def sample_tensor(rng, shape, dtypes=ALL_DTYPES):
    dtype = choose_one(rng, *dtypes)
    if dtype is object:
        return np.array([b"%d" % n for n in rng.integers(0, 9, shape).flat], object).reshape(shape)
    return sample_array(rng, shape, dtype)


def sample_tensor_like(rng, x, shape):
    """Return a random tensor of `shape` with the dtype of `x`."""
    return sample_tensor(rng, shape, [object if x.dtype == object else x.dtype])


def sample_axis(rng, rank):
    return int(rng.integers(-rank, rank))


def sample_axes(rng, rank):
    """Return distinct axes in random order, each as a non-negative or a negative index."""
    return [int(axis) - rank * int(rng.integers(2)) for axis in rng.permutation(rank)[: rng.integers(rank + 1)]]


def sample_index_dtype(rng):
    return choose_one(rng, np.int32, np.int64)


def compare_with_parameters(function, data, parameters, **options):
    """Compare `function(*data, *parameters)` with TensorFlow, with `parameters` both as constants and as inputs."""

    def build_both_variants(*inputs):
        return function(*inputs), function(*inputs[: len(data)], *map(tf.constant, parameters))

    compare_with_tensorflow(build_both_variants, *data, *map(np.asarray, parameters), **options)
