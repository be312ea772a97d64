"""Formats the IR as stable, typed text, one line per layer. Each Descriptor prints its own layers with a Printer."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from .dtypes import Array
from .tensor_info import TensorInfo, format_dtype

_INDENT = "    "


class Value(Hashable, Protocol):
    @property
    def info(self) -> TensorInfo: ...


class Printer:
    """Collects the lines of one network, and assigns a unique name to each value."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self._value_names: dict[Value, str] = {}
        self._last_suffixes: dict[str, int] = {}

    def define_literal(self, value: Value, array: Array) -> None:
        """Print `array` in place of each use of `value`."""
        self._value_names[value] = _format_literal(array)

    def print_operation(
        self, name: str, results: Sequence[Value], op: str, operands: Iterable[Value], /, **attributes: Any
    ) -> None:
        """Print `%name: type = op(operands, attributes)`."""
        name = self._make_unique_name(name)
        for index, result in enumerate(results):
            self._value_names[result] = f"%{name}:{index}" if len(results) > 1 else f"%{name}"
        arguments = [self._value_names[operand] for operand in operands]
        arguments += [f"{key}={_format_attribute(value)}" for key, value in attributes.items()]
        call = f"{op}({', '.join(arguments)})"
        targets = ", ".join(f"{self._value_names[result]}: {result.info}" for result in results)
        self.lines.append(escape_unprintable(f"{targets} = {call}" if targets else call))

    def print_subgraph(self, label: str, text: str) -> None:
        self.lines += [f"{_INDENT}{label}:", *(2 * _INDENT + line for line in text.split("\n"))]

    def print_return(self, outputs: Mapping[str, Value]) -> None:
        is_positional = all(name.isdigit() for name in outputs)
        items = [("" if is_positional else f"{name}=") + self._value_names[value] for name, value in outputs.items()]
        self.lines.append(escape_unprintable(f"return {', '.join(items)}".rstrip()))

    def _make_unique_name(self, name: str) -> str:
        """Add a numeric suffix if `name` is empty or taken: several layers may have the same origin."""
        unique_name = name
        while not unique_name or unique_name in self._last_suffixes:
            suffix = self._last_suffixes[name] = self._last_suffixes.get(name, 0) + 1
            unique_name = f"{name}.{suffix}" if name else str(suffix)
        self._last_suffixes[unique_name] = 0
        return unique_name


def escape_unprintable(text: str) -> str:
    """Return `text` with escape sequences for control characters and invisible characters."""
    if text.isprintable():
        return text
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def _format_literal(array: Array) -> str:
    return f"[{','.join(_format_literal(row) for row in array)}]" if array.ndim else str(array[()])


def _format_attribute(value: Any) -> str:
    if isinstance(value, tuple):
        return f"({','.join(map(_format_attribute, value))})"
    if isinstance(value, np.dtype):
        return format_dtype(value)
    is_unquoted = isinstance(value, TensorInfo) or (isinstance(value, str) and value.isidentifier())
    return str(value) if is_unquoted else repr(value)
