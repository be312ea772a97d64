"""Per-run context variables, which reach subgraphs and both backends."""

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from .ir import Layer, Program
from .symbolic import Binding, get_active_binding


@dataclass(frozen=True)
class StepTime:
    """One step of a profiled run: a layer, or several that run as one kernel."""

    layers: tuple[Layer, ...]
    kernel: str
    backend: str
    start: float
    """On the clock of `time.perf_counter`."""
    seconds: float
    binding: Binding = field(default_factory=get_active_binding, repr=False, compare=False)
    """The values of the symbolic sizes in `layers`."""

    @property
    def nodes(self) -> list[str]:
        """The names of the source model's nodes."""
        return list(dict.fromkeys(layer.origin.name for layer in self.layers))

    @property
    def operations(self) -> int:
        with self.binding.activate():
            return int(sum(layer.flop_count for layer in self.layers))


Observer = Callable[[StepTime], None]


@dataclass
class RandomState:
    """A random generator that is created on first use."""

    seed: int | None

    @cached_property
    def generator(self) -> np.random.Generator:
        return np.random.default_rng(self.seed)


observer: ContextVar[Observer | None] = ContextVar("observer", default=None)
random_state: ContextVar[RandomState] = ContextVar("random_state")


def get_random_generator() -> np.random.Generator:
    """Return the running Model's random generator."""
    return random_state.get(RandomState(None)).generator


class GuardFailure(Exception):
    """Raised by a fast path whose kernels cannot process the fed values. The caller runs `fallback_program` instead."""

    def __init__(self, fallback_program: Program) -> None:
        super().__init__()
        self.fallback_program = fallback_program
