"""Reuse of large arenas between calls."""

from ....graph.dtypes import Array
from .views import allocate_aligned


class ArenaPool:
    """The large arenas that all executables of one Model share. It holds one for each concurrent call."""

    def __init__(self) -> None:
        self._idle_arenas: list[Array] = []

    def acquire(self, nbytes: int) -> Array:
        """Return an arena of at least `nbytes`. An idle one that is too small is replaced, with 25% spare capacity."""
        try:
            arena = self._idle_arenas.pop()
        except IndexError:
            return allocate_aligned(nbytes)
        if arena.nbytes >= nbytes:
            return arena
        del arena  # Free it first, to lower the peak memory.
        return allocate_aligned(nbytes + nbytes // 4)

    def release(self, arena: Array) -> None:
        self._idle_arenas.append(arena)
