"""Lays out each scope with Graphviz, with its child scopes collapsed. The page adjusts the layout when one expands.

Graphviz receives only numbers, never a name from the model.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import pygraphviz

from .boxes import Box
from .scopes import Scope

_POINTS_PER_INCH = 72
_BOX_HEIGHT = 40
_CHARACTER_WIDTH = 7.3
_MAX_LABEL_LENGTH = 36
_MAX_LABELED_EDGE_COUNT = 150


def compute_layout(root: Scope, boxes: Sequence[Box]) -> list[dict[str, Any]]:
    """Return the layout of each scope as JSON data for the page's script, starting with `root`."""
    scopes: list[Scope] = [root]
    paths: dict[Scope | int, tuple[tuple[Scope, int], ...]] = {root: ()}
    for scope in scopes:
        for child_index, child in enumerate(scope.children):
            paths[child] = (*paths[scope], (scope, child_index))
        scopes += [child for child in scope.children if isinstance(child, Scope)]
    edges: dict[Scope, dict[tuple[int, int], dict[int, str]]] = {scope: {} for scope in scopes}
    for consumer, box in enumerate(boxes):
        for producer, tensor_type in box.inputs:
            for (scope, start), (_, end) in zip(paths[producer], paths[consumer]):
                if start != end:
                    edges[scope].setdefault((start, end), {})[producer] = tensor_type
                    break
    scope_indices = {scope: index for index, scope in enumerate(scopes)}
    return [_lay_out_scope(scope, edges[scope], boxes, scope_indices) for scope in scopes]


def _lay_out_scope(
    scope: Scope, edges: dict[tuple[int, int], dict[int, str]], boxes: Sequence[Box], scope_indices: dict[Scope, int]
) -> dict[str, Any]:
    children: list[dict[str, Any]] = []
    for child in scope.children:
        if isinstance(child, Scope):
            item: dict[str, Any] = {
                "scope": scope_indices[child],
                "label": " … ".join(map(_truncate_label, child.label.split(" … ")[:2])),
            }
        else:
            box = boxes[child]
            label = box.name if box.category in ("input", "output") else "/".join(box.name.split("/")[-2:])
            item = {"box": child, "label": _truncate_label(label), "kind": _truncate_label(box.kind)}
        label_length = max(len(item["label"]) + 2, len(item.get("kind", "")) + 10, 20)
        children.append(item | {"width": round(label_length * _CHARACTER_WIDTH) + 16, "height": _BOX_HEIGHT})
    labels = [
        _format_edge_label(list(types.values())) * (len(edges) <= _MAX_LABELED_EDGE_COUNT) for types in edges.values()
    ]
    edge_specs = tuple((start, end, len(label)) for (start, end), label in zip(edges, labels))
    size, centers, curves = _run_dot(tuple(child["width"] for child in children), edge_specs)
    return {
        "label": scope.label,
        "size": size,
        "children": [child | {"center": center} for child, center in zip(children, centers)],
        "edges": [
            {"start": start, "end": end, "label": label, **curve}
            for (start, end), label, curve in zip(edges, labels, curves)
        ],
    }


def _truncate_label(text: str) -> str:
    return text if len(text) <= _MAX_LABEL_LENGTH else f"…{text[1 - _MAX_LABEL_LENGTH :]}"


def _format_edge_label(types: list[str]) -> str:
    return _truncate_label(types[0]) if len(types) == 1 else f"{len(types)} tensors"


@lru_cache(maxsize=256)  # Models repeat their blocks.
def _run_dot(
    widths: tuple[int, ...], edge_specs: tuple[tuple[int, int, int], ...]
) -> tuple[list[int], list[list[int]], list[dict[str, Any]]]:
    """Return the size of the layout, the center of each box and the curve of each edge. The y axis points down.

    Each of `edge_specs` holds the indices of two boxes and the length of the edge's label.
    """
    graph = pygraphviz.AGraph(directed=True, nodesep=0.3, ranksep=0.3, nslimit=4, mclimit=0.5)
    if len(edge_specs) > _MAX_LABELED_EDGE_COUNT:
        graph.graph_attr.update(splines="line", nslimit=0.2, mclimit=0.05)
    graph.node_attr.update(shape="box", fixedsize="true", label="", height=_BOX_HEIGHT / _POINTS_PER_INCH)
    graph.edge_attr.update(arrowhead="none")
    for index, width in enumerate(widths):
        graph.add_node(index, width=width / _POINTS_PER_INCH)
    for start, end, label_length in edge_specs:
        # An empty table reserves space for the label without loading a font.
        size = f'width="{label_length * 6 + 16}" height="14"'
        spacer = f'<<table border="0" fixedsize="true" {size}><tr><td></td></tr></table>>'
        graph.add_edge(start, end, **({"label": spacer} if label_length else {}))
    graph.layout("dot")
    _, _, width, height = (round(float(number)) for number in graph.graph_attr["bb"].split(","))

    def parse_point(text: str) -> list[int]:
        x, y = map(float, text.split(",")[-2:])
        return [round(x), round(height - y)]

    centers = [parse_point(graph.get_node(index).attr["pos"]) for index in range(len(widths))]
    curves = []
    for start, end, label_length in edge_specs:
        attributes = graph.get_edge(start, end).attr
        straight_line = [centers[start]] * 2 + [centers[end]] * 2
        points = [parse_point(text) for text in (attributes["pos"] or "").split()] or straight_line
        label_center = parse_point(attributes["lp"]) if label_length and attributes["lp"] else None
        curves.append({"points": points, "labelCenter": label_center})
    return [width, height], centers, curves
