"""Checks that positional arguments cannot be bound to the wrong inputs."""

from collections.abc import Collection, Mapping
from itertools import combinations
from typing import Any

from ..graph.dtypes import STRING
from ..graph.ir import Network
from ..graph.tensor_info import TensorInfo
from ..support.errors import Error


def check_positional_binding(
    network: Network, names: Collection[str], remedy: str, values: Mapping[str, Any] | None = None
) -> None:
    """Raise Error if the inputs `names` are bound by position, and swapped arguments would go unnoticed.

    `remedy` is the syntax for binding by name. `values` holds the arguments by input name, if they are known.
    """
    for group in network.unordered_inputs:
        infos = {name: network.inputs[name].info for name in group if name in names}
        provided = values or {}
        for first, second in combinations(infos, 2):
            if _are_interchangeable(infos[first], infos[second]) and not (
                infos[first].dtype != infos[second].dtype
                and all(_has_dtype(provided.get(name), infos[name]) for name in (first, second))
            ):
                raise Error(
                    f"the file does not record the order of the inputs {list(infos)}, so positional arguments could "
                    f"be swapped: {remedy}, or set the order with inputs= (--input) when loading the original model"
                )


def _are_interchangeable(first: TensorInfo, second: TensorInfo) -> bool:
    """Return whether one value can fit both inputs. Feeds are converted between all numeric dtypes."""
    if (first.dtype == STRING) != (second.dtype == STRING):
        return False
    if first.shape is None or second.shape is None:
        return True
    return first.rank == second.rank and all(None in (a, b) or a == b for a, b in zip(first.shape, second.shape))


def _has_dtype(value: Any, info: TensorInfo) -> bool:
    return hasattr(value, "dtype") and bool(value.dtype == info.dtype)
