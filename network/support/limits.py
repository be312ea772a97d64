"""Resource limits, so that a small malicious file fails fast instead of exhausting memory or the stack."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from .errors import LimitError


@dataclass(frozen=True)
class Limits:
    """Each default is well above what real models need."""

    tensor_bytes: int = 8 << 30
    """The size of any one tensor."""
    nodes: int = 2_000_000
    """Nodes in a graph, once its function calls are inlined."""
    nesting: int = 48
    """Depth of function calls, branches and loops inside each other."""

    @contextmanager
    def activate(self) -> Iterator[None]:
        token = _current_limits.set(self)
        try:
            yield
        finally:
            _current_limits.reset(token)


_current_limits = ContextVar("limits", default=Limits())  # noqa: B039 (frozen)


def get_current_limits() -> Limits:
    return _current_limits.get()


def check_limit(name: str, amount: int, description: str) -> None:
    """Raise LimitError if `amount` exceeds the field `name` of the active Limits. `description` names the consumer."""
    limit = getattr(_current_limits.get(), name)
    if amount > limit:
        raise LimitError(
            f"{description} exceeds the limit {name}={limit:,}: it needs {amount:,}; raise it with Limits({name}=...)"
        )
