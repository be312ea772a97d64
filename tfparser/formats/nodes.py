"""A TensorFlow graph as plain Python values: the output of the file readers, and the input of the importer."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..network.graph.dtypes import DType

RESOURCE: DType = np.dtype([("resource", "u1")])
VARIANT: DType = np.dtype([("variant", "u1")])


@dataclass(frozen=True)
class FunctionReference:
    name: str
    attrs: Mapping[str, Any] = field(default_factory=dict)


@dataclass(slots=True)
class Node:
    """One op. Attributes are decoded on access.

    A string is `str` (UTF-8, with surrogate escapes), a type a numpy dtype (quantized types are plain integers),
    a shape a tuple (None for a dynamic size) or None (unknown rank), a tensor a read-only array, a list a tuple.
    """

    name: str
    op: str
    inputs: list[str]
    """Tensor names as stored: `a`, `a:1`, or `a:output:1` inside a function."""
    controls: list[str]
    """Names of the nodes that must run first, without the `^`."""
    attrs: Mapping[str, Any]


@dataclass
class Function:
    name: str
    arguments: dict[str, DType]
    results: list[str]
    """The tensors returned, in the order of the signature."""
    nodes: list[Node]
    controls: list[str]
    """Nodes that a call must run although no result needs them."""
    result_names: list[str]


@dataclass
class Graph:
    nodes: list[Node]
    functions: Mapping[str, Function]
    producer: int
