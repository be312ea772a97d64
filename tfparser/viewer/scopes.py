"""Groups boxes into a tree by name scope, with a bounded number of children per scope."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from .boxes import Box

_MAX_CHILD_COUNT = 60
_MAX_DEPTH = 16


@dataclass(eq=False)
class Scope:
    label: str
    children: list[Scope | int]
    """Each child is a Scope or the index of a box."""


def group_by_scope(boxes: Sequence[Box]) -> Scope:
    """Return the root scope. The model's inputs and outputs are not grouped by name, so that they stay visible."""
    name_parts = [box.name.split("/", _MAX_DEPTH) for box in boxes]
    inputs: list[Scope | int] = [index for index, box in enumerate(boxes) if box.category == "input"]
    outputs: list[Scope | int] = [index for index, box in enumerate(boxes) if box.category == "output"]
    layers = [index for index, box in enumerate(boxes) if box.category not in ("input", "output")]
    children = _group_by_name(layers, name_parts, 0)
    return Scope(
        "", [*_limit_child_count(inputs, name_parts, 0), *children, *_limit_child_count(outputs, name_parts, 0)]
    )


def _group_by_name(box_indices: list[int], name_parts: list[list[str]], depth: int) -> list[Scope | int]:
    groups: dict[str | int, list[int]] = {}
    for index in box_indices:
        groups.setdefault(name_parts[index][depth] if depth < len(name_parts[index]) else index, []).append(index)
    children: list[Scope | int] = []
    for label, group in groups.items():
        if len(group) == 1:
            children += group
            continue
        grandchildren = _group_by_name(group, name_parts, depth + 1)
        if len(grandchildren) == 1 and isinstance(only_child := grandchildren[0], Scope):
            children.append(Scope(f"{label}/{only_child.label}", only_child.children))
        else:
            children.append(Scope(str(label), grandchildren))
    return _limit_child_count(children, name_parts, depth)


def _limit_child_count(children: list[Scope | int], name_parts: list[list[str]], depth: int) -> list[Scope | int]:
    """Group consecutive `children` into synthetic scopes until at most `_MAX_CHILD_COUNT` remain."""

    def get_label(child: Scope | int, end_index: int) -> str:
        if isinstance(child, Scope):
            return child.label.split(" … ")[end_index].partition("/")[0]
        return name_parts[child][: depth + 1][-1]

    while len(children) > _MAX_CHILD_COUNT:
        chunk_size = min(_MAX_CHILD_COUNT // 2, math.isqrt(len(children)) + 1)
        chunks = [children[start : start + chunk_size] for start in range(0, len(children), chunk_size)]
        children = [
            Scope(f"{get_label(chunk[0], 0)} … {get_label(chunk[-1], -1)}", chunk) if chunk[1:] else chunk[0]
            for chunk in chunks
        ]
    return children
