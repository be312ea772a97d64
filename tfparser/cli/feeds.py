"""Reads a command's input files, and logs the preprocessing that was applied."""

from collections.abc import Iterable, Sequence

import click

from ..io.inputs.arguments import BoundArguments, bind_arguments
from ..io.inputs.feed_reader import FeedReader
from ..io.preprocessing import Hints, Preprocessing
from ..network.graph.dtypes import Array
from ..network.graph.ir import Network
from ..network.graph.tensor_info import TensorInfo
from .model_options import ModelOptions
from .terminal import print_hint


def read_feeds(network: Network, arguments: BoundArguments, preprocessing: Preprocessing) -> dict[str, Array]:
    """Return the feeds for the literals and single files in `arguments`, excluding its `file_lists`."""
    reader, feeds = FeedReader(network, preprocessing), dict(arguments.values)
    for name, path in arguments.files.items():
        hints: Hints = []
        file_feeds = reader.read_file(name, path, hints)
        description = ", ".join(f"{name} {TensorInfo(x.shape, x.dtype)}" for name, x in file_feeds.items())
        print_hint(f"{path}{': ' * bool(hints)}{', '.join(hints)} -> {description}")
        feeds = file_feeds | feeds
    return feeds


def read_single_example(
    options: ModelOptions,
    texts: Sequence[str],
    preprocessing: Preprocessing,
    output_paths: Iterable[str | None],
    network: Network,
) -> dict[str, Array]:
    """Return the feeds of a command that accepts one file per input, and check the `output_paths` it will write."""
    arguments = bind_arguments(network, texts)
    if arguments.file_lists:
        raise click.UsageError("this command accepts only one file per input")
    options.check_output_paths(*output_paths, input_paths=arguments.paths)
    with options.limits.activate():
        return read_feeds(network, arguments, preprocessing)


def log_seeded_inputs(inputs: dict[str, TensorInfo], seeded: list[str]) -> None:
    if seeded:
        print_hint(f"seeded random values -> {', '.join(f'{name} {inputs[name]}' for name in seeded)}")
