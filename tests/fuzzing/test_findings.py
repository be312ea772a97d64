"""Minimal regression tests for the fuzzer's findings."""

import numpy as np
import pytest

import tfparser
from tests.reference import BACKENDS, compare_with_tensorflow, sample_array, tf
from tfparser.network.layers.control_flow.structured import If
from tfparser.network.layers.subgraph import SubgraphBuilder
from tfparser.network.layers.tensor.indexing import Gather
from tfparser.network.layers.tensor.scatter import SegmentReduce
from tfparser.network.layers.tensor.slicing import StridedSlice

all_backends = pytest.mark.parametrize("backend", BACKENDS)


@all_backends
def test_incompatible_constants_after_an_unranked_input_raise_an_error(backend):
    builder = tfparser.Builder()
    network = builder.build([builder.plus(builder.plus(builder.input("x", None), np.arange(4)), np.ones((3, 5)))])
    with pytest.raises(tfparser.Error, match="do not broadcast"):
        tfparser.Model(network, backend)(1)


@all_backends
def test_empty_result_with_a_huge_axis_exceeds_the_limit(backend):
    builder = tfparser.Builder()
    network = builder.build([builder.add(SegmentReduce("mean", True), builder.input("x", (1, 0)), [0], 1 << 40)])
    with pytest.raises(tfparser.LimitError):
        tfparser.Model(network, backend)(np.ones((1, 0)))


@all_backends
def test_an_error_inside_a_branch_is_not_its_own_cause(backend):
    builder, branch_builder = tfparser.Builder(), SubgraphBuilder()
    index = builder.input("index", (), np.int32)
    branch = branch_builder.build_closure([branch_builder.add(Gather(0), [1.0], branch_builder.capture(index))])
    model = tfparser.Model(builder.build(If.add(builder, builder.apply("less", index, 0), [branch, branch])), backend)
    with pytest.raises(tfparser.Error, match="Gather") as raised:
        model(5)
    assert raised.value.__cause__ is not raised.value


def test_slice_bounds_with_a_huge_declared_size_are_refused():
    builder = tfparser.Builder()
    bounds = builder.input("bounds", ((1 << 31) - 1,), np.int64)
    with pytest.raises(tfparser.Error, match="too many"):
        builder.add(StridedSlice(), builder.input("x", None), bounds, bounds, bounds)


@pytest.mark.parametrize("dtype", [np.float32, np.complex64])
@pytest.mark.parametrize("value", [np.inf, np.nan])
def test_singular_values_of_a_matrix_that_is_not_finite(rng, dtype, value):
    x = sample_array(rng, (2, 5, 3), dtype)
    x[0, 3, 0] = value
    compare_with_tensorflow(
        lambda x: [tf.linalg.svd(x, compute_uv=False), *map(tf.abs, tf.linalg.svd(x))], x, shapes=["static"]
    )
