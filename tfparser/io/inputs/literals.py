"""Parses literal values from the command line, and exact integers from decimal text."""

import ast
from decimal import Decimal, InvalidOperation
from functools import cache
from typing import Any

import numpy as np

from ...network.graph.dtypes import DType, get_dtype_name
from ...network.graph.tensor_info import TensorInfo
from ...network.support.errors import Error

_NAMED_CONSTANTS = {"true": True, "false": False, "nan": np.nan, "inf": np.inf}
_MAX_EXACT_FLOAT = 2**53


def parse_literal(text: str) -> Any:
    """Parse a number, boolean, quoted string or list, such as `0.5`, `false`, `1,2,3` or `[[1,2]]`; else None."""
    try:
        tree = ast.parse(text.strip(), mode="eval")
        value = ast.literal_eval(_NamedConstantTransformer().visit(tree))
    except ValueError, TypeError, SyntaxError, RecursionError, MemoryError:
        return None
    return value if isinstance(value, int | float | complex | str | bytes | list | tuple) else None


class _NamedConstantTransformer(ast.NodeTransformer):
    def visit_Name(self, node: ast.Name) -> ast.AST:
        return ast.Constant(_NAMED_CONSTANTS[node.id.lower()]) if node.id.lower() in _NAMED_CONSTANTS else node


def create_literal_feed(text: str, value: Any, info: TensorInfo) -> Any:
    """Convert `value`, the result of `parse_literal(text)`, to a feed. A scalar or a row becomes a batch of one."""
    try:
        array = np.array(value, ndmin=info.rank or 0)
    except ValueError:
        raise Error(f"the rows of {text!r} differ in length") from None
    if info.dtype.kind in "iu" and array.dtype.kind == "f" and (np.abs(array) >= _MAX_EXACT_FLOAT).any():
        # float64 has rounded these values, so they are read again from their digits.
        numbers = text.translate(str.maketrans("[](),", "     ")).split()
        return np.array([parse_integer(number, info.dtype) for number in numbers], info.dtype).reshape(array.shape)
    # `value` stays a list, so that `convert_feed` sees each number's Python type.
    for _ in range(array.ndim - np.ndim(value)):
        value = [value]
    return value


def parse_integer(text: str, dtype: DType) -> int:
    """Return the exact value of `text`, such as `12`, `12.0` or `1.2e1`; raise unless `dtype` can represent it."""
    minimum, maximum = _get_integer_range(dtype)
    try:
        value = Decimal(text)
        if minimum <= value <= maximum and value == int(value):
            return int(value)
    except InvalidOperation:
        pass
    raise Error(f"converting to {get_dtype_name(dtype)} would lose the value {text[:40]}")


@cache
def _get_integer_range(dtype: DType) -> tuple[int, int]:
    return np.iinfo(dtype).min, np.iinfo(dtype).max
