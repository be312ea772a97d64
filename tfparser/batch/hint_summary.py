"""Collects the hints and Python warnings of each file, and counts them by kind for a job's summary."""

import re
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from ..io.preprocessing import Hints

# The parts of a hint that vary between files: quoted text and numbers.
_FIELD_PATTERN = re.compile(r"""((?<!\w)'[^']*'|"[^"]*"|-?\d+(?:,\d{3})*(?:\.\d+)?(?:e[-+]\d+)?)""")

_current_hints: ContextVar[Hints | None] = ContextVar("current_hints", default=None)


@contextmanager
def route_warnings() -> Iterator[None]:
    """Enable `collect_warnings` on all threads. By default, Python shows a warning for the first file only."""
    with warnings.catch_warnings():
        show_warning = warnings.showwarning

        def route_warning(message: Warning | str, *args: Any, **kwargs: Any) -> None:
            if (hints := _current_hints.get()) is None:
                show_warning(message, *args, **kwargs)
            else:
                hints.append(f"warning: {message}")

        warnings.simplefilter("always", append=True)
        warnings.showwarning = route_warning
        yield


@contextmanager
def collect_warnings(hints: Hints) -> Iterator[None]:
    """Append the warnings that this thread issues in the block to `hints`."""
    token = _current_hints.set(hints)
    try:
        yield
    finally:
        _current_hints.reset(token)


@dataclass
class _HintGroup:
    """The hints that differ only in their fields."""

    example_path: str
    field_ranges: list[tuple[str, str]]
    file_count: int = 0


@dataclass
class HintCounter:
    _groups: dict[tuple[str, ...], _HintGroup] = field(default_factory=dict)
    """The keys are the text between the fields."""

    def add_hints(self, path: str, hints: Iterable[str]) -> None:
        templates = set()
        for hint in hints:
            parts = _FIELD_PATTERN.split(hint)
            template, values = tuple(parts[::2]), parts[1::2]
            group = self._groups.setdefault(template, _HintGroup(path, list(zip(values, values))))
            group.field_ranges = list(map(_extend_range, group.field_ranges, values))
            group.file_count += template not in templates
            templates.add(template)

    def format_lines(self) -> Iterator[str]:
        """Yield a line for each kind of hint, with its file count, the range of each field and an example path."""
        for template, group in self._groups.items():
            fields = [low if low == high else f"[{low} to {high}]" for low, high in group.field_ranges]
            text = "".join(literal + value for literal, value in zip(template, [*fields, ""]))
            if group.file_count == 1:
                yield f"1 file: {text} ({group.example_path})"
            else:
                yield f"{group.file_count:,} files: {text} (such as {group.example_path})"


def _extend_range(bounds: tuple[str, str], value: str) -> tuple[str, str]:
    if value in bounds:
        return bounds
    low, _, high = sorted((*bounds, value), key=_get_sort_key)
    return low, high


def _get_sort_key(value: str) -> tuple[float, str]:
    return 0 if value[0] in "'\"" else float(value.replace(",", "")), value
