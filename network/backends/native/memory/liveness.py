"""Liveness analysis of buffers over a sequence of steps."""

from collections.abc import Iterable
from typing import NamedTuple

from .views import Buffer, View


class LiveRange(NamedTuple):
    """The indices of the first and the last step that access a buffer."""

    first_use: int
    last_use: int


def compute_live_ranges(views_by_step: Iterable[Iterable[View]]) -> dict[Buffer, LiveRange]:
    """Return the live range of each buffer that `views_by_step` refers to, in order of first use."""
    first_uses: dict[Buffer, int] = {}
    last_uses: dict[Buffer, int] = {}
    for step_index, views in enumerate(views_by_step):
        for view in views:
            first_uses.setdefault(view.buffer, step_index)
            last_uses[view.buffer] = step_index
    return {buffer: LiveRange(first_use, last_uses[buffer]) for buffer, first_use in first_uses.items()}
