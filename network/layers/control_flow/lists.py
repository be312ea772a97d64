"""Layers that create, read and write tensor lists.

An `item_shape` input is a vector with -1 for each dynamic size, or the scalar -1 for a dynamic rank. An unwritten item
reads as zeros, if its shape can be inferred.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import ClassVar

import numpy as np

from ...frozen import frozen
from ...graph.dtypes import INT32, INT64, Array, DType
from ...graph.ir import Descriptor, Slot
from ...graph.tensor_info import (
    Shape,
    Size,
    TensorInfo,
    are_shapes_compatible,
    format_shape,
    get_common_dtype,
    merge_shapes,
)
from ...graph.tensor_list import ListInfo, TensorList, join_infos
from ...support.errors import Error, require
from ...support.limits import check_limit
from ..builder import Builder
from ..tensor.indexing import Gather
from ..tensor.shapes import Reshape, get_zero_value
from ..tensor.slicing import match_index_range, slice_indices

_ITEM_SHAPES_NAME = "the shapes of the list's items"


@frozen
class _ListLayer(Descriptor):
    is_foldable: ClassVar[bool] = False


@frozen
class ListCreate(_ListLayer):
    """Create a list of `length` unwritten items."""

    dtype: DType
    dynamic_size: bool = False

    def infer(self, length: TensorInfo, item_shape: TensorInfo) -> ListInfo:
        info = ListInfo(TensorInfo(_read_item_shape(item_shape), self.dtype), _read_length(length), is_unwritten=True)
        return ListInfo(info.item, None, is_unwritten=True) if self.dynamic_size else info

    def evaluate(self, length: Array, item_shape: Array) -> TensorList:
        item_info = TensorInfo(_read_item_shape(TensorInfo.from_value(item_shape)), self.dtype)
        return TensorList(item_info, length.item(), self.dynamic_size, {})


@frozen
class ListFromTensor(_ListLayer):
    """Create a list of the rows of `tensor`."""

    def infer(self, tensor: TensorInfo, item_shape: TensorInfo) -> ListInfo:
        length, shape = _split_leading_axis(tensor)
        return ListInfo(tensor.with_shape(merge_shapes(shape, _read_item_shape(item_shape), _ITEM_SHAPES_NAME)), length)

    def evaluate(self, tensor: Array, item_shape: Array) -> TensorList:
        shape = _read_item_shape(TensorInfo.from_value(item_shape)) if len(tensor) else tensor.shape[1:]
        empty_list = TensorList(TensorInfo(shape, tensor.dtype), len(tensor), False, {})
        return empty_list.with_items({index: tensor[index, ...] for index in range(len(tensor))}, len(tensor))


@frozen
class ListWrite(_ListLayer):
    """Write `tensor` at a scalar index, or write one row of `tensor` at each of a vector of `indices`."""

    dynamic_size: bool = False
    """An index past the end extends the list, even if it was created with a fixed length."""

    def infer(self, items: TensorInfo, indices: TensorInfo, tensor: TensorInfo) -> ListInfo:
        list_info = _require_list(items)
        _check_index_type(indices)
        item = tensor.with_shape(
            None if indices.rank is None else _split_leading_axis(tensor)[1] if indices.rank else tensor.shape
        )
        if indices.rank == 1 and not are_shapes_compatible(indices.shape, (_split_leading_axis(tensor)[0],)):
            raise Error(f"there are {indices.size} indices for {_split_leading_axis(tensor)[0]} items")
        length = list_info.length
        if self.dynamic_size and length is not None:
            length = None if indices.value is None else max(length, int(indices.value.max(initial=-1)) + 1)
        return _infer_write(list_info, item, length)

    def evaluate(self, items: TensorList, indices: Array, tensor: Array) -> TensorList:
        index_values = indices.ravel().tolist()
        length = items.length
        if self.dynamic_size or items.dynamic_size:
            length = max([length, *[index + 1 for index in index_values]])
        _check_index_range(index_values, length)
        rows = [tensor[row, ...] for row in range(len(index_values))] if indices.ndim else [tensor]
        return _write_items(items, index_values, rows, length)

    def simplify(self, builder: Builder, items: Slot, indices: Slot, tensor: Slot) -> Slot | None:
        """Replace a write of every item with ListFromTensor."""
        index_values, length = indices.info.value, self.infer(items.info, indices.info, tensor.info).length
        if index_values is None and indices.info.rank == 1 and (written := match_index_range(indices)):
            length = _require_list(items.info).length
            is_complete = length is not None and (
                length == written.size or (self.dynamic_size and length < written.size)
            )
            if (
                is_complete
                and tensor.info.is_static
                and (written.step, min(written.start, written.last)) in ((1, 0), (-1, 0))
            ):
                return builder.add(ListFromTensor(), add_row_gather(builder, tensor, indices), -1)
        if index_values is None or index_values.size != length or not length or not tensor.info.is_static:
            return None
        if not np.array_equal(np.sort(index_values.ravel()), np.arange(length)):
            return None
        if index_values.ndim == 0:
            return builder.add(ListFromTensor(), builder.add(Reshape(), tensor, np.array((1, *tensor.info.sizes))), -1)
        return builder.add(
            ListFromTensor(), add_row_gather(builder, tensor, builder.constant(np.argsort(index_values))), -1
        )


@frozen
class ListSplit(_ListLayer):
    """Split `tensor` along axis 0 into consecutive slices of `lengths`, and write them as the list's items."""

    def infer(self, items: TensorInfo, tensor: TensorInfo, lengths: TensorInfo) -> ListInfo:
        list_info, row_shape = _require_list(items), _split_leading_axis(tensor)[1]
        _check_index_type(lengths.with_shape(lengths.require_rank(1, "the lengths")))
        return _infer_write(
            list_info, tensor.with_shape(None if row_shape is None else (None, *row_shape)), list_info.length
        )

    def evaluate(self, items: TensorList, tensor: Array, lengths: Array) -> TensorList:
        if lengths.min(initial=0) < 0 or lengths.sum() != len(tensor):
            raise Error(f"the lengths {lengths.tolist()} do not sum to the tensor's {len(tensor)} rows")
        if len(lengths) != items.length and not (items.dynamic_size and len(lengths) > items.length):
            raise Error(f"a list of {items.length} items cannot store {len(lengths)} slices")
        parts = [tensor[start:stop] for start, stop in pairwise([0, *lengths.cumsum().tolist()])]
        return _write_items(items, range(len(parts)), parts, len(parts))


@frozen
class ListResize(_ListLayer):
    def infer(self, items: TensorInfo, length: TensorInfo) -> ListInfo:
        list_info = _require_list(items)
        return ListInfo(list_info.item, _read_length(length), list_info.is_unwritten)

    def evaluate(self, items: TensorList, length: Array) -> TensorList:
        remaining_items = {index: item for index, item in items.items.items() if index < length}
        return TensorList(items.declared, length.item(), False, remaining_items)


@frozen
class ListLength(_ListLayer):
    def infer(self, items: TensorInfo) -> TensorInfo:
        length = _require_list(items).length
        return TensorInfo((), INT32) if length is None else TensorInfo.from_elements([length], (), INT32)

    def evaluate(self, items: TensorList) -> Array:
        return np.array(items.length, INT32)


@frozen
class ListRead(_ListLayer):
    """Read the item at a scalar index, or stack the items at a vector of `indices`."""

    def infer(self, items: TensorInfo, indices: TensorInfo, item_shape: TensorInfo) -> TensorInfo:
        _check_index_type(indices)
        return _infer_stack(_require_list(items), indices.shape, item_shape)

    def evaluate(self, items: TensorList, indices: Array, item_shape: Array) -> Array:
        index_values = indices.ravel().tolist()
        _check_index_range(index_values, items.length)
        if indices.ndim == 0 and index_values[0] in items.items:
            return items.items[index_values[0]]
        stacked = _stack_items(items, index_values, item_shape)
        return stacked if indices.ndim else stacked[0, ...]

    def simplify(self, builder: Builder, items: Slot, indices: Slot, item_shape: Slot) -> Slot | None:
        if isinstance(items.layer.descriptor, ListFromTensor):
            return add_row_gather(builder, items.layer.inputs[0], indices)
        return None


@frozen
class ListStack(_ListLayer):
    """Stack all items along a new first axis."""

    def infer(self, items: TensorInfo, item_shape: TensorInfo) -> TensorInfo:
        return _infer_stack(_require_list(items), (_require_list(items).length,), item_shape)

    def evaluate(self, items: TensorList, item_shape: Array) -> Array:
        return _stack_items(items, range(items.length), item_shape)

    def simplify(self, builder: Builder, items: Slot, item_shape: Slot) -> Slot | None:
        return items.layer.inputs[0] if isinstance(items.layer.descriptor, ListFromTensor) else None


@frozen
class ListConcat(_ListLayer):
    """Concatenate the items along axis 0, and return the length of each. Unwritten items take `default_lengths`."""

    def infer(self, items: TensorInfo, item_shape: TensorInfo, default_lengths: TensorInfo) -> list[TensorInfo]:
        info = _require_list(items)
        _, row_shape = _split_leading_axis(info.item)
        row_shape = merge_shapes(
            row_shape, _split_leading_axis(info.item.with_shape(_read_item_shape(item_shape)))[1], _ITEM_SHAPES_NAME
        )
        return [
            info.item.with_shape(None if row_shape is None else (None, *row_shape)),
            TensorInfo((info.length,), INT64),
        ]

    def evaluate(self, items: TensorList, item_shape: Array, default_lengths: Array) -> list[Array]:
        declared = merge_shapes(
            items.declared.shape, _read_item_shape(TensorInfo.from_value(item_shape)), _ITEM_SHAPES_NAME
        )
        row_count, row_shape = _split_leading_axis(items.declared.with_shape(declared))
        _, written_row_shape = _split_leading_axis(items.declared.with_shape(items.find_item_shape()))
        row_shape = merge_shapes(row_shape, written_row_shape, _ITEM_SHAPES_NAME)

        def create_zero_item(length: Size) -> Array:
            return _create_zeros(items.declared.with_shape(None if row_shape is None else (length, *row_shape)))

        def get_default_length(index: int) -> Size:
            return default_lengths[index] if row_count is None and index < default_lengths.size else row_count

        parts = [
            items.items[index] if index in items.items else create_zero_item(get_default_length(index))
            for index in range(items.length)
        ]
        check_limit("tensor_bytes", sum(part.nbytes for part in parts), "the result")
        return [np.concatenate(parts or [create_zero_item(0)]), np.array([len(part) for part in parts], INT64)]


def add_row_gather(builder: Builder, tensor: Slot, indices: Slot) -> Slot:
    """Gather along axis 0 of `tensor`. Use a Slice if `indices` are constant and evenly spaced."""
    if indices.info.rank == 1 and tensor.info.is_static and (rows := slice_indices(builder, tensor, 0, indices)):
        return rows
    return builder.add(Gather(0, 0), tensor, indices)


def _require_list(info: TensorInfo) -> ListInfo:
    if not isinstance(info, ListInfo):
        raise Error(f"the input must be a list, but is {info}")
    return info


def _read_length(length: TensorInfo) -> Size:
    length.require_rank(0, "a list's length")
    entries = length.get_known_elements()
    return entries[0] if entries else None


def _read_item_shape(item_shape: TensorInfo) -> Shape | None:
    entries = item_shape.get_known_elements()
    if entries is None or item_shape.rank == 0:
        return None
    return tuple([None if size == -1 else size for size in entries])


def _split_leading_axis(tensor: TensorInfo) -> tuple[Size, Shape | None]:
    """Return the row count and the row shape of `tensor`."""
    require(tensor.rank != 0, "the tensor must have rank 1 or more, but is a scalar")
    return (None, None) if tensor.shape is None else (tensor.shape[0], tensor.shape[1:])


def _check_index_type(indices: TensorInfo) -> None:
    if indices.dtype.kind != "i" or indices.rank not in (None, 0, 1):
        raise Error(f"a list is indexed by an integer or a vector of them, not by {indices}")


def _check_index_range(index_values: Sequence[int], length: int) -> None:
    for index in index_values:
        if not 0 <= index < length:
            raise Error(f"the index {index} is out of range for a list of {length} items")


def _infer_write(list_info: ListInfo, item: TensorInfo, length: Size) -> ListInfo:
    """Return the type of the list `list_info` after a write of `item`."""
    get_common_dtype(list_info.item, item)
    if list_info.is_unwritten:
        return ListInfo(item.with_shape(merge_shapes(list_info.item.shape, item.shape, _ITEM_SHAPES_NAME)), length)
    return ListInfo(join_infos(list_info.item, item), length)


def _write_items(items: TensorList, index_values: Sequence[int], rows: Sequence[Array], length: int) -> TensorList:
    for row in rows:
        merge_shapes(items.declared.shape, row.shape, _ITEM_SHAPES_NAME)
    return items.with_items(dict(zip(index_values, rows)), length)


def _infer_stack(items: ListInfo, leading_shape: Shape | None, item_shape: TensorInfo) -> TensorInfo:
    shape = (
        merge_shapes(items.item.shape, _read_item_shape(item_shape), _ITEM_SHAPES_NAME)
        if leading_shape
        else items.item.shape
    )
    if not leading_shape and not are_shapes_compatible(shape, _read_item_shape(item_shape)):
        shape = None
    return items.item.with_shape(None if shape is None or leading_shape is None else (*leading_shape, *shape))


def _stack_items(items: TensorList, index_values: Sequence[int], item_shape: Array) -> Array:
    written = items.items
    shape = merge_shapes(items.declared.shape, _read_item_shape(TensorInfo.from_value(item_shape)), _ITEM_SHAPES_NAME)
    for written_shape in {written[index].shape for index in index_values if index in written}:
        shape = merge_shapes(shape, written_shape, _ITEM_SHAPES_NAME)
    if shape is None or None in shape:
        shape = merge_shapes(shape, items.find_item_shape(), _ITEM_SHAPES_NAME)
    stacked = _create_zeros(items.declared.with_shape(None if shape is None else (len(index_values), *shape)))
    for row, index in enumerate(index_values):
        if index in written:
            stacked[row, ...] = written[index]
    return stacked


def _create_zeros(info: TensorInfo) -> Array:
    if not info.is_static:
        raise Error(f"the list has no item to read, and its item shape is not static: {format_shape(info.shape)}")
    check_limit("tensor_bytes", info.nbytes, "the result")
    return np.full(info.sizes, get_zero_value(info.dtype), info.dtype)
