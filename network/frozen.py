"""Frozen dataclasses that are fast to define.

`dataclass(frozen=True)` compiles six methods for each class. With one class per layer and kernel, that is a quarter of
the time to a small model's first result. These classes use closures over shared code instead.
"""

from dataclasses import MISSING, FrozenInstanceError, dataclass, field, fields
from operator import attrgetter
from typing import Any, dataclass_transform


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def frozen[Class: type](cls: Class) -> Class:
    """Act as `dataclass(frozen=True)`. `cls` must have no default factory and no `__post_init__`."""
    class_fields = fields(dataclass(cls, init=False, repr=False, eq=False))
    names = dict.fromkeys(entry.name for entry in class_fields)
    repr_names = [entry.name for entry in class_fields if entry.repr]
    defaults = {entry.name: entry.default for entry in class_fields if entry.default is not MISSING}
    get_key = attrgetter("__class__", *(entry.name for entry in class_fields if entry.compare))

    def __init__(self: Any, *arguments: Any, **keywords: Any) -> None:
        values = vars(self)
        values.update(defaults, **dict(zip(names, arguments)), **keywords)
        if len(arguments) > len(names) or values.keys() != names.keys():
            raise TypeError(f"{cls.__name__} takes {list(names)}")

    def __eq__(self: Any, other: Any) -> bool:
        return type(other) is type(self) and get_key(self) == get_key(other)

    def __hash__(self: Any) -> int:
        return hash(get_key(self))

    def __repr__(self: Any) -> str:
        return f"{type(self).__qualname__}({', '.join([f'{name}={getattr(self, name)!r}' for name in repr_names])})"

    def __setattr__(self: Any, name: str, value: Any) -> None:
        raise FrozenInstanceError(f"cannot assign to {name!r}")

    for method in (__init__, __eq__, __hash__, __repr__, __setattr__):
        if method.__name__ not in vars(cls):
            setattr(cls, method.__name__, method)
    return cls
