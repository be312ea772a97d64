"""Maps layer kinds to their stored names and back. A file never causes the import of a user's module."""

from collections.abc import Iterator
from dataclasses import fields
from functools import cache
from typing import Any, get_type_hints

from .. import layers
from ..graph.ir import Descriptor, Network
from ..support.errors import Error
from .validation import matches_annotation

_CUSTOM_PREFIX = "custom."
_BUILTIN_NAMES = frozenset(layers.__all__)


def get_builtin_kinds() -> dict[str, type[Descriptor]]:
    return {name: getattr(layers, name) for name in layers.__all__}


def get_kind_name(kind: type[Descriptor]) -> str:
    name = kind.__name__
    if not _is_defined_by_tfparser(kind):
        return _CUSTOM_PREFIX + name
    if name not in _BUILTIN_NAMES or getattr(layers, name) is not kind:
        raise Error(f"a {name} layer cannot be saved: it is internal, and {layers.__name__} does not export it")
    return name


def find_kind(name: str) -> type[Descriptor]:
    """Return the class stored as `name`. Of several custom classes with one name, the last defined is used."""
    if name in _BUILTIN_NAMES:
        builtin_kind: type[Descriptor] = getattr(layers, name)
        return builtin_kind
    custom_kinds = {
        get_kind_name(kind): kind
        for kind in _iterate_subclasses(Descriptor)
        if not _is_defined_by_tfparser(kind) and kind.infer is not Descriptor.infer and kind.__name__[0] != "_"
    }
    if name not in custom_kinds:
        remedy = "import the module that defines it" if name.startswith(_CUSTOM_PREFIX) else "upgrade tfparser"
        raise Error(f"unknown layer kind {name!r}: {remedy}")
    return custom_kinds[name]


def _is_defined_by_tfparser(kind: type) -> bool:
    return kind.__module__.partition(".")[0] == __name__.partition(".")[0]


def _iterate_subclasses(kind: type[Descriptor]) -> Iterator[type[Descriptor]]:
    for subclass in kind.__subclasses__():
        yield subclass
        yield from _iterate_subclasses(subclass)


@cache
def get_field_types(kind: type) -> dict[str, Any]:
    """Return the annotation of each stored field of `kind`."""
    annotations = get_type_hints(kind, localns={"Network": Network})
    return {field.name: annotations[field.name] for field in fields(kind) if field.init}


def check_fields(kind: type, values: dict[str, Any]) -> None:
    field_types = get_field_types(kind)
    for name, value in values.items():
        if name not in field_types:
            raise Error(f"{kind.__name__} has no field {name!r}; if a newer tfparser wrote the file, upgrade tfparser")
        if not matches_annotation(value, field_types[name]):
            raise Error(f"the field {name!r} of {kind.__name__} cannot be {value!r:.60}")
