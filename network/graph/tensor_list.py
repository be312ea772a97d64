"""Lists of tensors: the only kind of value that is not an array."""

from dataclasses import dataclass

import numpy as np

from ..support.errors import Error
from ..support.limits import check_limit
from .dtypes import Array, DType
from .tensor_info import Shape, Size, TensorInfo, join_shapes

LIST: DType = np.dtype([("list", "u1")])

_ITEM_BYTES = 128
"""The memory overhead of a numpy array, excluding its elements."""


@dataclass(frozen=True, slots=True, init=False)
class ListInfo(TensorInfo):
    """The static type of a list. As a TensorInfo it has a dynamic rank, so it is never treated as a static tensor."""

    item: TensorInfo
    length: Size
    is_unwritten: bool
    """Whether no item has been written, in which case `item` is only the declared type."""

    def __init__(self, item: TensorInfo, length: Size, is_unwritten: bool = False) -> None:
        if length is not None and length < 0:
            raise Error(f"a list cannot have {length} items")
        if item.dtype == LIST:
            raise Error("lists of lists are not supported")
        TensorInfo.__init__(self, None, LIST)
        object.__setattr__(self, "item", item.without_value())
        object.__setattr__(self, "length", length)
        object.__setattr__(self, "is_unwritten", is_unwritten)

    def __str__(self) -> str:
        return f"list[{'?' if self.length is None else self.length} of {self.item}]"


def join_infos(a: TensorInfo, b: TensorInfo) -> TensorInfo:
    """Return the most specific info that covers both `a` and `b`."""
    if isinstance(a, ListInfo) and isinstance(b, ListInfo):
        item = join_infos(a.item, b.item)
        if a.is_unwritten != b.is_unwritten:
            # An unwritten list with dynamic sizes cannot produce an item, so only the written list counts.
            unwritten, written = (a, b) if a.is_unwritten else (b, a)
            item = item if unwritten.item.is_static else written.item
        return ListInfo(item, a.length if a.length == b.length else None, a.is_unwritten and b.is_unwritten)
    if a.dtype != b.dtype:
        raise Error(f"a value must have one dtype on every path, but is {a} on one and {b} on another")
    return a.with_shape(join_shapes(a.shape, b.shape))


def erase_sizes(info: TensorInfo, *, keep_rank: bool) -> TensorInfo:
    """Return `info` with all sizes dynamic."""
    if isinstance(info, ListInfo):
        return ListInfo(info.item.with_shape(None), None)
    return info.with_shape([None] * info.rank if keep_rank and info.rank is not None else None)


class TensorList:
    """An immutable list, in which writing an item takes constant time.

    The new version takes over the dictionary of items, and the old version keeps an undo record to restore its own.
    Loops never read an old version, so undo records are rarely applied.
    """

    __slots__ = ("_items", "_next_version", "_undo_count", "_undo_record", "declared", "dynamic_size", "length")

    def __init__(self, declared: TensorInfo, length: int, dynamic_size: bool, items: dict[int, Array]) -> None:
        check_limit("tensor_bytes", length * _ITEM_BYTES, "the list")
        self.declared = declared
        self.length = length
        self.dynamic_size = dynamic_size
        """Whether an item may be written past the end."""
        self._items = items
        self._next_version: TensorList | None = None
        self._undo_record: dict[int, Array | None] = {}
        self._undo_count = 0

    @property
    def info(self) -> ListInfo:
        return ListInfo(self.declared, None if self.dynamic_size else self.length)

    @property
    def items(self) -> dict[int, Array]:
        """The items that have been written, by index."""
        if self._next_version is not None:
            undo_records, newest = [], self
            while newest._next_version is not None:
                undo_records.append(newest._undo_record)
                newest = newest._next_version
            restored: dict[int, Array | None] = dict(newest._items)
            for undo_record in reversed(undo_records):
                restored.update(undo_record)
            self._items = {index: item for index, item in restored.items() if item is not None}
            self._next_version, self._undo_record, self._undo_count = None, {}, 0
        return self._items

    def with_items(self, changes: dict[int, Array], length: int) -> TensorList:
        items = self.items
        # Undo records keep replaced items alive. A periodic copy bounds them, at an amortized constant cost.
        if self._undo_count > len(items):
            return TensorList(self.declared, length, self.dynamic_size, items | changes)
        next_version = TensorList(self.declared, length, self.dynamic_size, items)
        next_version._undo_count = self._undo_count + len(changes)
        self._next_version, self._undo_record = next_version, {index: items.get(index) for index in changes}
        items.update(changes)
        return next_version

    def find_item_shape(self) -> Shape | None:
        return next((item.shape for item in self.items.values()), None)
