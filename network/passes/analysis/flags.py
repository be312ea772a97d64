"""Flags: scalar inputs that select branches, or switch a model between training and inference."""

import re
from collections.abc import Mapping
from enum import Enum
from typing import Any

from ...graph.dtypes import BOOL, Array
from ...graph.ir import Network
from ...graph.tensor_info import TensorInfo


class FlagKind(Enum):
    """Each value is a pattern for input names. The first match applies."""

    KEEP_PROBABILITY = "keep"
    DROPOUT_RATE = "drop"
    OTHER = "rate"
    TRAINING = "train|phase"

    @property
    def inference_value(self) -> int | None:
        """The value that disables training behavior, if the kind implies one."""
        return None if self is FlagKind.OTHER else int(self is FlagKind.KEEP_PROBABILITY)


def classify_flag(name: str, info: TensorInfo) -> FlagKind | None:
    """Return None unless the input may be a scalar, and is a boolean or a number with a flag's `name`."""
    if info.rank or info.dtype.kind not in "bfi":
        return None
    kinds = [kind for kind in FlagKind if re.search(kind.value, name, re.IGNORECASE)]
    if info.dtype == BOOL:
        return FlagKind.TRAINING if FlagKind.TRAINING in kinds else FlagKind.OTHER
    return kinds[0] if kinds else None


def select_static_feeds(network: Network, feeds: Mapping[str, Array]) -> dict[str, Any]:
    """Return the scalars in `feeds` whose values are compiled into the program.

    A boolean selects branches, a rate of 0 or 1 removes dropout, and a layer may need a setting as a constant.
    """
    return {
        name: x.item()
        for name, x in feeds.items()
        if x.ndim == 0
        if x.dtype == BOOL
        or name in network.specialized_scalar_inputs
        or (network.is_random and x.dtype.kind == "f" and x.item() in (0, 1))
    }
