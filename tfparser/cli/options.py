"""Decorators for the options and arguments that several commands share."""

import dataclasses
import functools
import re
from collections.abc import Callable, Sequence
from typing import Any

import click

from ..io.preprocessing import Preprocessing
from ..network.support.limits import Limits
from .model_options import ModelOptions
from .option_parsers import (
    create_parser_callback,
    parse_assignment,
    parse_column_names,
    parse_image_size,
    parse_input,
    parse_limit,
    parse_nonzero_numbers,
    parse_numbers,
    parse_value_range,
)

type Command = Callable[..., Any]

_NEGATIVE_LITERAL = re.compile(r"-(\.?\d|(inf|nan)\b)", re.I)
_ESCAPE_PREFIX = "\0"
"""NUL cannot occur in a command-line argument."""


def _create_option_group(
    name: str, options_type: type, *options: Callable[[Command], Command]
) -> Callable[[Command], Command]:
    """Return a decorator that adds `options`, and passes their values as one `options_type` in the argument `name`."""

    def decorate_command(command: Command) -> Command:
        @functools.wraps(command)
        def call_with_group(**values: Any) -> Any:
            field_names = [field.name for field in dataclasses.fields(options_type) if field.name in values]
            values[name] = options_type(**{field_name: values.pop(field_name) for field_name in field_names})
            return command(**values)

        decorated: Command = call_with_group
        for option in reversed(options):
            decorated = option(decorated)
        return decorated

    return decorate_command


def create_option(
    *names: str, metavar: str, help: str, parse: Any = None, example: str = "", **settings: Any
) -> Callable[[Command], Command]:
    """Return a `click.option` whose text `parse` converts. A usage error shows `example`."""
    return click.option(
        *names, metavar=metavar, help=help, callback=parse and create_parser_callback(parse, example), **settings
    )


def escape_negative_literals(command: click.Command, arguments: Sequence[str]) -> list[str]:
    """Prefix feeds such as `-0.5,1,2`, which click would parse as options. `_unescape_literal` removes the prefix."""
    if not any(parameter.name == "data" for parameter in command.params):
        return list(arguments)
    options = [parameter for parameter in command.params if isinstance(parameter, click.Option)]
    options_with_value = {name for option in options if not option.is_flag for name in option.opts}
    return [
        _ESCAPE_PREFIX + argument
        if _NEGATIVE_LITERAL.match(argument) and previous not in options_with_value
        else argument
        for previous, argument in zip(["", *arguments], arguments)
    ]


def _unescape_literal(argument: str) -> str:
    return argument.removeprefix(_ESCAPE_PREFIX)


add_model_argument = click.argument("model_path", metavar="MODEL", type=_unescape_literal)
add_data_arguments = click.argument("data", nargs=-1, metavar="[NAME=]FILE...", type=_unescape_literal)
add_json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")

add_model_options = _create_option_group(
    "options",
    ModelOptions,
    create_option("--input", "inputs", metavar="NAME[=SHAPE]", multiple=True,
                  parse=parse_input, example="x or x=1,224,224,3",
                  help="Feed the graph at this tensor, with a shape such as 1,?,?,3. Repeatable."),
    create_option("--output", "outputs", metavar="NAME", multiple=True, help="Compute this tensor. Repeatable."),
    create_option("--set", "constants", metavar="NAME=VALUE", multiple=True,
                  parse=parse_assignment, example="is_training=false",
                  help="Fix a tensor to a value, as in is_training=false. Repeatable."),
    create_option("--signature", metavar="NAME", help="The SavedModel's signature."),
    create_option("--tags", metavar="TAG,...", help="The SavedModel's tags."),
    create_option("--checkpoint", metavar="PATH", help="The checkpoint that holds the variables."),
    create_option("--seed", metavar="NUMBER", type=click.IntRange(0),
                  help="The seed for random ops and generated inputs."),
    create_option("--limit", "limit_overrides", metavar="NAME=VALUE", multiple=True,
                  parse=parse_limit, example=f"NAME=1e9, where NAME is one of {', '.join(vars(Limits()))}",
                  help=f"Change a limit: {', '.join(vars(Limits()))}. Repeatable."),
    click.option("--backend", type=click.Choice(["native", "numpy"]), default="native", help="[default: native]"),
    create_option("--threads", metavar="COUNT", type=click.IntRange(1), help="[default: the number of usable cores]"),
)  # fmt: skip

add_preprocessing_options = _create_option_group(
    "preprocessing",
    Preprocessing,
    create_option("--size", metavar="WxH", parse=parse_image_size, example="224x224",
                  help="Images: resize to this size. [default: the model's size, if it has one]"),
    click.option("--fit", type=click.Choice(["stretch", "crop", "pad"]), default="stretch",
                 help="Images: how to change the aspect ratio. [default: stretch]"),
    create_option("--range", metavar="LOW,HIGH", parse=parse_value_range, example="0,255",
                  help="Images: the values of black and white. [default: 0,1 for floats]"),
    create_option("--mean", metavar="R,G,B", parse=parse_numbers, example="0.485,0.456,0.406",
                  help="Images: subtract this mean, after --range and --bgr."),
    create_option("--std", metavar="R,G,B", parse=parse_nonzero_numbers, example="0.229,0.224,0.225",
                  help="Images: divide by this standard deviation, after --mean."),
    click.option("--bgr", is_flag=True, help="Images: use BGR channel order, as OpenCV does."),
    create_option("--frame", metavar="INDEX", type=click.IntRange(0),
                  help="Images: read this frame or page of a file that has several; 0 is the first."),
    create_option("--rate", metavar="HZ", type=click.IntRange(1, 1_000_000), help="WAV: resample to this rate."),
    click.option("--trim", is_flag=True, help="WAV: drop the end of a clip that is longer than the model's input."),
    create_option("--columns", metavar="NAME,...", parse=parse_column_names,
                  help="CSV: read these columns, in this order."),
    create_option("--skip-rows", metavar="COUNT", type=click.IntRange(0),
                  help="CSV: the number of lines before the data."),
    click.option("--decimal", type=click.Choice([".", ","]), help="CSV: the decimal mark, if it is ambiguous."),
)  # fmt: skip
