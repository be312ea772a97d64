"""Finds the column names and the sample rate that all of a job's files must share."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from ...network.graph.dtypes import STRING
from ...network.graph.ir import Network
from ..preprocessing import TEXT_SUFFIXES, Preprocessing, Schema
from .csv_reader import read_column_names
from .feed_reader import FeedReader, get_suffix


def add_schemas(
    preprocessing: Preprocessing, network: Network, paths_by_input: Mapping[str | None, Sequence[str]]
) -> Preprocessing:
    """Return `preprocessing` with a Schema for each input in `paths_by_input`, so that all workers share them."""
    reader = FeedReader(network, preprocessing)
    schemas = {name: _find_schema(reader, name, paths) for name, paths in paths_by_input.items() if name}
    return replace(preprocessing, schemas=schemas)


def _find_schema(reader: FeedReader, name: str, paths: Sequence[str]) -> Schema:
    columns = sample_rate = None
    table_paths = [path for path in paths if get_suffix(path) in TEXT_SUFFIXES]
    if table_paths and not reader.preprocessing.columns and reader.network.inputs[name].info.dtype != STRING:
        columns = _read_first_valid(
            reader, name, table_paths, partial(read_column_names, preprocessing=reader.preprocessing)
        )
    wav_paths = [path for path in paths if get_suffix(path) == ".wav"]
    if wav_paths and not reader.preprocessing.rate:
        from .audio import read_sample_rate  # soundfile is slow to import.

        sample_rate = _read_first_valid(reader, name, wav_paths, read_sample_rate)
    return Schema(columns, sample_rate)


def _read_first_valid[T](
    reader: FeedReader, name: str, paths: Iterable[str], read_property: Callable[[str], T | None]
) -> T | None:
    """Return the property of the first of `paths` that has one and is a valid feed. The job reports invalid files."""
    for path in paths:
        with suppress(Exception):
            if os.path.isfile(path) and (value := read_property(path)):
                reader.read_file(name, path, [])
                return value
    return None
