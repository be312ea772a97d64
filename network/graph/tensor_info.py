"""The static type of a tensor, and the shape rules that many layers share."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ..support.errors import Error
from .dtypes import BOOL, STRING, Array, DType, get_dtype_kind
from .symbolic import Dim, is_symbolic

type Size = int | None
type Shape = tuple[Size, ...]

MAX_RANK = 32


@dataclass(frozen=True, slots=True, init=False)
class TensorInfo:
    """A shape and a dtype. A size of None is dynamic; a shape of None has a dynamic rank.

    In a specialized network a size may be a symbolic `Dim`, which counts as static.
    """

    shape: Shape | None
    dtype: DType
    value: Array | None = field(compare=False, repr=False)
    """The tensor itself, if it is a constant."""
    partial: Shape | None = field(compare=False, repr=False)
    """The elements of a small integer tensor of which some are unknown or symbolic, as in (None, 224, 224, 3)."""

    def __init__(
        self, shape: Iterable[Size] | None, dtype: DTypeLike, value: Array | None = None, partial: Shape | None = None
    ) -> None:
        if shape is not None:
            shape = tuple(shape)
            if len(shape) > MAX_RANK:
                raise Error(f"a tensor may have {MAX_RANK} axes, not {len(shape)}")
            for size in shape:
                if size is not None and ((type(size) is not int and type(size) is not Dim) or size < 0):
                    shape = _normalize_sizes(shape)
                    break
        assign = object.__setattr__
        assign(self, "shape", shape)
        assign(self, "dtype", np.dtype(dtype))
        assign(self, "value", value)
        assign(self, "partial", partial)

    @staticmethod
    def from_value(value: Any) -> TensorInfo:
        """Return the info of a run-time `value`. Values other than arrays have their own `info` attribute."""
        if isinstance(value, np.ndarray):
            return TensorInfo(value.shape, value.dtype, value)
        info: TensorInfo = value.info
        return info

    @staticmethod
    def from_elements(elements: Iterable[Size], shape: Iterable[int], dtype: DTypeLike) -> TensorInfo:
        """Return the info of a small integer tensor whose flat `elements` may be symbolic, or None where unknown."""
        flat = tuple(elements)
        if None in flat or is_symbolic(*flat):
            return TensorInfo(shape, dtype, partial=flat if flat.count(None) < len(flat) else None)
        return TensorInfo.from_value(np.array(flat, dtype).reshape(tuple(shape)))

    @property
    def is_known(self) -> bool:
        """Whether every element is a constant or a symbolic size."""
        return self.value is not None or (self.partial is not None and None not in self.partial)

    @property
    def rank(self) -> int | None:
        return None if self.shape is None else len(self.shape)

    @property
    def is_static(self) -> bool:
        """Whether this is a tensor whose every size is known."""
        return self.shape is not None and None not in self.shape

    @property
    def sizes(self) -> tuple[int, ...]:
        """The shape, which must be static."""
        assert self.is_static, f"{self} has dynamic sizes"
        return self.shape  # type: ignore[return-value]

    @property
    def size(self) -> Size:
        return None if self.shape is None else multiply_sizes(self.shape)

    @property
    def nbytes(self) -> int:
        """The size in bytes, or 0 if the shape is dynamic."""
        return math.prod(self.sizes) * self.dtype.itemsize if self.is_static else 0

    def with_shape(self, shape: Iterable[Size] | None) -> TensorInfo:
        return TensorInfo(shape, self.dtype)

    def with_dtype(self, dtype: DTypeLike) -> TensorInfo:
        return TensorInfo(self.shape, dtype)

    def without_value(self) -> TensorInfo:
        """Return this info with neither `value` nor `partial`."""
        return self if self.value is None and self.partial is None else TensorInfo(self.shape, self.dtype)

    def require_rank(self, rank: int, argument_name: str) -> Shape:
        """Return the shape, which must have `rank` axes. For a dynamic rank, return `rank` dynamic sizes."""
        if self.shape is not None and len(self.shape) != rank:
            raise Error(f"{argument_name} must have rank {rank}, but has shape {format_shape(self.shape)}")
        if rank > MAX_RANK:
            raise Error(f"{argument_name} must have rank {rank}, but a tensor may have only {MAX_RANK} axes")
        return (None,) * rank if self.shape is None else self.shape

    def get_known_elements(self) -> Shape | None:
        """Return the flattened integer elements, with None for unknown ones, or None if their count is dynamic."""
        if self.dtype.kind not in "iu":
            raise Error(f"sizes, axes and positions must be integers, not {self.dtype}")
        if self.value is not None:
            return tuple(self.value.ravel().tolist())
        count = self.size
        return self.partial or (None if count is None or count > 4 * MAX_RANK else (None,) * count)

    def __str__(self) -> str:
        return format_dtype(self.dtype) + format_shape(self.shape)


def _normalize_sizes(shape: Shape) -> Shape:
    sizes = tuple([size if size is None or type(size) is Dim else int(size) for size in shape])
    if any(size is not None and size < 0 for size in sizes):
        raise Error(f"the shape {format_shape(sizes)} has a negative size")
    return sizes


def format_dtype(dtype: DType) -> str:
    if dtype in (BOOL, STRING):
        return "bool" if dtype == BOOL else "string"
    return f"{'b' * (dtype.kind == 'V')}{get_dtype_kind(dtype)}{8 * dtype.itemsize}"


def format_shape(shape: Sequence[Size] | None) -> str:
    return "[...]" if shape is None else f"[{','.join('?' if size is None else str(size) for size in shape)}]"


def multiply_sizes(sizes: Iterable[Size]) -> Size:
    sizes = tuple(sizes)
    if 0 in sizes:
        return 0
    return None if None in sizes else math.prod(sizes)  # type: ignore[arg-type]


def normalize_axis(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise Error(f"axis {axis} is out of range for rank {rank}")
    return axis % rank


def merge_sizes(a: Size, b: Size, argument_name: str) -> Size:
    """Return the most specific size that matches both `a` and `b`."""
    if a is not None and b is not None and a != b:
        raise Error(f"{argument_name} must agree, but are {a} and {b}")
    return b if a is None else a


def merge_shapes(a: Shape | None, b: Shape | None, argument_name: str = "shapes") -> Shape | None:
    """Return the most specific shape that matches both `a` and `b`."""
    if a is None or b is None:
        return b if a is None else a
    if not are_shapes_compatible(a, b):
        raise Error(f"{argument_name} must agree, but are {format_shape(a)} and {format_shape(b)}")
    return tuple(n if m is None else m for m, n in zip(a, b))


def join_shapes(a: Shape | None, b: Shape | None) -> Shape | None:
    """Return the most specific shape that covers both `a` and `b`."""
    if a is None or b is None or len(a) != len(b):
        return None
    return tuple(m if m == n else None for m, n in zip(a, b))


def are_shapes_compatible(a: Shape | None, b: Shape | None) -> bool:
    """Return whether one tensor could have both shapes."""
    if a is None or b is None:
        return True
    return len(a) == len(b) and all(m is None or n is None or m == n for m, n in zip(a, b))


def get_common_dtype(*infos: TensorInfo) -> DType:
    for info in infos[1:]:
        if info.dtype != infos[0].dtype:
            raise Error(f"the inputs must have one dtype, but have {infos[0].dtype} and {info.dtype}")
    return infos[0].dtype


def broadcast_shapes(*shapes: Shape | None) -> Shape | None:
    """Align `shapes` on their last axes, and broadcast a size of 1 to any size, including 0."""
    ranked_shapes = [shape for shape in shapes if shape is not None]
    if len(ranked_shapes) < len(shapes):
        return None
    result: list[Size] = [1] * max(map(len, ranked_shapes))
    for shape in ranked_shapes:
        for axis, size in enumerate(shape, len(result) - len(shape)):
            if result[axis] == 1 or (result[axis] is None and size != 1):
                result[axis] = size
            elif size not in (1, None, result[axis]):
                raise Error(f"the shapes {' and '.join(map(format_shape, ranked_shapes))} do not broadcast")
    return tuple(result)
