"""Checks the attributes of a node against the annotations of its handler."""

import reprlib
from collections.abc import Sequence
from types import NoneType, UnionType
from typing import Any, get_args, get_origin

import numpy as np

from ..formats.nodes import FunctionReference
from ..network.graph.tensor_info import Shape
from ..network.support.errors import Error

_TYPE_NAMES: dict[Any, str] = {
    bool: "boolean",
    int: "integer",
    float: "float",
    str: "string",
    np.dtype: "dtype",
    np.ndarray: "tensor",
    FunctionReference: "function",
}


def check_attribute(name: str, value: Any, annotation: Any) -> None:
    if type(value) is not annotation and not matches_annotation(value, annotation):
        actual = "a tensor" if isinstance(value, np.ndarray) else reprlib.repr(value)
        raise Error(f"the attribute {name!r} must be of type {format_type(annotation)}, but is {actual}")


def matches_annotation(value: Any, annotation: Any) -> bool:
    """Return whether `value` has the type `annotation`. An annotation that is no attribute type matches any value."""
    origin, arguments = _split_annotation(annotation)
    if origin is UnionType:
        return any(matches_annotation(value, option) for option in arguments)
    if origin in (tuple, Sequence):
        return isinstance(value, tuple) and all(matches_annotation(item, *arguments[:1] or [Any]) for item in value)
    if origin in (int, NoneType):
        return type(value) is origin
    return origin not in _TYPE_NAMES or isinstance(value, origin)


def format_type(annotation: Any) -> str:
    origin, arguments = _split_annotation(annotation)
    if annotation == Shape:
        return "shape"
    if origin is UnionType:
        return " or ".join(format_type(option) for option in arguments if option is not NoneType)
    if origin in (tuple, Sequence):
        return f"list of {format_type(arguments[0])}" if arguments else "list"
    return _TYPE_NAMES.get(origin, "any")


def _split_annotation(annotation: Any) -> tuple[Any, tuple[Any, ...]]:
    origin = get_origin(annotation) or annotation
    # The alias that a `type` statement creates holds its definition in `__value__`.
    return _split_annotation(origin.__value__) if hasattr(origin, "__value__") else (origin, get_args(annotation))
