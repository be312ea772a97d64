"""All terminal output. Control characters are escaped, so that untrusted names cannot inject escape sequences."""

import json
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import click

_MAX_COLUMN_WIDTH = 64
_KEYWORD_REPLACEMENTS = {
    r" \(--\w+( and --\w+)?\)": "",
    r"Limits\((\w+)=\.\.\.\)": r"--limit \1=NUMBER",
    r"(?<= )constants=\{'([\w./:-]*)': ([\w.]+)\}": r"--set \1=\2",
    r"(?<= )(input|output)s=(?![\w\[])": r"--\1",
    r"(?<= )(signature|checkpoint)=(?!\w)": r"--\1",
    r"(?<= )tags=": "--tags ",
}


def translate_keywords(message: object) -> str:
    """Replace the keyword arguments of `load` in `message` with the equivalent command-line options."""
    text = str(message)
    for pattern, replacement in _KEYWORD_REPLACEMENTS.items():
        text = re.sub(pattern, replacement, text)
    return text


def escape_control_characters(text: str) -> str:
    """Replace each non-printable character of `text`, including newlines, with its backslash escape."""
    if text.isprintable():
        return text
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def print_line(line: str = "") -> None:
    print(escape_control_characters(line))


def print_heading(line: str) -> None:
    click.secho(f"\n{escape_control_characters(line)}", bold=True)


def print_hint(line: str) -> None:
    """Print `line` to standard error. Standard output is reserved for results."""
    sys.stdout.flush()
    print(escape_control_characters(line), file=sys.stderr)


def print_error(message: str) -> None:
    for line in f"error: {message}".split("\n"):
        print_hint(line)


def print_table(rows: Iterable[Sequence[object]], right_aligned: Sequence[int] = ()) -> None:
    """Print `rows` in columns. `right_aligned` holds column indices. No cell is wrapped, so names can be copied."""
    cells = [[escape_control_characters(str(cell)) for cell in row] for row in rows]
    widths = [min(_MAX_COLUMN_WIDTH, max(map(len, column))) for column in zip(*cells)]
    for row in cells:
        padded = [
            cell.rjust(widths[index]) if index in right_aligned else cell.ljust(widths[index])
            for index, cell in enumerate(row)
        ]
        print_line(f"  {'  '.join(padded)}".rstrip())


def print_json(document: Any) -> None:
    print(json.dumps(document, indent=2))


def format_duration(seconds: float) -> str:
    unit, scale = ("s", 1.0) if seconds >= 0.9995 else ("ms", 1e3) if seconds >= 0.9995e-3 else ("us", 1e6)
    return f"{seconds * scale:.3g} {unit}"


def format_quantity(number: float, unit: str = "") -> str:
    for prefix, size in (("T", 1e12), ("G", 1e9), ("M", 1e6), ("k", 1e3)):
        if number >= 0.9995 * size:
            return f"{number / size:.3g} {prefix}{unit}"
    return f"{number:g} {unit}".rstrip()


@contextmanager
def track_progress[Item](items: Iterable[Item], total: int) -> Iterator[Iterable[Item]]:
    """Yield `items`, with a progress bar if standard error is a terminal."""
    if not sys.stderr.isatty():
        yield items
        return
    # Imported on demand, for start-up time.
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    console = Console(stderr=True, soft_wrap=True)
    with Progress(*columns, console=console, transient=True, redirect_stdout=sys.stdout.isatty()) as progress:
        yield progress.track(items, total, description="Running")
