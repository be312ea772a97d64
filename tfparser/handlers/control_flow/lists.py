"""TensorList and TensorArray ops, which both convert to the list layers.

A TensorArray is mutable, so it becomes a local variable that holds a list. Its `flow` tensor only orders the accesses.
"""

import numpy as np

from ...importer.registry import handles
from ...importer.scope import Scope, get_handle
from ...network.graph.dtypes import DType
from ...network.graph.ir import Slot
from ...network.graph.tensor_info import Shape
from ...network.graph.tensor_list import ListInfo
from ...network.layers.builder import Builder
from ...network.layers.control_flow.assertions import EnsureShape
from ...network.layers.control_flow.lists import (
    ListConcat,
    ListCreate,
    ListFromTensor,
    ListLength,
    ListRead,
    ListResize,
    ListSplit,
    ListStack,
    ListWrite,
)
from ...network.support.errors import Error


def _encode_element_shape(shape: Shape | None) -> np.ndarray:
    return np.array(-1 if shape is None else [-1 if size is None else size for size in shape], np.int64)


def _check_element_dtype(tensor_list: Slot, dtype: DType) -> Slot:
    if isinstance(tensor_list.info, ListInfo) and tensor_list.info.item.dtype != dtype:
        raise Error(f"the list's element dtype must be {dtype}, but is {tensor_list.info.item.dtype}")
    return tensor_list


def _ensure_scalar(builder: Builder, index: Slot) -> Slot:
    return builder.add(EnsureShape(()), index)


def _ensure_vector(builder: Builder, indices: Slot) -> Slot:
    return builder.add(EnsureShape((None,)), indices)


@handles("TensorListReserve")
def parse_tensor_list_reserve(
    builder: Builder, element_shape: Slot, num_elements: Slot, *, element_dtype: DType
) -> Slot:
    return builder.add(ListCreate(element_dtype), num_elements, element_shape)


@handles("EmptyTensorList")
def parse_empty_tensor_list(
    builder: Builder, element_shape: Slot, max_num_elements: Slot, *, element_dtype: DType
) -> Slot:
    return builder.add(ListCreate(element_dtype), 0, element_shape)


@handles("TensorListFromTensor")
def parse_tensor_list_from_tensor(builder: Builder, tensor: Slot, element_shape: Slot) -> Slot:
    return builder.add(ListFromTensor(), tensor, element_shape)


@handles("TensorListSetItem")
def parse_tensor_list_set_item(
    builder: Builder, tensor_list: Slot, index: Slot, item: Slot, *, resize_if_index_out_of_bounds: bool = False
) -> Slot:
    return builder.add(ListWrite(resize_if_index_out_of_bounds), tensor_list, _ensure_scalar(builder, index), item)


@handles("TensorListPushBack")
def parse_tensor_list_push_back(builder: Builder, tensor_list: Slot, item: Slot) -> Slot:
    return builder.add(ListWrite(dynamic_size=True), tensor_list, builder.add(ListLength(), tensor_list), item)


@handles("TensorListPopBack", outputs=("output_handle", "tensor"))
def parse_tensor_list_pop_back(
    builder: Builder, tensor_list: Slot, element_shape: Slot, *, element_dtype: DType
) -> list[Slot]:
    last_index = builder.minus(builder.add(ListLength(), _check_element_dtype(tensor_list, element_dtype)), 1)
    return [
        builder.add(ListResize(), tensor_list, last_index),
        builder.add(ListRead(), tensor_list, last_index, element_shape),
    ]


@handles("TensorListScatterIntoExistingList")
def parse_tensor_list_scatter_into_existing_list(
    builder: Builder, tensor_list: Slot, tensor: Slot, indices: Slot
) -> Slot:
    return builder.add(ListWrite(dynamic_size=True), tensor_list, _ensure_vector(builder, indices), tensor)


@handles("TensorListSplit")
def parse_tensor_list_split(builder: Builder, tensor: Slot, element_shape: Slot, lengths: Slot) -> Slot:
    empty_list = builder.add(ListCreate(tensor.info.dtype, dynamic_size=True), 0, -1)
    return builder.add(ListSplit(), empty_list, tensor, lengths)


@handles("TensorListGetItem")
def parse_tensor_list_get_item(
    builder: Builder, tensor_list: Slot, index: Slot, element_shape: Slot, *, element_dtype: DType
) -> Slot:
    tensor_list = _check_element_dtype(tensor_list, element_dtype)
    return builder.add(ListRead(), tensor_list, _ensure_scalar(builder, index), element_shape)


@handles("TensorListGather")
def parse_tensor_list_gather(
    builder: Builder, tensor_list: Slot, indices: Slot, element_shape: Slot, *, element_dtype: DType
) -> Slot:
    tensor_list = _check_element_dtype(tensor_list, element_dtype)
    return builder.add(ListRead(), tensor_list, _ensure_vector(builder, indices), element_shape)


@handles("TensorListStack")
def parse_tensor_list_stack(
    builder: Builder, tensor_list: Slot, element_shape: Slot, *, element_dtype: DType, num_elements: int = -1
) -> Slot:
    stacked = builder.add(ListStack(), _check_element_dtype(tensor_list, element_dtype), element_shape)
    if num_elements < 0 or stacked.info.shape is None:
        return stacked
    return builder.add(EnsureShape((num_elements, *stacked.info.shape[1:])), stacked)


@handles("TensorListConcatV2", outputs=("tensor", "lengths"))
def parse_tensor_list_concat_v2(
    builder: Builder, tensor_list: Slot, element_shape: Slot, leading_dims: Slot, *, element_dtype: DType
) -> tuple[Slot, ...]:
    return builder.add_all(ListConcat(), _check_element_dtype(tensor_list, element_dtype), element_shape, leading_dims)


@handles("TensorListLength")
def parse_tensor_list_length(builder: Builder, tensor_list: Slot) -> Slot:
    return builder.add(ListLength(), tensor_list)


@handles("TensorListResize")
def parse_tensor_list_resize(builder: Builder, tensor_list: Slot, size: Slot) -> Slot:
    return builder.add(ListResize(), tensor_list, size)


@handles("TensorArrayV3", outputs=("handle", "flow"))
def parse_tensor_array_v3(
    builder: Scope,
    size: Slot,
    *,
    dtype: DType,
    element_shape: Shape | None = None,
    dynamic_size: bool = False,
    clear_after_read: bool = True,
    identical_element_shapes: bool = False,
    tensor_array_name: str = "",
) -> list[Slot]:
    tensor_list = builder.add(ListCreate(dtype, dynamic_size), size, _encode_element_shape(element_shape))
    return [builder.create_local(tensor_list), builder.constant(0, np.float32)]


def _get_array_name(handle: Slot) -> str:
    if (descriptor := get_handle(handle)) is None:
        raise Error("its first input must be the handle of a TensorArray")
    return descriptor.name


def _read_list(builder: Scope, handle: Slot) -> Slot:
    return builder.read_variable(_get_array_name(handle))


@handles("TensorArrayWriteV3")
def parse_tensor_array_write_v3(builder: Scope, handle: Slot, index: Slot, value: Slot, flow: Slot) -> Slot:
    tensor_list = builder.add(ListWrite(), _read_list(builder, handle), _ensure_scalar(builder, index), value)
    builder.write_variable(_get_array_name(handle), tensor_list)
    return flow


@handles("TensorArrayScatterV3")
def parse_tensor_array_scatter_v3(builder: Scope, handle: Slot, indices: Slot, value: Slot, flow: Slot) -> Slot:
    tensor_list = builder.add(ListWrite(), _read_list(builder, handle), _ensure_vector(builder, indices), value)
    builder.write_variable(_get_array_name(handle), tensor_list)
    return flow


@handles("TensorArraySplitV3")
def parse_tensor_array_split_v3(builder: Scope, handle: Slot, value: Slot, lengths: Slot, flow: Slot) -> Slot:
    tensor_list = builder.add(ListSplit(), _read_list(builder, handle), value, lengths)
    builder.write_variable(_get_array_name(handle), tensor_list)
    return flow


@handles("TensorArrayReadV3")
def parse_tensor_array_read_v3(builder: Scope, handle: Slot, index: Slot, flow: Slot, *, dtype: DType) -> Slot:
    tensor_list = _check_element_dtype(_read_list(builder, handle), dtype)
    return builder.add(ListRead(), tensor_list, _ensure_scalar(builder, index), -1)


@handles("TensorArrayGatherV3")
def parse_tensor_array_gather_v3(
    builder: Scope, handle: Slot, indices: Slot, flow: Slot, *, dtype: DType, element_shape: Shape | None = None
) -> Slot:
    tensor_list = _check_element_dtype(_read_list(builder, handle), dtype)
    return builder.add(ListRead(), tensor_list, _ensure_vector(builder, indices), _encode_element_shape(element_shape))


@handles("TensorArrayConcatV3", outputs=("value", "lengths"))
def parse_tensor_array_concat_v3(
    builder: Scope, handle: Slot, flow: Slot, *, dtype: DType, element_shape_except0: Shape | None = None
) -> tuple[Slot, ...]:
    shape = None if element_shape_except0 is None else (None, *element_shape_except0)
    tensor_list = _check_element_dtype(_read_list(builder, handle), dtype)
    return builder.add_all(ListConcat(), tensor_list, _encode_element_shape(shape), np.zeros(0, np.int64))


@handles("TensorArraySizeV3")
def parse_tensor_array_size_v3(builder: Scope, handle: Slot, flow: Slot) -> Slot:
    return builder.add(ListLength(), _read_list(builder, handle))


@handles("TensorArrayCloseV3")
def parse_tensor_array_close_v3(builder: Builder, handle: Slot) -> None:
    return None
