"""Parses the values of command-line options. Each parser raises ValueError for invalid text."""

import math
import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from ..network.support.limits import Limits

if TYPE_CHECKING:  # The module imports numpy, which `--help` does not need.
    from ..network.graph.tensor_info import Shape


def create_parser_callback(
    parse: Callable[[str], Any], example: str
) -> Callable[[click.Context, click.Parameter, Any], Any]:
    """Return a click callback that applies `parse`, and reports invalid text as a usage error that shows `example`."""

    def parse_text(text: str) -> Any:
        try:
            return parse(text)
        except ValueError, OverflowError:
            raise click.BadParameter(f"expected a value such as {example}, not {text!r}") from None

    def parse_option(_: click.Context, option: click.Parameter, value: Any) -> Any:
        return tuple(map(parse_text, value)) if option.multiple else None if value is None else parse_text(value)

    return parse_option


def _check_valid(condition: object) -> None:
    if not condition:
        raise ValueError


def parse_input(text: str) -> tuple[str, Shape | None]:
    """Parse `NAME[=SHAPE]`."""
    name, separator, shape_text = text.partition("=")
    _check_valid(name)
    tokens = [token for token in re.split(r"[,x\s]+", shape_text.strip("[]() ")) if token]
    shape = tuple(None if token.lower() in ("?", "none", "-1", "n") else int(token) for token in tokens)
    _check_valid(all(size is None or size >= 0 for size in shape))
    return name, shape if separator else None


def parse_assignment(text: str) -> tuple[str, str]:
    name, value = text.split("=", 1)
    return name, value


def parse_limit(text: str) -> tuple[str, int]:
    name, value = parse_assignment(text)
    _check_valid(name in vars(Limits()) and float(value) >= 1)
    return name, int(float(value))


def parse_image_size(text: str) -> tuple[int, int]:
    """Return the width and the height. A single number sets both."""
    sizes = [int(size) for size in re.split("[x,]", text.lower())]
    _check_valid(len(sizes) <= 2 and min(sizes) > 0)
    return sizes[0], sizes[-1]


def parse_numbers(text: str) -> tuple[float, ...]:
    numbers = tuple(map(float, text.strip("[]()").split(",")))
    _check_valid(all(map(math.isfinite, numbers)))
    return numbers


def parse_nonzero_numbers(text: str) -> tuple[float, ...]:
    _check_valid(all(numbers := parse_numbers(text)))
    return numbers


def parse_value_range(text: str) -> tuple[float, float]:
    low, high = parse_numbers(text.replace("..", ","))
    _check_valid(low != high)
    return low, high


def parse_column_names(text: str) -> tuple[str, ...]:
    return tuple(map(str.strip, text.split(",")))
