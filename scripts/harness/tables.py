"""Formats results as Markdown tables. A measurement of None is missing, and is shown as "-"."""

import statistics
from collections.abc import Iterable, Sequence
from typing import NamedTuple


class TableRow(NamedTuple):
    name: str
    cells: Sequence[str]
    ratios: Sequence[float | None]


def compute_ratio(numerator: float | None, denominator: float | None) -> float | None:
    return None if numerator is None or denominator is None else numerator / denominator


def format_duration(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    scale, unit = (1, "s") if seconds >= 0.9995 else (1e3, "ms") if seconds >= 0.9995e-3 else (1e6, "µs")
    return f"{seconds * scale:.3g} {unit}"


def format_megabytes(byte_count: float | None) -> str:
    return "-" if byte_count is None else f"{byte_count / 1e6:.0f} MB"


def format_ratio(ratio: float | None) -> str:
    return "-" if ratio is None else f"{ratio:.2f}x"


def format_geometric_mean(ratios: Iterable[float | None]) -> str:
    measured = [ratio for ratio in ratios if ratio is not None]
    return f"**{format_ratio(statistics.geometric_mean(measured))}**" if measured else "-"


def escape_text(text: str) -> str:
    """Escape Markdown syntax and replace control characters in `text`, which may come from a model file."""
    return "".join(f"\\{c}" if c in "\\|<[`" else c if c.isprintable() else "?" for c in text)


def print_row(*cells: str) -> None:
    print("|", " | ".join(cells), "|", flush=True)


def print_header(*titles: str) -> None:
    print_row(*titles)
    print_row("---", *["---:"] * (len(titles) - 1))


def print_table(titles: Sequence[str], rows: Iterable[TableRow]) -> None:
    """Print each of `rows` as it is produced, then the geometric mean of each ratio column."""
    print_header(*titles)
    ratio_rows = []
    for row in rows:
        print_row(escape_text(row.name), *row.cells, *map(format_ratio, row.ratios))
        ratio_rows.append(row.ratios)
    means = [format_geometric_mean(column) for column in zip(*ratio_rows)]
    print_row("Geometric mean", *[""] * (len(titles) - 1 - len(means)), *means)


def print_errors(errors: Sequence[tuple[str, str, str]]) -> None:
    """List `errors`, each of which is a row name, a runtime's display name and a message."""
    if errors:
        print("\nExcluded:\n")
    for row_name, display_name, message in errors:
        print(escape_text(f"- {row_name}, {display_name}: {message[:200]}"))
