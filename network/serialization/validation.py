"""Type checks for the untrusted JSON of a .tfnet file."""

from collections.abc import Sequence
from types import NoneType, UnionType
from typing import Any, Literal, TypeAliasType, get_args, get_origin

from ..support.errors import Error


def get_member[Value](record: Any, key: str, expected_type: type[Value]) -> Value:
    value = record.get(key) if isinstance(record, dict) else None
    if not isinstance(value, expected_type) or isinstance(value, bool):
        raise Error(f"{key!r} is missing, or is not of type {expected_type.__name__}")
    return value


def get_members[Value](record: Any, key: str, expected_type: type[Value]) -> list[Value]:
    values = get_member(record, key, list)
    if any(type(value) is not expected_type for value in values):
        raise Error(f"{key!r} must hold only values of type {expected_type.__name__}")
    return values


def matches_annotation(value: Any, annotation: Any) -> bool:
    """Return whether `value` has the type `annotation`."""
    if isinstance(annotation, TypeAliasType):
        return matches_annotation(value, annotation.__value__)
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is UnionType:
        return any(matches_annotation(value, option) for option in arguments)
    if origin is Literal:
        return any(type(value) is type(option) and value == option for option in arguments)
    if origin in (tuple, Sequence):
        if not isinstance(value, tuple):
            return False
        item_types = arguments[:1] * len(value) if origin is Sequence or arguments[-1] is ... else arguments
        return len(item_types) == len(value) and all(map(matches_annotation, value, item_types))
    if annotation is float:
        return isinstance(value, int | float)
    return annotation is Any or isinstance(value, origin or annotation or NoneType)
