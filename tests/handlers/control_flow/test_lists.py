"""TensorArray and TensorList."""

import numpy as np
import pytest

from tests.importer.building import add_placeholder, assert_runs_match_tensorflow, build_graph
from tests.importer.control_flow_versions import both_control_flow_versions, use_control_flow_version
from tests.reference import (
    assert_refused,
    choose_one,
    compare_with_tensorflow,
    covers,
    repeat_with_seeds,
    sample_array,
    tf,
)
from tfparser.network.graph.tensor_info import TensorInfo
from tfparser.network.graph.tensor_list import TensorList

raw = tf.raw_ops


@covers(
    *("TensorArrayV3", "TensorArrayWriteV3", "TensorArrayReadV3", "TensorArrayScatterV3", "TensorArrayGatherV3"),
    *("TensorArraySizeV3", "TensorListReserve", "TensorListFromTensor", "TensorListSetItem", "TensorListGetItem"),
    *("TensorListGather", "TensorListStack", "TensorListLength", "TensorListScatterIntoExistingList"),
)
@both_control_flow_versions
@repeat_with_seeds(3)
def test_items_are_written_and_read(rng, control_flow_version):
    x = sample_array(rng, [3, *rng.integers(1, 4, rng.integers(3))], choose_one(rng, "float32", "int32", "bool"))
    order, is_dynamic_size = rng.permutation(5).astype(np.int32), choose_one(rng, False, True)

    def build_graph(x, order):
        rows = tf.TensorArray(x.dtype, 3, clear_after_read=False).unstack(x)
        items = tf.TensorArray(x.dtype, 6, dynamic_size=is_dynamic_size, clear_after_read=False, element_shape=shape)
        items = (
            items.scatter(order[:3], x).write(order[3], rows.read(2)).write(7 if is_dynamic_size else 5, rows.read(0))
        )
        return [
            items.stack(),
            items.gather(order),
            items.read(order[4]),
            items.size(),
            tf.TensorArray(x.dtype, order[0] + 1, dynamic_size=True).size(),
            rows.stack(),
            rows.gather([2, 0]),
        ]

    shape = x.shape[1:]
    with use_control_flow_version(control_flow_version):
        compare_with_tensorflow(build_graph, x, order)


@covers("TensorArraySplitV3", "TensorArrayConcatV3", "TensorArrayCloseV3", "TensorListSplit", "TensorListConcatV2")
@both_control_flow_versions
def test_tensor_array_split_and_concat(rng, control_flow_version):
    def build_graph(x, lengths):
        tensor_array = tf.TensorArray(x.dtype, 3, infer_shape=False, clear_after_read=False).split(x, lengths)
        results = tensor_array.concat(), tensor_array.read(2)
        with tf.control_dependencies(results), tf.control_dependencies([tensor_array.close()]):
            return tf.identity_n(results)

    with use_control_flow_version(control_flow_version):
        compare_with_tensorflow(build_graph, sample_array(rng, (5, 2)), np.int64([2, 0, 3]))


@covers("EmptyTensorList", "TensorListPushBack", "TensorListPopBack", "TensorListResize")
def test_tensor_list_is_immutable(rng):
    def build_graph(x):
        def stack_list(items):
            return raw.TensorListStack(input_handle=items, element_shape=-1, element_dtype=x.dtype)

        empty_list = raw.EmptyTensorList(element_shape=[-1], max_num_elements=-1, element_dtype=x.dtype)
        one = raw.TensorListPushBack(input_handle=empty_list, tensor=x)
        two, other = (raw.TensorListPushBack(input_handle=one, tensor=x * k) for k in (2, 3))
        changed = raw.TensorListSetItem(input_handle=two, index=0, item=-x)
        rest, last = raw.TensorListPopBack(input_handle=changed, element_shape=-1, element_dtype=x.dtype)
        longer = raw.TensorListResize(input_handle=two, size=4)
        return [last, *map(stack_list, (changed, other, two, one, rest, longer))]

    compare_with_tensorflow(build_graph, sample_array(rng, (2,)))


@both_control_flow_versions
def test_loop_writes_items_of_different_shapes(control_flow_version):
    with build_graph(control_flow_version) as graph:
        x = add_placeholder("x")
        items = tf.TensorArray(tf.float32, 0, dynamic_size=True, infer_shape=False)
        _, items = tf.while_loop(lambda i, _: i < tf.size(x), lambda i, a: (i + 1, a.write(i, x[i:])), [0, items])
        y = items.concat()
    assert_runs_match_tensorflow(graph, [y.name], {"x:0": [1, 2, 3]}, {"x:0": [4]})


@both_control_flow_versions
def test_invalid_inputs_raise_descriptive_errors(control_flow_version):
    def create_array(x):
        return tf.TensorArray(tf.float32, 2, infer_shape=False).write(0, x)

    with use_control_flow_version(control_flow_version):
        assert_refused(
            lambda x, i: create_array(x).read(i), np.float32([1]), np.int32(2), match="index 2 is out of range"
        )
        assert_refused(lambda x: create_array(x).write(1, x[1:]).stack(), np.float32([1, 2]), match="must agree")
        assert_refused(lambda n: tf.TensorArray(tf.float32, n).stack(), np.int32(0), match="no item")
        assert_refused(lambda n: tf.TensorArray(tf.float32, n).read(0), np.int32(2**31 - 1), match="limit")


@pytest.mark.parametrize("indices", [range(1000), [0] * 1000])
def test_write_neither_copies_items_nor_retains_old_versions(indices):
    first = items = TensorList(TensorInfo((), np.int64), 1000, False, {})
    copied_count = 0
    for iteration, index in enumerate(indices):
        previous_items = items.items
        items = items.with_items({index: np.array(iteration)}, 1000)
        copied_count += len(previous_items) * (items.items is not previous_items)
    assert copied_count <= 1000
    version_count, version = 0, first
    while version := version._next_version:
        version_count += 1
    assert version_count <= len(items.items) + 1
    assert first.items == {}
    assert items.items[indices[-1]] == 999
