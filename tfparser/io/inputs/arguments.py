"""Binds the `[NAME=]FILE` arguments of a command to a model's inputs."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from ...network.graph.dtypes import STRING, Array
from ...network.graph.ir import Network
from ...network.graph.tensor_info import TensorInfo
from ...network.runtime.feeds import convert_feed
from ...network.runtime.positional_binding import check_positional_binding
from ...network.support.errors import Error, require
from .expansion import PathExpander
from .feed_reader import create_string_tensor, find_input, get_inputs, get_required_inputs, get_suffix
from .literals import create_literal_feed, parse_literal

_PATH_PATTERN = re.compile(r".*\.[A-Za-z]\w{1,4}|\S*[/\\]\S*")


@dataclass
class BoundArguments:
    """The arguments by input name. The key None stands for .npz files, whose members name the inputs."""

    values: dict[str, Array] = field(default_factory=dict)
    files: dict[str | None, str] = field(default_factory=dict)
    file_lists: dict[str | None, list[str]] = field(default_factory=dict)
    """The paths for each input that is bound to multiple files, one for each run."""
    directories: list[str] = field(default_factory=list)
    skipped_file_count: int = 0
    """The number of files in `directories` that have no supported suffix."""

    @property
    def paths(self) -> list[str]:
        return [*self.files.values(), *(path for paths in self.file_lists.values() for path in paths)]


def bind_arguments(network: Network, texts: Sequence[str], output_directory: str | None = None) -> BoundArguments:
    """Bind `texts` to the inputs of `network`. The search for files excludes `output_directory`."""
    texts_by_input: dict[str | None, list[str]] = {}
    positional_texts = []
    for text in texts:
        name_or_alias, separator, value = text.partition("=")
        if separator and not os.path.exists(text):
            texts_by_input.setdefault(find_input(network, name_or_alias), []).append(value)
        else:
            positional_texts.append(text)
    unbound_names = [name for name in get_inputs(network) if name not in texts_by_input]
    texts_by_input |= _bind_positional(network, positional_texts, unbound_names)
    arguments, expander = BoundArguments(), PathExpander(output_directory)
    for name, values in texts_by_input.items():
        literal = _parse_literal_feed(name, values[0], network.inputs[name].info) if name else None
        if name and literal is not None:
            require(len(values) == 1, f"the input {name!r} received {len(values)} values; write a list as 1,2,3")
            arguments.values[name] = literal
        elif len(values) == 1 and os.path.isfile(path := os.path.expanduser(values[0])):
            arguments.files[name] = path
        else:
            paths = [path for value in values for path in expander.expand_argument(value, len(values) > 1)]
            arguments.file_lists[name] = list(dict.fromkeys(paths))
    arguments.directories, arguments.skipped_file_count = expander.directories, len(expander.skipped_paths)
    return arguments


def _bind_positional(network: Network, texts: list[str], unbound_names: list[str]) -> dict[str | None, list[str]]:
    """Bind the unnamed arguments `texts` to inputs among `unbound_names`, preferring required inputs."""
    if not texts:
        return {}
    names = [name for name in get_required_inputs(network) if name in unbound_names]
    names = names or [name for name in unbound_names if network.inputs[name].info.rank != 0] or unbound_names
    require(names, f"no input is left for {texts[0]!r}: the model's inputs are {list(get_inputs(network))}")
    if all(get_suffix(text) == ".npz" for text in texts) and not len(texts) == len(names) > 1:
        return {None: texts}
    if len(names) == 1:
        return {names[0]: texts}
    if len(texts) > len(names):
        raise Error(f"{len(texts)} files were provided for the inputs {names}: write NAME=FILE, or NAME=DIRECTORY")
    check_positional_binding(network, names, "write NAME=FILE for each")
    return {name: [text] for name, text in zip(names, texts)}


def _parse_literal_feed(name: str, text: str, info: TensorInfo) -> Array | None:
    if os.path.exists(os.path.expanduser(text)):
        return None
    value = parse_literal(text)
    if info.dtype == STRING:
        if not isinstance(value, str | bytes | list):
            value = None if _PATH_PATTERN.fullmatch(text) else os.fsencode(text)
        value = create_string_tensor(value, info) if isinstance(value, str | bytes) else value
    elif value is not None:
        value = create_literal_feed(text, value, info)
    return None if value is None else convert_feed(name, value, info)
