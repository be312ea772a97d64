"""The errors that a user's file or input can cause."""

from collections.abc import Iterable

from .forking import defer_forks


class Error(Exception):
    """Base of every error that a model, an option or an input can cause."""


class LimitError(Error):
    """A model or an input exceeds the active `Limits`."""


class NodeError(Error):
    """An error whose message already names the node that caused it."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise Error(message)


def suggest_names(name: str, candidates: Iterable[str]) -> str:
    """Return a message suffix with the `candidates` that are similar to `name`, or an empty string."""
    with defer_forks():
        import difflib  # Imported on demand, for start-up time.

    matches = difflib.get_close_matches(name, list(candidates), n=3, cutoff=0.5)
    return f"; did you mean {' or '.join(map(repr, matches))}?" if matches else ""
